//! Sends a change event to Pulsar for every row that a Cassandra table already holds.
//!
//! `source` reads keys, `spool` records them, `event` encodes them, `sink` sends them, and `run` ties these together
//! under a journal. docs/architecture.md has the picture.

// The futures of a run nest almost as deep as the default allows.
#![recursion_limit = "256"]

mod cassandra;
mod commands;
mod delivery;
mod export;
mod format;
mod http;
mod pipeline;
mod pulsar;
mod table;
mod tls;
mod token_range;

#[doc(hidden)]
pub mod fuzz;

pub use commands::Cli;

engine::export_plugin!(Cli);

const CLIENT_NAME: &str = concat!("cassandra-cdc-", env!("CARGO_PKG_VERSION"));
