//! Where pages come in, flushes go out, and checkpoints are taken. One lock keeps files, window and ledger in step.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use engine::journal::Journal;
use engine::{Locked, Meter};
use tokio::sync::{Notify, watch};

use super::ack_tracker::AckTracker;
use super::buffer::{BatchBuffer, Flush};
use super::state::{Input, Origin, Pending, Stage, State};
use crate::cassandra::{Page, PageSink};
use crate::commands::backfill::plan::Plan;
use crate::commands::job::Job;
use crate::delivery::Unacknowledged;
use crate::export::{Dialect, Folder, RejectsFile, Writer, user_keys};
use crate::format::Encoder;
use crate::format::route::KeySharedHashMode;
use crate::table::{Keys, Table};
use crate::token_range::{RangeId, TokenRange};

/// How the window is to gather keys.
#[derive(Clone, Copy)]
pub struct BatchPolicy {
    pub slots: Option<KeySharedHashMode>,
    pub hold: Duration,
    pub max_bytes: usize,
}

pub struct Intake {
    table: Arc<Table>,
    folder: Folder,
    /// `None` when no export files are written.
    dialect: Option<Dialect>,
    sends: bool,
    books: Mutex<Books>,
    /// With the last state that it saved. Held through a whole checkpoint, so that they reach the disk in order.
    journal: Mutex<(Journal<State>, Option<State>)>,
    is_full: watch::Sender<bool>,
    arrived: Notify,
    read: Meter,
    sent: Meter,
    /// The meter's count when this table began, and the journal's.
    sent_before: (u64, u64),
    entries: Option<Arc<AtomicU64>>,
}

struct Books {
    /// Without its files and pending inputs, which the writer and the ledger hold, and with the stage to end in.
    state: State,
    writer: Writer,
    rejects: RejectsFile,
    ledger: AckTracker,
    window: BatchBuffer,
    max_bytes: usize,
    is_ended: bool,
}

impl Intake {
    /// `sending` has the first way to gather, and the count of entries that the producers raise.
    pub fn new(
        job: &Job,
        plan: &Plan,
        journal: Journal<State>,
        mut state: State,
        sending: Option<(BatchPolicy, Arc<AtomicU64>)>,
    ) -> anyhow::Result<Intake> {
        let (table, folder, progress) = (plan.table.clone(), plan.folder.clone(), &job.context.progress);
        let (gathering, entries) = sending.unzip();
        state.stage = match gathering {
            None => Stage::Exported,
            Some(_) if job.options.send.wait => Stage::Draining,
            Some(_) => Stage::Finished,
        };
        let (format, sent) = (state.identity.format.clone(), progress.meter("sent", "keys"));
        let sent_before = (sent.count(), state.acknowledged);
        let books = Books {
            writer: Writer::new(folder.clone(), format.clone(), &table, std::mem::take(&mut state.files)),
            rejects: RejectsFile::resume(folder.rejects(), &table, state.rejects_bytes)?,
            ledger: AckTracker::new(std::mem::take(&mut state.pending)),
            window: BatchBuffer::new(gathering.and_then(|gathering| gathering.slots).unwrap_or_default()),
            max_bytes: gathering.map_or(usize::MAX, |gathering| gathering.max_bytes),
            is_ended: false,
            state,
        };
        Ok(Intake {
            dialect: (!job.options.export.no_export_files).then_some(format.dialect),
            sends: gathering.is_some(),
            books: Mutex::new(books),
            journal: Mutex::new((journal, None)),
            is_full: watch::Sender::new(false),
            arrived: Notify::new(),
            read: progress.meter("read", "rows"),
            table,
            folder,
            sent,
            sent_before,
            entries,
        })
    }

    pub fn unread(&self) -> Vec<(RangeId, Input)> {
        self.books.locked().ledger.unread().iter().map(|(id, pending)| (*id, pending.input.clone())).collect()
    }

