//! `bigtable-backup`: Bigtable tables to and from the SequenceFiles of Google's Dataflow jobs.
//!
//! ```text
//! export: service (scan, merge) -> format -> part -> bucket
//! import: bucket -> backup -> part -> format -> service (write)
//! ```

mod backup;
mod bucket;
mod cli;
mod export;
pub mod format;
mod import;
mod inspect;
mod journal;
mod keys;
mod part;
mod service;
mod work;

use engine::{Context, OutputOptions, Tool};

pub use cli::BigtableBackup;
use cli::Command;

engine::export_plugin!(BigtableBackup);

impl Tool for BigtableBackup {
    fn output(&self) -> &OutputOptions {
        match &self.command {
            Command::Export(options) => &options.output,
            Command::Import(options) => &options.output,
            Command::List(options) => &options.output,
            Command::Verify(options) => &options.output,
        }
    }

    async fn run(self, context: Context) -> anyhow::Result<()> {
        let work = async {
            match self.command {
                Command::Export(options) => export::run(options, &context).await,
                Command::Import(options) => import::run(options, &context).await,
                Command::List(options) => inspect::list(options, &context).await,
                Command::Verify(options) => inspect::verify(options, &context).await,
            }
        };
        // Each finished part is on record already, so there is nothing to drain.
        context.unless_stopped("stopped; run the same command to go on", work).await
    }
}

/// An environment variable, unless it is unset or empty.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
