//! Whole rows beside live changes. The servers are real; the application, the agent and the connector are stand-ins.

use std::process::Command;
use std::time::Duration;

use harness::live_table::{DEFINITION, Fold, LiveTable, Setup};
use harness::process::{Running, run, spawn};
use harness::proxy::pulsar::SEND;
use harness::proxy::{Fault, Proxy, Rule};
use serde_json::Value;

use crate::support::Table;

const PARTITIONS: i32 = 400;
const ROWS: i32 = 30;

struct Race {
    table: Table<'static>,
    live: LiveTable<'static>,
    /// It holds our rows back now and then, so that live changes overtake rows that have passed the first check.
    proxy: Proxy,
}

impl Race {
    fn new() -> Race {
        let table = Table { partitions: 2, ..Table::new(DEFINITION) }.create().with_data_topic(3);
        let rows = (0..PARTITIONS * ROWS).map(|row| (row / ROWS, row % ROWS, row));
        table.cql.execute_each(&format!("INSERT INTO {} (p, c, v) VALUES (?, ?, ?)", table.cql_name()), rows);
        let setup = Setup {
            table: &table.cql_name(),
            events_topic: &table.topic(),
            data_topic: &table.data_topic(),
            partitions: PARTITIONS as u32,
            rows: ROWS as u32,
            changes_per_second: 200,
        };
        let (live, proxy) = (LiveTable::start(table.cassandra, table.pulsar, &setup), Proxy::pulsar(table.pulsar));
        proxy.add(Rule::pulsar(SEND, Fault::Delay(Duration::from_millis(700))).every(400));
        Race { table, live, proxy }
    }

    fn command(&self, flags: &[&str]) -> Command {
        let own =
            ["--pulsar-url", &self.proxy.service_url(), "--max-rows-per-second", "1500", "--report", "report.json"];
        self.table.direct(&[&own[..], flags].concat())
    }

    /// Starts a run, and returns once the broker has acknowledged this many more rows.
    fn run_for(&self, flags: &[&str], messages: u64) -> Running {
        let published = || self.table.journal()["acknowledged"].as_u64().unwrap_or(0);
        let (goal, mut running) = (published() + messages, spawn(&mut self.command(flags)));
        harness::wait_until("rows to be sent", Duration::from_secs(120), || {
            assert!(!running.has_ended(), "it ended too soon:\n{}", running.stderr());
            published() >= goal
        });
        running
    }

    fn report(&self) -> Value {
        serde_json::from_slice::<Value>(&std::fs::read(self.table.scratch.join("report.json")).unwrap()).unwrap()["tables"][0].take()
    }
}

#[track_caller]
fn assert_right(fold: Fold) {
    assert!(fold.changes > 200 && fold.rows > 9000, "{fold:?}");
    assert_eq!((fold.missing, fold.stale, fold.brought_back), (0, 0, 0), "{fold:?}");
}

#[test]
fn the_data_topic_ends_up_equal_to_the_table() {
    let race = Race::new();
    race.live.start_connector();
    run(&mut race.command(&[])).succeeds();
    let report = race.report();
    assert!(report["sent_as_events"].as_u64() > Some(0) && report["repaired"].as_u64() > Some(0), "{report}");
    assert_right(race.live.fold());
}

/// A run that follows another topic than the agent's sees no change, and so repairs none.
#[test]
fn without_the_repair_it_does_not() {
    let race = Race::new();
    race.live.start_connector();
    run(&mut race.command(&["--events-topic-prefix", "decoy-", "--create-subscription", "nobody"])).succeeds();
    let fold = race.live.fold();
    assert!(fold.stale > 0 && fold.brought_back > 0, "{fold:?}");
}

#[test]
fn kills_stops_unloads_and_a_connector_that_starts_midway_do_not_spoil_it() {
    let race = Race::new();
    race.run_for(&[], 1500).signal("KILL");
    race.live.start_connector();
    let mut running = race.run_for(&[], 2500);
    race.table.pulsar.admin().unload(&race.table.topic());
    running.wait_for_output("lost sight of the live events");
    race.table.pulsar.admin().unload(&race.table.data_topic());
    running.signal("TERM");
    running.wait().exits_with(4);
    race.run_for(&[], 1500).signal("KILL");
    run(&mut race.command(&[])).succeeds().says("Resuming");
    assert_right(race.live.fold());
}

#[test]
fn restart_first_settles_what_a_killed_run_left_in_doubt() {
    let mut race = Race::new();
    race.live.start_connector();
    // The rows that are held back here reach the topic after their changes have, and the run never hears of that.
    let held = race.proxy.add(Rule::pulsar(SEND, Fault::Delay(Duration::from_secs(3))).after(600).times(3));
    race.proxy.add(Rule::pulsar(harness::proxy::pulsar::SEND_RECEIPT, Fault::Drop).after(500));
    let mut running = race.run_for(&[], 1);
    held.wait_for(3);
    std::thread::sleep(Duration::from_secs(4));
    running.signal("KILL");
    running.wait();
    race.live.stop_changes();
    run(race.table.scratch.tool("cassandra-cdc").arg("status")).succeeds().says("In doubt");

    run(&mut race.table.direct(&["--restart"])).succeeds().says("were left in doubt");
    assert!(!run(race.table.scratch.tool("cassandra-cdc").arg("status")).succeeds().stdout.contains("In doubt"));
    assert_right(race.live.fold());
}
