//! Any stop is resumed by the same command, and a journal that belongs to another run never is.

use std::fs;

use harness::process::run;
use harness::proxy::{Fault, Proxy, Rule};

use crate::support::Table;

const RATE: usize = 1500;
const SLOW: [&str; 2] = ["--max-rows-per-second", "1500"];

#[test]
fn kills_in_a_row_with_other_settings_and_other_rows_lose_nothing() {
    for files in ["--verbose", "--no-export-files"] {
        let table = Table { partitions: 3, ..Table::new(Table::NUMBERS) }.create();
        table.insert_numbers(0..10_000);
        for (done, splits, queries) in [(1500, "3", "1"), (4000, "50", "7")] {
            let flags =
                [&SLOW[..], &[files, "--export-splits", splits, "--export-max-concurrent-queries", queries]].concat();
            table.backfill_until(&flags, "acknowledged", done).signal("KILL");
            table.cql.execute_each(
                &format!("DELETE FROM {} WHERE id = ?", table.cql_name()),
                (9000..10_000).map(|id| (id,)),
            );
            table.insert_numbers(10_000..10_500);
        }
        run(&mut table.backfill_with(&[files])).succeeds().says("Resuming the run");

        let mut sent = table.sent_numbers();
        sent.retain(|id| *id < 9000);
        let events = sent.len();
        sent.dedup();
        assert_eq!(sent, Vec::from_iter(0..9000));
        assert!(events - 9000 <= 2 * 2 * RATE, "two kills repeated {} keys", events - 9000);
        assert_eq!(
            (table.export_files().is_empty(), table.marker().exists()),
            (files == "--no-export-files", files != "--no-export-files")
        );
    }
}

#[test]
fn a_kill_inside_a_huge_partition_does_not_begin_it_again() {
    for files in ["--verbose", "--no-export-files"] {
        let table = Table::new("(p int, c int, PRIMARY KEY (p, c)) WITH CLUSTERING ORDER BY (c DESC)").create();
        table
            .cql
            .execute_each(&format!("INSERT INTO {} (p, c) VALUES (0, ?)", table.cql_name()), (0..9000).map(|c| (c,)));
        table.backfill_until(&[&SLOW[..], &[files]].concat(), "acknowledged", 4500).signal("KILL");
        // The rows around the cursor go too. A page that was in flight has lost its last row, so it runs on to the end.
        let pages_in_flight = table.journal()["pending"].to_string().matches("last_key").count();
        table.cql.execute(&format!("DELETE FROM {} WHERE p = 0 AND c >= 3000", table.cql_name()));
        run(&mut table.backfill_with(&[files])).succeeds();

        let mut keys: Vec<Vec<u8>> = table.events().into_iter().map(|event| event.key).collect();
        let events = keys.len();
        keys.sort();
        keys.dedup();
        let row =
            |key: &Vec<u8>| key[2..].iter().rev().fold(0, |value, byte| value << 7 | usize::from(byte & 0x7f)) / 2;
        assert_eq!(keys.iter().map(row).filter(|row| *row < 3000).count(), 3000);
        let repeats = events - keys.len();
        assert!(repeats <= 2 * RATE + 3000 * pages_in_flight, "{repeats} events were repeated");
    }
}

#[test]
fn a_kill_while_sending_a_finished_export_needs_no_second_scan() {
    let table = Table::of_numbers(6000);
    run(&mut table.backfill_with(&["--export-only"])).succeeds().says("exported 6,000 keys");
    assert_eq!((table.published(), table.marker().exists()), (0, true));
    table.cql.execute(&format!("TRUNCATE {}", table.cql_name()));
    table.backfill_until(&SLOW, "acknowledged", 3000).signal("KILL");
    run(&mut table.backfill()).succeeds();
    assert!(table.assert_sent(0..6000) <= 2 * RATE);
}

#[test]
fn a_half_sent_window_repeats_only_what_was_on_its_way() {
    let table = Table::of_numbers(20_000);
    let proxy = Proxy::pulsar(table.pulsar);
    proxy.add(Rule::pulsar(harness::proxy::pulsar::SEND, Fault::BlackHole).after(10_000));
    let mut running = table.backfill_until(&["--pulsar-url", &proxy.service_url()], "acknowledged", 5000);
    running.signal("TERM");
    running.wait().exits_with(4);
    let acknowledged = table.journal()["acknowledged"].as_u64().unwrap();
    let unacknowledged = table.published() - acknowledged;
    run(&mut table.backfill()).succeeds();
    assert!(table.assert_sent(0..20_000) as u64 <= unacknowledged + 20_000 / 100);
}

