//! Faults between the tool and Pulsar. Each test reads the topic back.

use std::collections::BTreeSet;
use std::time::Duration;

use harness::process::run;
use harness::proxy::pulsar::{LOOKUP_RESPONSE, PRODUCER, SEND, SEND_RECEIPT, error};
use harness::proxy::{Fault, Proxy, Rule};
use harness::pulsar::topic_path;
use harness::{Cassandra, Pulsar};

use crate::support::Table;

const KEYS: i32 = 3000;
/// Under this limit on an entry's size, a batch holds no more than this many keys.
const SMALL_MESSAGE_BYTES: u64 = 600;
const KEYS_PER_BATCH: i32 = 6;
const SLOW: [&str; 2] = ["--max-rows-per-second", "700"];

/// Runs once with one key an entry, and once in batches. The rules count frames, so the second run has more keys.
fn rides_out<Rules: IntoIterator<Item = Rule>>(rules: impl Fn() -> Rules) {
    rides_out_with(rules(), "off", KEYS);
    rides_out_with(rules(), "full", KEYS * KEYS_PER_BATCH);
}

fn rides_out_with(rules: impl IntoIterator<Item = Rule>, batching: &str, keys: i32) {
    let table = Table::of_numbers(keys);
    let proxy = Proxy::pulsar_announcing(table.pulsar, Some(SMALL_MESSAGE_BYTES));
    let fired: Vec<_> = rules.into_iter().map(|rule| proxy.add(rule)).collect();
    let flags = ["--pulsar-url", &proxy.service_url(), "--batching", batching, "--max-stall", "12s"];
    run(&mut table.backfill_with(&flags)).succeeds().says(&format!("Sent mutations={keys},"));
    assert!(fired.iter().all(|rule| rule.count() > 0));
    // A broken connection repeats at most what was on its way.
    assert!(table.assert_sent(0..keys) < fired.len().min(4) * keys as usize);
    let entries: BTreeSet<_> = table.events().iter().map(|event| event.entry).collect();
    assert_eq!(entries.len() as u64 * 2 < table.published(), batching == "full");
}

#[test]
fn cut_connections_and_errors_are_ridden_out() {
    let refusals =
        [error::SERVICE_NOT_READY, error::PRODUCER_BUSY, error::QUOTA_HOLDS_PRODUCER, error::QUOTA_REFUSES_PRODUCER];
    let rules = || {
        [
            Rule::pulsar(SEND, Fault::Cut).after(300).times(1),
            Rule::pulsar(SEND_RECEIPT, Fault::Cut).after(600).times(1),
            Rule::pulsar(SEND, Fault::PulsarError(error::PERSISTENCE)).after(900).times(1),
            Rule::pulsar(SEND_RECEIPT, Fault::PulsarError(error::PERSISTENCE)).after(1200).times(1),
            Rule::pulsar(LOOKUP_RESPONSE, Fault::Cut).after(3).times(1),
        ]
    };
    rides_out(|| {
        rules()
            .into_iter()
            .chain(refusals.map(|code| Rule::pulsar(PRODUCER, Fault::PulsarError(code)).after(1).times(1)))
    });
}

#[test]
fn a_swallowed_send_or_acknowledgement_is_sent_again() {
    rides_out(|| {
        [
            Rule::pulsar(SEND, Fault::Drop).after(100).times(1),
            Rule::pulsar(SEND_RECEIPT, Fault::Drop).after(1000).times(1),
        ]
    });
}

#[test]
fn the_last_acknowledgement_being_lost_is_noticed() {
    rides_out_with([Rule::pulsar(SEND_RECEIPT, Fault::Drop).after(9).times(1)], "off", 10);
}

#[test]
fn a_half_dead_or_slow_connection_is_ridden_out() {
    let slow = || Rule::pulsar(SEND_RECEIPT, Fault::Delay(Duration::from_secs(1))).after(100).times(1);
    rides_out(|| [slow(), Rule::pulsar(SEND, Fault::BlackHole).after(2000).times(1)]);
}

#[test]
fn a_failed_lookup_of_the_permission_is_ridden_out_once_it_has_been_granted() {
    let denial = || Rule::pulsar(PRODUCER, Fault::PulsarError(error::AUTHORIZATION)).after(1).times(2);
    rides_out(|| [Rule::pulsar(SEND, Fault::Cut).after(300).times(1), denial()]);
}

