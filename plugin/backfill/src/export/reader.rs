//! Reads keys back from the export files that we wrote. Nothing is guessed or repaired: null is null, and empty is empty.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use csv_input::tokenizer::{Field, Tokenizer, unescape};

use super::dialect::add_to_checksum;
use super::{Dialect, ExportFile, Format};
use crate::table::{Keys, Table};

const CHUNK_BYTES: usize = 256 << 10;
const PAGE_BYTES: usize = 1 << 20;

pub struct Reader {
    name: String,
    source: Box<dyn Read + Send>,
    dialect: Dialect,
    tokenizer: Tokenizer,
    table: Arc<Table>,
    /// The text that has been read. The current line begins at `line_start`, and the next at `next_start`.
    buffer: Vec<u8>,
    line_start: usize,
    next_start: usize,
    fields: Vec<Field>,
    /// How many keys have been read.
    position: u64,
}

/// Whether the part of a file that the journal describes gives exactly the keys that were written to it.
pub fn reads_back(path: &Path, file: &ExportFile, format: &Format, table: Arc<Table>) -> bool {
    let compare = || {
        let (mut reader, mut checksum) = (Reader::open_start(path, file.bytes, format, table)?, 0);
        while let keys = reader.read(u64::MAX)?
            && !keys.is_empty()
        {
            checksum = keys.iter().fold(checksum, add_to_checksum);
        }
        anyhow::Ok(reader.position == file.rows && file.keys_checksum.is_none_or(|written| written == checksum))
    };
    compare().unwrap_or(false)
}

impl Reader {
    pub fn open(path: &Path, format: &Format, table: Arc<Table>) -> anyhow::Result<Reader> {
        Reader::open_start(path, u64::MAX, format, table)
    }

    /// Reads only the first `bytes` of the file as stored.
    fn open_start(path: &Path, bytes: u64, format: &Format, table: Arc<Table>) -> anyhow::Result<Reader> {
        let source = File::open(path).and_then(|file| format.compression.decompress(Box::new(file.take(bytes))));
        let source = format.encoding.decode(source.with_context(|| format!("cannot read {}", path.display()))?);
        Reader::new(path.display().to_string(), source, format.dialect.clone(), table)
    }

    pub fn new(
        name: String,
        source: Box<dyn Read + Send>,
        dialect: Dialect,
        table: Arc<Table>,
    ) -> anyhow::Result<Reader> {
        let (tokenizer, buffer, fields) = (dialect.tokenizer(), Vec::new(), Vec::new());
        let mut reader = Reader {
            name,
            source,
            dialect,
            tokenizer,
            table,
            buffer,
            line_start: 0,
            next_start: 0,
            fields,
            position: 0,
        };
        if reader.dialect.header {
            reader.check_header().with_context(|| format!("cannot read {}", reader.name))?;
        }
        Ok(reader)
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// Reads up to `max_keys` keys. It returns fewer if they are long, and none at the end of the file.
    pub fn read(&mut self, max_keys: u64) -> anyhow::Result<Keys> {
        let (mut keys, mut text, mut value) = (Keys::default(), Vec::new(), Vec::new());
        while (keys.len() as u64) < max_keys && keys.byte_len() < PAGE_BYTES {
            let push = |reader: &Reader| reader.push_key(&mut keys, &mut text, &mut value);
            let read = self.next_line().and_then(|found| found.then_some(&*self).map(push).transpose());
            if read.with_context(|| format!("cannot read row {} of {}", self.position + 1, self.name))?.is_none() {
                break;
            }
            self.position += 1;
        }
        Ok(keys)
    }

    fn check_header(&mut self) -> anyhow::Result<()> {
        ensure!(self.next_line()?, "it is empty");
        let names: Vec<_> = self.table.column_names().collect();
        let is_ours = self.buffer[self.line_start..self.next_start] == self.dialect.header_line(&self.table);
        ensure!(is_ours, "its header is not the table's key, {}", names.join(", "));
        Ok(())
    }

    /// `unescaped` and `value` are scratch space.
    fn push_key(&self, keys: &mut Keys, unescaped: &mut Vec<u8>, value: &mut Vec<u8>) -> anyhow::Result<()> {
        let Reader { dialect, table, fields, .. } = self;
        ensure!(fields.len() == table.columns.len(), "it has {} fields, not {}", fields.len(), table.columns.len());
        for (column, field) in table.columns.iter().zip(fields) {
            let mut text = &self.buffer[self.line_start..][field.range.clone()];
            if field.has_escapes {
                unescaped.clear();
                unescape(text, dialect.quote, dialect.escape, unescaped).context("it has an unknown escape")?;
                text = unescaped;
            } else if !field.quoted && text == dialect.null.as_bytes() {
                keys.push_cell(None);
                continue;
            } else if !field.quoted && dialect.empty.as_ref().is_some_and(|empty| text == empty.as_bytes()) {
                text = &[];
            }
            value.clear();
            dialect.read_value(column.kind, text, value).with_context(|| format!("column {}", column.name))?;
            keys.push_cell(Some(value));
        }
        keys.end_key();
        Ok(())
    }

    /// Splits the next line into `fields`. Returns false at the end of the file.
    fn next_line(&mut self) -> anyhow::Result<bool> {
        self.fields.clear();
        let mut at_end = false;
        loop {
            let unread = &self.buffer[self.next_start..];
            if at_end && unread.is_empty() {
                return Ok(false);
            }
            if let Some(shape) = self.tokenizer.split(unread, at_end, &mut self.fields)? {
                ensure!(shape.line_end > 0, "the file ends in the middle of it, so it was cut");
                ensure!(!shape.badly_quoted, "text follows a closing quote");
                (self.line_start, self.next_start) = (self.next_start, self.next_start + shape.length + shape.line_end);
                return Ok(true);
            }
            self.buffer.drain(..std::mem::take(&mut self.next_start));
            let more = CHUNK_BYTES.max(self.buffer.len()) as u64;
            at_end = self.source.by_ref().take(more).read_to_end(&mut self.buffer)? == 0;
        }
    }
}
