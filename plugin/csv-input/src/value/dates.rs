//! Timestamps and dates in the form that the user names.

use std::ops::Range;
use std::str::FromStr;

use cql::Scalar;
use cql::text::WallClock;
use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::everyday;
use super::pattern::Pattern;

const NANOS_PER_MILLI: i128 = 1_000_000;
const MILLIS_PER_DAY: i128 = 86_400_000;
/// The milliseconds from 1973 to 2286. Any other number is more likely seconds, microseconds, `20230302` or a
/// spreadsheet's day count.
const PLAUSIBLE_MILLIS: Range<i128> = 100_000_000_000..10_000_000_000_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum DateFormat {
    /// ISO 8601, CQL's variations on it, and the everyday forms that have one meaning.
    #[default]
    Iso,
    Seconds,
    Millis,
    Micros,
    Nanos,
    Pattern(Pattern),
}

impl FromStr for DateFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text {
            "iso" => DateFormat::Iso,
            "seconds" => DateFormat::Seconds,
            "millis" => DateFormat::Millis,
            "micros" => DateFormat::Micros,
            "nanos" => DateFormat::Nanos,
            _ => DateFormat::Pattern(text.parse()?),
        })
    }
}

impl DateFormat {
    /// Appends a serialized date: a count of days, with 1970-01-01 in the middle of its range.
    pub(super) fn date(&self, text: &str, out: &mut Vec<u8>) -> Result<(), String> {
        let text = text.trim_ascii();
        let clock = match self {
            DateFormat::Iso if !text.is_empty() && cql::text::read_typed(Scalar::Date, text, out).is_ok() => {
                return Ok(());
            }
            DateFormat::Iso if text.parse::<i64>().is_ok() => return Err(unknown_form(Scalar::Date)),
            DateFormat::Iso => WallClock::parse(text).map_or_else(|| read_everyday(Scalar::Date, text), Ok)?,
            _ => self.wall_clock(text)?,
        };
        let is_midnight = clock.millis % MILLIS_PER_DAY == 0 && !clock.is_truncated;
        let date = u32::try_from(clock.millis / MILLIS_PER_DAY + (1 << 31)).ok().filter(|_| is_midnight);
        out.extend_from_slice(&date.ok_or("expected a date, without a time of day")?.to_be_bytes());
        Ok(())
    }

    #[inline]
    pub(super) fn wall_clock(&self, text: &str) -> Result<WallClock, String> {
        let text = text.trim_ascii();
        let count = |unit: &str, nanos_each: i128| match text.parse::<i64>().map(|count| i128::from(count) * nanos_each)
        {
            Ok(nanos) => Ok(WallClock {
                is_truncated: nanos % NANOS_PER_MILLI != 0,
                ..WallClock::utc(nanos.div_euclid(NANOS_PER_MILLI))
            }),
            Err(_) => Err(format!("expected a whole number of {unit} since 1970")),
        };
        match self {
            DateFormat::Seconds => count("seconds", 1000 * NANOS_PER_MILLI),
            DateFormat::Millis => count("milliseconds", NANOS_PER_MILLI),
            DateFormat::Micros => count("microseconds", 1000),
            DateFormat::Nanos => count("nanoseconds", 1),
            DateFormat::Pattern(pattern) => pattern.read(text).ok_or_else(|| pattern.refusal(text)),
            DateFormat::Iso => match text.parse::<i64>() {
                Ok(number) => read_number(number.into(), text),
                Err(_) => WallClock::parse(text).map_or_else(|| read_everyday(Scalar::Timestamp, text), Ok),
            },
        }
    }
}

/// A number counts milliseconds, unless it may as well mean something else.
fn read_number(number: i128, text: &str) -> Result<WallClock, String> {
    if let Some(pattern) = everyday::compact_pattern(text) {
        return Err(format!("the number may be milliseconds or a date; give --date-pattern millis or {pattern}"));
    }
    if number != 0 && !PLAUSIBLE_MILLIS.contains(&number) {
        let likely = match text.trim_start_matches('-').len() {
            8 => "yyyyMMdd, seconds or millis",
            14 => "yyyyMMddHHmmss, micros or millis",
            15 | 16 => "micros",
            17 => "yyyyMMddHHmmssSSS or nanos",
            18.. => "nanos",
            _ => "seconds or millis",
        };
        return Err(format!("the number's unit is unclear; give --date-pattern {likely}"));
    }
    Ok(WallClock::utc(number))
}

fn read_everyday(scalar: Scalar, text: &str) -> Result<WallClock, String> {
    everyday::read(text)?.ok_or_else(|| unknown_form(scalar))
}

fn unknown_form(scalar: Scalar) -> String {
    format!(
        "{}. The day must exist and match its weekday, and a zone must be UTC, GMT or an offset; --date-pattern reads other forms",
        cql::text::Error(scalar)
    )
}

/// Milliseconds since 1970. `zone` applies if the clock has no offset.
#[inline]
pub(super) fn timestamp(mut clock: WallClock, zone: Option<&TimeZone>) -> Result<i64, String> {
    if clock.is_truncated {
        return Err("it is finer than the milliseconds that Cassandra stores; --truncate-timestamps cuts it".to_owned());
    }
    if let (None, Some(zone)) = (clock.offset, zone) {
        clock.offset = Some(offset_in(zone, clock)?.seconds());
    }
    clock.timestamp().ok_or_else(|| "it is out of a timestamp's range".to_owned())
}

fn offset_in(zone: &TimeZone, clock: WallClock) -> Result<Offset, String> {
    let as_if_utc = clock.timestamp().and_then(|millis| Timestamp::from_millisecond(millis).ok());
    let local = Offset::UTC.to_datetime(as_if_utc.ok_or("a year so far away needs an offset, such as +0000")?);
    match zone.to_ambiguous_timestamp(local).offset() {
        AmbiguousOffset::Unambiguous { offset } => Ok(offset),
        AmbiguousOffset::Gap { .. } => Err("the time zone's clocks skipped this time; add an offset".to_owned()),
        AmbiguousOffset::Fold { .. } => Err("the time zone's clocks showed this time twice; add an offset".to_owned()),
    }
}
