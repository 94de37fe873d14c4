//! Rows and cells as `UnfilteredSerializer` and `Cell.Serializer` read them.
//!
//! A row is encoded before it is sorted, except for its size and its distance from the row before.

use cql::{Type, vint};

use super::put::Put;
use super::{Layout, StoredColumn};
use crate::threads::own_buffer;
use crate::value::{Elements, take_sized, write_sized};

/// Bounds the memory that one row takes. It holds the longest row of plain text that can be read.
pub const MAX_STORED_ROW_BYTES: usize = 17 << 20;
/// What a cell of a collection takes at most, beyond its frozen form.
const ELEMENT_CELL_BYTES: usize = 24;

pub(super) const END_OF_PARTITION: u8 = 0x01;
const HAS_TIMESTAMP: u8 = 0x04;
const HAS_TTL: u8 = 0x08;
const HAS_ALL_COLUMNS: u8 = 0x20;
const HAS_COMPLEX_DELETION: u8 = 0x40;
const HAS_EXTENDED_FLAGS: u8 = 0x80;
const IS_STATIC: u8 = 0x01;

const CELL_IS_EXPIRING: u8 = 0x02;
const CELL_IS_EMPTY: u8 = 0x04;
const CELL_USES_ROW_TIMESTAMP: u8 = 0x08;
const CELL_USES_ROW_TTL: u8 = 0x10;

/// The header's base is one microsecond before the write: the time at which a collection's old elements are deleted.
const WRITE_TIME: u8 = 1;
const DELETION_OF_OLD_ELEMENTS: [u8; 2] = [0, 0];

/// 2010-01-01 as a UUID's time. Cassandra puts prepended list elements before it and appended ones at the present.
const LIST_EPOCH: u64 = 134_815_968_000_000_000;

/// What a sorted record carries: a whole row, or the cells of one static column.
pub struct Part<'a> {
    /// The column's place among the static ones.
    pub static_column: Option<usize>,
    pub counts: Counts,
    flags: u8,
    pub clustering: &'a [u8],
    body: &'a [u8],
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub columns: u64,
    pub cells: u64,
    pub deletions: u64,
}

impl<'a> Part<'a> {
    #[inline]
    pub(super) fn read(mut payload: &'a [u8]) -> Option<Self> {
        let flags = *payload.split_off_first()?;
        let mut number = || vint::read(&mut payload);
        let static_column = (number()? as usize).checked_sub(1);
        let counts = Counts { columns: number()?, cells: number()?, deletions: number()? };
        Some(Part { static_column, counts, flags, clustering: take_sized(None, &mut payload)?, body: payload })
    }

    #[inline]
    pub(super) fn write_row(&self, previous_size: u64, out: &mut Vec<u8>) {
        out.push(self.flags);
        out.extend_from_slice(self.clustering);
        write_body(previous_size, self.body, out);
    }
}

#[inline]
fn write_body(previous_size: u64, body: &[u8], out: &mut Vec<u8>) {
    out.vint((vint::size(previous_size) + body.len()) as u64);
    out.vint(previous_size);
    out.extend_from_slice(body);
}

/// The cells of a row, added in the layout's order of columns.
pub struct Cells {
    bytes: Vec<u8>,
    present: Vec<usize>,
    counts: Counts,
}

impl Cells {
    pub fn new() -> Cells {
        Cells { bytes: own_buffer(), present: own_buffer(), counts: Counts::default() }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.present.clear();
        self.counts = Counts::default();
    }

    pub fn is_empty(&self) -> bool {
        self.present.is_empty()
    }

    pub fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    /// About how many bytes [`Cells::add`] makes of a value.
    #[inline]
    pub fn stored_size(column: &StoredColumn, value: &[u8]) -> usize {
        let is_collection = column.multi_cell && !matches!(column.data_type, Type::User(_));
        let count = value.first_chunk().filter(|_| is_collection).map_or(0, |count| u32::from_be_bytes(*count));
        value.len() + count as usize * ELEMENT_CELL_BYTES
    }

    /// Adds a column's value, given in its frozen form. `place` is among the static or the regular columns.
    #[inline]
    pub fn add(&mut self, layout: &Layout, is_static: bool, place: usize, value: &[u8]) {
        let column = &if is_static { &layout.statics } else { &layout.regulars }[place];
        let head = CellHead { ttl: layout.liveness.ttl as u64, is_static };
        self.present.push(place);
        if column.multi_cell {
            self.add_elements(head, &column.data_type, value);
        } else {
            self.add_cell(head, None, column.fixed_width, value);
        }
    }

