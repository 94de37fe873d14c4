//! Learns the version and the settings of each broker that owns a partition of a topic.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail};

use crate::pulsar::admin::{Admin, each};
use crate::pulsar::{Client, TopicName};

/// Through a proxy, this many rounds of questions are asked in the hope of reaching every owner.
const PROXY_ROUNDS: usize = 8;
/// The questions of a round are asked at once, so that the proxy spreads them over several connections.
const QUESTIONS_PER_ROUND: usize = 16;
const VERSION: &[&str] = &["version"];
const SETTINGS: &[&str] = &["configuration", "runtime"];

pub struct Broker {
    pub version: String,
    pub settings: BTreeMap<String, String>,
}

impl Broker {
    fn parse(version: &str, settings: &str) -> anyhow::Result<Broker> {
        let settings = serde_json::from_str(settings).context("the answer is not Pulsar's")?;
        Ok(Broker { version: version.trim().trim_matches('"').to_owned(), settings })
    }

    async fn at(admin: &Admin) -> anyhow::Result<Broker> {
        let ((_, version), (_, settings)) =
            tokio::try_join!(admin.ask_any_broker(VERSION), admin.ask_any_broker(SETTINGS))?;
        Broker::parse(&version, &settings)
    }
}

pub async fn owners(client: &Client, admin: &Admin, partitions: &[TopicName]) -> anyhow::Result<Vec<Broker>> {
    // A lone broker is reached through the URL that we were given, even if it advertises an address that we cannot reach.
    let (all, answering) = tokio::join!(admin.get::<Vec<String>>(&["brokers"], ""), Broker::at(admin));
    if matches!(all.as_deref(), Ok([_])) {
        return Ok(vec![answering?]);
    }
    let mut owners =
        each(partitions.len(), async |index| admin.of_broker(&admin.lookup(&partitions[index], None).await?)).await?;
    owners.sort_by(|a, b| a.urls.cmp(&b.urls));
    owners.dedup_by(|a, b| a.urls == b.urls);
    if !client.lookup(&partitions[0]).await?.through_service {
        return each(owners.len(), |index| Broker::at(&owners[index])).await;
    }
    tracing::debug!("asking the brokers for their settings through the proxy");
    let hosts = owners.iter().filter_map(|owner| owner.urls[0].host_str()).map(str::to_owned).collect();
    let (versions, settings) =
        tokio::try_join!(ask_through_proxy(admin, VERSION, &hosts), ask_through_proxy(admin, SETTINGS, &hosts))?;
    // Brokers may share a host, so each version is paired with each set of settings from there.
    let pairs = versions.iter().flat_map(|(host, version)| {
        settings.iter().filter(move |(other, _)| other == host).map(|(_, settings)| Broker::parse(version, settings))
    });
    pairs.collect()
}

/// A proxy cannot be told which broker to ask, but each answer names its broker's host. Returns the different answers
/// of each of `hosts`, once all of them have answered.
async fn ask_through_proxy(
    admin: &Admin,
    path: &[&str],
    hosts: &BTreeSet<String>,
) -> anyhow::Result<BTreeSet<(String, String)>> {
    let (mut answers, mut silent) = (BTreeSet::new(), hosts.clone());
    for _ in 0..PROXY_ROUNDS {
        for (host, answer) in each(QUESTIONS_PER_ROUND, |_| admin.ask_any_broker(path)).await? {
            if let Some(host) = host.map(|host| host.to_lowercase()).filter(|host| hosts.contains(host)) {
                silent.remove(&host);
                answers.insert((host, answer));
            }
        }
        if silent.is_empty() {
            return Ok(answers);
        }
    }
    bail!(
        "the proxy passed no request to the broker on {}; let its brokerWebServiceURL lead to all brokers",
        Vec::from_iter(silent).join(", ")
    )
}
