//! Decides from a data folder whether a run is new, resumed, or the sending of the Java tool's export, and prepares it.

use std::io::Write;
use std::num::NonZeroU32;

use anyhow::{Context, bail};
use engine::journal::Journal;
use engine::units::counted;
use engine::{Shard, files};
use tokio::task::{block_in_place, spawn_blocking};

use super::plan::Plan;
use super::resume;
use crate::cassandra::RangeQuery;
use crate::commands::job::{HOW_TO_RESUME, Job, stopped};
use crate::delivery::TopicInfo;
use crate::export::{self, Dialect, ExportFile, Folder, Format, Reader, user_keys};
use crate::pipeline::state::{Identity, Input, Origin, Pending, Stage, State, TopicIdentity, job_name};
use crate::token_range::TokenRange;

const USER_KEYS_FILE: &str = "keys.csv";

pub enum Start {
    /// `ours` are files of an earlier run to delete; `others` are files to move aside, with the marker if it is not ours.
    New {
        ours: Vec<String>,
        others: Vec<String>,
        is_marker_ours: bool,
    },
    Resume(Box<State>),
    JavaExport {
        id: String,
        files: Vec<String>,
    },
}

impl Plan {
    pub fn identity(&self, job: &Job, user_keys: Option<&ExportFile>) -> Identity {
        let options = &job.options;
        let of_keys = |file: &ExportFile| {
            let missing = if options.selection.allow_missing_rows { " and --allow-missing-rows" } else { "" };
            format!("--keys-from with {} keys (checksum {:08x}){missing}", file.rows, file.crc32c)
        };
        Identity {
            cluster: job.cluster.name.clone(),
            table: self.table.to_string(),
            table_id: self.table.id.clone(),
            selection: user_keys.map_or(options.selection.describe(), of_keys),
            format: user_keys.map_or(options.export.format.clone(), |_| Format::default()),
        }
    }

    /// `None` when only exporting.
    pub fn topic_identity(job: &Job, survey: &TopicInfo) -> Option<TopicIdentity> {
        Some(TopicIdentity {
            name: survey.name.to_string(),
            created: survey.created(),
            hosts: job.client.as_ref()?.hosts(),
            subscriptions: survey.subscription_names(),
            is_lost: survey.exists == Some(false),
        })
    }

    /// Changes nothing.
    pub fn decide(&self, job: &Job, identity: &Identity) -> anyhow::Result<Start> {
        let (options, folder) = (&job.options, &self.folder);
        let mut earlier = match State::read(folder) {
            Err(error) if !options.restart => bail!("{error:#}; pass --restart to start over"),
            journal => journal.unwrap_or_default(),
        };
        let marker = folder.read_marker()?;
        // Another marker than the journal's means that the Java tool has exported here since.
        earlier.take_if(|state| marker.as_ref().is_some_and(|id| *id != state.export_id));

        if let Some(state) = earlier.as_ref().filter(|_| !options.restart) {
            let topic = self.survey.as_ref().and_then(|survey| Plan::topic_identity(job, survey));
            let difference = resume::difference(state, identity, topic.as_ref());
            let is_unfinished = match state.stage {
                Stage::Running | Stage::Draining => true,
                // The same export is made anew, but another must not replace one that was never sent.
                Stage::Exported => !options.export.export_only || difference.is_some(),
                Stage::Finished | Stage::Abandoned => false,
            };
            if let Some(difference) = difference.as_ref().filter(|_| is_unfinished) {
                bail!(
                    "{} holds an unfinished run {difference}. Pass --restart to discard it and start over, or choose another \
                     --data-dir",
                    folder.root().display()
                );
            }
            if is_unfinished || (difference.is_none() && state.is_done_within(job)) {
                let is_exporting = state.origin == Origin::Scan && state.has_ranges_left();
                self.check_disk(job, if is_exporting { 1.0 - state.shares().0 } else { 0.0 }, 0)?;
                return Ok(Start::Resume(Box::new(state.clone())));
            }
        }

        let own = earlier.as_ref().filter(|state| state.origin != Origin::JavaExport);
        let is_unchanged = |file: &&ExportFile| {
            let length = folder.file(&file.name).metadata().map(|metadata| metadata.len());
            own.is_some_and(|state| matches!(state.stage, Stage::Running | Stage::Abandoned))
                || length.is_ok_and(|length| length == file.bytes)
        };
        let ours: Vec<&ExportFile> = own.iter().flat_map(|state| &state.files).filter(is_unchanged).collect();
        let names: std::collections::BTreeSet<&String> = ours.iter().map(|file| &file.name).collect();
        let mut others = folder.export_like_files(&identity.format)?;
        others.retain(|name| !names.contains(name));

        if earlier.is_none() && !options.restart && !others.is_empty() {
            let exports = folder.exports();
            match marker {
                Some(id) if identity.selection.is_empty() => return Ok(Start::JavaExport { id, files: others }),
                Some(_) => bail!(
                    "{} holds an export of the whole table; pass --restart, or choose another --data-dir",
                    exports.display()
                ),
                None => bail!(
                    "{} holds {}, which is not part of a finished export or of a run that we can resume; \
                     pass --restart to move it aside, or choose another --data-dir",
                    exports.display(),
                    others[0]
                ),
            }
        }
        if !options.restart && options.selection.keys_from.is_none() {
            resume::check_shard_count(options, &self.table)?;
        }
        self.check_disk(job, 1.0, ours.iter().map(|file| file.bytes).sum())?;
        Ok(Start::New {
            ours: names.into_iter().cloned().collect(),
            others,
            is_marker_ours: own.is_some() || marker.is_none(),
        })
    }

