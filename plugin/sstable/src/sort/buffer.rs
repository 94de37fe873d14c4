//! Records in memory. Only their small index entries move when they are sorted.

use std::ops::Range;

use super::record::{BUCKETS, running_totals};
use super::{Record, Ring};

/// Leaves room below 4 GiB, where offsets end, for the rows that arrive before the next check.
pub const MAX_BYTES: usize = 1 << 30;

pub struct Buffer {
    records: Vec<u8>,
    entries: Vec<Entry>,
}

#[derive(Clone, Copy)]
pub struct Entry {
    position: u64,
    start: u32,
    end: u32,
}

impl Entry {
    fn bytes(self, records: &[u8]) -> &[u8] {
        &records[self.start as usize..self.end as usize]
    }
}

impl Buffer {
    /// Reserves address space, which costs nothing until it is used, so that growing never copies.
    pub fn new(memory: usize) -> Buffer {
        Buffer { records: Vec::with_capacity(memory + (1 << 20)), entries: Vec::with_capacity(memory / 32) }
    }

    /// Returns the record's size.
    #[inline]
    pub fn push(&mut self, record: &Record) -> usize {
        let offset = |length| u32::try_from(length).expect("the buffer is emptied long before 4 GiB");
        let start = offset(self.records.len());
        record.write(&mut self.records);
        self.entries.push(Entry { position: record.position, start, end: offset(self.records.len()) });
        self.records.len() - start as usize
    }

    pub fn memory(&self) -> usize {
        self.records.len() + size_of_val(&self.entries[..])
    }

    pub fn clear(&mut self) {
        self.records.clear();
        self.entries.clear();
    }

    /// Returns the offset that each bucket has once the records are written in order.
    pub fn sort(&mut self, ring: Ring) -> Vec<u64> {
        // A partition's rows keep the order of the input here, which often leaves the second sort nothing to do.
        self.entries.sort_unstable_by_key(|entry| u128::from(entry.position) << 32 | u128::from(entry.start));
        let record = |entry: &Entry| Record::take(&mut entry.bytes(&self.records)).expect("the record is whole");
        let mut sizes = vec![0; BUCKETS];
        for partition in self.entries.chunk_by_mut(|a, b| a.position == b.position) {
            partition.sort_unstable_by(|a, b| ring.compare(&record(a), &record(b)));
            let size: u32 = partition.iter().map(|entry| entry.end - entry.start).sum();
            sizes[ring.bucket(partition[0].position)] += u64::from(size);
        }
        running_totals(&sizes)
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn entries_in(&self, ring: Ring, buckets: &Range<usize>) -> &[Entry] {
        let first_of = |bucket| self.entries.partition_point(|entry| ring.bucket(entry.position) < bucket);
        &self.entries[first_of(buckets.start)..first_of(buckets.end)]
    }

    /// Takes entries and appends their records until `out` holds `bytes`. In a loop this tight, the processor fetches
    /// several scattered records at once.
    pub fn gather(&self, entries: &mut &[Entry], bytes: usize, out: &mut Vec<u8>) {
        while out.len() < bytes
            && let Some(entry) = entries.split_off_first()
        {
            out.extend_from_slice(entry.bytes(&self.records));
        }
    }
}
