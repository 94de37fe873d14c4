//! Every tool on real Spark, with two executor processes.

use std::cell::OnceCell;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use harness::bigtable::Emulator;
use harness::process::{Finished, run, spawn};
use harness::spark::{Executor, Spark};
use harness::{Scratch, target_dir, wait_until};
use xtask::package::Build;

use crate::support::{Table, bridge};

const TWO_SHARDS: &str = "spark.cassandracdc.shards=2";

fn jar() -> &'static Path {
    static JAR: LazyLock<PathBuf> = LazyLock::new(|| {
        let (tools, out) = (xtask::tools::all().unwrap(), target_dir().join("test-dist"));
        fs::create_dir_all(&out).unwrap();
        let build = Build::for_host(&tools, true).unwrap();
        let specs: Vec<_> = tools.iter().map(|tool| build.describe(tool).unwrap()).collect();
        let plugins: Vec<_> = tools.iter().map(String::as_str).zip(&specs).collect();
        bridge().carrying_all(&plugins, &[build]).unwrap().write_spark_jar(&out).unwrap()
    });
    &JAR
}

/// Kills the executors that are busy, once both have begun a task and `is_midway` holds.
fn run_losing_executors(spark: &Spark, submit: &mut Command, is_midway: impl Fn() -> bool) -> Finished {
    let mut job = spawn(submit);
    wait_until("both executors to be midway", Duration::from_secs(240), || {
        assert!(!job.has_ended(), "it ended too soon:\n{}", job.stderr());
        spark.executors().len() == 2 && is_midway()
    });
    spark.executors().iter().filter(|executor| executor.is_busy).for_each(Executor::kill);
    let ended = job.wait();
    assert!(spark.event_log().contains("ExecutorLostFailure"), "{ended}");
    ended
}

#[track_caller]
fn count(job: &Finished, name: &str) -> u64 {
    let summary = job.stdout.lines().find(|line| line.contains("shards succeeded")).unwrap_or_default();
    let value = summary.split([' ', ',']).find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
    value.unwrap_or_else(|| panic!("no count of {name}: {job}")).parse().unwrap()
}

#[test]
fn a_backfill_survives_a_killed_executor_and_logs_no_secret() {
    let (table, spark) = (Table::of_numbers(6000), Spark::default());
    let settings = [TWO_SHARDS, "spark.executorEnv.CASSANDRA_CDC_UNUSED=hunter2"];
    let mut submit = spark.submit(jar(), &settings);
    submit.args(["cassandra-cdc", "backfill"]).args(table.flags()).arg("--data-dir").arg(table.scratch.join("data"));
    submit.args(["--max-rows-per-second", "500", "--export-username", "hunter2"]);
    submit.env("CASSANDRA_CDC_EXPORT_PASSWORD", "hunter2");
    let job = run_losing_executors(&spark, &mut submit, || table.published() > 3000);

    let job = job.succeeds().says("cassandra-cdc backfill: 2 of 2 shards succeeded");
    let repeats = table.assert_sent(0..6000);
    assert!(count(&job, "sent") < 6000, "the retry did not resume, and repeated {repeats} keys: {job}");
    let events = spark.event_log();
    assert!(events.contains(r#""sun.java.command":"cassandra-cdc backfill""#));
    assert!(events.contains(&format!("sent={}", count(&job, "sent"))));
    assert!(!events.contains("hunter2") && !job.to_string().contains("hunter2"));
}

#[test]
fn whole_rows_survive_a_killed_executor() {
    let (table, spark) = (Table::of_numbers(6000).with_data_topic(0), Spark::default());
    let mut submit = spark.submit(jar(), &[TWO_SHARDS]);
    submit.args(["cassandra-cdc", "backfill"]).args(table.flags()).arg("--data-dir").arg(table.scratch.join("data"));
    submit.args(Table::direct_flags(&["--max-rows-per-second", "500"]));
    let written = || table.pulsar.admin().stats(&table.data_topic())["msgInCounter"].as_u64().unwrap();
    run_losing_executors(&spark, &mut submit, || written() > 3000).succeeds().says("2 of 2 shards succeeded");
    let rows = crate::support::read_events(table.pulsar, &table.data_topic());
    assert_eq!(rows.into_iter().map(|row| row.key).collect::<std::collections::BTreeSet<_>>().len(), 6000);
}

#[test]
fn sstables_match_the_binarys_after_a_kill_and_bad_rows_are_not_retried() {
    let (scratch, spark) = (Scratch::new(), Spark::default());
    let schema = scratch.write("t.cql", "CREATE TABLE ks.t (id int PRIMARY KEY, note text)");
    let rows: String = (0..300_000).map(|id| format!("{id},row {id}\n")).collect();
    let csv = scratch.write("t.csv", format!("id,note\n{rows}seven,a bad row\n"));
    let convert = |command: &mut Command, out: &str| {
        command.args(["--timestamp", "1700000000000000", "--max-errors", "1", "--schema"]).arg(&schema);
        command.arg("--output").arg(scratch.join(out)).arg(&csv);
    };
    let mut submit = spark.submit(jar(), &[TWO_SHARDS]);
    convert(submit.arg("csv-to-sstable"), "spark");
    let job = run_losing_executors(&spark, &mut submit, || scratch.join("spark").exists());

    let job = job.exits_with(1).says("1 of 2 shards succeeded");
    assert_eq!((count(&job, "written"), count(&job, "rejected")), (300_000, 1));
    assert!(!spark.event_log().contains("ExceptionFailure"), "{job}");
    for shard in 0..2 {
        let mut binary = scratch.tool("csv-to-sstable");
        convert(binary.arg(format!("--shard={shard}/2")), "binary");
        assert!(run(&mut binary).code() <= 1);
        let [by_spark, by_binary] = ["spark", "binary"].map(|out| format!("{out}/shard-{shard}-of-2/ks/t"));
        // The statistics hold the time of the run.
        run(scratch.command("diff").args(["-r", "-x", "*-Statistics.db", &by_spark, &by_binary])).succeeds();
    }
}

/// Bigtable's emulator, and folders as buckets.
struct Bigtable {
    emulator: Emulator,
    scratch: Scratch,
}

impl Bigtable {
    fn add_flags<'a>(&self, command: &'a mut Command, line: &str, instance: &str, bucket: &Path) -> &'a mut Command {
        command.env("BIGTABLE_EMULATOR_HOST", &self.emulator.host).args(line.split(' '));
        command.args(["--gcp-project", "p", "--bigtable-instance-id", instance]);
        command.arg(format!("--bucket-name=file://{}", bucket.display()))
    }

    fn by_binary(&self, line: &str, instance: &str, bucket: &Path) -> Finished {
        run(self.add_flags(&mut self.scratch.tool("bigtable-backup"), line, instance, bucket)).succeeds()
    }

    fn by_spark_with_a_kill(&self, line: &str, instance: &str, bucket: &Path) -> Finished {
        let spark = Spark::default();
        let variable = format!("spark.executorEnv.BIGTABLE_EMULATOR_HOST={}", self.emulator.host);
        let mut submit = spark.submit(jar(), &[TWO_SHARDS, &variable]);
        self.add_flags(&mut submit, &format!("bigtable-backup {line} --max-rows-per-second 20"), instance, bucket);
        // The rate holds the shard with more rows for over ten seconds.
        let both_began = OnceCell::new();
        let is_midway = || both_began.get_or_init(Instant::now).elapsed() > Duration::from_secs(3);
        run_losing_executors(&spark, &mut submit, is_midway).succeeds().says("2 of 2 shards succeeded")
    }

    /// Every cell and GC rule: each table's files from an export in one part, without their random sync markers.
    fn contents(&self, instance: &str) -> [(Vec<u8>, Vec<u8>); 2] {
        const SYNC_MARKER: Range<usize> = 141..157;
        let bucket = self.scratch.join(instance);
        let folder = bucket.join(backup_of(&self.by_binary("export --concurrency 1", instance, &bucket)));
        ["events.v1-eu", "users"].map(|table| {
            let mut part = fs::read(folder.join(table).join("part-00000-of-00001")).unwrap();
            let marker = part[SYNC_MARKER].to_vec();
            while let Some(at) = part.windows(marker.len()).position(|bytes| bytes == marker) {
                part.drain(at..at + marker.len());
            }
            (part, fs::read(folder.join(table).join(format!("{table}.families"))).unwrap())
        })
    }
}

