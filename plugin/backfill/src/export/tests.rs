use std::sync::Arc;

use cql::Scalar;
use proptest::prelude::*;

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

proptest! {
    #![proptest_config(ProptestConfig { cases: 5000, ..seeded() })]

    #[test]
    fn any_key_survives_any_dialect(cells in prop::collection::vec(cell(), 1..5), dialect in dialect()) {
        let table = Table::sample(&cells.iter().map(|cell| cell.0).collect::<Vec<_>>(), 1);
        let mut keys = one_key(cells.iter().map(|cell| Some(&cell.1[..])));
        keys.push(one_key(cells.iter().enumerate().map(|(index, cell)| (index == 0).then_some(&cell.1[..]))).get(0));
        let text = [dialect.header_line(&table), dialect.lines(&table, &keys).text].concat();
        prop_assert_eq!(read_all(text, &dialect, &table).unwrap(), keys);
    }

    #[test]
    fn no_text_makes_the_reader_panic(text in "[,|\"'\\\\\r\n\0#0-9a-fx=. -]{0,40}", kind in prop::sample::select(&Table::KEY_TYPES[..]), dialect in dialect()) {
        let table = Table::sample(&[kind, Scalar::Text], 1);
        if let Ok(keys) = read_all([dialect.header_line(&table), text.clone().into()].concat(), &dialect, &table) {
            prop_assert!(keys.len() <= text.len());
        }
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
    assert!(format!("{error:#}").contains("longer than 16 MiB"));
}

#[test]
fn files_roll_and_read_back_in_every_packing() {
    let table = Arc::new(Table::sample(&[Scalar::Text], 1));
    let mut keys = Keys::default();
    ["é", "b,", "c"].iter().for_each(|text| keys.push(one_key([Some(text.as_bytes())]).get(0)));
    let packings = [
        (Compression::None, "UTF-16BE"),
        (Compression::Gzip, "ISO-8859-1"),
        (Compression::Zstd, "UTF-8"),
        (Compression::Bzip2, "UTF-8"),
    ];
    for (compression, encoding) in packings {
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
