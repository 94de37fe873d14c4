//! Works out how much may be sent without passing `--max-backlog`, a backlog quota or a limit on the messages' age.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use engine::units::{HumanBytes, HumanCount, human_duration};

use super::backlog::BacklogSnapshot;
use super::limits::{Limits, SizeQuota};
use super::settings::DeliverySettings;
use super::topic::PRODUCER_PREFIX;

/// The share of a size quota that we fill. The broker's figure is an estimate, and live changes need room too.
const QUOTA_SHARE: f64 = 0.7;
/// The backlog is held to what the consumers drain in this share of an age limit.
const DRAIN_SHARE: f64 = 0.35;
/// Nothing is sent while the oldest unread message is past this share of an age limit.
const AGE_SHARE: f64 = 0.5;
/// This many messages a second are taken to drain before any drain has been seen.
const SLOWEST_DRAIN: f64 = 20.0;
/// With a shorter age limit, a subscription without consumers gets no messages, because nobody could come in time.
const TIME_TO_START_A_CONSUMER: Duration = Duration::from_secs(3600);
/// With a shorter age limit, a run ends only once its messages are consumed. A longer one leaves an operator time to
/// notice a consumer that has stopped.
const TIME_TO_NOTICE_A_STOPPED_CONSUMER: Duration = Duration::from_secs(24 * 3600);
/// Where the role may not read the TTL, it is taken to be this short.
const UNSEEN_TTL: Duration = Duration::from_secs(15);

/// How many more messages may go now, and what would have to happen for more.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Allowance {
    pub messages: u64,
    pub awaited: String,
}

/// The shortest limit on how long a message may stay unread.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline {
    pub duration: Duration,
    pub description: String,
}

impl Deadline {
    /// Subscriptions expire only while they have no consumers, which `is_unattended` says of any of them.
    pub fn of(limits: &Limits, is_unattended: bool, skips_checks: bool) -> Option<Deadline> {
        let expiry = limits.subscription_expiry.filter(|_| is_unattended);
        let known = limits.age.into_iter().chain(expiry).map(|limit| Deadline {
            duration: limit.duration,
            description: format!("the {} of {}", limit.policy, human_duration(limit.duration)),
        });
        let unseen = (limits.unseen_policies.is_some() && !skips_checks).then(|| Deadline {
            duration: UNSEEN_TTL,
            description: "a TTL that this role cannot see (--skip-topic-checks assumes none)".into(),
        });
        known.chain(unseen).min()
    }

    /// The limit, if there is one, that makes it unsafe to end a run before its messages are consumed.
    pub fn too_near_to_leave(limits: &Limits, is_unattended: bool, skips_checks: bool) -> Option<String> {
        let near = Deadline::of(limits, is_unattended, skips_checks)
            .filter(|deadline| deadline.duration < TIME_TO_NOTICE_A_STOPPED_CONSUMER);
        let may_expire = is_unattended && limits.unseen_expiry.is_some() && !skips_checks;
        let unseen = "a subscription expiry that this role cannot see (--skip-topic-checks assumes none)";
        near.map(|deadline| deadline.description).or(may_expire.then(|| unseen.into()))
    }
}

/// How many of our messages had been consumed at one time.
struct DrainMark {
    time: Instant,
    consumed: u64,
}

pub struct Pacer {
    max_backlog: Option<u64>,
    skips_checks: bool,
    shards: u64,
    /// What the names of this run's producers begin with.
    own_name: String,
    drain: VecDeque<DrainMark>,
}

impl Pacer {
    pub fn new(settings: &DeliverySettings, own_name: String) -> Pacer {
        let (max_backlog, skips_checks) = (settings.send.max_backlog, settings.send.skip_topic_checks);
        Pacer { max_backlog, skips_checks, shards: settings.shard.count().into(), own_name, drain: VecDeque::new() }
    }

    pub fn is_bound_by(&self, limits: &Limits) -> bool {
        self.max_backlog.is_some() || limits.size_quota.is_some() || self.needs_age(limits)
    }

    pub fn needs_age(&self, limits: &Limits) -> bool {
        Deadline::of(limits, true, self.skips_checks).is_some()
    }

