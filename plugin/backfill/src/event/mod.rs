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
    /// Rows of one partition follow each other, and share its token.
    partition: Option<(Key<'a>, i16)>,
    scratch: Vec<u8>,
}

impl<'a> Encoder<'a> {
    pub fn new(table: &'a Table) -> Encoder<'a> {
        Encoder { table, partition: None, scratch: Vec::new() }
    }

    /// Appends the key's event to `out` and returns it, or leaves `out` as it was.
    pub fn append<'o>(&mut self, key: Key<'a>, out: &'o mut Vec<u8>) -> Result<Event<'o>, Unsendable> {
        let start = out.len();
        out.extend_from_slice(&[0; HEADER]);
        key::write(self.table, key, out).inspect_err(|_| out.truncate(start))?;
        let (header, avro) = out[start..].split_at_mut(HEADER);
        header[..4].copy_from_slice(&route::hash(avro).to_le_bytes());
        header[4..6].copy_from_slice(&self.token_top(key).to_le_bytes());
        header[6..].copy_from_slice(&(avro.len() as u32).to_le_bytes());
        Ok(Event(&out[start..]))
    }

    fn token_top(&mut self, key: Key<'a>) -> i16 {
        match self.partition {
            Some((partition, top)) if key.0.starts_with(partition.0) => top,
            _ => {
                let top = (self.table.token(key, &mut self.scratch).unwrap_or(0) >> 48) as i16;
                self.partition = Some((key.prefix(self.table.partition_columns), top));
                top
            }
        }
    }
}

#[cfg(test)]
pub mod tests;
