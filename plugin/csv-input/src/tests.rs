use std::io::{Cursor, Write};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::reader::{BATCH_BYTES, SAMPLE_BYTES};
use super::tokenizer::{MAX_COLUMNS, MAX_ROW_BYTES};
use super::*;

const WANTED: [Wanted; 2] = [Wanted { name: "id", required: true }, Wanted { name: "full_name", required: false }];

/// Each row as `id/full_name`, or as its error.
fn read_with(bytes: impl Into<Vec<u8>>, options: FileFormat) -> anyhow::Result<Vec<String>> {
    let mut reader = Reader::new("in.csv", Cursor::new(bytes.into()), &WANTED, &options, |_, _| false)?;
    let (mut batch, mut rows) = (Batch::default(), Vec::new());
    while reader.read(&mut batch)? {
        rows.extend(batch.rows().map(|row| {
            match row.fields() {
                Ok(fields) => [0, 1]
                    .map(|index| {
                        fields.get(index, &mut Vec::new()).map_or_else(str::to_owned, |cell| cell.text.to_owned())
                    })
                    .join("/"),
                Err(problem) => format!("{}: {problem}", row.place()),
            }
        }));
    }
    Ok(rows)
}

fn read(bytes: impl Into<Vec<u8>>) -> Vec<String> {
    read_with(bytes, FileFormat::default()).unwrap()
}