#[test]
fn cut_altered_and_missing_files_are_exported_again() {
    let table = Table::of_numbers(1000);
    let flags = ["--export-dsbulk-option", "--connector.csv.maxRecords=150|--driver.basic.request.page-size=40"];
    run(&mut table.backfill_with(&[&flags[..], &["--export-only"]].concat())).succeeds();
    run(&mut table.backfill_with(&["--export-only", "--end-token", "0"])).exits_with(3).says("--restart");
    let files = table.export_files();
    fs::write(&files[0], &fs::read(&files[0]).unwrap()[..100]).unwrap();
    fs::write(&files[2], fs::read_to_string(&files[2]).unwrap().replace('1', "2")).unwrap();
    fs::remove_file(&files[4]).unwrap();
    let finished = run(&mut table.backfill_with(&flags)).succeeds();
    assert_eq!(finished.stderr.matches("is damaged or missing").count(), 3);
    assert!(table.assert_sent(0..1000) <= 6 * 40);
}

#[test]
fn a_full_disk_stops_the_run_and_room_resumes_it() {
    let table = Table::of_numbers(9000);
    let mut limited = table.scratch.command("bash");
    limited
        .args(["-c", r#"trap '' XFSZ; ulimit -f 24; exec "$@""#, "bash"])
        .arg(harness::build::binary("cassandra-cdc"));
    run(limited.arg("backfill").args(table.flags()))
        .exits_with(3)
        .says("output-000001.csv")
        .says("the same command resumes");
    run(&mut table.backfill()).succeeds().says("Resuming");
    table.assert_sent(0..9000);
    let lines: usize =
        table.export_files().iter().map(|file| fs::read_to_string(file).unwrap().lines().count() - 1).sum();
    assert_eq!(lines, 9000);
}

#[test]
fn a_signal_drains_records_and_says_how_to_go_on() {
    let table = Table::of_numbers(6000);
    for (signal, done) in [("INT", 500), ("TERM", 2500)] {
        let mut running = table.backfill_until(&SLOW, "acknowledged", done);
        running.signal(signal);
        running
            .wait_within(std::time::Duration::from_secs(5))
            .exits_with(4)
            .says("the same command resumes")
            .says("STATUS_INTERRUPTED");
    }
    run(&mut table.backfill()).succeeds();
    assert!(table.assert_sent(0..6000) <= 2 * 60);
}

#[test]
fn another_runs_journal_is_refused_and_restart_starts_over() {
    let table = Table::of_numbers(5000);
    let mut running = table.backfill_until(&["--max-rows-per-second", "100"], "acknowledged", 1);
    run(&mut table.backfill()).exits_with(3).says("another process is using");
    running.signal("KILL");
    running.wait();

    let other_topic = ["--events-topic-prefix", "other-", "--allow-no-subscription"];
    let others: [(&[&str], &str); 4] = [
        (&other_topic, "to another topic"),
        (&["--start-token", "0"], "another selection of rows (the whole table)"),
        (&["--where", "note = 'x'"], "another selection of rows"),
        (&["--export-dsbulk-option", "--connector.csv.header=false"], "other CSV options"),
    ];
    for (flags, difference) in others {
        run(&mut table.backfill_with(flags)).exits_with(3).says(difference).says("--restart");
    }
    table.cql.execute(&format!("DROP TABLE {}", table.cql_name()));
    table.cql.execute(&format!("CREATE TABLE {} {}", table.cql_name(), table.definition));
    table.insert_numbers(0..7);
    run(&mut table.backfill()).exits_with(3).says("dropped and created again").says("--restart");

    let journal = table.state_folder().join("journal.json");
    fs::write(&journal, fs::read_to_string(&journal).unwrap().replace("running", "exported")).unwrap();
    run(&mut table.backfill()).exits_with(3).says("it is damaged").says("--restart");
    run(&mut table.backfill_with(&["--restart"])).succeeds().says("Sent mutations=7,");
}

#[test]
fn files_that_we_did_not_write_are_never_replaced() {
    let table = Table::of_numbers(5);
    let [theirs, notes] = ["output-000001.csv", ".notes.part"].map(|name| table.export_folder().join(name));
    [&theirs, &notes].into_iter().for_each(|path| harness::write_file(path, "id\n99"));
    run(&mut table.backfill()).exits_with(3).says("output-000001.csv").says("--restart");
    run(&mut table.backfill_with(&["--restart"])).succeeds().says("Moved an export that we did not write");

    let aside = table.scratch.join("data/__replaced__").read_dir().unwrap().next().unwrap().unwrap().path();
    assert_eq!([aside.join("output-000001.csv"), notes].map(|path| fs::read_to_string(path).unwrap()), ["id\n99"; 2]);
    assert_eq!(table.assert_sent(0..5), 0);
}
