//! The way of the rows from their input to the journal.

mod ack_tracker;
mod buffer;
pub mod intake;
pub mod state;

pub use state::State;
