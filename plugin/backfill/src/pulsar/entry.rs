//! Builds the frames that carry messages, alone or in a batch. This is the sender's hot path.

use std::sync::Arc;

use bytes::BufMut;
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint, uint64};
use pulsar::proto::base_command::Type;
use pulsar::proto::{CompressionType, KeyValue};

use super::frame::CHECKSUM_MAGIC;
use super::hashing::Batching;
use super::message::{Message, MessageTemplate};

/// These are the limits of Pulsar's Java client. A batch is then no larger than a consumer's default queue.
pub const MAX_BATCH_MESSAGES: usize = 1000;
const MAX_BATCH_BYTES: usize = 128 << 10;
/// Smaller batches save too few bytes to pay for compressing.
const MIN_MESSAGES_TO_COMPRESS: usize = 4;
/// After a batch that hardly shrank, as with long random keys, this many are sent uncompressed.
const BATCHES_NOT_TO_COMPRESS: u32 = 100;
/// An upper bound on what an item of a batch takes beside its constant fields, its key's text and its value.
const ITEM_OVERHEAD: usize = 16;

/// Field numbers in Pulsar's `MessageMetadata`.
mod field {
    pub const PRODUCER_NAME: u32 = 1;
    pub const SEQUENCE_ID: u32 = 2;
    pub const PUBLISH_TIME: u32 = 3;
    pub const PROPERTIES: u32 = 4;
    pub const KEY: u32 = 6;
    pub const COMPRESSION: u32 = 8;
    pub const UNCOMPRESSED_SIZE: u32 = 9;
    pub const MESSAGES_IN_BATCH: u32 = 11;
    pub const SCHEMA_VERSION: u32 = 16;
    pub const KEY_IS_BASE64: u32 = 17;
}

/// Field numbers in Pulsar's `SingleMessageMetadata`, which describes an item of a batch.
mod item_field {
    pub const PROPERTIES: u32 = 1;
    pub const KEY: u32 = 2;
    pub const PAYLOAD_SIZE: u32 = 3;
    pub const KEY_IS_BASE64: u32 = 6;
}

/// What one frame carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub messages: usize,
    /// How many bytes of the waiting messages it took.
    pub taken_bytes: usize,
}

/// What an entry may hold.
#[derive(Clone, Copy, Debug)]
pub struct EntryLimits {
    pub batching: Batching,
    pub max_messages: usize,
    /// The broker's or the topic's `maxMessageSize`, which counts the entry's metadata too.
    pub max_bytes: usize,
}

pub struct EntryWriter {
    template: Arc<MessageTemplate>,
    /// The fields that never change are encoded once: for every entry, for a lone message, and for a batch's item.
    entry_fields: Vec<u8>,
    message_fields: Vec<u8>,
    item_fields: Vec<u8>,
    pub publish_time: u64,
    batch: Vec<u8>,
    compressed: Vec<u8>,
    batches_not_to_compress: u32,
    table: lz4_flex::block::CompressTable,
}

impl EntryWriter {
    pub fn new(template: Arc<MessageTemplate>, producer_name: &str, schema_version: Option<Vec<u8>>) -> EntryWriter {
        let properties: Vec<_> =
            template.properties.iter().cloned().map(|(key, value)| KeyValue { key, value }).collect();
        let (mut entry_fields, mut message_fields, mut item_fields) = (Vec::new(), Vec::new(), Vec::new());
        prost::encoding::string::encode(field::PRODUCER_NAME, &producer_name.to_owned(), &mut entry_fields);
        prost::encoding::bytes::encode_repeated(field::SCHEMA_VERSION, schema_version.as_slice(), &mut entry_fields);
        prost::encoding::message::encode_repeated(field::PROPERTIES, &properties, &mut message_fields);
        prost::encoding::message::encode_repeated(item_field::PROPERTIES, &properties, &mut item_fields);
        if template.has_binary_keys {
            uint64::encode(field::KEY_IS_BASE64, &1, &mut entry_fields);
            uint64::encode(item_field::KEY_IS_BASE64, &1, &mut item_fields);
        }
        EntryWriter {
            template,
            entry_fields,
            message_fields,
            item_fields,
            publish_time: 0,
            batch: Vec::new(),
            compressed: Vec::new(),
            batches_not_to_compress: 0,
            table: lz4_flex::block::CompressTable::small(),
        }
    }

