//! Changes rows of a benchmark table, and announces each as the CDC agent would.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::cassandra::Connection;
use crate::pulsar::Producer;
use crate::rows;

const PERIOD: Duration = Duration::from_millis(20);
/// An event with a digest and no node.
const EVENT: &[u8] = b"\0\x02\x400123456789abcdef0123456789abcdef\0";

pub struct Changes<'a> {
    pub cassandra: &'a str,
    pub pulsar: &'a str,
    pub table: &'a str,
    pub events_topic: &'a str,
    pub partitions: u64,
    /// Whether `seq` is a clustering column.
    pub is_wide: bool,
    pub per_second: u64,
}

impl Changes<'_> {
    /// Sets `body` in the first row of random partitions until told to stop, and returns how often.
    pub fn run(&self, stop: &AtomicBool) -> anyhow::Result<u64> {
        let (mut cassandra, mut events) =
            (Connection::open(self.cassandra)?, Producer::open(self.pulsar, self.events_topic)?);
        let (started, mut count, body) = (Instant::now(), 0, "changed ".repeat(8));
        let (clustering, clustering_avro): (&str, &[u8]) =
            if self.is_wide { (" AND seq = 0", &[2, 0]) } else { ("", &[]) };
        while !stop.load(Relaxed) {
            std::thread::sleep(PERIOD);
            let due = (started.elapsed().as_secs_f64() * self.per_second as f64) as u64;
            let ids: Vec<String> = (count..due).map(|_| rows::uuid(fastrand::u64(..self.partitions))).collect();
            let update = |id| format!("UPDATE {} SET body = '{body}' WHERE id = {id}{clustering}", self.table);
            cassandra.execute_all(&ids.iter().map(update).collect::<Vec<_>>())?;
            let key = |id: &String| BASE64_STANDARD.encode([&[72], id.as_bytes(), clustering_avro].concat());
            events.send(&ids.iter().map(key).collect::<Vec<_>>(), EVENT)?;
            count = due;
        }
        Ok(count)
    }
}
