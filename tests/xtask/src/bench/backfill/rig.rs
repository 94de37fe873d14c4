//! Runs one program once against a fresh topic, and checks its count.

use std::process::Command;

use anyhow::{Context, ensure};
use harness::proxy::Network;
use harness::pulsar::topic_path;
use harness::tls::Authority;
use harness::{Cassandra, Pulsar, Scratch, unique_name};
use serde_json::Value;

use super::tables::{KEYSPACE, Table};
use crate::bench::interfaces::{Interface, Product};
use crate::bench::measure::{Cost, measure};
use crate::tools::BACKFILL;

/// The backfill's own default.
const BARE_PAGE: u32 = 5000;
pub const AVRO: &str = "key-value-avro";

pub struct Rig<'a> {
    pub cassandra: &'a Cassandra,
    pub pulsar: &'a Pulsar,
    pub product: &'a Product,
}

#[derive(Clone, Copy)]
pub enum Program<'a> {
    Ours(Interface<'a>),
    BinaryOverTls,
    BinaryThrough(&'a Network),
    /// A shell command that takes the Java tool's flags.
    Peer(&'a str),
}

pub const BINARY: Program = Program::Ours(Interface::Binary);

/// A topic with a subscription that nobody reads yet, so that any later consumer may be Key_Shared. Deleted on drop.
pub struct Topic<'a> {
    pulsar: &'a Pulsar,
    prefix: String,
    pub name: String,
}

impl Topic<'_> {
    pub fn messages(&self) -> anyhow::Result<u64> {
        self.pulsar.admin().stats(&self.name)["msgInCounter"].as_u64().context("the stats count no messages")
    }

    /// Over all partitions. An entry is a batch, or a message that went alone.
    pub fn entries(&self) -> anyhow::Result<u64> {
        let admin = self.pulsar.admin();
        let names = match admin.partitions(&self.name) {
            0 => vec![self.name.clone()],
            count => (0..count).map(|index| format!("{}-partition-{index}", self.name)).collect(),
        };
        let internals = names.iter().map(|name| admin.get(&format!("{}/internalStats", topic_path(name))));
        internals.map(|stats| stats["numberOfEntries"].as_u64().context("the stats count no entries")).sum()
    }

    fn expect_messages(&self, expected: u64, cost: &Cost) -> anyhow::Result<()> {
        let found = self.messages()?;
        ensure!(found == expected, "{} has {found} messages, not {expected}:\n{}", self.name, cost.output);
        Ok(())
    }
}

/// The two topics of a table.
pub struct Topics<'a> {
    pub events: Topic<'a>,
    pub data: Topic<'a>,
}

impl Drop for Topic<'_> {
    fn drop(&mut self) {
        let (admin, path) = (self.pulsar.admin(), topic_path(&self.name));
        let resource = if admin.partitions(&self.name) > 0 { "/partitions" } else { "" };
        let _ = admin.request("DELETE", &format!("{path}{resource}?force=true"), &Value::Null);
    }
}