    /// Appends one frame with as many of the first `messages` as may share it. The first message is always taken.
    pub fn write(&mut self, messages: &[u8], limits: EntryLimits, sequence_id: u64, out: &mut Vec<u8>) -> Entry {
        let first = Message::all(messages).next().expect("there are messages to write");
        let entry = self.gather(messages, first, limits);

        let frame_at = reserve_length(out);
        write_send_command(sequence_id, entry.messages, out);
        out.extend_from_slice(&CHECKSUM_MAGIC);
        let checksum_at = reserve_length(out);
        let metadata_at = reserve_length(out);
        out.extend_from_slice(&self.entry_fields);
        uint64::encode(field::SEQUENCE_ID, &sequence_id, out);
        uint64::encode(field::PUBLISH_TIME, &self.publish_time, out);
        write_key(field::KEY, first.key(), &self.template, out);
        let mut body = first.value().unwrap_or(&self.template.default_value);
        if entry.messages == 1 {
            out.extend_from_slice(&self.message_fields);
        } else {
            body = &self.batch;
            uint64::encode(field::MESSAGES_IN_BATCH, &(entry.messages as u64), out);
        }
        uint64::encode(field::UNCOMPRESSED_SIZE, &(body.len() as u64), out);
        self.batches_not_to_compress = self.batches_not_to_compress.saturating_sub(1);
        if entry.messages >= MIN_MESSAGES_TO_COMPRESS && self.batches_not_to_compress == 0 {
            self.compressed.resize(lz4_flex::block::get_maximum_output_size(MAX_BATCH_BYTES), 0);
            match lz4_flex::block::compress_into_with_table(body, &mut self.compressed, &mut self.table) {
                Ok(length) if length <= body.len() / 8 * 7 => {
                    body = &self.compressed[..length];
                    uint64::encode(field::COMPRESSION, &(CompressionType::Lz4 as u64), out);
                }
                _ => self.batches_not_to_compress = BATCHES_NOT_TO_COMPRESS,
            }
        }
        set_length(metadata_at, out);
        out.extend_from_slice(body);
        let checksum = crc32c::crc32c(&out[metadata_at..]);
        out[checksum_at..metadata_at].copy_from_slice(&checksum.to_be_bytes());
        set_length(frame_at, out);
        entry
    }

    /// Puts the messages that may share an entry with the first in `self.batch`, unless the first stays alone.
    fn gather(&mut self, messages: &[u8], first: Message<'_>, limits: EntryLimits) -> Entry {
        let alone = Entry { messages: 1, taken_bytes: first.bytes().len() };
        let belongs = |message: &Message<'_>| match limits.batching {
            Batching::Off => false,
            Batching::BySlot(mode) => mode.slot(message.key_hash()) == mode.slot(first.key_hash()),
            Batching::Full => true,
        };
        if !Message::all(messages).nth(1).is_some_and(|second| belongs(&second)) {
            return alone;
        }
        let template = &*self.template;
        let outer_bytes = template.stored_bytes(first) as usize - first.value().map_or(0, <[u8]>::len);
        let room = MAX_BATCH_BYTES.min(limits.max_bytes.saturating_sub(outer_bytes));
        self.batch.clear();
        let mut entry = Entry { messages: 0, taken_bytes: 0 };
        for message in Message::all(messages).take_while(belongs).take(limits.max_messages) {
            let (key, value) = (message.key(), message.value().unwrap_or(&template.default_value));
            let item_bytes = ITEM_OVERHEAD + self.item_fields.len() + key.len().div_ceil(3) * 4 + value.len();
            if self.batch.len() + item_bytes > room {
                break;
            }
            let item_at = reserve_length(&mut self.batch);
            self.batch.extend_from_slice(&self.item_fields);
            uint64::encode(item_field::PAYLOAD_SIZE, &(value.len() as u64), &mut self.batch);
            write_key(item_field::KEY, key, template, &mut self.batch);
            set_length(item_at, &mut self.batch);
            self.batch.extend_from_slice(value);
            entry = Entry { messages: entry.messages + 1, taken_bytes: entry.taken_bytes + message.bytes().len() };
        }
        if entry.messages > 1 { entry } else { alone }
    }
}

/// Writes a `BaseCommand` that holds a `CommandSend` from producer 0.
fn write_send_command(sequence_id: u64, messages: usize, out: &mut Vec<u8>) {
    let command_at = reserve_length(out);
    uint64::encode(1, &(Type::Send as u64), out);
    encode_key(Type::Send as u32, WireType::LengthDelimited, out);
    let fields = [0, sequence_id, messages as u64];
    encode_varint(fields.iter().map(|value| 1 + encoded_len_varint(*value) as u64).sum(), out);
    (1..).zip(&fields).for_each(|(number, value)| uint64::encode(number, value, out));
    set_length(command_at, out);
}

