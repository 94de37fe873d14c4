//! Protocol Buffers over borrowed bytes. Generated messages own each field, which for small cells costs more than
//! everything else in an import.

use anyhow::Context;
use prost::encoding::{self, DecodeContext, WireType};

/// A field's number, and its value.
pub type Field<'a> = (u32, Value<'a>);

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Number(i64),
    Bytes(&'a [u8]),
    /// Only written. It is read as bytes.
    Message(&'a [Field<'a>]),
}

#[inline]
fn length(fields: &[Field]) -> usize {
    let sized = |length| prost::length_delimiter_len(length) + length;
    let of_value = |value: &Value| match value {
        Value::Number(number) => encoding::encoded_len_varint(*number as u64),
        Value::Bytes(bytes) => sized(bytes.len()),
        Value::Message(fields) => sized(length(fields)),
    };
    fields.iter().map(|(number, value)| encoding::key_len(*number) + of_value(value)).sum()
}

#[inline]
pub fn write(fields: &[Field], out: &mut Vec<u8>) {
    for &(number, value) in fields {
        let (wire_type, lead) = match value {
            Value::Number(number) => (WireType::Varint, number as u64),
            Value::Bytes(bytes) => (WireType::LengthDelimited, bytes.len() as u64),
            Value::Message(fields) => (WireType::LengthDelimited, length(fields) as u64),
        };
        write_varint(u64::from(number) << 3 | wire_type as u64, out);
        write_varint(lead, out);
        match value {
            Value::Number(_) => {}
            Value::Bytes(bytes) => out.extend_from_slice(bytes),
            Value::Message(fields) => write(fields, out),
        }
    }
}

/// Nearly all fit one byte, for which prost's general loop is slow.
#[inline]
fn write_varint(value: u64, out: &mut Vec<u8>) {
    if value < 0x80 { out.push(value as u8) } else { encoding::encode_varint(value, out) }
}

/// Takes the next number or bytes off the front of a message, and passes over other kinds of field.
#[inline]
pub fn take<'a>(message: &mut &'a [u8]) -> anyhow::Result<Option<Field<'a>>> {
    while !message.is_empty() {
        match encoding::decode_key(message)? {
            (number, WireType::Varint) => {
                return Ok(Some((number, Value::Number(encoding::decode_varint(message)? as i64))));
            }
            (number, WireType::LengthDelimited) => {
                let length = prost::decode_length_delimiter(&mut *message)?;
                let bytes = message.split_off(..length).context("a field is longer than its message")?;
                return Ok(Some((number, Value::Bytes(bytes))));
            }
            (number, other) => encoding::skip_field(other, number, message, DecodeContext::default())?,
        }
    }
    Ok(None)
}
