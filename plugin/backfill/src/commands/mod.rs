//! The command line.

mod activity;
mod backfill;
mod check;
mod config;
mod connector;
mod destination;
mod dsbulk;
mod job;
mod options;
mod status;
mod table_choice;
mod times;
mod topic_metadata;
mod verify;

use engine::{Context, OutputOptions, Tool};

use config::Config;
use options::Options;
use status::StatusOptions;
use verify::VerifyOptions;

/// The flags that `-h` shows. The examples bring in a few more, and `--help` shows all.
const MAIN_FLAGS: [&str; 5] = ["connector_config", "keyspace", "table", "dry_run", "repair"];

const BACKFILL_EXAMPLES: &str = "Examples:
  cassandra-cdc backfill --connector-config orders.yaml --direct --dry-run
  cassandra-cdc backfill -t ks.orders --export-host db --pulsar-url pulsar://mq";

const VERIFY_EXAMPLES: &str = "Examples:
  cassandra-cdc verify --connector-config orders.yaml --repair
  cassandra-cdc verify --table shop.orders --export-host db1 --sample 1";

fn keep_short_help_short(flag: clap::Arg) -> clap::Arg {
    let is_main = MAIN_FLAGS.contains(&flag.get_id().as_str());
    flag.hide_short_help(!is_main)
}

/// Sends the rows that a Cassandra table already holds to Pulsar, and verifies them
#[derive(clap::Parser)]
#[command(name = "cassandra-cdc", version, propagate_version = true, disable_version_flag = true)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Print the version
    #[arg(short = 'v', long, global = true, action = clap::ArgAction::Version, display_order = 1000, hide_short_help = true)]
    version: (),
}

#[derive(clap::Subcommand)]
#[command(args_override_self = true)]
enum Command {
    /// Send a table's existing rows to Pulsar: as events, or whole with --direct.
    ///
    /// Events go to the table's events topic, and whole rows to its data topic. The same command resumes a run that
    /// was stopped
    #[command(mut_args = keep_short_help_short, after_help = BACKFILL_EXAMPLES)]
    Backfill(Box<Options>),
    /// Compare a table with its data topic, and with --repair mend what differs.
    ///
    /// It finds missing, stale and extra rows. It takes a backfill's flags, and the same command resumes a run that
    /// was stopped
    #[command(mut_args = keep_short_help_short, after_help = VERIFY_EXAMPLES)]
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

    #[test]
    fn short_help_fits_a_screen_and_its_examples_parse() {
        for name in ["backfill", "verify"] {
            let command = super::Cli::command().term_width(80);
            let help = command.try_get_matches_from(["cassandra-cdc", name, "-h"]).unwrap_err().to_string();
            let examples: Vec<&str> = help.lines().filter(|line| line.starts_with("  cassandra-cdc ")).collect();
            assert!(help.lines().count() <= 24 && examples.len() == 2, "{help}");
            for example in examples {
                super::Cli::command().try_get_matches_from(example.split_whitespace()).unwrap();
            }
        }
    }
}
