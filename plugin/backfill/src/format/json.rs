//! Writes a value of any type as the connector's JSON, which is Jackson's.

use std::io::Write;

use cql::{Scalar, Type};

use super::composite::{Parts, Place};
use super::datum::{Datum, Inexact};
use super::map_key;

#[inline]
pub fn write_nullable(kind: &Type, cell: Option<&[u8]>, place: Place, out: &mut Vec<u8>) -> Result<(), Inexact> {
    match place.non_null(kind, cell) {
        Some(value) => return write(kind, value, place, out),
        None => out.extend_from_slice(b"null"),
    }
    Ok(())
}

fn write(kind: &Type, value: &[u8], place: Place, out: &mut Vec<u8>) -> Result<(), Inexact> {
    match kind {
        // The connector takes `InetAddress.toString` here, which is also the text of a nested key.
        Type::Scalar(Scalar::Inet) if !place.is_typed() => write_map_key(kind, value, place, out)?,
        Type::Scalar(scalar) => write_datum(Datum::read(*scalar, value)?, out),
        Type::Tuple(_) | Type::Vector(..) if place.is_typed() => out.extend_from_slice(b"null"),
        Type::List(element) | Type::Set(element) | Type::Vector(element, _) => {
            let (count, mut parts) = Parts::elements(kind, value)?;
            out.push(b'[');
            for _ in 0..count {
                write(element, parts.element()?, Place::Element, out)?;
                out.push(b',');
            }
            close(b']', out);
        }
        Type::Map(key_kind, value_kind) => {
            let (count, mut parts) = Parts::elements(kind, value)?;
            out.push(b'{');
            for _ in 0..count {
                write_map_key(key_kind, parts.element()?, place, out)?;
                out.push(b':');
                write(value_kind, parts.element()?, Place::Element, out)?;
                out.push(b',');
            }
            close(b'}', out);
        }
        Type::Tuple(kinds) => {
            let mut parts = Parts::fields(value);
            out.push(b'{');
            for (index, kind) in kinds.iter().enumerate() {
                write_labelled(b"\"index_", index as i64, out);
                out.extend_from_slice(b"\":");
                write_nullable(kind, parts.field()?, Place::TupleField, out)?;
                out.push(b',');
            }
            close(b'}', out);
        }
        Type::User(user) => {
            let mut parts = Parts::fields(value);
            out.push(b'{');
            for (name, kind) in &user.fields {
                let Some(value) = parts.field()? else { continue };
                write_name(name, out);
                write_nullable(kind, Some(value), Place::UserField, out)?;
                out.push(b',');
            }
            close(b'}', out);
        }
    }
    Ok(())
}

/// Ends an array or an object in which every item was written with a comma after it.
#[inline]
pub fn close(bracket: u8, out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

/// Writes a member's name and its colon.
pub fn write_name(name: &str, out: &mut Vec<u8>) {
    write_string(name.as_bytes(), out);
    out.push(b':');
}

#[inline]
pub fn write_datum(datum: Datum<'_>, out: &mut Vec<u8>) {
    match datum {
        Datum::Text(text) => write_string(text, out),
        Datum::Bytes(bytes) => write_base64(bytes, out),
        Datum::Boolean(truth) => out.extend_from_slice(if truth { b"true" } else { b"false" }),
        Datum::Integer(number) => write_labelled(b"", number, out),
        Datum::Float(bytes) => write_float(Scalar::Float, &bytes, f32::from_be_bytes(bytes).into(), out),
        Datum::Double(bytes) => write_float(Scalar::Double, &bytes, f64::from_be_bytes(bytes), out),
        Datum::Uuid(bytes) => write_quoted(Scalar::Uuid, bytes, out),
        Datum::Inet(bytes) => write_quoted(Scalar::Inet, bytes, out),
        Datum::Decimal { unscaled, scale } => {
            out.extend_from_slice(b"{\"bigint\":");
            write_base64(unscaled, out);
            write_labelled(b",\"scale\":", scale.into(), out);
            out.push(b'}');
        }
        Datum::Duration { months, days, nanoseconds } => {
            write_labelled(b"{\"months\":", months, out);
            write_labelled(b",\"days\":", days, out);
            write_labelled(b",\"nanoseconds\":", nanoseconds, out);
            out.push(b'}');
        }
    }
}

#[inline]
fn write_labelled(label: &[u8], number: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(label);
    cql::text::write(Scalar::BigInt, &number.to_be_bytes(), out);
}

/// JSON has no numbers for NaN and the infinities, so Jackson writes them as strings.
fn write_float(kind: Scalar, bytes: &[u8], number: f64, out: &mut Vec<u8>) {
    match number {
        _ if number.is_nan() => out.extend_from_slice(b"\"NaN\""),
        _ if number.is_infinite() => write_quoted(kind, bytes, out),
        _ => cql::text::write(kind, bytes, out),
    }
}

fn write_quoted(kind: Scalar, value: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    cql::text::write(kind, value, out);
    out.push(b'"');
}

fn write_base64(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    base64_simd::STANDARD.encode_append(bytes, out);
    out.push(b'"');
}

fn write_map_key(kind: &Type, key: &[u8], place: Place, out: &mut Vec<u8>) -> Result<(), Inexact> {
    out.push(b'"');
    let start = out.len();
    map_key::write(kind, key, place, out)?;
    if has_escapes(&out[start..]) {
        // The escaped text is built behind the plain one, which saves a second buffer.
        let (mut next, end) = (start, out.len());
        while next < end {
            let character = [0, 1, 2, 3].map(|offset| out.get(next + offset).copied().unwrap_or(0));
            next += escape_first(&character, out);
        }
        out.drain(start..end);
    }
    out.push(b'"');
    Ok(())
}

fn write_string(mut text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    if has_escapes(text) {
        while let Some(plain) = text.iter().position(|&byte| is_escaped(byte)) {
            out.extend_from_slice(&text[..plain]);
            text = &text[plain + escape_first(&text[plain..], out)..];
        }
    }
    out.extend_from_slice(text);
    out.push(b'"');
}

/// Whether a byte of UTF-8 begins a character beyond U+FFFF.
pub fn begins_surrogate_pair(byte: u8) -> bool {
    byte >= 0xf0
}

#[inline]
fn is_escaped(byte: u8) -> bool {
    (byte < 0x20) | (byte == b'"') | (byte == b'\\') | begins_surrogate_pair(byte)
}

/// This never stops early, which lets the compiler use vector instructions.
#[inline]
fn has_escapes(text: &[u8]) -> bool {
    text.iter().fold(false, |found, &byte| found | is_escaped(byte))
}

/// Writes the start of valid UTF-8, escaped if need be, and returns how many bytes that took from it.
fn escape_first(text: &[u8], out: &mut Vec<u8>) -> usize {
    let mut write_unit = |unit: u16| write!(out, "\\u{unit:04X}").expect("a vector takes every write");
    let short = match text[0] {
        byte @ (b'"' | b'\\') => byte,
        0x08 => b'b',
        b'\t' => b't',
        b'\n' => b'n',
        0x0c => b'f',
        b'\r' => b'r',
        byte @ ..0x20 => {
            write_unit(byte.into());
            return 1;
        }
        byte if begins_surrogate_pair(byte) => {
            String::from_utf8_lossy(&text[..4]).encode_utf16().for_each(write_unit);
            return 4;
        }
        byte => {
            out.push(byte);
            return 1;
        }
    };
    out.extend_from_slice(&[b'\\', short]);
    1
}
