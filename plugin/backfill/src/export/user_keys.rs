//! Keys in CSV files for users: `--keys-from` reads them, and the rejects file and `verify` write them.

use std::path::Path;

use anyhow::{bail, ensure};
use cql::Scalar;
use csv_input::{Backslashes, Batch, Cell, CsvOptions, Fields, FileFormat, Reader, ValueFormat, Wanted};
use engine::{Failure, did_you_mean};

use crate::table::{Key, Keys, Table};

/// Cassandra's limit on a key's value.
const MAX_VALUE_BYTES: usize = 65_535;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = KeyFileOptions::HEADING, mut_group("CsvOptions", |flags| flags.requires("keys_from")))]
pub struct KeyFileOptions {
    #[command(flatten)]
    csv: CsvOptions,
}

impl KeyFileOptions {
    pub const HEADING: &str = "How the files of --keys-from are written";
}

/// Gives `take` every key of a file, of standard input for `-`, or of a folder's CSV files.
pub fn read(
    path: &Path,
    KeyFileOptions { csv }: &KeyFileOptions,
    table: &Table,
    mut take: impl FnMut(&Keys) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let parser = KeyParser::new(table, csv)?;
    let wanted: Vec<Wanted<'_>> = table.column_names().map(|name| Wanted { name, required: true }).collect();
    // The files that `header` and `lines` write need no flag, whatever backslashes their keys hold.
    let format = FileFormat { quoted_header_means_plain: true, ..csv.file_format() };
    let (mut batch, mut scratch) = (Batch::default(), Scratch::default());
    for path in csv_input::files_at(path)? {
        let mut reader = Reader::open(&path, &wanted, &format, |index, text| parser.is_value(index, text))?;
        let (name, skipped) = (&reader.layout().name, reader.layout().title_rows);
        if skipped > 0 {
            tracing::warn!("{name}: skipping the rows above the header ({skipped})");
        }
        while reader.read(&mut batch)? {
            let mut keys = Keys::default();
            for row in batch.rows() {
                let fields = row.fields().map_err(anyhow::Error::from);
                let pushed = fields.and_then(|fields| parser.push_key(&fields, &mut scratch, &mut keys));
                pushed.map_err(|error| Failure::usage(format!("{}: {error}", row.place())))?;
            }
            take(&keys)?;
        }
    }
    Ok(())
}

struct KeyParser<'a> {
    table: &'a Table,
    /// One for each key column.
    formats: Vec<ValueFormat>,
    /// DSBulk writes a zero-length number, which a key can hold, as it writes null.
    is_from_dsbulk: bool,
}

#[derive(Default)]
struct Scratch {
    text: Vec<u8>,
    value: Vec<u8>,
}

