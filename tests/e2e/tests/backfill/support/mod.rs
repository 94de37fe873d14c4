//! What the tests share. All of it blocks, so tests are plain functions.

mod brokers;
mod commands;
mod consumers;
mod cql;
mod events;
mod packed;
pub mod stand_ins;
mod table;

use std::sync::LazyLock;

pub use brokers::{major_version, new_namespace, strict_broker};
pub use consumers::{Consumers, Delivery, different_keys};
pub use cql::Cql;
pub use events::{Event, read_events, read_with_java};
pub use packed::{bridge, packed};
pub use table::{Table, avro_int};
use tokio::runtime::Runtime;

/// Runs a future on the runtime that all tests share. Sessions outlive the test that opened them.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("threads start"));
    RUNTIME.block_on(future)
}
