//! A topic that nobody would read is refused before the first row is read, and nothing is created.

use harness::process::run;
use harness::pulsar::topic_path;
use serde_json::{Value, json};

use crate::support::{Table, new_namespace};

fn without_topic() -> Table<'static> {
    let table = Table::new(Table::NUMBERS).create_without_topic();
    table.insert_numbers(0..10);
    table
}

/// Flags under which the REST API cannot be found.
fn blind(table: &Table<'_>, more: &[&str]) -> std::process::Command {
    let mut command = table.scratch.tool("cassandra-cdc");
    let closed = format!("http://127.0.0.1:{}", harness::free_port());
    command
        .arg("backfill")
        .args(table.source_flags())
        .args(["--pulsar-url", &table.pulsar.service_url(), "--pulsar-admin-url", &closed])
        .args(more);
    command
}

#[test]
fn a_missing_topic_is_refused_with_its_near_matches() {
    let table = Table::of_numbers(1);
    let mistyped = ["--events-topic-prefix", "event-"];
    for mut command in [table.backfill_with(&mistyped), blind(&table, &mistyped)] {
        run(&mut command).exits_with(3).says("does not exist").says(&table.topic()).says("--create-subscription");
    }
    let topics = table.pulsar.admin().get("namespaces/public/default/topics").to_string();
    assert!(!topics.contains(&format!("event-{}", table.keyspace)) && !table.scratch.join("data").exists());
    run(&mut table.backfill_with(&["--events-topic-prefix", "persistent://public/nowhere/events-"]))
        .exits_with(3)
        .says("does not exist");
}

#[test]
fn a_topic_that_keeps_nothing_is_refused_unless_allowed() {
    let table = without_topic();
    table.pulsar.admin().create_topic(&table.topic(), 2);
    table.pulsar.admin().create_subscription(&format!("{}-partition-0", table.topic()), "connector");
    run(&mut table.backfill())
        .exits_with(3)
        .says("partition-1 has no durable subscription")
        .says("--allow-no-subscription");
    assert_eq!(table.published(), 0);
    run(&mut table.backfill_with(&["--allow-no-subscription"])).succeeds().says("Sent mutations=10,");
}

#[test]
fn enough_retention_stands_in_for_a_subscription() {
    let table = without_topic();
    let (admin, namespace) = (table.pulsar.admin(), new_namespace(table.pulsar));
    admin.post(
        &format!("namespaces/{namespace}/retention"),
        &json!({"retentionTimeInMinutes": 60, "retentionSizeInMB": -1}),
    );
    admin.create_topic(&format!("persistent://{namespace}/{}", table.topic()), 0);
    run(&mut table.backfill_with(&["--events-topic-prefix", &format!("persistent://{namespace}/events-")]))
        .succeeds()
        .says("Sent mutations=10,");
}

#[test]
fn create_subscription_makes_what_is_missing_with_or_without_the_rest_api() {
    for sees in [true, false] {
        let (table, flags) = (without_topic(), ["--create-subscription", "later", "--skip-topic-checks"]);
        run(&mut if sees { table.backfill_with(&flags) } else { blind(&table, &flags) }).succeeds();
        assert_eq!(table.assert_sent(0..10), 0);
        assert_eq!(table.pulsar.admin().stats(&table.topic())["subscriptions"]["later"]["msgBacklog"], 10);
    }
}

#[test]
fn another_key_schema_is_refused_with_the_difference() {
    let table = Table::of_numbers(1);
    run(&mut table.backfill()).succeeds();
    table.cql.execute(&format!("DROP TABLE {}", table.cql_name()));
    table.cql.execute(&format!("CREATE TABLE {} (id text, at date, PRIMARY KEY (id, at))", table.cql_name()));
    run(&mut table.backfill())
        .exits_with(3)
        .says("its key is (id int), and the table's is (id string, at null or date)");
}

#[test]
fn without_the_rest_api_it_sends_only_when_told_to_skip_the_checks() {
    let table = Table::of_numbers(10);
    for flags in [&[][..], &["--dry-run"], &["--allow-no-subscription"], &["--create-subscription", "later"]] {
        run(&mut blind(&table, flags)).exits_with(3).says("--pulsar-admin-url").says("--skip-topic-checks");
    }
    run(&mut blind(&table, &["--skip-topic-checks", "--dry-run"])).succeeds().says("2 not made");
    let finished =
        run(&mut blind(&table, &["--skip-topic-checks"])).succeeds().says("Batching: off").says("--pulsar-admin-url");
    assert_eq!(finished.stderr.matches("could not check").count(), 1);
    assert_eq!(table.assert_sent(0..10), 0);
    run(&mut blind(&table, &["--max-backlog", "5"])).exits_with(3).says("--max-backlog and --wait cannot work");
}

#[test]
fn a_topic_that_is_deleted_during_the_run_fails_it() {
    let table = Table::of_numbers(3000);
    let running = table.backfill_until(&["--max-rows-per-second", "100"], "acknowledged", 1);
    table
        .pulsar
        .admin()
        .request("DELETE", &format!("{}?force=true", topic_path(&table.topic())), &Value::Null)
        .unwrap();
    running.wait().exits_with(3).says("--restart");
}

#[test]
fn a_wrong_admin_url_is_not_taken_for_a_missing_topic() {
    let table = Table::of_numbers(1);
    let wrong = table.pulsar.admin_url() + "/admin/v2";
    run(&mut table.backfill_with(&["--pulsar-admin-url", &wrong])).exits_with(3).says("cannot check").says(&wrong);
}
