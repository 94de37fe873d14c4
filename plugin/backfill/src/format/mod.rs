//! Turns rows into the messages that DataStax's CDC agent and connector send for them. It does no I/O.

pub mod avro;
mod avro_value;
mod column_filter;
mod composite;
mod connector_types;
mod datum;
mod direct;
mod encoder;
mod events;
mod json;
pub mod key;
mod map_key;
mod output_format;
mod row;
mod row_schema;
mod schema;
mod stored_schema;

pub use direct::DirectFormat;
pub use encoder::Format;
pub use events::{EventFormat, EventKey, EventSource, event_key_hash, event_source, repair_value};
pub use output_format::OutputFormat;
pub use row::RowFormat;
pub use schema::key_difference;

#[cfg(test)]
pub mod tests;
