//! Sizes, durations and counts as people type and read them. The parsers are clap value parsers.

use std::time::Duration;

pub use indicatif::{HumanBytes, HumanCount};
use jiff::{Span, SpanRelativeTo};

pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    text.parse::<bytesize::ByteSize>().map(|size| size.as_u64()).map_err(|_| "expected a size, such as 256MiB or 2GB")
}

/// A whole number, which may have underscores in it, or end in `k` or `M`.
pub fn parse_amount(text: &str) -> Result<i64, &'static str> {
    let (digits, factor) = (text.strip_suffix(['k', 'K']).map(|digits| (digits, 1000)))
        .or(text.strip_suffix('M').map(|digits| (digits, 1_000_000)))
        .unwrap_or((text, 1));
    let number = digits.replace('_', "").parse::<i64>().ok().and_then(|number| number.checked_mul(factor));
    number.ok_or("expected a whole number, such as 50000, 50k or 2M")
}

/// A bare number counts seconds.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let spelled = || text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok();
    text.parse().map(Duration::from_secs).ok().or_else(spelled).ok_or("expected a duration, such as 30s, 15m or 2h")
}

/// `1 key`, `2,500 keys`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// The two largest units: `45s`, `3m 20s`, `11d 14h`.
pub fn human_duration(duration: Duration) -> String {
    const UNITS: [(u64, char); 4] = [(86_400, 'd'), (3600, 'h'), (60, 'm'), (1, 's')];
    let seconds = duration.as_secs();
    let Some(&[(large, large_name), (small, small_name)]) = UNITS.windows(2).find(|pair| seconds >= pair[0].0) else {
        return format!("{seconds}s");
    };
    match seconds % large / small {
        0 => format!("{}{large_name}", seconds / large),
        rest => format!("{}{large_name} {rest}{small_name}", seconds / large),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_may_be_shortened() {
        assert_eq!(["-1", "50k", "2M", "1_000"].map(parse_amount), [-1, 50_000, 2_000_000, 1000].map(Ok));
        assert!(["1.000", "1,000", "2m", "9999999999999M"].iter().all(|text| parse_amount(text).is_err()));
    }

    #[test]
    fn durations_read_as_they_print() {
        for text in ["0s", "45s", "15m", "3m 20s", "11d 14h"] {
            assert_eq!(human_duration(parse_duration(text).unwrap()), text);
        }
        assert_eq!(parse_duration("5 minutes"), parse_duration("300"));
        assert!(parse_duration("-1s").is_err());
    }
}
