//! `--connector-config` and `--connector`: the settings of DataStax's source connector, as defaults for our flags.

mod cassandra;
mod settings;

use std::path::PathBuf;

use anyhow::{Context, anyhow};
pub use cassandra::complete_cassandra_options;
use clap::ValueEnum;
use engine::{Failure, files};
use settings::Settings;

use crate::cassandra::find_name;
use crate::format::OutputFormat;
use crate::pulsar::Client;
use crate::pulsar::admin::HttpError;
use crate::pulsar::options::PulsarOptions;
use crate::table::Table;

/// A configuration may hold key stores and a secure connect bundle, in Base64.
const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(clap::Args, Clone, Debug)]
pub struct ConnectorOptions {
    /// Take table, topics and Cassandra from the connector's settings.
    ///
    /// The file holds what `pulsar-admin sources get` prints, or what `sources create` takes. It also gives the
    /// subscription, the format, the columns, the login and TLS. Flags win. Put commas between the files of several
    /// connectors
    #[arg(long, value_name = "FILE", value_delimiter = ',')]
    pub connector_config: Vec<PathBuf>,

    /// Like --connector-config, with the settings that Pulsar's REST API has for this source connector
    #[arg(long, value_name = "TENANT/NAMESPACE/NAME", value_delimiter = ',', conflicts_with = "connector_config")]
    pub connector: Vec<String>,
}

/// What one connector reads and writes. A setting that is not given has the connector's own default.
#[derive(Clone, Debug)]
pub struct ConnectorConfig {
    pub keyspace: String,
    pub table: String,
    pub events_topic: String,
    /// This is `None` if the topic was given to `sources create` by a flag.
    pub data_topic: Option<String>,
    pub subscription: String,
    /// This is `None` if a converter class decides it.
    pub output_format: Option<OutputFormat>,
    pub columns: String,
    /// The flag and its value, for messages.
    pub origin: String,
    settings: Settings,
}

impl ConnectorOptions {
    pub fn is_given(&self) -> bool {
        !self.connector_config.is_empty() || !self.connector.is_empty()
    }

    pub async fn load(&self, pulsar: &PulsarOptions) -> anyhow::Result<Vec<ConnectorConfig>> {
        let mut connectors = Vec::new();
        for path in &self.connector_config {
            let origin = format!("--connector-config {}", path.display());
            let read =
                files::read_limited(path, MAX_FILE_BYTES).and_then(|text| ConnectorConfig::parse(&text, &origin));
            connectors.push(read.map_err(|error| Failure::usage(format!("{origin}: {error:#}")))?);
        }
        for name in &self.connector {
            let origin = format!("--connector {name}");
            let read = fetch(name, pulsar).await.and_then(|text| ConnectorConfig::parse(&text, &origin));
            connectors.push(read.context(origin)?);
        }
        Ok(connectors)
    }
}

async fn fetch(name: &str, pulsar: &PulsarOptions) -> anyhow::Result<Vec<u8>> {
    let parts: Vec<&str> = name.split('/').collect();
    let parts =
        <[&str; 3]>::try_from(parts).ok().filter(|parts| !parts.iter().any(|part| matches!(*part, "" | "." | "..")));
    let parts = parts.ok_or_else(|| Failure::usage("expected TENANT/NAMESPACE/NAME, such as public/default/orders"))?;
    let admin = Client::new(pulsar)?.admin.context("give the address of Pulsar's REST API as --pulsar-admin-url")?;
    admin.source_config(parts).await.map_err(|error| {
        let cure = match HttpError::is_denial(&error) {
            true => "grant the role the action `sources` on the namespace",
            false => "check the name with `pulsar-admin sources list`, and that --pulsar-admin-url leads to the functions worker",
        };
        anyhow!("{error:#}; {cure}, or give --connector-config")
    })
}

impl ConnectorConfig {
    fn parse(text: &[u8], origin: &str) -> anyhow::Result<ConnectorConfig> {
        let (settings, data_topic) = Settings::parse(text)?;
        let required = |name: &str| {
            let value = settings.get(&[name]).map(str::to_owned);
            value.with_context(|| {
                format!("it has no setting {name}, so it is not that of a Cassandra CDC source connector")
            })
        };
        let format = OutputFormat::from_str(settings.get(&["outputFormat"]).unwrap_or("key-value-avro"), true)
            .map_err(|_| anyhow!("outputFormat must be key-value-avro, key-value-json or json"))?;
        Ok(ConnectorConfig {
            keyspace: required("keyspace")?,
            table: required("table")?,
            events_topic: required("events.topic")?,
            subscription: settings.get(&["events.subscription.name"]).unwrap_or("sub").to_owned(),
            output_format: settings.get(&["key.converter", "value.converter"]).is_none().then_some(format),
            columns: settings.get(&["columns"]).unwrap_or(".*").to_owned(),
            origin: origin.to_owned(),
            data_topic,
            settings,
        })
    }

    pub fn is_for(&self, table: &Table) -> bool {
        let names = |typed: &str, stored: &String| find_name(typed, std::slice::from_ref(stored), "", "").is_ok();
        names(&self.keyspace, &table.keyspace) && names(&self.table, &table.name)
    }
}

#[cfg(test)]
mod tests;
