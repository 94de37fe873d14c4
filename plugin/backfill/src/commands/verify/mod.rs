//! The `verify` command: is every key of the table on the topic?

mod difference;
mod json_key;
mod spill;
mod trimming;

use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::commands::config::{Config, Mode};
use anyhow::{Context as _, bail};
use difference::{Counts, SeenMessage};
use engine::units::{HumanCount, counted};
use engine::{CancellationToken, Context, Failure, Locked, Meter, Shard, files};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use spill::Spill;
use trimming::{TrimState, was_trimmed};

use crate::cassandra::{Lookup, Page, PageSink, RangeQuery, Scan};
use crate::commands::job::Job;
use crate::commands::options::Options;
use crate::delivery::{BatchingMode, TopicInfo, missing_topic};
use crate::export::user_keys;
use crate::format::key as avro;
use crate::pulsar::unbatch::messages_of;
use crate::pulsar::{Client, PartitionReader, TopicName};
use crate::table::{Key, Table};
use crate::token_range::{RangeId, TokenRange};

const PARTITIONS_AT_ONCE: usize = 8;
/// Accepted so that a backfill's command line can be reused, but they have no bearing here.
const ONLY_FOR_SENDING: [&str; 18] = [
    "allow_missing_rows",
    "allow_no_subscription",
    "batching",
    "create_subscription",
    "direct",
    "dry_run",
    "export_only",
    "keys_from",
    "log_dir",
    "max_backlog",
    "max_concurrent_files",
    "message_property",
    "no_export_files",
    "restart",
    "skip_finished",
    "skip_topic_checks",
    "subscription",
    "wait",
];

fn is_only_for_sending(flag: &clap::Arg) -> bool {
    ONLY_FOR_SENDING.contains(&flag.get_id().as_str())
        || flag.get_help_heading() == Some(user_keys::KeyFileOptions::HEADING)
}

#[derive(clap::Args)]
#[command(mut_args = |flag| if is_only_for_sending(&flag) { flag.hide(true) } else { flag })]
pub struct VerifyOptions {
    /// Compare with the events topic, in place of the data topic
    #[arg(long, conflicts_with = "data_topic")]
    events: bool,

    /// Where to write the missing keys [default: missing-keys.csv, beside the table's journal]
    #[arg(long, value_name = "FILE")]
    missing_keys: Option<PathBuf>,

    #[command(flatten)]
    pub backfill: Options,
}

pub async fn verify(options: VerifyOptions, context: Context) -> anyhow::Result<()> {
    if options.backfill.selection.keys_from.is_some() || options.backfill.dry_run {
        return Err(Failure::usage("verify takes neither --keys-from nor --dry-run"));
    }
    let mut config = Config::new(options.backfill.clone(), context.client_conf.as_ref())?;
    config.mode = Mode::Events { writes_export_files: false };
    let job = Job::connect(config, context).await?;
    if job.tables.len() > 1 && options.missing_keys.is_some() {
        return Err(Failure::usage("--missing-keys takes one table"));
    }
    let mut reports = Vec::new();
    job.for_each_table(async |table| {
        let verified =
            job.context.unless_stopped("interrupted", verify_table(&job, &options, table, &mut reports)).await;
        job.context.progress.report("tables", reports.clone());
        verified
    })
    .await
}

