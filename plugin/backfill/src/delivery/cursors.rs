//! Tells from two snapshots of a topic's cursors whether messages were dropped unread between them.
//!
//! Pulsar keeps no record of that. A cursor moves in the same way whether its messages are acknowledged, expired,
//! evicted or skipped, and the counters that tell these apart start from zero whenever a broker loads the topic. So
//! snapshots are taken often, and the last one is kept in the journal for the next run.

use std::collections::BTreeMap;
use std::time::Duration;

use engine::units::human_duration;
use serde::{Deserialize, Serialize};

use crate::pulsar::stats::{InternalStats, Stats};
use crate::pulsar::{Position, TopicName};

/// A broker reads a cursor's numbers one after another, while a consumer's acknowledgements go on changing them.
const ENTRIES_IN_A_MOMENT: u64 = 100;

/// Messages that the broker had acknowledged will never reach a subscription, or may not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{description}")]
pub struct Loss {
    /// This is `None` if the whole topic is gone.
    pub subscription: Option<String>,
    pub description: String,
    /// Whether nothing is left to keep the messages if they are sent again.
    pub is_deletion: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CursorSnapshot {
    pub topic: String,
    /// When the snapshot was begun, in milliseconds since 1970.
    pub taken: i64,
    /// Whether the run sent nothing after the snapshot.
    pub is_last: bool,
    /// A partition that did not exist is `None`.
    pub partitions: Vec<Option<PartitionState>>,
    /// What each subscription's count of delivered messages must reach for all of ours to be among them.
    #[serde(default)]
    pub deliveries_due: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionState {
    created: Option<i64>,
    /// The last entry before the run began. Nothing up to here is ours to lose.
    before_run: Position,
    last_entry: Position,
    current_ledger: i64,
    entries_since_load: u64,
    /// The oldest ledger that is known to have been written since the broker loaded the topic.
    #[serde(skip)]
    oldest_ledger_of_load: Option<i64>,
    /// Whether that ledger is known to be the first that was written after the load.
    #[serde(skip)]
    is_start_of_load_known: bool,
    /// On a geo-replicated topic, other clusters and the broker's own markers move cursors too.
    is_replicated: bool,
    #[serde(skip)]
    pub is_terminated: bool,
    pub cursors: BTreeMap<String, CursorState>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CursorState {
    mark_delete: Position,
    pub backlog: u64,
    /// How many entries the cursor has passed, by any means.
    passed: i64,
    /// An upper bound on the entries that consumers hold and may acknowledge without another delivery.
    with_consumers: u64,
    /// How many messages had been delivered just before the cursor was read, and just after.
    pub min_delivered: u64,
    pub max_delivered: u64,
    expired: u64,
    has_consumers: bool,
    /// When the oldest unread message was published, in milliseconds since 1970.
    oldest_unread: Option<i64>,
    /// A subscription whose deletion was no loss is remembered, in case it comes back at a later position.
    is_deleted: bool,
}

/// Whether a partition's counters have run on between two snapshots.
#[derive(Clone, Copy, PartialEq)]
enum Counters {
    RanOn,
    Restarted,
    Unknown,
}

impl PartitionState {
    /// `internal` was read between `before` and `after`. Returns `None` if the subscriptions changed meanwhile.
    pub fn new(before: &Stats, internal: &InternalStats, after: &Stats) -> Option<PartitionState> {
        let mut cursors = BTreeMap::new();
        for (name, last) in after.durable() {
            let (first, cursor) = (before.subscriptions.get(name)?, internal.cursor(name)?);
            let delivered = [first, last].map(|stats| stats.msg_out_counter + stats.filter_rejected_msg_count);
            let has_consumers = !first.consumers.is_empty() || !last.consumers.is_empty();
            let read_ahead = cursor.number_of_entries_since_first_not_acked_message + ENTRIES_IN_A_MOMENT;
            let backlog = first.msg_backlog.max(last.msg_backlog);
            let state = CursorState {
                mark_delete: cursor.mark_delete_position,
                passed: cursor.messages_consumed_counter,
                with_consumers: if has_consumers { read_ahead } else { 0 },
                min_delivered: delivered[0].min(delivered[1]),
                max_delivered: delivered[0].max(delivered[1]),
                expired: first.total_msg_expired.max(last.total_msg_expired),
                oldest_unread: Some(first.earliest_msg_publish_time_in_backlog).filter(|time| *time > 0 && backlog > 0),
                backlog,
                has_consumers,
                is_deleted: false,
            };
            cursors.insert(name.clone(), state);
        }
        // Each load begins a new ledger, so the entries added since then fill the newest ledgers exactly.
        // A terminated topic may have no ledger at all.
        let (current_ledger, older) = (internal.ledgers.split_last())
            .map_or((internal.last_confirmed_entry.ledger, &[][..]), |(current, older)| (current.ledger_id, older));
        let mut unexplained = internal.entries_added_counter.saturating_sub(internal.current_ledger_entries);
        let mut oldest_ledger_of_load = current_ledger;
        for ledger in older.iter().rev() {
            if unexplained == 0 || ledger.entries > unexplained {
                break;
            }
            (oldest_ledger_of_load, unexplained) = (ledger.ledger_id, unexplained - ledger.entries);
        }
        Some(PartitionState {
            created: after.created(),
            before_run: internal.last_confirmed_entry,
            last_entry: internal.last_confirmed_entry,
            current_ledger,
            entries_since_load: internal.entries_added_counter,
            oldest_ledger_of_load: Some(oldest_ledger_of_load),
            is_start_of_load_known: unexplained == 0,
            is_replicated: !after.replication.is_empty(),
            is_terminated: internal.is_terminated(),
            cursors,
        })
    }

    fn counters_since(&self, then: &PartitionState) -> Counters {
        match self.oldest_ledger_of_load {
            _ if self.entries_since_load < then.entries_since_load => Counters::Restarted,
            Some(oldest) if oldest <= then.current_ledger => Counters::RanOn,
            _ if self.is_start_of_load_known => Counters::Restarted,
            _ => Counters::Unknown,
        }
    }
}

/// What decides whether a change between two snapshots is a loss.
pub struct Judge<'a> {
    pub partitions: &'a [TopicName],
    /// If a subscription is named, no other matters.
    pub subscription: Option<&'a str>,
    /// Whether the messages are safe without any subscription, or the user has accepted that they are not.
    pub needs_no_subscription: bool,
    /// The TTL or the backlog age quota.
    pub age_limit: Option<Duration>,
    /// Whether the run was finished, so that a subscription which had consumed everything can lose nothing more.
    pub was_finished: bool,
}

impl CursorSnapshot {
    /// Takes over from the previous snapshot where the run began, and the subscriptions that have gone since.
    pub fn following(mut self, previous: &CursorSnapshot) -> CursorSnapshot {
        for (index, now) in self.partitions.iter_mut().enumerate() {
            let then = previous.partitions.get(index).and_then(Option::as_ref);
            let Some(now) = now else { continue };
            now.before_run = then.map_or(Position::EARLIEST, |then| then.before_run);
            for (name, cursor) in then.into_iter().flat_map(|then| &then.cursors) {
                now.cursors.entry(name.clone()).or_insert(CursorState { is_deleted: true, ..cursor.clone() });
            }
        }
        self
    }

    /// Whether every partition had this subscription.
    pub fn has_subscription(&self, name: &str) -> bool {
        self.partitions.iter().all(|state| {
            state.as_ref().and_then(|state| state.cursors.get(name)).is_some_and(|cursor| !cursor.is_deleted)
        })
    }

    pub fn has_backlog(&self) -> bool {
        self.partitions.iter().flatten().flat_map(|state| state.cursors.values()).any(|cursor| cursor.backlog > 0)
    }

    /// Whether no broker has loaded a partition anew since the earlier snapshot, and none of them is replicated.
    pub fn counts_on_from(&self, then: &CursorSnapshot) -> bool {
        let runs_on = |pair| matches!(pair, (Some(now), Some(then)) if PartitionState::counters_since(now, then) == Counters::RanOn && !now.is_replicated);
        self.partitions.len() == then.partitions.len()
            && self.partitions.iter().map(Option::as_ref).zip(then.partitions.iter().map(Option::as_ref)).all(runs_on)
    }
}

impl Judge<'_> {
    pub fn loss_between(&self, then: &CursorSnapshot, now: &CursorSnapshot) -> Option<Loss> {
        for ((partition, before), after) in self.partitions.iter().zip(&then.partitions).zip(&now.partitions) {
            let Some(before) = before else { continue };
            let is_watched = |name: &str| self.subscription.is_none_or(|wanted| wanted == name);
            let mut at_risk = (before.cursors.iter())
                .filter(|(name, cursor)| is_watched(name) && !(self.was_finished && cursor.backlog == 0))
                .peekable();
            if self.was_finished && at_risk.peek().is_none() {
                continue;
            }
            let is_same = |after: &&PartitionState| before.created.zip(after.created).is_none_or(|(a, b)| a == b);
            let Some(after) = after.as_ref().filter(is_same) else {
                let description = format!("{partition} was deleted, and its unread messages with it");
                return Some(Loss { subscription: None, description, is_deletion: after.is_none() });
            };
            for (name, _) in at_risk {
                let is_deletion = !after.cursors.contains_key(name);
                let what = match is_deletion {
                    true => {
                        (!self.needs_no_subscription).then(|| "was deleted, and its unread messages with it".into())
                    }
                    false => self.dropped(name, before, after, then, now.taken),
                };
                if let Some(what) = what {
                    let description = format!("the subscription {name} of {partition} {what}");
                    return Some(Loss { subscription: Some(name.clone()), description, is_deletion });
                }
            }
        }
        None
    }

    /// How a subscription that exists in both snapshots lost messages, if it did.
    fn dropped(
        &self,
        name: &str,
        before: &PartitionState,
        after: &PartitionState,
        snapshot: &CursorSnapshot,
        time: i64,
    ) -> Option<String> {
        const SKIPPED: &str = "passed over messages that no consumer got: its backlog was cleared, expired or evicted, \
                               or it was deleted and created again";
        let (then, now, counters) = (&before.cursors[name], &after.cursors[name], after.counters_since(before));
        if now.mark_delete <= before.before_run {
            return None;
        }
        let has_expired = match counters {
            Counters::RanOn => now.expired > then.expired,
            Counters::Restarted => now.expired > 0,
            Counters::Unknown => now.expired > 0 && now.expired != then.expired,
        };
        if has_expired {
            return Some("lost unread messages that expired".into());
        }
        // A cursor also moves from the end of one ledger to the start of the next, which passes no entry.
        let has_passed_entries = now.mark_delete > then.mark_delete
            && (now.mark_delete.entry >= 0 || (then.backlog > 0 && now.mark_delete >= before.last_entry));
        if after.is_replicated {
            return None;
        }
        if counters == Counters::RanOn {
            let explained = now.max_delivered.saturating_sub(then.min_delivered) + then.with_consumers;
            let is_another = now.max_delivered < then.min_delivered && has_passed_entries;
            return (is_another || now.passed - then.passed > explained as i64).then(|| SKIPPED.into());
        }
        if !has_passed_entries {
            return None;
        }
        let is_new_count = counters == Counters::Restarted || now.max_delivered != then.min_delivered;
        // What consumers got before an unload is not counted any more, so those that we saw then get the benefit of the
        // doubt. Any others must have been given enough messages since.
        let delivered = if is_new_count { now.max_delivered } else { 0 };
        if !then.has_consumers && delivered < then.backlog.saturating_sub(now.backlog).max(1) {
            return Some(SKIPPED.into());
        }
        // The count of expired messages is gone. That matters if one was unread for as long as the limit allows.
        let could_be_unread = then.backlog > 0 || !snapshot.is_last;
        let unread_for = Duration::from_millis((time - then.oldest_unread.unwrap_or(snapshot.taken)).max(0) as u64);
        let limit =
            self.age_limit.filter(|limit| counters == Counters::Restarted && could_be_unread && unread_for > *limit)?;
        Some(format!(
            "may have lost messages to its age limit of {}, and the broker's count of them was reset by an unload",
            human_duration(limit)
        ))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A partition with one subscription, whose first 100 entries lie in ledger 1.
    #[derive(Clone, Copy, Default)]
    struct Scene {
        seconds: i64,
        passed: i64,
        delivered: u64,
        expired: u64,
        consumers: usize,
        is_reloaded: bool,
    }

    fn snapshot(scene: Scene) -> CursorSnapshot {
        let subscription = json!({
            "durable": true, "msgBacklog": 5000 - scene.passed, "msgOutCounter": scene.delivered,
            "totalMsgExpired": scene.expired, "consumers": vec![json!({}); scene.consumers],
        });
        let stats = serde_json::from_value(json!({"subscriptions": {"s": subscription}})).unwrap();
        let (added, ledgers) = match scene.is_reloaded {
            true => (0, json!([{"ledgerId": 1, "entries": 5000}, {"ledgerId": 2, "entries": 0}])),
            false => (5000, json!([{"ledgerId": 1, "entries": 0}])),
        };
        let cursor = json!({
            "markDeletePosition": format!("1:{}", scene.passed - 1), "messagesConsumedCounter": scene.passed + added - 5000,
            "numberOfEntriesSinceFirstNotAckedMessage": 1,
        });
        let internal = json!({
            "state": "LedgerOpened", "entriesAddedCounter": added, "currentLedgerEntries": added, "numberOfEntries": 5000,
            "lastConfirmedEntry": "1:4999", "ledgers": ledgers, "cursors": {"s": cursor},
        });
        let mut state = PartitionState::new(&stats, &serde_json::from_value(internal).unwrap(), &stats).unwrap();
        state.before_run = Position { ledger: 1, entry: 9 };
        CursorSnapshot {
            topic: String::new(),
            taken: scene.seconds * 1000,
            is_last: false,
            partitions: vec![Some(state)],
            deliveries_due: BTreeMap::new(),
        }
    }

    fn is_loss(then: Scene, now: Scene) -> bool {
        let (partitions, age_limit) = (&[TopicName::parse("t").unwrap()], Some(Duration::from_secs(60)));
        let judge =
            Judge { partitions, subscription: None, needs_no_subscription: false, age_limit, was_finished: false };
        judge.loss_between(&snapshot(then), &snapshot(now)).is_some()
    }

    #[test]
    fn a_cursor_may_pass_only_what_was_delivered() {
        let (idle, read) = (Scene::default(), Scene { consumers: 1, ..Scene::default() });
        assert!(!is_loss(idle, idle));
        assert!(!is_loss(idle, Scene { passed: 500, delivered: 500, ..idle }), "a consumer came and went");
        assert!(!is_loss(idle, Scene { passed: 10, expired: 10, ..idle }), "those entries are older than the run");
        assert!(is_loss(idle, Scene { passed: 11, ..idle }));
        assert!(is_loss(read, Scene { passed: 4000, delivered: 500, ..read }));
        assert!(is_loss(read, Scene { passed: 50, delivered: 50, expired: 1, ..read }));
        assert!(
            is_loss(Scene { delivered: 900, ..read }, Scene { passed: 50, delivered: 5, ..read }),
            "it was created again"
        );
    }

    #[test]
    fn an_unload_hides_no_loss_and_feigns_none() {
        let (idle, read) = (Scene::default(), Scene { consumers: 1, delivered: 900, expired: 7, ..Scene::default() });
        let reloaded = Scene { is_reloaded: true, ..idle };
        assert!(!is_loss(idle, Scene { seconds: 999, ..reloaded }), "the cursor has not moved");
        assert!(!is_loss(read, Scene { passed: 4000, consumers: 1, seconds: 59, ..reloaded }));
        assert!(is_loss(read, Scene { passed: 4000, consumers: 1, seconds: 61, ..reloaded }));
        assert!(is_loss(read, Scene { passed: 4000, consumers: 1, expired: 2, ..reloaded }));
        assert!(is_loss(idle, Scene { passed: 4000, ..reloaded }));
        assert!(is_loss(idle, Scene { passed: 4000, consumers: 1, delivered: 1000, ..reloaded }));
        assert!(!is_loss(idle, Scene { passed: 4000, consumers: 1, delivered: 4000, ..reloaded }));
    }
}
