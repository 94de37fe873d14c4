//! What each of DSBulk's settings does here.

use std::num::NonZeroU32;

use anyhow::{Context, anyhow, bail};
use clap::ValueEnum;
use scylla::frame::Compression as WireCompression;

use super::syntax::Value;
use crate::cassandra::options::{parse_consistency, parse_count_or_auto};
use crate::commands::options::Options;
use crate::export::Compression;

pub enum Effect {
    Set(fn(&mut Options, &Value) -> anyhow::Result<()>),
    /// Only these values are accepted, and they change nothing. The text says why others are refused.
    Only(&'static [&'static str], &'static str),
    /// The setting has no effect here. The text says why.
    Note(&'static str),
}

use Effect::{Note, Only, Set};

/// Assigns to one of the options.
macro_rules! set {
    ($($field:ident).+ = |$value:ident| $new:expr) => {
        Set(|options, $value| {
            options.$($field).+ = $new;
            Ok(())
        })
    };
}

const ALTERS_KEYS: &str = "anything else would alter keys";
const FIXED_FORM: &str = "keys are written in one form, which loses nothing";
const ONLY_FOR_LOADS: &str = "it is for loading, and a backfill only reads";
const JAVA_CODE: &str = "it is Java code";
const READ_WHOLE: &str = "export files are always read whole";

/// Names have spaces between them. One that ends in `*` stands for all that begin so; the first match counts.
#[rustfmt::skip]
pub const SETTINGS: &[(&str, Effect)] = &[
    ("config.file", Only(&[], "give the file's settings one by one, or as flags in a TOML file for --config")),
    ("connector.json.*", Note("the export files are CSV")),
    ("connector.name", Only(&["csv"], "the export files are CSV")),
    ("connector.csv.url", Only(&["-"], "--data-dir says where the files go")),
    ("connector.csv.urlfile", Only(&[""], "--data-dir says where the files go")),
    ("connector.csv.fileNamePattern connector.csv.recursive", Note("the journal lists the export files")),
    ("connector.csv.fileNameFormat", set!(export.format.names = |value| value.parsed(str::parse)?)),
    ("connector.csv.maxConcurrentFiles", set!(export.max_concurrent_files = |value| Some(value.count()?))),
    ("connector.csv.encoding", set!(export.format.encoding = |value| value.parsed(|label| label.to_owned().try_into())?)),
    ("connector.csv.compression", set!(export.format.compression = |value| file_compression(value)?)),
    ("connector.csv.header", set!(export.format.dialect.header = |value| value.switch()?)),
    ("connector.csv.delimiter", set!(export.format.dialect.delimiter = |value| value.characters())),
    ("connector.csv.quote", set!(export.format.dialect.quote = |value| value.character()?)),
    ("connector.csv.escape", set!(export.format.dialect.escape = |value| value.character()?)),
    ("connector.csv.comment", set!(export.format.dialect.comment = |value| value.character()?)),
    ("connector.csv.newline", set!(export.format.dialect.newline = |value| value.unless_auto())),
    ("connector.csv.skipRecords", Note(READ_WHOLE)),
    ("connector.csv.maxRecords", set!(export.format.rows_per_file = |value| u64::try_from(value.number()?).ok().filter(|rows| *rows > 0))),
    ("connector.csv.maxCharsPerColumn connector.csv.maxColumns", Note("any key that Cassandra can hold is read")),
    ("connector.csv.ignoreLeadingWhitespaces", set!(export.format.dialect.trim_start = |value| value.switch()?)),
    ("connector.csv.ignoreTrailingWhitespaces", set!(export.format.dialect.trim_end = |value| value.switch()?)),
    ("connector.csv.ignoreLeadingWhitespacesInQuotes connector.csv.ignoreTrailingWhitespacesInQuotes \
      connector.csv.normalizeLineEndingsInQuotes", Only(&["false"], ALTERS_KEYS)),
    ("connector.csv.nullValue", set!(export.format.dialect.null = |value| value.unless_auto().unwrap_or_default())),
    ("connector.csv.emptyValue", set!(export.format.dialect.empty = |value| value.unless_auto())),

    ("codec.binary", set!(export.format.dialect.hex_blobs = |value| is_hex(value)?)),
    ("codec.nullStrings", set!(export.format.dialect.null = |value| value.list().into_iter().next().unwrap_or_default())),
    ("codec.booleanStrings", set!(export.format.dialect.booleans = |value| booleans(value)?)),
    ("codec.timeZone", Only(&["UTC", "Z", "GMT"], FIXED_FORM)),
    ("codec.timestamp", Only(&["CQL_TIMESTAMP", "ISO_INSTANT"], FIXED_FORM)),
    ("codec.date", Only(&["ISO_LOCAL_DATE"], FIXED_FORM)),
    ("codec.time", Only(&["ISO_LOCAL_TIME"], FIXED_FORM)),
    ("codec.unit codec.epoch", Note("timestamps are not written as numbers")),
    ("codec.booleanNumbers codec.overflowStrategy codec.uuidStrategy", Note(ONLY_FOR_LOADS)),
    ("codec.formatNumbers", Only(&["false"], FIXED_FORM)),
    ("codec.locale codec.number codec.roundingStrategy", Note(FIXED_FORM)),
    ("codec.geo", Note("no key that CDC supports has a geometric type")),

    ("schema.splits", set!(source.splits = |value| value.parsed(parse_count_or_auto)?)),
    ("schema.query", Only(&[], "give its condition as --where")),
    ("schema.keyspace schema.table", Only(&[], "give --keyspace and --table")),
    ("schema.graph schema.vertex schema.edge schema.from schema.to", Only(&[], "name a graph's table with --table")),
    ("schema.mapping", Only(&[], "the export files always hold the key columns, under their own names")),
    ("schema.preserveTimestamp schema.preserveTtl", Only(&["false"], "an event holds only the key")),
    ("schema.allowExtraFields schema.allowMissingFields schema.nullToUnset schema.queryTimestamp schema.queryTtl \
      engine.dataSizeSamplingEnabled batch.bufferSize batch.maxBatchSize batch.maxBatchStatements batch.maxSizeInBytes \
      batch.mode driver.basic.request.serial-consistency driver.query.serialConsistency \
      driver.advanced.timestamp-generator.* driver.timestampGenerator", Note(ONLY_FOR_LOADS)),
    ("stats.modes stats.numPartitions", Note("it is for DSBulk's count command")),
    ("engine.dryRun", Only(&["false"], "give --dry-run")),
    ("engine.executionId", Note("a run's log folder is named after its table and its time")),
    ("runner.promptForPasswords", Note("a missing password is asked for, on a terminal or from standard input")),
    ("engine.maxConcurrentQueries", set!(source.concurrency = |value| value.parsed(parse_count_or_auto)?)),
    ("executor.maxPerSecond", set!(rate.max_rows_per_second = |value| Some(value.number()?))),
    ("executor.maxBytesPerSecond", set!(source.driver.max_bytes_per_second = |value| value.bytes()?)),
    ("executor.maxInFlight", set!(source.driver.max_in_flight = |value| u32::try_from(value.number()?).ok().and_then(NonZeroU32::new))),
    ("executor.continuousPaging.* driver.advanced.continuous-paging.*", Note("ordinary paging is always used")),

    ("log.directory", set!(log_dir = |value| Some(value.text().into()))),
    ("log.verbosity", Note("--verbose says more")),
    ("log.maxErrors", Note("read errors are retried and listed at the end")),
    ("log.ansiMode", Note("progress bars are drawn only on a terminal")),
    ("log.maxQueryWarnings log.sources log.row.* log.stmt.*", Note("the log holds no statements and no rows")),
    ("log.checkpoint.*", Note("a stopped run is always resumed from its journal")),
    ("monitoring.console monitoring.reportRate monitoring.jmx monitoring.csv monitoring.durationUnit monitoring.rateUnit \
      monitoring.expectedReads monitoring.expectedWrites monitoring.trackBytes driver.advanced.metrics.*", Note("progress is shown on standard error, and --report sums it up")),
    ("monitoring.prometheus.*", Note("--metrics-address serves Prometheus metrics")),

    ("driver.basic.contact-points driver.hosts", set!(source.hosts = |value| value.list())),
    ("driver.basic.default-port driver.port", set!(source.driver.default_port = |value| value.parsed(str::parse)?)),
    ("driver.basic.cloud.secure-connect-bundle", set!(source.bundle = |value| Some(value.text().into()))),
    ("driver.basic.load-balancing-policy.local-datacenter driver.policy.lbp.localDc driver.policy.lbp.dcAwareRoundRobin.localDc",
        set!(source.datacenter = |value| Some(value.text()))),
    ("driver.basic.load-balancing-policy.evaluator.allow", set!(source.driver.allowed_nodes = |value| value.list())),
    ("driver.basic.load-balancing-policy.evaluator.deny", set!(source.driver.denied_nodes = |value| value.list())),
    ("driver.basic.load-balancing-policy.slow-replica-avoidance", Note("a replica that times out is always skipped")),
    ("driver.basic.load-balancing-policy.class",
        Only(&["DcInferringLoadBalancingPolicy", "DefaultLoadBalancingPolicy", "BasicLoadBalancingPolicy"], JAVA_CODE)),
    ("driver.basic.load-balancing-policy.evaluator.class", Only(&["SimpleNodeDistanceEvaluator"], JAVA_CODE)),
    ("driver.policy.lbp.whiteList.hosts", set!(source.driver.allowed_nodes = |value| value.list())),
    ("driver.policy.lbp.*", Note("each query goes to a replica in the local datacenter")),
    ("driver.basic.request.default-idempotence driver.query.idempotence", Note("a read can always be repeated")),
    ("driver.basic.session-name driver.basic.application.*", Note("it only labels the Java driver's session")),
    ("driver.basic.request.page-size driver.query.fetchSize", set!(source.driver.page_size = |value| value.count()?)),
    ("driver.basic.request.timeout driver.socket.readTimeout", set!(source.driver.request_timeout = |value| value.duration()?)),
    ("driver.basic.request.consistency driver.query.consistency", set!(source.consistency = |value| value.parsed(parse_consistency)?)),
    ("driver.advanced.retry-policy.max-retries driver.advanced.retry-policy.class driver.policy.maxRetries \
      driver.advanced.reconnection-policy.* driver.advanced.reconnect-on-init driver.advanced.speculative-execution-policy.*", Note("retries go on until --max-stall")),
    ("driver.advanced.connection.connect-timeout", set!(source.driver.connect_timeout = |value| value.duration()?)),
    ("driver.advanced.connection.init-query-timeout driver.advanced.control-connection.timeout", Set(|options, value| {
        options.source.driver.connect_timeout = options.source.driver.connect_timeout.max(value.duration()?);
        Ok(())
    })),
    ("driver.advanced.connection.pool.local.size driver.pooling.local.connections",
        set!(source.driver.connections_per_node = |value| value.count()?)),
    ("driver.advanced.heartbeat.interval driver.pooling.heartbeat", set!(source.driver.heartbeat_interval = |value| value.duration()?)),
    ("driver.advanced.heartbeat.timeout", set!(source.driver.heartbeat_timeout = |value| value.duration()?)),
    ("driver.advanced.connection.pool.remote.size driver.advanced.connection.max-requests-per-connection driver.pooling.*",
        Note("only local nodes are asked, with few requests at once")),
    ("driver.advanced.protocol.compression driver.protocol.compression", set!(source.driver.compression = |value| wire_compression(value)?)),
    ("driver.advanced.protocol.version", set!(source.protocol_version = |value| Some(value.text()))),
    ("driver.advanced.address-translator.class driver.addressTranslator",
        Only(&["PassThroughAddressTranslator", "IdentityTranslator"], "it is Java code; nodes that cannot be reached are read through those that can")),
    ("driver.advanced.resolve-contact-points", Note("names are resolved again whenever a node goes down or comes up")),
    ("driver.advanced.metadata.*", Note("only the table's own schema is read")),
    ("driver.advanced.throttler.*", Only(&[], "give --max-rows-per-second or --export-max-concurrent-queries")),
    ("driver.advanced.control-connection.* driver.advanced.connection.* driver.advanced.socket.* driver.advanced.netty.* \
      driver.advanced.coalescer.* driver.advanced.prepared-statements.* driver.advanced.request.* \
      driver.advanced.request-tracker.* driver.advanced.session-leak.* driver.advanced.monitor-reporting.* \
      driver.advanced.protocol.max-frame-length driver.basic.config-reload-interval", Note("it tunes the Java driver, which is not used")),

    ("driver.advanced.auth-provider.class driver.auth.provider",
        Only(&["PlainTextAuthProvider", "DsePlainTextAuthProvider", "None"], "only password login is supported")),
    ("driver.advanced.auth-provider.username driver.auth.username", set!(source.username = |value| Some(value.text()))),
    ("driver.advanced.auth-provider.password driver.auth.password", set!(source.password = |value| Some(value.text().into()))),
    ("driver.advanced.auth-provider.authorization-id driver.auth.authorizationId",
        set!(source.driver.authorization_id = |value| Some(value.text()))),
    ("driver.auth.* driver.advanced.auth-provider.*", Only(&[], "only password login is supported")),

    ("driver.advanced.ssl-engine-factory.class driver.ssl.provider", set!(source.tls = |value| Some(uses_tls(value)?))),
    ("driver.advanced.ssl-engine-factory.truststore-path driver.ssl.truststore.path", set!(source.truststore = |value| Some(value.text().into()))),
    ("driver.advanced.ssl-engine-factory.truststore-password driver.ssl.truststore.password",
        set!(source.truststore_password = |value| Some(value.text().into()))),
    ("driver.advanced.ssl-engine-factory.keystore-path driver.ssl.keystore.path driver.ssl.openssl.keyCertChain",
        set!(source.keystore = |value| Some(value.text().into()))),
    ("driver.advanced.ssl-engine-factory.keystore-password driver.ssl.keystore.password",
        set!(source.keystore_password = |value| Some(value.text().into()))),
    ("driver.ssl.openssl.privateKey", set!(source.key = |value| Some(value.text().into()))),
    ("driver.advanced.ssl-engine-factory.cipher-suites driver.ssl.cipherSuites", set!(source.cipher_suites = |value| value.list())),
    ("driver.advanced.ssl-engine-factory.hostname-validation", set!(source.hostname_validation = |value| Some(value.switch()?))),
    ("driver.ssl.truststore.algorithm driver.ssl.keystore.algorithm", Note("it names a Java library")),
];

fn file_compression(value: &Value) -> anyhow::Result<Compression> {
    Compression::from_str(&value.text(), true).map_err(|_| anyhow!("expected none, gzip, zstd or bzip2"))
}

fn wire_compression(value: &Value) -> anyhow::Result<Option<WireCompression>> {
    match value.text().to_lowercase().as_str() {
        "none" => Ok(None),
        "lz4" => Ok(Some(WireCompression::Lz4)),
        "snappy" => Ok(Some(WireCompression::Snappy)),
        _ => bail!("expected none, lz4 or snappy"),
    }
}

fn is_hex(value: &Value) -> anyhow::Result<bool> {
    match value.text().to_uppercase().as_str() {
        "HEX" => Ok(true),
        "BASE64" => Ok(false),
        _ => bail!("expected BASE64 or HEX"),
    }
}

/// DSBulk writes the first pair.
fn booleans(value: &Value) -> anyhow::Result<Option<(String, String)>> {
    let pairs = value.list();
    let (yes, no) = pairs.first().and_then(|pair| pair.split_once(':')).context("expected pairs such as [\"Y:N\"]")?;
    Ok(((yes, no) != ("1", "0")).then(|| (yes.to_owned(), no.to_owned())))
}

fn uses_tls(value: &Value) -> anyhow::Result<bool> {
    match value.last_name() {
        "DefaultSslEngineFactory" | "JDK" | "OpenSSL" => Ok(true),
        "None" => Ok(false),
        _ => bail!("it names Java code that we cannot run; use DefaultSslEngineFactory"),
    }
}
