//! The waiting messages of one bucket, in blocks of one size, and compressed where memory is scarce.

use std::time::Instant;

use crate::pulsar::Message;

pub const BLOCK_BYTES: usize = 16 << 10;
/// A block counts as at least this large however well it compresses, which limits what a flush unpacks to.
const MIN_PACKED_BYTES: usize = BLOCK_BYTES / 4;
const ZSTD_LEVEL: i32 = 1;

/// Emptied blocks. Reusing them keeps the allocator from growing a heap for each thread.
#[derive(Default)]
pub struct SpareBlocks(Vec<Vec<u8>>);

impl SpareBlocks {
    fn take(&mut self) -> Vec<u8> {
        self.0.pop().unwrap_or_else(|| Vec::with_capacity(BLOCK_BYTES))
    }

    pub fn put(&mut self, mut block: Vec<u8>) {
        if block.capacity() == BLOCK_BYTES {
            block.clear();
            self.0.push(block);
        }
    }

    pub fn bytes(&self) -> usize {
        self.0.len() * BLOCK_BYTES
    }
}

#[derive(Default)]
pub struct Bucket {
    /// Each of these holds whole messages.
    plain: Vec<Vec<u8>>,
    /// Together these are a series of Zstandard frames, one for each plain block that was packed.
    packed: Vec<Vec<u8>>,
    packed_from_bytes: usize,
    /// The capacity of all blocks.
    capacity: usize,
    pub message_count: u64,
    pub oldest_arrival: Option<Instant>,
}

pub struct Packer {
    compressor: zstd::bulk::Compressor<'static>,
    frame: Vec<u8>,
}

impl Packer {
    pub fn new() -> Packer {
        Packer { compressor: zstd::bulk::Compressor::new(ZSTD_LEVEL).expect("the level exists"), frame: Vec::new() }
    }
}

impl Bucket {
    /// What the bucket counts for against the buffer's limit.
    pub fn bytes(&self) -> usize {
        self.capacity.max(self.packed_from_bytes / (BLOCK_BYTES / MIN_PACKED_BYTES))
    }

    /// What the bucket takes once it is unpacked.
    pub fn unpacked_bytes(&self) -> usize {
        self.capacity + self.packed_from_bytes
    }

    #[inline]
    pub fn add(&mut self, message: Message<'_>, now: Instant, spares: &mut SpareBlocks) {
        let bytes = message.bytes();
        if self.plain.last().is_none_or(|block| block.capacity() - block.len() < bytes.len()) {
            // A large message gets a block of its own size, since it would leave much of a common one unused.
            let block = if bytes.len() > BLOCK_BYTES / 4 { Vec::with_capacity(bytes.len()) } else { spares.take() };
            self.capacity += block.capacity();
            self.plain.push(block);
            self.oldest_arrival.get_or_insert(now);
        }
        self.plain.last_mut().expect("a block has room").extend_from_slice(bytes);
        self.message_count += 1;
    }

    /// Compresses the blocks that take no more messages. Returns false if they hardly shrank.
    pub fn pack(&mut self, Packer { compressor, frame }: &mut Packer, spares: &mut SpareBlocks) -> bool {
        let (mut before, mut after) = (0, 0);
        for block in self.plain.drain(..self.plain.len().saturating_sub(1)) {
            frame.clear();
            frame.reserve(zstd::zstd_safe::compress_bound(block.len()));
            compressor.compress_to_buffer(&block, frame).expect("the frame has room");
            (before, after) = (before + block.len(), after + frame.len());
            self.capacity -= block.capacity();
            spares.put(block);
            let mut rest = &frame[..];
            while !rest.is_empty() {
                if self.packed.last().is_none_or(|last| last.len() == BLOCK_BYTES) {
                    self.packed.push(spares.take());
                    self.capacity += BLOCK_BYTES;
                }
                let last = self.packed.last_mut().expect("a block has room");
                let (fitting, beyond) = rest.split_at(rest.len().min(BLOCK_BYTES - last.len()));
                last.extend_from_slice(fitting);
                rest = beyond;
            }
        }
        self.packed_from_bytes += before;
        after <= before / 4 * 3
    }

    /// Makes all messages readable again.
    pub fn unpack(&mut self) {
        if self.packed_from_bytes > 0 {
            let length = std::mem::take(&mut self.packed_from_bytes);
            let messages = zstd::bulk::decompress(&self.packed.concat(), length).expect("we compressed these frames");
            self.plain.insert(0, messages);
        }
    }

    pub fn messages(&self) -> impl Iterator<Item = Message<'_>> {
        assert_eq!(self.packed_from_bytes, 0, "a bucket is unpacked before it is read");
        self.plain.iter().flat_map(|block| Message::all(block))
    }

    pub fn into_blocks(self) -> impl Iterator<Item = Vec<u8>> {
        self.plain.into_iter().chain(self.packed)
    }
}
