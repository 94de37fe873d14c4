//! The parts of serialized values, and their lengths.

use cql::Type;

/// The elements of a frozen value that we serialized ourselves. `None` is null.
pub struct Elements<'a>(&'a [u8]);

impl<'a> Elements<'a> {
    pub fn of(data_type: &Type, value: &'a [u8]) -> Self {
        Elements(if matches!(data_type, Type::Tuple(_) | Type::User(_)) { value } else { &value[4..] })
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = Option<&'a [u8]>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let (&length, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(usize::try_from(i32::from_be_bytes(length)).ok().and_then(|length| self.0.split_off(..length)))
    }
}

/// Appends a value as an SSTable or a vector stores it: with a length first, unless its type has a fixed width.
#[inline]
pub fn write_sized(fixed_width: Option<usize>, value: &[u8], out: &mut Vec<u8>) {
    if fixed_width.is_none() {
        cql::vint::write(value.len() as u64, out);
    }
    out.extend_from_slice(value);
}

/// The inverse of [`write_sized`].
#[inline]
pub fn take_sized<'a>(fixed_width: Option<usize>, input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = fixed_width.or_else(|| Some(cql::vint::read(input)? as usize))?;
    input.split_off(..length)
}
