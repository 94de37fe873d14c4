//! Turns a CSV row into the records that are sorted.

use std::ops::Range;

use cql::Type;
use csv_input::{Cell, Fields, Row};

use crate::format::{Cells, Layout, StoredColumn};
use crate::job::{Job, Source};
use crate::sort::{Record, Ring};
use crate::threads::own_buffer;
use crate::value::{self, order};

/// Cassandra stores the length of a key in two bytes.
const MAX_KEY_BYTES: usize = u16::MAX as usize;
/// The first byte of a record's order: a partition's static cells come before its rows.
const STATIC_CELL: u8 = 0;
const ROW: u8 = 1;

/// Why a row cannot be written. The kind decides which shard reports it.
pub enum Refusal {
    /// Without a key the row lies in no shard's part of the ring, and every shard refuses it.
    NoKey(String),
    Other(String),
    /// Once stored, the row would pass the size that the encoder allows.
    TooLarge,
}

impl From<String> for Refusal {
    fn from(problem: String) -> Refusal {
        Refusal::Other(problem)
    }
}

impl Refusal {
    fn in_key(self) -> Refusal {
        if let Refusal::Other(problem) = self { Refusal::NoKey(problem) } else { self }
    }
}

pub struct Encoder<'a> {
    job: &'a Job,
    layout: &'a Layout,
    ring: Ring,
    max_row_bytes: usize,
    key: Vec<u8>,
    /// The values of the partition key or of the clustering.
    components: Values,
    statics: Values,
    unescaped: Vec<u8>,
    value: Vec<u8>,
    clustering: Vec<u8>,
    cells: Cells,
    order: Vec<u8>,
    payload: Vec<u8>,
}

/// Several values in one buffer; `None` is null.
struct Values {
    bytes: Vec<u8>,
    ranges: Vec<Option<Range<usize>>>,
}

impl Values {
    #[inline]
    fn read(&mut self, row: &mut Input, columns: &[StoredColumn]) -> Result<(), Refusal> {
        self.bytes.clear();
        self.ranges.clear();
        for column in columns {
            let start = self.bytes.len();
            let is_present = row.read(column, &mut self.bytes)?;
            self.ranges.push(is_present.then_some(start..self.bytes.len()));
        }
        Ok(())
    }

    #[inline]
    fn get(&self, index: usize) -> &[u8] {
        &self.bytes[self.ranges[index].clone().unwrap_or_default()]
    }

    fn all_null(&self) -> bool {
        self.ranges.iter().all(Option::is_none)
    }

    #[inline]
    fn refuse_null(&self, columns: &[StoredColumn]) -> Result<(), String> {
        let Some(null) = self.ranges.iter().position(Option::is_none) else { return Ok(()) };
        let column = &columns[null];
        let hint = if column.data_type.is_text() { "; with --null-text, an empty field is empty text" } else { "" };
        Err(format!("column {}: a key column cannot be null{hint}", column.name))
    }
}

struct Input<'a> {
    job: &'a Job,
    fields: Fields<'a>,
    /// Holds a field's text once its escapes are removed.
    unescaped: Vec<u8>,
    sequence: u64,
    /// How much more the row may take once stored.
    bytes_left: usize,
}

impl Input<'_> {
    /// Appends the column's value, or returns false for null.
    #[inline]
    fn read(&mut self, column: &StoredColumn, out: &mut Vec<u8>) -> Result<bool, Refusal> {
        let (index, format, default) = match &self.job.sources[column.index] {
            Source::Field { index, format, default } => (*index, format, default),
            Source::NewTimeUuid(generator) => {
                out.extend_from_slice(&generator.nth(self.sequence));
                return Ok(true);
            }
            Source::Absent => return Ok(false),
        };
        let start = out.len();
        let explain = |problem: &str| format.explain(&column.name, self.fields.written(index), problem);
        let cell = self.fields.get(index, &mut self.unescaped).map_err(explain)?;
        let scalar = if let Type::Scalar(scalar) = column.data_type { Some(scalar) } else { None };
        match default {
            // Cals gives an empty field its default, with or without quotes.
            Some(default) if format.is_null(scalar, Cell::of(cell.text)) => out.extend_from_slice(default),
            None if format.is_null(scalar, cell) => return Ok(false),
            _ => value::read(format, &column.data_type, cell, start + self.bytes_left, out).map_err(
                |error| match error {
                    value::Error::Invalid(problem) => Refusal::Other(explain(&problem)),
                    value::Error::TooLarge => Refusal::TooLarge,
                },
            )?,
        }
        self.bytes_left =
            self.bytes_left.checked_sub(Cells::stored_size(column, &out[start..])).ok_or(Refusal::TooLarge)?;
        Ok(true)
    }
}

