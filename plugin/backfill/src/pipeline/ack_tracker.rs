//! Accounts for every row from before it is read until it is acknowledged. Its `pending` list is what the journal saves.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering;

use super::buffer::BINS;
use super::state::{Input, Pending};
use crate::delivery::Unacknowledged;
use crate::format::route::KeySharedHashMode;
use crate::token_range::RangeId as Id;

/// An input whose keys went into the window at one point of its sweep.
struct Held {
    /// What it was read as part of.
    origin: Id,
    pending: Pending,
    sweep: u64,
    slots: KeySharedHashMode,
}

pub struct AckTracker {
    /// Not yet read, or being read from the front.
    unread: BTreeMap<Id, Pending>,
    next_id: Id,
    held: VecDeque<Held>,
    /// The flushes on their way, each with the sweep that it ends at.
    flushes: VecDeque<(u64, Unacknowledged)>,
    /// Every bin that was swept before this point is acknowledged.
    acknowledged: u64,
}

impl AckTracker {
    pub fn new(pending: Vec<Pending>) -> AckTracker {
        let next_id = pending.len() as Id;
        AckTracker {
            unread: (0..).zip(pending).collect(),
            next_id,
            held: VecDeque::new(),
            flushes: VecDeque::new(),
            acknowledged: 0,
        }
    }

    pub fn unread(&self) -> &BTreeMap<Id, Pending> {
        &self.unread
    }

    /// Replaces what is left to read of an input.
    pub fn advance(&mut self, id: Id, rest: Option<Input>) {
        match rest {
            Some(rest) => self.unread.get_mut(&id).expect("it is being read").input = rest,
            None => drop(self.unread.remove(&id)),
        }
    }

    pub fn split(&mut self, id: Id, first: Input, second: Input) -> Id {
        self.unread.insert(self.next_id, Pending { input: second, ..self.unread[&id] });
        self.advance(id, Some(first));
        self.next_id += 1;
        self.next_id - 1
    }

    /// Notes that the keys of `input`, a part of `origin`, are in the window. Call it before advancing `origin`.
    pub fn hold(&mut self, origin: Id, input: Input, sweep: u64, slots: KeySharedHashMode) {
        let sent = self.unread[&origin].sent;
        let peers = self.held.iter_mut().rev().take_while(|held| held.sweep == sweep && held.slots == slots);
        for held in peers.filter(|held| held.pending.sent == sent) {
            match (&mut held.pending.input, &input) {
                (Input::Scan(range), Input::Scan(later)) if held.origin == origin => {
                    return range.extend_to(later.clone());
                }
                (Input::Rows(file, rows), Input::Rows(same, later)) if file == same && rows.end == later.start => {
                    return rows.end = later.end;
                }
                _ => {}
            }
        }
        self.held.push_back(Held { origin, pending: Pending { input, sent, counted: true }, sweep, slots });
    }

    /// Notes a flush that ends at `sweep`, and returns the count that its acknowledgements bring down.
    pub fn flushing(&mut self, sweep: u64, keys: u64) -> Unacknowledged {
        self.settle();
        let unacknowledged = Unacknowledged::new(keys.into());
        self.flushes.push_back((sweep, unacknowledged.clone()));
        unacknowledged
    }

    /// All that a later run would have to do.
    pub fn pending(&mut self) -> Vec<Pending> {
        self.settle();
        let with_progress = |held: &Held| {
            let mut pending = held.pending.clone();
            (held.sweep..self.acknowledged).for_each(|sweep| pending.sent.insert(held.slots, sweep as usize % BINS));
            pending
        };
        self.held.iter().map(with_progress).chain(self.unread.values().cloned()).collect()
    }

