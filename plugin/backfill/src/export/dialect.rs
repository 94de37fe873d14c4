//! The CSV dialect of DSBulk, and how keys are written in it.
//!
//! It is not RFC 4180: quotes are escaped with a backslash, and `""` is the empty value while a bare empty field is null.

use std::ops::Range;

use anyhow::ensure;
use cql::Scalar;
use csv_input::tokenizer::Tokenizer;
use serde::{Deserialize, Serialize};

use crate::table::{Key, KeyColumn, Keys, Table};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dialect {
    pub header: bool,
    pub delimiter: String,
    pub quote: u8,
    pub escape: u8,
    /// DSBulk skips a line that begins with this, so such a line's first value is quoted.
    pub comment: u8,
    /// `None` writes a line feed.
    pub newline: Option<String>,
    pub null: String,
    /// What stands for the empty value, in place of two quotes.
    pub empty: Option<String>,
    /// DSBulk then drops spaces outside quotes, so values that have some are quoted.
    pub trim_start: bool,
    pub trim_end: bool,
    pub hex_blobs: bool,
    /// The words for true and false, in place of 1 and 0.
    pub booleans: Option<(String, String)>,
}

impl Default for Dialect {
    fn default() -> Dialect {
        Dialect {
            header: true,
            delimiter: ",".into(),
            quote: b'"',
            escape: b'\\',
            comment: 0,
            newline: None,
            null: String::new(),
            empty: None,
            trim_start: false,
            trim_end: false,
            hex_blobs: false,
            booleans: None,
        }
    }
}

/// The text of a page of keys.
#[derive(Default)]
pub struct Lines {
    pub text: Vec<u8>,
    pub ends: Vec<LineEnd>,
}

#[derive(Clone, Copy, Default)]
pub struct LineEnd {
    pub offset: usize,
    /// The checksum of the page's keys up to and including this line's. See [`add_to_checksum`].
    pub keys_checksum: u64,
}

/// The checksum of keys is the sum of their hashes, so that of any run of a page's keys is a difference of two sums.
#[inline]
pub fn add_to_checksum(checksum: u64, key: Key<'_>) -> u64 {
    checksum.wrapping_add(xxhash_rust::xxh3::xxh3_64(key.0))
}

impl Dialect {
    pub fn line_end(&self) -> &[u8] {
        self.newline.as_deref().unwrap_or("\n").as_bytes()
    }

    pub(super) fn tokenizer(&self) -> Tokenizer {
        Tokenizer {
            delimiter: self.delimiter.clone().into(),
            spaced: false,
            quote: self.quote,
            escape: self.escape,
            newline: self.newline.clone().map(Vec::from),
        }
    }

    /// Refuses settings under which a key could be read back as another.
    pub fn check(&self) -> anyhow::Result<()> {
        let (delimiter, line_end) = (self.delimiter.as_bytes(), self.line_end());
        let marks = [self.quote, self.escape, self.comment];
        ensure!(!delimiter.is_empty() && !line_end.is_empty(), "the delimiter and the newline must not be empty");
        ensure!(
            delimiter.iter().all(|byte| !marks.contains(byte) && !line_end.contains(byte) && !b"\r\n".contains(byte))
                && line_end.iter().all(|byte| !marks.contains(byte))
                && self.quote != self.comment
                && self.quote > b' ',
            "the delimiter, newline, quote, escape and comment must not share a character"
        );
        let special = self.special_bytes();
        for word in [Some(&self.null), self.empty.as_ref()].into_iter().flatten() {
            let is_plain = word.bytes().all(|byte| !special[usize::from(byte)] && byte != self.comment && byte > b' ');
            ensure!(is_plain, "the text for null or empty, {word:?}, must hold no space, delimiter, quote or comment");
        }
        ensure!(
            self.empty.as_ref().is_none_or(|empty| *empty != self.null && !empty.is_empty()),
            "null and empty need different texts"
        );
        let distinct = |(yes, no): &(String, String)| {
            yes != no && [yes, no].iter().all(|word| !word.is_empty() && !word.starts_with("0x"))
        };
        ensure!(self.booleans.as_ref().is_none_or(distinct), "true and false need different texts");
        Ok(())
    }

    /// The header line, or nothing if the dialect has none.
    pub fn header_line(&self, table: &Table) -> Vec<u8> {
        let mut line = LineWriter::new(self);
        if self.header {
            table.column_names().for_each(|name| line.field(Scalar::Text, Some(name.as_bytes())));
            line.end();
        }
        line.lines.text
    }

