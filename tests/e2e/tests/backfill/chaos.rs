//! The short version of `cargo xtask chaos`.

use xtask::chaos::{Options, run_with};

#[test]
fn no_key_is_missing_after_random_faults() {
    let binaries = harness::build::packages(&["cassandra-cdc", "csv-to-sstable"]);
    let outcome = run_with(&Options { keys: 200_000, faults: 8, seed: 1, rate: 10_000 }, &binaries).unwrap();
    assert_eq!(outcome.missing, 0);
    assert!(outcome.faults.len() == 4 && outcome.faults.values().sum::<u32>() >= 8, "{:?}", outcome.faults);
}
