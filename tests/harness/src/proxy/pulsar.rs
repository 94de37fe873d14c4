//! Frames of Pulsar's binary protocol. The numbers are those of PulsarApi.proto.

use std::io::{self, Read};

use prost::encoding::{decode_varint, encode_varint};

use super::{Fault, Frame, Protocol, read_framed};

pub const CONNECT: u64 = 2;
pub const PRODUCER: u64 = 5;
pub const SEND: u64 = 6;
pub const SEND_RECEIPT: u64 = 7;
pub const PRODUCER_SUCCESS: u64 = 17;
pub const PING: u64 = 18;
pub const PONG: u64 = 19;
pub const LOOKUP: u64 = 23;
pub const LOOKUP_RESPONSE: u64 = 24;
const CONNECTED: u64 = 3;
const SEND_ERROR: u64 = 8;
const ERROR: u64 = 14;

/// Codes for [`Fault::PulsarError`].
pub mod error {
    pub const PERSISTENCE: u64 = 2;
    pub const AUTHORIZATION: u64 = 4;
    pub const SERVICE_NOT_READY: u64 = 6;
    pub const QUOTA_HOLDS_PRODUCER: u64 = 7;
    pub const QUOTA_REFUSES_PRODUCER: u64 = 8;
    pub const TOPIC_TERMINATED: u64 = 15;
    pub const PRODUCER_BUSY: u64 = 16;
}

pub(super) struct Binary {
    pub(super) proxy_url: String,
    pub(super) max_message_size: Option<u64>,
}

impl Protocol for Binary {
    fn read(&self, from: &mut dyn Read) -> io::Result<Vec<u8>> {
        read_framed(from, 4)
    }

    fn inspect(&self, bytes: &mut Vec<u8>, _from_client: bool) -> Frame {
        let (kind, mut fields) = command(bytes);
        if kind == LOOKUP_RESPONSE {
            if let Some((_, broker_url)) = fields.iter_mut().find(|(number, _)| *number == 1) {
                *broker_url = Value::Bytes(self.proxy_url.as_bytes());
            }
            *bytes = frame(kind, &fields);
        } else if let (CONNECTED, Some(size)) = (kind, self.max_message_size) {
            fields.retain(|(number, _)| *number != 3);
            fields.push((3, Value::Number(size)));
            *bytes = frame(kind, &fields);
        }
        Frame::Pulsar(kind)
    }

    fn forge(&self, fault: &Fault, _frame: &Frame, bytes: &[u8]) -> Option<Vec<u8>> {
        let &Fault::PulsarError(code) = fault else { return None };
        let (code, message) = (Value::Number(code), Value::Bytes(b"forged by the proxy"));
        match command(bytes) {
            (SEND | SEND_RECEIPT, fields) => {
                let (producer, sequence) = (field(&fields, 1)?, field(&fields, 2)?);
                Some(frame(SEND_ERROR, &[(1, producer), (2, sequence), (3, code), (4, message)]))
            }
            (PRODUCER, fields) => Some(frame(ERROR, &[(1, field(&fields, 3)?), (2, code), (3, message)])),
            _ => None,
        }
    }
}

/// The two kinds of protobuf value that commands use.
#[derive(Clone, Copy)]
enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

type Field<'a> = (u64, Value<'a>);

/// A command's type and fields. They are the envelope's field 1, and its field with the type's number.
fn command(frame: &[u8]) -> (u64, Vec<Field<'_>>) {
    let size = u32::from_be_bytes(frame[4..8].try_into().expect("four bytes")) as usize;
    let envelope = decode(&frame[8..8 + size]);
    let Some(Value::Number(kind)) = field(&envelope, 1) else { panic!("a command has a type") };
    match field(&envelope, kind) {
        Some(Value::Bytes(message)) => (kind, decode(message)),
        _ => (kind, Vec::new()),
    }
}

fn frame(kind: u64, fields: &[Field<'_>]) -> Vec<u8> {
    let envelope = encode(&[(1, Value::Number(kind)), (kind, Value::Bytes(&encode(fields)))]);
    let size = envelope.len() as u32;
    [&(size + 4).to_be_bytes()[..], &size.to_be_bytes(), &envelope].concat()
}

fn field<'a>(fields: &[Field<'a>], number: u64) -> Option<Value<'a>> {
    fields.iter().find(|field| field.0 == number).map(|field| field.1)
}

/// Stops at a fixed-width field: only statistics have those.
fn decode(mut bytes: &[u8]) -> Vec<Field<'_>> {
    std::iter::from_fn(|| {
        let (tag, number) = (decode_varint(&mut bytes).ok()?, decode_varint(&mut bytes).ok()?);
        match tag & 7 {
            0 => Some((tag >> 3, Value::Number(number))),
            2 => Some((tag >> 3, Value::Bytes(bytes.split_off(..number as usize)?))),
            _ => None,
        }
    })
    .collect()
}

fn encode(fields: &[Field<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for &(number, value) in fields {
        let (head, tail) = match value {
            Value::Number(value) => ([number << 3, value], &[][..]),
            Value::Bytes(tail) => ([number << 3 | 2, tail.len() as u64], tail),
        };
        head.into_iter().for_each(|value| encode_varint(value, &mut bytes));
        bytes.extend(tail);
    }
    bytes
}
