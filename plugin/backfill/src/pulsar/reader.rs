//! Reads a partition through a subscription that is not durable, and so leaves nothing behind.

use std::time::Duration;

use anyhow::{bail, ensure};
use bytes::Bytes;
use engine::Backoff;
use pulsar::proto::base_command::Type;
use pulsar::proto::command_ack::AckType;
use pulsar::proto::command_subscribe::InitialPosition;
use pulsar::proto::{CommandAck, CommandFlow, CommandGetLastMessageId, CommandSubscribe, MessageMetadata};

use super::client::Client;
use super::connection::Connection;
use super::error::BrokerError;
use super::frame::Frame;
use super::position::Position;
use super::topic_name::TopicName;

const PERMITS: u32 = 200_000;
/// After this long without a message, the reader asks whether only entries that are never delivered are left.
const QUIET: Duration = Duration::from_secs(1);
const MAX_QUIET_PERIODS: u32 = 30;

/// The caller refused an entry, so reading it again cannot help.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct EntryRefused(anyhow::Error);

pub struct PartitionReader {
    partition: TopicName,
    session: Option<ReaderSession>,
    /// With this, the reader begins so far in the past and sees every message. Without, it reads the whole partition as
    /// compacted.
    look_back: Option<Duration>,
    last_read: Option<Position>,
    backoff: Backoff,
}

/// The reader's life on one connection.
struct ReaderSession {
    connection: Connection,
    used_permits: u32,
}

impl PartitionReader {
    /// The reader begins with the first message that the partition holds, and sees it as compacted.
    pub fn new(partition: TopicName, max_stall: Duration) -> PartitionReader {
        PartitionReader { partition, session: None, look_back: None, last_read: None, backoff: Backoff::new(max_stall) }
    }

    /// The reader begins with the messages of the last `look_back`.
    pub fn following(partition: TopicName, look_back: Duration, max_stall: Duration) -> PartitionReader {
        PartitionReader { look_back: Some(look_back), ..PartitionReader::new(partition, max_stall) }
    }

    /// The reader begins after this entry, if one is given.
    pub fn after(self, last_read: Option<Position>) -> PartitionReader {
        PartitionReader { last_read, ..self }
    }

    /// Gives `take` each entry in order, through the one that is the last now. It reconnects as often as it must.
    pub async fn catch_up(
        &mut self,
        client: &Client,
        mut take: impl FnMut(Position, MessageMetadata, Bytes) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        // A broker hangs up on a connection that does not answer its pings, as one that lay idle has not.
        self.session = None;
        loop {
            match self.read_to_end(client, &mut take).await {
                Err(error)
                    if error.is::<EntryRefused>() || BrokerError::is_lasting(&error, self.last_read.is_some()) =>
                {
                    return Err(error.context(format!("cannot read {}", self.partition)));
                }
                Err(error) => self.backoff.sleep(format!("Pulsar to deliver {}: {error:#}", self.partition)).await?,
                Ok(()) => return Ok(()),
            }
        }
    }

    /// Like [`PartitionReader::catch_up`], but it keeps its connection from one call to the next, and fails if that breaks.
    pub async fn read_to_end(
        &mut self,
        client: &Client,
        mut take: impl FnMut(Position, MessageMetadata, Bytes) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut session = match self.session.take() {
            Some(session) => session,
            None => self.subscribe(client).await?,
        };
        let (mut end, mut quiet_periods) = (None, 0);
        session.ask_for_last_position(self.last_read);
        while end.is_none_or(|end: Position| end.entry >= 0 && self.last_read < Some(end)) {
            session.grant_permits();
            if let Ok(exchanged) = tokio::time::timeout(QUIET, session.connection.exchange()).await {
                exchanged?;
            } else {
                quiet_periods += 1;
                ensure!(quiet_periods < MAX_QUIET_PERIODS, "the broker delivers no message");
                self.backoff.waiting_for(format_args!("Pulsar to deliver {}", self.partition))?;
                session.ask_for_last_position(self.last_read);
            }
            while let Some(frame) = session.connection.next_frame().await? {
                match frame {
                    Frame::Message(message, payload) => {
                        let (metadata, body) = payload.open()?;
                        session.used_permits += metadata.num_messages_in_batch().max(1) as u32;
                        let position = Position::from(&message.message_id);
                        take(position, metadata, body).map_err(EntryRefused)?;
                        self.last_read = Some(position);
                        self.backoff.progressed();
                        quiet_periods = 0;
                    }
                    Frame::Other(command) => {
                        let Some(answer) = command.get_last_message_id_response else { continue };
                        let end = *end.get_or_insert((&answer.last_message_id).into());
                        // The broker moves the cursor by itself over markers, which it never delivers. While it reads
                        // the compacted part of a topic, the cursor may be ahead of what has been delivered.
                        let cursor = answer.consumer_mark_delete_position.as_ref().map(Position::from);
                        if (quiet_periods > 0 || self.look_back.is_some()) && cursor >= Some(end) {
                            self.last_read = self.last_read.max(Some(end));
                        }
                    }
                    _ => bail!("the broker sent a frame that is not meant for a consumer"),
                }
            }
        }
        self.session = Some(session);
        Ok(())
    }

    async fn subscribe(&mut self, client: &Client) -> anyhow::Result<ReaderSession> {
        let mut connection = client.connect_to_owner(&self.partition).await?;
        let subscribe = |prefix: &str| CommandSubscribe {
            topic: self.partition.to_string(),
            subscription: format!("{prefix}cassandra-cdc-reader-{:012x}", fastrand::u64(..1 << 48)),
            durable: Some(false),
            start_message_id: Some(self.last_read.unwrap_or(Position::EARLIEST).into()),
            initial_position: Some(InitialPosition::Earliest.into()),
            read_compacted: Some(self.look_back.is_none()),
            start_message_rollback_duration_sec: self.look_back.map(|time| time.as_secs()),
            force_topic_creation: Some(false),
            ..CommandSubscribe::default()
        };
        let mut ask = async |subscribe| {
            connection
                .ask(Type::Subscribe, |command| command.subscribe = Some(subscribe), |answer| answer.success)
                .await
        };
        if let Err(refusal) = ask(subscribe("")).await {
            let prefix = required_prefix(&refusal).ok_or(refusal)?;
            ask(subscribe(&prefix)).await?;
        }
        Ok(ReaderSession { connection, used_permits: PERMITS })
    }
}

/// In the subscription mode `Prefix` a name must begin with the role, which a client learns only from this refusal.
fn required_prefix(refusal: &anyhow::Error) -> Option<String> {
    let text = refusal.to_string();
    let (_, example) = text.split_once("prefixed by the authentication role, like ")?;
    example.split_once("-xxxx").map(|(role, _)| format!("{role}-"))
}

impl ReaderSession {
    fn grant_permits(&mut self) {
        if self.used_permits >= PERMITS / 2 {
            let flow = CommandFlow { consumer_id: 0, message_permits: std::mem::take(&mut self.used_permits) };
            self.connection.send(Type::Flow, |command| command.flow = Some(flow));
        }
    }

    /// Acknowledges what was read first, so that the answer shows how far the cursor has come.
    fn ask_for_last_position(&mut self, last_read: Option<Position>) {
        if let Some(position) = last_read {
            let ack_type = AckType::Cumulative.into();
            let ack = CommandAck { ack_type, message_id: vec![position.into()], ..CommandAck::default() };
            self.connection.send(Type::Ack, |command| command.ack = Some(ack));
        }
        let question = Some(CommandGetLastMessageId::default());
        self.connection.send(Type::GetLastMessageId, |command| command.get_last_message_id = question);
    }
}
