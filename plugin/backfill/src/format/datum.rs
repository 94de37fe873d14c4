//! A scalar as the connector sees it once the Java driver has decoded it. Avro and JSON are both written from this.

use std::net::Ipv6Addr;

use cql::{Scalar, vint};

const NANOSECONDS_PER_DAY: i64 = 86_400_000_000_000;

/// A row cannot be written exactly as the connector would write it, so it must go as an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the row cannot be written exactly as the connector would write it")]
pub struct Inexact;

#[derive(Clone, Copy, Debug)]
pub enum Datum<'a> {
    /// The bytes are valid UTF-8.
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    Boolean(bool),
    Integer(i64),
    Float([u8; 4]),
    Double([u8; 8]),
    Uuid(&'a [u8; 16]),
    /// The address has 4 or 16 bytes.
    Inet(&'a [u8]),
    Decimal {
        unscaled: &'a [u8],
        scale: i32,
    },
    Duration {
        months: i64,
        days: i64,
        nanoseconds: i64,
    },
}

impl<'a> Datum<'a> {
    /// A zero-length number is 0, as it is to the Java driver's getters.
    #[inline(always)]
    pub fn read(kind: Scalar, value: &'a [u8]) -> Result<Datum<'a>, Inexact> {
        Ok(match kind {
            Scalar::Blob => Datum::Bytes(value),
            Scalar::Text if value.is_ascii() || str::from_utf8(value).is_ok() => Datum::Text(value),
            Scalar::Ascii if value.is_ascii() => Datum::Text(value),
            Scalar::Text | Scalar::Ascii => return Err(Inexact),
            Scalar::Boolean => Datum::Boolean(fixed_or_zero(value)? != [0]),
            Scalar::TinyInt => Datum::Integer(i8::from_be_bytes(fixed_or_zero(value)?).into()),
            Scalar::SmallInt => Datum::Integer(i16::from_be_bytes(fixed_or_zero(value)?).into()),
            Scalar::Int => Datum::Integer(i32::from_be_bytes(fixed_or_zero(value)?).into()),
            Scalar::BigInt => Datum::Integer(i64::from_be_bytes(fixed_or_zero(value)?)),
            Scalar::Float => Datum::Float(fixed_or_zero(value)?),
            Scalar::Double => Datum::Double(fixed_or_zero(value)?),
            Scalar::Timestamp => Datum::Integer(i64::from_be_bytes(*fixed(value)?)),
            Scalar::Date => Datum::Integer(i64::from(u32::from_be_bytes(*fixed(value)?)) - (1 << 31)),
            Scalar::Time => Datum::Integer(nanosecond_of_day(value)? / 1000),
            Scalar::Uuid | Scalar::TimeUuid => Datum::Uuid(fixed(value)?),
            Scalar::Inet if value.len() == 4 => Datum::Inet(value),
            Scalar::Inet if Ipv6Addr::from(*fixed::<16>(value)?).to_ipv4_mapped().is_some() => {
                Datum::Inet(&value[12..])
            }
            Scalar::Inet => Datum::Inet(value),
            Scalar::Varint => Datum::Bytes(shortest(value)?),
            Scalar::Decimal => {
                let (scale, unscaled) = value.split_first_chunk().ok_or(Inexact)?;
                Datum::Decimal { unscaled: shortest(unscaled)?, scale: i32::from_be_bytes(*scale) }
            }
            Scalar::Duration => {
                let mut rest = value;
                let mut part = || vint::read_signed(&mut rest).ok_or(Inexact);
                Datum::Duration { months: part()?, days: part()?, nanoseconds: part()? }
            }
        })
    }
}

pub fn nanosecond_of_day(value: &[u8]) -> Result<i64, Inexact> {
    Some(i64::from_be_bytes(*fixed(value)?)).filter(|time| (0..NANOSECONDS_PER_DAY).contains(time)).ok_or(Inexact)
}

#[inline]
fn fixed<const N: usize>(value: &[u8]) -> Result<&[u8; N], Inexact> {
    value.try_into().map_err(|_| Inexact)
}

#[inline]
fn fixed_or_zero<const N: usize>(value: &[u8]) -> Result<[u8; N], Inexact> {
    if value.is_empty() { Ok([0; N]) } else { fixed(value).copied() }
}

/// A two's-complement integer without redundant sign bytes.
fn shortest(mut bytes: &[u8]) -> Result<&[u8], Inexact> {
    while let [0x00, 0x00..=0x7f, ..] | [0xff, 0x80..=0xff, ..] = bytes {
        bytes = &bytes[1..];
    }
    if bytes.is_empty() { Err(Inexact) } else { Ok(bytes) }
}
