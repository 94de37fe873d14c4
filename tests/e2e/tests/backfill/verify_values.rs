//! `verify` compares values and repairs. The servers are real, and the connector is a stand-in.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::TryStreamExt;
use harness::live_table::{DEFINITION, LiveTable, Setup};
use harness::process::{run, spawn};
use harness::pulsar::topic_path;
use pulsar::producer::Message;
use pulsar::{Consumer, TokioExecutor};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::support::{Table, avro_int, block_on};

const FORMATS: [&str; 3] = ["key-value-avro", "key-value-json", "json"];
const NOTES: &str = "(id int PRIMARY KEY, note text, tags set<int>)";

fn verify(table: &Table<'_>, flags: &[&str]) -> Command {
    table.command("verify", &[&["--agent-delay", "1s"], flags].concat())
}

fn execute(table: &Table<'_>, statement: &str) {
    table.cql.execute(&statement.replace("$table", &table.cql_name()).replace("$keyspace", &table.keyspace));
}

fn listed(table: &Table<'_>, finding: &str) -> BTreeSet<String> {
    let text = std::fs::read_to_string(table.state_folder().join(format!("{finding}-keys.csv"))).unwrap_or_default();
    text.lines().skip(1).map(String::from).collect()
}

/// Answers the events of a table of [`NOTES`] until it is dropped. Like the connector, it writes sets in its own order.
fn start_connector(table: &Table<'_>, events_topic: &str, data_topic: &str, format: &'static str) -> JoinSet<()> {
    let (session, select) =
        (table.cql.session.clone(), format!("SELECT note, tags FROM {} WHERE id = ?", table.cql_name()));
    block_on(async {
        let client = pulsar::Pulsar::builder(table.pulsar.service_url(), TokioExecutor).build().await.unwrap();
        let mut events: Consumer<Vec<u8>, _> =
            client.consumer().with_topic(events_topic).with_subscription("connector").build().await.unwrap();
        let mut data = client.producer().with_topic(data_topic).build().await.unwrap();
        JoinSet::from_iter([async move {
            while let Some(event) = events.try_next().await.unwrap() {
                let key = event.key_bytes().unwrap().unwrap();
                let rows =
                    session.query_unpaged(&*select, (avro_int(&key),)).await.unwrap().into_rows_result().unwrap();
                data.send_non_blocking(message(format, key, rows.maybe_first_row().unwrap()))
                    .await
                    .unwrap()
                    .await
                    .unwrap();
                events.ack(&event).await.unwrap();
            }
        }])
    })
}

/// Notes are short and tags are small, so that each number takes one byte in Avro.
fn message(format: &str, avro_key: Vec<u8>, row: Option<(String, Vec<i32>)>) -> Message {
    let id = avro_int(&avro_key);
    let payload = match (format, row.map(|(note, tags)| (note, Vec::from_iter(tags.into_iter().rev())))) {
        ("json", None) => "{}".into(),
        (_, None) => Vec::new(),
        ("json", Some((note, tags))) => json!({"tags": tags, "note": note, "id": id}).to_string().into(),
        ("key-value-json", Some((note, tags))) => json!({"tags": tags, "note": note}).to_string().into(),
        (_, Some((note, tags))) => {
            let tags = Vec::from_iter(tags.iter().map(|tag| *tag as u8 * 2));
            [&[2, note.len() as u8 * 2], note.as_bytes(), &[2, tags.len() as u8 * 2], &tags, &[0]].concat()
        }
    };
    let key = match format {
        "json" => json!({"id": id}).to_string(),
        "key-value-json" => BASE64_STANDARD.encode(json!({"id": id}).to_string()),
        _ => BASE64_STANDARD.encode(avro_key),
    };
    Message {
        payload,
        partition_key: Some(key),
        partition_key_b64_encoded: Some(format != "json"),
        ..Message::default()
    }
}

fn insert_notes(table: &Table<'_>, ids: std::ops::Range<i32>, note: &str) {
    let insert = format!("INSERT INTO {} (id, note, tags) VALUES (?, '{note}', {{1, 2, 3}})", table.cql_name());
    table.cql.execute_each(&insert, ids.map(|id| (id,)));
}

