//! Rewrites a value so that values which mean the same have the same bytes.
//!
//! A value for which [`is_plain`] holds becomes the bytes that our own writer gives it, so ours need no rewriting. A set
//! or a map becomes the sum of its items' hashes, which no order changes.

use cql::{Scalar, Type};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64;

use super::avro::write_long;
use super::avro_reader::{Shape, read_bytes, read_is_present, read_items};
use super::datum::Datum;
use super::json;
use super::json_reader::{read_float, read_members, read_string};
use super::output_format::OutputFormat;

/// Whether a value of this type has one encoding, apart from the escapes in JSON's strings.
pub fn is_plain(kind: &Type, format: OutputFormat) -> bool {
    match kind {
        Type::Scalar(scalar) => format.is_avro() || !matches!(scalar, Scalar::Float | Scalar::Double),
        Type::Set(_) | Type::Map(..) => false,
        Type::List(element) | Type::Vector(element, _) => is_plain(element, format),
        Type::Tuple(kinds) => format.is_avro() && kinds.iter().all(|kind| is_plain(kind, format)),
        Type::User(user) => format.is_avro() && user.fields.iter().all(|(_, kind)| is_plain(kind, format)),
    }
}

/// Whether JSON holds text that versions of Jackson escape differently.
pub fn has_varying_escapes(text: &[u8]) -> bool {
    text.iter().fold(false, |found, &byte| found | (byte == b'\\') | json::begins_surrogate_pair(byte))
}

/// `shape` may be that of an older version of `kind`, whose user types have fewer fields.
pub fn write_avro(shape: &Shape, kind: &Type, input: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (start, mut sum) = (out.len(), UnorderedSum::after(out));
    match (shape, kind) {
        (Shape::Nullable(shape), _) => {
            let is_present = read_is_present(input)?;
            write_long(is_present.into(), out);
            return if is_present { write_avro(shape, kind, input, out) } else { Some(()) };
        }
        (Shape::Array(item), Type::List(element) | Type::Vector(element, _)) => {
            let count = read_items(input, |input| write_avro(item, element, input, out))?;
            let length = out.len() - start;
            write_long(count as i64, out);
            out[start..].rotate_left(length);
            out.extend((count > 0).then_some(0));
        }
        (Shape::Array(item), Type::Set(element)) => {
            read_items(input, |input| write_avro(item, element, input, out).map(|()| sum.absorb(out)))?;
            sum.finish(out);
        }
        (Shape::Map(item), Type::Map(_, value)) => {
            read_items(input, |input| {
                write_map_key(read_bytes(input)?, out);
                write_avro(item, value, input, out).map(|()| sum.absorb(out))
            })?;
            sum.finish(out);
        }
        (Shape::Record(fields), Type::Tuple(kinds)) => write_fields(fields, kinds.iter(), input, out)?,
        (Shape::Record(fields), Type::User(user)) => {
            write_fields(fields, user.fields.iter().map(|(_, kind)| kind), input, out)?;
        }
        _ => out.extend_from_slice(shape.take(input)?),
    }
    Some(())
}

/// Fields are only ever added at the end of a type, and one that a value lacks is null.
fn write_fields<'a>(
    fields: &[(String, Shape)],
    kinds: impl Iterator<Item = &'a Type>,
    input: &mut &[u8],
    out: &mut Vec<u8>,
) -> Option<()> {
    let mut shapes = fields.iter().map(|(_, shape)| shape);
    for kind in kinds {
        match shapes.next() {
            Some(shape) => write_avro(shape, kind, input, out)?,
            None => out.push(0),
        }
    }
    shapes.try_for_each(|shape| shape.take(input).map(drop))
}

pub fn write_json(kind: &Type, value: &str, out: &mut Vec<u8>) -> Option<()> {
    let mut sum = UnorderedSum::after(out);
    let items = || serde_json::from_str::<Vec<&RawValue>>(value).ok();
    match kind {
        _ if value == "null" => out.extend_from_slice(b"null"),
        Type::Scalar(Scalar::Float) => out.extend(read_float::<f32>(value)?.to_le_bytes()),
        Type::Scalar(Scalar::Double) => out.extend(read_float::<f64>(value)?.to_le_bytes()),
        Type::Scalar(scalar) if scalar.is_text() && has_varying_escapes(value.as_bytes()) => {
            json::write_datum(Datum::Text(read_string(value)?.as_bytes()), out);
        }
        Type::Scalar(_) => out.extend_from_slice(value.as_bytes()),
        Type::List(element) | Type::Vector(element, _) => {
            out.push(b'[');
            items()?.iter().try_for_each(|item| write_json(element, item.get(), out).map(|()| out.push(b',')))?;
            json::close(b']', out);
        }
        Type::Set(element) => {
            items()?.iter().try_for_each(|item| write_json(element, item.get(), out).map(|()| sum.absorb(out)))?;
            sum.finish(out);
        }
        Type::Map(..) | Type::Tuple(_) | Type::User(_) => {
            read_members(value.as_bytes(), |name, member| {
                if member != "null" {
                    write_map_key(name.as_bytes(), out);
                    write_json(member_type(kind, name)?, member, out)?;
                    sum.absorb(out);
                }
                Some(())
            })?;
            sum.finish(out);
        }
    }
    Some(())
}

fn member_type<'a>(kind: &'a Type, name: &str) -> Option<&'a Type> {
    match kind {
        Type::Map(_, value) => Some(value),
        Type::Tuple(kinds) => kinds.get(name.strip_prefix("index_")?.parse::<usize>().ok()?),
        Type::User(user) => user.fields.iter().find(|(field, _)| field == name).map(|(_, kind)| kind),
        _ => None,
    }
}

fn write_map_key(key: &[u8], out: &mut Vec<u8>) {
    out.extend(xxh3_64(key).to_le_bytes());
}

/// Each item is written behind `start`, and is then replaced by its share of the sum.
struct UnorderedSum {
    start: usize,
    sum: u64,
}

impl UnorderedSum {
    fn after(out: &[u8]) -> UnorderedSum {
        UnorderedSum { start: out.len(), sum: 0 }
    }

    fn absorb(&mut self, out: &mut Vec<u8>) {
        self.sum = self.sum.wrapping_add(xxh3_64(&out[self.start..]));
        out.truncate(self.start);
    }

    fn finish(self, out: &mut Vec<u8>) {
        out.extend(self.sum.to_le_bytes());
    }
}