    /// Takes in the keys of `taken`, the front of the input `id`. `missing` are keys of it that name no row.
    pub async fn take(
        &self,
        id: RangeId,
        taken: Input,
        rest: Option<Input>,
        keys: &Keys,
        missing: &Keys,
    ) -> anyhow::Result<()> {
        self.is_full.subscribe().wait_for(|is_full| !is_full).await?;
        let Pending { sent, counted, .. } = self.books.locked().ledger.unread()[&id];
        let (mut events, mut encoder) =
            (Vec::with_capacity(keys.byte_len() * 2 + keys.len() * 10), Encoder::new(&self.table));
        let mut rejects: Vec<_> = missing.iter().map(|key| (key, "no such row".to_owned())).collect();
        let (skips, mut skipped) = (!sent.is_nothing(), 0);
        for key in keys.iter() {
            let start = events.len();
            match encoder.append(key, &mut events) {
                Ok(event) if skips && sent.contains(event) => {
                    events.truncate(start);
                    skipped += 1;
                }
                Ok(_) => {}
                Err(reason) => rejects.push((key, reason.to_string())),
            }
        }
        let export = match (&self.dialect, &taken) {
            (Some(dialect), Input::Scan(range)) => Some((dialect.lines(&self.table, keys), range)),
            _ => None,
        };

        let books = &mut *self.books.locked();
        let placed = export.map(|(lines, range)| books.writer.append(&lines, id, range)).transpose()?;
        if !counted {
            if !rejects.is_empty() {
                let noted = rejects.iter().map(|(key, reason)| (*key, Some(reason.as_str())));
                books.rejects.append(&user_keys::lines(&self.table, noted))?;
            }
            books.state.rows += (keys.len() + missing.len()) as u64;
            books.state.rejected += rejects.len() as u64;
        }
        if !events.is_empty() {
            let inputs = placed
                .map_or(vec![taken], |placed| placed.into_iter().map(|(file, rows)| Input::Rows(file, rows)).collect());
            inputs.into_iter().for_each(|input| books.ledger.hold(id, input, books.window.sweep, books.window.slots));
        }
        books.ledger.advance(id, rest);
        self.read.add((keys.len() + missing.len() - skipped) as u64);
        if self.sends {
            books.window.add(&events);
            self.note_fullness(books);
            self.arrived.notify_one();
        }
        Ok(())
    }

    /// Changes what the next checkpoint saves.
    pub fn amend(&self, amend: impl FnOnce(&mut State)) {
        amend(&mut self.books.locked().state);
    }

    /// No more pages will come.
    pub fn end(&self) {
        self.books.locked().is_ended = true;
        self.arrived.notify_one();
    }

    /// Waits until keys are due to be sent. Returns `None` after the last.
    pub async fn next_flush(&self, gathering: BatchPolicy, spent: Option<Flush>) -> Option<(Flush, Unacknowledged)> {
        if let Some(flush) = spent {
            self.books.locked().window.recycle(flush);
        }
        loop {
            let due = {
                let books = &mut *self.books.locked();
                (books.max_bytes, books.window.slots) =
                    (gathering.max_bytes, gathering.slots.unwrap_or(books.window.slots));
                match books.window.due(gathering.hold) {
                    None if books.is_ended => return None,
                    Some(due) if books.is_ended || *self.is_full.borrow() || due <= Instant::now() => {
                        let flush = books.window.flush();
                        self.note_fullness(books);
                        let unacknowledged = books.ledger.flushing(flush.sweep, flush.keys);
                        return Some((flush, unacknowledged));
                    }
                    due => due,
                }
            };
            match due {
                Some(due) => drop(tokio::time::timeout_at(due.into(), self.arrived.notified()).await),
                None => self.arrived.notified().await,
            }
        }
    }

    fn note_fullness(&self, books: &Books) {
        let is_full = books.window.bytes >= books.max_bytes;
        self.is_full.send_if_modified(|was_full| std::mem::replace(was_full, is_full) != is_full);
    }

    /// Puts the files on disk, and then a journal that describes them. Blocks.
    pub fn checkpoint(&self) -> anyhow::Result<State> {
        let (journal, saved) = &mut *self.journal.locked();
        let (state, unsynced) = {
            let books = &mut *self.books.locked();
            let mut state = State {
                pending: books.ledger.pending(),
                files: books.writer.files.clone(),
                rejects_bytes: books.rejects.bytes,
                acknowledged: self.sent_before.1 + self.sent.count() - self.sent_before.0,
                ..books.state.clone()
            };
            state.entries = self.entries.as_ref().map_or(state.entries, |entries| entries.load(Relaxed));
            let has_work_left = if self.sends { !state.pending.is_empty() } else { state.has_ranges_left() };
            if has_work_left {
                state.stage = Stage::Running;
            }
            let mut unsynced = books.writer.take_unsynced();
            books.rejects.file.iter().for_each(|file| unsynced.note(file));
            (state, unsynced)
        };
        let (read, sent) = state.shares();
        self.read.set_share(read);
        if self.sends {
            self.sent.set_share(sent);
        }
        if saved.as_ref() != Some(&state) {
            unsynced.sync(&self.folder)?;
            journal.save(&state)?;
            unsynced.staged.iter().try_for_each(|name| self.folder.publish(name))?;
            let earns_marker =
                |state: &State| state.origin == Origin::Scan && state.is_whole_export && !state.has_ranges_left();
            if earns_marker(&state) && !saved.as_ref().is_some_and(earns_marker) {
                self.folder.write_marker(&state.export_id)?;
            }
            *saved = Some(state.clone());
        }
        Ok(state)
    }
}

impl PageSink for Intake {
    async fn accept(&self, id: RangeId, page: Page) -> anyhow::Result<()> {
        self.take(id, Input::Scan(page.covered), page.rest.map(Input::Scan), &page.keys, &Keys::default()).await
    }

    fn split(&self, id: RangeId, first: &TokenRange, second: &TokenRange) -> RangeId {
        self.books.locked().ledger.split(id, Input::Scan(first.clone()), Input::Scan(second.clone()))
    }
}
