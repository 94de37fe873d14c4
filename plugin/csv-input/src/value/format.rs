//! How the values of one column are written.

use cql::Scalar;
use cql::text::read_typed;
use jiff::tz::TimeZone;

use super::blob::{self, BlobForm};
use super::dates::{self, DateFormat};
use crate::batch::Cell;

/// What databases and data frames write for null.
const NULL_WORDS: [&str; 9] = ["null", r"\N", "none", "nil", "na", "n/a", "#n/a", "nat", "nan"];

/// Why a text is no value of its type. It follows "column C, value V: " in a message.
pub type Problem = String;

#[derive(Clone, Debug, Default)]
pub struct ValueFormat {
    pub null_text: String,
    pub blobs: Option<BlobForm>,
    pub dates: DateFormat,
    /// The zone of timestamps that give no offset. `None` is UTC.
    pub zone: Option<TimeZone>,
    pub truncates_timestamps: bool,
}

impl ValueFormat {
    /// `scalar` is the column's type, or `None` for a collection, tuple, user type or vector.
    #[inline(always)]
    pub fn is_null(&self, scalar: Option<Scalar>, cell: Cell) -> bool {
        // The first byte rules out nearly every field.
        let is_value = |first: &u8| first.is_ascii_graphic() && self.null_text.as_bytes().first() != Some(first);
        !cell.text.as_bytes().first().is_some_and(is_value) && self.is_null_text(scalar, cell)
    }

    fn is_null_text(&self, scalar: Option<Scalar>, cell: Cell) -> bool {
        // A writer that quotes only where it must, as DSBulk and PostgreSQL do, writes "" for an empty value.
        let is_empty_value = cell.text.is_empty() && cell.quoted && !cell.quotes_freely;
        match scalar {
            Some(Scalar::Ascii | Scalar::Text | Scalar::Blob) if is_empty_value => false,
            Some(Scalar::Ascii | Scalar::Text) => cell.text == self.null_text,
            _ => cell.text.trim_ascii().is_empty() || cell.text.trim_ascii() == self.null_text,
        }
    }

    /// Appends the serialized value.
    #[inline]
    pub fn read(&self, scalar: Scalar, cell: Cell, out: &mut Vec<u8>) -> Result<(), Problem> {
        let text = cell.text;
        match scalar {
            Scalar::Timestamp => {
                let mut clock = self.dates.wall_clock(text)?;
                clock.is_truncated &= !self.truncates_timestamps;
                out.extend_from_slice(&dates::timestamp(clock, self.zone.as_ref())?.to_be_bytes());
                Ok(())
            }
            Scalar::Date => self.dates.date(text, out),
            Scalar::Blob => blob::read(self.blobs, cell, out),
            // Cassandra reads a zero-length number as null, and refuses some.
            _ if text.is_empty() && !scalar.is_text() => Err(cql::text::Error(scalar).to_string()),
            _ => read_typed(scalar, text, out).or_else(|error| read_with_zero_fraction(error, text, out)),
        }
    }

    /// The whole message for a value that was refused.
    #[cold]
    pub fn explain(&self, column: &str, text: &str, problem: &str) -> String {
        let (value, word) = (excerpt(text), text.trim_ascii());
        if word != self.null_text && NULL_WORDS.iter().any(|null| word.eq_ignore_ascii_case(null)) {
            return format!("column {column}, value {value}: {problem}. If it means null, give --null-text '{word}'");
        }
        format!("column {column}, value {value}: {problem}")
    }
}

/// Gives a text that was no value of its type a second chance.
#[cold]
fn read_with_zero_fraction(
    error @ cql::text::Error(scalar): cql::text::Error,
    text: &str,
    out: &mut Vec<u8>,
) -> Result<(), Problem> {
    match without_zero_fraction(scalar, text) {
        Some(whole) => read_typed(scalar, whole, out).map_err(|error| error.to_string()),
        None if text.contains(".000") && without_zero_fraction(scalar, &format!("{}0", text.trim())).is_some() => {
            Err(format!("{error}, and the point may separate thousands; write the number without it"))
        }
        None => Err(error.to_string()),
    }
}

/// The whole part of an integer that a spreadsheet or a data frame wrote as `1.0`.
fn without_zero_fraction(scalar: Scalar, text: &str) -> Option<&str> {
    use Scalar::{BigInt, Int, SmallInt, TinyInt, Varint};
    let (whole, fraction) = text.trim().split_once('.')?;
    let digits = whole.trim_start_matches(['-', '+']);
    // Much of the world writes a thousand as 1.000.
    let may_be_thousands = fraction.len() == 3 && digits.len() <= 3 && digits != "0";
    let is_zero = !fraction.is_empty() && fraction.bytes().all(|digit| digit == b'0');
    let is_number = !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit());
    let is_integer_type = matches!(scalar, TinyInt | SmallInt | Int | BigInt | Varint);
    (is_integer_type && is_number && is_zero && !may_be_thousands).then_some(whole)
}

/// A user's value for a message: quoted, with control characters escaped, and cut short if it is long.
pub fn excerpt(value: &str) -> String {
    match value.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &value[..end]),
        None => format!("{value:?}"),
    }
}
