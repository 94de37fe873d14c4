//! A topic that has passed its checks, with all that is needed to send to it.

use std::sync::Arc;

use anyhow::{Context, bail};

use crate::delivery::{
    CursorSnapshot, DeliverySettings, LossMonitor, Topic, TopicInfo, TopicRequirements, check_topic,
};
use crate::format::key_difference;
use crate::journal::TopicIdentity;
use crate::pulsar::{BrokerError, Client, MessageTemplate};

pub struct Destination {
    pub client: Arc<Client>,
    pub info: TopicInfo,
    pub template: Arc<MessageTemplate>,
    pub settings: DeliverySettings,
    pub requirements: TopicRequirements,
}

impl Destination {
    /// Refuses a topic that nobody would read, or that holds other keys than ours.
    pub async fn check(&self) -> anyhow::Result<()> {
        let Destination { client, info, requirements, .. } = self;
        check_topic(client, info, &self.settings.send, requirements).await?;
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
