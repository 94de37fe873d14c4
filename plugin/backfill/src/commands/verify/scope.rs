//! The tokens that a run checks: its shard's part of the selection, or a sample of that.

use anyhow::ensure;
use engine::{Failure, Shard};

use crate::commands::job::Job;
use crate::table::Table;
use crate::token_range::TokenRange;

/// A sample is taken from this many places, so that it reaches the ranges of many nodes.
const SAMPLE_SLICES: u32 = 256;

pub struct Scope {
    /// The ranges are in the order of their tokens.
    pub ranges: Vec<TokenRange>,
    pub is_whole_ring: bool,
}

impl Scope {
    /// The same flags always give the same sample, so that `--repair` finds what the run before it found.
    pub fn new(job: &Job, table: &Table, percent: Option<f64>) -> anyhow::Result<Scope> {
        let percent = percent.filter(|percent| *percent < 100.0);
        ensure!(
            percent.is_none() || table.partitioner.is_some(),
            Failure::usage("--sample needs Murmur3Partitioner or RandomPartitioner")
        );
        let range = job.config.selection.range(table)?;
        let parts = Shard::all(percent.map_or(job.cluster.splits(), |_| SAMPLE_SLICES));
        let sample = |part: TokenRange| {
            let width = percent.map(|percent| (part.width() as f64 * percent / 100.0).ceil() as u128);
            width.and_then(|width| part.cut(part.start.saturating_add_unsigned(width))).map_or(part, |(first, _)| first)
        };
        Ok(Scope {
            ranges: parts.filter_map(|part| range.as_ref()?.part(part)).map(sample).collect(),
            is_whole_ring: percent.is_none() && range == Some(TokenRange::ring(table.partitioner)),
        })
    }

    pub fn holds(&self, token: i128) -> bool {
        self.ranges.get(self.ranges.partition_point(|range| range.end < token)).is_some_and(|range| range.holds(token))
    }
}
