//! The backfill beside the bare servers, and beside any other command.

mod direct;
mod report;
mod rig;
mod tables;

use direct::DirectBench;
use harness::tls::Authority;
use harness::{Cassandra, Pulsar, PulsarCli, Scratch, Tuning, pulsar_cli};
use report::print_row;
use rig::{BINARY, Program, Rig};
use tables::{FOURFOLD, LONG_KEYS, MANY_COLUMNS, NARROW, ONE_PARTITION, TENFOLD, TINY, Table, WIDE};

use super::interfaces::{Interface, Product, compare};
use super::measure::{Cost, Median, measure};
use super::{Options, Part};
use crate::step;
use crate::tools::BACKFILL;

/// About what a slot batch holds with the default memory, and the size at which Pulsar takes keys fastest.
const BARE_BATCHES: [u64; 2] = [100, 1000];
/// By default a bookie keeps deleted topics' data for 15 minutes, which would be tens of gigabytes.
const FREES_DISK_SOON: &str = "gcWaitTime=30000\njournalMaxBackups=0\njournalMaxSizeMB=512";
const LOOKED_UP_KEYS: u64 = 200_000;
/// So few keys, in 65,535 slots, allow no larger batches that are safe.
const LOOKED_UP_KEYS_PER_SLOT: u64 = 4;
const LIMITED_RATE: u64 = 200_000;

/// Returns its rows for the table of interfaces.
pub fn run(product: &Product, options: &Options) -> anyhow::Result<String> {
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
    let bench = Bench { rig: Rig { cassandra: &cassandra, pulsar: &pulsar, product }, options };
    bench.warm_up()?;

    println!(
        "| Table | Program | Wall | CPU | Peak memory | CPU a key | Wall over the bare bound |\n|---|---|---|---|---|---|---|"
    );
    if options.has(Part::Batched) {
        [NARROW, WIDE].iter().try_for_each(|table| bench.beside_peer(table, &bench.bound(table, &BARE_BATCHES)?))?;
        bench.beside_peer(&TINY, &[])?;
    }
    if options.has(Part::Features) {
        bench.features()?;
    }
    if options.has(Part::Shapes) {
        bench.shapes()?;
    }
    let direct = DirectBench { rig: &bench.rig, runs: options.runs };
    if options.has(Part::Direct) {
        direct.rows()?;
    }
    if options.has(Part::DirectShapes) {
        direct.shapes()?;
    }
    if options.has(Part::DirectScale) {
        direct.scale()?;
    }
    if options.has(Part::Scale) {
        [WIDE, TENFOLD].iter().try_for_each(|table| bench.scale(table))?;
    }
    let interfaces = if options.has(Part::Interfaces) { bench.interfaces()? } else { String::new() };
    // This comes late, so that few parts run while the bookie deletes these millions of entries.
    if options.has(Part::Unbatched) {
        [NARROW, WIDE].iter().try_for_each(|table| bench.unbatched(table))?;
    }
    if options.has(Part::DirectLive) {
        direct.under_changes()?;
    }
    Ok(interfaces)
}

struct Bench<'a> {
    rig: Rig<'a>,
    options: &'a Options,
}

/// The seconds of each kind of bare work that a program's time is compared with.
type Bound<'a> = &'a [f64];
/// A label, and one run.
type Work<'a> = (&'a str, &'a dyn Fn() -> anyhow::Result<Cost>);

