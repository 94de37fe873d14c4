//! Puts rows together from the chunks of a ReadRows stream.

use anyhow::{Context, ensure};
use bigtable_data::google::bigtable::v2::read_rows_response::CellChunk;
use bigtable_data::google::bigtable::v2::read_rows_response::cell_chunk::RowStatus;
use bytes::Bytes;

use crate::format::row::{Cell, PUT, Row};

#[derive(Default)]
pub struct Merger {
    row: Row,
    /// The value so far of the row's last cell, while more of it is to come.
    split_value: Option<Vec<u8>>,
}

impl Merger {
    pub fn is_between_rows(&self) -> bool {
        self.row.cells.is_empty()
    }

    /// Returns the row that the chunk completes.
    pub fn add(&mut self, mut chunk: CellChunk) -> anyhow::Result<Option<Row>> {
        if chunk.row_status == Some(RowStatus::ResetRow(true)) {
            *self = Merger::default();
            return Ok(None);
        }
        if self.split_value.is_none() {
            self.begin_cell(&mut chunk)?;
        }
        let cell = self.row.cells.last_mut().expect("a cell was begun");
        if chunk.value_size > 0 {
            self.split_value.get_or_insert_default().extend_from_slice(&chunk.value);
        } else if let Some(mut value) = self.split_value.take() {
            value.extend_from_slice(&chunk.value);
            cell.value = value.into();
        } else {
            cell.value = chunk.value;
        }
        if chunk.row_status != Some(RowStatus::CommitRow(true)) {
            return Ok(None);
        }
        ensure!(self.split_value.is_none(), "a row ends inside a cell");
        let next = Row { key: Bytes::new(), cells: Vec::with_capacity(self.row.cells.len().min(64)) };
        let mut row = std::mem::replace(&mut self.row, next);
        row.sort();
        Ok(Some(row))
    }

    /// A chunk leaves out whatever it shares with the cell before.
    fn begin_cell(&mut self, chunk: &mut CellChunk) -> anyhow::Result<()> {
        let last = self.row.cells.last();
        if last.is_none() {
            ensure!(!chunk.row_key.is_empty(), "a row has no key");
            self.row.key = chunk.row_key.clone();
        }
        let row = self.row.key.clone();
        ensure!(chunk.row_key.is_empty() || chunk.row_key == row, "a row begins inside another");
        let micros = chunk.timestamp_micros;
        ensure!(micros % 1000 == 0, "the row {row:?} has a timestamp finer than the milliseconds that the files hold");
        let family = chunk.family_name.take().map(Bytes::from).or_else(|| last.map(|cell| cell.family.clone()));
        let qualifier = chunk.qualifier.take().map(Bytes::from).or_else(|| last.map(|cell| cell.qualifier.clone()));
        let (family, qualifier) = family.zip(qualifier).context("a cell has no column")?;
        self.row.cells.push(Cell { row, family, qualifier, millis: micros / 1000, kind: PUT, ..Cell::default() });
        Ok(())
    }
}
