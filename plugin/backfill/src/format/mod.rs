//! What the live CDC agent sends for a key: its Avro bytes, its schema, and where it is routed.

pub mod key;
pub mod route;
pub mod schema;

use key::Unsendable;

use crate::table::{Key, Table};

/// The Avro `MutationValue` of every backfill event: no columns, the digest `BACK_FILL_INSERT`, no node.
pub const PAYLOAD: &[u8] = b"\x00\x02\x20BACK_FILL_INSERT\x00";
pub const PROPERTIES: [(&str, &str); 2] = [("segpos", "-1:-1"), ("token", "")];

/// The key's hash (4 bytes), the top of its token (2) and its length (4).
const HEADER: usize = 10;

/// One event in the compact form that waits in memory: a header, then the Avro key.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a>(&'a [u8]);

impl<'a> Event<'a> {
    /// The events that lie one after another in `bytes`.
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Event<'a>> {
        std::iter::from_fn(move || {
            let [.., a, b, c, d] = *bytes.first_chunk::<HEADER>()?;
            bytes.split_off(..HEADER + u32::from_le_bytes([a, b, c, d]) as usize).map(Event)
        })
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn key(self) -> &'a [u8] {
        &self.0[HEADER..]
    }

    /// What a broker computes to choose the key's Key_Shared consumer.
    pub fn hash(self) -> u32 {
        u32::from_le_bytes([self.0[0], self.0[1], self.0[2], self.0[3]])
    }

    fn token_top(self) -> i16 {
        i16::from_le_bytes([self.0[4], self.0[5]])
    }
}

/// Turns the keys of one page into events.
pub struct Encoder<'a> {
    table: &'a Table,
    /// Rows of one partition follow each other, and share the top of its token and the start of their Avro key.
    partition: Option<(Key<'a>, i16)>,
    partition_avro: Vec<u8>,
}

impl<'a> Encoder<'a> {
    pub fn new(table: &'a Table) -> Encoder<'a> {
        Encoder { table, partition: None, partition_avro: Vec::new() }
    }

    /// Appends the key's event to `out` and returns it, or leaves `out` as it was.
    pub fn append<'o>(&mut self, key: Key<'a>, out: &'o mut Vec<u8>) -> Result<Event<'o>, Unsendable> {
        let (partition, token_top) = match self.partition {
            Some((partition, top)) if key.0.starts_with(partition.0) => (partition, top),
            _ => self.enter_partition(key)?,
        };
        let (start, clustering) = (out.len(), Key(&key.0[partition.0.len()..]));
        out.extend_from_slice(&[0; HEADER]);
        out.extend_from_slice(&self.partition_avro);
        key::write_cells(self.table, self.table.partition_columns, clustering, out)
            .inspect_err(|_| out.truncate(start))?;
        let (header, avro) = out[start..].split_at_mut(HEADER);
        header[..4].copy_from_slice(&route::hash(avro).to_le_bytes());
        header[4..6].copy_from_slice(&token_top.to_le_bytes());
        header[6..].copy_from_slice(&(avro.len() as u32).to_le_bytes());
        Ok(Event(&out[start..]))
    }

    fn enter_partition(&mut self, key: Key<'a>) -> Result<(Key<'a>, i16), Unsendable> {
        let partition = key.prefix(self.table.partition_columns);
        let token_top = (self.table.token(key, &mut self.partition_avro).unwrap_or(0) >> 48) as i16;
        self.partition = None;
        self.partition_avro.clear();
        key::write(self.table, partition, &mut self.partition_avro)?;
        Ok(*self.partition.insert((partition, token_top)))
    }
}

#[cfg(test)]
pub mod tests;
