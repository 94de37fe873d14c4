//! Finds the separator, the header and the place of each wanted column.

use std::cmp::Reverse;

use super::batch::Batch;
use super::split::{Dialect, Splitter};
use super::{Encoding, Header, Options, Wanted};
use crate::did_you_mean;

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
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
            row.check_neighbours(&candidates, &mut layout)?;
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

    /// Finds data among the first rows that this header would leave out.
    fn check_neighbours(&self, candidates: &[Candidate], layout: &mut Layout) -> Result<(), String> {
        let filled = |row: &Candidate| row.cells.iter().filter(|cell| !cell.trim().is_empty()).count();
        let rows = || candidates.iter().filter(|row| row.dialect.delimiter == self.dialect.delimiter);
        // A title may hold a separator too, but hardly has numbers in just the columns that the data has them in.
        // Above a single column, its spaces are one more sign.
        let shape = |row: &Candidate| -> Vec<_> {
            let has_space = |cell: &str| filled(self) == 1 && cell.trim().contains(' ');
            row.cells
                .iter()
                .map(|cell| (cell.contains(|letter: char| letter.is_ascii_digit()), has_space(cell)))
                .collect()
        };
        let looks_like_data = |row: &&Candidate| {
            let mut below = rows().filter(|data| data.rows_before > self.rows_before).peekable();
            row.rows_before < self.rows_before
                && filled(row) >= filled(self)
                && (below.peek().is_none() && filled(self) == 1 || below.any(|data| shape(data) == shape(row)))
        };
        if let Some(row) = rows().find(looks_like_data) {
            let (above, header) = (row.next.line - 1, self.next.line - 1);
            return Err(format!(
                "line {above} looks like data, but is above the header on line {header}; move or remove it"
            ));
        }
        for (position, _) in self.cells.iter().enumerate().filter(|(_, cell)| cell.trim().is_empty()) {
            let has_value = |row: &Candidate| row.cells.get(position).is_some_and(|cell| !cell.trim().is_empty());
            if rows().any(|row| row.rows_before > self.rows_before && has_value(row)) {
                layout.unknown_columns.push(format!("column {}, which has no name", position + 1));
            }
        }
        Ok(())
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

    fn layout_of(text: &str) -> Result<Layout, String> {
        let wanted = ["id", "note"].map(|name| Wanted { name, required: true });
        find("test", text.as_bytes(), true, &wanted, &Options::default()).map(|(layout, _)| layout)
    }

    #[test]
    fn data_that_the_header_leaves_out_is_never_dropped_in_silence() {
        assert!(layout_of("1,a\nid,note\n3,c\n").unwrap_err().starts_with("line 1 looks like data"));
        assert_eq!(layout_of("Orders,\nid,note\n3,c\n").unwrap().title_rows, 1);
        assert_eq!(layout_of("id,note,,\n1,a,b,\n").unwrap().unknown_columns, ["column 3, which has no name"]);
    }

    #[test]
    fn a_single_column_loses_no_value_above_one_that_equals_its_name() {
        let wanted = [Wanted { name: "id", required: true }];
        let titles = |text: &str| {
            find("test", text.as_bytes(), true, &wanted, &Options::default()).map(|(layout, _)| layout.title_rows)
        };
        for text in ["ab\nid\nzz\n", "7\nid\n8\n", "7\n8\nid\n"] {
            assert!(titles(text).unwrap_err().starts_with("line 1 looks like data"), "{text}");
        }
        for text in ["Orders\nid\n7\n", "Export of 2026\nid\n7\n", "Keys to repair\n\nid\nab\n"] {
            assert_eq!(titles(text), Ok(1), "{text}");
        }
    }
}
