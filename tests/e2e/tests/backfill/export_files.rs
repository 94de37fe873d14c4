//! A key that goes through the export files reaches the topic as it would have without them.

use harness::process::run;

use crate::support::Table;

/// Sends the table straight from Cassandra, and then through `--export-only`. Returns the keys of either run.
fn keys_sent_both_ways(table: &Table, rows: usize, flags: &[&str]) -> Vec<Vec<u8>> {
    run(&mut table.backfill_with(&["--no-export-files", "--data-dir", "direct"])).succeeds();
    run(table.backfill_with(flags).arg("--export-only")).succeeds();
    // A file that did not read back would be exported again, and the test would then prove nothing.
    let sent = run(&mut table.backfill_with(flags)).succeeds().says("100% read");
    assert!(!sent.stderr.contains("exported again"), "{}", sent.stderr);

    let mut direct: Vec<_> = table.events().into_iter().map(|event| event.key).collect();
    let mut from_files = direct.split_off(rows);
    direct.sort();
    from_files.sort();
    assert_eq!(from_files, direct);
    direct
}

#[test]
fn null_clustering_cells_of_a_compact_table_stay_null() {
    for (kind, value) in [("int", "7"), ("text", "''")] {
        let definition = format!("(p int, c1 int, c2 {kind}, v int, PRIMARY KEY (p, c1, c2)) WITH COMPACT STORAGE");
        let table = Table::new(&definition).create();
        table.cql.execute(&format!("INSERT INTO {} (p, c1, v) VALUES (0, 0, 0)", table.cql_name()));
        table.cql.execute(&format!("INSERT INTO {} (p, c1, c2, v) VALUES (0, 0, {value}, 0)", table.cql_name()));
        // In Avro, p is 0, c1 takes the union's second branch and is 0, and c2 takes the branch for null.
        assert_eq!(keys_sent_both_ways(&table, 2, &[])[0], [0, 2, 0, 0]);
    }
}

#[test]
fn a_key_that_begins_like_a_byte_order_mark_survives_utf_16() {
    let table = Table::new("(id text PRIMARY KEY)").create();
    table.cql.execute(&format!("INSERT INTO {} (id) VALUES ('\u{feff}a')", table.cql_name()));
    let flags = ["--export-dsbulk-option", "--connector.csv.encoding=UTF-16|--connector.csv.header=false"];
    assert_eq!(keys_sent_both_ways(&table, 1, &flags), ["\x08\u{feff}a".as_bytes()]);
}
