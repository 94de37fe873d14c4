//! The way of the rows from their input to the journal. It takes no flags and has no connections.
//!
//! docs/architecture.md draws it, and states the invariant that it keeps.

mod ack_tracker;
mod bucket;
mod buffer;
mod checkpoint;
mod flow;
mod recorder;
mod recovery;

pub use buffer::{BatchPolicy, Flush};
pub use flow::{InputPage, Outputs, Pipeline};
pub use recovery::{recover_files, resplit};

#[cfg(test)]
mod tests;
