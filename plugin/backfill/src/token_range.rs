//! A range of a table's rows, in terms that stay valid when rows, splits or nodes change.

use std::fmt;

use cql::Partitioner;
use engine::Shard;
use serde::{Deserialize, Serialize};

/// Names a range for as long as it is being read.
pub type RangeId = u64;

/// The rows whose tokens lie in `(start, end]`, less those before the cursor and those past the last key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenRange {
    #[serde(rename = "after")]
    pub start: i128,
    #[serde(rename = "through")]
    pub end: i128,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cursor: Option<Cursor>,
    /// Ends the range inside a partition. If that row is gone, the range runs on to `end`, which only repeats keys.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_key: Option<Base64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// Cassandra's paging state. It names the last row read by its key, so any node can go on from it at any time.
    pub paging_state: Option<Base64>,
    /// How many rows the query has given since it began.
    pub rows: u64,
    /// The partition key that the query began with. It is set only where there are no tokens to go by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from_partition: Option<Base64>,
}

impl TokenRange {
    pub fn new(start: i128, end: i128) -> TokenRange {
        TokenRange { start, end, cursor: None, last_key: None }
    }

    /// Every row. Without a known partitioner, the ring is one token wide, and so is never split.
    pub fn ring(partitioner: Option<Partitioner>) -> TokenRange {
        match partitioner {
            Some(Partitioner::Murmur3) => TokenRange::new(i64::MIN.into(), i64::MAX.into()),
            Some(Partitioner::Random) => TokenRange::new(-1, i128::MAX),
            None => TokenRange::new(0, 1),
        }
    }

    pub fn width(&self) -> u128 {
        self.end.abs_diff(self.start)
    }

    /// Returns a shard's equal share of the tokens, unless that is empty.
    pub fn part(&self, shard: Shard) -> Option<TokenRange> {
        let slice = shard.slice(self.width());
        let [start, end] = [slice.start, slice.end].map(|offset| self.start.wrapping_add_unsigned(offset));
        (start < end).then(|| TokenRange::new(start, end))
    }

    /// Cuts after `token`. The cursor, whose row has the first token, stays with the first part.
    pub fn cut(&self, token: i128) -> Option<(TokenRange, TokenRange)> {
        (self.start < token && token < self.end).then(|| {
            let first = TokenRange { end: token, last_key: None, ..self.clone() };
            (first, TokenRange { start: token, cursor: None, ..self.clone() })
        })
    }

    pub fn holds(&self, token: i128) -> bool {
        self.start < token && token <= self.end
    }

    pub fn middle(&self) -> i128 {
        self.start.wrapping_add_unsigned(self.width() / 2)
    }

    /// Grows to the end of a range that was read later in the same scan.
    pub fn extend_to(&mut self, later: TokenRange) {
        (self.end, self.last_key) = (later.end, later.last_key);
    }
}

impl fmt::Display for TokenRange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.width() {
            1 => write!(formatter, "the partition with token {}", self.end),
            _ => write!(formatter, "tokens ({}, {}]", self.start, self.end),
        }
    }
}

/// Bytes that the journal stores as text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Base64(pub Vec<u8>);

impl From<Base64> for String {
    fn from(bytes: Base64) -> String {
        base64_simd::STANDARD.encode_to_string(bytes.0)
    }
}

impl TryFrom<String> for Base64 {
    type Error = base64_simd::Error;

    fn try_from(text: String) -> Result<Base64, Self::Error> {
        base64_simd::STANDARD.decode_to_vec(text).map(Base64)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::format::tests::seeded())]

        #[test]
        fn parts_and_halves_cover_the_ring_exactly_once(
            partitioner in prop::sample::select(&[Some(Partitioner::Murmur3), Some(Partitioner::Random), None][..]),
            count in 1..300u32,
        ) {
            let ring = TokenRange::ring(partitioner);
            let mut covered = ring.start;
            for part in Shard::all(count).filter_map(|shard| ring.part(shard)) {
                for range in part.cut(part.middle()).map_or(vec![part], |(first, second)| vec![first, second]) {
                    prop_assert!(range.start == covered && range.end > covered);
                    covered = range.end;
                }
            }
            prop_assert_eq!(covered, ring.end);
        }
    }
}
