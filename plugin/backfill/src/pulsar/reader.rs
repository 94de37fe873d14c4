//! Reads the keys of a topic from its first message to its last, leaving no subscription behind.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::{Buf, Bytes};
use engine::Backoff;
use prost::Message;
use pulsar::proto::base_command::Type;
use pulsar::proto::command_ack::AckType;
use pulsar::proto::command_subscribe::InitialPosition;
use pulsar::proto::{
    CommandAck, CommandFlow, CommandGetLastMessageId, CommandGetLastMessageIdResponse, CommandSubscribe,
    CompressionType, MessageIdData, MessageMetadata,
};

use super::connection::BrokerError;
use super::frame::{Frame, take_sized};
use super::{Client, TopicName};
use crate::delivery::TopicInfo;

const PERMITS: u32 = 200_000;
const MAX_UNCOMPRESSED_BYTES: usize = 128 << 20;
/// After this long without a message, ask whether the rest of the topic is only entries that are never delivered.
const QUIET: Duration = Duration::from_secs(1);

/// The members of a batch item's metadata that we need. Its properties, which would cost four allocations, are skipped.
#[derive(Message)]
struct Item {
    #[prost(bytes = "bytes", optional, tag = "2")]
    key: Option<Bytes>,
    #[prost(int32, tag = "3")]
    payload_size: i32,
    #[prost(bool, tag = "4")]
    compacted_out: bool,
    #[prost(bool, tag = "6")]
    key_is_base64: bool,
}

/// Calls `each` with the key and the payload of every keyed message of an entry.
pub fn messages_of(metadata: MessageMetadata, body: Bytes, mut each: impl FnMut(&[u8], &[u8])) -> anyhow::Result<()> {
    ensure!(metadata.encryption_keys.is_empty(), "the topic's messages are encrypted");
    let mut decoded = Vec::new();
    let mut give = |key: &[u8], is_base64: bool, payload: &[u8]| {
        decoded.clear();
        if is_base64 {
            base64_simd::STANDARD.decode_append(key, &mut decoded).context("a key is not in Base64")?;
        }
        each(if is_base64 { &decoded } else { key }, payload);
        anyhow::Ok(())
    };
    // A chunk cannot be decompressed alone, and only matters for not being empty.
    let mut body = if metadata.num_chunks_from_msg() > 1 { body } else { decompress(&metadata, body)? };
    let Some(count) = metadata.num_messages_in_batch else {
        return metadata
            .partition_key
            .iter()
            .try_for_each(|key| give(key.as_bytes(), metadata.partition_key_b64_encoded(), &body));
    };
    for _ in 0..count {
        let item = Item::decode(take_sized(&mut body)?)?;
        let payload = body.get(..item.payload_size as usize).context("a batch is shorter than its messages")?;
        if let Some(key) = item.key.filter(|_| !item.compacted_out) {
            give(&key, item.key_is_base64, payload)?;
        }
        body.advance(item.payload_size as usize);
    }
    Ok(())
}

fn decompress(metadata: &MessageMetadata, body: Bytes) -> anyhow::Result<Bytes> {
    let size = metadata.uncompressed_size() as usize;
    if metadata.compression() == CompressionType::None || body.is_empty() {
        return Ok(body);
    }
    ensure!(size <= MAX_UNCOMPRESSED_BYTES, "a message is larger than {} MiB", MAX_UNCOMPRESSED_BYTES >> 20);
    let mut plain = vec![0; size];
    match metadata.compression() {
        CompressionType::Lz4 => drop(lz4_flex::block::decompress_into(&body, &mut plain)?),
        CompressionType::Zstd => drop(zstd::bulk::decompress_to_buffer(&body, &mut plain[..])?),
        CompressionType::Snappy => drop(snap::raw::Decoder::new().decompress(&body, &mut plain)?),
        CompressionType::Zlib | CompressionType::None => {
            flate2::read::ZlibDecoder::new(&body[..]).read_exact(&mut plain)?
        }
    }
    Ok(plain.into())
}

/// What reading a partition showed about its beginning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrimState {
    Empty,
    /// Its first message is the first that its producer sent.
    Whole,
    Trimmed,
}

/// Gives each entry of a partition to `take`, in order.
pub struct Reader<F> {
    take: F,
    beginning: TrimState,
    last_read: Option<MessageIdData>,
    end: Option<(i64, i64)>,
    backoff: Backoff,
}

impl<F: FnMut(MessageMetadata, Bytes) -> anyhow::Result<()>> Reader<F> {
    pub fn new(max_stall: Duration, take: F) -> Self {
        Reader { take, beginning: TrimState::Empty, last_read: None, end: None, backoff: Backoff::new(max_stall) }
    }

    /// Reads on through the entry that is the last one now.
    pub async fn catch_up(&mut self, client: &Client, part: &TopicName) -> anyhow::Result<TrimState> {
        self.end = None;
        loop {
            match self.read(client, part).await {
                Ok(()) => return Ok(self.beginning),
                Err(error) if BrokerError::is_final(&error) => return Err(error.context(format!("cannot read {part}"))),
                Err(error) => self.backoff.sleep(format!("Pulsar to deliver {part}: {error:#}")).await?,
            }
        }
    }

