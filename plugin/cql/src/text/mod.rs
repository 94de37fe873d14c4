//! Values as text: the form of the export files, which is DSBulk's, and the forms that people type.

mod append;
mod calendar;
mod duration;
mod number;

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use uuid::Uuid;

pub use calendar::WallClock;
pub use number::MAX_DIGITS;

use crate::Scalar;
use append::append;

/// Text that is no value of the type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected {}", expected_form(self.0))]
pub struct Error(pub Scalar);

fn expected_form(scalar: Scalar) -> &'static str {
    match scalar {
        Scalar::Ascii => "text of ASCII characters only",
        Scalar::BigInt => "a bigint: a whole number from -9223372036854775808 to 9223372036854775807",
        Scalar::Blob => "a blob in Base64, such as yv4= (hand-written files may also use hex, such as 0xcafe)",
        Scalar::Boolean => "a boolean: true or false, yes or no, 1 or 0",
        Scalar::Date => "a date such as 2023-03-02",
        Scalar::Decimal => "a decimal such as -12.50 or 1.5E-3, without separators and of at most 200,000 digits",
        Scalar::Double => "a double such as -12.5, 1.5E-3 or NaN, without separators and within the type's range",
        Scalar::Duration => "a duration such as 1h30m, 2mo3d or PT1H30M",
        Scalar::Float => "a float such as -12.5, 1.5E-3 or NaN, without separators and within the type's range",
        Scalar::Inet => "an IP address such as 192.0.2.1 or 2001:db8::1",
        Scalar::Int => "an int: a whole number from -2147483648 to 2147483647",
        Scalar::SmallInt => "a smallint: a whole number from -32768 to 32767",
        Scalar::Text => "text",
        Scalar::Time => "a time such as 10:11:12 or 10:11:12.123456789",
        Scalar::Timestamp => "a timestamp such as 2023-03-02 10:11:12.345+0000, no finer than a millisecond",
        Scalar::TimeUuid => "a timeuuid (a version 1 UUID) such as 8812a0f0-b9c1-11ed-afa1-0242ac120002",
        Scalar::TinyInt => "a tinyint: a whole number from -128 to 127",
        Scalar::Uuid => "a uuid such as 3920dd7d-dcbf-4c2e-bbe5-f300b720ae0d",
        Scalar::Varint => "a varint: a whole number of at most 200,000 digits",
    }
}

/// Appends the text form of a serialized value, unquoted. Nothing is lost: a value that has no exact text, such as a
/// NaN with a payload, is written as `0x` and its bytes in hex.
#[inline]
pub fn write(scalar: Scalar, value: &[u8], out: &mut Vec<u8>) {
    if !value.is_empty() && write_exact(scalar, value, out).is_none() {
        out.extend_from_slice(b"0x");
        out.extend_from_slice(hex::encode(value).as_bytes());
    }
}

/// Appends the serialized value of a text that [`write`] or DSBulk wrote. On an error, `out` is unchanged.
#[inline]
pub fn read(scalar: Scalar, text: &[u8], out: &mut Vec<u8>) -> Result<(), Error> {
    all_or_nothing(scalar, out, |out| match (scalar, text) {
        (_, []) => Some(()),
        (Scalar::Ascii | Scalar::Text, _) => append(out, text),
        (Scalar::Blob, _) => BASE64_STANDARD.decode_vec(text, out).ok(),
        (_, [b'0', b'x', digits @ ..]) => read_hex(digits, out),
        _ => read_exact(scalar, str::from_utf8(text).ok()?, out),
    })
}

/// Appends the serialized value of a text as people and cqlsh write it, or as [`write`] does. A timestamp without an
/// offset is in UTC, and empty text is the zero-length value. On an error, `out` is unchanged.
///
/// Unlike [`read`], this refuses what Cassandra would refuse, so that `0x10` never becomes an int of one byte.
#[inline]
pub fn read_typed(scalar: Scalar, text: &str, out: &mut Vec<u8>) -> Result<(), Error> {
    all_or_nothing(scalar, out, |out| {
        if scalar.is_text() || text.is_empty() {
            return (scalar != Scalar::Ascii || text.is_ascii()).then(|| out.extend_from_slice(text.as_bytes()));
        }
        let (text, start) = (trim(text), out.len());
        match (scalar, text.as_bytes()) {
            (_, []) => None,
            (Scalar::Blob, [b'0', b'x' | b'X', digits @ ..]) => read_hex(digits, out),
            (Scalar::Varint | Scalar::Decimal, long) if long.len() > MAX_DIGITS => None,
            (_, [b'0', b'x', digits @ ..]) => read_hex(digits, out).filter(|()| needs_hex(scalar, &out[start..])),
            (Scalar::TimeUuid, _) => read_exact(scalar, text, out).filter(|()| out[start + 6] >> 4 == 1),
            _ => read_exact(scalar, text, out),
        }
    })
}

/// `str::trim`, without decoding the characters of the usual field that needs none.
#[inline]
fn trim(text: &str) -> &str {
    match text.as_bytes() {
        [first, .., last] if first.is_ascii_graphic() && last.is_ascii_graphic() => text,
        _ => text.trim(),
    }
}

/// Whether Cassandra can hold this value although it has no exact text.
fn needs_hex(scalar: Scalar, value: &[u8]) -> bool {
    let storable = match scalar {
        Scalar::Boolean => value.len() == 1,
        Scalar::Float => value.len() == 4,
        Scalar::Double | Scalar::Time => value.len() == 8,
        Scalar::Varint => !value.is_empty(),
        Scalar::Decimal => value.len() > 4,
        _ => false,
    };
    storable && write_exact(scalar, value, &mut Vec::new()).is_none()
}

