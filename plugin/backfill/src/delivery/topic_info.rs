//! What can be learned of a topic without changing anything.
//!
//! Each question can fail on its own, so that a role with few rights still learns what it may.

use engine::units::counted;

use super::batching::{self, Decision};
use super::limits::{Limits, Policies};
use super::settings::BatchingMode;
use crate::pulsar::admin::{Admin, HttpError, LookupData};
use crate::pulsar::stats::{Stats, SubscriptionStats};
use crate::pulsar::{Client, TopicName};

#[derive(Clone)]
pub struct TopicInfo {
    pub name: TopicName,
    /// This is `None` if not even the namespace's topics can be listed.
    pub exists: Option<bool>,
    /// This is zero for a topic that is not partitioned.
    pub partition_count: u32,
    /// The REST API if it showed the topic's stats, or else why it did not.
    pub admin: Result<Admin, NoAdmin>,
    /// Each partition's stats, with only the subscriptions that matter to us.
    pub stats: Vec<Stats>,
    pub limits: Limits,
    pub decision: Decision,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}; {cure}")]
pub struct NoAdmin {
    cause: String,
    cure: &'static str,
    pub is_transient: bool,
}

/// A topic as the REST API shows it.
struct Shown {
    exists: bool,
    partition_count: u32,
    stats: Vec<Stats>,
}

impl TopicInfo {
    /// With `subscription`, all others are ignored except in the choice of batches.
    pub async fn read(
        client: &Client,
        name: &TopicName,
        mode: BatchingMode,
        subscription: Option<&str>,
    ) -> anyhow::Result<TopicInfo> {
        let Some(admin) = &client.admin else {
            let cause = "the address of Pulsar's REST API is not known".into();
            return TopicInfo::without_admin(client, name, mode, NoAdmin { cause, cure: SET_URL, is_transient: false })
                .await;
        };
        let show_and_decide = async {
            let shown = show(admin, client, name).await?;
            let partitions = name.partitions(shown.partition_count);
            anyhow::Ok((batching::decide(client, mode, &partitions, Some((admin, &shown.stats))).await, shown))
        };
        let policies = async { Ok(Box::pin(Policies::read(admin, name)).await) };
        let answers = tokio::try_join!(show_and_decide, policies);
        let ((decision, Shown { exists, partition_count, stats }), policies) = match answers {
            Ok(answers) => answers,
            Err(error) => {
                let is_denied = !admin.is_guess && HttpError::is_denial(&error);
                let reason = NoAdmin {
                    cause: format!("{error:#}"),
                    cure: if is_denied { "grant the role the permission to produce to the topic" } else { SET_URL },
                    is_transient: !admin.is_guess && !HttpError::is_lasting(&error),
                };
                return TopicInfo::without_admin(client, name, mode, reason).await;
            }
        };
        Ok(TopicInfo {
            name: name.clone(),
            exists: Some(exists),
            admin: Ok(admin.clone()),
            limits: Limits::of(policies, &stats),
            stats: stats.into_iter().map(|stats| stats.narrowed_to(subscription)).collect(),
            partition_count,
            decision,
        })
    }

    async fn without_admin(
        client: &Client,
        name: &TopicName,
        mode: BatchingMode,
        reason: NoAdmin,
    ) -> anyhow::Result<TopicInfo> {
        let exists = client.topics_in(&name.namespace).await.ok().map(|names| names.contains(name));
        Ok(TopicInfo {
            name: name.clone(),
            partition_count: if exists == Some(false) { 0 } else { client.partitions(name).await? },
            exists,
            admin: Err(reason),
            stats: Vec::new(),
            limits: Limits::default(),
            decision: batching::decide(client, mode, &[], None).await,
        })
    }

    pub fn partitions(&self) -> Vec<TopicName> {
        self.name.partitions(self.partition_count)
    }

    /// Whether compaction keeps the last message of each key, in every partition.
    pub fn is_compacted(&self) -> bool {
        !self.stats.is_empty() && self.stats.iter().all(Stats::is_compacted)
    }

    /// When the topic was created, in milliseconds since 1970, if the broker says.
    pub fn created(&self) -> Option<i64> {
        self.stats.first()?.created()
    }

    /// The durable subscriptions of any partition, if they can be seen.
    pub fn subscription_names(&self) -> Option<Vec<String>> {
        let names: std::collections::BTreeSet<&String> = self.subscriptions().map(|(name, _)| name).collect();
        self.admin.is_ok().then(|| names.into_iter().cloned().collect())
    }

    /// Each durable subscription, once for each partition.
    pub fn subscriptions(&self) -> impl Iterator<Item = (&String, &SubscriptionStats)> {
        self.stats.iter().flat_map(Stats::durable)
    }

    pub fn describe_subscription(&self, name: &str) -> String {
        let all = || self.subscriptions().filter(|(other, _)| *other == name).map(|(_, stats)| stats);
        let kind = all().filter_map(|one| one.kind.as_deref()).find(|kind| *kind != "None");
        let consumers = all().map(|one| one.consumers.len() as u64).max().unwrap_or(0);
        let backlog: u64 = all().map(|one| one.msg_backlog).sum();
        let kind = kind.unwrap_or("type not yet known");
        format!(
            "{name} ({kind}, {}, a backlog of {backlog} entries, each of one message or a batch)",
            counted(consumers, "consumer")
        )
    }

    /// What could not be checked, each with the reason and with what would allow it.
    pub fn skipped_checks(&self) -> Vec<String> {
        if let Err(reason) = &self.admin {
            return vec![format!("the topic's subscriptions, quotas and TTL ({reason})")];
        }
        let policies = self.limits.unseen_policies.as_ref().map(|unseen| {
            format!("the topic's TTL, quotas and retention ({}; a tenant admin role may read them)", unseen.cause)
        });
        let expiry = self.limits.unseen_expiry.as_ref().map(|unseen| {
            format!("whether the brokers let subscriptions expire ({}; a superuser role may read that)", unseen.cause)
        });
        policies.or(expiry).into_iter().collect()
    }
}

const SET_URL: &str = "set --pulsar-admin-url (in client.conf, webServiceUrl)";

async fn show(admin: &Admin, client: &Client, name: &TopicName) -> anyhow::Result<Shown> {
    let partition_count = admin.partitions(name).await?.unwrap_or(0);
    let partitions = name.partitions(partition_count);
    if admin.is_guess {
        let (found, owner) = (admin.lookup(&partitions[0], None).await, client.lookup(&partitions[0]).await);
        let names_owner = |found: LookupData| {
            let urls = [found.broker_url, found.broker_url_tls];
            owner.is_ok_and(|owner| urls.iter().flatten().any(|url| url.parse().as_ref() == Ok(&owner.url)))
        };
        match found {
            Ok(found) => anyhow::ensure!(names_owner(found), "{} belongs to another Pulsar", admin.urls[0]),
            Err(error) => return Err(error.context(format!("{} cannot look up the topic", admin.urls[0]))),
        }
    }
    let stats = admin.stats(&partitions, false).await?;
    let exists = partition_count > 0 || stats[0].is_some();
    Ok(Shown { exists, partition_count, stats: stats.into_iter().map(Option::unwrap_or_default).collect() })
}
