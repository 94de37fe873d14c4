//! A table's place in the data folder while a command owns it: the lock, and the changes that a start calls for.

use std::sync::Arc;

use anyhow::Context;
use engine::journal::Journal;
use engine::units::counted;
use engine::{files, shell_quote};
use tokio::task::block_in_place;

use super::key_file;
use super::plan::Plan;
use super::start::Leftovers;
use super::stripes::Stripes;
use crate::commands::activity::Activity;
use crate::commands::job::Job;
use crate::export::{ExportFile, Folder};
use crate::journal::{Identity, Input, Invocation, Origin, Pending, Shares, State};
use crate::pipeline::{recover_files, resplit};
use crate::token_range::TokenRange;

pub struct Workspace {
    pub journal: Arc<Journal<State>>,
    /// The copy of `--keys-from`. It is made once, because standard input cannot be read again.
    pub key_file: Option<ExportFile>,
}

impl Workspace {
    /// Takes the folder's lock, and copies the keys of `--keys-from` beside the journal.
    pub async fn lock(job: &Job, plan: &Plan) -> anyhow::Result<Workspace> {
        let folder = &plan.folder;
        files::create_folder(&folder.state())
            .and_then(|()| files::check_writable(&folder.exports()))
            .with_context(|| unwritable(folder))?;
        let journal = Arc::new(Journal::lock(&folder.state())?);
        Activity::remove(folder)?;
        if job.config.selection.keys_from.is_none() {
            return Ok(Workspace { journal, key_file: None });
        }
        let copy = files::private().create(true).truncate(true).open(folder.state().join(key_file::NAME));
        Ok(Workspace { journal, key_file: key_file::copy(job, plan, copy.with_context(|| unwritable(folder))?).await? })
    }

    /// Clears the folder, and returns the state of a new run.
    pub fn begin(&self, job: &Job, plan: &Plan, identity: Identity, leftovers: Leftovers) -> anyhow::Result<State> {
        let (folder, Leftovers { ours, others, is_marker_ours }) = (&plan.folder, leftovers);
        let origin = if self.key_file.is_some() { Origin::UserKeys } else { Origin::Scan };
        let mut state =
            State { tokens: plan.range.as_ref().map_or(0, TokenRange::width), ..State::new(identity, origin, folder) };
        // The marker goes first, because it must never vouch for files that are gone.
        if is_marker_ours {
            folder.remove_marker()?;
        }
        if !others.is_empty() || !is_marker_ours {
            let aside = folder.set_aside(&others, &state.export_id)?;
            tracing::info!("Moved an export that we did not write to {}", aside.display());
        }
        let is_replaced = |name: &&String| self.key_file.as_ref().is_some_and(|file| file.name == **name);
        ours.iter().filter(|name| !is_replaced(name)).try_for_each(|name| files::remove(&folder.file(name)))?;
        folder.remove_staged_files(&state.identity.format)?;

        let input = match &self.key_file {
            Some(file) => (file.rows > 0).then_some(Input::Rows(0, 0..file.rows)),
            None => plan.range.clone().map(Input::Scan),
        };
        state.files.extend(self.key_file.clone());
        state.pending.extend(input.map(Pending::unread));
        self.place_key_file(folder)?;
        Ok(fitted_to_command(state, job, plan))
    }

    /// Checks the earlier run's files, and returns the state to go on from.
    pub fn resume(&self, job: &Job, plan: &Plan, mut state: State) -> anyhow::Result<State> {
        let Shares { read, sent } = state.shares();
        let ([read, sent], done) =
            ([read, sent].map(|share| (share * 100.0).floor()), counted(state.acknowledged, "key"));
        tracing::info!(
            "Resuming the run of {:.0}: {read}% read, {sent}% sent ({done}). --restart starts over",
            state.started
        );
        self.place_key_file(&plan.folder)?;
        block_in_place(|| recover_files(&mut state, &plan.folder, &plan.table, &job.context.stop))?;
        Ok(fitted_to_command(state, job, plan))
    }

    /// Moves the copy of `--keys-from` to where the journal lists it, unless it is there already.
    fn place_key_file(&self, folder: &Folder) -> anyhow::Result<()> {
        let copy = folder.state().join(key_file::NAME);
        if self.key_file.is_some() && copy.exists() {
            files::create_folder(&folder.exports())?;
            std::fs::rename(copy, folder.file(key_file::NAME)).with_context(|| unwritable(folder))?;
        }
        Ok(())
    }
}

fn fitted_to_command(mut state: State, job: &Job, plan: &Plan) -> State {
    state.is_whole_export &= job.config.mode.writes_export_files() || !state.has_ranges_left();
    state.command_tables = job.table_list();
    state.invocation =
        Some(Invocation { command: resume_command(job), is_direct: plan.direct.is_some(), limits: job.config.limits });
    if let Some(stripes) = Stripes::of(job, plan) {
        stripes.cut(&mut state);
    }
    resplit(&mut state, job.cluster.splits(), plan.query.follows_tokens());
    state
}

/// The command names its working folder, because its paths may be relative.
fn resume_command(job: &Job) -> String {
    let words: Vec<String> = job.command_line().into_iter().filter(|word| word != "--restart").collect();
    let folder = std::env::current_dir().ok().filter(|_| job.context.client_conf.is_none());
    let change_folder =
        folder.map_or(String::new(), |folder| format!("cd {} && ", shell_quote(&folder.to_string_lossy())));
    change_folder + &words.join(" ")
}

fn unwritable(folder: &Folder) -> String {
    format!("cannot write to the data folder {}; check --data-dir", folder.root().display())
}