async fn verify_table(
    job: &Job,
    options: &VerifyOptions,
    table: Arc<Table>,
    reports: &mut Vec<serde_json::Value>,
) -> anyhow::Result<()> {
    let client = job.client.as_ref().expect("verify connects to Pulsar");
    let topic = if options.events { job.config.events_topic(&table) } else { job.config.data_topic(&table) }?;
    let info = TopicInfo::read(client, &topic, BatchingMode::Off, None).await?;
    if info.exists == Some(false) {
        let flag = if options.events {
            "Check --events-topic-prefix"
        } else {
            "Name the connector's topic with --data-topic, or check the events topic with --events"
        };
        bail!("{} {flag}", missing_topic(client, &topic).await);
    }
    let folder = job.config.folder(&table.keyspace, &table.name);
    files::create_folder(&folder.state())?;

    let new_spill = || Spill::new(&folder.state(), job.config.memory / 4);
    let is_scanned = CancellationToken::new();
    let scan = async {
        let _done = is_scanned.drop_guard_ref();
        read_table(job, &table, new_spill()).await
    };
    let read = read_topic(job, client, &info, &table, new_spill(), &is_scanned);
    let ((rows, unsendable), (sightings, beginnings)) = tokio::try_join!(scan, read)?;

    let path = std::path::absolute(options.missing_keys.clone().unwrap_or(folder.state().join("missing-keys.csv")))?;
    let unwritable = || format!("cannot write {}", path.display());
    let mut missing_file = tempfile::NamedTempFile::new_in(path.parent().context("--missing-keys names no file")?)
        .with_context(unwritable)?;
    missing_file.write_all(&user_keys::header(&table, None)).with_context(unwritable)?;
    let lookup = Lookup::prepare(job.cluster.clone(), table.clone(), job.config.max_stall).await?;
    let mut counts = Counts::default();
    let mut buckets = difference::Buckets::new(rows, sightings, job.config.memory / 2);
    while let Some(found) = tokio::task::block_in_place(|| buckets.next(&mut counts))? {
        // A row that was deleted after we read it is rightly gone from the topic.
        let (still_there, deleted_since) = lookup.split_by_existence(&found.deleted, false).await?;
        counts.rows -= deleted_since.len() as u64;
        let missing = found.never_seen.iter().chain(still_there.iter()).map(|key| (key, None));
        missing_file.write_all(&user_keys::lines(&table, missing)).with_context(unwritable)?;
        counts.missing += (found.never_seen.len() + still_there.len()) as u64;
        tokio::task::yield_now().await;
    }

    let is_trimmed = counts.missing > 0 && was_trimmed(client, &info, &beginnings).await;
    let (rows, [keys, missing]) = (counted(counts.rows, "key"), [counts.topic_keys, counts.missing].map(HumanCount));
    let outcome = if is_trimmed { format!("{missing} cannot be checked") } else { format!("{missing} missing") };
    let console = &job.context.console;
    console.print(format!("{table}: {rows} in the table, {keys} on {topic}, {outcome}"));
    if unsendable > 0 {
        console.print(format!("{table}: {} more keys are of a kind that events cannot hold", HumanCount(unsendable)));
    }
    job.context.progress.meter("missing", "keys").add(if is_trimmed { 0 } else { counts.missing });
    reports.push(json!({
        "table": table.to_string(), "topic": topic.to_string(), "table_keys": counts.rows, "topic_keys": counts.topic_keys,
        "missing": (!is_trimmed).then_some(counts.missing), "unsendable": unsendable, "topic_is_trimmed": is_trimmed,
    }));
    if counts.missing == 0 || is_trimmed {
        // An earlier list must not pass for this one's. A file that the user named is theirs to keep.
        options.missing_keys.as_ref().map_or_else(|| files::remove(&path), |_| Ok(()))?;
    }
    if is_trimmed {
        bail!(
            "{topic} no longer holds its early messages, so it cannot show whether {missing} of the keys arrived. \
             Give the topic retention or a subscription that stays behind, and verify after the next backfill"
        );
    } else if counts.missing > 0 {
        missing_file.persist(&path).with_context(unwritable)?;
        return Err(Failure::incomplete(format!(
            "the topic lacks {missing} of the keys; send them with: backfill --keys-from {}",
            path.display()
        )));
    } else if unsendable > 0 {
        return Err(Failure::incomplete(
            "some keys can never reach the topic; a backfill lists them in its rejects file",
        ));
    }
    Ok(())
}

struct TableKeys {
    table: Arc<Table>,
    /// With the count of keys that events cannot hold, and the tokens that were read.
    spill: Mutex<(Spill, u64, f64)>,
    tokens: f64,
    read: Meter,
}

