//! Joins the pipeline's parts. Pages come in, flushes go out, and one lock keeps the parts in step for a checkpoint.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use engine::Locked;
use engine::journal::Journal;
use tokio::sync::{Notify, watch};

use super::ack_tracker::AckTracker;
use super::buffer::{BatchBuffer, BatchPolicy, Flush};
use super::checkpoint::Checkpointer;
use super::recorder::Recorder;
use crate::export::{Dialect, Folder};
use crate::format::Format;
use crate::journal::{Input, Pending, Stage, State};
use crate::pulsar::Message;
use crate::pulsar::producer::Unacknowledged;
use crate::table::{Keys, Rows, Table};
use crate::token_range::{RangeId, TokenRange};

/// Where the rows go.
#[derive(Clone, Copy)]
pub struct Outputs {
    pub writes_export_files: bool,
    /// How the first messages are to be gathered. `None` sends nothing, and leaves every row pending.
    pub batch_policy: Option<BatchPolicy>,
}

/// The rows from the front of one pending input.
pub struct InputPage {
    pub id: RangeId,
    pub rows: Rows,
    /// When the reading of the rows began.
    pub read_at: Instant,
    /// Keys of the input that name no row.
    pub missing: Keys,
    /// The part of the input that this page holds all the rows of, and what is left of the input after it.
    pub covered: Input,
    pub rest: Option<Input>,
}

pub struct Pipeline {
    table: Arc<Table>,
    format: Arc<dyn Format>,
    /// This is `None` when no export files are written.
    dialect: Option<Dialect>,
    sends: bool,
    inner: Mutex<Inner>,
    /// The lock is held through a whole checkpoint, so that checkpoints reach the disk in order.
    checkpointer: Mutex<Checkpointer>,
    is_full: watch::Sender<bool>,
    arrived: Notify,
}

struct Inner {
    /// Its `files` and `pending` are brought up to date from `recorder` and `tracker` only at a checkpoint.
    state: State,
    recorder: Recorder,
    tracker: AckTracker,
    buffer: BatchBuffer,
    is_input_ended: bool,
}

impl Pipeline {
    pub fn new(
        table: Arc<Table>,
        format: Arc<dyn Format>,
        folder: Folder,
        journal: Arc<Journal<State>>,
        state: State,
        outputs: Outputs,
    ) -> anyhow::Result<Pipeline> {
        let inner = Inner {
            recorder: Recorder::resume(&folder, &table, &state)?,
            tracker: AckTracker::new(state.pending.clone()),
            buffer: BatchBuffer::new(outputs.batch_policy.unwrap_or_default()),
            is_input_ended: false,
            state: State { stage: Stage::Running, ..state },
        };
        Ok(Pipeline {
            dialect: outputs.writes_export_files.then(|| inner.state.identity.format.dialect.clone()),
            sends: outputs.batch_policy.is_some(),
            inner: Mutex::new(inner),
            checkpointer: Mutex::new(Checkpointer::new(journal, folder)),
            is_full: watch::Sender::new(false),
            arrived: Notify::new(),
            table,
            format,
        })
    }

    pub fn unread(&self) -> Vec<(RangeId, Input)> {
        self.inner.locked().tracker.unread().iter().map(|(id, pending)| (*id, pending.input.clone())).collect()
    }

    /// Cuts an unread range in two. It keeps its id for the first part, and the id of the second is returned.
    pub fn split(&self, id: RangeId, first: &TokenRange, second: &TokenRange) -> RangeId {
        self.inner.locked().tracker.split(id, Input::Scan(first.clone()), Input::Scan(second.clone()))
    }

