//! Java's `SimpleDateFormat` patterns, read strictly: the whole text must match, and month 13 is no date.

use std::fmt;
use std::str::FromStr;

use cql::split_quoted;
use cql::text::WallClock;
use jiff::civil::DateTime;
use jiff::tz::Offset;

const MONTHS: &str = "january february march april may june july august september october november december";
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday";

#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    text: String,
    parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Literal(String),
    /// A pattern letter, and how often it repeats.
    Field(char, usize),
}

impl Part {
    fn is_number(&self) -> bool {
        matches!(self, Part::Field('y' | 'd' | 'H' | 'h' | 'm' | 's' | 'S', _) | Part::Field('M', 1 | 2))
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Pattern, String> {
        let pattern = Pattern::fragment(text)?;
        if !pattern.has('y') || (pattern.has('d') && !pattern.has('M')) || (pattern.has('a') && !pattern.has('h')) {
            return Err("a pattern needs a year (yyyy), a month (MM) beside a day, and hh beside AM/PM".to_owned());
        }
        if pattern.has('m') && !pattern.has('H') && !pattern.has('h') {
            return Err("the pattern has a minute but no hour; MM is the month and mm the minute".to_owned());
        }
        if (pattern.has('S') && !pattern.has('s')) || (pattern.has('s') && !pattern.has('m')) {
            return Err(
                "the pattern skips a part of the time; mm is the minute, ss the second and SSS its fraction".to_owned()
            );
        }
        if (pattern.has('H') || pattern.has('h')) && !pattern.has('d') {
            return Err("the pattern has an hour but no day; dd is the day".to_owned());
        }
        Ok(pattern)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Pattern {
    /// Parses a pattern that need not describe a whole date.
    pub(super) fn fragment(text: &str) -> Result<Pattern, String> {
        let (mut parts, mut rest) = (Vec::new(), text);
        while let Some(first) = rest.chars().next() {
            let (part, after) = if first == '\'' {
                let (literal, after) =
                    split_quoted(rest, '\'').ok_or("the pattern has a quote that is never closed")?;
                (Part::Literal(if literal.is_empty() { "'".to_owned() } else { literal.into() }), after)
            } else if !first.is_ascii_alphabetic() {
                (Part::Literal(first.into()), &rest[first.len_utf8()..])
            } else if !"yMdHhmsSaEZXz".contains(first) {
                return Err(format!("the pattern letter {first} is not supported; use y M d E H h m s S a Z X z"));
            } else if parts.iter().any(|part| matches!(part, Part::Field(letter, _) if *letter == first)) {
                return Err(format!("the pattern has {first} in two places; MM is the month and mm the minute"));
            } else {
                let after = rest.trim_start_matches(first);
                (Part::Field(first, rest.len() - after.len()), after)
            };
            parts.push(part);
            rest = after;
        }
        Ok(Pattern { text: text.to_owned(), parts })
    }

    fn has(&self, letter: char) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Field(found, _) if *found == letter))
    }

    /// Why `read` refuses the text.
    pub(super) fn refusal(&self, text: &str) -> String {
        match self.read_start(DateFields::default(), text) {
            Some((_, "")) => "there is no such date or time".to_owned(),
            _ if self.has('z') => {
                format!("expected a date like {self}, whose zone is UTC, GMT or an offset such as +0200")
            }
            _ => format!("expected a date like {self}"),
        }
    }

    pub(super) fn read(&self, text: &str) -> Option<WallClock> {
        self.read_start(DateFields::default(), text).filter(|(_, rest)| rest.is_empty())?.0.wall_clock()
    }

