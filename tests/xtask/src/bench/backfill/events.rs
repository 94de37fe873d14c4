//! The backfill by events, in turn with the bare servers and with any peers.

use std::cell::Cell;

use harness::Scratch;

use super::rig::{BINARY, Program, Rig};
use super::rounds::{BARE_BATCH, Rounds, Timed, Work};
use super::tables::{FOURFOLD, LONG_KEYS, MANY_COLUMNS, NARROW, ONE_PARTITION, TENFOLD, TINY, Table, WIDE};
use crate::bench::Peer;

/// A bare scan and then a bare publish. It is no limit, since a backfill does both at once.
pub const SCAN_PLUS_PUBLISH: &str = "scan plus publish";
pub const LOOKED_UP_KEYS: u64 = 200_000;
pub const MANY_PARTITIONS: u32 = 16;
const LIMITED_RATE: u64 = 200_000;

pub struct EventsBench<'a> {
    pub rig: &'a Rig<'a>,
    pub rounds: &'a Rounds<'a>,
    pub peers: &'a [Peer],
}

impl EventsBench<'_> {
    pub fn batched(&self) -> anyhow::Result<()> {
        for (table, partition_counts) in [(NARROW, &[0][..]), (WIDE, &[0, MANY_PARTITIONS])] {
            let programs = partition_counts.iter().flat_map(|&partitions| self.ours_and_peers(table, partitions));
            let timed = self.rounds.run_all(self.bare(table, BARE_BATCH).into_iter().chain(programs).collect())?;
            let (bare, programs) = timed.split_at(2);
            bare.iter().for_each(|bare| bare.print(&[]));
            programs.chunks(1 + self.peers.len()).for_each(|programs| print_with_peers(programs, bare));
        }
        print_with_peers(&self.rounds.run_all(self.ours_and_peers(TINY, 0))?, &[]);
        Ok(())
    }

    pub fn unbatched(&self) -> anyhow::Result<()> {
        [NARROW, WIDE].into_iter().try_for_each(|table| {
            self.beside_bare(self.bare(table, 1), self.with_flags(table, "`--batching off`", &["--batching", "off"]))
        })
    }

    pub fn shapes(&self) -> anyhow::Result<()> {
        for table in [LONG_KEYS, MANY_COLUMNS, ONE_PARTITION] {
            self.beside_bare(self.bare(table, BARE_BATCH), self.backfill(table, "backfill", BINARY, 0))?;
        }
        self.beside_bare(
            self.bare(WIDE, BARE_BATCH),
            self.backfill(WIDE, "TLS to both servers", Program::BinaryOverTls, 0),
        )
    }

    pub fn scale(&self) -> anyhow::Result<()> {
        let [small, large] = [WIDE, TENFOLD].map(|table| self.backfill(table, "backfill", BINARY, 0));
        let [scan, publish] = self.bare(TENFOLD, BARE_BATCH);
        // The bare programs warm up on the small table, where that takes a tenth of the time.
        self.rounds.warm_up(&self.bare(WIDE, BARE_BATCH))?;
        let [small, scan, publish, large] = self.rounds.run([small, scan, publish, large])?;
        [&small, &scan, &publish].iter().for_each(|timed| timed.print(&[]));
        large.print(&[large.over(SCAN_PLUS_PUBLISH, &[&scan, &publish]), large.over_a_row_of(&small)]);
        Ok(())
    }

    pub fn partitions(&self) -> anyhow::Result<()> {
        [FOURFOLD, TENFOLD].into_iter().try_for_each(|table| self.partitions_of(table))
    }

    fn partitions_of(&self, table: Table) -> anyhow::Result<()> {
        let (rig, entries) = (self.rig, [Cell::new(0), Cell::new(0)]);
        let work = |partitions, entries| {
            Work::new(table, with_partitions("backfill", partitions), move || {
                let topic = rig.topic(&table, partitions);
                let cost = rig.backfill_to(&topic, BINARY, &table, &[], table.rows())?;
                Cell::set(entries, topic.entries()?);
                Ok(cost)
            })
        };
        let [one, many] = self.rounds.run([work(0, &entries[0]), work(MANY_PARTITIONS, &entries[1])])?;
        let [of_one, of_many] = entries.map(|entries| format!("{} entries in the last run", entries.get()));
        one.print(&[of_one]);
        many.print(&[many.over("no partitions", &[&one]), of_many]);
        Ok(())
    }

    pub fn features(&self) -> anyhow::Result<()> {
        let rig = self.rig;
        self.rounds.prepare(&WIDE)?;
        let topic = rig.topic(&WIDE, 0);
        rig.backfill_to(&topic, BINARY, &WIDE, &[], WIDE.rows())?;
        let [scan, publish] = self.bare(WIDE, BARE_BATCH);
        let [scan, publish, without_files, read, verify] = self.rounds.run([
            scan,
            publish,
            self.with_flags(WIDE, "`--no-export-files`", &["--no-export-files"]),
            Work::new(WIDE, "bare read of the events", || rig.bare_read(&topic)),
            Work::new(WIDE, "`verify --events`", || rig.verify(BINARY, &WIDE, &topic, &["--events"])),
        ])?;
        [&scan, &publish, &read].iter().for_each(|bare| bare.print(&[]));
        without_files.print(&[without_files.over(SCAN_PLUS_PUBLISH, &[&scan, &publish])]);
        verify.print(&[verify.over("scan plus read", &[&scan, &read])]);
        drop(topic);

        self.keys_from()?;
        let rate = LIMITED_RATE.to_string();
        let (label, flags) = (format!("`--max-rows-per-second {rate}`"), ["--max-rows-per-second", &rate]);
        let [limited] = self.rounds.run([self.with_flags(NARROW, &label, &flags)])?;
        let implied = vec![NARROW.rows() as f64 / LIMITED_RATE as f64; self.rounds.count];
        limited.print(&[limited.over_seconds("what the rate implies", &implied)]);
        Ok(())
    }

    fn keys_from(&self) -> anyhow::Result<()> {
        let (rig, scratch) = (self.rig, Scratch::new());
        let keys = scratch.write("keys.csv", NARROW.csv(&rig.product.binaries, LOOKED_UP_KEYS).output()?.stdout);
        let flags = ["--keys-from", &keys.to_string_lossy()];
        let works = [
            Work::new(NARROW, "bare lookups", || rig.bare_lookups(&NARROW, LOOKED_UP_KEYS)),
            self.bare_publish(NARROW, LOOKED_UP_KEYS, BARE_BATCH),
            Work::new(NARROW, "`--keys-from`", || rig.backfill(BINARY, &NARROW, 0, &flags, LOOKED_UP_KEYS)),
        ];
        // Cassandra's time for the same lookups varies by a third, so there are more rounds.
        let works = works.map(|work| work.of_keys(LOOKED_UP_KEYS));
        let [lookups, publish, ours] = self.rounds.run_times(self.rounds.count * 3, works)?;
        [&lookups, &publish].iter().for_each(|bare| bare.print(&[format!("{LOOKED_UP_KEYS} keys")]));
        ours.print(&[ours.over("lookups plus publish", &[&lookups, &publish])]);
        Ok(())
    }

    fn beside_bare(&self, [scan, publish]: [Work<'_>; 2], ours: Work<'_>) -> anyhow::Result<()> {
        let [scan, publish, ours] = self.rounds.run([scan, publish, ours])?;
        [&scan, &publish].iter().for_each(|bare| bare.print(&[]));
        ours.print(&[ours.over(SCAN_PLUS_PUBLISH, &[&scan, &publish])]);
        Ok(())
    }

    /// The two halves of [`SCAN_PLUS_PUBLISH`].
    fn bare(&self, table: Table, batch: u64) -> [Work<'_>; 2] {
        let scan = Work::new(table, "bare scan", move || self.rig.bare_scan(&table));
        [scan, self.bare_publish(table, table.rows(), batch)]
    }

    fn bare_publish(&self, table: Table, keys: u64, batch: u64) -> Work<'_> {
        Work::new(table, format!("bare publish, {batch} an entry"), move || self.rig.bare_publish(&table, keys, batch))
    }

    fn backfill<'a>(&'a self, table: Table, label: &str, program: Program<'a>, partitions: u32) -> Work<'a> {
        let run = move || self.rig.backfill(program, &table, partitions, &[], table.rows());
        Work::new(table, with_partitions(label, partitions), run)
    }

    fn with_flags<'a>(&'a self, table: Table, label: &str, flags: &'a [&str]) -> Work<'a> {
        Work::new(table, label, move || self.rig.backfill(BINARY, &table, 0, flags, table.rows()))
    }

    fn ours_and_peers(&self, table: Table, partitions: u32) -> Vec<Work<'_>> {
        let peers = self.peers.iter().map(|peer| (format!("the peer {}", peer.name), Program::Peer(&peer.command)));
        let programs = std::iter::once(("backfill".to_owned(), BINARY)).chain(peers);
        programs.map(|(label, program)| self.backfill(table, &label, program, partitions)).collect()
    }
}

fn with_partitions(label: &str, partitions: u32) -> String {
    if partitions == 0 { label.to_owned() } else { format!("{label}, {partitions} topic partitions") }
}

/// `programs` begins with ours. `bare` has the scan and the publish, or nothing.
fn print_with_peers(programs: &[Timed], bare: &[Timed]) {
    for (index, program) in programs.iter().enumerate() {
        let over_bare = (!bare.is_empty()).then(|| program.over(SCAN_PLUS_PUBLISH, &Vec::from_iter(bare)));
        let over_ours = (index > 0).then(|| program.over("ours", &[&programs[0]]));
        program.print(&Vec::from_iter(over_bare.into_iter().chain(over_ours)));
    }
}
