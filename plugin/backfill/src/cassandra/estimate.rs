//! Guesses a table's size from Cassandra's statistics and one page of rows.

use super::error::{ErrorKind, kind_of};
use super::page::Reply;
use super::page_size;
use super::query::RangeQuery;
use super::statement::Coordinator;
use crate::table::{Rows, Table};
use crate::token_range::TokenRange;

const SAMPLE_ROWS: u32 = 200;
/// A sample that spans fewer partitions says little about their size, and is taken again with more rows.
const MIN_SAMPLE_PARTITIONS: usize = 32;
const LARGE_SAMPLE_ROWS: u32 = 5000;
/// No row takes fewer bytes than this on disk.
const MIN_ROW_BYTES: f64 = 12.0;

#[derive(Default)]
pub struct Estimate {
    /// This is `None` when nothing could be learned.
    pub rows: Option<u64>,
    /// This is false when `rows` rests on the sample alone, which a few large partitions can put far off.
    pub from_statistics: bool,
    pub sample: Rows,
    /// Why no sample could be read, if the cause may pass.
    pub failure: Option<String>,
}

impl Estimate {
    /// Estimates the rows in `range`. Only an error that would end the scan as well is returned.
    pub async fn of(query: &RangeQuery, range: &TokenRange) -> anyhow::Result<Estimate> {
        let table = &query.table;
        let node = query.cluster.topology().coordinator(range.start, 0);
        let (page, statistics) = tokio::join!(read_sample(query, range, node), statistics(query));
        let page = match page {
            Ok(page) => page,
            Err(error) if matches!(kind_of(&error), Some(ErrorKind::Unauthorized | ErrorKind::Invalid)) => {
                return Err(query.guard.explain(error.context(format!("cannot read {table}")), node).await);
            }
            Err(error) => return Ok(Estimate { failure: Some(format!("{error:#}")), ..Estimate::default() }),
        };
        let sample = page.rows;
        let (Some(_), Some(last)) = (page.paging_state, sample.keys.last()) else {
            return Ok(Estimate { rows: Some(sample.len() as u64), from_statistics: true, sample, failure: None });
        };

        let rows_per_partition = sample.len() as f64 / partition_count(table, &sample) as f64;
        let by_statistics = statistics.map(|Statistics { partitions_per_token, mean_bytes }| {
            partitions_per_token * range.width() as f64 * rows_per_partition.min(mean_bytes / MIN_ROW_BYTES).max(1.0)
        });
        let by_sample = table
            .token(last, &mut Vec::new())
            .map(|token| sample.len() as f64 * range.width() as f64 / token.abs_diff(range.start).max(1) as f64);
        let rows = by_statistics.or(by_sample).map(|rows| rows as u64);
        Ok(Estimate { rows, from_statistics: by_statistics.is_some(), sample, failure: None })
    }
}

/// Reads the range's first rows, and then more of them for as long as they prove to be small.
async fn read_sample(query: &RangeQuery, range: &TokenRange, node: Coordinator) -> anyhow::Result<Reply> {
    let mut asked = page_size::first(query.has_values).min(SAMPLE_ROWS);
    loop {
        let reply = query.fetch(range, asked, node).await?;
        let is_narrow = asked < SAMPLE_ROWS || partition_count(&query.table, &reply.rows) >= MIN_SAMPLE_PARTITIONS;
        let largest = query.cluster.options.driver.page_size.get().clamp(SAMPLE_ROWS, LARGE_SAMPLE_ROWS);
        let wanted = if is_narrow { SAMPLE_ROWS } else { largest };
        let fitting = page_size::after(&reply.rows, asked, query.has_values).min(wanted);
        if reply.paging_state.is_none() || fitting < 2 * asked {
            return Ok(reply);
        }
        asked = fitting;
    }
}

fn partition_count(table: &Table, rows: &Rows) -> usize {
    let mut partitions: Vec<_> = rows.keys.iter().map(|key| key.prefix(table.partition_columns)).collect();
    partitions.dedup();
    partitions.len()
}

struct Statistics {
    partitions_per_token: f64,
    mean_bytes: f64,
}

/// Averages the partitions of the ranges that one node keeps statistics for.
async fn statistics(query: &RangeQuery) -> Option<Statistics> {
    let select = "SELECT range_start, range_end, partitions_count, mean_partition_size FROM system.size_estimates \
                  WHERE keyspace_name = ? AND table_name = ?";
    let table = &query.table;
    let ranges: Vec<(String, String, i64, i64)> =
        query.cluster.select(select, &[&table.keyspace, &table.name]).await.ok()?;
    let ring = TokenRange::ring(table.partitioner).width() as f64;
    let (mut tokens, mut partitions, mut bytes) = (0.0, 0.0, 0.0);
    for (start, end, count, mean_size) in ranges {
        let width = end.parse::<f64>().ok()? - start.parse::<f64>().ok()?;
        tokens += if width > 0.0 { width } else { width + ring };
        partitions += count as f64;
        bytes += count as f64 * mean_size as f64;
    }
    (table.partitioner.is_some() && partitions > 0.0)
        .then(|| Statistics { partitions_per_token: partitions / tokens, mean_bytes: bytes / partitions })
}
