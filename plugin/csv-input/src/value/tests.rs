use cql::Scalar;
use jiff::tz::TimeZone;

use super::*;
use crate::Cell;

fn read_as(format: &ValueFormat, cql: &str, cell: Cell) -> Result<Vec<u8>, Problem> {
    let mut out = Vec::new();
    format.read(Scalar::from_name(cql).unwrap(), cell, &mut out).map(|()| out)
}

fn read_with(format: &str, zone: Option<&str>, cql: &str, text: &str) -> Result<Vec<u8>, Problem> {
    let zone = zone.map(|name| TimeZone::get(name).unwrap());
    read_as(&ValueFormat { dates: format.parse()?, zone, ..ValueFormat::default() }, cql, Cell::of(text))
}

fn read(cql: &str, text: &str) -> Result<Vec<u8>, Problem> {
    read_with("iso", None, cql, text)
}

#[test]
fn dates_follow_their_pattern_and_zone() {
    let berlin = Some("Europe/Berlin");
    for (format, zone, text, utc) in [
        ("yyyy-MM-dd hh:mm:ss", None, "2015-03-25 12:30:00", "2015-03-25T12:30:00Z"),
        ("MM/dd/yyyy hh:mm:ss.SSS", None, "3/5/2015 23:01:02.045", "2015-03-05T23:01:02.045Z"),
        ("EEE, MMM d, yy h:mm a", None, "Wed, March 25, 15 12:30 AM", "2015-03-25T00:30:00Z"),
        ("yyyyMMdd'T'HHmmssX", berlin, "20150325T101112-05:30", "2015-03-25T15:41:12Z"),
        ("dd.MM.yyyy HH:mm z", berlin, "25.03.1950 10:11 UTC", "1950-03-25T10:11:00Z"),
        ("dd.MM.yyyy", berlin, "01.07.2015", "2015-06-30T22:00:00Z"),
        ("iso", berlin, "2015-01-01 00:00", "2014-12-31T23:00:00Z"),
        ("iso", berlin, "1427278272000", "2015-03-25T10:11:12Z"),
        ("seconds", berlin, "1427278272", "2015-03-25T10:11:12Z"),
        ("micros", None, "1427278272345000", "2015-03-25T10:11:12.345Z"),
        ("nanos", None, "-1000000", "1969-12-31T23:59:59.999Z"),
        ("millis", None, "-1", "1969-12-31T23:59:59.999Z"),
    ] {
        assert_eq!(read_with(format, zone, "timestamp", text).unwrap(), read("timestamp", utc).unwrap(), "{text}");
    }
    assert_eq!(read_with("d/M/yyyy", berlin, "date", "31/12/1969"), Ok(vec![0x7f, 0xff, 0xff, 0xff]));

    for (format, text, problem) in [
        ("yyyy-MM-dd", "2015-13-01", "no such date"),
        ("yyyy-MM-dd HH:mm:SS", "2015-03-25 10:11:45", "ss the second"),
        ("yyyy-MM-dd HH:ss", "2015-03-25 10:11", "mm is the minute"),
        ("micros", "1427278272345678", "--truncate-timestamps"),
        ("iso", "1427278272345678", "--date-pattern micros"),
        ("yyyy-MM-dd", "2015-03-25 10:11", "expected a date like"),
        ("yyyy-MM-dd", "15-03-25", "expected a date like"),
        ("yyyyMMdd", "2015111", "expected a date like"),
        ("yyyy-mm-dd", "2015-03-25", "a month (MM)"),
        ("yyyy-MM-dd HH:MM", "", "MM is the month and mm the minute"),
        ("iso", "1427278272", "unit is unclear"),
        ("iso", "20150325", "unit is unclear"),
        ("iso", "03/04/2015", "--date-pattern"),
        ("iso", "2015-03-29 02:30", "skipped this time"),
        ("iso", "2015-10-25 02:30", "this time twice"),
    ] {
        let error = read_with(format, berlin, "timestamp", text).unwrap_err();
        assert!(error.contains(problem), "{error}");
    }
}

