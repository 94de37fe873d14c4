//! The change events that the live CDC agent sends: a row's primary key, and nothing of its values.

use std::sync::Arc;
use std::time::Instant;

use cql::Partitioner;
use uuid::Uuid;

use super::avro::write_bytes;
use super::encoder::Format;
use super::key::{self, Unsendable};
use super::schema::{self, SchemaWriter};
use crate::pulsar::hashing::base64_key_hash;
use crate::pulsar::{Message, MessageTemplate};
use crate::table::{Key, Rows, Table};

/// The Avro `MutationValue` of every backfill event: no columns, the digest `BACK_FILL_INSERT`, and no node.
const PAYLOAD: &[u8] = b"\x00\x02\x20BACK_FILL_INSERT\x00";
/// The digests of all our events begin with this. An agent's digest is an MD5 in hexadecimal.
const OUR_DIGESTS: &str = "BACK_FILL_";
/// The two branches of a `["null", T]` union.
const NULL: u8 = 0;
const PRESENT: u8 = 2;
const VALUE_SCHEMA: &str = concat!(
    r#"{"type":"record","name":"MutationValue","namespace":"com.datastax.oss.cdc","fields":["#,
    r#"{"name":"columns","type":["null",{"type":"array","items":"string","java-class":"[Ljava.lang.String;"}],"default":null},"#,
    r#"{"name":"md5Digest","type":["null","string"],"default":null},"#,
    r#"{"name":"nodeId","type":["null",{"type":"string","logicalType":"uuid"}],"default":null}]}"#,
);

pub struct EventFormat {
    table: Arc<Table>,
    template: Arc<MessageTemplate>,
}

impl EventFormat {
    pub fn new(table: Arc<Table>) -> anyhow::Result<EventFormat> {
        let properties = [
            ("key.schema.name", table.name.as_str()),
            ("key.schema.properties", "{}"),
            ("key.schema.type", "AVRO"),
            ("kv.encoding.type", "SEPARATED"),
            ("value.schema.name", ""),
            ("value.schema.properties", r#"{"__alwaysAllowNull":"true","__jsr310ConversionEnabled":"false"}"#),
            ("value.schema.type", "AVRO"),
        ];
        let template = MessageTemplate {
            schema: schema::key_value(&key_schema(&table)?, VALUE_SCHEMA, &properties),
            properties: vec![("segpos".into(), "-1:-1".into()), ("token".into(), String::new())],
            has_binary_keys: true,
            default_value: PAYLOAD.into(),
        };
        Ok(EventFormat { table, template: Arc::new(template) })
    }
}

impl Format for EventFormat {
    fn template(&self) -> Arc<MessageTemplate> {
        self.template.clone()
    }

    fn encode(&self, rows: &Rows, _: Instant, out: &mut Vec<u8>) -> Vec<(usize, Unsendable)> {
        out.reserve(rows.keys.byte_len() * 2 + rows.keys.len() * 12);
        let (mut encoder, mut rejects) = (EventKeyEncoder::new(&self.table), Vec::new());
        for (index, key) in rows.keys.iter().enumerate() {
            match encoder.encode(key) {
                Ok(event) => Message::append_key(event.avro, event.route, out),
                Err(reason) => rejects.push((index, reason)),
            }
        }
        rejects
    }
}

pub fn key_schema(table: &Table) -> anyhow::Result<String> {
    table.column_names().chain([table.name.as_str()]).try_for_each(|name| schema::check_name(name, table))?;
    let mut types = SchemaWriter::default();
    let fields: Vec<String> = (table.columns.iter().enumerate())
        .map(|(index, column)| {
            schema::field(&column.name, &types.scalar(column.kind), index >= table.partition_columns)
        })
        .collect();
    Ok(format!(
        r#"{{"type":"record","name":"{}","namespace":"{}","doc":"Primary key schema for table {table}","fields":[{}]}}"#,
        table.name,
        table.keyspace,
        fields.join(",")
    ))
}

/// Appends the value of an event that makes the connector write a row once more, reading it through `node` if one is
/// given. The connector skips a digest that it has lately seen for the same key, so `digest` must be a new number.
pub fn repair_value(digest: u64, node: Option<Uuid>, out: &mut Vec<u8>) {
    out.extend_from_slice(&[NULL, PRESENT]);
    write_bytes(format!("{OUR_DIGESTS}REPAIR_{digest:016x}").as_bytes(), out);
    out.push(if node.is_some() { PRESENT } else { NULL });
    node.inspect(|node| write_bytes(node.hyphenated().encode_lower(&mut Uuid::encode_buffer()).as_bytes(), out));
}

/// Who sent an event.
#[derive(Debug, PartialEq)]
pub enum EventSource {
    /// A backfill sent it, so it tells of no change.
    Backfill,
    /// The agent of this node sent it. Whatever cannot be understood counts as this, without a node.
    Agent(Option<Uuid>),
}

pub fn event_source(value: &[u8]) -> EventSource {
    match value {
        [NULL, PRESENT, _length, digest @ ..] if digest.starts_with(OUR_DIGESTS.as_bytes()) => EventSource::Backfill,
        // The node's id is the last field, and its text has a fixed length.
        _ => EventSource::Agent(value.last_chunk::<36>().and_then(|text| Uuid::try_parse_ascii(text).ok())),
    }
}

pub fn event_key_hash(avro: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(avro)
}

/// A row's key as the agent sends it.
#[derive(Clone, Copy)]
pub struct EventKey<'a> {
    pub avro: &'a [u8],
    /// The agent sends the row's events to the partition `route % partitions` of the events topic.
    pub route: u32,
}

