//! Cuts CSV text into rows and fields, without copying it.
//!
//! The `csv` crate cannot do this job. It does not tell `""` from an empty field, takes only one byte as a delimiter,
//! and forgives a stray quote, which then swallows the rows after it.

use std::ops::Range;

use memchr::{memchr2, memchr3};

/// The longest row, and so the longest field. It is also the largest write that Cassandra takes by default.
pub const MAX_ROW_BYTES: usize = 16 << 20;
pub const MAX_COLUMNS: usize = 10_000;

#[derive(Clone, Debug)]
pub struct Tokenizer {
    /// One or more bytes.
    pub delimiter: Vec<u8>,
    /// Whether a space after a delimiter belongs to the delimiter.
    pub spaced: bool,
    pub quote: u8,
    /// Inside quotes, the byte after this one never ends the field. In RFC 4180 it is the quote itself.
    pub escape: u8,
    /// One or more bytes. `None` stands for LF, CRLF and CR alike.
    pub newline: Option<Vec<u8>>,
}

#[derive(Clone, Debug)]
pub struct Field {
    /// Where the text lies in its row, without the quotes around it and with its escapes.
    pub range: Range<usize>,
    pub quoted: bool,
    /// Whether there is an escape or a doubled quote inside the quotes.
    pub has_escapes: bool,
}

/// What [`Tokenizer::split`] found of a row, besides its fields.
pub struct RowShape {
    /// The row's length without its line end.
    pub length: usize,
    /// The length of the line end, which is zero if the input ended first.
    pub line_end: usize,
    pub has_quotes: bool,
    /// Whether a quoted field is not closed, or has text after its closing quote.
    pub badly_quoted: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Limit {
    #[error("the row is longer than the limit of {} MiB; is a closing quote missing?", MAX_ROW_BYTES >> 20)]
    RowBytes,
    #[error("the row has more than the limit of {MAX_COLUMNS} fields")]
    Columns,
}

impl Default for Tokenizer {
    fn default() -> Tokenizer {
        Tokenizer { delimiter: vec![b','], spaced: false, quote: b'"', escape: b'"', newline: None }
    }
}

impl Tokenizer {
    /// Appends the fields of the first row of `input`. Returns `None`, and appends nothing, if it needs more input.
    #[inline]
    pub fn split(&self, input: &[u8], at_end: bool, fields: &mut Vec<Field>) -> Result<Option<RowShape>, Limit> {
        let first_field = fields.len();
        let (mut end, mut has_quotes, mut badly_quoted) = (0, false, false);
        loop {
            if input.get(end) == Some(&self.quote) {
                let field = self.quoted_field(input, end + 1);
                let after_quote = field.range.end + 1;
                end = self.field_end(input, after_quote.min(input.len()));
                has_quotes = true;
                badly_quoted |= end != after_quote;
                fields.push(field);
            } else {
                let range = end..self.field_end(input, end);
                end = range.end;
                fields.push(Field { range, quoted: false, has_escapes: false });
            }
            if !self.is_at_delimiter(&input[end..]) {
                break;
            }
            if fields.len() - first_field == MAX_COLUMNS {
                return Err(Limit::Columns);
            }
            end += self.delimiter.len();
            end += usize::from(self.spaced && input.get(end) == Some(&b' '));
        }
        if end > MAX_ROW_BYTES {
            return Err(Limit::RowBytes);
        }
        let line_end = match (&input[end..], &self.newline) {
            ([], _) | ([b'\r'], None) if !at_end => {
                fields.truncate(first_field);
                return Ok(None);
            }
            ([], _) => 0,
            (_, Some(newline)) => newline.len(),
            ([b'\r', b'\n', ..], None) => 2,
            _ => 1,
        };
        Ok(Some(RowShape { length: end, line_end, has_quotes, badly_quoted }))
    }

    /// The field whose text begins at `start`. It runs to the end of the input if it has no closing quote.
    #[inline]
    fn quoted_field(&self, input: &[u8], start: usize) -> Field {
        let (mut at, mut has_escapes) = (start, false);
        while let Some(found) = input.get(at..).and_then(|rest| memchr2(self.quote, self.escape, rest)) {
            at += found;
            if input[at] == self.quote && input.get(at + 1) != Some(&self.quote) {
                return Field { range: start..at, quoted: true, has_escapes };
            }
            (at, has_escapes) = (at + 2, true);
        }
        Field { range: start..input.len(), quoted: true, has_escapes }
    }

    /// The offset of the next delimiter or line end, or else the length of the input.
    #[inline(always)]
    fn field_end(&self, input: &[u8], mut at: usize) -> usize {
        let [one, other] = self.newline.as_ref().map_or(*b"\n\r", |newline| [newline[0]; 2]);
        while let Some(found) = memchr3(self.delimiter[0], one, other, &input[at..]) {
            at += found;
            let is_whole = match &self.newline {
                _ if input[at] == self.delimiter[0] => self.is_at_delimiter(&input[at..]),
                Some(newline) => input[at..].starts_with(newline),
                None => true,
            };
            if is_whole {
                return at;
            }
            at += 1;
        }
        input.len()
    }

    #[inline]
    fn is_at_delimiter(&self, rest: &[u8]) -> bool {
        match &self.delimiter[..] {
            [byte] => rest.first() == Some(byte),
            several => rest.starts_with(several),
        }
    }
}

/// Appends a quoted field's value. Returns `None` unless every quote and every escape in it is escaped.
pub fn unescape(mut text: &[u8], quote: u8, escape: u8, value: &mut Vec<u8>) -> Option<()> {
    while let Some(at) = memchr2(quote, escape, text) {
        let escaped = *text.get(at + 1)?;
        if text[at] != escape || (escaped != quote && escaped != escape) {
            return None;
        }
        value.extend_from_slice(&text[..at]);
        value.push(escaped);
        text = &text[at + 2..];
    }
    value.extend_from_slice(text);
    Some(())
}
