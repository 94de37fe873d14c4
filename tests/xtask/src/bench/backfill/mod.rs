//! The backfill beside the bare servers, and beside any other command.

mod rig;
mod tables;

use harness::tls::Authority;
use harness::{Cassandra, Pulsar, PulsarCli, Scratch, Tuning, pulsar_cli};
use rig::{Program, Rig};
use tables::{LONG_KEYS, MANY_COLUMNS, NARROW, ONE_PARTITION, TENFOLD, TINY, Table, WIDE};

use super::measure::{Cost, Median};
use crate::package::{Bridge, Build};
use crate::prerequisites::{self, JDK, MAVEN};
use crate::step;
use crate::tools::BACKFILL;

/// About what a slot batch holds with the default memory, and the size at which Pulsar takes keys fastest.
const BARE_BATCHES: [u64; 2] = [100, 1000];
/// By default a bookie keeps deleted topics' data for 15 minutes, which would be tens of gigabytes.
const FREES_DISK_SOON: &str = "gcWaitTime=30000\njournalMaxBackups=0\njournalMaxSizeMB=512";
const LOOKED_UP_KEYS: u64 = 200_000;
const LIMITED_RATE: u64 = 200_000;

#[derive(clap::Args)]
#[group(id = "backfill")]
pub struct Options {
    /// Which parts to run
    #[arg(long, value_delimiter = ',', default_value = "batched,unbatched,interfaces,features")]
    parts: Vec<Part>,

    /// Runs of each program, after a warm-up; the median counts
    #[arg(long, default_value_t = 3)]
    runs: usize,

    /// Another backfill to time, as a shell command that takes the Java tool's flags
    #[arg(long, value_name = "COMMAND")]
    peer: Option<String>,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum Part {
    /// The narrow and the wide table, with default flags
    Batched,
    /// The same, one key an entry
    Unbatched,
    /// The binary and pulsar-admin, on three rows and on the wide table
    Interfaces,
    /// verify, --keys-from, --no-export-files and the rate limit
    Features,
    /// Long keys, many key columns, one huge partition, 16 topic partitions, and TLS
    Shapes,
    /// The wide table, and one of ten times the rows
    Scale,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    prerequisites::check(&[JDK, MAVEN])?;
    let build = Build::for_host(&[BACKFILL.to_owned()], false)?;
    let folder = Scratch::new();
    let nar = Bridge::compile()?.carrying(BACKFILL, &build.describe(BACKFILL)?, &[build])?.write_nar(folder.path())?;
    for name in ["bare", "csv-to-sstable"] {
        super::release_binary(name)?;
    }
    step("start the servers");
    let (cassandra, pulsar) = std::thread::scope(|scope| {
        let pulsar = scope.spawn(|| {
            Pulsar::builder().conf(FREES_DISK_SOON).tuning(Tuning::Throughput).tls(Authority::shared()).start()
        });
        (
            Cassandra::builder().tuning(Tuning::Throughput).tls(Authority::shared(), false).start(),
            pulsar.join().expect("Pulsar starts"),
        )
    });
    let cli = PulsarCli::new(pulsar_cli::VERSIONS[0], &pulsar.client_conf()).with_extension(BACKFILL, &nar);
    let rig = Rig { cassandra: &cassandra, pulsar: &pulsar, binaries: harness::target_dir().join("release") };
    let bench = Bench { rig, options };
    bench.warm_up()?;

    println!(
        "| Table | Program | Wall | CPU | Peak memory | CPU a key | Wall over the bare bound |\n|---|---|---|---|---|---|---|"
    );
    for part in &options.parts {
        match part {
            Part::Batched => [NARROW, WIDE].iter().try_for_each(|table| bench.batched(table))?,
            Part::Unbatched => [NARROW, WIDE].iter().try_for_each(|table| bench.unbatched(table))?,
            Part::Interfaces => bench.interfaces(&cli)?,
            Part::Features => bench.features()?,
            Part::Shapes => bench.shapes()?,
            Part::Scale => [WIDE, TENFOLD].iter().try_for_each(|table| bench.scale(table))?,
        }
    }
    Ok(())
}

struct Bench<'a> {
    rig: Rig<'a>,
    options: &'a Options,
}

/// The seconds of each kind of bare work that a program's time is compared with.
type Bound<'a> = &'a [f64];

