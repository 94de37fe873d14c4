//! Cassandra: connecting, reading the schema, and scanning primary keys.

mod astra;
mod cluster;
mod estimate;
mod fault;
mod login;
mod lookup;
mod nodes;
pub mod options;
mod query;
mod scan;
mod schema;
mod throttle;

pub use cluster::Cluster;
pub use estimate::Estimate;
pub use login::Login;
pub use lookup::Lookup;
pub use query::RangeQuery;
pub use scan::{Page, PageSink, Scan, Unreadable};
pub use schema::find_name;