impl PageSink for TableKeys {
    async fn accept(&self, _: RangeId, page: Page) -> anyhow::Result<()> {
        let mut bytes = Vec::new();
        let hash = |key: Key<'_>| {
            bytes.clear();
            avro::write(&self.table, key, &mut bytes).ok().map(|()| difference::hash(&bytes))
        };
        let hashes: Vec<_> = page.rows.keys.iter().map(hash).collect();
        let (spill, unsendable, tokens) = &mut *self.spill.locked();
        for (key, hash) in page.rows.keys.iter().zip(hashes) {
            match hash {
                Some(hash) => spill.add(hash, key.0)?,
                None => *unsendable += 1,
            }
        }
        *tokens += page.rest.map_or(page.covered.end, |rest| rest.start).abs_diff(page.covered.start) as f64;
        self.read.add(page.rows.keys.len() as u64);
        self.read.set_share(*tokens / self.tokens);
        Ok(())
    }

    fn split(&self, id: RangeId, _: &TokenRange, _: &TokenRange) -> RangeId {
        id
    }
}

/// The table's keys, and how many more there are that events cannot hold.
async fn read_table(job: &Job, table: &Arc<Table>, spill: Spill) -> anyhow::Result<(Spill, u64)> {
    let options = &job.config;
    let query = Arc::new(
        RangeQuery::prepare(job.cluster.clone(), table.clone(), options.selection.condition.as_deref(), None).await?,
    );
    let Some(range) = options.selection.range(table)? else { return Ok((spill, 0)) };
    let ranges = Shard::all(options.cassandra.splits.get()).filter_map(|shard| Some((0, range.part(shard)?))).collect();
    let read = job.context.progress.meter("read", "rows");
    let keys = Arc::new(TableKeys {
        table: table.clone(),
        spill: Mutex::new((spill, 0, 0.0)),
        tokens: range.width() as f64,
        read,
    });
    let scan = Scan { query, rows_per_second: options.rows_per_second, max_stall: options.max_stall };
    if let Some(unreadable) = scan.run(ranges, keys.clone()).await?.first() {
        bail!("cannot read {} of {table}: {}", unreadable.range, unreadable.cause);
    }
    let (spill, unsendable, _) = Arc::into_inner(keys).expect("the scan has ended").spill.into_inner()?;
    Ok((spill, unsendable))
}

async fn read_topic(
    job: &Job,
    client: &Client,
    info: &TopicInfo,
    table: &Table,
    spill: Spill,
    is_scanned: &CancellationToken,
) -> anyhow::Result<(Spill, Vec<TrimState>)> {
    let (spill, meter) = (Mutex::new(spill), job.context.progress.meter("checked", "messages"));
    let read = async |(partition, part): (u32, TopicName)| {
        let (mut avro, mut trim_state) = (Vec::new(), TrimState::Empty);
        let mut take = |metadata: pulsar::proto::MessageMetadata, body| {
            if trim_state == TrimState::Empty {
                trim_state = if metadata.sequence_id > 0 { TrimState::Trimmed } else { TrimState::Whole };
            }
            let (spill, published, mut result, mut count) = (&mut *spill.locked(), metadata.publish_time, Ok(()), 0);
            messages_of(metadata, body, |key, payload| {
                // The connector's three formats: Avro keys; JSON keys; and JSON keys with `{}` for a delete.
                let is_json = json_key::to_avro(table, key, &mut avro).is_some();
                let is_delete = payload.is_empty() || (is_json && payload == b"{}");
                let sighting = SeenMessage { partition, published, is_delete };
                if result.is_ok() {
                    result = spill.add(difference::hash(if is_json { &avro } else { key }), &sighting.to_bytes());
                }
                count += 1;
            })?;
            meter.add(count);
            result
        };
        let (mut reader, is_early) = (PartitionReader::new(part, job.config.max_stall), !is_scanned.is_cancelled());
        if is_early {
            reader.catch_up(client, &mut take).await?;
        }
        // A row that was written during the scan must have its chance to reach the topic.
        is_scanned.cancelled().await;
        reader.catch_up(client, &mut take).await?;
        anyhow::Ok(trim_state)
    };
    let beginnings =
        stream::iter((0..).zip(info.partitions())).map(read).buffer_unordered(PARTITIONS_AT_ONCE).try_collect().await?;
    Ok((spill.into_inner()?, beginnings))
}
