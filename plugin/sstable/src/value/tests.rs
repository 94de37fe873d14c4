use super::*;
use crate::schema::{Choice, Table};

fn data_type(cql: &str) -> Type {
    let schema = format!("CREATE TYPE u (a int, \"B\" text); CREATE TABLE k.t (k int PRIMARY KEY, v {cql})");
    Table::parse(&schema, Choice::default()).unwrap().columns.remove(1).data_type
}

fn read_with(format: &str, zone: Option<&str>, cql: &str, text: &str) -> Result<Vec<u8>, Problem> {
    let reader = ValueReader { dates: format.parse()?, zone: zone.map(|name| TimeZone::get(name).unwrap()) };
    let mut out = Vec::new();
    reader.read(&data_type(cql), text, &mut out).map(|()| out)
}

fn read(cql: &str, text: &str) -> Result<Vec<u8>, Problem> {
    read_with("iso", None, cql, text)
}

#[test]
fn cql_literals_and_json_give_the_protocols_bytes() {
    for (cql, texts, bytes) in [
        ("list<tinyint>", &["[2,1]", " [ \"2\" , '1' ] "][..], "00000002 0000000102 0000000101"),
        ("set<tinyint>", &["{1, -1, 1}", "[-1,1]"], "00000002 00000001ff 0000000101"),
        ("list<text>", &["['''\"']", r#"["'\""]"#, r#"["\u0027\u0022"]"#, "[$$'\"$$]"], "00000001 000000022722"),
        (
            "map<tinyint, text>",
            &["{2: '', 1: 'a'}", r#"{"1":"a","2":""}"#],
            "00000002 0000000101 0000000161 0000000102 00000000",
        ),
        ("map<frozen<list<int>>, boolean>", &["{[]: true}", r#"{"[]": true}"#], "00000001 0000000400000000 0000000101"),
        ("tuple<int, text>", &["(null, 'a')", r#"[NULL,"a"]"#], "ffffffff 0000000161"),
        ("u", &["{\"B\": 'a'}", r#"{"\"B\"": "a", "a": null}"#, "{A: null, B: 'a'}"], "ffffffff 0000000161"),
        ("list<time>", &["[00:00:00.000000001]"], "00000001 000000080000000000000001"),
        ("vector<float, 2>", &["[1, -2]"], "3f800000 c0000000"),
        ("vector<text, 1>", &["['a']"], "0161"),
    ] {
        for text in texts {
            assert_eq!(read(cql, text).map(hex::encode), Ok(bytes.replace(' ', "")), "{text}");
        }
    }
}

#[test]
fn a_bad_literal_is_refused_with_the_place() {
    for (cql, text, problem) in [
        ("list<int>", "1,2", "expected '[' at \"1,2\""),
        ("list<int>", "[1", "expected ',' or ']' at the end"),
        ("list<int>", "[1,]", "expected a value"),
        ("list<int>", "[1] x", "expected the end"),
        ("list<int>", "[x]", "at \"x\", expected an int"),
        ("list<int>", "['']", "expected an int"),
        ("list<int>", "[null]", "cannot hold null"),
        ("list<text>", "[a]", "expected text in quotes"),
        ("list<text>", "['a]", "closing quote"),
        ("map<int, int>", "{1: 1, 1: 2}", "one key twice"),
        ("tuple<int, int>", "(1)", "a tuple of 2 values"),
        ("u", "{c: 1}", "has no field \"c\""),
        ("u", "{a: 1, a: 2}", "there twice"),
        ("vector<float, 2>", "[1]", "a vector of 2 values, not 1"),
        ("list<frozen<list<int>>>", &"[".repeat(1_000_000), "expected an int"),
    ] {
        let error = read(cql, text).unwrap_err();
        assert!(error.contains(problem), "{error}");
    }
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
        ("millis", None, "-1", "1969-12-31T23:59:59.999Z"),
    ] {
        assert_eq!(read_with(format, zone, "timestamp", text).unwrap(), read("timestamp", utc).unwrap(), "{text}");
    }
    assert_eq!(read_with("d/M/yyyy", berlin, "date", "31/12/1969"), Ok(vec![0x7f, 0xff, 0xff, 0xff]));

    for (format, text, problem) in [
        ("yyyy-MM-dd", "2015-13-01", "expected a date like yyyy-MM-dd"),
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
fn sortable_forms_rise_as_cassandras_comparators_do() {
    let sortable = |cql, text| {
        let mut out = Vec::new();
        order::write(&data_type(cql), &read(cql, text).unwrap(), &mut out);
        out
    };
    for (cql, rising) in [
        ("blob", "0x 0x00 0x0000 0x0001 0x01 0xff"),
        ("int", "-2147483648 -1 0 1"),
        ("varint", "-100000000000000000000 -129 -128 -1 0 127 128 100000000000000000000"),
        ("decimal", "-1E+9 -1.11 -1.1 -0.001 0.00 1E-9 0.99 1 1.01 10"),
        ("float", "-Infinity -1 -0.0 0.0 1e-45 Infinity NaN"),
        (
            "timeuuid",
            "ffffffff-0000-1000-0000-000000000000 00000000-0001-1000-8000-000000000000 00000000-0001-1000-7f00-000000000000",
        ),
        (
            "uuid",
            "ffffffff-0000-1000-7f00-000000000000 ffffffff-0000-1000-8000-000000000000 00000000-0000-4000-8000-000000000000",
        ),
        ("list<text>", "[] [''] ['',''] ['a']"),
        ("tuple<int, int>", "(null,null) (null,1) (-1,null) (-1,0)"),
    ] {
        let forms: Vec<_> = rising.split(' ').map(|text| sortable(cql, text)).collect();
        assert!(forms.is_sorted_by(|a, b| a < b && !b.starts_with(a)), "{cql}");
    }
    assert_eq!(sortable("decimal", "1.0"), sortable("decimal", "1.00"));
}
