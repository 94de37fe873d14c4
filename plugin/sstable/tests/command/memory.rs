//! The tool stays within `--memory` plus 128 MB, whatever the rows.

use std::fs::File;
use std::io::{BufWriter, Write};

use harness::Scratch;
use wait4::Wait4;

const MEMORY: u64 = 32 << 20;
/// The address space is capped too, so that a fault aborts the tool and does not exhaust the machine.
const SCRIPT: &str =
    r#"ulimit -v 1500000; exec "$0" --schema t.cql -o out --memory 32MiB --max-errors 9 in.csv >log 2>&1"#;

/// Converts rows that are each a number, a zero, and a piece repeated between a start and an end. Returns the output.
#[track_caller]
fn convert(schema: &str, rows: usize, [start, piece, end]: [&str; 3], repeats: usize, exit_code: i32) -> String {
    let scratch = Scratch::new();
    scratch.write("t.cql", schema);
    // A child's peak counts its parent's too, so the rows are never held here.
    let mut csv = BufWriter::new(File::create(scratch.join("in.csv")).unwrap());
    writeln!(csv, "k,p,v").unwrap();
    for row in 0..rows {
        write!(csv, "{row},0,{start}").unwrap();
        (0..repeats).for_each(|_| csv.write_all(piece.as_bytes()).unwrap());
        writeln!(csv, "{end}").unwrap();
    }
    csv.flush().unwrap();

    let mut tool = scratch.command("sh");
    tool.args(["-c", SCRIPT, env!("CARGO_BIN_EXE_csv-to-sstable")]).env("MALLOC_ARENA_MAX", "4");
    let (ended, log) = (tool.spawn().unwrap().wait4().unwrap(), std::fs::read_to_string(scratch.join("log")).unwrap());
    assert_eq!(ended.status.code(), Some(exit_code), "{log}");
    assert!(ended.rusage.maxrss <= MEMORY + 128_000_000, "the peak was {} MiB", ended.rusage.maxrss >> 20);
    log
}

fn table_of(data_type: &str) -> String {
    format!("CREATE TABLE ks.t (k int PRIMARY KEY, p int, v {data_type});")
}

#[test]
fn many_of_the_longest_rows() {
    let log = convert(&table_of("text"), 12, [r#""a"""#, &"x".repeat(1024), "\""], 15 << 10, 0);
    assert!(log.contains("Wrote 12 rows"), "{log}");
}

#[test]
fn the_longest_keys() {
    for (key, summary) in [("p, k, v", "2,000 rows in 1 partition"), ("(k, v)", "2,000 rows in 2,000 partitions")] {
        let schema =
            format!("CREATE TABLE ks.t (k int, p int, v text, PRIMARY KEY ({key})) WITH min_index_interval = 1");
        assert!(convert(&schema, 2000, ["", &"x".repeat(1000), ""], 65, 0).contains(summary));
    }
}

#[test]
fn a_short_row_that_stands_for_a_huge_one_is_refused() {
    let fields: Vec<_> = (0..1000).map(|index| format!("f{index} int")).collect();
    let schema = format!("CREATE TYPE ks.wide ({}); {}", fields.join(","), table_of("list<frozen<wide>>"));
    let log = convert(&schema, 2, ["\"[", "{},", "{}]\""], 30_000, 1);
    assert!(log.contains("line 2: once stored, the row is larger than the limit of 17 MiB"), "{log}");
    assert!(convert(&schema, 3, ["\"[", "{},", "{}]\""], 4000, 0).contains("Wrote 3 rows"));
}

#[test]
fn collections_of_very_many_elements_are_refused() {
    assert!(convert(&table_of("list<bigint>"), 1, ["\"[", "1,", "1]\""], 8_000_000, 1).contains("limit of 17 MiB"));
    assert!(convert(&table_of("set<tinyint>"), 1, ["\"[", "1,", "1]\""], 600_000, 1).contains("500000 entries"));
}
