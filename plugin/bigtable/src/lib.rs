//! `bigtable-backup`: Bigtable tables to and from the SequenceFiles of Google's Dataflow jobs.
//!
//! ```text
//! export: service (scan, merge) -> format -> part -> bucket
//! import: bucket -> backup -> part -> format -> service (write)
//! ```

mod backup;
mod bucket;
mod cli;
mod credentials;
mod environment;
mod export;
pub mod format;
mod import;
mod inspect;
mod journal;
mod keys;
mod names;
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
        // The journal already lists each finished part, so there is nothing to drain.
        context.unless_stopped("stopped; run the same command to go on", work).await
    }
}
