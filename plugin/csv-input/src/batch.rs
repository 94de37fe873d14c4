//! Rows in flat buffers, so that one thread can read them and another use them without an allocation for each.

use std::ops::Range;
use std::sync::Arc;

use memchr::{memchr, memchr_iter};

use crate::backslashes::{self, Backslashes, Written};
use crate::layout::Layout;
use crate::tokenizer::{Field, Limit};

#[derive(Default)]
pub struct Batch {
    layout: Arc<Layout>,
    /// The rows as written, without their line ends.
    raw: Vec<u8>,
    fields: Vec<Field>,
    rows: Vec<Extent>,
}

/// Where one row lies in its batch.
struct Extent {
    line: u64,
    raw: Range<usize>,
    fields: Range<usize>,
    badly_quoted: bool,
}

/// A place in a file's text.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    pub offset: usize,
    pub line: u64,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The size of the rows as written.
    pub fn byte_len(&self) -> usize {
        self.raw.len()
    }

    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.rows_from(0)
    }

    pub fn rows_from(&self, first: usize) -> impl Iterator<Item = Row<'_>> {
        self.rows[first..].iter().map(|extent| Row { batch: self, extent })
    }

    pub(crate) fn reset(&mut self, layout: &Arc<Layout>) {
        self.layout = Arc::clone(layout);
        self.raw.clear();
        self.fields.clear();
        self.rows.clear();
    }

    /// Adds the row of `text` at `at`, unless it is blank, and moves `at` past it. Returns false if there is no whole row.
    #[inline]
    pub(crate) fn take_row(
        &mut self,
        layout: &Layout,
        text: &[u8],
        at_end: bool,
        at: &mut Position,
    ) -> Result<bool, Limit> {
        let (input, first_field) = (&text[at.offset..], self.fields.len());
        if input.is_empty() {
            return Ok(false);
        }
        let Some(shape) = layout.tokenizer.split(input, at_end, &mut self.fields)? else { return Ok(false) };
        let (row, fields) = (&input[..shape.length], &self.fields[first_field..]);
        let is_blank = !shape.has_quotes
            && (fields.iter().all(|field| field.range.is_empty())
                || (fields.len() == 1 && !layout.keeps_lines_of_spaces && row.trim_ascii().is_empty()));
        if is_blank {
            self.fields.truncate(first_field);
        } else {
            let (raw, fields) = (self.raw.len()..self.raw.len() + row.len(), first_field..self.fields.len());
            self.rows.push(Extent { line: at.line, raw, fields, badly_quoted: shape.badly_quoted });
            self.raw.extend_from_slice(row);
        }
        at.offset += shape.length + shape.line_end;
        at.line += 1 + if shape.has_quotes { count_line_ends(row) } else { 0 };
        Ok(true)
    }
}

pub(crate) fn count_line_ends(text: &[u8]) -> u64 {
    let lone_returns = memchr_iter(b'\r', text).filter(|&at| text.get(at + 1) != Some(&b'\n'));
    (memchr_iter(b'\n', text).count() + lone_returns.count()) as u64
}

/// Why a row cannot be cut into its columns. The rows after it can still be read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the row has {found} fields, not {expected}; a value that holds the separator needs quotes around it")]
    FieldCount { found: usize, expected: usize },
    #[error("a quoted value is not closed, or has a quote inside that is not escaped (\"\" is one quote)")]
    Quoting,
    #[error(
        "the row's quotes do not match, and it has \\\" as DSBulk and cqlsh write a quote; give --backslashes dsbulk, \
         cqlsh or cqlsh-old for a file from those tools"
    )]
    EscapedQuotes,
    #[error("the row is not valid UTF-8; name the file's encoding with --encoding")]
    NotUtf8,
    #[error("the row repeats the header; give the files one by one instead of joining them")]
    RepeatedHeader,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    batch: &'a Batch,
    extent: &'a Extent,
}

impl<'a> Row<'a> {
    /// The line on which the row starts, from 1.
    pub fn line(self) -> u64 {
        self.extent.line
    }

