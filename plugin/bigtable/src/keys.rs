//! Row keys and ranges of them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub type Key = Vec<u8>;

/// From `start`, and before `end`. An empty `end` is the end of the table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    #[serde(with = "hex")]
    pub start: Key,
    #[serde(with = "hex")]
    pub end: Key,
}

impl KeyRange {
    pub fn contains(&self, key: &[u8]) -> bool {
        *self.start <= *key && (self.end.is_empty() || *key < *self.end)
    }

    /// Cuts the range into at most `count` pieces, at evenly spaced ones of the keys that lie inside it.
    pub fn split(&self, mut keys: Vec<Bytes>, count: usize) -> Vec<KeyRange> {
        keys.retain(|key| self.contains(key) && *key != self.start);
        keys.sort();
        keys.dedup();
        let count = count.min(keys.len() + 1);
        let cuts = (1..count).map(|index| &keys[index * (keys.len() + 1) / count - 1][..]);
        let edges: Vec<&[u8]> = [&self.start[..]].into_iter().chain(cuts).chain([&self.end[..]]).collect();
        edges.windows(2).map(|pair| KeyRange { start: pair[0].into(), end: pair[1].into() }).collect()
    }
}

/// A key in a message, in the form that [`parse_key`] reads, and quoted for a shell.
pub fn quoted(key: &[u8]) -> String {
    let letter = |&byte: &u8| match byte {
        b' '..=b'~' if !b"\\'".contains(&byte) => char::from(byte).into(),
        _ => format!("\\x{byte:02x}"),
    };
    format!("'{}'", key.iter().map(letter).collect::<String>())
}

pub fn parse_key(text: &str) -> Result<Key, &'static str> {
    const EXPECTED: &str = r"a backslash must begin \xNN or \\";
    let (mut key, mut rest) = (Key::new(), text.as_bytes());
    loop {
        let byte;
        (byte, rest) = match rest {
            [] => return Ok(key),
            [b'\\', b'x', high, low, rest @ ..] => (hex::decode([*high, *low]).map_err(|_| EXPECTED)?[0], rest),
            [b'\\', b'\\', rest @ ..] => (b'\\', rest),
            [b'\\', ..] => return Err(EXPECTED),
            [byte, rest @ ..] => (*byte, rest),
        };
        key.push(byte);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_neither_overlap_nor_leave_a_gap() {
        let mut rng = fastrand::Rng::with_seed(1);
        let key = |rng: &mut fastrand::Rng| -> Key { (0..rng.usize(..3)).map(|_| rng.u8(..4)).collect() };
        for _ in 0..5000 {
            let range = KeyRange { start: key(&mut rng), end: key(&mut rng) };
            let samples = (0..rng.usize(..20)).map(|_| key(&mut rng).into()).collect();
            let (pieces, probe) = (range.split(samples, rng.usize(1..30)), key(&mut rng));
            let holders = pieces.iter().filter(|piece| piece.contains(&probe)).count();
            assert_eq!(holders, usize::from(range.contains(&probe)), "{probe:?} in {pieces:?}");
        }
    }

    #[test]
    fn a_printed_key_can_be_typed() {
        let key: Key = (0..=u8::MAX).collect();
        assert_eq!(parse_key(quoted(&key).trim_matches('\'')), Ok(key));
    }

    #[test]
    fn keys_take_escapes() {
        assert_eq!(parse_key(r"a\x00\xFf\\é").unwrap(), b"a\0\xff\\\xc3\xa9");
        assert!([r"\", r"\n", r"\x0", r"\xzz"].iter().all(|text| parse_key(text).is_err()));
    }
}
