//! Running parts side by side, within the job's limits.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use engine::units::{HumanBytes, counted};
use engine::{Context, Meter, Shard, ThroughputLimit, joined};
use tokio::task::JoinSet;

use crate::cli::Job;

/// Runs each task on the thread pool, and ends them all at the first error. The results are in the tasks' order.
pub async fn in_parallel<T, F>(concurrency: u16, tasks: impl IntoIterator<Item = F>) -> anyhow::Result<Vec<T>>
where
    T: Send + 'static,
    F: Future<Output = anyhow::Result<T>> + Send + 'static,
{
    let (mut tasks, mut running, mut results) = (tasks.into_iter().enumerate(), JoinSet::new(), Vec::new());
    loop {
        for (index, task) in tasks.by_ref().take(usize::from(concurrency) - running.len()) {
            running.spawn(async move { task.await.map(|result| (index, result)) });
        }
        let Some(ended) = running.join_next().await else { break };
        results.push(joined(ended)?);
    }
    results.sort_by_key(|(index, _)| *index);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

/// Deals the job's parts out in turn, so that each shard gets some of every table.
pub fn share_of<T>(shard: Shard, parts: impl Iterator<Item = T>) -> Vec<T> {
    parts.skip(shard.index() as usize).step_by(shard.count() as usize).collect()
}

/// Limits and counts the rows that pass.
pub struct Transfer {
    pub limit: ThroughputLimit,
    rows: Meter,
    bytes: Meter,
    parts: AtomicU64,
    parts_done: AtomicU64,
}

impl Transfer {
    /// `verb` names the meter of rows.
    pub fn new(job: &Job, context: &Context, verb: &'static str) -> Transfer {
        let rows = job.share().share_of(job.rate.max_rows_per_second.unwrap_or(0) as f64);
        let bytes = job.share().share_of(job.max_bytes_per_second as f64);
        Transfer {
            limit: ThroughputLimit::per_second(rows, bytes),
            rows: context.progress.meter(verb, "rows"),
            bytes: context.progress.meter("copied", "bytes"),
            parts: AtomicU64::new(0),
            parts_done: AtomicU64::new(0),
        }
    }

    pub fn count(&self, rows: u64, bytes: u64) {
        self.rows.add(rows);
        self.bytes.add(bytes);
    }

    pub fn expect_parts(&self, count: usize) {
        self.parts.store(count as u64, Relaxed);
        self.rows.set_share(if count == 0 { 1.0 } else { 0.0 });
    }

    pub fn part_done(&self) {
        let done = self.parts_done.fetch_add(1, Relaxed) + 1;
        self.rows.set_share(done as f64 / self.parts.load(Relaxed) as f64);
    }

    pub fn summary(&self) -> String {
        format!("{} ({} of cells)", counted(self.rows.count(), "row"), HumanBytes(self.bytes.count()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_neither_overlap_nor_leave_a_gap() {
        for (count, parts) in (1..20).flat_map(|count| (0..50).map(move |parts| (count, parts))) {
            let mut dealt: Vec<_> = Shard::all(count).flat_map(|shard| share_of(shard, 0..parts)).collect();
            dealt.sort();
            assert!(dealt.into_iter().eq(0..parts));
        }
    }
}
