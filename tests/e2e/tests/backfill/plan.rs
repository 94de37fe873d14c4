//! A dry run says of each check whether it passed, failed or was not made, and warns of the connector's limits.

use harness::process::run;
use harness::pulsar::topic_path;
use harness::{Cassandra, Finished, Pulsar};
use serde_json::Value;

use crate::support::{Table, read_events};

fn plan(table: &Table<'_>, flags: &[&str]) -> Finished {
    run(&mut table.backfill_with(&[&["--dry-run"], flags].concat()))
}

#[test]
fn each_check_is_listed_with_its_outcome() {
    let table = Table::of_numbers(10);
    plan(&table, &[]).succeeds().says("passed    The role may produce to the events topic").says("every check passed");

    let tenant = ["--events-topic-prefix", "persistent://nobody/prod/events-", "--create-subscription", "sub"];
    plan(&table, &tenant)
        .exits_with(3)
        .says("failed    The namespace of the events topic exists")
        .says("passed    The table can be read");
    run(&mut table.backfill_with(&tenant)).exits_with(3).says("the tenant or the namespace");

    let three = ["--export-consistency", "THREE"];
    plan(&table, &three)
        .exits_with(3)
        .says("failed    The consistency level THREE can be met")
        .says("not made  The table can be read");
    run(&mut table.backfill_with(&three)).exits_with(3).says("replication factor of 1");

    let blind = ["--pulsar-admin-url", &format!("http://127.0.0.1:{}", harness::free_port()), "--skip-topic-checks"];
    let unchecked = plan(&table, &blind).succeeds().says("not made  The events topic keeps messages");
    assert!(!unchecked.stdout.contains("every check passed"), "{unchecked}");

    table.pulsar.admin().post(&format!("{}/terminate", topic_path(&table.topic())), &Value::Null);
    plan(&table, &[]).exits_with(3).says("failed    The role may produce").says("terminated");
    assert_eq!((table.published(), table.scratch.path().read_dir().unwrap().count()), (0, 0));
}

#[test]
fn a_plan_fails_while_too_few_replicas_are_up() {
    let table = Table::on(Cassandra::shared(), Pulsar::shared(), Table::NUMBERS);
    let replication = "{'class': 'SimpleStrategy', 'replication_factor': 3}";
    table.cql.execute(&format!("CREATE KEYSPACE {} WITH replication = {replication}", table.keyspace));
    let table = table.create();
    plan(&table, &[]).exits_with(3).says("LOCAL_QUORUM cannot be met now");
    plan(&table, &["--export-consistency", "ONE"]).succeeds();
}

#[test]
fn the_connectors_limits_come_with_their_cure_and_stop_nothing() {
    let counters = Table::new("(id int PRIMARY KEY, likes counter)").create();
    plan(&counters, &[])
        .succeeds()
        .says("column likes (counter) no field")
        .says("read them from Cassandra")
        .says("WITH cdc = true");

    let table = Table::new("(id int PRIMARY KEY, days list<date>)").create();
    table.insert_numbers(0..3);
    let finished =
        run(&mut table.backfill()).succeeds().says("fails on column days (list<date>)").says("setting columns");
    finished.says("the subscription connector of").says("has no consumers");
    table.assert_sent(0..3);
    assert!(!plan(&table, &["--columns", "id"]).succeeds().stderr.contains("column days"));
    plan(&table, &["--create-subscription", "second"]).succeeds().says("already has a subscription (connector)");
}

#[test]
fn only_this_tables_topics_of_the_right_kind_are_suggested() {
    let table = Table::of_numbers(1).with_data_topic(2);
    let other = Table { keyspace: table.keyspace.clone(), name: "itemz".into(), ..Table::new(Table::NUMBERS) }.create();
    // Only its schema shows what kind of topic this is.
    let rows = format!("rows-{}.items", table.keyspace);
    run(&mut table.direct(&["--data-topic", &rows, "--create-subscription", "consumer"])).succeeds();

    let suggestion = format!("did you mean {}? ", table.topic());
    plan(&table, &["--events-topic-prefix", "persistent://public/default/"]).exits_with(3).says(&suggestion);
    let suggestion = format!("did you mean {} or {rows}? ", table.data_topic());
    run(&mut table.command("verify", &["--data-topic", "out"])).exits_with(3).says(&suggestion);
    assert!(!run(&mut other.command("verify", &[])).exits_with(3).stderr.contains("did you mean"));
}

#[test]
fn neither_a_data_topic_nor_another_tables_topic_takes_events() {
    let table = Table::of_numbers(3).with_data_topic(0);
    let backfill = |flags: &[&str]| run(&mut table.backfill_with(flags)).exits_with(3);
    backfill(&["--events-topic-prefix", "data-"]).says("has the name of the table's data topic");
    run(&mut table.direct(&[])).succeeds();
    backfill(&["--events-topic-prefix", "data-"]).says("it is a data topic");

    let twin = Table::of_numbers(2);
    run(&mut twin.backfill()).succeeds();
    backfill(&["--events-topic", &twin.topic()]).says(&format!("it has the events of {}.items", twin.keyspace));
    assert_eq!((twin.published(), read_events(table.pulsar, &table.data_topic()).len()), (2, 3));
}
