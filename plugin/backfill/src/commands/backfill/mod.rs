//! The `backfill` command. For each table it makes a `plan` and its `checks`, decides how to `start`, readies the `workspace`, and has
//! `run` make a pass over what is pending. After a loss, or an ALTER TABLE under `--direct`, it does all of that
//! again.

mod advice;
mod checks;
mod direct;
mod dry_run;
mod export_age;
mod input;
mod key_file;
mod log;
mod plan;
mod repairs;
mod resume;
mod row_gate;
mod run;
mod sender;
mod settler;
mod start;
mod stripes;
mod summary;
mod warnings;
mod watcher;
mod workspace;

use std::sync::Arc;
use std::time::Instant;

use engine::journal::Journal;
use engine::units::{HumanCount, counted, human_duration};
use engine::{Backoff, Context, Exit};
use plan::Plan;
use serde_json::{Value, json};
use start::Start;
use summary::Counts;
use workspace::Workspace;

use super::check::first_failure;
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
    let mut command = Command { has_begun: false, finished: Vec::new(), reports: Vec::new() };
    let result = job.for_each_table(async |job, table| command.backfill_and_report(job, table).await).await;
    if job.tables.len() > 1 && command.finished.len() == job.tables.len() {
        // From now on the same command makes a new run of each table.
        command.finished.iter().try_for_each(|folder| amend_journal(folder, |state| state.command_tables = None))?;
    }
    if command.has_begun && job.config.mode != Mode::ExportOnly {
        summary::print(&job.context, Exit::of(&result));
    }
    result
}

enum Done {
    Run,
    /// The words say why, for the summary.
    NothingSent(String),
}

struct Command {
    /// Whether any table has come past its checks.
    has_begun: bool,
    /// The folders of the tables with nothing left to do.
    finished: Vec<Folder>,
    reports: Vec<Value>,
}

impl Command {
    /// Returns the table's words for the summary.
    async fn backfill_and_report(&mut self, mut job: Job, table: Arc<Table>) -> anyhow::Result<String> {
        let (before, started) = (Counts::of(&job.context.progress), Instant::now());
        let mut report = json!({"table": table.to_string()});
        let result = Box::pin(self.backfill_table(&mut job, table.clone(), &mut report)).await;

        let Job { config, context, .. } = &job;
        let counts = Counts::of(&context.progress).since(before);
        counts.add_to(&mut report, config.mode == Mode::Direct);
        report["exit_code"] = Exit::of(&result).code().into();
        report["error"] = result.as_ref().err().map(|error| format!("{error:#}")).into();
        self.reports.push(report);
        context.progress.report("tables", self.reports.clone());
        if let Done::NothingSent(words) = result? {
            return Ok(words);
        }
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
        let words = format!("{done} in {}", human_duration(started.elapsed()));
        context.console.print(format!("{table}: {words}"));
        Ok(words)
    }

