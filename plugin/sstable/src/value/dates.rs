//! Timestamps and dates in the form that the user names.

use std::ops::Range;
use std::str::FromStr;

use cql::Scalar;
use cql::text::WallClock;
use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::Problem;
use super::pattern::Pattern;

const MILLIS_PER_DAY: i128 = 86_400_000;
/// From 1973 to 2286. A number outside is more likely seconds, microseconds, `20230302` or a spreadsheet's day count.
const PLAUSIBLE_MILLIS: Range<i128> = 100_000_000_000..10_000_000_000_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum DateFormat {
    /// ISO 8601, and CQL's variations on it.
    #[default]
    Iso,
    Seconds,
    Millis,
    Pattern(Pattern),
}

impl FromStr for DateFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text {
            "iso" => DateFormat::Iso,
            "seconds" => DateFormat::Seconds,
            "millis" => DateFormat::Millis,
            _ => DateFormat::Pattern(text.parse()?),
        })
    }
}

impl DateFormat {
    /// Milliseconds since 1970.
    pub(super) fn timestamp(&self, text: &str, zone: Option<&TimeZone>) -> Result<i64, Problem> {
        let mut clock = self.wall_clock(text)?;
        if let (None, Some(zone)) = (clock.offset, zone) {
            clock.offset = Some(offset_in(zone, clock)?.seconds());
        }
        clock.timestamp().ok_or_else(|| "it is out of a timestamp's range".to_owned())
    }

    /// Days, with 1970-01-01 in the middle of the range.
    pub(super) fn date(&self, text: &str) -> Result<u32, Problem> {
        let millis = self.wall_clock(text)?.millis;
        let date = u32::try_from(millis / MILLIS_PER_DAY + (1 << 31)).ok().filter(|_| millis % MILLIS_PER_DAY == 0);
        date.ok_or_else(|| "expected a date, without a time of day".to_owned())
    }

    fn wall_clock(&self, text: &str) -> Result<WallClock, Problem> {
        let text = text.trim_ascii();
        let count = |unit: &str, millis: i128| match text.parse::<i64>() {
            Ok(count) => Ok(WallClock { millis: i128::from(count) * millis, offset: Some(0) }),
            Err(_) => Err(format!("expected a whole number of {unit} since 1970")),
        };
        match self {
            DateFormat::Seconds => count("seconds", 1000),
            DateFormat::Millis => count("milliseconds", 1),
            DateFormat::Pattern(pattern) => pattern.read(text).ok_or_else(|| format!("expected a date like {pattern}")),
            DateFormat::Iso => match WallClock::parse(text) {
                None => Err(format!("{}; --date-pattern reads other forms", cql::text::Error(Scalar::Timestamp))),
                Some(clock)
                    if !PLAUSIBLE_MILLIS.contains(&clock.millis) && text.parse::<i64>().is_ok_and(|n| n != 0) =>
                {
                    Err("the number's unit is unclear; give --date-pattern millis, seconds or yyyyMMdd".to_owned())
                }
                Some(clock) => Ok(clock),
            },
        }
    }
}

fn offset_in(zone: &TimeZone, clock: WallClock) -> Result<Offset, Problem> {
    let as_if_utc = clock.timestamp().and_then(|millis| Timestamp::from_millisecond(millis).ok());
    let local = Offset::UTC.to_datetime(as_if_utc.ok_or("a year so far away needs an offset, such as +0000")?);
    match zone.to_ambiguous_timestamp(local).offset() {
        AmbiguousOffset::Unambiguous { offset } => Ok(offset),
        AmbiguousOffset::Gap { .. } => Err("the time zone's clocks skipped this time; add an offset".to_owned()),
        AmbiguousOffset::Fold { .. } => Err("the time zone's clocks showed this time twice; add an offset".to_owned()),
    }
}
