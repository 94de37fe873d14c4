//! Backfills a table again and again under random faults, and counts what is wrong on the topic after each exit 0.

mod faults;
mod table;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, ensure};
use fastrand::Rng;
use faults::{Dealer, Fault};
use harness::live_table::{LiveTable, Setup};
use harness::process::{Running, spawn};
use harness::{Cassandra, Pulsar, Scratch, Tuning, java, maven, pulsar};
use table::{PATIENCE, ROWS_PER_PARTITION};

use crate::package::Build;
use crate::prerequisites::{self, JDK, MAVEN};
use crate::step;

const TOPIC_PARTITIONS: u32 = 4;
const CHANGES_PER_SECOND: u32 = 200;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 5_000_000)]
    pub keys: u32,

    /// Backfills are repeated until this many faults have struck
    #[arg(long, default_value_t = 50)]
    pub faults: u32,

    /// Decides the order of the faults and the pauses between them
    #[arg(long, default_value_t = 1)]
    pub seed: u64,

    /// The backfill's rate limit, which makes it last long enough to be struck
    #[arg(long, default_value_t = 120_000)]
    pub rate: u32,

    /// Write whole rows, beside stand-ins for the agent and the connector, and compare their values
    #[arg(long)]
    pub direct: bool,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub backfills: u64,
    pub faults: BTreeMap<Fault, u32>,
    pub missing: u64,
    pub repeated: u64,
    /// These are counted only for whole rows.
    pub changes: u64,
    pub stale: u64,
    pub brought_back: u64,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    prerequisites::check(&[JDK, MAVEN])?;
    let binaries = Build::shared(false)?.folder;
    let Outcome { backfills, faults, missing, repeated, changes, stale, brought_back } = run_with(options, &binaries)?;
    println!("{backfills} backfills of {} rows met {faults:?}", options.keys);
    if options.direct {
        println!("after {changes} live changes: {missing} rows missing, {stale} stale, {brought_back} brought back");
    } else {
        let share = repeated as f64 * 100.0 / (backfills * u64::from(options.keys)) as f64;
        println!("{missing} keys missing, {repeated} repeated ({share:.2}%)");
    }
    ensure!(missing + stale + brought_back == 0, "the topic is not right");
    Ok(())
}

pub fn run_with(options: &Options, binaries: &Path) -> anyhow::Result<Outcome> {
    step("start three nodes and a broker");
    let tuning = if options.keys > 1_000_000 { Tuning::Throughput } else { Tuning::QuickStart };
    let cassandra = Cassandra::builder().nodes(3).tuning(tuning).start();
    // A broker that acknowledges before its disk has the data would lose keys by itself.
    let pulsar = Pulsar::builder().conf("journalSyncData=true").tuning(tuning).start();
    let partitions = options.keys / ROWS_PER_PARTITION;
    table::load(&cassandra, partitions, binaries)?;

    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        if !options.direct {
            scope.spawn(|| table::write_meanwhile(&cassandra, partitions, &is_over));
        }
        let mut chaos = Chaos {
            cassandra: &cassandra,
            pulsar: &pulsar,
            random: Rng::with_seed(options.seed),
            options,
            outcome: Outcome::default(),
        };
        let _end_writes = SetOnDrop(&is_over);
        while chaos.struck() < options.faults {
            chaos.backfill(binaries)?;
        }
        Ok(chaos.outcome)
    })
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

struct Chaos<'a> {
    cassandra: &'a Cassandra,
    pulsar: &'a Pulsar,
    random: Rng,
    options: &'a Options,
    outcome: Outcome,
}

