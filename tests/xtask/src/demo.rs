//! A backfill from end to end, as an operator would run it.

use std::path::Path;

use harness::{PulsarCli, java, maven, pulsar_cli};

use crate::package::{Bridge, Build};
use crate::prerequisites::{self, JDK, MAVEN};
use crate::tools::BACKFILL;
use crate::{execute, step};

#[derive(clap::Args)]
pub struct Options {
    /// How many rows the table gets
    #[arg(long, default_value_t = 200_000)]
    rows: u32,

    /// Use a debug build: quicker to compile, slower to run
    #[arg(long)]
    debug: bool,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    prerequisites::check(&[JDK, MAVEN])?;
    step("Building the NAR");
    let build = Build::shared(options.debug)?;
    let folder = harness::Scratch::new();
    let nar = Bridge::compile()?.carrying(BACKFILL, &build.describe(BACKFILL)?, &[build])?.write_nar(folder.path())?;
    show(&nar, options.rows)
}

/// Fails unless the data topic ends up with one message for each row.
pub fn show(nar: &Path, rows: u32) -> anyhow::Result<()> {
    step("Starting Cassandra and Pulsar on loopback");
    let (cassandra, pulsar) = harness::shared_servers();
    let (host, rows) = (cassandra.address().to_string(), rows.to_string());
    let keyspace = harness::unique_name("demo");

    step(format!("Filling {keyspace}.readings with {rows} rows"));
    let driver = maven::cassandra(harness::cassandra::VERSIONS[0]).class_path();
    execute(java::helper("FillReadings", &driver).args([&host, &keyspace, &rows]))?;
    // In production, the connector and the data topic's consumer have made these.
    let topic = format!("data-{keyspace}.readings");
    for (topic, subscription) in [(&format!("events-{keyspace}.readings"), "connector"), (&topic, "consumer")] {
        pulsar.admin().create_topic(topic, 0);
        pulsar.admin().create_subscription(topic, subscription);
    }

    let table = ["--export-host", &host, "--keyspace", &keyspace, "--table", "readings"];
    let arguments = [&[BACKFILL, "backfill", "--direct", "--output-format", "key-value-avro"][..], &table].concat();
    step(format!("pulsar-admin {}", arguments.join(" ")));
    let cli = PulsarCli::new(pulsar_cli::VERSIONS[0], &pulsar.client_conf()).with_extension(BACKFILL, nar);
    execute(cli.admin().args(arguments))?;

    step(format!("Reading {topic} with Pulsar's Java client"));
    execute(java::pulsar_helper("ShowRows").args([&pulsar.service_url(), &topic, &rows]))
}
