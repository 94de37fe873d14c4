//! Batches never take a key to another Key_Shared consumer than the one that gets it alone, as live events are.

use std::collections::{BTreeMap, BTreeSet};

use harness::process::run;
use harness::{Cassandra, Pulsar};

use crate::support::{Consumers, Delivery, Event, Table, major_version, strict_broker};

/// Enough for about a fifth of the keys to share a slot with another, on two partitions.
const KEYS: usize = 24_000;

fn filled(pulsar: &Pulsar, partitions: u32) -> Table<'_> {
    let table = Table { partitions, ..Table::on(Cassandra::shared(), pulsar, Table::NUMBERS) }.create();
    table.insert_numbers(0..KEYS as i32);
    table
}

fn places(deliveries: &[Delivery]) -> BTreeMap<String, (u32, u32)> {
    let places: BTreeMap<_, _> =
        deliveries.iter().map(|one| (one.key.clone(), (one.consumer, one.partition))).collect();
    assert_eq!((deliveries.len(), places.len()), (KEYS, KEYS));
    places
}

fn entries(table: &Table<'_>) -> u64 {
    let internals =
        table.pulsar.admin().get(&format!("{}/partitioned-internalStats", harness::pulsar::topic_path(&table.topic())));
    internals["partitions"]
        .as_object()
        .unwrap()
        .values()
        .map(|part| part["entriesAddedCounter"].as_u64().unwrap())
        .sum()
}

/// Backfills five times: alone; in mixed batches; by default; by default while a fourth consumer joins; alone again.
fn keys_stay_with_their_consumer(pulsar: &Pulsar, has_slot_batches: bool) {
    let table = filled(pulsar, 2);
    let consumers = Consumers::start(pulsar, &table.topic(), "Key_Shared", 3, 6000, (3 * KEYS + KEYS / 10) as u32);
    let mut rounds = 0;
    let mut round = |mode: &str, says: &str| {
        let before = entries(&table);
        run(&mut table.backfill_with(&["--batching", mode, "--wait"])).succeeds().says(says);
        rounds += 1;
        (places(&consumers.wait_for(rounds * KEYS)[(rounds - 1) * KEYS..]), entries(&table) - before)
    };
    let auto = if has_slot_batches { "Batching: on, in slot batches" } else { "Batching: off" };

    let (alone, _) = round("off", "Batching: off");
    let (mixed, _) = round("full", "Batching: on, in full");
    assert!(
        mixed.iter().filter(|(key, place)| alone[*key] != **place).count() > KEYS / 4,
        "mixed batches show the danger"
    );
    let (batched, entries) = round("auto", auto);
    assert!(batched == alone, "a key reached another consumer");
    // Two partitions have 131,070 slots, into which these keys fall in about 21,930 different ones.
    let expected = if has_slot_batches { 21_500..22_700 } else { KEYS as u64..KEYS as u64 + 1 };
    assert!(expected.contains(&entries), "{entries} entries");

    let (while_joining, _) = round("auto", auto);
    let (alone_among_four, _) = round("off", "Batching: off");
    assert!(while_joining.iter().all(|(key, place)| [alone[key], alone_among_four[key]].contains(place)));
    assert_eq!(alone_among_four.values().map(|place| place.0).collect::<BTreeSet<_>>().len(), 4);
}

#[test]
fn with_default_settings() {
    keys_stay_with_their_consumer(Pulsar::shared(), major_version(Pulsar::shared()) >= 4);
}

#[test]
fn with_auto_split_hashing() {
    keys_stay_with_their_consumer(strict_broker(), major_version(strict_broker()) >= 3);
}

#[test]
fn with_the_classic_dispatcher() {
    // Only Pulsar 4 has this setting.
    let conf = "subscriptionKeySharedUseClassicPersistentImplementation=true";
    keys_stay_with_their_consumer(&Pulsar::builder().version(harness::pulsar::VERSIONS[0]).conf(conf).start(), false);
}

#[test]
fn slots_are_scattered_so_that_every_consumer_is_always_fed() {
    let table = filled(strict_broker(), 0);
    let consumers = Consumers::start(table.pulsar, &table.topic(), "Key_Shared", 4, 0, 0);
    run(&mut table.backfill()).succeeds();
    let consumer_of: BTreeMap<String, u32> =
        consumers.wait_for(KEYS).into_iter().map(|one| (one.key, one.consumer)).collect();
    // Auto-split gives each of four consumers one contiguous quarter of the slots, which sorted slots would feed in turn.
    for stretch in table.events().chunks_exact(400) {
        let hex = |key: &[u8]| key.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        assert_eq!(stretch.iter().map(|event| consumer_of[&hex(&event.key)]).collect::<BTreeSet<_>>().len(), 4);
    }
}

#[test]
fn full_batches_end_when_a_reconnect_finds_key_shared() {
    let table = Table::of_numbers(6000);
    let failover = Consumers::start(table.pulsar, &table.topic(), "Failover", 1, 0, 0);
    let mut running = table.backfill_until(&["--max-rows-per-second", "250"], "acknowledged", 1);
    running.wait_for_output("Batching: on, in full batches");
    drop(failover);
    table.pulsar.admin().unload(&table.topic());
    let is_slotted = major_version(table.pulsar) >= 4;
    running.wait_for_output(if is_slotted { "Batching is now: on, in slot" } else { "Batching is now: off" });
    let consumers = Consumers::start(table.pulsar, &table.topic(), "Key_Shared", 3, 0, 0);
    let sent_before = table.published() as usize;
    running.wait().succeeds();

    let later = table.events().split_off(sent_before);
    assert!(later.len() > 1000, "the run ended too soon");
    let slot = |event: &Event| (murmur3::murmur3_32(&mut &event.key[..], 0).unwrap() & 0x7fff_ffff) % 65535;
    for batch in later.chunk_by(|a, b| a.entry == b.entry) {
        assert!(batch.iter().all(|event| slot(event) == slot(&batch[0])) && (is_slotted || batch.len() == 1));
    }
    let deliveries = consumers.wait_for(later.len());
    assert_eq!(deliveries.iter().map(|one| one.consumer).collect::<BTreeSet<_>>().len(), 3);
}
