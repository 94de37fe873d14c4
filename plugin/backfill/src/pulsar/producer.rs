//! Sends one partition's messages, and goes on through any number of reconnects until each is acknowledged.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use engine::Backoff;
use pulsar::proto::base_command::Type;
use pulsar::proto::{CommandProducer, CommandSendReceipt};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::Instant;

use super::client::Client;
use super::connection::Connection;
use super::entry::{Entry, EntryLimits, EntryWriter, MAX_BATCH_MESSAGES};
use super::error::{BrokerError, BrokerErrorKind};
use super::frame::Frame;
use super::message::{Message, MessageTemplate};
use super::topic_name::TopicName;

/// A broker stops reading at 1,000 unanswered sends. Further sends wait in the socket and keep it busy.
const MAX_IN_FLIGHT: usize = 5000;
/// Frames are written in bursts of about this size, and only once this many of the places in flight are free.
const BURST_BYTES: usize = 256 << 10;
const BURST_ENTRIES: usize = 1000;
/// A connection that owes a receipt for this long counts as dead. The time grows with each such connection in a row,
/// in case the broker is only slow.
const FIRST_RECEIPT_TIMEOUT: Duration = Duration::from_secs(10);
const IDLE_RECONNECT_PAUSE: Duration = Duration::from_secs(1);

/// How many messages of a group the broker has yet to acknowledge.
pub type Unacknowledged = Arc<AtomicU64>;

/// Messages for one partition.
pub struct PendingMessages {
    pub messages: Vec<u8>,
    /// The producer lowers this count by each message that the broker acknowledges.
    pub unacknowledged: Unacknowledged,
    pub _memory_permits: Arc<OwnedSemaphorePermit>,
}

/// What a producer asks of its owner, and tells it.
pub trait ProducerOwner: Send + Sync + 'static {
    fn entry_limits(&self) -> EntryLimits;

    /// The producer sends nothing until this returns, because another broker may own the partition now.
    fn reconnected(&self) -> impl Future<Output = ()> + Send;

    fn acknowledged(&self, entries: u64, messages: u64);
}

/// What the producers of all partitions of a topic have in common.
#[derive(Clone)]
pub struct ProducerSettings {
    pub client: Arc<Client>,
    pub template: Arc<MessageTemplate>,
    /// Each producer's name is this text, a dash and a random number.
    pub name_prefix: String,
    pub max_stall: Duration,
}

pub struct Producer<Owner> {
    settings: ProducerSettings,
    partition: TopicName,
    owner: Owner,
    backoff: Backoff,
    /// How many connections were given up for their silence since the last receipt.
    timeouts: u32,
    /// A batch's size limit, which falls when the broker refuses a batch as too large or is slow to take it.
    max_batch_messages: usize,
    pending: VecDeque<PendingMessages>,
    /// How many bytes of the first of `pending` are acknowledged.
    acknowledged_bytes: usize,
}

/// A producer's life on one connection.
struct ProducerSession {
    connection: Connection,
    writer: EntryWriter,
    in_flight: VecDeque<Entry>,
    next_sequence_id: u64,
    /// The messages that are not yet framed begin in `pending[unframed_index]`, at the byte `unframed_offset`.
    unframed_index: usize,
    unframed_offset: usize,
}

impl ProducerSettings {
    /// Has the broker create a subscription at the start of a partition, which needs no right to use the REST API.
    pub async fn create_subscription(&self, partition: &TopicName, name: &str) -> anyhow::Result<()> {
        self.connect(partition, Some(name.to_owned())).await.map(drop)
    }

    /// Each connection gets a new producer name. So deduplication never drops a resent message, and a half-dead
    /// connection that still holds the old name is not in the way.
    async fn connect(&self, partition: &TopicName, subscription: Option<String>) -> anyhow::Result<ProducerSession> {
        let mut connection = self.client.connect_to_owner(partition).await?;
        let name = format!("{}-{:08x}", self.name_prefix, fastrand::u32(..));
        let producer = CommandProducer {
            topic: partition.to_string(),
            producer_name: Some(name.clone()),
            schema: Some(self.template.schema.clone()),
            initial_subscription_name: subscription,
            ..CommandProducer::default()
        };
        let created = connection
            .ask(Type::Producer, |command| command.producer = Some(producer), |answer| answer.producer_success)
            .await?;
        Ok(ProducerSession {
            connection,
            writer: EntryWriter::new(self.template.clone(), &name, created.schema_version),
            in_flight: VecDeque::new(),
            next_sequence_id: 0,
            unframed_index: 0,
            unframed_offset: 0,
        })
    }
}

