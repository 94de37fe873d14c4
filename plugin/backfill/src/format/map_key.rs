//! The text of a map's key. Avro and JSON have only strings as keys, so the connector takes Java's `toString`.

use std::io::Write;

use cql::{Scalar, Type};

use super::composite::{Parts, Place};
use super::datum::{Datum, Inexact, nanosecond_of_day};

/// Appends the text of a key of a map that stands in `place`. A key that Java has no text for becomes its CQL literal.
pub fn write(kind: &Type, key: &[u8], place: Place, out: &mut Vec<u8>) -> Result<(), Inexact> {
    match kind {
        Type::Scalar(Scalar::Inet) if place.is_typed() => write_scalar(Scalar::Inet, key, out),
        _ if has_java_text(kind) => write_value(kind, key, &JAVA, out),
        _ => write_value(kind, key, &CQL, out),
    }
}

fn has_java_text(kind: &Type) -> bool {
    match kind {
        Type::Scalar(scalar) => *scalar != Scalar::Blob,
        Type::List(element) | Type::Set(element) => has_java_text(element),
        Type::Map(key, value) => has_java_text(key) && has_java_text(value),
        Type::Tuple(_) | Type::User(_) | Type::Vector(..) => false,
    }
}

type ScalarWriter = fn(Scalar, &[u8], &mut Vec<u8>) -> Result<(), Inexact>;

struct Notation {
    set_brackets: [u8; 2],
    after_map_key: &'static [u8],
    scalar: ScalarWriter,
}

const JAVA: Notation = Notation { set_brackets: *b"[]", after_map_key: b"=", scalar: write_java_scalar };
const CQL: Notation = Notation { set_brackets: *b"{}", after_map_key: b": ", scalar: write_literal };

fn write_value(kind: &Type, value: &[u8], notation: &Notation, out: &mut Vec<u8>) -> Result<(), Inexact> {
    let write_field = |kind, parts: &mut Parts<'_>, out: &mut Vec<u8>| match parts.field()? {
        Some(value) => write_value(kind, value, notation, out),
        None => write!(out, "null").map_err(|_| Inexact),
    };
    match kind {
        Type::Scalar(scalar) => (notation.scalar)(*scalar, value, out),
        Type::List(element) | Type::Set(element) | Type::Vector(element, _) => {
            let (count, mut parts) = Parts::elements(kind, value)?;
            let brackets = if matches!(kind, Type::Set(_)) { notation.set_brackets } else { *b"[]" };
            enclose(brackets, 0..count, out, |_, out| write_value(element, parts.element()?, notation, out))
        }
        Type::Map(key_kind, value_kind) => {
            let (count, mut parts) = Parts::elements(kind, value)?;
            enclose(*b"{}", 0..count, out, |_, out| {
                write_value(key_kind, parts.element()?, notation, out)?;
                out.extend_from_slice(notation.after_map_key);
                write_value(value_kind, parts.element()?, notation, out)
            })
        }
        Type::Tuple(kinds) => {
            let mut parts = Parts::fields(value);
            enclose(*b"()", kinds, out, |kind, out| write_field(kind, &mut parts, out))
        }
        Type::User(user) => {
            let mut parts = Parts::fields(value);
            enclose(*b"{}", &user.fields, out, |(name, kind), out| {
                match cql_needs_quotes(name) {
                    true => out.extend_from_slice(cql::quote_identifier(name).as_bytes()),
                    false => out.extend_from_slice(name.as_bytes()),
                }
                out.extend_from_slice(b": ");
                write_field(kind, &mut parts, out)
            })
        }
    }
}

/// Whether CQL reads this name as itself only in double quotes.
pub fn cql_needs_quotes(name: &str) -> bool {
    const RESERVED: &str = "add allow alter and apply asc authorize batch begin by columnfamily create default delete \
        desc describe drop entries execute from full grant if in index infinity insert into is keyspace limit \
        materialized mbean mbeans modify nan norecursive not null of on or order primary rename replace revoke schema \
        select set table to token truncate unlogged unset update use using view where with";
    !name.starts_with(|first: char| first.is_ascii_lowercase())
        || !name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        || RESERVED.split(' ').any(|word| word == name)
}

fn enclose<T>(
    [open, close]: [u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write_item: impl FnMut(T, &mut Vec<u8>) -> Result<(), Inexact>,
) -> Result<(), Inexact> {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        out.extend_from_slice(if index == 0 { b"" } else { b", " });
        write_item(item, out)?;
    }
    out.push(close);
    Ok(())
}

fn write_java_scalar(kind: Scalar, value: &[u8], out: &mut Vec<u8>) -> Result<(), Inexact> {
    out.extend((kind == Scalar::Inet).then_some(b'/'));
    write_scalar(kind, value, out)?;
    // `LocalTime` leaves out the seconds of a whole minute.
    if kind == Scalar::Time && nanosecond_of_day(value)? % 60_000_000_000 == 0 {
        out.truncate(out.len() - ":00".len());
    }
    Ok(())
}

fn write_literal(kind: Scalar, value: &[u8], out: &mut Vec<u8>) -> Result<(), Inexact> {
    match kind {
        Scalar::Blob => {
            out.extend_from_slice(b"0x");
            value.iter().try_for_each(|byte| write!(out, "{byte:02x}")).map_err(|_| Inexact)?;
        }
        Scalar::Text | Scalar::Ascii => {
            Datum::read(kind, value)?;
            out.push(b'\'');
            out.extend(value.iter().flat_map(|&byte| std::iter::repeat_n(byte, 1 + usize::from(byte == b'\''))));
            out.push(b'\'');
        }
        Scalar::Date | Scalar::Time | Scalar::Timestamp | Scalar::Inet => {
            out.push(b'\'');
            write_scalar(kind, value, out)?;
            out.push(b'\'');
        }
        _ => write_scalar(kind, value, out)?,
    }
    Ok(())
}

fn write_scalar(kind: Scalar, value: &[u8], out: &mut Vec<u8>) -> Result<(), Inexact> {
    match Datum::read(kind, value)? {
        Datum::Text(text) => out.extend_from_slice(text),
        _ if value.is_empty() => return Err(Inexact),
        Datum::Boolean(truth) => out.extend_from_slice(if truth { b"true" } else { b"false" }),
        Datum::Float(bytes) if f32::from_be_bytes(bytes).is_nan() => out.extend_from_slice(b"NaN"),
        Datum::Double(bytes) if f64::from_be_bytes(bytes).is_nan() => out.extend_from_slice(b"NaN"),
        Datum::Inet(bytes) | Datum::Bytes(bytes) => cql::text::write(kind, bytes, out),
        Datum::Decimal { unscaled, .. } if unscaled.len() + 4 != value.len() => return Err(Inexact),
        Datum::Integer(_) if matches!(kind, Scalar::Time | Scalar::Timestamp) => write_clock(kind, value, out),
        _ => cql::text::write(kind, value, out),
    }
    Ok(())
}

/// Java prints the fraction of a second in groups of three digits.
fn write_clock(kind: Scalar, value: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    cql::text::write(kind, value, out);
    let zone = out.pop_if(|last| *last == b'Z');
    let digits = out[start..].iter().rev().position(|&byte| byte == b'.').unwrap_or(0);
    out.extend(std::iter::repeat_n(b'0', digits.next_multiple_of(3) - digits).chain(zone));
}
