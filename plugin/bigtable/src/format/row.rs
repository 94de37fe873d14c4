//! A row as HBase's `Result` message, which is the value of each record.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};

use super::protobuf::Value::{Bytes, Message, Number};
use super::protobuf::{self, Field};

/// A tiny message can stand for a large `Cell`, so the size limit alone would not bound memory.
pub const MAX_CELLS: usize = 20_000_000;
const CELLS_FIELD: u32 = 1;
/// The fields `stale` and `partial`, both false, as HBase writes them.
const TRAILER: [Field; 2] = [(4, Number(0)), (5, Number(0))];

pub const PUT: i64 = 4;
const DELETE: i64 = 8;
const DELETE_FAMILY_VERSION: i64 = 10;
const DELETE_COLUMN: i64 = 12;
const DELETE_FAMILY: i64 = 14;
const MARKERS: [i64; 4] = [DELETE, DELETE_FAMILY_VERSION, DELETE_COLUMN, DELETE_FAMILY];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cell<'a> {
    pub family: &'a [u8],
    pub qualifier: &'a [u8],
    pub millis: i64,
    pub kind: i64,
    pub value: &'a [u8],
}

impl<'a> Cell<'a> {
    /// The size that the cell counts for in rate limits and progress.
    pub fn size(&self, key: &[u8]) -> u64 {
        (key.len() + self.family.len() + self.qualifier.len() + self.value.len()) as u64
    }

    /// HBase writes empty fields too, such as the last one, for tags.
    fn fields(self, key: &'a [u8]) -> [Field<'a>; 7] {
        let Cell { family, qualifier, millis, kind, value } = self;
        [
            (1, Bytes(key)),
            (2, Bytes(family)),
            (3, Bytes(qualifier)),
            (4, Number(millis)),
            (5, Number(kind)),
            (6, Bytes(value)),
            (7, Bytes(&[])),
        ]
    }

    fn decode(key: &[u8], mut message: &'a [u8]) -> anyhow::Result<Cell<'a>> {
        let (mut cell, mut row) = (Cell::default(), &[][..]);
        while let Some(field) = protobuf::take(&mut message)? {
            match field {
                (1, Bytes(bytes)) => row = bytes,
                (2, Bytes(bytes)) => cell.family = bytes,
                (3, Bytes(bytes)) => cell.qualifier = bytes,
                (4, Number(number)) => cell.millis = number,
                (5, Number(number)) => cell.kind = number,
                (6, Bytes(bytes)) => cell.value = bytes,
                (number @ 1..=6, _) => bail!("a cell's field {number} has the wrong type"),
                _ => {}
            }
        }
        ensure!(row == key, "a row holds a cell of another row");
        ensure!(cell.kind == PUT || MARKERS.contains(&cell.kind), "a cell has the unknown type {}", cell.kind);
        Ok(cell)
    }

    /// What a marker of this kind must share with a cell to hide it: the family, and maybe the qualifier and the time.
    fn scope(&self, kind: i64) -> (&[u8], Option<&[u8]>, Option<i64>) {
        let qualifier = matches!(kind, DELETE | DELETE_COLUMN).then_some(self.qualifier);
        (self.family, qualifier, matches!(kind, DELETE | DELETE_FAMILY_VERSION).then_some(self.millis))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row<'a> {
    pub key: &'a [u8],
    pub cells: Vec<Cell<'a>>,
}

impl<'a> Row<'a> {
    /// HBase's order: by family, then qualifier, newest first.
    pub fn sort(&mut self) {
        self.cells.sort_by(|a, b| (a.family, a.qualifier, b.millis).cmp(&(b.family, b.qualifier, a.millis)));
    }

    /// The cells that the row's own delete markers do not hide.
    pub fn into_visible_cells(mut self) -> Vec<Cell<'a>> {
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
        let start = out.len();
        self.cells.iter().for_each(|cell| protobuf::write(&[(CELLS_FIELD, Message(&cell.fields(self.key)))], out));
        protobuf::write(&TRAILER, out);
        // To move the message behind its length is quicker than to work that out first.
        let length = out.len() - start;
        prost::encoding::encode_varint(length as u64, out);
        out[start..].rotate_left(length);
    }

    pub(super) fn decode(key: &'a [u8], mut message: &'a [u8]) -> anyhow::Result<Row<'a>> {
        let length = prost::decode_length_delimiter(&mut message)?;
        ensure!(length == message.len(), "a row is not an HBase Result in the form of HBase 0.96 and later");
        let mut cells = Vec::with_capacity(8);
        while let Some(field) = protobuf::take(&mut message)? {
            match field {
                (CELLS_FIELD, Bytes(cell)) => cells.push(Cell::decode(key, cell)?),
                (CELLS_FIELD, _) => bail!("a cell is not a message"),
                _ => {}
            }
            ensure!(cells.len() <= MAX_CELLS, "a row has more than {MAX_CELLS} cells");
        }
        Ok(Row { key, cells })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cell(kind: i64, family: &'static str, qualifier: &'static str, millis: i64) -> Cell<'static> {
        Cell { kind, family: family.as_bytes(), qualifier: qualifier.as_bytes(), millis, ..Cell::default() }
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
            let left: Vec<_> = left.iter().map(|&index| puts[index]).collect();
            assert_eq!(Row { cells, ..Row::default() }.into_visible_cells(), left, "{kind}");
        }
    }

    #[test]
    fn a_row_may_have_very_many_markers() {
        let cells = (0..200_000).map(|millis| cell(if millis % 2 == 0 { PUT } else { DELETE }, "f", "a", millis));
        assert_eq!(Row { cells: cells.collect(), ..Row::default() }.into_visible_cells().len(), 100_000);
    }
}
