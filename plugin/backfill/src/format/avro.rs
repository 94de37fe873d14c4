//! The one mapping from CQL's scalar types to Avro's, and Avro's primitive encodings.

use cql::Scalar;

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

pub fn write_long(value: i64, out: &mut Vec<u8>) {
    prost::encoding::encode_varint(((value << 1) ^ (value >> 63)) as u64, out);
}

pub fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}
