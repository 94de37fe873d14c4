//! Takes serialized collections, vectors, tuples and user types apart, and says which parts the connector sees as null.

use cql::{Scalar, Type, vint};

use super::datum::Inexact;

/// Where a value stands. The connector converts a value differently in each place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Column,
    UserField,
    TupleField,
    /// An element of a list, set or vector, or a value of a map.
    Element,
}

impl Place {
    /// Whether the connector asks the driver for a value of a known type here, and not for an `Object`.
    pub fn is_typed(self) -> bool {
        matches!(self, Place::Column | Place::UserField)
    }

    /// The cell of a nullable field, or `None` if it counts as null.
    ///
    /// The driver decodes a zero-length scalar as null, unless it is a string, a blob or is read as a primitive.
    #[inline]
    pub fn non_null<'a>(self, kind: &Type, cell: Option<&'a [u8]>) -> Option<&'a [u8]> {
        use Scalar::*;
        cell.filter(|value| {
            !value.is_empty()
                || match kind {
                    Type::Scalar(Text | Ascii | Blob) => true,
                    Type::Scalar(Boolean | TinyInt | SmallInt | Int | BigInt | Float | Double) => self.is_typed(),
                    Type::Scalar(_) | Type::Vector(..) => false,
                    _ => true,
                }
        })
    }
}

/// The parts of a value that have not been taken yet.
pub struct Parts<'a> {
    rest: &'a [u8],
    framing: Framing,
}

#[derive(Clone, Copy)]
enum Framing {
    IntLength,
    VintLength,
    Fixed(usize),
}

impl<'a> Parts<'a> {
    /// The fields of a tuple or a user type.
    pub fn fields(value: &'a [u8]) -> Parts<'a> {
        Parts { rest: value, framing: Framing::IntLength }
    }

    /// The number of elements of a list, set or vector, or of entries of a map, and their parts.
    pub fn elements(kind: &Type, value: &'a [u8]) -> Result<(usize, Parts<'a>), Inexact> {
        match kind {
            Type::Vector(element, dimension) => {
                let framing = element.fixed_width().map_or(Framing::VintLength, Framing::Fixed);
                Ok((*dimension, Parts { rest: value, framing }))
            }
            _ if value.is_empty() => Ok((0, Parts::fields(value))),
            _ => {
                let (count, rest) = value.split_first_chunk().ok_or(Inexact)?;
                Ok((u32::from_be_bytes(*count) as usize, Parts::fields(rest)))
            }
        }
    }

    /// A value that was written before a field was added to its type ends early, and that field is null.
    #[inline]
    pub fn field(&mut self) -> Result<Option<&'a [u8]>, Inexact> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        let length = match self.framing {
            Framing::Fixed(width) => width,
            Framing::VintLength => vint::read(&mut self.rest).ok_or(Inexact)? as usize,
            Framing::IntLength => {
                let (length, rest) = self.rest.split_first_chunk().ok_or(Inexact)?;
                self.rest = rest;
                let Ok(length) = usize::try_from(i32::from_be_bytes(*length)) else { return Ok(None) };
                length
            }
        };
        self.rest.split_off(..length).map(Some).ok_or(Inexact)
    }

    /// The schemas have no room for a null element.
    #[inline]
    pub fn element(&mut self) -> Result<&'a [u8], Inexact> {
        self.field()?.ok_or(Inexact)
    }
}
