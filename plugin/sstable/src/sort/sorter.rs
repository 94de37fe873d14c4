//! Gathers records in memory, and moves them to disk in sorted runs.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use engine::CancellationToken;

use super::buffer::{self, Buffer};
use super::record::{BUCKETS, running_totals};
use super::run::{IO_BYTES, Store};
use super::{Merge, Record, Ring, Run};

/// This many runs of one size are merged into one, which bounds the last merge's memory however large the input.
pub(super) const FAN_IN: usize = 64;
/// Where keys are very long, as few runs as this are merged at once.
const MIN_FAN_IN: usize = 8;

/// One thread's part of the sort.
pub struct Sorter<'a> {
    ring: Ring,
    buffer: Buffer,
    memory: usize,
    folder: &'a Path,
    stop: &'a CancellationToken,
    /// Each level's runs are merged from those of the level before.
    levels: Vec<Level>,
    largest_record: usize,
}

#[derive(Default)]
struct Level {
    /// All of a level's runs share one file, to spare file descriptors.
    file: Option<Arc<File>>,
    runs: Vec<Run>,
}

impl<'a> Sorter<'a> {
    pub fn new(ring: Ring, memory: usize, folder: &'a Path, stop: &'a CancellationToken) -> Self {
        let memory = memory.min(buffer::MAX_BYTES);
        Sorter {
            ring,
            buffer: Buffer::new(memory),
            memory,
            folder,
            stop,
            levels: vec![Level::default()],
            largest_record: 0,
        }
    }

    #[inline]
    pub fn push(&mut self, record: &Record) {
        self.largest_record = self.largest_record.max(self.buffer.push(record));
    }

    /// The memory that a merge needs for each of this sorter's runs, beyond the blocks that it reads.
    pub fn merge_bytes_per_run(&self) -> usize {
        2 * self.largest_record
    }

    /// Moves the records to disk if they have outgrown the memory. Call it often.
    #[inline]
    pub fn make_room(&mut self) -> io::Result<()> {
        if self.buffer.memory() < self.memory { Ok(()) } else { self.spill() }
    }

    fn spill(&mut self) -> io::Result<()> {
        let offsets = self.buffer.sort(self.ring);
        self.levels[0].append(self.folder, |out| {
            let (mut entries, mut block) = (self.buffer.entries(), Vec::new());
            while !entries.is_empty() {
                block.clear();
                self.buffer.gather(&mut entries, IO_BYTES, &mut block);
                out.write_all(&block)?;
            }
            Ok(offsets)
        })?;
        self.buffer.clear();
        (0..self.levels.len()).try_for_each(|level| self.merge_if_full(level))
    }

    fn merge_if_full(&mut self, level: usize) -> io::Result<()> {
        let fan_in = (self.memory / 4 / self.merge_bytes_per_run().max(1)).clamp(MIN_FAN_IN, FAN_IN);
        if self.levels[level].runs.len() < fan_in {
            return Ok(());
        }
        let runs = std::mem::take(&mut self.levels[level]).runs;
        if level + 1 == self.levels.len() {
            self.levels.push(Level::default());
        }
        self.levels[level + 1].append(self.folder, |out| {
            let (mut sizes, mut bytes) = (vec![0; BUCKETS], Vec::new());
            Merge::new(self.ring, &runs, 0..BUCKETS, self.memory / 4)?.for_each(self.stop, |record| {
                bytes.clear();
                record.write(&mut bytes);
                sizes[self.ring.bucket(record.position)] += bytes.len() as u64;
                out.write_all(&bytes)
            })?;
            Ok(running_totals(&sizes))
        })
    }

    /// The last run stays in memory.
    pub fn finish(mut self) -> Vec<Run> {
        let last = Run { offsets: self.buffer.sort(self.ring), store: Store::Memory(self.buffer) };
        self.levels.into_iter().flat_map(|level| level.runs).chain([last]).collect()
    }
}

impl Level {
    /// `write` returns the offsets of the buckets within what it wrote.
    fn append(
        &mut self,
        folder: &Path,
        write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<Vec<u64>>,
    ) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => Arc::clone(file),
            None => Arc::clone(self.file.insert(tempfile::tempfile_in(folder)?.into())),
        };
        let start = self.runs.last().map_or(0, |run| run.offsets[BUCKETS]);
        let mut out = BufWriter::with_capacity(IO_BYTES, &*file);
        let offsets = write(&mut out)?.into_iter().map(|offset| start + offset).collect();
        out.flush()?;
        self.runs.push(Run { store: Store::Disk(Arc::clone(&file)), offsets });
        Ok(())
    }
}
