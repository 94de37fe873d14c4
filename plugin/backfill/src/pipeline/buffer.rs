//! Holds messages in memory until they can be sent in batches.
//!
//! Messages wait in buckets by their slot. Flushes empty the buckets in turn, round after round, while pages keep
//! arriving. So a batch draws on all that arrived during a whole round, which is twice what the memory holds at once.

use std::time::{Duration, Instant};

use crate::journal::{BUCKETS, bucket_of};
use crate::pulsar::Message;
use crate::pulsar::hashing::KeySharedHashMode;

const BLOCK_BYTES: usize = 16 << 10;
/// A flush takes several buckets to reach this many messages, as long as that is a small share of all so far.
const FLUSH_MESSAGES: u64 = 16_384;
/// It takes no further bucket once it has this many bytes.
const FLUSH_BYTES: usize = 4 << 20;
/// Below this rate a broker keeps up with one message an entry, and holding messages back gains nothing.
const SLOW_MESSAGES_PER_SECOND: f64 = 50_000.0;
const SLOW_HOLD: Duration = Duration::from_secs(1);

/// How the buffer gathers messages.
#[derive(Clone, Copy, Default)]
pub struct BatchPolicy {
    /// With a mode, the messages of each slot leave the buffer together.
    pub hash_mode: Option<KeySharedHashMode>,
    /// How long a message may wait for others.
    pub hold: Duration,
    pub max_bytes: usize,
}

#[derive(Default)]
struct Bucket {
    blocks: Vec<Vec<u8>>,
    message_count: u64,
    oldest_arrival: Option<Instant>,
}

pub struct BatchBuffer {
    buckets: Vec<Bucket>,
    /// Reusing emptied blocks keeps the allocator from growing a heap for each thread.
    spare_blocks: Vec<Vec<u8>>,
    policy: BatchPolicy,
    /// The mode by which messages are put in buckets. It is the last one that a policy named.
    hash_mode: KeySharedHashMode,
    flush_position: u64,
    bytes: usize,
    message_count: u64,
    messages_so_far: u64,
}

/// The contents of consecutive buckets.
pub struct Flush {
    blocks: Vec<Vec<u8>>,
    hash_mode: Option<KeySharedHashMode>,
    pub message_count: u64,
    pub bytes: usize,
    /// The buffer's flush position after this flush.
    pub end_position: u64,
}

impl BatchBuffer {
    pub fn new(policy: BatchPolicy) -> BatchBuffer {
        BatchBuffer {
            buckets: (0..BUCKETS).map(|_| Bucket::default()).collect(),
            spare_blocks: Vec::new(),
            hash_mode: policy.hash_mode.unwrap_or_default(),
            policy,
            flush_position: 0,
            bytes: 0,
            message_count: 0,
            messages_so_far: 0,
        }
    }

    pub fn set_policy(&mut self, policy: BatchPolicy) {
        (self.policy, self.hash_mode) = (policy, policy.hash_mode.unwrap_or(self.hash_mode));
    }

    pub fn hash_mode(&self) -> KeySharedHashMode {
        self.hash_mode
    }

    /// How many buckets have been flushed so far. The next to go is the bucket `flush_position % BUCKETS`.
    pub fn flush_position(&self) -> u64 {
        self.flush_position
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= self.policy.max_bytes
    }

    pub fn add(&mut self, messages: &[u8]) {
        let now = Instant::now();
        for message in Message::all(messages) {
            let (bucket, bytes) = (&mut self.buckets[bucket_of(self.hash_mode, message)], message.bytes());
            if bucket.blocks.last().is_none_or(|block| block.capacity() - block.len() < bytes.len()) {
                // A large message gets a block of its own size, since it would leave much of a common one unused.
                let block = match bytes.len() > BLOCK_BYTES / 4 {
                    true => Vec::with_capacity(bytes.len()),
                    false => self.spare_blocks.pop().unwrap_or_else(|| Vec::with_capacity(BLOCK_BYTES)),
                };
                self.bytes += block.capacity();
                bucket.blocks.push(block);
                bucket.oldest_arrival.get_or_insert(now);
            }
            bucket.blocks.last_mut().expect("a block has room").extend_from_slice(bytes);
            bucket.message_count += 1;
            self.message_count += 1;
            self.messages_so_far += 1;
        }
    }

