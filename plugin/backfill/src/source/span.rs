//! A stretch of a table, in terms that stay valid when rows, splits or nodes change.

use std::fmt;

use cql::Partitioner;
use engine::Shard;
use serde::{Deserialize, Serialize};

/// The rows whose tokens lie in `(after, through]`, less those before the cursor and those past the last key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub after: i128,
    pub through: i128,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cursor: Option<Cursor>,
    /// Ends the span inside a partition. If that row is gone, the span runs on to `through`, which only repeats keys.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_key: Option<Base64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// Cassandra's paging state. It names the last row read by its key, so any node can go on from it at any time.
    pub paging_state: Option<Base64>,
    /// How many rows the query has given since it began.
    pub rows: u64,
    /// Where there are no tokens to go by: the partition key that the query began with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from_partition: Option<Base64>,
}

impl Span {
    pub fn new(after: i128, through: i128) -> Span {
        Span { after, through, cursor: None, last_key: None }
    }

    /// Every row. Without a known partitioner, the ring is one token wide, and so is never split.
    pub fn ring(partitioner: Option<Partitioner>) -> Span {
        match partitioner {
            Some(Partitioner::Murmur3) => Span::new(i64::MIN.into(), i64::MAX.into()),
            Some(Partitioner::Random) => Span::new(-1, i128::MAX),
            None => Span::new(0, 1),
        }
    }

    pub fn width(&self) -> u128 {
        self.through.abs_diff(self.after)
    }

    /// A shard's even part of the tokens, unless that is empty.
    pub fn part(&self, shard: Shard) -> Option<Span> {
        let slice = shard.slice(self.width());
        let [after, through] = [slice.start, slice.end].map(|offset| self.after.wrapping_add_unsigned(offset));
        (after < through).then(|| Span::new(after, through))
    }

    /// Cuts after `token`. The cursor, whose row has the first token, stays with the first part.
    pub fn cut(&self, token: i128) -> Option<(Span, Span)> {
        (self.after < token && token < self.through).then(|| {
            let first = Span { through: token, last_key: None, ..self.clone() };
            (first, Span { after: token, cursor: None, ..self.clone() })
        })
    }

    pub fn holds(&self, token: i128) -> bool {
        self.after < token && token <= self.through
    }

    pub fn middle(&self) -> i128 {
        self.after.wrapping_add_unsigned(self.width() / 2)
    }

    /// Grows to the end of a span that was read later in the same scan.
    pub fn extend_to(&mut self, later: Span) {
        (self.through, self.last_key) = (later.through, later.last_key);
    }
}

impl fmt::Display for Span {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.width() {
            1 => write!(formatter, "the partition with token {}", self.through),
            _ => write!(formatter, "tokens ({}, {}]", self.after, self.through),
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
        #![proptest_config(crate::event::tests::seeded())]

        #[test]
        fn parts_and_halves_cover_the_ring_exactly_once(
            partitioner in prop::sample::select(&[Some(Partitioner::Murmur3), Some(Partitioner::Random), None][..]),
            count in 1..300u32,
        ) {
            let ring = Span::ring(partitioner);
            let mut covered = ring.after;
            for part in Shard::all(count).filter_map(|shard| ring.part(shard)) {
                for span in part.cut(part.middle()).map_or(vec![part], |(first, second)| vec![first, second]) {
                    prop_assert!(span.after == covered && span.through > covered);
                    covered = span.through;
                }
            }
            prop_assert_eq!(covered, ring.through);
        }
    }
}