    /// Takes the folder's lock, and returns the state to go on from.
    pub async fn begin(&self, job: &Job) -> anyhow::Result<(Journal<State>, State)> {
        let (options, folder) = (&job.options, &self.folder);
        let unwritable = || format!("cannot write to the data folder {}; check --data-dir", folder.root().display());
        files::create_folder(&folder.state())
            .and_then(|()| files::check_writable(&folder.exports()))
            .with_context(unwritable)?;
        let journal = Journal::lock(&folder.state())?;
        let staging = folder.state().join(USER_KEYS_FILE);
        let user_keys = match options.selection.keys_from {
            Some(_) => {
                self.read_user_keys(
                    job,
                    files::private().create(true).truncate(true).open(&staging).with_context(unwritable)?,
                )
                .await?
            }
            None => None,
        };
        let identity = self.identity(job, user_keys.as_ref());
        let start = self.decide(job, &identity)?;

        let started = jiff::Timestamp::now();
        let new = |origin, export_id, files: Vec<ExportFile>| State {
            pending: (0..)
                .zip(&files)
                .filter(|(_, file)| file.rows > 0)
                .map(|(index, file)| Pending::unread(Input::Rows(index, 0..file.rows)))
                .collect(),
            is_whole_export: identity.selection.is_empty(),
            identity: identity.clone(),
            topic: None,
            stage: Stage::Running,
            job: None,
            tokens: self.range.as_ref().map_or(0, TokenRange::width),
            rows: 0,
            acknowledged: 0,
            entries: 0,
            rejected: 0,
            rejects_bytes: 0,
            started,
            export_id,
            origin,
            files,
        };
        let mut state = match start {
            Start::Resume(state) if state.is_done_within(job) => return Ok((journal, *state)),
            Start::Resume(state) => *state,
            Start::JavaExport { id, files } => {
                new(Origin::JavaExport, id.clone(), block_in_place(|| self.examine_java_export(job, &id, files))?)
            }
            Start::New { ours, others, is_marker_ours } => {
                let id = folder.export_id(started);
                clear(folder, &id, &ours, &others, is_marker_ours)?;
                folder.remove_staged_files(&identity.format)?;
                match &user_keys {
                    Some(file) => new(Origin::UserKeys, id, vec![file.clone()]),
                    None => State {
                        pending: self.range.iter().cloned().map(Input::Scan).map(Pending::unread).collect(),
                        ..new(Origin::Scan, id, Vec::new())
                    },
                }
            }
        };
        if user_keys.is_some() {
            files::create_folder(&folder.exports())?;
            std::fs::rename(staging, folder.file(USER_KEYS_FILE)).with_context(unwritable)?;
        }
        if state.started != started {
            block_in_place(|| resume::mend(&mut state, folder, &job.context))?;
        }
        state.is_whole_export &= !(options.export.no_export_files && state.has_ranges_left());
        state.job = job_name(job);
        spread(&mut state, &self.query, options.source.splits.max(options.source.concurrency));
        Ok((journal, state))
    }

