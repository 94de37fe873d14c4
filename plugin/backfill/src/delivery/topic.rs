//! A topic during a run: what was last learned of it, kept fresh.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Context;
use engine::Locked;

use super::batching;
use super::checks::TopicRequirements;
use super::settings::DeliverySettings;
use super::topic_info::TopicInfo;
use crate::pulsar::admin::{HttpError, each};
use crate::pulsar::entry::{EntryLimits, MAX_BATCH_MESSAGES};
use crate::pulsar::producer::ProducerSettings;
use crate::pulsar::{Client, MessageTemplate};

const REFRESH_PERIOD: Duration = Duration::from_secs(15);
/// How soon to ask again after a question that failed for a transient cause.
const RETRY_PERIOD: Duration = Duration::from_secs(1);
/// The names of our producers begin with this, so that runs which share a topic can count each other.
pub const PRODUCER_PREFIX: &str = "backfill-";

pub struct Topic {
    pub producers: ProducerSettings,
    pub settings: DeliverySettings,
    pub requirements: TopicRequirements,
    info: Mutex<Arc<TopicInfo>>,
    /// The lock is held during a refresh, so that producers which reconnect together share one.
    last_refresh: tokio::sync::Mutex<Refresh>,
}

struct Refresh {
    began: Instant,
    was_whole: bool,
}

impl Topic {
    /// Creates what `--create-subscription` asks for. The topic has passed its checks.
    pub async fn open(
        client: Arc<Client>,
        mut info: TopicInfo,
        template: Arc<MessageTemplate>,
        settings: DeliverySettings,
        requirements: TopicRequirements,
    ) -> anyhow::Result<Topic> {
        let name_prefix = format!("{PRODUCER_PREFIX}{:012x}", fastrand::u64(..1 << 48));
        let producers = ProducerSettings { client, template, name_prefix, max_stall: settings.max_stall };
        let (client, name, send) = (&producers.client, info.name.clone(), &settings.send);
        if let Some(subscription) = &send.create_subscription {
            let created = create_subscription(&producers, &info, subscription).await;
            created.with_context(|| format!("cannot create the subscription {subscription} on {name}"))?;
            info = TopicInfo::read(client, &name, send.batching, send.subscription.as_deref()).await?;
        }
        if info.exists == Some(false) {
            // The broker is about to create the topic, perhaps with partitions.
            info.partition_count = client.partitions(&name).await.with_context(|| format!("cannot create {name}"))?;
        }
        let last_refresh = Refresh { began: Instant::now(), was_whole: !info.limits.has_transient_gap() };
        Ok(Topic {
            info: Mutex::new(Arc::new(info)),
            last_refresh: last_refresh.into(),
            producers,
            settings,
            requirements,
        })
    }

    pub fn info(&self) -> Arc<TopicInfo> {
        self.info.locked().clone()
    }

    pub fn entry_limits(&self) -> EntryLimits {
        let info = self.info.locked();
        EntryLimits {
            batching: info.decision.batching,
            max_messages: MAX_BATCH_MESSAGES,
            max_bytes: info.limits.max_message_bytes.map_or(usize::MAX, |bytes| bytes as usize),
        }
    }

    /// Refreshes the topic's info now and then, and never returns.
    pub async fn keep_fresh(&self) {
        loop {
            let was_whole = self.last_refresh.lock().await.was_whole;
            tokio::time::sleep(if was_whole { REFRESH_PERIOD } else { RETRY_PERIOD }).await;
            self.refresh().await;
        }
    }

    /// Makes the info newer than this call. What cannot be learned now turns batching off, and lifts no limit.
    pub async fn refresh(&self) {
        let asked = Instant::now();
        let mut last_refresh = self.last_refresh.lock().await;
        if last_refresh.began >= asked {
            return;
        }
        let (began, old, send) = (Instant::now(), self.info(), &self.settings.send);
        let read =
            TopicInfo::read(&self.producers.client, &old.name, send.batching, send.subscription.as_deref()).await;
        let was_whole = read.as_ref().is_ok_and(|new| match &new.admin {
            Ok(_) => !new.limits.has_transient_gap(),
            Err(reason) => old.admin.is_err() && !reason.is_transient,
        });
        let mut new = match read {
            Ok(new) if new.admin.is_ok() || old.admin.is_err() => new,
            partial => TopicInfo {
                decision: batching::decide(&self.producers.client, send.batching, &[], None).await,
                partition_count: partial.map_or(0, |new| new.partition_count),
                ..(*old).clone()
            },
        };
        if new.limits.has_transient_gap() && old.admin.is_ok() {
            new.limits = old.limits.clone();
        }
        new.partition_count = new.partition_count.max(old.partition_count);
        if new.partition_count > old.partition_count {
            tracing::info!("{} now has {} partitions", new.name, new.partition_count);
        }
        if new.decision.batching != old.decision.batching {
            tracing::info!("Batching is now: {}", new.decision);
        }
        *self.info.locked() = Arc::new(new);
        *last_refresh = Refresh { began, was_whole };
    }
}

/// Tries the REST API first, because a broker may not let producers create topics or subscriptions.
async fn create_subscription(producers: &ProducerSettings, info: &TopicInfo, name: &str) -> anyhow::Result<()> {
    if let Ok(admin) = &info.admin {
        let partitions = info.partitions();
        let create = async {
            if info.exists == Some(false) {
                admin.create_topic(&info.name).await?;
            }
            each(partitions.len(), |index| admin.create_subscription(&partitions[index], name)).await
        };
        match create.await {
            Err(error) if HttpError::is_denial(&error) => {}
            created => return created.map(drop),
        }
    }
    let partitions = info.name.partitions(producers.client.partitions(&info.name).await?);
    each(partitions.len(), |index| producers.create_subscription(&partitions[index], name)).await.map(drop)
}