impl Bench<'_> {
    /// The servers' compilers need some seconds of each kind of work.
    fn warm_up(&self) -> anyhow::Result<()> {
        step("load the tables and warm up");
        for table in [TINY, NARROW, WIDE] {
            table.load(self.rig.cassandra, &self.rig.product.binaries)?;
            for _ in 0..3 {
                self.rig.bare_scan(&table)?;
                self.rig.backfill(BINARY, &table, 0, &[], table.rows())?;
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
        Ok(print_row(table, label, keys, bound, &Median::of(self.options.runs, run)?))
    }

    fn scan(&self, table: &Table) -> anyhow::Result<f64> {
        table.load(self.rig.cassandra, &self.rig.product.binaries)?;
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

    fn beside_peer(&self, table: &Table, bound: Bound<'_>) -> anyhow::Result<()> {
        self.backfill(table, "backfill", BINARY, &[], bound)?;
        self.options
            .peer
            .iter()
            .try_for_each(|peer| self.backfill(table, "peer", Program::Peer(peer), &[], bound).map(drop))
    }

    fn scale(&self, table: &Table) -> anyhow::Result<()> {
        self.scan(table)?;
        self.backfill(table, "backfill", BINARY, &[], &[]).map(drop)
    }

    fn unbatched(&self, table: &Table) -> anyhow::Result<()> {
        self.backfill(table, "`--batching off`", BINARY, &["--batching", "off"], &self.bound(table, &[1])?).map(drop)
    }

    fn interfaces(&self) -> anyhow::Result<String> {
        let (rig, product, runs) = (&self.rig, self.rig.product, self.options.runs);
        let cli = PulsarCli::new(pulsar_cli::VERSIONS[0], &rig.pulsar.client_conf());
        let cli = cli.with_extension(BACKFILL, &product.archives.nar);
        let ways @ [binary, jar, admin, spark] =
            [Interface::Binary, Interface::Jar, Interface::PulsarAdmin(&cli), Interface::Spark(1)];

        FOURFOLD.load(rig.cassandra, &product.binaries)?;
        rig.bare_scan(&FOURFOLD)?;
        let with_shards = [binary, jar, admin, spark, Interface::Spark(2)];
        let backfill = compare("backfill", runs, with_shards, (&TINY, Some(&FOURFOLD)), |way, table| {
            rig.backfill(Program::Ours(way), table, 0, &[], table.rows())
        })?;

        let sent = [TINY, WIDE].map(|table| (table, rig.topic(&table, 0), Scratch::new()));
        for (table, topic, scratch) in &sent {
            rig.run_in(scratch, BINARY, "backfill", table, topic, &[])?;
        }
        let verify = compare("verify", runs, ways, (&sent[0], Some(&sent[1])), |way, (table, topic, _)| {
            rig.run(Program::Ours(way), "verify", table, topic, &["--events"])
        })?;
        let status = compare("status", runs, ways, (&sent[0], None), |way, (_, _, scratch)| {
            measure(product.command(way, BACKFILL, scratch, &[]).args(["status", "-d"]).arg(scratch.join("data")))
        })?;
        Ok([backfill, verify, status].concat())
    }

    /// Times a feature on the wide table in turn with the bare scan and the other bare work that bound it.
    fn beside_scan(&self, other: Work<'_>, feature: Work<'_>) -> anyhow::Result<()> {
        let scan: Work = ("bare scan", &|| self.rig.bare_scan(&WIDE));
        let medians = Median::in_turn(self.options.runs + 2, [scan, other, feature], |(_, run)| run())?;
        let print = |work: Work, bound, median| print_row(&WIDE, work.0, WIDE.rows(), bound, median);
        let bound = [print(scan, &[], &medians[0]) + print(other, &[], &medians[1])];
        print(feature, &bound, &medians[2]);
        Ok(())
    }

    fn features(&self) -> anyhow::Result<()> {
        let rig = &self.rig;
        self.beside_scan(
            ("bare publish, 100 an entry", &|| rig.bare_publish(&WIDE, WIDE.rows(), BARE_BATCHES[0])),
            ("`--no-export-files`", &|| rig.backfill(BINARY, &WIDE, 0, &["--no-export-files"], WIDE.rows())),
        )?;
        let topic = rig.topic(&WIDE, 0);
        rig.run(BINARY, "backfill", &WIDE, &topic, &[])?;
        self.beside_scan(
            ("bare read of the topic", &|| rig.bare_read(&topic)),
            ("`verify --events`", &|| rig.run(BINARY, "verify", &WIDE, &topic, &["--events"])),
        )?;

        let scratch = Scratch::new();
        let keys = scratch.write("keys.csv", NARROW.csv(&rig.product.binaries, LOOKED_UP_KEYS).output()?.stdout);
        let flags = ["--keys-from", &keys.to_string_lossy()];
        rig.bare_lookups(&NARROW, LOOKED_UP_KEYS)?;
        // Cassandra's time for the same lookups varies by a third.
        let [bare, ours] = Median::in_turn(self.options.runs * 3, [false, true], |is_ours| match is_ours {
            true => rig.backfill(BINARY, &NARROW, 0, &flags, LOOKED_UP_KEYS),
            false => rig.bare_lookups(&NARROW, LOOKED_UP_KEYS),
        })?;
        let lookups = print_row(&NARROW, &format!("bare lookups of {LOOKED_UP_KEYS}"), LOOKED_UP_KEYS, &[], &bare);
        let with_publish = |batch| anyhow::Ok(lookups + self.publish(&NARROW, LOOKED_UP_KEYS, batch)?);
        let bound = [with_publish(LOOKED_UP_KEYS_PER_SLOT)?, with_publish(BARE_BATCHES[0])?];
        print_row(&NARROW, "`--keys-from`", LOOKED_UP_KEYS, &bound, &ours);

        let (rate, exact) = (LIMITED_RATE.to_string(), &[NARROW.rows() as f64 / LIMITED_RATE as f64]);
        let label = format!("`--max-rows-per-second {rate}`, over the time that it implies");
        self.backfill(&NARROW, &label, BINARY, &["--max-rows-per-second", &rate], exact).map(drop)
    }

    fn shapes(&self) -> anyhow::Result<()> {
        for table in [LONG_KEYS, MANY_COLUMNS, ONE_PARTITION] {
            self.backfill(&table, "backfill", BINARY, &[], &self.bound(&table, &BARE_BATCHES)?)?;
        }
        let bound = &self.bound(&WIDE, &BARE_BATCHES)?;
        self.time(&WIDE, "16 topic partitions", WIDE.rows(), bound, || {
            self.rig.backfill(BINARY, &WIDE, 16, &[], WIDE.rows())
        })?;
        self.backfill(&WIDE, "TLS to both servers", Program::BinaryOverTls, &[], bound).map(drop)
    }
}
