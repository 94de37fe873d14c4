//! Which batches keep a key with the Key_Shared consumer that gets its live events.
//!
//! A broker hands a whole batch to the consumer of its first key. If a row's backfill event and its live event reach
//! different connector instances, the older read can be written last.

use std::collections::BTreeMap;
use std::fmt;

use super::options::BatchingMode;
use crate::format::route::KeySharedHashMode;
use crate::pulsar::TopicName;
use crate::pulsar::admin::{Admin, HttpError, Stats, each};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Batching {
    /// One key an entry.
    Off,
    /// Each batch holds keys of one slot.
    BySlot(KeySharedHashMode),
    Full,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub batching: Batching,
    pub reason: String,
}

impl Batching {
    pub fn name(self) -> &'static str {
        match self {
            Batching::Off => "off",
            Batching::BySlot(_) => "slot",
            Batching::Full => "full",
        }
    }

    fn because(self, reason: impl Into<String>) -> Decision {
        Decision { batching: self, reason: reason.into() }
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.batching {
            Batching::Off => "off (one key an entry)",
            Batching::BySlot(_) => "slot batches",
            Batching::Full => "full batches",
        };
        write!(formatter, "{what}, because {}", self.reason)
    }
}

/// `topic` is the REST API with the stats of each part, if they could be read.
pub async fn decide(mode: BatchingMode, parts: &[TopicName], topic: Option<(&Admin, &[Stats])>) -> Decision {
    match (mode, topic) {
        (BatchingMode::Off, _) => Batching::Off.because("of --batching off"),
        (BatchingMode::Full, _) => {
            Batching::Full.because("of --batching full, which can split a key from its live events under Key_Shared")
        }
        (BatchingMode::Auto, None) => Batching::Off.because("the topic's subscriptions cannot be seen"),
        (BatchingMode::Auto, Some((admin, stats))) => match by_subscriptions(stats) {
            Some(decision) => decision,
            None => match owners(admin, parts).await {
                Ok(brokers) => by_brokers(&brokers),
                Err(error) if HttpError::is_lasting(&error) => Batching::Off.because(format!(
                    "the brokers' Key_Shared settings cannot be read: {error:#}; a superuser role would allow batches"
                )),
                Err(error) => {
                    Batching::Off.because(format!("the brokers' Key_Shared settings cannot be read: {error:#}"))
                }
            },
        },
    }
}

fn by_subscriptions(parts: &[Stats]) -> Option<Decision> {
    let mut all = parts.iter().flat_map(|part| part.subscriptions.values());
    let is_read =
        |part: &Stats| part.durable().next().is_some() && part.durable().all(|(_, one)| !one.consumers.is_empty());
    if parts.iter().any(|part| !part.replication.is_empty()) {
        Some(Batching::Off.because("the topic is geo-replicated, and the other clusters' consumers cannot be seen"))
    } else if parts.iter().all(is_read) && all.clone().all(|one| one.kind.as_deref() != Some("Key_Shared")) {
        Some(Batching::Full.because("every subscription has consumers and none is Key_Shared"))
    } else if all.any(|one| one.key_shared_mode.as_deref() == Some("STICKY")) {
        Some(Batching::Off.because("a Key_Shared subscription uses sticky hash ranges"))
    } else {
        None
    }
}

struct Broker {
    version: String,
    settings: BTreeMap<String, String>,
}

impl Broker {
    fn slots(&self) -> Result<KeySharedHashMode, String> {
        let major: u32 = self.version.split('.').next().and_then(|major| major.parse().ok()).unwrap_or(0);
        let setting = |name: &str| self.settings.get(name).map(|value| value == "true");
        match setting("subscriptionKeySharedUseConsistentHashing") {
            _ if setting("subscriptionKeySharedUseClassicPersistentImplementation") == Some(true) => Err(
                "the brokers set subscriptionKeySharedUseClassicPersistentImplementation, which allows no safe batches"
                    .into(),
            ),
            Some(true) if major >= 4 => Ok(KeySharedHashMode::ConsistentHashing),
            Some(false) if major >= 3 => Ok(KeySharedHashMode::AutoSplit),
            _ => Err(format!("Key_Shared on Pulsar {} with these settings allows no safe batches", self.version)),
        }
    }
}

