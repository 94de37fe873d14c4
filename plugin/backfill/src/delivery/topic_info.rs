//! What is learned about a topic before anything is read or created, and the refusals that follow from it.
//!
//! Each check degrades on its own: a role that may only produce can still backfill.

use std::time::Duration;

use anyhow::{Context, bail};
use engine::did_you_mean;
use engine::units::{HumanBytes, human_duration};
use pulsar::proto::Schema;

use super::batching::{self, Decision};
use super::limits::{Limits, Retention};
use super::options::{BatchingMode, SendOptions};
use crate::format::schema::key_difference;
use crate::pulsar::admin::{Admin, HttpError, Stats};
use crate::pulsar::connection::BrokerError;
use crate::pulsar::{Client, TopicName};

/// What one connector instance drains.
const CONNECTOR_EVENTS_PER_SECOND: u64 = 5000;

/// What a run asks of its topic.
#[derive(Clone)]
pub struct TopicRequirements {
    pub schema: Schema,
    pub events: u64,
    pub bytes: u64,
}

impl TopicRequirements {
    /// The bytes that each of `parts` partitions gets, and how long one connector takes to read all.
    fn of_each(&self, parts: usize) -> (u64, Duration) {
        (self.bytes / parts as u64, Duration::from_secs(self.events / CONNECTOR_EVENTS_PER_SECOND))
    }

    pub fn fits(&self, retention: Retention, parts: usize) -> bool {
        let (bytes, time) = self.of_each(parts);
        retention.keeps(bytes, time)
    }
}

#[derive(Clone)]
pub struct TopicInfo {
    pub name: TopicName,
    pub exists: Option<bool>,
    /// Zero for a topic without partitions.
    pub partitions: u32,
    /// The REST API, if it showed the topic's stats.
    pub admin: Option<Admin>,
    pub stats: Vec<Stats>,
    pub limits: Limits,
    pub decision: Decision,
    /// What could not be checked, and what would allow it.
    pub skipped_checks: Vec<String>,
    /// Whether a blind spot is one that a later survey may not have.
    pub is_transient: bool,
}

impl TopicInfo {
    pub async fn take(client: &Client, name: &TopicName, mode: BatchingMode) -> anyhow::Result<TopicInfo> {
        let mut skipped_checks = Vec::new();
        let seen = match &client.admin {
            Some(admin) => look_through(admin, client, name).await.map(|seen| (admin.clone(), seen)),
            None => Err(anyhow::anyhow!("Pulsar's REST API is not known")),
        };
        let (admin, (exists, partitions, stats), mut is_transient) = match seen {
            Ok((admin, (exists, partitions, stats))) => (Some(admin), (Some(exists), partitions, stats), false),
            Err(error) => {
                let cure = match &client.admin {
                    Some(admin) if !admin.is_guess && HttpError::is_denial(&error) => {
                        "let the role produce to the topic"
                    }
                    _ => "set --pulsar-admin-url (in client.conf, webServiceUrl)",
                };
                skipped_checks.push(format!("the topic's subscriptions, quotas and TTL ({error:#}; {cure})"));
                let listed = client.topics_in(&name.namespace).await;
                if let Err(error) = &listed {
                    skipped_checks.push(format!("that the topic exists ({error:#})"));
                }
                let exists = listed.ok().map(|names| names.contains(name));
                let partitions = if exists == Some(false) { 0 } else { client.partitions(name).await? };
                (None, (exists, partitions, Vec::new()), client.admin.is_some() && !HttpError::is_lasting(&error))
            }
        };

        let parts = name.parts(partitions);
        let (mut limits, mut decision) = (Limits::default(), batching::decide(mode, &parts, None).await);
        if let Some(admin) = &admin {
            let unknown;
            ((limits, unknown), decision) =
                tokio::join!(Limits::read(admin, name, &stats), batching::decide(mode, &parts, Some((admin, &stats))));
            if let Some(error) = unknown.filter(|_| exists == Some(true)) {
                is_transient = !HttpError::is_lasting(&error);
                skipped_checks.push(format!(
                    "the topic's TTL, quotas and retention ({error:#}; a tenant admin role may read them)"
                ));
            }
        }
        Ok(TopicInfo {
            name: name.clone(),
            exists,
            partitions,
            admin,
            stats,
            limits,
            decision,
            skipped_checks,
            is_transient,
        })
    }

    pub fn parts(&self) -> Vec<TopicName> {
        self.name.parts(self.partitions)
    }

    /// When the topic was created, if the broker says. A topic that was deleted and made again has lost its events.
    pub fn created(&self) -> Option<i64> {
        self.stats.first()?.topic_creation_time_stamp.filter(|created| *created > 0)
    }

    /// The durable subscriptions of the first partition, if they can be seen.
    pub fn subscription_names(&self) -> Option<Vec<String>> {
        Some(self.stats.first()?.durable().map(|(name, _)| name.clone()).collect())
    }

    /// Whether the topic, or one of its subscriptions, is no longer there.
    pub fn lacks_any_of(&self, earlier: &TopicInfo) -> bool {
        let now = self.subscription_names().unwrap_or_default();
        self.exists < earlier.exists || earlier.subscription_names().iter().flatten().any(|name| !now.contains(name))
    }

