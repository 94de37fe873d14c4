//! A topic that has passed its checks, with all that is needed to send to it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};

use crate::delivery::{
    CursorSnapshot, DeliverySettings, LossMonitor, Topic, TopicInfo, TopicRequirements, check_topic,
};
use crate::format::key_difference;
use crate::journal::TopicIdentity;
use crate::pulsar::{BrokerError, Client, MessageTemplate};

/// What one connector instance drains.
const CONNECTOR_EVENTS_PER_SECOND: u64 = 5000;

pub struct Destination {
    pub client: Arc<Client>,
    pub info: TopicInfo,
    pub template: Arc<MessageTemplate>,
    pub settings: DeliverySettings,
    pub requirements: TopicRequirements,
}

impl Destination {
    /// How long one connector instance needs for this many events.
    pub fn connector_time(events: u64) -> Duration {
        Duration::from_secs(events / CONNECTOR_EVENTS_PER_SECOND)
    }

    pub fn requirements_of_events(events: u64, bytes: u64) -> TopicRequirements {
        let time_to_consume = Destination::connector_time(events);
        TopicRequirements {
            bytes,
            time_to_consume,
            may_be_compacted: false,
            flag: "--events-topic-prefix",
            consumer: "the connector",
        }
    }

    pub fn requirements_of_rows(rows: u64, bytes: u64) -> TopicRequirements {
        let of_events = Destination::requirements_of_events(rows, bytes);
        TopicRequirements { may_be_compacted: true, flag: "--data-topic", consumer: "its consumer", ..of_events }
    }

    /// Refuses a topic that nobody would read.
    pub async fn check(&self) -> anyhow::Result<()> {
        check_topic(&self.client, &self.info, &self.settings.send, &self.requirements).await
    }

    /// Refuses an events topic that holds other keys than ours.
    pub async fn check_key_schema(&self) -> anyhow::Result<()> {
        let Destination { client, info, requirements, .. } = self;
        if info.exists == Some(false) {
            return Ok(());
        }
        match client.schema(&info.partitions()[0]).await {
            Ok(stored) => match stored.and_then(|stored| key_difference(&stored, &self.template.schema)) {
                Some(difference) => bail!(
                    "{} holds a different key schema: {difference}. Check {}, or delete the old schema",
                    info.name,
                    requirements.flag
                ),
                None => Ok(()),
            },
            // The broker checks the schema again, in fewer words, when the producer connects.
            Err(error) if BrokerError::is_lasting(&error, false) => Ok(()),
            Err(error) => Err(error).with_context(|| format!("cannot read the schema of {}", info.name)),
        }
    }

    pub async fn open(&self) -> anyhow::Result<Arc<Topic>> {
        let Destination { client, info, template, settings, requirements } = self;
        Topic::open(client.clone(), info.clone(), template.clone(), settings.clone(), requirements.clone())
            .await
            .map(Arc::new)
    }

    pub fn loss_monitor(&self, last: Option<CursorSnapshot>) -> LossMonitor {
        LossMonitor::new(self.settings.clone(), self.requirements.is_retained_by(&self.info), last)
    }

    /// `info` is this destination's own, or a newer one.
    pub fn identity(&self, info: &TopicInfo) -> TopicIdentity {
        TopicIdentity {
            name: info.name.to_string(),
            created: info.created(),
            hosts: self.client.hosts(),
            subscriptions: info.subscription_names(),
            is_lost: false,
        }
    }

    /// Whether the subscription exists on every partition, or is about to be created.
    pub fn will_have_subscription(&self, name: &str) -> bool {
        self.settings.send.create_subscription.as_deref() == Some(name)
            || self.info.stats.iter().all(|stats| stats.durable().any(|(other, _)| other == name))
    }
}
