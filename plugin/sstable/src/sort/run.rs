//! Sorted runs of records, in memory or on disk.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use super::buffer::Buffer;
use super::record::BUCKETS;

/// How much of a run is read or written at once.
pub(super) const IO_BYTES: usize = 128 << 10;

/// Records in order.
pub struct Run {
    pub(super) store: Store,
    /// Where each bucket of the ring starts, and where the last ends.
    pub(super) offsets: Vec<u64>,
}

pub(super) enum Store {
    Memory(Buffer),
    /// The file has no name, so it is gone whenever the process is.
    Disk(Arc<File>),
}

impl Run {
    pub fn bytes(&self, buckets: &Range<usize>) -> u64 {
        self.offsets[buckets.end] - self.offsets[buckets.start]
    }
}

/// Cuts the ring's buckets into at most `count` ranges of about equal size, none much smaller than `min_bytes`.
pub fn split_ring(runs: &[Run], count: usize, min_bytes: u64) -> Vec<Range<usize>> {
    let before = |bucket| runs.iter().map(|run| run.bytes(&(0..bucket))).sum::<u64>();
    let total = before(BUCKETS);
    let count = (total / min_bytes).clamp(1, count as u64);
    let edge = |index| (0..BUCKETS).find(|&bucket| before(bucket) >= total / count * index).unwrap_or(BUCKETS);
    let edges: Vec<usize> = (0..count).map(edge).chain([BUCKETS]).collect();
    edges.windows(2).map(|pair| pair[0]..pair[1]).collect()
}
