//! The way of whole rows from the pipeline to the data topic: past the live changes, and through the log of keys in doubt.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use engine::Locked;
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinSet, block_in_place};

use super::plan::Plan;
use super::repairs::{RepairEvents, repair_meter, settle_doubts};
use super::settler::{Settler, Unsettled, UnsettledRoom};
use crate::commands::job::Job;
use crate::delivery::Publisher;
use crate::format::{DirectFormat, event_key_hash};
use crate::live::{ChangeSet, DoubtLog, EventKeys, Follower, LogOwner, Verdict};
use crate::pipeline::Flush;
use crate::pulsar::Message;
use crate::pulsar::producer::Unacknowledged;

pub struct RowGate {
    format: Arc<DirectFormat>,
    changes: Arc<Mutex<ChangeSet>>,
    log: Arc<Mutex<DoubtLog>>,
    room: UnsettledRoom,
    unsettled: Option<mpsc::UnboundedSender<Unsettled>>,
    is_drained: Arc<AtomicBool>,
}

/// The follower and the settler, which work beside the gate.
pub struct RowTasks {
    follower: JoinSet<anyhow::Result<()>>,
    settler: JoinSet<anyhow::Result<Publisher>>,
}

impl RowGate {
    /// Settles what was left in doubt, and begins to follow the live events. No row may be read before this returns.
    pub async fn open(
        job: &Job,
        plan: &Plan,
        format: Arc<DirectFormat>,
        changes: Arc<Mutex<ChangeSet>>,
        mut events: Publisher,
    ) -> anyhow::Result<(RowGate, RowTasks)> {
        let (progress, topic) = (&job.context.progress, events.backlog().topic.clone());
        let (name, mut log) = (topic.info().name.clone(), DoubtLog::at(&plan.folder.state()));
        settle_doubts(&mut log, &mut events, progress).await?;
        log.claim(&LogOwner { table_id: plan.table.id.clone(), events_topic: name.to_string() })?;
        let (read_through, read_through_receiver) = watch::channel(Instant::now());
        let follower =
            Follower::start(topic.producers.client.clone(), name, changes.clone(), job.config.max_stall).await?;

        let (unsettled, incoming) = mpsc::unbounded_channel();
        let gate = RowGate {
            log: Arc::new(Mutex::new(log)),
            room: UnsettledRoom::new(),
            unsettled: Some(unsettled),
            is_drained: Arc::default(),
            format,
            changes,
        };
        let settler = Settler {
            events,
            changes: gate.changes.clone(),
            log: gate.log.clone(),
            read_through: read_through_receiver,
            is_drained: gate.is_drained.clone(),
            room: gate.room.clone(),
            sent: progress.meter("sent", "keys"),
            sent_as_events: progress.meter("sent_as_events", "rows"),
            repaired: repair_meter(progress),
        };
        let tasks = RowTasks {
            follower: JoinSet::from_iter([follower.run(read_through, gate.room.hurry.clone())]),
            settler: JoinSet::from_iter([settler.run(incoming)]),
        };
        Ok((gate, tasks))
    }

    /// Sends the flushes' rows, except those that are known to have changed or must go as events anyway.
    pub async fn send(&self, flushes: &[(Flush, Unacknowledged)], publisher: &mut Publisher) -> anyhow::Result<()> {
        let mut messages: Vec<Message<'_>> = flushes.iter().flat_map(|(flush, _)| flush.messages()).collect();
        let (mut keys, mut in_place_of_rows) = (EventKeys::default(), RepairEvents::new());
        let (mut partition_hashes, mut read_at) = (Vec::with_capacity(messages.len()), Instant::now());
        {
            let changes = self.changes.locked();
            messages.retain(|message| {
                let row = self.format.row_of(*message);
                let verdict = match changes.is_empty() {
                    true => Verdict::Unchanged,
                    false => changes.verdict([event_key_hash(row.event.avro), row.partition_hash], row.read_at),
                };
                match verdict {
                    Verdict::Changed(node) => in_place_of_rows.push(row.event, node),
                    Verdict::Unchanged if row.must_go_as_event => in_place_of_rows.push(row.event, None),
                    Verdict::Unchanged => {
                        keys.push(row.event);
                        partition_hashes.push(row.partition_hash);
                        read_at = read_at.min(row.read_at);
                        return true;
                    }
                }
                false
            });
        }
        let permits = publisher.unless_failed(self.room.take(keys.byte_len() + in_place_of_rows.byte_len())).await??;
        let log_position = block_in_place(|| self.log.locked().append(&keys))?;
        let unacknowledged_rows = Unacknowledged::new((messages.len() as u64).into());
        let unsettled = Unsettled {
            unacknowledged_rows: unacknowledged_rows.clone(),
            flushes: flushes.iter().map(|(_, unacknowledged)| unacknowledged.clone()).collect(),
            _memory_permits: permits,
            keys,
            partition_hashes,
            read_at,
            log_position,
            in_place_of_rows,
        };
        // A settler that has ended leaves the flushes pending, and its error for `RowTasks`.
        if let Some(settler) = &self.unsettled {
            let _ = settler.send(unsettled);
        }
        publisher.send(&messages, &unacknowledged_rows).await
    }

    /// Says that no more rows will come, and that every row which a producer was given is acknowledged.
    pub fn close(&mut self) {
        self.is_drained.store(true, Relaxed);
        self.unsettled = None;
        self.room.hurry.notify_one();
    }
}

impl RowTasks {
    /// Returns the events' publisher once the gate is closed and every row is settled, or the first failure.
    pub async fn ended(&mut self) -> anyhow::Result<Publisher> {
        tokio::select! {
            biased;
            Some(ended) = self.follower.join_next() => Err(engine::joined(ended).expect_err("the follower ends only by an error")),
            Some(ended) = self.settler.join_next() => engine::joined(ended),
            else => anyhow::bail!("the rows can no longer be settled"),
        }
    }
}
