//! The beginning of a run's log: where its copy goes, and its first lines.

use std::path::Path;

use super::plan::Plan;
use crate::commands::job::Job;
use crate::export::Folder;

pub fn copy_to_file(job: &Job, folder: &Folder) -> anyhow::Result<()> {
    let Job { config, context, .. } = job;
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

pub fn first_lines(job: &Job, plan: &Plan) -> anyhow::Result<()> {
    let selection = Some(job.config.selection.describe()).filter(|flags| !flags.is_empty());
    let rows = format!("{}{}", plan.table, selection.map_or(String::new(), |flags| format!(" ({flags})")));
    match &plan.destination {
        Some(destination) => {
            tracing::info!("Backfilling {rows} to the {} {}", destination.role.name(), destination.info.name)
        }
        None => tracing::info!("Exporting the keys of {rows}"),
    }
    tracing::info!("Journal: {}", std::path::absolute(plan.folder.state())?.display());
    Ok(())
}
