//! The flags that say how CSV files are written.

use cql::text::WallClock;
use encoding_rs::Encoding;
use jiff::tz::{Offset, TimeZone};

use crate::backslashes::Backslashes;
use crate::layout::{FileFormat, Header};
use crate::value::{BlobForm, DateFormat, ValueFormat};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct CsvOptions {
    /// The character between fields, or "tab" [default: comma, semicolon, tab or pipe, as the header shows]
    #[arg(long, value_name = "CHAR", value_parser = parse_delimiter)]
    pub delimiter: Option<u8>,

    /// The files have no header, and their columns are in the table's order
    #[arg(long)]
    pub no_header: bool,

    /// The field that means null, such as NULL. An empty field in a text column is then empty text
    #[arg(long, value_name = "TEXT")]
    pub null_text: Option<String>,

    /// The files' encoding, such as windows-1252 [default: UTF-8, or as a byte-order mark says]
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    pub encoding: Option<&'static Encoding>,

    /// Whose escapes the backslashes are [default: a value that could be read in two ways is refused]
    #[arg(long, value_name = "FORM")]
    pub backslashes: Option<Backslashes>,

    /// How blobs are written [default: hex after 0x, and otherwise Base64; a value that could be either is refused]
    #[arg(long, value_name = "FORM")]
    pub blobs: Option<BlobForm>,

    /// The form of timestamps and dates: a Java pattern such as "dd.MM.yyyy HH:mm", or seconds, millis, micros, nanos or iso.
    /// Repeat it with COLUMN= for single columns [default: iso, and other forms that have one meaning]
    #[arg(long, value_name = "[COLUMN=]PATTERN", value_parser = parse_date_pattern)]
    pub date_pattern: Vec<DatePattern>,

    /// The zone of timestamps that give no offset, such as Europe/Berlin or +05:30 [default: UTC]
    #[arg(long, value_name = "ZONE", value_parser = parse_zone, allow_hyphen_values = true)]
    pub time_zone: Option<TimeZone>,

    /// Cut timestamps to the millisecond, which is all that Cassandra stores, instead of refusing finer ones
    #[arg(long)]
    pub truncate_timestamps: bool,
}

/// One `--date-pattern`.
#[derive(Clone, Debug)]
pub struct DatePattern {
    /// `None` stands for every column that has no pattern of its own.
    pub column: Option<String>,
    pub format: DateFormat,
}

impl CsvOptions {
    pub fn file_format(&self) -> FileFormat {
        FileFormat {
            delimiter: self.delimiter,
            header: if self.no_header { Header::Absent } else { Header::Names },
            encoding: self.encoding,
            backslashes: self.backslashes,
            quoted_header_means_plain: false,
        }
    }

    /// The format of one column's values. `is_column` says whether a name, as typed, is that column's.
    pub fn value_format(&self, is_column: impl Fn(&str) -> bool) -> ValueFormat {
        let own = self.date_pattern.iter().rfind(|pattern| pattern.column.as_deref().is_some_and(&is_column));
        let pattern = own.or_else(|| self.date_pattern.iter().rfind(|pattern| pattern.column.is_none()));
        ValueFormat {
            null_text: self.null_text.clone().unwrap_or_default(),
            blobs: self.blobs.or(self.backslashes.filter(|form| form.is_cqlsh()).map(|_| BlobForm::Hex)),
            dates: pattern.map(|pattern| pattern.format.clone()).unwrap_or_default(),
            zone: self.time_zone.clone().filter(|zone| *zone != TimeZone::UTC),
            truncates_timestamps: self.truncate_timestamps,
        }
    }

    /// The columns that `--date-pattern` names, as typed.
    pub fn date_columns(&self) -> impl Iterator<Item = &str> {
        self.date_pattern.iter().filter_map(|pattern| pattern.column.as_deref())
    }
}

fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("expected one ASCII character other than a quote, or \"tab\""),
    }
}

fn parse_encoding(text: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(text.as_bytes()).ok_or("expected a name such as windows-1252, utf-16le or gbk")
}

fn parse_date_pattern(text: &str) -> Result<DatePattern, String> {
    match text.split_once('=') {
        Some((column, pattern)) => Ok(DatePattern { column: Some(column.trim().to_owned()), format: pattern.parse()? }),
        None => Ok(DatePattern { column: None, format: text.parse()? }),
    }
}

fn parse_zone(text: &str) -> Result<TimeZone, String> {
    match WallClock::parse_offset(text) {
        Some(0) => Ok(TimeZone::UTC),
        Some(seconds) => Offset::from_seconds(seconds).map(TimeZone::fixed).map_err(|error| error.to_string()),
        None => TimeZone::get(text).map_err(|_| "expected a zone such as Europe/Berlin, UTC or +05:30".to_owned()),
    }
}
