//! The state of one table's run. The stored names of its fields are released, and never change.

use std::ops::Range;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use super::buckets::AcknowledgedBuckets;
use crate::delivery::{CursorSnapshot, Loss, UNLIMITED_BACKLOG};
use crate::export::{ExportFile, Folder, Format};
use crate::token_range::TokenRange;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub identity: Identity,
    /// This is `None` until sending begins.
    pub topic: Option<TopicIdentity>,
    pub started: jiff::Timestamp,
    /// What the Java tool's marker holds, or will hold.
    pub export_id: String,
    pub origin: Origin,
    pub stage: Stage,
    /// The tables of the command that this run is part of, until all of them are finished.
    #[serde(rename = "job")]
    pub command_tables: Option<String>,
    /// Whether the files will hold every key of the table, and so earn the marker.
    pub is_whole_export: bool,
    /// How many tokens the run covers.
    pub tokens: u128,
    pub files: Vec<ExportFile>,
    /// All that is not yet acknowledged. The run is finished when this is empty.
    pub pending: Vec<Pending>,
    pub rows: u64,
    /// How many messages the broker has acknowledged, repeats included.
    pub acknowledged: u64,
    /// The entries that the acknowledged messages took.
    pub entries: u64,
    pub rejected: u64,
    pub rejects_bytes: u64,
    /// The topic's cursors when they were last seen with nothing lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cursors: Option<CursorSnapshot>,
    /// The same for the events topic, when the run writes whole rows to the data topic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event_cursors: Option<CursorSnapshot>,
    /// While this is set the run is not finished, and the next one must send everything again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loss: Option<Loss>,
    /// How the run was last started. The first release did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub invocation: Option<Invocation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finished: Option<jiff::Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Invocation {
    /// The shell command that resumes the run. A variable stands in for each secret.
    pub command: String,
    pub is_direct: bool,
    pub limits: LoadLimits,
}

/// The limits that spare production, for all shards together. Each is `None` if it was never given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LoadLimits {
    pub max_rows_per_second: Option<i64>,
    pub max_backlog: Option<u64>,
}

impl engine::journal::State for State {
    const FORMAT: u32 = 1;
}

/// What must be the same for a command to resume a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub cluster: String,
    pub table: String,
    pub table_id: String,
    /// This is empty for the whole table.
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
    /// An earlier release sent the Java tool's files unchecked. Such a run is replaced by a scan.
    JavaExport,
    UserKeys,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Running,
    /// `--export-only` came to its end.
    Exported,
    /// Every message is acknowledged. The wait for the consumers, or the last check for a loss, is still to come.
    Draining,
    Finished,
    /// `--restart` gave the run up. Only its list of files still matters.
    Abandoned,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub input: Input,
    #[serde(rename = "sent", default, skip_serializing_if = "AcknowledgedBuckets::is_empty")]
    pub acknowledged: AcknowledgedBuckets,
    /// Whether these rows were read before, and so are part of the count of rows already.
    #[serde(rename = "counted")]
    pub is_counted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    Scan(TokenRange),
    /// Rows of the file with this index.
    Rows(usize, Range<u64>),
}

impl LoadLimits {
    /// The flags of the limits that hold a run back.
    pub fn flags(&self) -> String {
        let rate =
            self.max_rows_per_second.filter(|rate| *rate > 0).map(|rate| format!("--max-rows-per-second {rate}"));
        let backlog =
            self.max_backlog.filter(|max| *max != UNLIMITED_BACKLOG).map(|max| format!("--max-backlog {max}"));
        rate.into_iter().chain(backlog).collect::<Vec<_>>().join(" ")
    }
}

impl Stage {
    /// Whether the same command would go on with the run, and not begin another.
    pub fn is_unfinished(self) -> bool {
        matches!(self, Stage::Running | Stage::Draining | Stage::Exported)
    }
}

impl Pending {
    pub fn unread(input: Input) -> Pending {
        Pending { input, acknowledged: AcknowledgedBuckets::default(), is_counted: false }
    }
}

/// How much of a run is read, and how much is sent, each from 0 to 1.
pub struct Shares {
    pub read: f64,
    pub sent: f64,
}

impl State {
    /// A run that begins now, and has no input yet.
    pub fn new(identity: Identity, origin: Origin, folder: &Folder) -> State {
        let started = jiff::Timestamp::now();
        State {
            is_whole_export: identity.selection.is_empty(),
            export_id: folder.export_id(started),
            topic: None,
            stage: Stage::Running,
            command_tables: None,
            tokens: 0,
            files: Vec::new(),
            pending: Vec::new(),
            rows: 0,
            acknowledged: 0,
            entries: 0,
            rejected: 0,
            rejects_bytes: 0,
            cursors: None,
            event_cursors: None,
            loss: None,
            invocation: None,
            finished: None,
            identity,
            started,
            origin,
        }
    }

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
            "the journal is damaged: it names a file outside its folder, an empty token range, or rows that no file has"
        );
        self.identity.format.dialect.check()
    }

    pub fn has_ranges_left(&self) -> bool {
        self.pending.iter().any(|pending| matches!(pending.input, Input::Scan(_)))
    }

    pub fn shares(&self) -> Shares {
        let size = |pending: &Pending| match &pending.input {
            Input::Scan(range) => range.width() as f64 / self.tokens.max(1) as f64,
            Input::Rows(_, rows) => {
                (rows.end - rows.start) as f64 / self.files.iter().map(|file| file.rows as f64).sum::<f64>().max(1.0)
            }
        };
        let unread: Vec<f64> = self.pending.iter().filter(|pending| !pending.is_counted).map(size).collect();
        let read = if unread.is_empty() { 1.0 } else { (1.0 - unread.iter().sum::<f64>()).clamp(0.0, 0.999) };
        let sent_of_read = self.acknowledged as f64 / self.rows.saturating_sub(self.rejected).max(1) as f64;
        Shares { read, sent: if self.pending.is_empty() { 1.0 } else { (read * sent_of_read.min(1.0)).min(0.999) } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A run that was interrupted inside partitions, with some of its buckets acknowledged.
    #[test]
    fn a_journal_of_format_1_opens_whole() {
        let stored = include_bytes!("../../../../tests/data/journal/backfill-format-1.json");
        let state: State = engine::journal::decode(stored).unwrap();
        state.check().unwrap();
        assert_eq!((state.stage, state.rows, state.acknowledged), (Stage::Running, 233_500, 220_198));
        assert_eq!(engine::journal::encode(&state).unwrap(), stored);
    }
}
