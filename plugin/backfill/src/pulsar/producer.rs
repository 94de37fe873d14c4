//! Sends one partition's events, and goes on through any number of reconnects until each is acknowledged.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use engine::{Backoff, Locked, Meter};
use pulsar::proto::base_command::Type;
use pulsar::proto::{CommandProducer, CommandSendReceipt};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::Instant;

use super::TopicName;
use super::connection::{BrokerError, Connection};
use super::entry::{Entry, EntryWriter};
use super::frame::Frame;
use crate::delivery::Topic;
use crate::delivery::backlog::Backlog;
use crate::delivery::entry_counts::EntryCounts;

/// A broker stops reading at 1,000 unanswered sends; more than that waits in the socket and keeps it busy.
const MAX_IN_FLIGHT: usize = 5000;
/// Frames are written in bursts of about this size, and only once this many of the places in flight are free.
const BURST_BYTES: usize = 256 << 10;
const BURST_ENTRIES: usize = 1000;
/// How long a connection may owe a receipt before it counts as dead. It grows each time, in case the broker is just slow.
const FIRST_RECEIPT_TIMEOUT: Duration = Duration::from_secs(10);

/// Events for one partition.
pub struct PendingMessages {
    pub events: Vec<u8>,
    /// Lowered by each key that the broker acknowledges.
    pub unacknowledged: Arc<AtomicU64>,
    pub _room: Arc<OwnedSemaphorePermit>,
}

pub struct Producer {
    topic: Arc<Topic>,
    part: TopicName,
    tally: Arc<Mutex<EntryCounts>>,
    all_entries: Arc<AtomicU64>,
    sent: Meter,
    backoff: Backoff,
    receipt_timeout: Duration,
    /// Connections given up for silence since the last receipt.
    timeouts: u32,
    /// The loads that are not wholly acknowledged, and how many bytes of the first are.
    loads: VecDeque<PendingMessages>,
    acknowledged_bytes: usize,
}

/// A producer's life on one connection.
pub struct ProducerSession {
    connection: Connection,
    writer: EntryWriter,
    in_flight: VecDeque<Entry>,
    next_sequence_id: u64,
    /// The load, and the place in it, where the events that are not yet framed begin.
    unframed: (usize, usize),
}

impl Producer {
    pub fn new(backlog: &Backlog, part: TopicName, sent: Meter, max_stall: Duration) -> Producer {
        let (topic, tally, all_entries) = (backlog.topic.clone(), backlog.add_partition(), backlog.all_entries.clone());
        let (backoff, receipt_timeout) = (Backoff::new(max_stall), FIRST_RECEIPT_TIMEOUT.min(max_stall / 3));
        Producer {
            topic,
            part,
            tally,
            all_entries,
            sent,
            backoff,
            receipt_timeout,
            loads: VecDeque::new(),
            acknowledged_bytes: 0,
            timeouts: 0,
        }
    }

    /// Returns once `incoming` is closed and all that it gave is acknowledged.
    pub async fn run(mut self, mut incoming: mpsc::UnboundedReceiver<PendingMessages>) -> anyhow::Result<()> {
        let mut is_first = true;
        loop {
            let (topic, part) = (self.topic.clone(), self.part.clone());
            let connect = async {
                let link = connect(&topic, &part).await?;
                // Another broker, with other settings, may own the partition now.
                if !is_first {
                    topic.refresh().await?;
                }
                anyhow::Ok(link)
            };
            let error = match self.backoff.watch(format!("Pulsar to open {part}"), connect).await? {
                Ok(link) => match self.pump(link, &mut incoming).await {
                    Ok(()) => return Ok(()),
                    Err(error) => error,
                },
                Err(error) => error,
            };
            is_first = false;
            if BrokerError::is_final(&error) {
                return Err(error.context(format!("cannot send to {part}")));
            }
            if self.loads.is_empty() {
                tracing::debug!("no connection for {part}: {error:#}");
                // With nothing to send there is nothing to wait for.
                match incoming.recv().await {
                    Some(load) => self.loads.push_back(load),
                    None => return Ok(()),
                }
                self.backoff.progressed();
            }
            self.backoff.sleep(format!("Pulsar to take events for {part}: {error:#}")).await?;
        }
    }