fn backup_of(export: &Finished) -> &str {
    export.stdout.trim().rsplit('/').next().unwrap()
}

#[test]
fn a_bigtable_export_and_import_change_no_cell_despite_kills() {
    let bigtable = Bigtable { emulator: Emulator::start(), scratch: Scratch::new() };
    let (recorded, bucket) = (harness::workspace().join("tests/data/bigtable"), bigtable.scratch.join("bucket"));
    bigtable.by_binary("import --backup-gcs-dir 2020-05-12-03-15-00", "source", &recorded);

    let export = bigtable.by_spark_with_a_kill("export", "source", &bucket);
    bigtable.by_spark_with_a_kill(&format!("import --backup-gcs-dir {}", backup_of(&export)), "restored", &bucket);
    assert!(bigtable.contents("restored") == bigtable.contents("source"));
}

#[test]
fn a_shard_that_keeps_failing_is_retried_and_decides_the_exit_code() {
    let (scratch, spark) = (Scratch::new(), Spark::default());
    let mut submit = spark.submit(jar(), &[TWO_SHARDS, "spark.task.maxFailures=2"]);
    submit.args(["csv-to-sstable", "--schema"]).arg(scratch.write("t.cql", "CREATE TABLE ks.t (id int PRIMARY KEY)"));
    submit.arg("--output").arg(scratch.join("t.cql/not-a-folder")).arg(scratch.write("t.csv", "id\n1\n"));
    run(&mut submit).exits_with(3).says("shards [1]: error: cannot create").says("0 of 2 shards succeeded");
    assert_eq!(spark.event_log().matches(r#""Reason":"ExceptionFailure""#).count(), 2);
}

#[test]
fn the_driver_alone_gives_help_and_refuses_what_tasks_cannot_do() {
    let spark = Spark::default();
    let submit = |line: &str| run(spark.submit(jar(), &[]).args(line.split(' ')));
    submit("cassandra-cdc backfill --help").succeeds().says("--export-host");
    submit("backfill").exits_with(2).says("cassandra-cdc, bigtable-backup, csv-to-sstable");
    submit("csv-to-sstable --shard=0/2").exits_with(2).says("spark.cassandracdc.shards");
    submit("csv-to-sstable --output out /t.csv").exits_with(2).says("--output needs an absolute path");
    assert_eq!(spark.event_log(), "");
}
