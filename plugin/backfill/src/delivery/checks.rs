//! The refusals of a topic that nobody would read, which are made before anything is read or created.

use std::time::Duration;

use anyhow::{bail, ensure};
use engine::units::{HumanBytes, human_duration};

use super::settings::SendOptions;
use super::topic_info::TopicInfo;

/// What a run asks of its topic.
#[derive(Clone, Debug)]
pub struct TopicRequirements {
    /// An estimate of the bytes that the whole job stores.
    pub bytes: u64,
    /// How long a consumer is expected to need for them.
    pub time_to_consume: Duration,
    /// Whether the last message of each key is all that a consumer needs, so that compaction keeps enough.
    pub may_be_compacted: bool,
    /// Who is expected to subscribe, for errors.
    pub consumer: &'static str,
}

impl TopicRequirements {
    /// Whether the topic's retention or compaction alone keeps all the messages for long enough.
    pub fn is_retained_by(&self, info: &TopicInfo) -> bool {
        (self.may_be_compacted && info.is_compacted())
            || info
                .limits
                .retention
                .is_some_and(|retention| retention.keeps(self.bytes_in_each(info), self.time_to_consume))
    }

    /// Whether the topic exists, and something keeps the messages of each partition.
    pub fn is_kept_by(&self, info: &TopicInfo) -> bool {
        info.exists == Some(true) && check_kept(info, self).is_ok()
    }

    fn bytes_in_each(&self, info: &TopicInfo) -> u64 {
        self.bytes / u64::from(info.partition_count.max(1))
    }
}

/// The caller has made sure that the topic exists, or may be created.
pub fn check_topic(info: &TopicInfo, options: &SendOptions, requirements: &TopicRequirements) -> anyhow::Result<()> {
    let name = &info.name;
    let watches_backlog = options.max_backlog.is_some() || options.wait;
    if let Err(reason) = &info.admin {
        ensure!(!watches_backlog, "--max-backlog and --wait cannot work without the stats of {name}: {reason}");
        ensure!(
            options.skip_topic_checks,
            "cannot check that {name} will keep its messages until they are read: {reason}. --skip-topic-checks sends \
             without that check"
        );
        return Ok(());
    }
    if let Some(wanted) = &options.subscription
        && options.create_subscription.as_ref() != Some(wanted)
    {
        let has_it = info.stats.iter().all(|stats| stats.durable().next().is_some());
        ensure!(
            has_it,
            "{name} has no durable subscription {wanted}; start {}, check --subscription, or pass --create-subscription {wanted}",
            requirements.consumer
        );
    }
    if watches_backlog && info.subscriptions().next().is_none() && options.create_subscription.is_none() {
        tracing::warn!("{name} has no subscription, so --max-backlog and --wait have nothing to wait for");
    }
    if options.needs_no_subscription() { Ok(()) } else { check_kept(info, requirements) }
}

/// Refuses if some partition would discard the messages that it acknowledges.
pub fn check_kept(info: &TopicInfo, requirements: &TopicRequirements) -> anyhow::Result<()> {
    let mut partitions = info.partitions().into_iter().zip(&info.stats);
    let Some((unread, _)) = partitions.find(|(_, stats)| stats.durable().next().is_none()) else { return Ok(()) };
    let retention = match info.limits.retention {
        _ if requirements.is_retained_by(info) => return Ok(()),
        Some(retention) if retention.minutes != 0 => format!(
            "its retention is below the {} and {} that this table needs",
            HumanBytes(requirements.bytes_in_each(info)),
            human_duration(requirements.time_to_consume)
        ),
        Some(_) => "no retention".to_owned(),
        None => "no retention that we can see".to_owned(),
    };
    bail!(
        "{unread} has no durable subscription and {retention}, so Pulsar would discard the messages. Start {} first, or \
         pass --create-subscription NAME; --allow-no-subscription goes on regardless",
        requirements.consumer
    )
}