impl<'a> KeyParser<'a> {
    fn new(table: &'a Table, csv: &CsvOptions) -> anyhow::Result<KeyParser<'a>> {
        let is_named = |column: &str, typed: &str| column == typed || column == typed.to_lowercase();
        if let Some(typed) = csv.date_columns().find(|typed| !table.column_names().any(|name| is_named(name, typed))) {
            let near = did_you_mean(typed, table.column_names());
            return Err(Failure::usage(format!("--date-pattern: the key of {table} has no column {typed}{near}")));
        }
        let formats = table.column_names().map(|name| csv.value_format(|typed| is_named(name, typed))).collect();
        Ok(KeyParser { table, formats, is_from_dsbulk: csv.backslashes == Some(Backslashes::Dsbulk) })
    }

    fn is_value(&self, index: usize, text: &str) -> bool {
        let kind = self.table.columns[index].kind;
        text.is_empty()
            || (self.formats[index].read(kind, Cell::of(text), &mut Vec::new()).is_ok()
                && (kind.is_text() || !text.trim().is_empty()))
    }

    fn push_key(&self, fields: &Fields<'_>, scratch: &mut Scratch, keys: &mut Keys) -> anyhow::Result<()> {
        let present = self.present_columns(fields, scratch);
        for (index, (column, format)) in self.table.columns.iter().zip(&self.formats).enumerate() {
            if index >= present {
                keys.push_cell(None);
                continue;
            }
            if let Err(problem) = self.read_value(index, fields, scratch) {
                bail!(format.explain(&column.name, fields.written(index), &problem.to_string()));
            }
            keys.push_cell(Some(&scratch.value));
        }
        keys.end_key();
        Ok(())
    }

    /// How many of the key's columns have a value. A partition with only static values has no clustering values.
    fn present_columns(&self, fields: &Fields<'_>, scratch: &mut Scratch) -> usize {
        let Table { columns, partition_columns, has_static_columns, .. } = self.table;
        let is_null = |index: usize| {
            let cell = fields.get(index, &mut scratch.text);
            cell.is_ok_and(|cell| self.formats[index].is_null(Some(columns[index].kind), cell))
        };
        if *has_static_columns && (*partition_columns..columns.len()).all(is_null) {
            return *partition_columns;
        }
        columns.len()
    }

    fn read_value(&self, index: usize, fields: &Fields<'_>, scratch: &mut Scratch) -> anyhow::Result<()> {
        let (column, format) = (&self.table.columns[index], &self.formats[index]);
        let cell = fields.get(index, &mut scratch.text).map_err(anyhow::Error::msg)?;
        scratch.value.clear();
        // DSBulk, and a writer that quotes freely, would have put quotes around empty text.
        let tells_null_from_empty = column.may_be_empty() && (self.is_from_dsbulk || cell.quotes_freely);
        if cell.text.is_empty() {
            ensure!(
                cell.quoted || !tells_null_from_empty,
                "a key column cannot be null; write \"\" for an empty value"
            );
        } else {
            ensure!(!format.is_null(Some(column.kind), cell), "a key column cannot be null");
            format.read(column.kind, cell, &mut scratch.value).map_err(anyhow::Error::msg)?;
        }
        let is_whole_partition_key = index == 0 && self.table.partition_columns == 1;
        let may_be_empty = (column.may_be_empty() || self.is_from_dsbulk) && !is_whole_partition_key;
        ensure!(may_be_empty || !scratch.value.is_empty(), "it is empty, and a key needs a value here");
        ensure!(scratch.value.len() <= MAX_VALUE_BYTES, "it is longer than the 65,535 bytes that a key may have");
        Ok(())
    }
}

/// The header of a file that [`read`] takes. `note` names a further column.
pub fn header(table: &Table, note: Option<&str>) -> Vec<u8> {
    let mut line = Vec::new();
    table.column_names().chain(note).for_each(|name| push_quoted(name.as_bytes(), &mut line));
    end_line(&mut line);
    line
}

/// The lines of such a file, in RFC 4180. Null is an empty field, and an empty value is `""`.
pub fn lines<'a>(table: &Table, keys: impl IntoIterator<Item = (Key<'a>, Option<&'a str>)>) -> Vec<u8> {
    let (mut lines, mut text) = (Vec::new(), Vec::new());
    for (key, note) in keys {
        for (column, cell) in table.columns.iter().zip(key.cells()) {
            text.clear();
            match (column.kind, cell) {
                (_, None) => {}
                // Base64 can begin with 0x, and would then be ambiguous.
                (Scalar::Blob, Some(bytes)) => text.extend(format!("0x{}", hex::encode(bytes)).bytes()),
                (kind, Some(value)) => cql::text::write(kind, value, &mut text),
            }
            let is_number = !column.kind.is_text() && str::from_utf8(&text).is_ok_and(|it| it.parse::<f64>().is_ok());
            if cell.is_none() || is_number {
                lines.extend(text.iter().chain(b","));
            } else {
                push_quoted(&text, &mut lines);
            }
        }
        note.inspect(|note| push_quoted(note.as_bytes(), &mut lines));
        end_line(&mut lines);
    }
    lines
}

/// Appends a field, and a comma after it.
fn push_quoted(text: &[u8], line: &mut Vec<u8>) {
    line.push(b'"');
    line.extend(text.iter().flat_map(|&byte| std::iter::repeat_n(byte, 1 + usize::from(byte == b'"'))));
    line.extend_from_slice(b"\",");
}

