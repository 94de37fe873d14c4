//! The `backfill` command. For each table it makes a `plan`, decides how to `start`, readies the `workspace`, and has
//! `run` make a pass over what is pending. After a loss, or an ALTER TABLE under `--direct`, it does all of that
//! again.

mod advice;
mod direct;
mod dry_run;
mod export_age;
mod input;
mod key_file;
mod plan;
mod repairs;
mod resume;
mod row_gate;
mod run;
mod sender;
mod settler;
mod start;
mod summary;
mod watcher;
mod workspace;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use engine::journal::Journal;
use engine::units::{HumanCount, counted, human_duration};
use engine::{Context, Exit};
use plan::Plan;
use serde_json::{Value, json};
use start::Start;
use summary::Counts;
use workspace::Workspace;

use super::config::{Config, Mode, Rerun};
use super::destination::Destination;
use super::job::{HOW_TO_RESUME, Job};
use crate::cassandra::{TableChanged, Unreadable};
use crate::delivery::{CursorSnapshot, Loss};
use crate::export::Folder;
use crate::journal::{Stage, State};
use crate::live::DoubtLog;
use crate::table::Table;

/// A cause that drops messages this many times in one command will not go away by itself.
const MAX_LOSSES: u32 = 3;

pub async fn backfill(config: Config, context: Context) -> anyhow::Result<()> {
    let job = Job::connect(config, context).await?;
    let mut command = Command { job: &job, has_begun: false, finished: Vec::new(), reports: Vec::new() };
    let result = job.for_each_table(async |table| command.backfill_and_report(table).await).await;
    if job.tables.len() > 1 && command.finished.len() == job.tables.len() {
        // From now on the same command makes a new run of each table.
        command.finished.iter().try_for_each(|folder| amend_journal(folder, |state| state.command_tables = None))?;
    }
    if command.has_begun && job.config.mode != Mode::ExportOnly {
        summary::print(&job.context, Exit::of(&result));
    }
    result
}

struct Command<'a> {
    job: &'a Job,
    /// Whether any table has come past its checks.
    has_begun: bool,
    /// The folders of the tables with nothing left to do.
    finished: Vec<Folder>,
    reports: Vec<Value>,
}

