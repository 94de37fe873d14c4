//! `--written-since` and `--written-until`.

use std::collections::BTreeMap;

use harness::process::run;
use serde_json::Value;

use crate::support::{Table, read_events};

/// Noon UTC on the first of May 2024, and on the days after it, in microseconds.
fn noon_of_day(day: i64) -> i64 {
    (1_714_564_800 + (day - 1) * 86_400) * 1_000_000
}

const SECOND_OF_MAY: [&str; 4] =
    ["--written-since", "2024-05-02T00:00Z", "--written-until", "2024-05-02 23:59:59+0000"];

fn write(table: &Table<'_>, time: i64, change: &str) {
    table.cql.execute(&format!("UPDATE {} USING TIMESTAMP {time} SET {change}", table.cql_name()));
}

#[test]
fn rows_written_in_the_window_are_sent_and_so_are_those_of_unknown_age() {
    let table = Table::new("(id int PRIMARY KEY, note text, other text, tags set<int>)").create().with_data_topic(0);
    for day in 1..=3 {
        write(&table, noon_of_day(day), &format!("note = 'x' WHERE id = {day}"));
        write(&table, noon_of_day(day), &format!("tags = tags + {{1}} WHERE id = 1{day}"));
    }
    write(&table, noon_of_day(2), "other = 'x' WHERE id = 4");
    write(&table, noon_of_day(3), "note = 'x' WHERE id = 4");
    write(&table, noon_of_day(1) / 1000, "note = 'its client counts milliseconds' WHERE id = 5");
    table.insert_numbers(6..7);
    // Before Cassandra 5, the write time of a collection cannot be read.
    let of_sets: &[i32] = if table.cassandra.version() >= "5" { &[12] } else { &[11, 12, 13] };
    let expected = [&[2, 4, 5, 6], of_sets].concat();

    run(&mut table.backfill_with(&SECOND_OF_MAY)).succeeds();
    assert_eq!(table.sent_numbers(), expected);
    assert!(!table.marker().exists());
    let direct = [&["--direct", "--output-format", "key-value-json"], &SECOND_OF_MAY[..]].concat();
    run(&mut table.backfill_with(&direct)).succeeds();
    let rows = read_events(table.pulsar, &table.data_topic());
    let json = |text: &[u8]| serde_json::from_slice::<Value>(text).unwrap();
    let rows: BTreeMap<i32, Value> =
        rows.iter().map(|row| (json(&row.key)["id"].as_i64().unwrap() as i32, json(&row.payload))).collect();
    assert_eq!(Vec::from_iter(rows.keys().copied()), expected);
    assert_eq!(rows[&4], serde_json::json!({"note": "x", "other": "x", "tags": null}));

    let backwards = ["--written-since", "2024-05-02T00:00Z", "--written-until", "2024-05-01T00:00Z"];
    run(&mut table.backfill_with(&backwards)).exits_with(2).says("must not be later");
    run(table.backfill_with(&["--written-since", "2024-05-02 10:00"]).env("TZ", "CET-1"))
        .exits_with(2)
        .says("time zone");
}

#[test]
fn a_static_write_selects_its_partition_but_does_not_date_its_rows() {
    let table = Table::new("(id int, seq int, shared text static, note text, PRIMARY KEY (id, seq))").create();
    for (id, day) in [(1, 1), (2, 2), (3, 1), (4, 1), (5, 2)] {
        write(&table, noon_of_day(day), &format!("shared = 'x' WHERE id = {id}"));
    }
    [1, 2].iter().for_each(|id| write(&table, noon_of_day(1), &format!("note = 'x' WHERE id = {id} AND seq = 0")));
    table.cql.execute(&format!("INSERT INTO {} (id, seq) VALUES (3, 0)", table.cql_name()));
    run(&mut table.backfill_with(&SECOND_OF_MAY)).succeeds();
    let mut ids: Vec<u8> = table.events().iter().map(|event| event.key[0] / 2).collect();
    ids.sort_unstable();
    assert_eq!(ids, [2, 3, 5]);
}
