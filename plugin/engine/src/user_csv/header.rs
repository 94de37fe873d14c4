//! Finds the separator, the header and the place of each wanted column.

use std::cmp::Reverse;

use super::batch::Batch;
use super::split::{Dialect, Splitter};
use super::{Encoding, Header, Options, Wanted};
use crate::did_you_mean;

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const EXCELS_SEPARATOR_LINE: &[u8] = b"sep=";
/// The header must be among this many rows.
const SEARCHED_ROWS: usize = 50;

/// What a file's first rows say about the rest.
#[derive(Debug, Default)]
pub struct Layout {
    /// The file's name in messages.
    pub name: String,
    /// The header as written; empty if there is none.
    pub header: Vec<u8>,
    /// How many rows with text come before the header.
    pub title_rows: usize,
    /// The header's names that match no wanted column.
    pub unknown_columns: Vec<String>,
    /// The rows above the header that fill as many cells as it does, with their lines.
    full_titles: Vec<(u64, Vec<String>)>,
    pub(super) positions: Vec<Option<usize>>,
    pub(super) width: usize,
    pub(super) dialect: Dialect,
    pub(super) encoding: Option<&'static Encoding>,
}

impl Layout {
    /// Whether the file has the wanted column with this index.
    pub fn has(&self, wanted: usize) -> bool {
        self.positions[wanted].is_some()
    }

    /// Refuses a row above the header that could be data, since to skip it as a title would lose it.
    pub(super) fn check_titles(&self, is_value: impl Fn(usize, &str) -> bool) -> Result<(), String> {
        let is_data = |cells: &[String]| {
            let mut wanted = self.positions.iter().enumerate();
            wanted.all(|(index, at)| at.and_then(|at| cells.get(at)).is_none_or(|cell| is_value(index, cell)))
        };
        match self.full_titles.iter().find(|(_, cells)| is_data(cells)) {
            Some((line, _)) => Err(format!("line {line} could be data, but is above the header; move or remove it")),
            None => Ok(()),
        }
    }
}

/// Where the data begins.
#[derive(Clone, Copy)]
pub(super) struct Start {
    pub offset: usize,
    pub line: u64,
}

const TOP: Start = Start { offset: 0, line: 1 };

/// One of the first rows, read with one of the possible separators.
struct Candidate {
    dialect: Dialect,
    rows_before: usize,
    raw: Vec<u8>,
    cells: Vec<String>,
    /// The wanted column that each cell names.
    matches: Vec<Option<usize>>,
    next: Start,
}

pub(super) fn find(
    name: &str,
    text: &[u8],
    at_end: bool,
    wanted: &[Wanted],
    options: &Options,
) -> Result<(Layout, Start), String> {
    let names = Names::new(wanted);
    let delimiters = options.delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
    let dialect = |delimiter| Dialect { delimiter, spaced: false, backslash_escapes: options.backslash_escapes };
    let candidates: Vec<_> =
        delimiters.iter().flat_map(|&one| first_rows(text, at_end, dialect(one), &names)).collect();
    let layout = Layout { name: name.to_owned(), encoding: options.encoding, ..Layout::default() };

    let by_name = candidates.iter().min_by_key(|row| (Reverse(row.named()), row.next.offset, Reverse(row.cells.len())));
    let first_row = candidates.iter().filter(|row| row.rows_before == 0);
    let in_order = first_row.min_by_key(|row| (row.cells.len() != wanted.len(), Reverse(row.cells.len())));
    match (options.header, by_name, in_order) {
        (Header::Absent, ..) => {
            let dialect = in_order.map_or(dialect(delimiters[0]), |row| row.dialect);
            Ok((Layout { dialect, ..layout }.in_order(wanted), TOP))
        }
        (Header::AnyText, Some(named), Some(row)) if named.named() < wanted.len() => {
            if row.cells.len() != wanted.len() {
                let (found, expected) = (row.cells.len(), wanted.len());
                return Err(format!("the header has {found} fields, not {expected}: {}", list(wanted.iter())));
            }
            Ok((row.as_header(layout).in_order(wanted), row.next))
        }
        (_, Some(row), _) => {
            let mut layout = row.by_name(layout, wanted)?;
            row.note_neighbours(&candidates, &mut layout);
            Ok((layout, row.next))
        }
        (_, None, _) if at_end => Err("the file is empty, without even a header".to_owned()),
        (_, None, _) => Err("the first MiB holds no header".to_owned()),
    }
}

impl Layout {
    fn in_order(self, wanted: &[Wanted]) -> Layout {
        Layout { positions: (0..wanted.len()).map(Some).collect(), width: wanted.len(), ..self }
    }
}

fn first_rows(text: &[u8], at_end: bool, dialect: Dialect, names: &Names) -> Vec<Candidate> {
    let (mut splitter, mut next, mut rows) = (Splitter::new(dialect), TOP, Vec::new());
    while rows.len() < SEARCHED_ROWS && next.offset < text.len() {
        let mut batch = Batch::default();
        let Ok(Some(taken)) = splitter.split(&text[next.offset..], at_end, next.line, &mut batch) else { break };
        next = Start { offset: next.offset + taken.bytes, line: next.line + taken.lines };
        if let Some(row) = batch.rows().next() {
            let cells = row.lossy_fields();
            let matches = cells.iter().map(|cell| names.find(cell)).collect();
            rows.push(Candidate { dialect, rows_before: rows.len(), raw: row.raw().to_vec(), cells, matches, next });
        }
    }
    rows
}