    /// Waits for room in the buffer, and takes the page in. Returns how many of its rows no earlier run has sent.
    pub async fn accept(&self, page: InputPage) -> anyhow::Result<u64> {
        self.is_full.subscribe().wait_for(|is_full| !is_full).await?;
        let InputPage { id, rows, read_at, missing, covered, rest } = page;
        let Pending { acknowledged, is_counted, .. } = self.inner.locked().tracker.unread()[&id];

        // Encoding and formatting are most of the work, so they happen outside the lock.
        let (mut messages, mut sent_before) = (Vec::new(), 0);
        let unsendable = self.format.encode(&rows, read_at, &mut messages);
        if !acknowledged.is_empty() {
            let all = std::mem::take(&mut messages);
            for message in Message::all(&all) {
                match acknowledged.contains(message) {
                    true => sent_before += 1,
                    false => messages.extend_from_slice(message.bytes()),
                }
            }
        }
        let rejects: Vec<_> = (missing.iter().map(|key| (key, "no such row".to_owned())))
            .chain(unsendable.into_iter().map(|(row, reason)| (rows.keys.get(row), reason.to_string())))
            .collect();
        let dialect = self.dialect.as_ref().filter(|_| matches!(covered, Input::Scan(_)));
        let lines = dialect.map(|dialect| dialect.lines(&self.table, &rows.keys));
        let row_count = (rows.keys.len() + missing.len()) as u64;

        let inner = &mut *self.inner.locked();
        let sources = inner.recorder.export(id, covered, lines)?;
        inner.state.rejected += inner.recorder.reject(&self.table, &rejects, is_counted)?;
        inner.state.rows += if is_counted { 0 } else { row_count };
        if !messages.is_empty() {
            let (position, mode) = (inner.buffer.flush_position(), inner.buffer.hash_mode());
            sources.into_iter().for_each(|source| inner.tracker.buffered(id, source, position, mode));
        }
        inner.tracker.advance(id, rest);
        if self.sends {
            inner.buffer.add(&messages);
            self.note_fullness(&inner.buffer);
            self.arrived.notify_one();
        }
        Ok(row_count - sent_before)
    }

    /// Says that no more pages will come.
    pub fn end_input(&self) {
        self.inner.locked().is_input_ended = true;
        self.arrived.notify_one();
    }

    /// Waits until messages are due to be sent, and returns `None` after the last. The flush counts as acknowledged once
    /// its count, which starts at its number of messages, is zero.
    pub async fn next_flush(&self, policy: BatchPolicy) -> Option<(Flush, Unacknowledged)> {
        loop {
            let due = match self.flush_if_due(policy) {
                ControlFlow::Break(mut flushed) => {
                    flushed.iter_mut().for_each(|(flush, _)| flush.unpack());
                    return flushed;
                }
                ControlFlow::Continue(due) => due,
            };
            match due {
                Some(due) => drop(tokio::time::timeout_at(due.into(), self.arrived.notified()).await),
                None => self.arrived.notified().await,
            }
        }
    }

    /// Breaks with what [`Pipeline::next_flush`] is to return, or else says until when it may wait.
    fn flush_if_due(&self, policy: BatchPolicy) -> ControlFlow<Option<(Flush, Unacknowledged)>, Option<Instant>> {
        let inner = &mut *self.inner.locked();
        inner.buffer.set_policy(policy);
        match inner.buffer.due() {
            None if inner.is_input_ended => ControlFlow::Break(None),
            Some(due) if inner.is_input_ended || inner.buffer.is_full() || due <= Instant::now() => {
                let flush = inner.buffer.flush();
                self.note_fullness(&inner.buffer);
                let unacknowledged = inner.tracker.flushed(flush.end_position, flush.message_count);
                ControlFlow::Break(Some((flush, unacknowledged)))
            }
            due => ControlFlow::Continue(due),
        }
    }

    /// Takes back the memory of a flush that has been handed on.
    pub fn recycle(&self, flush: Flush) {
        self.inner.locked().buffer.recycle(flush);
    }

    fn note_fullness(&self, buffer: &BatchBuffer) {
        let is_full = buffer.is_full();
        self.is_full.send_if_modified(|was_full| std::mem::replace(was_full, is_full) != is_full);
    }

    /// Records all that a later run would have to do, after `amend` has added what only the caller knows. This blocks.
    pub fn checkpoint(&self, amend: impl FnOnce(&mut State)) -> anyhow::Result<State> {
        let mut checkpointer = self.checkpointer.locked();
        let (state, unsynced) = {
            let Inner { state, recorder, tracker, .. } = &mut *self.inner.locked();
            state.pending = tracker.pending();
            state.files = recorder.files().to_vec();
            state.rejects_bytes = recorder.rejects_bytes();
            state.stage = match self.sends {
                true if state.pending.is_empty() => Stage::Draining,
                false if !state.has_ranges_left() => Stage::Exported,
                _ => Stage::Running,
            };
            amend(state);
            (state.clone(), recorder.take_unsynced())
        };
        checkpointer.save(&state, unsynced).map(|()| state)
    }
}
