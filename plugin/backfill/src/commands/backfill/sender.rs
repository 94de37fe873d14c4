//! Takes the pipeline's flushes to the topic, and stays until the topic is seen to have kept them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::destination::Destination;
use crate::commands::job::Job;
use crate::delivery::{Backlog, Loss, LossMonitor, Publisher, Sent};
use crate::journal::State;
use crate::pipeline::{BatchPolicy, Pipeline};
use crate::pulsar::hashing::Batching;

/// Only slot batches gain from a larger buffer.
const SMALL_BUFFER_BYTES: usize = 24 << 20;
/// Under a rate limit, sending never makes up for a wait. So messages are held for at most this share of the run so far.
const LIMITED_HOLD_SHARE: f64 = 0.02;
/// How long a stop waits for the acknowledgements that are on their way, and then for a last look at the cursors.
const DRAIN_TIME: Duration = Duration::from_secs(2);
const LAST_CHECK_TIME: Duration = Duration::from_millis(1500);

pub struct Sender {
    publisher: Publisher,
    pub watcher: Arc<Watcher>,
    memory: usize,
    started: Instant,
}

/// The part of a sender that checkpoints and the watch for losses use while it sends.
pub struct Watcher {
    backlog: Arc<Backlog>,
    monitor: LossMonitor,
}

impl Watcher {
    /// Returns only with a [`Loss`].
    pub async fn watch(&self) -> anyhow::Error {
        self.monitor.watch(self.backlog.clone()).await
    }

    pub async fn check(&self) -> anyhow::Result<()> {
        self.monitor.insist(&self.backlog.topic.info(), Some(&self.backlog), false).await
    }

    /// `is_last` says that the cursors were seen after the last message was acknowledged.
    pub fn record(&self, state: &mut State, is_last: bool) {
        Sent { entries: state.entries, messages: state.acknowledged } = self.backlog.acknowledged_with_prior_runs();
        state.cursors = self.monitor.snapshot(is_last);
    }
}

impl Sender {
    /// Opens the topic, and notes in `state` which one it is.
    pub async fn open(job: &Job, destination: &Destination, state: &mut State) -> anyhow::Result<Sender> {
        let (topic, progress) = (destination.open().await?, &job.context.progress);
        let info = topic.info();
        tracing::info!("Batching: {}", info.decision);
        let mut identity = destination.identity(&info);
        if let Some(then) = state.topic.take() {
            identity.created = identity.created.or(then.created);
            identity.subscriptions = identity.subscriptions.or(then.subscriptions);
        }
        state.topic = Some(identity);

        let by_prior_runs = Sent { entries: state.entries, messages: state.acknowledged };
        let publisher = Publisher::start(topic, by_prior_runs, progress.meter("sent", "keys"), progress.clone());
        let watcher =
            Watcher { backlog: publisher.backlog(), monitor: destination.loss_monitor(state.cursors.clone()) };
        Ok(Sender { publisher, watcher: Arc::new(watcher), memory: job.config.memory, started: Instant::now() })
    }

    pub fn batch_policy(&self) -> BatchPolicy {
        let topic = &self.watcher.backlog.topic;
        let (info, max_bytes) = (topic.info(), self.memory.min(SMALL_BUFFER_BYTES));
        match info.decision.batching {
            Batching::Off => BatchPolicy { hash_mode: None, hold: Duration::ZERO, max_bytes },
            Batching::Full => BatchPolicy { hash_mode: None, hold: Duration::from_millis(20), max_bytes },
            Batching::BySlot(mode) => {
                // Each partition has its own batches, so more partitions need more messages for the same gain.
                let mut hold = Duration::from_secs(if info.partition_count > 1 { 15 } else { 5 });
                if topic.settings.messages_per_second > 0.0 {
                    hold = hold.min(self.started.elapsed().mul_f64(LIMITED_HOLD_SHARE));
                }
                BatchPolicy { hash_mode: Some(mode), hold, max_bytes: self.memory }
            }
        }
    }

    /// Returns once the pipeline's input has ended, and its last message is acknowledged.
    pub async fn send_all(&mut self, pipeline: &Pipeline) -> anyhow::Result<()> {
        loop {
            let policy = self.batch_policy();
            let Some((flush, unacknowledged)) = self.publisher.unless_failed(pipeline.next_flush(policy)).await? else {
                return self.publisher.drain().await;
            };
            self.publisher.send(&flush.messages(), &unacknowledged).await?;
            pipeline.recycle(flush);
        }
    }

    /// Waits for the consumers where that is asked for or needed, and then makes sure that nothing was lost.
    pub async fn see_through(&self) -> anyhow::Result<()> {
        self.publisher.wait_while_at_risk().await?;
        self.watcher.check().await
    }

    /// Ends a run that was cut short. Returns whether the cursors were seen after the last acknowledgement.
    pub async fn stop(&mut self) -> Result<bool, Loss> {
        let is_drained = matches!(tokio::time::timeout(DRAIN_TIME, self.publisher.drain()).await, Ok(Ok(())));
        match tokio::time::timeout(LAST_CHECK_TIME, self.watcher.check()).await {
            Ok(Ok(())) => Ok(is_drained),
            Ok(Err(error)) => error.downcast().map_or(Ok(false), Err),
            Err(_) => Ok(false),
        }
    }
}
