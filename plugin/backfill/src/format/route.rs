//! Which partition and which Key_Shared slot an event belongs to.

use cql::Partitioner;

use super::Event;

/// Pulsar's hash of a key.
pub fn hash(bytes: &[u8]) -> u32 {
    mur3::murmurhash3_x86_32(bytes, 0) & 0x7fff_ffff
}

/// The partition that the live agent sends the same row's events to.
pub fn partition(event: Event<'_>, partitioner: Option<Partitioner>, partitions: u32, scratch: &mut Vec<u8>) -> u32 {
    if partitions == 1 {
        0
    } else if partitioner == Some(Partitioner::Murmur3) {
        (i32::from(event.token_top()) + 32768) as u32 % partitions
    } else {
        scratch.clear();
        base64_simd::STANDARD.encode_append(event.key(), scratch);
        hash(scratch) % partitions
    }
}

/// How a broker folds hashes into slots. Keys of one slot always share a Key_Shared consumer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeySharedHashMode {
    /// Pulsar 4.0 and later, by default.
    #[default]
    ConsistentHashing,
    /// With `subscriptionKeySharedUseConsistentHashing=false`.
    AutoSplit,
}

impl KeySharedHashMode {
    pub fn of(self, event: Event<'_>) -> u16 {
        match self {
            KeySharedHashMode::ConsistentHashing => (event.hash() % 65535) as u16,
            KeySharedHashMode::AutoSplit => event.hash() as u16,
        }
    }
}
