#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| cassandra_cdc::fuzz::csv_keys(bytes));
