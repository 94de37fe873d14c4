//! Takes the pipeline's flushes to the topic, and stays until the topic is seen to have kept them.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use engine::Locked;
use futures::FutureExt;
use futures::future::{OptionFuture, join_all};

use super::plan::Plan;
use super::repairs::events_publisher;
use super::row_gate::{RowGate, RowTasks};
use super::stripes::Stripes;
use super::watcher::{Watched, Watcher};
use crate::commands::destination::Destination;
use crate::commands::job::Job;
use crate::delivery::{Loss, Publisher, Sent, Topic};
use crate::journal::State;
use crate::live::ChangeSet;
use crate::pipeline::{BatchPolicy, Pipeline};
use crate::pulsar::hashing::Batching;

/// Only slot batches gain from a larger buffer.
const SMALL_BUFFER_BYTES: usize = 24 << 20;
/// Whole rows take more memory on their way into the buffer and out of it. It is smaller by this much, or by a quarter.
const ROWS_IN_TRANSIT_BYTES: usize = 56 << 20;
/// Time for which messages are held cannot be won back under a rate limit, so it is at most this share of the run so far.
const LIMITED_HOLD_SHARE: f64 = 0.02;
/// Flushes of whole rows that are due together share one sync of the log of keys in doubt, up to this size.
const ROW_GROUP_BYTES: usize = 2 << 20;
/// How long a stop waits for the acknowledgements that are on their way, and then for what must follow them.
const DRAIN_TIME: Duration = Duration::from_secs(2);
const LAST_CHECK_TIME: Duration = Duration::from_millis(1500);

/// The topics of a run, which stay open from one pass to the next.
pub struct Topics {
    main: Arc<Topic>,
    /// A run of whole rows also has the events topic, and what it has read there.
    events: Option<Arc<Topic>>,
    changes: Arc<Mutex<ChangeSet>>,
}

impl Topics {
    /// Opens the topics, and notes in `state` which the main one is.
    pub async fn open(job: &Job, plan: &Plan, destination: &Destination, state: &mut State) -> anyhow::Result<Topics> {
        let main = destination.open().await?;
        let events = OptionFuture::from(plan.direct.as_ref().map(|direct| direct.events.open())).await.transpose()?;
        let info = main.info();
        tracing::info!("Batching: {}", info.decision);
        let mut identity = destination.identity(&info);
        if let Some(then) = state.topic.take() {
            identity.created = identity.created.or(then.created);
            identity.subscriptions = identity.subscriptions.or(then.subscriptions);
        }
        state.topic = Some(identity);
        Ok(Topics { main, events, changes: Arc::new(Mutex::new(ChangeSet::new(job.config.memory))) })
    }
}

pub struct Sender {
    publisher: Publisher,
    /// The publisher of repair events. It is with the settler from `begin` until the last row is settled.
    events: Option<Publisher>,
    rows: Option<(RowGate, RowTasks)>,
    changes: Arc<Mutex<ChangeSet>>,
    pub watcher: Arc<Watcher>,
    batch_settings: BatchSettings,
}

/// What the batch policy depends on, besides the topic.
#[derive(Clone, Copy)]
struct BatchSettings {
    memory: usize,
    started: Instant,
    /// How many partitions the scan feeds at a time, if it is not all.
    partitions_at_once: Option<u32>,
}

impl Sender {
    pub fn new(job: &Job, plan: &Plan, destination: &Destination, topics: &Topics, state: &State) -> Sender {
        let (progress, by_prior_runs) =
            (&job.context.progress, Sent { entries: state.entries, messages: state.acknowledged });
        let publisher =
            Publisher::start(topics.main.clone(), by_prior_runs, progress.meter("sent", "keys"), progress.clone());
        let events = topics.events.clone().map(events_publisher);
        let watcher = Watcher {
            main: Watched { backlog: publisher.backlog(), monitor: destination.loss_monitor(state.cursors.clone()) },
            events: events.as_ref().zip(plan.direct.as_ref()).map(|(publisher, direct)| Watched {
                backlog: publisher.backlog(),
                monitor: direct.events.loss_monitor(state.event_cursors.clone()),
            }),
        };
        let partitions_at_once = Stripes::of(job, plan).and_then(Stripes::partitions_at_once);
        let batch_settings = BatchSettings { memory: job.config.memory, started: Instant::now(), partitions_at_once };
        Sender {
            publisher,
            events,
            rows: None,
            watcher: Arc::new(watcher),
            changes: topics.changes.clone(),
            batch_settings,
        }
    }

    /// Does what must come before the first row is read.
    pub async fn begin(&mut self, job: &Job, plan: &Plan) -> anyhow::Result<()> {
        if let Some((direct, events)) = plan.direct.as_ref().zip(self.events.take()) {
            self.rows = Some(RowGate::open(job, plan, direct.format.clone(), self.changes.clone(), events).await?);
        }
        Ok(())
    }

