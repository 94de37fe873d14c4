//! What DSBulk and cqlsh export must load as the table that it came from.

use std::path::Path;

use harness::java::{Jdk, QUICK_START};
use harness::process::run;
use harness::{Finished, maven};

use crate::loading::{Route, load, raw_rows};
use crate::support::Table;

/// The table of tests/data/exports, with `{ks}` for its keyspace.
const RECORDED_TYPE: &str = "CREATE TYPE {ks}.ep (service text, ip inet, port int);";
const RECORDED_COLUMNS: &str =
    "(id text, at timestamp, b blob, note text, price decimal, d double, f float, ok boolean,
    day date, tm time, dur duration, tags set<text>, m map<text, blob>, e frozen<ep>, PRIMARY KEY (id, at, b))";
const PLAIN: [&str; 5] = ["a", "b c", "é", "x,y", ""];
const ESCAPES: [&str; 8] = ["a", "say \"hi\"", "l1\nl2", r"C:\dir\new", r#"{"k":"v"}"#, " pad ", "O'Brien", ""];

/// Creates the table `items`, and one like it called `loaded`, whose schema goes to schema.cql.
fn twins(user_type: &str, columns: &str) -> Table<'static> {
    let table = Table { name: "unused".into(), ..Table::new(Table::NUMBERS) }.create_without_topic();
    let user_type = user_type.replace("{ks}", &table.keyspace);
    let loaded = format!("CREATE TABLE {}.loaded {columns}", table.keyspace);
    table.cql.execute(&user_type);
    table.cql.execute(&loaded);
    table.scratch.write("schema.cql", user_type + &loaded);
    Table { name: "items".into(), definition: columns.into(), ..table }.create()
}

fn convert(table: &Table, input: &Path, flags: &[&str]) -> Finished {
    run(table.scratch.tool("csv-to-sstable").args(["--schema", "schema.cql", "--output", "out"]).arg(input).args(flags))
}

#[track_caller]
fn assert_loads_the_same(table: &Table, rows: usize) {
    load(table.cassandra, Route::Import, &table.scratch.join("out").join(&table.keyspace).join("loaded"));
    let read = |name| raw_rows(&table.cql, &format!("SELECT * FROM {}.{name}", table.keyspace));
    let (source, loaded) = (read("items"), read("loaded"));
    assert_eq!((source.len(), loaded.len()), (rows, rows));
    for (source, loaded) in source.iter().zip(&loaded) {
        for (column, values) in source.iter().zip(loaded).enumerate() {
            assert_eq!(
                values.0,
                values.1,
                "column {column} of {:?}",
                source[0].as_deref().map(String::from_utf8_lossy)
            );
        }
    }
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// cqlsh writes empty text as null, and rounds floats to six decimals.
fn check_recorded(name: &str, texts: &[&str], flags: &[&str]) {
    let (table, is_cqlsh) = (twins(RECORDED_TYPE, RECORDED_COLUMNS), name.starts_with("cqlsh"));
    for (text, index) in texts.iter().zip(0..) {
        let or = |other: &str| if text.is_empty() { other.to_owned() } else { literal(text) };
        let (id, tag, note) = (or("'empty'"), or("'e'"), or(if is_cqlsh { "null" } else { "''" }));
        let (double, float) = (1234567.123456789 / f64::from(index + 1), if is_cqlsh { 0.123457 } else { 0.1234567 });
        table.cql.execute(&format!(
            "INSERT INTO {} (id, at, b, note, price, d, f, ok, day, tm, dur, tags, m, e) VALUES ({id},
             '2024-03-02 10:11:12.345+0000', 0xcafe0{index}, {note}, 12.50, {double}, {float}, true, '2024-01-02',
             '01:02:03.000456', 1d1h, {{{tag}, 'z'}}, {{'k': 0x0001ff}}, {{service: {}, ip: '10.0.0.1', port: null}})",
            table.cql_name(),
            literal(text),
        ));
    }
    let input = harness::workspace().join("tests/data/exports").join(name);
    if !flags.is_empty() {
        convert(&table, &input, &[]).exits_with(2).says("--backslashes");
    }
    convert(&table, &input, flags).succeeds();
    assert_loads_the_same(&table, texts.len());
}

#[test]
fn the_recorded_files_of_cqlsh_load_value_for_value() {
    check_recorded("cqlsh-plain.csv", &PLAIN, &[]);
    check_recorded("cqlsh-escapes.csv", &ESCAPES, &["--backslashes", "cqlsh"]);
}

