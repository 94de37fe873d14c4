//! Decides, once rows are acknowledged, which of them need a repair event. Only then are they done.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use engine::{Locked, Meter};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio::task::spawn_blocking;

use super::repairs::{ACK_POLL_PERIOD, RepairEvents};
use crate::delivery::Publisher;
use crate::format::event_key_hash;
use crate::live::{ChangeSet, DoubtLog, EventKeys, LogPosition, Verdict};
use crate::pulsar::producer::Unacknowledged;

/// At most this many bytes of keys are in doubt, which bounds the events that a kill costs.
const MAX_UNSETTLED_BYTES: usize = 16 << 20;

/// The room for keys that are in doubt, which the gate takes and the settler gives back.
#[derive(Clone)]
pub struct UnsettledRoom {
    permits: Arc<Semaphore>,
    /// This makes the follower read at once.
    pub hurry: Arc<Notify>,
}

impl UnsettledRoom {
    pub fn new() -> UnsettledRoom {
        UnsettledRoom { permits: Arc::new(Semaphore::new(MAX_UNSETTLED_BYTES)), hurry: Arc::default() }
    }

    pub async fn take(&self, bytes: usize) -> anyhow::Result<OwnedSemaphorePermit> {
        self.hurry_if_scarce();
        Ok(self.permits.clone().acquire_many_owned(bytes.min(MAX_UNSETTLED_BYTES) as u32).await?)
    }

    fn hurry_if_scarce(&self) {
        if self.permits.available_permits() < MAX_UNSETTLED_BYTES / 2 {
            self.hurry.notify_one();
        }
    }
}

/// The rows of some flushes, from when their keys are on disk until they are done.
pub struct Unsettled {
    /// The event keys of the rows that go to the data topic, and for each the hash of its partition's event key.
    pub keys: EventKeys,
    pub partition_hashes: Vec<u64>,
    /// When the reading of the oldest of those rows began.
    pub read_at: Instant,
    pub log_position: LogPosition,
    pub unacknowledged_rows: Unacknowledged,
    /// The events of the rows that do not go to the data topic.
    pub in_place_of_rows: RepairEvents,
    /// The pipeline takes the flushes for done when these counts are zero.
    pub flushes: Vec<Unacknowledged>,
    pub _memory_permits: OwnedSemaphorePermit,
}

pub struct Settler {
    pub events: Publisher,
    pub changes: Arc<Mutex<ChangeSet>>,
    pub log: Arc<Mutex<DoubtLog>>,
    /// Every live event from before this time is in `changes`.
    pub read_through: watch::Receiver<Instant>,
    /// Once this is set, each row that is not acknowledged was never handed to a producer.
    pub is_drained: Arc<AtomicBool>,
    pub room: UnsettledRoom,
    pub sent: Meter,
    pub sent_as_events: Meter,
    pub repaired: Meter,
}

impl Settler {
    /// Returns the events' publisher once `incoming` is closed, and all that it gave is settled.
    pub async fn run(mut self, mut incoming: mpsc::UnboundedReceiver<Unsettled>) -> anyhow::Result<Publisher> {
        let mut waiting = VecDeque::new();
        loop {
            if waiting.is_empty() {
                let Some(first) = self.events.unless_failed(incoming.recv()).await? else { return Ok(self.events) };
                waiting.push_back(first);
            }
            waiting.extend(std::iter::from_fn(|| incoming.try_recv().ok()));
            let is_drained = self.is_drained.load(Relaxed);
            match waiting.iter().take_while(|rows| is_drained || rows.unacknowledged_rows.load(Relaxed) == 0).count() {
                0 => tokio::time::sleep(ACK_POLL_PERIOD).await,
                ready => self.settle(&waiting.drain(..ready).collect::<Vec<_>>()).await?,
            }
        }
    }

    async fn settle(&mut self, ready: &[Unsettled]) -> anyhow::Result<()> {
        // The connector handles an event that is published from now on after our rows, so that one needs no repair.
        let acknowledged_at = Instant::now();
        match self.is_drained.load(Relaxed) {
            true => self.room.hurry.notify_one(),
            false => self.room.hurry_if_scarce(),
        }
        self.read_through.wait_for(|time| *time >= acknowledged_at).await?;
        let (mut events, mut repaired) = (RepairEvents::new(), EventKeys::default());
        for rows in ready {
            let changes = self.changes.locked();
            for (key, partition_hash) in
                rows.keys.iter().zip(&rows.partition_hashes).take_while(|_| !changes.is_empty())
            {
                if let Verdict::Changed(node) =
                    changes.verdict([event_key_hash(key.avro), *partition_hash], rows.read_at)
                {
                    events.push(key, node);
                    repaired.push(key);
                }
            }
            events.append(&rows.in_place_of_rows);
        }
        let repair_count = repaired.iter().count() as u64;
        if repair_count > 0 {
            self.write_log(move |log| log.note_repairs(&repaired)).await?;
        }
        let in_place_of_rows = events.send(&mut self.events).await? - repair_count;
        self.repaired.add(repair_count);
        self.sent_as_events.add(in_place_of_rows);
        self.sent.add(in_place_of_rows);

        let last = ready.last().expect("some rows are ready");
        let position = last.log_position;
        self.write_log(move |log| log.settle_through(position)).await?;
        let whole = ready.iter().filter(|rows| rows.unacknowledged_rows.load(Relaxed) == 0);
        whole.flat_map(|rows| &rows.flushes).for_each(|flush| flush.store(0, Relaxed));
        Ok(())
    }

    /// The settler is a task of the runtime. With `block_in_place`, the other tasks would move from thread to thread, and
    /// the allocator keeps a heap for each.
    async fn write_log(
        &self,
        write: impl FnOnce(&mut DoubtLog) -> anyhow::Result<()> + Send + 'static,
    ) -> anyhow::Result<()> {
        let log = self.log.clone();
        engine::joined(spawn_blocking(move || write(&mut log.locked())).await)
    }
}
