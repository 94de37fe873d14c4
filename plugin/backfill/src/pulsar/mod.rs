//! A Pulsar client: settings and login, the binary protocol, and the REST API. It knows nothing of tables.

pub mod admin;
mod auth;
mod auth_params;
mod client;
mod client_conf;
mod connection;
pub mod entry;
mod error;
pub mod frame;
pub mod hashing;
mod message;
mod oauth;
pub mod options;
mod position;
pub mod producer;
mod reader;
mod service_url;
pub mod stats;
mod topic_name;
pub mod unbatch;

pub use client::Client;
pub use connection::DEFAULT_MAX_MESSAGE_SIZE;
pub use error::BrokerError;
pub use message::{Message, MessageTemplate};
pub use position::Position;
pub use reader::PartitionReader;
pub use topic_name::TopicName;
