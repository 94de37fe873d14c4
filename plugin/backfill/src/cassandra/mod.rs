//! Cassandra: connecting, reading the schema, and scanning primary keys.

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
mod query;
mod scan;
mod schema;
mod schema_guard;
mod statement;
mod throttle;
mod topology;

pub use cluster::Cluster;
pub use estimate::Estimate;
pub use login::Login;
pub use lookup::Lookup;
pub use page::Page;
pub use query::RangeQuery;
pub use scan::{PageSink, Scan, Unreadable};
pub use schema::find_name;
pub use schema_guard::TableChanged;
