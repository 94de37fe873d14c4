//! Each command over a network with delay, in turn with the same run over the same proxies without it.

use std::time::Duration;

use harness::Scratch;
use harness::proxy::Network;

use super::events::LOOKED_UP_KEYS;
use super::rig::{BINARY, Program, Rig};
use super::rounds::{Rounds, Work};
use super::tables::{FOURFOLD, Table, WIDE};
use crate::bench::measure::Cost;

const ROUND_TRIP: Duration = Duration::from_millis(20);

pub fn run(rig: &Rig<'_>, rounds: &Rounds<'_>) -> anyhow::Result<()> {
    let [near, far] = [Duration::ZERO, ROUND_TRIP].map(|delay| Network::new(rig.cassandra, rig.pulsar, delay));
    let compare = |table: Table, label: &str, keys: u64, run: &dyn Fn(Program<'_>) -> anyhow::Result<Cost>| {
        let works = [(&near, Duration::ZERO), (&far, ROUND_TRIP)].map(|(network, delay)| {
            let label = format!("{label}, {} ms to both servers", delay.as_millis());
            Work::new(table, label, move || through(network, keys, run)).of_keys(keys)
        });
        let [near, far] = rounds.run(works)?;
        near.print(&[]);
        far.print(&[far.over("no delay", &[&near])]);
        anyhow::Ok(())
    };
    let rows = WIDE.rows();
    // The round trips of the start and the end weigh less on the larger table.
    for table in [WIDE, FOURFOLD] {
        compare(table, "backfill", table.rows(), &|program| rig.backfill(program, &table, 0, &[], table.rows()))?;
    }
    compare(WIDE, "`--direct`", rows, &|program| Ok(rig.write_rows(program, &WIDE)?.0))?;
    let (_, written) = rig.write_rows(BINARY, &WIDE)?;
    compare(WIDE, "`verify`", rows, &|program| rig.verify_rows(program, &WIDE, &written))?;
    drop(written);

    // The first rows of every partition, so that the lookups spread over the whole table.
    let (scratch, sample) = (Scratch::new(), Table { rows_each: LOOKED_UP_KEYS / WIDE.partitions, ..WIDE });
    let keys = scratch.write("keys.csv", sample.csv(&rig.product.binaries, sample.partitions).output()?.stdout);
    let flags = ["--keys-from", &keys.to_string_lossy()];
    compare(WIDE, "`--keys-from`", sample.rows(), &|program| rig.backfill(program, &WIDE, 0, &flags, sample.rows()))
}

/// Fails if the program went around the network. Even compressed, a key takes more than a byte.
fn through(network: &Network, keys: u64, run: &dyn Fn(Program<'_>) -> anyhow::Result<Cost>) -> anyhow::Result<Cost> {
    let carried = || [network.cassandra_bytes(), network.pulsar_bytes()];
    let before = carried();
    let cost = run(Program::BinaryThrough(network))?;
    for ((server, before), after) in ["Cassandra", "Pulsar"].into_iter().zip(before).zip(carried()) {
        let bytes = after - before;
        anyhow::ensure!(bytes > keys, "only {bytes} bytes for {keys} keys went through the proxy before {server}");
    }
    Ok(cost)
}
