//! Learns the version and the settings of each broker that owns a partition of a topic.

use std::collections::BTreeMap;

use anyhow::bail;
use url::Url;

use crate::pulsar::admin::{Admin, each};
use crate::pulsar::{Client, TopicName};

/// Through a proxy, the questions stop after this many rounds that reach no further owner.
const MAX_FRUITLESS_ROUNDS: usize = 3;
/// The questions of a round are asked at once, so that the proxy spreads them over several connections.
const QUESTIONS_PER_ROUND: usize = 16;

pub struct Broker {
    pub version: String,
    pub settings: BTreeMap<String, String>,
}

impl Broker {
    async fn at(admin: &Admin) -> anyhow::Result<Broker> {
        let (version, settings) = tokio::try_join!(admin.broker_version(), admin.broker_settings())?;
        Ok(Broker { version, settings })
    }

    pub fn major_version(&self) -> u32 {
        self.version.split('.').next().and_then(|major| major.parse().ok()).unwrap_or(0)
    }

    /// Whether these are the settings of the broker that advertises this web address.
    fn is_at(&self, url: &Url) -> bool {
        let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(0));
        let setting = |name: &str| self.settings.get(name).map_or("", String::as_str);
        let has_port = ["webServicePort", "webServicePortTls"].map(setting).contains(&&*format!("Optional[{port}]"));
        let is_listener = |listener: &str| listener.trim().to_lowercase().ends_with(&format!("//{host}:{port}"));
        has_port && setting("advertisedAddress").eq_ignore_ascii_case(host)
            || setting("advertisedListeners").split(',').any(is_listener)
    }
}

pub async fn owners(client: &Client, admin: &Admin, partitions: &[TopicName]) -> anyhow::Result<Vec<Broker>> {
    // A lone broker is reached through the URL that we were given, even if it advertises an address that we cannot reach.
    let (all, answering) = tokio::join!(admin.get::<Vec<String>>(&["brokers"], ""), Broker::at(admin));
    let answering = answering?;
    if matches!(all.as_deref(), Ok([_])) {
        return Ok(vec![answering]);
    }
    let mut owners =
        each(partitions.len(), async |index| admin.of_broker(&admin.lookup(&partitions[index], None).await?)).await?;
    owners.sort_by(|a, b| a.urls.cmp(&b.urls));
    owners.dedup_by(|a, b| a.urls == b.urls);
    let ask_each = || each(owners.len(), |index| Broker::at(&owners[index]));
    if !client.lookup(&partitions[0]).await?.through_service {
        return ask_each().await;
    }
    match ask_through_proxy(admin, owners.iter().map(|owner| &owner.urls[0]).collect()).await {
        Err(error) => ask_each().await.map_err(|_| error),
        answered => answered,
    }
}

/// A proxy cannot be told which broker to ask, but a broker's settings show which one it is. Its version does not, so
/// each owner is taken to be as old as the oldest broker that answered.
async fn ask_through_proxy(admin: &Admin, mut silent: Vec<&Url>) -> anyhow::Result<Vec<Broker>> {
    let (mut owners, mut versions, mut fruitless_rounds) = (Vec::new(), Vec::new(), 0);
    while let Some(first) = silent.first() {
        if fruitless_rounds == MAX_FRUITLESS_ROUNDS {
            bail!(
                "no answer through the proxy came from the broker at {first}; let the proxy's brokerWebServiceURL lead \
                 to all brokers, and set their advertisedAddress"
            );
        }
        fruitless_rounds += 1;
        for broker in each(QUESTIONS_PER_ROUND, |_| Broker::at(admin)).await? {
            versions.push((broker.major_version(), broker.version.clone()));
            if silent.extract_if(.., |url| broker.is_at(url)).count() > 0 {
                owners.push(broker);
                fruitless_rounds = 0;
            }
        }
    }
    tracing::debug!("{} brokers have shown their settings through the proxy", owners.len());
    let (_, oldest) = versions.into_iter().min().unwrap_or_default();
    Ok(owners.into_iter().map(|owner| Broker { version: oldest.clone(), ..owner }).collect())
}
