//! Values of any CQL type: read from a field's text, taken apart, and put in Cassandra's order.

mod literal;
pub mod order;
mod serialized;
#[cfg(test)]
mod tests;

pub use literal::{Error, read};
pub use serialized::{Elements, take_sized, write_sized};
