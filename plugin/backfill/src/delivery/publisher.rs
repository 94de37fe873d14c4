//! Routes events to their partitions' producers, at the pace that the rate limit and the backlog allow.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use cql::Partitioner;
use engine::{Backoff, Meter, Progress, RateLimit, Shard};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;

use super::Topic;
use super::backlog::{Backlog, POLL_PAUSE, PriorRunCounts};
use super::pacing::Pacer;
use crate::format::{Event, route};
use crate::pulsar::max_stored_bytes;
use crate::pulsar::producer::{PendingMessages, Producer};

/// How many bytes of events may be with the producers. They take well under a second to drain when a run is stopped.
const ROOM_BYTES: usize = 4 << 20;
const SLICE_BYTES: usize = ROOM_BYTES / 4;
/// An allowance lapses, because live events fill the backlog too.
const ALLOWANCE_LIFE: Duration = Duration::from_secs(1);

/// How many keys of one [`Publisher::send`] the broker has yet to acknowledge.
pub type Unacknowledged = Arc<AtomicU64>;

pub struct Pacing {
    pub rows_per_second: f64,
    pub shard: Shard,
    pub max_stall: Duration,
}

pub struct Publisher {
    backlog: Arc<Backlog>,
    partitioner: Option<Partitioner>,
    max_stall: Duration,
    sent: Meter,
    producers: Vec<mpsc::UnboundedSender<PendingMessages>>,
    tasks: JoinSet<anyhow::Result<()>>,
    /// Surveys the topic and reads its backlog.
    watcher: JoinSet<anyhow::Result<()>>,
    room: Arc<Semaphore>,
    rate: RateLimit,
    pacer: Pacer,
    /// Events that may go without another look at the backlog, until when, and if no larger than what.
    allowance: (u64, Instant, u64),
    handed_over: u64,
    /// The limits that the user has been told of.
    said: Vec<String>,
}

impl Publisher {
    pub fn start(
        topic: Arc<Topic>,
        partitioner: Option<Partitioner>,
        pacing: Pacing,
        earlier: PriorRunCounts,
        progress: &Progress,
    ) -> Publisher {
        let Pacing { rows_per_second, shard, max_stall } = pacing;
        let pacer = Pacer::new(topic.options.max_backlog, shard.count());
        let backlog = Arc::new(Backlog::new(topic, progress.clone(), shard, earlier));
        let mut publisher = Publisher {
            watcher: JoinSet::from_iter([backlog.clone().watch()]),
            backlog,
            partitioner,
            max_stall,
            sent: progress.meter("sent", "keys"),
            producers: Vec::new(),
            tasks: JoinSet::new(),
            room: Arc::new(Semaphore::new(ROOM_BYTES)),
            rate: RateLimit::per_second(rows_per_second),
            pacer,
            allowance: (0, Instant::now(), 0),
            handed_over: 0,
            said: Vec::new(),
        };
        publisher.start_producers();
        publisher
    }

