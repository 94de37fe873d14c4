//! Reads keys back from an export file.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};

use super::{Dialect, Format};
use crate::table::{Keys, Table};

const CHUNK_BYTES: u64 = 256 << 10;
/// Cassandra limits a key's value to 64 KiB, so no real line comes near this.
const MAX_LINE_BYTES: usize = 16 << 20;
const PAGE_BYTES: usize = 1 << 20;

pub struct Reader {
    name: String,
    source: Box<dyn Read + Send>,
    dialect: Dialect,
    table: Arc<Table>,
    /// Text that was read; the part before `start` is used up.
    buffer: Vec<u8>,
    start: usize,
    line: Line,
    /// How many keys were read or skipped.
    position: u64,
}

/// The fields of one line, without quotes and escapes. `None` is null.
#[derive(Default)]
struct Line {
    text: Vec<u8>,
    fields: Vec<Option<Range<usize>>>,
}

impl Reader {
    pub fn open(path: &Path, format: &Format, table: Arc<Table>) -> anyhow::Result<Reader> {
        let source = File::open(path).and_then(|file| format.compression.unpack(file));
        let source = format.encoding.decode(source.with_context(|| format!("cannot read {}", path.display()))?);
        Reader::new(path.display().to_string(), source, format.dialect.clone(), table)
    }

    pub fn new(
        name: String,
        source: Box<dyn Read + Send>,
        dialect: Dialect,
        table: Arc<Table>,
    ) -> anyhow::Result<Reader> {
        let mut reader =
            Reader { name, source, dialect, table, buffer: Vec::new(), start: 0, line: Line::default(), position: 0 };
        if reader.dialect.header {
            reader.check_header().with_context(|| format!("cannot read {}", reader.name))?;
        }
        Ok(reader)
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// Reads up to `most` keys: fewer if they are long, none at the end of the file.
    pub fn read(&mut self, most: u64) -> anyhow::Result<Keys> {
        let (mut keys, mut value) = (Keys::default(), Vec::new());
        while (keys.len() as u64) < most && keys.byte_len() < PAGE_BYTES {
            let read =
                self.next_line().and_then(|found| found.then(|| self.push_key(&mut keys, &mut value)).transpose());
            if read.with_context(|| format!("cannot read row {} of {}", self.position + 1, self.name))?.is_none() {
                break;
            }
            self.position += 1;
        }
        Ok(keys)
    }

    fn check_header(&mut self) -> anyhow::Result<()> {
        ensure!(self.next_line()?, "it is empty");
        let Line { text, fields } = &self.line;
        let found: Vec<_> =
            fields.iter().map(|field| String::from_utf8_lossy(&text[field.clone().unwrap_or_default()])).collect();
        let wanted: Vec<_> = self.table.column_names().collect();
        // DSBulk writes a name that needs quotes in CQL with them.
        let names = found.iter().map(|name| name.trim_matches('"'));
        ensure!(names.eq(wanted.iter().copied()), "its header is not the table's key, {}", wanted.join(", "));
        Ok(())
    }

    fn push_key(&self, keys: &mut Keys, value: &mut Vec<u8>) -> anyhow::Result<()> {
        let (Line { text, fields }, table) = (&self.line, &self.table);
        ensure!(fields.len() == table.columns.len(), "it has {} fields, not {}", fields.len(), table.columns.len());
        // DSBulk writes a zero-length number as it writes null. Only a partition of static values has true nulls.
        let is_static = table.has_static_columns && fields[table.partition_columns..].iter().all(Option::is_none);
        for (index, (column, field)) in table.columns.iter().zip(fields).enumerate() {
            value.clear();
            if let Some(field) = field {
                let text = &text[field.clone()];
                self.dialect.read_value(column.kind, text, value).with_context(|| format!("column {}", column.name))?;
            }
            keys.push_cell(if is_static && index >= table.partition_columns { None } else { Some(value) });
        }
        keys.end_key();
        Ok(())
    }

    /// Moves to the next line that has fields. Returns false at the end of the file.
    fn next_line(&mut self) -> anyhow::Result<bool> {
        loop {
            if let Some(length) = self.line.split(&self.dialect, &self.buffer[self.start..])? {
                self.start += length;
                if self.line.fields.is_empty() {
                    continue;
                }
                return Ok(true);
            }
            self.buffer.drain(..std::mem::take(&mut self.start));
            let held = self.buffer.len();
            ensure!(held < MAX_LINE_BYTES, "the line is longer than {} MiB", MAX_LINE_BYTES >> 20);
            if self.source.by_ref().take(CHUNK_BYTES.max(held as u64)).read_to_end(&mut self.buffer)? == 0 {
                ensure!(held == 0, "the file ends in the middle of it, so it was cut");
                return Ok(false);
            }
        }
    }
}

impl Line {
    /// Splits the line at the start of `input` and returns its length, or `None` if `input` ends before the line does.
    fn split(&mut self, dialect: &Dialect, input: &[u8]) -> anyhow::Result<Option<usize>> {
        self.text.clear();
        self.fields.clear();
        let (delimiter, line_end) = (dialect.delimiter.as_bytes(), dialect.line_end());
        let after_line_end = |rest: &'_ [u8]| -> Option<usize> {
            let carriage_return = usize::from(dialect.newline.is_none() && rest.first() == Some(&b'\r'));
            rest[carriage_return..]
                .starts_with(line_end)
                .then_some(input.len() - rest.len() + carriage_return + line_end.len())
        };
        if input.first() == Some(&dialect.comment) || after_line_end(input).is_some() {
            return Ok((0..input.len()).find_map(|index| after_line_end(&input[index..])));
        }
        let may_end_field = |byte: u8| byte == delimiter[0] || byte == line_end[0] || byte == b'\r';
        let ends_field =
            |rest: &[u8]| may_end_field(rest[0]) && (rest.starts_with(delimiter) || after_line_end(rest).is_some());

