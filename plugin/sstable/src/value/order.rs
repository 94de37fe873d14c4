//! Rewrites values so that comparing bytes gives Cassandra's order. No result is a prefix of another of its type, so
//! results can be joined, and inverting one reverses its order.

use cql::{Scalar, Type};

use super::{Elements, take_sized};

const ABSENT: u8 = 0;
const PRESENT: u8 = 1;

/// Appends the sortable form of a value that we serialized ourselves.
pub fn write(data_type: &Type, mut value: &[u8], out: &mut Vec<u8>) {
    match data_type {
        Type::Scalar(scalar) => write_scalar(*scalar, value, out),
        Type::List(element) | Type::Set(element) => {
            write_elements(data_type, std::iter::repeat(&**element), value, out)
        }
        Type::Map(key, other) => write_elements(data_type, [&**key, &**other].into_iter().cycle(), value, out),
        Type::Tuple(elements) => write_elements(data_type, elements.iter(), value, out),
        Type::User(user) => write_elements(data_type, user.fields.iter().map(|field| &field.1), value, out),
        Type::Vector(element, _) => {
            while let Some(one) = take_sized(element.fixed_width(), &mut value) {
                write(element, one, out);
            }
        }
    }
}

pub fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

fn write_elements<'a>(data_type: &Type, types: impl Iterator<Item = &'a Type>, value: &[u8], out: &mut Vec<u8>) {
    for (element_type, element) in types.zip(Elements::of(data_type, value)) {
        out.push(if element.is_some() { PRESENT } else { ABSENT });
        element.inspect(|element| write(element_type, element, out));
    }
    out.push(ABSENT);
}

#[inline]
fn write_scalar(scalar: Scalar, value: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    match scalar {
        Scalar::Ascii | Scalar::Text | Scalar::Blob | Scalar::Inet | Scalar::Duration => write_bytes(value, out),
        Scalar::Date | Scalar::Time => out.extend_from_slice(value),
        Scalar::Boolean => out.push((value != [0]).into()),
        Scalar::TinyInt | Scalar::SmallInt | Scalar::Int | Scalar::BigInt | Scalar::Timestamp => {
            out.extend_from_slice(value);
            out[start] ^= 0x80;
        }
        Scalar::Float | Scalar::Double => write_float(value, out),
        Scalar::Varint => {
            let digits = shortest(value);
            let length = if digits[0] < 0x80 { digits.len() as i32 } else { -(digits.len() as i32) };
            write_scalar(Scalar::Int, &length.to_be_bytes(), out);
            out.extend_from_slice(digits);
        }
        Scalar::Decimal => write_decimal(value, out),
        Scalar::Uuid | Scalar::TimeUuid => {
            let version = value[6] >> 4;
            out.push(version);
            match version {
                1 => out.extend([6, 7, 4, 5, 0, 1, 2, 3].map(|index| value[index])),
                _ => out.extend_from_slice(&value[..8]),
            }
            // A timeuuid, unlike a uuid, compares its last eight bytes as signed.
            let flip = if scalar == Scalar::TimeUuid { 0x80 } else { 0 };
            out.extend(value[8..].iter().map(|byte| byte ^ flip));
        }
    }
}

/// Two zeros end the value, so a zero within it is followed by 0xff.
fn write_bytes(value: &[u8], out: &mut Vec<u8>) {
    if value.contains(&0) {
        value.iter().for_each(|&byte| out.extend_from_slice(&[byte, 0xff][..1 + usize::from(byte == 0)]));
    } else {
        out.extend_from_slice(value);
    }
    out.extend_from_slice(&[0, 0]);
}

/// As in Java: -0.0 is below 0.0, and all NaNs are one value above infinity.
fn write_float(value: &[u8], out: &mut Vec<u8>) {
    let number = match value.try_into() {
        Ok(narrow) => f32::from_be_bytes(narrow).into(),
        Err(_) => value.try_into().map_or(f64::NAN, f64::from_be_bytes),
    };
    let sortable = match number.to_bits() {
        _ if number.is_nan() => u64::MAX,
        bits if number.is_sign_negative() => !bits,
        bits => bits | 1 << 63,
    };
    out.extend_from_slice(&sortable.to_be_bytes());
}

/// By sign, then magnitude, then digits, so that 1.0 equals 1.00.
fn write_decimal(value: &[u8], out: &mut Vec<u8>) {
    let (scale, unscaled) = value.split_first_chunk().expect("a decimal starts with its scale");
    let mut text = Vec::new();
    cql::text::write(Scalar::Varint, shortest(unscaled), &mut text);
    let (negative, digits) = (text[0] == b'-', text.strip_prefix(b"-").unwrap_or(&text));
    let Some(last_nonzero) = digits.iter().rposition(|&digit| digit != b'0') else { return out.push(1) };
    out.push(if negative { 0 } else { 2 });
    let start = out.len();
    write_scalar(Scalar::BigInt, &(digits.len() as i64 - i64::from(i32::from_be_bytes(*scale))).to_be_bytes(), out);
    out.extend_from_slice(&digits[..=last_nonzero]);
    out.push(0);
    if negative {
        invert(&mut out[start..]);
    }
}

fn shortest(mut varint: &[u8]) -> &[u8] {
    while let [0, 0..=0x7f, ..] | [0xff, 0x80..=0xff, ..] = varint {
        varint = &varint[1..];
    }
    varint
}
