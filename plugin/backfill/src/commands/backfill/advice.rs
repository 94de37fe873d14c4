//! Says what a run left undone, and how to go on from there.

use engine::units::counted;
use engine::{Exit, Failure};

use super::plan::Plan;
use crate::cassandra::{TableChanged, Unreadable};
use crate::commands::config::Config;
use crate::delivery::Loss;
use crate::export::Folder;
use crate::journal::{Origin, State};
use crate::live::DoubtLog;
use crate::pulsar::BrokerError;

/// Adds to the error that ended a pass what the same command would do now, unless it would only fail again.
pub fn with_next_step(error: anyhow::Error, plan: &Plan, config: &Config) -> anyhow::Error {
    let command = config.same_command();
    if DoubtLog::at(&plan.folder.state()).has_doubts() {
        tracing::warn!("some rows are in doubt, and may be stale on the data topic until this backfill is run again");
    }
    match error.downcast_ref::<Loss>() {
        Some(loss) if loss.is_deletion => {
            return anyhow::anyhow!(
                "during the run, {loss}. Once it exists again, {command} sends everything again, as --restart does. If \
                 it is not needed, name the subscription that is with --subscription"
            );
        }
        Some(loss) => {
            return Failure::incomplete(format!("{loss}. Remove the cause, and {command} sends everything again"));
        }
        None if error.is::<TableChanged>() || BrokerError::is_lasting(&error, false) => return error,
        None => {}
    }
    let text = format!("{error:#}; progress is recorded, and {command} resumes from there");
    Failure::with_exit(Exit::of(&Err::<(), _>(error)), text)
}

/// Explains an error that keeps a run from starting over after a loss.
pub fn after_loss(error: anyhow::Error, loss: &Loss, config: &Config) -> anyhow::Error {
    let command = config.same_command();
    let text = format!(
        "during the run, {loss}, and now {error:#}. After that, {command} sends everything again, as --restart does"
    );
    Failure::with_exit(Exit::of(&Err::<(), _>(error)), text)
}

/// Fails, with the exit code for work that was done in part, if some rows were not read or some keys not sent.
pub fn check_complete(
    state: &State,
    unreadable: &[Unreadable],
    folder: &Folder,
    config: &Config,
) -> anyhow::Result<()> {
    let mut problems = Vec::new();
    if let Some((Unreadable { range, cause }, others)) = unreadable.split_first() {
        others.iter().for_each(|other| tracing::warn!("cannot read {}: {}", other.range, other.cause));
        let others = match others.len() {
            0 => String::new(),
            count => format!(", nor the {} named above", counted(count as u64, "other range")),
        };
        let command = config.same_command();
        problems
            .push(format!("cannot read {range}{others}: {cause}. The rest is done; {command} resumes with just that"));
    }
    if state.rejected > 0 {
        let why = match state.origin {
            Origin::UserKeys => {
                "no such row exists (--allow-missing-rows sends such keys, as deletes) or an event cannot hold the key"
            }
            Origin::Scan | Origin::JavaExport => "an event cannot hold such a key unaltered",
        };
        let count = counted(state.rejected, "key");
        problems.push(format!("did not send {count}, because {why}; see {}", folder.rejects().display()));
    }
    if problems.is_empty() { Ok(()) } else { Err(Failure::incomplete(problems.join(". Also, "))) }
}
