//! Backfills a table again and again under random faults, and counts the keys that are missing or repeated.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, ensure};
use bare::cassandra::Connection;
use fastrand::Rng;
use harness::process::{run as run_program, spawn};
use harness::{Cassandra, Pulsar, Scratch, Tuning, java, maven, pulsar};

use crate::prerequisites::{self, JDK, MAVEN};
use crate::step;

const ROWS_PER_PARTITION: u32 = 100;
const TOPIC_PARTITIONS: u32 = 4;
const SCHEMA: &str = "CREATE TABLE chaos.items (p int, c int, PRIMARY KEY (p, c))";
const PATIENCE: Duration = Duration::from_secs(1200);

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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    ClientKill,
    NodeKill,
    BrokerKill,
    TopicUnload,
}

/// Faults are dealt from shuffled copies of this, so that even a short run meets every kind.
const DECK: [Fault; 8] = {
    use Fault::*;
    [ClientKill, ClientKill, ClientKill, ClientKill, TopicUnload, TopicUnload, NodeKill, BrokerKill]
};

#[derive(Debug, Default)]
pub struct Outcome {
    pub backfills: u64,
    pub faults: BTreeMap<Fault, u32>,
    pub missing: u64,
    pub repeated: u64,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    prerequisites::check(&[JDK, MAVEN])?;
    let binaries = crate::bench::release_build()?.folder;
    let Outcome { backfills, faults, missing, repeated } = run_with(options, &binaries)?;
    let share = repeated as f64 * 100.0 / (backfills * u64::from(options.keys)) as f64;
    println!("{backfills} backfills of {} keys met {faults:?}", options.keys);
    println!("{missing} keys missing, {repeated} repeated ({share:.2}%)");
    ensure!(missing == 0, "keys were lost");
    Ok(())
}

pub fn run_with(options: &Options, binaries: &Path) -> anyhow::Result<Outcome> {
    step("start three nodes and a broker");
    let tuning = if options.keys > 1_000_000 { Tuning::Throughput } else { Tuning::QuickStart };
    let cassandra = Cassandra::builder().nodes(3).tuning(tuning).start();
    // A broker that acknowledges before its disk has the data would lose keys by itself.
    let pulsar = Pulsar::builder().conf("journalSyncData=true").tuning(tuning).start();
    let partitions = options.keys / ROWS_PER_PARTITION;
    load(&cassandra, partitions, binaries)?;

    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| write_meanwhile(&cassandra, partitions, &is_over));
        let mut chaos = Chaos {
            cassandra: &cassandra,
            pulsar: &pulsar,
            random: Rng::with_seed(options.seed),
            deck: Vec::new(),
            outcome: Outcome::default(),
        };
        let _end_writes = SetOnDrop(&is_over);
        while chaos.struck() < options.faults {
            chaos.backfill(options, binaries)?;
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

fn load(cassandra: &Cassandra, partitions: u32, binaries: &Path) -> anyhow::Result<()> {
    step("load the table");
    let mut connection = Connection::open(&cassandra.address().to_string())?;
    connection
        .execute("CREATE KEYSPACE chaos WITH replication = {'class': 'NetworkTopologyStrategy', 'datacenter1': 3}")?;
    connection.execute(SCHEMA)?;
    harness::wait_until("every node to know the table", PATIENCE, || {
        let knows = |address: &std::net::SocketAddr| {
            Connection::open(&address.to_string())?.execute("SELECT p FROM chaos.items WHERE p = 0")
        };
        cassandra.addresses().iter().all(|address| knows(address).is_ok())
    });
    let (scratch, mut csv) = (Scratch::new(), "p,c\n".to_owned());
    (0..partitions * ROWS_PER_PARTITION)
        .try_for_each(|row| writeln!(csv, "{},{}", row / ROWS_PER_PARTITION, row % ROWS_PER_PARTITION))?;
    let mut convert = scratch.command(binaries.join("csv-to-sstable"));
    convert
        .arg("--schema")
        .arg(scratch.write("schema.cql", SCHEMA))
        .args(["--output", "out"])
        .arg(scratch.write("rows.csv", csv));
    run_program(&mut convert).succeeds();
    spawn(cassandra.sstableloader().arg(scratch.join("out/chaos/items"))).wait_within(PATIENCE).succeeds();
    Ok(())
}

/// Adds and deletes rows between and inside the partitions that are checked. Writes that a fault hits just fail.
fn write_meanwhile(cassandra: &Cassandra, partitions: u32, is_over: &AtomicBool) {
    let (mut random, addresses) = (Rng::with_seed(0), cassandra.addresses());
    while !is_over.load(Relaxed) {
        let _ = Connection::open(&addresses[random.usize(..addresses.len())].to_string()).and_then(|mut connection| {
            for _ in 0..20 {
                let (p, c) = (random.u32(..partitions * 2), ROWS_PER_PARTITION + random.u32(..2));
                connection.execute(&format!("INSERT INTO chaos.items (p, c) VALUES ({p}, {c})"))?;
                connection.execute(&format!(
                    "DELETE FROM chaos.items WHERE p = {} AND c = {c}",
                    random.u32(..partitions * 2)
                ))?;
            }
            Ok(())
        });
        std::thread::sleep(Duration::from_millis(200));
    }
}

struct Chaos<'a> {
    cassandra: &'a Cassandra,
    pulsar: &'a Pulsar,
    random: Rng,
    deck: Vec<Fault>,
    outcome: Outcome,
}