    pub fn lines(&self, table: &Table, keys: &Keys) -> Lines {
        let mut line = LineWriter::new(self);
        line.lines = Lines { text: Vec::with_capacity(keys.byte_len() * 2), ends: Vec::with_capacity(keys.len()) };
        let (partition_columns, clustering_columns) = table.columns.split_at(table.partition_columns);
        // Rows of one partition follow each other, and share the start of their line.
        let mut keys_checksum = 0;
        let mut last: Option<(Key<'_>, Range<usize>)> = None;
        for key in keys.iter() {
            let partition = match &last {
                Some((partition, text)) if key.0.starts_with(partition.0) => {
                    line.lines.text.extend_from_within(text.clone());
                    line.at_line_start = false;
                    *partition
                }
                _ => {
                    let (partition, start) = (key.prefix(partition_columns.len()), line.lines.text.len());
                    line.cells(partition_columns, partition);
                    last.insert((partition, start..line.lines.text.len())).0
                }
            };
            line.cells(clustering_columns, Key(&key.0[partition.0.len()..]));
            line.end();
            keys_checksum = add_to_checksum(keys_checksum, key);
            line.lines.ends.push(LineEnd { offset: line.lines.text.len(), keys_checksum });
        }
        line.lines
    }

    pub(super) fn write_value(&self, kind: Scalar, value: &[u8], out: &mut Vec<u8>) {
        match (kind, value, &self.booleans) {
            (Scalar::Boolean, [1], Some((word, _))) | (Scalar::Boolean, [0], Some((_, word))) => {
                out.extend(word.bytes())
            }
            (Scalar::Blob, [_, ..], _) if self.hex_blobs => out.extend(format!("0x{}", hex::encode(value)).bytes()),
            _ => cql::text::write(kind, value, out),
        }
    }

    pub(super) fn read_value(&self, kind: Scalar, text: &[u8], out: &mut Vec<u8>) -> anyhow::Result<()> {
        match (kind, text, &self.booleans) {
            (Scalar::Boolean, _, Some((yes, no))) if text == yes.as_bytes() || text == no.as_bytes() => {
                out.push((text == yes.as_bytes()).into());
            }
            (Scalar::Blob, [b'0', b'x', digits @ ..], _) if self.hex_blobs => out.extend(hex::decode(digits)?),
            _ => cql::text::read(kind, text, out)?,
        }
        Ok(())
    }

    fn special_bytes(&self) -> [bool; 256] {
        let mut special = [false; 256];
        for &byte in [self.delimiter.as_bytes(), self.line_end(), &[self.quote, b'\r', b'\n']].into_iter().flatten() {
            special[usize::from(byte)] = true;
        }
        special
    }
}

struct LineWriter<'a> {
    dialect: &'a Dialect,
    special: [bool; 256],
    /// In the default dialect only text, and an empty value, can need quotes.
    is_default: bool,
    lines: Lines,
    at_line_start: bool,
    unquoted: Vec<u8>,
}

impl<'a> LineWriter<'a> {
    fn new(dialect: &'a Dialect) -> LineWriter<'a> {
        let (special, is_default) = (dialect.special_bytes(), *dialect == Dialect::default());
        LineWriter { dialect, special, is_default, lines: Lines::default(), at_line_start: true, unquoted: Vec::new() }
    }

    fn cells(&mut self, columns: &[KeyColumn], cells: Key<'_>) {
        columns.iter().zip(cells.cells()).for_each(|(column, cell)| self.field(column.kind, cell));
    }

    fn end(&mut self) {
        self.lines.text.extend_from_slice(self.dialect.line_end());
        self.at_line_start = true;
    }

    fn field(&mut self, kind: Scalar, cell: Option<&[u8]>) {
        let (dialect, out) = (self.dialect, &mut self.lines.text);
        let first = std::mem::take(&mut self.at_line_start);
        if !first {
            out.extend_from_slice(dialect.delimiter.as_bytes());
        }
        let start = out.len();
        match (cell, &dialect.empty) {
            (None, _) => return out.extend_from_slice(dialect.null.as_bytes()),
            (Some([]), Some(empty)) => return out.extend_from_slice(empty.as_bytes()),
            (Some([]), None) => return out.extend_from_slice(&[dialect.quote; 2]),
            (Some(value), _) => dialect.write_value(kind, value, out),
        }
        if self.is_default && !matches!(kind, Scalar::Text | Scalar::Ascii) {
            return;
        }
        let text = &out[start..];
        let needs_quotes = text.iter().fold(false, |found, byte| found | self.special[usize::from(*byte)])
            || (first && text[0] == dialect.comment)
            || (dialect.trim_start && text[0] <= b' ')
            || (dialect.trim_end && text[text.len() - 1] <= b' ')
            || text == dialect.null.as_bytes()
            || dialect.empty.as_ref().is_some_and(|empty| text == empty.as_bytes());
        if needs_quotes {
            self.unquoted.clear();
            self.unquoted.extend(out.drain(start..));
            out.push(dialect.quote);
            for &byte in &self.unquoted {
                if byte == dialect.quote || byte == dialect.escape {
                    out.push(dialect.escape);
                }
                out.push(byte);
            }
            out.push(dialect.quote);
        }
    }
}
