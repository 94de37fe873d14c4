//! A scratch bucket, an instance of its own on the shared emulator, and a client that shares no code with the tool.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use bigtable_admin::google::bigtable::admin::v2::bigtable_table_admin_client::BigtableTableAdminClient;
use bigtable_admin::google::bigtable::admin::v2::{
    DropRowRangeRequest, GcRule, GetTableRequest, drop_row_range_request, gc_rule::Rule,
};
use bigtable_backup::format::families;
use bigtable_backup::format::row::{Cell, PUT, Row};
use bigtable_data::google::bigtable::v2::ReadRowsRequest;
use bigtable_data::google::bigtable::v2::bigtable_client::BigtableClient;
use harness::bigtable::Emulator;
use harness::{Finished, Scratch, process};
use serde_json::{Value, json};
use tonic::transport::{Channel, Endpoint};

pub const FIXTURE: &str = "2020-05-12-03-15-00";
pub const TABLES: [&str; 2] = ["events.v1-eu", "users"];
pub static EMULATOR: LazyLock<Emulator> = LazyLock::new(Emulator::start);

pub fn data() -> PathBuf {
    harness::workspace().join("tests/data/bigtable")
}

pub fn expected() -> Value {
    serde_json::from_slice::<Value>(&std::fs::read(data().join("expected.json")).unwrap()).unwrap()["tables"].take()
}

/// A restored table's cells, each as a line of JSON, sorted.
pub fn expected_cells(table: &str) -> Vec<String> {
    let table = &expected()[table];
    let hidden = table["hidden_by_markers"].as_array().unwrap();
    let cells = table["parts"].as_object().unwrap().values().flat_map(|part| part["cells"].as_array().unwrap());
    sorted(cells.filter(|cell| cell[4] == "Put" && !hidden.contains(cell)).map(Value::to_string))
}

pub fn sorted(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<_> = lines.into_iter().collect();
    lines.sort();
    lines
}

pub fn row(key: &str, values: impl IntoIterator<Item = Vec<u8>>) -> Row<'static> {
    let cell = |(value, index): (Vec<u8>, u32)| {
        let qualifier = index.to_be_bytes().to_vec().leak();
        Cell { family: b"f", qualifier, millis: 1, kind: PUT, value: value.leak() }
    };
    Row { key: key.as_bytes().to_vec().leak(), cells: values.into_iter().zip(0..).map(cell).collect() }
}

pub struct Lab {
    pub scratch: Scratch,
    pub host: String,
    pub instance: String,
    pub bucket: String,
    pub variables: Vec<(String, String)>,
}

impl Lab {
    /// The bucket holds a copy of the recorded backup.
    pub fn new() -> Lab {
        Lab::on(&EMULATOR.host)
    }

    pub fn on(host: &str) -> Lab {
        let scratch = Scratch::new();
        std::fs::create_dir(scratch.join("bucket")).unwrap();
        process::run(scratch.command("cp").arg("-R").arg(data().join(FIXTURE)).arg("bucket")).succeeds();
        let (bucket, instance) = (format!("file://{}", scratch.join("bucket").display()), harness::unique_name("i"));
        Lab { scratch, host: host.to_owned(), instance, bucket, variables: Vec::new() }
    }

    pub fn restored() -> Lab {
        let lab = Lab::new();
        lab.import(FIXTURE, "").succeeds();
        lab
    }

    pub fn move_to_new_instance(&mut self) {
        self.instance = harness::unique_name("i");
    }

    /// Adds the backup `made`, of one table `t`.
    pub fn make_backup(&self, parts: &[Vec<Row>]) {
        self.scratch.write("bucket/made/this_backup_went_ok", "");
        self.scratch.write("bucket/made/t/t.families", families::encode(&[("f".to_owned(), None)].into()));
        for (index, rows) in parts.iter().enumerate() {
            let name = format!("bucket/made/t/part-{index:05}-of-{:05}", parts.len());
            self.scratch.write(name, crate::properties::file(rows));
        }
    }

