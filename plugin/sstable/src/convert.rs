//! A conversion has two phases, each on all cores. The first reads, encodes and sorts; the second merges and writes.

use std::sync::Mutex;
use std::thread;

use anyhow::Context as _;
use engine::{CancellationToken, Context};

use crate::format::{Layout, MAX_STORED_ROW_BYTES, Writer, Written};
use crate::input::Input;
use crate::job::Job;
use crate::output::Output;
use crate::read_phase::{ReadCounts, ReadPhase, Worker, hash};
use crate::rejects::Rejects;
use crate::sort::{self, Merge, Overflow, Ring, Run};
use crate::threads::in_parallel;

const MEMORY_PER_THREAD: usize = 16 << 20;
/// A token range with less data than this is not worth a thread and an SSTable of its own.
const MIN_RANGE_BYTES: u64 = 8 << 20;
/// Fewer threads merge and write if their rows and keys would together take more memory than this.
const MEMORY_FOR_LARGE_RECORDS: usize = 32 << 20;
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
    overflow: Overflow,
    output: &'a Output,
    context: &'a Context,
    threads: usize,
    /// This is cancelled by the user, or by the first thread that fails.
    halt: CancellationToken,
}

/// Writes the SSTables and the rejects into the output's work folder.
pub fn convert(job: &Job, output: &Output, context: &Context) -> anyhow::Result<Outcome> {
    let input = Input::open(job, context.progress.meter("read", "rows"))?;
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let conversion = Conversion {
        job,
        layout: Layout::new(&job.table, |column| input.is_written(column), job.liveness, job.partitioner),
        ring: Ring::new(job.partitioner, job.shard),
        overflow: Overflow::create(output.work_folder()).context("cannot create a file to sort in")?,
        output,
        context,
        threads: (job.memory / MEMORY_PER_THREAD).clamp(1, cores),
        halt: context.stop.child_token(),
    };

    let rejects = Rejects::new(&output.draft_rejects(), job.max_errors, context.progress.meter("rejected", "rows"));
    let Conversion { layout, ring, overflow, halt, threads, .. } = &conversion;
    let (folder, input, rejects) = (output.work_folder(), Mutex::new(input), Mutex::new(rejects));
    let reading = ReadPhase { job, layout, ring: *ring, folder, overflow, halt, input, rejects };
    let workers = reading.run(*threads)?;
    let rejected = reading.rejects.into_inner().expect("no thread panicked").finish()?;

    let (mut runs, mut total) =
        (Vec::new(), ReadCounts { fingerprint: conversion.fingerprint(), ..ReadCounts::default() });
    let mut bytes_per_merge = 0;
    let sort_rest = |Worker { sorter, counts, .. }| Ok((counts, sorter.merge_bytes_per_run(), sorter.finish()));
    for (counts, bytes_per_run, own_runs) in in_parallel(workers, halt, sort_rest)? {
        bytes_per_merge += bytes_per_run * own_runs.len();
        runs.extend(own_runs);
        total.rows += counts.rows;
        total.records += counts.records;
        total.largest_payload = total.largest_payload.max(counts.largest_payload);
        total.fingerprint = total.fingerprint.wrapping_add(counts.fingerprint);
    }
    // A static row joins one payload for each of its columns, and a writer holds up to four copies of a row.
    bytes_per_merge += 4 * MAX_STORED_ROW_BYTES.min(total.largest_payload * layout.statics.len().max(1));
    let merges = (MEMORY_FOR_LARGE_RECORDS / bytes_per_merge.max(1)).clamp(1, *threads);
    let written = conversion.merge_and_write(&runs, total.records, merges)?;
    Ok(Outcome { rows: total.rows - written.replaced, rejected, written, fingerprint: total.fingerprint })
}

impl Conversion<'_> {
    fn merge_and_write(&self, runs: &[Run], records: u64, threads: usize) -> anyhow::Result<Written> {
        let folder = self.output.work_folder();
        let ranges = sort::split_ring(runs, threads, MIN_RANGE_BYTES);
        let meter = self.context.progress.meter("merged", "records");
        let write_range = |index: usize| {
            let mut writer = Writer::new(&self.layout, folder, index, ranges.len(), self.job.sstable_bytes);
            let (mut unreported, mut payload) = (0, Vec::new());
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
                writer.add(&self.overflow.load(record, &mut payload)?)
            })?;
            report(unreported);
            writer.finish()
        };
        let in_folder = || format!("cannot write in {}", folder.display());
        let mut all = Written::default();
        for range in in_parallel(0..ranges.len(), &self.halt, |index| write_range(index).with_context(in_folder))? {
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
}
