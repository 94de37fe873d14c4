//! Finds the separator, the header and the place of each wanted column.

use std::cmp::Reverse;

use engine::nearest_names;

use crate::batch::{Batch, Position};
use crate::layout::{FileFormat, Header, Layout, Title, Wanted};
use crate::tokenizer::{Field, Tokenizer, unescape};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const EXCELS_SEPARATOR_LINE: &[u8] = b"sep=";
/// The header must be among this many rows.
const SEARCHED_ROWS: usize = 50;
const NO_HEADER: &str = "give --no-header if the file has none, as is the default of cqlsh's COPY TO";
const TOP: Position = Position { offset: 0, line: 1 };

/// One of the first rows, read with one of the possible separators.
struct Candidate {
    tokenizer: Tokenizer,
    rows_before: usize,
    raw: Vec<u8>,
    cells: Vec<String>,
    /// The wanted column that each cell names.
    matches: Vec<Option<usize>>,
    next: Position,
}

/// Returns what the header says of the layout, and where the data begins.
pub(crate) fn find(
    text: &[u8],
    at_end: bool,
    wanted: &[Wanted],
    format: &FileFormat,
    escape: u8,
) -> Result<(Layout, Position), String> {
    let names = Names::new(wanted);
    let delimiters = format.delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
    let tokenizer = |delimiter| Tokenizer { delimiter: vec![delimiter], escape, ..Tokenizer::default() };
    let candidates: Vec<_> =
        delimiters.iter().flat_map(|&one| first_rows(text, at_end, tokenizer(one), &names)).collect();

    let by_name = candidates.iter().min_by_key(|row| (Reverse(row.named()), row.next.offset, Reverse(row.cells.len())));
    let first_row = candidates.iter().filter(|row| row.rows_before == 0);
    let in_order = first_row.min_by_key(|row| (row.cells.len() != wanted.len(), Reverse(row.cells.len())));
    let ordered = |layout| Layout { positions: (0..wanted.len()).map(Some).collect(), width: wanted.len(), ..layout };
    match (format.header, by_name, in_order) {
        (Header::Absent, ..) => {
            let tokenizer = in_order.map_or(tokenizer(delimiters[0]), |row| row.tokenizer.clone());
            Ok((ordered(Layout { tokenizer, ..Layout::default() }), TOP))
        }
        (Header::AnyText, Some(named), Some(row)) if named.named() < wanted.len() => {
            if row.cells.len() != wanted.len() {
                let (found, expected) = (row.cells.len(), wanted.len());
                return Err(format!("the header has {found} fields, not {expected}: {}", list(wanted.iter())));
            }
            Ok((ordered(row.as_header()), row.next))
        }
        (_, Some(row), _) => {
            let mut layout = row.by_name(wanted)?;
            row.note_neighbours(&candidates, &mut layout);
            Ok((layout, row.next))
        }
        (_, None, _) if at_end => Err("the file is empty, without even a header".to_owned()),
        (_, None, _) => Err(format!("the first MiB holds no header; {NO_HEADER}")),
    }
}

fn first_rows(text: &[u8], at_end: bool, tokenizer: Tokenizer, names: &Names) -> Vec<Candidate> {
    let (layout, mut next, mut rows) = (Layout { tokenizer, ..Layout::default() }, TOP, Vec::new());
    while rows.len() < SEARCHED_ROWS {
        let mut batch = Batch::default();
        let Ok(true) = batch.take_row(&layout, text, at_end, &mut next) else { break };
        let Some(row) = batch.rows().next() else { continue };
        let cells: Vec<_> = row.tokens().iter().map(|field| lossy_text(field, row.raw(), &layout.tokenizer)).collect();
        if cells.iter().any(|cell| !cell.trim().is_empty()) {
            let (tokenizer, matches) = (layout.tokenizer.clone(), cells.iter().map(|cell| names.find(cell)).collect());
            rows.push(Candidate { tokenizer, rows_before: rows.len(), raw: row.raw().to_vec(), cells, matches, next });
        }
    }
    rows
}