    /// Adds what the start of the text says to `fields`, and returns them with the rest of the text.
    pub(super) fn read_start<'a>(&self, mut fields: DateFields, mut text: &'a str) -> Option<(DateFields, &'a str)> {
        for (index, part) in self.parts.iter().enumerate() {
            match *part {
                Part::Literal(ref literal) => text = text.strip_prefix(literal.as_str())?,
                Part::Field(letter, count) if part.is_number() => {
                    // Only the width can end a number that touches the next, as in yyyyMMdd.
                    let is_number = |index| self.parts.get(index).is_some_and(Part::is_number);
                    let (ends_by_width, follows_number) = (is_number(index + 1), is_number(index.wrapping_sub(1)));
                    let found = text.bytes().take_while(u8::is_ascii_digit).count();
                    let width =
                        if ends_by_width || follows_number { Some(count).filter(|_| count <= found)? } else { found };
                    let value: i32 = text[..width].parse().ok()?;
                    text = &text[width..];
                    match (letter, width) {
                        ('y', 4) => fields.year = value,
                        ('y', 2) if count == 2 => fields.year = value + if value < 69 { 2000 } else { 1900 },
                        ('S', ..=9) => fields.nanos = value * 10i32.pow(9 - width as u32),
                        ('M', ..=2) => fields.month = Some(value as i8),
                        ('d', ..=2) => fields.day = Some(value as i8),
                        ('H' | 'h', ..=2) => fields.hour = value as i8,
                        ('m', ..=2) => fields.minute = value as i8,
                        ('s', ..=2) => fields.second = value as i8,
                        _ => return None,
                    }
                }
                Part::Field('M', _) => fields.month = Some(1 + take_name(&mut text, MONTHS)? as i8),
                Part::Field('E', _) => fields.weekday = Some(take_name(&mut text, WEEKDAYS)? as i8),
                Part::Field('a', _) => fields.afternoon = Some(take_name(&mut text, "am pm")? == 1),
                Part::Field(..) => fields.offset = Some(take_offset(&mut text)?),
            }
        }
        Some((fields, text))
    }
}

/// The parts of a date that have been read so far.
#[derive(Clone, Copy, Default)]
pub(super) struct DateFields {
    year: i32,
    month: Option<i8>,
    day: Option<i8>,
    /// Days since Monday.
    weekday: Option<i8>,
    hour: i8,
    afternoon: Option<bool>,
    minute: i8,
    second: i8,
    nanos: i32,
    offset: Option<i32>,
}

impl DateFields {
    pub fn wall_clock(self) -> Option<WallClock> {
        let since_1970 = self.date_time()?.duration_since(Offset::UTC.to_datetime(jiff::Timestamp::UNIX_EPOCH));
        let millis = since_1970.as_nanos().div_euclid(1_000_000);
        Some(WallClock { millis, offset: self.offset, is_truncated: self.nanos % 1_000_000 != 0 })
    }

    pub fn has_right_weekday(self) -> bool {
        self.weekday.is_none() || self.weekday == self.date_time().map(|date| date.weekday().to_monday_zero_offset())
    }

    fn date_time(self) -> Option<DateTime> {
        let hour = match self.afternoon {
            Some(afternoon) => Some(self.hour).filter(|hour| (1..=12).contains(hour))? % 12 + 12 * i8::from(afternoon),
            // Without AM/PM, `hh` is the 24-hour clock, as Cals's samples mean it.
            None => self.hour,
        };
        let (month, day) = (self.month.unwrap_or(1), self.day.unwrap_or(1));
        DateTime::new(self.year as i16, month, day, hour, self.minute, self.second, self.nanos).ok()
    }
}

/// Takes one of the English names, or its first three letters, and returns its index.
fn take_name(text: &mut &str, names: &str) -> Option<usize> {
    let (word, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_alphabetic).count());
    *text = rest;
    let is_word = |name: &str| name.eq_ignore_ascii_case(word);
    names.split(' ').position(|name| is_word(name) || name.get(..3).is_some_and(is_word))
}

/// Takes `Z`, `UTC`, `GMT+01:00` or `-0530`. Other zone names are ambiguous: CST is three different zones.
fn take_offset(text: &mut &str) -> Option<i32> {
    let unnamed = ["Z", "UTC", "GMT"].iter().find_map(|name| text.strip_prefix(name));
    let signed = unnamed.unwrap_or(text);
    let Some(digits) = signed.strip_prefix(['+', '-']) else {
        *text = unnamed?;
        return Some(0);
    };
    *text = digits.trim_start_matches(|c: char| c.is_ascii_digit() || c == ':');
    WallClock::parse_offset(&signed[..signed.len() - text.len()])
}
