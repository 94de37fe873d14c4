//! Faults between the tool and Cassandra. Each test reads the topic back.

use std::time::Duration;

use harness::process::{run, spawn};
use harness::proxy::cql::{
    BOOTSTRAPPING, OVERLOADED, READ_FAILURE, READ_TIMEOUT, SERVER_ERROR, UNAUTHORIZED, UNAVAILABLE,
};
use harness::proxy::{Fault, Frame, Proxy, Rule};
use harness::{Cassandra, Pulsar, wait_until};

use crate::support::Table;

const KEYS: i32 = 1500;
const SCAN: &str = "token(";

fn through(table: &Table<'_>, proxy: &Proxy, more: &[&str]) -> std::process::Command {
    let tuning = "--driver.basic.request.page-size=50|--driver.basic.request.timeout=1 second|\
                  --driver.advanced.heartbeat.interval=1 second|--driver.advanced.heartbeat.timeout=2 seconds";
    table.backfill_with(
        &[&["--export-host", &proxy.address().to_string(), "--export-dsbulk-option", tuning], more].concat(),
    )
}

#[test]
fn passing_faults_are_ridden_out_without_a_repeat() {
    let table = Table::of_numbers(KEYS);
    let lookup_timeout =
        "Unable to perform authorization of permissions: Operation timed out - received only 0 responses.";
    let errors = [READ_TIMEOUT, OVERLOADED, UNAVAILABLE, BOOTSTRAPPING, READ_FAILURE, SERVER_ERROR]
        .map(|code| Fault::CqlError(code, "forged"));
    let proxy = Proxy::cql(table.cassandra);
    let mut rules: Vec<_> = errors
        .into_iter()
        .chain([Fault::CqlError(UNAUTHORIZED, lookup_timeout)])
        .map(|fault| Rule::cql_query(SCAN, fault).after(3).times(5))
        .collect();
    rules.extend(
        [Fault::Cut, Fault::Drop, Fault::BlackHole, Fault::Delay(Duration::from_millis(1500))]
            .map(|fault| Rule::cql_rows(SCAN, fault).after(4).times(1)),
    );
    rules.push(Rule::cql_rows(SCAN, Fault::EmptyPage).every(3));
    let fired: Vec<_> = rules.into_iter().map(|rule| proxy.add(rule)).collect();
    run(&mut through(&table, &proxy, &[])).succeeds();
    assert!(fired.iter().all(|rule| rule.count() > 0));
    assert_eq!(table.assert_sent(0..KEYS), 0);
}

#[test]
fn lookups_that_get_no_answer_are_announced_and_given_up() {
    let table = Table::of_numbers(3);
    table.scratch.write("keys.csv", "id\n1\n2\n");
    let proxy = Proxy::cql(table.cassandra);
    proxy.add(Rule::cql_query("= ? LIMIT 1", Fault::Drop));
    let flags = ["--export-host", &proxy.address().to_string(), "--keys-from", "keys.csv", "--max-stall", "4s"];
    run(&mut table.backfill_with(&flags))
        .exits_with(3)
        .says("so far) for Cassandra to look up keys")
        .says("(--max-stall) of waiting for Cassandra to look up keys");
}

#[test]
fn a_page_that_keeps_failing_is_shrunk() {
    let table = Table::of_numbers(KEYS);
    for code in [READ_TIMEOUT, READ_FAILURE] {
        let proxy = Proxy::cql(table.cassandra);
        let is_large = |frame: &Frame| matches!(frame, Frame::CqlQuery(query) if query.statement.contains(SCAN) && query.page_size > Some(20));
        let fired = proxy.add(Rule::new(is_large, Fault::CqlError(code, "too much")));
        run(&mut through(&table, &proxy, &[])).succeeds();
        assert!(fired.count() > 2);
    }
    assert_eq!(table.assert_sent(0..KEYS), KEYS as usize);
}

#[test]
fn an_unreadable_partition_is_named_and_a_rerun_tries_just_that() {
    let table = Table::of_numbers(KEYS);
    let token = cql::Partitioner::Murmur3.token(&0i32.to_be_bytes()) as i64;
    for (code, stall) in [(READ_FAILURE, "15m"), (READ_TIMEOUT, "4s")] {
        let proxy = Proxy::cql(table.cassandra);
        let covers_it = move |frame: &Frame| {
            let Frame::CqlQuery(query) = frame else { return false };
            let bound = |index: usize| i64::from_be_bytes(query.values[index].as_deref().unwrap().try_into().unwrap());
            query.statement.contains(SCAN) && bound(0) < token && token <= bound(1)
        };
        proxy.add(Rule::new(covers_it, Fault::CqlError(code, "tombstones")));
        let finished = run(&mut through(&table, &proxy, &["--max-stall", stall]));
        finished
            .exits_with(1)
            .says(&format!("cannot read the partition with token {token}"))
            .says("STATUS_COMPLETED_WITH_ERRORS");
        assert_eq!((table.assert_sent(1..KEYS), table.marker().exists()), (0, false));
    }
    run(&mut table.backfill()).succeeds().says("Sent mutations=1,");
    assert_eq!((table.assert_sent(0..KEYS), table.marker().exists()), (0, true));
}

#[test]
fn a_failure_everywhere_ends_rather_than_splitting_for_ever() {
    let (table, proxy) = (Table::of_numbers(20), Proxy::cql(Cassandra::shared()));
    proxy.add(Rule::cql_query(SCAN, Fault::CqlError(READ_FAILURE, "a broken disk")));
    run(&mut through(&table, &proxy, &["--max-stall", "3s"])).exits_with(1).says("a broken disk");
    run(&mut table.backfill()).succeeds();
    assert_eq!(table.assert_sent(0..20), 0);
}