impl<'a> Encoder<'a> {
    pub fn new(job: &'a Job, layout: &'a Layout, ring: Ring, max_row_bytes: usize) -> Self {
        let [components, statics] = [(); 2].map(|()| Values { bytes: own_buffer(), ranges: own_buffer() });
        let [key, unescaped, value, clustering, order, payload] = [(); 6].map(|()| own_buffer());
        Encoder {
            job,
            layout,
            ring,
            max_row_bytes,
            key,
            components,
            statics,
            unescaped,
            value,
            clustering,
            cells: Cells::new(),
            order,
            payload,
        }
    }

    /// Emits all of the row's records or none. Returns false for a row of another shard.
    #[inline]
    pub fn encode(&mut self, row: Row, sequence: u64, mut emit: impl FnMut(&Record)) -> Result<bool, Refusal> {
        let fields = row.fields().map_err(|malformed| Refusal::NoKey(malformed.to_string()))?;
        let mut row = Input {
            job: self.job,
            fields,
            unescaped: std::mem::take(&mut self.unescaped),
            sequence,
            bytes_left: self.max_row_bytes,
        };
        self.read_key(&mut row).map_err(Refusal::in_key)?;
        let Some(position) = self.ring.position(&self.key) else { return Ok(false) };
        let has_row = self.read_rest(&mut row)?;
        self.unescaped = row.unescaped;

        let mut emit = |order: &[u8], payload: &[u8]| {
            emit(&Record { position, sequence, partition_key: &self.key, order, payload, is_reference: false });
        };
        if has_row {
            self.payload.clear();
            self.cells.write_row_part(self.layout, &self.clustering, &mut self.payload);
            emit(&self.order, &self.payload);
        }
        for place in (0..self.layout.statics.len()).filter(|&place| self.statics.ranges[place].is_some()) {
            self.cells.clear();
            self.cells.add(self.layout, true, place, self.statics.get(place));
            self.payload.clear();
            self.cells.write_static_part(&mut self.payload);
            let [high, low] = (place as u16).to_be_bytes();
            emit(&[STATIC_CELL, high, low], &self.payload);
        }
        Ok(true)
    }

    #[inline]
    fn read_key(&mut self, row: &mut Input) -> Result<(), Refusal> {
        let columns = &self.layout.partition_key;
        self.components.read(row, columns)?;
        self.components.refuse_null(columns)?;
        self.key.clear();
        cql::partition_key((0..columns.len()).map(|index| self.components.get(index)), &mut self.key);
        match self.key.len() {
            0 => Err(format!("column {}: the partition key cannot be empty", columns[0].name).into()),
            length => Ok(check_key_size("partition key has", length)?),
        }
    }

    /// Returns false if the row sets static columns alone.
    #[inline]
    fn read_rest(&mut self, row: &mut Input) -> Result<bool, Refusal> {
        let layout = self.layout;
        self.components.read(row, &layout.clustering)?;
        self.statics.read(row, &layout.statics)?;
        self.cells.clear();
        for (place, column) in layout.regulars.iter().enumerate() {
            self.value.clear();
            if row.read(column, &mut self.value)? {
                self.cells.add(layout, false, place, &self.value);
            }
        }
        if !self.statics.all_null() && self.components.all_null() && self.cells.is_empty() {
            return Ok(false);
        }
        self.components.refuse_null(&layout.clustering)?;
        check_key_size("clustering columns have", self.components.bytes.len())?;

        self.clustering.clear();
        layout.write_clustering(|index| self.components.get(index), &mut self.clustering);
        self.order.clear();
        self.order.push(ROW);
        for (index, column) in layout.clustering.iter().enumerate() {
            let start = self.order.len();
            order::write(&column.data_type, self.components.get(index), &mut self.order);
            if column.descending {
                order::invert(&mut self.order[start..]);
            }
        }
        Ok(true)
    }
}

#[inline]
fn check_key_size(subject: &str, length: usize) -> Result<(), String> {
    match length {
        ..=MAX_KEY_BYTES => Ok(()),
        _ => Err(format!("the {subject} {length} bytes, more than Cassandra's limit of {MAX_KEY_BYTES}")),
    }
}
