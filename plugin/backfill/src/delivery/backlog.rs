//! Watches what the subscriptions have yet to consume, counted in messages.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use engine::{Backoff, Locked, Progress};

use super::entry_counts::{EntryCounts, Sent};
use super::topic::Topic;
use crate::pulsar::Position;
use crate::pulsar::admin::Admin;
use crate::pulsar::stats::{InternalStats, Stats, SubscriptionStats};

/// The longest pause between two snapshots while something waits on the backlog.
pub const POLL_PAUSE: Duration = Duration::from_millis(250);
/// How often the backlog is read just to be shown.
const GAUGE_PERIOD: Duration = Duration::from_secs(3);

/// Each partition's stats, with what the broker had acknowledged to us just before they were read.
pub struct BacklogSnapshot {
    pub stats: Vec<Stats>,
    pub counts: Vec<EntryCounts>,
}

impl BacklogSnapshot {
    /// The messages that the slowest subscription has yet to consume, if one entry in `shards` is ours.
    pub fn backlog(&self, shards: u64) -> u64 {
        self.slowest(shards).map_or(0, |(_, messages)| messages)
    }

    /// The name of the subscription with the longest backlog, and that backlog.
    pub fn slowest(&self, shards: u64) -> Option<(&str, u64)> {
        let mut by_name = HashMap::<&str, u64>::new();
        for (stats, counts) in self.stats.iter().zip(&self.counts) {
            for (name, subscription) in stats.durable() {
                *by_name.entry(name).or_default() += counts.messages_in(subscription.msg_backlog.div_ceil(shards));
            }
        }
        by_name.into_iter().max_by_key(|&(name, messages)| (messages, name))
    }

    pub fn acknowledged(&self) -> u64 {
        self.counts.iter().map(|counts| counts.total().messages).sum()
    }

    pub fn subscriptions(&self) -> impl Iterator<Item = (&String, &SubscriptionStats)> {
        self.stats.iter().flat_map(Stats::durable)
    }

    /// Names a subscription for a message about waiting, and says so if nobody reads it.
    pub fn describe(&self, name: &str) -> String {
        format!("the subscription {name}{}", if self.consumers(name) > 0 { "" } else { " (which has no consumers)" })
    }

    /// The most consumers that a subscription has on any partition.
    fn consumers(&self, name: &str) -> u64 {
        let of_name = self.subscriptions().filter(|(other, _)| *other == name);
        of_name.map(|(_, one)| one.consumers.len() as u64).max().unwrap_or(0)
    }
}

pub struct Backlog {
    pub topic: Arc<Topic>,
    /// How many messages the producers have been given.
    pub handed_over: AtomicU64,
    /// What earlier runs sent, which may still be in the backlog.
    by_prior_runs: Sent,
    /// One history for each partition.
    counts: Mutex<Vec<EntryCounts>>,
    progress: Progress,
}

/// A subscription that has not consumed a partition through its end.
#[derive(PartialEq)]
struct Behind {
    subscription: String,
    consumed_through: Option<Position>,
}

impl Backlog {
    pub fn new(topic: Arc<Topic>, by_prior_runs: Sent, progress: Progress) -> Backlog {
        let partitions = topic.info().partitions().len();
        let in_each = |count: u64| count.div_ceil(partitions as u64);
        let share = Sent { entries: in_each(by_prior_runs.entries), messages: in_each(by_prior_runs.messages) };
        let counts = Mutex::new(vec![EntryCounts::after(share); partitions]);
        Backlog { topic, handed_over: AtomicU64::new(0), by_prior_runs, counts, progress }
    }

    pub fn add(&self, partition: usize, sent: Sent) {
        let mut counts = self.counts.locked();
        if counts.len() <= partition {
            counts.resize_with(partition + 1, EntryCounts::default);
        }
        counts[partition].add(sent);
    }

    /// What the broker has acknowledged to this run.
    pub fn acknowledged(&self) -> Sent {
        self.counts.locked().iter().map(EntryCounts::total).fold(Sent::default(), std::ops::Add::add)
    }

    pub fn acknowledged_with_prior_runs(&self) -> Sent {
        self.by_prior_runs + self.acknowledged()
    }

