//! Turns a field's text into a serialized value.

mod dates;
mod literal;
pub mod order;
mod pattern;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use cql::{Scalar, Type};
use jiff::tz::TimeZone;

pub use dates::DateFormat;

/// Why a text is no value of its type. It completes "the value X is refused: ...".
pub type Problem = String;

/// Reads the values of one column.
#[derive(Clone, Debug)]
pub struct ValueReader {
    pub dates: DateFormat,
    /// The zone of timestamps that give no offset; UTC if `None`.
    pub zone: Option<TimeZone>,
}

impl ValueReader {
    /// Appends the value in its frozen form. On an error, `out` may hold a part of it.
    #[inline]
    pub fn read(&self, data_type: &Type, text: &str, out: &mut Vec<u8>) -> Result<(), Problem> {
        match data_type {
            Type::Scalar(scalar) => self.read_scalar(*scalar, text, out),
            _ => literal::read(self, data_type, text, out),
        }
    }

    #[inline]
    fn read_scalar(&self, scalar: Scalar, text: &str, out: &mut Vec<u8>) -> Result<(), Problem> {
        match scalar {
            Scalar::Timestamp => out.extend_from_slice(&self.dates.timestamp(text, self.zone.as_ref())?.to_be_bytes()),
            Scalar::Date if self.dates != DateFormat::Iso => {
                out.extend_from_slice(&self.dates.date(text)?.to_be_bytes())
            }
            Scalar::Blob if is_bare_hex(text.trim_ascii()) => {
                return Err("it looks like hex, but would be read as Base64; put 0x before hex".to_owned());
            }
            // Cassandra reads a zero-length number as null, and refuses some.
            _ if text.is_empty() && !scalar.is_text() && scalar != Scalar::Blob => {
                return Err(cql::text::Error(scalar).to_string());
            }
            _ => cql::text::read_typed(scalar, text, out).map_err(|error| error.to_string())?,
        }
        Ok(())
    }
}

/// Such as a checksum. Base64 of this length is next to never so, unless it is the `AAAA` of zeros.
fn is_bare_hex(text: &str) -> bool {
    let is_hex =
        |letters: RangeInclusive<u8>| text.bytes().all(|byte| byte.is_ascii_digit() || letters.contains(&byte));
    text.len() >= 16 && (is_hex(b'a'..=b'f') || is_hex(b'A'..=b'F')) && text.bytes().any(|byte| byte.is_ascii_digit())
}

/// The elements of a frozen value that [`ValueReader`] wrote, after any count: each has a length, or is null.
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
