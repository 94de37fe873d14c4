//! Times, Cals's form, shards and the parts of an SSTable that no query shows.

use harness::{Cassandra, Scratch, process};
use serde_json::json;

use crate::loading::{Route, convert, create_keyspace, json_rows, load, nodetool, raw_rows};
use crate::support::{Cql, Table};

/// A table `t` on the shared node.
struct Target {
    keyspace: String,
    schema: String,
    scratch: Scratch,
}

impl Target {
    fn create(definition: &str) -> Target {
        let keyspace = harness::unique_name("ks");
        let schema = format!("CREATE TABLE {keyspace}.t {definition}");
        create_keyspace(Cql::shared(), &keyspace);
        Cql::shared().execute(&schema);
        Target { keyspace, schema, scratch: Scratch::new() }
    }

    fn import(&self, csv: &str, flags: &[&str]) {
        convert(&self.scratch, &self.schema, csv, flags).succeeds();
        self.load(Route::Import, "out");
    }

    fn load(&self, route: Route, folder: &str) {
        load(Cassandra::shared(), route, &self.scratch.join(folder).join(&self.keyspace).join("t"));
    }

    fn select(&self, columns: &str) -> Vec<serde_json::Value> {
        json_rows(Cql::shared(), &format!("{columns} FROM {}.t", self.keyspace))
    }
}

fn numbers(count: usize) -> String {
    (0..count).fold("k\n".to_owned(), |csv, number| csv + &format!("{number}\n"))
}

#[test]
fn cells_have_the_given_timestamp_and_the_tables_ttl() {
    let target =
        Target::create("(k int, c int, s int static, v int, PRIMARY KEY (k, c)) WITH default_time_to_live = 5000");
    target.import("k,c,s,v\n1,2,3,4\n", &["--timestamp", "2001-09-09T01:46:40Z"]);
    let [row] = &target.select("writetime(s) AS a, writetime(v) AS b, ttl(s) AS c, ttl(v) AS d")[..] else {
        panic!("not one row")
    };
    assert_eq!([&row["a"], &row["b"]], [1_000_000_000_000_000i64; 2]);
    assert!([&row["c"], &row["d"]].iter().all(|ttl| (4000..=5000).contains(&ttl.as_i64().unwrap())), "{row}");
}

#[test]
fn an_expired_row_is_gone_and_hides_the_older_one() {
    let target = Target::create("(k int PRIMARY KEY, v list<int>)");
    Cql::shared().execute(&format!("INSERT INTO {}.t (k, v) VALUES (1, [1])", target.keyspace));
    target.import("k,v\n1,[2]\n", &["--ttl", "1"]);
    harness::wait_until("the row to expire", std::time::Duration::from_secs(10), || target.select("*").is_empty());
}

#[test]
fn a_load_replaces_collections_and_leaves_nulls_alone() {
    let target = Target::create("(k int PRIMARY KEY, a list<int>, b set<int>, c text, d text)");
    let table = format!("{}.t", target.keyspace);
    Cql::shared().execute(&format!("INSERT INTO {table} (k, a, b, c, d) VALUES (1, [9], {{9}}, 'old', 'old')"));
    target.import("k,a,b,c\n1,\"[2, 3]\",{},\n", &[]);
    Cql::shared().execute(&format!("UPDATE {table} SET a = [1] + a WHERE k = 1"));
    Cql::shared().execute(&format!("UPDATE {table} SET a = a + [4] WHERE k = 1"));
    assert_eq!(target.select("*"), [json!({"k": 1, "a": [1, 2, 3, 4], "b": null, "c": "old", "d": "old"})]);
}

