//! How Pulsar hashes keys, and which messages may therefore share a batch.

/// Pulsar's hash of a key.
pub fn key_hash(bytes: &[u8]) -> u32 {
    mur3::murmurhash3_x86_32(bytes, 0) & 0x7fff_ffff
}

/// The hash by which Pulsar's Java client routes a binary key, which travels as Base64 text.
pub fn base64_key_hash(key: &[u8], scratch: &mut Vec<u8>) -> u32 {
    scratch.clear();
    base64_simd::STANDARD.encode_append(key, scratch);
    key_hash(scratch)
}

/// How a broker folds key hashes into slots. Keys of one slot always go to the same Key_Shared consumer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeySharedHashMode {
    /// The default of Pulsar 4.0 and later.
    #[default]
    ConsistentHashing,
    /// The mode of brokers with `subscriptionKeySharedUseConsistentHashing=false`.
    AutoSplit,
}

impl KeySharedHashMode {
    pub fn slot(self, key_hash: u32) -> u16 {
        match self {
            KeySharedHashMode::ConsistentHashing => (key_hash % 65535) as u16,
            KeySharedHashMode::AutoSplit => key_hash as u16,
        }
    }
}

/// Which messages may share an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Batching {
    /// Each message is an entry of its own.
    Off,
    /// Each batch holds messages of one slot.
    BySlot(KeySharedHashMode),
    Full,
}

impl Batching {
    pub fn name(self) -> &'static str {
        match self {
            Batching::Off => "off",
            Batching::BySlot(_) => "slot",
            Batching::Full => "full",
        }
    }
}
