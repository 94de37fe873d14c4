//! A Pulsar client: settings and login, the binary protocol, and the REST API.

pub mod admin;
mod auth;
mod auth_params;
mod client;
mod client_conf;
pub mod connection;
mod entry;
pub mod frame;
mod oauth;
pub mod options;
pub mod producer;
pub mod reader;
mod topic_name;

pub use client::Client;
pub use entry::max_stored_bytes;
pub use topic_name::TopicName;