    fn settle(&mut self) {
        while let Some((sweep, _)) = self.flushes.front().filter(|(_, left)| left.load(Ordering::Relaxed) == 0) {
            self.acknowledged = *sweep;
            self.flushes.pop_front();
        }
        while self.held.front().is_some_and(|held| held.sweep + BINS as u64 <= self.acknowledged) {
            self.held.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use cql::Scalar;
    use proptest::prelude::*;

    use super::*;
    use crate::format::tests::{one_key, seeded};
    use crate::format::{Encoder, Event};
    use crate::pipeline::buffer::BatchBuffer;
    use crate::table::Table;

    const ROWS: u64 = 3000;

    #[derive(Clone, Debug)]
    enum Step {
        Read(usize, u64),
        Flush(usize),
        Acknowledge(usize),
        ChangeSlots,
        Crash,
    }

    struct Model {
        ledger: AckTracker,
        window: BatchBuffer,
        on_the_way: Vec<(Vec<Vec<u8>>, Unacknowledged)>,
        arrived: BTreeSet<Vec<u8>>,
    }

    impl Model {
        fn step(&mut self, step: &Step) {
            match *step {
                Step::Read(pick, count) => {
                    let Some((&id, pending)) = self.ledger.unread().iter().cycle().nth(pick) else { return };
                    let Input::Rows(file, rows) = pending.input.clone() else { unreachable!() };
                    let (table, end, mut events) =
                        (Table::sample(&[Scalar::BigInt], 1), rows.end.min(rows.start + count), Vec::new());
                    for row in rows.start..end {
                        let (keys, mut event) = (one_key([Some(&row.to_be_bytes()[..])]), Vec::new());
                        if !pending.sent.contains(Encoder::new(&table).append(keys.get(0), &mut event).unwrap()) {
                            events.extend(event);
                        }
                    }
                    if !events.is_empty() {
                        self.ledger.hold(id, Input::Rows(file, rows.start..end), self.window.sweep, self.window.slots);
                    }
                    self.window.add(&events);
                    self.ledger.advance(id, (end < rows.end).then_some(Input::Rows(file, end..rows.end)));
                }
                Step::Flush(count) => {
                    for _ in 0..count {
                        let flush = self.window.flush();
                        let keys = flush.events(None).into_iter().map(Event::key).map(Vec::from).collect();
                        self.on_the_way.push((keys, self.ledger.flushing(flush.sweep, flush.keys)));
                    }
                }
                // Partitions answer out of order, so one flush is left behind.
                Step::Acknowledge(left_out) => {
                    let kept = (left_out < self.on_the_way.len()).then(|| self.on_the_way.remove(left_out));
                    for (keys, unacknowledged) in std::mem::replace(&mut self.on_the_way, kept.into_iter().collect()) {
                        self.arrived.extend(keys);
                        unacknowledged.store(0, Ordering::Relaxed);
                    }
                }
                Step::ChangeSlots if self.window.slots == KeySharedHashMode::AutoSplit => {
                    self.window.slots = KeySharedHashMode::ConsistentHashing
                }
                Step::ChangeSlots => self.window.slots = KeySharedHashMode::AutoSplit,
                Step::Crash => {
                    (self.ledger, self.window) =
                        (AckTracker::new(self.ledger.pending()), BatchBuffer::new(self.window.slots));
                    self.on_the_way.clear();
                }
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 100, ..seeded() })]

        #[test]
        fn no_order_of_reads_flushes_and_crashes_loses_a_key(steps in prop::collection::vec(prop_oneof![
            4 => (0..9usize, 1..400u64).prop_map(|(pick, count)| Step::Read(pick, count)),
            4 => (1..90usize).prop_map(Step::Flush),
            4 => (0..200usize).prop_map(Step::Acknowledge),
            1 => Just(Step::ChangeSlots),
            2 => Just(Step::Crash),
        ], 0..60)) {
            let ledger = AckTracker::new([0..1000, 1000..ROWS].map(|rows| Pending::unread(Input::Rows(0, rows))).into());
            let mut model = Model { ledger, window: BatchBuffer::new(KeySharedHashMode::default()), on_the_way: Vec::new(), arrived: BTreeSet::new() };
            steps.iter().for_each(|step| model.step(step));
            while !model.ledger.unread().is_empty() {
                model.step(&Step::Read(0, ROWS));
            }
            while model.window.bytes > 0 {
                model.step(&Step::Flush(1));
            }
            model.step(&Step::Acknowledge(usize::MAX));
            prop_assert_eq!((model.ledger.pending(), model.arrived.len() as u64), (vec![], ROWS));
        }
    }
}
