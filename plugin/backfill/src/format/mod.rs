//! Turns rows into the messages that DataStax's CDC agent and connector send for them. It does no I/O.

pub mod avro;
mod encoder;
mod events;
pub mod key;
mod schema;

pub use encoder::Format;
pub use events::EventFormat;
pub use schema::key_difference;

#[cfg(test)]
pub mod tests;
