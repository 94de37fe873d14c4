//! The `backfill` command: plan, read, send and journal, one table after another.

mod input;
pub mod plan;
mod resume;
mod run;
mod start;

use std::path::Path;
use std::sync::Arc;

use engine::journal::Journal;
use engine::units::{counted, human_duration};
use engine::{Context, Exit, Failure};
use plan::Plan;
use serde_json::json;

use crate::commands::job::{HOW_TO_RESUME, Job};
use crate::commands::options::Options;
use crate::export::Folder;
use crate::pipeline::state::{self, Stage, State};
use crate::table::Table;

pub async fn backfill(options: Options, context: Context) -> anyhow::Result<()> {
    let uses_pulsar = !options.export.export_only;
    let job = Job::connect(options, context, uses_pulsar).await?;
    let mut run = Run { job: &job, has_begun: false, finished: Vec::new(), reports: Vec::new() };
    let result = job.for_each_table(async |table| run.table(table).await).await;
    if job.tables.len() > 1 && run.finished.len() == job.tables.len() {
        // From now on the same command makes a new run of each.
        run.finished.iter().try_for_each(|folder| amend_journal(folder, |state| state.job = None))?;
    }
    if run.has_begun && uses_pulsar {
        print_summary(&job.context, Exit::of(&result));
    }
    result
}

struct Run<'a> {
    job: &'a Job,
    has_begun: bool,
    /// The tables with nothing left to do.
    finished: Vec<Folder>,
    reports: Vec<serde_json::Value>,
}

impl Run<'_> {
    async fn table(&mut self, table: Arc<Table>) -> anyhow::Result<()> {
        let progress = &self.job.context.progress;
        let counts = || {
            [("read", "rows"), ("sent", "keys"), ("failed", "keys")]
                .map(|(name, unit)| progress.meter(name, unit).count())
        };
        let (before, started, mut report) = (counts(), std::time::Instant::now(), json!({"table": table.to_string()}));
        let result = self.plan_and_run(table.clone(), &mut report).await;

        let [read, sent, failed] = [0, 1, 2].map(|index| counts()[index] - before[index]);
        for (name, value) in
            [("read", read), ("sent", sent), ("failed", failed), ("exit_code", Exit::of(&result).code().into())]
        {
            report[name] = value.into();
        }
        report["error"] = result.as_ref().err().map(|error| format!("{error:#}")).into();
        self.reports.push(report);
        progress.report("tables", self.reports.clone());
        if result.as_ref().is_ok_and(|ran| *ran) {
            let (what, count) = if self.job.client.is_some() { ("sent", sent) } else { ("exported", read) };
            let time = human_duration(started.elapsed());
            self.job.context.console.print(format!("{table}: {what} {} in {time}", counted(count, "key")));
        }
        result.map(drop)
    }

    /// Returns whether there was anything to run.
    async fn plan_and_run(&mut self, table: Arc<Table>, report: &mut serde_json::Value) -> anyhow::Result<bool> {
        let Job { options, context, .. } = self.job;
        let plan = context.unless_stopped(HOW_TO_RESUME, Plan::make(self.job, table)).await?;
        if let Some(survey) = &plan.survey {
            report["topic"] = survey.name.to_string().into();
            report["batching"] = survey.decision.batching.name().into();
        }
        if options.dry_run {
            return plan.dry_run(self.job).await.map(|()| false);
        }
        if options.restart && !self.has_begun {
            // If this run is stopped, no table may go back to where it was before the restart.
            let folders = self.job.tables.iter().map(|name| options.folder(&self.job.keyspace, name.trim_matches('"')));
            for folder in folders {
                amend_journal(&folder, |state| state.stage = Stage::Abandoned)?;
            }
        }
        let (journal, state) = plan.begin(self.job).await?;
        if !std::mem::replace(&mut self.has_begun, true) {
            self.copy_log(&plan.folder)?;
        }
        if state.is_done_within(self.job) {
            let way = if options.skip_finished { "leave out --skip-finished" } else { "give --restart" };
            tracing::info!("{} was finished by an earlier run, and is left alone; {way} to send it again", plan.table);
            self.finished.push(plan.folder.clone());
            return check_rejects(&state, &plan.folder, context).map(|()| false);
        }
        plan.tell();
        let outcome = run::run(self.job, &plan, journal, state).await?;
        if outcome.state.stage != Stage::Running {
            self.finished.push(plan.folder.clone());
        }
        let rejects = check_rejects(&outcome.state, &plan.folder, context);
        let problems: Vec<String> =
            outcome.problems.into_iter().chain(rejects.err().map(|error| error.to_string())).collect();
        if problems.is_empty() { Ok(true) } else { Err(Failure::incomplete(problems.join(". Also, "))) }
    }

    fn copy_log(&self, folder: &Folder) -> anyhow::Result<()> {
        let Job { options, context, .. } = self.job;
        let copy_to = |logs: &Path| {
            let run = options.selection.shard.folder_in(logs).join(folder.export_id(jiff::Timestamp::now()));
            context.console.copy_to(&run.join("operation.log"))
        };
        match &options.log_dir {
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

fn check_rejects(state: &State, folder: &Folder, context: &Context) -> anyhow::Result<()> {
    context.progress.meter("failed", "keys").add(state.rejected);
    let why = match state.origin {
        state::Origin::UserKeys => {
            "no such row exists (--allow-missing-rows sends such keys, as deletes) or an event cannot hold the key"
        }
        _ => "an event cannot hold such a key unaltered",
    };
    let (count, path) = (counted(state.rejected, "key"), folder.rejects());
    anyhow::ensure!(
        state.rejected == 0,
        Failure::incomplete(format!("did not send {count}, because {why}; see {}", path.display()))
    );
    Ok(())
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

/// The Java tool's last line, which scripts look for.
fn print_summary(context: &Context, exit: Exit) {
    let status = match exit {
        Exit::Done => "OK",
        Exit::DoneWithErrors => "COMPLETED_WITH_ERRORS",
        Exit::Usage | Exit::Fatal => "ABORTED_FATAL_ERROR",
        Exit::Interrupted => "INTERRUPTED",
        Exit::Crashed => "CRASHED",
    };
    let count = |name, unit| context.progress.meter(name, unit).count();
    context.console.print(format!(
        "Pulsar Importer Summary: Import status=STATUS_{status}, Read mutations from disk={}, Sent mutations={}, Failed mutations={}",
        count("read", "rows"),
        count("sent", "keys"),
        count("failed", "keys"),
    ));
}
