//! Everything that is learned and checked before the first row is read. Making a plan changes nothing.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use engine::files;
use engine::units::HumanBytes;

use super::destination::Destination;
use crate::cassandra::{Estimate, RangeQuery};
use crate::commands::config::Config;
use crate::commands::job::Job;
use crate::delivery::{TopicInfo, TopicRequirements};
use crate::export::{Compression, Folder};
use crate::format::{EventFormat, Format};
use crate::pulsar::Message;
use crate::table::Table;
use crate::token_range::TokenRange;

/// The estimate may be this many times too high, so only a disk that is smaller still is refused.
const ESTIMATE_SLACK: u64 = 2;
/// What one connector instance drains.
const CONNECTOR_EVENTS_PER_SECOND: u64 = 5000;

pub struct Plan {
    pub table: Arc<Table>,
    pub query: Arc<RangeQuery>,
    /// This is `None` for a shard that has no tokens.
    pub range: Option<TokenRange>,
    pub folder: Folder,
    pub format: Arc<dyn Format>,
    /// This is `None` when nothing is sent.
    pub destination: Option<Destination>,
    pub estimate: Estimate,
}

impl Plan {
    pub async fn make(job: &Job, table: Arc<Table>) -> anyhow::Result<Plan> {
        let (config, selection) = (&job.config, &job.config.selection);
        let (format, range) = (Arc::new(EventFormat::new(table.clone())?), selection.range(&table)?);
        let prepare = |condition| RangeQuery::prepare(job.cluster.clone(), table.clone(), condition, None);
        let query = Arc::new(prepare(selection.condition.as_deref()).await?);
        let estimate = async {
            match range.as_ref().filter(|_| selection.keys_from.is_none()) {
                // A condition that few rows meet could make one page take minutes.
                Some(range) if selection.condition.is_some() => Estimate::of(&prepare(None).await?, range).await,
                Some(range) => Estimate::of(&query, range).await,
                None => Ok(Estimate::default()),
            }
        };
        let info = async {
            let (Some(client), send) = (&job.client, &config.delivery.send) else { return Ok(None) };
            TopicInfo::read(client, &config.events_topic(&table)?, send.batching, send.subscription.as_deref())
                .await
                .map(Some)
        };
        let (estimate, info) = tokio::try_join!(estimate, info)?;

        let destination = job.client.clone().zip(info).map(|(client, info)| Destination {
            requirements: requirements(&*format, &estimate, config),
            template: format.template(),
            settings: config.delivery.clone(),
            client,
            info,
        });
        if let Some(destination) = &destination {
            destination.check().await?;
        }
        Ok(Plan {
            folder: config.folder(&table.keyspace, &table.name),
            table,
            query,
            range,
            format,
            destination,
            estimate,
        })
    }

    /// Says what the operator should know before the run.
    pub fn log_warnings(&self) {
        for check in self.destination.iter().flat_map(|destination| destination.info.skipped_checks()) {
            tracing::warn!("could not check {check}");
        }
        let table = &self.table;
        if !table.has_cdc {
            tracing::warn!(
                "{table} has CDC off, so changes made from now on are not streamed; turn it on first with ALTER TABLE \
                 {table} WITH cdc = true"
            );
        }
        if let Some(name) = table.column_names().find(|name| name.chars().any(char::is_uppercase)) {
            tracing::warn!(
                "the live CDC agent fails on a key column with capitals in its name, such as {name}, so no later change \
                 of {table} is streamed until the column is renamed in lower case. The backfill is not affected"
            );
        }
    }

    /// The size of the export files, before any compression.
    pub fn export_bytes(&self, config: &Config) -> Option<u64> {
        let Estimate { rows, sample, .. } = &self.estimate;
        let sample_bytes = config.export_format.dialect.lines(&self.table, &sample.keys).text.len();
        Some(((*rows)? as f64 * sample_bytes as f64 / sample.len().max(1) as f64) as u64)
    }

    /// Refuses an export that plainly cannot fit. `unread` is the share of the table that is still to be exported, and
    /// `freed` is the size of the files that will be deleted first.
    pub fn check_disk(&self, config: &Config, unread: f64, freed: u64) -> anyhow::Result<()> {
        let is_foreseeable = self.estimate.from_statistics
            && config.selection.condition.is_none()
            && config.export_format.compression == Compression::None
            && config.mode.writes_export_files();
        let Some(whole) = self.export_bytes(config).filter(|_| is_foreseeable) else { return Ok(()) };
        let (needed, free) = ((whole as f64 * unread) as u64, files::free_space(self.folder.root())? + freed);
        ensure!(
            needed / ESTIMATE_SLACK <= free,
            "the export of {} needs about {} of disk space, and {} has {} free; choose another --data-dir, or pass --no-export-files",
            self.table,
            HumanBytes(needed),
            self.folder.root().display(),
            HumanBytes(free)
        );
        Ok(())
    }
}

fn requirements(format: &dyn Format, estimate: &Estimate, config: &Config) -> TopicRequirements {
    let (template, mut sample) = (format.template(), Vec::new());
    format.encode(&estimate.sample, &mut sample);
    let sample_bytes: u64 = Message::all(&sample).map(|message| template.stored_bytes(message)).sum();
    let rows = estimate.rows.unwrap_or(0).saturating_mul(config.selection.shard.count().into());
    TopicRequirements {
        bytes: rows.saturating_mul(sample_bytes / estimate.sample.len().max(1) as u64),
        time_to_consume: Duration::from_secs(rows / CONNECTOR_EVENTS_PER_SECOND),
        flag: "--events-topic-prefix",
        consumer: "the connector",
    }
}