    async fn read(&mut self, client: &Client, part: &TopicName) -> anyhow::Result<()> {
        let mut connection = client.connect_to_owner(part).await?;
        let subscribe = CommandSubscribe {
            topic: part.to_string(),
            subscription: format!("cassandra-cdc-verify-{:012x}", fastrand::u64(..1 << 48)),
            durable: Some(false),
            start_message_id: Some(self.last_read.clone().unwrap_or(MessageIdData {
                ledger_id: u64::MAX,
                entry_id: u64::MAX,
                ..Default::default()
            })),
            initial_position: Some(InitialPosition::Earliest.into()),
            read_compacted: Some(true),
            force_topic_creation: Some(false),
            ..CommandSubscribe::default()
        };
        connection.ask(Type::Subscribe, |command| command.subscribe = Some(subscribe), |answer| answer.success).await?;
        let ask_last = |command: &mut pulsar::proto::BaseCommand| {
            command.get_last_message_id = Some(CommandGetLastMessageId::default())
        };
        let last =
            connection.ask(Type::GetLastMessageId, ask_last, |answer| answer.get_last_message_id_response).await?;
        let end = *self.end.get_or_insert(order(&last.last_message_id));
        if end.1 < 0 || self.last_read.as_ref().is_some_and(|id| order(id) >= end) {
            return Ok(());
        }

        let (mut used_permits, mut quiet_spells) = (PERMITS, 0);
        loop {
            if used_permits >= PERMITS / 2 {
                let flow = CommandFlow { consumer_id: 0, message_permits: std::mem::take(&mut used_permits) };
                connection.send(Type::Flow, |command| command.flow = Some(flow));
            }
            if let Ok(exchanged) = tokio::time::timeout(QUIET, connection.exchange()).await {
                exchanged?;
            } else {
                quiet_spells += 1;
                ensure!(quiet_spells < 30, "no message comes");
                self.backoff.waiting_for(format_args!("Pulsar to deliver {part}"))?;
                if let Some(id) = self.last_read.clone() {
                    let ack = CommandAck {
                        ack_type: AckType::Cumulative.into(),
                        message_id: vec![id],
                        ..CommandAck::default()
                    };
                    connection.send(Type::Ack, |command| command.ack = Some(ack));
                }
                connection.send(Type::GetLastMessageId, ask_last);
            }
            while let Some(frame) = connection.next_frame().await? {
                let reached = match frame {
                    Frame::Message(message, payload) => {
                        let (metadata, body) = payload.open()?;
                        used_permits += metadata.num_messages_in_batch().max(1) as u32;
                        quiet_spells = 0;
                        self.accept(message.message_id, metadata, body)?
                    }
                    Frame::Other(command) => match command.get_last_message_id_response {
                        Some(CommandGetLastMessageIdResponse { consumer_mark_delete_position: Some(id), .. }) => {
                            order(&id)
                        }
                        _ => continue,
                    },
                    Frame::Receipt(_) => bail!("the broker acknowledges what we never sent"),
                };
                if reached >= end {
                    return Ok(());
                }
            }
        }
    }

    fn accept(&mut self, id: MessageIdData, metadata: MessageMetadata, body: Bytes) -> anyhow::Result<(i64, i64)> {
        if self.beginning == TrimState::Empty {
            self.beginning = if metadata.sequence_id > 0 { TrimState::Trimmed } else { TrimState::Whole };
        }
        (self.take)(metadata, body)
            .map_err(|error| engine::Failure::with_exit(engine::Exit::Fatal, format!("{error:#}")))?;
        self.backoff.progressed();
        Ok(order(self.last_read.insert(MessageIdData { batch_index: None, ..id })))
    }
}

/// Ids are unsigned on the wire, but -1 stands for "before the first".
fn order(id: &MessageIdData) -> (i64, i64) {
    (id.ledger_id as i64, id.entry_id as i64)
}

impl TopicInfo {
    /// Whether the topic is seen to have deleted messages. Pulsar keeps no record of that, so each sign is tried.
    pub async fn was_trimmed(&self, client: &Client, beginnings: &[TrimState]) -> bool {
        let parts = self.parts();
        let internals = match &self.admin {
            Some(admin) => admin.internal_stats(&parts).await.unwrap_or_default(),
            None => Vec::new(),
        };
        let is_empty = beginnings.iter().all(|beginning| *beginning == TrimState::Empty);
        beginnings.contains(&TrimState::Trimmed)
            || internals.iter().any(|part| part.entries_added_counter > part.number_of_entries)
            || (is_empty && client.schema(&parts[0]).await.is_ok_and(|schema| schema.is_some()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::pulsar::frame;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, ..crate::format::tests::seeded() })]

        #[test]
        fn no_bytes_make_the_decoders_panic(head in 0..12u32, bytes in prop::collection::vec(prop_oneof![0..12u8, any::<u8>()], 0..40), compression in 0..5, size in any::<u32>()) {
            let mut input = [&(bytes.len() as u32 + 4).to_be_bytes()[..], &head.to_be_bytes(), &bytes].concat()[..].into();
            if let Ok(Some(Frame::Message(_, payload))) = frame::decode(&mut input) {
                let _ = payload.open();
            }
            let metadata = MessageMetadata { compression: Some(compression), uncompressed_size: Some(size >> (head * 2 + 9)), num_messages_in_batch: Some(i32::MAX), ..Default::default() };
            let refused = messages_of(metadata, bytes.into(), |_, _| {}).is_err();
            prop_assert!(refused);
        }
    }
}
