//! Statistics.db. Reads trust it: they skip an SSTable whose clustering or time bounds rule it out.

use super::Layout;
use super::cardinality::Cardinality;
use super::put::Put;
use super::row::Counts;

/// `CommitLogPosition.NONE`
const NO_COMMIT_LOG: [u8; 12] = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];
const NEVER: i32 = i32::MAX;
const TOMBSTONE_HISTOGRAM_BINS: i32 = 100;

/// A row's clustering, sortable and as stored.
#[derive(Clone, Default)]
pub struct Clustering {
    pub order: Vec<u8>,
    pub stored: Vec<u8>,
}

impl Clustering {
    #[inline]
    pub fn set(&mut self, order: &[u8], stored: &[u8]) {
        order.clone_into(&mut self.order);
        stored.clone_into(&mut self.stored);
    }
}

pub struct Statistics {
    pub partitions: u64,
    partition_sizes: Histogram,
    partition_cells: Histogram,
    cells_in_partition: u64,
    /// Static rows count too.
    rows: u64,
    rows_with_clustering: u64,
    totals: Counts,
    least: Clustering,
    greatest: Clustering,
}

impl Statistics {
    pub fn new() -> Self {
        Statistics {
            partitions: 0,
            partition_sizes: Histogram::new(150),
            partition_cells: Histogram::new(114),
            cells_in_partition: 0,
            rows: 0,
            rows_with_clustering: 0,
            totals: Counts::default(),
            least: Clustering::default(),
            greatest: Clustering::default(),
        }
    }

    #[inline]
    pub fn add_cells(&mut self, counts: Counts) {
        self.cells_in_partition += counts.cells;
        self.totals.columns += counts.columns;
        self.totals.cells += counts.cells;
        self.totals.deletions += counts.deletions;
    }

    pub fn add_static_row(&mut self) {
        self.rows += 1;
    }

    #[inline]
    pub fn add_row(&mut self, row: &Clustering) {
        let is_first = self.rows_with_clustering == 0;
        if is_first || row.order > self.greatest.order {
            self.greatest.set(&row.order, &row.stored);
        }
        if is_first || row.order < self.least.order {
            self.least.set(&row.order, &row.stored);
        }
        self.rows += 1;
        self.rows_with_clustering += 1;
    }

    #[inline]
    pub fn end_partition(&mut self, size: u64) {
        self.partitions += 1;
        self.partition_sizes.add(size);
        self.partition_cells.add(std::mem::take(&mut self.cells_in_partition));
    }

    /// `MetadataSerializer`: a table of four parts, then the parts.
    pub fn to_bytes(&self, layout: &Layout, cardinality: &Cardinality, compression_ratio: f64) -> Vec<u8> {
        let mut parts: [Vec<u8>; 4] = Default::default();
        let [validation, compaction, stats, header] = &mut parts;
        validation.short_sized(layout.partitioner.class_name().as_bytes());
        validation.extend_from_slice(&layout.options.bloom_filter_fp_chance.to_be_bytes());
        cardinality.write(compaction);
        self.write_stats(layout, compression_ratio, stats);
        layout.write_header(header);

        let (mut out, mut offset) = (Vec::new(), 4 + 8 * parts.len());
        out.int(parts.len() as i32);
        for (kind, part) in (0..).zip(&parts) {
            out.int(kind);
            out.int(offset as i32);
            offset += part.len();
        }
        out.extend(parts.concat());
        out
    }

    /// `StatsMetadata`
    fn write_stats(&self, layout: &Layout, compression_ratio: f64, out: &mut Vec<u8>) {
        let liveness = layout.liveness;
        let has_deletions = self.totals.deletions > 0;
        let expiry = liveness.expiry().unwrap_or(NEVER);
        self.partition_sizes.write(out);
        self.partition_cells.write(out);
        out.extend_from_slice(&NO_COMMIT_LOG);
        out.long(liveness.timestamp - i64::from(has_deletions));
        out.long(liveness.timestamp);
        out.int(if has_deletions { liveness.now } else { expiry });
        out.int(expiry);
        out.int(liveness.ttl);
        out.int(liveness.ttl);
        out.extend_from_slice(&compression_ratio.to_be_bytes());

        let drop_times =
            [(liveness.now, self.totals.deletions), (expiry, self.totals.cells + self.rows_with_clustering)];
        let drop_times: Vec<_> = drop_times.into_iter().filter(|&(time, count)| time != NEVER && count > 0).collect();
        out.int(TOMBSTONE_HISTOGRAM_BINS);
        out.int(drop_times.len() as i32);
        for (time, count) in drop_times {
            out.extend_from_slice(&f64::from(time).to_be_bytes());
            out.long(count as i64);
        }

        out.int(0); // level
        out.long(0); // never repaired
        for bound in [&self.least, &self.greatest] {
            let values = layout.clustering_values(&bound.stored).unwrap_or_default();
            out.int(values.len() as i32);
            values.iter().for_each(|value| out.short_sized(value));
        }
        out.push(0); // no legacy counters
        out.long(self.totals.columns as i64);
        out.long(self.rows as i64);
        out.extend_from_slice(&NO_COMMIT_LOG);
        out.int(0); // commit log intervals
    }
}

/// `EstimatedHistogram`: each bucket's limit is a fifth above the one before, and one more bucket takes the rest.
struct Histogram {
    limits: Vec<u64>,
    counts: Vec<u64>,
    /// Partitions tend to be alike, so the last bucket is tried first.
    last: usize,
}

impl Histogram {
    fn new(size: usize) -> Self {
        let next = |&limit: &u64| Some(((limit as f64 * 1.2).round() as u64).max(limit + 1));
        Histogram {
            limits: std::iter::successors(Some(1), next).take(size).collect(),
            counts: vec![0; size + 1],
            last: 1,
        }
    }

    #[inline]
    fn add(&mut self, value: u64) {
        if !matches!(self.limits.get(self.last.wrapping_sub(1)..=self.last), Some(&[low, high]) if low < value && value <= high)
        {
            self.last = self.limits.partition_point(|&limit| limit < value);
        }
        self.counts[self.last] += 1;
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.int(self.counts.len() as i32);
        for (index, &count) in self.counts.iter().enumerate() {
            out.long(self.limits[index.saturating_sub(1)] as i64);
            out.long(count as i64);
        }
    }
}
