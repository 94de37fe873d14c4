//! Watches a topic's cursors during a run, and reports the first loss.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use engine::{Backoff, Locked};

use super::backlog::Backlog;
use super::checks::check_kept;
use super::cursors::{CursorSnapshot, CursorState, Judge, Loss, PartitionState};
use super::settings::DeliverySettings;
use super::topic_info::TopicInfo;
use crate::pulsar::admin::{Admin, each};
use crate::pulsar::entry::MAX_BATCH_MESSAGES;
use crate::pulsar::{BrokerError, TopicName, stats::Stats};

const CHECK_PERIOD: Duration = Duration::from_secs(2);
/// A topic that is being unloaded can look empty for a moment, and a false alarm would cost a whole new run.
const CONFIRMATION_PAUSE: Duration = Duration::from_secs(1);

pub struct LossMonitor {
    settings: DeliverySettings,
    /// Whether the topic's retention keeps the messages without any subscription.
    is_retained: bool,
    /// The last snapshot that showed no loss.
    last: Mutex<Option<CursorSnapshot>>,
    /// The lock is held through a whole check, so that snapshots are compared in the order in which they were taken.
    baseline: tokio::sync::Mutex<Option<Baseline>>,
}

/// The start of a period in which no counter was reset, for comparing our own count with the subscriptions'.
struct Baseline {
    /// How many messages this run had given to its producers by then.
    handed_over: u64,
    /// Each subscription's count of delivered messages then, with what it still had to deliver of an earlier run's.
    delivered: BTreeMap<String, u64>,
}

impl LossMonitor {
    /// `last` is the snapshot that an earlier run left in the journal.
    pub fn new(settings: DeliverySettings, is_retained: bool, last: Option<CursorSnapshot>) -> LossMonitor {
        LossMonitor { settings, is_retained, last: Mutex::new(last), baseline: Default::default() }
    }

    /// What the journal is to keep. `is_last` says that nothing was sent after the last check began.
    pub fn snapshot(&self, is_last: bool) -> Option<CursorSnapshot> {
        self.last.locked().clone().map(|snapshot| CursorSnapshot { is_last, ..snapshot })
    }

    /// Checks the topic now and then, and returns only with a [`Loss`], or once the topic cannot keep messages.
    pub async fn watch(&self, backlog: Arc<Backlog>) -> anyhow::Error {
        let topic = &backlog.topic;
        let mut partition_count = topic.info().partition_count;
        loop {
            tokio::time::sleep(CHECK_PERIOD).await;
            let info = topic.info();
            match self.check(&info, Some(&backlog), false).await {
                Err(error) if error.is::<Loss>() => return error,
                Err(error) => tracing::debug!("cannot check {} for lost messages now: {error:#}", info.name),
                Ok(()) => {}
            }
            if let Some(error) = self.closed_topic(&info, &backlog).await {
                return error.context(format!("cannot send to {}", info.name));
            }
            // A broker gives new partitions the subscriptions of the old ones, but only a moment later.
            if info.partition_count > partition_count && !self.settings.send.allow_no_subscription {
                partition_count = info.partition_count;
                tokio::time::sleep(CHECK_PERIOD).await;
                topic.refresh().await;
                if let Err(error) = check_kept(&topic.info(), &topic.requirements) {
                    return Loss { subscription: None, description: error.to_string(), is_deletion: true }.into();
                }
            }
        }
    }

    /// A broker may tell the producers of a migrated topic only that it is "temporarily unavailable", for good.
    async fn closed_topic(&self, info: &TopicInfo, backlog: &Backlog) -> Option<anyhow::Error> {
        let is_terminated = self.snapshot(false)?.partitions.iter().flatten().any(|partition| partition.is_terminated);
        let is_sending = backlog.handed_over.load(Relaxed) > backlog.acknowledged().messages;
        let admin = info.admin.as_ref().ok().filter(|_| is_terminated && is_sending)?;
        Some(admin.migration_url().await.map_or_else(BrokerError::terminated, |url| BrokerError::migrated(&url)))
    }

    /// Makes a check that may not be left out, and waits for the REST API if need be.
    pub async fn insist(&self, info: &TopicInfo, backlog: Option<&Backlog>, was_finished: bool) -> anyhow::Result<()> {
        let is_optional = self.settings.send.skip_topic_checks;
        let is_final = |error: &anyhow::Error| is_optional || error.is::<Loss>();
        let awaited = format!("Pulsar to show the subscriptions of {}", info.name);
        let backoff = Backoff::new(self.settings.max_stall);
        match backoff.retry(awaited, is_final, || self.check(info, backlog, was_finished)).await {
            Err(error) if is_optional && !error.is::<Loss>() => Ok(()),
            checked => checked,
        }
    }

