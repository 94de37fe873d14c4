use std::sync::Arc;

use clap::ValueEnum;
use cql::Scalar;
use proptest::prelude::*;
use proptest::sample::select;

use super::compression::Encoding;
use super::*;
use crate::format::tests::{one_key, seeded, value_and_meaning};
use crate::table::{Keys, Table};
use crate::token_range::TokenRange;

fn read_all(text: Vec<u8>, dialect: &Dialect, table: &Table) -> anyhow::Result<Keys> {
    Reader::new("test".into(), Box::new(std::io::Cursor::new(text)), dialect.clone(), Arc::new(table.clone()))?
        .read(u64::MAX)
}

fn cell() -> impl Strategy<Value = (Scalar, Vec<u8>)> {
    prop_oneof![
        value_and_meaning().prop_map(|(kind, value, _)| (kind, value)),
        "[,;|\"'\\\\\r\n\0# Na-]{0,6}".prop_map(|text| (Scalar::Text, text.into_bytes())),
        (prop::sample::select(&Table::KEY_TYPES[..]), prop::collection::vec(any::<u8>(), 0..17)),
    ]
}

fn dialect() -> impl Strategy<Value = Dialect> {
    let pick = |texts: &'static [&'static str]| prop::sample::select(texts).prop_map(String::from);
    let marks = prop::sample::select(&[(b'"', b'\\', 0), (b'\'', b'\'', b'#'), (b'"', b'"', b'a')][..]);
    let words =
        (pick(&["", "N", "1"]), prop::option::of(pick(&["-", "NN"])), prop::option::of(pick(&["\r\n", "\r", ";;"])));
    let other = (pick(&[",", "\t", "||", "-", " "]), marks, words, any::<[bool; 5]>()).prop_map(
        |(delimiter, marks, words, on)| {
            let ((quote, escape, comment), (null, empty, newline)) = (marks, words);
            let [header, trim_start, trim_end, hex_blobs, named] = on;
            let booleans = named.then(|| ("0".into(), "N".into()));
            Dialect {
                header,
                delimiter,
                quote,
                escape,
                comment,
                newline,
                null,
                empty,
                trim_start,
                trim_end,
                hex_blobs,
                booleans,
            }
        },
    );
    prop_oneof![Just(Dialect::default()), other.prop_filter("refused", |dialect| dialect.check().is_ok())]
}

const ENCODINGS: [&str; 7] = ["UTF-8", "UTF-16", "UTF-16LE", "UTF-16BE", "ISO-8859-1", "Shift_JIS", "gb18030"];

fn format() -> impl Strategy<Value = Format> {
    let (compression, encoding) = (select(Compression::value_variants()), select(&ENCODINGS[..]));
    (dialect(), compression, encoding, prop::option::of(1..4u64)).prop_map(
        |(dialect, compression, encoding, rows_per_file)| {
            let encoding = encoding.to_owned().try_into().unwrap();
            Format { dialect, compression, encoding, rows_per_file, ..Format::default() }
        },
    )
}

/// A table, and keys with every number of null clustering cells at their end.
fn with_null_suffixes(cells: &[(Scalar, Vec<u8>)], has_static_columns: bool) -> (Arc<Table>, Keys) {
    let kinds: Vec<_> = cells.iter().map(|(kind, _)| *kind).collect();
    let mut keys = Keys::default();
    for present in (1..=cells.len()).rev() {
        keys.push(one_key((0..cells.len()).map(|index| (index < present).then_some(&cells[index].1[..]))).get(0));
    }
    (Arc::new(Table { has_static_columns, ..Table::sample(&kinds, 1) }), keys)
}

struct Export {
    _root: tempfile::TempDir,
    folder: Folder,
    files: Vec<ExportFile>,
}

fn export(pages: &[&Keys], format: &Format, table: &Table) -> anyhow::Result<Export> {
    let root = tempfile::tempdir()?;
    let folder = Folder::new(root.path(), "ks", "t");
    let mut writer = Writer::new(folder.clone(), format.clone(), table, Vec::new());
    for keys in pages {
        writer.append(&format.dialect.lines(table, keys), 0, &TokenRange::new(0, 1))?;
    }
    writer.files.iter().try_for_each(|file| folder.publish(&file.name))?;
    Ok(Export { _root: root, folder, files: writer.files })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 5000, ..seeded() })]

    #[test]
    fn any_key_survives_any_dialect(cells in prop::collection::vec(cell(), 1..5), statics: bool, dialect in dialect()) {
        let (table, keys) = with_null_suffixes(&cells, statics);
        let text = [dialect.header_line(&table), dialect.lines(&table, &keys).text].concat();
        prop_assert_eq!(read_all(text, &dialect, &table).unwrap(), keys);
    }

    #[test]
    fn a_cut_file_gives_an_error_or_only_whole_keys(
        cells in prop::collection::vec(cell(), 1..4),
        dialect in dialect(),
        cut: prop::sample::Index,
    ) {
        let (table, mut keys) = with_null_suffixes(&cells, false);
        let lines = dialect.lines(&table, &keys);
        let length = cut.index(lines.text.len());
        let whole_lines = lines.ends.iter().take_while(|end| end.offset <= length).count();
        let is_between_lines = length == 0 || lines.ends.iter().any(|end| end.offset == length);
        keys.truncate(whole_lines);
        let read = read_all([&dialect.header_line(&table), &lines.text[..length]].concat(), &dialect, &table);
        prop_assert_eq!(read.ok(), is_between_lines.then_some(keys));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, ..seeded() })]

    #[test]
    fn any_key_survives_any_encoding_and_compression(
        first in "\u{feff}?[aé漢¥\u{feff}\u{fffe}\u{fffd}😀]{0,2}a",
        others in prop::collection::vec(value_and_meaning().prop_map(|(kind, value, _)| (kind, value)), 0..3),
        format in format(),
    ) {
        let (table, keys) = with_null_suffixes(&[vec![(Scalar::Text, first.into_bytes())], others].concat(), false);
        let export = match export(&[&keys, &keys], &format, &table) {
            Ok(export) => export,
            Err(error) => {
                prop_assert!(!String::from(format.encoding).starts_with("UTF"), "{error}");
                prop_assert!(error.to_string().contains("cannot be written in"), "{error}");
                return Ok(());
            }
        };
        let mut read = Vec::new();
        for file in &export.files {
            let path = export.folder.file(&file.name);
            prop_assert!(reads_back(&path, file, &format, table.clone()));
            let page = Reader::open(&path, &format, table.clone()).unwrap().read(u64::MAX).unwrap();
            read.extend(page.iter().map(|key| key.0.to_vec()));
        }
        prop_assert_eq!(read, keys.iter().chain(keys.iter()).map(|key| key.0).collect::<Vec<_>>());
    }
}