/// Encodes the keys of one page. Rows of one partition follow each other, and share their token and the start of their
/// Avro key.
pub struct EventKeyEncoder<'a> {
    table: &'a Table,
    /// The partition key of the last row, whose Avro form is the first `partition_bytes` of `avro`.
    partition: Option<Key<'a>>,
    partition_bytes: usize,
    token_route: Option<u32>,
    /// The hash of the partition's own event key, once it has been asked for.
    partition_hash: Option<u64>,
    avro: Vec<u8>,
    scratch: Vec<u8>,
}

impl<'a> EventKeyEncoder<'a> {
    pub fn new(table: &'a Table) -> EventKeyEncoder<'a> {
        EventKeyEncoder {
            table,
            partition: None,
            partition_bytes: 0,
            token_route: None,
            partition_hash: None,
            avro: Vec::new(),
            scratch: Vec::new(),
        }
    }

    #[inline]
    pub fn encode(&mut self, key: Key<'a>) -> Result<EventKey<'_>, Unsendable> {
        let partition = match self.partition {
            Some(partition) if key.0.starts_with(partition.0) => partition,
            _ => self.enter_partition(key)?,
        };
        self.avro.truncate(self.partition_bytes);
        key::write_cells(self.table, self.table.partition_columns, Key(&key.0[partition.0.len()..]), &mut self.avro)?;
        let route = self.token_route.unwrap_or_else(|| base64_key_hash(&self.avro, &mut self.scratch));
        Ok(EventKey { avro: &self.avro, route })
    }

    /// Also returns the hash of the key under which the agent announces a change of the row's whole partition. That key
    /// has null clustering columns.
    pub fn encode_with_partition_hash(&mut self, key: Key<'a>) -> Result<(EventKey<'_>, u64), Unsendable> {
        let route = self.encode(key)?.route;
        let hash = *self.partition_hash.get_or_insert_with(|| {
            self.scratch.clear();
            self.scratch.extend_from_slice(&self.avro[..self.partition_bytes]);
            self.scratch.resize(self.partition_bytes + self.table.columns.len() - self.table.partition_columns, 0);
            event_key_hash(&self.scratch)
        });
        Ok((EventKey { avro: &self.avro, route }, hash))
    }

    fn enter_partition(&mut self, key: Key<'a>) -> Result<Key<'a>, Unsendable> {
        // The agent routes by token only on Murmur3Partitioner. Elsewhere it leaves the routing to Pulsar's client.
        if self.table.partitioner == Some(Partitioner::Murmur3) {
            self.token_route = self.table.token(key, &mut self.scratch).map(token_route);
        }
        let partition = key.prefix(self.table.partition_columns);
        (self.partition, self.partition_hash) = (None, None);
        self.avro.clear();
        key::write(self.table, partition, &mut self.avro)?;
        self.partition_bytes = self.avro.len();
        Ok(*self.partition.insert(partition))
    }
}

/// The agent sends an event to the partition whose index is this number modulo the topic's partitions.
pub fn token_route(murmur3_token: i128) -> u32 {
    ((murmur3_token >> 48) + 32768) as u32
}
