//! Cuts text into rows and fields. `csv-core` reads quoted fields; it forgives any quoting, so that a stray quote would
//! swallow the rows after it, and this module checks its result against the bytes that it took.

use csv_core::{ReadFieldResult, ReaderBuilder};
use memchr::{memchr_iter, memchr3};

use super::batch::{Batch, Extent, Field};
use super::{MAX_COLUMNS, MAX_ROW_BYTES};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Dialect {
    pub delimiter: u8,
    /// A space follows each delimiter, and belongs to it.
    pub spaced: bool,
    pub backslash_escapes: bool,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Limit {
    #[error("the row is longer than the limit of {} MiB; is a closing quote missing?", MAX_ROW_BYTES >> 20)]
    RowBytes,
    #[error("the row has more than the limit of {MAX_COLUMNS} fields")]
    Columns,
}

pub(super) struct Taken {
    pub bytes: usize,
    pub lines: u64,
}

pub(super) struct Splitter {
    dialect: Dialect,
    parser: csv_core::Reader,
    piece: Box<[u8]>,
}

impl Splitter {
    pub fn new(dialect: Dialect) -> Splitter {
        let escape = dialect.backslash_escapes.then_some(b'\\');
        let parser = ReaderBuilder::new().delimiter(dialect.delimiter).escape(escape).build();
        Splitter { dialect, parser, piece: vec![0; 8192].into() }
    }

    /// Adds the first row of `input` to the batch, unless it is blank. `None` asks for more input.
    pub fn split(&mut self, input: &[u8], at_end: bool, line: u64, batch: &mut Batch) -> Result<Option<Taken>, Limit> {
        let Dialect { delimiter, spaced, .. } = self.dialect;
        let (first_field, first_unquoted) = (batch.fields.len(), batch.unquoted.len());
        let (mut end, mut badly_quoted) = (0, false);
        loop {
            let (start, quoted) = (end, input.get(end) == Some(&b'"'));
            let range = if quoted {
                let value_start = batch.unquoted.len();
                end += self.unquote(&input[start..], &mut batch.unquoted);
                badly_quoted |= !self.is_quoted_form(&input[start..end], &batch.unquoted[value_start..]);
                value_start - first_unquoted..batch.unquoted.len() - first_unquoted
            } else {
                end = memchr3(delimiter, b'\n', b'\r', &input[start..]).map_or(input.len(), |length| start + length);
                start..end
            };
            batch.fields.push(Field { range, quoted });
            if input.get(end) != Some(&delimiter) {
                break;
            }
            if batch.fields.len() - first_field == MAX_COLUMNS {
                return Err(Limit::Columns);
            }
            end += 1 + usize::from(spaced && input.get(end + 1) == Some(&b' '));
        }
        if end > MAX_ROW_BYTES {
            return Err(Limit::RowBytes);
        }

        let (row, rest) = input.split_at(end);
        let line_end = match rest {
            [] | [b'\r'] if !at_end => None,
            [b'\r', b'\n', ..] => Some(2),
            _ => Some(rest.len().min(1)),
        };
        if line_end.is_none() || row.iter().all(|&byte| byte == delimiter || byte.is_ascii_whitespace()) {
            batch.fields.truncate(first_field);
            batch.unquoted.truncate(first_unquoted);
        } else {
            batch.rows.push(Extent {
                line,
                raw: batch.raw.len()..batch.raw.len() + row.len(),
                unquoted: first_unquoted..batch.unquoted.len(),
                fields: first_field..batch.fields.len(),
                badly_quoted,
            });
            batch.raw.extend_from_slice(row);
        }
        let lines = 1 + count_line_ends(&batch.unquoted[first_unquoted..]);
        Ok(line_end.map(|line_end| Taken { bytes: end + line_end, lines }))
    }

    /// Appends the value of the quoted field that starts `input`, and returns the field's length.
    fn unquote(&mut self, input: &[u8], value: &mut Vec<u8>) -> usize {
        self.parser.reset();
        let mut taken = 0;
        while taken < input.len() {
            let (result, read, written) = self.parser.read_field(&input[taken..], &mut self.piece);
            value.extend_from_slice(&self.piece[..written]);
            taken += read;
            if let ReadFieldResult::Field { .. } = result {
                return taken - 1;
            }
        }
        taken
    }

    fn is_quoted_form(&self, field: &[u8], value: &[u8]) -> bool {
        let Some(mut inner) = field[1..].strip_suffix(b"\"") else { return false };
        if inner.len() == value.len() {
            return inner == value && memchr::memchr(b'"', value).is_none();
        }
        let escapes = self.dialect.backslash_escapes;
        let all_match = value.iter().all(|&byte| {
            let is_escaped = byte == b'"' || (escapes && byte == b'\\');
            let has_escape = !is_escaped || inner.split_off_first().is_some_and(|&escape| b"\"\\".contains(&escape));
            has_escape && inner.split_off_first() == Some(&byte)
        });
        all_match && inner.is_empty()
    }
}

fn count_line_ends(text: &[u8]) -> u64 {
    if text.is_empty() {
        return 0;
    }
    let lone_returns = memchr_iter(b'\r', text).filter(|&at| text.get(at + 1) != Some(&b'\n'));
    (memchr_iter(b'\n', text).count() + lone_returns.count()) as u64
}
