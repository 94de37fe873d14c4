//! A pass over a table's pending inputs: reading, sending and checkpoints side by side, and an orderly end.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use engine::journal::Journal;
use engine::{Backoff, Failure, Progress};
use futures::future::OptionFuture;
use tokio::task::{JoinSet, spawn_blocking};

use super::input::InputReader;
use super::plan::Plan;
use super::sender::{Sender, Topics};
use super::watcher::Watcher;
use crate::cassandra::Unreadable;
use crate::commands::activity::Activity;
use crate::commands::job::{HOW_TO_RESUME, Job};
use crate::delivery::Loss;
use crate::export::Folder;
use crate::journal::{Stage, State};
use crate::live::{DoubtLog, FollowerBroke};
use crate::pipeline::{Outputs, Pipeline};

/// A kill repeats what was sent since the last checkpoint.
const CHECKPOINT_PERIOD: Duration = Duration::from_millis(500);

pub struct Outcome {
    pub state: State,
    pub unreadable: Vec<Unreadable>,
}

/// How a pass ended, for its last checkpoint.
#[derive(Clone, Default)]
struct Ending {
    is_complete: bool,
    /// Whether the cursors were seen after the last acknowledgement.
    has_last_snapshot: bool,
    loss: Option<Loss>,
}

struct Checkpoints {
    pipeline: Arc<Pipeline>,
    watcher: Option<Arc<Watcher>>,
    progress: Progress,
    folder: Folder,
}

/// An error that holds a [`Loss`] has been recorded in the journal.
pub async fn run(job: &Job, plan: &Plan, journal: &Arc<Journal<State>>, mut state: State) -> anyhow::Result<Outcome> {
    let open = plan.destination.as_ref().map(|destination| Topics::open(job, plan, destination, &mut state));
    let topics =
        job.context.unless_stopped(HOW_TO_RESUME, async { OptionFuture::from(open).await.transpose() }).await?;
    let (backoff, log) = (Backoff::new(job.config.max_stall), DoubtLog::at(&plan.folder.state()));
    loop {
        let sender = plan
            .destination
            .as_ref()
            .zip(topics.as_ref())
            .map(|(destination, topics)| Sender::new(job, plan, destination, topics, &state));
        let acknowledged_before = state.acknowledged;
        match Box::pin(pass(job, plan, journal, sender, &mut state)).await {
            // The rows that were read before the break cannot be vouched for, so the next pass reads them again.
            Err(error) if error.is::<FollowerBroke>() => {
                tracing::info!("Reading the rows that were not sent yet again, because {error:#}");
                if state.acknowledged > acknowledged_before {
                    backoff.progressed();
                }
                backoff.sleep("the events topic to stay readable").await?;
            }
            Err(error) if error.is::<Loss>() => return log.doubt_repairs().and(Err(error)),
            Err(error) => return Err(error),
            Ok(unreadable) => {
                // The keys of repair events are kept while those events could still be lost.
                if plan.direct.is_some() {
                    let is_consumed = state.event_cursors.as_ref().is_some_and(|cursors| !cursors.has_backlog());
                    if is_consumed { log.remove() } else { log.forget_left() }?;
                }
                return Ok(Outcome { state, unreadable });
            }
        }
    }
}

