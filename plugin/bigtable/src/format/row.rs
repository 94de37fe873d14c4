//! A row as HBase's `Result` message, which is the value of each record.

use anyhow::{bail, ensure};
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

    fn hides(&self, put: &Cell) -> bool {
        self.family == put.family
            && match self.kind {
                DELETE => self.qualifier == put.qualifier && self.millis == put.millis,
                DELETE_COLUMN => self.qualifier == put.qualifier && self.millis >= put.millis,
                DELETE_FAMILY_VERSION => self.millis == put.millis,
                _ => self.millis >= put.millis,
            }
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
        self.cells.retain(|put| !markers.iter().any(|marker| marker.hides(put)));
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
            match cell.kind {
                PUT | DELETE | DELETE_FAMILY_VERSION | DELETE_COLUMN | DELETE_FAMILY => cells.push(cell),
                kind => bail!("a cell has the unknown type {kind}"),
            }
            ensure!(cells.len() <= MOST_CELLS, "a row has more than {MOST_CELLS} cells");
        }
        Ok(Row { key, cells })
    }
}
