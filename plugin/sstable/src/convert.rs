//! The two phases, each on all cores: read, encode and sort; then merge and write.

use std::panic::resume_unwind;
use std::sync::{Mutex, OnceLock};
use std::thread;

use anyhow::Context as _;
use csv_input::Batch;
use engine::{CancellationToken, Context, Locked, Shard};

use crate::encode::{Encoder, Refusal};
use crate::format::{Layout, Writer, Written};
use crate::input::Input;
use crate::job::Job;
use crate::output::Output;
use crate::rejects::{Reject, Rejects};
use crate::sort::{self, Merge, Record, Ring, Run, Sorter};

const MEMORY_PER_THREAD: usize = 16 << 20;
/// Less than this is not worth a thread and an SSTable of its own.
const MIN_RANGE_BYTES: u64 = 8 << 20;
const RECORDS_BETWEEN_PROGRESS: u64 = 1 << 14;

pub struct Outcome {
    pub rows: u64,
    pub rejected: u64,
    pub written: Written,
    /// A hash that is equal for two runs that write the same rows.
    pub fingerprint: u64,
}

struct Conversion<'a> {
    job: &'a Job,
    layout: Layout,
    ring: Ring,
    output: &'a Output,
    context: &'a Context,
    threads: usize,
    /// Cancelled by the user, or by the first thread that fails.
    halt: CancellationToken,
}

/// What one thread has read.
#[derive(Default)]
struct ReadCounts {
    rows: u64,
    records: u64,
    fingerprint: u64,
}

/// Writes the SSTables and the rejects into the output's work folder.
pub fn convert(job: &Job, output: &Output, context: &Context) -> anyhow::Result<Outcome> {
    let input = Input::open(job, context.progress.meter("read", "rows"))?;
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let conversion = Conversion {
        job,
        layout: Layout::new(&job.table, |column| input.is_written(column), job.liveness, job.partitioner),
        ring: Ring::new(job.partitioner, job.shard),
        output,
        context,
        threads: (job.memory / MEMORY_PER_THREAD).clamp(1, cores),
        halt: context.stop.child_token(),
    };

    let rejects = Rejects::new(&output.draft_rejects(), job.max_errors, context.progress.meter("rejected", "rows"));
    let (input, rejects) = (Mutex::new(input), Mutex::new(rejects));
    let sorted = conversion.in_parallel(conversion.threads, |_| conversion.read_and_sort(&input, &rejects))?;
    let rejected = rejects.into_inner().expect("no thread panicked").finish()?;

    let (mut runs, mut total) =
        (Vec::new(), ReadCounts { fingerprint: conversion.fingerprint(), ..ReadCounts::default() });
    for (thread_runs, counts) in sorted {
        runs.extend(thread_runs);
        total.rows += counts.rows;
        total.records += counts.records;
        total.fingerprint = total.fingerprint.wrapping_add(counts.fingerprint);
    }
    let written = conversion.merge_and_write(&runs, total.records)?;
    Ok(Outcome { rows: total.rows - written.replaced, rejected, written, fingerprint: total.fingerprint })
}