impl Command<'_> {
    async fn backfill_and_report(&mut self, table: Arc<Table>) -> anyhow::Result<()> {
        let Job { config, context, .. } = self.job;
        let (before, started) = (Counts::of(&context.progress), Instant::now());
        let mut report = json!({"table": table.to_string()});
        let result = Box::pin(self.backfill_table(table.clone(), &mut report)).await;

        let counts = Counts::of(&context.progress).since(before);
        counts.add_to(&mut report, config.mode == Mode::Direct);
        report["exit_code"] = Exit::of(&result).code().into();
        report["error"] = result.as_ref().err().map(|error| format!("{error:#}")).into();
        self.reports.push(report);
        context.progress.report("tables", self.reports.clone());
        if result.as_ref().is_ok_and(|has_run| *has_run) {
            let done = match config.mode {
                Mode::ExportOnly => format!("exported {}", counted(counts.read, "key")),
                Mode::Events { .. } => format!("sent {}", counted(counts.sent, "key")),
                Mode::Direct => format!(
                    "sent {} ({} of them as events) and {}",
                    counted(counts.sent, "row"),
                    HumanCount(counts.sent_as_events),
                    counted(counts.repaired, "repair event")
                ),
            };
            context.console.print(format!("{table}: {done} in {}", human_duration(started.elapsed())));
        }
        result.map(drop)
    }

    /// Returns whether there was anything to run.
    async fn backfill_table(&mut self, mut table: Arc<Table>, report: &mut Value) -> anyhow::Result<bool> {
        let (job @ Job { config, context, .. }, mut losses) = (self.job, 0);
        let make_plan = |table: Arc<Table>, is_locked| {
            context.unless_stopped(
                HOW_TO_RESUME,
                Box::pin(async move {
                    if !config.is_dry_run {
                        direct::settle_earlier_run(job, &table, is_locked).await?;
                    }
                    Plan::make(job, table).await
                }),
            )
        };
        let mut plan = make_plan(table.clone(), false).await?;
        if let Some(destination) = &plan.destination {
            report["topic"] = destination.info.name.to_string().into();
            report["batching"] = destination.info.decision.batching.name().into();
        }
        if config.is_dry_run {
            return dry_run::print(job, &plan).await.map(|()| false);
        }
        if config.rerun == Rerun::Restart && !self.has_begun {
            self.abandon_earlier_runs()?;
        }
        let (workspace, mut rerun) = (Workspace::lock(job, &plan).await?, config.rerun);
        loop {
            let identity = start::identity(job, &plan, workspace.key_file.as_ref());
            let start = context.unless_stopped(HOW_TO_RESUME, start::decide(job, &plan, rerun, &identity)).await?;
            if !std::mem::replace(&mut self.has_begun, true) {
                self.copy_log(&plan.folder)?;
            }
            let state = match start {
                Start::Skip(state) => match self.check_finished(&plan, &workspace, *state).await? {
                    Some(state) => return self.conclude(&plan, &state, &[]).map(|()| false),
                    None => continue,
                },
                Start::Resume(state) => workspace.resume(job, &plan, *state)?,
                Start::New { leftovers, reason } => {
                    reason.inspect(|reason| tracing::info!("Starting from the first row, because {reason}"));
                    let mut state = workspace.begin(job, &plan, identity, leftovers)?;
                    if config.mode == Mode::ExportOnly {
                        state.cursors = export_age::note_subscriptions(config, &plan.table).await;
                    }
                    state
                }
            };
            if losses == 0 {
                plan.log_warnings(config);
            }
            let error = match Box::pin(run::run(job, &plan, &workspace.journal, state)).await {
                Ok(outcome) => return self.conclude(&plan, &outcome.state, &outcome.unreadable).map(|()| true),
                Err(error) => error,
            };
            if let Some(loss) = error.downcast_ref::<Loss>().filter(|loss| !loss.is_deletion && losses + 1 < MAX_LOSSES)
            {
                losses += 1;
                plan = make_plan(table.clone(), true).await.map_err(|error| advice::after_loss(error, loss, config))?;
            } else if error.downcast_ref::<TableChanged>().is_some_and(TableChanged::is_altered) {
                tracing::info!("The columns of {table} have changed, so the run is planned again");
                table = job.find_table(&cql::quote_identifier(&table.name)).await?;
                plan = make_plan(table.clone(), true).await?;
            } else {
                return Err(advice::with_next_step(error, &plan, config));
            }
            rerun = Rerun::Resume;
        }
    }

    /// Returns the state of a finished run, unless messages that it left unread have been lost since. That makes the
    /// run an unfinished one again.
    async fn check_finished(&self, plan: &Plan, workspace: &Workspace, state: State) -> anyhow::Result<Option<State>> {
        let check = async |destination: Option<&Destination>, cursors: &Option<CursorSnapshot>| {
            let Some(destination) = destination.filter(|_| cursors.is_some()) else { return Ok(()) };
            destination.loss_monitor(cursors.clone()).insist(&destination.info, None, true).await
        };
        let check_both = async {
            check(plan.destination.as_ref(), &state.cursors).await?;
            let events = plan.direct.as_ref().map(|direct| &direct.events);
            check(events, &state.event_cursors).await.map_err(watcher::of_events_topic)
        };
        if let Err(error) = self.job.context.unless_stopped(HOW_TO_RESUME, Box::pin(check_both)).await {
            let loss = Some(error.downcast::<Loss>()?);
            DoubtLog::at(&plan.folder.state()).doubt_repairs()?;
            return workspace.journal.save(&State { stage: Stage::Running, loss, ..state }).map(|()| None);
        }
        let way =
            if self.job.config.rerun == Rerun::SkipFinished { "leave out --skip-finished" } else { "give --restart" };
        tracing::info!("{} was finished by an earlier run, and is left alone; {way} to send it again", plan.table);
        Ok(Some(state))
    }

    fn conclude(&mut self, plan: &Plan, state: &State, unreadable: &[Unreadable]) -> anyhow::Result<()> {
        if state.stage != Stage::Running {
            self.finished.push(plan.folder.clone());
        }
        self.job.context.progress.meter("failed", "keys").add(state.rejected);
        advice::check_complete(state, unreadable, &plan.folder, &self.job.config)
    }

    /// If this command is stopped, no table may go back to where it was before `--restart`.
    fn abandon_earlier_runs(&self) -> anyhow::Result<()> {
        let Job { config, keyspace, tables, .. } = self.job;
        let mut folders = tables.iter().map(|name| config.folder(keyspace, name.trim_matches('"')));
        folders.try_for_each(|folder| amend_journal(&folder, |state| state.stage = Stage::Abandoned))
    }

    fn copy_log(&self, folder: &Folder) -> anyhow::Result<()> {
        let Job { config, context, .. } = self.job;
        let copy_to = |logs: &Path| {
            let run = config.selection.shard.folder_in(logs).join(folder.export_id(jiff::Timestamp::now()));
            context.console.copy_to(&run.join("operation.log"))
        };
        match &config.log_dir {
            Some(logs) => copy_to(logs)?,
            // A read-only working folder, as in a container, is no reason to refuse.
            None if context.client_conf.is_none() => {
                copy_to(Path::new("logs")).unwrap_or_else(|error| tracing::debug!("keeping no log: {error:#}"));
            }
            None => {}
        }
        Ok(())
    }
}

/// Does nothing where there is no readable journal.
fn amend_journal(folder: &Folder, amend: impl FnOnce(&mut State)) -> anyhow::Result<()> {
    if !folder.state().exists() {
        return Ok(());
    }
    let journal = Journal::<State>::lock(&folder.state())?;
    let Ok(Some(mut state)) = State::read(folder) else { return Ok(()) };
    amend(&mut state);
    journal.save(&state)
}
