//! A job that comes from the connector's settings. The functions worker is a stand-in.

use harness::process::run;
use serde_json::{Value, json};

use crate::support::{Table, new_namespace, read_events, stand_ins};

/// A table whose topics no prefix gives, with its connector's configuration as `pulsar-admin sources get` prints it.
fn table_and_source() -> (Table<'static>, [String; 2], Value) {
    let table = Table::new("(id int PRIMARY KEY, note text, private text)").create_without_topic();
    table.cql.execute_each(
        &format!("INSERT INTO {} (id, note, private) VALUES (?, 'public', 'hunter2')", table.cql_name()),
        (0..20).map(|id| (id,)),
    );
    let (namespace, admin) = (new_namespace(table.pulsar), table.pulsar.admin());
    let [events, data] = ["changes", "rows"].map(|name| format!("persistent://{namespace}/{name}"));
    for (topic, subscription) in [(&events, "cdc"), (&data, "consumer")] {
        admin.create_topic(topic, 0);
        admin.create_subscription(topic, subscription);
    }
    let address = table.cassandra.address();
    let source = json!({"tenant": "acme", "namespace": "prod", "name": "items", "topicName": data, "configs": {
        "keyspace": table.keyspace, "table": table.name, "events.topic": events, "events.subscription.name": "cdc",
        "outputFormat": "key-value-json", "columns": "note", "contactPoints": address.ip(), "port": f64::from(address.port()),
        "loadBalancing.localDc": "datacenter1",
    }});
    (table, [events, data], source)
}

#[test]
fn one_file_gives_events_whole_rows_and_their_verification() {
    let (table, [events, data], source) = table_and_source();
    table.scratch.write("source.json", format!("{source:#}"));
    let command =
        |name, flags: &[&str]| table.bare_command(name, &[&["--connector-config", "source.json"], flags].concat());

    run(&mut command("backfill", &[])).succeeds().says(&format!("to the events topic {events}"));
    assert_eq!(read_events(table.pulsar, &events).len(), 20);
    run(&mut command("verify", &["--events"])).succeeds().says("0 missing");

    run(&mut command("backfill", &["--direct"])).succeeds();
    let rows = read_events(table.pulsar, &data);
    let values: Vec<Value> = rows.iter().map(|row| serde_json::from_slice(&row.payload).unwrap()).collect();
    assert!(values.len() == 20 && values.iter().all(|row| *row == json!({"note": "public"})), "{values:?}");
    run(&mut command("verify", &[])).succeeds().says("0 missing, 0 stale, 0 extra");
}

#[test]
fn flags_win_and_the_connectors_subscription_must_exist() {
    let (table, [events, _], mut source) = table_and_source();
    source["configs"]["events.subscription.name"] = "other".into();
    source["configs"]["port"] = 1.into();
    table.scratch.write("source.json", source.to_string());
    let host = table.cassandra.address().to_string();
    let backfill = |flags: &[&str]| {
        run(&mut table.bare_command(
            "backfill",
            &[&["--connector-config", "source.json", "--export-host", &host], flags].concat(),
        ))
    };
    backfill(&[]).exits_with(3).says("has no durable subscription other");
    backfill(&["--events-topic", "elsewhere"]).exits_with(3).says("default/elsewhere does not exist");
    assert!(read_events(table.pulsar, &events).is_empty());
    backfill(&["--subscription", "cdc"]).succeeds();

    // Another table must not go to this connector's topics.
    table.cql.execute(&format!("CREATE TABLE {}.second (id int PRIMARY KEY)", table.keyspace));
    backfill(&["--table", "second"]).exits_with(3).says(&format!("events-{}.second does not exist", table.keyspace));
    assert_eq!(read_events(table.pulsar, &events).len(), 20);
}

#[test]
fn the_rest_api_gives_the_same_settings() {
    let (table, [events, _], source) = table_and_source();
    let worker = stand_ins::functions_worker("acme/prod/items", source, table.pulsar.admin_url());
    let backfill =
        |name| run(&mut table.bare_command("backfill", &["--connector", name, "--pulsar-admin-url", &worker]));
    backfill("acme/prod/itmes").exits_with(3).says("doesn't exist").says("pulsar-admin sources list");
    backfill("items").exits_with(2).says("TENANT/NAMESPACE/NAME");
    backfill("acme/prod/items").succeeds();
    assert_eq!(read_events(table.pulsar, &events).len(), 20);
}
