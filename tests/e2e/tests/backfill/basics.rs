//! A plain run, and bad input.

use std::os::unix::fs::PermissionsExt;

use harness::process::run;

use crate::support::Table;

#[test]
fn a_run_leaves_the_java_tools_files_marker_log_and_last_line() {
    let table = Table::of_numbers(3);
    let finished = run(&mut table.backfill_with(&["--keyspace", &table.keyspace.to_uppercase()])).succeeds();
    let summary = "Pulsar Importer Summary: Import status=STATUS_OK, Read mutations from disk=3, Sent mutations=3, Failed mutations=0";
    assert_eq!(finished.stdout.lines().last(), Some(summary));
    assert_eq!(table.assert_sent(0..3), 0);

    let file = table.export_folder().join("output-000001.csv");
    assert_eq!(table.export_files(), std::slice::from_ref(&file));
    assert!(std::fs::read_to_string(&file).unwrap().starts_with("id\n"));
    for private in [file, table.state_folder().join("journal.json")] {
        assert_eq!(private.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert!(
        std::fs::read_to_string(table.marker()).unwrap().starts_with(&format!("EXPORT_{}_items_20", table.keyspace))
    );
    let log = table.scratch.join("logs").read_dir().unwrap().next().unwrap().unwrap().path().join("operation.log");
    assert!(std::fs::read_to_string(log).unwrap().contains(summary));
}

#[test]
fn after_a_finished_run_the_same_command_makes_a_new_one() {
    let table = Table::of_numbers(0);
    run(&mut table.backfill()).succeeds().says("Sent mutations=0,");
    for end in [5, 8] {
        table.insert_numbers(0..end);
        run(&mut table.backfill()).succeeds().says(&format!("Sent mutations={end},"));
    }
    assert_eq!((table.assert_sent(0..8), table.export_files().len()), (5, 1));
}

#[test]
fn bad_input_gets_one_message_and_sends_nothing() {
    let table = Table::of_numbers(1);
    table.cql.execute(&format!(
        "CREATE TABLE {}.frozen_key (k int, tags frozen<list<int>>, PRIMARY KEY (k, tags))",
        table.keyspace
    ));
    table.scratch.write("a-file", "");
    let closed = format!("127.0.0.1:{}", harness::free_port());
    let near_keyspace = format!("{}x", table.keyspace);
    let cases: [(&[&str], i32, &str); 12] = [
        (&["--export-host", &closed], 3, "cannot reach Cassandra at 127.0.0.1"),
        (&["--pulsar-url", &format!("pulsar://{closed}")], 3, "check --pulsar-url"),
        (&["--pulsar-url", &table.pulsar.admin_url().replace("http", "pulsar")], 3, "cannot connect to Pulsar"),
        (&["--pulsar-url", "localhost:6650"], 2, "is not a Pulsar URL"),
        (&["--keyspace", &near_keyspace], 3, &table.keyspace),
        (&["--table", "itmes"], 3, "did you mean items?"),
        (&["--table", "frozen_key"], 3, "key column tags"),
        (&["--data-dir", "a-file/data"], 3, "check --data-dir"),
        (&["--export-local-datacenter", "datacenter2"], 3, "it has datacenter1"),
        (&["--export-username", "someone"], 2, "needs a password"),
        (&["--where", "id = 1 --"], 2, "--where is not a condition"),
        (&["--start-token", "5", "--end-token", "-5"], 2, "--start-token must be below"),
    ];
    for (flags, code, cause) in cases {
        let finished = run(&mut table.backfill_with(flags)).exits_with(code).says(cause);
        assert_eq!((finished.stderr.lines().count(), finished.stdout.as_str()), (1, ""), "{finished}");
    }
    assert_eq!(table.published(), 0);
    assert!(!table.scratch.join("data").exists());
}

#[test]
fn a_key_column_with_capitals_is_sent_with_a_warning() {
    let table = Table::new(r#"("Id" int PRIMARY KEY)"#).create();
    table.cql.execute(&format!(r#"INSERT INTO {} ("Id") VALUES (0)"#, table.cql_name()));
    run(&mut table.backfill()).succeeds().says("agent fails on a key column with capitals");
    assert_eq!(table.assert_sent(0..1), 0);
}

#[test]
fn a_dead_first_host_and_http_lookups_work() {
    let (table, dead) =
        (Table { partitions: 2, ..Table::new(Table::NUMBERS) }.create(), format!("127.0.0.1:{}", harness::free_port()));
    table.insert_numbers(0..20);
    let hosts = format!("{dead},{}", table.cassandra.address());
    for url in [table.pulsar.service_url(), table.pulsar.admin_url()] {
        run(&mut table.backfill_with(&[
            "--export-host",
            &hosts,
            "--pulsar-url",
            &url.replace("://", &format!("://{dead},")),
        ]))
        .succeeds();
    }
    assert_eq!(table.assert_sent(0..20), 20);
}
