//! The policies under which a broker drops unread messages, or holds producers back.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use crate::pulsar::TopicName;
use crate::pulsar::admin::{Admin, HttpError};
use crate::pulsar::stats::Stats;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    pub size_quota: Option<SizeQuota>,
    pub age: Option<AgeLimit>,
    /// How long a subscription lives without consumers.
    pub subscription_expiry: Option<AgeLimit>,
    /// What is kept without a subscription, if that is known.
    pub retention: Option<Retention>,
    pub max_message_bytes: Option<u64>,
    /// The publish rates are those of one partition, over all its producers.
    pub messages_per_second: Option<u64>,
    pub bytes_per_second: Option<u64>,
    /// Why a TTL or a backlog quota may exist that is not listed here.
    pub unseen_policies: Option<Unseen>,
    /// Why subscriptions may expire although `subscription_expiry` does not say so.
    pub unseen_expiry: Option<Unseen>,
}

/// The backlog quota of each partition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SizeQuota {
    pub bytes: u64,
    /// Whether passing the quota may drop messages. Under the other policies it blocks producers.
    pub may_evict: bool,
}

/// How old an unread message may get.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AgeLimit {
    pub duration: Duration,
    pub policy: &'static str,
}

/// A negative number means no limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    pub minutes: i64,
    pub mebibytes: i64,
}

/// A policy could not be read.
#[derive(Clone, Debug, PartialEq)]
pub struct Unseen {
    pub cause: String,
    pub is_transient: bool,
}

impl Retention {
    pub fn keeps(self, bytes: u64, time: Duration) -> bool {
        (self.mebibytes < 0 || bytes < (self.mebibytes as u64) << 20)
            && (self.minutes < 0 || time.as_secs() < self.minutes as u64 * 60)
    }
}

/// What one level says of a policy. `Null` leaves it to the next level.
type Level = Result<Value, Unseen>;

/// A level that a broker does not have, such as topic policies that are turned off, sets nothing.
fn level(answer: anyhow::Result<Value>) -> Level {
    match answer {
        Err(error) if HttpError::is_absence(&error) => Ok(Value::Null),
        answer => {
            answer.map_err(|error| Unseen { cause: format!("{error:#}"), is_transient: !HttpError::is_lasting(&error) })
        }
    }
}

fn member(level: &Level, pointer: &str) -> Level {
    level.as_ref().map(|value| value.pointer(pointer).cloned().unwrap_or_default()).map_err(Unseen::clone)
}

/// The first level that sets the policy decides. A level that cannot be read before it leaves the policy unknown.
fn in_force(levels: impl IntoIterator<Item = Level>) -> Level {
    levels.into_iter().find(|level| *level != Ok(Value::Null)).unwrap_or(Ok(Value::Null))
}

fn positive(value: &Value) -> Option<u64> {
    value.as_f64().filter(|limit| *limit > 0.0).map(|limit| limit as u64)
}

/// The answers to the three ways of asking a topic for a policy. `applied=true` alone is not enough: it leaves out
/// global topic policies, and gives both kinds of backlog quota from the first level that sets either.
struct TopicPolicy {
    local: Level,
    global: Level,
    applied: Level,
}

impl TopicPolicy {
    async fn read(admin: &Admin, topic: &TopicName, policy: &str) -> TopicPolicy {
        let ask = async |query| level(admin.get_of(topic, policy, query).await);
        let (local, global, applied) = tokio::join!(ask(""), ask("isGlobal=true"), ask("applied=true"));
        TopicPolicy { local, global, applied }
    }

    /// `applied` comes after the namespace because it shows the broker's default to roles that may not ask the broker.
    fn over(&self, pointer: &str, namespace: Level, broker: Level) -> Level {
        let [local, global, applied] = [&self.local, &self.global, &self.applied].map(|level| member(level, pointer));
        in_force([local, global, namespace, applied, broker])
    }
}

/// The answers to all questions about a topic's policies.
pub struct Policies {
    quotas: TopicPolicy,
    ttl: TopicPolicy,
    expiry: TopicPolicy,
    retention: TopicPolicy,
    size: TopicPolicy,
    rate: TopicPolicy,
    namespace: Level,
    broker: Level,
}

impl Policies {
    /// Reads all that the role may know.
    pub async fn read(admin: &Admin, topic: &TopicName) -> Policies {
        let path: Vec<&str> = ["namespaces"].into_iter().chain(topic.namespace.split('/')).collect();
        let policy = |name| TopicPolicy::read(admin, topic, name);
        let (quotas, ttl, expiry, retention, size, rate, namespace, broker) = tokio::join!(
            policy("backlogQuotaMap"),
            policy("messageTTL"),
            policy("subscriptionExpirationTime"),
            policy("retention"),
            policy("maxMessageSize"),
            policy("publishRate"),
            admin.get::<Value>(&path, ""),
            admin.broker_settings()
        );
        let (namespace, broker) = (level(namespace), level(broker.map(|settings| broker_defaults(&settings))));
        Policies { quotas, ttl, expiry, retention, size, rate, namespace, broker }
    }
}

