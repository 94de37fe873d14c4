//! stream-lib's `HyperLogLogPlus` in its dense form. Cassandra merges these to size the Bloom filter of a compaction's
//! result, so the hash must be the one that it uses for its own SSTables.

use super::put::Put;

const PRECISION: u32 = 13;
const SPARSE_PRECISION: u8 = 25;
const REGISTERS_PER_WORD: usize = 6;
const REGISTER_BITS: usize = 5;

pub struct Cardinality(Vec<u8>);

impl Default for Cardinality {
    fn default() -> Self {
        Cardinality(vec![0; 1 << PRECISION])
    }
}

impl Cardinality {
    #[inline]
    pub fn add(&mut self, key: &[u8]) {
        let hash = murmur2(key);
        let register = &mut self.0[(hash >> (64 - PRECISION)) as usize];
        *register = ((hash << PRECISION).leading_zeros() as u8 + 1).clamp(*register, (1 << REGISTER_BITS) - 1);
    }

    /// `CompactionMetadata`
    pub fn write(&self, out: &mut Vec<u8>) {
        let words = self.0.chunks(REGISTERS_PER_WORD);
        let size = 4 * words.len();
        // The precisions, 0 for the dense form, and the size as a protobuf varint.
        let head = [PRECISION as u8, SPARSE_PRECISION, 0, size as u8 | 0x80, (size >> 7) as u8];
        out.int((4 + head.len() + size) as i32);
        out.int(-2); // the version, negated
        out.extend_from_slice(&head);
        words.for_each(|word| out.int(word.iter().rev().fold(0, |bits, &one| bits << REGISTER_BITS | i32::from(one))));
    }
}

/// `MurmurHash.hash2_64` with seed 0, which sign-extends the last bytes.
#[inline]
fn murmur2(key: &[u8]) -> u64 {
    const M: u64 = 0xc6a4_a793_5bd1_e995;
    let shift = |value: u64| value ^ value >> 47;
    let (words, tail) = key.as_chunks();
    let mix =
        |hash: u64, &word| (hash ^ shift(u64::from_le_bytes(word).wrapping_mul(M)).wrapping_mul(M)).wrapping_mul(M);
    let mut hash = words.iter().fold(M.wrapping_mul(key.len() as u64), mix);
    if !tail.is_empty() {
        hash =
            tail.iter().zip(0..).fold(hash, |hash, (&byte, at)| hash ^ (byte as i8 as u64) << (8 * at)).wrapping_mul(M);
    }
    shift(shift(hash).wrapping_mul(M))
}
