//! Runs that are killed, and shards that are repeated.

use std::time::Duration;

use harness::{Running, process, wait_until};

use crate::support::{FIXTURE, Lab, row};

const ROWS: usize = 2000;

fn lab() -> Lab {
    let lab = Lab::new();
    let rows: Vec<_> = (0..ROWS).map(|key| row(&format!("{key:05}"), [key.to_string().into_bytes()])).collect();
    lab.make_backup(&rows.chunks(100).map(<[_]>::to_vec).collect::<Vec<_>>());
    lab
}

fn stop_when(mut running: Running, signal: &str, is_due: impl FnMut() -> bool) -> i32 {
    wait_until("some progress", Duration::from_secs(60), is_due);
    running.signal(signal);
    running.wait().code()
}

#[test]
fn a_killed_import_finishes_its_table() {
    let lab = lab();
    let slow =
        process::spawn(&mut lab.command("import --backup-gcs-dir made --concurrency 1 --max-rows-per-second 200"));
    stop_when(slow, "KILL", || lab.families("t").is_some() && lab.cells("t").len() > 250);
    let rerun = lab.import("made", "").succeeds();
    assert!(!rerun.stdout.contains("2,000 rows"), "{}", rerun.stdout);
    assert_eq!(lab.cells("t").len(), ROWS);
}

#[test]
fn parts_are_copied_again_into_a_table_that_has_lost_them() {
    let lab = lab();
    let last = lab.file("made/t/part-00019-of-00020");
    let whole = std::fs::read(&last).unwrap();
    std::fs::write(&last, "SEQ").unwrap();
    lab.import("made", "").exits_with(1);
    lab.empty("t");
    std::fs::write(&last, whole).unwrap();
    lab.import("made", "").succeeds();
    assert_eq!(lab.cells("t").len(), ROWS);
}

#[test]
fn a_stopped_or_killed_export_goes_on_in_its_folder() {
    for (signal, code) in [("TERM", 4), ("KILL", 137)] {
        let lab = lab();
        lab.import("made", "").succeeds();
        let begun = || lab.names_in("").into_iter().find(|name| name != FIXTURE && name != "made");
        let first = || Some(format!("{}/t", begun()?)).filter(|table| lab.file(table).exists());
        let slow = process::spawn(&mut lab.command("export --max-rows-per-second 400"));
        assert_eq!(stop_when(slow, signal, || first().is_some_and(|table| !lab.parts(&table).is_empty())), code);
        let backup = begun().unwrap();
        lab.run("list").says("unfinished");
        let broken_upload = lab.scratch.write(format!("bucket/{backup}/t/part-00007-of-00008#9"), "SEQ");
        std::fs::remove_file(lab.file(&backup).join("t/t.families")).unwrap();
        assert_eq!(lab.export(""), backup);
        assert!(!broken_upload.exists());
        lab.import(&backup, "--rename t=u").succeeds();
        assert_eq!(lab.cells("u"), lab.cells("t"));
    }
}

/// As a scheduler runs it: each shard twice at once, and one of them again later.
fn run_sharded(lab: &Lab, line: &str, unfinished_code: i32) -> String {
    lab.run(&format!("{line} --shard 1/3")).exits_with(2).says("--step plan first");
    lab.run(&format!("{line} --shard 0/3 --step plan")).succeeds();
    lab.run(&format!("{line} --shard 0/3 --step finish")).exits_with(unfinished_code);
    let attempts =
        [0, 0, 1, 1, 2, 2].map(|index| process::spawn(&mut lab.command(&format!("{line} --shard {index}/3"))));
    attempts.into_iter().for_each(|attempt| _ = attempt.wait().succeeds());
    lab.run(&format!("{line} --shard 1/3")).succeeds().says(" 0 rows");
    lab.run(&format!("{line} --shard 0/3 --step finish")).succeeds().stdout
}

#[test]
fn repeated_shards_do_the_whole_job_once() {
    let lab = lab();
    run_sharded(&lab, "import --backup-gcs-dir made", 1);
    assert_eq!(lab.cells("t").len(), ROWS);
    let summary = run_sharded(&lab, "export --max-rows-per-second 3000", 3);
    let backup = summary.trim().rsplit('/').next().unwrap();
    assert_eq!(lab.names_in(""), [FIXTURE, backup, "made"]);
    lab.verify(backup).succeeds().says("Verified 2,000 rows");
    lab.import(backup, "--rename t=u").succeeds();
    assert_eq!(lab.cells("u"), lab.cells("t"));
}

#[test]
fn an_attempt_that_outlives_the_job_leaves_nothing() {
    let lab = lab();
    lab.import("made", "").succeeds();
    let line = "export --concurrency 1 --shard 0/1";
    lab.run(&format!("{line} --step plan")).succeeds();
    let mut late = process::spawn(&mut lab.command(&format!("{line} --max-rows-per-second 1000")));
    late.wait_for_output("the backup is");
    late.signal("STOP");
    lab.run(line).succeeds();
    let backup = lab.export("--concurrency 1 --shard 0/1 --step finish");
    late.signal("CONT");
    late.wait().succeeds();
    lab.verify(&backup).succeeds().says("in 1 part file of");
}
