//! Holds messages in memory until they can be sent in batches.
//!
//! Messages wait in buckets by their slot. Flushes empty the buckets in turn, round after round, while pages keep
//! arriving. So a batch draws on all that arrived during a whole round, which is twice what the memory holds at once.
//! Where that still leaves batches small, a full buffer compresses its messages to make room for more.

use std::time::{Duration, Instant};

use super::bucket::{Bucket, Packer, SpareBlocks};
use crate::journal::{BUCKETS, bucket_of};
use crate::pulsar::Message;
use crate::pulsar::hashing::KeySharedHashMode;

/// A flush takes several buckets to reach this many messages, as long as that is a small share of all so far.
const FLUSH_MESSAGES: u64 = 16_384;
/// It takes no further bucket once it has this many bytes.
const FLUSH_BYTES: usize = 4 << 20;
/// Below this rate a broker keeps up with one message an entry, and holding messages back gains nothing.
const SLOW_MESSAGES_PER_SECOND: f64 = 50_000.0;
const SLOW_HOLD: Duration = Duration::from_secs(1);
/// With smaller batches than this, compressing costs us less than the broker saves on fewer entries.
const SMALL_BATCH: u64 = 10;
const SLOTS: u64 = 1 << 16;

/// How the buffer gathers messages.
#[derive(Clone, Copy, Default)]
pub struct BatchPolicy {
    /// With a mode, the messages of each slot leave the buffer together.
    pub hash_mode: Option<KeySharedHashMode>,
    /// How long a message may wait for others.
    pub hold: Duration,
    pub max_bytes: usize,
    /// How many partitions the messages in the buffer are for. Each has batches of its own.
    pub partition_count: u32,
}

pub struct BatchBuffer {
    buckets: Vec<Bucket>,
    spare_blocks: SpareBlocks,
    packer: Packer,
    /// The next bucket to be packed.
    pack_position: usize,
    /// After messages that hardly shrank, none is packed until `flush_position` has come this far.
    packs_from: u64,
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
    buckets: Vec<Bucket>,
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
            spare_blocks: SpareBlocks::default(),
            packer: Packer::new(),
            pack_position: 0,
            packs_from: 0,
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
            let bucket = &mut self.buckets[bucket_of(self.hash_mode, message)];
            self.bytes -= bucket.bytes();
            bucket.add(message, now, &mut self.spare_blocks);
            self.bytes += bucket.bytes();
            self.message_count += 1;
            self.messages_so_far += 1;
        }
        self.make_room();
    }

    /// Packs buckets in turn for as long as the buffer is full and that is worth its cost.
    fn make_room(&mut self) {
        let batches_per_round = SLOTS * u64::from(self.policy.partition_count.max(1));
        let has_small_batches =
            self.policy.hash_mode.is_some() && 2 * self.message_count < SMALL_BATCH * batches_per_round;
        for _ in 0..BUCKETS {
            if !has_small_batches || !self.is_full() || self.flush_position < self.packs_from {
                return;
            }
            let bucket = &mut self.buckets[self.pack_position];
            self.pack_position = (self.pack_position + 1) % BUCKETS;
            self.bytes -= bucket.bytes();
            let has_shrunk = bucket.pack(&mut self.packer, &mut self.spare_blocks);
            self.bytes += bucket.bytes();
            if !has_shrunk {
                self.packs_from = self.flush_position + BUCKETS as u64;
            }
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
        let (mut buckets, mut message_count, mut bytes) = (Vec::new(), 0, 0);
        // A flush also passes the empty buckets that follow, at most a whole round, so that the last inputs end.
        for _ in 0..2 * BUCKETS {
            let bucket = &mut self.buckets[self.flush_position as usize % BUCKETS];
            if (message_count >= enough || bytes >= FLUSH_BYTES) && bucket.message_count > 0 {
                break;
            }
            let bucket = std::mem::take(bucket);
            self.bytes -= bucket.bytes();
            bytes += bucket.unpacked_bytes();
            message_count += bucket.message_count;
            buckets.extend((bucket.message_count > 0).then_some(bucket));
            self.flush_position += 1;
        }
        self.message_count -= message_count;
        Flush { buckets, message_count, bytes, hash_mode: self.policy.hash_mode, end_position: self.flush_position }
    }

    pub fn recycle(&mut self, flush: Flush) {
        for block in flush.buckets.into_iter().flat_map(Bucket::into_blocks) {
            // Spare blocks beyond the limit would lie idle while large messages take the same memory again.
            if self.bytes + self.spare_blocks.bytes() < self.policy.max_bytes.saturating_add(FLUSH_BYTES) {
                self.spare_blocks.put(block);
            }
        }
    }
}