impl Limits {
    pub fn of(policies: Policies, stats: &[Stats]) -> Limits {
        let Policies { quotas, ttl, expiry, retention, size, rate, namespace, broker } = policies;
        let resolve = |policy: &TopicPolicy, pointer: &str, name: &str| {
            let path = format!("/{name}{pointer}");
            policy.over(pointer, member(&namespace, &path), member(&broker, &path))
        };
        let size_quota = resolve(&quotas, "/destination_storage", "backlog_quota_map");
        let age_quota = resolve(&quotas, "/message_age", "backlog_quota_map");
        let ttl = resolve(&ttl, "", "message_ttl_in_seconds");
        let expiry = resolve(&expiry, "", "subscription_expiration_time_minutes");
        let retention = resolve(&retention, "", "retention_policies").unwrap_or_default();
        // The namespace has a rate for each cluster, and which cluster we talk to is not known.
        let rates = member(&namespace, "/publishMaxMessageRate")
            .map(|clusters| clusters.as_object().and_then(|rates| rates.values().next().cloned()).unwrap_or_default());
        let rate = rate.over("", rates, member(&broker, "/publish_rate")).unwrap_or_default();

        // Any role may read the stats, where newer brokers repeat the quotas that are in force.
        let shown = |limit: fn(&Stats) -> Option<i64>| Ok(json!(stats.first().and_then(limit)));
        let quota_bytes = in_force([shown(|stats| stats.backlog_quota_limit_size), member(&size_quota, "/limitSize")]);
        let quota_time = in_force([shown(|stats| stats.backlog_quota_limit_time), member(&age_quota, "/limitTime")]);
        let limit = |level: &Level| level.as_ref().ok().and_then(positive);
        let age = |level: &Level, unit: u64, policy| {
            limit(level).map(|count| AgeLimit { duration: Duration::from_secs(count.saturating_mul(unit)), policy })
        };
        let blocks = |policy: Value| policy == "producer_request_hold" || policy == "producer_exception";
        let may_evict = !member(&size_quota, "/policy").is_ok_and(blocks);
        let retained = retention["retentionTimeInMinutes"].as_f64().zip(retention["retentionSizeInMB"].as_f64());
        Limits {
            size_quota: limit(&quota_bytes).map(|bytes| SizeQuota { bytes, may_evict }),
            age: age(&ttl, 1, "message TTL").into_iter().chain(age(&quota_time, 1, "backlog age quota")).min(),
            subscription_expiry: age(&expiry, 60, "subscription expiry"),
            retention: retained.map(|(minutes, size)| Retention { minutes: minutes as i64, mebibytes: size as i64 }),
            max_message_bytes: limit(&size.over("", Ok(Value::Null), member(&broker, "/max_message_size"))),
            messages_per_second: positive(&rate["publishThrottlingRateInMsg"]),
            bytes_per_second: positive(&rate["publishThrottlingRateInByte"]),
            unseen_policies: [ttl, quota_bytes, quota_time].into_iter().find_map(Result::err),
            unseen_expiry: expiry.err(),
        }
    }

    /// Whether reading the policies again soon may show more.
    pub fn has_transient_gap(&self) -> bool {
        self.unseen_policies.iter().chain(&self.unseen_expiry).any(|unseen| unseen.is_transient)
    }
}

/// A broker's settings in the shape of a namespace's policies.
fn broker_defaults(settings: &BTreeMap<String, String>) -> Value {
    let number = |name: &str| settings.get(name).and_then(|value| value.parse::<f64>().ok());
    let gibibytes = number("backlogQuotaDefaultLimitGB").filter(|limit| *limit > 0.0);
    json!({
        "backlog_quota_map": {
            "destination_storage": {
                "limitSize": gibibytes.map(|limit| limit * f64::from(1 << 30)).or(number("backlogQuotaDefaultLimitBytes")),
                "policy": settings.get("backlogQuotaDefaultRetentionPolicy"),
            },
            "message_age": {"limitTime": number("backlogQuotaDefaultLimitSecond")},
        },
        "message_ttl_in_seconds": number("ttlDurationDefaultInSeconds"),
        "subscription_expiration_time_minutes": number("subscriptionExpirationTimeMinutes"),
        "retention_policies": {
            "retentionTimeInMinutes": number("defaultRetentionTimeInMinutes"),
            "retentionSizeInMB": number("defaultRetentionSizeInMB"),
        },
        "max_message_size": number("maxMessageSize"),
        "publish_rate": {
            "publishThrottlingRateInMsg": number("maxPublishRatePerTopicInMessages"),
            "publishThrottlingRateInByte": number("maxPublishRatePerTopicInBytes"),
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_quota_comes_from_the_first_level_that_sets_it() {
        let on_topic = Ok(json!({"message_age": 1}));
        let policy = TopicPolicy { local: on_topic.clone(), global: Ok(json!({})), applied: on_topic };
        let denied = Err(Unseen { cause: "denied".into(), is_transient: false });
        assert_eq!(policy.over("/message_age", Ok(json!(2)), denied.clone()), Ok(json!(1)));
        assert_eq!(policy.over("/destination_storage", Ok(json!(2)), denied.clone()), Ok(json!(2)));
        assert_eq!(policy.over("/destination_storage", Ok(Value::Null), denied.clone()), denied);
    }
}
