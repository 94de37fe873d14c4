//! Turns sorted records into SSTables, starting a new one whenever one is large enough.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use csv_input::excerpt;

use super::data::Data;
use super::put::{NOT_DELETED, Put};
use super::row::{END_OF_PARTITION, MAX_STORED_ROW_BYTES};
use super::row_index::RowIndex;
use super::statistics::{Clustering, Statistics};
use super::{COMPONENTS, Cells, Draft, Layout, Part, keys};
use crate::sort::Record;

const INDEX_WRITE_BYTES: usize = 128 << 10;
/// An SSTable's Bloom filter and summary are built in memory. These limits bound them, over all writers together.
const MAX_PARTITIONS: u64 = 16 << 20;
const MAX_SUMMARY_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub struct Written {
    /// In ring order.
    pub drafts: Vec<Draft>,
    pub partitions: u64,
    /// Rows left out because a later one has the same key.
    pub replaced: u64,
}

pub struct Writer<'a> {
    layout: &'a Layout,
    folder: &'a Path,
    /// Tells this writer's files from those of the other threads.
    id: usize,
    /// How many writers work at once.
    writers: u64,
    sstable_bytes: u64,
    open: Option<SsTable<'a>>,
    written: Written,
}

impl<'a> Writer<'a> {
    pub fn new(layout: &'a Layout, folder: &'a Path, id: usize, writers: usize, sstable_bytes: u64) -> Self {
        Writer { layout, folder, id, writers: writers as u64, sstable_bytes, open: None, written: Written::default() }
    }

    /// Of several records with one key, only the first is kept.
    #[inline]
    pub fn add(&mut self, record: &Record) -> io::Result<()> {
        let part = Part::read(record.payload).ok_or(io::ErrorKind::InvalidData)?;
        match &mut self.open {
            Some(sstable) if sstable.key != record.partition_key => self.next_partition(record)?.add(record, &part),
            Some(sstable) if sstable.last.order != record.order => sstable.add(record, &part),
            Some(_) => {
                self.written.replaced += u64::from(part.static_column.is_none());
                Ok(())
            }
            None => self.next_partition(record)?.add(record, &part),
        }
    }

    #[inline]
    fn next_partition(&mut self, record: &Record) -> io::Result<&mut SsTable<'a>> {
        if let Some(sstable) = &mut self.open {
            sstable.end_partition()?;
            if sstable.data.stored_bytes() >= self.sstable_bytes
                || sstable.statistics.partitions * self.writers >= MAX_PARTITIONS
                || sstable.key_bytes * self.writers
                    >= MAX_SUMMARY_BYTES * u64::from(self.layout.options.min_index_interval)
            {
                self.open.take().map(SsTable::finish).transpose()?;
            }
        }
        let sstable = match &mut self.open {
            Some(sstable) => sstable,
            none => {
                let draft = Draft(self.folder.join(format!("{}_{}", self.id, self.written.drafts.len())));
                self.written.drafts.push(draft.clone());
                none.insert(SsTable::create(self.layout, draft)?)
            }
        };
        self.written.partitions += 1;
        sstable.start_partition(record.partition_key);
        Ok(sstable)
    }

    pub fn finish(self) -> io::Result<Written> {
        if let Some(mut sstable) = self.open {
            sstable.end_partition()?;
            sstable.finish()?;
        }
        Ok(self.written)
    }
}

struct SsTable<'a> {
    layout: &'a Layout,
    draft: Draft,
    data: Data,
    index: File,
    pending_index: Vec<u8>,
    statistics: Statistics,
    /// The size of all partition keys with their offsets, of which the summary holds a sample.
    key_bytes: u64,
    // The rest describes the open partition.
    key: Vec<u8>,
    start: u64,
    previous_row_start: u64,
    last: Clustering,
    row_index: RowIndex,
    statics: Cells,
    owes_static_row: bool,
}

impl<'a> SsTable<'a> {
    fn create(layout: &'a Layout, draft: Draft) -> io::Result<Self> {
        Ok(SsTable {
            layout,
            data: Data::create(&draft)?,
            index: draft.create("Index.db")?,
            draft,
            pending_index: Vec::new(),
            statistics: Statistics::new(),
            key_bytes: 0,
            key: Vec::new(),
            start: 0,
            previous_row_start: 0,
            last: Clustering::default(),
            row_index: RowIndex::default(),
            statics: Cells::new(),
            owes_static_row: false,
        })
    }

    #[inline]
    fn start_partition(&mut self, key: &[u8]) {
        key.clone_into(&mut self.key);
        self.key_bytes += key.len() as u64 + 16;
        self.start = self.data.position();
        self.previous_row_start = 0;
        self.owes_static_row = !self.layout.statics.is_empty();
        self.data.pending.short_sized(key);
        self.data.pending.extend_from_slice(&NOT_DELETED);
    }

    /// A partition's static cells arrive before its rows.
    #[inline]
    fn add(&mut self, record: &Record, part: &Part) -> io::Result<()> {
        self.last.set(record.order, part.clustering);
        self.statistics.add_cells(part.counts);
        if let Some(place) = part.static_column {
            self.statics.add_static_part(place, part);
            if self.statics.byte_len() > MAX_STORED_ROW_BYTES {
                let (key, limit) = (excerpt(&String::from_utf8_lossy(&self.key)), MAX_STORED_ROW_BYTES >> 20);
                return Err(io::Error::other(format!(
                    "the static values of the partition {key} take more than {limit} MiB"
                )));
            }
            return Ok(());
        }
        self.write_static_row();
        let start = self.data.position() - self.start;
        part.write_row(start - self.previous_row_start, &mut self.data.pending);
        self.previous_row_start = start;
        self.row_index.add_row(part.clustering, start, self.data.position() - self.start);
        self.statistics.add_row(&self.last);
        self.data.flush_chunks()
    }

    /// Once the header names a static column, every partition has a static row, if only an empty one.
    #[inline]
    fn write_static_row(&mut self) {
        if std::mem::take(&mut self.owes_static_row) {
            if !self.statics.is_empty() {
                self.statistics.add_static_row();
            }
            self.statics.write_static_row(self.layout, &mut self.data.pending);
            self.statics.clear();
        }
    }

    #[inline]
    fn end_partition(&mut self) -> io::Result<()> {
        self.write_static_row();
        self.data.pending.push(END_OF_PARTITION);
        let size = self.data.position() - self.start;
        self.statistics.end_partition(size);
        self.pending_index.short_sized(&self.key);
        self.pending_index.vint(self.start);
        self.row_index.finish(&self.last.stored, size, &mut self.pending_index);
        if self.pending_index.len() >= INDEX_WRITE_BYTES {
            self.index.write_all(&self.pending_index)?;
            self.pending_index.clear();
        }
        self.data.flush_chunks()
    }

    fn finish(mut self) -> io::Result<()> {
        let draft = &self.draft;
        self.index.write_all(&self.pending_index)?;
        let compression_ratio = self.data.finish(draft)?;
        let cardinality = keys::write(draft, self.statistics.partitions, &self.layout.options)?;
        draft.write("Statistics.db", &self.statistics.to_bytes(self.layout, &cardinality, compression_ratio))?;
        draft.write("TOC.txt", (COMPONENTS.join("\n") + "\n").as_bytes())?;
        COMPONENTS.iter().try_for_each(|component| File::open(draft.path(component))?.sync_all())
    }
}
