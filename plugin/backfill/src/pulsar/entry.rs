//! Builds the frames that carry events: one key an entry, or a batch. This is the sender's hot path.

use bytes::BufMut;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint, uint64};
use pulsar::proto::base_command::Type;
use pulsar::proto::{CompressionType, KeyValue, SingleMessageMetadata};

use super::frame::CHECKSUM_MAGIC;
use crate::delivery::Batching;
use crate::format::{Event, PAYLOAD, PROPERTIES};

/// As in Pulsar's Java client, and no more than a consumer's default queue.
const MAX_KEYS: usize = 1000;
const MAX_BYTES: usize = 128 << 10;
/// Smaller batches save too few bytes to pay for compressing.
const MIN_KEYS_TO_COMPRESS: usize = 4;
/// After a batch that hardly shrank, as with long random keys, this many are sent as they are.
const BATCHES_NOT_TO_COMPRESS: u32 = 100;
/// More than an entry takes beside its key's text: on the wire, and in the broker's storage.
const ENTRY_OVERHEAD: usize = 200;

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
    /// In `SingleMessageMetadata`.
    pub const ITEM_KEY: u32 = 2;
}

/// The most bytes that an event with a key of this length takes in a topic.
pub fn max_stored_bytes(key_length: usize) -> u64 {
    (key_length.div_ceil(3) * 4 + ENTRY_OVERHEAD) as u64
}

/// What one frame carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub keys: usize,
    /// How many bytes of the events it took.
    pub event_bytes: usize,
}

pub struct EntryWriter {
    /// The fields that never change, encoded once: of every entry, of a lone message, and of a batch's item.
    entry_fields: Vec<u8>,
    message_fields: Vec<u8>,
    item_fields: Vec<u8>,
    max_message_size: usize,
    pub publish_time: u64,
    batch: Vec<u8>,
    compressed: Vec<u8>,
    not_to_compress: u32,
    table: lz4_flex::block::CompressTable,
}

impl EntryWriter {
    pub fn new(producer_name: &str, schema_version: Option<Vec<u8>>, max_message_size: usize) -> EntryWriter {
        let properties: Vec<_> =
            PROPERTIES.map(|(key, value)| KeyValue { key: key.into(), value: value.into() }).into();
        let (mut entry_fields, mut message_fields) = (Vec::new(), Vec::new());
        prost::encoding::string::encode(field::PRODUCER_NAME, &producer_name.to_owned(), &mut entry_fields);
        prost::encoding::bytes::encode_repeated(field::SCHEMA_VERSION, schema_version.as_slice(), &mut entry_fields);
        uint64::encode(field::KEY_IS_BASE64, &1, &mut entry_fields);
        prost::encoding::message::encode_repeated(field::PROPERTIES, &properties, &mut message_fields);
        let item = SingleMessageMetadata {
            properties,
            payload_size: PAYLOAD.len() as i32,
            partition_key_b64_encoded: Some(true),
            ..SingleMessageMetadata::default()
        };
        EntryWriter {
            entry_fields,
            message_fields,
            item_fields: item.encode_to_vec(),
            max_message_size,
            publish_time: 0,
            batch: Vec::new(),
            compressed: Vec::new(),
            not_to_compress: 0,
            table: lz4_flex::block::CompressTable::small(),
        }
    }

    /// Appends one frame with as many of the first `events` as may share it.
    pub fn write(
        &mut self,
        events: &[u8],
        batching: Batching,
        sequence_id: u64,
        out: &mut Vec<u8>,
    ) -> anyhow::Result<Entry> {
        let first = Event::all(events).next().expect("there are events to write");
        let outer_bytes = max_stored_bytes(first.key().len()) as usize;
        anyhow::ensure!(
            outer_bytes <= self.max_message_size,
            engine::Failure::with_exit(
                engine::Exit::Fatal,
                format!(
                    "a key of {} bytes does not fit the broker's maxMessageSize of {}; raise it",
                    first.key().len(),
                    self.max_message_size
                )
            )
        );
        let entry = self.gather(events, first, batching, MAX_BYTES.min(self.max_message_size - outer_bytes));

        let frame_at = reserve_length(out);
        write_send_command(sequence_id, entry.keys, out);
        out.extend_from_slice(&CHECKSUM_MAGIC);
        let checksum_at = reserve_length(out);
        let metadata_at = reserve_length(out);
        out.extend_from_slice(&self.entry_fields);
        uint64::encode(field::SEQUENCE_ID, &sequence_id, out);
        uint64::encode(field::PUBLISH_TIME, &self.publish_time, out);
        write_key(field::KEY, first, out);
        let mut body = PAYLOAD;
        if entry.keys == 1 {
            out.extend_from_slice(&self.message_fields);
        } else {
            body = &self.batch;
            uint64::encode(field::MESSAGES_IN_BATCH, &(entry.keys as u64), out);
        }
        uint64::encode(field::UNCOMPRESSED_SIZE, &(body.len() as u64), out);
        self.not_to_compress = self.not_to_compress.saturating_sub(1);
        if entry.keys >= MIN_KEYS_TO_COMPRESS && self.not_to_compress == 0 {
            self.compressed.resize(lz4_flex::block::get_maximum_output_size(MAX_BYTES), 0);
            let length = lz4_flex::block::compress_into_with_table(body, &mut self.compressed, &mut self.table)?;
            if length > body.len() / 8 * 7 {
                self.not_to_compress = BATCHES_NOT_TO_COMPRESS;
            } else {
                body = &self.compressed[..length];
                uint64::encode(field::COMPRESSION, &(CompressionType::Lz4 as u64), out);
            }
        }
        set_length(metadata_at, out);
        out.extend_from_slice(body);
        let checksum = crc32c::crc32c(&out[metadata_at..]);
        out[checksum_at..metadata_at].copy_from_slice(&checksum.to_be_bytes());
        set_length(frame_at, out);
        Ok(entry)
    }

