//! Sorts records into runs in a file, in bounded memory.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use engine::files;

use super::record::Record;

const WRITE_BYTES: usize = 256 << 10;
const UNWRITABLE: &str = "cannot write a working file in the data folder";

/// Records in the order of their keys. Those of one key are in the order in which they came.
#[derive(Clone)]
pub struct Run {
    pub file: Arc<File>,
    pub bytes: Range<u64>,
}

/// Appends runs to a file.
pub struct RunWriter {
    file: Arc<File>,
    finished: Vec<Range<u64>>,
    written: u64,
    pending: Vec<u8>,
}

impl RunWriter {
    pub fn temporary(folder: &Path) -> anyhow::Result<RunWriter> {
        let file = tempfile::tempfile_in(folder).context(UNWRITABLE)?.into();
        Ok(RunWriter { file, finished: Vec::new(), written: 0, pending: Vec::new() })
    }

    /// Goes on after the runs that a journal vouches for.
    pub fn resume(path: &Path, finished: Vec<Range<u64>>) -> anyhow::Result<RunWriter> {
        let file = files::private().read(true).create(true).open(path).context(UNWRITABLE)?;
        let written = finished.last().map_or(0, |run| run.end);
        ensure!(file.metadata()?.len() >= written, "{} is cut short; use --restart", path.display());
        file.set_len(written).context(UNWRITABLE)?;
        Ok(RunWriter { file: file.into(), finished, written, pending: Vec::new() })
    }

    pub fn push(&mut self, record: &Record<'_>) -> anyhow::Result<()> {
        record.write(&mut self.pending);
        self.write_if_longer(WRITE_BYTES)
    }

    /// Ends the current run, and returns all runs so far.
    pub fn finish(&mut self) -> anyhow::Result<Vec<Run>> {
        self.end_run()?;
        Ok(self.finished.iter().map(|bytes| Run { file: self.file.clone(), bytes: bytes.clone() }).collect())
    }

    fn end_run(&mut self) -> anyhow::Result<()> {
        self.write_if_longer(0)?;
        let run = self.finished.last().map_or(0, |run| run.end)..self.written;
        self.finished.extend((!run.is_empty()).then_some(run));
        Ok(())
    }

    fn write_if_longer(&mut self, limit: usize) -> anyhow::Result<()> {
        if self.pending.len() > limit {
            self.file.write_all_at(&self.pending, self.written).context(UNWRITABLE)?;
            self.written += self.pending.len() as u64;
            self.pending.clear();
        }
        Ok(())
    }
}

/// A record's place in the order and in the buffer.
struct Slot {
    order: u128,
    bytes: Range<u32>,
}

pub struct Sorter {
    writer: RunWriter,
    memory: usize,
    records: Vec<u8>,
    slots: Vec<Slot>,
}

impl Sorter {
    pub fn new(writer: RunWriter, memory: usize) -> Sorter {
        Sorter { writer, memory: memory.min(1 << 30), records: Vec::new(), slots: Vec::new() }
    }

    /// Takes records that lie one after another.
    pub fn extend(&mut self, records: &[u8]) -> anyhow::Result<()> {
        let (mut rest, mut start) = (records, self.records.len() as u32);
        self.records.extend_from_slice(records);
        while let Some(record) = Record::read(&mut rest) {
            let end = (self.records.len() - rest.len()) as u32;
            self.slots.push(Slot { order: record.key.order(), bytes: start..end });
            start = end;
        }
        if self.records.len() + size_of_val(&self.slots[..]) >= self.memory {
            tokio::task::block_in_place(|| self.spill())?;
        }
        Ok(())
    }

    /// Writes what is in memory, and returns all runs so far.
    pub fn finish(&mut self) -> anyhow::Result<Vec<Run>> {
        self.spill()?;
        (self.records, self.slots) = Default::default();
        self.writer.finish()
    }

    fn spill(&mut self) -> anyhow::Result<()> {
        let bytes = |slot: &Slot| &self.records[slot.bytes.start as usize..slot.bytes.end as usize];
        self.slots.sort_unstable_by_key(|slot| slot.order);
        for ties in self.slots.chunk_by_mut(|one, other| one.order == other.order).filter(|ties| ties.len() > 1) {
            ties.sort_unstable_by_key(|slot| (Record::read(&mut bytes(slot)).map(|it| it.key.avro), slot.bytes.start));
        }
        for slot in self.slots.drain(..) {
            self.writer.pending.extend_from_slice(bytes(&slot));
            self.writer.write_if_longer(WRITE_BYTES)?;
        }
        self.records.clear();
        self.writer.end_run()
    }
}
