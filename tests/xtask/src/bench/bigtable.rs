//! bigtable-backup's files beside Hadoop's writer and reader, and its commands beside a bare client of the emulator.

use std::fs;
use std::process::Command;

use anyhow::Context;
use harness::Scratch;
use harness::bigtable::{self, Emulator};
use harness::java::{self, Jdk};

use super::interfaces::{Interface, Product, compare};
use super::measure::{Cost, Median, measure};
use super::ratio::Ratio;
use super::sstable::JVM_OPTIONS;
use crate::step;

/// Each has 5 cells of 100 bytes.
const ROWS: u64 = 200_000;
/// A short run's time depends on whether the emulator collects garbage during it, so there are more of them.
const MORE_SHORT_RUNS: usize = 7;
/// `{"f": None}`
const FAMILIES: &[u8] = b"\x80\x02}X\x01\0\0\0fNs.";
const PART: &str = "source/backup/t/part-00000-of-00001";
const TABLE: &str = "projects/p/instances/i/tables/t";
/// The last line of the yardstick, and of the program that uses Hadoop.
const HANDLED: &str = "{} rows\n";
const IMPORTED: &str = "Imported {} rows";
const OURS_THEN_OTHER: [bool; 2] = [true, false];

pub fn run(product: &Product, runs: usize) -> anyhow::Result<()> {
    let mut table =
        "| Work | Rows | Ours | CPU | Memory | Beside | Time | CPU | Memory | Ratio |\n|---|--:|--:|--:|--:|---|--:|--:|--:|--:|\n"
            .to_owned();
    step("Bigtable's files");
    let small = Rig::new(product, ROWS)?;
    let write = Median::in_turn(runs, OURS_THEN_OTHER, |is_ours| match is_ours {
        true => small.write(),
        false => small.time(small.hadoop().args(["write", "java", &ROWS.to_string()]), HANDLED),
    })?;
    let read = Median::in_turn(runs, OURS_THEN_OTHER, |is_ours| {
        small.time(if is_ours { small.yardstick() } else { small.hadoop() }.args(["read", "java"]), HANDLED)
    })?;
    for (work, [ours, java]) in [("Write a file", write), ("Read a file", read)] {
        let share = Ratio::of(&ours.cpu_seconds(), &java.cpu_seconds());
        table += &format!("| {work} | {ROWS} | {ours} | Hadoop | {java} | {share} of the CPU |\n");
    }
    let size = |file| anyhow::Ok(fs::metadata(small.scratch.join(file))?.len() as f64);
    let size_ratio = size(PART)? / size("java")?;

    for (rig, runs) in [(small, runs * MORE_SHORT_RUNS), (Rig::new(product, ROWS * 10)?, runs)] {
        step(format_args!("{} rows in the emulator", rig.rows));
        let emulator = rig.filled_emulator()?;
        let export = Median::in_turn(runs, OURS_THEN_OTHER, |is_ours| match is_ours {
            true => rig.export(Interface::Binary, &emulator),
            false => rig.time(rig.yardstick().args(["scan", &emulator.host, TABLE]), HANDLED),
        })?;
        drop(emulator);
        let import = Median::in_turn(runs, OURS_THEN_OTHER, |is_ours| match is_ours {
            true => rig.import(Interface::Binary),
            false => rig.put(),
        })?;
        for (work, [ours, bare]) in [("Export", export), ("Import", import)] {
            let (rows, speed) = (rig.rows, ours.speed_over(&bare));
            table += &format!("| {work} | {rows} | {ours} | a bare client | {bare} | {speed} of the speed |\n");
        }
    }
    println!("\n{table}\nOur file has {size_ratio:.2} times the size of Hadoop's.");
    Ok(())
}

