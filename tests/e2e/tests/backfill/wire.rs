//! Events equal those that the live agent was recorded sending, as Pulsar's Java client reads them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use cql::Partitioner;
use harness::process::run;
use harness::{Cassandra, Pulsar, PulsarCli, Scratch, pulsar_cli, unique_name, workspace};
use scylla::value::CqlValue;
use serde_json::{Value, json};

use crate::support::{Cql, Table, packed, read_with_java};

/// The recording, once its tables exist.
static RECORDED: LazyLock<Value> = LazyLock::new(|| {
    harness::shared_servers();
    let recorded: Value =
        serde_json::from_slice(&std::fs::read(workspace().join("tests/data/wire/cases.json")).unwrap()).unwrap();
    for case in recorded["cases"].as_array().unwrap() {
        let replication = "{'class': 'SimpleStrategy', 'replication_factor': 1}";
        Cql::shared()
            .execute(&format!("CREATE KEYSPACE IF NOT EXISTS {} WITH replication = {replication}", case["keyspace"]));
        Cql::shared().execute(&text(&case["create"]).replace("CREATE TABLE", "CREATE TABLE IF NOT EXISTS"));
        case["statements"]
            .as_array()
            .unwrap()
            .iter()
            .for_each(|statement| drop(Cql::shared().execute(text(statement))));
    }
    recorded
});

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// New topics for the recorded tables that `wanted` picks.
struct Topics {
    prefix: String,
    cases: Vec<&'static Value>,
}

impl Topics {
    fn new(wanted: impl Fn(&Value) -> bool) -> Topics {
        let cases = RECORDED["cases"].as_array().unwrap().iter().filter(|case| wanted(case)).collect();
        let topics = Topics { prefix: unique_name("wire") + "-", cases };
        for case in &topics.cases {
            Pulsar::shared().admin().create_topic(&topics.of(case), case["partitions"].as_u64().unwrap() as u32);
            Pulsar::shared().admin().create_subscription(&topics.of(case), "connector");
        }
        topics
    }

    fn of(&self, case: &Value) -> String {
        format!("{}{}.{}", self.prefix, text(&case["keyspace"]), text(&case["table"]))
    }

    fn flags(&self, keyspace: &str, tables: &str) -> Vec<String> {
        let host = Cassandra::shared().address().to_string();
        ["backfill", "--export-host", &host, "-k", keyspace, "-t", tables, "--events-topic-prefix", &self.prefix]
            .map(String::from)
            .into()
    }

    fn backfill_each(&self, scratch: &Scratch, more: &[&str]) -> Vec<harness::Finished> {
        scratch.write("client.conf", Pulsar::shared().client_conf());
        let backfill = |case: &&Value| {
            let mut command = scratch.tool("cassandra-cdc");
            command
                .args(self.flags(text(&case["keyspace"]), text(&case["table"])))
                .args(["--pulsar-client-conf", "client.conf"]);
            run(command.args(more)).exits_with(case.get("must_not_send").is_some().into())
        };
        self.cases.iter().map(backfill).collect()
    }

    fn assert_as_recorded(&self) {
        let lines = read_with_java(Pulsar::shared(), &self.cases.iter().map(|case| self.of(case)).collect::<Vec<_>>());
        for case in &self.cases {
            let topic = self.of(case);
            let mut properties = RECORDED["schema_properties"].clone();
            properties["key.schema.name"] = case["table"].clone();
            let schema = json!({
                "topic": topic, "type": "KEY_VALUE", "properties": properties,
                "key_schema": case["key_schema"], "value_schema": RECORDED["value_schema"],
            });
            let message = |message: &Value| {
                json!({
                    "topic": topic, "partition": message["partition"], "key": message["key"], "base64_flag": true,
                    "payload": RECORDED["payload"], "properties": RECORDED["properties"], "schema_version": "0000000000000000",
                })
            };
            let mut expected: Vec<Value> =
                case["messages"].as_array().unwrap().iter().map(message).chain([schema]).collect();
            let mut seen: Vec<Value> = lines.iter().filter(|line| line["topic"] == topic).cloned().collect();
            [&mut expected, &mut seen].into_iter().for_each(|lines| lines.sort_by_key(|line| line["key"].to_string()));
            assert_eq!(seen, expected);
        }
    }
}

#[test]
fn every_recorded_table_is_sent_as_the_agent_sent_it() {
    let (topics, scratch) = (Topics::new(|_| true), Scratch::new());
    assert_eq!(topics.backfill_each(&scratch, &[]).len(), 15);
    topics.assert_as_recorded();
    let rejects = std::fs::read_to_string(scratch.join("data/__backfill__/wire/inets/rejects.csv")).unwrap();
    assert_eq!(rejects, "\"p\",\"reason\"\n\"0:0:0:0:0:ffff:102:304\",\"an IPv4-mapped IPv6 address\"\n");
}

#[test]
fn so_it_is_under_pulsar_admin_and_in_batches() {
    let topics = Topics::new(|case| case["keyspace"] == "wire");
    let tables: Vec<&str> = topics.cases.iter().map(|case| text(&case["table"])).collect();
    let cli = PulsarCli::new(pulsar_cli::VERSIONS[0], &Pulsar::shared().client_conf())
        .with_extension("cassandra-cdc", &packed().nar);
    let finished = run(cli
        .admin()
        .arg("cassandra-cdc")
        .args(topics.flags("wire", &tables.join(",")))
        .args(["--batching", "full"]));
    finished.exits_with(1).says("2 of 14 tables had errors: wire.inets, wire.empty_values").says("Failed mutations=3");
    topics.assert_as_recorded();
}

