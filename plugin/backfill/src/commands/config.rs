//! The flags, DSBulk's settings and client.conf as one checked configuration.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use engine::Failure;

use super::connector::{ConnectorConfig, ConnectorOptions};
use super::dsbulk;
use super::options::{Options, RowOptions, Selection};
use super::table_choice::TableChoice;
use crate::cassandra::options::CassandraOptions;
use crate::delivery::{DeliverySettings, UNLIMITED_BACKLOG};
use crate::export::{self, Folder};
use crate::journal::LoadLimits;
use crate::pulsar::TopicName;
use crate::pulsar::options::PulsarOptions;
use crate::table::Table;

const PROTOCOL_VERSIONS: [&str; 6] = ["V3", "V4", "V5", "V6", "DSE_V1", "DSE_V2"];

#[derive(Clone, Debug)]
pub struct Config {
    pub tables: TableChoice,
    pub connectors: ConnectorOptions,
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
    events_topic_prefix: Option<String>,
    events_topic: Option<String>,
    /// The connector's subscription, if its settings were given.
    pub connector_subscription: Option<String>,
    /// The limits as they were given, or kept from the run that is resumed.
    pub limits: LoadLimits,
    /// This shard's part of the rate limit. Zero or less means no limit.
    pub rows_per_second: f64,
    pub max_stall: Duration,
    pub memory: usize,
    pub printable_dsbulk_options: Vec<String>,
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
        let printable_dsbulk_options = dsbulk::printable(&options.export.dsbulk_options);
        dsbulk::apply(&mut options)?;
        let Options { export, selection, source: cassandra, .. } = options;
        let (shard, max_stall) = (selection.shard, options.stall.max_stall);
        let limits =
            LoadLimits { max_rows_per_second: options.rate.max_rows_per_second, max_backlog: options.send.max_backlog };
        let needs_pulsar = !export.export_only || !options.connectors.connector.is_empty();
        let mut config = Config {
            tables: options.tables,
            connectors: options.connectors,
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
                Err(_) if !needs_pulsar => options.pulsar,
                completed => completed?,
            },
            delivery: DeliverySettings { send: options.send, messages_per_second: 0.0, shard, max_stall },
            events_topic_prefix: options.events_topic_prefix,
            events_topic: options.events_topic,
            connector_subscription: None,
            printable_dsbulk_options,
            memory: options.memory,
            key_files: options.key_files,
            selection,
            cassandra,
            limits,
            rows_per_second: 0.0,
            max_stall,
        };
        config.set_limits(limits);
        if !config.connectors.is_given() {
            config.tables.check()?;
        }
        check_write_window(&config.selection)?;
        config.cassandra.protocol_version.iter().try_for_each(|version| check_protocol_version(version))?;
        Ok(config)
    }

    pub fn set_limits(&mut self, limits: LoadLimits) {
        self.limits = limits;
        self.rows_per_second = self.selection.shard.share_of(limits.max_rows_per_second.unwrap_or(0) as f64);
        self.delivery.messages_per_second = self.rows_per_second;
        self.delivery.send.max_backlog = limits.max_backlog.filter(|limit| *limit != UNLIMITED_BACKLOG);
    }

    /// Takes the connectors' tables, unless flags name others.
    pub fn choose_tables_of(&mut self, connectors: &[ConnectorConfig]) -> anyhow::Result<()> {
        let tables = &mut self.tables;
        if tables.table.is_empty() && !tables.all_cdc_tables {
            let name =
                |it: &ConnectorConfig| format!("{}.{}", tables.keyspace.as_ref().unwrap_or(&it.keyspace), it.table);
            tables.table = connectors.iter().map(name).collect();
        }
        tables.keyspace = tables.keyspace.take().or(connectors.first().map(|first| first.keyspace.clone()));
        tables.check()
    }

    /// Takes from a table's connector whatever no flag has said about its topics and rows.
    pub fn follow(&mut self, connector: &ConnectorConfig) -> anyhow::Result<()> {
        let (rows, send) = (&mut self.rows, &mut self.delivery.send);
        if self.events_topic_prefix.is_none() {
            self.events_topic.get_or_insert_with(|| connector.events_topic.clone());
        }
        rows.data_topic = rows.data_topic.take().or(connector.data_topic.clone());
        rows.columns.get_or_insert_with(|| connector.columns.clone());
        rows.output_format = rows.output_format.or(connector.output_format);
        ensure!(
            self.mode != Mode::Direct || rows.output_format.is_some(),
            Failure::usage(format!(
                "{} sets a converter class, so its rows may differ from ours; leave out --direct, or give --output-format",
                connector.origin
            ))
        );
        self.connector_subscription = (!send.allow_no_subscription).then(|| connector.subscription.clone());
        // Under --direct, that flag is about the data topic.
        if self.mode != Mode::Direct {
            send.subscription = send.subscription.take().or(self.connector_subscription.clone());
        }
        Ok(())
    }

    /// Refuses the flags that make sense for only one table, if there are more.
    pub fn check_table_count(&self, count: usize) -> anyhow::Result<()> {
        let flags = [
            ("--keys-from", self.selection.keys_from.is_some()),
            ("--data-topic", self.rows.data_topic.is_some()),
            ("--events-topic", self.events_topic.is_some()),
        ];
        let given = flags.iter().find(|(_, is_given)| *is_given && count > 1);
        given.map_or(Ok(()), |(flag, _)| Err(Failure::usage(format!("{flag} takes one table"))))
    }

    pub fn folder(&self, keyspace: &str, table: &str) -> Folder {
        let root = self.selection.shard.folder_in(&self.data_dir);
        // A repair must not disturb the journal and the export of the table's own backfill.
        Folder::new(&if self.selection.keys_from.is_some() { root.join("__keys__") } else { root }, keyspace, table)
    }

    pub fn events_topic(&self, table: &Table) -> anyhow::Result<TopicName> {
        let prefix = self.events_topic_prefix.as_deref().unwrap_or("events-");
        TopicName::parse(&self.events_topic.clone().unwrap_or_else(|| format!("{prefix}{table}")))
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

    pub fn check_keys_from(&self) -> anyhow::Result<()> {
        let Some(path) = &self.selection.keys_from else { return Ok(()) };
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

fn check_write_window(selection: &Selection) -> anyhow::Result<()> {
    let Some(since) = selection.written_since else { return Ok(()) };
    let end = selection.written_until.unwrap_or(jiff::Timestamp::MAX);
    ensure!(since <= end, Failure::usage("--written-since must not be later than --written-until"));
    ensure!(since <= jiff::Timestamp::now(), Failure::usage(format!("--written-since {since} is in the future")));
    Ok(())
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
