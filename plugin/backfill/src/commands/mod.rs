//! The command line.

mod backfill;
mod config;
mod destination;
mod dsbulk;
mod job;
mod options;
mod status;
mod verify;

use engine::{Context, OutputOptions, Tool};

use config::Config;
use options::Options;
use status::StatusOptions;
use verify::VerifyOptions;

/// Sends a change event to Pulsar for every row that a Cassandra table already holds
#[derive(clap::Parser)]
#[command(name = "cassandra-cdc", version, propagate_version = true, disable_version_flag = true)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Print the version
    #[arg(short = 'v', long, global = true, action = clap::ArgAction::Version)]
    version: (),
}

#[derive(clap::Subcommand)]
#[command(args_override_self = true)]
enum Command {
    /// Send the key of every existing row to the table's events topic, or with --direct the whole row to its data topic. The same command resumes a run that was stopped
    Backfill(Box<Options>),
    /// Compare a table with the connector's data topic, and with --repair mend what is missing, stale or extra. It takes a backfill's flags, and the same command resumes a run that was stopped
    Verify(Box<VerifyOptions>),
    /// Show how far the backfills in a data folder have come
    Status(StatusOptions),
}

impl Tool for Cli {
    fn output(&self) -> &OutputOptions {
        match &self.command {
            Command::Backfill(options) => &options.output,
            Command::Verify(options) => &options.backfill.output,
            Command::Status(options) => &options.output,
        }
    }

    async fn run(self, context: Context) -> anyhow::Result<()> {
        match self.command {
            Command::Backfill(options) => {
                backfill::backfill(Config::new(*options, context.client_conf.as_ref())?, context).await
            }
            Command::Verify(options) => verify::verify(*options, context).await,
            Command::Status(options) => status::status(&options, &context),
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn every_flag_is_declared_once_and_has_help() {
        let command = super::Cli::command();
        for flag in command.get_subcommands().flat_map(clap::Command::get_arguments) {
            assert!(flag.get_help().is_some(), "{flag}");
        }
        command.debug_assert();
    }
}
