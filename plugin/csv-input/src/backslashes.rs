//! In RFC 4180 a backslash is an ordinary character, but cqlsh and DSBulk write escapes with it, each in its own way.

use clap::ValueEnum;

use crate::tokenizer::unescape;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Backslashes {
    /// A backslash is an ordinary character
    Plain,
    /// As DSBulk and the backfill's export files have them
    Dsbulk,
    /// As cqlsh's COPY TO writes them on Python 3.10 and later
    Cqlsh,
    /// As cqlsh's COPY TO writes them on Python 3.9 and earlier
    CqlshOld,
}

/// A field as written, without the quotes around it.
#[derive(Clone, Copy)]
pub(crate) struct Written<'a> {
    pub text: &'a str,
    pub quoted: bool,
    pub delimiter: u8,
}

impl Backslashes {
    pub(crate) const ANY: &[Backslashes] = &[Self::Plain, Self::Dsbulk, Self::Cqlsh, Self::CqlshOld];
    pub(crate) const ESCAPING: &[Backslashes] = &[Self::Dsbulk, Self::Cqlsh, Self::CqlshOld];

    pub fn is_cqlsh(self) -> bool {
        matches!(self, Self::Cqlsh | Self::CqlshOld)
    }

    pub(crate) fn alone(self) -> &'static [Backslashes] {
        std::slice::from_ref(&Self::ANY[self as usize])
    }

    /// Appends the field's value. Returns `None` if this form's writer cannot have produced the field.
    fn read(self, field: Written, value: &mut Vec<u8>) -> Option<()> {
        let Written { text, quoted, delimiter } = field;
        match self {
            Self::Plain if quoted => unescape(text.as_bytes(), b'"', b'"', value),
            Self::Dsbulk if quoted => unescape(text.as_bytes(), b'"', b'\\', value),
            // DSBulk puts quotes around any value that holds one.
            Self::Dsbulk if text.contains(r#"\""#) => None,
            Self::Plain | Self::Dsbulk => {
                value.extend_from_slice(text.as_bytes());
                Some(())
            }
            // Python's CSV writer doubles each backslash since 3.10. Before, it put quotes around the value instead.
            Self::Cqlsh if quoted && text.contains('\\') && !text.as_bytes().contains(&delimiter) => None,
            Self::Cqlsh => read_cqlsh(text, r"\\", value),
            Self::CqlshOld if !quoted && text.matches('\\').count() > text.matches('"').count() => None,
            Self::CqlshOld => read_cqlsh(text, r"\", value),
        }
    }

    fn refusal(self) -> &'static str {
        match self {
            Self::Plain => "it has a quote that is not doubled",
            Self::Dsbulk => {
                "DSBulk does not write such quotes or backslashes; give --backslashes cqlsh for a file from cqlsh's \
                 COPY TO, or plain for any other"
            }
            Self::Cqlsh => {
                "cqlsh on Python 3.10 or later does not write such quotes or backslashes; give --backslashes cqlsh-old \
                 for an earlier Python, dsbulk for DSBulk, or plain for any other file"
            }
            Self::CqlshOld => {
                "cqlsh on Python 3.9 or earlier does not write such quotes or backslashes; give --backslashes cqlsh \
                 for a later Python, dsbulk for DSBulk, or plain for any other file"
            }
        }
    }
}

/// Puts a field's value into `value`, if all of the `forms` that can have produced the field agree on it.
pub(crate) fn read(forms: &[Backslashes], field: Written, value: &mut Vec<u8>) -> Result<(), &'static str> {
    const UNCLEAR: &str = "its backslashes can be read in more than one way; give --backslashes dsbulk, cqlsh or \
        cqlsh-old for a file from those tools, or --backslashes plain to keep them";
    let mut others = forms.iter();
    let is_read = others.any(|form| {
        value.clear();
        form.read(field, value).is_some()
    });
    if !is_read {
        return Err(if let [stated] = forms { stated.refusal() } else { UNCLEAR });
    }
    if !field.text.contains('\\') {
        return Ok(());
    }
    let disagrees = |form: &Backslashes| {
        let mut other = Vec::new();
        form.read(field, &mut other).is_some() && other != *value
    };
    if others.any(disagrees) { Err(UNCLEAR) } else { Ok(()) }
}

/// cqlsh escapes backslashes and control characters as Python's `repr` does, and its CSV writer then escapes quotes.
/// `backslash` is what that writer makes of each of cqlsh's backslashes.
fn read_cqlsh(mut text: &str, backslash: &str, value: &mut Vec<u8>) -> Option<()> {
    while let Some(at) = text.find(['\\', '"']) {
        value.extend_from_slice(&text.as_bytes()[..at]);
        let (character, rest) = match text[at..].strip_prefix(r#"\""#) {
            Some(rest) => ('"', rest),
            None => python_escape(text[at..].strip_prefix(backslash)?, backslash)?,
        };
        value.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        text = rest;
    }
    value.extend_from_slice(text.as_bytes());
    Some(())
}

/// The character for the code that begins `text`, and the rest of the text.
fn python_escape<'a>(text: &'a str, backslash: &str) -> Option<(char, &'a str)> {
    if let Some(rest) = text.strip_prefix(backslash) {
        return Some(('\\', rest));
    }
    match text.split_at_checked(1)? {
        ("n", rest) => Some(('\n', rest)),
        ("r", rest) => Some(('\r', rest)),
        ("t", rest) => Some(('\t', rest)),
        ("x", rest) => {
            let (digits, rest) = rest.split_at_checked(2)?;
            let [code]: [u8; 1] = hex::FromHex::from_hex(digits).ok()?;
            matches!(code, 0..=0x08 | 0x0b | 0x0c | 0x0e..=0x1f | 0x7f..=0xa0).then_some((code.into(), rest))
        }
        _ => None,
    }
}