#[test]
fn a_file_that_gives_other_keys_than_were_written_does_not_read_back() {
    let (table, keys) = with_null_suffixes(&[(Scalar::Text, b"a".into()), (Scalar::Text, b"b".into())], false);
    let format = Format::default();
    let export = export(&[&keys], &format, &table).unwrap();
    let (file, path) = (&export.files[0], export.folder.file(&export.files[0].name));
    let passes = |file: &ExportFile, format: &Format| reads_back(&path, file, format, table.clone());

    // What follows the last checkpoint does not count.
    std::fs::write(&path, "c0,c1\na,b\na,\nhalf a li").unwrap();
    assert!(passes(file, &format));
    let null_as_empty = Dialect { null: "N".into(), ..Dialect::default() };
    assert!(!passes(file, &Format { dialect: null_as_empty, ..Format::default() }));

    let of_release_0_1 = ExportFile { keys_checksum: None, ..file.clone() };
    assert!(passes(&of_release_0_1, &format));
    assert!(!passes(&ExportFile { rows: 3, ..of_release_0_1 }, &format));
}

#[test]
fn bad_bytes_fail_to_decode() {
    let utf_16: Encoding = "UTF-16BE".to_owned().try_into().unwrap();
    for bytes in [&b"\0a\xd8\0\0\n"[..], b"\0a\0"] {
        let error = std::io::read_to_string(utf_16.decode(Box::new(bytes))).unwrap_err();
        assert_eq!(error.to_string(), "the text is not valid UTF-16BE");
    }
}

#[test]
fn a_cut_line_is_an_error_not_a_shorter_key() {
    let error = read_all(b"c0\n123\n45".to_vec(), &Dialect::default(), &Table::sample(&[Scalar::Int], 1)).unwrap_err();
    assert_eq!(format!("{error:#}"), "cannot read row 2 of test: the file ends in the middle of it, so it was cut");
}

#[test]
fn an_endless_line_is_refused() {
    let (dialect, table) = (Dialect::default(), Arc::new(Table::sample(&[Scalar::Text], 1)));
    let error = Reader::new("test".into(), Box::new(std::io::repeat(b'a')), dialect, table).err().unwrap();
    assert!(format!("{error:#}").contains("longer than the limit of 16 MiB"));
}

#[test]
fn files_roll_and_read_back_in_every_compression() {
    let table = Arc::new(Table::sample(&[Scalar::Text], 1));
    let mut keys = Keys::default();
    ["é", "b,", "c"].iter().for_each(|text| keys.push(one_key([Some(text.as_bytes())]).get(0)));
    let settings = [
        (Compression::None, "UTF-16BE"),
        (Compression::Gzip, "ISO-8859-1"),
        (Compression::Zstd, "UTF-8"),
        (Compression::Bzip2, "UTF-8"),
    ];
    for (compression, encoding) in settings {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder::new(root.path(), "ks", "t");
        let encoding = encoding.to_owned().try_into().unwrap();
        let format = Format { compression, encoding, rows_per_file: Some(2), ..Format::default() };
        let mut writer = Writer::new(folder.clone(), format.clone(), &table, Vec::new());
        let placed = writer.append(&format.dialect.lines(&table, &keys), 0, &TokenRange::new(0, 1)).unwrap();
        assert_eq!(placed, [(0, 0..2), (1, 0..1)]);

        let mut read = Keys::default();
        for file in &writer.files {
            folder.publish(&file.name).unwrap();
            assert_eq!(checksum(&folder.file(&file.name), u64::MAX).unwrap(), (file.bytes, file.crc32c));
            let page = Reader::open(&folder.file(&file.name), &format, table.clone()).unwrap().read(9).unwrap();
            page.iter().for_each(|key| read.push(key));
        }
        assert_eq!(read, keys);
        assert_eq!(folder.export_like_files(&format).unwrap()[1], format!("output-000002.csv{}", compression.suffix()));
    }
}

#[test]
fn an_encoding_that_lacks_a_character_is_an_error() {
    let latin: Encoding = "ISO-8859-1".to_owned().try_into().unwrap();
    assert!(latin.encode("漢".as_bytes()).is_err());
}