    /// The emulator's variable turns the search for credentials off, and none are inherited.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.scratch.command(env!("CARGO_BIN_EXE_bigtable-backup"));
        command.env_clear().env("BIGTABLE_EMULATOR_HOST", &self.host).envs(self.variables.clone());
        command.args(line.split_whitespace()).args(["--bucket_name", &self.bucket]);
        if line.starts_with("export") || line.starts_with("import") {
            command.args(["--gcp_project", "p", "--bigtable_instance_id", &self.instance]);
        }
        command
    }

    pub fn run(&self, line: &str) -> Finished {
        process::run(&mut self.command(line))
    }

    pub fn import(&self, backup: &str, flags: &str) -> Finished {
        self.run(&format!("import --backup_gcs_dir {backup} {flags}"))
    }

    pub fn verify(&self, backup: &str) -> Finished {
        self.run(&format!("verify --backup-gcs-dir {backup}"))
    }

    /// Returns the backup's folder.
    pub fn export(&self, flags: &str) -> String {
        self.run(&format!("export {flags}")).succeeds().stdout.trim().rsplit('/').next().unwrap().to_owned()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.scratch.join("bucket").join(name)
    }

    pub fn names_in(&self, folder: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.file(folder)).unwrap();
        sorted(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()))
    }

    pub fn parts(&self, folder: &str) -> Vec<PathBuf> {
        let names = self.names_in(folder).into_iter().filter(|name| name.starts_with("part-"));
        names.map(|name| self.file(folder).join(name)).collect()
    }

    fn ask<T>(&self, table: &str, question: impl AsyncFnOnce(Channel, String) -> T) -> T {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let channel = Endpoint::from_shared(format!("http://{}", self.host)).unwrap().connect_lazy();
            question(channel, format!("projects/p/instances/{}/tables/{table}", self.instance)).await
        })
    }

    pub fn cells(&self, table: &str) -> Vec<String> {
        self.ask(table, async |channel, table_name| {
            let mut client = BigtableClient::new(channel).max_decoding_message_size(usize::MAX);
            let request = ReadRowsRequest { table_name, ..Default::default() };
            let (mut stream, mut cells) = (client.read_rows(request).await.unwrap().into_inner(), Vec::new());
            // The emulator repeats the key and the column in every chunk, and splits no cell.
            while let Some(response) = stream.message().await.unwrap() {
                cells.extend(response.chunks.into_iter().map(|chunk| {
                    let (key, qualifier) = (hex::encode(chunk.row_key), hex::encode(chunk.qualifier.unwrap()));
                    let millis = chunk.timestamp_micros / 1000;
                    json!([key, chunk.family_name, qualifier, millis, "Put", hex::encode(chunk.value)]).to_string()
                }));
            }
            sorted(cells)
        })
    }

    pub fn empty(&self, table: &str) {
        self.ask(table, async |channel, name| {
            let target = Some(drop_row_range_request::Target::DeleteAllDataFromTable(true));
            BigtableTableAdminClient::new(channel).drop_row_range(DropRowRangeRequest { name, target }).await.unwrap();
        });
    }

    /// `None` if there is no such table.
    pub fn families(&self, table: &str) -> Option<Value> {
        self.ask(table, async |channel, name| {
            let request = GetTableRequest { name, ..Default::default() };
            let families = BigtableTableAdminClient::new(channel).get_table(request).await.ok()?.into_inner();
            let families = families.column_families.into_iter();
            Some(families.map(|(name, family)| (name, rule(family.gc_rule.unwrap_or_default()))).collect())
        })
    }

    #[track_caller]
    pub fn assert_holds_fixture(&self) {
        for table in TABLES {
            assert_eq!(self.families(table).unwrap(), expected()[table]["families"]);
            assert_eq!(self.cells(table), expected_cells(table));
        }
    }
}

fn rule(gc: GcRule) -> Value {
    match gc.rule {
        None => Value::Null,
        Some(Rule::MaxNumVersions(count)) => json!({"max_versions": count}),
        Some(Rule::MaxAge(age)) => json!({"max_age_micros": age.seconds * 1_000_000 + i64::from(age.nanos) / 1000}),
        Some(Rule::Union(of)) => json!({"union": Value::from_iter(of.rules.into_iter().map(rule))}),
        Some(Rule::Intersection(of)) => json!({"intersection": Value::from_iter(of.rules.into_iter().map(rule))}),
    }
}
