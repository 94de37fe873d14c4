//! Turns a cell's text into the serialized value of a scalar type.

mod blob;
mod dates;
mod everyday;
mod format;
mod pattern;
#[cfg(test)]
mod tests;

pub use blob::BlobForm;
pub use dates::DateFormat;
pub use format::{Problem, ValueFormat, excerpt};
