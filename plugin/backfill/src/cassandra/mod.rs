//! Cassandra: connecting, reading the schema, and scanning rows.

mod astra;
mod cluster;
mod connect_error;
mod error;
mod estimate;
mod login;
mod lookup;
mod masking;
mod nodes;
pub mod options;
mod page;
mod page_size;
mod query;
mod scan;
mod schema;
mod schema_guard;
mod statement;
mod throttle;
mod topology;
mod type_name;

pub use cluster::Cluster;
pub use estimate::Estimate;
pub use login::Login;
pub use lookup::Lookup;
pub use page::Page;
pub use query::RangeQuery;
pub use scan::{PageSink, Scan, Unreadable};
pub use schema::find_name;
pub use schema_guard::TableChanged;
#[cfg(test)]
pub use type_name::parse as parse_type;
