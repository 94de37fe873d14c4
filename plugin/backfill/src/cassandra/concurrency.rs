//! How many queries are in flight.
//!
//! Each node is given a few queries to work on. Over a slow network more are sent, as many as are under way on the
//! wire meanwhile, so that the node is as busy as it would be next door and no busier.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use engine::Locked;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::options::{CassandraOptions, cores};
use super::statement::Coordinator;

/// A node works on at least this many queries, and on up to the second number if the client has the cores for it.
const WORKING_PER_NODE: (usize, usize) = (2, 16);
/// A node gets this many more, or it would be idle while we take in its reply.
const SPARE_PER_NODE: usize = 1;
const MAX_QUERIES_PER_NODE: usize = 32;
const BURST_FACTOR: f64 = 8.0;
/// Each reader has a range open, and the journal grows with their number.
const MAX_READERS: usize = 64;
/// With several ranges for each reader, the last ones end at about the same time.
const SPLITS_PER_READER: u32 = 4;
const SPLITS_PER_CORE: u32 = 8;
/// This much of a query's round trip is the node's own work, not the network's.
const LOCAL_ROUND_TRIP: Duration = Duration::from_millis(2);
/// About how long a node takes over the point reads that stand for one query.
const POINT_READS_TIME: Duration = Duration::from_micros(1500);
/// A node has at most this many times its usual number of point reads in flight.
const MAX_POINT_READ_FACTOR: f64 = 16.0;

#[derive(Clone, Copy, Debug)]
pub struct Concurrency {
    /// The number that the user chose for the whole cluster.
    fixed: Option<usize>,
    max_in_flight: usize,
    nodes: usize,
    working_per_node: usize,
    network_delay: Duration,
}

impl Concurrency {
    /// `round_trip` is the shortest time that a small query has taken.
    pub(super) fn new(options: &CassandraOptions, nodes: usize, round_trip: Duration) -> Concurrency {
        let is_remote = round_trip > LOCAL_ROUND_TRIP;
        Concurrency {
            fixed: options.concurrency.0.map(|count| count.get() as usize),
            max_in_flight: options.driver.max_in_flight.map_or(usize::MAX, |count| count.get() as usize),
            working_per_node: cores().div_ceil(nodes).clamp(WORKING_PER_NODE.0, WORKING_PER_NODE.1),
            network_delay: if is_remote { round_trip - LOCAL_ROUND_TRIP / 2 } else { Duration::ZERO },
            nodes,
        }
    }

    /// How many ranges are read side by side.
    pub(super) fn readers(&self) -> usize {
        let per_node = if self.network_delay.is_zero() { self.window(Duration::MAX) } else { MAX_QUERIES_PER_NODE };
        self.fixed.unwrap_or((self.nodes * per_node).min(MAX_READERS)).min(self.max_in_flight)
    }

    /// How many ranges to cut the ring into, unless the user says.
    pub(super) fn splits(&self) -> u32 {
        (self.readers() as u32 * SPLITS_PER_READER).max(cores() as u32 * SPLITS_PER_CORE)
    }

    /// How many point reads may be in flight, if `per_query` of them are as much work as one query of a scan.
    pub(super) fn point_reads(&self, per_query: usize) -> usize {
        let factor = (1.0 + self.network_delay.div_duration_f64(POINT_READS_TIME)).min(MAX_POINT_READ_FACTOR);
        let queries = ((self.nodes * self.working_per_node) as f64 * factor) as usize;
        self.fixed.unwrap_or(queries.min(MAX_READERS)).min(self.max_in_flight) * per_query
    }

    /// How many queries a node may have in flight while its pages take `latency`. The slower the node, the fewer.
    fn window(&self, latency: Duration) -> usize {
        let at_node = latency.saturating_sub(self.network_delay).max(Duration::from_micros(1));
        // Replies come in bursts, so the wire must hold more than the node's average pace calls for.
        let on_the_wire = self.working_per_node as f64 * BURST_FACTOR * self.network_delay.div_duration_f64(at_node);
        let wanted = self.working_per_node + SPARE_PER_NODE + on_the_wire.round() as usize;
        self.fixed.unwrap_or(wanted.min(MAX_QUERIES_PER_NODE))
    }
}

/// Keeps each node's queries within its window.
pub struct QueryGate {
    concurrency: Concurrency,
    nodes: Mutex<HashMap<Coordinator, NodeWindow>>,
}

struct NodeWindow {
    permits: Arc<Semaphore>,
    size: usize,
    /// A moving average of the time that a page takes.
    latency: Option<Duration>,
}

impl QueryGate {
    pub fn new(concurrency: Concurrency) -> QueryGate {
        QueryGate { concurrency, nodes: Mutex::default() }
    }

    pub async fn enter(&self, node: Coordinator) -> anyhow::Result<OwnedSemaphorePermit> {
        let size = self.concurrency.window(Duration::MAX);
        let new = || NodeWindow { permits: Arc::new(Semaphore::new(size)), size, latency: None };
        let permits = self.nodes.locked().entry(node).or_insert_with(new).permits.clone();
        Ok(permits.acquire_owned().await?)
    }

    /// Gives back the permit of a query that took `latency`, and fits the node's window to that.
    pub fn leave(&self, node: Coordinator, permit: OwnedSemaphorePermit, latency: Duration) {
        let mut nodes = self.nodes.locked();
        let window = nodes.get_mut(&node).expect("the permit is of this node");
        let average = window.latency.map_or(latency, |average| (average * 7 + latency) / 8);
        window.latency = Some(average);
        let wanted = self.concurrency.window(average);
        if wanted < window.size {
            permit.forget();
            window.size -= 1;
        } else {
            window.permits.add_permits(wanted - window.size);
            window.size = wanted;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn concurrency(nodes: usize, delay_ms: u64) -> Concurrency {
        let network_delay = Duration::from_millis(delay_ms);
        Concurrency { fixed: None, max_in_flight: usize::MAX, nodes, working_per_node: 2, network_delay }
    }

    #[test]
    fn the_window_grows_with_the_network_and_shrinks_when_the_node_slows() {
        let window = |delay_ms, page_ms| concurrency(1, delay_ms).window(Duration::from_millis(page_ms));
        assert_eq!([window(0, 4), window(20, 40), window(20, 20), window(20, 900)], [3, 19, MAX_QUERIES_PER_NODE, 3]);
        assert_eq!([concurrency(3, 0), concurrency(50, 0)].map(|it| it.readers()), [9, MAX_READERS]);
        let fixed = Concurrency { fixed: Some(3), ..concurrency(50, 20) };
        assert_eq!((fixed.readers(), fixed.point_reads(10)), (3, 30));
    }

    #[tokio::test]
    async fn a_gate_follows_its_window_in_both_directions() {
        let gate = QueryGate::new(concurrency(1, 20));
        for (page_ms, size) in [(40, 19), (900, 3)] {
            for _ in 0..100 {
                gate.leave(None, gate.enter(None).await.unwrap(), Duration::from_millis(page_ms));
            }
            assert_eq!(gate.nodes.locked()[&None].permits.available_permits(), size);
        }
    }
}
