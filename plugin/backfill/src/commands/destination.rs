//! A topic that has passed its checks, with all that is needed to send to it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, bail};

use super::check::Outcome;
use super::topic_metadata::BrokerAnswers;
use crate::delivery::{
    CursorSnapshot, DeliverySettings, LossMonitor, Topic, TopicInfo, TopicRequirements, check_topic,
};
use crate::format::{is_events_schema, key_difference};
use crate::journal::TopicIdentity;
use crate::pulsar::{Client, MessageTemplate, TopicName};
use crate::table::Table;

/// What one connector instance drains.
const CONNECTOR_EVENTS_PER_SECOND: u64 = 5000;
const MAX_SUGGESTIONS: usize = 5;

/// A table's two topics.
#[derive(Clone, Copy, PartialEq)]
pub enum TopicRole {
    Events,
    Data,
}

impl TopicRole {
    pub fn name(self) -> &'static str {
        if self == TopicRole::Events { "events topic" } else { "data topic" }
    }

    fn flags(self) -> &'static str {
        if self == TopicRole::Events { "--events-topic-prefix or --events-topic" } else { "--data-topic" }
    }
}

pub struct Destination {
    pub role: TopicRole,
    pub table: Arc<Table>,
    pub client: Arc<Client>,
    pub info: TopicInfo,
    pub answers: BrokerAnswers,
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
        TopicRequirements { bytes, time_to_consume, may_be_compacted: false, consumer: "the connector" }
    }

    pub fn requirements_of_rows(rows: u64, bytes: u64) -> TopicRequirements {
        let of_events = Destination::requirements_of_events(rows, bytes);
        TopicRequirements { may_be_compacted: true, consumer: "its consumer", ..of_events }
    }

    /// Refuses a topic that nobody would read.
    pub async fn check(&self) -> anyhow::Result<()> {
        let Destination { client, info, settings, requirements, role, table, .. } = self;
        if info.exists == Some(false) && !settings.send.needs_no_subscription() {
            let missing = missing_topic(client, &info.name, table, *role).await;
            bail!(
                "{missing} Check {}, and start {} first or pass --create-subscription NAME",
                role.flags(),
                requirements.consumer
            );
        }
        check_topic(info, &settings.send, requirements)
    }

    /// Fails for an events topic that is the data topic, or that of another table.
    pub fn key_schema_fits(&self) -> Outcome {
        let Destination { info: TopicInfo { name, exists, .. }, table, .. } = self;
        let flags = self.role.flags();
        match &self.answers.schema {
            _ if *exists == Some(false) => Outcome::Passed,
            Err(unanswered) => unanswered.outcome(),
            Ok(None) if name.local == format!("data-{table}") => Outcome::Failed(anyhow!(
                "{name} has the name of the table's data topic, and no schema of events. Check {flags}"
            )),
            Ok(stored) => match stored.as_ref().and_then(|stored| key_difference(stored, &self.template.schema)) {
                Some(difference) => Outcome::Failed(anyhow!(
                    "{name} holds a different key schema: {difference}. Check {flags}; if the table was created anew, \
                     delete the old schema"
                )),
                None => Outcome::Passed,
            },
        }
    }

    /// Makes all checks of an events topic, for a caller that has no plan to list them in.
    pub async fn check_for_events(&self) -> anyhow::Result<()> {
        self.check().await?;
        self.answers.broker_is_found().unless_failed()?;
        self.key_schema_fits().unless_failed()
    }

    pub async fn open(&self) -> anyhow::Result<Arc<Topic>> {
        let Destination { client, info, template, settings, requirements, .. } = self;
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

/// Says that a topic does not exist, and suggests those of its namespace that are of the same table and role.
pub async fn missing_topic(client: &Client, name: &TopicName, table: &Table, role: TopicRole) -> String {
    let (ending, mut fitting) = (table.to_string().to_lowercase(), BTreeSet::new());
    let is_of_table = |other: &TopicName| {
        let local = other.local.to_lowercase();
        local.strip_suffix(&ending).is_some_and(|prefix| !prefix.ends_with(char::is_alphanumeric))
    };
    let mut partitions = client.topics_in(&name.namespace).await.unwrap_or_default();
    partitions.retain(is_of_table);
    partitions.sort_by(|a, b| a.local.cmp(&b.local));
    partitions.dedup();
    for other in partitions.into_iter().take(MAX_SUGGESTIONS) {
        let is_events = match client.schema(&other).await {
            Ok(Some(schema)) => Some(is_events_schema(&schema)),
            _ if other.local.starts_with("events") => Some(true),
            _ => other.local.starts_with("data").then_some(false),
        };
        fitting
            .extend(is_events.is_none_or(|is_events| is_events == (role == TopicRole::Events)).then_some(other.local));
    }
    match fitting.is_empty() {
        true => format!("the topic {name} does not exist."),
        false => format!("the topic {name} does not exist; did you mean {}?", Vec::from_iter(fitting).join(" or ")),
    }
}
