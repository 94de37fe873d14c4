//! The short version of `cargo xtask chaos`.

use xtask::chaos::{Options, run_with};

#[test]
fn no_key_is_missing_after_random_faults() {
    let binaries = harness::build::packages(&["cassandra-cdc", "csv-to-sstable"]);
    let options = Options { keys: 200_000, faults: 10, seed: 1, rate: 8000, direct: false };
    let outcome = run_with(&options, &binaries).unwrap();
    assert_eq!(outcome.missing, 0);
    assert!(outcome.faults.len() >= 5 && outcome.faults.values().sum::<u32>() >= 10, "{:?}", outcome.faults);
    // A kill or an unload repeats at most two seconds of sending, and a loss at most the whole table.
    let losses = outcome.backfills * 2;
    assert!(outcome.repeated <= losses * 200_000 + 8 * 2 * 8000, "{outcome:?}");
}
