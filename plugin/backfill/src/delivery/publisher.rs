//! Routes messages to their partitions' producers, at the pace that the rate limits and the backlog allow.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use engine::{Backoff, Meter, Progress, ThroughputLimit};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;

use super::backlog::{Backlog, POLL_PAUSE};
use super::entry_counts::Sent;
use super::pacing::{Deadline, Pacer};
use super::topic::Topic;
use crate::pulsar::Message;
use crate::pulsar::entry::EntryLimits;
use crate::pulsar::hashing::Batching;
use crate::pulsar::producer::{PendingMessages, Producer, ProducerOwner, Unacknowledged};

/// How many bytes of messages may be with the producers. That fills a slow network, and yet takes well under a second
/// to drain when a run is stopped.
const MAX_PENDING_BYTES: usize = 12 << 20;
/// Messages without batches drain so much more slowly that each of their bytes counts this many times.
const UNBATCHED_WEIGHT: usize = 3;
/// Messages are handed over in slices that take about this many bytes in the topic.
const SLICE_BYTES: u64 = 4 << 20;
/// An allowance lapses, because other producers fill the backlog too.
const ALLOWANCE_LIFE: Duration = Duration::from_secs(1);
/// The share of a topic's publish rate limit that we take. The rest is for live changes.
const PUBLISH_RATE_SHARE: f64 = 0.8;

pub struct Publisher {
    backlog: Arc<Backlog>,
    sent: Meter,
    producers: Vec<mpsc::UnboundedSender<PendingMessages>>,
    tasks: JoinSet<anyhow::Result<()>>,
    /// The task that keeps the topic's info and the backlog's gauge fresh. It ends when this is dropped.
    _upkeep: JoinSet<()>,
    memory_permits: Arc<Semaphore>,
    rates: Rates,
    rate_limit: ThroughputLimit,
    pacer: Pacer,
    allowance: SendAllowance,
    /// The waits that the user has been told of.
    announced: BTreeSet<String>,
}

/// What may be sent without another snapshot of the backlog.
struct SendAllowance {
    messages: u64,
    expires_at: Instant,
    max_message_bytes: u64,
}

/// Zero means no limit.
#[derive(Clone, Copy, Default, PartialEq)]
struct Rates {
    messages_per_second: f64,
    bytes_per_second: f64,
}

/// Connects one partition's producer with the topic's info and counts.
struct PartitionOwner {
    backlog: Arc<Backlog>,
    partition: usize,
    sent: Meter,
}

impl ProducerOwner for PartitionOwner {
    fn entry_limits(&self) -> EntryLimits {
        self.backlog.topic.entry_limits()
    }

    async fn reconnected(&self) {
        self.backlog.topic.refresh().await
    }

    fn acknowledged(&self, entries: u64, messages: u64) {
        self.backlog.add(self.partition, Sent { entries, messages });
        self.sent.add(messages);
    }
}

impl Publisher {
    /// `sent` counts each acknowledged message, and `progress` shows the backlog.
    pub fn start(topic: Arc<Topic>, by_prior_runs: Sent, sent: Meter, progress: Progress) -> Publisher {
        let pacer = Pacer::new(&topic.settings, topic.producers.name_prefix.clone());
        let backlog = Arc::new(Backlog::new(topic, by_prior_runs, progress));
        let watched = backlog.clone();
        let upkeep = async move {
            tokio::join!(watched.topic.keep_fresh(), watched.keep_showing());
        };
        let mut publisher = Publisher {
            backlog,
            sent,
            producers: Vec::new(),
            tasks: JoinSet::new(),
            _upkeep: JoinSet::from_iter([upkeep]),
            memory_permits: Arc::new(Semaphore::new(MAX_PENDING_BYTES)),
            rates: Rates::default(),
            rate_limit: ThroughputLimit::per_second(0.0, 0.0),
            pacer,
            allowance: SendAllowance { messages: 0, expires_at: Instant::now(), max_message_bytes: 0 },
            announced: BTreeSet::new(),
        };
        publisher.follow_topic();
        publisher
    }

