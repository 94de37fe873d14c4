//! A table that is dropped or altered while it is being read.

use std::time::Duration;

use harness::process::{run, spawn};
use harness::wait_until;

use crate::support::Table;

const KEYS: i32 = 2000;

/// Pauses a slow run over `change`, and checks that it then fails with `cause`, having sent only the old table's keys.
#[track_caller]
fn assert_stopped_by(table: &Table<'_>, flags: &[&str], cause: &str, change: impl FnOnce()) {
    let mut running = spawn(&mut table.backfill_with(&[&["--max-rows-per-second", "200"], flags].concat()));
    wait_until("the first event", Duration::from_secs(60), || table.published() > 0);
    running.signal("STOP");
    change();
    running.signal("CONT");
    let finished = running.wait().exits_with(3).says(cause).says("--restart");
    assert!(!finished.stderr.contains("same command"), "{finished}");
    assert!(table.sent_numbers().iter().all(|id| (0..KEYS).contains(id)));
}

fn recreate(table: &Table<'_>, key_type: &str) {
    table.cql.execute(&format!("DROP TABLE {}", table.cql_name()));
    table.cql.execute(&format!("CREATE TABLE {} (id {key_type} PRIMARY KEY)", table.cql_name()));
}

#[test]
fn keys_of_a_new_table_are_not_sent_under_the_old_types() {
    let table = Table::of_numbers(KEYS);
    assert_stopped_by(&table, &[], "was dropped and created again", || {
        recreate(&table, "float");
        let insert = format!("INSERT INTO {} (id) VALUES (?)", table.cql_name());
        table.cql.execute_each(&insert, (1..KEYS).map(|id| (id as f32,)));
    });
}

#[test]
fn a_new_table_with_the_same_key_is_noticed_by_scans_and_lookups() {
    for flags in [&[][..], &["--keys-from", "keys.csv"]] {
        let table = Table::of_numbers(KEYS);
        table.scratch.write("keys.csv", (0..KEYS).fold("id\n".to_owned(), |text, id| format!("{text}{id}\n")));
        assert_stopped_by(&table, flags, "was dropped and created again", || recreate(&table, "int"));
        table.insert_numbers(0..KEYS);
        run(&mut table.backfill_with(&[flags, &["--restart"]].concat())).succeeds();
        table.assert_sent(0..KEYS);
    }
}

#[test]
fn a_dropped_table_and_a_renamed_key_column_end_the_run() {
    for (statement, cause) in [("DROP TABLE $t", "was dropped during"), ("ALTER TABLE $t RENAME id TO k", "renamed")] {
        let table = Table::of_numbers(KEYS);
        assert_stopped_by(&table, &[], cause, || drop(table.cql.execute(&statement.replace("$t", &table.cql_name()))));
    }
}

#[test]
fn a_new_value_column_does_not_disturb_a_run() {
    let table = Table::of_numbers(KEYS);
    let running = table.backfill_until(&["--max-rows-per-second", "500"], "rows", 1);
    table.cql.execute(&format!("ALTER TABLE {} ADD extra int", table.cql_name()));
    running.wait().succeeds();
    assert_eq!(table.assert_sent(0..KEYS), 0);
}
