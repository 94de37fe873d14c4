//! The one mapping from CQL's scalar types to Avro's, and Avro's primitive encodings.

use cql::Scalar;

use super::datum::Datum;

const UUID_TEXT_LENGTH: i64 = 36;

/// The Avro type that holds a scalar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AvroType {
    String,
    Bytes,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    /// The record `cql_decimal`, of the unscaled value's bytes and the scale.
    Decimal,
    /// The record `cql_duration`, of months, days and nanoseconds.
    Duration,
}

/// A scalar's Avro type, and the logical type that its schema names beside it.
pub fn mapping(scalar: Scalar) -> (AvroType, Option<&'static str>) {
    match scalar {
        Scalar::Text | Scalar::Ascii | Scalar::Inet => (AvroType::String, None),
        Scalar::Uuid | Scalar::TimeUuid => (AvroType::String, Some("uuid")),
        Scalar::Blob => (AvroType::Bytes, None),
        Scalar::Varint => (AvroType::Bytes, Some("cql_varint")),
        Scalar::Boolean => (AvroType::Boolean, None),
        Scalar::TinyInt | Scalar::SmallInt | Scalar::Int => (AvroType::Int, None),
        Scalar::Date => (AvroType::Int, Some("date")),
        Scalar::BigInt => (AvroType::Long, None),
        Scalar::Timestamp => (AvroType::Long, Some("timestamp-millis")),
        Scalar::Time => (AvroType::Long, Some("time-micros")),
        Scalar::Float => (AvroType::Float, None),
        Scalar::Double => (AvroType::Double, None),
        Scalar::Decimal => (AvroType::Decimal, Some("cql_decimal")),
        Scalar::Duration => (AvroType::Duration, Some("cql_duration")),
    }
}

#[inline]
pub fn write_long(value: i64, out: &mut Vec<u8>) {
    prost::encoding::encode_varint(((value << 1) ^ (value >> 63)) as u64, out);
}

#[inline]
pub fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

/// Writes a string whose length is known only once `write` has appended it.
pub fn write_with_length<T>(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let start = out.len();
    let written = write(out);
    let length = out.len() - start;
    write_long(length as i64, out);
    out[start..].rotate_left(length);
    written
}

#[inline(always)]
pub fn write_datum(datum: Datum<'_>, out: &mut Vec<u8>) {
    match datum {
        Datum::Text(bytes) | Datum::Bytes(bytes) => write_bytes(bytes, out),
        Datum::Boolean(truth) => out.push(truth.into()),
        Datum::Integer(number) => write_long(number, out),
        Datum::Float(bytes) => out.extend_from_slice(&u32::from_be_bytes(bytes).to_le_bytes()),
        Datum::Double(bytes) => out.extend_from_slice(&u64::from_be_bytes(bytes).to_le_bytes()),
        Datum::Uuid(bytes) => {
            write_long(UUID_TEXT_LENGTH, out);
            cql::text::write(Scalar::Uuid, bytes, out);
        }
        Datum::Inet(bytes) => write_with_length(out, |out| cql::text::write(Scalar::Inet, bytes, out)),
        Datum::Decimal { unscaled, scale } => {
            write_bytes(unscaled, out);
            write_long(scale.into(), out);
        }
        Datum::Duration { months, days, nanoseconds } => {
            [months, days, nanoseconds].into_iter().for_each(|part| write_long(part, out));
        }
    }
}
