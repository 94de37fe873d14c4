//! Holds events in memory until they can be sent in batches.
//!
//! Events are kept in bins by their slot, and the sender sweeps the bins round and round, emptying each in turn. So a
//! batch draws on all that arrived during a whole round, which is twice what the memory holds at any moment.

use std::time::{Duration, Instant};

use crate::format::Event;
use crate::format::route::KeySharedHashMode;

pub const BINS: usize = 256;
const BLOCK_BYTES: usize = 16 << 10;
/// A flush takes several bins to reach this many keys, while that is a small share of all keys so far.
const FLUSH_KEYS: u64 = 16_384;
/// Below this many keys a second, one key an entry keeps up, and holding keys back gains nothing.
const SLOW_KEYS_PER_SECOND: f64 = 50_000.0;
const SLOW_HOLD: Duration = Duration::from_secs(1);

/// Each bin's slots are spread over the whole range, so that every flush feeds all consumers.
pub fn bin_of(slots: KeySharedHashMode, event: Event<'_>) -> usize {
    usize::from(slots.of(event)) % BINS
}

#[derive(Default)]
struct Bin {
    blocks: Vec<Vec<u8>>,
    keys: u64,
    since: Option<Instant>,
}

pub struct BatchBuffer {
    bins: Vec<Bin>,
    /// Emptied blocks. Reusing them keeps the allocator from growing a heap for each thread.
    spare: Vec<Vec<u8>>,
    pub slots: KeySharedHashMode,
    /// How many bins have been swept. The next is `sweep % BINS`.
    pub sweep: u64,
    pub bytes: usize,
    keys: u64,
    keys_so_far: u64,
}

/// The contents of consecutive bins.
pub struct Flush {
    pub blocks: Vec<Vec<u8>>,
    pub keys: u64,
    /// The window's `sweep` after it.
    pub sweep: u64,
}

impl BatchBuffer {
    pub fn new(slots: KeySharedHashMode) -> BatchBuffer {
        let bins = (0..BINS).map(|_| Bin::default()).collect();
        BatchBuffer { bins, spare: Vec::new(), slots, sweep: 0, bytes: 0, keys: 0, keys_so_far: 0 }
    }

    pub fn add(&mut self, events: &[u8]) {
        let now = Instant::now();
        for event in Event::all(events) {
            let (bin, bytes) = (&mut self.bins[bin_of(self.slots, event)], event.bytes());
            if bin.blocks.last().is_none_or(|block| block.capacity() - block.len() < bytes.len()) {
                let mut block = self.spare.pop().unwrap_or_default();
                block.reserve_exact(bytes.len().max(BLOCK_BYTES));
                self.bytes += block.capacity();
                bin.blocks.push(block);
                bin.since.get_or_insert(now);
            }
            bin.blocks.last_mut().expect("a block has room").extend_from_slice(bytes);
            bin.keys += 1;
            self.keys += 1;
            self.keys_so_far += 1;
        }
    }

    /// When the next bin should go, if its keys may wait up to `hold`. `None` if the window is empty.
    pub fn due(&self, hold: Duration) -> Option<Instant> {
        let since = (self.sweep..).take(BINS).find_map(|sweep| self.bins[sweep as usize % BINS].since)?;
        // It is due as soon as its keys are seen to come slowly.
        let slow_after = Duration::from_secs_f64(self.keys as f64 / SLOW_KEYS_PER_SECOND);
        Some(since + hold.min(slow_after.max(SLOW_HOLD)))
    }

    pub fn flush(&mut self) -> Flush {
        let enough = FLUSH_KEYS.min(self.keys_so_far / BINS as u64).max(1);
        let (mut blocks, mut keys) = (Vec::new(), 0);
        // Empty bins are swept along, a whole round of them at most, so that the last keys count as done.
        for _ in 0..2 * BINS {
            let bin = &mut self.bins[self.sweep as usize % BINS];
            if keys >= enough && bin.keys > 0 {
                break;
            }
            let bin = std::mem::take(bin);
            blocks.extend(bin.blocks);
            keys += bin.keys;
            self.sweep += 1;
        }
        self.keys -= keys;
        self.bytes -= blocks.iter().map(Vec::capacity).sum::<usize>();
        Flush { blocks, keys, sweep: self.sweep }
    }

    pub fn recycle(&mut self, flush: Flush) {
        for mut block in flush.blocks.into_iter().filter(|block| block.capacity() == BLOCK_BYTES) {
            block.clear();
            self.spare.push(block);
        }
    }
}

impl Flush {
    /// With `slots`, the events of each slot are together, and the slots are in a scattered order.
    pub fn events(&self, slots: Option<KeySharedHashMode>) -> Vec<Event<'_>> {
        let all = || self.blocks.iter().flat_map(|block| Event::all(block));
        let Some(slots) = slots else { return all().collect() };
        // A counting sort by what tells a bin's slots apart. It is stable, so the bins, which came in turn, stay apart.
        let rank = |event| usize::from(((usize::from(slots.of(event)) / BINS) as u8).reverse_bits());
        let mut places = [0; BINS];
        all().for_each(|event| places[rank(event)] += 1);
        places.iter_mut().fold(0, |start, place| start + std::mem::replace(place, start));
        let mut sorted = Vec::from_iter(all().take(1).flat_map(|first| std::iter::repeat_n(first, self.keys as usize)));
        for event in all() {
            let place = &mut places[rank(event)];
            sorted[*place] = event;
            *place += 1;
        }
        sorted
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Encoder;
    use crate::format::tests::one_key;
    use crate::table::Table;

    #[test]
    fn a_round_gives_each_key_once_and_each_slot_in_one_piece() {
        let (table, slots, mut events) =
            (Table::sample(&[cql::Scalar::Int], 1), KeySharedHashMode::default(), Vec::new());
        for id in 0..100_000i32 {
            Encoder::new(&table).append(one_key([Some(&id.to_be_bytes()[..])]).get(0), &mut events).unwrap();
        }
        let (mut window, mut keys, mut pieces) =
            (BatchBuffer::new(slots), std::collections::BTreeSet::new(), Vec::new());
        window.add(&events);
        while window.due(Duration::ZERO).is_some() {
            let flush = window.flush();
            let events = flush.events(Some(slots));
            assert!(events.iter().all(|event| keys.insert(event.key().to_vec())));
            pieces.extend(events.chunk_by(|a, b| slots.of(*a) == slots.of(*b)).map(|piece| slots.of(piece[0])));
        }
        assert_eq!((keys.len(), pieces.len()), (100_000, std::collections::BTreeSet::from_iter(&pieces).len()));
    }
}