    /// Checks every key of `--keys-from`, and writes this shard's to `out` in the export's dialect.
    pub async fn read_user_keys(
        &self,
        job: &Job,
        out: impl Write + Send + 'static,
    ) -> anyhow::Result<Option<ExportFile>> {
        let Some(path) = job.options.selection.keys_from.clone() else { return Ok(None) };
        let (table, range, stop) = (self.table.clone(), self.range.clone(), job.context.stop.clone());
        let read = spawn_blocking(move || {
            let (mut file, mut out) = (ExportFile { name: USER_KEYS_FILE.into(), ..ExportFile::default() }, out);
            let mut write = |text: &[u8], rows: usize| {
                (file.bytes, file.rows) = (file.bytes + text.len() as u64, file.rows + rows as u64);
                file.crc32c = crc32c::crc32c_append(file.crc32c, text);
                out.write_all(text).context("cannot copy the keys to the data folder")
            };
            let (dialect, mut scratch) = (Dialect::default(), Vec::new());
            write(&dialect.header_line(&table), 0)?;
            user_keys::read(&path, &table, |all| {
                anyhow::ensure!(!stop.is_cancelled(), stopped());
                let mut keys = crate::table::Keys::default();
                let is_mine = |key: &_| {
                    range
                        .as_ref()
                        .is_some_and(|range| table.token(*key, &mut scratch).is_none_or(|token| range.holds(token)))
                };
                all.iter().filter(is_mine).for_each(|key| keys.push(key));
                write(&dialect.lines(&table, &keys).text, keys.len())
            })?;
            Ok(Some(file))
        });
        job.context.unless_stopped(HOW_TO_RESUME, async { engine::joined(read.await) }).await
    }

    /// Reads the files through once, so that a cut or a bad row is found before anything is sent.
    fn examine_java_export(&self, job: &Job, id: &str, names: Vec<String>) -> anyhow::Result<Vec<ExportFile>> {
        let format = &job.options.export.format;
        let numbered = |number| format.names.name(number, format.compression.suffix());
        let numbers = names.iter().filter_map(|name| format.names.number_of(name, format.compression.suffix()));
        if let Some(gap) = (1..numbers.max().unwrap_or(0)).map(numbered).find(|name| !names.contains(name)) {
            bail!("{} is missing from the export; --restart makes a new one", self.folder.file(&gap).display());
        }
        let examine = |name: String| {
            let path = self.folder.file(&name);
            let mut reader = Reader::open(&path, &job.options.export.format, self.table.clone())?;
            while !reader.read(u64::MAX)?.is_empty() && !job.context.stop.is_cancelled() {}
            let (bytes, crc32c) = export::checksum(&path, if job.context.stop.is_cancelled() { 0 } else { u64::MAX })?;
            anyhow::Ok(ExportFile { name, bytes, crc32c, rows: reader.position(), ranges: Vec::new() })
        };
        let files: Vec<_> = names
            .into_iter()
            .map(examine)
            .collect::<Result<_, _>>()
            .map_err(|error| anyhow::anyhow!("{error:#}; --restart makes a new export"))?;
        anyhow::ensure!(!job.context.stop.is_cancelled(), stopped());
        let date = Folder::date_of(id)
            .map_or("an unknown date".into(), |date| date.strftime("%Y-%m-%d %H:%M:%S UTC").to_string());
        let keys = counted(files.iter().map(|file| file.rows).sum(), "key");
        tracing::info!(
            "Skipping the export: {} has one of {date}, with {keys}. --restart makes a new one",
            self.folder.root().display()
        );
        Ok(files)
    }
}

/// The marker goes first: it must never vouch for files that are gone.
fn clear(folder: &Folder, run: &str, ours: &[String], others: &[String], is_marker_ours: bool) -> anyhow::Result<()> {
    if is_marker_ours {
        folder.remove_marker()?;
    }
    if !others.is_empty() || !is_marker_ours {
        tracing::info!("Moved an export that we did not write to {}", folder.set_aside(others, run)?.display());
    }
    ours.iter().try_for_each(|name| files::remove(&folder.file(name)))
}

/// Cuts the unread ranges so that there are about `splits` of them, whatever an earlier run chose.
fn spread(state: &mut State, query: &RangeQuery, splits: NonZeroU32) {
    let width = |pending: &Pending| match &pending.input {
        Input::Scan(range) if range.last_key.is_none() && (range.cursor.is_none() || query.follows_tokens()) => {
            range.width() as f64
        }
        _ => 0.0,
    };
    let total: f64 = state.pending.iter().map(width).sum();
    for pending in std::mem::take(&mut state.pending) {
        let parts = (f64::from(splits.get()) * width(&pending) / total).round() as u32;
        let Input::Scan(whole) = &pending.input else {
            state.pending.push(pending);
            continue;
        };
        let mut rest = whole.clone();
        for end in Shard::all(parts).filter_map(|shard| whole.part(shard)).map(|part| part.end) {
            if let Some((first, second)) = rest.cut(end) {
                state.pending.push(Pending { input: Input::Scan(first), ..pending });
                rest = second;
            }
        }
        state.pending.push(Pending { input: Input::Scan(rest), ..pending });
    }
}