#[inline]
fn all_or_nothing(
    scalar: Scalar,
    out: &mut Vec<u8>,
    read: impl FnOnce(&mut Vec<u8>) -> Option<()>,
) -> Result<(), Error> {
    let start = out.len();
    read(out).ok_or_else(|| {
        out.truncate(start);
        Error(scalar)
    })
}

/// Appends nothing when it returns `None`.
#[inline]
fn write_exact(scalar: Scalar, value: &[u8], out: &mut Vec<u8>) -> Option<()> {
    match scalar {
        Scalar::Ascii | Scalar::Text => append(out, value),
        Scalar::Blob => write_base64(value, out),
        Scalar::Boolean => matches!(value, [0 | 1]).then(|| out.push(b'0' + value[0])),
        Scalar::TinyInt => number::write_integer(i8::from_be_bytes(value.try_into().ok()?), out),
        Scalar::SmallInt => number::write_integer(i16::from_be_bytes(value.try_into().ok()?), out),
        Scalar::Int => number::write_integer(i32::from_be_bytes(value.try_into().ok()?), out),
        Scalar::BigInt => number::write_integer(i64::from_be_bytes(value.try_into().ok()?), out),
        Scalar::Varint => number::write_varint(value, out),
        Scalar::Decimal => number::write_decimal(value, out),
        Scalar::Float if value == number::FLOAT_NAN => append(out, b"NaN"),
        Scalar::Double if value == number::DOUBLE_NAN => append(out, b"NaN"),
        Scalar::Float => number::write_float(f32::from_be_bytes(value.try_into().ok()?), out),
        Scalar::Double => number::write_float(f64::from_be_bytes(value.try_into().ok()?), out),
        Scalar::Date => calendar::write_date(u32::from_be_bytes(value.try_into().ok()?), out),
        Scalar::Time => calendar::write_time(i64::from_be_bytes(value.try_into().ok()?), out),
        Scalar::Timestamp => calendar::write_timestamp(i64::from_be_bytes(value.try_into().ok()?), out),
        Scalar::Duration => duration::write(value, out),
        Scalar::Inet => write_inet(value, out),
        Scalar::Uuid | Scalar::TimeUuid => {
            append(out, Uuid::from_slice(value).ok()?.hyphenated().encode_lower(&mut [0; 36]).as_bytes())
        }
    }
}

#[inline]
fn read_exact(scalar: Scalar, text: &str, out: &mut Vec<u8>) -> Option<()> {
    match scalar {
        Scalar::Ascii | Scalar::Text => append(out, text.as_bytes()),
        Scalar::Blob => BASE64_STANDARD.decode_vec(text, out).ok(),
        Scalar::Boolean => append(out, &[read_boolean(text)?.into()]),
        Scalar::TinyInt => append(out, &text.parse::<i8>().ok()?.to_be_bytes()),
        Scalar::SmallInt => append(out, &text.parse::<i16>().ok()?.to_be_bytes()),
        Scalar::Int => append(out, &text.parse::<i32>().ok()?.to_be_bytes()),
        Scalar::BigInt => append(out, &text.parse::<i64>().ok()?.to_be_bytes()),
        Scalar::Varint => number::read_varint(text, out),
        Scalar::Decimal => number::read_decimal(text, out),
        Scalar::Float if text.eq_ignore_ascii_case("NaN") => append(out, &number::FLOAT_NAN),
        Scalar::Double if text.eq_ignore_ascii_case("NaN") => append(out, &number::DOUBLE_NAN),
        Scalar::Float => append(out, &number::read_float::<f32>(text)?.to_be_bytes()),
        Scalar::Double => append(out, &number::read_float::<f64>(text)?.to_be_bytes()),
        Scalar::Date => append(out, &calendar::read_date(text)?.to_be_bytes()),
        Scalar::Time => append(out, &calendar::read_time(text)?.to_be_bytes()),
        Scalar::Timestamp => append(out, &WallClock::parse(text)?.timestamp()?.to_be_bytes()),
        Scalar::Duration => duration::read(text, out),
        Scalar::Uuid | Scalar::TimeUuid => append(out, Uuid::try_parse(text).ok()?.as_bytes()),
        Scalar::Inet => match text.parse().ok()? {
            IpAddr::V4(address) => append(out, &address.octets()),
            IpAddr::V6(address) => append(out, &address.octets()),
        },
    }
}

fn read_hex(digits: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    out.resize(start + digits.len() / 2, 0);
    hex::decode_to_slice(digits, &mut out[start..]).ok()
}

fn read_boolean(text: &str) -> Option<bool> {
    let is_one_of = |words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    let value = is_one_of(["1", "true", "t", "yes", "y"]);
    (value || is_one_of(["0", "false", "f", "no", "n"])).then_some(value)
}

fn write_base64(value: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    out.resize(start + base64::encoded_len(value.len(), true)?, 0);
    BASE64_STANDARD.encode_slice(value, &mut out[start..]).ok().map(drop)
}

fn write_inet(value: &[u8], out: &mut Vec<u8>) -> Option<()> {
    if let Ok(octets) = <[u8; 4]>::try_from(value) {
        return write!(out, "{}", Ipv4Addr::from(octets)).ok();
    }
    let [a, b, c, d, e, f, g, h] = Ipv6Addr::from(<[u8; 16]>::try_from(value).ok()?).segments();
    write!(out, "{a:x}:{b:x}:{c:x}:{d:x}:{e:x}:{f:x}:{g:x}:{h:x}").ok()
}