    /// `FILE, line N`, to begin a message with.
    pub fn place(self) -> String {
        format!("{}, line {}", self.batch.layout.name, self.line())
    }

    /// The row as written, without its line end.
    pub fn raw(self) -> &'a [u8] {
        &self.batch.raw[self.extent.raw.clone()]
    }

    #[inline]
    pub fn fields(self) -> Result<Fields<'a>, Malformed> {
        let (layout, fields) = (&*self.batch.layout, self.tokens());
        if !self.fits(layout) {
            return Err(self.why_it_does_not_fit(layout));
        }
        // With one column, the header's word may well be a value.
        if layout.width > 1 && self.raw() == layout.header {
            return Err(Malformed::RepeatedHeader);
        }
        let raw = simdutf8::basic::from_utf8(self.raw()).map_err(|_| Malformed::NotUtf8)?;
        let may_have_escapes = match layout.backslashes {
            [Backslashes::Plain] => false,
            [stated] if stated.is_cqlsh() => true,
            _ => memchr(b'\\', self.raw()).is_some(),
        };
        Ok(Fields { raw, fields, layout, may_have_escapes })
    }

    #[inline]
    pub(crate) fn fits(self, layout: &Layout) -> bool {
        !self.extent.badly_quoted && self.tokens().len() == layout.width
    }

    fn why_it_does_not_fit(self, layout: &Layout) -> Malformed {
        let has_escaped_quote = |field: &Field| field.quoted && self.raw()[field.range.clone()].ends_with(b"\\");
        if layout.tokenizer.escape == b'"' && self.tokens().iter().any(has_escaped_quote) {
            Malformed::EscapedQuotes
        } else if self.extent.badly_quoted {
            Malformed::Quoting
        } else {
            Malformed::FieldCount { found: self.tokens().len(), expected: layout.width }
        }
    }

    #[inline]
    pub(crate) fn tokens(self) -> &'a [Field] {
        &self.batch.fields[self.extent.fields.clone()]
    }
}

/// The fields of a row that has as many as its file's header.
#[derive(Clone, Copy)]
pub struct Fields<'a> {
    raw: &'a str,
    fields: &'a [Field],
    layout: &'a Layout,
    may_have_escapes: bool,
}

/// A field's value, and what its file says about its meaning.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cell<'a> {
    pub text: &'a str,
    pub quoted: bool,
    /// Whether the file's writer quotes values that need no quotes.
    pub quotes_freely: bool,
    /// Whether a blob here may be in Base64 although it begins with `0x`.
    pub may_be_base64: bool,
}

impl<'a> Cell<'a> {
    pub fn of(text: &'a str) -> Cell<'a> {
        Cell { text, ..Cell::default() }
    }
}

impl<'a> Fields<'a> {
    /// The wanted column with this index, as written. It is empty if the file lacks the column.
    pub fn written(&self, wanted: usize) -> &'a str {
        self.layout.positions[wanted].map_or("", |position| &self.raw[self.fields[position].range.clone()])
    }

    /// The value of the wanted column with this index. `scratch` holds the text if escapes had to be removed.
    #[inline]
    pub fn get<'b>(&self, wanted: usize, scratch: &'b mut Vec<u8>) -> Result<Cell<'b>, &'static str>
    where
        'a: 'b,
    {
        let layout = self.layout;
        let Some(position) = layout.positions[wanted] else { return Ok(Cell::default()) };
        let Field { ref range, quoted, has_escapes } = self.fields[position];
        let mut text = &self.raw[range.clone()];
        if has_escapes || (self.may_have_escapes && text.contains(['\\', '"'])) {
            let written = Written { text, quoted, delimiter: layout.tokenizer.delimiter[0] };
            backslashes::read(layout.backslashes, written, scratch)?;
            text = simdutf8::basic::from_utf8(scratch).expect("removing escapes leaves whole characters");
        }
        Ok(Cell { text, quoted, quotes_freely: layout.quotes_freely, may_be_base64: layout.may_be_base64[position] })
    }
}
