//! Merges sorted runs into one sequence of records.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, ensure};

use super::record::{Record, RowKey};
use super::runs::{Run, RunWriter};

const READ_BYTES: Range<usize> = 8 << 10..256 << 10;

/// The records of one key come in the order of their runs.
pub struct Merge {
    cursors: BinaryHeap<Box<Cursor>>,
    total_bytes: u64,
}

/// A run, and its first record that has not been passed.
struct Cursor {
    order: u128,
    rank: usize,
    /// The record without its key's bytes, which are at `key` in the buffer.
    record: Option<Record<'static>>,
    key: Range<usize>,
    buffer: Vec<u8>,
    next: usize,
    unread: Run,
    read_bytes: usize,
}

impl Merge {
    /// If `memory` has no room for a buffer for each run, neighbours are first merged into temporary files in `folder`.
    pub fn new(mut runs: Vec<Run>, memory: usize, folder: &Path) -> anyhow::Result<Merge> {
        let fan_in = (memory / READ_BYTES.start).max(2);
        while runs.len() > fan_in {
            let (mut writer, mut longer) = (RunWriter::temporary(folder)?, Vec::new());
            for neighbours in runs.chunks(fan_in) {
                let mut merge = Merge::new(neighbours.to_vec(), memory, folder)?;
                while let Some((_, record)) = merge.peek() {
                    writer.push(&record)?;
                    merge.advance()?;
                }
                longer = writer.finish()?;
            }
            runs = longer;
        }
        let read_bytes = (memory / runs.len().max(1)).clamp(READ_BYTES.start, READ_BYTES.end);
        let total_bytes = runs.iter().map(|run| run.bytes.end - run.bytes.start).sum();
        let mut cursors = BinaryHeap::new();
        for (rank, unread) in runs.into_iter().enumerate() {
            let mut cursor =
                Cursor { order: 0, rank, record: None, key: 0..0, buffer: Vec::new(), next: 0, unread, read_bytes };
            cursors.extend(cursor.advance()?.then(|| Box::new(cursor)));
        }
        Ok(Merge { cursors, total_bytes })
    }

    /// The first record that has not been passed, with its key's order.
    pub fn peek(&self) -> Option<(u128, Record<'_>)> {
        let cursor = self.cursors.peek()?;
        let record = cursor.record?;
        Some((cursor.order, Record { key: RowKey { avro: cursor.key(), ..record.key }, ..record }))
    }

    pub fn advance(&mut self) -> anyhow::Result<()> {
        if let Some(mut cursor) = self.cursors.peek_mut()
            && !cursor.advance()?
        {
            PeekMut::pop(cursor);
        }
        Ok(())
    }

    pub fn share_read(&self) -> f64 {
        let unread: u64 = self.cursors.iter().map(|cursor| cursor.unread.bytes.end - cursor.unread.bytes.start).sum();
        1.0 - unread as f64 / self.total_bytes.max(1) as f64
    }
}

impl Cursor {
    fn key(&self) -> &[u8] {
        &self.buffer[self.key.clone()]
    }

    /// Returns false at the end of the run.
    fn advance(&mut self) -> anyhow::Result<bool> {
        loop {
            let mut rest = &self.buffer[self.next..];
            if let Some(Record { key, value, origin, stage }) = Record::read(&mut rest) {
                let start = key.avro.as_ptr().addr() - self.buffer.as_ptr().addr();
                (self.order, self.key) = (key.order(), start..start + key.avro.len());
                self.record = Some(Record {
                    key: RowKey { avro: &[], partition_length: key.partition_length },
                    value,
                    origin,
                    stage,
                });
                self.next = self.buffer.len() - rest.len();
                return Ok(true);
            }
            self.buffer.drain(..std::mem::take(&mut self.next));
            let (Run { file, bytes }, kept) = (&mut self.unread, self.buffer.len());
            if bytes.is_empty() {
                ensure!(kept == 0, "a working file in the data folder is damaged; use --restart");
                return Ok(false);
            }
            let length = (bytes.end - bytes.start).min(self.read_bytes as u64);
            self.buffer.reserve_exact(length as usize);
            self.buffer.resize(kept + length as usize, 0);
            file.read_exact_at(&mut self.buffer[kept..], bytes.start)
                .context("cannot read a working file in the data folder")?;
            bytes.start += length;
        }
    }
}

/// The cursor with the first record is the greatest, since that is what a `BinaryHeap` gives first.
impl Ord for Cursor {
    fn cmp(&self, other: &Cursor) -> Ordering {
        other.order.cmp(&self.order).then_with(|| (other.key(), other.rank).cmp(&(self.key(), self.rank)))
    }
}

impl PartialOrd for Cursor {
    fn partial_cmp(&self, other: &Cursor) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cursor {
    fn eq(&self, other: &Cursor) -> bool {
        self.rank == other.rank
    }
}

impl Eq for Cursor {}
