//! The flags that say how to reach and read Cassandra.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use engine::secret::{self, SecretString};
use scylla::frame::Compression;
use scylla::statement::Consistency;

use crate::tls::{Aliases, Checks, Store, TlsSettings};

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Cassandra")]
pub struct CassandraOptions {
    /// A node to contact, on port 9042 unless given. Put commas between nodes or, outside pulsar-admin, repeat the flag
    #[arg(long = "export-host", value_name = "HOST[:PORT]", value_delimiter = ',', conflicts_with = "bundle")]
    pub hosts: Vec<String>,

    /// An Astra secure connect bundle, in place of --export-host
    #[arg(long = "export-bundle", value_name = "PATH")]
    pub bundle: Option<PathBuf>,

    /// The user to log in as
    #[arg(long = "export-username", value_name = "NAME", env = "CASSANDRA_CDC_EXPORT_USERNAME")]
    pub username: Option<String>,

    /// The user's password. It is asked for when not given
    #[arg(long = "export-password", value_name = "PASSWORD", num_args = 0..=1, value_parser = secret::parse)]
    #[arg(env = "CASSANDRA_CDC_EXPORT_PASSWORD", hide_env_values = true)]
    pub password: Option<SecretString>,

    /// A file that holds the password
    #[arg(long = "export-password-file", value_name = "FILE")]
    pub password_file: Option<PathBuf>,

    /// The datacenter to read from [default: that of the first node that answers]
    #[arg(long = "export-local-datacenter", value_name = "NAME")]
    pub datacenter: Option<String>,

    /// Ignored; kept for compatibility. V4 is always used, so the server must allow it
    #[arg(long = "export-protocol-version", value_name = "VERSION")]
    pub protocol_version: Option<String>,

    /// The consistency level of the scan
    #[arg(long = "export-consistency", value_name = "LEVEL", default_value = "LOCAL_QUORUM")]
    #[arg(value_parser = parse_consistency)]
    pub consistency: Consistency,

    /// How many queries run at once. AUTO follows the number of nodes and the latency, with at most 32 for each node
    #[arg(long = "export-max-concurrent-queries", value_name = "NUM|AUTO", default_value = "AUTO")]
    #[arg(value_parser = parse_count_or_auto)]
    pub concurrency: CountOrAuto,

    /// How many token ranges to cut the ring into. 8C is eight for each core
    #[arg(long = "export-splits", value_name = "NUM|NC|AUTO", default_value = "AUTO", value_parser = parse_count_or_auto)]
    pub splits: CountOrAuto,

    /// Use TLS. Any other --export-ssl flag turns it on too
    #[arg(long = "export-ssl", value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub tls: Option<bool>,

    /// The authorities to trust, as PEM, JKS or PKCS12 [default: the system's]
    #[arg(long = "export-ssl-truststore-path", value_name = "FILE")]
    pub truststore: Option<PathBuf>,

    /// The trust store's password
    #[arg(long = "export-ssl-truststore-password", value_name = "PASSWORD", value_parser = secret::parse)]
    #[arg(env = "CASSANDRA_CDC_EXPORT_SSL_TRUSTSTORE_PASSWORD", hide_env_values = true)]
    pub truststore_password: Option<SecretString>,

    /// The client certificate and its key, as PEM, JKS or PKCS12
    #[arg(long = "export-ssl-keystore-path", value_name = "FILE")]
    pub keystore: Option<PathBuf>,

    /// The key store's password
    #[arg(long = "export-ssl-keystore-password", value_name = "PASSWORD", value_parser = secret::parse)]
    #[arg(env = "CASSANDRA_CDC_EXPORT_SSL_KEYSTORE_PASSWORD", hide_env_values = true)]
    pub keystore_password: Option<SecretString>,

    /// The client's PEM key, when it is not in the key store
    #[arg(long = "export-ssl-key-path", value_name = "FILE")]
    pub key: Option<PathBuf>,

    /// The cipher suites to offer, in Java's names
    #[arg(long = "export-ssl-cipher-suites", value_name = "NAMES", value_delimiter = ',')]
    pub cipher_suites: Vec<String>,

    /// Check that each node's certificate names it [default: true]
    #[arg(long = "export-ssl-hostname-validation", value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub hostname_validation: Option<bool>,

    #[arg(skip)]
    pub driver: Driver,
}

