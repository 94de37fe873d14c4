//! Decides whether a topic will keep our messages, and how fast and in what batches to send them.

pub mod backlog;
mod batching;
pub mod entry_counts;
mod limits;
pub mod options;
mod pacing;
mod publisher;
mod topic;
mod topic_info;

pub use backlog::PriorRunCounts;
pub use batching::Batching;
pub use publisher::{Pacing, Publisher, Unacknowledged};
pub use topic::Topic;
pub use topic_info::{TopicInfo, TopicRequirements};
