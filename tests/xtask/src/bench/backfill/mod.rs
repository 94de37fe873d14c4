//! The backfill beside the bare servers, and beside any other command.

mod direct;
mod events;
mod latency;
mod rig;
mod rounds;
mod tables;

use direct::DirectBench;
use events::EventsBench;
use harness::tls::Authority;
use harness::{Cassandra, Pulsar, PulsarCli, Scratch, Tuning, pulsar_cli};
use rig::{BINARY, Program, Rig};
use rounds::Rounds;
use tables::{FOURFOLD, TINY, WIDE};

use super::interfaces::{Interface, Product, compare};
use super::measure::measure;
use super::{Options, Part};
use crate::step;
use crate::tools::BACKFILL;

/// By default a bookie keeps deleted topics' data for 15 minutes, which would be tens of gigabytes.
const FREES_DISK_SOON: &str = "gcWaitTime=30000\njournalMaxBackups=0\njournalMaxSizeMB=512";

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
    let rig = &Rig { cassandra: &cassandra, pulsar: &pulsar, product };
    let rounds = &Rounds::new(rig, options.runs);
    let (events, direct) = (EventsBench { rig, rounds, peers: &options.peers }, DirectBench { rig, rounds });

    println!("{}", rounds::HEADER);
    options.run_part(Part::Batched, || events.batched())?;
    options.run_part(Part::Features, || events.features())?;
    options.run_part(Part::Shapes, || events.shapes())?;
    options.run_part(Part::Partitions, || events.partitions())?;
    options.run_part(Part::Direct, || direct.rows())?;
    options.run_part(Part::DirectShapes, || direct.shapes())?;
    options.run_part(Part::DirectScale, || direct.scale())?;
    options.run_part(Part::Scale, || events.scale())?;
    let interfaces = options.run_part(Part::Interfaces, || through_interfaces(rig, rounds))?;
    // Its proxies make this process larger, which may hide the peak memory of later programs.
    options.run_part(Part::Latency, || latency::run(rig, rounds))?;
    // This comes late, so that few parts run while the bookie deletes these millions of entries.
    options.run_part(Part::Unbatched, || events.unbatched())?;
    options.run_part(Part::DirectLive, || direct.under_changes())?;
    Ok(interfaces)
}

fn through_interfaces(rig: &Rig<'_>, rounds: &Rounds<'_>) -> anyhow::Result<String> {
    let (product, runs) = (rig.product, rounds.count);
    let cli = PulsarCli::new(pulsar_cli::VERSIONS[0], &rig.pulsar.client_conf());
    let cli = cli.with_extension(BACKFILL, &product.archives.nar);
    let ways @ [binary, jar, admin, spark] =
        [Interface::Binary, Interface::Jar, Interface::PulsarAdmin(&cli), Interface::Spark(1)];

    [TINY, WIDE, FOURFOLD].iter().try_for_each(|table| rounds.prepare(table))?;
    // These two backfills are also the warm-up.
    let sent = [TINY, WIDE].map(|table| (table, rig.topic(&table, 0), Scratch::new()));
    for (table, topic, scratch) in &sent {
        rig.run_in(scratch, BINARY, "backfill", table, topic, &[])?;
    }
    let with_shards = [binary, jar, admin, spark, Interface::Spark(2)];
    let backfill = compare("backfill", runs, with_shards, (&TINY, Some(&FOURFOLD)), |way, table| {
        rig.backfill(Program::Ours(way), table, 0, &[], table.rows())
    })?;
    let direct = compare("backfill --direct", runs, with_shards, (&TINY, Some(&FOURFOLD)), |way, table| {
        Ok(rig.write_rows(Program::Ours(way), table)?.0)
    })?;
    let written = [(TINY, rig.write_rows(BINARY, &TINY)?.1), (WIDE, rig.write_rows(BINARY, &WIDE)?.1)];
    let verify = compare("verify", runs, ways, (&written[0], Some(&written[1])), |way, (table, topics)| {
        rig.verify_rows(Program::Ours(way), table, topics)
    })?;
    let status = compare("status", runs, ways, (&sent[0], None), |way, (_, _, scratch)| {
        measure(product.command(way, BACKFILL, scratch, &[]).args(["status", "-d"]).arg(scratch.join("data")))
    })?;
    Ok([backfill, direct, verify, status].concat())
}
