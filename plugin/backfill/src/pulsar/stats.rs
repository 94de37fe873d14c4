//! The parts of a partition's `stats` and `internalStats` that we read.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::position::Position;

const COMPACTION: &str = "__compaction";

#[derive(Deserialize, Default, Clone, Debug)]
#[serde(rename_all = "camelCase", default)]
pub struct Stats {
    pub subscriptions: BTreeMap<String, SubscriptionStats>,
    pub publishers: Vec<PublisherStats>,
    pub replication: BTreeMap<String, IgnoredAny>,
    pub backlog_size: u64,
    pub backlog_quota_limit_size: Option<i64>,
    pub backlog_quota_limit_time: Option<i64>,
    topic_creation_time_stamp: Option<i64>,
}

#[derive(Deserialize, Default, Clone, Debug)]
#[serde(rename_all = "camelCase", default)]
pub struct PublisherStats {
    pub producer_name: String,
}

/// The counters start from zero whenever a broker loads the topic.
#[derive(Deserialize, Default, Clone, Debug)]
#[serde(rename_all = "camelCase", default)]
pub struct SubscriptionStats {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub key_shared_mode: Option<String>,
    pub consumers: Vec<IgnoredAny>,
    /// Brokers spell this member one way, the other, or both.
    durable: bool,
    is_durable: bool,
    /// The backlog counts entries, not the messages inside them.
    pub msg_backlog: u64,
    pub msg_out_counter: u64,
    pub filter_rejected_msg_count: u64,
    pub total_msg_expired: u64,
    pub earliest_msg_publish_time_in_backlog: i64,
}

impl Stats {
    /// The subscriptions that keep messages for a reader. Pulsar's own subscription for compaction has no reader.
    pub fn durable(&self) -> impl Iterator<Item = (&String, &SubscriptionStats)> {
        self.subscriptions.iter().filter(|(name, one)| (one.durable || one.is_durable) && *name != COMPACTION)
    }

    /// Whether compaction keeps the last message of each key. Its subscription holds all others until it has run.
    pub fn is_compacted(&self) -> bool {
        self.subscriptions.contains_key(COMPACTION)
    }

    /// Drops every reader's subscription but the named one, if one is named.
    pub fn narrowed_to(mut self, subscription: Option<&str>) -> Stats {
        self.subscriptions.retain(|name, _| name == COMPACTION || subscription.is_none_or(|wanted| wanted == name));
        self
    }

    /// When the partition was created, in milliseconds since 1970. Only newer brokers say.
    pub fn created(&self) -> Option<i64> {
        self.topic_creation_time_stamp.filter(|created| *created > 0)
    }
}

#[derive(Deserialize, Clone, Debug)]
#[serde(rename_all = "camelCase")]
pub struct InternalStats {
    /// This counter starts from zero whenever a broker loads the topic.
    pub entries_added_counter: u64,
    pub number_of_entries: u64,
    pub current_ledger_entries: u64,
    pub last_confirmed_entry: Position,
    pub ledgers: Vec<LedgerStats>,
    state: String,
    cursors: BTreeMap<String, CursorStats>,
    compacted_ledger: Option<CompactedLedger>,
}

#[derive(Deserialize, Clone, Debug)]
#[serde(rename_all = "camelCase")]
pub struct LedgerStats {
    pub ledger_id: i64,
    /// This is zero for the ledger that is still being written.
    pub entries: u64,
}

#[derive(Deserialize, Clone, Debug)]
#[serde(rename_all = "camelCase")]
pub struct CursorStats {
    /// Every entry through this one is acknowledged, expired or skipped.
    pub mark_delete_position: Position,
    /// This counts entries, and starts from minus the backlog whenever a broker loads the topic.
    pub messages_consumed_counter: i64,
    pub number_of_entries_since_first_not_acked_message: u64,
    pub last_ledger_switch_timestamp: Option<String>,
}

#[derive(Deserialize, Clone, Debug)]
struct CompactedLedger {
    /// This is -1 until the topic is first compacted.
    entries: i64,
}

impl InternalStats {
    /// Whether the partition takes no more messages. A broker also terminates one that migrates to another cluster.
    pub fn is_terminated(&self) -> bool {
        self.state == "Terminated"
    }

    /// At most this many entries reach a reader of the compacted topic.
    pub fn entries_with_compacted(&self) -> u64 {
        self.number_of_entries + self.compacted_ledger.as_ref().map_or(0, |ledger| ledger.entries.max(0) as u64)
    }

    pub fn cursor(&self, subscription: &str) -> Option<&CursorStats> {
        self.cursors.get(&url::form_urlencoded::byte_serialize(subscription.as_bytes()).collect::<String>())
    }
}
