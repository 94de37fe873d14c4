//! Writes a primary key as the Avro record that the live agent sends.

use cql::Scalar;

use super::avro::{write_datum, write_long};
use super::datum::{Datum, nanosecond_of_day};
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
            Some(value) => write_datum(datum(column.kind, value, clustering)?, out),
            None if clustering => {}
            None => return Err(Unsendable::Empty),
        }
    }
    Ok(())
}

/// A key's cell as the agent sends it, if the connector can find the row by that.
///
/// Cassandra compares clustering values by meaning but hashes partition values by bytes, so only in a clustering
/// column does an unusual spelling of a value name the same row as the usual one.
#[inline(always)]
pub(super) fn datum(kind: Scalar, value: &[u8], clustering: bool) -> Result<Datum<'_>, Unsendable> {
    if value.is_empty() && !matches!(kind, Scalar::Text | Scalar::Ascii | Scalar::Blob) {
        return Err(Unsendable::Empty);
    }
    match (kind, Datum::read(kind, value).map_err(|_| Unsendable::Irregular)?) {
        (Scalar::TinyInt, Datum::Integer(number)) => Ok(Datum::Integer(number & 0xff)),
        (Scalar::SmallInt, Datum::Integer(number)) => Ok(Datum::Integer(number & 0xffff)),
        (Scalar::Time, Datum::Integer(micros)) if nanosecond_of_day(value) != Ok(micros * 1000) => {
            Err(Unsendable::FineTime)
        }
        (_, Datum::Inet(address)) if address.len() != value.len() => Err(Unsendable::MappedAddress),
        (Scalar::Duration, _) => Err(Unsendable::Irregular),
        (_, datum) if clustering => Ok(datum),
        (Scalar::Boolean, _) if value[0] > 1 => Err(Unsendable::Irregular),
        (Scalar::Varint, Datum::Bytes(shortest)) if shortest.len() != value.len() => Err(Unsendable::Irregular),
        (_, Datum::Decimal { unscaled, .. }) if unscaled.len() + 4 != value.len() => Err(Unsendable::Irregular),
        (_, datum) => Ok(datum),
    }
}
