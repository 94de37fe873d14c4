//! Puts rows together from the chunks of a ReadRows stream.

use anyhow::ensure;
use bigtable_data::google::bigtable::v2::read_rows_response::CellChunk;
use bigtable_data::google::bigtable::v2::read_rows_response::cell_chunk::RowStatus;
use bytes::Bytes;

use crate::format::row::{Cell, PUT, Row};
use crate::keys::quoted;

/// A row as one chunk for each cell, of which there is at least one. A chunk leaves out what it shares with the one
/// before.
pub struct MergedRow(Vec<CellChunk>);

impl MergedRow {
    pub fn key(&self) -> &Bytes {
        &self.0[0].row_key
    }

    pub fn row(&self) -> Row<'_> {
        let mut cell = Cell::default();
        let cells = self.0.iter().map(|chunk| {
            let family = chunk.family_name.as_ref().map_or(cell.family, String::as_bytes);
            let qualifier = chunk.qualifier.as_deref().unwrap_or(cell.qualifier);
            cell = Cell { family, qualifier, millis: chunk.timestamp_micros / 1000, kind: PUT, value: &chunk.value };
            cell
        });
        let mut row = Row { key: self.key(), cells: cells.collect() };
        row.sort();
        row
    }
}

#[derive(Default)]
pub struct Merger {
    cells: Vec<CellChunk>,
    /// The value so far of the row's last cell, while more of it is to come.
    split_value: Option<Vec<u8>>,
}

impl Merger {
    pub fn is_between_rows(&self) -> bool {
        self.cells.is_empty()
    }

    /// Returns the row that the chunk completes.
    pub fn add(&mut self, chunk: CellChunk) -> anyhow::Result<Option<MergedRow>> {
        let (status, has_more) = (chunk.row_status, chunk.value_size > 0);
        if status == Some(RowStatus::ResetRow(true)) {
            *self = Merger::default();
            return Ok(None);
        }
        match &mut self.split_value {
            Some(value) => value.extend_from_slice(&chunk.value),
            None => {
                self.check_first_of_cell(&chunk)?;
                self.split_value = has_more.then(|| chunk.value.to_vec());
                self.cells.push(chunk);
            }
        }
        if let Some(value) = self.split_value.take_if(|_| !has_more) {
            self.cells.last_mut().expect("a cell was begun").value = value.into();
        }
        if status != Some(RowStatus::CommitRow(true)) {
            return Ok(None);
        }
        ensure!(!has_more, "a row ends inside a cell");
        let next = Vec::with_capacity(self.cells.len().min(64));
        Ok(Some(MergedRow(std::mem::replace(&mut self.cells, next))))
    }

    fn check_first_of_cell(&self, chunk: &CellChunk) -> anyhow::Result<()> {
        let first = self.cells.first().unwrap_or(chunk);
        ensure!(!first.row_key.is_empty(), "a row has no key");
        ensure!(first.family_name.is_some() && first.qualifier.is_some(), "a cell has no column");
        ensure!(chunk.row_key.is_empty() || chunk.row_key == first.row_key, "a row begins inside another");
        ensure!(
            chunk.timestamp_micros % 1000 == 0,
            "the row {} has a timestamp finer than the milliseconds that the files hold",
            quoted(&first.row_key)
        );
        Ok(())
    }
}
