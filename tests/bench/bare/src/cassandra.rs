//! CQL's native protocol, version 4.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::ensure;

use crate::{Link, int_at, sized};

const STARTUP: u8 = 1;
const QUERY: u8 = 7;
const PREPARE: u8 = 9;
const EXECUTE: u8 = 10;
const LOCAL_QUORUM: [u8; 2] = [0, 6];
const VALUES_WITHOUT_METADATA: u8 = 0x03;
const PAGE_SIZE: u8 = 0x04;
const CURSOR: u8 = 0x08;
const RANGES: u64 = 64;
const LOOKUPS_IN_FLIGHT: u64 = 128;

pub struct Connection(Link);

impl Connection {
    pub fn open(address: &str) -> anyhow::Result<Connection> {
        let mut connection = Connection(Link::open(address)?);
        connection.send(0, STARTUP, b"\0\x01\0\x0bCQL_VERSION\0\x053.0.0")?;
        connection.reply()?;
        Ok(connection)
    }

    pub fn execute(&mut self, statement: &str) -> anyhow::Result<()> {
        self.execute_all(&[statement])
    }

    /// Has all the statements in flight at once.
    pub fn execute_all(&mut self, statements: &[impl AsRef<str>]) -> anyhow::Result<()> {
        for (stream, statement) in (0..).zip(statements) {
            self.send(stream, QUERY, &[&sized(statement.as_ref().as_bytes())[..], &LOCAL_QUORUM, &[0]].concat())?;
        }
        statements.iter().try_for_each(|_| self.reply().map(drop))
    }

    /// Returns the start of an EXECUTE's body.
    fn prepare(&mut self, statement: &str) -> anyhow::Result<Vec<u8>> {
        self.send(0, PREPARE, &sized(statement.as_bytes()))?;
        Ok([&self.reply()?[4..22], &LOCAL_QUORUM].concat())
    }

    fn send(&mut self, stream: u16, opcode: u8, body: &[u8]) -> std::io::Result<()> {
        self.0.put(&[&[4, 0], &stream.to_be_bytes(), &[opcode], &sized(body)])
    }

    fn reply(&mut self) -> anyhow::Result<&[u8]> {
        let head = self.0.take(9)?;
        let (is_plain_success, length) = (head[1] == 0 && head[4] != 0, int_at(head, 5));
        let body = self.0.take(length)?;
        ensure!(is_plain_success, "Cassandra says: {}", String::from_utf8_lossy(body));
        Ok(body)
    }
}

/// Counts the rows of a query that has a marker for each end of a token range.
pub fn scan(address: &str, query: &str, page_size: u32) -> anyhow::Result<u64> {
    let next_range = AtomicU64::new(0);
    let edge = |range: u64| {
        sized(
            &i64::MIN
                .wrapping_add_unsigned((u128::from(u64::MAX) * u128::from(range) / u128::from(RANGES)) as u64)
                .to_be_bytes(),
        )
    };
    let read = || {
        let mut connection = Connection::open(address)?;
        let (statement, mut rows) = (connection.prepare(query)?, 0);
        while let range @ ..RANGES = next_range.fetch_add(1, Relaxed) {
            let (bounds, mut cursor) = ([edge(range), edge(range + 1)].concat(), Vec::new());
            loop {
                let flags = VALUES_WITHOUT_METADATA | PAGE_SIZE | if cursor.is_empty() { 0 } else { CURSOR };
                connection.send(
                    0,
                    EXECUTE,
                    &[&statement[..], &[flags, 0, 2], &bounds, &page_size.to_be_bytes(), &cursor].concat(),
                )?;
                let page = connection.reply()?;
                cursor = if int_at(page, 4) & 2 == 0 { Vec::new() } else { page[12..16 + int_at(page, 12)].to_vec() };
                rows += int_at(page, 12 + cursor.len()) as u64;
                if cursor.is_empty() {
                    break;
                }
            }
        }
        anyhow::Ok(rows)
    };
    std::thread::scope(|scope| {
        let readers: Vec<_> = (0..std::thread::available_parallelism()?.get()).map(|_| scope.spawn(read)).collect();
        readers.into_iter().map(|reader| reader.join().expect("a reader does not panic")).sum()
    })
}

/// Runs a query with one marker for each of the first `count` ids, and counts the rows.
pub fn look_up(address: &str, query: &str, count: u64) -> anyhow::Result<u64> {
    let mut connection = Connection::open(address)?;
    let (statement, mut rows) = (connection.prepare(query)?, 0);
    for index in 0..count + LOOKUPS_IN_FLIGHT {
        if index >= LOOKUPS_IN_FLIGHT {
            rows += int_at(connection.reply()?, 12) as u64;
        }
        if index < count {
            let id = sized(&crate::rows::id(index).to_be_bytes());
            connection.send(
                index as u16 & 0x7fff,
                EXECUTE,
                &[&statement[..], &[VALUES_WITHOUT_METADATA, 0, 1], &id].concat(),
            )?;
        }
    }
    Ok(rows)
}
