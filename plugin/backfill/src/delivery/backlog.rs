//! Watches what the subscriptions have yet to consume, counted in events.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use engine::{Backoff, Locked, Progress, Shard};

use super::Topic;
use super::entry_counts::EntryCounts;
use crate::pulsar::admin::{Admin, InternalStats, Stats, Subscription};

/// The longest pause between two looks while something waits on the backlog.
pub const POLL_PAUSE: Duration = Duration::from_millis(250);
/// How often the backlog is read just to be shown.
const GAUGE_PERIOD: Duration = Duration::from_secs(3);

/// Each partition's stats, with what the broker had acknowledged to us just before.
pub struct BacklogSnapshot {
    pub stats: Vec<Stats>,
    pub tallies: Vec<EntryCounts>,
}

impl BacklogSnapshot {
    /// The events that the slowest subscription has yet to consume, if every `shards`th entry is ours.
    pub fn backlog(&self, shards: u64) -> u64 {
        let mut by_name = HashMap::<&str, u64>::new();
        for (stats, tally) in self.stats.iter().zip(&self.tallies) {
            for (name, subscription) in stats.durable() {
                *by_name.entry(name).or_default() += tally.events_in(subscription.msg_backlog.div_ceil(shards));
            }
        }
        by_name.into_values().max().unwrap_or(0)
    }

    pub fn acknowledged(&self) -> u64 {
        self.tallies.iter().map(|tally| tally.totals().1).sum()
    }

    pub fn subscriptions(&self) -> impl Iterator<Item = (&String, &Subscription)> {
        self.stats.iter().flat_map(Stats::durable)
    }
}

/// What earlier runs sent, which may still be in the backlog.
pub struct PriorRunCounts {
    pub events: u64,
    /// This run adds its own.
    pub entries: Arc<AtomicU64>,
}

pub struct Backlog {
    pub all_entries: Arc<AtomicU64>,
    /// PriorRunCounts runs' entries and events in each partition.
    earlier: (u64, u64),
    pub topic: Arc<Topic>,
    tallies: Mutex<Vec<Arc<Mutex<EntryCounts>>>>,
    progress: Progress,
    shards: u64,
    /// How many entries had expired unread when we first looked, and when we last did.
    expired: Mutex<Option<(u64, u64)>>,
}

/// A ledger and an entry in it.
type Position = Option<(i64, i64)>;

impl Backlog {
    pub fn new(topic: Arc<Topic>, progress: Progress, shard: Shard, earlier: PriorRunCounts) -> Backlog {
        let parts = topic.survey().parts().len() as u64;
        Backlog {
            earlier: (earlier.entries.load(Relaxed).div_ceil(parts), earlier.events.div_ceil(parts)),
            all_entries: earlier.entries,
            tallies: Mutex::default(),
            shards: shard.count().into(),
            expired: Mutex::default(),
            topic,
            progress,
        }
    }

    pub fn add_partition(&self) -> Arc<Mutex<EntryCounts>> {
        let tally = Arc::new(Mutex::new(EntryCounts::after(self.earlier)));
        self.tallies.locked().push(tally.clone());
        tally
    }

    /// How many entries a TTL dropped unread while we watched.
    pub fn expired(&self) -> u64 {
        self.expired.locked().map_or(0, |(first, last)| last.saturating_sub(first))
    }

    pub async fn look(&self, admin: &Admin, with_age: bool) -> anyhow::Result<BacklogSnapshot> {
        let parts = self.topic.survey().parts();
        let mut tallies: Vec<EntryCounts> = self.tallies.locked().iter().map(|tally| tally.locked().clone()).collect();
        tallies.resize_with(parts.len(), EntryCounts::default);
        let stats = admin.stats(&parts, with_age).await?.into_iter().map(Option::unwrap_or_default).collect();
        let look = BacklogSnapshot { stats, tallies };
        let expired = look.subscriptions().map(|(_, subscription)| subscription.total_msg_expired).sum();
        self.expired.locked().get_or_insert((expired, expired)).1 = expired;
        self.progress.gauge("backlog", "events").set(look.backlog(self.shards) * self.shards);
        Ok(look)
    }

    /// Keeps the survey and the gauge fresh. Ends only if the topic becomes unfit.
    pub async fn watch(self: Arc<Self>) -> anyhow::Result<()> {
        let show_backlog = async {
            loop {
                tokio::time::sleep(GAUGE_PERIOD).await;
                if let Some(admin) = &self.topic.survey().admin {
                    let _ = self.look(admin, false).await;
                }
            }
        };
        tokio::select! {
            unfit = self.topic.keep_fresh() => unfit.map(drop),
            never = show_backlog => never,
        }
    }

    /// Waits until every subscription has consumed what the topic holds now. Live events may keep its backlog above zero.
    pub async fn wait_until_consumed(&self, max_stall: Duration) -> anyhow::Result<()> {
        let survey = self.topic.survey();
        let (admin, parts) = (survey.admin.as_ref().context("--wait needs Pulsar's REST API")?, survey.parts());
        let (meter, backoff) = (self.progress.meter("consumed", "events"), Backoff::new(max_stall));
        let (mut start, mut drained, mut was_behind) = (None, 0, Vec::new());
        loop {
            let awaited = match tokio::try_join!(self.look(admin, false), admin.internal_stats(&parts)) {
                Ok((look, internals)) => {
                    let ends = || internals.iter().map(|part| position(&part.last_confirmed_entry)).collect::<Vec<_>>();
                    let (ends, total) = start.get_or_insert_with(|| (ends(), look.backlog(1)));
                    let behind = behind(&look, &internals, ends);
                    let left = if behind.is_empty() { 0 } else { look.backlog(1) };
                    let more = total.saturating_sub(left).saturating_sub(drained);
                    drained += more;
                    meter.add(more);
                    meter.set_share(drained as f64 / *total as f64);
                    if more > 0 || behind != was_behind {
                        backoff.progressed();
                    }
                    was_behind = behind;
                    let Some((name, _)) = was_behind.first() else { return Ok(()) };
                    format!("the subscription {name} to consume the last event")
                }
                Err(error) => format!("Pulsar to show the backlog: {error:#}"),
            };
            backoff.waiting_for(awaited)?;
            tokio::time::sleep(POLL_PAUSE).await;
        }
    }
}

/// The subscriptions that have not consumed some partition through its end, and how far they have.
fn behind(look: &BacklogSnapshot, internals: &[InternalStats], ends: &[Position]) -> Vec<(String, Position)> {
    let mut behind = Vec::new();
    for ((stats, internal), end) in look.stats.iter().zip(internals).zip(ends) {
        for (name, _) in stats.durable().filter(|(_, subscription)| subscription.msg_backlog > 0) {
            let cursor =
                internal.cursors.get(&url::form_urlencoded::byte_serialize(name.as_bytes()).collect::<String>());
            let consumed = cursor.and_then(|cursor| position(&cursor.mark_delete_position));
            behind.extend((consumed < *end).then(|| (name.clone(), consumed)));
        }
    }
    behind
}

fn position(text: &str) -> Position {
    let (ledger, entry) = text.split_once(':')?;
    Some((ledger.parse().ok()?, entry.parse().ok()?))
}
