//! Turns rows into the messages that DataStax's CDC agent and connector send for them. It does no I/O.

pub mod avro;
mod avro_reader;
mod avro_value;
mod canonical;
mod column_filter;
mod comparer;
mod composite;
mod connector_types;
mod datum;
mod direct;
mod encoder;
mod events;
mod json;
mod json_reader;
pub mod key;
pub mod key_reader;
mod map_key;
mod output_format;
mod row;
mod row_schema;
mod schema;
mod stored_schema;

pub use comparer::{ColumnDifference, Digests, Encoding, RowComparer, Scratch};
pub use connector_types::connector_limits;
pub use direct::DirectFormat;
pub use encoder::Format;
pub use events::{
    EventFormat, EventKey, EventKeyEncoder, EventSource, event_key_hash, event_source, repair_value, token_route,
};
pub use output_format::OutputFormat;
pub use row::RowFormat;
pub use schema::key_difference;
pub use stored_schema::{TopicKind, is_events_schema};

#[cfg(test)]
mod row_tests;
#[cfg(test)]
pub mod tests;
