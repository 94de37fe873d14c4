//! Keys in the user's own CSV files: read for `--keys-from`, and written as rejects and by `verify`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use clap::ValueEnum;
use cql::Scalar;
use engine::Failure;
use engine::user_csv::{self, Batch, Fields, Wanted, excerpt};

use super::{Compression, Format, Reader};
use crate::table::{Key, KeyColumn, Keys, Table};

/// Cassandra's limit on a key's value.
const MAX_VALUE_BYTES: usize = 65_535;

/// Gives `take` every key of a file, of standard input for `-`, or of a folder's CSV files.
pub fn read(path: &Path, table: &Arc<Table>, mut take: impl FnMut(&Keys) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let wanted: Vec<Wanted<'_>> = table.column_names().map(|name| Wanted { name, required: true }).collect();
    let is_value =
        |index: usize, text: &str| cql::text::read_typed(table.columns[index].kind, text, &mut Vec::new()).is_ok();
    let mut batch = Batch::default();
    for path in files_at(path)? {
        // An export file spells backslashes and blobs in another way, which nothing but its name shows.
        if let Some(format) = export_format(&path) {
            let mut reader = Reader::open(&path, &format, table.clone())?;
            while let Some(keys) = Some(reader.read(u64::MAX)?).filter(|keys| !keys.is_empty()) {
                take(&keys)?;
            }
            continue;
        }
        let mut reader = user_csv::Reader::open(&path, &wanted, &user_csv::Options::default(), is_value)?;
        let (name, skipped) = (&reader.layout().name, reader.layout().title_rows);
        if skipped > 0 {
            tracing::warn!("{name}: skipping the rows above the header ({skipped})");
        }
        while reader.read(&mut batch)? {
            let mut keys = Keys::default();
            for row in batch.rows() {
                let pushed =
                    row.fields().map_err(anyhow::Error::from).and_then(|fields| push_key(table, &fields, &mut keys));
                pushed.map_err(|error| Failure::usage(format!("{}: {error:#}", row.place())))?;
            }
            take(&keys)?;
        }
    }
    Ok(())
}

fn export_format(path: &Path) -> Option<Format> {
    let name = path.file_name()?.to_str()?;
    let formats = Compression::value_variants().iter().map(|&compression| Format { compression, ..Format::default() });
    formats.into_iter().find(|format| format.names.number_of(name, format.compression.suffix()).is_some())
}

fn files_at(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let is_csv = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        !name.starts_with('.') && [".csv", ".tsv"].iter().any(|end| name.trim_end_matches(".gz").ends_with(end))
            || export_format(path).is_some()
    };
    let entries =
        path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>());
    let mut files: Vec<PathBuf> =
        entries.with_context(|| format!("cannot list {}", path.display()))?.into_iter().filter(is_csv).collect();
    ensure!(!files.is_empty(), "{} holds no .csv file", path.display());
    files.sort();
    Ok(files)
}

fn push_key(table: &Table, fields: &Fields<'_>, keys: &mut Keys) -> anyhow::Result<()> {
    let clustering = table.partition_columns..table.columns.len();
    let is_static = table.has_static_columns && clustering.clone().all(|index| fields.get(index).is_empty());
    let mut value = Vec::new();
    for (index, column) in table.columns.iter().enumerate() {
        if is_static && clustering.contains(&index) {
            keys.push_cell(None);
            continue;
        }
        let text = fields.get(index);
        value.clear();
        let may_be_empty = column.may_be_empty() && (index > 0 || table.partition_columns > 1);
        let read = match cql::text::read_typed(column.kind, text, &mut value) {
            Err(error) => Err(anyhow!("{} is not a valid {}: {error}", excerpt(text), column.kind)),
            Ok(()) if value.is_empty() && !may_be_empty => Err(anyhow!("it is empty, and a key needs a value here")),
            Ok(()) if value.len() > MAX_VALUE_BYTES => {
                Err(anyhow!("it is longer than the 65,535 bytes that a key may have"))
            }
            Ok(()) => Ok(()),
        };
        read.with_context(|| format!("column {}", column.name))?;
        keys.push_cell(Some(&value));
    }
    keys.end_key();
    Ok(())
}

/// The header of a file that [`read`] takes. `note` names a further column.
pub fn header(table: &Table, note: Option<&str>) -> Vec<u8> {
    rfc_4180([table.column_names().chain(note).map(Vec::from).collect()])
}

/// The lines of such a file.
pub fn lines<'a>(table: &Table, keys: impl IntoIterator<Item = (Key<'a>, Option<&'a str>)>) -> Vec<u8> {
    let field = |(column, cell): (&KeyColumn, Option<&[u8]>)| {
        let mut text = Vec::new();
        match (column.kind, cell) {
            (_, None) => {}
            // Base64 that begins with 0x would be read as hex.
            (Scalar::Blob, Some(bytes)) => text = format!("0x{}", hex::encode(bytes)).into(),
            (kind, Some(value)) => cql::text::write(kind, value, &mut text),
        }
        text
    };
    rfc_4180(
        keys.into_iter()
            .map(|(key, note)| table.columns.iter().zip(key.cells()).map(field).chain(note.map(Vec::from)).collect()),
    )
}

fn rfc_4180(records: impl IntoIterator<Item = Vec<Vec<u8>>>) -> Vec<u8> {
    // Quotes keep a key of only spaces from looking like an empty row.
    let mut csv = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    records.into_iter().for_each(|record| csv.write_record(record).expect("a Vec takes every write"));
    csv.into_inner().expect("a Vec takes every write")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::format::tests::{one_key, seeded, value_and_meaning};

    fn read_text(text: &[u8], table: &Table) -> anyhow::Result<Keys> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let mut all = Keys::default();
        let keep = |keys: &Keys| {
            keys.iter().for_each(|key| all.push(key));
            Ok(())
        };
        read(file.path(), &Arc::new(table.clone()), keep).map(|()| all)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn what_verify_writes_is_read_back(cells in prop::collection::vec(
            prop_oneof![value_and_meaning().prop_map(|cell| (cell.0, cell.1)), "[ ,;\"\\\\\r\n\t|a]{1,4}".prop_map(|text| (Scalar::Text, text.into_bytes()))], 1..4,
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
        assert!(text.contains("line 4") && text.contains("column c1: \"seven\" is not a valid int"), "{text}");
    }
}
