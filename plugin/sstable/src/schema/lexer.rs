//! Cuts CQL into tokens.

use std::fmt;

use super::Error;
use cql::split_quoted;

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    /// A keyword, a number, or an unquoted name in lower case.
    Word(String),
    QuotedName(String),
    String(String),
    Symbol(char),
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Token::Word(text) | Token::QuotedName(text) | Token::String(text) => write!(f, "{text:?}"),
            Token::Symbol(symbol) => write!(f, "{symbol:?}"),
        }
    }
}

/// Each token with its line.
pub fn tokens(mut text: &str) -> Result<Vec<(Token, usize)>, Error> {
    let (mut tokens, mut line) = (Vec::new(), 1);
    while let Some(first) = text.chars().next() {
        let unclosed = |what| Error::at(line, format!("this {what} is never closed"));
        let (token, rest) = if text.starts_with("--") || text.starts_with("//") {
            (None, text.trim_start_matches(|c| c != '\n' && c != '\r'))
        } else if let Some(comment) = text.strip_prefix("/*") {
            (None, comment.split_once("*/").ok_or_else(|| unclosed("comment"))?.1)
        } else if let Some(string) = text.strip_prefix("$$") {
            let (string, rest) = string.split_once("$$").ok_or_else(|| unclosed("string"))?;
            (Some(Token::String(string.to_owned())), rest)
        } else if first == '\'' || first == '"' {
            let (inner, rest) = split_quoted(text, first).ok_or_else(|| unclosed("quote"))?;
            if first == '"' && inner.contains(char::REPLACEMENT_CHARACTER) {
                return Err(Error::at(line, "this name is not valid UTF-8; save the file as UTF-8"));
            }
            (Some(if first == '"' { Token::QuotedName(inner.into()) } else { Token::String(inner.into()) }), rest)
        } else if is_in_word(first) {
            let rest = text.trim_start_matches(is_in_word);
            (Some(Token::Word(text[..text.len() - rest.len()].to_ascii_lowercase())), rest)
        } else {
            ((!first.is_whitespace()).then_some(Token::Symbol(first)), &text[first.len_utf8()..])
        };
        tokens.extend(token.map(|token| (token, line)));
        line += text[..text.len() - rest.len()].matches('\n').count();
        text = rest;
    }
    Ok(tokens)
}

pub fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