#[test]
fn a_real_denial_stops_at_once() {
    let (table, proxy) = (Table::of_numbers(KEYS), Proxy::cql(Cassandra::shared()));
    let denied =
        proxy.add(Rule::cql_query(SCAN, Fault::CqlError(UNAUTHORIZED, "User u has no SELECT permission")).after(5));
    run(&mut through(&table, &proxy, &["--export-max-concurrent-queries", "1"]))
        .exits_with(3)
        .says("no SELECT permission");
    assert_eq!(denied.count(), 1);
    run(&mut table.backfill()).succeeds();
    table.assert_sent(0..KEYS);
}

#[test]
fn a_cluster_that_stays_away_is_awaited_aloud_and_then_given_up() {
    let (table, proxy) = (Table::of_numbers(KEYS), Proxy::cql(Cassandra::shared()));
    let flags = ["--export-host", &proxy.address().to_string(), "--max-rows-per-second", "200", "--max-stall", "5s"];
    let running = table.backfill_until(&flags, "rows", 1);
    proxy.refuse(true);
    proxy.cut_all();
    running.wait().exits_with(3).says("so far) for Cassandra").says("--max-stall").says("the same command resumes");
    run(&mut table.backfill()).succeeds();
    table.assert_sent(0..KEYS);
}

#[test]
fn the_scan_backs_off_when_latency_climbs() {
    let (table, proxy) = (Table::of_numbers(KEYS), Proxy::cql(Cassandra::shared()));
    proxy.add(Rule::cql_rows(SCAN, Fault::Delay(Duration::from_millis(700))).after(15).times(5));
    run(&mut through(&table, &proxy, &["--export-max-concurrent-queries", "1"])).succeeds().says("reading more slowly");
    assert_eq!(table.assert_sent(0..KEYS), 0);
}

#[test]
fn real_tombstones_and_a_real_restart_are_got_past() {
    let cassandra = Cassandra::builder().yaml("tombstone_warn_threshold: 50\ntombstone_failure_threshold: 100").start();
    let table = Table::on(&cassandra, Pulsar::shared(), Table::NUMBERS).create();
    // Five tombstones a row make a page of more than twenty rows fail.
    (0..4).for_each(|index| drop(table.cql.execute(&format!("ALTER TABLE {} ADD gone{index} int", table.cql_name()))));
    let insert = "(id, note, gone0, gone1, gone2, gone3) VALUES (?, null, null, null, null, null)";
    table.cql.execute_each(&format!("INSERT INTO {} {insert}", table.cql_name()), (0..KEYS).map(|id| (id,)));
    run(cassandra.nodetool(0).arg("flush")).succeeds();
    let running = table.backfill_until(&["--max-rows-per-second", "400", "--verbose"], "acknowledged", 1);
    cassandra.restart(0);
    running.wait().succeeds().says("failures");
    assert_eq!(table.assert_sent(0..KEYS), 0);
}

#[test]
fn a_node_that_returns_at_a_new_address_is_followed() {
    let cassandra = Cassandra::builder().nodes(2).start();
    let table = Table::on(&cassandra, Pulsar::shared(), Table::NUMBERS).create();
    table.insert_numbers(0..KEYS);
    run(cassandra.nodetool(1).arg("flush")).succeeds();
    let flags = ["--export-consistency", "LOCAL_ONE", "--max-rows-per-second", "100", "--max-stall", "10m"];
    let mut running = table.backfill_until(&flags, "rows", 1);
    // The pause keeps the scan from ending while the node starts.
    running.signal("STOP");
    cassandra.restart_at(1, [127, 0, 0, 3].into());
    cassandra.wait_until_all_are_up_for(0);
    running.signal("CONT");
    wait_until("most rows to be read", Duration::from_secs(120), || table.journal()["rows"].as_u64() > Some(1000));
    assert!(!running.has_ended());
    cassandra.kill(0);
    running.wait().succeeds();
    assert_eq!(table.assert_sent(0..KEYS), 0);
}

#[test]
fn a_timeout_on_the_list_of_peers_is_not_taken_for_an_old_server() {
    let (table, proxy) = (Table::of_numbers(5), Proxy::cql(Cassandra::shared()));
    let asked = proxy.add(Rule::cql_query("system.peers_v2", Fault::CqlError(READ_TIMEOUT, "busy")).times(1));
    let asked_again = proxy.add(Rule::cql_query("system.peers_v2", Fault::Pass));
    run(&mut through(&table, &proxy, &[])).succeeds();
    assert!(asked.count() == 1 && asked_again.count() > 0);
    assert_eq!(table.assert_sent(0..5), 0);
}

#[test]
fn a_hangup_stops_a_run_in_order_unless_under_nohup() {
    let table = Table::of_numbers(KEYS);
    let slowly = ["--max-rows-per-second", "300"];
    let mut running = table.backfill_until(&slowly, "acknowledged", 1);
    running.signal("HUP");
    running.wait().exits_with(4);

    let (backfill, before) = (table.backfill_with(&slowly), table.published());
    let mut running = spawn(table.scratch.command("nohup").arg(backfill.get_program()).args(backfill.get_args()));
    wait_until("the resumed run to send", Duration::from_secs(60), || table.published() > before);
    running.signal("HUP");
    running.wait().succeeds();
    assert_eq!(table.assert_sent(0..KEYS), 0);
}