impl Conversion<'_> {
    fn read_and_sort(&self, input: &Mutex<Input>, rejects: &Mutex<Rejects>) -> anyhow::Result<(Vec<Run>, ReadCounts)> {
        let (shard, folder) = (self.job.shard, self.output.work_folder());
        // A quarter of the memory is left for merging.
        let memory = self.job.memory / self.threads / 4 * 3;
        let mut sorter = Sorter::new(self.ring, memory, folder, &self.halt);
        let mut encoder = Encoder::new(self.job, &self.layout, self.ring);
        let (mut batch, mut counts) = (Batch::default(), ReadCounts::default());
        loop {
            anyhow::ensure!(!self.halt.is_cancelled(), "stopped");
            let Some(position) = input.locked().read(&mut batch)? else { return Ok((sorter.finish(), counts)) };
            let mut bad_rows = Vec::new();
            for (row, sequence) in batch.rows().zip(position.first_row..) {
                let emit = |record: &Record| {
                    counts.records += 1;
                    if shard != Shard::WHOLE {
                        let parts = [&record.sequence.to_be_bytes(), record.partition_key, record.payload];
                        counts.fingerprint = counts.fingerprint.wrapping_add(hash(&parts));
                    }
                    sorter.push(record);
                };
                match encoder.encode(row, sequence, emit) {
                    Ok(is_ours) => counts.rows += u64::from(is_ours),
                    // The shards share out the rows without a key, so that each is reported once.
                    Err(Refusal::NoKey(_)) if sequence % u64::from(shard.count()) != u64::from(shard.index()) => {}
                    Err(Refusal::NoKey(problem) | Refusal::Other(problem)) => {
                        counts.fingerprint = counts.fingerprint.wrapping_add(hash(&[row.raw()]));
                        bad_rows
                            .push(Reject { reason: format!("{}: {problem}", row.place()), row: row.raw().to_vec() });
                    }
                }
            }
            rejects.locked().add(position, batch.layout(), bad_rows)?;
            sorter.make_room().with_context(|| format!("cannot sort in {}", folder.display()))?;
        }
    }

    fn merge_and_write(&self, runs: &[Run], records: u64) -> anyhow::Result<Written> {
        let folder = self.output.work_folder();
        let ranges = sort::split_ring(runs, self.threads, MIN_RANGE_BYTES);
        let meter = self.context.progress.meter("merged", "records");
        let write_range = |index: usize| {
            let mut writer = Writer::new(&self.layout, folder, index, self.job.sstable_bytes);
            let mut unreported = 0;
            let report = |count| {
                meter.add(count);
                meter.set_share(meter.count() as f64 / records as f64);
            };
            let merge = Merge::new(self.ring, runs, ranges[index].clone(), self.job.memory / self.threads / 4)?;
            merge.for_each(&self.halt, |record| {
                unreported += 1;
                if unreported == RECORDS_BETWEEN_PROGRESS {
                    report(std::mem::take(&mut unreported));
                }
                writer.add(record)
            })?;
            report(unreported);
            writer.finish()
        };
        let in_folder = || format!("cannot write in {}", folder.display());
        let mut all = Written::default();
        for range in self.in_parallel(ranges.len(), |index| write_range(index).with_context(in_folder))? {
            all.drafts.extend(range.drafts);
            all.partitions += range.partitions;
            all.replaced += range.replaced;
        }
        Ok(all)
    }

    /// A hash of the settings that shape the output but do not show in the rows' own bytes.
    fn fingerprint(&self) -> u64 {
        let mut types = Vec::new();
        self.layout.write_types(&mut types);
        let timestamp = if self.job.has_fixed_timestamp { self.job.liveness.timestamp } else { -1 };
        hash(&[&types, &timestamp.to_be_bytes(), self.job.partitioner.class_name().as_bytes()])
    }

    /// Runs `work` on `count` threads. The first to fail stops the others, and its error is the result.
    fn in_parallel<T: Send>(
        &self,
        count: usize,
        work: impl Fn(usize) -> anyhow::Result<T> + Sync,
    ) -> anyhow::Result<Vec<T>> {
        let (first_error, log) = (OnceLock::new(), tracing::dispatcher::get_default(Clone::clone));
        let run = |index| {
            let halt_unless_done = self.halt.drop_guard_ref();
            let value =
                tracing::dispatcher::with_default(&log, || work(index)).map_err(|error| first_error.set(error)).ok()?;
            halt_unless_done.disarm();
            Some(value)
        };
        let values = thread::scope(|scope| {
            let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || run(index))).collect();
            threads
                .into_iter()
                .filter_map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
                .collect()
        });
        first_error.into_inner().map_or(Ok(values), Err)
    }
}

fn hash(parts: &[&[u8]]) -> u64 {
    parts.iter().fold(0, |hash: u64, part| hash.wrapping_mul(31) ^ cql::murmur3_128(part)[0] as u64)
}
