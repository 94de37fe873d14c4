//! `csv-to-sstable`: CSV files in, SSTables for `sstableloader` or `nodetool import` out.
//!
//! ```text
//! cli -> job -> read_phase (input, encode, sort) -> convert (merge, format) -> output
//! ```

mod cli;
pub mod control;
mod convert;
mod encode;
mod format;
mod input;
mod job;
mod output;
mod read_phase;
mod rejects;
pub mod schema;
mod sort;
mod summary;
mod threads;
mod time_uuids;
pub mod value;

use std::sync::Arc;
use std::time::Duration;

use engine::{Context, Failure, OutputOptions, Tool};

pub use cli::CsvToSstable;

use job::Job;
use output::Output;

/// How long a stop waits for the threads. One that reads a silent pipe never answers.
const STOP_WAIT: Duration = Duration::from_secs(2);

engine::export_plugin!(CsvToSstable);

impl Tool for CsvToSstable {
    fn output(&self) -> &OutputOptions {
        &self.output
    }

    async fn run(self, context: Context) -> anyhow::Result<()> {
        let job = Arc::new(Job::new(&self).map_err(|error| Failure::usage(format!("{error:#}")))?);
        let output = Arc::new(Output::prepare(&job)?);
        let mut work = tokio::task::spawn_blocking({
            let (job, output, context) = (Arc::clone(&job), Arc::clone(&output), context.clone());
            move || convert::convert(&job, &output, &context)
        });
        let outcome = tokio::select! {
            biased;
            () = context.stop.cancelled() => {
                let _ = tokio::time::timeout(STOP_WAIT, work).await;
                let _ = std::fs::remove_dir_all(output.work_folder());
                return Err(Failure::interrupted("stopped; nothing was written"));
            }
            ended = &mut work => engine::joined(ended)?,
        };
        let bytes = output.publish(&outcome.written.drafts, outcome.fingerprint)?;
        summary::announce(&job, &output, &outcome, bytes, &context)
    }
}
