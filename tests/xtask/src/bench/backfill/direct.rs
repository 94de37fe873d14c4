//! `--direct` and `verify`, each in turn with the bare work that it is compared with.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Context;
use bare::changes::Changes;

use super::events::{MANY_PARTITIONS, SCAN_PLUS_PUBLISH};
use super::rig::{AVRO, BINARY, Rig, Topic, Topics};
use super::rounds::{Rounds, Work};
use super::tables::{BLOBS, COLLECTIONS, KEYSPACE, NARROW, TENFOLD, THIRTY_COLUMNS, Table, VECTORS, WIDE};
use crate::bench::measure::Cost;

const CHANGES_PER_SECOND: u64 = 1000;
const SCAN: &str = "bare scan of all columns";
const PUBLISH: &str = "bare publish of rows, full batches";
const DIRECT: &str = "`--direct`";
const VERIFY: &str = "`verify`";

pub struct DirectBench<'a> {
    pub rig: &'a Rig<'a>,
    pub rounds: &'a Rounds<'a>,
}

impl<'a> DirectBench<'a> {
    pub fn rows(&self) -> anyhow::Result<()> {
        let rig = self.rig;
        for table in [NARROW, WIDE] {
            self.rounds.prepare(&table)?;
            let ((_, written), [scan, publish]) = (rig.write_rows(BINARY, &table)?, self.bare(table));
            let [scan, publish, avro, json, read, verify] = self.rounds.run([
                scan,
                publish,
                self.direct(table, DIRECT, AVRO, 0),
                self.direct(table, "`--direct`, json", "json", 0),
                Work::new(table, "bare read of the rows", || rig.bare_read(&written.data)),
                Work::new(table, VERIFY, || rig.verify_rows(BINARY, &table, &written)),
            ])?;
            [&scan, &publish, &read].iter().for_each(|bare| bare.print(&[]));
            [avro, json].iter().for_each(|ours| ours.print(&[ours.over(SCAN_PLUS_PUBLISH, &[&scan, &publish])]));
            verify.print(&[verify.over("scan plus read", &[&scan, &read])]);
        }
        Ok(())
    }

    pub fn shapes(&self) -> anyhow::Result<()> {
        let partitioned = format!("{DIRECT}, {MANY_PARTITIONS} topic partitions");
        let shapes = [THIRTY_COLUMNS, COLLECTIONS, BLOBS, VECTORS].map(|table| (table, DIRECT, 0));
        for (table, label, partitions) in shapes.into_iter().chain([(WIDE, &*partitioned, MANY_PARTITIONS)]) {
            let [scan, publish] = self.bare(table);
            self.beside_bare([scan, publish, self.direct(table, label, AVRO, partitions)])?;
        }
        Ok(())
    }

    /// Each `verify` reads what the `--direct` before it wrote, and then frees the disk.
    pub fn scale(&self) -> anyhow::Result<()> {
        let (rig, written) = (self.rig, &RefCell::new(None));
        let [[direct, verify], [large_direct, large_verify]] = [WIDE, TENFOLD].map(|table| {
            let direct = Work::new(table, "`--direct`, before `verify`", move || {
                let (cost, topics) = rig.write_rows(BINARY, &table)?;
                written.replace(Some(topics));
                Ok(cost)
            });
            let verify = Work::new(table, "`verify`, after `--direct`", move || {
                rig.verify_rows(BINARY, &table, &written.take().context("no rows were written to verify")?)
            });
            [direct, verify]
        });
        let [direct, verify, large_direct, large_verify] =
            self.rounds.run([direct, verify, large_direct, large_verify])?;
        for (small, large) in [(direct, large_direct), (verify, large_verify)] {
            small.print(&[]);
            large.print(&[large.over_a_row_of(&small)]);
        }
        Ok(())
    }

    /// This leaves the tables changed, so it comes after all else that reads them.
    pub fn under_changes(&self) -> anyhow::Result<()> {
        let rig = self.rig;
        for table in [NARROW, WIDE] {
            let label = |label| format!("{label}, {CHANGES_PER_SECOND} changes a second");
            let bare = |name, run: fn(&Rig<'a>, &Table) -> anyhow::Result<Cost>| {
                Work::new(table, label(name), move || {
                    Ok(self.while_changing(&table, &rig.topic(&table, 0), || run(rig, &table))?.0)
                })
            };
            let most_events_per_change = Cell::new(0.0f64);
            let ours = Work::new(table, label(DIRECT), || {
                let topics = Topics { events: rig.topic(&table, 0), data: rig.topic(&table, 0) };
                let (cost, changes) =
                    self.while_changing(&table, &topics.events, || rig.direct(BINARY, &table, AVRO, &topics))?;
                let events_per_change = (topics.events.messages()? - changes) as f64 / changes.max(1) as f64;
                most_events_per_change.set(most_events_per_change.get().max(events_per_change));
                Ok(cost)
            });
            self.beside_bare([bare(SCAN, Rig::bare_scan_of_rows), bare(PUBLISH, Rig::bare_publish_of_rows), ours])?;
            let most = most_events_per_change.get();
            println!("| {} | our events for each change, at most | {most:.2} | | | | |", table.name);
        }
        Ok(())
    }

    /// `works` are the scan, the publish and ours.
    fn beside_bare(&self, works: [Work<'_>; 3]) -> anyhow::Result<()> {
        let [scan, publish, ours] = self.rounds.run(works)?;
        [&scan, &publish].iter().for_each(|bare| bare.print(&[]));
        ours.print(&[ours.over(SCAN_PLUS_PUBLISH, &[&scan, &publish])]);
        Ok(())
    }

    fn bare(&self, table: Table) -> [Work<'_>; 2] {
        [
            Work::new(table, SCAN, move || self.rig.bare_scan_of_rows(&table)),
            Work::new(table, PUBLISH, move || self.rig.bare_publish_of_rows(&table)),
        ]
    }

    fn direct(&self, table: Table, label: &str, format: &'static str, partitions: u32) -> Work<'_> {
        Work::new(table, label, move || Ok(self.rig.write_rows_as(BINARY, &table, format, partitions)?.0))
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
}