pub fn through_interfaces(product: &Product, runs: usize) -> anyhow::Result<String> {
    let interfaces = [Interface::Binary, Interface::Spark(1)];
    let (tiny, large) = (Rig::new(product, 3)?, Rig::new(product, ROWS * 5)?);
    let filled = [(&tiny, tiny.filled_emulator()?), (&large, large.filled_emulator()?)];
    let export = compare("bigtable-backup export", runs, interfaces, (&filled[0], Some(&filled[1])), |way, input| {
        input.0.export(way, &input.1)
    })?;
    drop(filled);
    let both = (&tiny, Some(&large));
    let import = compare("bigtable-backup import", runs, interfaces, both, |way, rig| rig.import(way))?;
    let verify = compare("bigtable-backup verify", runs, interfaces, both, |way, rig| {
        rig.time(rig.tool(way, "verify", "exported", None).arg(rig.exported()?), "Verified {} rows")
    })?;
    let list = compare("bigtable-backup list", runs, interfaces, (&tiny, None), |way, rig| {
        measure(&mut rig.tool(way, "list", "exported", None))
    })?;
    Ok([export, import, verify, list].concat())
}

/// Two buckets: `source` with a backup of one part file, and `exported` with the last export.
struct Rig<'a> {
    product: &'a Product,
    rows: u64,
    scratch: Scratch,
}

impl Rig<'_> {
    fn new(product: &Product, rows: u64) -> anyhow::Result<Rig<'_>> {
        let rig = Rig { product, rows, scratch: Scratch::new() };
        rig.scratch.write("source/backup/this_backup_went_ok", "");
        rig.scratch.write("source/backup/t/t.families", FAMILIES);
        rig.write().map(|_| rig)
    }

    /// The command must count every row in this phrase.
    fn time(&self, command: &mut Command, phrase: &str) -> anyhow::Result<Cost> {
        measure(command)?.expect_count(phrase, self.rows)
    }

    fn yardstick(&self) -> Command {
        self.scratch.command(self.product.binaries.join("bigtable-yardstick"))
    }

    fn hadoop(&self) -> Command {
        let mut java =
            java::helper_on(&Jdk::require(17), "SequenceFiles", &bigtable::hbase().class_path(), &JVM_OPTIONS);
        java.current_dir(self.scratch.path());
        java
    }

    fn tool(&self, interface: Interface, line: &str, bucket: &str, emulator: Option<&Emulator>) -> Command {
        let variable = emulator.map(|emulator| ("BIGTABLE_EMULATOR_HOST", emulator.host.as_str()));
        let mut tool = self.product.command(interface, "bigtable-backup", &self.scratch, variable.as_slice());
        tool.args(line.split(' ')).arg(format!("--bucket-name=file://{}", self.scratch.join(bucket).display()));
        if emulator.is_some() {
            tool.args(["--gcp-project=p", "--bigtable-instance-id=i"]);
        }
        tool
    }

    fn write(&self) -> anyhow::Result<Cost> {
        self.time(self.yardstick().args(["write", PART, &self.rows.to_string()]), HANDLED)
    }

    fn filled_emulator(&self) -> anyhow::Result<Emulator> {
        let emulator = Emulator::start();
        let mut import = self.tool(Interface::Binary, "import --backup-gcs-dir=backup", "source", Some(&emulator));
        self.time(&mut import, IMPORTED).map(|_| emulator)
    }

    fn export(&self, interface: Interface, emulator: &Emulator) -> anyhow::Result<Cost> {
        let _ = fs::remove_dir_all(self.scratch.join("exported"));
        self.time(&mut self.tool(interface, "export", "exported", Some(emulator)), "Exported {} rows")
    }

    /// The flag that names the last export.
    fn exported(&self) -> anyhow::Result<String> {
        let names = fs::read_dir(self.scratch.join("exported"))?.flatten().map(|entry| entry.file_name());
        Ok(format!("--backup-gcs-dir={}", names.min().context("nothing was exported")?.display()))
    }

    /// Of the last export, since reading its many parts at once takes the most memory.
    fn import(&self, interface: Interface) -> anyhow::Result<Cost> {
        let emulator = Emulator::start();
        let phrase = if matches!(interface, Interface::Spark(_)) { " imported={}" } else { IMPORTED };
        self.time(self.tool(interface, "import", "exported", Some(&emulator)).arg(self.exported()?), phrase)
    }

    fn put(&self) -> anyhow::Result<Cost> {
        // The first step of an import only creates the table.
        let (emulator, plan) = (Emulator::start(), "import --backup-gcs-dir=backup --shard=0/1 --step=plan");
        measure(&mut self.tool(Interface::Binary, plan, "source", Some(&emulator)))?;
        self.time(self.yardstick().args(["put", &emulator.host, TABLE, &self.rows.to_string()]), HANDLED)
    }
}
