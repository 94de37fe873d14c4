//! Everything that is checked before the first row is read, and what `--dry-run` prints of it.

use std::sync::Arc;

use anyhow::ensure;
use engine::files;
use engine::units::{HumanBytes, HumanCount, counted};

use super::start::Start;
use crate::cassandra::{Estimate, RangeQuery};
use crate::commands::job::Job;
use crate::delivery::{Topic, TopicInfo, TopicRequirements};
use crate::export::{Compression, Folder, user_keys};
use crate::format::{Encoder, schema};
use crate::pulsar::max_stored_bytes;
use crate::table::Table;
use crate::token_range::TokenRange;

const SAMPLE_KEYS: usize = 5;
/// The estimate may be this many times too high, so only a disk that is smaller still is refused.
const ESTIMATE_SLACK: u64 = 2;

pub struct Plan {
    pub table: Arc<Table>,
    pub query: Arc<RangeQuery>,
    /// `None` for a shard that has no tokens.
    pub range: Option<TokenRange>,
    pub folder: Folder,
    /// `None` when only exporting.
    pub survey: Option<TopicInfo>,
    pub estimate: Estimate,
    needs: TopicRequirements,
}

impl Plan {
    pub async fn make(job: &Job, table: Arc<Table>) -> anyhow::Result<Plan> {
        let (options, selection) = (&job.options, &job.options.selection);
        let (schema, range) = (schema::pulsar_schema(&table)?, selection.range(&table)?);
        let prepare = |condition| RangeQuery::prepare(job.cluster.clone(), table.clone(), condition);
        let query = Arc::new(prepare(selection.condition.as_deref()).await?);
        let estimate = async {
            match range.as_ref().filter(|_| selection.keys_from.is_none()) {
                // A condition that few rows meet could make one page take minutes.
                Some(range) if selection.condition.is_some() => Estimate::of(&prepare(None).await?, range).await,
                Some(range) => Estimate::of(&query, range).await,
                None => Ok(Estimate::default()),
            }
        };
        let survey = async {
            let Some(client) = &job.client else { return Ok(None) };
            TopicInfo::take(client, &job.events_topic(&table)?, options.send.batching).await.map(Some)
        };
        let (estimate, survey) = tokio::try_join!(estimate, survey)?;

        let (mut sample, mut encoder) = (Vec::new(), Encoder::new(&table));
        let key_bytes: usize =
            estimate.sample.iter().filter_map(|key| Some(encoder.append(key, &mut sample).ok()?.key().len())).sum();
        let events = estimate.rows.unwrap_or(0).saturating_mul(selection.shard.count().into());
        let needs = TopicRequirements {
            schema,
            events,
            bytes: events.saturating_mul(max_stored_bytes(key_bytes / estimate.sample.len().max(1))),
        };
        if let Some((client, survey)) = job.client.as_ref().zip(survey.as_ref()) {
            survey.check(client, &options.send, &needs).await?;
        }
        Ok(Plan { folder: options.folder(&table.keyspace, &table.name), table, query, range, survey, estimate, needs })
    }

    pub async fn open_topic(&self, job: &Job) -> anyhow::Result<Option<Arc<Topic>>> {
        let Some((client, survey)) = job.client.clone().zip(self.survey.clone()) else { return Ok(None) };
        let topic = Topic::open(client, survey, &job.options.send, self.needs.clone()).await?;
        tracing::info!("Batching: {}", topic.survey().decision);
        Ok(Some(Arc::new(topic)))
    }

    /// Says what the operator should know before the run.
    pub fn tell(&self) {
        if let Some(survey) = self.survey.as_ref().filter(|survey| !survey.skipped_checks.is_empty()) {
            tracing::warn!("could not check {}", survey.skipped_checks.join(", nor "));
        }
        if !self.table.has_cdc {
            tracing::info!("Note: {} has CDC off, so its later changes will not be streamed", self.table);
        }
        if let Some(name) = self.table.column_names().find(|name| name.chars().any(char::is_uppercase)) {
            tracing::warn!(
                "the live CDC agent fails on a key column with capitals in its name, such as {name}; the backfill goes on"
            );
        }
    }

    /// The size of the export files, before any compression.
    fn export_bytes(&self, job: &Job) -> Option<u64> {
        let Estimate { rows, sample, .. } = &self.estimate;
        let sample_bytes = job.options.export.format.dialect.lines(&self.table, sample).text.len();
        Some(((*rows)? as f64 * sample_bytes as f64 / sample.len().max(1) as f64) as u64)
    }