impl Flush {
    /// This must come before [`Flush::messages`]. It is a step of its own so that no lock is held meanwhile.
    pub(super) fn unpack(&mut self) {
        self.buckets.iter_mut().for_each(Bucket::unpack);
    }

    /// Under a hash mode, the messages of each slot are together, and the slots are in a scattered order.
    pub fn messages(&self) -> Vec<Message<'_>> {
        let all = || self.buckets.iter().flat_map(Bucket::messages);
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

    const MAX_BYTES: usize = 12 << 20;

    /// Adds pages of messages for as long as the buffer has room, and returns their number.
    fn fill(buffer: &mut BatchBuffer, mut value: impl FnMut() -> Vec<u8>) -> usize {
        let (mut count, mut page) = (0, Vec::new());
        while !buffer.is_full() {
            page.clear();
            (count..count + 500).for_each(|id: usize| Message::append(&id.to_be_bytes(), 0, &value(), &[], &mut page));
            buffer.add(&page);
            count += 500;
        }
        count
    }

    fn buffer(hash_mode: Option<KeySharedHashMode>) -> BatchBuffer {
        BatchBuffer::new(BatchPolicy { hash_mode, max_bytes: MAX_BYTES, partition_count: 16, hold: Duration::ZERO })
    }

    #[test]
    fn a_round_gives_each_message_once_and_each_slot_in_one_piece() {
        let mode = KeySharedHashMode::default();
        let (mut buffer, mut keys, mut pieces) = (buffer(Some(mode)), BTreeSet::new(), Vec::new());
        // A few messages are larger than a block.
        let mut random = fastrand::Rng::with_seed(1);
        let count = fill(&mut buffer, || vec![7; if random.u16(..2000) == 0 { 40_000 } else { 200 }]);
        while buffer.due().is_some() {
            let (mut flush, slot) = (buffer.flush(), |message: &Message<'_>| mode.slot(message.key_hash()));
            flush.unpack();
            let messages = flush.messages();
            assert!(messages.iter().all(|message| keys.insert(message.key().to_vec())));
            assert!(messages.iter().all(|message| message.value().unwrap().iter().all(|byte| *byte == 7)));
            pieces.extend(messages.chunk_by(|a, b| slot(a) == slot(b)).map(|piece| slot(&piece[0])));
        }
        assert_eq!((keys.len(), pieces.len(), buffer.bytes), (count, BTreeSet::from_iter(&pieces).len(), 0));
    }

    #[test]
    fn slot_batches_make_room_by_compressing_but_only_so_much() {
        let by_slot = Some(KeySharedHashMode::default());
        let plain = fill(&mut buffer(None), || vec![0; 500]);
        let packed = fill(&mut buffer(by_slot), || vec![0; 500]);
        assert!((2 * plain..6 * plain).contains(&packed), "{plain}, {packed}");
        let mut of_noise = buffer(by_slot);
        fill(&mut of_noise, || std::iter::repeat_with(|| fastrand::u8(..)).take(500).collect());
        assert_eq!(of_noise.pack_position, 1, "the first bucket shows that packing is in vain");
    }
}
