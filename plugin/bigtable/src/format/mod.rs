//! The files of a backup, as bytes. Nothing here does input or output.

pub mod families;
mod pickle;
pub(crate) mod protobuf;
pub mod row;
pub mod sequence;