/// Leaves in `state` what its last checkpoint saved, and returns the ranges that could not be read.
async fn pass(
    job: &Job,
    plan: &Plan,
    journal: &Arc<Journal<State>>,
    mut sender: Option<Sender>,
    state: &mut State,
) -> anyhow::Result<Vec<Unreadable>> {
    let Job { config, context, .. } = job;
    let outputs = Outputs {
        writes_export_files: config.mode.writes_export_files(),
        batch_policy: sender.as_ref().map(Sender::batch_policy),
    };
    let (table, format, folder) = (plan.table.clone(), plan.format.clone(), plan.folder.clone());
    let pipeline = Arc::new(Pipeline::new(table, format, folder, journal.clone(), state.clone(), outputs)?);
    let watcher = sender.as_ref().map(|sender| sender.watcher.clone());
    let checkpoints = Checkpoints {
        pipeline: pipeline.clone(),
        watcher: watcher.clone(),
        progress: context.progress.clone(),
        folder: plan.folder.clone(),
    };

    let mut reading = JoinSet::new();
    let work = async {
        let begin_sending = async {
            OptionFuture::from(watcher.as_deref().map(Watcher::check)).await.transpose()?;
            checkpoints.take(Ending::default()).await?;
            OptionFuture::from(sender.as_mut().map(|sender| sender.begin(job, plan))).await.transpose()
        };
        // Keys may be read while the topic is looked at. Whole rows may not, since the follower must come first.
        let reader = InputReader::new(job, plan, state, pipeline.clone());
        if plan.direct.is_some() {
            begin_sending.await?;
            reading.spawn(reader.await?.run());
        } else {
            tokio::try_join!(begin_sending, async { anyhow::Ok(reading.spawn(reader.await?.run())) })?;
        }
        let read = async { engine::joined(reading.join_next().await.expect("the reader was started")) };
        let Some(sender) = &mut sender else { return read.await };
        let (unreadable, ()) = tokio::try_join!(read, sender.send_all(&pipeline))?;
        sender.see_through().await.map(|()| unreadable)
    };
    let mut result = tokio::select! {
        done = work => done,
        Some(loss) = OptionFuture::from(watcher.as_deref().map(Watcher::watch)) => Err(loss),
        () = context.stop.cancelled() => Err(Failure::interrupted("interrupted")),
        // A sync that failed once cannot be trusted again, so there is no last checkpoint after this.
        failed = checkpoints.keep_taking() => return Err(failed),
    };
    reading.shutdown().await;

    let mut has_last_snapshot = result.is_ok();
    if let Some(sender) = sender.as_mut().filter(|_| result.as_ref().is_err_and(|error| !error.is::<Loss>())) {
        match sender.stop().await {
            Ok(is_last) => has_last_snapshot = is_last,
            Err(loss) => result = Err(loss.into()),
        }
    }
    let loss = result.as_ref().err().and_then(|error| error.downcast_ref().cloned());
    let saved = checkpoints.take(Ending { is_complete: result.is_ok(), has_last_snapshot, loss }).await;
    let unreadable = match saved {
        Ok(saved) => {
            *state = saved;
            result?
        }
        Err(unsaved) => return Err(result.err().filter(|error| !error.is::<FollowerBroke>()).unwrap_or(unsaved)),
    };
    ensure!(state.stage != Stage::Running || !unreadable.is_empty(), "some messages were not acknowledged");
    Ok(unreadable)
}

impl Checkpoints {
    async fn take(&self, ending: Ending) -> anyhow::Result<State> {
        let (pipeline, watcher) = (self.pipeline.clone(), self.watcher.clone());
        let amend = move |state: &mut State| {
            watcher.iter().for_each(|watcher| watcher.record(state, ending.has_last_snapshot));
            if let Some(loss) = ending.loss {
                (state.stage, state.loss) = (Stage::Running, Some(loss));
            } else if ending.is_complete && state.stage == Stage::Draining {
                (state.stage, state.finished) = (Stage::Finished, Some(jiff::Timestamp::now()));
            }
        };
        let state = engine::joined(spawn_blocking(move || pipeline.checkpoint(amend)).await)?;
        self.progress.meter("read", "rows").set_share(state.shares().read);
        if self.watcher.is_some() {
            self.progress.meter("sent", "keys").set_share(state.shares().sent);
        }
        Ok(state)
    }

    async fn keep_taking(&self) -> anyhow::Error {
        loop {
            tokio::time::sleep(CHECKPOINT_PERIOD).await;
            if let Err(error) = self.take(Ending::default()).await {
                return error;
            }
            if let Err(error) = Activity::of(&self.progress).save(&self.folder) {
                tracing::debug!("cannot save the run's activity for the status command: {error:#}");
            }
        }
    }
}