fn refusal(bytes: impl Into<Vec<u8>>) -> String {
    format!("{:#}", read_with(bytes, FileFormat::default()).unwrap_err())
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

const CLEAN: &str = "id,full_name\n1,Zoë\n2,\"Lee, \"\"B\"\"\"\n";
const ROWS: [&str; 2] = ["1/Zoë", "2/Lee, \"B\""];

#[test]
fn files_as_people_save_them_read_like_the_clean_one() {
    for text in [
        CLEAN,
        CLEAN.trim_end(),
        &CLEAN.replace('\n', "\r\n"),
        &CLEAN.replace('\n', "\r"),
        &CLEAN.replace('\n', "\n\n  \n,\n"),
        &CLEAN.replace('\n', ",\n"),
        &format!("\u{feff}{CLEAN}"),
        &format!("sep=,\nCustomers, by id\nid,77\n\n{CLEAN}"),
        "Full Name ;ID ;x\nZoë;1;\n\"Lee, \"\"B\"\"\";2;\n",
        "id\tfull_name\n1\tZoë\n2\tLee, \"B\"\n",
        "\"id\"|\"full_name\"\n\"1\"|\"Zoë\"\n\"2\"|\"Lee, \"\"B\"\"\"\n",
        "id, full_name\n1, Zoë\n2, \"Lee, \"\"B\"\"\"\n",
    ] {
        assert_eq!(read(text), ROWS, "{text:?}");
    }
    assert_eq!(read([gzip(&CLEAN[..9]), gzip(&CLEAN[9..])].concat()), ROWS);
    assert_eq!(read(format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), ROWS);
}

#[test]
fn options_name_what_cannot_be_detected() {
    let latin = FileFormat { encoding: Encoding::for_label(b"latin1"), ..FileFormat::default() };
    assert_eq!(read_with(*b"id,full_name\n1,Zo\xeb", latin).unwrap(), ["1/Zoë"]);
    let escaped = FileFormat { backslashes: Some(Backslashes::Dsbulk), ..FileFormat::default() };
    assert_eq!(read_with("id,full_name\na\\,\"\\\\\\\"\"", escaped).unwrap(), ["a\\/\\\""]);
    let header = |header| FileFormat { header, ..FileFormat::default() };
    assert_eq!(
        read_with("1;a,b\n", FileFormat { delimiter: Some(b';'), ..header(Header::Absent) }).unwrap(),
        ["1/a,b"]
    );
    assert_eq!(read_with("1;a\n", header(Header::Absent)).unwrap(), ["1/a"]);
    assert_eq!(read_with("No,Who\n1,a\n", header(Header::AnyText)).unwrap(), ["1/a"]);
    assert_eq!(read_with("Full Name,Id\na,1\n", header(Header::AnyText)).unwrap(), ["1/a"]);
}

#[test]
fn a_malformed_row_is_named_by_its_line() {
    for (row, cause) in [
        (&b"3,a,b"[..], "3 fields, not 2"),
        (b"3", "1 fields, not 2"),
        (b"3,\"open\n4,b", "not closed"),
        (b"3,\"open\n4,\"b\"", "not closed"),
        (b"3,\"a\"b\"", "not escaped"),
        (b"3,\"a\\\"b\"\n4", "--backslashes dsbulk"),
        (b"3,\"a\"\"", "not closed"),
        (b"3,Zo\xeb", "not valid UTF-8"),
        (b"id,full_name", "repeats the header"),
    ] {
        let rows = read([b"id,full_name\r\n\r\n1,\"two\r\nlines\"\r\n", row].concat());
        assert!(rows[1].starts_with("in.csv, line 5: ") && rows[1].contains(cause), "{rows:?}");
    }
}

#[test]
fn text_that_its_encoding_cannot_hold_is_never_replaced() {
    let half_a_pair = "\u{feff}id,full_name\n1,".encode_utf16().chain([0xd800, 0x61]);
    let error = refusal(half_a_pair.flat_map(u16::to_be_bytes).collect::<Vec<_>>());
    assert!(error.starts_with("in.csv, line 2: the text is not valid UTF-16BE"), "{error}");
}

#[test]
fn a_file_that_cannot_be_read_is_refused_with_the_cause() {
    assert_eq!(refusal(""), "in.csv: the file is empty, without even a header");
    assert!(refusal("1,a\n").contains("none of the first 50 rows names the columns id; give --no-header"));
    assert!(
        refusal("ids,full_name\n").starts_with("in.csv: the header on line 1 lacks id (is it ids?); give --no-header")
    );
    assert_eq!(refusal("id,ID\n"), "in.csv: the header names the column id twice");
    assert!(refusal(&gzip(CLEAN)[..30]).starts_with("cannot read in.csv"));
    assert!(refusal(format!("id\n{}", "x".repeat(MAX_ROW_BYTES + 1))).contains("line 2: the row is longer than"));
    assert!(refusal(format!("id\n{}", "x,".repeat(MAX_COLUMNS))).contains("limit of 10000 fields"));
}

#[test]
fn a_row_of_spaces_is_kept() {
    assert_eq!(read("id,full_name\n , \n \n,\n"), [" / "]);
    let mut reader = Reader::new("in.csv", &b"id\n  \n\n"[..], &WANTED, &FileFormat::default(), |_, _| true).unwrap();
    let mut batch = Batch::default();
    reader.read(&mut batch).unwrap();
    assert_eq!(batch.rows().map(Row::raw).collect::<Vec<_>>(), [b"  "]);
}

#[test]
fn each_form_of_backslashes_reads_only_what_its_writer_writes() {
    use Backslashes::*;
    let read = |backslashes, field: &str| {
        let format = FileFormat { backslashes, ..FileFormat::default() };
        read_with(format!("id,full_name\n1,{field}\n"), format).unwrap().remove(0)
    };
    for (form, field, value) in [
        (Some(Cqlsh), r#"\"a\\\\b\\n\\x00\\xa0"#, "\"a\\b\n\0\u{a0}"),
        (Some(Cqlsh), r#""a,\"\\t""#, "a,\"\t"),
        (Some(CqlshOld), r#""\"a\\b\n\x00""#, "\"a\\b\n\0"),
        (Some(CqlshOld), r#"say \"hi\""#, "say \"hi\""),
        (Some(Dsbulk), r#""\"a\\n""#, r#""a\n"#),
        (Some(Plain), r"a\\n", r"a\\n"),
        (None, r#""{\"a\":1}""#, r#"{"a":1}"#),
        (None, r"C:\dir\new", r"C:\dir\new"),
    ] {
        assert_eq!(read(form, field), format!("1/{value}"), "{form:?}");
    }
    for (form, field) in [
        (Some(Cqlsh), r#""a\nb""#),
        (Some(Cqlsh), r#""\\\\server""#),
        (Some(Cqlsh), r"C:\\dir"),
        (Some(Cqlsh), r"\\x41"),
        (Some(Cqlsh), r#""a""b""#),
        (Some(CqlshOld), r"a\\nb"),
        (Some(CqlshOld), r#""C:\dir""#),
        (Some(Dsbulk), r#""a\nb""#),
        (Some(Dsbulk), r#"say \"hi\""#),
        (None, r"a\\nb"),
        (None, r#""\"a,\\n""#),
    ] {
        assert!(read(form, field).contains("--backslashes"), "{form:?} {field}");
    }
}

#[test]
fn rows_survive_every_block_boundary() {
    let row = "7,\"a\r\n\"\"b\"\r\n";
    let count = (SAMPLE_BYTES + BATCH_BYTES * row.len()) / row.len();
    let rows = read(format!("id,full_name\r\n{}8", row.repeat(count)));
    assert!(rows[..count].iter().all(|row| row == "7/a\r\n\"b"));
    assert!(rows[count].starts_with(&format!("in.csv, line {}:", 2 * count + 2)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn whatever_the_csv_crate_writes_reads_back(
        rows in prop::collection::vec(("[0-9]", "[a,;\"\\\\\r\n\t é]{0,6}"), 0..8),
        delimiter in prop::sample::select(&b",;\t|"[..]),
    ) {
        let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
        writer.write_record(["id", "full_name"]).unwrap();
        rows.iter().for_each(|(id, name)| writer.write_record([id, name]).unwrap());
        let expected: Vec<_> = rows.iter().map(|(id, name)| format!("{id}/{name}")).collect();
        let plain = FileFormat { backslashes: Some(Backslashes::Plain), ..FileFormat::default() };
        prop_assert_eq!(read_with(writer.into_inner().unwrap(), plain).unwrap(), expected);
    }

    #[test]
    fn any_bytes_give_at_most_a_row_a_line(body in prop::collection::vec(prop::sample::select(&b"a,\"\\\r\n \xc3\xa9"[..]), 0..24)) {
        let lines = 1 + body.iter().filter(|byte| b"\r\n".contains(byte)).count();
        for backslashes in Backslashes::ANY.iter().copied().map(Some).chain([None]) {
            let options = FileFormat { backslashes, ..FileFormat::default() };
            prop_assert!(read_with([b"id, full_name\n", &body[..]].concat(), options).unwrap().len() <= lines);
        }
    }
}