        let mut rest = input;
        loop {
            let start = self.text.len();
            let is_quoted = rest.first() == Some(&dialect.quote);
            if is_quoted {
                let Some(length) = self.unquote(dialect, &rest[1..]) else { return Ok(None) };
                rest = &rest[1 + length..];
            }
            let Some(length) = (0..rest.len()).find(|&index| ends_field(&rest[index..])) else { return Ok(None) };
            let mut bare = &rest[..length];
            if dialect.trim_start {
                bare = &bare[bare.iter().take_while(|byte| **byte <= b' ').count()..];
            }
            if dialect.trim_end {
                bare = &bare[..bare.len() - bare.iter().rev().take_while(|byte| **byte <= b' ').count()];
            }
            if is_quoted && !bare.is_empty() {
                bail!("text follows a closing quote");
            }
            if dialect.empty.as_ref().is_none_or(|empty| bare != empty.as_bytes()) {
                self.text.extend_from_slice(bare);
            }
            self.fields.push((is_quoted || bare != dialect.null.as_bytes()).then_some(start..self.text.len()));
            rest = &rest[length..];
            match rest.strip_prefix(delimiter) {
                Some(next_field) => rest = next_field,
                None => return Ok(after_line_end(rest)),
            }
        }
    }

    /// Copies the text up to the closing quote, and returns how many bytes that took.
    fn unquote(&mut self, dialect: &Dialect, input: &[u8]) -> Option<usize> {
        let mut index = 0;
        loop {
            // A line end follows even the last quote, so a second byte is always due.
            let (byte, next) = (*input.get(index)?, *input.get(index + 1)?);
            if byte == dialect.escape && (next == dialect.quote || next == dialect.escape) {
                self.text.push(next);
                index += 2;
            } else if byte == dialect.quote {
                return Some(index + 1);
            } else {
                self.text.push(byte);
                index += 1;
            }
        }
    }
}