    /// Puts the events that may share an entry with the first in `self.batch`, unless it stays alone.
    fn gather(&mut self, events: &[u8], first: Event<'_>, batching: Batching, max_bytes: usize) -> Entry {
        let alone = Entry { keys: 1, event_bytes: first.bytes().len() };
        let belongs = |event: &Event<'_>| match batching {
            Batching::Off => false,
            Batching::BySlot(slots) => slots.of(*event) == slots.of(first),
            Batching::Full => true,
        };
        if !Event::all(events).nth(1).is_some_and(|second| belongs(&second)) {
            return alone;
        }
        self.batch.clear();
        let mut entry = Entry { keys: 0, event_bytes: 0 };
        for event in Event::all(events).take_while(belongs).take(MAX_KEYS) {
            let item_at = reserve_length(&mut self.batch);
            self.batch.extend_from_slice(&self.item_fields);
            write_key(field::ITEM_KEY, event, &mut self.batch);
            set_length(item_at, &mut self.batch);
            self.batch.extend_from_slice(PAYLOAD);
            if self.batch.len() > max_bytes {
                self.batch.truncate(item_at);
                break;
            }
            entry = Entry { keys: entry.keys + 1, event_bytes: entry.event_bytes + event.bytes().len() };
        }
        if entry.keys > 1 { entry } else { alone }
    }
}

/// A `BaseCommand` that holds a `CommandSend` from producer 0.
fn write_send_command(sequence_id: u64, keys: usize, out: &mut Vec<u8>) {
    let command_at = reserve_length(out);
    uint64::encode(1, &(Type::Send as u64), out);
    encode_key(Type::Send as u32, WireType::LengthDelimited, out);
    let fields = [0, sequence_id, keys as u64];
    encode_varint(fields.iter().map(|value| 1 + encoded_len_varint(*value) as u64).sum(), out);
    (1..).zip(&fields).for_each(|(number, value)| uint64::encode(number, value, out));
    set_length(command_at, out);
}

fn write_key(number: u32, event: Event<'_>, out: &mut Vec<u8>) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(base64_simd::STANDARD.encoded_length(event.key().len()) as u64, out);
    base64_simd::STANDARD.encode_append(event.key(), out);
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
    use cql::Scalar;
    use proptest::prelude::*;
    use tokio_util::codec::Decoder;

    use super::*;
    use crate::format::Encoder;
    use crate::format::route::KeySharedHashMode;
    use crate::format::tests::{one_key, seeded};
    use crate::pulsar::reader::messages_of;
    use crate::table::Table;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, ..seeded() })]

        /// The `pulsar` crate's codec is the independent reader.
        #[test]
        fn frames_hold_every_key_once_within_the_size_limit(
            runs in prop::collection::vec((prop::collection::vec(any::<u8>(), 0..300), 1..30usize), 1..9),
            batching in prop::sample::select(&[Batching::Off, Batching::Full, Batching::BySlot(KeySharedHashMode::ConsistentHashing)][..]),
        ) {
            let (table, mut events) = (Table::sample(&[Scalar::Blob], 1), Vec::new());
            for (blob, _) in runs.iter().flat_map(|run| std::iter::repeat_n(run, run.1)) {
                Encoder::new(&table).append(one_key([Some(&blob[..])]).get(0), &mut events).unwrap();
            }
            let (mut writer, mut rest, mut keys) = (EntryWriter::new("p", Some(vec![0; 8]), 2000), &events[..], Vec::new());
            while !rest.is_empty() {
                let mut frame = Vec::new();
                let entry = writer.write(rest, batching, 300, &mut frame).unwrap();
                prop_assert!(frame.len() <= 2000);
                let message = pulsar::message::Codec.decode(&mut frame[..].into()).unwrap().unwrap();
                let (send, payload) = (message.command.send.unwrap(), message.payload.unwrap());
                prop_assert_eq!((send.sequence_id, send.num_messages()), (300, entry.keys as i32));
                let first = keys.len();
                messages_of(payload.metadata, payload.data.into(), |key, _| keys.push(key.to_vec())).unwrap();
                prop_assert!(batching == Batching::Full || keys[first..].iter().all(|key| *key == keys[first]));
                rest = &rest[entry.event_bytes..];
            }
            prop_assert!(keys.iter().map(Vec::as_slice).eq(Event::all(&events).map(Event::key)));
        }
    }
}
