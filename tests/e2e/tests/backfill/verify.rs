//! `verify`, on the events topic and on data topics in the connector's three formats.

use harness::process::run;
use harness::pulsar::topic_path;
use harness::{java, maven};
use serde_json::Value;

use crate::support::{Consumers, Table};

const NO_DELAY: &str = "--agent-delay=1ms";

#[test]
fn missing_keys_are_found_and_keys_from_repairs_them() {
    let definition = "(p text, c text, b blob, s int STATIC, PRIMARY KEY (p, c, b))".to_owned();
    let table = Table { partitions: 3, definition, ..Table::new("") }.create();
    let insert = |columns: &str, values: &str| {
        table.cql.execute(&format!("INSERT INTO {} ({columns}) VALUES ({values})", table.cql_name()))
    };
    (0..50).for_each(|index| drop(insert("p, c, b", &format!("'old', '{index}', 0x"))));
    run(&mut table.backfill()).succeeds();
    run(&mut table.command("verify", &["--events"])).succeeds().says("50 keys in the table, 50 on").says("0 missing");

    insert("p, c, b", "'a,\"b\n', ' ', 0xd31001");
    insert("p, c, b", "'empty clustering', '', 0x");
    insert("p, s", "'only static', 1");
    run(table.command("verify", &["--events", "--missing-keys", "missing.csv", "--memory", "8MB"]).arg(NO_DELAY))
        .exits_with(1)
        .says("3 missing");
    run(&mut table.backfill_with(&["--keys-from", "missing.csv"])).succeeds().says("Sent mutations=3,");
    run(&mut table.command("verify", &["--events"])).succeeds().says("53 keys in the table, 53 on");
    assert_eq!(table.pulsar.admin().stats(&table.topic())["subscriptions"].as_object().unwrap().len(), 1);
}

#[test]
fn on_a_data_topic_the_last_message_counts_and_a_delete_is_an_absence() {
    let table = Table::of_numbers(6);
    run(&mut table.command("verify", &[])).exits_with(3).says("--data-topic");
    let avro: fn(u8) -> Vec<u8> = |id| vec![id * 2];
    let json: fn(u8) -> Vec<u8> = |id| format!(r#"{{"id":{id}}}"#).into();
    let formats = [
        ("data", "ZSTD bytes", avro, "null"),
        ("kv-json", "ZLIB bytes", json, "null"),
        ("json", "SNAPPY text", json, "{}"),
    ];
    let mut lines = String::new();
    for (name, form, key, delete) in formats {
        let topic = format!("{name}-{}.items", table.keyspace);
        table.pulsar.admin().create_topic(&topic, 0);
        table.pulsar.admin().create_subscription(&topic, "reader");
        for (id, value) in
            [(0, "row"), (1, "row"), (2, delete), (3, "row"), (1, delete), (2, "row"), (5, "row"), (9, "row")]
        {
            lines += &format!(
                "{topic} {form} {} {value}\n",
                key(id).iter().map(|byte| format!("{byte:02x}")).collect::<String>()
            );
        }
    }
    let mut produce = java::helper("Produce", &maven::pulsar_broker(harness::pulsar::VERSIONS[0]).class_path());
    run(produce.arg(table.pulsar.service_url()).arg(table.scratch.write("messages", lines))).succeeds();

    for (name, ..) in formats {
        let flags = ["--data-topic", &format!("{name}-{}.items", table.keyspace)];
        run(table.command("verify", if name == "data" { &[] } else { &flags }).arg(NO_DELAY))
            .exits_with(1)
            .says("6 keys in the table, 5 on")
            .says("2 missing, 1 extra");
        let mut missing: Vec<String> = std::fs::read_to_string(table.state_folder().join("missing-keys.csv"))
            .unwrap()
            .lines()
            .skip(1)
            .map(String::from)
            .collect();
        missing.sort();
        assert_eq!(missing, ["1", "4"]);
    }
}

#[test]
fn a_topic_that_has_deleted_its_early_messages_raises_no_false_alarm() {
    let table = Table::of_numbers(100);
    let (admin, path) = (table.pulsar.admin(), topic_path(&table.topic()));
    let consumer = Consumers::start(table.pulsar, &table.topic(), "Failover", 1, 0, 0);
    run(&mut table.backfill_with(&["--wait"])).succeeds();
    drop(consumer);
    // An unload closes the ledger, and what no subscription needs is then deleted.
    harness::wait_until("the ledger to be deleted", std::time::Duration::from_secs(120), || {
        admin.unload(&table.topic());
        let _ = admin.request("DELETE", &format!("{path}/truncate"), &Value::Null);
        admin.get(&format!("{path}/internalStats"))["numberOfEntries"] == 0
    });
    run(&mut table.command("verify", &["--events", NO_DELAY])).exits_with(3).says("no longer holds its early messages");
    assert!(!table.state_folder().join("missing-keys.csv").exists());
}
