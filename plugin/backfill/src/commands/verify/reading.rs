//! Reads the table and the topic side by side, and keeps a journal from which that resumes.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use engine::files;
use engine::journal::{self, Journal};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::options::VerifyOptions;
use super::runs::{Run, RunWriter, Sorter};
use super::subject::{Skipped, Subject};
use super::table_side::{TableProgress, TableSide};
use super::topic_side::{TopicProgress, TopicSide};
use crate::commands::config::Rerun;
use crate::commands::job::{HOW_TO_RESUME, Job};

const CHECKPOINT_PERIOD: Duration = Duration::from_secs(15);
/// What a check read before a longer pause says too little about the table now.
const MAX_PAUSE: SignedDuration = SignedDuration::from_hours(24);
const TABLE_FILE: &str = "table.runs";
const TOPIC_FILE: &str = "topic.runs";

#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    /// All that decides which records are written. Only a run with the same goes on from here.
    identity: Value,
    started: Timestamp,
    saved: Timestamp,
    table_runs: Vec<Range<u64>>,
    table: TableProgress,
    topic_runs: Vec<Range<u64>>,
    topic: TopicProgress,
}

impl journal::State for Checkpoint {
    const FORMAT: u32 = 1;
}

/// Both sides, read to their ends.
pub struct Reading {
    /// The table's runs come before the topic's.
    pub runs: Vec<Run>,
    pub skipped: Skipped,
    pub topic: TopicProgress,
    /// When the reading began, if an earlier command began it.
    pub resumed_from: Option<Timestamp>,
}

impl Reading {
    pub async fn of(
        job: &Job,
        options: &VerifyOptions,
        subject: &Arc<Subject>,
        journal: &Journal<Checkpoint>,
    ) -> anyhow::Result<Reading> {
        let now = Timestamp::now();
        let start = Checkpoint::to_start_from(job, options, subject)?;
        let resumed_from = Some(start.started).filter(|started| *started < now);
        // The files are about to be cut back, which an older journal must not survive.
        journal.save(&start)?;
        let sorter = |name, runs| {
            RunWriter::resume(&subject.folder.join(name), runs).map(|it| Sorter::new(it, subject.memory / 4))
        };
        let table = Arc::new(TableSide::new(job, subject.clone(), sorter(TABLE_FILE, start.table_runs)?, start.table));
        let topic = TopicSide::new(job, subject, sorter(TOPIC_FILE, start.topic_runs)?, start.topic);
        let save = || {
            let ((table_runs, table), (topic_runs, topic)) = (table.flush()?, topic.flush()?);
            let [table_runs, topic_runs] = [table_runs, topic_runs].map(|runs| {
                runs.first().map_or(Ok(()), |run| run.file.sync_data()).context("cannot write a working file")?;
                anyhow::Ok(runs.into_iter().map(|run| run.bytes).collect())
            });
            let (identity, started) = (start.identity.clone(), start.started);
            journal.save(&Checkpoint {
                identity,
                started,
                saved: Timestamp::now(),
                table_runs: table_runs?,
                table,
                topic_runs: topic_runs?,
                topic,
            })
        };
        let read = async {
            tokio::try_join!(table.scan(job), topic.catch_up())?;
            // A row that was written during the scan has its chance to reach the topic.
            topic.catch_up().await
        };
        let keep_saving = async {
            loop {
                tokio::time::sleep(CHECKPOINT_PERIOD).await;
                tokio::task::block_in_place(save)?;
            }
        };
        let read = tokio::select! {
            read = job.context.unless_stopped(HOW_TO_RESUME, read) => read,
            failed = keep_saving => return failed,
        };
        if let Err(error) = read {
            if let Err(unsaved) = tokio::task::block_in_place(save) {
                tracing::warn!("the latest progress could not be saved: {unsaved:#}");
            }
            return Err(error);
        }
        let ((table_runs, table), (topic_runs, topic)) =
            tokio::task::block_in_place(|| anyhow::Ok((table.flush()?, topic.flush()?)))?;
        Ok(Reading { runs: [table_runs, topic_runs].concat(), skipped: table.skipped, topic, resumed_from })
    }

    /// Removes the journal and the working files, so that the next run reads everything anew.
    pub fn forget(subject: &Subject) -> anyhow::Result<()> {
        ["journal.json", TABLE_FILE, TOPIC_FILE].iter().try_for_each(|name| files::remove(&subject.folder.join(name)))
    }
}

impl Checkpoint {
    fn to_start_from(job: &Job, options: &VerifyOptions, subject: &Subject) -> anyhow::Result<Checkpoint> {
        let Subject { table, topic, comparer, .. } = subject;
        let identity = json!({
            "release": env!("CARGO_PKG_VERSION"),
            "table": table.id,
            "topic": [topic.name.to_string(), format!("{:?}", topic.created()), subject.client.hosts().join(",")],
            "selection": [job.config.selection.describe(), format!("{:?}", options.sample)],
            "keys_only": subject.is_keys_only,
            "format": comparer.as_ref().map(|it| (it.rows.output_format(), xxh3_64(&it.rows.schema().schema_data))),
        });
        let earlier = match job.config.rerun {
            Rerun::Restart => None,
            _ => journal::read::<Checkpoint>(&subject.folder).context("cannot resume; --restart starts over")?,
        };
        let now = Timestamp::now();
        match earlier {
            Some(earlier) if earlier.saved.duration_until(now) > MAX_PAUSE => {
                tracing::info!("Starting over, because the unfinished check of {table} was stopped over a day ago");
            }
            Some(earlier) if earlier.identity == identity => {
                tracing::info!("Resuming the check of {table} that began at {:.0}", earlier.started);
                return Ok(earlier);
            }
            Some(_) => tracing::info!("Starting over, because the unfinished check of {table} was of another kind"),
            None => {}
        }
        let table =
            TableProgress { unread: (0..).zip(subject.scope.ranges.clone()).collect(), skipped: Skipped::default() };
        let (table_runs, topic_runs, topic) = Default::default();
        Ok(Checkpoint { identity, started: now, saved: now, table_runs, table, topic_runs, topic })
    }
}
