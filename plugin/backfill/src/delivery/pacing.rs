//! Works out how much may be sent without passing `--max-backlog`, a backlog quota or a limit on the events' age.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use engine::units::{HumanBytes, HumanCount, human_duration};

use super::backlog::BacklogSnapshot;
use super::limits::Limits;

/// The share of a size quota that we fill. The broker's figure is an estimate, and live events need room too.
const QUOTA_SHARE: f64 = 0.7;
/// The backlog is held to what the consumers drain in this share of an age limit...
const DRAIN_SHARE: f64 = 0.35;
/// ...and nothing is sent while the oldest unread event is past this share of it.
const AGE_SHARE: f64 = 0.5;
/// The drain rate taken for granted, in events a second, before any has been seen.
const SLOWEST_DRAIN: f64 = 20.0;
/// With a shorter age limit, a subscription without consumers gets no events: nobody could come in time.
const TIME_TO_START_A_CONSUMER: Duration = Duration::from_secs(3600);

/// How many more events may go now, and the limit that says so.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Allowance {
    pub events: u64,
    pub awaited: String,
}

pub struct Pacer {
    max_backlog: Option<u64>,
    shards: u64,
    /// How many of our events had been consumed, and when.
    consumed: VecDeque<(Instant, u64)>,
}

impl Pacer {
    pub fn new(max_backlog: Option<u64>, shards: u32) -> Pacer {
        Pacer { max_backlog, shards: shards.into(), consumed: VecDeque::new() }
    }

    pub fn is_bound_by(&self, limits: &Limits) -> bool {
        self.max_backlog.is_some()
            || limits.backlog_bytes.is_some()
            || limits.age.is_some()
            || limits.subscription_expiry.is_some()
    }

    /// `event_bytes` is the most that one event takes in the topic. `None` means that nothing limits us.
    pub fn allowance(
        &mut self,
        limits: &Limits,
        look: &BacklogSnapshot,
        handed_over: u64,
        event_bytes: u64,
    ) -> Option<Allowance> {
        let in_flight = handed_over.saturating_sub(look.acknowledged());
        look.subscriptions().next()?;
        let by_count = self.max_backlog.map(|most| {
            let backlog = look.backlog(self.shards);
            Allowance {
                events: most.div_ceil(self.shards).saturating_sub(backlog + in_flight),
                awaited: format!("the consumers to bring the backlog below --max-backlog {}", HumanCount(most)),
            }
        });
        let by_size = limits.backlog_bytes.map(|quota| {
            let fullest = look.stats.iter().map(|stats| stats.backlog_size).max().unwrap_or(0);
            let room = ((quota as f64 * QUOTA_SHARE) as u64).saturating_sub(fullest) / self.shards / event_bytes;
            Allowance {
                // Even the smallest quota takes one event at a time.
                events: room.max((fullest == 0).into()).saturating_sub(in_flight),
                awaited: format!("the consumers to make room under the backlog quota of {}", HumanBytes(quota)),
            }
        });
        let unattended = look.subscriptions().find(|(_, one)| one.consumers.is_empty()).map(|(name, _)| name);
        let expiry =
            limits.subscription_expiry.filter(|_| unattended.is_some()).map(|expiry| (expiry, "subscription expiry"));
        let by_age = limits.age.into_iter().chain(expiry).min().map(|(age, policy)| {
            let policy = format!("{policy} of {}", human_duration(age));
            match unattended {
                Some(name) if age < TIME_TO_START_A_CONSUMER => Allowance {
                    events: 0,
                    awaited: format!("a consumer to connect to {name}, or the {policy} would drop its events"),
                },
                _ => Allowance {
                    events: self.within_age(age, look).saturating_sub(in_flight),
                    awaited: format!("the consumers to catch up, so that no event outlives the {policy}"),
                },
            }
        });
        [by_count, by_size, by_age].into_iter().flatten().min()
    }

    /// Starts small, and grows with what the consumers are seen to drain.
    fn within_age(&mut self, age: Duration, look: &BacklogSnapshot) -> u64 {
        let (now, span) = (Instant::now(), age.mul_f64(DRAIN_SHARE));
        let backlog = look.backlog(1);
        let consumed = look.acknowledged().saturating_sub(backlog);
        while self.consumed.front().is_some_and(|(time, _)| now - *time > span) {
            self.consumed.pop_front();
        }
        if self.consumed.back().is_none_or(|(time, _)| now - *time > span / 500) {
            self.consumed.push_back((now, consumed));
        }
        let drained = consumed.saturating_sub(self.consumed[0].1);

        let oldest = look
            .subscriptions()
            .filter(|(_, one)| one.msg_backlog > 0)
            .map(|(_, one)| one.earliest_msg_publish_time_in_backlog);
        let waited =
            |published: i64| Duration::from_millis((jiff::Timestamp::now().as_millisecond() - published).max(0) as u64);
        if oldest.filter(|published| *published > 0).any(|published| waited(published) > age.mul_f64(AGE_SHARE)) {
            return 0;
        }
        let granted = (SLOWEST_DRAIN * span.as_secs_f64()) as u64 / self.shards;
        granted.max(drained).max(1).saturating_add(granted.min(drained) / 2).saturating_sub(backlog)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// 100 entries of 50 events were sent, and 500 events are on their way.
    fn allowed(pacer: &mut Pacer, limits: &Limits, backlog_entries: u64, consumers: usize) -> Option<u64> {
        let subscription =
            json!({"durable": true, "msgBacklog": backlog_entries, "consumers": vec![json!({}); consumers]});
        let stats =
            vec![serde_json::from_value(json!({"backlogSize": 30_000, "subscriptions": {"s": subscription}})).unwrap()];
        let mut tallies = vec![crate::delivery::entry_counts::EntryCounts::default()];
        tallies[0].add(100, 5000);
        pacer.allowance(limits, &BacklogSnapshot { stats, tallies }, 5500, 10).map(|allowance| allowance.events)
    }

    #[test]
    fn the_backlog_is_counted_in_events_and_shared_between_shards() {
        let none = Limits::default();
        assert_eq!(allowed(&mut Pacer::new(None, 1), &none, 40, 1), None);
        assert_eq!(allowed(&mut Pacer::new(Some(10_000), 1), &none, 40, 1), Some(10_000 - 2000 - 500));
        assert_eq!(allowed(&mut Pacer::new(Some(10_000), 2), &none, 40, 1), Some(5000 - 1000 - 500));
    }

    #[test]
    fn a_quota_is_never_filled() {
        let limits = Limits { backlog_bytes: Some(100_000), ..Limits::default() };
        assert_eq!(allowed(&mut Pacer::new(None, 1), &limits, 40, 1), Some((70_000 - 30_000) / 10 - 500));
    }

    #[test]
    fn under_a_short_ttl_sending_follows_the_drain() {
        let (limits, mut pacer) =
            (Limits { age: Some((Duration::from_secs(100), "TTL")), ..Limits::default() }, Pacer::new(None, 1));
        assert_eq!(allowed(&mut pacer, &limits, 0, 0), Some(0));
        assert_eq!(allowed(&mut pacer, &limits, 100, 1), Some(0));
        assert_eq!(allowed(&mut pacer, &limits, 10, 1), Some(4500 + 350 - 500 - 500));
    }
}
