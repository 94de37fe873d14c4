//! Planning, watching and narrowing a run.

use std::io::{Read, Write};

use harness::process::{run, spawn_with_input};
use serde_json::Value;

use crate::support::Table;

#[test]
fn a_dry_run_prints_the_plan_and_touches_nothing() {
    let table = Table { partitions: 3, ..Table::new(Table::NUMBERS) }.create();
    table.insert_numbers(0..2000);
    let plan = run(&mut table.backfill_with(&["--dry-run"]))
        .succeeds()
        .says("(id int)")
        .says(&table.topic())
        .says("connector (")
        .stdout;
    let value = |label: &str| plan.lines().find_map(|line| line.strip_prefix(label)).unwrap().trim().to_owned();
    let rows: u32 = value("Rows").replace(|letter: char| !letter.is_ascii_digit(), "").parse().unwrap();
    assert!(
        (1400..2800).contains(&rows) && value("Disk").contains("KiB") && value("Batching").contains("because"),
        "{plan}"
    );
    assert!(value("Partitions") == "3" && value("Sample keys").parse::<u32>().is_ok(), "{plan}");
    assert_eq!((table.published(), table.scratch.path().read_dir().unwrap().count()), (0, 0));
    run(&mut table.backfill_with(&["--dry-run", "--events-topic-prefix", "nope-"]))
        .exits_with(3)
        .says("does not exist");
}

#[test]
fn a_run_can_be_watched_by_log_metrics_status_and_report() {
    let (table, address) = (Table::of_numbers(3000), format!("127.0.0.1:{}", harness::free_port()));
    let status = || run(table.scratch.tool("cassandra-cdc").arg("status"));
    status().exits_with(3).says("holds no backfill");
    let flags = [
        "--max-rows-per-second",
        "100",
        "--log-format",
        "json",
        "--report",
        "report.json",
        "--metrics-address",
        &address,
    ];
    let mut running = table.backfill_until(&flags, "acknowledged", 1);
    status().succeeds().says("items: running");
    running.wait_for_output("left; sent");

    let (mut socket, mut metrics) = (std::net::TcpStream::connect(&address).unwrap(), String::new());
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    socket.read_to_string(&mut metrics).unwrap();
    let metric = |name: &str| {
        assert!(metrics.contains(&format!("# HELP cassandra_cdc_{name} ")), "{metrics}");
        let labelled = format!("cassandra_cdc_{name}{{table=\"{}.items\"}} ", table.keyspace);
        metrics.lines().find_map(|line| line.strip_prefix(&labelled)).unwrap().parse::<f64>().unwrap()
    };
    assert!(metric("sent_keys_total") > 0.0 && metric("backlog_events") > 0.0);
    assert!(metric("consumers") == 0.0 && metric("stalled_seconds") < 10.0);
    running.signal("INT");
    let finished = running.wait().exits_with(4);
    assert!(
        finished
            .stderr
            .lines()
            .all(|line| serde_json::from_str::<Value>(line).is_ok_and(|line| line["message"].is_string())),
        "{finished}"
    );
    status().succeeds().says("items: stopped");

    run(&mut table.backfill_with(&["--report", "report.json"])).succeeds();
    status().succeeds().says("items: finished").says("100%, 3,000 rows");
    let report: Value = serde_json::from_slice(&std::fs::read(table.scratch.join("report.json")).unwrap()).unwrap();
    assert_eq!((&report["exit_code"], &report["tables"][0]["sent"]), (&0.into(), &report["counts"]["sent"]));
}

#[test]
fn token_ranges_and_shards_each_cover_the_table_once() {
    let table = Table::of_numbers(500);
    let token = cql::Partitioner::Murmur3.token(&7i32.to_be_bytes()).to_string();
    run(&mut table.backfill_with(&["--end-token", &token])).succeeds();
    assert!(table.sent_numbers().contains(&7) && !table.marker().exists());
    run(&mut table.backfill_with(&["--start-token", &token])).succeeds();
    assert_eq!(table.assert_sent(0..500), 0);
    for shard in ["0/3", "1/3", "2/3"] {
        run(&mut table.backfill_with(&["--shard", shard])).succeeds();
    }
    assert_eq!(table.assert_sent(0..500), 500);
    run(table.scratch.tool("cassandra-cdc").arg("status")).succeeds().says("--shard 2/3");
}