    async fn pump(
        &mut self,
        mut link: ProducerSession,
        incoming: &mut mpsc::UnboundedReceiver<PendingMessages>,
    ) -> anyhow::Result<()> {
        link.unframed = (0, self.acknowledged_bytes);
        let (mut is_open, mut owed_since) = (true, Instant::now());
        let mut tick = tokio::time::interval(Duration::from_secs(1));
        tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while is_open || !self.loads.is_empty() {
            if link.in_flight.is_empty() {
                owed_since = Instant::now();
            }
            if self.loads.is_empty() {
                self.backoff.progressed();
            }
            self.frame(&mut link)?;
            let is_idle = link.in_flight.is_empty();
            tokio::select! {
                biased;
                load = incoming.recv(), if is_open => match load {
                    Some(load) => self.loads.push_back(load),
                    None => is_open = false,
                },
                exchanged = link.connection.exchange() => {
                    exchanged?;
                    if self.take_receipts(&mut link).await? {
                        owed_since = Instant::now();
                    }
                }
                _ = tick.tick(), if !is_idle => {
                    if owed_since.elapsed() > self.receipt_timeout * (1 + self.timeouts) {
                        self.timeouts += 1;
                        bail!("no acknowledgement came in {} s", owed_since.elapsed().as_secs());
                    } else if owed_since.elapsed() > Duration::from_secs(1) {
                        self.backoff.waiting_for(format_args!("Pulsar to acknowledge events on {}", self.part))?;
                    }
                }
            }
        }
        Ok(())
    }

    fn frame(&mut self, link: &mut ProducerSession) -> anyhow::Result<()> {
        let ProducerSession { connection, writer, in_flight, next_sequence_id, unframed: (index, offset) } = link;
        if !connection.outgoing.is_empty()
            || in_flight.len() > MAX_IN_FLIGHT - BURST_ENTRIES
            || *index == self.loads.len()
        {
            return Ok(());
        }
        let batching = self.topic.batching();
        writer.publish_time = jiff::Timestamp::now().as_millisecond() as u64;
        while let Some(load) = self.loads.get(*index) {
            if connection.outgoing.len() >= BURST_BYTES || in_flight.len() >= MAX_IN_FLIGHT {
                break;
            }
            let entry = writer.write(&load.events[*offset..], batching, *next_sequence_id, &mut connection.outgoing)?;
            in_flight.push_back(entry);
            *next_sequence_id += 1;
            *offset += entry.event_bytes;
            if *offset == load.events.len() {
                (*index, *offset) = (*index + 1, 0);
            }
        }
        Ok(())
    }

    /// Returns whether any came.
    async fn take_receipts(&mut self, link: &mut ProducerSession) -> anyhow::Result<bool> {
        let (mut entries, mut keys) = (0, 0);
        let result = async {
            while let Some(frame) = link.connection.next_frame().await? {
                if let Frame::Receipt(receipt) = frame {
                    keys += self.acknowledge(link, &receipt)?;
                    entries += 1;
                }
            }
            anyhow::Ok(())
        }
        .await;
        if entries > 0 {
            self.tally.locked().add(entries, keys);
            self.all_entries.fetch_add(entries, Ordering::Relaxed);
            self.sent.add(keys);
            self.timeouts = 0;
            self.backoff.progressed();
        }
        result.map(|()| entries > 0)
    }

    fn acknowledge(&mut self, link: &mut ProducerSession, receipt: &CommandSendReceipt) -> anyhow::Result<u64> {
        ensure!(
            receipt.sequence_id == link.next_sequence_id - link.in_flight.len() as u64,
            "an acknowledgement was lost"
        );
        // That is how a broker answers a message that it dropped as a duplicate.
        ensure!(
            receipt.message_id.as_ref().is_some_and(|id| id.ledger_id != u64::MAX),
            "the broker did not store an entry"
        );
        let entry = link.in_flight.pop_front().context("an acknowledgement came for nothing")?;
        let load = &self.loads[0];
        load.unacknowledged.fetch_sub(entry.keys as u64, Ordering::Relaxed);
        self.acknowledged_bytes += entry.event_bytes;
        if self.acknowledged_bytes == load.events.len() {
            self.loads.pop_front();
            self.acknowledged_bytes = 0;
            link.unframed.0 -= 1;
        }
        Ok(entry.keys as u64)
    }
}

/// Each connection gets a new producer name. So deduplication never drops a resent event, and a half-dead connection
/// that still holds the old name is not in the way.
async fn connect(topic: &Topic, part: &TopicName) -> anyhow::Result<ProducerSession> {
    let mut connection = topic.client.connect_to_owner(part).await?;
    let name = format!("backfill-{:012x}", fastrand::u64(..1 << 48));
    let producer = CommandProducer {
        topic: part.to_string(),
        producer_name: Some(name.clone()),
        schema: Some(topic.needs.schema.clone()),
        initial_subscription_name: topic.initial_subscription.clone(),
        ..CommandProducer::default()
    };
    let created = connection
        .ask(Type::Producer, |command| command.producer = Some(producer), |answer| answer.producer_success)
        .await?;
    let writer = EntryWriter::new(&name, created.schema_version, connection.max_message_size);
    Ok(ProducerSession { connection, writer, in_flight: VecDeque::new(), next_sequence_id: 0, unframed: (0, 0) })
}
