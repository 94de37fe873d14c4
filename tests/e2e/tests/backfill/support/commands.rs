//! Variations on a table's backfill command, and looks at what it leaves behind.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use harness::process::{Running, spawn};
use harness::wait_until;
use serde_json::Value;

use super::Table;

impl Table<'_> {
    /// A subcommand with this table's flags. Each of `flags` that names one of those replaces its value.
    pub fn command(&self, subcommand: &str, flags: &[&str]) -> Command {
        let own = self.flags();
        let kept = own.chunks(2).filter(|pair| !flags.contains(&pair[0].as_str())).flatten();
        let mut command = self.scratch.tool("cassandra-cdc");
        command.arg(subcommand).args(kept).args(flags);
        command
    }

    /// A subcommand with the flags that name Pulsar, and no others but `flags`.
    pub fn bare_command(&self, subcommand: &str, flags: &[&str]) -> Command {
        let mut command = self.scratch.tool("cassandra-cdc");
        let pulsar = ["--pulsar-url", &self.pulsar.service_url(), "--pulsar-admin-url", &self.pulsar.admin_url()];
        command.arg(subcommand).args(pulsar).args(flags);
        command
    }

    pub fn backfill_with(&self, flags: &[&str]) -> Command {
        self.command("backfill", flags)
    }

    /// The flags for whole rows in the connector's default format, and then `more`.
    pub fn direct_flags<'f>(more: &[&'f str]) -> Vec<&'f str> {
        [&["--direct", "--output-format", "key-value-avro"], more].concat()
    }

    pub fn direct(&self, flags: &[&str]) -> Command {
        self.backfill_with(&Table::direct_flags(flags))
    }

    /// Starts a backfill, and returns once its journal counts `count` of `what`: `rows` or `acknowledged`.
    #[track_caller]
    pub fn backfill_until(&self, flags: &[&str], what: &str, count: u64) -> Running {
        let mut running = spawn(&mut self.backfill_with(flags));
        wait_until(&format!("the journal to count {count} {what}"), Duration::from_secs(120), || {
            let reached = self.journal()[what].as_u64().is_some_and(|counted| counted >= count);
            assert!(!running.has_ended(), "it ended too soon:\n{}", running.stderr());
            reached
        });
        running
    }

    pub fn state_folder(&self) -> PathBuf {
        self.scratch.join("data/__backfill__").join(&self.keyspace).join(&self.name)
    }

    /// `null` while there is none.
    pub fn journal(&self) -> Value {
        let bytes = std::fs::read(self.state_folder().join("journal.json")).unwrap_or_default();
        serde_json::from_slice::<Value>(&bytes).unwrap_or_default()["state"].take()
    }

    pub fn export_folder(&self) -> PathBuf {
        self.scratch.join("data").join(&self.keyspace).join(&self.name)
    }

    pub fn export_files(&self) -> Vec<PathBuf> {
        let mut files: Vec<_> =
            self.export_folder().read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()).collect();
        files.sort();
        files
    }

    pub fn marker(&self) -> PathBuf {
        self.scratch.join(format!("data/__exported__/{}__{}.exported", self.keyspace, self.name))
    }

    /// How many events the topic has taken since it was loaded.
    pub fn published(&self) -> u64 {
        self.pulsar.admin().stats(&self.topic())["msgInCounter"].as_u64().unwrap()
    }
}
