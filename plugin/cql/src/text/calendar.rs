//! Dates and times in ISO 8601. CQL's dates span millions of years, more than any calendar crate accepts.

use std::io::Write;

use super::append::append;

const NANOS_PER_SECOND: i64 = 1_000_000_000;
const NANOS_PER_MILLI: i64 = 1_000_000;
const MILLIS_PER_DAY: i64 = 86_400_000;
/// A `date` counts days, with 1970-01-01 in the middle of its range.
const EPOCH_DATE: i64 = 1 << 31;
/// The calendar repeats every 400 years. Years are counted from March here, so that the leap day comes last.
const DAYS_PER_ERA: i64 = 146_097;
const DAYS_FROM_MARCH_OF_YEAR_0_TO_1970: i64 = 719_468;

/// A date and time as written, which names an instant once its offset from UTC is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WallClock {
    /// Milliseconds since a clock in the same place showed 1970-01-01 00:00.
    pub millis: i128,
    /// Seconds east of UTC, if the text says.
    pub offset: Option<i32>,
    /// Whether the text has a fraction of a millisecond, which `millis` leaves out.
    pub is_truncated: bool,
}

impl WallClock {
    pub fn utc(millis: i128) -> Self {
        Self { millis, offset: Some(0), is_truncated: false }
    }

    /// Reads a date with an optional time and offset, or a count of milliseconds since 1970 in UTC.
    pub fn parse(text: &str) -> Option<Self> {
        let mut input = Input(text.as_bytes());
        let Some(days) = input.date() else {
            return Some(Self::utc(text.parse::<i64>().ok()?.into()));
        };
        let has_time = matches!(input.0, [b'T' | b't' | b' ', b'0'..=b'9', ..]) && input.skip(b"Tt ").is_some();
        let nanos = if has_time { input.time()? } else { 0 };
        let offset = if input.0.is_empty() { None } else { Some(input.offset()?) };
        let millis = i128::from(days) * i128::from(MILLIS_PER_DAY) + i128::from(nanos / NANOS_PER_MILLI);
        Some(Self { millis, offset, is_truncated: nanos % NANOS_PER_MILLI != 0 })
    }

    /// Reads `Z`, `+01`, `-0530` or `+05:30` as seconds east of UTC.
    pub fn parse_offset(text: &str) -> Option<i32> {
        Input(text.as_bytes()).offset()
    }

    /// Milliseconds since 1970, taking a missing offset as UTC. Returns `None` unless a timestamp holds it exactly.
    pub fn timestamp(self) -> Option<i64> {
        (self.millis - i128::from(self.offset.unwrap_or(0)) * 1000).try_into().ok().filter(|_| !self.is_truncated)
    }
}

pub(super) fn read_date(text: &str) -> Option<u32> {
    let mut input = Input(text.as_bytes());
    (input.date().filter(|_| input.0.is_empty())? + EPOCH_DATE).try_into().ok()
}

pub(super) fn read_time(text: &str) -> Option<i64> {
    let mut input = Input(text.as_bytes());
    input.time().filter(|_| input.0.is_empty())
}

pub(super) fn write_date(date: u32, out: &mut Vec<u8>) -> Option<()> {
    write_day(i64::from(date) - EPOCH_DATE, out)
}

pub(super) fn write_timestamp(millis: i64, out: &mut Vec<u8>) -> Option<()> {
    write_day(millis.div_euclid(MILLIS_PER_DAY), out)?;
    out.push(b'T');
    write_time(millis.rem_euclid(MILLIS_PER_DAY) * NANOS_PER_MILLI, out)?;
    append(out, b"Z")
}

pub(super) fn write_time(nanos: i64, out: &mut Vec<u8>) -> Option<()> {
    if !(0..MILLIS_PER_DAY * NANOS_PER_MILLI).contains(&nanos) {
        return None;
    }
    let (seconds, fraction) = (nanos / NANOS_PER_SECOND, nanos % NANOS_PER_SECOND);
    let ([h1, h2], [m1, m2], [s1, s2]) = (digits(seconds / 3600), digits(seconds / 60 % 60), digits(seconds % 60));
    out.extend_from_slice(&[h1, h2, b':', m1, m2, b':', s1, s2]);
    if fraction != 0 {
        out.push(b'.');
        match fraction % NANOS_PER_MILLI {
            0 => out.extend_from_slice(&digits::<3>(fraction / NANOS_PER_MILLI)),
            _ => out.extend_from_slice(&digits::<9>(fraction)),
        }
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
    Some(())
}

fn write_day(days_since_1970: i64, out: &mut Vec<u8>) -> Option<()> {
    let days = days_since_1970 + DAYS_FROM_MARCH_OF_YEAR_0_TO_1970;
    let day_of_era = days.rem_euclid(DAYS_PER_ERA) as u32;
    let year_of_era = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
    let day_of_year = day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100);
    let months_since_march = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * months_since_march + 2) / 5 + 1;
    let month = (months_since_march + 2) % 12 + 1;
    match days.div_euclid(DAYS_PER_ERA) * 400 + i64::from(year_of_era) + i64::from(month <= 2) {
        year @ 0..=9999 => out.extend_from_slice(&digits::<4>(year)),
        year => write!(out, "{year:+05}").ok()?,
    }
    let ([m1, m2], [d1, d2]) = (digits(month.into()), digits(day.into()));
    append(out, &[b'-', m1, m2, b'-', d1, d2])
}

