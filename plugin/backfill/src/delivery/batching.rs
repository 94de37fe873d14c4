//! Which batches keep a key with the Key_Shared consumer that gets its live events.
//!
//! A broker hands a whole batch to the consumer of its first key. If a row's backfill event and its live event reach
//! different connector instances, the older read can be written last.

use std::fmt;

use super::brokers::{Broker, owners};
use super::settings::BatchingMode;
use crate::pulsar::admin::{Admin, HttpError};
use crate::pulsar::hashing::{Batching, KeySharedHashMode};
use crate::pulsar::stats::Stats;
use crate::pulsar::{Client, TopicName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub batching: Batching,
    pub reason: String,
}

fn decided(batching: Batching, reason: impl Into<String>) -> Decision {
    Decision { batching, reason: reason.into() }
}

impl fmt::Display for Decision {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.batching {
            Batching::Off => "off (one key an entry)",
            Batching::BySlot(_) => "on, in slot batches that are safe for Key_Shared",
            Batching::Full => "on, in full batches",
        };
        write!(formatter, "{what}, because {}", self.reason)
    }
}

/// `topic` is the REST API with the stats of each partition, if they could be read.
pub async fn decide(
    client: &Client,
    mode: BatchingMode,
    partitions: &[TopicName],
    topic: Option<(&Admin, &[Stats])>,
) -> Decision {
    match (mode, topic) {
        (BatchingMode::Off, _) => decided(Batching::Off, "of --batching off"),
        (BatchingMode::Full, _) => {
            decided(Batching::Full, "of --batching full, which can split a key from its live events under Key_Shared")
        }
        (BatchingMode::Auto, None) => decided(Batching::Off, "the topic's subscriptions cannot be seen"),
        (BatchingMode::Auto, Some((admin, stats))) => match by_subscriptions(stats) {
            Some(decision) => decision,
            None => match owners(client, admin, partitions).await {
                Ok(brokers) => by_brokers(&brokers),
                Err(error) if HttpError::is_lasting(&error) => decided(
                    Batching::Off,
                    format!(
                        "the brokers' Key_Shared settings cannot be read: {error:#}; a superuser role would allow batches"
                    ),
                ),
                Err(error) => {
                    decided(Batching::Off, format!("the brokers' Key_Shared settings cannot be read: {error:#}"))
                }
            },
        },
    }
}

fn by_subscriptions(partitions: &[Stats]) -> Option<Decision> {
    let mut all = partitions.iter().flat_map(|partition| partition.subscriptions.values());
    let is_read = |partition: &Stats| {
        partition.durable().next().is_some() && partition.durable().all(|(_, one)| !one.consumers.is_empty())
    };
    if partitions.iter().any(|partition| !partition.replication.is_empty()) {
        Some(decided(Batching::Off, "the topic is geo-replicated, and the other clusters' consumers cannot be seen"))
    } else if partitions.iter().all(is_read) && all.clone().all(|one| one.kind.as_deref() != Some("Key_Shared")) {
        Some(decided(Batching::Full, "every subscription has consumers and none is Key_Shared"))
    } else if all.any(|one| one.key_shared_mode.as_deref() == Some("STICKY")) {
        Some(decided(Batching::Off, "a Key_Shared subscription uses sticky hash ranges"))
    } else {
        None
    }
}

fn hash_mode(broker: &Broker) -> Result<KeySharedHashMode, String> {
    let major = broker.major_version();
    let setting = |name: &str| broker.settings.get(name).map(|value| value == "true");
    // Only brokers from 4.0 on have this setting.
    let is_classic = setting("subscriptionKeySharedUseClassicPersistentImplementation");
    match setting("subscriptionKeySharedUseConsistentHashing") {
        _ if is_classic == Some(true) => {
            Err("the brokers set subscriptionKeySharedUseClassicPersistentImplementation, which allows no safe batches"
                .into())
        }
        Some(true) if major >= 4 && is_classic.is_some() => Ok(KeySharedHashMode::ConsistentHashing),
        Some(false) if major >= 3 => Ok(KeySharedHashMode::AutoSplit),
        _ => Err(format!("Key_Shared on Pulsar {} with these settings allows no safe batches", broker.version)),
    }
}

fn by_brokers(brokers: &[Broker]) -> Decision {
    match brokers.iter().map(hash_mode).collect::<Result<Vec<_>, _>>().as_deref() {
        Ok([first, rest @ ..]) if rest.iter().all(|mode| mode == first) => decided(
            Batching::BySlot(*first),
            format!("Pulsar {} gives all keys of one hash slot to the same Key_Shared consumer", brokers[0].version),
        ),
        Ok(_) => decided(Batching::Off, "the brokers that own the partitions differ in their Key_Shared settings"),
        Err(reason) => decided(Batching::Off, reason),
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
        let partition =
            |subscription| serde_json::from_value::<Stats>(json!({"subscriptions": {"s": subscription}})).unwrap();
        let failover = partition(json!({"durable": true, "type": "Failover", "consumers": [{}]}));
        let batching = |other| by_subscriptions(&[failover.clone(), other]).map(|decision| decision.batching);
        assert_eq!(batching(failover.clone()), Some(Batching::Full));
        assert_eq!(batching(Stats::default()), None);
        assert_eq!(batching(partition(json!({"durable": true, "type": "Failover"}))), None);
        assert_eq!(batching(partition(json!({"durable": true, "type": "Key_Shared", "consumers": [{}]}))), None);
        assert_eq!(batching(partition(json!({"type": "Key_Shared", "keySharedMode": "STICKY"}))), Some(Batching::Off));
        let mut replicated = failover.clone();
        replicated.replication.insert("west".into(), serde::de::IgnoredAny);
        assert_eq!(batching(replicated), Some(Batching::Off));
    }
}