/// Replaces the comma after the last field.
fn end_line(line: &mut Vec<u8>) {
    line.pop();
    line.push(b'\n');
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::format::tests::{one_key, seeded, value_and_meaning};

    fn read_with(csv: CsvOptions, text: &[u8], table: &Table) -> anyhow::Result<Keys> {
        let folder = tempfile::tempdir().unwrap();
        // The name of an export file must make no difference.
        std::fs::write(folder.path().join("output-000001.csv"), text).unwrap();
        let mut all = Keys::default();
        let keep = |keys: &Keys| {
            keys.iter().for_each(|key| all.push(key));
            Ok(())
        };
        read(folder.path(), &KeyFileOptions { csv }, table, keep).map(|()| all)
    }

    fn read_text(text: &[u8], table: &Table) -> anyhow::Result<Keys> {
        read_with(CsvOptions::default(), text, table)
    }

    #[test]
    fn a_blob_is_never_read_in_the_wrong_one_of_hex_and_base64() {
        let table = Table::sample(&[Scalar::Blob], 1);
        assert_eq!(read_text(b"c0\n0xd31001\n", &table).unwrap(), one_key([Some(&b"\xd3\x10\x01"[..])]));
        let among_base64 = b"c0\n0xAB\n//79\n";
        assert!(read_text(among_base64, &table).unwrap_err().to_string().contains("--blobs base64"));
        let base64 = CsvOptions { blobs: Some(csv_input::BlobForm::Base64), ..CsvOptions::default() };
        let keys = read_with(base64, among_base64, &table).unwrap();
        assert_eq!(keys.get(0), one_key([Some(&b"\xd3\x10\x01"[..])]).get(0));
    }

    #[test]
    fn a_null_that_we_wrote_is_never_read_as_empty_text() {
        let table = Table { has_static_columns: false, ..Table::sample(&[Scalar::Text, Scalar::Text], 1) };
        let key = one_key([Some(&b"p"[..]), None]);
        let error =
            read_text(&[header(&table, None), lines(&table, [(key.get(0), None)])].concat(), &table).unwrap_err();
        assert!(error.to_string().contains("cannot be null"), "{error}");
    }

    #[test]
    fn only_in_a_file_from_dsbulk_is_a_null_number_the_empty_value() {
        let table = Table { has_static_columns: false, ..Table::sample(&[Scalar::TinyInt, Scalar::Int], 1) };
        assert!(read_text(b"c0,c1\n1,\n", &table).unwrap_err().to_string().contains("a key needs a value"));
        let dsbulk = CsvOptions { backslashes: Some(Backslashes::Dsbulk), ..CsvOptions::default() };
        assert_eq!(read_with(dsbulk, b"c0,c1\n1,\n", &table).unwrap(), one_key([Some(&[1][..]), Some(&[])]));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn what_verify_writes_is_read_back(cells in prop::collection::vec(
            prop_oneof![value_and_meaning().prop_map(|cell| (cell.0, cell.1)), "[ ,;\"\\\\\r\n\t|an]{1,4}".prop_map(|text| (Scalar::Text, text.into_bytes()))], 1..4,
        )) {
            prop_assume!(!cells[0].1.is_empty());
            let table = Table { has_static_columns: false, ..Table::sample(&cells.iter().map(|cell| cell.0).collect::<Vec<_>>(), 1) };
            let keys = one_key(cells.iter().map(|cell| Some(&cell.1[..])));
            let text = [header(&table, Some("reason")), lines(&table, [(keys.get(0), Some("a, b"))])].concat();
            prop_assert_eq!(read_text(&text, &table).unwrap(), keys);
        }
    }

    #[test]
    fn no_key_is_taken_for_a_title() {
        let error = read_text(b"New York\nc0\nOslo\n", &Table::sample(&[Scalar::Text], 1)).unwrap_err();
        assert!(error.to_string().contains("line 1 could be data"), "{error}");
        assert_eq!(read_text(b"Keys of 2026\nc0\n7\n", &Table::sample(&[Scalar::Int], 1)).unwrap().len(), 1);
    }

    #[test]
    fn a_bad_value_is_named_by_line_and_column() {
        let error =
            read_text(b"C1;note;c0\r\n1;x;2\r\n\r\nseven;y;3\r\n", &Table::sample(&[Scalar::Int, Scalar::Int], 1))
                .unwrap_err();
        let text = format!("{error:#}");
        assert!(text.contains("line 4") && text.contains("column c1, value \"seven\": expected an int"), "{text}");
    }
}
