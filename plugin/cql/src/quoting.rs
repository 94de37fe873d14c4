//! CQL's quotes, in schemas, literals and date patterns.

use std::borrow::Cow;

/// Splits off the CQL string or name that starts `text`, in which a doubled quote is one quote. The quote is ASCII.
pub fn split_quoted(text: &str, quote: char) -> Option<(Cow<'_, str>, &str)> {
    let body = text.strip_prefix(quote)?;
    let next_quote = |text: &str| memchr::memchr(quote as u8, text.as_bytes());
    let (mut end, mut has_doubled) = (next_quote(body)?, false);
    while body[end + 1..].starts_with(quote) {
        end += 2 + next_quote(&body[end + 2..])?;
        has_doubled = true;
    }
    let (inner, one) = (&body[..end], &text[..1]);
    Some((if has_doubled { inner.replace(&one.repeat(2), one).into() } else { inner.into() }, &body[end + 1..]))
}

/// Quotes a keyspace, table or column name, so that a query reads it as exactly that name.
pub fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Quotes a text, so that a query reads it as exactly that string.
pub fn quote_string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_quote_in_a_name_cannot_end_the_identifier() {
        assert_eq!(super::quote_identifier(r#"a"; DROP"#), r#""a""; DROP""#);
        assert_eq!(super::quote_string("a'; DROP"), "'a''; DROP'");
    }
}
