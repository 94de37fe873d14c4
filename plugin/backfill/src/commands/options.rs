//! The flags of `backfill`, which `verify` takes too.

use std::num::NonZeroU32;
use std::path::PathBuf;

use engine::units::parse_size;
use engine::{ConfigFileOption, Failure, OutputOptions, RateOptions, Shard, StallOptions};
use jiff::Timestamp;

use super::connector::ConnectorOptions;
use super::table_choice::TableChoice;
use super::times::{parse_end, parse_start};
use crate::cassandra::options::{CassandraOptions, parse_count};
use crate::cassandra::{RowFilter, WriteWindow};
use crate::delivery::SendOptions;
use crate::export::Format;
use crate::export::user_keys::KeyFileOptions;
use crate::format::OutputFormat;
use crate::pulsar::options::PulsarOptions;
use crate::table::Table;
use crate::token_range::TokenRange;

#[derive(clap::Args, Clone, Debug)]
pub struct Options {
    #[command(flatten)]
    pub connectors: ConnectorOptions,

    #[command(flatten)]
    pub tables: TableChoice,

    #[command(flatten)]
    _config: ConfigFileOption,

    /// Where the export files and the journal go
    #[arg(short, long, value_name = "PATH", default_value = "data")]
    pub data_dir: PathBuf,

    /// Where the run's log goes [default: logs; none under pulsar-admin]
    #[arg(short = 'l', long = "dsbulk-log-dir", value_name = "PATH")]
    pub log_dir: Option<PathBuf>,

    /// Run every check and print the plan. Nothing is written or sent
    #[arg(long)]
    pub dry_run: bool,

    /// Start over, whatever the data folder holds
    #[arg(long)]
    pub restart: bool,

    /// Leave out a table or shard whose last run in the data folder finished. It is sent again only if its messages are seen to be lost
    #[arg(long, conflicts_with = "restart")]
    pub skip_finished: bool,

    /// What comes before KEYSPACE.TABLE in the events topic's name. It may hold persistent://TENANT/NAMESPACE/ [default: events-]
    #[arg(long, value_name = "PREFIX")]
    pub events_topic_prefix: Option<String>,

    /// The whole name of the events topic, where no prefix gives it
    #[arg(long, value_name = "TOPIC", conflicts_with = "events_topic_prefix")]
    pub events_topic: Option<String>,

    #[command(flatten)]
    pub rate: RateOptions,

    #[command(flatten)]
    pub stall: StallOptions,

    /// How much memory may hold messages while they gather into batches
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = parse_memory)]
    pub memory: usize,

    #[command(flatten)]
    pub selection: Selection,

    #[command(flatten)]
    pub key_files: KeyFileOptions,

    #[command(flatten)]
    pub rows: RowOptions,

    #[command(flatten)]
    pub export: ExportOptions,

    #[command(flatten)]
    pub source: CassandraOptions,

    #[command(flatten)]
    pub send: SendOptions,

    #[command(flatten)]
    pub pulsar: PulsarOptions,

    #[command(flatten)]
    pub output: OutputOptions,
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Which rows")]
pub struct Selection {
    /// Only rows whose token is above this one
    #[arg(long, value_name = "TOKEN", allow_negative_numbers = true, value_parser = parse_token)]
    pub start_token: Option<i128>,

    /// Only rows whose token is at most this one
    #[arg(long, value_name = "TOKEN", allow_negative_numbers = true, value_parser = parse_token)]
    pub end_token: Option<i128>,

    /// Only rows that meet this CQL condition, such as "region = 'eu'"
    #[arg(long = "where", value_name = "CONDITION")]
    pub condition: Option<String>,

    /// Only rows with a column written at this time or later, such as 2026-03-01T14:30Z. A row whose write time cannot be told is sent too
    #[arg(long, value_name = "TIME", value_parser = parse_start)]
    pub written_since: Option<Timestamp>,

    /// Only rows with a column written at this time or earlier
    #[arg(long, value_name = "TIME", value_parser = parse_end)]
    pub written_until: Option<Timestamp>,

    /// Do part I, from 0, of a job that N processes share
    #[arg(long, value_name = "I/N", default_value = "0/1")]
    pub shard: Shard,

    /// Send the keys in this CSV file, in each CSV file of this folder, or on standard input for -, in place of a scan
    #[arg(long, value_name = "PATH")]
    #[arg(conflicts_with_all = ["start_token", "end_token", "condition", "written_since", "written_until", "all_cdc_tables", "export_only"])]
    pub keys_from: Option<PathBuf>,

