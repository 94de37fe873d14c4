//! The flags, DSBulk's settings and client.conf as one checked configuration.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::ensure;
use engine::Failure;

use super::dsbulk;
use super::options::{Options, RowOptions, Selection};
use crate::cassandra::options::CassandraOptions;
use crate::delivery::DeliverySettings;
use crate::export::{self, Folder};
use crate::pulsar::TopicName;
use crate::pulsar::options::PulsarOptions;
use crate::table::Table;

const PROTOCOL_VERSIONS: [&str; 6] = ["V3", "V4", "V5", "V6", "DSE_V1", "DSE_V2"];

#[derive(Clone, Debug)]
pub struct Config {
    pub keyspace: String,
    pub tables: TableChoice,
    pub selection: Selection,
    pub key_files: export::user_keys::KeyFileOptions,
    pub mode: Mode,
    pub rows: RowOptions,
    pub rerun: Rerun,
    pub is_dry_run: bool,
    pub data_dir: PathBuf,
    pub log_dir: Option<PathBuf>,
    pub export_format: export::Format,
    pub cassandra: CassandraOptions,
    pub pulsar: PulsarOptions,
    pub delivery: DeliverySettings,
    events_topic_prefix: String,
    /// This shard's part of the rate limit. Zero or less means no limit.
    pub rows_per_second: f64,
    pub max_stall: Duration,
    pub memory: usize,
}

#[derive(Clone, Debug)]
pub enum TableChoice {
    /// The names are as the user typed them.
    Named(Vec<String>),
    AllWithCdc,
}

/// Where the rows go.
#[derive(Clone, Debug, PartialEq)]
pub enum Mode {
    /// Their keys go to the export files, and nothing is sent.
    ExportOnly,
    /// Their keys go to the events topic.
    Events { writes_export_files: bool },
    /// They go whole to the data topic.
    Direct,
}

/// What to do about an earlier run in the data folder.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rerun {
    /// Resume an unfinished run, and repeat a finished one.
    Resume,
    /// Resume an unfinished run, and leave a finished one alone.
    SkipFinished,
    Restart,
}

impl Mode {
    pub fn writes_export_files(&self) -> bool {
        matches!(self, Mode::ExportOnly | Mode::Events { writes_export_files: true })
    }
}

impl Config {
    /// `client_conf` is that of pulsar-admin, when it is the host.
    pub fn new(mut options: Options, client_conf: Option<&BTreeMap<String, String>>) -> anyhow::Result<Config> {
        dsbulk::apply(&mut options)?;
        let Options { export, selection, source: cassandra, .. } = options;
        let (shard, max_stall) = (selection.shard, options.stall.max_stall);
        let rows_per_second = shard.share_of(options.rate.max_rows_per_second as f64);
        let named: Vec<String> = options.table.into_iter().filter(|name| !name.trim().is_empty()).collect();
        ensure!(options.all_cdc_tables || !named.is_empty(), Failure::usage("--table names no table"));
        ensure!(selection.keys_from.is_none() || named.len() == 1, Failure::usage("--keys-from takes one table"));
        ensure!(options.rows.data_topic.is_none() || named.len() == 1, Failure::usage("--data-topic takes one table"));
        let config = Config {
            keyspace: options.keyspace,
            tables: if options.all_cdc_tables { TableChoice::AllWithCdc } else { TableChoice::Named(named) },
            mode: match export.export_only {
                true => Mode::ExportOnly,
                false if options.rows.direct => Mode::Direct,
                false => Mode::Events { writes_export_files: !export.no_export_files },
            },
            rerun: match (options.restart, options.skip_finished) {
                (true, _) => Rerun::Restart,
                (_, true) => Rerun::SkipFinished,
                _ => Rerun::Resume,
            },
            rows: options.rows,
            is_dry_run: options.dry_run,
            data_dir: options.data_dir,
            log_dir: options.log_dir,
            export_format: export.format,
            pulsar: match options.pulsar.clone().completed(client_conf) {
                Err(_) if export.export_only => options.pulsar,
                completed => completed?,
            },
            delivery: DeliverySettings { send: options.send, messages_per_second: rows_per_second, shard, max_stall },
            events_topic_prefix: options.events_topic_prefix,
            memory: options.memory,
            key_files: options.key_files,
            selection,
            cassandra,
            rows_per_second,
            max_stall,
        };
        config.selection.keys_from.iter().try_for_each(|path| config.check_keys_from(path))?;
        config.cassandra.protocol_version.iter().try_for_each(|version| check_protocol_version(version))?;
        Ok(config)
    }

    pub fn folder(&self, keyspace: &str, table: &str) -> Folder {
        let root = self.selection.shard.folder_in(&self.data_dir);
        // A repair must not disturb the journal and the export of the table's own backfill.
        Folder::new(&if self.selection.keys_from.is_some() { root.join("__keys__") } else { root }, keyspace, table)
    }

    pub fn events_topic(&self, table: &Table) -> anyhow::Result<TopicName> {
        TopicName::parse(&format!("{}{table}", self.events_topic_prefix))
    }

    pub fn data_topic(&self, table: &Table) -> anyhow::Result<TopicName> {
        match &self.rows.data_topic {
            Some(name) => TopicName::parse(name),
            None => Ok(TopicName { local: format!("data-{table}"), ..self.events_topic(table)? }),
        }
    }

    /// The command that resumes this one's run, in words.
    pub fn same_command(&self) -> &'static str {
        if self.rerun == Rerun::Restart { "the same command without --restart" } else { "the same command" }
    }

    fn check_keys_from(&self, path: &Path) -> anyhow::Result<()> {
        let CassandraOptions { username, password, password_file, .. } = &self.cassandra;
        let asks_for_password = username.is_some() && password.is_none() && password_file.is_none();
        ensure!(
            path.as_os_str() != "-" || !asks_for_password,
            Failure::usage(
                "standard input holds the keys, so give the password by --export-password-file or CASSANDRA_CDC_EXPORT_PASSWORD"
            )
        );
        let is_own =
            path.canonicalize().and_then(|path| Ok(path.starts_with(self.folder("", "").root().canonicalize()?)));
        ensure!(
            !is_own.unwrap_or(false),
            Failure::usage(format!(
                "{} is a file of the last repair, which a new one replaces; copy it elsewhere first",
                path.display()
            ))
        );
        Ok(())
    }
}

fn check_protocol_version(version: &str) -> anyhow::Result<()> {
    ensure!(
        PROTOCOL_VERSIONS.iter().any(|known| known.eq_ignore_ascii_case(version)),
        Failure::usage(format!("{version} is not a protocol version; expected V3, V4, V5, DSE_V1 or DSE_V2"))
    );
    if !version.eq_ignore_ascii_case("V4") {
        tracing::info!("Note: using protocol V4, not {version}; it gives the same keys");
    }
    Ok(())
}