#[test]
fn cals_arguments_work_as_they_are() {
    let target = Target::create(
        "(id timeuuid, day timestamp, at timestamp, open decimal, n bigint, note text, more text, PRIMARY KEY (id, day))",
    );
    let columns =
        "id timeuuid,\nday timestamp,\nat timestamp<MM/dd/yyyy hh:mm:ss,\nopen decimal,\nn bigint,\nnote text,\n";
    target.scratch.write("t.cql", &target.schema);
    target.scratch.write("t.ctl", format!("{} t,\n{columns}", target.keyspace));
    target.scratch.write(
        "t.csv",
        "Date,Time,Open,Volume,Note\n2015-03-25,03/25/2015 12:30:00,570.50,2110700,é\n,,,,x\n2015-03-24,,,,\n",
    );
    process::run(target.scratch.tool("csv-to-sstable").args(["t.cql", "t.ctl", "t.csv", "out", "hasheader"]))
        .succeeds();
    target.load(Route::Stream, "out");

    let mut rows = target
        .select("toUnixTimestamp(day) AS day, toUnixTimestamp(at) AS at, cast(open AS text) AS open, n, note, more");
    rows.sort_by_key(|row| row["day"].as_i64());
    let expected = [
        json!({"day": 0, "at": 0, "open": "0", "n": 0, "note": "x", "more": null}),
        json!({"day": 1_427_155_200_000i64, "at": 0, "open": "0", "n": 0, "note": "null", "more": null}),
        json!({"day": 1_427_241_600_000i64, "at": 1_427_286_600_000i64, "open": "570.50", "n": 2_110_700, "note": "é", "more": null}),
    ];
    assert_eq!(rows, expected);
    let ages = target.select("toUnixTimestamp(id) AS made, toUnixTimestamp(now()) AS now");
    assert!(
        ages.iter().all(|row| (0..600_000).contains(&(row["now"].as_i64().unwrap() - row["made"].as_i64().unwrap())))
    );
}

#[test]
fn shards_load_as_slices_of_the_ring_that_make_up_the_whole() {
    let target = Target::create("(k int PRIMARY KEY)");
    let tokens = || target.select("token(k) AS t").iter().map(|row| row["t"].as_i64().unwrap()).collect::<Vec<_>>();
    for shard in ["0/2", "1/2"] {
        convert(&target.scratch, &target.schema, &numbers(1000), &["--shard", shard]).succeeds();
    }
    target.load(Route::Import, "out/shard-0-of-2");
    let lower_half = tokens();
    target.load(Route::Stream, "out/shard-1-of-2");
    assert_eq!(tokens().len(), 1000);
    assert_eq!(lower_half, tokens().into_iter().filter(|token| *token < 0).collect::<Vec<_>>());
}

#[test]
fn the_bloom_filter_and_the_estimate_of_partitions_are_as_good_as_cassandras() {
    let [loaded, inserted] = [(); 2].map(|()| Target::create("(k int PRIMARY KEY)"));
    loaded.import(&numbers(12_000), &[]);
    let insert = format!("INSERT INTO {}.t (k) VALUES (?)", inserted.keyspace);
    Cql::shared().execute_each(&insert, (0..12_000).map(|key| (key,)));
    nodetool(Cassandra::shared(), &["flush", &inserted.keyspace]);

    let keys = (11_000..15_000).map(|key| key.to_string()).collect::<Vec<_>>().join(",");
    let [ours, theirs] = [loaded, inserted].map(|Target { keyspace, .. }| {
        assert_eq!(raw_rows(Cql::shared(), &format!("SELECT k FROM {keyspace}.t WHERE k IN ({keys})")).len(), 1000);
        nodetool(Cassandra::shared(), &["tablestats", &keyspace])
    });
    let figure = |statistics: &str, label| -> u32 {
        statistics.lines().find_map(|line| line.trim().strip_prefix(label)?.trim().parse().ok()).unwrap()
    };
    // One in a hundred of the 3,000 absent keys.
    assert!((10..60).contains(&figure(&ours, "Bloom filter false positives:")), "{ours}");
    let label = "Number of partitions (estimate):";
    assert_eq!(figure(&ours, label), figure(&theirs, label));
}

/// Such a partition's index outgrows its blocks of 64 KiB, and such rows are sorted apart from their values.
#[test]
fn slices_of_a_partition_with_long_clustering_values_are_found() {
    let table = Table::new("(p int, n int, pad text, note text, PRIMARY KEY (p, n, pad))").create_without_topic();
    let (schema, pad) = (format!("CREATE TABLE {} {}", table.cql_name(), table.definition), "x".repeat(40_000));
    let csv = (0..100).rev().fold("p,n,pad,note\n".to_owned(), |csv, n| csv + &format!("0,{n},{pad},{n}\n"));
    convert(&table.scratch, &schema, &csv, &[]).succeeds();
    load(table.cassandra, Route::Import, &table.scratch.join("out").join(&table.keyspace).join(&table.name));
    for n in 1..100 {
        let note =
            |slice| json_rows(&table.cql, &format!("note FROM {} WHERE p = 0 AND {slice} LIMIT 1", table.cql_name()));
        assert_eq!(note(format!("n >= {n}")), [json!({"note": n.to_string()})]);
        assert_eq!(note(format!("n < {n} ORDER BY n DESC")), [json!({"note": (n - 1).to_string()})]);
    }
}