impl Candidate {
    /// How many different wanted columns the row names.
    fn named(&self) -> usize {
        self.matches.iter().flatten().collect::<std::collections::HashSet<_>>().len()
    }

    fn as_header(&self, layout: Layout) -> Layout {
        let mut after_first = self.cells.iter().skip(1).filter(|cell| !cell.is_empty()).peekable();
        let spaced = after_first.peek().is_some() && after_first.all(|cell| cell.starts_with(' '));
        let dialect = Dialect { spaced, ..self.dialect };
        Layout { header: self.raw.clone(), title_rows: self.rows_before, width: self.cells.len(), dialect, ..layout }
    }

    /// Notes what of the first rows this header would leave out.
    fn note_neighbours(&self, candidates: &[Candidate], layout: &mut Layout) {
        let filled = |row: &Candidate| row.cells.iter().filter(|cell| !cell.trim().is_empty()).count();
        let rows = || candidates.iter().filter(|row| row.dialect.delimiter == self.dialect.delimiter);
        let is_full = |row: &&Candidate| row.rows_before < self.rows_before && filled(row) >= filled(self);
        let full_titles = rows().filter(is_full).filter(|row| !row.raw.starts_with(EXCELS_SEPARATOR_LINE));
        layout.full_titles = full_titles.map(|row| (row.next.line - 1, row.cells.clone())).collect();
        for (position, _) in self.cells.iter().enumerate().filter(|(_, cell)| cell.trim().is_empty()) {
            let has_value = |row: &Candidate| row.cells.get(position).is_some_and(|cell| !cell.trim().is_empty());
            if rows().any(|row| row.rows_before > self.rows_before && has_value(row)) {
                layout.unknown_columns.push(format!("column {}, which has no name", position + 1));
            }
        }
    }

    fn by_name(&self, layout: Layout, wanted: &[Wanted]) -> Result<Layout, String> {
        let mut layout = Layout { positions: vec![None; wanted.len()], ..self.as_header(layout) };
        for (position, (cell, column)) in self.cells.iter().zip(&self.matches).enumerate() {
            match *column {
                Some(column) if layout.positions[column].replace(position).is_some() => {
                    return Err(format!("the header names the column {} twice", wanted[column].name));
                }
                None if !cell.trim().is_empty() => layout.unknown_columns.push(cell.trim().to_owned()),
                _ => {}
            }
        }
        let missing = || wanted.iter().enumerate().filter(|(index, one)| one.required && !layout.has(*index));
        match missing().next() {
            None => Ok(layout),
            Some(_) if self.named() == 0 => Err(format!(
                "found no header: none of the first {SEARCHED_ROWS} rows names the columns {}",
                list(missing().map(|(_, one)| one))
            )),
            Some((_, first)) => Err(format!(
                "the header on line {} lacks {}{}",
                self.next.line - 1,
                list(missing().map(|(_, one)| one)),
                did_you_mean(first.name, &layout.unknown_columns).replace("did you mean", "is it")
            )),
        }
    }
}

fn list<'a>(columns: impl Iterator<Item = &'a Wanted<'a>>) -> String {
    columns.map(|column| column.name).collect::<Vec<_>>().join(", ")
}

/// The wanted names, each with the form in which `Adj Close` equals `adj_close`.
struct Names<'a>(Vec<(&'a str, String)>);

impl<'a> Names<'a> {
    fn new(wanted: &[Wanted<'a>]) -> Self {
        Names(wanted.iter().map(|column| (column.name, loosely(column.name))).collect())
    }

    /// An exact match, or else the only loose one.
    fn find(&self, cell: &str) -> Option<usize> {
        let (trimmed, loose) = (cell.trim(), loosely(cell));
        let exact = |text: &str| self.0.iter().position(|name| name.0 == text);
        exact(cell).or_else(|| exact(trimmed)).or_else(|| {
            let mut near = (0..self.0.len()).filter(|&index| self.0[index].1 == loose);
            near.next().filter(|_| near.next().is_none())
        })
    }
}

fn loosely(name: &str) -> String {
    name.trim().trim_matches('"').to_lowercase().replace([' ', '-'], "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `id` is a number, and `note` any text.
    fn layout_of(text: &str) -> Result<Layout, String> {
        let wanted = ["id", "note"].map(|name| Wanted { name, required: false });
        let (layout, _) = find("test", text.as_bytes(), true, &wanted, &Options::default())?;
        layout.check_titles(|index, cell| index == 1 || cell.parse::<u8>().is_ok()).map(|()| layout)
    }

    #[test]
    fn a_row_above_the_header_is_a_title_only_if_it_cannot_be_data() {
        for text in ["1,a\nid,note\n3,c\n", "7\nid\n", "New York\nnote\nOslo\n", "Oslo\nnote\nNew York\n"] {
            assert!(layout_of(text).unwrap_err().starts_with("line 1 could be data"), "{text}");
        }
        for text in ["2026,\nid,note\n3,c\n", "Orders, 2026\nid,note\n", "2026-03-02\nid\n7\n", "sep=;\nnote\na\n"] {
            assert_eq!(layout_of(text).unwrap().title_rows, 1, "{text}");
        }
    }

    #[test]
    fn a_column_with_values_and_no_name_is_reported() {
        assert_eq!(layout_of("id,note,,\n1,a,b,\n").unwrap().unknown_columns, ["column 3, which has no name"]);
    }
}