    pub fn batch_policy(&self) -> BatchPolicy {
        batch_policy(self.batch_settings, &self.watcher, &self.changes)
    }

    /// Returns once the pipeline's input has ended, and its last message is acknowledged and settled.
    pub async fn send_all(&mut self, pipeline: &Pipeline) -> anyhow::Result<()> {
        let Sender { publisher, rows, changes, watcher, .. } = self;
        let policy = || batch_policy(self.batch_settings, watcher, changes);
        let Some((gate, tasks)) = rows else {
            while let Some((flush, unacknowledged)) = publisher.unless_failed(pipeline.next_flush(policy())).await? {
                publisher.send(&flush.messages(), &unacknowledged).await?;
                pipeline.recycle(flush);
            }
            return publisher.drain().await;
        };
        let send = async {
            while let Some(first) = publisher.unless_failed(pipeline.next_flush(policy())).await? {
                let (mut bytes, mut group) = (first.0.bytes, vec![first]);
                while bytes < ROW_GROUP_BYTES
                    && let Some(Some(next)) = pipeline.next_flush(policy()).now_or_never()
                {
                    bytes += next.0.bytes;
                    group.push(next);
                }
                gate.send(&group, publisher).await?;
                group.into_iter().for_each(|(flush, _)| pipeline.recycle(flush));
            }
            publisher.drain().await.map(|()| gate.close())
        };
        self.events = Some(tokio::try_join!(send, tasks.ended())?.1);
        self.rows = None;
        Ok(())
    }

    /// Waits for the consumers where that is asked for or needed, and then makes sure that nothing was lost.
    pub async fn see_through(&self) -> anyhow::Result<()> {
        let events = self.events.iter().filter(|events| events.backlog().acknowledged().messages > 0);
        let publishers: Vec<&Publisher> = std::iter::once(&self.publisher).chain(events).collect();
        let topic_before = self.watcher.main.backlog.topic.info();
        // Usually there is nothing to wait for, so the last check is made while that is found out.
        let (waits, checked) = tokio::join!(join_all(publishers.iter().map(|it| it.must_wait())), self.watcher.check());
        checked?;
        if !waits.contains(&true) && self.watcher.main.backlog.topic.info().limits == topic_before.limits {
            return Ok(());
        }
        for (publisher, _) in publishers.iter().zip(waits).filter(|(_, must_wait)| *must_wait) {
            publisher.backlog().wait_until_consumed().await?;
        }
        self.watcher.check().await
    }

    /// Ends a pass that was cut short. Returns whether the cursors were seen after the last acknowledgement.
    pub async fn stop(&mut self) -> Result<bool, Loss> {
        let is_drained = matches!(tokio::time::timeout(DRAIN_TIME, self.publisher.drain()).await, Ok(Ok(())));
        let settle = async {
            if let Some((gate, tasks)) = self.rows.as_mut().filter(|_| is_drained) {
                gate.close();
                // Whatever cannot be settled now stays in doubt, for the next pass.
                let _ = tokio::time::timeout(LAST_CHECK_TIME, tasks.ended()).await;
            }
        };
        match tokio::join!(tokio::time::timeout(LAST_CHECK_TIME, self.watcher.check()), settle).0 {
            Ok(Ok(())) => Ok(is_drained),
            Ok(Err(error)) => error.downcast().map_or(Ok(false), Err),
            Err(_) => Ok(false),
        }
    }
}

fn batch_policy(batch_settings: BatchSettings, watcher: &Watcher, changes: &Mutex<ChangeSet>) -> BatchPolicy {
    let BatchSettings { memory, started, partitions_at_once } = batch_settings;
    let (topic, has_whole_rows) = (&watcher.main.backlog.topic, watcher.events.is_some());
    let in_transit = if has_whole_rows { ROWS_IN_TRANSIT_BYTES.min(memory / 4) } else { 0 };
    let (info, memory) = (topic.info(), memory.saturating_sub(changes.locked().bytes()).max(memory / 2) - in_transit);
    let (max_bytes, partition_count) =
        (memory.min(SMALL_BUFFER_BYTES), partitions_at_once.unwrap_or(info.partition_count));
    match info.decision.batching {
        Batching::Off => BatchPolicy { hash_mode: None, hold: Duration::ZERO, max_bytes, partition_count },
        Batching::Full => BatchPolicy { hash_mode: None, hold: Duration::from_millis(20), max_bytes, partition_count },
        Batching::BySlot(mode) => {
            // Each partition has its own batches, so more partitions need more messages for the same gain. Whole
            // rows take longer to gather than keys.
            let mut hold = Duration::from_secs(if partition_count > 1 || has_whole_rows { 15 } else { 5 });
            if topic.settings.messages_per_second > 0.0 {
                hold = hold.min(started.elapsed().mul_f64(LIMITED_HOLD_SHARE));
            }
            BatchPolicy { hash_mode: Some(mode), hold, max_bytes: memory, partition_count }
        }
    }
}