#[test]
fn a_value_with_one_meaning_needs_no_flag() {
    for (cql, text, plain) in [
        ("date", "2023/03/02", "2023-03-02"),
        ("date", "2 Mar 2023", "2023-03-02"),
        ("date", "Thursday, March 2, 2023", "2023-03-02"),
        ("date", "2023-03-02 00:00:00", "2023-03-02"),
        ("date", "25/03/2023", "2023-03-25"),
        ("date", "3/3/2023", "2023-03-03"),
        ("timestamp", "02-Apr-2020", "2020-04-02"),
        ("timestamp", "2023/3/2 1:05 PM", "2023-03-02T13:05Z"),
        ("timestamp", "2023/03/02 10:11:12.345+01:00", "2023-03-02T09:11:12.345Z"),
        ("timestamp", "Thu Apr 02 09:03:16 UTC 2020", "2020-04-02T09:03:16Z"),
        ("timestamp", "Thu Apr  2 09:03:16 2020", "2020-04-02T09:03:16Z"),
        ("timestamp", "Thu, 02 Apr 2020 09:03:16 GMT", "2020-04-02T09:03:16Z"),
        ("timestamp", "02/Apr/2020:09:03:16 -0100", "2020-04-02T10:03:16Z"),
        ("timestamp", "999999999999", "2001-09-09T01:46:39.999Z"),
        ("int", "1.0", "1"),
        ("bigint", "-1200.000", "-1200"),
        ("varint", " 7.00 ", "7"),
    ] {
        assert_eq!(read(cql, text), Ok(read(cql, plain).unwrap()), "{text}");
    }
}

#[test]
fn a_value_with_two_meanings_or_none_names_what_settles_it() {
    for (cql, text, advice) in [
        ("timestamp", "202105150311", "--date-pattern millis or yyyyMMddHHmm"),
        ("timestamp", "210515031100", "--date-pattern millis or yyMMddHHmmss"),
        ("timestamp", "20210515031100", "yyyyMMddHHmmss"),
        ("date", "02/03/2023", r#"--date-pattern "dd/MM/yyyy" or "MM/dd/yyyy""#),
        ("timestamp", "2.3.2023 10:11", r#""dd.MM.yyyy HH:mm" or "MM.dd.yyyy HH:mm""#),
        ("timestamp", "Thu Apr 02 09:03:16 CST 2020", "--date-pattern"),
        ("timestamp", "Fri Apr 02 09:03:16 UTC 2020", "--date-pattern"),
        ("timestamp", "02-Apr-20", "--date-pattern"),
        ("timestamp", "2023-03-02 10:11:12.345678+00", "--truncate-timestamps"),
        ("date", "20230302", "--date-pattern"),
        ("date", "2023-03-02 10:11", "without a time of day"),
        ("int", "1.000", "may separate thousands"),
        ("int", "NaN", "--null-text 'NaN'"),
        ("int", "1.5", "expected an int"),
        ("int", ".0", "expected an int"),
        ("int", "NULL", "--null-text 'NULL'"),
        ("uuid", r"\N", r"--null-text '\N'"),
        ("blob", "null", "--null-text 'null'"),
    ] {
        let message = ValueFormat::default().explain("c", text, &read(cql, text).unwrap_err());
        assert!(message.contains(advice), "{message}");
    }
}

#[test]
fn truncating_keeps_the_millisecond_that_was_written() {
    let format = ValueFormat { truncates_timestamps: true, ..ValueFormat::default() };
    for (text, cut) in [
        ("2023-03-02 10:11:12.345999+00", "2023-03-02T10:11:12.345Z"),
        ("1969/12/31 23:59:59.999999", "1969-12-31T23:59:59.999Z"),
    ] {
        assert_eq!(read_as(&format, "timestamp", Cell::of(text)), Ok(read("timestamp", cut).unwrap()));
    }
}

#[test]
fn a_blob_that_begins_with_0x_may_be_base64() {
    let read = |blobs, text| {
        let cell = Cell { may_be_base64: true, ..Cell::of(text) };
        read_as(&ValueFormat { blobs, ..ValueFormat::default() }, "blob", cell).map(hex::encode)
    };
    assert!(read(None, "0xAB").unwrap_err().contains("--blobs"));
    assert_eq!(read(Some(BlobForm::Hex), "0xAB").unwrap(), "ab");
    assert_eq!(read(Some(BlobForm::Base64), "0xAB").unwrap(), "d31001");
    assert_eq!(read(None, "0xZz").unwrap(), "d31673");
    assert_eq!(read(None, "0xcafe").unwrap(), "cafe");
    assert_eq!(read(None, r"\xab").unwrap(), "ab");
}