    pub fn backlog(&self) -> Arc<Backlog> {
        self.backlog.clone()
    }

    /// Hands messages to the producers in the given order. Messages that are to share a batch must be neighbours.
    pub async fn send(&mut self, mut messages: &[Message<'_>], unacknowledged: &Unacknowledged) -> anyhow::Result<()> {
        let template = self.backlog.topic.producers.template.clone();
        while !messages.is_empty() {
            self.follow_topic();
            let (mut wanted, mut stored, mut largest) = (0, 0, 0);
            for message in messages {
                let bytes = template.stored_bytes(*message);
                (wanted, stored, largest) = (wanted + 1, stored + bytes, largest.max(bytes));
                if stored >= SLICE_BYTES || self.rate_limit.fills_portion(wanted, stored) {
                    break;
                }
            }
            let admitted = self.admit(wanted, largest).await?;
            let slice = messages.split_off(..admitted as usize).expect("no more are admitted than wanted");
            self.rate_limit.acquire(admitted, stored / wanted * admitted).await;
            self.hand_over(slice, unacknowledged).await?;
        }
        Ok(())
    }

    async fn hand_over(&mut self, messages: &[Message<'_>], unacknowledged: &Unacknowledged) -> anyhow::Result<()> {
        let bytes: usize = messages.iter().map(|message| message.bytes().len()).sum();
        let is_batched = self.backlog.topic.entry_limits().batching != Batching::Off;
        let weight = (bytes * if is_batched { 1 } else { UNBATCHED_WEIGHT }).min(MAX_PENDING_BYTES / 2);
        let permits = self.memory_permits.clone().acquire_many_owned(weight as u32);
        let permits = Arc::new(self.unless_failed(permits).await??);
        let partitions = self.producers.len();
        let mut routed: Vec<Vec<u8>> = (0..partitions).map(|_| Vec::with_capacity(bytes / partitions)).collect();
        for message in messages {
            let partition = if partitions == 1 { 0 } else { message.route() % partitions as u32 };
            routed[partition as usize].extend_from_slice(message.bytes());
        }
        self.backlog.handed_over.fetch_add(messages.len() as u64, Relaxed);
        for (producer, messages) in self.producers.iter().zip(routed).filter(|(_, messages)| !messages.is_empty()) {
            let (unacknowledged, _memory_permits) = (unacknowledged.clone(), permits.clone());
            // A producer that has ended leaves its messages unacknowledged, and its error for `unless_failed`.
            let _ = producer.send(PendingMessages { messages, unacknowledged, _memory_permits });
        }
        Ok(())
    }

    /// Awaits `work`, unless a producer fails first.
    pub async fn unless_failed<T>(&mut self, work: impl Future<Output = T>) -> anyhow::Result<T> {
        tokio::select! {
            biased;
            Some(ended) = self.tasks.join_next() => Err(engine::joined(ended).expect_err("a producer ends early only by an error")),
            done = work => Ok(done),
        }
    }

    /// Takes no more messages, and waits until those that were handed over are acknowledged.
    pub async fn drain(&mut self) -> anyhow::Result<()> {
        self.producers.clear();
        while let Some(ended) = self.tasks.join_next().await {
            engine::joined(ended)?;
        }
        Ok(())
    }

    /// Whether the run must wait for the consumers: because the user asked for that, or because a limit could drop
    /// what they have not read yet.
    pub async fn must_wait(&self) -> bool {
        let topic = &self.backlog.topic;
        let send = &topic.settings.send;
        if send.wait {
            return true;
        }
        topic.refresh().await;
        let info = topic.info();
        let is_unattended = info.subscriptions().any(|(_, one)| one.consumers.is_empty());
        let limit = Deadline::too_near_to_leave(&info.limits, is_unattended, send.skip_topic_checks);
        let limit = limit.filter(|_| info.subscriptions().next().is_some());
        limit
            .inspect(|limit| {
                tracing::info!("Waiting until {} is consumed, because {limit} could drop messages", info.name)
            })
            .is_some()
    }

    /// Starts a producer for each new partition, and takes up the topic's current publish rate limit.
    fn follow_topic(&mut self) {
        let topic = &self.backlog.topic;
        let info = topic.info();
        let count = info.partition_count.max(1);
        if count as usize > self.producers.len() {
            for (partition, name) in info.partitions().into_iter().enumerate().skip(self.producers.len()) {
                let (sender, receiver) = mpsc::unbounded_channel();
                let owner = PartitionOwner { backlog: self.backlog.clone(), partition, sent: self.sent.clone() };
                self.producers.push(sender);
                self.tasks.spawn(Producer::new(topic.producers.clone(), name, owner).run(receiver));
            }
        }
        let ours = |limit: u64| topic.settings.shard.share_of(limit as f64 * f64::from(count) * PUBLISH_RATE_SHARE);
        let asked = Some(topic.settings.messages_per_second).filter(|rate| *rate > 0.0);
        let rates = Rates {
            messages_per_second: info
                .limits
                .messages_per_second
                .map(ours)
                .into_iter()
                .chain(asked)
                .reduce(f64::min)
                .unwrap_or(0.0),
            bytes_per_second: info.limits.bytes_per_second.map_or(0.0, ours),
        };
        if rates != self.rates {
            if info.limits.messages_per_second.or(info.limits.bytes_per_second).is_some() {
                tracing::info!("Throttling to stay under the publish rate limit of {}", info.name);
            }
            self.rate_limit = ThroughputLimit::per_second(rates.messages_per_second, rates.bytes_per_second);
            self.rates = rates;
        }
    }

    /// Waits until some of the `wanted` messages may go, and returns how many.
    async fn admit(&mut self, wanted: u64, message_bytes: u64) -> anyhow::Result<u64> {
        let backlog = self.backlog.clone();
        let (backoff, mut shortest_backlog) = (Backoff::new(backlog.topic.settings.max_stall), None);
        loop {
            let info = backlog.topic.info();
            let Some(admin) = info.admin.as_ref().ok().filter(|_| self.pacer.is_bound_by(&info.limits)) else {
                return Ok(wanted);
            };
            let SendAllowance { messages: left, expires_at, max_message_bytes } = &mut self.allowance;
            if *left > 0 && Instant::now() < *expires_at && message_bytes <= *max_message_bytes {
                let admitted = wanted.min(*left);
                *left -= admitted;
                return Ok(admitted);
            }
            let snapshot = backlog.snapshot(admin, self.pacer.needs_age(&info.limits));
            let awaited = match self.unless_failed(snapshot).await? {
                Ok(snapshot) => {
                    let in_flight = backlog.in_flight(&snapshot);
                    let allowance = self.pacer.allowance(&info.limits, &snapshot, in_flight, message_bytes);
                    let messages = allowance.as_ref().map_or(u64::MAX, |allowance| allowance.messages);
                    let expires_at = Instant::now() + ALLOWANCE_LIFE;
                    self.allowance = SendAllowance { messages, expires_at, max_message_bytes: message_bytes };
                    // A long backlog that shrinks is not a stall.
                    let length = snapshot.backlog(1);
                    if length < *shortest_backlog.get_or_insert(length) {
                        shortest_backlog = Some(length);
                        backoff.progressed();
                    }
                    let Some(allowance) = allowance.filter(|_| messages < wanted) else { continue };
                    if self.announced.insert(allowance.awaited.clone()) {
                        tracing::info!("Throttling: the run will at times wait for {}", allowance.awaited);
                    }
                    if messages > length / 8 {
                        continue;
                    }
                    allowance.awaited
                }
                Err(error) => format!("Pulsar to show the backlog: {error:#}"),
            };
            // Even with a little allowed, a pause lets more gather, and spares the broker a request for every few messages.
            let pause = backoff.waiting_for(awaited)?.min(POLL_PAUSE);
            self.unless_failed(tokio::time::sleep(pause)).await?;
        }
    }
}
