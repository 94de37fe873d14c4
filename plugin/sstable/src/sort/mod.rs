//! An external merge sort into ring order. Each thread sorts its own rows into runs; the ring is then cut into ranges
//! of equal size, and each thread merges one range of every run.

mod buffer;
mod merge;
mod overflow;
mod record;
mod run;
mod sorter;
#[cfg(test)]
mod tests;

pub use merge::Merge;
pub use overflow::Overflow;
pub use record::{Record, Ring};
pub use run::{Run, split_ring};
pub use sorter::Sorter;