    /// When the next bucket should go. Returns `None` if the buffer is empty.
    pub fn due(&self) -> Option<Instant> {
        let arrival = |position| self.buckets[position as usize % BUCKETS].oldest_arrival;
        let oldest_arrival = (self.flush_position..).take(BUCKETS).find_map(arrival)?;
        // It is due as soon as messages are seen to come slowly.
        let slow_after = Duration::from_secs_f64(self.message_count as f64 / SLOW_MESSAGES_PER_SECOND);
        Some(oldest_arrival + self.policy.hold.min(slow_after.max(SLOW_HOLD)))
    }

    pub fn flush(&mut self) -> Flush {
        let enough = FLUSH_MESSAGES.min(self.messages_so_far / BUCKETS as u64).max(1);
        let (mut blocks, mut message_count, mut bytes) = (Vec::new(), 0, 0);
        // A flush also passes the empty buckets that follow, at most a whole round, so that the last inputs end.
        for _ in 0..2 * BUCKETS {
            let bucket = &mut self.buckets[self.flush_position as usize % BUCKETS];
            if (message_count >= enough || bytes >= FLUSH_BYTES) && bucket.message_count > 0 {
                break;
            }
            let bucket = std::mem::take(bucket);
            bytes += bucket.blocks.iter().map(Vec::capacity).sum::<usize>();
            blocks.extend(bucket.blocks);
            message_count += bucket.message_count;
            self.flush_position += 1;
        }
        self.message_count -= message_count;
        self.bytes -= bytes;
        Flush { blocks, message_count, bytes, hash_mode: self.policy.hash_mode, end_position: self.flush_position }
    }

    pub fn recycle(&mut self, flush: Flush) {
        for mut block in flush.blocks.into_iter().filter(|block| block.capacity() == BLOCK_BYTES) {
            // Spare blocks beyond the limit would lie idle while large messages take the same memory again.
            if self.bytes + self.spare_blocks.len() * BLOCK_BYTES < self.policy.max_bytes.saturating_add(FLUSH_BYTES) {
                block.clear();
                self.spare_blocks.push(block);
            }
        }
    }
}

impl Flush {
    /// Under a hash mode, the messages of each slot are together, and the slots are in a scattered order.
    pub fn messages(&self) -> Vec<Message<'_>> {
        let all = || self.blocks.iter().flat_map(|block| Message::all(block));
        let (Some(mode), Some(first)) = (self.hash_mode, all().next()) else { return all().collect() };
        // This is a counting sort by the bits that tell a bucket's slots apart. It is stable, so the buckets, which
        // came in turn, stay apart.
        let rank = |message: Message<'_>| {
            usize::from(((usize::from(mode.slot(message.key_hash())) / BUCKETS) as u8).reverse_bits())
        };
        let mut places = [0; BUCKETS];
        all().for_each(|message| places[rank(message)] += 1);
        places.iter_mut().fold(0, |start, place| start + std::mem::replace(place, start));
        let mut sorted = vec![first; self.message_count as usize];
        for message in all() {
            let place = &mut places[rank(message)];
            sorted[*place] = message;
            *place += 1;
        }
        sorted
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_round_gives_each_message_once_and_each_slot_in_one_piece() {
        let (mode, mut messages) = (KeySharedHashMode::default(), Vec::new());
        (0..100_000i32).for_each(|id| Message::append_key(&id.to_be_bytes(), 0, &mut messages));
        let mut buffer = BatchBuffer::new(BatchPolicy { hash_mode: Some(mode), ..BatchPolicy::default() });
        let (mut keys, mut pieces) = (BTreeSet::new(), Vec::new());
        buffer.add(&messages);
        while buffer.due().is_some() {
            let (flush, slot) = (buffer.flush(), |message: &Message<'_>| mode.slot(message.key_hash()));
            let messages = flush.messages();
            assert!(messages.iter().all(|message| keys.insert(message.key().to_vec())));
            pieces.extend(messages.chunk_by(|a, b| slot(a) == slot(b)).map(|piece| slot(&piece[0])));
        }
        assert_eq!((keys.len(), pieces.len()), (100_000, BTreeSet::from_iter(&pieces).len()));
    }
}
