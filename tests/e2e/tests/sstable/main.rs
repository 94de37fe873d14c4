//! csv-to-sstable's output in real Cassandra. A loader's exit code proves nothing, so every test reads the rows back.

mod case;
mod exports;
mod features;
mod generate;
mod loading;
mod round_trip;
mod story;
#[allow(dead_code, unused_imports, reason = "these tests need only a part of it")]
#[path = "../backfill/support/mod.rs"]
mod support;
