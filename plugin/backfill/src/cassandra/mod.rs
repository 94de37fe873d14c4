//! Cassandra: connecting, reading the schema, and scanning rows.

mod astra;
mod cluster;
mod concurrency;
mod connect_error;
mod error;
mod estimate;
mod login;
mod lookup;
mod masking;
mod nodes;
pub mod options;
mod page;
mod page_queue;
mod page_size;
mod query;
mod replication;
mod scan;
mod schema;
mod schema_guard;
mod statement;
mod throttle;
mod topology;
mod type_name;
mod write_time;

#[cfg(test)]
pub use cluster::ListedTable;
pub use cluster::{Catalog, Cluster};
pub use estimate::Estimate;
pub use login::Login;
pub use lookup::Lookup;
pub use page::Page;
pub use page_queue::PageSink;
pub use query::{RangeQuery, RowFilter};
pub use replication::{Replication, check_replicas_are_up, check_replication, read_replication};
pub use scan::{Scan, Unreadable};
pub use schema::find_name;
pub use schema_guard::TableChanged;
#[cfg(test)]
pub use type_name::parse as parse_type;
pub use write_time::WriteWindow;
