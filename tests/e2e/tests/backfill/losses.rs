//! A run never succeeds after acknowledged events were dropped unread, unless it has sent them again.

use std::process::Command;
use std::time::Duration;

use harness::process::{Running, run};
use harness::pulsar::topic_path;
use serde_json::Value;

use crate::support::{Consumers, Table, different_keys};

const KEYS: i32 = 2400;
const SLOW: [&str; 2] = ["--max-rows-per-second", "400"];

fn stop(mut running: Running) {
    running.signal("TERM");
    running.wait().exits_with(4);
}

fn subscription(topic: &str) -> String {
    format!("{}/subscription/connector", topic_path(topic))
}

fn delete(table: &Table<'_>, path: &str) {
    table.pulsar.admin().request("DELETE", &format!("{path}?force=true"), &Value::Null).unwrap();
}

/// A broker expires messages only every few minutes, so it is told to.
fn expire(table: &Table<'_>) {
    harness::wait_until("events to expire", Duration::from_secs(30), || {
        let _ = table.pulsar.admin().request(
            "POST",
            &format!("{}/expireMessages/1", subscription(&table.topic())),
            &Value::Null,
        );
        table.pulsar.admin().stats(&table.topic())["subscriptions"]["connector"]["totalMsgExpired"].as_u64() > Some(0)
    });
}

fn clear_backlog(table: &Table<'_>) {
    table.pulsar.admin().post(&format!("{}/skip_all", subscription(&table.topic())), &Value::Null);
}

fn create_again(table: &Table<'_>) {
    delete(table, &subscription(&table.topic()));
    table.pulsar.admin().create_subscription(&table.topic(), "connector");
}

fn expire_and_unload(table: &Table<'_>) {
    expire(table);
    table.pulsar.admin().unload(&table.topic());
}

