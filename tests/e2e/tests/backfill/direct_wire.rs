//! Whole rows equal those that the connector was recorded writing, as Pulsar's Java client reads them.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::LazyLock;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use harness::process::run;
use harness::{Cassandra, Pulsar, PulsarCli, Scratch, pulsar_cli, unique_name, workspace};
use serde_json::{Value, json};

use crate::support::{Cql, packed, read_with_java};

const AVRO: &str = "key-value-avro";

/// The recorded cases, once their tables exist.
static CASES: LazyLock<Vec<Value>> = LazyLock::new(|| {
    harness::shared_servers();
    let recorded: Value =
        serde_json::from_slice(&std::fs::read(workspace().join("tests/data/rows/cases.json")).unwrap()).unwrap();
    let replication = "{'class': 'SimpleStrategy', 'replication_factor': 1}";
    Cql::shared().execute(&format!("CREATE KEYSPACE IF NOT EXISTS rows WITH replication = {replication}"));
    for case in list(&recorded["cases"]) {
        for statement in list(&case["types"]).iter().chain([&case["create"]]).chain(list(&case["statements"])) {
            Cql::shared().execute(&text(statement).replace("CREATE TABLE", "CREATE TABLE IF NOT EXISTS"));
        }
    }
    list(&recorded["cases"]).to_vec()
});

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn unhex(text: &str) -> Vec<u8> {
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()).collect()
}

/// One recorded table in one format.
struct Recording {
    case: &'static Value,
    format: &'static str,
    data_topic: String,
}

impl Recording {
    fn all() -> Vec<Recording> {
        let of_case = |case: &'static Value| {
            let formats = case["formats"].as_object().unwrap().keys();
            formats.map(move |format| Recording { case, format, data_topic: unique_name("data") })
        };
        CASES.iter().flat_map(of_case).collect()
    }

    fn backfill(&self, command: &mut Command, flags: &[&str]) {
        let (admin, table, prefix) = (Pulsar::shared().admin(), text(&self.case["table"]), unique_name("events") + "-");
        admin.create_topic(&self.data_topic, self.case["partitions"].as_u64().unwrap() as u32);
        command.args(["backfill", "--direct", "--export-host", &Cassandra::shared().address().to_string()]);
        command.args(["-k", "rows", "-t", table, "--events-topic-prefix", &prefix, "--create-subscription", "reader"]);
        command.args(["--data-topic", &self.data_topic, "--output-format", self.format]);
        command.args(self.case["columns"].as_str().map(|columns| format!("--columns={columns}")));
        run(command.args(flags)).succeeds().says("(0 of them as events)");
    }

    fn assert_as_recorded(&self, lines: &[Value]) {
        let (recorded, name) =
            (&self.case["formats"][self.format], format!("{} in {}", self.case["table"], self.format));
        let (mut schema, mut seen) =
            (recorded["schema"].clone(), lines.iter().filter(|line| line["topic"] == self.data_topic));
        schema["topic"] = self.data_topic.clone().into();
        assert_eq!(seen.next(), Some(&schema), "{name}");

        let bytes = |value: &Value| if self.format == AVRO { unhex(text(value)) } else { text(value).into() };
        let row =
            |key: Vec<u8>, value: Vec<u8>, message: &Value| (key, (self.decode(&value), message["partition"].clone()));
        let expected = list(&recorded["messages"]).iter().map(|one| row(bytes(&one["key"]), bytes(&one["value"]), one));
        let messages: Vec<&Value> = seen.collect();
        let written = messages.iter().map(|one| row(unhex(text(&one["key"])), unhex(text(&one["payload"])), one));
        assert_eq!(written.collect::<BTreeMap<_, _>>(), expected.collect(), "{name}");
        assert_eq!(messages.len(), list(&recorded["messages"]).len(), "{name}");
        for message in messages {
            let metadata = json!([message["base64_flag"], message["properties"], message["schema_version"]]);
            assert_eq!(metadata, json!([self.format != "json", {}, "0000000000000000"]), "{name}");
        }
    }

    /// The connector writes sets and maps in the order of Java's hash tables, so those are put in order here.
    fn decode(&self, mut value: &[u8]) -> Value {
        let mut row = if self.format == AVRO {
            // The crate refuses some values that Java's logical types allow.
            let schema = text(&self.case["formats"][AVRO]["schema"]["value_schema"]);
            let schema = schema.replace(r#""logicalType""#, r#""unused""#).replace(r#""namespace":"","#, "");
            let schema = Schema::parse_str(&schema).unwrap();
            let row = GenericDatumReader::builder(&schema).build().unwrap().read_value(&mut value).unwrap();
            assert!(value.is_empty(), "bytes follow the record");
            json_of(row)
        } else {
            serde_json::from_slice(value).unwrap()
        };
        self.sort_sets(&mut row, false);
        row
    }

    fn sort_sets(&self, value: &mut Value, is_in_set: bool) {
        match value {
            Value::Object(members) => {
                members.iter_mut().for_each(|(name, member)| self.sort_sets(member, is_in_set || self.holds_set(name)));
            }
            Value::Array(items) => {
                items.iter_mut().for_each(|item| self.sort_sets(item, is_in_set));
                if is_in_set {
                    items.sort_by_key(Value::to_string);
                }
            }
            _ => {}
        }
    }

    /// Whether a column or a field of this name has a set in its type.
    fn holds_set(&self, name: &str) -> bool {
        let statements = list(&self.case["types"]).iter().chain([&self.case["create"]]);
        let mut definitions =
            statements.flat_map(|statement| text(statement).split(", ").flat_map(|part| part.split('(')));
        definitions.any(|definition| {
            definition.split_once(' ').is_some_and(|(own, kind)| own == name && kind.contains("set<"))
        })
    }
}

fn json_of(value: Avro) -> Value {
    match value {
        Avro::Union(_, value) => json_of(*value),
        Avro::Array(items) => items.into_iter().map(json_of).collect(),
        Avro::Record(fields) => fields.into_iter().map(|(name, value)| (name, json_of(value))).collect(),
        Avro::Map(entries) => entries.into_iter().map(|(name, value)| (name, json_of(value))).collect(),
        scalar => format!("{scalar:?}").into(),
    }
}

fn check(recordings: &[Recording], new_command: impl Fn() -> Command, flags: &[&str]) {
    recordings.iter().for_each(|recording| recording.backfill(&mut new_command(), flags));
    let topics: Vec<&str> = recordings.iter().map(|recording| recording.data_topic.as_str()).collect();
    let lines = read_with_java(Pulsar::shared(), &topics);
    recordings.iter().for_each(|recording| recording.assert_as_recorded(&lines));
}

#[test]
fn every_recorded_table_is_written_as_the_connector_wrote_it() {
    let (recordings, scratch) = (Recording::all(), Scratch::new());
    assert_eq!(recordings.len(), 43);
    let (url, admin_url) = (Pulsar::shared().service_url(), Pulsar::shared().admin_url());
    check(&recordings, || scratch.tool("cassandra-cdc"), &["--pulsar-url", &url, "--pulsar-admin-url", &admin_url]);
}

#[test]
fn so_it_is_under_pulsar_admin() {
    let mut recordings = Recording::all();
    recordings.retain(|recording| ["some_columns", "routed"].contains(&text(&recording.case["table"])));
    let cli = PulsarCli::new(pulsar_cli::VERSIONS[0], &Pulsar::shared().client_conf())
        .with_extension("cassandra-cdc", &packed().nar);
    let new_command = || {
        let mut command = cli.admin();
        command.arg("cassandra-cdc");
        command
    };
    check(&recordings, new_command, &[]);
}