impl<Owner: ProducerOwner> Producer<Owner> {
    pub fn new(settings: ProducerSettings, partition: TopicName, owner: Owner) -> Self {
        Producer {
            backoff: Backoff::new(settings.max_stall),
            timeouts: 0,
            max_batch_messages: MAX_BATCH_MESSAGES,
            pending: VecDeque::new(),
            acknowledged_bytes: 0,
            settings,
            partition,
            owner,
        }
    }

    /// Returns once `incoming` is closed and all that it gave is acknowledged.
    pub async fn run(mut self, mut incoming: mpsc::UnboundedReceiver<PendingMessages>) -> anyhow::Result<()> {
        let (partition, mut is_first_attempt, mut was_allowed) = (self.partition.clone(), true, false);
        loop {
            let connect = async {
                let session = self.settings.connect(&partition, None).await?;
                if !is_first_attempt {
                    self.owner.reconnected().await;
                }
                anyhow::Ok(session)
            };
            let error = match self.backoff.watch(format!("Pulsar to open {partition}"), connect).await? {
                Ok(mut session) => {
                    was_allowed = true;
                    let Err(error) = self.send_loop(&mut session, &mut incoming).await else { return Ok(()) };
                    self.shrink_batches_after(error, &session)
                }
                Err(error) => error,
            };
            is_first_attempt = false;
            if BrokerError::is_lasting(&error, was_allowed) {
                return Err(error.context(format!("cannot send to {partition}")));
            }
            if self.pending.is_empty() {
                tracing::debug!("no connection for {partition}: {error:#}");
                // A producer with nothing to send is not stalled.
                self.backoff.progressed();
                match tokio::time::timeout(IDLE_RECONNECT_PAUSE, incoming.recv()).await {
                    Ok(Some(messages)) => self.pending.push_back(messages),
                    Ok(None) => return Ok(()),
                    Err(_) => continue,
                }
            }
            self.backoff.sleep(format!("Pulsar to take messages for {partition}: {error:#}")).await?;
        }
    }

    /// A broker does not announce a topic's own `maxMessageSize`, and our role may not be allowed to read it.
    fn shrink_batches_after(&mut self, error: anyhow::Error, session: &ProducerSession) -> anyhow::Error {
        if BrokerError::kind_of(&error) != Some(BrokerErrorKind::TooLarge) {
            return error;
        }
        match session.in_flight.iter().map(|entry| entry.messages).max() {
            Some(largest @ 2..) => {
                self.max_batch_messages = largest / 2;
                anyhow::anyhow!("a batch of {largest} messages was larger than the topic's maxMessageSize")
            }
            _ => error.context("a single message is larger than the topic's maxMessageSize; raise that limit"),
        }
    }

    async fn send_loop(
        &mut self,
        session: &mut ProducerSession,
        incoming: &mut mpsc::UnboundedReceiver<PendingMessages>,
    ) -> anyhow::Result<()> {
        session.unframed_offset = self.acknowledged_bytes;
        let receipt_timeout = FIRST_RECEIPT_TIMEOUT.min(self.settings.max_stall / 3);
        let (mut is_open, mut owed_since) = (true, Instant::now());
        let mut tick = tokio::time::interval(Duration::from_secs(1));
        tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while is_open || !self.pending.is_empty() {
            if session.in_flight.is_empty() {
                owed_since = Instant::now();
            }
            if self.pending.is_empty() {
                self.backoff.progressed();
            }
            self.write_frames(session)?;
            let is_idle = session.in_flight.is_empty();
            tokio::select! {
                biased;
                messages = incoming.recv(), if is_open => match messages {
                    Some(messages) => self.pending.push_back(messages),
                    None => is_open = false,
                },
                exchanged = session.connection.exchange() => {
                    exchanged?;
                    if self.take_receipts(session).await? {
                        owed_since = Instant::now();
                    }
                }
                _ = tick.tick(), if !is_idle => {
                    if owed_since.elapsed() > receipt_timeout * (1 + self.timeouts) {
                        self.timeouts += 1;
                        bail!("no acknowledgement came in {} s", owed_since.elapsed().as_secs());
                    } else if owed_since.elapsed() > Duration::from_secs(1) {
                        self.backoff.waiting_for(format_args!("Pulsar to acknowledge messages on {}", self.partition))?;
                    }
                }
            }
        }
        Ok(())
    }

