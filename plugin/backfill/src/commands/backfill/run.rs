//! Runs one table: reading, sending and checkpoints side by side, and an orderly stop.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use engine::Failure;
use engine::journal::Journal;
use engine::units::HumanCount;
use tokio::task::{JoinSet, spawn_blocking};

use super::input::InputReader;
use super::plan::Plan;
use crate::cassandra::{Lookup, Unreadable};
use crate::commands::job::{HOW_TO_RESUME, Job};
use crate::commands::options::Options;
use crate::delivery::{Batching, Pacing, PriorRunCounts, Publisher, Topic};
use crate::pipeline::intake::{BatchPolicy, Intake};
use crate::pipeline::state::{Origin, Stage, State, TopicIdentity};

/// A kill repeats what was sent since the last checkpoint.
const CHECKPOINT_PERIOD: Duration = Duration::from_millis(500);
/// How long a stop waits for acknowledgements that are on their way.
const DRAIN_TIME: Duration = Duration::from_secs(2);
/// Only slot batches gain from a larger window.
const SMALL_WINDOW: usize = 24 << 20;
/// Under a rate limit, sending never makes up for a wait. So keys are held for at most this share of the run so far.
const LIMITED_HOLD_SHARE: f64 = 0.02;

pub struct Outcome {
    pub state: State,
    /// What was left out, in words.
    pub problems: Vec<String>,
}

pub async fn run(job: &Job, plan: &Plan, journal: Journal<State>, mut state: State) -> anyhow::Result<Outcome> {
    let Job { options, context, .. } = job;
    let topic = context.unless_stopped(HOW_TO_RESUME, plan.open_topic(job)).await?;
    if let Some(now) = topic.as_ref().and_then(|topic| Plan::topic_identity(job, &topic.survey())) {
        let (created, subscriptions) = state.topic.map_or((None, None), |then| (then.created, then.subscriptions));
        let (created, subscriptions) = (now.created.or(created), now.subscriptions.or(subscriptions));
        state.topic = Some(TopicIdentity { created, subscriptions, is_lost: false, ..now });
    }
    let lookup = (state.origin == Origin::UserKeys)
        .then(|| Lookup::prepare(job.cluster.clone(), plan.table.clone(), options.stall.max_stall));
    let earlier = PriorRunCounts { events: state.acknowledged, entries: Arc::new(state.entries.into()) };
    let feed = InputReader {
        lookup: futures::future::OptionFuture::from(lookup).await.transpose()?,
        state: state.clone(),
        folder: plan.folder.clone(),
        query: plan.query.clone(),
        options: options.clone(),
    };
    let sending = topic.as_ref().map(|topic| (gathering(topic, options, Duration::ZERO), earlier.entries.clone()));
    let intake = Intake::new(job, plan, journal, state, sending)?;
    let intake = Arc::new(intake);
    checkpoint(&intake).await?;

    let mut publisher = topic.clone().map(|topic| {
        let pacing = Pacing {
            rows_per_second: options.rows_per_second(),
            shard: options.selection.shard,
            max_stall: options.stall.max_stall,
        };
        Publisher::start(topic, plan.table.partitioner, pacing, earlier, &context.progress)
    });
    let mut reading = JoinSet::from_iter([feed.run(intake.clone())]);
    let work = async {
        let read = async { engine::joined(reading.join_next().await.expect("one task")) };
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
        failed = keep_checkpointing(&intake) => return Err(resumable(failed, options)),
    };
    reading.shutdown().await;
    if let Some(publisher) = &mut publisher {
        let _ = tokio::time::timeout(DRAIN_TIME, publisher.drain()).await;
    }
    if topic.is_some_and(|topic| topic.is_lost()) {
        intake.amend(|state| state.topic.iter_mut().for_each(|topic| topic.is_lost = true));
    }
    let saved = checkpoint(&intake).await;
    let conclude = async {
        let (unreadable, mut state) = (result?, saved?);
        ensure!(state.stage != Stage::Running || !unreadable.is_empty(), "some keys were not acknowledged");
        let mut problems = Vec::from_iter(describe(&unreadable, options));
        let Some(backlog) = publisher.as_ref().map(Publisher::backlog) else { return Ok(Outcome { state, problems }) };
        if options.send.wait {
            let consumed = backlog.wait_until_consumed(options.stall.max_stall);
            context.unless_stopped("interrupted while waiting for the consumers", consumed).await?;
            intake.amend(|state| state.stage = Stage::Finished);
            state = checkpoint(&intake).await?;
        }
        if backlog.expired() > 0 {
            let count = HumanCount(backlog.expired());
            problems.push(format!("the topic's TTL dropped unread entries ({count}); `verify` finds their rows"));
        }
        Ok(Outcome { state, problems })
    };
    conclude.await.map_err(|error| resumable(error, options))
}

fn resumable(error: anyhow::Error, options: &Options) -> anyhow::Error {
    let mut text = format!("{error:#}");
    if !text.contains("--restart") {
        text += &format!("; progress is recorded, and {} resumes from there", options.same_command());
    }
    Failure::with_exit(engine::Exit::of(&Err::<(), _>(error)), text)
}

fn describe(unreadable: &[Unreadable], options: &Options) -> Option<String> {
    let Unreadable { range, cause } = unreadable.first()?;
    for other in &unreadable[1..] {
        tracing::warn!("cannot read {}: {}", other.range, other.cause);
    }
    let others = if unreadable.len() > 1 {
        format!(", nor the {} other ranges named above", unreadable.len() - 1)
    } else {
        String::new()
    };
    Some(format!(
        "cannot read {range}{others}: {cause}. The rest is done; {} resumes with just that",
        options.same_command()
    ))
}

async fn checkpoint(intake: &Arc<Intake>) -> anyhow::Result<State> {
    let intake = intake.clone();
    engine::joined(spawn_blocking(move || intake.checkpoint()).await)
}

async fn keep_checkpointing(intake: &Arc<Intake>) -> anyhow::Error {
    loop {
        tokio::time::sleep(CHECKPOINT_PERIOD).await;
        if let Err(error) = checkpoint(intake).await {
            return error;
        }
    }
}

fn gathering(topic: &Topic, options: &Options, running_for: Duration) -> BatchPolicy {
    let (survey, max_bytes) = (topic.survey(), options.memory.min(SMALL_WINDOW));
    match survey.decision.batching {
        Batching::Off => BatchPolicy { slots: None, hold: Duration::ZERO, max_bytes },
        Batching::Full => BatchPolicy { slots: None, hold: Duration::from_millis(20), max_bytes },
        // Each partition has its own batches, so more partitions need more keys for the same gain.
        Batching::BySlot(slots) => {
            let hold = Duration::from_secs(if survey.partitions > 1 { 15 } else { 5 });
            let hold =
                if options.rows_per_second() > 0.0 { hold.min(running_for.mul_f64(LIMITED_HOLD_SHARE)) } else { hold };
            BatchPolicy { slots: Some(slots), hold, max_bytes: options.memory }
        }
    }
}

async fn send(intake: &Intake, publisher: &mut Publisher, topic: &Topic, options: &Options) -> anyhow::Result<()> {
    let (mut spent, started) = (None, std::time::Instant::now());
    loop {
        let gathering = gathering(topic, options, started.elapsed());
        let Some((flush, unacknowledged)) = publisher.unless_failed(intake.next_flush(gathering, spent)).await? else {
            publisher.drain().await?;
            // The last events, too, must have gone to a topic that keeps them.
            return topic.refresh().await;
        };
        publisher.send(&flush.events(gathering.slots), &unacknowledged).await?;
        spent = Some(flush);
    }
}
