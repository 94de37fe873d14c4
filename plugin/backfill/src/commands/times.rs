//! The times of `--written-since` and `--written-until`. The parsers are clap value parsers.

use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};

pub fn parse_start(text: &str) -> Result<Timestamp, String> {
    parse(text, Time::MIN, &TimeZone::system())
}

/// A date alone stands for the end of its day.
pub fn parse_end(text: &str) -> Result<Timestamp, String> {
    parse(text, Time::MAX, &TimeZone::system())
}

/// A time without an offset may be meant as UTC or as local time, so it is taken only where the two are the same.
fn parse(text: &str, time_of_day: Time, local: &TimeZone) -> Result<Timestamp, String> {
    if text.contains('[') {
        return text.trim().parse().map(|zoned: Zoned| zoned.timestamp()).map_err(|error| error.to_string());
    }
    let upper = text.trim().to_uppercase();
    let spelled = upper.strip_suffix("UTC").map_or(upper.clone(), |rest| format!("{}Z", rest.trim_end()));
    if let Ok(time) = spelled.replace(" +", "+").replace(" -", "-").parse::<Timestamp>() {
        return Ok(time);
    }
    let expected =
        |_| "expected a date and time with its offset, such as 2026-03-01T14:30Z or '2026-03-01 15:30+01:00'";
    let mut civil: DateTime = spelled.parse().map_err(expected)?;
    if !spelled.contains(['T', ' ']) {
        civil = civil.date().to_datetime(time_of_day);
    }
    let in_utc: Zoned = civil.to_zoned(TimeZone::UTC).map_err(expected)?;
    match local.to_offset(in_utc.timestamp()) {
        offset if offset.is_zero() => Ok(in_utc.timestamp()),
        offset => {
            Err(format!("say which time zone is meant: {civil:.0}Z is UTC, and {civil:.0}{offset} is this machine's"))
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::offset;

    use super::*;

    #[test]
    fn each_spelling_of_a_time_gives_the_same_instant_or_a_refusal() {
        let read =
            |text, hours| parse(text, Time::MAX, &TimeZone::fixed(offset(hours))).map(|time| format!("{time:.0}"));
        for text in [
            "2026-03-01T14:30Z",
            "2026-03-01 14:30:00.000000+0000",
            "2026-03-01 15:30:00 +0100",
            "2026-03-01 14:30 utc",
        ] {
            assert_eq!(read(text, 5).unwrap(), "2026-03-01T14:30:00Z", "{text}");
        }
        assert_eq!(read("2026-03-01T15:30[+01:00]", 0).unwrap(), "2026-03-01T14:30:00Z");
        assert_eq!(read("2026-03-01 14:30", 0).unwrap(), "2026-03-01T14:30:00Z");
        assert_eq!(read("2026-03-01", 0).unwrap(), "2026-03-01T23:59:59Z");
        assert!(read("2026-03-01 14:30", 1).unwrap_err().contains("2026-03-01T14:30:00+01 is this machine's"));
        for text in ["01/03/2026", "1772375400", "2h", ""] {
            assert!(read(text, 0).unwrap_err().starts_with("expected"), "{text}");
        }
    }
}