#[test]
fn a_job_that_is_submitted_again_can_skip_its_finished_shards() {
    let table = Table::of_numbers(500);
    run(&mut table.backfill_with(&["--shard", "1/3"])).succeeds();
    for shard in ["0/3", "1/3", "2/3", "2/3"] {
        run(&mut table.backfill_with(&["--shard", shard, "--skip-finished"])).succeeds();
    }
    assert_eq!(table.assert_sent(0..500), 0);
    run(table.scratch.tool("cassandra-cdc").arg("status")).succeeds().says("items: 3 of 3 shards are finished");
    run(&mut table.backfill_with(&["--shard", "0/2", "--skip-finished"])).exits_with(2).says("in 3 shards");

    // Other rows are another run, whatever the folder holds.
    run(&mut table.backfill_with(&["--shard", "0/3", "--where", "id = 7"])).succeeds();
    let again = run(&mut table.backfill_with(&["--shard", "0/3", "--skip-finished"])).succeeds();
    assert!(!again.stdout.contains("Sent mutations=0,"), "{again}");
}

#[test]
fn an_unfinished_job_is_not_begun_again_with_another_number_of_shards() {
    let table = Table::of_numbers(50);
    run(&mut table.backfill_with(&["--shard", "1/3", "--export-only", "--wait"])).succeeds();
    run(table.scratch.tool("cassandra-cdc").arg("status"))
        .succeeds()
        .says("0 of 3 shards are finished, and 2 have not");
    run(&mut table.backfill()).exits_with(2).says("an unfinished run of").says("in 3 shards");
    run(&mut table.backfill_with(&["--restart"])).succeeds();
    assert_eq!(table.assert_sent(0..50), 0);
}

#[test]
fn a_condition_picks_rows_in_whatever_order_they_come() {
    let table = Table::of_numbers(300);
    table
        .cql
        .execute_each(&format!("UPDATE {} SET note = 'it''s' WHERE id = ?", table.cql_name()), (0..40).map(|id| (id,)));
    let small_pages = ["--export-dsbulk-option", "--driver.basic.request.page-size=3", "--export-splits", "1"];
    run(&mut table.backfill_with(&[&small_pages[..], &["--where", "note = 'it''s'"]].concat())).succeeds();
    let list = format!("id IN ({})", (40..90).map(|id| id.to_string()).collect::<Vec<_>>().join(", "));
    run(&mut table.backfill_with(&[&small_pages[..], &["--where", &list]].concat())).succeeds();
    assert_eq!((table.assert_sent(0..90), table.marker().exists()), (0, false));
}

#[test]
fn one_tables_failure_spares_the_others_and_a_rerun_skips_them() {
    let with_cdc = format!("{} WITH cdc = true", Table::NUMBERS);
    let first = Table::new(&with_cdc).create();
    let sibling = |name: &str, definition: &str| Table {
        keyspace: first.keyspace.clone(),
        name: name.into(),
        ..Table::new(definition)
    };
    let (no_topic, last, no_cdc) = (
        sibling("Later", &with_cdc).create_without_topic(),
        sibling("zones", &with_cdc).create(),
        sibling("other", Table::NUMBERS).create(),
    );
    [&first, &no_topic, &last, &no_cdc].iter().for_each(|table| table.insert_numbers(0..5));
    let all = || {
        let mut command = first.scratch.tool("cassandra-cdc");
        run(command
            .arg("backfill")
            .args(first.flags().chunks(2).filter(|pair| pair[0] != "--table").flatten())
            .arg("--all-cdc-tables"))
    };
    all().exits_with(1).says(&format!("1 of 3 tables had errors: {}.Later", first.keyspace)).says("Sent mutations=10,");
    no_topic.pulsar.admin().create_topic(&no_topic.topic(), 0);
    no_topic.pulsar.admin().create_subscription(&no_topic.topic(), "connector");
    all().succeeds().says("Sent mutations=5,");
    all().succeeds().says("Sent mutations=15,");
    assert_eq!([first, no_topic, last].map(|table| table.assert_sent(0..5)), [5; 3]);
    assert_eq!(no_cdc.published(), 0);
}

