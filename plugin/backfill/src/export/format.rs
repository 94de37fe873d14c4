//! The settings of the export files, as the journal stores them.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::compression::{Compression, Encoding};
use super::dialect::Dialect;

/// Everything that decides what the files look like. A run is resumed only with the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Format {
    pub dialect: Dialect,
    pub encoding: Encoding,
    pub compression: Compression,
    pub names: NameFormat,
    #[serde(rename = "rows_a_file")]
    pub rows_per_file: Option<u64>,
}

impl Format {
    /// Whether we, or the Java tool, would take a file of this name for part of an export.
    pub(super) fn is_export_like(&self, name: &str) -> bool {
        name.starts_with("output-") || self.names.number_of(name, self.compression.suffix()).is_some()
    }
}

/// A file name with a counter in it, such as `output-%06d.csv`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NameFormat {
    before: String,
    digits: u8,
    after: String,
}

impl Default for NameFormat {
    fn default() -> NameFormat {
        NameFormat { before: "output-".into(), digits: 6, after: ".csv".into() }
    }
}

impl NameFormat {
    pub fn name(&self, number: u64, suffix: &str) -> String {
        let suffix = if self.after.ends_with(suffix) { "" } else { suffix };
        format!("{}{number:0digits$}{}{suffix}", self.before, self.after, digits = usize::from(self.digits))
    }

    pub fn number_of(&self, name: &str, suffix: &str) -> Option<u64> {
        let rest = name.strip_prefix(&self.before).unwrap_or_default();
        let number = rest[..rest.bytes().take_while(u8::is_ascii_digit).count()].parse();
        number.ok().filter(|number| self.name(*number, suffix) == name)
    }
}

impl FromStr for NameFormat {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<NameFormat, Self::Err> {
        let parse = || {
            let (before, rest) = text.split_once('%')?;
            let (width, after) = rest.split_once('d')?;
            let digits = if width.is_empty() { 0 } else { width.strip_prefix('0')?.parse().ok()? };
            Some(NameFormat { before: before.into(), digits, after: after.into() })
        };
        let is_plain = !text.contains('/') && !text.starts_with('.') && text.matches('%').count() == 1;
        parse().filter(|_| is_plain).ok_or("expected a file name with one counter, such as output-%06d.csv")
    }
}
