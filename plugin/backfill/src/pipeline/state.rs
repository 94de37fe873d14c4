//! What the journal holds. docs/reliability.md describes the format.

use std::ops::Range;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use super::buffer::{BINS, bin_of};
use crate::commands::job::Job;
use crate::export::{ExportFile, Folder, Format};
use crate::format::Event;
use crate::format::route::KeySharedHashMode;
use crate::token_range::TokenRange;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub identity: Identity,
    /// `None` until sending begins.
    pub topic: Option<TopicIdentity>,
    pub started: jiff::Timestamp,
    /// What the Java tool's marker holds, or will hold.
    pub export_id: String,
    pub origin: Origin,
    pub stage: Stage,
    /// The tables of the command that this run is part of, until all of them are finished.
    pub job: Option<String>,
    /// Whether the files will hold every key of the table, and so earn the marker.
    pub is_whole_export: bool,
    /// How many tokens the run covers.
    pub tokens: u128,
    pub files: Vec<ExportFile>,
    /// All that is not yet acknowledged. The run is finished when this is empty.
    pub pending: Vec<Pending>,
    pub rows: u64,
    /// Repeats included.
    pub acknowledged: u64,
    /// The entries that the acknowledged keys took.
    pub entries: u64,
    pub rejected: u64,
    pub rejects_bytes: u64,
}

impl engine::journal::State for State {
    const FORMAT: u32 = 1;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub cluster: String,
    pub table: String,
    pub table_id: String,
    /// Empty for the whole table.
    pub selection: String,
    pub format: Format,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicIdentity {
    pub name: String,
    /// The broker's record of when the topic was created. Where it has none, the hosts tell clusters apart.
    pub created: Option<i64>,
    pub hosts: Vec<String>,
    /// The durable subscriptions that keep the events, if they can be seen.
    pub subscriptions: Option<Vec<String>>,
    /// The topic or its subscriptions were seen to be deleted, and the unread events with them.
    pub is_lost: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Scan,
    /// The files are the Java tool's, and are never changed.
    JavaExport,
    UserKeys,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Running,
    /// `--export-only` came to its end.
    Exported,
    /// Every key is acknowledged, and `--wait` has not seen them consumed yet.
    Draining,
    Finished,
    /// `--restart` gave the run up. Only its list of files still matters.
    Abandoned,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub input: Input,
    #[serde(default, skip_serializing_if = "Sent::is_nothing")]
    pub sent: Sent,
    /// Whether these rows were read before, so that they are counted and their rejects recorded.
    pub counted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    Scan(TokenRange),
    /// Rows of the file with this index.
    Rows(usize, Range<u64>),
}

impl Pending {
    pub fn unread(input: Input) -> Pending {
        Pending { input, sent: Sent::default(), counted: false }
    }
}

/// Which keys of an input are acknowledged already: a bit for each bin of the window, under either way of forming slots.
///
/// A key's bin follows from the key alone, so this stays true however the input is read again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sent([[u64; BINS / 64]; 2]);

impl Sent {
    pub const ALL: Sent = Sent([[u64::MAX; BINS / 64]; 2]);

    pub fn is_nothing(&self) -> bool {
        *self == Sent::default()
    }

    pub fn insert(&mut self, slots: KeySharedHashMode, bin: usize) {
        self.0[slots as usize][bin / 64] |= 1 << (bin % 64);
    }

    pub fn contains(&self, event: Event<'_>) -> bool {
        [KeySharedHashMode::ConsistentHashing, KeySharedHashMode::AutoSplit].into_iter().any(|slots| {
            let bin = bin_of(slots, event);
            self.0[slots as usize][bin / 64] >> (bin % 64) & 1 == 1
        })
    }
}

impl State {
    /// A run may be writing the journal meanwhile.
    pub fn read(folder: &Folder) -> anyhow::Result<Option<State>> {
        let state = engine::journal::read::<State>(&folder.state())?;
        state.iter().try_for_each(State::check).map(|()| state)
    }

    /// Refuses a state that no run could have written.
    pub fn check(&self) -> anyhow::Result<()> {
        let is_inside =
            |name: &str| !name.starts_with('/') && name.split('/').all(|part| !matches!(part, "" | "." | ".."));
        let is_sound = |pending: &Pending| match &pending.input {
            Input::Scan(range) => range.start < range.end,
            Input::Rows(file, rows) => {
                self.files.get(*file).is_some_and(|file| rows.start <= rows.end && rows.end <= file.rows)
            }
        };
        ensure!(
            self.files.iter().all(|file| is_inside(&file.name)) && self.pending.iter().all(is_sound),
            "the journal contradicts itself"
        );
        self.identity.format.dialect.check()
    }

    pub fn has_ranges_left(&self) -> bool {
        self.pending.iter().any(|pending| matches!(pending.input, Input::Scan(_)))
    }

    /// Whether an earlier run finished this table, and it is to be left alone: as asked, or because the same command
    /// has other tables left.
    pub fn is_done_within(&self, job: &Job) -> bool {
        let end = if job.options.export.export_only { Stage::Exported } else { Stage::Finished };
        self.stage == end && (job.options.skip_finished || (self.job.is_some() && self.job == job_name(job)))
    }

    /// How much is read, and how much is sent, each from 0 to 1.
    pub fn shares(&self) -> (f64, f64) {
        let size = |pending: &Pending| match &pending.input {
            Input::Scan(range) => range.width() as f64 / self.tokens.max(1) as f64,
            Input::Rows(_, rows) => {
                (rows.end - rows.start) as f64 / self.files.iter().map(|file| file.rows as f64).sum::<f64>().max(1.0)
            }
        };
        let unread: Vec<f64> = self.pending.iter().filter(|pending| !pending.counted).map(size).collect();
        let read = if unread.is_empty() { 1.0 } else { (1.0 - unread.iter().sum::<f64>()).clamp(0.0, 0.999) };
        let sent_of_read = self.acknowledged as f64 / self.rows.saturating_sub(self.rejected).max(1) as f64;
        (read, if self.pending.is_empty() { 1.0 } else { (read * sent_of_read.min(1.0)).min(0.999) })
    }
}

pub fn job_name(job: &Job) -> Option<String> {
    (job.tables.len() > 1).then(|| job.tables.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A run that was interrupted inside partitions, with a part of its window sent.
    #[test]
    fn a_journal_of_format_1_opens_whole() {
        let stored = include_bytes!("../../../../tests/data/journal/backfill-format-1.json");
        let state: State = engine::journal::decode(stored).unwrap();
        state.check().unwrap();
        assert_eq!((state.stage, state.rows, state.acknowledged), (Stage::Running, 233_500, 220_198));
        assert_eq!(engine::journal::encode(&state).unwrap(), stored);
    }
}