    /// Compares the topic with the last snapshot. The error is a [`Loss`] if one is found.
    pub async fn check(&self, info: &TopicInfo, backlog: Option<&Backlog>, was_finished: bool) -> anyhow::Result<()> {
        let (admin, partitions) = (info.admin.as_ref().map_err(Clone::clone)?, info.partitions());
        let judge = Judge {
            partitions: &partitions,
            subscription: self.settings.send.subscription.as_deref(),
            needs_no_subscription: self.is_retained || self.settings.send.allow_no_subscription,
            age_limit: info.limits.age.map(|limit| limit.duration),
            was_finished,
        };
        let mut baseline = self.baseline.lock().await;
        let acknowledged = backlog.map_or(0, |backlog| backlog.acknowledged().messages);
        let mut now = take_snapshot(admin, info).await?;
        let last = self.last.locked().clone().filter(|last| last.topic == now.topic);
        if let Some(last) = &last {
            let mut loss = judge.loss_between(last, &now);
            if loss.as_ref().is_some_and(|loss| loss.is_deletion) {
                tokio::time::sleep(CONFIRMATION_PAUSE).await;
                now = take_snapshot(admin, info).await?;
                loss = judge.loss_between(last, &now);
            }
            loss.map_or(Ok(()), Err)?;
            now = now.following(last);
        }
        let last = last.filter(|last| now.counts_on_from(last));
        baseline.take_if(|_| last.is_none());
        let baseline = baseline.get_or_insert_with(|| {
            let handed_over = backlog.map_or(0, |backlog| backlog.handed_over.load(Relaxed));
            Baseline::new(handed_over, &now, last.as_ref(), was_finished)
        });
        now.deliveries_due = baseline.check(acknowledged, &now, &judge)?;
        *self.last.locked() = Some(now);
        Ok(())
    }
}

impl Baseline {
    /// `earlier` is an earlier run's last snapshot, if the counters have run on since.
    fn new(handed_over: u64, now: &CursorSnapshot, earlier: Option<&CursorSnapshot>, was_finished: bool) -> Baseline {
        let mut delivered = sum_by_subscription(now, |cursor| cursor.min_delivered);
        if let Some(earlier) = earlier {
            let backlogs = sum_by_subscription(earlier, |cursor| cursor.backlog);
            let mut due = earlier.deliveries_due.clone();
            due.retain(|name, _| !was_finished || backlogs.get(name) > Some(&0));
            delivered.extend(due);
        }
        Baseline { handed_over, delivered }
    }

    /// Each message that we sent since the baseline must have been delivered, or fit in the backlog. This finds a
    /// skip of a few large batches, which the count of entries cannot tell from a consumer's progress. Returns the
    /// deliveries that are due.
    fn check(
        &mut self,
        acknowledged: u64,
        now: &CursorSnapshot,
        judge: &Judge<'_>,
    ) -> Result<BTreeMap<String, u64>, Loss> {
        let room = sum_by_subscription(now, |cursor| cursor.max_delivered + cursor.backlog * MAX_BATCH_MESSAGES as u64);
        self.delivered.retain(|name, _| now.has_subscription(name) && judge.subscription.is_none_or(|one| one == name));
        let sent = acknowledged.saturating_sub(self.handed_over);
        let due: BTreeMap<_, _> = self.delivered.iter().map(|(name, before)| (name.clone(), before + sent)).collect();
        match due.iter().find(|(name, due)| **due > room[*name]) {
            None => Ok(due),
            Some((name, _)) => Err(Loss {
                subscription: Some(name.clone()),
                description: format!(
                    "the subscription {name} of {} passed over messages that no consumer got",
                    now.topic
                ),
                is_deletion: false,
            }),
        }
    }
}

fn sum_by_subscription(snapshot: &CursorSnapshot, count: impl Fn(&CursorState) -> u64) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    for (name, cursor) in snapshot.partitions.iter().flatten().flat_map(|partition| &partition.cursors) {
        *sums.entry(name.clone()).or_default() += count(cursor);
    }
    sums
}

async fn take_snapshot(admin: &Admin, info: &TopicInfo) -> anyhow::Result<CursorSnapshot> {
    let (taken, names) = (jiff::Timestamp::now().as_millisecond(), info.partitions());
    let partitions = each(names.len(), |index| read_partition(admin, &names[index], info.limits.age.is_some())).await?;
    Ok(CursorSnapshot {
        topic: info.name.to_string(),
        taken,
        is_last: false,
        partitions,
        deliveries_due: BTreeMap::new(),
    })
}

async fn read_partition(
    admin: &Admin,
    partition: &TopicName,
    with_age: bool,
) -> anyhow::Result<Option<PartitionState>> {
    let stats = async |with_age| -> anyhow::Result<Option<Stats>> {
        Ok(admin.stats(std::slice::from_ref(partition), with_age).await?.remove(0))
    };
    let Some(before) = stats(with_age).await? else { return Ok(None) };
    let internal = admin.internal_stats_of(partition).await?;
    let state = stats(false).await?.and_then(|after| PartitionState::new(&before, &internal, &after));
    state.map(Some).context("the subscriptions changed while they were read")
}
