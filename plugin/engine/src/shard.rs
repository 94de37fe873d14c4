//! One worker's part of a job. The split is pure arithmetic, so workers need not talk to each other.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    index: u32,
    count: u32,
}

impl Shard {
    pub const WHOLE: Shard = Shard { index: 0, count: 1 };

    /// Every shard of a job split `count` ways.
    pub fn all(count: u32) -> impl Iterator<Item = Shard> {
        (0..count).map(move |index| Shard { index, count })
    }

    pub fn index(self) -> u32 {
        self.index
    }

    pub fn count(self) -> u32 {
        self.count
    }

    /// This shard's even part of `0..total`.
    pub fn slice(self, total: u128) -> Range<u128> {
        let count = u128::from(self.count);
        let edge = |index: u32| total / count * u128::from(index) + total % count * u128::from(index) / count;
        edge(self.index)..edge(self.index + 1)
    }

    /// This shard's part of a rate that holds for the whole job.
    pub fn share_of(self, rate: f64) -> f64 {
        rate / f64::from(self.count)
    }

    /// Where this shard keeps its own files.
    pub fn folder_in(self, folder: &Path) -> PathBuf {
        match self {
            Shard::WHOLE => folder.to_owned(),
            Shard { index, count } => folder.join(format!("shard-{index}-of-{count}")),
        }
    }

    /// The shard whose own folder this is.
    pub fn of_folder(folder: &Path) -> Option<Shard> {
        folder.file_name()?.to_str()?.strip_prefix("shard-")?.replacen("-of-", "/", 1).parse().ok()
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Shard, Self::Err> {
        text.split_once('/')
            .and_then(|(index, count)| Some(Shard { index: index.parse().ok()?, count: count.parse().ok()? }))
            .filter(|shard| shard.index < shard.count)
            .ok_or("expected I/N with I from 0 to N - 1, such as 0/4")
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.index, self.count)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn shards_neither_overlap_nor_leave_a_gap(count in 1..3000u32, total in prop_oneof![0..5000u128, any::<u128>()]) {
            let mut covered = 0;
            for slice in Shard::all(count).map(|shard| shard.slice(total)) {
                prop_assert_eq!(slice.start, covered);
                prop_assert!((slice.end - slice.start).abs_diff(total / u128::from(count)) <= 1);
                covered = slice.end;
            }
            prop_assert_eq!(covered, total);
        }
    }
}
