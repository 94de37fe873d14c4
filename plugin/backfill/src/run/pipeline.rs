//! Runs one table: reading, sending and checkpoints side by side, and an orderly stop.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use engine::journal::Journal;
use engine::units::HumanCount;
use engine::{Failure, RateLimit};
use tokio::task::{JoinSet, spawn_blocking};

use super::feed::Feed;
use super::intake::{Gathering, Intake};
use super::plan::Plan;
use super::state::{Origin, Stage, State};
use crate::job::Job;
use crate::options::Options;
use crate::sink::{Batching, Publisher, Topic};
use crate::source::{Lookup, Unreadable};

/// A kill repeats what was sent since the last checkpoint.
const CHECKPOINT_PERIOD: Duration = Duration::from_millis(500);
/// How long a stop waits for acknowledgements that are on their way.
const DRAIN_TIME: Duration = Duration::from_secs(2);
/// Only slot batches gain from a larger window.
const SMALL_WINDOW: usize = 24 << 20;
/// Up to this rate limit one key an entry keeps up, and keys are not held back.
const UNBATCHED_ROWS_A_SECOND: f64 = 100_000.0;

pub struct Outcome {
    pub state: State,
    /// What was left out, in words.
    pub problems: Vec<String>,
}

pub async fn run(job: &Job, plan: &Plan, journal: Journal<State>, mut state: State) -> anyhow::Result<Outcome> {
    let Job { options, context, .. } = job;
    let topic = crate::job::unless_stopped(context, plan.open_topic(job)).await?;
    if let Some((topic, identity)) = topic.as_ref().zip(state.topic.as_mut()) {
        identity.created = identity.created.or(topic.survey().created());
    }
    let looks_up = state.origin == Origin::UserKeys && !options.selection.allow_missing_rows;
    let lookup = looks_up.then(|| Lookup::prepare(job.cluster.clone(), plan.table.clone(), options.max_stall));
    let feed = Feed {
        lookup: futures::future::OptionFuture::from(lookup).await.transpose()?,
        state: state.clone(),
        folder: plan.folder.clone(),
        query: plan.query.clone(),
        options: options.clone(),
    };
    let (writes_files, first_gathering) =
        (!options.export.no_export_files, topic.as_ref().map(|topic| gathering(topic, options)));
    let intake = Intake::new(
        plan.table.clone(),
        plan.folder.clone(),
        (journal, state),
        writes_files,
        first_gathering,
        &context.progress,
    )?;
    let intake = Arc::new(intake);
    checkpoint(&intake).await?;

    let mut publisher = topic.clone().map(|topic| {
        let rate = RateLimit::per_second(options.rows_a_second());
        Publisher::start(
            topic,
            plan.table.partitioner,
            rate,
            options.selection.shard,
            options.max_stall,
            &context.progress,
        )
    });
    let mut reading = JoinSet::from_iter([feed.run(intake.clone())]);
    let work = async {
        let read = async { crate::rethrow(reading.join_next().await.expect("one task")) };
        let send = async {
            match publisher.as_mut().zip(topic.as_deref()) {
                Some((publisher, topic)) => send(&intake, publisher, topic, options).await,
                None => Ok(()),
            }
        };
        tokio::try_join!(read, send).map(|(unreadable, ())| unreadable)
    };
    let result = tokio::select! {
        done = work => done,
        () = context.stop.cancelled() => Err(Failure::interrupted("interrupted")),
        // A sync that failed once cannot be trusted again, so there is no last checkpoint after this.
        failed = keep_checkpointing(&intake) => return Err(resumable(failed)),
    };
    reading.shutdown().await;
    if let Some(publisher) = &mut publisher {
        let _ = tokio::time::timeout(DRAIN_TIME, publisher.drain()).await;
    }
    let saved = checkpoint(&intake).await;
    let (unreadable, state) = result.and_then(|unreadable| Ok((unreadable, saved?))).map_err(resumable)?;
    ensure!(
        state.stage != Stage::Running || !unreadable.is_empty(),
        resumable(anyhow!("some keys were not acknowledged"))
    );

    let mut problems = Vec::from_iter(describe(&unreadable));
    if let Some(backlog) = publisher.as_ref().map(Publisher::backlog) {
        if options.send.wait {
            let waited = context.stop.run_until_cancelled(backlog.wait_until_consumed(options.max_stall)).await;
            waited.ok_or_else(|| {
                Failure::interrupted("interrupted while waiting for the consumers; every key was sent")
            })??;
        }
        problems.extend((backlog.expired() > 0).then(|| {
            format!(
                "{} entries expired unread under the topic's TTL; `verify` finds their rows",
                HumanCount(backlog.expired())
            )
        }));
    }
    Ok(Outcome { state, problems })
}

fn resumable(error: anyhow::Error) -> anyhow::Error {
    let text = format!("{error:#}");
    let advice =
        if text.contains("--restart") { "" } else { "; progress is recorded, and the same command resumes from there" };
    Failure::with_exit(engine::Exit::of(&Err::<(), _>(error)), format!("{text}{advice}"))
}

fn describe(unreadable: &[Unreadable]) -> Option<String> {
    let Unreadable { span, cause } = unreadable.first()?;
    for other in &unreadable[1..] {
        tracing::warn!("cannot read {}: {}", other.span, other.cause);
    }
    let others = if unreadable.len() > 1 {
        format!(", nor the {} other ranges named above", unreadable.len() - 1)
    } else {
        String::new()
    };
    Some(format!("cannot read {span}{others}: {cause}. The rest is done; the same command resumes with just that"))
}

async fn checkpoint(intake: &Arc<Intake>) -> anyhow::Result<State> {
    let intake = intake.clone();
    crate::rethrow(spawn_blocking(move || intake.checkpoint()).await)
}

async fn keep_checkpointing(intake: &Arc<Intake>) -> anyhow::Error {
    loop {
        tokio::time::sleep(CHECKPOINT_PERIOD).await;
        if let Err(error) = checkpoint(intake).await {
            return error;
        }
    }
}

fn gathering(topic: &Topic, options: &Options) -> Gathering {
    let (survey, most_bytes) = (topic.survey(), options.memory.min(SMALL_WINDOW));
    let is_slow = options.rows_a_second() > 0.0 && options.rows_a_second() <= UNBATCHED_ROWS_A_SECOND;
    match survey.decision.batching {
        Batching::Off => Gathering { slots: None, hold: Duration::ZERO, most_bytes },
        Batching::Full => Gathering { slots: None, hold: Duration::from_millis(20), most_bytes },
        Batching::BySlot(slots) if is_slow => Gathering { slots: Some(slots), hold: Duration::ZERO, most_bytes },
        // Each partition has its own batches, so more partitions need more keys for the same gain.
        Batching::BySlot(slots) => {
            let hold = Duration::from_secs(if survey.partitions > 1 { 15 } else { 5 });
            Gathering { slots: Some(slots), hold, most_bytes: options.memory }
        }
    }
}

async fn send(intake: &Intake, publisher: &mut Publisher, topic: &Topic, options: &Options) -> anyhow::Result<()> {
    let mut spent = None;
    loop {
        let gathering = gathering(topic, options);
        let Some((flush, unacknowledged)) = publisher.unless_failed(intake.next_flush(gathering, spent)).await? else {
            return publisher.drain().await;
        };
        publisher.send(&flush.events(gathering.slots), &unacknowledged).await?;
        spent = Some(flush);
    }
}