impl Chaos<'_> {
    fn struck(&self) -> u32 {
        self.outcome.faults.values().sum()
    }

    fn backfill(&mut self, options: &Options, binaries: &Path) -> anyhow::Result<()> {
        self.outcome.backfills += 1;
        let (cassandra, pulsar, scratch) = (self.cassandra, self.pulsar, Scratch::new());
        let prefix = format!("chaos{}-", self.outcome.backfills);
        let topic = format!("{prefix}chaos.items");
        pulsar.admin().create_topic(&topic, TOPIC_PARTITIONS);
        pulsar.admin().create_subscription(&topic, "connector");
        let hosts: Vec<String> = cassandra.addresses().iter().map(ToString::to_string).collect();
        let mut command = scratch.command(binaries.join("cassandra-cdc"));
        command.args([
            "backfill",
            "-k",
            "chaos",
            "-t",
            "items",
            "--export-host",
            &hosts.join(","),
            "--events-topic-prefix",
            &prefix,
        ]);
        command.args(["--pulsar-url", &pulsar.service_url(), "--pulsar-admin-url", &pulsar.admin_url()]);
        command.args(["--max-rows-per-second", &options.rate.to_string(), "--memory", "32MiB"]);

        // A server that is away at the very start fails a run at once, by design. So faults wait until it is under way.
        let mut start = || {
            let mut running = spawn(&mut command);
            running.wait_for_output("Batching:");
            running
        };
        let mut running = start();
        std::thread::scope(|scope| {
            // A node comes back in the background, so that other faults strike while it is away.
            let mut node_restart = None;
            while self.struck() < options.faults {
                std::thread::sleep(Duration::from_millis(self.random.u64(300..3000)));
                if running.has_ended() {
                    break;
                }
                if self.deck.is_empty() {
                    self.deck = DECK.into();
                    self.random.shuffle(&mut self.deck);
                }
                let fault = self.deck.pop().expect("the deck was just filled");
                *self.outcome.faults.entry(fault).or_default() += 1;
                step(format_args!("backfill {}, fault {}: {fault:?}", self.outcome.backfills, self.struck()));
                match fault {
                    Fault::ClientKill => {
                        running.signal("KILL");
                        harness::wait_until("the client to die", PATIENCE, || running.has_ended());
                        running = start();
                    }
                    Fault::TopicUnload => drop(pulsar.admin().request(
                        "PUT",
                        &format!("{}/unload", pulsar::topic_path(&topic)),
                        &serde_json::Value::Null,
                    )),
                    Fault::BrokerKill => pulsar.restart(),
                    Fault::NodeKill => {
                        node_restart
                            .take()
                            .map(std::thread::ScopedJoinHandle::join)
                            .transpose()
                            .expect("the node restarts");
                        let node = self.random.usize(..hosts.len());
                        node_restart = Some(scope.spawn(move || cassandra.restart(node)));
                    }
                }
            }
        });
        running.wait_within(PATIENCE).succeeds();
        // A topic that a broker opened while its bookie was still starting can be unreadable until it is opened again.
        pulsar.admin().unload(&topic);

        let mut count = java::helper_on(
            &java::Jdk::require(17),
            "CountKeys",
            &maven::pulsar_broker(pulsar::VERSIONS[0]).class_path(),
            &["-XX:TieredStopAtLevel=4"],
        );
        count.args([
            pulsar.service_url(),
            topic,
            (options.keys / ROWS_PER_PARTITION).to_string(),
            ROWS_PER_PARTITION.to_string(),
        ]);
        let counts = spawn(&mut count).wait_within(PATIENCE).succeeds().stdout;
        let count = |label: &str| {
            counts
                .lines()
                .find_map(|line| line.strip_prefix(label)?.trim().parse::<u64>().ok())
                .context("CountKeys prints both counts")
        };
        self.outcome.missing += count("missing")?;
        self.outcome.repeated += count("repeated")?;
        step(format_args!("so far {} missing and {} repeated", self.outcome.missing, self.outcome.repeated));
        Ok(())
    }
}
