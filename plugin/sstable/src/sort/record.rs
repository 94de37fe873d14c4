//! What is sorted, and in which order.

use std::cmp::Ordering;

use cql::Partitioner;
use engine::Shard;

use crate::value::{take_sized, write_sized};

/// The ring is indexed in this many equal parts, which are what threads share out.
pub(super) const BUCKETS: usize = 1024;

/// A row, or one static cell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Record<'a> {
    /// See [`Ring::position`].
    pub position: u64,
    /// The row's number in the input.
    pub sequence: u64,
    pub partition_key: &'a [u8],
    /// Bytes that sort as the record does within its partition.
    pub order: &'a [u8],
    pub payload: &'a [u8],
    /// Whether `payload` only says where the real one lies in the overflow file.
    pub is_reference: bool,
}

impl<'a> Record<'a> {
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.position.to_le_bytes());
        out.extend_from_slice(&(self.sequence << 1 | u64::from(self.is_reference)).to_le_bytes());
        write_sized(None, self.partition_key, out);
        write_sized(None, self.order, out);
        write_sized(None, self.payload, out);
    }

    /// Takes a record off the front of `input`, unless it is cut short.
    #[inline]
    pub(super) fn take(input: &mut &'a [u8]) -> Option<Self> {
        let mut number = || Some(u64::from_le_bytes(input.split_off(..8)?.try_into().ok()?));
        let (position, sequence_and_flag) = (number()?, number()?);
        Some(Record {
            position,
            sequence: sequence_and_flag >> 1,
            is_reference: sequence_and_flag & 1 == 1,
            partition_key: take_sized(None, input)?,
            order: take_sized(None, input)?,
            payload: take_sized(None, input)?,
        })
    }
}

/// The part of the token ring that this process writes.
#[derive(Clone, Copy, Debug)]
pub struct Ring {
    partitioner: Partitioner,
    first: u64,
    last: u64,
    bucket_width: u64,
}

impl Ring {
    pub fn new(partitioner: Partitioner, shard: Shard) -> Ring {
        let slice = shard.slice(1 << 64);
        let bucket_width = (slice.end - slice.start).div_ceil(BUCKETS as u128) as u64;
        Ring { partitioner, first: slice.start as u64, last: (slice.end - 1) as u64, bucket_width }
    }

    /// The top 64 bits of the key's distance from the ring's start, unless the key belongs to another shard.
    #[inline]
    pub fn position(self, partition_key: &[u8]) -> Option<u64> {
        let token = self.partitioner.token(partition_key);
        let position = match self.partitioner {
            Partitioner::Murmur3 => token as u64 ^ 1 << 63,
            Partitioner::Random => (token >> 63) as u64,
        };
        (self.first..=self.last).contains(&position).then_some(position)
    }

    #[inline]
    pub(super) fn bucket(self, position: u64) -> usize {
        ((position - self.first) / self.bucket_width) as usize
    }

    /// Cassandra's order. Of two records with one key, the later comes first.
    #[inline]
    pub(super) fn compare(self, a: &Record, b: &Record) -> Ordering {
        a.position.cmp(&b.position).then_with(|| match a.partition_key == b.partition_key {
            true => a.order.cmp(b.order).then(b.sequence.cmp(&a.sequence)),
            false => {
                let decorated = |key| (self.partitioner.token(key), key);
                decorated(a.partition_key).cmp(&decorated(b.partition_key))
            }
        })
    }
}

/// Turns the sizes of the buckets into their offsets, with the end of the last.
pub(super) fn running_totals(sizes: &[u64]) -> Vec<u64> {
    let mut totals = vec![0];
    sizes.iter().for_each(|size| totals.push(totals[totals.len() - 1] + size));
    totals
}
