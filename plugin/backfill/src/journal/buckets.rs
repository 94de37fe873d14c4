//! Buckets divide all messages by their Key_Shared slot. A bucket is the unit in which progress inside an input is
//! recorded.

use serde::{Deserialize, Serialize};

use crate::pulsar::Message;
use crate::pulsar::hashing::KeySharedHashMode;

pub const BUCKETS: usize = 256;

/// Each bucket's slots are spread over the whole range, so that sending one bucket feeds all consumers.
pub fn bucket_of(mode: KeySharedHashMode, message: Message<'_>) -> usize {
    usize::from(mode.slot(message.key_hash())) % BUCKETS
}

/// The buckets in which all messages of an input are acknowledged: one bit for each bucket under each hash mode.
///
/// A message's bucket follows from its key alone, so this stays true however the input is read again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AcknowledgedBuckets([[u64; BUCKETS / 64]; 2]);

impl AcknowledgedBuckets {
    pub const ALL: AcknowledgedBuckets = AcknowledgedBuckets([[u64::MAX; BUCKETS / 64]; 2]);

    pub fn is_empty(&self) -> bool {
        *self == AcknowledgedBuckets::default()
    }

    pub fn insert(&mut self, mode: KeySharedHashMode, bucket: usize) {
        self.0[mode as usize][bucket / 64] |= 1 << (bucket % 64);
    }

    pub fn contains(&self, message: Message<'_>) -> bool {
        [KeySharedHashMode::ConsistentHashing, KeySharedHashMode::AutoSplit].into_iter().any(|mode| {
            let bucket = bucket_of(mode, message);
            self.0[mode as usize][bucket / 64] >> (bucket % 64) & 1 == 1
        })
    }
}