#[test]
fn so_it_is_from_our_export_files_in_any_format() {
    let (topics, scratch) = (Topics::new(|_| true), Scratch::new());
    let format =
        "--connector.csv.delimiter=;|--connector.csv.compression=gzip|--connector.csv.maxRecords=2|--codec.binary=HEX";
    topics.backfill_each(&scratch, &["--export-only", "--export-dsbulk-option", format]);
    assert!(scratch.join("data/wire/routed/output-000020.csv.gz").exists());
    for finished in topics.backfill_each(&scratch, &["--export-dsbulk-option", format]) {
        finished.says("100% read");
    }
    topics.assert_as_recorded();
}

#[test]
fn the_java_tools_export_is_replaced_by_one_that_looks_the_same() {
    let java_export = workspace().join("tests/data/wire/java-tool-export");
    let topics = Topics::new(|case| java_export.join("wire").join(text(&case["table"])).exists());
    let scratch = Scratch::new();
    run(scratch.command("cp").arg("-R").arg(&java_export).arg("data")).succeeds();
    // The Java tool altered a key of `inets` in its file, beyond anyone's telling.
    topics.backfill_each(&scratch, &[]);
    topics.assert_as_recorded();

    let lines = |path: std::path::PathBuf| {
        let mut lines: Vec<String> = std::fs::read_to_string(path).unwrap().split('\n').map(String::from).collect();
        lines.sort();
        lines
    };
    for case in topics.cases.iter().filter(|case| case.get("must_not_send").is_none()) {
        let file = format!("wire/{}/output-000001.csv", text(&case["table"]));
        assert_eq!(lines(scratch.join("data").join(&file)), lines(java_export.join(&file)));
    }
    assert_eq!(scratch.join("data/__replaced__").read_dir().unwrap().count(), topics.cases.len());
}

/// Random composite keys: our token is Cassandra's, and every row is sent once. Returns each event's partition.
fn check_tokens(table: Table<'_>, partitioner: Option<Partitioner>) -> BTreeMap<Vec<u8>, (u32, i128)> {
    let definition = "(a blob, b int, c int, PRIMARY KEY ((a, b), c))".to_owned();
    let (table, mut random) = (Table { partitions: 5, definition, ..table }.create(), fastrand::Rng::with_seed(3));
    let rows: Vec<(Vec<u8>, i32)> =
        (0..600).map(|index| ((0..index % 50).map(|_| random.u8(..)).collect(), index % 60)).collect();
    table.cql.execute_each(&format!("INSERT INTO {} (a, b, c) VALUES (?, ?, 0)", table.cql_name()), rows);
    run(&mut table.backfill_with(&["--export-dsbulk-option", "--driver.basic.request.page-size=7"])).succeeds();

    let mut tokens = BTreeMap::new();
    let stored =
        table.cql.execute(&format!("SELECT a, b, token(a, b) FROM {}", table.cql_name())).into_rows_result().unwrap();
    for row in stored.rows::<(Vec<u8>, i32, CqlValue)>().unwrap() {
        let (a, b, token) = row.unwrap();
        let token = match token {
            CqlValue::BigInt(token) => token.into(),
            CqlValue::Varint(token) => {
                token.as_signed_bytes_be_slice().iter().fold(0, |sum, byte| sum << 8 | i128::from(*byte))
            }
            _ => 0,
        };
        let mut key = Vec::new();
        cql::partition_key([&a[..], &b.to_be_bytes()].into_iter(), &mut key);
        assert_eq!(partitioner.map_or(0, |partitioner| partitioner.token(&key)), token);
        tokens.insert([&[a.len() as u8 * 2][..], &a, &[b as u8 * 2, 2, 0]].concat(), token);
    }
    let events = table.events();
    assert_eq!(events.len(), tokens.len());
    events.into_iter().map(|event| (event.key.clone(), (event.partition, tokens.remove(&event.key).unwrap()))).collect()
}

#[test]
fn murmur3_rows_go_to_the_partition_of_their_token() {
    for (partition, token) in check_tokens(Table::new(""), Some(Partitioner::Murmur3)).into_values() {
        assert_eq!(i128::from(partition), ((token >> 48) + 32768) % 5);
    }
}

#[test]
fn other_partitioners_rows_go_where_the_key_hashes_to() {
    use base64::Engine;
    for (name, partitioner) in [("RandomPartitioner", Some(Partitioner::Random)), ("ByteOrderedPartitioner", None)] {
        let cassandra = Cassandra::builder().partitioner(name).start();
        for (key, (partition, _)) in check_tokens(Table::on(&cassandra, Pulsar::shared(), ""), partitioner) {
            let hash = murmur3::murmur3_32(&mut base64::prelude::BASE64_STANDARD.encode(key).as_bytes(), 0).unwrap();
            assert_eq!(partition, (hash & 0x7fff_ffff) % 5);
        }
    }
}