    pub fn in_flight(&self, snapshot: &BacklogSnapshot) -> u64 {
        self.handed_over.load(Relaxed).saturating_sub(snapshot.acknowledged())
    }

    /// `with_age` also asks when each oldest unread message was published, which costs the broker a read.
    pub async fn snapshot(&self, admin: &Admin, with_age: bool) -> anyhow::Result<BacklogSnapshot> {
        let (partitions, settings) = (self.topic.info().partitions(), &self.topic.settings);
        let mut counts = self.counts.locked().clone();
        counts.resize_with(partitions.len(), EntryCounts::default);
        let narrow =
            |stats: Option<Stats>| stats.unwrap_or_default().narrowed_to(settings.send.subscription.as_deref());
        let stats = admin.stats(&partitions, with_age).await?.into_iter().map(narrow).collect();
        let (snapshot, shards) = (BacklogSnapshot { stats, counts }, u64::from(settings.shard.count()));
        self.show(&snapshot, shards);
        Ok(snapshot)
    }

    fn show(&self, snapshot: &BacklogSnapshot, shards: u64) {
        let backlog =
            self.progress.gauge("backlog", "events", "The messages that the slowest subscription has yet to consume.");
        backlog.set(snapshot.backlog(shards) * shards);
        if let Some((name, _)) = snapshot.slowest(shards) {
            backlog.set_note(format!("on {}", snapshot.describe(name)));
            let help = "The consumers of the slowest subscription. With none, its backlog cannot shrink.";
            self.progress.gauge("consumers", "", help).set(snapshot.consumers(name));
        }
    }

    /// Keeps the backlog's gauge up to date, and never returns.
    pub async fn keep_showing(&self) {
        loop {
            tokio::time::sleep(GAUGE_PERIOD).await;
            if let Ok(admin) = &self.topic.info().admin {
                let _ = self.snapshot(admin, false).await;
            }
        }
    }

    /// Waits until every subscription has consumed what the topic holds now. Other producers may keep the backlog
    /// above zero.
    pub async fn wait_until_consumed(&self) -> anyhow::Result<()> {
        let info = self.topic.info();
        let (admin, partitions) = (info.admin.clone()?, info.partitions());
        let (meter, backoff) = (self.progress.meter("consumed", "events"), Backoff::new(self.topic.settings.max_stall));
        let (mut ends, mut total, mut drained, mut was_behind) = (None, 0, 0, Vec::new());
        loop {
            let awaited = match tokio::try_join!(self.snapshot(&admin, false), admin.internal_stats(&partitions)) {
                Ok((snapshot, internals)) => {
                    let ends = ends.get_or_insert_with(|| {
                        total = snapshot.backlog(1).max(self.acknowledged().messages);
                        internals.iter().map(|partition| partition.last_confirmed_entry).collect::<Vec<_>>()
                    });
                    let behind = behind(&snapshot, &internals, ends);
                    let left = if behind.is_empty() { 0 } else { snapshot.backlog(1) };
                    let more = total.saturating_sub(left).saturating_sub(drained);
                    drained += more;
                    meter.add(more);
                    meter.set_share(drained as f64 / total as f64);
                    if more > 0 || behind != was_behind {
                        backoff.progressed();
                    }
                    was_behind = behind;
                    let Some(first) = was_behind.first() else { return Ok(()) };
                    format!("{} to consume the last message", snapshot.describe(&first.subscription))
                }
                Err(error) => format!("Pulsar to show the backlog: {error:#}"),
            };
            backoff.waiting_for(awaited)?;
            tokio::time::sleep(POLL_PAUSE).await;
        }
    }
}

fn behind(snapshot: &BacklogSnapshot, internals: &[InternalStats], ends: &[Position]) -> Vec<Behind> {
    let mut behind = Vec::new();
    for ((stats, internal), end) in snapshot.stats.iter().zip(internals).zip(ends) {
        for (name, _) in stats.durable().filter(|(_, subscription)| subscription.msg_backlog > 0) {
            let consumed_through = internal.cursor(name).map(|cursor| cursor.mark_delete_position);
            if consumed_through < Some(*end) {
                behind.push(Behind { subscription: name.clone(), consumed_through });
            }
        }
    }
    behind
}
