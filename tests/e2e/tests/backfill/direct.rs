//! `--direct` on a table that nobody changes.

use std::collections::BTreeSet;
use std::time::Duration;

use harness::process::{run, spawn};
use harness::pulsar::topic_path;
use serde_json::{Value, json};

use crate::support::{Consumers, Event, Table, different_keys, read_events};

fn numbers(count: i32) -> Table<'static> {
    Table::of_numbers(count).with_data_topic(0)
}

fn rows(table: &Table<'_>) -> Vec<Event> {
    read_events(table.pulsar, &table.data_topic())
}

fn different_rows(table: &Table<'_>) -> usize {
    rows(table).into_iter().map(|row| row.key).collect::<BTreeSet<_>>().len()
}

fn holds(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

#[test]
fn the_format_and_the_columns_are_never_guessed_and_no_value_reaches_the_disk() {
    let table = Table::new("(id int PRIMARY KEY, name text, private text)").create().with_data_topic(0);
    table.cql.execute(&format!("INSERT INTO {} (id, name, private) VALUES (1, 'visible', 'hidden')", table.cql_name()));
    run(&mut table.backfill_with(&["--direct"])).exits_with(2).says("--output-format");
    let plan = run(&mut table.direct(&["--columns", "name", "--dry-run"])).succeeds().says("key-value-avro").stdout;
    assert!(plan.contains("Columns        name\n") && !plan.contains("visible"), "{plan}");

    run(&mut table.direct(&["--columns", "name", "--message-property", "origin=backfill,run=a=b"])).succeeds();
    run(&mut table.backfill_with(&["--direct"])).exits_with(3).says("private").says("--columns");
    run(&mut table.backfill_with(&["--direct", "--columns", "name", "--output-format", "json"])).exits_with(3);
    run(&mut table.backfill_with(&["--direct", "--columns", "name"]))
        .succeeds()
        .says("sent 1 row (0 of them as events)");
    let rows = rows(&table);
    assert!(rows.len() == 2 && rows.iter().all(|row| row.payload == b"\x02\x0evisible"), "{rows:?}");
    assert_eq!(
        [json!(rows[0].properties), json!(rows[1].properties)],
        [json!({"origin": "backfill", "run": "a=b"}), json!({})]
    );
    assert_eq!(table.published(), 0);
    run(table.scratch.command("grep").args(["-r", "-e", "visible", "-e", "hidden", "."])).exits_with(1);
}

#[test]
fn both_topics_must_keep_their_messages() {
    let table = Table::of_numbers(5);
    run(&mut table.direct(&[])).exits_with(3).says("does not exist").says("--data-topic");
    run(&mut table.direct(&["--events-topic-prefix", "none-", "--allow-no-subscription", "--keys-from", "x"]))
        .exits_with(2);
    run(&mut table.direct(&["--create-subscription", "reader"])).succeeds();
    let subscriptions = |topic: String| {
        Vec::from_iter(table.pulsar.admin().stats(&topic)["subscriptions"].as_object().unwrap().keys().cloned())
    };
    assert_eq!((subscriptions(table.data_topic()), different_rows(&table)), (vec!["reader".to_owned()], 5));
    assert!(!subscriptions(table.topic()).contains(&"reader".to_owned()));
    run(&mut table.direct(&["--events-topic-prefix", "none-"])).exits_with(3).says("--events-topic-prefix");
    run(&mut table.backfill()).succeeds();
    run(&mut table.direct(&["--data-topic", &table.topic()])).exits_with(3).says("events topic");
}

#[test]
fn a_row_that_is_too_large_goes_as_an_event_and_large_rows_fit_the_memory() {
    let table = Table::new("(id int PRIMARY KEY, body blob)").create().with_data_topic(0);
    let size = |id: i32| if id == 0 { 6 << 20 } else { 1 << 20 };
    for ids in Vec::from_iter(0..150).chunks(10) {
        let rows = ids.iter().map(|&id| (id, vec![id as u8; size(id)]));
        table.cql.execute_each(&format!("INSERT INTO {} (id, body) VALUES (?, ?)", table.cql_name()), rows);
    }
    let mut running = spawn(&mut table.direct(&["--memory", "8MB"]));
    let mut peak_kib = 0;
    while !running.has_ended() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", running.pid())).unwrap_or_default();
        let peak =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok());
        peak_kib = peak.unwrap_or(peak_kib);
        std::thread::sleep(Duration::from_millis(10));
    }
    running.wait().succeeds().says("sent 150 rows (1 of them as events)").says("Sent mutations=150,");
    assert_eq!((table.sent_numbers(), different_rows(&table)), (vec![0], 149));
    assert!(holds(&table.events()[0].payload, "BACK_FILL_REPAIR_"));
    // The debug binary's own pages are about 40 MB of this.
    assert!((1..140_000).contains(&peak_kib), "{peak_kib} KiB");
}

