//! The first phase: read the rows, encode them and sort them into runs.
//!
//! Every thread takes batches of ordinary rows. A large row needs several times its size in memory, so the threads
//! pause when they meet one, and the calling thread handles large rows alone.

use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, ensure};
use csv_input::{Batch, Next};
use engine::{CancellationToken, Locked, Shard};

use crate::encode::{Encoder, Refusal};
use crate::format::{Layout, MAX_STORED_ROW_BYTES};
use crate::input::{BatchPosition, Input};
use crate::job::Job;
use crate::rejects::{Reject, Rejects};
use crate::sort::{Overflow, Record, Ring, Sorter};
use crate::threads::in_parallel;

/// A row is large if it has more bytes than this, as text or once stored.
const MAX_ORDINARY_ROW_BYTES: usize = 256 << 10;
/// The threads also pause when this much of bad rows waits for an earlier batch.
const MAX_HELD_REJECT_BYTES: usize = 4 << 20;

pub struct ReadPhase<'a> {
    pub job: &'a Job,
    pub layout: &'a Layout,
    pub ring: Ring,
    pub folder: &'a Path,
    pub overflow: &'a Overflow,
    pub halt: &'a CancellationToken,
    pub input: Mutex<Input<'a>>,
    pub rejects: Mutex<Rejects>,
}

/// One thread's part of the work. It is written for each row, so it must share no cache line with another's.
#[repr(align(128))]
pub struct Worker<'a> {
    pub sorter: Sorter<'a>,
    pub counts: ReadCounts,
    batch: Batch,
    unfinished: Option<UnfinishedBatch>,
}

#[derive(Default)]
pub struct ReadCounts {
    pub rows: u64,
    pub records: u64,
    pub largest_payload: usize,
    pub fingerprint: u64,
}

struct UnfinishedBatch {
    position: BatchPosition,
    rows_done: usize,
    bad_rows: Vec<Reject>,
}

impl<'a> ReadPhase<'a> {
    pub fn run(&self, threads: usize) -> anyhow::Result<Vec<Worker<'a>>> {
        // A quarter of the memory is left for merging.
        let sorter = || Sorter::new(self.ring, self.job.memory / threads / 4 * 3, self.folder, self.halt);
        let worker =
            |_| Worker { sorter: sorter(), counts: ReadCounts::default(), batch: Batch::default(), unfinished: None };
        let mut workers: Vec<_> = (0..threads).map(worker).collect();
        for turn in (0..threads).cycle() {
            let pause = AtomicBool::new(false);
            in_parallel(&mut workers, self.halt, |worker| self.take_ordinary_rows(worker, &pause))?;
            if !pause.into_inner() {
                break;
            }
            workers.iter_mut().try_for_each(|worker| self.finish_alone(worker))?;
            // The next batch may begin with a long row. Its memory is given back at once.
            let worker = &mut workers[turn];
            let ordinary_batch = std::mem::take(&mut worker.batch);
            self.read(worker, usize::MAX)?;
            self.finish_alone(worker)?;
            worker.batch = ordinary_batch;
        }
        Ok(workers)
    }

    fn take_ordinary_rows(&self, worker: &mut Worker, pause: &AtomicBool) -> anyhow::Result<()> {
        let mut encoder = Encoder::new(self.job, self.layout, self.ring, MAX_ORDINARY_ROW_BYTES);
        while !pause.load(Relaxed) {
            let may_go_on = match self.read(worker, MAX_ORDINARY_ROW_BYTES)? {
                Next::Rows(()) => {
                    self.encode(worker, &mut encoder, false)?;
                    worker.unfinished.is_none() && self.rejects.locked().held_bytes() <= MAX_HELD_REJECT_BYTES
                }
                Next::LongRow => false,
                Next::End => break,
            };
            pause.fetch_or(!may_go_on, Relaxed);
        }
        Ok(())
    }

    fn finish_alone(&self, worker: &mut Worker) -> anyhow::Result<()> {
        while worker.unfinished.is_some() {
            self.encode(worker, &mut Encoder::new(self.job, self.layout, self.ring, MAX_STORED_ROW_BYTES), true)?;
        }
        Ok(())
    }

    fn read(&self, worker: &mut Worker, max_row_bytes: usize) -> anyhow::Result<Next<()>> {
        ensure!(!self.halt.is_cancelled(), "stopped");
        Ok(match self.input.locked().read(&mut worker.batch, max_row_bytes)? {
            Next::Rows(position) => {
                worker.unfinished = Some(UnfinishedBatch { position, rows_done: 0, bad_rows: Vec::new() });
                Next::Rows(())
            }
            Next::LongRow => Next::LongRow,
            Next::End => Next::End,
        })
    }

    /// Goes on with the worker's batch. Beside other threads, it stops before a large row. Alone, it stops after each
    /// row, so that the caller can drop the encoder's buffers.
    fn encode(&self, worker: &mut Worker, encoder: &mut Encoder, is_alone: bool) -> anyhow::Result<()> {
        let Worker { sorter, counts, batch, unfinished } = worker;
        let Some(UnfinishedBatch { position, rows_done, bad_rows }) = unfinished else { return Ok(()) };
        let shard = self.job.shard;
        for (row, sequence) in batch.rows_from(*rows_done).zip(position.first_row + *rows_done as u64..) {
            let mut stored = Ok(());
            let emit = |record: &Record| {
                counts.add(record, shard);
                if let Err(error) = self.overflow.store(record, |record| sorter.push(record)) {
                    stored = Err(error);
                }
            };
            let problem = match encoder.encode(row, sequence, emit) {
                Ok(is_ours) => {
                    counts.rows += u64::from(is_ours);
                    None
                }
                Err(Refusal::TooLarge) if !is_alone => return Ok(()),
                Err(Refusal::TooLarge) => {
                    Some(format!("once stored, the row is larger than the limit of {} MiB", MAX_STORED_ROW_BYTES >> 20))
                }
                // The shards share out the rows without a key, so that each is reported once.
                Err(Refusal::NoKey(_)) if sequence % u64::from(shard.count()) != u64::from(shard.index()) => None,
                Err(Refusal::NoKey(problem) | Refusal::Other(problem)) => Some(problem),
            };
            if let Some(problem) = problem {
                counts.fingerprint = counts.fingerprint.wrapping_add(hash(&[row.raw()]));
                bad_rows.push(Reject { reason: format!("{}: {problem}", row.place()), row: row.raw().to_vec() });
            }
            stored
                .and_then(|()| sorter.make_room())
                .with_context(|| format!("cannot sort in {}", self.folder.display()))?;
            *rows_done += 1;
            if is_alone {
                break;
            }
        }
        if let Some(done) = unfinished.take_if(|unfinished| unfinished.rows_done == batch.len()) {
            self.rejects.locked().add(done.position, batch.layout(), done.bad_rows)?;
        }
        Ok(())
    }
}

impl ReadCounts {
    #[inline]
    fn add(&mut self, record: &Record, shard: Shard) {
        self.records += 1;
        self.largest_payload = self.largest_payload.max(record.payload.len());
        if shard != Shard::WHOLE {
            let parts = [&record.sequence.to_be_bytes(), record.partition_key, record.payload];
            self.fingerprint = self.fingerprint.wrapping_add(hash(&parts));
        }
    }
}

pub fn hash(parts: &[&[u8]]) -> u64 {
    parts.iter().fold(0, |hash: u64, part| hash.wrapping_mul(31) ^ cql::murmur3_128(part)[0] as u64)
}
