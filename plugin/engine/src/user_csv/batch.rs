//! Rows in flat buffers, so that one thread can read them and another use them without an allocation a row.

use std::ops::Range;
use std::sync::Arc;

use super::Layout;

#[derive(Default)]
pub struct Batch {
    layout: Arc<Layout>,
    /// The rows as written, without their line ends.
    pub(super) raw: Vec<u8>,
    /// The values of the quoted fields.
    pub(super) unquoted: Vec<u8>,
    pub(super) fields: Vec<Field>,
    pub(super) rows: Vec<Extent>,
}

/// Where a value lies in its row's part of `raw` or, if quoted, of `unquoted`.
pub(super) struct Field {
    pub range: Range<usize>,
    pub quoted: bool,
}

pub(super) struct Extent {
    pub line: u64,
    pub raw: Range<usize>,
    pub unquoted: Range<usize>,
    pub fields: Range<usize>,
    pub badly_quoted: bool,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.rows.iter().map(|extent| Row { batch: self, extent })
    }

    pub(super) fn reset(&mut self, layout: &Arc<Layout>) {
        self.layout = Arc::clone(layout);
        self.raw.clear();
        self.unquoted.clear();
        self.fields.clear();
        self.rows.clear();
    }
}

/// Why a row cannot be cut into its columns. The rows after it can still be read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the row has {found} fields, not {expected}; a value that holds the separator needs quotes around it")]
    FieldCount { found: usize, expected: usize },
    #[error("a quoted value is not closed, or has a quote inside that is not escaped (\"\" is one quote)")]
    Quoting,
    #[error("the row is not valid UTF-8; the file has another encoding")]
    NotUtf8,
    #[error("the row is not valid {0}, or holds U+FFFD; check the encoding, or save the file as UTF-8")]
    Encoding(&'static str),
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
        let layout = &*self.batch.layout;
        let fields = &self.batch.fields[self.extent.fields.clone()];
        if self.extent.badly_quoted {
            return Err(Malformed::Quoting);
        }
        if fields.len() != layout.width {
            return Err(Malformed::FieldCount { found: fields.len(), expected: layout.width });
        }
        // With one column, the header's word may well be a value.
        if layout.width > 1 && self.raw() == layout.header {
            return Err(Malformed::RepeatedHeader);
        }
        let text = |bytes| simdutf8::basic::from_utf8(bytes).map_err(|_| Malformed::NotUtf8);
        let (raw, unquoted) = (text(self.raw())?, text(self.unquoted())?);
        if let Some(encoding) = layout.encoding.filter(|_| raw.contains(char::REPLACEMENT_CHARACTER)) {
            return Err(Malformed::Encoding(encoding.name()));
        }
        Ok(Fields { raw, unquoted, fields, positions: &layout.positions })
    }

    fn unquoted(self) -> &'a [u8] {
        &self.batch.unquoted[self.extent.unquoted.clone()]
    }

    /// Every field, however many there are and whatever their bytes.
    pub(super) fn lossy_fields(self) -> Vec<String> {
        let bytes = |field: &Field| &if field.quoted { self.unquoted() } else { self.raw() }[field.range.clone()];
        let fields = &self.batch.fields[self.extent.fields.clone()];
        fields.iter().map(|field| String::from_utf8_lossy(bytes(field)).into_owned()).collect()
    }
}

#[derive(Clone, Copy)]
pub struct Fields<'a> {
    raw: &'a str,
    unquoted: &'a str,
    fields: &'a [Field],
    positions: &'a [Option<usize>],
}

impl<'a> Fields<'a> {
    /// The value of the wanted column with this index; empty if the file lacks the column.
    #[inline]
    pub fn get(&self, wanted: usize) -> &'a str {
        let Some(field) = self.positions[wanted].map(|position| &self.fields[position]) else { return "" };
        let text = if field.quoted { self.unquoted } else { self.raw };
        &text[field.range.clone()]
    }

    pub fn is_quoted(&self, wanted: usize) -> bool {
        self.positions[wanted].is_some_and(|position| self.fields[position].quoted)
    }
}
