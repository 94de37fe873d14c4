//! Takes a JSON object apart without decoding or copying its values.

use std::borrow::Cow;
use std::fmt;

use serde::Deserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde_json::value::RawValue;

/// A string that is copied only if it has escapes.
#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Members<F>(F);

impl<'a, F: FnMut(&str, &'a str) -> Option<()>> Visitor<'a> for Members<F> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<(), A::Error> {
        while let Some((name, value)) = members.next_entry::<Text<'a>, &'a RawValue>()? {
            self.0(&name.0, value.get()).ok_or_else(|| A::Error::custom("a member was refused"))?;
        }
        Ok(())
    }
}

/// Calls `each` with the name and the JSON text of every member.
pub fn read_members<'a>(object: &'a [u8], each: impl FnMut(&str, &'a str) -> Option<()>) -> Option<()> {
    let mut reader = serde_json::Deserializer::from_str(str::from_utf8(object).ok()?);
    reader.deserialize_map(Members(each)).and_then(|()| reader.end()).ok()
}

pub fn read_string(json: &str) -> Option<Cow<'_, str>> {
    serde_json::from_str::<Text<'_>>(json).ok().map(|text| text.0)
}

/// Jackson puts NaN and the infinities in quotes.
pub fn read_float<F: std::str::FromStr>(json: &str) -> Option<F> {
    json.trim_matches('"').parse().ok()
}
