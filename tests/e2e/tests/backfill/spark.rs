//! Every tool on real Spark, with two executor processes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use harness::bigtable::Emulator;
use harness::process::{Finished, run, spawn};
use harness::spark::Spark;
use harness::{Scratch, target_dir, wait_for};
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

/// Kills a busy executor once both have begun a task and `is_midway` holds.
fn run_losing_an_executor(spark: &Spark, submit: &mut Command, is_midway: impl Fn() -> bool) -> Finished {
    let mut job = spawn(submit);
    let executor = wait_for("both executors to be midway", Duration::from_secs(240), || {
        assert!(!job.has_ended(), "it ended too soon:\n{}", job.stderr());
        let is_time = spark.executors().len() == 2 && is_midway();
        spark.executors().into_iter().find(|executor| is_time && executor.is_busy)
    });
    executor.kill();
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
    let job = run_losing_an_executor(&spark, &mut submit, || table.published() > 3000);

    let job = job.succeeds().says("cassandra-cdc backfill: 2 of 2 shards succeeded");
    let repeats = table.assert_sent(0..6000);
    assert!(count(&job, "sent") < 6000, "the retry did not resume, and repeated {repeats} keys: {job}");
    let events = spark.event_log();
    assert!(events.contains(r#""sun.java.command":"cassandra-cdc backfill""#));
    assert!(events.contains(&format!("sent={}", count(&job, "sent"))));
    assert!(!events.contains("hunter2") && !job.to_string().contains("hunter2"));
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
    let job = run_losing_an_executor(&spark, &mut submit, || scratch.join("spark").exists());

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

#[test]
fn a_bigtable_export_survives_a_kill_and_an_import_restores_its_rows() {
    let (scratch, spark, emulator) = (Scratch::new(), Spark::default(), Emulator::start());
    let [recorded, by_spark, by_binary] =
        [harness::workspace().join("tests/data/bigtable"), scratch.join("spark"), scratch.join("binary")];
    let line = |command: &mut Command, words: &str, bucket: &Path| {
        fs::create_dir_all(bucket).unwrap();
        command.env("BIGTABLE_EMULATOR_HOST", &emulator.host).args(words.split(' '));
        command.arg(format!("--bucket-name=file://{}", bucket.display()));
    };
    let binary = |words: &str, bucket: &Path| {
        let mut command = scratch.tool("bigtable-backup");
        line(&mut command, words, bucket);
        run(&mut command).succeeds().stdout
    };
    let variable = format!("spark.executorEnv.BIGTABLE_EMULATOR_HOST={}", emulator.host);
    let instance = "--gcp-project p --bigtable-instance-id i";
    binary(&format!("import {instance} --backup-gcs-dir 2020-05-12-03-15-00"), &recorded);

    let mut submit = spark.submit(jar(), &[TWO_SHARDS, &variable]);
    line(&mut submit, &format!("bigtable-backup export {instance} --max-rows-per-second 20"), &by_spark);
    // One shard has most of the rows, and the rate holds it for seconds after the other has ended.
    let one_has_ended = || spark.executors().iter().any(|executor| !executor.is_busy);
    let job = run_losing_an_executor(&spark, &mut submit, one_has_ended).succeeds().says("2 of 2 shards succeeded");

    let folder_of = |printed: &str| printed.trim().rsplit('/').next().unwrap().to_owned();
    let contents = |printed: &str, bucket: &Path| {
        let verified = binary(&format!("verify --backup-gcs-dir {}", folder_of(printed)), bucket);
        // The emulator samples keys at random, so the number of part files varies.
        verified.split_once(" in ").unwrap().0.to_owned()
    };
    let exported = binary(&format!("export {instance}"), &by_binary);
    assert_eq!(contents(&job.stdout, &by_spark), contents(&exported, &by_binary));

    let (other, folder) = ("--gcp-project p --bigtable-instance-id other", folder_of(&job.stdout));
    let mut submit = spark.submit(jar(), &[TWO_SHARDS, &variable]);
    line(&mut submit, &format!("bigtable-backup import {other} --backup-gcs-dir {folder}"), &by_spark);
    run(&mut submit).succeeds().says("2 of 2 shards succeeded");
    let restored = scratch.join("restored");
    assert_eq!(contents(&binary(&format!("export {other}"), &restored), &restored), contents(&exported, &by_binary));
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
