//! The flags of `verify`.

use std::path::PathBuf;
use std::time::Duration;

use engine::units::parse_duration;

use crate::commands::options::Options;
use crate::export::user_keys::KeyFileOptions;

/// These are accepted so that a backfill's command line can be reused, but they have no bearing here.
const ONLY_FOR_BACKFILL: [&str; 18] = [
    "allow_missing_rows",
    "allow_no_subscription",
    "batching",
    "create_subscription",
    "direct",
    "dry_run",
    "export_only",
    "keys_from",
    "log_dir",
    "max_backlog",
    "max_concurrent_files",
    "message_property",
    "no_export_files",
    "skip_finished",
    "skip_topic_checks",
    "wait",
    "written_since",
    "written_until",
];

fn is_only_for_backfill(flag: &clap::Arg) -> bool {
    ONLY_FOR_BACKFILL.contains(&flag.get_id().as_str()) || flag.get_help_heading() == Some(KeyFileOptions::HEADING)
}

#[derive(clap::Args)]
#[command(mut_args = |flag| if is_only_for_backfill(&flag) { flag.hide(true) } else { flag })]
pub struct VerifyOptions {
    /// Send an event for each difference, wait for the connector, and check those keys again
    #[arg(long)]
    pub repair: bool,

    /// Look only for missing keys, not for stale values or extra keys
    #[arg(long)]
    pub keys_only: bool,

    /// Look for the table's keys on the events topic, in place of the data topic
    #[arg(long, conflicts_with = "data_topic")]
    pub events: bool,

    /// Check only this share of the partitions, spread over the ring
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    pub sample: Option<f64>,

    /// Print the keys and values of the differences that are shown
    #[arg(long)]
    pub show_values: bool,

    /// The longest that the agent takes to send a change's event. A difference must outlast it to count
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = parse_duration)]
    pub agent_delay: Duration,

    /// Where to write the missing keys [default: missing-keys.csv, beside the table's journal]
    #[arg(long, value_name = "FILE")]
    pub missing_keys: Option<PathBuf>,

    #[command(flatten)]
    pub backfill: Options,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse().ok();
    percent
        .filter(|percent| *percent > 0.0 && *percent <= 100.0)
        .ok_or("expected a number above 0 and up to 100, such as 0.5")
}