    /// `message_bytes` is the most that one message takes in the topic. `None` means that nothing limits us.
    pub fn allowance(
        &mut self,
        limits: &Limits,
        snapshot: &BacklogSnapshot,
        in_flight: u64,
        message_bytes: u64,
    ) -> Option<Allowance> {
        let slowest = snapshot.describe(snapshot.slowest(1)?.0);
        let by_count = self.max_backlog.map(|max| Allowance {
            messages: max.div_ceil(self.shards).saturating_sub(snapshot.backlog(self.shards)),
            awaited: format!("{slowest} to bring its backlog below --max-backlog {}", HumanCount(max)),
        });
        let by_size = limits.size_quota.map(|quota| Allowance {
            messages: self.within_quota(quota, snapshot, message_bytes),
            awaited: format!("{slowest} to make room under the backlog quota of {}", HumanBytes(quota.bytes)),
        });
        let unattended = snapshot.subscriptions().find(|(_, one)| one.consumers.is_empty()).map(|(name, _)| name);
        let deadline = Deadline::of(limits, unattended.is_some(), self.skips_checks);
        let by_age = deadline.map(|Deadline { duration, description }| match unattended {
            Some(name) if duration < TIME_TO_START_A_CONSUMER => Allowance {
                messages: 0,
                awaited: format!("a consumer to connect to {name}, or {description} could drop its messages"),
            },
            _ => Allowance {
                messages: self.within_age(duration, snapshot),
                awaited: format!("{slowest} to catch up, so that no message outlives {description}"),
            },
        });
        let tightest = [by_count, by_size, by_age].into_iter().flatten().min()?;
        Some(Allowance { messages: tightest.messages.saturating_sub(in_flight), ..tightest })
    }

    /// Other runs see the same free room as we do, and know nothing of us but our producers' names.
    ///
    /// Under a quota that evicts, a run takes nothing until its own producer is listed. So the n-th run to look sees at
    /// least n runs, and takes at most 1/(n(n+1)) of the room. However many runs there are, those shares sum to under 1.
    fn within_quota(&self, quota: SizeQuota, snapshot: &BacklogSnapshot, message_bytes: u64) -> u64 {
        let names = snapshot.stats.iter().flat_map(|stats| &stats.publishers).map(|one| one.producer_name.as_str());
        let runs: BTreeSet<&str> = names
            .filter(|name| name.starts_with(PRODUCER_PREFIX))
            .filter_map(|name| Some(name.rsplit_once('-')?.0))
            .collect();
        let count = self.shards.max(runs.len() as u64);
        let shares = match quota.may_evict {
            true if !runs.contains(self.own_name.as_str()) => return 0,
            true => count * (count + 1),
            false => count,
        };
        let fullest = snapshot.stats.iter().map(|stats| stats.backlog_size).max().unwrap_or(0);
        let room = ((quota.bytes as f64 * QUOTA_SHARE) as u64).saturating_sub(fullest);
        // Even the smallest quota takes one message at a time.
        (room / shares / message_bytes).max((fullest == 0).into())
    }