    fn write_frames(&mut self, session: &mut ProducerSession) -> anyhow::Result<()> {
        // A broker also goes silent to enforce a publish rate, and charges each message that it has read against that
        // rate. So after a silence, one message at a time probes it, and does not deepen the debt.
        let max_in_flight = if self.timeouts > 0 { 1 } else { MAX_IN_FLIGHT };
        if !session.connection.outgoing.is_empty()
            || session.in_flight.len() > max_in_flight.saturating_sub(BURST_ENTRIES)
            || session.unframed_index == self.pending.len()
        {
            return Ok(());
        }
        let mut limits = self.owner.entry_limits();
        limits.max_bytes = limits.max_bytes.min(session.connection.max_message_size);
        limits.max_messages = limits.max_messages.min(self.max_batch_messages).min(max_in_flight);
        session.writer.publish_time = jiff::Timestamp::now().as_millisecond() as u64;
        while let Some(pending) = self.pending.get(session.unframed_index)
            && session.connection.outgoing.len() < BURST_BYTES
            && session.in_flight.len() < max_in_flight
        {
            let messages = &pending.messages[session.unframed_offset..];
            self.check_size(messages, session.connection.max_message_size)?;
            let entry =
                session.writer.write(messages, limits, session.next_sequence_id, &mut session.connection.outgoing);
            session.in_flight.push_back(entry);
            session.next_sequence_id += 1;
            session.unframed_offset += entry.taken_bytes;
            if session.unframed_offset == pending.messages.len() {
                (session.unframed_index, session.unframed_offset) = (session.unframed_index + 1, 0);
            }
        }
        Ok(())
    }

    /// A broker hangs up without a word on a frame above its own limit.
    fn check_size(&self, messages: &[u8], max_message_size: usize) -> Result<(), BrokerError> {
        match Message::all(messages).next().map(|first| self.settings.template.stored_bytes(first)) {
            Some(bytes) if bytes > max_message_size as u64 => Err(BrokerError::new(
                BrokerErrorKind::Refused,
                format!(
                    "a message of {bytes} bytes does not fit the broker's maxMessageSize of {max_message_size}; raise it"
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Returns whether any receipt came.
    async fn take_receipts(&mut self, session: &mut ProducerSession) -> anyhow::Result<bool> {
        let (mut entries, mut messages) = (0, 0);
        let result = async {
            while let Some(frame) = session.connection.next_frame().await? {
                if let Frame::Receipt(receipt) = frame {
                    messages += self.acknowledge(session, &receipt)?;
                    entries += 1;
                }
            }
            anyhow::Ok(())
        }
        .await;
        if entries > 0 {
            self.owner.acknowledged(entries, messages);
            self.timeouts = 0;
            self.backoff.progressed();
        }
        result.map(|()| entries > 0)
    }

    fn acknowledge(&mut self, session: &mut ProducerSession, receipt: &CommandSendReceipt) -> anyhow::Result<u64> {
        let due = session.next_sequence_id - session.in_flight.len() as u64;
        ensure!(
            receipt.sequence_id == due,
            "the broker sent the receipt {} before the receipt {due}",
            receipt.sequence_id
        );
        // A broker answers a message that it dropped as a duplicate with the ledger id -1.
        ensure!(
            receipt.message_id.as_ref().is_some_and(|id| id.ledger_id != u64::MAX),
            "the broker did not store an entry"
        );
        let entry = session.in_flight.pop_front().context("the broker sent a receipt while no send was pending")?;
        let first = &self.pending[0];
        first.unacknowledged.fetch_sub(entry.messages as u64, Ordering::Relaxed);
        self.acknowledged_bytes += entry.taken_bytes;
        if self.acknowledged_bytes == first.messages.len() {
            self.pending.pop_front();
            self.acknowledged_bytes = 0;
            session.unframed_index -= 1;
        }
        Ok(entry.messages as u64)
    }
}
