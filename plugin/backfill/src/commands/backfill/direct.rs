//! The part of the plan that is particular to `--direct`: the data topic, its format, and the events topic beside it.

use std::sync::Arc;

use anyhow::Context;
use engine::journal::Journal;

use super::repairs::{events_publisher, settle_doubts};
use crate::commands::destination::{Destination, TopicRole};
use crate::commands::job::Job;
use crate::commands::topic_metadata::TopicMetadata;
use crate::delivery::{DeliverySettings, SendOptions, TopicInfo, TopicRequirements};
use crate::format::{DirectFormat, EventFormat, Format, RowFormat};
use crate::journal::State;
use crate::live::DoubtLog;
use crate::pulsar::{Client, DEFAULT_MAX_MESSAGE_SIZE, TopicName};
use crate::table::Table;

pub struct Direct {
    pub format: Arc<DirectFormat>,
    /// Repair events go here, and the live events are read from here.
    pub events: Destination,
}

impl Direct {
    /// Also returns what is known of the data topic.
    pub async fn plan(job: &Job, client: &Arc<Client>, table: &Arc<Table>) -> anyhow::Result<(Direct, TopicMetadata)> {
        let (config, send) = (&job.config, &job.config.delivery.send);
        let (name, events_topic) = (config.data_topic(table)?, config.events_topic(table)?);
        let (metadata, events, max_message_size) = tokio::try_join!(
            TopicMetadata::read(client, &name, send),
            events_destination(job, client, table, events_topic),
            async { Ok(client.max_message_size(&name).await) }
        )?;
        let TopicMetadata { info, answers } = &metadata;
        let stored = if info.exists == Some(false) { None } else { answers.schema.clone()? };
        // If the topic's broker cannot be found, the checks will say why.
        let max_message_size = if answers.lookup.is_ok() { max_message_size? } else { DEFAULT_MAX_MESSAGE_SIZE as u64 };
        let rows = RowFormat::resolve(
            table.clone(),
            table.value_columns.clone(),
            stored.as_ref(),
            config.rows.output_format,
            config.rows.columns.as_deref(),
        );
        let rows = rows.with_context(|| format!("cannot write rows to {name}"))?;
        let max_bytes = info.limits.max_message_bytes.unwrap_or(u64::MAX).min(max_message_size);
        let format = Arc::new(DirectFormat::new(table.clone(), rows, config.rows.message_property.clone(), max_bytes));
        Ok((Direct { format, events }, metadata))
    }
}

/// `--create-subscription` has two topics to choose from, and goes to each that nothing keeps.
pub fn settings_for(
    info: &TopicInfo,
    mut settings: DeliverySettings,
    requirements: &TopicRequirements,
) -> DeliverySettings {
    if info.admin.is_ok() && requirements.is_kept_by(info) {
        settings.send.create_subscription = None;
    }
    settings
}

/// The flags about the backlog and the rate are for the rows, so only the topic's own limits hold repair events back.
async fn events_destination(
    job: &Job,
    client: &Arc<Client>,
    table: &Arc<Table>,
    name: TopicName,
) -> anyhow::Result<Destination> {
    let given = &job.config.delivery;
    let subscription = job.config.connector_subscription.clone();
    // The subscription to create here is the connector's, if its name is known.
    let create_subscription = given.send.create_subscription.clone().map(|name| subscription.clone().unwrap_or(name));
    let send = SendOptions { subscription, create_subscription, max_backlog: None, wait: false, ..given.send.clone() };
    let TopicMetadata { info, answers } = TopicMetadata::read(client, &name, &send).await?;
    let requirements = Destination::requirements_of_events(0, 0);
    Ok(Destination {
        role: TopicRole::Events,
        table: table.clone(),
        settings: settings_for(
            &info,
            DeliverySettings { send, messages_per_second: 0.0, ..given.clone() },
            &requirements,
        ),
        template: EventFormat::new(table.clone())?.template(),
        client: client.clone(),
        info,
        answers,
        requirements,
    })
}

/// Sends an event for each row that a killed run left in doubt. This comes before all else, so that neither a refusal
/// nor `--restart` leaves those rows stale. `is_locked` says that the caller holds the lock of the table's journal.
pub async fn settle_earlier_run(job: &Job, table: &Arc<Table>, is_locked: bool) -> anyhow::Result<()> {
    let folder = job.config.folder(&table.keyspace, &table.name).state();
    let mut log = DoubtLog::at(&folder);
    let (Some(client), Some(owner)) = (&job.client, log.owner()?) else { return Ok(()) };
    let _lock = (!is_locked).then(|| Journal::<State>::lock(&folder)).transpose()?;
    if !log.has_doubts() {
        return Ok(());
    }
    if owner.table_id != table.id {
        tracing::warn!("the rows that an earlier run left in doubt belong to a {table} that has been dropped since");
        return log.remove();
    }
    let settle = async {
        let events = events_destination(job, client, table, TopicName::parse(&owner.events_topic)?).await?;
        events.check_for_events().await?;
        let topic = events.open().await?;
        settle_doubts(&mut log, &mut events_publisher(topic), &job.context.progress).await
    };
    settle.await.context("cannot send events for the rows that an earlier run left in doubt")
}