    async fn backfill_table(&mut self, job: &mut Job, table: Arc<Table>, report: &mut Value) -> anyhow::Result<Done> {
        if !job.config.is_dry_run {
            job.context.unless_stopped(HOW_TO_RESUME, Box::pin(direct::settle_earlier_run(job, &table, false))).await?;
        }
        resume::follow_earlier_run(&mut job.config, &table)?;
        let (job @ Job { config, context, .. }, mut losses) = (&*job, 0);
        let mut note_topic = |plan: &Plan| {
            if let Some(destination) = &plan.destination {
                report["topic"] = destination.info.name.to_string().into();
                report["batching"] = destination.info.decision.batching.name().into();
            }
        };
        let make_plan = |table| context.unless_stopped(HOW_TO_RESUME, Box::pin(Plan::make(job, table)));
        if config.is_dry_run {
            let plan = make_plan(table).await.inspect(note_topic).inspect_err(|_| dry_run::print_no_plan(job))?;
            return context
                .unless_stopped(HOW_TO_RESUME, Box::pin(dry_run::print(job, &plan)))
                .await
                .map(Done::NothingSent);
        }
        let checked_plan = async |table| {
            let plan = make_plan(table).await?;
            let checks = async { first_failure(checks::make(job, &plan).await) };
            context.unless_stopped(HOW_TO_RESUME, Box::pin(checks)).await.map(|()| plan)
        };
        let checked_plan_of_current_table =
            async || checked_plan(job.find_table(&table.keyspace, &cql::quote_identifier(&table.name)).await?).await;
        // A migration alters a table several times in a row, and its nodes learn of that one after another.
        let outlast_alters = async |mut plan: anyhow::Result<Plan>| {
            let backoff = Backoff::new(config.max_stall);
            while plan.as_ref().is_err_and(is_altered) {
                context
                    .unless_stopped(HOW_TO_RESUME, backoff.sleep(format!("the columns of {table} to settle")))
                    .await?;
                plan = checked_plan_of_current_table().await;
            }
            plan
        };
        let plan_again = async || {
            context.unless_stopped(HOW_TO_RESUME, Box::pin(direct::settle_earlier_run(job, &table, true))).await?;
            outlast_alters(checked_plan_of_current_table().await).await
        };
        let mut plan = outlast_alters(checked_plan(table.clone()).await).await?;
        note_topic(&plan);
        if config.rerun == Rerun::Restart && !self.has_begun {
            abandon_earlier_runs(job)?;
        }
        let mut is_first_pass = true;
        let (workspace, mut rerun) = (Workspace::lock(job, &plan).await?, config.rerun);
        loop {
            let identity = start::identity(job, &plan, workspace.key_file.as_ref());
            let start = context.unless_stopped(HOW_TO_RESUME, start::decide(job, &plan, rerun, &identity)).await?;
            if !std::mem::replace(&mut self.has_begun, true) {
                log::copy_to_file(job, &plan.folder)?;
            }
            if std::mem::take(&mut is_first_pass) {
                log::first_lines(job, &plan)?;
            }
            let state = match start {
                Start::Skip(state) => match check_finished(job, &plan, &workspace, *state).await? {
                    Some(state) => {
                        return self.conclude(job, &plan, &state, &[]).map(|()| {
                            Done::NothingSent(format!("left alone, since {}", start::when_finished(&state)))
                        });
                    }
                    None => continue,
                },
                Start::Resume(state) => workspace.resume(job, &plan, *state)?,
                Start::New { leftovers, reason } => {
                    match reason {
                        Some(reason) => tracing::info!("Starting from the first row, because {reason}"),
                        None => tracing::info!("Starting a new run"),
                    }
                    let mut state = workspace.begin(job, &plan, identity, leftovers)?;
                    if config.mode == Mode::ExportOnly {
                        state.cursors = export_age::note_subscriptions(config, &plan.table).await;
                    }
                    state
                }
            };
            if losses == 0 {
                warnings::log(&plan, config);
            }
            let error = match Box::pin(run::run(job, &plan, &workspace.journal, state)).await {
                Ok(outcome) => {
                    return self.conclude(job, &plan, &outcome.state, &outcome.unreadable).map(|()| Done::Run);
                }
                Err(error) => error,
            };
            if let Some(loss) = error.downcast_ref::<Loss>().filter(|loss| !loss.is_deletion && losses + 1 < MAX_LOSSES)
            {
                losses += 1;
                plan = plan_again().await.map_err(|error| advice::after_loss(error, loss, config))?;
            } else if is_altered(&error) {
                tracing::info!("The columns of {table} have changed, so the run is planned again");
                plan = plan_again().await?;
            } else {
                return Err(advice::with_next_step(error, &plan, config));
            }
            rerun = Rerun::Resume;
        }
    }

    fn conclude(&mut self, job: &Job, plan: &Plan, state: &State, unreadable: &[Unreadable]) -> anyhow::Result<()> {
        if state.stage != Stage::Running {
            self.finished.push(plan.folder.clone());
        }
        job.context.progress.meter("failed", "keys").add(state.rejected);
        advice::check_complete(state, unreadable, &plan.folder, &job.config)
    }
}

fn is_altered(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(TableChanged::is_altered)
}

/// Returns the state of a finished run, unless messages that it left unread have been lost since. That makes the
/// run an unfinished one again.
async fn check_finished(job: &Job, plan: &Plan, workspace: &Workspace, state: State) -> anyhow::Result<Option<State>> {
    let check = async |destination: Option<&Destination>, cursors: &Option<CursorSnapshot>| {
        let Some(destination) = destination.filter(|_| cursors.is_some()) else { return Ok(()) };
        destination.loss_monitor(cursors.clone()).insist(&destination.info, None, true).await
    };
    let check_both = async {
        check(plan.destination.as_ref(), &state.cursors).await?;
        let events = plan.direct.as_ref().map(|direct| &direct.events);
        check(events, &state.event_cursors).await.map_err(watcher::of_events_topic)
    };
    if let Err(error) = job.context.unless_stopped(HOW_TO_RESUME, Box::pin(check_both)).await {
        let loss = Some(error.downcast::<Loss>()?);
        DoubtLog::at(&plan.folder.state()).doubt_repairs()?;
        return workspace.journal.save(&State { stage: Stage::Running, loss, ..state }).map(|()| None);
    }
    let way = if job.config.rerun == Rerun::SkipFinished { "leave out --skip-finished" } else { "give --restart" };
    tracing::info!("{} was finished by an earlier run, and is left alone; {way} to send it again", plan.table);
    Ok(Some(state))
}

/// If this command is stopped, no table may go back to where it was before `--restart`.
fn abandon_earlier_runs(job: &Job) -> anyhow::Result<()> {
    let Job { config, tables, .. } = job;
    let mut folders = tables.iter().map(|table| config.folder(&table.keyspace, table.bare_name()));
    folders.try_for_each(|folder| amend_journal(&folder, |state| state.stage = Stage::Abandoned))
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
