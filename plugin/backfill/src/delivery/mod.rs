//! Decides whether a topic will keep our messages, sends them at a pace and in batches that are safe, and notices when
//! the broker drops some unread. It knows nothing of Cassandra.

mod backlog;
mod batching;
mod brokers;
mod checks;
mod cursors;
mod entry_counts;
mod limits;
mod loss_monitor;
mod pacing;
mod publisher;
mod settings;
mod topic;
mod topic_info;

pub use backlog::Backlog;
pub use checks::{TopicRequirements, check_topic};
pub use cursors::{CursorSnapshot, Loss};
pub use entry_counts::Sent;
pub use loss_monitor::LossMonitor;
pub use publisher::Publisher;
pub use settings::UNLIMITED_BACKLOG;
pub use settings::{BatchingMode, DeliverySettings, SendOptions};
pub use topic::Topic;
pub use topic_info::TopicInfo;
