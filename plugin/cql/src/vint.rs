//! Cassandra's variable-length integers: the first byte's leading ones count the bytes that follow.

/// The number of bytes that [`write`] appends.
#[inline]
pub fn size(value: u64) -> usize {
    (64 - (value | 1).leading_zeros() as usize).div_ceil(7).min(9)
}

#[inline]
pub fn write(value: u64, out: &mut Vec<u8>) {
    if value < 0x80 {
        return out.push(value as u8);
    }
    let extra = size(value) - 1;
    let first = value.checked_shr(8 * extra as u32).unwrap_or(0) as u8;
    out.push(first | (0xff00u16 >> extra) as u8);
    out.extend_from_slice(&value.to_be_bytes()[8 - extra..]);
}

/// Takes one integer off the front of `input`.
#[inline]
pub fn read(input: &mut &[u8]) -> Option<u64> {
    let first = *input.split_off_first()?;
    if first < 0x80 {
        return Some(first.into());
    }
    let extra = first.leading_ones() as usize;
    let high = u64::from(first) & (0xff >> extra);
    Some(input.split_off(..extra)?.iter().fold(high, |value, &byte| value << 8 | u64::from(byte)))
}

#[inline]
pub fn write_signed(value: i64, out: &mut Vec<u8>) {
    write(((value << 1) ^ (value >> 63)) as u64, out);
}

#[inline]
pub fn read_signed(input: &mut &[u8]) -> Option<i64> {
    read(input).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_the_example_of_the_protocol_specification() {
        let mut out = Vec::new();
        write(256_000, &mut out);
        assert_eq!(out, [0b1100_0011, 0b1110_1000, 0]);
    }

    #[test]
    fn every_length_reads_back() {
        for value in (0..64).flat_map(|bit| [1u64 << bit, (1 << bit) - 1]).chain([u64::MAX]) {
            let mut out = Vec::new();
            write(value, &mut out);
            assert_eq!(out.len(), size(value));
            assert_eq!(read(&mut out.as_slice()), Some(value));
        }
    }
}