fn days_since_1970(year: i64, month: i64, day: i64) -> Option<i64> {
    let last_day = match month {
        2 => 28 + i64::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        4 | 6 | 9 | 11 => 30,
        1..=12 => 31,
        _ => return None,
    };
    let year = year - i64::from(month <= 2);
    let year_of_era = year.rem_euclid(400);
    let day_of_year = (153 * ((month + 9) % 12) + 2) / 5 + day - 1;
    let day_of_era = year_of_era * 365 + year_of_era / 4 - year_of_era / 100 + day_of_year;
    let days = year.div_euclid(400) * DAYS_PER_ERA + day_of_era - DAYS_FROM_MARCH_OF_YEAR_0_TO_1970;
    (1..=last_day).contains(&day).then_some(days)
}

#[inline]
fn digits<const N: usize>(value: i64) -> [u8; N] {
    let mut value = value as u32;
    let mut digits = [0; N];
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (value % 10) as u8;
        value /= 10;
    }
    digits
}

/// The text that is still to be read.
struct Input<'a>(&'a [u8]);

impl Input<'_> {
    /// Takes the next byte if it is one of these.
    #[inline]
    fn skip<const N: usize>(&mut self, any_of: &[u8; N]) -> Option<u8> {
        let (&first, rest) = self.0.split_first().filter(|(first, _)| any_of.iter().any(|byte| byte == *first))?;
        self.0 = rest;
        Some(first)
    }

    #[inline]
    fn number(&mut self, min_digits: usize, max_digits: usize) -> Option<i64> {
        let (mut value, mut count) = (0, 0);
        while count < max_digits
            && let Some(digit @ b'0'..=b'9') = self.0.get(count)
        {
            value = value * 10 + i64::from(digit - b'0');
            count += 1;
        }
        self.0 = &self.0[count..];
        (count >= min_digits).then_some(value)
    }

    fn date(&mut self) -> Option<i64> {
        let sign = if self.skip(b"+-") == Some(b'-') { -1 } else { 1 };
        let year = sign * self.number(4, 10)?;
        let month = self.skip(b"-").and_then(|_| self.number(1, 2))?;
        let day = self.skip(b"-").and_then(|_| self.number(1, 2))?;
        days_since_1970(year, month, day)
    }

    /// Nanoseconds since midnight.
    fn time(&mut self) -> Option<i64> {
        let hour = self.number(1, 2)?;
        let minute = self.skip(b":").and_then(|_| self.number(2, 2))?;
        let (mut second, mut nanos) = (0, 0);
        if self.skip(b":").is_some() {
            second = self.number(2, 2)?;
            if self.skip(b".").is_some() {
                let before = self.0.len();
                nanos = self.number(1, 9)? * 10i64.pow(9 - (before - self.0.len()) as u32);
            }
        }
        (hour < 24 && minute < 60 && second < 60)
            .then(|| ((hour * 60 + minute) * 60 + second) * NANOS_PER_SECOND + nanos)
    }

    /// Seconds east of UTC, which must end the text.
    fn offset(&mut self) -> Option<i32> {
        self.skip(b" ");
        if matches!(self.0, b"Z" | b"z" | b"UTC" | b"GMT") {
            return Some(0);
        }
        let sign = if self.skip(b"+-")? == b'-' { -1 } else { 1 };
        let hours = self.number(2, 2)?;
        let minutes = if self.skip(b":").is_some() || !self.0.is_empty() { self.number(2, 2)? } else { 0 };
        (self.0.is_empty() && hours <= 18 && minutes < 60).then_some(sign * (hours * 3600 + minutes * 60) as i32)
    }
}
