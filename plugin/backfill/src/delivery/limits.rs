//! The policies under which a broker drops unread events, or blocks producers.

use std::time::Duration;

use serde_json::{Value, json};

use crate::pulsar::TopicName;
use crate::pulsar::admin::{Admin, HttpError, Stats};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    /// The backlog quota of each partition.
    pub backlog_bytes: Option<u64>,
    /// How old an unread event may get, and the policy that says so.
    pub age: Option<(Duration, &'static str)>,
    /// How long a subscription lives without consumers.
    pub subscription_expiry: Option<Duration>,
    /// What is kept without a subscription; `None` if that is not known.
    pub retention: Option<Retention>,
}

/// Negative means no limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    pub minutes: i64,
    pub mebibytes: i64,
}

impl Retention {
    pub fn keeps(self, bytes: u64, time: Duration) -> bool {
        (self.mebibytes < 0 || bytes < (self.mebibytes as u64) << 20)
            && (self.minutes < 0 || time.as_secs() < self.minutes as u64 * 60)
    }
}

impl Limits {
    /// Returns all that the role may know, and why it may not know the rest.
    pub async fn read(admin: &Admin, topic: &TopicName, stats: &[Stats]) -> (Limits, Option<anyhow::Error>) {
        let namespace: Vec<&str> = ["namespaces"].into_iter().chain(topic.namespace.split('/')).collect();
        let applied = |policy| admin.get_of::<Value>(topic, policy, "applied=true");
        let (quotas, ttl, retention, namespace, broker) = tokio::join!(
            applied("backlogQuotaMap"),
            applied("messageTTL"),
            applied("retention"),
            admin.get::<Value>(&namespace, ""),
            admin.broker_settings()
        );
        // Brokers without topic-level policies leave it to us to put the namespace's over their own defaults.
        let (is_layered, namespace) = (namespace.is_ok() && broker.is_ok(), namespace.unwrap_or_default());
        let broker = broker.unwrap_or_default();
        let default = |name: &str| broker.get(name).and_then(|value| value.parse::<f64>().ok());
        let layered = |member: &Value, default: Value| if member.is_null() { default } else { member.clone() };
        let mut unknown = None;
        let mut or_layered = |answer: anyhow::Result<Value>, fallback: Value| {
            answer.unwrap_or_else(|error| {
                let has_no_topic_policies = HttpError::status_of(&error).is_some_and(|status| status.as_u16() == 405);
                if !(has_no_topic_policies && is_layered) {
                    unknown = Some(error);
                }
                fallback
            })
        };
        let gibibytes =
            default("backlogQuotaDefaultLimitGB").filter(|limit| *limit > 0.0).map(|limit| limit * f64::from(1 << 30));
        let own_quota = |kind, default| layered(&namespace["backlog_quota_map"][kind], default);
        let quotas = or_layered(
            quotas,
            json!({
                "destination_storage": own_quota("destination_storage", json!({"limitSize": gibibytes.or(default("backlogQuotaDefaultLimitBytes"))})),
                "message_age": own_quota("message_age", json!({"limitTime": default("backlogQuotaDefaultLimitSecond")})),
            }),
        );
        let ttl = or_layered(
            ttl,
            layered(&namespace["message_ttl_in_seconds"], json!(default("ttlDurationDefaultInSeconds"))),
        );
        let default_retention = json!({
            "retentionTimeInMinutes": default("defaultRetentionTimeInMinutes"),
            "retentionSizeInMB": default("defaultRetentionSizeInMB"),
        });
        let retention = or_layered(retention, layered(&namespace["retention_policies"], default_retention));
        let expiry = layered(
            &namespace["subscription_expiration_time_minutes"],
            json!(default("subscriptionExpirationTimeMinutes")),
        );

        // Any role may read the stats, where newer brokers repeat the quotas.
        let from_stats = |limit: fn(&Stats) -> i64| json!(stats.first().map(limit));
        let positive = |value: &Value| value.as_f64().filter(|limit| *limit > 0.0).map(|limit| limit as u64);
        let bytes = [&quotas["destination_storage"]["limitSize"], &from_stats(|stats| stats.backlog_quota_limit_size)]
            .map(positive);
        let ages = [
            (&ttl, "message TTL"),
            (&quotas["message_age"]["limitTime"], "backlog age quota"),
            (&from_stats(|stats| stats.backlog_quota_limit_time), "backlog age quota"),
        ];
        let retained = retention["retentionTimeInMinutes"].as_f64().zip(retention["retentionSizeInMB"].as_f64());
        let limits = Limits {
            backlog_bytes: bytes.into_iter().flatten().min(),
            age: ages
                .iter()
                .filter_map(|(seconds, policy)| Some((Duration::from_secs(positive(seconds)?), *policy)))
                .min(),
            subscription_expiry: positive(&expiry).map(|minutes| Duration::from_secs(minutes * 60)),
            retention: retained.map(|(minutes, size)| Retention { minutes: minutes as i64, mebibytes: size as i64 }),
        };
        (limits, unknown)
    }
}
