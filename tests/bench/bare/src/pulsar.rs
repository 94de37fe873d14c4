//! Pulsar's binary protocol, for a topic without partitions on a lone broker.

use anyhow::ensure;

use crate::{Link, int_at, length_of, sized};

const CONNECT: u8 = 2;
const CONNECTED: u8 = 3;
const SUBSCRIBE: u8 = 4;
const PRODUCER: u8 = 5;
const SEND: u8 = 6;
const SEND_RECEIPT: u8 = 7;
const MESSAGE: u8 = 9;
const FLOW: u8 = 11;
const SUCCESS: u8 = 13;
const PRODUCER_SUCCESS: u8 = 17;
const PING: u8 = 18;
const PONG: u8 = 19;
const LOOKUP: u8 = 23;
const LOOKUP_RESPONSE: u8 = 24;
const PAYLOAD: &[u8] = b"\0\x02\x20BACK_FILL_INSERT\0";

/// A protobuf message being built.
#[derive(Clone, Default)]
struct Fields(Vec<u8>);

impl Fields {
    fn varint(mut self, mut value: u64) -> Fields {
        while value > 0x7f {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    fn number(self, tag: u8, value: u64) -> Fields {
        self.varint(u64::from(tag) << 3).varint(value)
    }

    fn bytes(self, tag: u8, bytes: impl AsRef<[u8]>) -> Fields {
        let mut fields = self.varint(u64::from(tag) << 3 | 2).varint(bytes.as_ref().len() as u64);
        fields.0.extend_from_slice(bytes.as_ref());
        fields
    }

    fn properties(self, tag: u8) -> Fields {
        let pair = |key, value| Fields::default().bytes(1, key).bytes(2, value).0;
        self.bytes(tag, pair("segpos", "-1:-1")).bytes(tag, pair("token", ""))
    }
}

struct Connection(Link);

impl Connection {
    fn to_owner_of(address: &str, topic: &str) -> anyhow::Result<Connection> {
        let mut connection = Connection(Link::open(address)?);
        connection.send(CONNECT, Fields::default().bytes(1, "bare").number(4, 15), &[])?;
        connection.expect(CONNECTED)?;
        connection.send(LOOKUP, Fields::default().bytes(1, topic).number(2, 0), &[])?;
        connection.expect(LOOKUP_RESPONSE)?;
        Ok(connection)
    }

    fn send(&mut self, kind: u8, command: Fields, rest: &[u8]) -> std::io::Result<()> {
        let command = Fields::default().number(1, kind.into()).bytes(kind, command.0).0;
        self.0.put(&[&((4 + command.len() + rest.len()) as u32).to_be_bytes(), &length_of(&command), &command, rest])
    }

    fn expect(&mut self, kind: u8) -> anyhow::Result<()> {
        loop {
            let length = int_at(self.0.take(4)?, 0);
            let frame = self.0.take(length)?;
            if frame[5] != PING {
                ensure!(frame[5] == kind, "Pulsar says: {}", String::from_utf8_lossy(frame));
                return Ok(());
            }
            self.send(PONG, Fields::default(), &[])?;
        }
    }
}

/// A producer that waits for each acknowledgement.
pub struct Producer(Connection);

impl Producer {
    pub fn open(address: &str, topic: &str) -> anyhow::Result<Producer> {
        let mut connection = Connection::to_owner_of(address, topic)?;
        connection.send(PRODUCER, Fields::default().bytes(1, topic).number(2, 0).number(3, 1).bytes(4, "bare"), &[])?;
        connection.expect(PRODUCER_SUCCESS).map(|()| Producer(connection))
    }

    /// Sends each message as an entry of its own. The keys are in Base64.
    pub fn send(&mut self, keys: &[String], value: &[u8]) -> anyhow::Result<()> {
        for key in keys {
            let entry = with_checksum(&[&sized(&metadata(key).0), value].concat());
            self.0.send(SEND, Fields::default().number(1, 0).number(2, 0), &entry)?;
        }
        keys.iter().try_for_each(|_| self.0.expect(SEND_RECEIPT))
    }
}

fn metadata(key: &str) -> Fields {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    Fields::default().bytes(1, "bare").number(2, 0).number(3, now).bytes(6, key).number(17, 1)
}

fn with_checksum(checked: &[u8]) -> Vec<u8> {
    [&[0x0e, 0x01][..], &crc32c::crc32c(checked).to_be_bytes(), checked].concat()
}

/// Sends `keys` messages whose keys have `key_length` characters, in entries of `batch`. One entry's bytes serve for all.
/// They are events, or with `value_length` rows.
pub fn publish(
    address: &str,
    topic: &str,
    keys: u64,
    key_length: usize,
    batch: u64,
    value_length: Option<usize>,
) -> anyhow::Result<u64> {
    let Producer(mut connection) = Producer::open(address, topic)?;
    let text = |length| std::iter::repeat_with(fastrand::alphanumeric).take(length).collect::<String>();
    let value = || value_length.map_or(PAYLOAD.into(), |length| text(length).into_bytes());
    let with_properties = |fields: Fields, tag| if value_length.is_some() { fields } else { fields.properties(tag) };
    let item = |_| {
        let (fields, value) = (with_properties(Fields::default(), 1), value());
        [sized(&fields.bytes(2, text(key_length)).number(3, value.len() as u64).number(6, 1).0), value]
    };
    let metadata = metadata(&text(key_length));
    let checked: Vec<u8> = match batch {
        1 => [sized(&with_properties(metadata, 4).0), value()].concat(),
        _ => std::iter::once(sized(&metadata.number(11, batch).0)).chain((0..batch).flat_map(item)).flatten().collect(),
    };
    let entry = with_checksum(&checked);

    let (entries, in_flight) = (keys.div_ceil(batch), (100_000 / batch).min(5000).min(32_000_000 / entry.len() as u64));
    for index in 0..entries + in_flight {
        if index >= in_flight {
            connection.expect(SEND_RECEIPT)?;
        }
        if index < entries {
            connection.send(SEND, Fields::default().number(1, 0).number(2, index).number(3, batch), &entry)?;
        }
    }
    Ok(entries * batch)
}

/// Receives the first `entries` entries of a topic, and looks at none.
pub fn read(address: &str, topic: &str, entries: u64) -> anyhow::Result<u64> {
    let mut connection = Connection::to_owner_of(address, topic)?;
    let earliest = Fields::default().number(1, u64::MAX).number(2, u64::MAX);
    let reader = Fields::default().bytes(1, topic).bytes(2, "bare").number(3, 0).number(4, 0).number(5, 1).number(8, 0);
    connection.send(SUBSCRIBE, reader.bytes(9, earliest.0), &[])?;
    connection.expect(SUCCESS)?;
    connection.send(FLOW, Fields::default().number(1, 0).number(2, i32::MAX as u64), &[])?;
    (0..entries).try_for_each(|_| connection.expect(MESSAGE)).map(|()| entries)
}
