//! bigtable-backup's files beside Hadoop's writer and reader, and its commands beside a bare client of the emulator.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, ensure};
use harness::bigtable::{self, Emulator};
use harness::java::{self, Jdk};
use harness::{Scratch, build, target_dir};

use super::measure::{Cost, Median, measure};
use super::sstable::JVM_OPTIONS;
use crate::prerequisites::{self, JDK, MAVEN};
use crate::{execute, step};

/// `{"f": None}`
const FAMILIES: &[u8] = b"\x80\x02}X\x01\0\0\0fNs.";
const PART: &str = "source/backup/t/part-00000-of-00001";

#[derive(clap::Args)]
pub struct Options {
    /// Rows of 5 cells of 100 bytes. A last run, for memory, has ten times as many
    #[arg(long, default_value_t = 200_000)]
    rows: u64,

    /// Runs of each program; the median counts
    #[arg(long, default_value_t = 3)]
    runs: usize,

    /// Use the debug build that is there, to try the benchmark itself
    #[arg(long)]
    debug: bool,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    prerequisites::check(&[JDK, MAVEN])?;
    if !options.debug {
        step("build bigtable-backup");
        execute(build::cargo().args(["build", "--release", "--package", "bigtable-backup", "--bins", "--examples"]))?;
    }
    let programs = target_dir().join(if options.debug { "debug" } else { "release" });
    let (rig, runs) = (Rig::new(programs.clone(), options.rows), options.runs);

    step("files");
    let write = Median::of(runs, || rig.write())?;
    let java_write = Median::of(runs, || rig.check(rig.hadoop().args(["write", "java", &rig.rows.to_string()])))?;
    let read = Median::of(runs, || rig.check(rig.yardstick().args(["read", "java"])))?;
    let java_read = Median::of(runs, || rig.check(rig.hadoop().args(["read", "java"])))?;
    let [size, java_size] =
        [PART, "java"].map(|file| fs::metadata(rig.scratch.join(file)).map(|file| file.len() as f64));

    step("emulator");
    let import = Median::of(runs, || rig.import(&Emulator::start()))?;
    let put = Median::of(runs, || rig.put(&Emulator::start()))?;
    let emulator = Emulator::start();
    rig.import(&emulator)?;
    let export = Median::of(runs, || rig.export(&emulator))?;
    let scan = Median::of(runs, || rig.check(rig.yardstick().args(["scan", &emulator.host, Rig::TABLE])))?;
    drop(emulator);

    step("ten times the rows");
    let (large, emulator) = (Rig::new(programs, options.rows * 10), Emulator::start());
    large.write()?;
    large.import(&emulator)?;
    let large_export = Median::of(1, || large.export(&emulator))?;
    drop(emulator);
    let large_import = Median::of(1, || large.import_exported(&Emulator::start()))?;

    println!(
        "| Work | Ours | CPU | Memory | Beside | Time | CPU | Memory | Ratio |\n|---|--:|--:|--:|---|--:|--:|--:|--:|"
    );
    for (work, ours, java) in [("Write a file", write, java_write), ("Read a file", read, java_read)] {
        let share = ours.cost.cpu.div_duration_f64(java.cost.cpu);
        println!("| {work} | {ours} | Hadoop | {java} | {share:.2} of the CPU |");
    }
    for (work, ours, bare) in [("Import", import, put), ("Export", export, scan)] {
        println!("| {work} | {ours} | bare client | {bare} | {:.2} of the speed |", ours.speed_over(&bare));
    }
    println!("| Import, ten times the rows | {large_import} | | | | | |");
    println!("| Export, ten times the rows | {large_export} | | | | | |");
    let (cores, ratio) = (std::thread::available_parallelism()?, size? / java_size?);
    println!("\n{} rows; our file has {ratio:.2} times the size; {cores} cores; the median of {runs} runs.", rig.rows);
    Ok(())
}

struct Rig {
    programs: PathBuf,
    rows: u64,
    scratch: Scratch,
}

impl Rig {
    const TABLE: &str = "projects/p/instances/i/tables/t";

    fn new(programs: PathBuf, rows: u64) -> Rig {
        let scratch = Scratch::new();
        scratch.write("source/backup/this_backup_went_ok", "");
        scratch.write("source/backup/t/t.families", FAMILIES);
        Rig { programs, rows, scratch }
    }

    fn check(&self, command: &mut Command) -> anyhow::Result<Cost> {
        let cost = measure(command)?;
        ensure!(cost.output.replace(',', "").contains(&format!("{} rows", self.rows)), "rows lack:\n{}", cost.output);
        Ok(cost)
    }

    fn yardstick(&self) -> Command {
        self.scratch.command(self.programs.join("examples/bigtable-yardstick"))
    }

    fn hadoop(&self) -> Command {
        let mut java =
            java::helper_on(&Jdk::require(17), "SequenceFiles", &bigtable::hbase().class_path(), &JVM_OPTIONS);
        java.current_dir(self.scratch.path());
        java
    }

    fn tool(&self, line: &str, bucket: &str, emulator: &Emulator) -> Command {
        let mut tool = self.scratch.command(self.programs.join("bigtable-backup"));
        tool.env("BIGTABLE_EMULATOR_HOST", &emulator.host).args(line.split(' '));
        tool.args(["--gcp-project=p", "--bigtable-instance-id=i"]);
        tool.arg(format!("--bucket-name=file://{}", self.scratch.join(bucket).display()));
        tool
    }

    fn write(&self) -> anyhow::Result<Cost> {
        self.check(self.yardstick().args(["write", PART, &self.rows.to_string()]))
    }

    fn import(&self, emulator: &Emulator) -> anyhow::Result<Cost> {
        self.check(&mut self.tool("import --backup-gcs-dir=backup", "source", emulator))
    }

    fn put(&self, emulator: &Emulator) -> anyhow::Result<Cost> {
        // The first step of an import only creates the table.
        measure(&mut self.tool("import --backup-gcs-dir=backup --shard=0/1 --step=plan", "source", emulator))?;
        self.check(self.yardstick().args(["put", &emulator.host, Rig::TABLE, &self.rows.to_string()]))
    }

    fn export(&self, emulator: &Emulator) -> anyhow::Result<Cost> {
        let _ = fs::remove_dir_all(self.scratch.join("exported"));
        self.check(&mut self.tool("export", "exported", emulator))
    }

    /// An export has many parts, and reading them at once takes the most memory.
    fn import_exported(&self, emulator: &Emulator) -> anyhow::Result<Cost> {
        let backup = fs::read_dir(self.scratch.join("exported"))?.next().context("nothing was exported")??;
        self.check(self.tool("import", "exported", emulator).arg("--backup-gcs-dir").arg(backup.file_name()))
    }
}
