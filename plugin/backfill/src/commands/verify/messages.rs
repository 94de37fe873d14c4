//! Turns the entries of the topic into records.

use std::collections::HashMap;

use anyhow::{Context, ensure};
use bytes::Bytes;
use pulsar::proto::MessageMetadata;

use super::record::{Origin, RowKey};
use super::subject::{Subject, UNCOMPARED};
use crate::format::{Digests, Encoding, OutputFormat, RowComparer, Scratch, TopicKind, key_reader};
use crate::pulsar::unbatch::nullable_messages_of;
use crate::table::Keys;

/// No row has these digests, so a value that cannot be decoded is stale.
const UNDECODABLE: Digests = Digests { regular: u64::MAX, statics: u64::MAX };

/// A message's `schema_version`.
pub type SchemaVersion = Option<Vec<u8>>;

pub struct MessageDecoder<'a> {
    subject: &'a Subject,
    encodings: HashMap<SchemaVersion, Encoding>,
    /// The number of messages whose keys are not the table's.
    pub foreign: u64,
    scratch: Scratch,
    avro: Vec<u8>,
    key: Keys,
    bytes: Vec<u8>,
}

impl<'a> MessageDecoder<'a> {
    pub fn new(subject: &'a Subject) -> MessageDecoder<'a> {
        let (encodings, scratch, key) = Default::default();
        MessageDecoder { subject, encodings, foreign: 0, scratch, avro: Vec::new(), key, bytes: Vec::new() }
    }

    /// Whether [`MessageDecoder::encoding`] must be called before an entry of this version is decoded.
    pub fn lacks(&self, version: &SchemaVersion) -> bool {
        self.subject.comparer.is_some() && !self.encodings.contains_key(version)
    }

    /// Fetches a version of the topic's schema, and remembers it.
    pub async fn encoding(&mut self, comparer: &RowComparer, version: SchemaVersion) -> anyhow::Result<&Encoding> {
        let Subject { client, topic, .. } = self.subject;
        let learn = async {
            let schema = match version.clone().filter(|version| !version.is_empty()) {
                None => None,
                stored => Some(client.schema_version(&topic.partitions()[0], stored).await?.context("it was deleted")?),
            };
            comparer.encoding(schema.as_ref())
        };
        let encoding = learn.await.with_context(|| {
            format!("cannot use the schema of some messages of {}; --keys-only needs none", topic.name)
        })?;
        Ok(self.encodings.entry(version).or_insert(encoding))
    }

    /// Appends the records of an entry's messages that are in the run's scope. Returns how many messages it has.
    pub fn write_records(
        &mut self,
        origin: Origin,
        metadata: MessageMetadata,
        body: Bytes,
        out: &mut Vec<u8>,
    ) -> anyhow::Result<u64> {
        let MessageDecoder { subject, encodings, foreign, scratch, avro, key: primary_key, bytes } = self;
        let (table, mut count) = (&subject.table, 0);
        let decoding = subject.comparer.as_ref().zip(encodings.get(&metadata.schema_version));
        ensure!(
            decoding.is_none() || metadata.num_chunks_from_msg() <= 1,
            "the topic has messages in chunks, whose values cannot be compared; use --keys-only"
        );
        let may_be_empty = match decoding {
            Some((_, encoding)) => RowComparer::has_empty_values(encoding),
            None => subject.kind.is_some_and(|kind| kind.has_empty_values),
        };
        nullable_messages_of(metadata, body, |key, value| {
            count += 1;
            let (key, is_json) = avro_key(subject, key, avro);
            let Some(partition_length) = key_reader::partition_length(table, key) else { return *foreign += 1 };
            if !subject.scope.is_whole_ring {
                primary_key.truncate(0);
                if key_reader::push_primary_key(table, key, primary_key, bytes).is_none() {
                    return *foreign += 1;
                }
                // Without known tokens the ring cannot be split. One shard has all of it, and this is not that one.
                if !table.token(primary_key.get(0), bytes).is_some_and(|token| subject.scope.holds(token)) {
                    return;
                }
            }
            let row = value.filter(|value| if value.is_empty() { may_be_empty } else { !is_json || *value != b"{}" });
            let digests = row.map(|value| match decoding {
                Some((comparer, encoding)) => comparer.digest(encoding, value, scratch).unwrap_or(UNDECODABLE),
                None => UNCOMPARED,
            });
            subject.write_records(RowKey { avro: key, partition_length }, digests, Some(origin), true, out);
        })?;
        Ok(count)
    }
}

/// A message's key in Avro, and whether it was JSON. On a topic without a schema, each key must show that itself.
pub fn avro_key<'a>(subject: &Subject, key: &'a [u8], buffer: &'a mut Vec<u8>) -> (&'a [u8], bool) {
    let is_avro = matches!(subject.kind, Some(TopicKind { format: OutputFormat::KeyValueAvro, .. }));
    match is_avro || key_reader::json_to_avro(&subject.table, key, buffer).is_none() {
        true if is_avro || subject.kind.is_none() => (key, false),
        true => (&[], false),
        false => (buffer, true),
    }
}
