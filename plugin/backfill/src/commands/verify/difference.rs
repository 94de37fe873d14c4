//! Compares the table's keys with the topic's, one bucket of hashes at a time, in bounded memory.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use super::spill::{BUCKETS, Spill};
use crate::table::{Key, Keys};

/// 128 bits make a chance match negligible at any table size.
pub fn hash(avro_key: &[u8]) -> u128 {
    xxhash_rust::xxh3::xxh3_128(avro_key)
}

/// One message of a key.
#[derive(Clone, Copy)]
pub struct SeenMessage {
    pub partition: u32,
    pub published: u64,
    pub is_delete: bool,
}

impl SeenMessage {
    pub fn to_bytes(self) -> [u8; 12] {
        let packed = u128::from(self.partition) << 64 | u128::from(self.published << 1 | u64::from(self.is_delete));
        *packed.to_le_bytes().first_chunk().expect("12 of 16")
    }

    fn from_bytes(bytes: &[u8]) -> SeenMessage {
        let (time, partition) = bytes.split_first_chunk().expect("we wrote it");
        let (time, partition) =
            (u64::from_le_bytes(*time), u32::from_le_bytes(partition.try_into().expect("we wrote it")));
        SeenMessage { partition, published: time >> 1, is_delete: time & 1 == 1 }
    }

    /// Within a partition the order of reading decides. A key changes partition only when partitions are added.
    fn supersedes(self, earlier: SeenMessage) -> bool {
        self.partition == earlier.partition || self.published >= earlier.published
    }
}

#[derive(Default, Debug, PartialEq)]
pub struct Counts {
    pub rows: u64,
    /// Keys whose last message is not a delete.
    pub topic_keys: u64,
    pub missing: u64,
}

/// The keys of one bucket that the topic does not show as present.
#[derive(Default)]
pub struct Absent {
    pub never_seen: Keys,
    pub deleted: Keys,
}

/// The keys are hashes already. Their high half is used, since the low bytes are alike within a bucket.
#[derive(Default)]
struct HighHalf(u64);

impl Hasher for HighHalf {
    fn write(&mut self, _: &[u8]) {
        unreachable!("only u128 is hashed")
    }

    fn write_u128(&mut self, hash: u128) {
        self.0 = (hash >> 64) as u64;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

pub struct Buckets {
    /// The table's keys and the topic's, with the next bucket; a bucket that is too large adds a finer pair.
    levels: Vec<(Spill, Spill, usize)>,
    max_bytes: u64,
}

impl Buckets {
    pub fn new(rows: Spill, sightings: Spill, memory: usize) -> Buckets {
        // A hash table takes up to three times the bytes of its records.
        Buckets { levels: vec![(rows, sightings, 0)], max_bytes: memory as u64 / 3 }
    }

    /// Compares the next bucket. `None` after the last.
    pub fn next(&mut self, counts: &mut Counts) -> anyhow::Result<Option<Absent>> {
        while let Some((rows, sightings, next)) = self.levels.last_mut() {
            let bucket = std::mem::replace(next, *next + 1);
            if bucket == BUCKETS {
                self.levels.pop();
                continue;
            }
            if rows.bytes_in(bucket) + sightings.bytes_in(bucket) > self.max_bytes
                && let Some((rows, sightings)) = rows.refine(bucket)?.zip(sightings.refine(bucket)?)
            {
                self.levels.push((rows, sightings, 0));
                continue;
            }

            let mut last: HashMap<u128, SeenMessage, BuildHasherDefault<HighHalf>> = HashMap::default();
            last.reserve((sightings.bytes_in(bucket).min(self.max_bytes) / 32) as usize);
            sightings.drain(bucket, |hash, bytes| {
                let sighting = SeenMessage::from_bytes(bytes);
                let known = last.entry(hash).or_insert(sighting);
                *known = if sighting.supersedes(*known) { sighting } else { *known };
                Ok(())
            })?;
            counts.topic_keys += last.values().filter(|sighting| !sighting.is_delete).count() as u64;
            let mut absent = Absent::default();
            rows.drain(bucket, |hash, key| {
                counts.rows += 1;
                match last.get(&hash) {
                    None => absent.never_seen.push(Key(key)),
                    Some(sighting) if sighting.is_delete => absent.deleted.push(Key(key)),
                    Some(_) => {}
                }
                Ok(())
            })?;
            return Ok(Some(absent));
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_message_counts_however_little_memory_there_is() {
        for memory in [1 << 12, 1 << 26] {
            let folder = tempfile::tempdir().unwrap();
            let (mut rows, mut sightings) = (Spill::new(folder.path(), memory), Spill::new(folder.path(), memory));
            let mut see = |n: u32, partition, published, is_delete| {
                sightings
                    .add(hash(&n.to_be_bytes()), &SeenMessage { partition, published, is_delete }.to_bytes())
                    .unwrap();
            };
            (1..20_000).for_each(|n| see(n, 0, 5, false));
            see(1, 0, 4, true);
            see(2, 1, 4, true);
            (0..500).for_each(|round| see(3, 0, 6, round % 2 == 0));
            (0..10_000u32).for_each(|n| rows.add(hash(&n.to_be_bytes()), &n.to_be_bytes()).unwrap());

            let (mut buckets, mut counts, mut absent) =
                (Buckets::new(rows, sightings, memory), Counts::default(), Vec::new());
            while let Some(found) = buckets.next(&mut counts).unwrap() {
                absent.extend(
                    found
                        .never_seen
                        .iter()
                        .map(|key| ("never", key.0[3]))
                        .chain(found.deleted.iter().map(|key| ("deleted", key.0[3]))),
                );
            }
            absent.sort();
            assert_eq!((absent, counts.rows, counts.topic_keys), (vec![("deleted", 1), ("never", 0)], 10_000, 19_998));
        }
    }
}
