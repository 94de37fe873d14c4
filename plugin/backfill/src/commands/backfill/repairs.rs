//! Sends the events that make the connector write a row once more.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use engine::units::counted;
use engine::{Meter, Progress};
use tokio::task::block_in_place;
use uuid::Uuid;

use crate::delivery::{Publisher, Sent, Topic};
use crate::format::{self, EventKey};
use crate::live::DoubtLog;
use crate::pulsar::Message;
use crate::pulsar::hashing::Batching;
use crate::pulsar::producer::Unacknowledged;

/// How often a count of unacknowledged messages is looked at.
pub const ACK_POLL_PERIOD: Duration = Duration::from_millis(2);

/// Events that are sent together. They share a digest that the connector has never seen, or it might skip them.
pub struct RepairEvents {
    messages: Vec<u8>,
    digest: u64,
    value: Vec<u8>,
}

impl RepairEvents {
    pub fn new() -> RepairEvents {
        RepairEvents { messages: Vec::new(), digest: fastrand::u64(..), value: Vec::new() }
    }

    /// The connector reads the row through `node`, if one is given.
    pub fn push(&mut self, key: EventKey<'_>, node: Option<Uuid>) {
        self.value.clear();
        format::repair_value(self.digest, node, &mut self.value);
        Message::append(key.avro, key.route, &self.value, &[], &mut self.messages);
    }

    pub fn append(&mut self, other: &RepairEvents) {
        self.messages.extend_from_slice(&other.messages);
    }

    pub fn byte_len(&self) -> usize {
        self.messages.len()
    }

    /// Returns how many events there were, once all are acknowledged.
    pub async fn send(&self, publisher: &mut Publisher) -> anyhow::Result<u64> {
        let mut messages: Vec<Message<'_>> = Message::all(&self.messages).collect();
        if let Batching::BySlot(mode) = publisher.backlog().topic.entry_limits().batching {
            messages.sort_unstable_by_key(|message| mode.slot(message.key_hash()).reverse_bits());
        }
        let unacknowledged = Unacknowledged::new((messages.len() as u64).into());
        publisher.send(&messages, &unacknowledged).await?;
        while unacknowledged.load(Relaxed) > 0 {
            publisher.unless_failed(tokio::time::sleep(ACK_POLL_PERIOD)).await?;
        }
        Ok(messages.len() as u64)
    }
}

/// A publisher for the events topic that stays out of the progress bars, which are about the rows.
pub fn events_publisher(topic: Arc<Topic>) -> Publisher {
    let unseen = Progress::default();
    Publisher::start(topic, Sent::default(), unseen.meter("sent", "events"), unseen)
}

pub fn repair_meter(progress: &Progress) -> Meter {
    progress.meter("repaired", "keys")
}

/// Sends an event for each key that an earlier run, or an earlier pass of this one, left in doubt.
pub async fn settle_doubts(log: &mut DoubtLog, publisher: &mut Publisher, progress: &Progress) -> anyhow::Result<()> {
    let mut count = 0;
    for keys in log.left_in_doubt()? {
        let (keys, mut events) = (keys?, RepairEvents::new());
        keys.iter().for_each(|key| events.push(key, None));
        block_in_place(|| log.note_repairs(&keys))?;
        count += events.send(publisher).await?;
    }
    if count > 0 {
        tracing::info!("Sent an event for each of the {} that were left in doubt", counted(count, "row"));
        repair_meter(progress).add(count);
    }
    log.forget_left()
}