const LOSSES: [fn(&Table<'_>); 4] = [expire, expire_and_unload, clear_backlog, create_again];

#[test]
fn events_dropped_during_a_run_are_sent_again() {
    std::thread::scope(|scope| {
        for lose in LOSSES {
            scope.spawn(move || {
                let table = Table::of_numbers(KEYS);
                let running = table.backfill_until(&SLOW, "acknowledged", 600);
                lose(&table);
                // The run may look just between a subscription's deletion and its creation.
                let finished = running.wait();
                let finished =
                    if finished.stderr.contains("was deleted, and") { run(&mut table.backfill()) } else { finished };
                finished.succeeds().says("Starting from the first row, because the subscription connector");
                table.assert_unread(0..KEYS);
            });
        }
    });
}

#[test]
fn events_dropped_between_a_stop_and_its_resume_are_sent_again() {
    let delete_topic: fn(&Table<'_>) = |table| delete(table, &topic_path(&table.topic()));
    let delete_subscription: fn(&Table<'_>) = |table| delete(table, &subscription(&table.topic()));
    for (lose, signal) in
        LOSSES.into_iter().chain([delete_topic, delete_subscription]).zip(["TERM", "KILL"].into_iter().cycle())
    {
        let table = Table::of_numbers(KEYS);
        let mut running = table.backfill_until(&SLOW, "acknowledged", 200);
        running.signal(signal);
        running.wait();
        lose(&table);
        run(&mut table.backfill_with(&["--create-subscription", "connector"])).succeeds();
        table.assert_unread(0..KEYS);
    }
}

#[test]
fn skip_finished_does_not_pass_over_a_loss() {
    let table = Table::of_numbers(50);
    run(&mut table.backfill()).succeeds();
    run(&mut table.backfill_with(&["--skip-finished"])).succeeds().says("Sent mutations=0,");
    expire(&table);
    run(&mut table.backfill_with(&["--skip-finished"])).succeeds().says("expired").says("Sent mutations=50,");
    table.assert_unread(0..50);
}

#[test]
fn a_subscription_deleted_on_any_partition_fails_every_run_until_it_is_back() {
    let table = Table { partitions: 4, ..Table::new(Table::NUMBERS) }.create();
    table.insert_numbers(0..KEYS);
    table.pulsar.admin().create_subscription(&table.topic(), "monitoring");
    let running = table.backfill_until(&SLOW, "acknowledged", 200);
    delete(&table, &subscription(&format!("{}-partition-2", table.topic())));
    running.wait().exits_with(3).says("the subscription connector of").says("partition-2 was deleted");
    run(table.scratch.tool("cassandra-cdc").arg("status")).succeeds().says("messages were lost");
    for flags in [&[][..], &["--skip-finished"], &["--export-only"], &["--where", "id = 1"]] {
        run(&mut table.backfill_with(flags)).exits_with(3).says("--restart");
    }
    run(&mut table.backfill_with(&["--create-subscription", "connector"])).succeeds();
    table.assert_unread(0..KEYS);
}

#[test]
fn a_subscription_that_is_not_the_connectors_can_be_deleted() {
    let table = Table::of_numbers(KEYS);
    table.pulsar.admin().create_subscription(&table.topic(), "forgotten");
    let running = table.backfill_until(&SLOW, "acknowledged", 200);
    delete(&table, &format!("{}/subscription/forgotten", topic_path(&table.topic())));
    running.wait().exits_with(3).says("--subscription");
    run(&mut table.backfill_with(&["--subscription", "conector"]))
        .exits_with(3)
        .says("no durable subscription conector");
    run(&mut table.backfill_with(&["--subscription", "connector"])).succeeds().says("Resuming");
    assert!(table.assert_sent(0..KEYS) < 400);
}

#[test]
fn a_cause_that_keeps_dropping_events_ends_the_run_with_the_loss_in_the_journal() {
    let table = Table::of_numbers(KEYS);
    let mut running = table.backfill_until(&SLOW, "acknowledged", 1);
    while !running.has_ended() {
        clear_backlog(&table);
        std::thread::sleep(Duration::from_millis(300));
    }
    running.wait().exits_with(1).says("passed over messages that no consumer got").says("sends everything again");
    assert_eq!(table.journal()["loss"]["subscription"], "connector");
    run(&mut table.backfill_with(&["--skip-finished"])).succeeds();
    table.assert_unread(0..KEYS);
}

#[test]
fn a_backlog_of_a_few_large_batches_that_is_cleared_under_a_consumer_is_noticed() {
    const KEYS: i32 = 30_000;
    let table = Table::of_numbers(KEYS);
    let consumer = Consumers::start(table.pulsar, &table.topic(), "Failover", 1, 50, 0);
    let mut running = table.backfill_until(&["--wait"], "acknowledged", KEYS as u64);
    clear_backlog(&table);
    running.wait_for_output("Starting from the first row, because the subscription connector");
    harness::wait_until("the second run", Duration::from_secs(60), || table.published() == 2 * KEYS as u64);
    let consumed = consumer.stop();
    table.assert_unread((0..KEYS).filter(|id| !consumed.contains(id)));
}

#[test]
fn so_is_one_that_is_cleared_after_a_stop_when_a_consumer_has_read_some() {
    const KEYS: i32 = 30_000;
    let table = Table::of_numbers(KEYS);
    let consumer = Consumers::start(table.pulsar, &table.topic(), "Failover", 1, 200, 0);
    stop(table.backfill_until(&["--wait"], "acknowledged", KEYS as u64));
    consumer.wait_for(1500);
    drop(consumer);
    clear_backlog(&table);
    run(&mut table.backfill()).succeeds().says("Starting from the first row, because the subscription connector");
    table.assert_unread(0..KEYS);
}

#[test]
fn a_consumer_that_comes_after_an_unload_does_not_hide_a_cleared_backlog() {
    let table = Table::of_numbers(KEYS);
    stop(table.backfill_until(&SLOW, "acknowledged", 600));
    clear_backlog(&table);
    table.pulsar.admin().unload(&table.topic());
    let consumer = Consumers::start(table.pulsar, &table.topic(), "Failover", 1, 0, 0);
    run(&mut table.backfill()).succeeds().says("Starting from the first row");
    assert_eq!(different_keys(&consumer.wait_for(KEYS as usize)), KEYS as usize);
}

#[test]
fn consumers_unloads_and_stops_feign_no_loss() {
    let table = Table { partitions: 2, ..Table::new(Table::NUMBERS) }.create();
    table.insert_numbers(0..2 * KEYS);
    let consumers = Consumers::start(table.pulsar, &table.topic(), "Key_Shared", 2, 150, 0);
    let running = table.backfill_until(&SLOW, "acknowledged", 600);
    table.pulsar.admin().unload(&table.topic());
    consumers.wait_for(1500);
    stop(running);
    table.pulsar.admin().unload(&table.topic());
    let finished = run(&mut table.backfill_with(&["--wait"])).succeeds().says("Resuming");
    assert!(!finished.stderr.contains("from the first row"), "{finished}");
}

/// `--export-only`, with Pulsar named or not.
fn export(table: &Table<'_>, names_pulsar: bool) -> Command {
    let mut command = table.scratch.tool("cassandra-cdc");
    command.arg("backfill").args(if names_pulsar { table.flags() } else { table.source_flags() }).arg("--export-only");
    command
}

#[test]
fn an_export_that_is_older_than_the_subscription_is_refused() {
    for (names_pulsar, has_topic, by_flag) in
        [(true, false, true), (false, false, false), (true, true, false), (false, true, false), (true, true, true)]
    {
        let table = Table::new(Table::NUMBERS).create_without_topic();
        let create_topic = || table.pulsar.admin().create_topic(&table.topic(), 0);
        has_topic.then(create_topic);
        table.insert_numbers(0..2);
        run(&mut export(&table, names_pulsar)).succeeds();
        table.insert_numbers(2..3);
        if !by_flag {
            (!has_topic).then(create_topic);
            table.pulsar.admin().create_subscription(&table.topic(), "connector");
        }
        let flags: &[&str] = if by_flag { &["--create-subscription", "connector"] } else { &[] };
        run(&mut table.backfill_with(flags)).exits_with(3).says("would never be sent").says("--restart");
        run(table.backfill_with(flags).arg("--restart")).succeeds();
        assert_eq!(table.assert_sent(0..3), 0);
    }
}

#[test]
fn an_export_that_is_newer_than_the_subscription_is_sent() {
    for names_pulsar in [true, false] {
        let table = Table::of_numbers(5);
        run(&mut export(&table, names_pulsar)).succeeds();
        if names_pulsar {
            table.pulsar.admin().unload(&table.topic());
        }
        run(&mut table.backfill()).succeeds().says("100% read");
        assert_eq!(table.assert_sent(0..5), 0);
    }
}

#[test]
fn a_leftover_export_of_the_java_tool_is_moved_aside_and_the_table_is_read() {
    let table = Table::of_numbers(3);
    harness::write_file(&table.export_folder().join("output-000001.csv"), "id\n1\n99\n");
    harness::write_file(&table.marker(), "EXPORT_x");
    run(&mut table.backfill()).succeeds().says("the Java tool's export").says("Moved an export that we did not write");
    assert_eq!(table.assert_sent(0..3), 0);

    let aside = table.scratch.join("data/__replaced__").read_dir().unwrap().next().unwrap().unwrap().path();
    run(table.backfill().arg("--keys-from").arg(aside)).exits_with(1).says("Sent mutations=1, Failed mutations=1");
    assert_eq!(table.sent_numbers(), [0, 1, 1, 2]);
}