fn write_key(number: u32, key: &[u8], template: &MessageTemplate, out: &mut Vec<u8>) {
    encode_key(number, WireType::LengthDelimited, out);
    if template.has_binary_keys {
        encode_varint(base64_simd::STANDARD.encoded_length(key.len()) as u64, out);
        base64_simd::STANDARD.encode_append(key, out);
    } else {
        encode_varint(key.len() as u64, out);
        out.extend_from_slice(key);
    }
}

fn reserve_length(out: &mut Vec<u8>) -> usize {
    out.put_u32(0);
    out.len() - 4
}

fn set_length(at: usize, out: &mut [u8]) {
    let length = (out.len() - at - 4) as u32;
    out[at..at + 4].copy_from_slice(&length.to_be_bytes());
}

#[cfg(test)]
mod tests {
    use bytes::Buf;
    use proptest::prelude::*;
    use prost::Message as _;
    use pulsar::proto::SingleMessageMetadata;
    use tokio_util::codec::Decoder;

    use super::*;
    use crate::format::tests::seeded;
    use crate::pulsar::hashing::{KeySharedHashMode, key_hash};

    /// Opens a frame with the `pulsar` crate's codec and message types, which share no code with the writer.
    fn open(frame: &[u8]) -> Vec<(String, bool, usize, Vec<u8>)> {
        let message = pulsar::message::Codec.decode(&mut frame.into()).unwrap().unwrap();
        let (send, payload) = (message.command.send.unwrap(), message.payload.unwrap());
        let metadata = payload.metadata;
        assert_eq!((send.sequence_id, send.num_messages()), (300, metadata.num_messages_in_batch()));
        let body = match metadata.compression() {
            CompressionType::Lz4 => {
                let mut plain = vec![0; metadata.uncompressed_size() as usize];
                lz4_flex::block::decompress_into(&payload.data, &mut plain).unwrap();
                plain
            }
            _ => payload.data,
        };
        let Some(count) = metadata.num_messages_in_batch else {
            return vec![(
                metadata.partition_key().into(),
                metadata.partition_key_b64_encoded(),
                metadata.properties.len(),
                body,
            )];
        };
        let mut rest = &body[..];
        let item = |_| {
            let length = rest.get_u32() as usize;
            let item = SingleMessageMetadata::decode(rest.split_off(..length).unwrap()).unwrap();
            let value = rest.split_off(..item.payload_size as usize).unwrap().to_vec();
            (item.partition_key().to_owned(), item.partition_key_b64_encoded(), item.properties.len(), value)
        };
        let items: Vec<_> = (0..count).map(item).collect();
        assert_eq!((rest.len(), items[0].0.as_str()), (0, metadata.partition_key()));
        items
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, ..seeded() })]

        #[test]
        fn frames_hold_every_message_once_within_the_limits(
            runs in prop::collection::vec(("[a-z]{0,300}", prop::option::of(any::<Vec<u8>>()), 1..30usize), 1..9),
            batching in prop::sample::select(&[Batching::Off, Batching::Full, Batching::BySlot(KeySharedHashMode::AutoSplit)][..]),
            has_binary_keys: bool,
        ) {
            let properties = vec![("a".into(), "b".into())];
            let template = MessageTemplate { properties, has_binary_keys, default_value: vec![7], ..Default::default() };
            let (mut messages, mut expected, mut slots) = (Vec::new(), Vec::new(), Vec::new());
            for (key, value, _) in runs.iter().flat_map(|run| std::iter::repeat_n(run, run.2)) {
                match value {
                    Some(value) => Message::append(key.as_bytes(), 0, value, b"unsent", &mut messages),
                    None => Message::append_key(key.as_bytes(), 0, &mut messages),
                }
                let text = if has_binary_keys { base64_simd::STANDARD.encode_to_string(key) } else { key.clone() };
                expected.push((text, has_binary_keys, 1, value.clone().unwrap_or(vec![7])));
                slots.push(key_hash(key.as_bytes()) as u16);
            }
            let mut writer = EntryWriter::new(Arc::new(template), "p", Some(vec![0; 8]));
            let (limits, mut rest, mut read) = (EntryLimits { batching, max_messages: 20, max_bytes: 2000 }, &messages[..], Vec::new());
            while !rest.is_empty() {
                let mut frame = Vec::new();
                let entry = writer.write(rest, limits, 300, &mut frame);
                let first = read.len();
                read.extend(open(&frame));
                prop_assert!(frame.len() <= 2000 && entry.messages <= 20 && entry.messages == read.len() - first);
                prop_assert!(batching != Batching::Off || entry.messages == 1);
                prop_assert!(batching == Batching::Full || slots[first..read.len()].iter().all(|slot| *slot == slots[first]));
                rest = &rest[entry.taken_bytes..];
            }
            prop_assert_eq!(read, expected);
        }
    }
}
