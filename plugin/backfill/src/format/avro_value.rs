//! Writes a value of any type as the connector's Avro.

use cql::Type;

use super::avro::{write_datum, write_long, write_with_length};
use super::composite::{Parts, Place};
use super::datum::{Datum, Inexact};
use super::map_key;

/// Writes the union of null and the type.
#[inline]
pub fn write_nullable(kind: &Type, cell: Option<&[u8]>, place: Place, out: &mut Vec<u8>) -> Result<(), Inexact> {
    let value = place.non_null(kind, cell);
    write_long(value.is_some().into(), out);
    value.map_or(Ok(()), |value| write(kind, value, place, out))
}

pub fn write(kind: &Type, value: &[u8], place: Place, out: &mut Vec<u8>) -> Result<(), Inexact> {
    match kind {
        Type::Scalar(scalar) => write_datum(Datum::read(*scalar, value)?, out),
        Type::List(element) | Type::Set(element) | Type::Vector(element, _) => {
            write_block(kind, value, out, |parts, out| write(element, parts.element()?, Place::Element, out))?;
        }
        Type::Map(key_kind, value_kind) => write_block(kind, value, out, |parts, out| {
            let key = parts.element()?;
            write_with_length(out, |out| map_key::write(key_kind, key, place, out))?;
            write(value_kind, parts.element()?, Place::Element, out)
        })?,
        Type::Tuple(kinds) => {
            let mut parts = Parts::fields(value);
            kinds.iter().try_for_each(|kind| write_nullable(kind, parts.field()?, Place::TupleField, out))?;
        }
        Type::User(user) => {
            let mut parts = Parts::fields(value);
            for (_, kind) in &user.fields {
                // The connector leaves a tuple in a user type null.
                let cell = parts.field()?.filter(|_| !matches!(kind, Type::Tuple(_)));
                write_nullable(kind, cell, Place::UserField, out)?;
            }
        }
    }
    Ok(())
}

/// Writes an array or a map as one block, which an empty block ends.
fn write_block(
    kind: &Type,
    value: &[u8],
    out: &mut Vec<u8>,
    mut write_item: impl FnMut(&mut Parts<'_>, &mut Vec<u8>) -> Result<(), Inexact>,
) -> Result<(), Inexact> {
    let (count, mut parts) = Parts::elements(kind, value)?;
    if count > 0 {
        write_long(count as i64, out);
        (0..count).try_for_each(|_| write_item(&mut parts, out))?;
    }
    out.push(0);
    Ok(())
}
