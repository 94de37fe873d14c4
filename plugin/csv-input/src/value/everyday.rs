//! Dates as people, spreadsheets and programs write them, when no pattern is given.

use std::sync::LazyLock;

use cql::text::WallClock;

use super::pattern::{DateFields, Pattern};

/// The dates that have one meaning, and that a time may follow.
static DATES: LazyLock<Vec<Pattern>> = LazyLock::new(|| {
    patterns(&[
        "yyyy/MM/dd",
        "yyyy-MM-dd",
        "yyyy.MM.dd",
        "yyyy-MMM-dd",
        "dd MMM yyyy",
        "dd MMM, yyyy",
        "dd-MMM-yyyy",
        "dd/MMM/yyyy",
        "MMM dd, yyyy",
        "MMM dd yyyy",
        // Java's Date, date(1) and ctime put the year last.
        "MMM dd HH:mm:ss z yyyy",
        "MMM dd HH:mm:ss yyyy",
    ])
});
static DAY_FIRST: LazyLock<Vec<Pattern>> = LazyLock::new(|| patterns(&["dd/MM/yyyy", "dd.MM.yyyy", "dd-MM-yyyy"]));
static MONTH_FIRST: LazyLock<Vec<Pattern>> = LazyLock::new(|| patterns(&["MM/dd/yyyy", "MM.dd.yyyy", "MM-dd-yyyy"]));
static WEEKDAYS: LazyLock<Vec<Pattern>> = LazyLock::new(|| patterns(&["EEE, ", "EEE "]));
static BEFORE_TIME: LazyLock<Vec<Pattern>> = LazyLock::new(|| patterns(&[", ", " ", "'T'", ":"]));
static TIMES: LazyLock<Vec<Pattern>> =
    LazyLock::new(|| patterns(&["hh:mm:ss.SSS a", "hh:mm:ss a", "hh:mm a", "HH:mm:ss.SSS", "HH:mm:ss", "HH:mm"]));
static ZONES: LazyLock<Vec<Pattern>> = LazyLock::new(|| patterns(&[" z", "z"]));
/// The dates of twelve digits, which is also the length of the milliseconds from 1973 to 2001.
static COMPACT: LazyLock<Vec<Pattern>> =
    LazyLock::new(|| patterns(&["yyyyMMddHHmm", "yyMMddHHmmss", "ddMMyyyyHHmm", "MMddyyyyHHmm"]));

/// From 1800 to 2200, in milliseconds since 1970.
const PLAUSIBLE_COMPACT_DATES: std::ops::Range<i128> = -5_364_662_400_000..7_258_118_400_000;

fn patterns(texts: &[&str]) -> Vec<Pattern> {
    texts.iter().map(|text| Pattern::fragment(text).expect("the built-in patterns are valid")).collect()
}

/// Returns `None` for a text in no known form, and an error for one that has two meanings.
pub(super) fn read(text: &str) -> Result<Option<WallClock>, String> {
    // Some programs pad a day with a space, and Java puts a narrow one before AM and PM.
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if let Some(reading) = read_as(&DATES, &text) {
        return Ok(Some(reading.clock));
    }
    match (read_as(&DAY_FIRST, &text), read_as(&MONTH_FIRST, &text)) {
        (Some(one), Some(other)) if one.clock != other.clock => Err(format!(
            "either the day or the month may come first; give --date-pattern \"{}\" or \"{}\"",
            one.pattern(),
            other.pattern()
        )),
        (one, other) => Ok(one.or(other).map(|reading| reading.clock)),
    }
}

/// The pattern by which a number also reads as a date, such as 202105150311.
pub(super) fn compact_pattern(number: &str) -> Option<&'static Pattern> {
    let is_date =
        |pattern: &&Pattern| pattern.read(number).is_some_and(|it| PLAUSIBLE_COMPACT_DATES.contains(&it.millis));
    if number.len() == 12 { COMPACT.iter().find(is_date) } else { None }
}

struct Reading {
    clock: WallClock,
    fragments: Vec<&'static Pattern>,
}

impl Reading {
    fn pattern(&self) -> String {
        self.fragments.iter().map(ToString::to_string).collect()
    }
}

/// Reads an optional weekday, one of the `dates`, and an optional time and zone.
fn read_as(dates: &'static [Pattern], mut text: &str) -> Option<Reading> {
    let (mut fields, mut fragments) = (DateFields::default(), Vec::new());
    let mut take = |choices: &'static [Pattern]| {
        choices.iter().find_map(|pattern| {
            (fields, text) = pattern.read_start(fields, text)?;
            fragments.push(pattern);
            Some(())
        })
    };
    take(&WEEKDAYS);
    take(dates)?;
    if take(&BEFORE_TIME).is_some() {
        take(&TIMES)?;
        take(&ZONES);
    }
    let clock = fields.wall_clock().filter(|_| text.is_empty() && fields.has_right_weekday())?;
    Some(Reading { clock, fragments })
}