    /// Hands events to the producers in the given order. Events that are to share a batch must be neighbours.
    pub async fn send(&mut self, mut events: &[Event<'_>], unacknowledged: &Unacknowledged) -> anyhow::Result<()> {
        let longest = events.iter().map(|event| event.key().len()).max().unwrap_or(0);
        let max_at_once = (SLICE_BYTES / (longest + 1)).max(1) as u64;
        let mut scratch = Vec::new();
        while !events.is_empty() {
            let wanted = max_at_once.min(self.rate.portion()).min(events.len() as u64);
            let slice = events
                .split_off(..self.admit(wanted, max_stored_bytes(longest)).await? as usize)
                .expect("no more than wanted");
            self.rate.acquire(slice.len() as u64).await;
            let bytes: usize = slice.iter().map(|event| event.bytes().len()).sum();
            let room = self.room.clone().acquire_many_owned(bytes.min(ROOM_BYTES) as u32);
            let room = Arc::new(self.unless_failed(room).await??);

            self.start_producers();
            let partitions = self.producers.len();
            let mut loads: Vec<Vec<u8>> = (0..partitions).map(|_| Vec::with_capacity(bytes / partitions)).collect();
            for event in slice {
                let partition = route::partition(*event, self.partitioner, partitions as u32, &mut scratch);
                loads[partition as usize].extend_from_slice(event.bytes());
            }
            for (producer, events) in self.producers.iter().zip(loads).filter(|(_, events)| !events.is_empty()) {
                // A producer that has ended leaves its keys unacknowledged, and its error for `unless_failed`.
                let _ = producer.send(PendingMessages {
                    events,
                    unacknowledged: unacknowledged.clone(),
                    _room: room.clone(),
                });
            }
            self.handed_over += slice.len() as u64;
        }
        Ok(())
    }

    /// Awaits `work`, unless a producer or the watcher fails first.
    pub async fn unless_failed<T>(&mut self, work: impl Future<Output = T>) -> anyhow::Result<T> {
        let ended = tokio::select! {
            biased;
            Some(ended) = self.tasks.join_next() => ended,
            Some(ended) = self.watcher.join_next() => ended,
            done = work => return Ok(done),
        };
        Err(engine::joined(ended).expect_err("a task ends early only by an error"))
    }

    /// Takes no more events, and waits until those that were handed over are acknowledged.
    pub async fn drain(&mut self) -> anyhow::Result<()> {
        self.producers.clear();
        while let Some(ended) = self.tasks.join_next().await {
            engine::joined(ended)?;
        }
        Ok(())
    }

    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    /// One producer for each partition, those that were added since the last call included.
    fn start_producers(&mut self) {
        let survey = self.backlog.topic.survey();
        if survey.partitions.max(1) as usize > self.producers.len() {
            for part in survey.parts().into_iter().skip(self.producers.len()) {
                let (sender, receiver) = mpsc::unbounded_channel();
                self.producers.push(sender);
                self.tasks.spawn(Producer::new(&self.backlog, part, self.sent.clone(), self.max_stall).run(receiver));
            }
        }
    }

    /// Waits until some of the `wanted` events may go, and returns how many.
    async fn admit(&mut self, wanted: u64, event_bytes: u64) -> anyhow::Result<u64> {
        let (backoff, mut min_backlog) = (Backoff::new(self.max_stall), u64::MAX);
        loop {
            let survey = self.backlog.topic.survey();
            let Some(admin) = survey.admin.as_ref().filter(|_| self.pacer.is_bound_by(&survey.limits)) else {
                return Ok(wanted);
            };
            let (left, until, largest) = &mut self.allowance;
            if *left > 0 && Instant::now() < *until && event_bytes <= *largest {
                let admitted = wanted.min(*left);
                *left -= admitted;
                return Ok(admitted);
            }
            let backlog = self.backlog.clone();
            let awaited = match self.unless_failed(backlog.look(admin, survey.limits.age.is_some())).await? {
                Ok(look) => {
                    let allowance = self.pacer.allowance(&survey.limits, &look, self.handed_over, event_bytes);
                    let events = allowance.as_ref().map_or(u64::MAX, |allowance| allowance.events);
                    self.allowance = (events, Instant::now() + ALLOWANCE_LIFE, event_bytes);
                    // A long backlog that shrinks is no stall.
                    let backlog = look.backlog(1);
                    if backlog < min_backlog && std::mem::replace(&mut min_backlog, backlog) != u64::MAX {
                        backoff.progressed();
                    }
                    let Some(allowance) = allowance.filter(|_| events < wanted) else { continue };
                    let awaited = self.say_once(allowance.awaited);
                    if events > backlog / 8 {
                        continue;
                    }
                    awaited
                }
                Err(error) => format!("Pulsar to show the backlog: {error:#}"),
            };
            // Even with a little allowed, a pause lets more gather, and spares the broker a request for every few events.
            let pause = backoff.waiting_for(awaited)?.min(POLL_PAUSE);
            self.unless_failed(tokio::time::sleep(pause)).await?;
        }
    }

    fn say_once(&mut self, awaited: String) -> String {
        if !self.said.contains(&awaited) {
            tracing::info!("Pacing: waiting at times for {awaited}");
            self.said.push(awaited.clone());
        }
        awaited
    }
}
