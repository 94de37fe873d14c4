//! Tells whether a topic has deleted messages. Pulsar keeps no record of that, so each sign is tried.

use crate::delivery::TopicInfo;
use crate::pulsar::Client;

/// What reading a partition showed about its beginning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum TrimState {
    #[default]
    Empty,
    /// Its first message is the first that its producer sent.
    Whole,
    Trimmed,
}

pub async fn was_trimmed(client: &Client, info: &TopicInfo, states: &[TrimState]) -> bool {
    // Compaction removes only messages that a later one has replaced.
    if info.is_compacted() {
        return false;
    }
    let partitions = info.partitions();
    let internals = match &info.admin {
        Ok(admin) => admin.internal_stats(&partitions).await.unwrap_or_default(),
        Err(_) => Vec::new(),
    };
    let is_empty = states.iter().all(|state| *state == TrimState::Empty);
    states.contains(&TrimState::Trimmed)
        || internals.iter().any(|partition| partition.entries_added_counter > partition.number_of_entries)
        || (is_empty && client.schema(&partitions[0]).await.is_ok_and(|schema| schema.is_some()))
}
