//! Whole rows as messages for the data topic. Each carries, unsent, what is needed to send an event in its place.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::encoder::Format;
use super::events::{EventKey, EventKeyEncoder};
use super::key::Unsendable;
use super::output_format::OutputFormat;
use super::row::RowFormat;
use crate::pulsar::hashing::{base64_key_hash, key_hash};
use crate::pulsar::{Message, MessageTemplate};
use crate::table::{Rows, Table};

/// An attachment is the event's route (4 bytes), the hash of its partition's event key (8), the second in which the row
/// was read (4) and a flag (1). The event's key follows, unless it is the message's own.
const ATTACHMENT_HEADER: usize = 17;
/// What a batch adds to a message, since a row must fit an entry either way.
const SIZE_MARGIN: u64 = 64;

pub struct DirectFormat {
    table: Arc<Table>,
    pub rows: RowFormat,
    template: Arc<MessageTemplate>,
    max_message_bytes: u64,
    /// The time from which the attachments count their seconds.
    epoch: Instant,
}

/// What a message of [`DirectFormat`] says about its row.
pub struct DirectRow<'a> {
    pub event: EventKey<'a>,
    pub partition_hash: u64,
    /// The row's reading began at this time or later.
    pub read_at: Instant,
    /// The message has no value, because the row cannot be written exactly or is too large.
    pub must_go_as_event: bool,
}

impl DirectFormat {
    pub fn new(
        table: Arc<Table>,
        rows: RowFormat,
        properties: Vec<(String, String)>,
        max_message_bytes: u64,
    ) -> DirectFormat {
        let (schema, has_binary_keys) = (rows.schema(), rows.has_binary_keys());
        let template = Arc::new(MessageTemplate { schema, properties, has_binary_keys, default_value: Vec::new() });
        DirectFormat { table, rows, template, max_message_bytes, epoch: Instant::now() }
    }

    pub fn row_of<'a>(&self, message: Message<'a>) -> DirectRow<'a> {
        let (header, own_key) = message.attachment().split_at(ATTACHMENT_HEADER);
        let word = |at: usize| u32::from_le_bytes(*header[at..].first_chunk().expect("the header is whole"));
        DirectRow {
            event: EventKey { route: word(0), avro: if own_key.is_empty() { message.key() } else { own_key } },
            partition_hash: u64::from(word(4)) | u64::from(word(8)) << 32,
            read_at: self.epoch + Duration::from_secs(word(12).into()),
            must_go_as_event: header[16] != 0,
        }
    }
}

impl Format for DirectFormat {
    fn template(&self) -> Arc<MessageTemplate> {
        self.template.clone()
    }

    fn encode(&self, rows: &Rows, read_at: Instant, out: &mut Vec<u8>) -> Vec<(usize, Unsendable)> {
        out.reserve((rows.keys.byte_len() + rows.values.byte_len()) * 5 / 4 + rows.keys.len() * 64);
        let second = read_at.saturating_duration_since(self.epoch).as_secs() as u32;
        let has_json_keys = self.rows.output_format() != OutputFormat::KeyValueAvro;
        let (mut events, mut rejects) = (EventKeyEncoder::new(&self.table), Vec::new());
        let [mut json_key, mut value, mut attachment, mut scratch] = [(); 4].map(|()| Vec::new());
        for (index, (key, values)) in rows.keys.iter().zip(rows.values.iter()).enumerate() {
            let (event, partition_hash) = match events.encode_with_partition_hash(key) {
                Ok(encoded) => encoded,
                Err(reason) => {
                    rejects.push((index, reason));
                    continue;
                }
            };
            json_key.clear();
            value.clear();
            let has_key = !has_json_keys || self.rows.write_key(key, &mut json_key).is_ok();
            let message_key = if has_json_keys && has_key { &json_key[..] } else { event.avro };
            let is_whole = has_key
                && self.rows.write_value(key, values, &mut value).is_ok()
                && self.template.stored_bytes_of(message_key, &value) + SIZE_MARGIN <= self.max_message_bytes;

            attachment.clear();
            attachment.extend_from_slice(&event.route.to_le_bytes());
            attachment.extend_from_slice(&partition_hash.to_le_bytes());
            attachment.extend_from_slice(&second.to_le_bytes());
            attachment.push((!is_whole).into());
            attachment.extend_from_slice(if has_json_keys { event.avro } else { &[] });
            // The connector leaves the routing to Pulsar's client, which hashes the key as it travels.
            let route = if self.template.has_binary_keys {
                base64_key_hash(message_key, &mut scratch)
            } else {
                key_hash(message_key)
            };
            Message::append(message_key, route, if is_whole { &value } else { &[] }, &attachment, out);
        }
        rejects
    }
}
