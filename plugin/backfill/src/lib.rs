//! Sends a change event to Pulsar for every row that a Cassandra table already holds.
//!
//! `source` reads keys, `spool` records them, `event` encodes them, `sink` sends them, and `run` ties these together
//! under a journal. docs/architecture.md has the picture.

mod cli;
mod dsbulk;
mod event;
mod http;
mod job;
mod options;
mod run;
mod sink;
mod source;
mod spool;
mod table;
mod tls;
mod verify;

#[doc(hidden)]
pub mod fuzz;

use std::sync::{Mutex, MutexGuard};

pub use cli::Cli;

engine::export_plugin!(Cli);

const CLIENT_NAME: &str = concat!("cassandra-cdc-", env!("CARGO_PKG_VERSION"));

trait Locked<T> {
    /// Panics if another holder did: state that a panic left half changed must never reach the journal.
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Locked<T> for Mutex<T> {
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().expect("another task panicked")
    }
}

/// A task's result. Its panic becomes ours.
fn rethrow<T>(joined: Result<anyhow::Result<T>, tokio::task::JoinError>) -> anyhow::Result<T> {
    joined.unwrap_or_else(|error| {
        Err(error.try_into_panic().map_or_else(Into::into, |panic| std::panic::resume_unwind(panic)))
    })
}