    /// The allowance starts small, and grows with what the consumers are seen to drain.
    fn within_age(&mut self, age: Duration, snapshot: &BacklogSnapshot) -> u64 {
        let (now, period) = (Instant::now(), age.mul_f64(DRAIN_SHARE));
        let backlog = snapshot.backlog(1);
        let consumed = snapshot.acknowledged().saturating_sub(backlog);
        while self.drain.front().is_some_and(|mark| now - mark.time > period) {
            self.drain.pop_front();
        }
        if self.drain.back().is_none_or(|mark| now - mark.time > period / 500) {
            self.drain.push_back(DrainMark { time: now, consumed });
        }
        let drained = consumed.saturating_sub(self.drain[0].consumed);

        let with_backlog = snapshot.subscriptions().filter(|(_, one)| one.msg_backlog > 0);
        let oldest =
            with_backlog.map(|(_, one)| one.earliest_msg_publish_time_in_backlog).filter(|time| *time > 0).min();
        let waited = oldest.map_or(0, |published| jiff::Timestamp::now().as_millisecond() - published);
        if waited as f64 / 1000.0 > age.as_secs_f64() * AGE_SHARE {
            return 0;
        }
        let granted = (SLOWEST_DRAIN * period.as_secs_f64()) as u64 / self.shards;
        granted.max(drained).max(1).saturating_add(granted.min(drained) / 2).saturating_sub(backlog)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::delivery::entry_counts::{EntryCounts, Sent};
    use crate::delivery::limits::{AgeLimit, Unseen};

    fn pacer(max_backlog: Option<u64>, shards: u64) -> Pacer {
        Pacer { max_backlog, skips_checks: false, shards, own_name: "backfill-a".into(), drain: VecDeque::new() }
    }

    /// 100 entries of 50 messages were sent, 500 messages are on their way, and the runs a and b have producers.
    fn allowed(pacer: &mut Pacer, limits: &Limits, backlog_entries: u64, consumers: usize) -> Option<u64> {
        let subscription =
            json!({"durable": true, "msgBacklog": backlog_entries, "consumers": vec![json!({}); consumers]});
        let publishers =
            ["backfill-a-1", "backfill-b-1", "backfill-b-2", "agent-1"].map(|name| json!({"producerName": name}));
        let stats = json!({"backlogSize": 30_000, "publishers": publishers, "subscriptions": {"s": subscription}});
        let mut counts = vec![EntryCounts::default()];
        counts[0].add(Sent { entries: 100, messages: 5000 });
        let snapshot = BacklogSnapshot { stats: vec![serde_json::from_value(stats).unwrap()], counts };
        pacer.allowance(limits, &snapshot, 500, 10).map(|allowance| allowance.messages)
    }

    #[test]
    fn the_backlog_is_counted_in_messages_and_shared_between_shards() {
        let none = Limits::default();
        assert_eq!(allowed(&mut pacer(None, 1), &none, 40, 1), None);
        assert_eq!(allowed(&mut pacer(Some(10_000), 1), &none, 40, 1), Some(10_000 - 2000 - 500));
        assert_eq!(allowed(&mut pacer(Some(10_000), 2), &none, 40, 1), Some(5000 - 1000 - 500));
    }

    #[test]
    fn a_quota_is_shared_with_the_other_runs_on_the_topic() {
        let quota =
            |may_evict| Limits { size_quota: Some(SizeQuota { bytes: 300_000, may_evict }), ..Limits::default() };
        assert_eq!(allowed(&mut pacer(None, 1), &quota(false), 40, 1), Some((210_000 - 30_000) / 2 / 10 - 500));
        assert_eq!(allowed(&mut pacer(None, 1), &quota(true), 40, 1), Some((210_000 - 30_000) / 6 / 10 - 500));
        let mut unlisted = Pacer { own_name: "backfill-c".into(), ..pacer(None, 1) };
        assert_eq!(allowed(&mut unlisted, &quota(true), 40, 1), Some(0));
    }

    #[test]
    fn under_a_short_ttl_sending_follows_the_drain() {
        let age = Some(AgeLimit { duration: Duration::from_secs(100), policy: "TTL" });
        let (limits, mut pacer) = (Limits { age, ..Limits::default() }, pacer(None, 1));
        assert_eq!(allowed(&mut pacer, &limits, 0, 0), Some(0));
        assert_eq!(allowed(&mut pacer, &limits, 100, 1), Some(0));
        assert_eq!(allowed(&mut pacer, &limits, 10, 1), Some(4500 + 350 - 500 - 500));
    }

    #[test]
    fn a_run_outlasts_its_backlog_under_a_short_or_unseen_limit() {
        let ttl = |hours: u64| Some(AgeLimit { duration: Duration::from_secs(hours * 3600), policy: "TTL" });
        let unseen = Some(Unseen { cause: String::new(), is_transient: false });
        let waits = |limits: Limits| {
            [(false, false), (true, false), (true, true)]
                .map(|(is_unattended, skips)| Deadline::too_near_to_leave(&limits, is_unattended, skips).is_some())
        };
        assert_eq!(waits(Limits { age: ttl(23), ..Limits::default() }), [true; 3]);
        assert_eq!(waits(Limits { age: ttl(24), ..Limits::default() }), [false; 3]);
        assert_eq!(waits(Limits { subscription_expiry: ttl(1), ..Limits::default() }), [false, true, true]);
        assert_eq!(waits(Limits { unseen_policies: unseen.clone(), ..Limits::default() }), [true, true, false]);
        assert_eq!(waits(Limits { unseen_expiry: unseen, ..Limits::default() }), [false, true, false]);
    }
}