impl Chaos<'_> {
    fn struck(&self) -> u32 {
        self.outcome.faults.values().sum()
    }

    fn backfill(&mut self, binaries: &Path) -> anyhow::Result<()> {
        self.outcome.backfills += 1;
        let Chaos { cassandra, pulsar, options, .. } = *self;
        let scratch = Scratch::new();
        let prefix = format!("chaos{}-", self.outcome.backfills);
        let mut topics = vec![format!("{prefix}chaos.items")];
        topics.extend(options.direct.then(|| format!("{prefix}data")));
        for topic in &topics {
            pulsar.admin().create_topic(topic, TOPIC_PARTITIONS);
            pulsar.admin().create_subscription(topic, "connector");
        }
        let hosts: Vec<String> = cassandra.addresses().iter().map(ToString::to_string).collect();
        let mut command = scratch.command(binaries.join("cassandra-cdc"));
        command.args(["backfill", "-k", "chaos", "-t", "items", "--export-host", &hosts.join(",")]);
        command.args(["--pulsar-url", &pulsar.service_url(), "--pulsar-admin-url", &pulsar.admin_url()]);
        command.args(["--events-topic-prefix", &prefix, "--skip-finished"]);
        command.args(["--max-rows-per-second", &options.rate.to_string(), "--memory", "32MiB"]);
        let live = topics.get(1).map(|data_topic| {
            command.args(["--direct", "--output-format", "key-value-avro", "--data-topic", data_topic]);
            let setup = Setup {
                table: "chaos.items",
                events_topic: &topics[0],
                data_topic,
                partitions: options.keys / ROWS_PER_PARTITION,
                rows: ROWS_PER_PARTITION,
                changes_per_second: CHANGES_PER_SECOND,
            };
            LiveTable::start(cassandra, pulsar, &setup)
        });
        live.iter().for_each(LiveTable::start_connector);

        let mut running = self.strike_while_running(&mut command, &topics);
        while has_stopped_for_a_loss(&mut running, true) {
            running = spawn(&mut command);
        }
        running.wait().succeeds();
        // A loss may have struck just after the run's last check, and then this one must find it.
        spawn(&mut command).wait_within(PATIENCE).succeeds();
        // A topic that a broker opened while its bookie was still starting can be unreadable until it is opened again.
        topics.iter().for_each(|topic| pulsar.admin().unload(topic));
        match live.map(LiveTable::fold) {
            Some(fold) => {
                self.outcome.changes += fold.changes;
                self.outcome.missing += fold.missing;
                self.outcome.stale += fold.stale;
                self.outcome.brought_back += fold.brought_back;
            }
            None => self.count_unread_keys(&topics[0])?,
        }
        step(format_args!("so far: {:?}", self.outcome));
        Ok(())
    }

    /// Returns the last start of the command, once it has ended or all faults have struck.
    fn strike_while_running(&mut self, command: &mut Command, topics: &[String]) -> Running {
        let Chaos { cassandra, pulsar, options, .. } = *self;
        let mut dealer = Dealer::new(self.random.fork(), !options.direct);
        // A server that is away at the very start fails a run at once, by design. So faults wait until it is under way.
        let mut start = || {
            let mut running = spawn(command);
            harness::wait_until("the run to begin", PATIENCE, || {
                running.has_ended() || running.stderr().contains("Batching:")
            });
            running
        };
        let mut running = start();
        std::thread::scope(|scope| {
            // A node comes back in the background, so that other faults strike while it is away.
            let mut node_restart: Option<std::thread::ScopedJoinHandle<'_, ()>> = None;
            while self.struck() < options.faults {
                std::thread::sleep(Duration::from_millis(self.random.u64(300..3000)));
                if has_stopped_for_a_loss(&mut running, false) {
                    running = start();
                } else if running.has_ended() {
                    break;
                }
                let (fault, topic) = (dealer.deal(), &topics[self.random.usize(..topics.len())]);
                let partition = format!("{topic}-partition-{}", self.random.u32(..TOPIC_PARTITIONS));
                let mut has_struck = true;
                match fault {
                    Fault::ClientKill => {
                        running.signal("KILL");
                        harness::wait_until("the client to die", PATIENCE, || running.has_ended());
                        running = start();
                    }
                    Fault::BrokerKill => pulsar.restart(),
                    Fault::NodeKill => {
                        node_restart.take().into_iter().for_each(|restart| restart.join().expect("the node restarts"));
                        let node = self.random.usize(..cassandra.addresses().len());
                        node_restart = Some(scope.spawn(move || cassandra.restart(node)));
                    }
                    Fault::TopicUnload => has_struck = faults::unload(pulsar, topic),
                    Fault::Expiry => has_struck = faults::expire(pulsar, &partition),
                    Fault::LostSubscription => has_struck = faults::lose_subscription(pulsar, &partition),
                }
                if !has_struck {
                    dealer.take_back(fault);
                    continue;
                }
                *self.outcome.faults.entry(fault).or_default() += 1;
                step(format_args!("backfill {}, fault {}: {fault:?}", self.outcome.backfills, self.struck()));
            }
        });
        running
    }

    /// Counts only the events that the subscription has yet to read.
    fn count_unread_keys(&mut self, topic: &str) -> anyhow::Result<()> {
        let cursor = |partition| {
            let stats =
                self.pulsar.admin().get(&format!("{}-partition-{partition}/internalStats", pulsar::topic_path(topic)));
            stats["cursors"]["connector"]["markDeletePosition"]
                .as_str()
                .map(String::from)
                .context("the subscription has a cursor")
        };
        let cursors = (0..TOPIC_PARTITIONS).map(cursor).collect::<anyhow::Result<Vec<_>>>()?;
        let class_path = maven::pulsar_broker(pulsar::VERSIONS[0]).class_path();
        let mut count =
            java::helper_on(&java::Jdk::require(17), "CountKeys", &class_path, &["-XX:TieredStopAtLevel=4"]);
        count.args([&self.pulsar.service_url(), topic]);
        count
            .args([self.options.keys / ROWS_PER_PARTITION, ROWS_PER_PARTITION].map(|number| number.to_string()))
            .args(cursors);
        let counts = spawn(&mut count).wait_within(PATIENCE).succeeds().stdout;
        let count = |label: &str| {
            let count = counts.lines().find_map(|line| line.strip_prefix(label)?.trim().parse::<u64>().ok());
            count.context("CountKeys prints both counts")
        };
        self.outcome.missing += count("missing")?;
        self.outcome.repeated += count("repeated")?;
        Ok(())
    }
}

/// Whether the run has ended by saying that messages were lost, which an operator would answer by running it again.
fn has_stopped_for_a_loss(running: &mut Running, waits: bool) -> bool {
    harness::wait_until("the run to end", PATIENCE, || !waits || running.has_ended());
    running.has_ended() && running.stderr().contains("sends everything again")
}