    /// With --keys-from, also send keys that name no row. The connector writes a delete for each
    #[arg(long, requires = "keys_from")]
    pub allow_missing_rows: bool,
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Whole rows")]
pub struct RowOptions {
    /// Write whole rows to the connector's data topic, as it would, in place of events that it must look up one by one
    #[arg(long, conflicts_with_all = ["keys_from", "export_only"])]
    pub direct: bool,

    /// The connector's data topic [default: data-KEYSPACE.TABLE, in the events topic's namespace]
    #[arg(long, value_name = "TOPIC")]
    pub data_topic: Option<String>,

    /// The connector's outputFormat [default: that of the data topic's stored schema]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    pub output_format: Option<OutputFormat>,

    /// The connector's `columns` setting: a regular expression that the whole name of each column to write must match
    #[arg(long, value_name = "REGEX")]
    pub columns: Option<String>,

    /// A property for each row that --direct writes. Put commas between properties or, outside pulsar-admin, repeat the flag
    #[arg(long, value_name = "NAME=VALUE", value_delimiter = ',', value_parser = parse_property, requires = "direct")]
    pub message_property: Vec<(String, String)>,
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Export files")]
pub struct ExportOptions {
    /// Write the export files and stop. The same command without this flag sends them
    #[arg(long, conflicts_with_all = ["no_export_files", "create_subscription"])]
    pub export_only: bool,

    /// Keep only the journal, so that the run needs no disk
    #[arg(long)]
    pub no_export_files: bool,

    /// Ignored; kept for compatibility. One file is written at a time, which meets any limit
    #[arg(long = "export-max-concurrent-files", value_name = "NUM|AUTO", value_parser = parse_count)]
    pub max_concurrent_files: Option<NonZeroU32>,

    /// A DSBulk setting, such as --connector.csv.compression=gzip. Put | between settings or, outside pulsar-admin, repeat the flag
    #[arg(long = "export-dsbulk-option", value_name = "--NAME=VALUE", allow_hyphen_values = true, value_parser = engine::secret::parse)]
    pub dsbulk_options: Vec<engine::secret::SecretString>,

    #[arg(skip)]
    pub format: Format,
}

impl Selection {
    /// The flags that narrow a scan, as the journal and messages name them.
    pub fn describe(&self) -> String {
        let flags = [
            self.start_token.map(|token| format!("--start-token {token}")),
            self.end_token.map(|token| format!("--end-token {token}")),
            self.condition.as_ref().map(|condition| format!("--where {:?}", condition.trim())),
            self.written_since.map(|time| format!("--written-since {time}")),
            self.written_until.map(|time| format!("--written-until {time}")),
            (self.shard != Shard::WHOLE).then(|| format!("--shard {}", self.shard)),
        ];
        flags.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    pub fn row_filter(&self) -> RowFilter<'_> {
        let written = WriteWindow { since: self.written_since, until: self.written_until };
        RowFilter { condition: self.condition.as_deref(), written }
    }

    /// Whether some rows within the tokens are left out.
    pub fn filters_rows(&self) -> bool {
        self.row_filter() != RowFilter::default()
    }

    /// This shard's tokens, unless it has none.
    pub fn range(&self, table: &Table) -> anyhow::Result<Option<TokenRange>> {
        let ring = TokenRange::ring(table.partitioner);
        if table.partitioner.is_none() && (self.start_token.is_some() || self.end_token.is_some()) {
            return Err(Failure::usage("--start-token and --end-token need Murmur3Partitioner or RandomPartitioner"));
        }
        let range = TokenRange::new(self.start_token.unwrap_or(ring.start), self.end_token.unwrap_or(ring.end));
        if [range.start, range.end].iter().any(|token| !(ring.start..=ring.end).contains(token)) {
            return Err(Failure::usage(format!("this cluster's tokens run from {} to {}", ring.start, ring.end)));
        }
        if range.start >= range.end {
            return Err(Failure::usage(
                "--start-token must be below --end-token; a range that wraps around takes two runs",
            ));
        }
        Ok(range.part(self.shard))
    }
}

fn parse_token(text: &str) -> Result<i128, &'static str> {
    let last_random_token = (text.parse() == Ok(1u128 << 127)).then_some(i128::MAX);
    text.parse().ok().or(last_random_token).ok_or("expected a whole number, such as -4611686018427387904")
}

fn parse_property(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .ok_or("expected NAME=VALUE, such as origin=backfill")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn parse_memory(text: &str) -> Result<usize, &'static str> {
    usize::try_from(parse_size(text)?)
        .ok()
        .filter(|bytes| *bytes >= 8_000_000)
        .ok_or("expected at least 8MB, such as 256MiB")
}
