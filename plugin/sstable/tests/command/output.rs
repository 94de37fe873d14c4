use std::io::Write;
use std::time::Duration;

use harness::{process, wait_until};

use crate::{CLEAN, Folder, many_rows};

#[test]
fn every_sstable_has_all_its_components_and_existing_files_stay() {
    let folder = Folder::with_input(many_rows(0..30_000));
    folder
        .convert(&["--sstable-size", "50KiB"])
        .succeeds()
        .says("sstableloader -d HOST /")
        .says("nodetool import ks t /");
    let files = folder.files("out/ks/t");
    assert!(files.len() > 8 && files.len().is_multiple_of(8));
    for generation in 1..=files.len() / 8 {
        let contents = str::from_utf8(&files[&format!("md-{generation}-big-TOC.txt")]).unwrap();
        assert_eq!(
            contents.lines().filter(|name| files.contains_key(&format!("md-{generation}-big-{name}"))).count(),
            8
        );
    }

    folder.0.write("in.csv", CLEAN);
    folder.convert(&[]).exits_with(2).says("out/ks/t already holds other files");
    assert!(folder.files("out/ks/t") == files);
    assert_eq!(Vec::from_iter(folder.files("out").keys()), ["ks"]);
}

#[test]
fn a_stopped_or_killed_run_leaves_nothing_to_load() {
    for (signal, code, leftovers) in [("INT", 4, 0), ("KILL", 137, 1)] {
        let folder = Folder::with_input(CLEAN);
        let (pipe, mut writer) = std::io::pipe().unwrap();
        let mut running = process::spawn_with_input(&mut folder.command(&["--memory", "1MiB", "-"]), pipe);
        writer.write_all(many_rows(0..60_000).as_bytes()).unwrap();
        wait_until("the work folder", Duration::from_secs(30), || folder.files("out").len() == 1);
        running.signal(signal);
        running.wait().exits_with(code);
        let left = folder.files("out");
        assert!(left.len() == leftovers && left.keys().all(|name| name.starts_with('.')), "{left:?}");
        folder.convert(&[]).succeeds();
    }
}

#[test]
fn attempts_at_one_shard_agree_and_another_job_is_refused() {
    let folder = Folder::with_input(many_rows(0..5000));
    let start = || process::spawn(&mut folder.command(&["--shard", "1/3", "in.csv"]));
    let [first, second] = [start(), start()].map(|attempt| attempt.wait().succeeds().stdout);
    assert_eq!(first, second);
    let files = folder.files("out/shard-1-of-3/ks/t");
    start().wait().succeeds().says("another attempt has already written these rows");

    folder.0.write("in.csv", many_rows(0..5000).replace("many", "more"));
    start().wait().exits_with(2).says("already holds other files");
    assert!(folder.files("out/shard-1-of-3/ks/t") == files);
    assert_eq!(Vec::from_iter(folder.files("out/shard-1-of-3").keys()), ["ks"]);
}

#[test]
fn shards_together_write_or_reject_each_row_once() {
    let folder = Folder::with_input(many_rows(0..100) + "x,no key,\n100,bad value,x\nshort\n");
    let mut totals = [0, 0];
    for shard in ["0/3", "1/3", "2/3"] {
        folder.convert(&["--shard", shard, "--max-errors", "9", "--report", "report.json"]);
        let report: serde_json::Value = serde_json::from_slice(&folder.files(".")["report.json"]).unwrap();
        totals = [0, 1].map(|at| totals[at] + report["counts"][["written", "rejected"][at]].as_u64().unwrap());
    }
    assert_eq!(totals, [100, 3]);
}
