//! Everything that is learned and checked before the first row is read. Making a plan changes nothing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use anyhow::ensure;
use engine::files;
use engine::units::{HumanBytes, human_duration};

use super::direct::{self, Direct};
use crate::cassandra::{Estimate, RangeQuery};
use crate::commands::config::{Config, Mode};
use crate::commands::destination::Destination;
use crate::commands::job::Job;
use crate::delivery::TopicInfo;
use crate::export::{Compression, Folder};
use crate::format::{EventFormat, Format};
use crate::pulsar::{Client, Message};
use crate::table::Table;
use crate::token_range::TokenRange;

/// The estimate may be this many times too high, so only a disk that is smaller still is refused.
const ESTIMATE_SLACK: u64 = 2;
/// From this many rows on, a run of events says how long the connector will need.
const LARGE_TABLE_ROWS: u64 = 1_000_000;

pub struct Plan {
    pub table: Arc<Table>,
    pub query: Arc<RangeQuery>,
    /// This is `None` for a shard that has no tokens.
    pub range: Option<TokenRange>,
    pub folder: Folder,
    pub format: Arc<dyn Format>,
    /// This is `None` when nothing is sent.
    pub destination: Option<Destination>,
    pub direct: Option<Direct>,
    pub estimate: Estimate,
}

impl Plan {
    pub async fn make(job: &Job, table: Arc<Table>) -> anyhow::Result<Plan> {
        let (config, selection) = (&job.config, &job.config.selection);
        let range = selection.range(&table)?;
        let (direct, data_topic) = match job.client.as_ref().filter(|_| config.mode == Mode::Direct) {
            Some(client) => Some(Box::pin(Direct::plan(job, client, &table)).await?).unzip(),
            None => (None, None),
        };
        let format: Arc<dyn Format> = match &direct {
            Some(direct) => direct.format.clone(),
            None => Arc::new(EventFormat::new(table.clone())?),
        };
        let values = direct.as_ref().map(|direct| direct.format.rows.value_columns());
        let prepare = |condition| RangeQuery::prepare(job.cluster.clone(), table.clone(), condition, values);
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
            let (Some(client), None) = (&job.client, &data_topic) else { return Ok(data_topic) };
            let send = &config.delivery.send;
            TopicInfo::read(client, &config.events_topic(&table)?, send.batching, send.subscription.as_deref())
                .await
                .map(Some)
        };
        let (estimate, info) = tokio::try_join!(estimate, info)?;

        let folder = config.folder(&table.keyspace, &table.name);
        let mut plan = Plan { table, query, range, folder, format, destination: None, direct, estimate };
        if let Some((client, info)) = job.client.clone().zip(info) {
            plan.destination = Some(plan.checked_destination(config, client, info).await?);
        }
        Ok(plan)
    }

    async fn checked_destination(
        &self,
        config: &Config,
        client: Arc<Client>,
        info: TopicInfo,
    ) -> anyhow::Result<Destination> {
        let (template, mut sample) = (self.format.template(), Vec::new());
        self.format.encode(&self.estimate.sample, Instant::now(), &mut sample);
        let sample_bytes: u64 = Message::all(&sample).map(|message| template.stored_bytes(message)).sum();
        let rows = self.rows_of_job(config);
        let bytes = rows.saturating_mul(sample_bytes / self.estimate.sample.keys.len().max(1) as u64);
        let (mut settings, mut requirements) =
            (config.delivery.clone(), Destination::requirements_of_events(rows, bytes));
        if self.direct.is_some() {
            requirements = Destination::requirements_of_rows(rows, bytes);
            settings = direct::settings_for(&info, settings, &requirements);
        }
        let destination = Destination { client, info, template, settings, requirements };
        destination.check().await?;
        if self.direct.is_none() {
            destination.check_key_schema().await?;
        }
        Ok(destination)
    }

    fn rows_of_job(&self, config: &Config) -> u64 {
        self.estimate.rows.unwrap_or(0).saturating_mul(config.selection.shard.count().into())
    }

    /// How long the rows would take to reach the data topic as events, unless that is not known or is not their way.
    pub fn connector_estimate(&self, config: &Config) -> Option<String> {
        let time = human_duration(Destination::connector_time(self.rows_of_job(config)));
        (self.direct.is_none() && self.estimate.rows.is_some() && config.selection.condition.is_none()).then(|| {
            format!("one connector instance needs about {time} for these rows; --direct writes them to the data topic without it")
        })
    }

    /// The checks of either topic that could not be made.
    pub fn skipped_checks(&self) -> BTreeSet<String> {
        let destinations = self.destination.iter().chain(self.direct.iter().map(|direct| &direct.events));
        destinations.flat_map(|destination| destination.info.skipped_checks()).collect()
    }

    /// Says what the operator should know before the run.
    pub fn log_warnings(&self, config: &Config) {
        if let Some(estimate) = self
            .connector_estimate(config)
            .filter(|_| self.rows_of_job(config) >= LARGE_TABLE_ROWS && !config.is_dry_run)
        {
            tracing::info!("Note: {estimate}");
        }
        for limit in self.direct.iter().flat_map(|direct| direct.format.rows.connector_limits()) {
            tracing::warn!("{limit}");
        }
        for check in self.skipped_checks() {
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
