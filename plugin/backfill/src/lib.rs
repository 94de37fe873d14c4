//! Sends a change event to Pulsar for every row that a Cassandra table already holds.
//!
//! `cassandra` reads rows, `format` turns them into messages, `pipeline` holds those until `delivery` has had `pulsar`
//! send them, and `journal` records how far that has come. docs/architecture.md follows one row along that way.

// The futures of a run nest almost as deep as the default allows.
#![recursion_limit = "256"]

mod cassandra;
mod commands;
mod delivery;
mod export;
mod format;
mod http;
mod journal;
mod live;
mod pipeline;
mod pulsar;
mod table;
mod tls;
mod token_range;

#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;

pub use commands::Cli;

engine::export_plugin!(Cli);

/// The binary's entry point. It is here so that the generic code behind it is compiled once, for the plugin too.
#[inline(never)]
pub fn main() -> std::process::ExitCode {
    engine::main::<Cli>()
}

const CLIENT_NAME: &str = concat!("cassandra-cdc-", env!("CARGO_PKG_VERSION"));
