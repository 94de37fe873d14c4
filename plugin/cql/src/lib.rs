//! CQL types, their text forms and partition tokens. No I/O.
//!
//! A value is always its serialized bytes, as the native protocol and SSTables carry it.

mod partitioner;
mod quoting;
mod scalar;
pub mod text;
mod types;
pub mod vint;

pub use partitioner::{Partitioner, murmur3_128, partition_key};
pub use quoting::{quote_identifier, quote_string, split_quoted};
pub use scalar::Scalar;
pub use types::{Type, UserType};
