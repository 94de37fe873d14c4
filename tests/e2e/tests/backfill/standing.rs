//! A run says where it stands, and a resume goes on as the run began.

use std::time::Duration;

use harness::process::{run, spawn};
use harness::wait_for;
use serde_json::Value;

use crate::support::Table;

fn status(table: &Table<'_>) -> Value {
    let finished = run(table.scratch.tool("cassandra-cdc").args(["status", "--json"])).succeeds();
    serde_json::from_str::<Value>(&finished.stdout).unwrap()[0].take()
}

#[test]
fn the_first_lines_name_table_topic_journal_and_kind_of_run() {
    let table = Table::of_numbers(3);
    let first_lines =
        || run(&mut table.backfill()).succeeds().stderr.lines().take(3).map(String::from).collect::<Vec<_>>();
    let lines = first_lines();
    let (keyspace, topic) = (&table.keyspace, table.topic());
    assert_eq!(
        lines[0],
        format!("Backfilling {keyspace}.items to the events topic persistent://public/default/{topic}")
    );
    assert_eq!(lines[1], format!("Journal: {}", table.state_folder().canonicalize().unwrap().display()));
    assert_eq!(lines[2], "Starting a new run");
    let finished = status(&table)["finished"].as_str().unwrap()[..19].to_owned();
    assert!(first_lines()[2].contains(&format!("finished at {finished}Z. This one sends every row again")));
}

#[test]
fn status_shows_the_pace_the_backlog_and_a_command_that_resumes_within_the_same_limits() {
    let table = Table::of_numbers(3000);
    let flags = ["--max-rows-per-second", "100", "--max-backlog", "1M", "--where", "id >= 0", "--restart"];
    let mut running = table.backfill_until(&flags, "acknowledged", 1);
    let is_whole = |status: &Value| status["backlog"].as_u64() > Some(0) && status["seconds_left"].as_u64() > Some(0);
    let live = wait_for("the run's activity", Duration::from_secs(20), || Some(status(&table)).filter(is_whole));
    assert!(live["consumers"] == 0 && (1..=200).contains(&live["rows_per_second"].as_u64().unwrap()), "{live}");
    let text = run(table.scratch.tool("cassandra-cdc").arg("status")).says("rows a second").says("Time left");
    text.says("on the subscription connector (which has no consumers)");
    running.signal("INT");
    running.wait().exits_with(4);

    let refusal = run(&mut table.backfill()).exits_with(3).stderr;
    assert!(
        refusal.find(r#"Give --where "id >= 0" to resume"#).unwrap() < refusal.find("--restart").unwrap(),
        "{refusal}"
    );
    let mut resumed = spawn(&mut table.backfill_with(&[
        "--where",
        "id>=0",
        "--export-dsbulk-option",
        "--batch.mode=DISABLED|-maxErrors=1",
    ]));
    resumed.wait_for_output("Keeping the earlier run's --max-rows-per-second 100 --max-backlog 1000000");
    resumed.wait_for_output("Resuming the run");
    let before = table.published();
    std::thread::sleep(Duration::from_secs(2));
    resumed.signal("INT");
    resumed.wait().exits_with(4);
    assert!(table.published() - before < 1000);

    let command = status(&table)["resume_command"].as_str().unwrap().to_owned() + " --max-rows-per-second 0";
    let path = format!("{}:/usr/bin:/bin", harness::build::binary("cassandra-cdc").parent().unwrap().display());
    let finished = run(std::process::Command::new("sh").env("PATH", path).args(["-c", &command])).succeeds();
    finished.says("Resuming the run").says("Keeping the earlier run's --max-backlog 1000000.");
    table.assert_sent(0..3000);
    assert_eq!(status(&table)["resume_command"], Value::Null);
}

#[test]
fn a_forgotten_prefix_is_named_before_the_missing_topic() {
    let table = Table { prefix: "changes-".into(), ..Table::new(Table::NUMBERS) }.create();
    table.insert_numbers(0..2000);
    table.backfill_until(&["--max-rows-per-second", "100"], "acknowledged", 1).signal("KILL");
    let flags = ["--export-host", &table.cassandra.address().to_string(), "-t", &format!("{}.items", table.keyspace)];
    run(&mut table.bare_command("backfill", &flags))
        .exits_with(3)
        .says("Give --events-topic-prefix persistent://public/default/changes- to resume it");
}
