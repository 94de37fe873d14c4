//! A row as HBase's `Result` message, which is the value of each record.

use std::collections::BTreeMap;

use anyhow::ensure;
use bytes::Bytes;
use prost::Message;
use prost::encoding::{self, DecodeContext};

/// A tiny message can stand for a large `Cell`, so the size limit alone would not bound memory.
const MOST_CELLS: usize = 20_000_000;
const CELLS_FIELD: u32 = 1;
/// The fields `stale` and `partial`, both false, as HBase writes them.
const TRAILER: [u8; 4] = [0x20, 0, 0x28, 0];

pub const PUT: i32 = 4;
const DELETE: i32 = 8;
const DELETE_FAMILY_VERSION: i32 = 10;
const DELETE_COLUMN: i32 = 12;
const DELETE_FAMILY: i32 = 14;
const MARKERS: [i32; 4] = [DELETE, DELETE_FAMILY_VERSION, DELETE_COLUMN, DELETE_FAMILY];

/// Every field is `required`, so that empty ones are written too, as HBase writes them.
#[derive(Clone, PartialEq, Message)]
pub struct Cell {
    #[prost(bytes = "bytes", required, tag = "1")]
    pub row: Bytes,
    #[prost(bytes = "bytes", required, tag = "2")]
    pub family: Bytes,
    #[prost(bytes = "bytes", required, tag = "3")]
    pub qualifier: Bytes,
    #[prost(int64, required, tag = "4")]
    pub millis: i64,
    #[prost(int32, required, tag = "5")]
    pub kind: i32,
    #[prost(bytes = "bytes", required, tag = "6")]
    pub value: Bytes,
    #[prost(bytes = "bytes", required, tag = "7")]
    pub tags: Bytes,
}

impl Cell {
    pub fn size(&self) -> usize {
        self.row.len() + self.family.len() + self.qualifier.len() + self.value.len()
    }

    /// What a marker of this kind must share with a cell to hide it: the family, and maybe the qualifier and the time.
    fn scope(&self, kind: i32) -> (&[u8], Option<&[u8]>, Option<i64>) {
        let qualifier = matches!(kind, DELETE | DELETE_COLUMN).then_some(&self.qualifier[..]);
        (&self.family, qualifier, matches!(kind, DELETE | DELETE_FAMILY_VERSION).then_some(self.millis))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    pub key: Bytes,
    pub cells: Vec<Cell>,
}

impl Row {
    /// HBase's order: by family, then qualifier, newest first.
    pub fn sort(&mut self) {
        self.cells.sort_by(|a, b| (&a.family, &a.qualifier, b.millis).cmp(&(&b.family, &b.qualifier, a.millis)));
    }

    /// The cells that the row's own delete markers do not hide.
    pub fn into_visible_cells(mut self) -> Vec<Cell> {
        let markers: Vec<Cell> = self.cells.extract_if(.., |cell| cell.kind != PUT).collect();
        let mut newest = BTreeMap::new();
        for marker in &markers {
            let millis = newest.entry(marker.scope(marker.kind)).or_insert(marker.millis);
            *millis = marker.millis.max(*millis);
        }
        let is_hidden = |put: &Cell| MARKERS.iter().any(|&kind| newest.get(&put.scope(kind)) >= Some(&put.millis));
        self.cells.retain(|put| newest.is_empty() || !is_hidden(put));
        self.cells
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let length = encoding::message::encoded_len_repeated(CELLS_FIELD, &self.cells) + TRAILER.len();
        encoding::encode_varint(length as u64, out);
        encoding::message::encode_repeated(CELLS_FIELD, &self.cells, out);
        out.extend_from_slice(&TRAILER);
    }

    pub(super) fn decode(key: Bytes, mut value: Bytes) -> anyhow::Result<Row> {
        let length = prost::decode_length_delimiter(&mut value)?;
        ensure!(length == value.len(), "a row is not an HBase Result in the form of HBase 0.96 and later");
        let mut cells = Vec::with_capacity(8);
        while !value.is_empty() {
            let (field, wire_type) = encoding::decode_key(&mut value)?;
            if field != CELLS_FIELD {
                encoding::skip_field(wire_type, field, &mut value, DecodeContext::default())?;
                continue;
            }
            let mut cell = Cell::default();
            encoding::message::merge(wire_type, &mut cell, &mut value, DecodeContext::default())?;
            ensure!(cell.row == key, "a row holds a cell of another row");
            ensure!(cell.kind == PUT || MARKERS.contains(&cell.kind), "a cell has the unknown type {}", cell.kind);
            cells.push(cell);
            ensure!(cells.len() <= MOST_CELLS, "a row has more than {MOST_CELLS} cells");
        }
        Ok(Row { key, cells })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cell(kind: i32, family: &'static str, qualifier: &'static str, millis: i64) -> Cell {
        Cell { kind, family: family.into(), qualifier: qualifier.into(), millis, ..Cell::default() }
    }

    #[test]
    fn each_kind_of_marker_hides_its_own_cells() {
        let puts = [("f", "a", 3), ("f", "a", 2), ("f", "a", 1), ("f", "b", 2), ("g", "a", 2)];
        let puts = puts.map(|(family, qualifier, millis)| cell(PUT, family, qualifier, millis));
        for (kind, left) in [
            (DELETE, &[0, 2, 3, 4][..]),
            (DELETE_COLUMN, &[0, 3, 4]),
            (DELETE_FAMILY_VERSION, &[0, 2, 4]),
            (DELETE_FAMILY, &[0, 4]),
        ] {
            let cells = [&[cell(kind, "f", "a", 2), cell(kind, "f", "a", 0)][..], &puts].concat();
            let left: Vec<_> = left.iter().map(|&index| puts[index].clone()).collect();
            assert_eq!(Row { cells, ..Row::default() }.into_visible_cells(), left, "{kind}");
        }
    }

    #[test]
    fn a_row_may_have_very_many_markers() {
        let cells = (0..200_000).map(|millis| cell(if millis % 2 == 0 { PUT } else { DELETE }, "f", "a", millis));
        assert_eq!(Row { cells: cells.collect(), ..Row::default() }.into_visible_cells().len(), 100_000);
    }
}