    /// Like an INSERT, this replaces whatever elements the table already holds.
    fn add_elements(&mut self, head: CellHead, data_type: &Type, value: &[u8]) {
        let elements = || Elements::of(data_type, value);
        let count = elements().flatten().count() / if matches!(data_type, Type::Map(..)) { 2 } else { 1 };
        self.counts.deletions += 1;
        self.bytes.extend_from_slice(&DELETION_OF_OLD_ELEMENTS);
        self.bytes.vint(count as u64);
        let mut add = |path: &[u8], value: &[u8]| self.add_cell(head, Some(path), None, value);
        match data_type {
            Type::Set(_) => elements().flatten().for_each(|element| add(element, &[])),
            Type::List(_) => (0..).zip(elements().flatten()).for_each(|(at, element)| add(&list_path(at), element)),
            Type::Map(..) => {
                let mut parts = elements().flatten();
                while let Some((key, value)) = parts.next().zip(parts.next()) {
                    add(key, value);
                }
            }
            _ => {
                let fields = elements().zip(0u16..).filter_map(|(field, at)| Some((at, field?)));
                fields.for_each(|(at, field)| add(&at.to_be_bytes(), field));
            }
        }
    }

    #[inline]
    fn add_cell(&mut self, head: CellHead, path: Option<&[u8]>, fixed_width: Option<usize>, value: &[u8]) {
        self.counts.cells += 1;
        head.write(value.is_empty(), &mut self.bytes);
        if let Some(path) = path {
            write_sized(None, path, &mut self.bytes);
        }
        if !value.is_empty() {
            write_sized(fixed_width, value, &mut self.bytes);
        }
    }

    /// Appends the [`Part`] for a row with these cells.
    #[inline]
    pub fn write_row_part(&self, layout: &Layout, clustering: &[u8], out: &mut Vec<u8>) {
        let ttl = layout.liveness.ttl as u64;
        out.push(HAS_TIMESTAMP | if ttl > 0 { HAS_TTL } else { 0 } | self.flags(&layout.regulars));
        self.write_part_head(0, clustering, out);
        out.push(WRITE_TIME);
        if ttl > 0 {
            out.push(0);
            out.vint(ttl);
        }
        self.write_columns(&layout.regulars, out);
    }

    /// Appends the [`Part`] for the one static column that was added.
    pub fn write_static_part(&self, out: &mut Vec<u8>) {
        out.push(0);
        self.write_part_head(self.present[0] + 1, &[], out);
        out.extend_from_slice(&self.bytes);
    }

    #[inline]
    fn write_part_head(&self, tag: usize, clustering: &[u8], out: &mut Vec<u8>) {
        for number in [tag as u64, self.present.len() as u64, self.counts.cells, self.counts.deletions] {
            out.vint(number);
        }
        write_sized(None, clustering, out);
    }

    pub(super) fn add_static_part(&mut self, place: usize, part: &Part) {
        self.present.push(place);
        self.counts.deletions += part.counts.deletions;
        self.bytes.extend_from_slice(part.body);
    }

    pub(super) fn write_static_row(&self, layout: &Layout, out: &mut Vec<u8>) {
        out.extend_from_slice(&[HAS_EXTENDED_FLAGS | self.flags(&layout.statics), IS_STATIC]);
        let mut body = Vec::new();
        self.write_columns(&layout.statics, &mut body);
        write_body(0, &body, out);
    }

    #[inline]
    fn flags(&self, all: &[StoredColumn]) -> u8 {
        let has_all = if self.present.len() == all.len() { HAS_ALL_COLUMNS } else { 0 };
        has_all | if self.counts.deletions > 0 { HAS_COMPLEX_DELETION } else { 0 }
    }

    /// Which columns are there, as `Columns.Serializer.serializeSubset` says it, and then their cells.
    #[inline]
    fn write_columns(&self, all: &[StoredColumn], out: &mut Vec<u8>) {
        let (present, total) = (&self.present, all.len());
        if present.len() < total && total < 64 {
            out.vint(present.iter().fold((1 << total) - 1, |missing, place| missing ^ 1 << place));
        } else if present.len() < total {
            out.vint((total - present.len()) as u64);
            let lists_present = present.len() < total / 2;
            let mut next = present.iter().peekable();
            let listed = (0..total).filter(|place| next.next_if_eq(&place).is_some() == lists_present);
            listed.for_each(|place| out.vint(place as u64));
        }
        out.extend_from_slice(&self.bytes);
    }
}

#[derive(Clone, Copy)]
struct CellHead {
    ttl: u64,
    /// A static row has no times of its own for its cells to use.
    is_static: bool,
}

impl CellHead {
    #[inline]
    fn write(self, is_empty: bool, out: &mut Vec<u8>) {
        let flags = if is_empty { CELL_IS_EMPTY } else { 0 };
        match (self.is_static, self.ttl) {
            (false, 0) => out.push(flags | CELL_USES_ROW_TIMESTAMP),
            (false, _) => out.push(flags | CELL_USES_ROW_TIMESTAMP | CELL_IS_EXPIRING | CELL_USES_ROW_TTL),
            (true, 0) => out.extend_from_slice(&[flags, WRITE_TIME]),
            (true, ttl) => {
                out.extend_from_slice(&[flags | CELL_IS_EXPIRING, WRITE_TIME]);
                out.vint(ttl);
                out.push(0);
            }
        }
    }
}

fn list_path(index: u64) -> [u8; 16] {
    uuid::Builder::from_gregorian_timestamp(LIST_EPOCH + 10_000 + index, 0, &[0; 6]).into_uuid().into_bytes()
}
