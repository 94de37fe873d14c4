//! The keys that live events have named lately.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use uuid::Uuid;

/// A change counts for every read that begins within this time after its event. A write at consistency ONE can be
/// announced before a quorum read sees it. Each replica announces it again on receiving it, but the connector ignores
/// those events for as long as it caches the write's digest, which is a minute.
pub const VISIBILITY_MARGIN: Duration = Duration::from_secs(60);
/// What a key takes in a hash table that has just grown.
const BYTES_PER_KEY: usize = 40;
const MIN_KEYS: usize = 100_000;

/// What the live events say of one row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Unchanged,
    /// The row may have changed. The node, if one is known, has the change for certain.
    Changed(Option<Uuid>),
}

/// Keys are held as hashes, so a collision can only cause a needless event. When the newer of two generations is full,
/// the older one is forgotten.
pub struct ChangeSet {
    /// Each hash has the index in `nodes` of the node that last announced it.
    newer: HashMap<u64, u32>,
    older: HashMap<u64, u32>,
    max_keys_per_generation: usize,
    nodes: Vec<Option<Uuid>>,
    older_ended: Option<Instant>,
    /// Events that came before this time may be missing from the set.
    forgotten_through: Option<Instant>,
}

impl ChangeSet {
    /// The set takes at most half of `memory`.
    pub fn new(memory: usize) -> ChangeSet {
        ChangeSet {
            newer: HashMap::new(),
            older: HashMap::new(),
            max_keys_per_generation: (memory / 4 / BYTES_PER_KEY).max(MIN_KEYS),
            nodes: Vec::new(),
            older_ended: None,
            forgotten_through: None,
        }
    }

    pub fn insert(&mut self, key_hash: u64, node: Option<Uuid>, now: Instant) {
        let index = self.nodes.iter().position(|known| *known == node).unwrap_or_else(|| {
            self.nodes.push(node);
            self.nodes.len() - 1
        });
        if self.newer.len() >= self.max_keys_per_generation {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
            self.forgotten_through = self.older_ended.replace(now);
        }
        self.newer.insert(key_hash, index as u32);
    }

    pub fn is_empty(&self) -> bool {
        self.newer.is_empty() && self.older.is_empty()
    }

    pub fn bytes(&self) -> usize {
        (self.newer.len() + self.older.len()) * BYTES_PER_KEY
    }

    /// The set can vouch only for rows whose reading began at this time or later.
    pub fn vouches_from(&self) -> Option<Instant> {
        self.forgotten_through.map(|time| time + VISIBILITY_MARGIN)
    }

    /// `key_hashes` are those of the row's own key and of its partition's, since an event for a partition changes or
    /// deletes all its rows.
    pub fn verdict(&self, key_hashes: [u64; 2], read_at: Instant) -> Verdict {
        let find = |hash| self.newer.get(&hash).or_else(|| self.older.get(&hash));
        match key_hashes.into_iter().find_map(find) {
            Some(node) => Verdict::Changed(self.nodes[*node as usize]),
            None if self.vouches_from().is_some_and(|time| read_at < time) => Verdict::Changed(None),
            None => Verdict::Unchanged,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forgotten_change_makes_every_row_that_it_could_concern_suspect() {
        let (mut changes, start, node) = (ChangeSet::new(0), Instant::now(), Some(Uuid::from_u128(7)));
        let at = |seconds| start + Duration::from_secs(seconds);
        (0..2 * MIN_KEYS as u64).for_each(|key| changes.insert(key, node, at(10)));
        assert_eq!(changes.verdict([u64::MAX, 0], start), Verdict::Changed(node));
        assert_eq!(changes.verdict([u64::MAX; 2], start), Verdict::Unchanged);

        changes.insert(1 << 40, None, at(500));
        assert_eq!(changes.verdict([0, 0], at(69)), Verdict::Changed(None));
        assert_eq!(changes.verdict([0, 0], at(70)), Verdict::Unchanged);
        assert_eq!(changes.verdict([MIN_KEYS as u64, 0], at(70)), Verdict::Changed(node));
    }
}
