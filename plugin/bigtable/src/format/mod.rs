//! The files of a backup, as bytes. Nothing here does input or output.

pub mod families;
mod pickle;
pub mod row;
pub mod sequence;
