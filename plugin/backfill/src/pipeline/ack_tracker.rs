//! Accounts for every row from before it is read until it is acknowledged. The journal saves its `pending` list.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering;

use crate::journal::{BUCKETS, Input, Pending};
use crate::pulsar::hashing::KeySharedHashMode;
use crate::pulsar::producer::Unacknowledged;
use crate::token_range::RangeId;

/// An input whose messages all entered the buffer at one flush position. They have all left it one round later.
struct Buffered {
    /// The unread input that this one was read as a part of.
    origin: RangeId,
    pending: Pending,
    position: u64,
    hash_mode: KeySharedHashMode,
}

struct InFlight {
    end_position: u64,
    unacknowledged: Unacknowledged,
}

pub struct AckTracker {
    /// The inputs that are not read yet, or are being read from the front.
    unread: BTreeMap<RangeId, Pending>,
    next_id: RangeId,
    buffered: VecDeque<Buffered>,
    in_flight: VecDeque<InFlight>,
    /// Every bucket that was flushed before this position is acknowledged.
    acknowledged_position: u64,
}

impl AckTracker {
    pub fn new(pending: Vec<Pending>) -> AckTracker {
        AckTracker {
            next_id: pending.len() as RangeId,
            unread: (0..).zip(pending).collect(),
            buffered: VecDeque::new(),
            in_flight: VecDeque::new(),
            acknowledged_position: 0,
        }
    }

    pub fn unread(&self) -> &BTreeMap<RangeId, Pending> {
        &self.unread
    }

    /// Replaces what is left to read of an input.
    pub fn advance(&mut self, id: RangeId, rest: Option<Input>) {
        match rest {
            Some(rest) => self.unread.get_mut(&id).expect("the input is being read").input = rest,
            None => drop(self.unread.remove(&id)),
        }
    }

    pub fn split(&mut self, id: RangeId, first: Input, second: Input) -> RangeId {
        self.unread.insert(self.next_id, Pending { input: second, ..self.unread[&id] });
        self.advance(id, Some(first));
        self.next_id += 1;
        self.next_id - 1
    }

    /// Notes that the messages of `input`, a part of `origin`, are in the buffer. Call it before advancing `origin`.
    pub fn buffered(&mut self, origin: RangeId, input: Input, position: u64, hash_mode: KeySharedHashMode) {
        let acknowledged = self.unread[&origin].acknowledged;
        // Neighbouring inputs that will end together are merged, which keeps the journal small.
        let peers =
            self.buffered.iter_mut().rev().take_while(|peer| (peer.position, peer.hash_mode) == (position, hash_mode));
        for peer in peers.filter(|peer| peer.pending.acknowledged == acknowledged) {
            match (&mut peer.pending.input, &input) {
                (Input::Scan(range), Input::Scan(later)) if peer.origin == origin => {
                    return range.extend_to(later.clone());
                }
                (Input::Rows(file, rows), Input::Rows(same, later)) if file == same && rows.end == later.start => {
                    return rows.end = later.end;
                }
                _ => {}
            }
        }
        let pending = Pending { input, acknowledged, is_counted: true };
        self.buffered.push_back(Buffered { origin, pending, position, hash_mode });
    }

    /// Notes a flush, and returns the count that its acknowledgements bring down.
    pub fn flushed(&mut self, end_position: u64, message_count: u64) -> Unacknowledged {
        self.forget_acknowledged();
        let unacknowledged = Unacknowledged::new(message_count.into());
        self.in_flight.push_back(InFlight { end_position, unacknowledged: unacknowledged.clone() });
        unacknowledged
    }

    /// All that a later run would have to do.
    pub fn pending(&mut self) -> Vec<Pending> {
        self.forget_acknowledged();
        let with_progress = |buffered: &Buffered| {
            let mut pending = buffered.pending.clone();
            for position in buffered.position..self.acknowledged_position {
                pending.acknowledged.insert(buffered.hash_mode, position as usize % BUCKETS);
            }
            pending
        };
        self.buffered.iter().map(with_progress).chain(self.unread.values().cloned()).collect()
    }

    fn forget_acknowledged(&mut self) {
        while let Some(flush) = self.in_flight.front().filter(|flush| flush.unacknowledged.load(Ordering::Relaxed) == 0)
        {
            self.acknowledged_position = flush.end_position;
            self.in_flight.pop_front();
        }
        while self.buffered.front().is_some_and(|first| first.position + BUCKETS as u64 <= self.acknowledged_position) {
            self.buffered.pop_front();
        }
    }
}
