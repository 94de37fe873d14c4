//! Messages in the compact form in which they wait to be sent.

use pulsar::proto::Schema;

use super::hashing::key_hash;

/// An upper bound on what an entry takes beside its key and value, on the wire and in the broker's storage.
const ENTRY_OVERHEAD: usize = 200;
/// The header is three little-endian words: the key's hash, the route, and the length of the rest.
const HEADER: usize = 12;
/// This bit of the length says that the rest is not only a key, but begins with the lengths of a key and a value.
const HAS_VALUE: u32 = 1 << 31;
const LENGTHS: usize = 8;

/// What all messages of one producer have in common.
#[derive(Clone, Debug, Default)]
pub struct MessageTemplate {
    pub schema: Schema,
    pub properties: Vec<(String, String)>,
    /// Binary keys travel as Base64 text, with a flag that says so.
    pub has_binary_keys: bool,
    /// The value of each message that has none of its own.
    pub default_value: Vec<u8>,
}

impl MessageTemplate {
    /// An upper bound on the bytes that a message takes in a topic.
    #[inline]
    pub fn stored_bytes(&self, message: Message<'_>) -> u64 {
        self.stored_bytes_of(message.key(), message.value().unwrap_or_default())
    }

    #[inline]
    pub fn stored_bytes_of(&self, key: &[u8], own_value: &[u8]) -> u64 {
        let properties: usize = self.properties.iter().map(|(name, value)| name.len() + value.len()).sum();
        (key.len().div_ceil(3) * 4 + own_value.len() + properties + ENTRY_OVERHEAD) as u64
    }
}

/// One message. Messages lie one after another in plain byte buffers, so that none needs an allocation.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a>(&'a [u8]);

impl<'a> Message<'a> {
    /// Appends a message with the template's value. It goes to the partition `route % partitions`.
    pub fn append_key(key: &[u8], route: u32, out: &mut Vec<u8>) {
        out.extend_from_slice([key_hash(key), route, key.len() as u32].map(u32::to_le_bytes).as_flattened());
        out.extend_from_slice(key);
    }

    /// Appends a message with a value of its own. The attachment is the sender's note to itself, and is never sent.
    pub fn append(key: &[u8], route: u32, value: &[u8], attachment: &[u8], out: &mut Vec<u8>) {
        let length = (LENGTHS + key.len() + value.len() + attachment.len()) as u32 | HAS_VALUE;
        let words = [key_hash(key), route, length, key.len() as u32, value.len() as u32];
        out.extend_from_slice(words.map(u32::to_le_bytes).as_flattened());
        for part in [key, value, attachment] {
            out.extend_from_slice(part);
        }
    }

    /// The messages in `bytes`. One that is cut short ends the list.
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Message<'a>> {
        std::iter::from_fn(move || {
            let length = Message(bytes.first_chunk::<HEADER>()?).word(2) & !HAS_VALUE;
            bytes.split_off(..HEADER + length as usize).map(Message)
        })
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// The hash from which a broker chooses the Key_Shared consumer.
    pub fn key_hash(self) -> u32 {
        self.word(0)
    }

    pub fn route(self) -> u32 {
        self.word(1)
    }

    pub fn key(self) -> &'a [u8] {
        if self.has_value() { &self.0[HEADER + LENGTHS..][..self.word(3) as usize] } else { &self.0[HEADER..] }
    }

    /// `None` stands for the template's value.
    pub fn value(self) -> Option<&'a [u8]> {
        self.has_value().then(|| &self.0[HEADER + LENGTHS + self.word(3) as usize..][..self.word(4) as usize])
    }

    pub fn attachment(self) -> &'a [u8] {
        if self.has_value() { &self.0[HEADER + LENGTHS + (self.word(3) + self.word(4)) as usize..] } else { &[] }
    }

    fn has_value(self) -> bool {
        self.word(2) & HAS_VALUE != 0
    }

    fn word(self, index: usize) -> u32 {
        u32::from_le_bytes(*self.0[index * 4..].first_chunk().expect("a message has a whole header"))
    }
}
