//! What a caller knows of a file, and what the file's first rows add to that.

use encoding_rs::Encoding;

use crate::backslashes::Backslashes;
use crate::tokenizer::Tokenizer;

/// What is known of a file before it is opened.
#[derive(Clone, Copy, Debug, Default)]
pub struct FileFormat {
    /// Comma, semicolon, tab or pipe is detected when this is `None`.
    pub delimiter: Option<u8>,
    pub header: Header,
    /// UTF-8 when this is `None`. A byte-order mark overrides it.
    pub encoding: Option<&'static Encoding>,
    /// When this is `None`, a value that depends on it is refused.
    pub backslashes: Option<Backslashes>,
    /// Takes backslashes as plain if the header has needless quotes, which neither cqlsh nor DSBulk writes.
    pub quoted_header_means_plain: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Header {
    /// The header names the columns.
    #[default]
    Names,
    /// There is a header. Unless it names every wanted column, they are taken in order.
    AnyText,
    /// There is none, and the wanted columns are taken in order.
    Absent,
}

/// A column that the caller looks for.
#[derive(Clone, Copy, Debug)]
pub struct Wanted<'a> {
    pub name: &'a str,
    pub required: bool,
}

/// What a file's first rows say about the rest.
#[derive(Debug, Default)]
pub struct Layout {
    /// The file's name in messages.
    pub name: String,
    /// The header as written. It is empty if there is none.
    pub header: Vec<u8>,
    /// How many rows with text come before the header.
    pub title_rows: usize,
    /// The header's names that match no wanted column.
    pub unknown_columns: Vec<String>,
    /// The rows above the header that fill as many cells as it does.
    pub(crate) full_titles: Vec<Title>,
    /// For each wanted column, its place in a row.
    pub(crate) positions: Vec<Option<usize>>,
    /// The number of fields in a row.
    pub(crate) width: usize,
    pub(crate) tokenizer: Tokenizer,
    /// The forms in which the file may be written.
    pub(crate) backslashes: &'static [Backslashes],
    /// Whether the writer quotes values that need no quotes, so that `""` may be its null.
    pub(crate) quotes_freely: bool,
    /// For each place in a row, whether blobs there may be in Base64.
    pub(crate) may_be_base64: Vec<bool>,
    /// Whether a line of only spaces is a row, as it is in a file of one text column.
    pub(crate) keeps_lines_of_spaces: bool,
}

#[derive(Debug)]
pub(crate) struct Title {
    pub line: u64,
    pub cells: Vec<String>,
}

impl Layout {
    /// Whether the file has the wanted column with this index.
    pub fn has(&self, wanted: usize) -> bool {
        self.positions[wanted].is_some()
    }

    /// The line of a row above the header that could be data. To skip it as a title would lose it.
    pub(crate) fn data_above_header(&self, is_value: impl Fn(usize, &str) -> bool) -> Option<u64> {
        let is_data = |cells: &[String]| {
            let mut wanted = self.positions.iter().enumerate();
            wanted.all(|(index, at)| at.and_then(|at| cells.get(at)).is_none_or(|cell| is_value(index, cell)))
        };
        self.full_titles.iter().find(|title| is_data(&title.cells)).map(|title| title.line)
    }
}
