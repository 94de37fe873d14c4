//! What a finished run prints and reports.

use std::path::Path;

use engine::units::{HumanBytes, counted};
use engine::{Context, Failure};

use crate::convert::Outcome;
use crate::job::Job;
use crate::output::Output;
use crate::rejects::REASONS;

/// Fails as incomplete if rows were rejected.
pub fn announce(job: &Job, output: &Output, outcome: &Outcome, bytes: u64, context: &Context) -> anyhow::Result<()> {
    let Context { console, progress, .. } = context;
    let Outcome { rows, rejected, written, .. } = outcome;
    let sstables = written.drafts.len() as u64;
    progress.meter("written", "rows").add(*rows);
    progress.meter("replaced", "rows").add(written.replaced);
    progress.meter("partitions", "partitions").add(written.partitions);
    progress.meter("sstables", "files").add(sstables);
    progress.report("folder", output.sstables.to_string_lossy());

    if *rows == 0 {
        console.print("There were no rows to write, so there is nothing to load.");
    } else {
        console.print(format_args!(
            "Wrote {} in {} to {} ({}) in {}",
            counted(*rows, "row"),
            counted(written.partitions, "partition"),
            counted(sstables, "SSTable"),
            HumanBytes(bytes),
            output.sstables.display(),
        ));
        if written.replaced > 0 {
            console.print(format_args!(
                "Left out {} that a later row with the same key replaces.",
                counted(written.replaced, "row")
            ));
        }
        console.print(how_to_load(&job.table.keyspace, &job.table.name, &std::path::absolute(&output.sstables)?));
    }
    if *rejected == 0 {
        return Ok(());
    }
    progress.report("rejects", output.rejects.to_string_lossy());
    let (count, folder) = (counted(*rejected, "bad row"), output.rejects.display());
    Err(Failure::incomplete(format!("left out {count}, kept in {folder}; {REASONS} there says why")))
}

fn how_to_load(keyspace: &str, table: &str, folder: &Path) -> String {
    let folder = folder.to_string_lossy();
    let folder = shlex::try_quote(&folder).unwrap_or_default();
    let exact = |name: &str| match name.contains(char::is_uppercase) {
        true => format!("'{}'", cql::quote_identifier(name)),
        false => name.to_owned(),
    };
    format!(
        "\nStream them into the cluster:\n  sstableloader -d HOST {folder}\n\
         Or, where one node holds all of the table, import them on that node:\n  nodetool import {keyspace} {table} {folder}\n\
         nodetool import makes no CDC events. To send them afterwards:\n  cassandra-cdc backfill --export-host HOST -k {} -t {}",
        exact(keyspace),
        exact(table),
    )
}