#[test]
fn max_backlog_and_wait_are_about_the_data_topic() {
    let table = numbers(6000);
    run(&mut table.direct(&["--max-backlog", "1000", "--max-stall", "2s"])).exits_with(3).says("--max-backlog 1,000");
    assert!((900..=1000).contains(&rows(&table).len()));
    let consumer = Consumers::start(table.pulsar, &table.data_topic(), "Key_Shared", 2, 0, 0);
    run(&mut table.direct(&["--max-backlog", "1000", "--wait"])).succeeds().says("Resuming");
    assert_eq!(table.pulsar.admin().stats(&table.data_topic())["subscriptions"]["connector"]["msgBacklog"], 0);
    assert_eq!(different_keys(&consumer.wait_for(rows(&table).len())), 6000);
    assert_eq!(table.published(), 0, "an orderly stop leaves nothing in doubt");
}

#[test]
fn shards_and_selections_cover_the_table_once() {
    let table = numbers(300);
    for flags in [
        ["--end-token", "0", "--shard", "0/2"],
        ["--end-token", "0", "--shard", "1/2"],
        ["--start-token", "0", "--data-dir", "rest"],
    ] {
        run(&mut table.direct(&flags)).succeeds();
    }
    run(&mut table.direct(&["--where", "id = 7", "--data-dir", "one"])).succeeds();
    assert_eq!((rows(&table).len(), different_rows(&table)), (301, 300));
}

#[test]
fn rows_that_the_data_topic_drops_are_written_again() {
    let table = numbers(2400);
    let running = table.backfill_until(&Table::direct_flags(&["--max-rows-per-second", "400"]), "acknowledged", 600);
    table
        .pulsar
        .admin()
        .post(&format!("{}/subscription/connector/skip_all", topic_path(&table.data_topic())), &Value::Null);
    running.wait().succeeds().says("Starting from the first row");
    assert!(rows(&table).len() >= 3000 && different_rows(&table) == 2400);
}

#[test]
fn skip_finished_notices_that_an_event_in_place_of_a_row_was_lost() {
    let table = Table::new("(id int PRIMARY KEY, body blob)").create().with_data_topic(0);
    let rows = [(0, vec![0u8; 6 << 20]), (1, vec![1])];
    table.cql.execute_each(&format!("INSERT INTO {} (id, body) VALUES (?, ?)", table.cql_name()), rows);
    run(&mut table.direct(&[])).succeeds();
    run(&mut table.direct(&["--skip-finished"])).succeeds().says("is left alone");
    table.pulsar.admin().post(&format!("{}/subscription/connector/skip_all", topic_path(&table.topic())), &Value::Null);
    run(&mut table.direct(&["--skip-finished"])).succeeds().says("sent 2 rows (1 of them as events)");
    table.assert_unread(0..1);
}

#[test]
fn a_new_column_is_not_written_unless_the_connector_is_known_to_write_it() {
    for columns in [None, Some("note")] {
        let table = numbers(3000);
        let mut flags = vec!["--max-rows-per-second", "500"];
        flags.extend(columns.into_iter().flat_map(|columns| ["--columns", columns]));
        let running = table.backfill_until(&Table::direct_flags(&flags), "acknowledged", 200);
        table.cql.execute(&format!("ALTER TABLE {} ADD private text", table.cql_name()));
        table.cql.execute_each(
            &format!("UPDATE {} SET private = 'hidden' WHERE id = ?", table.cql_name()),
            (0..3000).map(|id| (id,)),
        );
        let finished = running.wait().says("The columns of");
        if columns.is_some() {
            finished.succeeds();
        } else {
            finished.exits_with(3).says("private").says("--columns");
            run(&mut table.direct(&["--columns", "note"])).succeeds().says("Resuming");
        }
        assert!(different_rows(&table) == 3000 && !rows(&table).iter().any(|row| holds(&row.payload, "hidden")));
    }
}

#[test]
fn a_migration_of_many_alters_is_outlasted() {
    let table = numbers(3000);
    let flags = Table::direct_flags(&["--max-rows-per-second", "300", "--columns", "note"]);
    let running = table.backfill_until(&flags, "acknowledged", 1);
    (0..25)
        .for_each(|index| drop(table.cql.execute(&format!("ALTER TABLE {} ADD extra{index} int", table.cql_name()))));
    running.wait().succeeds().says("The columns of");
    assert_eq!(different_rows(&table), 3000);
}
