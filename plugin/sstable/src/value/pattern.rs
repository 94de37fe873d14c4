//! Java's `SimpleDateFormat` patterns, read strictly: the whole text must match, and month 13 is no date.

use std::fmt;
use std::str::FromStr;

use cql::text::WallClock;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::quoting::split_quoted;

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
        let pattern = Pattern { text: text.to_owned(), parts };
        if !pattern.has('y') || (pattern.has('d') && !pattern.has('M')) || (pattern.has('a') && !pattern.has('h')) {
            return Err("a pattern needs a year (yyyy), a month (MM) beside a day, and hh beside AM/PM".to_owned());
        }
        if pattern.has('m') && !pattern.has('H') && !pattern.has('h') {
            return Err("the pattern has a minute but no hour; MM is the month and mm the minute".to_owned());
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
    fn has(&self, letter: char) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Field(found, _) if *found == letter))
    }

    pub fn read(&self, mut text: &str) -> Option<WallClock> {
        let (mut year, mut month, mut day, mut hour, mut minute, mut second, mut nanos) = (0, 1, 1, 0, 0, 0, 0);
        let (mut afternoon, mut offset) = (None, None);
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
                        ('y', 4) => year = value,
                        ('y', 2) if count == 2 => year = value + if value < 69 { 2000 } else { 1900 },
                        ('S', ..=9) => nanos = value * 10i32.pow(9 - width as u32),
                        ('M', ..=2) => month = value as i8,
                        ('d', ..=2) => day = value as i8,
                        ('H' | 'h', ..=2) => hour = value as i8,
                        ('m', ..=2) => minute = value as i8,
                        ('s', ..=2) => second = value as i8,
                        _ => return None,
                    }
                }
                Part::Field('M', _) => month = 1 + take_name(&mut text, MONTHS)? as i8,
                Part::Field('E', _) => drop(take_name(&mut text, WEEKDAYS)?),
                Part::Field('a', _) => afternoon = Some(take_name(&mut text, "am pm")? == 1),
                Part::Field(..) => offset = Some(take_offset(&mut text)?),
            }
        }
        // Without AM/PM, `hh` is the 24-hour clock, as Cals's samples mean it.
        if let Some(afternoon) = afternoon {
            hour = Some(hour).filter(|hour| (1..=12).contains(hour))? % 12 + if afternoon { 12 } else { 0 };
        }
        let clock = DateTime::new(year as i16, month, day, hour, minute, second, nanos).ok()?;
        let millis = clock.duration_since(Offset::UTC.to_datetime(jiff::Timestamp::UNIX_EPOCH)).as_millis();
        (text.is_empty() && nanos % 1_000_000 == 0).then_some(WallClock { millis, offset })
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
