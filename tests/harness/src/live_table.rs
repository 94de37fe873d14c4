//! Stand-ins for an application, the CDC agent and the connector, on real servers: tests/java/LiveTable.java.

use std::time::Duration;

use crate::cassandra::{self, Cassandra};
use crate::java::{self, Jdk};
use crate::process::{Running, Scratch, spawn};
use crate::pulsar::{self, Pulsar};
use crate::{maven, wait_until};

/// What follows the table's name in `CREATE TABLE`.
pub const DEFINITION: &str = "(p int, c int, v int, s int STATIC, PRIMARY KEY (p, c))";
const PATIENCE: Duration = Duration::from_secs(1800);

/// The table begins with the rows `0..rows` in each of the partitions `0..partitions`.
pub struct Setup<'a> {
    pub table: &'a str,
    pub events_topic: &'a str,
    pub data_topic: &'a str,
    pub partitions: u32,
    pub rows: u32,
    pub changes_per_second: u32,
}

/// How the last messages on the data topic compare with the table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fold {
    pub changes: u64,
    pub rows: u64,
    pub missing: u64,
    pub stale: u64,
    pub brought_back: u64,
}

pub struct LiveTable<'a> {
    pulsar: &'a Pulsar,
    events_topic: String,
    running: Running,
    control: Scratch,
}

impl<'a> LiveTable<'a> {
    /// Rows change from now on. The connector reads the subscription `connector`, and is stopped at first.
    pub fn start(cassandra: &Cassandra, pulsar: &'a Pulsar, setup: &Setup<'_>) -> Self {
        let driver = maven::cassandra(cassandra::VERSIONS[0]).jar("cassandra-driver-core-");
        let class_path = format!("{}:{}", maven::pulsar_broker(pulsar::VERSIONS[0]).class_path(), driver.display());
        let is_large = setup.partitions * setup.rows > 1_000_000;
        let options: &[&str] = if is_large { &["-XX:TieredStopAtLevel=4"] } else { &[] };
        let (mut java, control) =
            (java::helper_on(&Jdk::require(17), "LiveTable", &class_path, options), Scratch::new());
        control.write("write", "");
        java.args([
            &pulsar.service_url(),
            &cassandra.address().to_string(),
            setup.table,
            setup.events_topic,
            setup.data_topic,
        ]);
        java.args([setup.partitions, setup.rows, setup.changes_per_second].map(|count| count.to_string()))
            .arg(control.path());
        let mut running = spawn(&mut java);
        running.wait_for_output("ready");
        Self { pulsar, events_topic: setup.events_topic.to_owned(), running, control }
    }

    pub fn start_connector(&self) {
        self.control.write("connect", "");
    }

    /// Returns once the last change has its event on the events topic.
    pub fn stop_changes(&mut self) {
        let _ = std::fs::remove_file(self.control.join("write"));
        self.running.wait_for_output("changes ");
    }

    /// Ends the changes, lets the connector catch up, and compares.
    pub fn fold(mut self) -> Fold {
        self.stop_changes();
        self.start_connector();
        wait_until("the connector to catch up", PATIENCE, || {
            assert!(!self.running.has_ended(), "the stand-in ended:\n{}", self.running.stderr());
            self.pulsar.admin().stats(&self.events_topic)["subscriptions"]["connector"]["msgBacklog"] == 0
        });
        self.control.write("fold", "");
        let output = self.running.wait_within(PATIENCE).succeeds().stdout;
        let count = |label: &str| {
            output
                .lines()
                .find_map(|line| line.strip_prefix(label)?.trim().parse().ok())
                .expect("every count is printed")
        };
        Fold {
            changes: count("changes"),
            rows: count("rows"),
            missing: count("missing"),
            stale: count("stale"),
            brought_back: count("brought back"),
        }
    }
}
