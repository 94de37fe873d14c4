//! `--direct` and `verify`, each in turn with the bare work that it is compared with.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, ensure};
use bare::changes::Changes;

use super::report::print_row;
use super::rig::{BINARY, Rig, Topic};
use super::tables::{BLOBS, COLLECTIONS, KEYSPACE, NARROW, TENFOLD, THIRTY_COLUMNS, Table, VECTORS, WIDE};
use crate::bench::measure::{Cost, Median};

const AVRO: &str = "key-value-avro";
const CHANGES_PER_SECOND: u64 = 1000;

pub struct DirectBench<'a> {
    pub rig: &'a Rig<'a>,
    pub runs: usize,
}

/// A way to run `--direct`.
#[derive(Clone, Copy)]
struct Variant {
    label: &'static str,
    format: &'static str,
    partitions: u32,
}

const DEFAULT: Variant = Variant { label: "`--direct`", format: AVRO, partitions: 0 };
const JSON: Variant = Variant { label: "`--direct`, json", format: "json", ..DEFAULT };
const PARTITIONED: Variant = Variant { label: "`--direct`, 16 topic partitions", partitions: 16, ..DEFAULT };

#[derive(Clone, Copy)]
enum Work {
    Scan,
    Publish,
    Direct(Variant),
}

impl DirectBench<'_> {
    pub fn rows(&self) -> anyhow::Result<()> {
        self.beside_bare(&NARROW, [Work::Scan, Work::Publish, Work::Direct(DEFAULT), Work::Direct(JSON)], false)?;
        self.beside_bare(&WIDE, [Work::Scan, Work::Publish, Work::Direct(DEFAULT), Work::Direct(JSON)], false)?;
        [NARROW, WIDE].iter().try_for_each(|table| self.verify(table, self.runs))
    }

    pub fn shapes(&self) -> anyhow::Result<()> {
        for table in [THIRTY_COLUMNS, COLLECTIONS, BLOBS, VECTORS] {
            self.beside_bare(&table, [Work::Scan, Work::Publish, Work::Direct(DEFAULT)], false)?;
        }
        self.beside_bare(&WIDE, [Work::Scan, Work::Publish, Work::Direct(PARTITIONED)], false)
    }

    pub fn scale(&self) -> anyhow::Result<()> {
        TENFOLD.load(self.rig.cassandra, &self.rig.product.binaries)?;
        self.verify(&TENFOLD, 1)
    }

    /// This leaves the tables changed, so it comes after all else that reads them.
    pub fn under_changes(&self) -> anyhow::Result<()> {
        [NARROW, WIDE]
            .iter()
            .try_for_each(|table| self.beside_bare(table, [Work::Scan, Work::Publish, Work::Direct(DEFAULT)], true))
    }

    /// `works` begins with the scan and the publish.
    fn beside_bare<const N: usize>(&self, table: &Table, works: [Work; N], is_changing: bool) -> anyhow::Result<()> {
        let rig = self.rig;
        table.load(rig.cassandra, &rig.product.binaries)?;
        let mut most_events_per_change = 0.0f64;
        let mut run = |work| {
            let events = rig.topic(table, 0);
            let measure = || match work {
                Work::Scan => rig.bare_scan_of_rows(table),
                Work::Publish => rig.bare_publish_of_rows(table),
                Work::Direct(variant) => self.direct(table, variant, &events, &rig.topic(table, variant.partitions)),
            };
            let (cost, changes) =
                if is_changing { self.while_changing(table, &events, measure)? } else { (measure()?, 0) };
            let ours = events.messages().context("the stats count messages")? - changes;
            ensure!(is_changing || ours == 0, "{ours} rows went as events");
            most_events_per_change = most_events_per_change.max(ours as f64 / changes.max(1) as f64);
            Ok(cost)
        };
        // The first round warms the servers up for this shape of table.
        Median::in_turn(1, works, &mut run)?;
        let medians = Median::in_turn(self.runs, works, run)?;
        let changing = if is_changing { format!(", {CHANGES_PER_SECOND} changes a second") } else { String::new() };
        let bound = [medians[0].cost.wall.as_secs_f64() + medians[1].cost.wall.as_secs_f64()];
        for (work, median) in works.iter().zip(&medians) {
            let (label, bound): (&str, &[f64]) = match work {
                Work::Scan => ("bare scan of all columns", &[]),
                Work::Publish => ("bare publish of rows, full batches", &[]),
                Work::Direct(variant) => (variant.label, &bound),
            };
            print_row(table, &format!("{label}{changing}"), table.rows(), bound, median);
        }
        if is_changing {
            println!("| {} | our events for each change, at most | {most_events_per_change:.2} | | | | |", table.name);
        }
        Ok(())
    }

    /// Checks that each row reached the data topic once, or went as an event.
    fn direct(&self, table: &Table, variant: Variant, events: &Topic<'_>, data: &Topic<'_>) -> anyhow::Result<Cost> {
        let flags = ["--direct", "--output-format", variant.format, "--data-topic", &data.name];
        let cost = self.rig.run(BINARY, "backfill", table, events, &flags)?;
        let as_events = cost.output.split_once(" of them as events").and_then(|(before, _)| before.rsplit('(').next());
        let as_events: u64 = as_events.context("the run counts its events")?.replace(',', "").parse()?;
        ensure!(
            data.messages() == Some(table.rows() - as_events),
            "the topic has {:?} rows:\n{}",
            data.messages(),
            cost.output
        );
        Ok(cost)
    }

    /// Also returns how many rows were changed meanwhile.
    fn while_changing(
        &self,
        table: &Table,
        events: &Topic<'_>,
        work: impl FnOnce() -> anyhow::Result<Cost>,
    ) -> anyhow::Result<(Cost, u64)> {
        let changes = Changes {
            cassandra: &self.rig.cassandra.address().to_string(),
            pulsar: &self.rig.pulsar.address().to_string(),
            table: &format!("{KEYSPACE}.{}", table.name),
            events_topic: &events.name,
            partitions: table.partitions,
            is_wide: table.rows_each > 1,
            per_second: CHANGES_PER_SECOND,
        };
        let stop = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let changing = scope.spawn(|| changes.run(&stop));
            let cost = work();
            stop.store(true, Relaxed);
            Ok((cost?, changing.join().expect("the changes do not panic")?))
        })
    }

    fn verify(&self, table: &Table, runs: usize) -> anyhow::Result<()> {
        let (rig, events, data) = (self.rig, self.rig.topic(table, 0), self.rig.topic(table, 0));
        rig.bare_scan_of_rows(table)?;
        let written = Median::of(1, || self.direct(table, DEFAULT, &events, &data))?;
        let verify = || {
            let cost = rig.run(BINARY, "verify", table, &events, &["--data-topic", &data.name])?;
            ensure!(
                cost.output.replace(',', "").contains(&format!(": {} ", table.rows())),
                "expected every row:\n{}",
                cost.output
            );
            Ok(cost)
        };
        let works: [&dyn Fn() -> anyhow::Result<Cost>; 3] =
            [&|| rig.bare_scan_of_rows(table), &|| rig.bare_read(&data), &verify];
        let [scan, read, verified] = Median::in_turn(runs, works, |work| work())?;
        let print = |label, bound, median| print_row(table, label, table.rows(), bound, median);
        print("`--direct`, once", &[], &written);
        let bound = [print("bare scan of all columns", &[], &scan) + print("bare read of the rows", &[], &read)];
        print("`verify`", &bound, &verified);
        Ok(())
    }
}