/// A field's value, whatever its bytes and its quoting.
fn lossy_text(field: &Field, row: &[u8], tokenizer: &Tokenizer) -> String {
    let (written, mut value) = (&row[field.range.clone()], Vec::new());
    let is_unescaped = field.quoted && unescape(written, tokenizer.quote, tokenizer.escape, &mut value).is_some();
    String::from_utf8_lossy(if is_unescaped { &value } else { written }).into_owned()
}

impl Candidate {
    /// How many different wanted columns the row names.
    fn named(&self) -> usize {
        self.matches.iter().flatten().collect::<std::collections::HashSet<_>>().len()
    }

    fn as_header(&self) -> Layout {
        let mut after_first = self.cells.iter().skip(1).filter(|cell| !cell.is_empty()).peekable();
        let spaced = after_first.peek().is_some() && after_first.all(|cell| cell.starts_with(' '));
        let tokenizer = Tokenizer { spaced, ..self.tokenizer.clone() };
        Layout {
            header: self.raw.clone(),
            title_rows: self.rows_before,
            width: self.cells.len(),
            tokenizer,
            ..Layout::default()
        }
    }

    /// Notes what of the first rows this header would leave out.
    fn note_neighbours(&self, candidates: &[Candidate], layout: &mut Layout) {
        let filled = |row: &Candidate| row.cells.iter().filter(|cell| !cell.trim().is_empty()).count();
        let rows = || candidates.iter().filter(|row| row.tokenizer.delimiter == self.tokenizer.delimiter);
        let is_full = |row: &&Candidate| row.rows_before < self.rows_before && filled(row) >= filled(self);
        let full_titles = rows().filter(is_full).filter(|row| !row.raw.starts_with(EXCELS_SEPARATOR_LINE));
        layout.full_titles =
            full_titles.map(|row| Title { line: row.next.line - 1, cells: row.cells.clone() }).collect();
        for (position, _) in self.cells.iter().enumerate().filter(|(_, cell)| cell.trim().is_empty()) {
            let has_value = |row: &Candidate| row.cells.get(position).is_some_and(|cell| !cell.trim().is_empty());
            if rows().any(|row| row.rows_before > self.rows_before && has_value(row)) {
                layout.unknown_columns.push(format!("column {}, which has no name", position + 1));
            }
        }
    }

    fn by_name(&self, wanted: &[Wanted]) -> Result<Layout, String> {
        let mut layout = Layout { positions: vec![None; wanted.len()], ..self.as_header() };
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
                "found no header: none of the first {SEARCHED_ROWS} rows names the columns {}; {NO_HEADER}",
                list(missing().map(|(_, one)| one))
            )),
            Some((_, first)) => {
                let guess = match &nearest_names(first.name, &layout.unknown_columns)[..] {
                    [] => String::new(),
                    near => format!(" (is it {}?)", near.join(" or ")),
                };
                let missing = list(missing().map(|(_, one)| one));
                Err(format!("the header on line {} lacks {missing}{guess}; {NO_HEADER}", self.next.line - 1))
            }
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

    /// `id` is a number, and `note` is any text. The error is the line of data above the header.
    fn layout_of(text: &str) -> Result<Layout, u64> {
        let wanted = ["id", "note"].map(|name| Wanted { name, required: false });
        let (layout, _) = find(text.as_bytes(), true, &wanted, &FileFormat::default(), b'"').unwrap();
        layout.data_above_header(|index, cell| index == 1 || cell.parse::<u8>().is_ok()).map_or(Ok(layout), Err)
    }

    #[test]
    fn a_row_above_the_header_is_a_title_only_if_it_cannot_be_data() {
        for text in ["1,a\nid,note\n3,c\n", "7\nid\n", "New York\nnote\nOslo\n", "Oslo\nnote\nNew York\n"] {
            assert_eq!(layout_of(text).unwrap_err(), 1, "{text}");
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
