//! Keys in the user's own CSV files: read for `--keys-from`, and written by `verify`.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use cql::Scalar;
use engine::user_csv::{self, Batch, Fields, Wanted};

use crate::table::{Key, Keys, Table};

/// Cassandra's limit on a key's value.
const MOST_VALUE_BYTES: usize = 65_535;

/// Gives `take` every key of a file, of standard input for `-`, or of a folder's CSV files.
pub fn read(path: &Path, table: &Table, mut take: impl FnMut(&Keys) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let wanted: Vec<Wanted<'_>> = table.column_names().map(|name| Wanted { name, required: true }).collect();
    let mut batch = Batch::default();
    for path in files_at(path)? {
        let mut reader = user_csv::Reader::open(&path, &wanted, &user_csv::Options::default())?;
        while reader.read(&mut batch)? {
            let mut keys = Keys::default();
            for row in batch.rows() {
                let pushed =
                    row.fields().map_err(anyhow::Error::from).and_then(|fields| push_key(table, &fields, &mut keys));
                pushed.with_context(|| row.place())?;
            }
            take(&keys)?;
        }
    }
    Ok(())
}

fn files_at(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let is_csv = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        !name.starts_with('.') && [".csv", ".tsv"].iter().any(|end| name.trim_end_matches(".gz").ends_with(end))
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
        let may_be_empty = matches!(column.kind, Scalar::Text | Scalar::Ascii | Scalar::Blob)
            && (index > 0 || table.partition_columns > 1);
        let read = match cql::text::read_typed(column.kind, text, &mut value) {
            Err(error) => {
                Err(anyhow!("{:?} is not a valid {}: {error}", text.chars().take(60).collect::<String>(), column.kind))
            }
            Ok(()) if value.is_empty() && !may_be_empty => Err(anyhow!("it is empty, and a key needs a value here")),
            Ok(()) if value.len() > MOST_VALUE_BYTES => {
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

/// Writes keys as RFC 4180 CSV that [`read`] takes.
pub struct Writer<W: std::io::Write>(csv::Writer<W>);

impl<W: std::io::Write> Writer<W> {
    pub fn new(out: W, table: &Table) -> csv::Result<Writer<W>> {
        // Quotes keep a key of only spaces from looking like an empty row.
        let mut csv = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(out);
        csv.write_record(table.column_names())?;
        Ok(Writer(csv))
    }

    pub fn write(&mut self, table: &Table, key: Key<'_>) -> csv::Result<()> {
        let field = |(column, cell): (&crate::table::KeyColumn, Option<&[u8]>)| {
            let mut text = Vec::new();
            match (column.kind, cell) {
                (_, None) => {}
                // Base64 that begins with 0x would be read as hex.
                (Scalar::Blob, Some(bytes)) => text = format!("0x{}", hex::encode(bytes)).into(),
                (kind, Some(value)) => cql::text::write(kind, value, &mut text),
            }
            text
        };
        self.0.write_record(table.columns.iter().zip(key.cells()).map(field))
    }

    pub fn finish(mut self) -> std::io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::event::tests::{one_key, seeded, value_and_meaning};

    fn read_text(text: &[u8], table: &Table) -> anyhow::Result<Keys> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let mut all = Keys::default();
        let keep = |keys: &Keys| {
            keys.iter().for_each(|key| all.push(key));
            Ok(())
        };
        read(file.path(), table, keep).map(|()| all)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn what_verify_writes_is_read_back(cells in prop::collection::vec(
            prop_oneof![value_and_meaning().prop_map(|cell| (cell.0, cell.1)), "[ ,;\"\\\\\r\n\t|a]{1,4}".prop_map(|text| (Scalar::Text, text.into_bytes()))], 1..4,
        )) {
            prop_assume!(!cells[0].1.is_empty());
            let table = Table { has_static_columns: false, ..Table::sample(&cells.iter().map(|cell| cell.0).collect::<Vec<_>>(), 1) };
            let (keys, mut text) = (one_key(cells.iter().map(|cell| Some(&cell.1[..]))), Vec::new());
            let mut writer = Writer::new(&mut text, &table).unwrap();
            writer.write(&table, keys.get(0)).unwrap();
            writer.finish().unwrap();
            prop_assert_eq!(read_text(&text, &table).unwrap(), keys);
        }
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
