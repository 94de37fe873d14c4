//! The run goes no faster than its rate limit, its backlog limit, and the topic's quotas and TTL allow.

use std::time::Duration;

use harness::Pulsar;
use harness::process::{run, spawn};
use harness::pulsar::topic_path;
use serde_json::{Value, json};

use crate::support::{Consumers, Table, different_keys, strict_broker};

#[test]
fn max_backlog_counts_events_inside_batches_and_keeps_the_consumer_fed() {
    const KEYS: u64 = 40_000;
    let table = Table::of_numbers(KEYS as i32);
    let consumer = Consumers::start(table.pulsar, &table.topic(), "Failover", 1, 3000, 0);
    let mut running = spawn(&mut table.backfill_with(&["--max-backlog", "10000", "--wait"]));
    let mut backlogs = Vec::new();
    while !running.has_ended() {
        let published = table.published();
        backlogs.extend(
            (published > 10_000 && published < KEYS).then(|| published.saturating_sub(consumer.count() as u64)),
        );
        std::thread::sleep(Duration::from_millis(100));
    }
    running.wait().succeeds().says("Batching: on, in full batches").says("--max-backlog 10,000");
    assert_eq!(consumer.count() as u64, KEYS, "--wait ends only after the last event");
    assert!(backlogs.len() > 10 && backlogs.iter().all(|backlog| (1..12_000).contains(backlog)), "{backlogs:?}");
}

#[test]
fn the_rate_limit_is_reached_and_never_passed() {
    let table = Table::of_numbers(6000);
    let consumer = Consumers::start(table.pulsar, &table.topic(), "Key_Shared", 1, 0, 0);
    run(&mut table.backfill_with(&["--max-rows-per-second", "1000"])).succeeds();
    let deliveries = consumer.wait_for(6000);
    assert!(deliveries[5999].published - deliveries[0].published >= 5700);
    // A busy machine can slow any stretch of the run, but hardly every one.
    let quickest = deliveries.windows(2000).map(|stretch| stretch[1999].published - stretch[0].published).min();
    assert!(quickest < Some(2600), "2,000 events took at least {quickest:?} ms");
}

#[test]
fn a_wait_that_gives_up_is_resumed_without_sending_again() {
    let table = Table::of_numbers(5);
    let finished = run(&mut table.backfill_with(&["--wait", "--max-stall", "2s", "--restart"]));
    finished
        .exits_with(3)
        .says("the subscription connector (which has no consumers) to consume")
        .says("the same command without --restart");
    assert_eq!(table.assert_sent(0..5), 0);
    let _consumer = Consumers::start(table.pulsar, &table.topic(), "Failover", 1, 0, 0);
    run(&mut table.backfill_with(&["--wait"])).succeeds().says("Sent mutations=0,");
    run(&mut table.backfill()).succeeds().says("Sent mutations=5,");
}

#[test]
fn max_backlog_counts_the_batches_of_the_run_that_it_resumes() {
    let table = Table::of_numbers(3000);
    for _ in 0..2 {
        run(&mut table.backfill_with(&["--batching", "full", "--max-backlog", "1000", "--max-stall", "1s"]))
            .exits_with(3);
    }
    assert!((900..=1000).contains(&table.published()), "{}", table.published());
}

fn a_small_quota_is_never_reached(policy: &str) {
    const QUOTA: u64 = 100_000;
    let (table, namespace) = Table::in_namespace(strict_broker(), 6000);
    let (topic, quota) = (table.topic(), json!({"limitSize": QUOTA, "limitTime": -1, "policy": policy}));
    table.pulsar.admin().post(&format!("{namespace}/backlogQuota"), &quota);
    let consumer = Consumers::start(table.pulsar, &topic, "Key_Shared", 1, 1500, 0);
    let mut running = spawn(&mut table.backfill());
    while !running.has_ended() {
        assert!(table.pulsar.admin().stats(&topic)["backlogSize"].as_u64().unwrap() < QUOTA * 8 / 10);
        std::thread::sleep(Duration::from_millis(50));
    }
    running.wait().succeeds().says("backlog quota of");
    assert_eq!(different_keys(&consumer.wait_for(6000)), 6000);
}

#[test]
fn a_quota_that_evicts_loses_nothing() {
    a_small_quota_is_never_reached("consumer_backlog_eviction");
}

#[test]
fn a_quota_that_holds_producers_never_does() {
    a_small_quota_is_never_reached("producer_request_hold");
}

#[test]
fn a_quota_that_refuses_producers_never_does() {
    a_small_quota_is_never_reached("producer_exception");
}

#[test]
fn no_event_outlives_a_short_ttl() {
    let (table, namespace) = Table::in_namespace(Pulsar::shared(), 4000);
    let topic = table.topic();
    table.pulsar.admin().post(&format!("{namespace}/messageTTL"), &json!(8));
    let mut running = spawn(&mut table.backfill_with(&["--wait"]));
    running.wait_for_output("a consumer to connect to connector, or the message TTL of 8s");
    let consumer = Consumers::start(table.pulsar, &topic, "Key_Shared", 1, 300, 0);
    while !running.has_ended() {
        // A broker expires messages only every few minutes, so it is told to.
        let _ = table.pulsar.admin().request(
            "POST",
            &format!("{}/subscription/connector/expireMessages/8", topic_path(&topic)),
            &Value::Null,
        );
        std::thread::sleep(Duration::from_millis(500));
    }
    running.wait().succeeds();
    let deliveries = consumer.wait_for(4000);
    assert_eq!(different_keys(&deliveries), 4000);
    assert!(deliveries.iter().all(|one| one.consumed - one.published < 6400));
}
