//! Decides from the data folder whether a run is new, resumed or left out. Deciding changes nothing.

use std::collections::BTreeSet;

use anyhow::bail;

use super::plan::Plan;
use super::{export_age, resume};
use crate::commands::config::{Mode, Rerun};
use crate::commands::job::Job;
use crate::export::{ExportFile, Format};
use crate::journal::{Identity, Origin, Stage, State};

pub enum Start {
    New {
        leftovers: Leftovers,
        /// Why the folder's earlier work is not gone on with, if the operator might expect that.
        reason: Option<String>,
    },
    Resume(Box<State>),
    /// An earlier run finished this table, and it is to be left alone.
    Skip(Box<State>),
}

/// What lies in the way of a new run.
pub struct Leftovers {
    /// These files of an earlier run of ours are to be deleted.
    pub ours: Vec<String>,
    /// These files are to be moved aside, and the marker with them if it is not ours.
    pub others: Vec<String>,
    pub is_marker_ours: bool,
}

pub fn when_finished(state: &State) -> String {
    match state.finished {
        Some(time) => format!("the last run finished at {time:.0}"),
        None => format!("the run of {:.0} finished", state.started),
    }
}

pub fn identity(job: &Job, plan: &Plan, key_file: Option<&ExportFile>) -> Identity {
    let config = &job.config;
    let of_keys = |file: &ExportFile| {
        let missing = if config.selection.allow_missing_rows { " and --allow-missing-rows" } else { "" };
        format!("--keys-from with {} keys (checksum {:08x}){missing}", file.rows, file.crc32c)
    };
    Identity {
        cluster: job.cluster.name.clone(),
        table: plan.table.to_string(),
        table_id: plan.table.id.clone(),
        selection: key_file.map_or(config.selection.describe(), of_keys),
        format: key_file.map_or(config.export_format.clone(), |_| Format::default()),
    }
}

pub async fn decide(job: &Job, plan: &Plan, rerun: Rerun, identity: &Identity) -> anyhow::Result<Start> {
    let (config, folder) = (&job.config, &plan.folder);
    let mut earlier = match State::read(folder) {
        Err(error) if rerun != Rerun::Restart => bail!("{error:#}; pass --restart to start over"),
        journal => journal.unwrap_or_default(),
    };
    let marker = folder.read_marker()?;
    // Another marker than the journal's means that the Java tool has exported here since.
    earlier.take_if(|state| {
        state.origin == Origin::JavaExport || marker.as_ref().is_some_and(|id| *id != state.export_id)
    });

    let mut reason = None;
    if let Some(state) = earlier.as_ref().filter(|_| rerun != Rerun::Restart) {
        match go_on_from(job, plan, rerun, identity, state).await? {
            Ok(start) => return Ok(start),
            Err(why_not) => reason = why_not,
        }
    }

    let is_unchanged = |file: &&ExportFile| {
        let length = folder.file(&file.name).metadata().map(|metadata| metadata.len());
        earlier.as_ref().is_some_and(|state| matches!(state.stage, Stage::Running | Stage::Abandoned))
            || length.is_ok_and(|length| length == file.bytes)
    };
    let ours: Vec<&ExportFile> = earlier.iter().flat_map(|state| &state.files).filter(is_unchanged).collect();
    let names: BTreeSet<String> = ours.iter().map(|file| file.name.clone()).collect();
    let mut others = folder.export_like_files(&identity.format)?;
    others.retain(|name| !names.contains(name));
    if let Some(first) = others.first().filter(|_| earlier.is_none() && rerun != Rerun::Restart) {
        let exports = folder.exports().display().to_string();
        match marker {
            Some(_) if identity.selection.is_empty() => {
                reason =
                    Some(format!("the Java tool's export in {exports} may be out of date; --keys-from can send it"));
            }
            Some(_) => {
                bail!("{exports} holds an export of the whole table; pass --restart, or choose another --data-dir")
            }
            None => bail!(
                "{exports} holds {first}, which is not part of a finished export or of a run that we can resume; pass \
                 --restart to move it aside, or choose another --data-dir"
            ),
        }
    }
    if rerun != Rerun::Restart && config.selection.keys_from.is_none() {
        resume::check_shard_count(config, &plan.table)?;
    }
    plan.check_disk(config, 1.0, ours.iter().map(|file| file.bytes).sum())?;
    let is_marker_ours = earlier.is_some() || marker.is_none();
    Ok(Start::New { leftovers: Leftovers { ours: names.into_iter().collect(), others, is_marker_ours }, reason })
}

/// Resumes or skips the earlier run. The inner error asks for a new run instead, and may say why.
async fn go_on_from(
    job: &Job,
    plan: &Plan,
    rerun: Rerun,
    identity: &Identity,
    state: &State,
) -> anyhow::Result<Result<Start, Option<String>>> {
    let (config, destination) = (&job.config, plan.destination.as_ref());
    let difference = resume::difference(state, identity, destination);
    let last_stage = if config.mode == Mode::ExportOnly { Stage::Exported } else { Stage::Finished };
    // Of several tables, the finished ones are left alone until all are finished.
    let is_part_of_command = state.command_tables.is_some() && state.command_tables == job.table_list();
    let is_skipped = state.stage == last_stage && (rerun == Rerun::SkipFinished || is_part_of_command);
    let is_unfinished = match state.stage {
        Stage::Running | Stage::Draining => true,
        // The same export is made anew, but another must not replace one that was never sent.
        Stage::Exported => last_stage != Stage::Exported || difference.is_some(),
        Stage::Finished | Stage::Abandoned => false,
    };
    match difference {
        Some(difference) if is_unfinished => return Err(difference.refusal(&plan.folder, state)),
        Some(_) => return Ok(Err(None)),
        None if is_skipped => return Ok(Ok(Start::Skip(Box::new(state.clone())))),
        None if state.stage == Stage::Finished => {
            return Ok(Err(Some(format!(
                "{}. This one sends every row again; --skip-finished leaves such a table alone",
                when_finished(state)
            ))));
        }
        None if !is_unfinished => return Ok(Err(None)),
        None => {}
    }

    let mut state = state.clone();
    if let Some(destination) = destination {
        if let Some(loss) = resume::known_loss(&state, destination) {
            resume::check_loss_can_be_made_good(&loss, destination)?;
            return Ok(Err(Some(loss.description)));
        }
        state.loss = None;
        if state.topic.is_none() && state.origin == Origin::Scan {
            export_age::check(&state, destination).await?;
        }
    } else if let Some(loss) = &state.loss {
        bail!("{loss}; run the command without --export-only to send everything again, or pass --restart");
    }
    let is_exporting = state.origin == Origin::Scan && state.has_ranges_left();
    plan.check_disk(config, if is_exporting { 1.0 - state.shares().read } else { 0.0 }, 0)?;
    Ok(Ok(Start::Resume(Box::new(state))))
}
