//! Numbers in Java's notation.

use std::fmt::{Debug, LowerExp};
use std::io::Write;
use std::str::FromStr;

use num_bigint::BigInt;

use super::append::append;

/// The longest typed varint or decimal: more than a key can hold, and still quick to convert.
pub const MAX_DIGITS: usize = 200_000;

/// The one NaN of each width that Java's parser gives.
pub(super) const FLOAT_NAN: [u8; 4] = 0x7fc0_0000u32.to_be_bytes();
pub(super) const DOUBLE_NAN: [u8; 8] = 0x7ff8_0000_0000_0000u64.to_be_bytes();

#[inline]
pub(super) fn write_integer(value: impl itoa::Integer, out: &mut Vec<u8>) -> Option<()> {
    append(out, itoa::Buffer::new().format(value).as_bytes())
}

fn has_redundant_sign_byte(bytes: &[u8]) -> bool {
    matches!(bytes, [0, 0..=0x7f, ..] | [0xff, 0x80..=0xff, ..])
}

pub(super) fn write_varint(value: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (&first, rest) = value.split_first().filter(|_| !has_redundant_sign_byte(value))?;
    if value.len() > 8 {
        return write!(out, "{}", BigInt::from_signed_bytes_be(value)).ok();
    }
    write_integer(rest.iter().fold(i64::from(first as i8), |number, &byte| number << 8 | i64::from(byte)), out)
}

pub(super) fn read_varint(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let (negative, digits) = split_sign(text);
    read_unscaled(negative, digits, "", out)
}

fn split_sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['-', '+']).unwrap_or(text))
}

/// Appends the shortest two's-complement form of the integer whose digits are `whole` and then `fraction`.
fn read_unscaled(negative: bool, whole: &str, fraction: &str, out: &mut Vec<u8>) -> Option<()> {
    let digits = whole.bytes().chain(fraction.bytes());
    let count = whole.len() + fraction.len();
    if count == 0 || !digits.clone().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    if count > 18 {
        let magnitude: BigInt = [whole, fraction].concat().parse().ok()?;
        return append(out, &if negative { -magnitude } else { magnitude }.to_signed_bytes_be());
    }
    let magnitude = digits.fold(0, |number, digit| number * 10 + i64::from(digit - b'0'));
    let mut bytes = &if negative { -magnitude } else { magnitude }.to_be_bytes()[..];
    while has_redundant_sign_byte(bytes) {
        bytes = &bytes[1..];
    }
    append(out, bytes)
}

/// Follows `BigDecimal.toString`, in which the scale survives.
pub(super) fn write_decimal(value: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (&scale, unscaled) = value.split_first_chunk()?;
    let scale = i64::from(i32::from_be_bytes(scale));
    let start = out.len();
    write_varint(unscaled, out)?;
    let first_digit = start + usize::from(out[start] == b'-');
    let digits = (out.len() - first_digit) as i64;
    let exponent = digits - 1 - scale;
    if scale < 0 || exponent < -6 {
        if digits > 1 {
            out.insert(first_digit + 1, b'.');
        }
        write!(out, "E{exponent:+}").ok()?;
    } else if scale >= digits {
        out.splice(first_digit..first_digit, b"0.00000"[..(2 + scale - digits) as usize].iter().copied());
    } else if scale > 0 {
        out.insert(out.len() - scale as usize, b'.');
    }
    Some(())
}

pub(super) fn read_decimal(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let (negative, text) = split_sign(text);
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let scale = (fraction.len() as i64).checked_sub(exponent.parse().ok()?)?;
    append(out, &i32::try_from(scale).ok()?.to_be_bytes())?;
    read_unscaled(negative, whole, fraction, out)
}

/// Follows `Double.toString` of Java 19 and later. A NaN has no exact text.
pub(super) fn write_float<F: Copy + Debug + LowerExp + Into<f64>>(value: F, out: &mut Vec<u8>) -> Option<()> {
    let wide: f64 = value.into();
    if wide.is_nan() {
        return None;
    }
    if wide.is_infinite() {
        return append(out, if wide < 0.0 { b"-Infinity" } else { b"Infinity" });
    }
    if wide == 0.0 || (1e-3..1e7).contains(&wide.abs()) {
        return write!(out, "{value:?}").ok();
    }
    let start = out.len();
    write!(out, "{value:e}").ok()?;
    if !out[start..].contains(&b'.') {
        // Java prints at least two digits, and the nearest two: 4.9E-324, not 5.0E-324.
        out.truncate(start);
        write!(out, "{value:.1e}").ok()?;
    }
    out[start..].make_ascii_uppercase();
    Some(())
}

/// The nearest float, unless the number is so large or so small that this would be infinity or zero.
#[inline]
pub(super) fn read_float<F: Copy + FromStr + Into<f64>>(text: &str) -> Option<F> {
    let value: F = text.parse().ok()?;
    let wide: f64 = value.into();
    let has_nonzero_digit = || text.bytes().take_while(|c| !b"eE".contains(c)).any(|c| matches!(c, b'1'..=b'9'));
    let out_of_range = (wide == 0.0 || wide.is_infinite()) && has_nonzero_digit();
    (!out_of_range && !wide.is_nan()).then_some(value)
}
