//! Merges one token range of several runs.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use engine::CancellationToken;

use super::buffer::{Buffer, Entry};
use super::run::{IO_BYTES, Store};
use super::{Record, Ring, Run};

const MIN_BLOCK_BYTES: usize = 4 << 10;
const RECORDS_BETWEEN_STOP_CHECKS: usize = 1024;

pub struct Merge<'a> {
    heads: BinaryHeap<Head<'a>>,
}

impl<'a> Merge<'a> {
    pub fn new(ring: Ring, runs: &'a [Run], buckets: Range<usize>, memory: usize) -> io::Result<Self> {
        let block_bytes = (memory / runs.len().max(1)).clamp(MIN_BLOCK_BYTES, IO_BYTES);
        let mut heads = BinaryHeap::new();
        for run in runs {
            let unread = match &run.store {
                Store::Memory(buffer) => Unread::Memory(buffer, buffer.entries_in(ring, &buckets)),
                Store::Disk(file) => Unread::Disk(file, run.offsets[buckets.start]..run.offsets[buckets.end]),
            };
            let mut cursor = Box::new(Cursor { ring, unread, block: Vec::new(), block_bytes, current: 0..0 });
            heads.extend(cursor.advance()?.map(|position| Head { position, cursor }));
        }
        Ok(Merge { heads })
    }

    /// Visits the records in order, or fails as interrupted once `stop` is cancelled.
    pub fn for_each(
        mut self,
        stop: &CancellationToken,
        mut visit: impl FnMut(&Record) -> io::Result<()>,
    ) -> io::Result<()> {
        while !stop.is_cancelled() {
            for _ in 0..RECORDS_BETWEEN_STOP_CHECKS {
                let Some(mut head) = self.heads.peek_mut() else { return Ok(()) };
                visit(&head.cursor.record())?;
                match head.cursor.advance()? {
                    Some(position) => head.position = position,
                    None => drop(PeekMut::pop(head)),
                }
            }
        }
        Err(io::ErrorKind::Interrupted.into())
    }
}

/// A run that has records left. The heap's greatest is the one whose record comes first.
struct Head<'a> {
    position: u64,
    cursor: Box<Cursor<'a>>,
}

impl Ord for Head<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let in_full = || self.cursor.ring.compare(&other.cursor.record(), &self.cursor.record());
        other.position.cmp(&self.position).then_with(in_full)
    }
}

impl PartialOrd for Head<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Head<'_> {}

struct Cursor<'a> {
    ring: Ring,
    unread: Unread<'a>,
    block: Vec<u8>,
    block_bytes: usize,
    current: Range<usize>,
}

enum Unread<'a> {
    Memory(&'a Buffer, &'a [Entry]),
    Disk(&'a File, Range<u64>),
}

impl Cursor<'_> {
    #[inline]
    fn record(&self) -> Record<'_> {
        Record::take(&mut &self.block[self.current.clone()]).expect("the record is whole")
    }

    /// Moves to the next record and returns its position.
    #[inline]
    fn advance(&mut self) -> io::Result<Option<u64>> {
        loop {
            let mut rest = &self.block[self.current.end..];
            if let Some(record) = Record::take(&mut rest) {
                self.current = self.current.end..self.block.len() - rest.len();
                return Ok(Some(record.position));
            }
            if !self.refill()? {
                return Ok(None);
            }
        }
    }

    fn refill(&mut self) -> io::Result<bool> {
        self.block.drain(..std::mem::take(&mut self.current).end);
        let kept = self.block.len();
        let wanted = self.block_bytes.max(2 * kept);
        self.block.shrink_to(2 * wanted);
        match &mut self.unread {
            Unread::Memory(buffer, entries) => buffer.gather(entries, wanted, &mut self.block),
            Unread::Disk(file, range) => {
                let length = (range.end - range.start).min((wanted - kept) as u64);
                self.block.resize(kept + length as usize, 0);
                file.read_exact_at(&mut self.block[kept..], range.start)?;
                range.start += length;
            }
        }
        Ok(self.block.len() > kept)
    }
}