#[test]
fn a_broker_that_never_acknowledges_is_given_up_and_nothing_counts_as_sent() {
    let (table, proxy) = (Table::of_numbers(50), Proxy::pulsar(Pulsar::shared()));
    proxy.add(Rule::pulsar(SEND, Fault::Drop));
    let finished = run(&mut table.backfill_with(&["--pulsar-url", &proxy.service_url(), "--max-stall", "6s"]));
    finished.exits_with(3).says("so far) for Pulsar").says("--max-stall").says("Sent mutations=0,");
    run(&mut table.backfill()).succeeds();
    assert_eq!(table.assert_sent(0..50), 0);
}

#[test]
fn a_second_signal_does_not_wait_for_the_drain() {
    let (table, proxy) = (Table::of_numbers(50), Proxy::pulsar(Pulsar::shared()));
    let swallowed = proxy.add(Rule::pulsar(SEND, Fault::Drop));
    let mut running = table.backfill_until(&["--pulsar-url", &proxy.service_url()], "rows", 50);
    swallowed.wait_for(1);
    running.signal("INT");
    running.signal("TERM");
    assert!(!running.wait().exits_with(4).stdout.contains("Summary"));
}

#[test]
fn unloads_and_added_partitions_are_followed() {
    let table = Table { partitions: 2, ..Table::new(Table::NUMBERS) }.create();
    table.insert_numbers(0..2 * KEYS);
    let mut running = table.backfill_until(&SLOW, "acknowledged", 1);
    table.pulsar.admin().post(&format!("{}/partitions", topic_path(&table.topic())), &3.into());
    table.pulsar.admin().unload(&table.topic());
    running.wait_for_output("now has 3 partitions");
    table.pulsar.admin().unload(&table.topic());
    running.wait().succeeds();
    assert!(table.assert_sent(0..2 * KEYS) < 2 * 700, "an unload repeats less than a second of sending");
    assert!(table.events().iter().any(|event| event.partition == 2));
}

#[test]
fn a_broker_restart_with_deduplication_on_loses_nothing() {
    let pulsar = Pulsar::builder().conf("brokerDeduplicationEnabled=true\njournalSyncData=true").start();
    let table = Table::on(Cassandra::shared(), &pulsar, Table::NUMBERS).create();
    table.insert_numbers(0..KEYS);
    let running = table.backfill_until(&SLOW, "acknowledged", 500);
    pulsar.restart();
    running.wait().succeeds().says("so far) for Pulsar");
    let repeats = table.assert_sent(0..KEYS);
    run(&mut table.backfill()).succeeds();
    assert_eq!(table.assert_sent(0..KEYS), repeats + KEYS as usize);
}

#[test]
fn redirects_and_moves_between_two_brokers_are_followed() {
    let pair = harness::pulsar_pair::PulsarPair::start();
    let table = Table { partitions: 4, ..Table::on(Cassandra::shared(), &pair.first, Table::NUMBERS) }.create();
    table.insert_numbers(0..2 * KEYS);
    let (admin, first_part) = (pair.first.admin(), topic_path(&format!("{}-partition-0", table.topic())));
    // Only the leader gives out topics that have no owner, so the other broker must redirect.
    pair.unload_all();
    let flags = [
        &["--max-rows-per-second", "400"][..],
        &["--pulsar-url", &pair.second_service_url, "--pulsar-admin-url", &pair.second_admin_url],
    ]
    .concat();
    let running = table.backfill_until(&flags, "acknowledged", 1);
    let mut owners = std::collections::BTreeSet::new();
    for broker in [pair.second_admin_url.clone(), pair.first.admin_url()] {
        pair.move_topics_to(&broker);
        harness::wait_until("a producer on the new owner", Duration::from_secs(60), || {
            let stats =
                admin.request("GET", &format!("{first_part}/stats"), &serde_json::Value::Null).unwrap_or_default();
            stats["publishers"][0].is_object() && owners.insert(stats["ownerBroker"].to_string())
        });
    }
    running.wait().succeeds().says("Batching: on, in slot");
    assert!(table.assert_sent(0..2 * KEYS) < KEYS as usize);
}
