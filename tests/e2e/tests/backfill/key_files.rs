//! `--keys-from` on the files that cqlsh, DSBulk and the Java tool wrote.

use std::collections::BTreeSet;
use std::process::Command;

use harness::process::run;

use crate::support::Table;

fn keys_from(table: &Table, recorded: &str, flags: &[&str]) -> Command {
    let mut command = table.backfill_with(flags);
    command.arg("--keys-from").arg(harness::workspace().join("tests/data").join(recorded));
    command
}

/// Asserts that the topic holds exactly the keys of the table's rows, and then that a scan sends the same.
#[track_caller]
fn assert_every_row_was_sent(table: &Table, times: usize) {
    let sent: Vec<_> = table.events().into_iter().map(|event| event.key).collect();
    run(&mut table.backfill()).succeeds();
    let scanned: BTreeSet<_> = table.events().into_iter().skip(sent.len()).map(|event| event.key).collect();
    assert_eq!(sent.len(), times * scanned.len());
    assert_eq!(BTreeSet::from_iter(sent), scanned);
}

/// A table with the keys of tests/data/exports.
fn table_of(ids: &[&str]) -> Table<'static> {
    let table = Table::new("(id text, at timestamp, b blob, PRIMARY KEY (id, at, b))").create();
    let insert = format!("INSERT INTO {} (id, at, b) VALUES (?, '2024-03-02 10:11:12.345+0000', ?)", table.cql_name());
    table.cql.execute_each(&insert, ids.iter().zip(0u8..).map(|(id, index)| (id.to_string(), vec![0xca, 0xfe, index])));
    table
}

#[test]
fn whole_table_exports_need_no_flag() {
    let table = table_of(&["a", "b c", "é", "x,y", "empty"]);
    for recorded in ["exports/dsbulk-plain", "exports/cqlsh-plain.csv"] {
        run(&mut keys_from(&table, recorded, &[])).succeeds();
    }
    assert_every_row_was_sent(&table, 2);
}

#[test]
fn escaped_keys_are_sent_as_stored_or_not_at_all() {
    let table = table_of(&["a", "say \"hi\"", "l1\nl2", r"C:\dir\new", r#"{"k":"v"}"#, " pad ", "O'Brien", "empty"]);
    for flags in
        [&["--allow-missing-rows"][..], &["--backslashes=dsbulk", "--blobs=hex"], &["--backslashes", "cqlsh-old"]]
    {
        run(&mut keys_from(&table, "exports/cqlsh-keys.csv", flags)).exits_with(2).says("--backslashes");
    }
    for recorded in ["exports/cqlsh-keys.csv", "exports/cqlsh-escapes.csv"] {
        run(&mut keys_from(&table, recorded, &["--backslashes", "cqlsh"])).succeeds();
    }
    run(&mut keys_from(&table, "exports/dsbulk-escapes", &[])).succeeds();
    assert_every_row_was_sent(&table, 3);
}

#[test]
fn an_export_of_the_java_tool_is_sent_once_its_blobs_are_settled() {
    let table = Table::new("(p int, c blob, PRIMARY KEY (p, c))").create();
    for blob in ["0x", "0xd31001", "0xfffefd"] {
        table.cql.execute(&format!("INSERT INTO {} (p, c) VALUES (1, {blob})", table.cql_name()));
    }
    let export = "wire/java-tool-export/wire/blobs";
    run(&mut keys_from(&table, export, &["--allow-missing-rows"])).exits_with(2).says("line 3").says("--blobs base64");
    run(&mut keys_from(&table, export, &["--blobs", "base64"])).succeeds();
    assert_every_row_was_sent(&table, 1);
}

#[test]
fn a_flag_for_key_files_is_refused_without_them() {
    run(&mut Table::new(Table::NUMBERS).backfill_with(&["--delimiter", ";"])).exits_with(2).says("--keys-from");
}
