//! Everything that is learned before the first row is read. Making a plan changes nothing.

use std::sync::Arc;
use std::time::Instant;

use anyhow::ensure;
use engine::files;
use engine::units::{HumanBytes, human_duration};

use super::direct::{self, Direct};
use crate::cassandra::{Estimate, RangeQuery, Replication, RowFilter, read_replication};
use crate::commands::config::{Config, Mode};
use crate::commands::destination::{Destination, TopicRole};
use crate::commands::job::Job;
use crate::commands::topic_metadata::TopicMetadata;
use crate::export::{Compression, Folder};
use crate::format::{EventFormat, Format};
use crate::pulsar::{Client, Message};
use crate::table::Table;
use crate::token_range::TokenRange;

/// The estimate may be this many times too high, so only a disk that is smaller still is refused.
const ESTIMATE_SLACK: u64 = 2;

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
    pub replication: Replication,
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
        let prepare = |filter| RangeQuery::prepare(job.cluster.clone(), table.clone(), filter, values);
        let query_and_estimate = async {
            let query = Arc::new(prepare(selection.row_filter()).await?);
            let estimate = match range.as_ref().filter(|_| selection.keys_from.is_none()) {
                // A condition that few rows meet could make one page take minutes.
                Some(range) if selection.filters_rows() => {
                    Estimate::of(&prepare(RowFilter::default()).await?, range).await?
                }
                Some(range) => Estimate::of(&query, range).await?,
                None => Estimate::default(),
            };
            anyhow::Ok((query, estimate))
        };
        let metadata = async {
            let (Some(client), None) = (&job.client, &data_topic) else { return Ok(data_topic) };
            TopicMetadata::read(client, &config.events_topic(&table)?, &config.delivery.send).await.map(Some)
        };
        let ((query, estimate), metadata, replication) =
            tokio::try_join!(query_and_estimate, metadata, read_replication(&job.cluster, &table.keyspace))?;

        let folder = config.folder(&table.keyspace, &table.name);
        let mut plan = Plan { table, query, range, folder, format, destination: None, direct, estimate, replication };
        plan.destination =
            job.client.clone().zip(metadata).map(|(client, metadata)| plan.destination_of(config, client, metadata));
        Ok(plan)
    }

    fn destination_of(
        &self,
        config: &Config,
        client: Arc<Client>,
        TopicMetadata { info, answers }: TopicMetadata,
    ) -> Destination {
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
        let role = if self.direct.is_some() { TopicRole::Data } else { TopicRole::Events };
        Destination { role, table: self.table.clone(), client, info, answers, template, settings, requirements }
    }

    /// The topics that the run sends to, the events topic first.
    pub fn destinations(&self) -> impl Iterator<Item = &Destination> {
        self.direct.iter().map(|direct| &direct.events).chain(&self.destination)
    }

    pub fn rows_of_job(&self, config: &Config) -> u64 {
        self.estimate.rows.unwrap_or(0).saturating_mul(config.selection.shard.count().into())
    }

    /// How long the rows would take to reach the data topic as events, unless that is not known or is not their way.
    pub fn connector_estimate(&self, config: &Config) -> Option<String> {
        let time = human_duration(Destination::connector_time(self.rows_of_job(config)));
        (self.direct.is_none() && self.estimate.rows.is_some() && !config.selection.filters_rows()).then(|| {
            format!("one connector instance needs about {time} for these rows; --direct writes them to the data topic without it")
        })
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
            && !config.selection.filters_rows()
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
