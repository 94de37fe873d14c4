//! What is kept of a row or a message: its key in Avro, and a digest in place of its values.

use prost::encoding::{decode_varint, encode_varint};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::pulsar::Position;

/// This digest stands for values that are not compared, and matches every other.
pub const ANY_VALUE: u64 = 0;

const HAS_DIGEST: u8 = 1;
const IS_IMPLIED: u8 = 2;
const HAS_ORIGIN: u8 = 4;
const STAGE_SHIFT: u8 = 3;

/// A key as the agent sends it, in which the partition columns come first.
#[derive(Clone, Copy, Debug)]
pub struct RowKey<'a> {
    pub avro: &'a [u8],
    pub partition_length: usize,
}

impl RowKey<'_> {
    /// Whether the clustering columns are null, so that the key names a whole partition.
    pub fn is_partition(self) -> bool {
        self.avro.get(self.partition_length) == Some(&0)
    }

    /// Sorting by this keeps a partition's rows together, behind the partition's own key. Rows may tie.
    pub fn order(self) -> u128 {
        let is_row = self.partition_length < self.avro.len() && !self.is_partition();
        let row = if is_row { xxh3_64(self.avro) as u32 | 1 } else { 0 };
        xxh3_128(&self.avro[..self.partition_length]) << 32 | u128::from(row)
    }
}

/// What a row or a message says of a key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Value {
    /// This is `None` for a delete, and for a row that the table lacks.
    pub digest: Option<u64>,
    /// The key is a partition's, and the digest is that of the static values which one of its rows carried.
    pub is_implied: bool,
}

/// Where a message is on the topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub partition: u32,
    pub position: Position,
    /// In milliseconds since 1970, by its producer's clock.
    pub published: u64,
}

/// How far the examination of a key has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// The record comes straight from the table or the topic.
    #[default]
    New,
    /// The key differed, but an event for it may be on its way.
    Suspected,
    /// The key is suspected, and has had a message since it first differed.
    Active,
    /// The key is active, and its row had changed again at the last look.
    Changing,
    /// The key differed, and nothing changed while an event would have arrived.
    Confirmed,
}

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub key: RowKey<'a>,
    pub value: Value,
    /// This is `None` for the table's side.
    pub origin: Option<Origin>,
    pub stage: Stage,
}

impl<'a> Record<'a> {
    pub fn write(&self, out: &mut Vec<u8>) {
        let flag = |is_set: bool, bit: u8| if is_set { bit } else { 0 };
        encode_varint(self.key.avro.len() as u64, out);
        encode_varint(self.key.partition_length as u64, out);
        out.extend_from_slice(self.key.avro);
        out.push(
            flag(self.value.digest.is_some(), HAS_DIGEST)
                | flag(self.value.is_implied, IS_IMPLIED)
                | flag(self.origin.is_some(), HAS_ORIGIN)
                | (self.stage as u8) << STAGE_SHIFT,
        );
        if let Some(digest) = self.value.digest {
            out.extend_from_slice(&digest.to_le_bytes());
        }
        if let Some(Origin { partition, position, published }) = self.origin {
            for number in [partition.into(), position.ledger as u64, position.entry as u64, published] {
                encode_varint(number, out);
            }
        }
    }

    /// Takes a record off the front of `input`, unless it is cut short.
    pub fn read(input: &mut &'a [u8]) -> Option<Record<'a>> {
        let number = |input: &mut &[u8]| decode_varint(input).ok();
        let (length, partition_length) = (number(input)? as usize, number(input)? as usize);
        let key = RowKey { avro: input.split_off(..length).filter(|_| partition_length <= length)?, partition_length };
        let flags = *input.split_off_first()?;
        let (mut value, mut origin) = (Value { digest: None, is_implied: flags & IS_IMPLIED != 0 }, None);
        if flags & HAS_DIGEST != 0 {
            value.digest = Some(u64::from_le_bytes(input.split_off(..8)?.try_into().ok()?));
        }
        if flags & HAS_ORIGIN != 0 {
            let partition = number(input)? as u32;
            let position = Position { ledger: number(input)? as i64, entry: number(input)? as i64 };
            origin = Some(Origin { partition, position, published: number(input)? });
        }
        let stages = [Stage::New, Stage::Suspected, Stage::Active, Stage::Changing, Stage::Confirmed];
        Some(Record { key, value, origin, stage: *stages.get(usize::from(flags >> STAGE_SHIFT))? })
    }
}
