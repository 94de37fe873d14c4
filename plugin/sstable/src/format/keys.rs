//! The parts that depend on the partition keys alone: Filter.db, Summary.db and the estimate of their number. The
//! filter's size needs that number first, so the keys are read back from Index.db.

use std::f64::consts::LN_2;
use std::fs::File;
use std::io::{self, Read};

use cql::vint;

use super::Draft;
use super::cardinality::Cardinality;
use super::put::Put;
use crate::schema::TableOptions;
use crate::value::take_sized;

const READ_BYTES: u64 = 128 << 10;
/// `Downsampling.BASE_SAMPLING_LEVEL`: the summary has all its samples.
const FULL_SAMPLING: i32 = 128;

pub fn write(draft: &Draft, partitions: u64, options: &TableOptions) -> io::Result<Cardinality> {
    let mut filter = Filter::new(partitions, options.bloom_filter_fp_chance);
    let mut summary = Summary { interval: options.min_index_interval, ..Summary::default() };
    let mut cardinality = Cardinality::default();

    let mut index = File::open(draft.path("Index.db"))?;
    let (mut block, mut offset, mut seen) = (Vec::new(), 0, 0);
    while index.by_ref().take(READ_BYTES.max(block.len() as u64)).read_to_end(&mut block)? > 0 {
        let mut rest = &block[..];
        while let Some((key, after)) = split_entry(rest) {
            seen += 1;
            filter.add(key);
            cardinality.add(key);
            summary.add(key, offset, seen == partitions);
            offset += (rest.len() - after.len()) as u64;
            rest = after;
        }
        block.drain(..block.len() - rest.len());
    }
    if seen != partitions {
        return Err(io::Error::other("the index changed while it was being written"));
    }
    draft.write("Filter.db", &filter.bytes)?;
    draft.write("Summary.db", &summary.to_bytes())?;
    Ok(cardinality)
}

/// The key of the index entry that starts `input`, and what follows the entry.
#[inline]
fn split_entry(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&length, mut rest) = input.split_first_chunk()?;
    let key = rest.split_off(..u16::from_be_bytes(length).into())?;
    vint::read(&mut rest)?;
    take_sized(None, &mut rest)?;
    Some((key, rest))
}

/// `BloomFilter`
struct Filter {
    hashes: i32,
    /// The file: two ints, and then the bits in longs.
    bytes: Vec<u8>,
}

impl Filter {
    fn new(keys: u64, false_positive_chance: f64) -> Filter {
        let bits_per_key = (-false_positive_chance.ln() / (LN_2 * LN_2)).ceil().clamp(1.0, 20.0);
        let words = (keys * bits_per_key as u64).div_ceil(64);
        // As Cassandra does, take the fewest hashes that keep the promise: each costs every read a cache miss.
        let chance = |hashes: i32| (1.0 - (-f64::from(hashes) / bits_per_key).exp()).powi(hashes);
        let best = (bits_per_key * LN_2).round() as i32;
        let hashes = (1..best).find(|&hashes| chance(hashes) <= false_positive_chance).unwrap_or(best);
        let mut bytes = Vec::new();
        bytes.int(hashes);
        bytes.int(words as i32);
        bytes.resize(8 + 8 * words as usize, 0);
        Filter { hashes, bytes }
    }

    #[inline]
    fn add(&mut self, key: &[u8]) {
        let [step, mut hash] = cql::murmur3_128(key);
        let words = self.bytes[8..].as_chunks_mut::<8>().0;
        let bits = words.len() as u64 * 64;
        for _ in 0..self.hashes {
            let bit = hash.unsigned_abs() % bits;
            words[(bit / 64) as usize][7 - (bit % 64 / 8) as usize] |= 1 << (bit % 8);
            hash = hash.wrapping_add(step);
        }
    }
}

/// `IndexSummary`: every so many keys, with their offsets in the index. Its own offsets are little-endian.
#[derive(Default)]
struct Summary {
    interval: u32,
    until_next_sample: u32,
    samples: Vec<u8>,
    sample_offsets: Vec<usize>,
    first_and_last_key: Vec<u8>,
}

impl Summary {
    #[inline]
    fn add(&mut self, key: &[u8], index_offset: u64, is_last: bool) {
        for _ in 0..u8::from(index_offset == 0) + u8::from(is_last) {
            self.first_and_last_key.int(key.len() as i32);
            self.first_and_last_key.extend_from_slice(key);
        }
        if self.until_next_sample == 0 {
            self.until_next_sample = self.interval;
            self.sample_offsets.push(self.samples.len());
            self.samples.extend_from_slice(key);
            self.samples.extend_from_slice(&index_offset.to_le_bytes());
        }
        self.until_next_sample -= 1;
    }

    fn to_bytes(&self) -> Vec<u8> {
        let count = self.sample_offsets.len();
        let mut out = Vec::new();
        out.int(self.interval as i32);
        out.int(count as i32);
        out.long((4 * count + self.samples.len()) as i64);
        out.int(FULL_SAMPLING);
        out.int(count as i32);
        out.extend(self.sample_offsets.iter().flat_map(|offset| ((4 * count + offset) as u32).to_le_bytes()));
        out.extend_from_slice(&self.samples);
        out.extend_from_slice(&self.first_and_last_key);
        out
    }
}