    /// Refuses an export that plainly cannot fit. `unread` is the share of the table that is still to be exported.
    pub fn check_disk(&self, job: &Job, unread: f64, freed: u64) -> anyhow::Result<()> {
        let options = &job.options;
        let is_foreseeable = self.estimate.from_statistics
            && options.selection.condition.is_none()
            && options.export.format.compression == Compression::None
            && !options.export.no_export_files;
        let Some(needed) =
            self.export_bytes(job).filter(|_| is_foreseeable).map(|bytes| (bytes as f64 * unread) as u64)
        else {
            return Ok(());
        };
        let free = files::free_space(self.folder.root())? + freed;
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

    pub async fn dry_run(&self, job: &Job) -> anyhow::Result<()> {
        let (options, table, root) = (&job.options, &self.table, self.folder.root());
        files::check_writable(root)?;
        let given_keys = self.read_user_keys(job, std::io::sink()).await?;
        let identity = self.identity(job, given_keys.as_ref());
        let start = self.decide(job, &identity)?;
        self.tell();

        let columns: Vec<String> =
            table.columns.iter().map(|column| format!("{} {}", column.name, column.kind)).collect();
        let (partition, clustering) = columns.split_at(table.partition_columns);
        let key = std::iter::once(format!("({})", partition.join(", ")))
            .chain(clustering.iter().cloned())
            .collect::<Vec<_>>();
        let rows = match (&given_keys, self.estimate.rows) {
            (Some(file), _) => counted(file.rows, "key"),
            (None, Some(rows)) if options.selection.condition.is_some() => {
                format!("an estimated {} before --where", HumanCount(rows))
            }
            (None, Some(rows)) => format!("an estimated {}", HumanCount(rows)),
            (None, None) => "cannot be estimated".into(),
        };
        let disk = match self.export_bytes(job) {
            _ if options.export.no_export_files => "none, but for the journal".into(),
            Some(bytes) => format!("an estimated {}", HumanBytes(bytes)),
            None => given_keys.as_ref().map_or("cannot be estimated".into(), |file| HumanBytes(file.bytes).to_string()),
        };
        let mut lines = vec![
            ("Table", format!("{table}, in datacenter {} of {}", job.cluster.datacenter, job.cluster.name)),
            ("Key columns", key.join(", ")),
            ("Rows", rows),
            ("Disk", format!("{disk}; {} has {} free", root.display(), HumanBytes(files::free_space(root)?))),
            (
                "Run",
                match start {
                    Start::New { .. } => "a new one".into(),
                    Start::Resume(state) if state.is_done_within(job) => {
                        format!("none, since the one of {:.0} finished", state.started)
                    }
                    Start::Resume(state) => format!(
                        "resumes the one of {:.0}, {:.0}% sent",
                        state.started,
                        (state.shares().1 * 100.0).floor()
                    ),
                    Start::JavaExport { id, .. } => format!("sends the Java tool's export {id}"),
                },
            ),
        ];
        if let Some(survey) = &self.survey {
            let is_new = |name: &&String| survey.subscription_names().is_none_or(|names| !names.contains(name));
            let new =
                options.send.create_subscription.iter().filter(is_new).map(|name| format!("{name} (to be created)"));
            let subscriptions = survey.subscriptions().map(|names| names.into_iter().chain(new).collect::<Vec<_>>());
            let subscriptions =
                subscriptions.map(|names| if names.is_empty() { "none".into() } else { names.join("; ") });
            lines.extend([
                (
                    "Topic",
                    format!("{}{}", survey.name, if survey.exists == Some(false) { " (to be created)" } else { "" }),
                ),
                ("Partitions", if survey.partitions == 0 { "none".into() } else { survey.partitions.to_string() }),
                ("Subscriptions", subscriptions.unwrap_or("cannot be seen".into())),
                ("Batching", survey.decision.to_string()),
            ]);
        }
        let mut sample = self.estimate.sample.clone();
        sample.truncate(if options.selection.condition.is_some() { 0 } else { SAMPLE_KEYS });
        for (index, key) in sample.iter().enumerate() {
            let text = String::from_utf8_lossy(&user_keys::lines(table, [(key, None)])).into_owned();
            // A key is the user's text, and must not steer their terminal.
            let shown = text
                .trim_end_matches('\n')
                .chars()
                .take(200)
                .map(|letter| if letter.is_control() { letter.escape_debug().to_string() } else { letter.into() });
            lines.push((if index == 0 { "Sample keys" } else { "" }, shown.collect()));
        }
        lines.iter().for_each(|(label, text)| job.context.console.print(format!("{label:15}{text}")));
        job.context.console.print("Dry run: every check passed, and nothing was written or sent");
        Ok(())
    }
}
