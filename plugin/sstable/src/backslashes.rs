//! In CSV a backslash is itself, but cqlsh and DSBulk write escapes with it, and nothing in a file says which holds.

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Backslashes {
    Plain,
    Dsbulk,
}

/// Refuses a field that may stand for another value.
pub fn check(stated: Option<Backslashes>, field: &str, is_quoted: bool) -> Result<(), &'static str> {
    match stated {
        // cqlsh escapes a value, and Python's CSV writer then doubles each backslash or, before 3.10, adds quotes.
        None if has_only_escapes(field, r"\\") || (is_quoted && has_only_escapes(field, r"\")) => {
            Err("its backslashes may be escapes; give --backslashes plain to keep them, or --backslashes dsbulk for a \
                 file from DSBulk. The escapes of cqlsh's COPY TO cannot be read")
        }
        Some(Backslashes::Dsbulk) if !is_quoted && field.contains(r#"\""#) => Err(
            "it has \\\" outside quotes, as cqlsh's COPY TO writes and DSBulk does not; cqlsh's escapes cannot be read",
        ),
        _ => Ok(()),
    }
}

/// Whether there are backslashes, and all are in escapes of cqlsh's, with `backslash` written for each.
fn has_only_escapes(field: &str, backslash: &str) -> bool {
    let mut rest = field;
    while let Some(at) = rest.find('\\') {
        let escape = &rest[at..];
        let after = escape.strip_prefix(r#"\""#).or_else(|| {
            let code = escape.strip_prefix(backslash)?;
            let is_hex = |digits: &&str| digits.get(..2).is_some_and(|pair| u8::from_str_radix(pair, 16).is_ok());
            (code.strip_prefix(backslash))
                .or_else(|| code.strip_prefix(['n', 'r', 't']))
                .or_else(|| code.strip_prefix('x').filter(is_hex))
        });
        let Some(after) = after else { return false };
        rest = after;
    }
    // They escape every quote too, which tells their values from JSON.
    rest.len() < field.len() && field.matches('"').count() == field.matches(r#"\""#).count()
}
