//! Bigtable's gRPC interface.

pub mod admin;
mod client;
mod merge;
mod scan;
mod write;

pub use client::Service;
pub use scan::{Scan, sample_keys};
pub use write::{Batch, write};
