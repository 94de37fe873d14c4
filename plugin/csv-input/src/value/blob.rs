//! Blobs in hex, as cqlsh writes them, or in Base64, as DSBulk does. A text such as `0xAB` is valid in both.

use std::ops::RangeInclusive;

use cql::Scalar;

use crate::batch::Cell;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum BlobForm {
    Hex,
    Base64,
}

pub(super) fn read(stated: Option<BlobForm>, cell: Cell, out: &mut Vec<u8>) -> Result<(), String> {
    let text = cell.text.trim_ascii();
    let digits = ["0x", "0X", r"\x"].iter().find_map(|prefix| text.strip_prefix(prefix));
    match stated.map_or_else(|| form_of(text, digits, cell.may_be_base64), Ok)? {
        BlobForm::Hex => {
            let (digits, start) = (digits.unwrap_or(text), out.len());
            out.resize(start + digits.len() / 2, 0);
            hex::decode_to_slice(digits, &mut out[start..])
                .map_err(|_| "expected a blob in hex, such as 0xcafe; --blobs base64 reads Base64".to_owned())
        }
        BlobForm::Base64 => cql::text::read(Scalar::Blob, text.as_bytes(), out)
            .map_err(|_| "expected a blob in Base64, such as yv4=, or in hex, such as 0xcafe".to_owned()),
    }
}

/// `digits` is what follows the prefix of hex, if the text has one.
fn form_of(text: &str, digits: Option<&str>, may_be_base64: bool) -> Result<BlobForm, &'static str> {
    let Some(digits) = digits else {
        return match text {
            "null" | "NULL" | "None" => Err("it would be read as Base64; give --blobs base64 if it is that"),
            _ if looks_like_bare_hex(text) => {
                Err("it looks like hex, but would be read as Base64; put 0x before hex, or give --blobs hex")
            }
            _ => Ok(BlobForm::Base64),
        };
    };
    if !may_be_base64 || !text.len().is_multiple_of(4) || text.starts_with('\\') {
        Ok(BlobForm::Hex)
    } else if digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        Err("it is valid both as hex and as Base64; give --backslashes cqlsh for a file from cqlsh, --blobs base64 \
             for DSBulk's default, or --blobs hex")
    } else {
        Ok(BlobForm::Base64)
    }
}

/// Whether the text is such as a checksum. Base64 of this length almost never is, except for the `AAAA` of zeros.
fn looks_like_bare_hex(text: &str) -> bool {
    let is_hex =
        |letters: RangeInclusive<u8>| text.bytes().all(|byte| byte.is_ascii_digit() || letters.contains(&byte));
    text.len() >= 16 && (is_hex(b'a'..=b'f') || is_hex(b'A'..=b'F')) && text.bytes().any(|byte| byte.is_ascii_digit())
}
