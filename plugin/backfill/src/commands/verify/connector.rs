//! The connector, as its events topic shows it: `verify` waits for its backlog, and sends it repair events.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::Context;
use engine::units::HumanCount;

use super::record::Stage;
use super::subject::Subject;
use super::suspects::Suspects;
use crate::commands::destination::{Destination, TopicRole};
use crate::commands::job::Job;
use crate::commands::topic_metadata::TopicMetadata;
use crate::delivery::{Backlog, BatchingMode, DeliverySettings, Publisher, SendOptions, Sent};
use crate::format::{EventFormat, EventKeyEncoder, Format, repair_value};
use crate::pulsar::Message;

/// The connector acknowledges an event just before it publishes the row.
const PUBLISH_TIME: Duration = Duration::from_secs(1);

pub struct Connector<'a> {
    job: &'a Job,
    subject: &'a Subject,
    events: Destination,
    /// This is false when the events topic itself is checked, or when its backlog cannot be seen.
    is_awaited: bool,
}

impl<'a> Connector<'a> {
    pub async fn new(job: &'a Job, subject: &'a Subject, checks_events: bool) -> anyhow::Result<Connector<'a>> {
        let (given, name) = (&job.config.delivery, job.config.events_topic(&subject.table)?);
        // Repair events are not grouped by their keys' hashes, so only entries of one are always safe.
        let send =
            SendOptions { batching: BatchingMode::Off, create_subscription: None, wait: false, ..given.send.clone() };
        let TopicMetadata { info, answers } = TopicMetadata::read(&subject.client, &name, &send).await?;
        let unseen = match &info.admin {
            _ if info.exists == Some(false) => Some(format!("{name} does not exist; check --events-topic-prefix")),
            admin => admin.as_ref().err().map(ToString::to_string),
        };
        if let Some(reason) = unseen.as_ref().filter(|_| !checks_events) {
            tracing::warn!(
                "cannot see the connector's backlog, so rows that wait in it count as differences: {reason}"
            );
        }
        let events = Destination {
            role: TopicRole::Events,
            table: subject.table.clone(),
            client: subject.client.clone(),
            template: EventFormat::new(subject.table.clone())?.template(),
            settings: DeliverySettings { send, ..given.clone() },
            requirements: Destination::requirements_of_events(0, 0),
            info,
            answers,
        };
        Ok(Connector { job, subject, events, is_awaited: !checks_events && unseen.is_none() })
    }

    /// Waits until the connector has written the rows of all events that its topic holds now.
    pub async fn wait_for_backlog(&self) -> anyhow::Result<()> {
        if !self.is_awaited {
            return Ok(());
        }
        let (topic, info) = (self.events.open().await?, &self.events.info);
        let backlog = Backlog::new(topic, Sent::default(), self.job.context.progress.clone());
        let waiting = backlog.snapshot(&info.admin.clone()?, false).await.map_or(0, |snapshot| snapshot.backlog(1));
        if waiting > 0 {
            tracing::info!("Waiting for the connector's backlog of at least {} on {}", HumanCount(waiting), info.name);
        }
        backlog.wait_until_consumed().await.context(
            "the differences may only be the connector's backlog; start the connector, or name its subscription with \
             --subscription",
        )?;
        tokio::time::sleep(PUBLISH_TIME).await;
        Ok(())
    }

    /// Refuses an events topic that nobody would read, or that is another table's.
    pub async fn check(&self) -> anyhow::Result<()> {
        self.events.check_for_events().await
    }

    /// Sends an event for each difference, and returns their number.
    pub async fn repair(&self, suspects: &Suspects) -> anyhow::Result<u64> {
        let (subject, progress) = (self.subject, &self.job.context.progress);
        let sent = progress.meter("sent", "events");
        let mut publisher = Publisher::start(self.events.open().await?, Sent::default(), sent, progress.clone());
        let (mut batches, mut value, mut count) = (suspects.batches(subject)?, Vec::new(), 0);
        repair_value(fastrand::u64(..), None, &mut value);
        while let Some(batch) = batches.next(|state| state.stage != Stage::Changing).await? {
            let keys = subject.primary_keys(&batch)?;
            let (mut encoder, mut messages) = (EventKeyEncoder::new(&subject.table), Vec::new());
            for key in keys.iter() {
                let event = encoder.encode(key).context("a key on the topic cannot be sent as an event")?;
                Message::append(event.avro, event.route, &value, &[], &mut messages);
            }
            let unacknowledged = Arc::new(AtomicU64::new(keys.len() as u64));
            publisher.send(&Message::all(&messages).collect::<Vec<_>>(), &unacknowledged).await?;
            count += keys.len() as u64;
        }
        publisher.drain().await.map(|()| count)
    }
}