#[test]
fn the_recorded_folders_of_dsbulk_load_value_for_value() {
    check_recorded("dsbulk-plain", &PLAIN, &[]);
    check_recorded("dsbulk-escapes", &ESCAPES, &["--backslashes", "dsbulk"]);
}

#[test]
fn awkward_values_survive_the_real_dsbulk_as_rows_and_as_keys() {
    let table = twins(
        r#"CREATE TYPE {ks}.ep (service text, "Port" int, raw blob);"#,
        r#"("Id" text, b blob, note text, raw blob, at timestamp, day date, tm time, dur duration, d double, f float,
            price decimal, big varint, ip inet, id2 uuid, ok boolean, l list<text>, m map<text, blob>,
            by_time map<timestamp, frozen<set<double>>>, t tuple<int, text>, e frozen<ep>, PRIMARY KEY ("Id", b))"#,
    );
    let more = [
        "\\",
        "\\\"",
        "\"",
        "\"\"",
        "a,\\",
        r"a\\nb",
        "  ",
        "\t",
        "cr\r\nlf",
        "#hash",
        "NULL",
        r"\N",
        "\u{feff}😀",
        "\u{1}",
    ];
    let texts = [&ESCAPES[..], &more].concat();
    // In Base64, these blobs are empty, 0xAB, NULL and 0xZz.
    let blobs = ["0x", "0xd31001", "0x3542cb", "0xd31673", "0x00ff"];
    let times = ["0", "-1", "1709374272345", "202105150311", "-62135596800000", "253402300799999"];
    let doubles = ["0.1", "-0.0", "NaN", "-Infinity", "1.7976931348623157E308", "4.9E-324", "1.0E10"];
    let floats = ["0.1", "NaN", "Infinity", "3.4028235E38", "1.4E-45", "16777216"];
    let prices = ["12.50", "-0.000000001", "123456789012345678901234567890.123456789", "0.00"];
    let durations = ["1d1h", "-2mo3d", "1y2mo3d4h5m6s7ms8us9ns"];
    for (index, text) in texts.iter().enumerate() {
        let pick = |values: &[&'static str]| values[index % values.len()];
        let (id, text, blob) = (literal(if text.is_empty() { "empty" } else { text }), literal(text), pick(&blobs));
        table.cql.execute(&format!(
            r#"INSERT INTO {} ("Id", b, note, raw, at, day, tm, dur, d, f, price, big, ip, id2, ok, l, m, by_time, t, e)
               VALUES ({id}, {blob}, {text}, {blob}, {time}, '0001-01-01', '23:59:59.999999999', {}, {}, {}, {},
               -123456789012345678901234567890, '2001:db8::1', 3920dd7d-dcbf-4c2e-bbe5-f300b720ae0d, {}, [{text}, 'x'],
               {{{text}: {blob}}}, {{{time}: {{0.5, -1.0E10}}}}, (null, {text}), {{service: {text}, "Port": 1, raw: {blob}}})"#,
            table.cql_name(),
            pick(&durations),
            pick(&doubles),
            pick(&floats),
            pick(&prices),
            index % 2 == 0,
            time = pick(&times),
        ));
    }
    table.cql.execute(&format!(r#"INSERT INTO {} ("Id", b) VALUES ('only a key', 0x01)"#, table.cql_name()));

    let mut dsbulk = Jdk::require(17).command("java");
    dsbulk.current_dir(table.scratch.path()).args(QUICK_START).args(["-cp", &maven::dsbulk().class_path()]);
    dsbulk.args(["com.datastax.oss.dsbulk.runner.DataStaxBulkLoader", "unload", "-k", &table.keyspace, "-t", "items"]);
    // Its driver cannot parse a vector column, which another test's keyspace may have.
    dsbulk.args(["--driver.advanced.metadata.schema.refreshed-keyspaces", &table.keyspace]);
    let node = table.cassandra.address();
    run(dsbulk.args(["-h", &node.ip().to_string(), "-port", &node.port().to_string(), "-url", "unloaded"])).succeeds();

    let flags = ["--backslashes", "dsbulk", "--blobs", "base64"];
    convert(&table, Path::new("unloaded"), &flags).succeeds();
    assert_loads_the_same(&table, texts.len() + 1);
    run(table.backfill_with(&flags).args(["--keys-from", "unloaded"])).succeeds();
    assert_eq!(table.events().len(), texts.len() + 1);
}