    /// One line for each subscription of the first partition, if they can be seen.
    pub fn subscriptions(&self) -> Option<Vec<String>> {
        let describe = |(name, first): (&String, &crate::pulsar::admin::Subscription)| {
            let backlog: u64 =
                self.stats.iter().filter_map(|part| part.subscriptions.get(name)).map(|one| one.msg_backlog).sum();
            let kind = first.kind.as_deref().filter(|kind| *kind != "None").unwrap_or("type not yet known");
            format!("{name} ({kind}, {} consumers, a backlog of {backlog} entries)", first.consumers.len())
        };
        Some(self.stats.first()?.durable().map(describe).collect())
    }

    /// The error for a topic that does not exist.
    pub async fn missing(&self, client: &Client) -> String {
        let names = client.topics_in(&self.name.namespace).await.unwrap_or_default();
        let table = self.name.local.rsplit('-').next().unwrap_or_default();
        let advice = match did_you_mean(&self.name.local, names.iter().map(|name| &name.local)) {
            near if !near.is_empty() => near,
            _ => names
                .iter()
                .find(|name| name.local.ends_with(table))
                .map_or(".".into(), |name| format!("; did you mean {}?", name.local)),
        };
        format!("the topic {} does not exist{advice}", self.name)
    }

    /// Refuses a topic that nobody would ever read, or that holds another table's keys.
    pub async fn check(&self, client: &Client, options: &SendOptions, needs: &TopicRequirements) -> anyhow::Result<()> {
        let name = &self.name;
        if self.admin.is_none() && (options.max_backlog.is_some() || options.wait) {
            bail!("--max-backlog and --wait cannot work without seeing {}", self.skipped_checks[0]);
        }
        let is_read =
            self.stats.iter().any(|stats| stats.durable().next().is_some()) || options.create_subscription.is_some();
        if options.allow_no_subscription && !is_read && (options.max_backlog.is_some() || options.wait) {
            tracing::warn!("{name} has no subscription, so --max-backlog and --wait have nothing to wait for");
        }
        let is_excused = options.allow_no_subscription || options.create_subscription.is_some();
        if self.exists == Some(false) {
            if is_excused {
                return Ok(());
            }
            bail!(
                "{} Check --events-topic-prefix, and start the connector first or pass --create-subscription NAME",
                self.missing(client).await
            );
        }
        match client.schema(&self.parts()[0]).await {
            Ok(stored) => {
                if let Some(difference) = stored.and_then(|stored| key_difference(&stored, &needs.schema)) {
                    bail!(
                        "{name} holds a different key schema: {difference}. Check --events-topic-prefix, or delete the old schema"
                    );
                }
            }
            // The broker checks it again, in fewer words, when the producer connects.
            Err(error) if BrokerError::is_final(&error) => {
                tracing::debug!("cannot read the schema of {name}: {error:#}")
            }
            Err(error) => return Err(error).with_context(|| format!("cannot read the schema of {name}")),
        }
        if is_excused { Ok(()) } else { self.check_kept(needs) }
    }

    /// Refuses if some partition would discard the events that it acknowledges.
    fn check_kept(&self, needs: &TopicRequirements) -> anyhow::Result<()> {
        let parts = self.parts();
        let Some((unread, _)) = parts.iter().zip(&self.stats).find(|(_, stats)| stats.durable().next().is_none())
        else {
            return Ok(());
        };
        let (bytes, time) = needs.of_each(parts.len());
        let retention = match self.limits.retention {
            Some(retention) if retention.keeps(bytes, time) => return Ok(()),
            Some(retention) if retention.minutes != 0 => {
                format!(
                    "its retention is below the {} and {} that this table needs",
                    HumanBytes(bytes),
                    human_duration(time)
                )
            }
            Some(_) => "no retention".to_owned(),
            None => "no retention that we can see".to_owned(),
        };
        bail!(
            "{unread} has no durable subscription and {retention}, so Pulsar would discard the events. Start the connector \
             first, or pass --create-subscription NAME; --allow-no-subscription goes on regardless"
        )
    }
}

/// Whether the topic exists, its partitions, and their stats.
async fn look_through(admin: &Admin, client: &Client, name: &TopicName) -> anyhow::Result<(bool, u32, Vec<Stats>)> {
    let partitions = admin.partitions(name).await?.unwrap_or(0);
    let parts = name.parts(partitions);
    if admin.is_guess {
        let (found, owner) = (admin.lookup(&parts[0], None).await, client.lookup(&parts[0]).await);
        let names_owner = |found: crate::pulsar::admin::Found| {
            let urls = [found.broker_url, found.broker_url_tls];
            owner.is_ok_and(|owner| urls.iter().flatten().any(|url| url.parse().as_ref() == Ok(&owner.url)))
        };
        match found {
            Ok(found) => anyhow::ensure!(names_owner(found), "{} belongs to another Pulsar", admin.urls[0]),
            Err(error) => return Err(error.context(format!("{} cannot look up the topic", admin.urls[0]))),
        }
    }
    let stats = admin.stats(&parts, false).await?;
    let exists = partitions > 0 || stats[0].is_some();
    Ok((exists, partitions, stats.into_iter().map(Option::unwrap_or_default).collect()))
}