#[test]
fn keys_from_sends_only_keys_that_name_rows() {
    let table = Table::of_numbers(10);
    table.scratch.write("keys.csv", "\u{feff}Rows to repair\r\n\r\nNote;ID\r\n\"a;b\";1\r\n;\r\nc; 2\r\nd;77\r\n");
    table.scratch.write("bad.csv", "id\n1\n2\n3.5\n");
    run(&mut table.backfill_with(&["--keys-from", "bad.csv"]))
        .exits_with(2)
        .says("bad.csv")
        .says("line 4")
        .says("column id");
    assert_eq!(table.published(), 0);

    run(&mut table.backfill_with(&["--keys-from", "keys.csv"])).exits_with(1).says("--allow-missing-rows");
    assert_eq!(table.sent_numbers(), [1, 2]);
    let input = std::fs::File::open(table.scratch.join("keys.csv")).unwrap();
    spawn_with_input(&mut table.backfill_with(&["--keys-from", "-", "--allow-missing-rows"]), input).wait().succeeds();
    assert_eq!(table.sent_numbers(), [1, 1, 2, 2, 77]);
}

#[test]
fn keys_from_reads_our_own_files_unaltered_and_never_destroys_its_input() {
    let table = Table::new("(p text, c blob, s int STATIC, PRIMARY KEY (p, c))").create();
    for values in [r#"'a,"\', 0xd31e35"#, "'empty', 0x"] {
        table.cql.execute(&format!("INSERT INTO {} (p, c) VALUES ({values})", table.cql_name()));
    }
    run(&mut table.backfill()).succeeds();
    let keys_from = |path: &std::path::Path, more: &[&str]| run(table.backfill_with(more).arg("--keys-from").arg(path));
    keys_from(&table.export_folder(), &["--allow-missing-rows", "--blobs", "base64"]).succeeds();
    keys_from(&table.scratch.write("keys.csv", "p,c\nempty,\n\"a,\"\"\\\",0xd31e35\n"), &["--allow-missing-rows"])
        .succeeds();
    let mut keys: Vec<_> = table.events().into_iter().map(|event| event.key).collect();
    keys.sort();
    assert_eq!(keys.chunk_by(|a, b| a == b).map(<[_]>::len).collect::<Vec<_>>(), [3, 3]);

    let gone = table.scratch.write("gone.csv", "p,c\n\"gone,\\\",0x41\n");
    keys_from(&gone, &[]).exits_with(1);
    let rejects = table.scratch.join("data/__keys__/__backfill__").join(&table.keyspace).join("items/rejects.csv");
    keys_from(&rejects, &[]).exits_with(2).says("copy it elsewhere");
    assert!(std::fs::read_to_string(rejects).unwrap().contains(r#""gone,\","0x41""#));
    keys_from(&gone, &["--report", "gone.csv"]).exits_with(3).says("something else than a report");
    assert!(std::fs::read_to_string(gone).unwrap().starts_with("p,c"));
}

#[test]
fn restart_reaches_every_table_and_a_name_counts_once() {
    let first = Table::of_numbers(1000);
    let second =
        Table { keyspace: first.keyspace.clone(), name: "second".into(), ..Table::new(Table::NUMBERS) }.create();
    second.insert_numbers(0..1000);
    let second = Table { scratch: first.scratch, ..second };
    for flags in [&["--table", "second"][..], &["--table", "items,second", "--restart"]] {
        let mut running = harness::process::spawn(second.backfill_with(flags).args(["--max-rows-per-second", "100"]));
        running.wait_for_output("Batching");
        std::thread::sleep(std::time::Duration::from_secs(1));
        running.signal("TERM");
        running.wait().exits_with(4);
    }
    run(&mut second.backfill_with(&["--table", "items,second"])).succeeds().says("second: sent 1,000 keys");
    for _ in 0..2 {
        run(&mut second.backfill_with(&["--table", "second,SECOND"])).succeeds().says("Sent mutations=1000,");
    }
}
