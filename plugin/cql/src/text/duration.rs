//! Durations: months, days and nanoseconds that share one sign.

use std::io::Write;

use crate::vint;

const MONTHS: usize = 0;
const DAYS: usize = 1;
const NANOS: usize = 2;

struct Unit {
    symbol: &'static str,
    /// The part of a duration that the unit counts towards.
    part: usize,
    /// How many months, days or nanoseconds the unit is.
    size: u64,
}

/// The units from the largest down, which is the order that a literal must keep.
const UNITS: [Unit; 10] = [
    Unit { symbol: "y", part: MONTHS, size: 12 },
    Unit { symbol: "mo", part: MONTHS, size: 1 },
    Unit { symbol: "w", part: DAYS, size: 7 },
    Unit { symbol: "d", part: DAYS, size: 1 },
    Unit { symbol: "h", part: NANOS, size: 3_600_000_000_000 },
    Unit { symbol: "m", part: NANOS, size: 60_000_000_000 },
    Unit { symbol: "s", part: NANOS, size: 1_000_000_000 },
    Unit { symbol: "ms", part: NANOS, size: 1_000_000 },
    Unit { symbol: "us", part: NANOS, size: 1_000 },
    Unit { symbol: "ns", part: NANOS, size: 1 },
];

pub(super) fn write(value: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut rest = value;
    let parts = [vint::read_signed(&mut rest)?, vint::read_signed(&mut rest)?, vint::read_signed(&mut rest)?];
    let negative = parts.iter().any(|&part| part < 0);
    let mut parts = parts.map(i64::unsigned_abs);
    // Mixed signs, padded integers and extra bytes would not read back.
    let mut canonical = Vec::new();
    serialize(negative, parts, &mut canonical).filter(|()| canonical == value)?;

    if parts == [0; 3] {
        return write!(out, "0s").ok();
    }
    out.extend(negative.then_some(b'-'));
    for Unit { symbol, part, size } in UNITS {
        if symbol != "w" && parts[part] >= size {
            write!(out, "{}{symbol}", parts[part] / size).ok()?;
            parts[part] %= size;
        }
    }
    Some(())
}

/// Reads CQL's `1h30m` and ISO 8601's `PT1H30M`.
pub(super) fn read(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let negative = text.starts_with('-');
    let mut text = text[usize::from(negative)..].to_ascii_lowercase().replace('µ', "u");
    if let Some(iso) = text.strip_prefix('p') {
        let (date, time) = iso.split_once('t').unwrap_or((iso, ""));
        text = date.replace('m', "mo") + time;
    }

    let mut parts = [0u64; 3];
    let mut units = UNITS.iter();
    let mut rest = text.as_str();
    loop {
        let (count, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        let (symbol, after) = after.split_at(after.find(|c: char| c.is_ascii_digit()).unwrap_or(after.len()));
        let &Unit { part, size, .. } = units.find(|unit| unit.symbol == symbol)?;
        parts[part] = parts[part].checked_add(count.parse::<u64>().ok()?.checked_mul(size)?)?;
        rest = after;
        if rest.is_empty() {
            return serialize(negative, parts, out);
        }
    }
}

fn serialize(negative: bool, parts: [u64; 3], out: &mut Vec<u8>) -> Option<()> {
    let [months, days, nanos] = parts.map(|part| if negative { -i128::from(part) } else { part.into() });
    vint::write_signed(i32::try_from(months).ok()?.into(), out);
    vint::write_signed(i32::try_from(days).ok()?.into(), out);
    vint::write_signed(nanos.try_into().ok()?, out);
    Some(())
}