fn by_brokers(brokers: &[Broker]) -> Decision {
    match brokers.iter().map(Broker::slots).collect::<Result<Vec<_>, _>>().as_deref() {
        Ok([first, rest @ ..]) if rest.iter().all(|slots| slots == first) => Batching::BySlot(*first).because(format!(
            "Pulsar {} gives all keys of one hash slot to the same Key_Shared consumer",
            brokers[0].version
        )),
        Ok(_) => Batching::Off.because("the brokers that own the partitions differ in their Key_Shared settings"),
        Err(reason) => Batching::Off.because(reason),
    }
}

async fn owners(admin: &Admin, parts: &[TopicName]) -> anyhow::Result<Vec<Broker>> {
    // A lone broker is reached through the URL that we were given, even if it advertises an address that we cannot reach.
    let mut owners = vec![admin.clone()];
    if !matches!(admin.get::<Vec<String>>(&["brokers"], "").await.as_deref(), Ok([_])) {
        owners = each(parts.len(), async |index| admin.of_broker(&admin.lookup(&parts[index], None).await?)).await?;
        owners.sort_by(|a, b| a.urls.cmp(&b.urls));
        owners.dedup_by(|a, b| a.urls == b.urls);
    }
    let describe = async |index: usize| {
        let owner = &owners[index];
        let (version, settings) =
            tokio::try_join!(owner.get_text(&["brokers", "version"], ""), owner.broker_settings())?;
        Ok(Broker { version: version.trim().trim_matches('"').to_owned(), settings })
    };
    each(owners.len(), describe).await
}

impl Admin {
    pub async fn broker_settings(&self) -> anyhow::Result<BTreeMap<String, String>> {
        self.get(&["brokers", "configuration", "runtime"], "").await
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn broker(version: &str, consistent: bool, classic: bool) -> Broker {
        let names =
            ["subscriptionKeySharedUseConsistentHashing", "subscriptionKeySharedUseClassicPersistentImplementation"];
        let settings =
            names.into_iter().zip([consistent, classic]).map(|(name, on)| (name.into(), on.to_string())).collect();
        Broker { version: version.into(), settings }
    }

    #[test]
    fn only_brokers_that_were_measured_get_slot_batches() {
        let batching = |brokers: &[Broker]| by_brokers(brokers).batching;
        assert_eq!(
            batching(&[broker("4.0.7", true, false), broker("5.0.1", true, false)]),
            Batching::BySlot(KeySharedHashMode::ConsistentHashing)
        );
        assert_eq!(batching(&[broker("3.0.7", false, false)]), Batching::BySlot(KeySharedHashMode::AutoSplit));
        for unsafe_broker in [broker("3.0.7", true, false), broker("2.10.5", false, false), broker("4.2.4", true, true)]
        {
            assert_eq!(batching(&[unsafe_broker]), Batching::Off);
        }
        assert_eq!(batching(&[broker("4.2.4", true, false), broker("4.2.4", false, false)]), Batching::Off);
    }

    #[test]
    fn full_batches_need_connected_consumers_on_every_partition() {
        let part =
            |subscription| serde_json::from_value::<Stats>(json!({"subscriptions": {"s": subscription}})).unwrap();
        let failover = part(json!({"durable": true, "type": "Failover", "consumers": [{}]}));
        let batching = |other| by_subscriptions(&[failover.clone(), other]).map(|decision| decision.batching);
        assert_eq!(batching(failover.clone()), Some(Batching::Full));
        assert_eq!(batching(Stats::default()), None);
        assert_eq!(batching(part(json!({"durable": true, "type": "Failover"}))), None);
        assert_eq!(batching(part(json!({"durable": true, "type": "Key_Shared", "consumers": [{}]}))), None);
        assert_eq!(batching(part(json!({"type": "Key_Shared", "keySharedMode": "STICKY"}))), Some(Batching::Off));
        let replicated = Stats { replication: [("west".into(), serde::de::IgnoredAny)].into(), ..failover.clone() };
        assert_eq!(batching(replicated), Some(Batching::Off));
    }
}