impl Rig<'_> {
    pub fn topic(&self, table: &Table, partitions: u32) -> Topic<'_> {
        let prefix = unique_name("bench") + "-";
        let name = format!("persistent://public/default/{prefix}{KEYSPACE}.{}", table.name);
        self.pulsar.admin().create_topic(&name, partitions);
        self.pulsar.admin().create_subscription(&name, "connector");
        Topic { pulsar: self.pulsar, prefix, name }
    }

    fn bare(&self, arguments: &[&str], count: u64) -> anyhow::Result<Cost> {
        let cost = measure(Command::new(self.product.binaries.join("bare")).args(arguments))?;
        ensure!(cost.output.trim().parse() == Ok(count), "bare {} counted {}, not {count}", arguments[0], cost.output);
        Ok(cost)
    }

    pub fn bare_scan(&self, table: &Table) -> anyhow::Result<Cost> {
        self.bare(
            &["scan", &self.cassandra.address().to_string(), &table.scan_query(table.key), &BARE_PAGE.to_string()],
            table.rows(),
        )
    }

    /// Pages hold about a megabyte, as the backfill's do.
    pub fn bare_scan_of_rows(&self, table: &Table) -> anyhow::Result<Cost> {
        let page = (BARE_PAGE as usize).min(1_000_000 / table.value_length).to_string();
        self.bare(&["scan", &self.cassandra.address().to_string(), &table.scan_query("*"), &page], table.rows())
    }

    /// Batches are full at 1,000 rows, or at the 128 KiB that Pulsar's Java client allows.
    pub fn bare_publish_of_rows(&self, table: &Table) -> anyhow::Result<Cost> {
        let batch = ((128 << 10) / (table.key_length + table.value_length)).clamp(1, 1000) as u64;
        self.publish(table, table.rows(), batch, Some(table.value_length))
    }

    pub fn bare_lookups(&self, table: &Table, count: u64) -> anyhow::Result<Cost> {
        let query = format!("SELECT id FROM {KEYSPACE}.{} WHERE id = ? LIMIT 1", table.name);
        self.bare(&["look-up", &self.cassandra.address().to_string(), &query, &count.to_string()], count)
    }

    pub fn bare_publish(&self, table: &Table, keys: u64, batch: u64) -> anyhow::Result<Cost> {
        self.publish(table, keys, batch, None)
    }

    /// The last batch is as full as the others.
    fn publish(&self, table: &Table, keys: u64, batch: u64, value_length: Option<usize>) -> anyhow::Result<Cost> {
        let (topic, address) = (self.topic(table, 0), self.pulsar.address().to_string());
        let numbers = [keys, table.key_length as u64, batch].into_iter().chain(value_length.map(|it| it as u64));
        let numbers: Vec<String> = numbers.map(|number| number.to_string()).collect();
        let arguments: Vec<&str> =
            ["publish", &address, &topic.name].into_iter().chain(numbers.iter().map(String::as_str)).collect();
        let messages = keys.next_multiple_of(batch);
        let cost = self.bare(&arguments, messages)?;
        topic.expect_messages(messages, &cost).map(|()| cost)
    }

    pub fn bare_read(&self, topic: &Topic<'_>) -> anyhow::Result<Cost> {
        let entries = topic.entries()?;
        self.bare(&["read", &self.pulsar.address().to_string(), &topic.name, &entries.to_string()], entries)
    }

    /// A backfill to a new topic, which must end up with `events` events.
    pub fn backfill(
        &self,
        program: Program<'_>,
        table: &Table,
        partitions: u32,
        flags: &[&str],
        events: u64,
    ) -> anyhow::Result<Cost> {
        self.backfill_to(&self.topic(table, partitions), program, table, flags, events)
    }

    pub fn backfill_to(
        &self,
        topic: &Topic<'_>,
        program: Program<'_>,
        table: &Table,
        flags: &[&str],
        events: u64,
    ) -> anyhow::Result<Cost> {
        let cost = self.run(program, "backfill", table, topic, flags)?;
        topic.expect_messages(events, &cost).map(|()| cost)
    }

    /// `--direct` to new topics, while nothing changes the table, so that no row may go as an event.
    pub fn write_rows(&self, program: Program<'_>, table: &Table) -> anyhow::Result<(Cost, Topics<'_>)> {
        self.write_rows_as(program, table, AVRO, 0)
    }

    pub fn write_rows_as(
        &self,
        program: Program<'_>,
        table: &Table,
        format: &str,
        partitions: u32,
    ) -> anyhow::Result<(Cost, Topics<'_>)> {
        let topics = Topics { events: self.topic(table, 0), data: self.topic(table, partitions) };
        let cost = self.run_direct(program, table, format, &topics)?;
        topics.events.expect_messages(0, &cost)?;
        topics.data.expect_messages(table.rows(), &cost)?;
        Ok((cost, topics))
    }

    /// Checks that each row reached the data topic once, or went as an event.
    pub fn direct(
        &self,
        program: Program<'_>,
        table: &Table,
        format: &str,
        topics: &Topics<'_>,
    ) -> anyhow::Result<Cost> {
        let cost = self.run_direct(program, table, format, topics)?;
        let as_events = cost.count("({} of them as events)")?;
        topics.data.expect_messages(table.rows() - as_events, &cost).map(|()| cost)
    }

    fn run_direct(
        &self,
        program: Program<'_>,
        table: &Table,
        format: &str,
        topics: &Topics<'_>,
    ) -> anyhow::Result<Cost> {
        let flags = ["--direct", "--output-format", format, "--data-topic", &topics.data.name];
        self.run(program, "backfill", table, &topics.events, &flags)
    }

    pub fn verify_rows(&self, program: Program<'_>, table: &Table, topics: &Topics<'_>) -> anyhow::Result<Cost> {
        self.verify(program, table, &topics.events, &["--data-topic", &topics.data.name])
    }

    /// A `verify` that must read every row. Its exit code says that the topic has the same.
    pub fn verify(
        &self,
        program: Program<'_>,
        table: &Table,
        events: &Topic<'_>,
        flags: &[&str],
    ) -> anyhow::Result<Cost> {
        let phrase = match program {
            Program::Ours(Interface::Spark(_)) => " read={}",
            _ => "{} keys in the table",
        };
        self.run(program, "verify", table, events, flags)?.expect_count(phrase, table.rows())
    }

    fn run(
        &self,
        program: Program<'_>,
        subcommand: &str,
        table: &Table,
        topic: &Topic<'_>,
        flags: &[&str],
    ) -> anyhow::Result<Cost> {
        self.run_in(&Scratch::new(), program, subcommand, table, topic, flags)
    }

    /// Leaves its data folder in `scratch`.
    pub fn run_in(
        &self,
        scratch: &Scratch,
        program: Program<'_>,
        subcommand: &str,
        table: &Table,
        topic: &Topic<'_>,
        flags: &[&str],
    ) -> anyhow::Result<Cost> {
        let (pulsar, mut cassandra) = (self.pulsar, self.cassandra.address());
        let ours = |interface| self.product.command(interface, BACKFILL, scratch, &[]);
        let mut command = ours(Interface::Binary);
        match program {
            Program::Ours(interface) => {
                command = ours(interface);
                command.args([
                    subcommand,
                    "--pulsar-url",
                    &pulsar.service_url(),
                    "--pulsar-admin-url",
                    &pulsar.admin_url(),
                ])
            }
            Program::BinaryOverTls => {
                command.args([subcommand, "--pulsar-url", &pulsar.tls_service_url()]);
                command.args(["--pulsar-admin-url", &pulsar.tls_admin_url()]);
                command.arg("--pulsar-ssl-tls-trust-certs-path").arg(&Authority::shared().pem);
                command.arg("--export-ssl-truststore-path").arg(&Authority::shared().pem)
            }
            Program::BinaryThrough(network) => {
                cassandra = network.cassandra_address();
                command.args([subcommand, "--pulsar-url", &network.service_url()]);
                command.args(["--pulsar-admin-url", &network.admin_url()])
            }
            Program::Peer(line) => {
                command = scratch.command("sh");
                command.env("ADMIN_URL", pulsar.admin_url());
                command.args(["-c", &format!("exec {line} \"$@\""), "sh", "--pulsar-url", &pulsar.service_url()])
            }
        };
        command.args(["--export-host", &cassandra.to_string(), "-k", KEYSPACE, "-t", table.name]);
        measure(
            command
                .args(["--events-topic-prefix", &topic.prefix])
                .arg("--data-dir")
                .arg(scratch.join("data"))
                .args(flags),
        )
    }
}
