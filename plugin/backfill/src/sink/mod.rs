//! Pulsar: settings and login, the binary protocol, the REST API, and what decides how fast and in what batches to send.

mod admin;
mod auth;
mod backlog;
mod batching;
mod checks;
mod client;
mod client_conf;
mod connection;
mod entry;
pub mod frame;
mod limits;
mod name;
mod oauth;
pub mod options;
mod pace;
mod producer;
mod publisher;
pub mod reader;
mod tally;
mod topic;

pub use backlog::Earlier;
pub use batching::Batching;
pub use checks::{Needs, Survey};
pub use client::Client;
pub use entry::most_stored_bytes;
pub use name::TopicName;
pub use publisher::{Pacing, Publisher, Unacknowledged};
pub use topic::Topic;