/// Settings that only `--export-dsbulk-option` reaches.
#[derive(Clone, Debug)]
pub struct Driver {
    pub default_port: u16,
    pub page_size: NonZeroU32,
    pub request_timeout: Duration,
    pub connect_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub heartbeat_timeout: Duration,
    pub connections_per_node: NonZeroU32,
    pub compression: Option<Compression>,
    pub authorization_id: Option<String>,
    pub allowed_nodes: Vec<String>,
    pub denied_nodes: Vec<String>,
    pub max_bytes_per_second: f64,
    pub max_in_flight: Option<NonZeroU32>,
}

impl Default for Driver {
    fn default() -> Driver {
        Driver {
            default_port: 9042,
            page_size: NonZeroU32::new(5000).expect("not zero"),
            request_timeout: Duration::from_secs(60),
            connect_timeout: Duration::from_secs(5),
            heartbeat_interval: Duration::from_secs(5),
            heartbeat_timeout: Duration::from_secs(20),
            connections_per_node: NonZeroU32::MIN,
            compression: None,
            authorization_id: None,
            allowed_nodes: Vec::new(),
            denied_nodes: Vec::new(),
            max_bytes_per_second: 0.0,
            max_in_flight: None,
        }
    }
}

impl CassandraOptions {
    pub fn uses_tls(&self) -> bool {
        let implied = self.truststore.is_some()
            || self.keystore.is_some()
            || self.key.is_some()
            || self.hostname_validation.is_some()
            || !self.cipher_suites.is_empty();
        self.tls.unwrap_or(implied)
    }

    pub fn tls_settings(&self, aliases: Aliases) -> TlsSettings {
        let store = |setting, path: &Option<PathBuf>, password: &Option<SecretString>| {
            path.as_ref().map(|path| Store::new(setting, path, password.clone()))
        };
        let keystore = store("--export-ssl-keystore-path", &self.keystore, &self.keystore_password);
        let key = store("--export-ssl-key-path", &self.key, &self.keystore_password);
        TlsSettings {
            trust: store("--export-ssl-truststore-path", &self.truststore, &self.truststore_password),
            identity: keystore.into_iter().chain(key).collect(),
            identity_is_optional: false,
            protocols: Vec::new(),
            cipher_suites: self.cipher_suites.clone(),
            checks: Checks {
                chain: true,
                host_name: self.hostname_validation.unwrap_or(true),
                aliases,
                trust_setting: "--export-ssl-truststore-path",
                host_name_setting: "--export-ssl-hostname-validation=false",
            },
        }
    }
}

const CONSISTENCY_LEVELS: [(&str, Consistency); 8] = [
    ("ONE", Consistency::One),
    ("TWO", Consistency::Two),
    ("THREE", Consistency::Three),
    ("QUORUM", Consistency::Quorum),
    ("ALL", Consistency::All),
    ("LOCAL_ONE", Consistency::LocalOne),
    ("LOCAL_QUORUM", Consistency::LocalQuorum),
    ("EACH_QUORUM", Consistency::EachQuorum),
];

pub fn parse_consistency(text: &str) -> Result<Consistency, &'static str> {
    let level = CONSISTENCY_LEVELS.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, level)| *level);
    level.ok_or("a scan can use ONE, TWO, THREE, QUORUM, ALL, LOCAL_ONE, LOCAL_QUORUM or EACH_QUORUM")
}

pub fn consistency_name(level: Consistency) -> &'static str {
    CONSISTENCY_LEVELS.iter().find(|(_, known)| *known == level).map_or("", |(name, _)| name)
}

const MAX_COUNT: f64 = 1e6;

/// A count that the user may leave to the tool.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CountOrAuto(pub Option<NonZeroU32>);

pub fn parse_count_or_auto(text: &str) -> Result<CountOrAuto, &'static str> {
    let count = parse_count(text)?;
    Ok(CountOrAuto((!text.trim().eq_ignore_ascii_case("auto")).then_some(count)))
}

pub(super) fn cores() -> usize {
    // Asking reads several files of the cgroup.
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// DSBulk's counts: a number, a multiple of the cores such as `0.5C`, or `AUTO`.
pub fn parse_count(text: &str) -> Result<NonZeroU32, &'static str> {
    let cores = cores() as f64;
    let text = text.trim().to_ascii_uppercase();
    let count = match text.strip_suffix('C') {
        _ if text == "AUTO" => Some(cores.max(2.0)),
        Some(factor) => {
            factor.trim().parse().ok().filter(|factor| *factor > 0.0).map(|factor: f64| (factor * cores).max(1.0))
        }
        None => text.parse::<u32>().ok().map(f64::from),
    };
    count
        .filter(|count| *count <= MAX_COUNT)
        .and_then(|count| NonZeroU32::new(count as u32))
        .ok_or("expected a number from 1 to 1000000, a multiple of the cores such as 8C, or AUTO")
}
