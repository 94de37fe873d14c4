use md5::{Digest, Md5};

/// How a cluster turns partition keys into tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Partitioner {
    Murmur3,
    Random,
}

impl Partitioner {
    /// The partitioner with this Java class name, with or without its package.
    pub fn from_class_name(name: &str) -> Option<Self> {
        match name.rsplit('.').next()? {
            "Murmur3Partitioner" => Some(Self::Murmur3),
            "RandomPartitioner" => Some(Self::Random),
            _ => None,
        }
    }

    pub fn class_name(self) -> &'static str {
        match self {
            Self::Murmur3 => "org.apache.cassandra.dht.Murmur3Partitioner",
            Self::Random => "org.apache.cassandra.dht.RandomPartitioner",
        }
    }

    /// The token of a key as [`partition_key`] serializes it. Random's one token 2^127 saturates to `i128::MAX`.
    pub fn token(self, partition_key: &[u8]) -> i128 {
        match self {
            Self::Murmur3 if partition_key.is_empty() => i64::MIN.into(),
            Self::Murmur3 => match murmur3_128(partition_key)[0] {
                // The minimum marks the ring's start and belongs to no key.
                i64::MIN => i64::MAX.into(),
                token => token.into(),
            },
            Self::Random if partition_key.is_empty() => -1,
            Self::Random => i128::from_be_bytes(Md5::digest(partition_key).into()).saturating_abs(),
        }
    }
}

/// Appends the serialized partition key made of these column values, each of at most 65,535 bytes.
pub fn partition_key<'a>(components: impl ExactSizeIterator<Item = &'a [u8]>, out: &mut Vec<u8>) {
    let composite = components.len() > 1;
    for component in components {
        if composite {
            out.extend_from_slice(&(component.len() as u16).to_be_bytes());
        }
        out.extend_from_slice(component);
        if composite {
            out.push(0);
        }
    }
}

/// Cassandra's MurmurHash3 x64 128 with seed 0, which its Bloom filters use too. It sign-extends the bytes of the
/// last block, so no stock implementation gives the same result.
pub fn murmur3_128(key: &[u8]) -> [i64; 2] {
    const C1: u64 = 0x87c3_7b91_1142_53d5;
    const C2: u64 = 0x4cf5_ad43_2745_937f;
    let mix1 = |k: u64| k.wrapping_mul(C1).rotate_left(31).wrapping_mul(C2);
    let mix2 = |k: u64| k.wrapping_mul(C2).rotate_left(33).wrapping_mul(C1);
    let signed_word = |bytes: &[u8]| bytes.iter().zip(0..8).fold(0, |k, (&byte, i)| k ^ (byte as i8 as u64) << (8 * i));
    let finish = |mut k: u64| {
        k = (k ^ k >> 33).wrapping_mul(0xff51_afd7_ed55_8ccd);
        k = (k ^ k >> 33).wrapping_mul(0xc4ce_b9fe_1a85_ec53);
        k ^ k >> 33
    };

    let (mut h1, mut h2) = (0u64, 0u64);
    let (blocks, tail) = key.as_chunks::<16>();
    for &block in blocks {
        let block = u128::from_le_bytes(block);
        h1 = (h1 ^ mix1(block as u64)).rotate_left(27).wrapping_add(h2).wrapping_mul(5).wrapping_add(0x52dc_e729);
        h2 ^= mix2((block >> 64) as u64);
        h2 = h2.rotate_left(31).wrapping_add(h1).wrapping_mul(5).wrapping_add(0x3849_5ab5);
    }
    let (low, high) = tail.split_at(tail.len().min(8));
    h1 ^= mix1(signed_word(low)) ^ key.len() as u64;
    h2 ^= mix2(signed_word(high)) ^ key.len() as u64;
    h1 = h1.wrapping_add(h2);
    h2 = h2.wrapping_add(h1);
    (h1, h2) = (finish(h1), finish(h2));
    h1 = h1.wrapping_add(h2);
    [h1 as i64, h2.wrapping_add(h1) as i64]
}