impl Bench<'_> {
    /// The servers' compilers need some seconds of each kind of work.
    fn warm_up(&self) -> anyhow::Result<()> {
        step("load the tables and warm up");
        for table in [TINY, NARROW, WIDE] {
            table.load(self.rig.cassandra, &self.rig.binaries)?;
            for _ in 0..3 {
                self.rig.bare_scan(&table)?;
                self.rig.backfill(Program::Binary, &table, 0, &[], table.rows())?;
            }
        }
        [1, 100, 100, 1000]
            .into_iter()
            .try_for_each(|batch| self.rig.bare_publish(&NARROW, NARROW.rows(), batch).map(drop))
    }

    /// Prints one row, and returns its seconds.
    fn time(
        &self,
        table: &Table,
        label: &str,
        keys: u64,
        bound: Bound<'_>,
        run: impl FnMut() -> anyhow::Result<Cost>,
    ) -> anyhow::Result<f64> {
        let median = Median::of(self.options.runs, run)?;
        let seconds = median.cost.wall.as_secs_f64();
        let a_key = if keys > TINY.rows() {
            format!("{:.2} µs", median.cost.cpu.as_secs_f64() * 1e6 / keys as f64)
        } else {
            String::new()
        };
        let ratio = bound.iter().map(|bound| format!("{:.2}", seconds / bound)).collect::<Vec<_>>().join(", ");
        println!("| {} | {label} | {median} | {a_key} | {ratio} |", table.name);
        Ok(seconds)
    }

    fn scan(&self, table: &Table) -> anyhow::Result<f64> {
        table.load(self.rig.cassandra, &self.rig.binaries)?;
        self.rig.bare_scan(table)?;
        self.time(table, "bare scan", table.rows(), &[], || self.rig.bare_scan(table))
    }

    fn publish(&self, table: &Table, keys: u64, batch: u64) -> anyhow::Result<f64> {
        self.time(table, &format!("bare publish of {keys}, {batch} an entry"), keys, &[], || {
            self.rig.bare_publish(table, keys, batch)
        })
    }

    /// The scan plus the publish, for each size of batch.
    fn bound(&self, table: &Table, batches: &[u64]) -> anyhow::Result<Vec<f64>> {
        let scan = self.scan(table)?;
        batches.iter().map(|batch| Ok(scan + self.publish(table, table.rows(), *batch)?)).collect()
    }

    fn backfill(
        &self,
        table: &Table,
        label: &str,
        program: Program<'_>,
        flags: &[&str],
        bound: Bound<'_>,
    ) -> anyhow::Result<f64> {
        self.time(table, label, table.rows(), bound, || self.rig.backfill(program, table, 0, flags, table.rows()))
    }

    fn batched(&self, table: &Table) -> anyhow::Result<()> {
        let bound = &self.bound(table, &BARE_BATCHES)?;
        self.backfill(table, "backfill", Program::Binary, &[], bound)?;
        self.options
            .peer
            .iter()
            .try_for_each(|peer| self.backfill(table, "peer", Program::Peer(peer), &[], bound).map(drop))
    }

    fn scale(&self, table: &Table) -> anyhow::Result<()> {
        self.scan(table)?;
        self.backfill(table, "backfill", Program::Binary, &[], &[]).map(drop)
    }

    fn unbatched(&self, table: &Table) -> anyhow::Result<()> {
        self.backfill(table, "`--batching off`", Program::Binary, &["--batching", "off"], &self.bound(table, &[1])?)
            .map(drop)
    }

    fn interfaces(&self, cli: &PulsarCli) -> anyhow::Result<()> {
        let mut beyond_start = Vec::new();
        for (label, program) in [("binary", Program::Binary), ("pulsar-admin", Program::PulsarAdmin(cli))] {
            let start = self.backfill(&TINY, label, program, &[], &[])?;
            beyond_start.push(self.backfill(&WIDE, label, program, &[], &[])? - start);
        }
        println!(
            "| wide | pulsar-admin over the binary, each less its time for tiny | | | | | {:.2} |",
            beyond_start[1] / beyond_start[0]
        );
        self.options
            .peer
            .iter()
            .try_for_each(|peer| self.backfill(&TINY, "peer", Program::Peer(peer), &[], &[]).map(drop))
    }

    fn features(&self) -> anyhow::Result<()> {
        let (rig, scan) = (&self.rig, self.scan(&WIDE)?);
        let bound = &[scan + self.publish(&WIDE, WIDE.rows(), BARE_BATCHES[0])?];
        self.backfill(&WIDE, "`--no-export-files`", Program::Binary, &["--no-export-files"], bound)?;

        let topic = rig.topic(&WIDE, 0);
        rig.run(Program::Binary, "backfill", &WIDE, &topic, &[])?;
        let read = self.time(&WIDE, "bare read of the topic", WIDE.rows(), &[], || rig.bare_read(&topic))?;
        self.time(&WIDE, "`verify --events`", WIDE.rows(), &[scan + read], || {
            rig.run(Program::Binary, "verify", &WIDE, &topic, &["--events"])
        })?;

        let scratch = Scratch::new();
        let keys = scratch.write("keys.csv", NARROW.csv(&rig.binaries, LOOKED_UP_KEYS).output()?.stdout);
        let flags = ["--keys-from", &keys.to_string_lossy()];
        rig.bare_lookups(&NARROW, LOOKED_UP_KEYS)?;
        let label = format!("bare lookups of {LOOKED_UP_KEYS}");
        let lookups = self.time(&NARROW, &label, LOOKED_UP_KEYS, &[], || rig.bare_lookups(&NARROW, LOOKED_UP_KEYS))?;
        let bound = &[lookups + self.publish(&NARROW, LOOKED_UP_KEYS, BARE_BATCHES[0])?];
        self.time(&NARROW, "`--keys-from`", LOOKED_UP_KEYS, bound, || {
            rig.backfill(Program::Binary, &NARROW, 0, &flags, LOOKED_UP_KEYS)
        })?;

        let (rate, exact) = (LIMITED_RATE.to_string(), &[NARROW.rows() as f64 / LIMITED_RATE as f64]);
        let label = format!("`--max-rows-per-second {rate}`, over the time that it implies");
        self.backfill(&NARROW, &label, Program::Binary, &["--max-rows-per-second", &rate], exact).map(drop)
    }

    fn shapes(&self) -> anyhow::Result<()> {
        for table in [LONG_KEYS, MANY_COLUMNS, ONE_PARTITION] {
            self.backfill(&table, "backfill", Program::Binary, &[], &self.bound(&table, &BARE_BATCHES)?)?;
        }
        let bound = &self.bound(&WIDE, &BARE_BATCHES)?;
        self.time(&WIDE, "16 topic partitions", WIDE.rows(), bound, || {
            self.rig.backfill(Program::Binary, &WIDE, 16, &[], WIDE.rows())
        })?;
        self.backfill(&WIDE, "TLS to both servers", Program::BinaryOverTls, &[], bound).map(drop)
    }
}
