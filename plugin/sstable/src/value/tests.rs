use cql::Type;
use csv_input::{Cell, Problem, ValueFormat};

use super::order;
use crate::schema::{self, Choice};

fn data_type(cql: &str) -> Type {
    let schema = format!("CREATE TYPE u (a int, \"B\" text); CREATE TABLE k.t (k int PRIMARY KEY, v {cql})");
    schema::parse(&schema, Choice::default()).unwrap().columns.remove(1).data_type
}

fn read(cql: &str, text: &str) -> Result<Vec<u8>, Problem> {
    let mut out = Vec::new();
    super::read(&ValueFormat::default(), &data_type(cql), Cell::of(text), usize::MAX, &mut out)
        .map(|()| out)
        .map_err(|error| error.to_string())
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
        ("tuple<int, text>", &["(null, 'a')", r#"[NULL,"a"]"#, "(None, 'a')"], "ffffffff 0000000161"),
        (
            "u",
            &["{\"B\": 'a'}", r#"{"\"B\"": "a", "a": null}"#, "{A: null, B: 'a'}", "{a: , B: 'a'}"],
            "ffffffff 0000000161",
        ),
        ("list<time>", &["[00:00:00.000000001]"], "00000001 000000080000000000000001"),
        ("map<time, tinyint>", &["{00:00:00.000000001: 2}"], "00000001 000000080000000000000001 0000000102"),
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
