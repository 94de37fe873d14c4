//! Frames of Pulsar's binary protocol.
//!
//! The `pulsar` crate's codec copies each frame twice and checks it a byte at a time, which costs more than all the
//! rest of a backfill. Its message types are used as they are.

use anyhow::{Context, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message;
use pulsar::proto::base_command::Type;
use pulsar::proto::{BaseCommand, CommandMessage, CommandSendReceipt, MessageMetadata};

/// This is far above the largest message that brokers allow by default, 5 MiB.
const MAX_FRAME_BYTES: usize = 128 << 20;
pub const CHECKSUM_MAGIC: [u8; 2] = [0x0e, 0x01];

pub enum Frame {
    Receipt(CommandSendReceipt),
    Message(CommandMessage, Payload),
    /// The topic now lives in the cluster with this service URL.
    TopicMigrated(String),
    Other(Box<BaseCommand>),
}

/// The two commands that come by the million, without the sixty other members of a `BaseCommand`, and one that the
/// `pulsar` crate lacks.
#[derive(Message)]
struct Frequent {
    #[prost(message, optional, tag = "7")]
    receipt: Option<CommandSendReceipt>,
    #[prost(message, optional, tag = "9")]
    message: Option<CommandMessage>,
    #[prost(message, optional, boxed, tag = "68")]
    migrated: Option<Box<CommandTopicMigrated>>,
}

#[derive(Clone, PartialEq, Message)]
struct CommandTopicMigrated {
    #[prost(string, optional, tag = "3")]
    url: Option<String>,
    #[prost(string, optional, tag = "4")]
    tls_url: Option<String>,
}

pub struct Payload(Bytes);

impl Payload {
    /// The message's metadata and its body.
    pub fn open(mut self) -> anyhow::Result<(MessageMetadata, Bytes)> {
        if self.0.starts_with(&CHECKSUM_MAGIC) {
            self.0.advance(CHECKSUM_MAGIC.len());
            ensure!(self.0.try_get_u32()? == crc32c::crc32c(&self.0), "a message's checksum is wrong");
        }
        Ok((MessageMetadata::decode(take_sized(&mut self.0)?)?, self.0))
    }
}

/// Takes the first frame off `input`, once all of it is there.
pub fn decode(input: &mut BytesMut) -> anyhow::Result<Option<Frame>> {
    let Some(length) = input.first_chunk().map(|length| u32::from_be_bytes(*length) as usize) else { return Ok(None) };
    ensure!(
        length <= MAX_FRAME_BYTES,
        "the answer is not in Pulsar's binary protocol; check the URL's port and scheme"
    );
    if input.len() < 4 + length {
        return Ok(None);
    }
    input.advance(4);
    let mut rest = input.split_to(length).freeze();
    let command = take_sized(&mut rest)?;
    Ok(Some(match Frequent::decode(&command[..])? {
        Frequent { receipt: Some(receipt), .. } => Frame::Receipt(receipt),
        Frequent { message: Some(message), .. } => Frame::Message(message, Payload(rest)),
        Frequent { migrated: Some(to), .. } => {
            let urls: Vec<String> = to.url.into_iter().chain(to.tls_url).filter(|url| !url.is_empty()).collect();
            Frame::TopicMigrated(urls.join(" or "))
        }
        _ => Frame::Other(Box::new(BaseCommand::decode(command)?)),
    }))
}

/// Takes a run of bytes that has its length in front.
pub fn take_sized(input: &mut Bytes) -> anyhow::Result<Bytes> {
    let length = input.try_get_u32().ok().map(|length| length as usize).filter(|length| *length <= input.len());
    Ok(input.split_to(length.context("a part of a Pulsar frame is longer than the frame")?))
}

/// Appends a frame without a payload. `fill` sets the member that goes with `kind`.
pub fn encode(kind: Type, fill: impl FnOnce(&mut BaseCommand), out: &mut Vec<u8>) {
    let mut command = BaseCommand { r#type: kind.into(), ..BaseCommand::default() };
    fill(&mut command);
    let bytes = command.encode_to_vec();
    out.put_u32(bytes.len() as u32 + 4);
    out.put_u32(bytes.len() as u32);
    out.extend_from_slice(&bytes);
}
