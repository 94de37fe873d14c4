//! Writes a primary key as the Avro record that the live agent sends.

use cql::Scalar;

use super::avro::{write_bytes, write_long};
use crate::table::{Key, Table};

/// Why the event format cannot hold a key. The connector would read another row, or none and write a delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsendable {
    #[error("a zero-length value of a type other than text or blob")]
    Empty,
    #[error("a time finer than a microsecond")]
    FineTime,
    #[error("an IPv4-mapped IPv6 address")]
    MappedAddress,
    #[error("a value that is not in the standard form of its type")]
    Irregular,
}

const NANOSECONDS_PER_DAY: i64 = 86_400_000_000_000;
const UUID_TEXT_LENGTH: i64 = 36;

pub fn write(table: &Table, key: Key<'_>, out: &mut Vec<u8>) -> Result<(), Unsendable> {
    write_cells(table, 0, key, out)
}

/// Writes a run of a key's cells, the first of which is of the column with index `first`.
pub fn write_cells(table: &Table, first: usize, cells: Key<'_>, out: &mut Vec<u8>) -> Result<(), Unsendable> {
    for (index, (column, cell)) in (first..).zip(table.columns[first..].iter().zip(cells.cells())) {
        let clustering = index >= table.partition_columns;
        if clustering {
            write_long(cell.is_some().into(), out);
        }
        match cell {
            Some(value) => write_value(column.kind, value, clustering, out)?,
            None if clustering => {}
            None => return Err(Unsendable::Empty),
        }
    }
    Ok(())
}

/// Cassandra compares clustering values by meaning but hashes partition values by bytes, so only in a clustering
/// column does an unusual spelling of a value name the same row as the usual one.
fn write_value(kind: Scalar, value: &[u8], clustering: bool, out: &mut Vec<u8>) -> Result<(), Unsendable> {
    let integer = |bytes| Some(shortest(bytes)).filter(|short| !short.is_empty() && (clustering || *short == bytes));
    match kind {
        Scalar::Blob => write_bytes(value, out),
        Scalar::Text if std::str::from_utf8(value).is_ok() => write_bytes(value, out),
        Scalar::Ascii if value.is_ascii() => write_bytes(value, out),
        _ if value.is_empty() => return Err(Unsendable::Empty),
        Scalar::Boolean => match fixed(value)? {
            [byte] if byte <= 1 || clustering => out.push(byte.min(1)),
            _ => return Err(Unsendable::Irregular),
        },
        Scalar::TinyInt => write_long(u8::from_be_bytes(fixed(value)?).into(), out),
        Scalar::SmallInt => write_long(u16::from_be_bytes(fixed(value)?).into(), out),
        Scalar::Int => write_long(i32::from_be_bytes(fixed(value)?).into(), out),
        Scalar::BigInt | Scalar::Timestamp => write_long(i64::from_be_bytes(fixed(value)?), out),
        Scalar::Date => write_long(i64::from(u32::from_be_bytes(fixed(value)?)) - (1 << 31), out),
        Scalar::Time => match i64::from_be_bytes(fixed(value)?) {
            nanoseconds if !(0..NANOSECONDS_PER_DAY).contains(&nanoseconds) => return Err(Unsendable::Irregular),
            nanoseconds if nanoseconds % 1000 != 0 => return Err(Unsendable::FineTime),
            nanoseconds => write_long(nanoseconds / 1000, out),
        },
        Scalar::Float => out.extend_from_slice(&u32::from_be_bytes(fixed(value)?).to_le_bytes()),
        Scalar::Double => out.extend_from_slice(&u64::from_be_bytes(fixed(value)?).to_le_bytes()),
        Scalar::Uuid | Scalar::TimeUuid => {
            write_long(UUID_TEXT_LENGTH, out);
            cql::text::write(Scalar::Uuid, &fixed::<16>(value)?, out);
        }
        Scalar::Inet => {
            if value.len() != 4 && std::net::Ipv6Addr::from(fixed::<16>(value)?).to_ipv4_mapped().is_some() {
                return Err(Unsendable::MappedAddress);
            }
            // The text is under 64 characters, so its length takes one byte.
            let length_at = out.len();
            out.push(0);
            cql::text::write(kind, value, out);
            out[length_at] = ((out.len() - length_at - 1) * 2) as u8;
        }
        Scalar::Varint => write_bytes(integer(value).ok_or(Unsendable::Irregular)?, out),
        Scalar::Decimal => {
            let (scale, unscaled) = value.split_first_chunk().ok_or(Unsendable::Irregular)?;
            write_bytes(integer(unscaled).ok_or(Unsendable::Irregular)?, out);
            write_long(i32::from_be_bytes(*scale).into(), out);
        }
        Scalar::Text | Scalar::Ascii | Scalar::Duration => return Err(Unsendable::Irregular),
    }
    Ok(())
}

fn fixed<const N: usize>(value: &[u8]) -> Result<[u8; N], Unsendable> {
    value.try_into().map_err(|_| Unsendable::Irregular)
}

/// A two's-complement integer without redundant sign bytes.
fn shortest(mut bytes: &[u8]) -> &[u8] {
    while let [0x00, 0x00..=0x7f, ..] | [0xff, 0x80..=0xff, ..] = bytes {
        bytes = &bytes[1..];
    }
    bytes
}