#[test]
fn each_kind_of_difference_is_found_and_repaired_in_every_format() {
    let table = Table::new(NOTES).create();
    insert_notes(&table, 0..100_000, "old");
    let topics = FORMATS.map(|format| {
        let (prefix, data) = (format!("{format}-events-"), format!("{format}-{}", table.data_topic()));
        let events = format!("{prefix}{}.items", table.keyspace);
        for topic in [&events, &data] {
            table.pulsar.admin().create_topic(topic, 0);
            table.pulsar.admin().create_subscription(topic, "connector");
        }
        let flags = ["--events-topic-prefix", &prefix, "--data-topic", &data];
        run(table.backfill_with(&flags).args(["--direct", "--restart", "--output-format", format])).succeeds();
        (format, prefix, events, data)
    });
    insert_notes(&table, 100_000..100_030, "new");
    insert_notes(&table, 100..200, "private");
    table.cql.execute_each(&format!("DELETE FROM {} WHERE id = ?", table.cql_name()), (500..550).map(|id| (id,)));

    for (format, prefix, events, data) in &topics {
        let verify = |flags: &[&str]| {
            verify(
                &table,
                &[&["--events-topic-prefix", prefix, "--data-topic", data, "--memory", "8MB"], flags].concat(),
            )
        };
        let found =
            run(&mut verify(&[])).exits_with(1).says("30 missing, 100 stale, 50 extra").says("differs in note\n");
        assert!(!found.stdout.contains("private"), "{}", found.stdout);
        for (finding, ids) in [("missing", 100_000..100_030), ("stale", 100..200), ("extra", 500..550)] {
            assert_eq!(listed(&table, finding), ids.map(|id| id.to_string()).collect(), "{format}");
        }

        let _connector = start_connector(&table, events, data, format);
        let pasted = found.stderr.lines().last().unwrap().strip_prefix("cassandra-cdc ").unwrap();
        run(table.scratch.tool("cassandra-cdc").args(pasted.split(' ')).arg("--show-values"))
            .succeeds()
            .says(r#"note ("private" in the table, "old" on the topic)"#)
            .says("after 180 repair events, 99,980 keys in the table, 99,980 on");
        assert!(listed(&table, "stale").is_empty());
    }
}

#[test]
fn live_changes_raise_no_alarm_and_static_values_are_repaired() {
    let table = Table { partitions: 2, ..Table::new(DEFINITION) }.create().with_data_topic(3);
    let rows = (0..6000).map(|row| (row / 20, row % 20, row));
    table.cql.execute_each(&format!("INSERT INTO {} (p, c, v) VALUES (?, ?, ?)", table.cql_name()), rows);
    run(&mut table.direct(&[])).succeeds();
    let (name, events_topic, data_topic) = (&table.cql_name(), &table.topic(), &table.data_topic());
    let setup = Setup { table: name, events_topic, data_topic, partitions: 300, rows: 20, changes_per_second: 100 };
    let mut live = LiveTable::start(table.cassandra, table.pulsar, &setup);

    harness::wait_until("a backlog", Duration::from_secs(60), || table.published() > 100);
    let mut first = spawn(&mut verify(&table, &[]));
    first.wait_for_output("Waiting for the connector's backlog");
    live.start_connector();
    first.wait().succeeds();
    for _ in 1..10 {
        run(&mut verify(&table, &[])).succeeds().says("0 missing, 0 stale, 0 extra");
    }

    live.stop_changes();
    harness::wait_until("the connector to catch up", Duration::from_secs(120), || {
        table.pulsar.admin().stats(events_topic)["subscriptions"]["connector"]["msgBacklog"] == 0
    });
    execute(&table, "UPDATE $table SET s = 5 WHERE p = 7");
    execute(&table, "UPDATE $table SET s = 5 WHERE p = 1000");
    run(&mut verify(&table, &["--repair"]))
        .succeeds()
        .says("1 missing, 1 stale, 0 extra")
        .says("a partition differs in s\n");
}

#[test]
fn messages_of_an_older_schema_version_are_read_by_it() {
    for format in FORMATS {
        let table =
            Table::new("(id int PRIMARY KEY, gone int, m map<text, float>, z text)").create().with_data_topic(0);
        execute(&table, "CREATE TYPE $keyspace.place (name text)");
        execute(&table, "ALTER TABLE $table ADD home frozen<place>");
        execute(&table, "INSERT INTO $table (id, gone, m, home, z) VALUES (1, 1, {'a': 0.1}, {name: 'x'}, '😀')");
        execute(&table, "INSERT INTO $table (id, z) VALUES (2, 'z')");
        run(&mut table.backfill_with(&["--direct", "--output-format", format])).succeeds();
        execute(&table, "ALTER TABLE $table DROP gone");
        execute(&table, "ALTER TYPE $keyspace.place ADD zip int");
        execute(&table, "ALTER TABLE $table ADD added int");
        run(&mut verify(&table, &["--columns", ".*"])).succeeds().says("0 missing, 0 stale, 0 extra");

        execute(&table, "UPDATE $table SET added = 1 WHERE id = 2");
        run(&mut verify(&table, &[])).succeeds().says("lacks some columns (added)");
        run(&mut verify(&table, &["--columns", ".*"])).exits_with(1).says("1 stale").says("differs in added\n");
        run(&mut verify(&table, &["--keys-only"])).succeeds();
    }
}

#[test]
fn a_counter_row_is_not_taken_for_a_delete_and_the_two_topics_are_not_confused() {
    let table = Table::new("(id int PRIMARY KEY, hits counter)").create().with_data_topic(0);
    execute(&table, "UPDATE $table SET hits = hits + 1 WHERE id = 1");
    run(&mut table.direct(&[])).succeeds();
    run(&mut verify(&table, &[])).succeeds().says("1 key in the table, 1 on");
    run(&mut verify(&table, &["--keys-only"])).succeeds();

    run(&mut table.backfill()).succeeds();
    run(&mut verify(&table, &["--data-topic", &table.topic()])).exits_with(3).says("is an events topic");
    run(&mut verify(&table, &["--events", "--events-topic-prefix", "data-"])).exits_with(3).says("is a data topic");
}

#[test]
fn a_compacted_topic_is_verified_like_any_other() {
    let table = Table::new(NOTES).create().with_data_topic(0);
    insert_notes(&table, 0..50, "old");
    run(&mut table.backfill_with(&["--dry-run"])).succeeds().says("topicPolicies set-retention");
    run(&mut table.direct(&["--batching", "off"])).succeeds();
    insert_notes(&table, 0..50, "new");
    run(&mut table.direct(&[])).succeeds();
    let (admin, path) = (table.pulsar.admin(), format!("{}/compaction", topic_path(&table.data_topic())));
    admin.put(&path, &Value::Null);
    harness::wait_until("the compaction", Duration::from_secs(120), || admin.get(&path)["status"] == "SUCCESS");
    run(&mut table.backfill_with(&["--dry-run"])).succeeds().says("is compacted, so it keeps what verify needs");

    insert_notes(&table, 49..52, "newest");
    run(&mut verify(&table, &[])).exits_with(1).says("2 missing, 1 stale, 0 extra").says("differs in note\n");
}

#[test]
fn a_stopped_run_resumes_and_shards_and_samples_keep_to_their_tokens() {
    let table = Table::new(NOTES).create().with_data_topic(2);
    insert_notes(&table, 0..4000, "old");
    run(&mut table.direct(&[])).succeeds();
    table.cql.execute_each(&format!("DELETE FROM {} WHERE id = ?", table.cql_name()), (0..200).map(|id| (id,)));
    let report = |flags: &[&str]| {
        run(verify(&table, flags).args(["--report", "report.json"])).exits_with(1);
        serde_json::from_slice::<Value>(&std::fs::read(table.scratch.join("report.json")).unwrap()).unwrap()
    };
    let counts = |report: &Value| {
        ["table_keys", "missing", "stale", "extra"].map(|name| report["tables"][0][name].as_u64().unwrap())
    };

    let mut slow = spawn(&mut verify(&table, &["--max-rows-per-second", "100"]));
    let journal = table.state_folder().join("verify/journal.json");
    let has_rows = || std::fs::read_to_string(&journal).is_ok_and(|text| text.contains(r#""table_runs":[{"#));
    harness::wait_until("a checkpoint", Duration::from_secs(120), has_rows);
    slow.signal("KILL");
    drop(slow);
    let resumed = report(&[]);
    assert_eq!(counts(&resumed), [3800, 0, 0, 200]);
    assert!(resumed["counts"]["read"].as_u64().unwrap() < 3500 && !journal.exists(), "{resumed}");

    let [first, second] = ["0/2", "1/2"].map(|shard| counts(&report(&["--shard", shard])));
    assert_eq!([0, 1, 2, 3].map(|index| first[index] + second[index]), [3800, 0, 0, 200]);
    let [rows, missing, stale, extra] = counts(&report(&["--sample", "25"]));
    assert!((800..1100).contains(&rows) && (25..80).contains(&extra) && missing + stale == 0, "{rows} {extra}");
}
