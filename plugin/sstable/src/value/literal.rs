//! Collections, tuples, user types and vectors, written as CQL literals or as JSON. The type leads the parser, so
//! its depth is bounded by the schema's.

use std::borrow::Cow;
use std::ops::Range;

use cql::{Scalar, Type, UserType, split_quoted};
use csv_input::{Cell, Problem, ValueFormat, excerpt};

use super::{Elements, order};

const NULL: [u8; 4] = (-1i32).to_be_bytes();
/// Bounds the memory that sorting a set or a map takes.
const MAX_SORTED_ENTRIES: usize = 500_000;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(Problem),
    /// A short literal can stand for a long value: `{}` is a null for every field of its type.
    #[error("the value is too large once stored")]
    TooLarge,
}

macro_rules! invalid {
    ($($message:tt)*) => { Error::Invalid(format!($($message)*)) };
}

/// Appends a cell's value in its frozen form. It gives up once `out` is longer than `max_bytes`. After an error, `out`
/// may hold a part of the value.
#[inline]
pub fn read(
    format: &ValueFormat,
    data_type: &Type,
    cell: Cell,
    max_bytes: usize,
    out: &mut Vec<u8>,
) -> Result<(), Error> {
    match data_type {
        Type::Scalar(scalar) => format.read(*scalar, cell, out).map_err(Error::Invalid),
        _ => Parser { format, cell, max_bytes, rest: cell.text }.whole_value(data_type, out),
    }
}

struct Parser<'a> {
    format: &'a ValueFormat,
    cell: Cell<'a>,
    max_bytes: usize,
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn whole_value(mut self, data_type: &Type, out: &mut Vec<u8>) -> Result<(), Error> {
        self.value(data_type, false, out)?;
        self.skip_space();
        if self.rest.is_empty() { Ok(()) } else { Err(self.expected("the end of the value")) }
    }

    /// A colon ends an unquoted key, but belongs to any other value.
    fn value(&mut self, data_type: &Type, is_key: bool, out: &mut Vec<u8>) -> Result<(), Error> {
        let start = out.len();
        match (data_type, self.string()?) {
            (Type::Scalar(scalar), Some(text)) => self.scalar(*scalar, &text, out),
            (Type::Scalar(scalar), None) if scalar.is_text() => Err(self.expected("text in quotes")),
            // cqlsh writes a time without quotes, and a space after the colon that ends a key.
            (Type::Scalar(Scalar::Time), None) if is_key => {
                let (text, rest) = self.rest.split_at(self.rest.find(": ").unwrap_or(self.rest.len()));
                self.rest = rest;
                self.scalar(Scalar::Time, text, out)
            }
            (Type::Scalar(scalar), None) => match self.bare(is_key) {
                "" => Err(self.expected("a value")),
                // Outside quotes a blob is in hex. Any word of four letters would pass as Base64.
                text if *scalar == Scalar::Blob => match text.as_bytes() {
                    [b'0', b'x' | b'X', ..] if cql::text::read_typed(*scalar, text, out).is_ok() => Ok(()),
                    _ => Err(invalid!("at {}, expected a blob such as 0xcafe, or Base64 in quotes", excerpt(text))),
                },
                text => self.scalar(*scalar, text, out),
            },
            // JSON has only strings for keys, so it writes any other key inside one.
            (_, Some(text)) => {
                let copied = if let Cow::Owned(copy) = &text { copy.len() } else { 0 };
                let max_bytes = self.max_bytes.checked_sub(copied).ok_or(Error::TooLarge)?;
                Parser { max_bytes, rest: &text, ..*self }.whole_value(data_type, out)
            }
            (Type::List(element), None) => self.counted("[", out, |parser, out| parser.element(element, false, out)),
            (Type::Set(element), None) => {
                self.counted("{[", out, |parser, out| parser.element(element, false, out))?;
                sort(data_type, element, start, out)
            }
            (Type::Map(key, value), None) => {
                self.counted("{", out, |parser, out| {
                    parser.element(key, true, out)?;
                    parser.expect(b':')?;
                    parser.element(value, false, out)
                })?;
                sort(data_type, key, start, out)
            }
            (Type::Tuple(elements), None) => self.tuple(elements, out),
            (Type::User(user), None) => self.user(user, out),
            (Type::Vector(element, dimension), None) => self.vector(element, *dimension, out),
        }?;
        if out.len() > self.max_bytes { Err(Error::TooLarge) } else { Ok(()) }
    }

    fn scalar(&self, scalar: Scalar, text: &str, out: &mut Vec<u8>) -> Result<(), Error> {
        self.format
            .read(scalar, Cell { text, ..self.cell }, out)
            .map_err(|problem| invalid!("at {}, {problem}", excerpt(text)))
    }

    /// Appends a value after its length.
    fn element(&mut self, data_type: &Type, is_key: bool, out: &mut Vec<u8>) -> Result<(), Error> {
        if self.word("null") {
            return Err(invalid!("a collection cannot hold null"));
        }
        with_number_before(out, |out| {
            let start = out.len();
            self.value(data_type, is_key, out).map(|()| out.len() - start)
        })
    }

    fn nullable_element(&mut self, data_type: &Type, out: &mut Vec<u8>) -> Result<(), Error> {
        self.skip_space();
        // cqlsh writes nothing for a null field of a user type, and None for one of a tuple.
        if !(self.rest.starts_with([',', '}', ')']) || self.word("null") || self.word("none")) {
            return self.element(data_type, false, out);
        }
        out.extend_from_slice(&NULL);
        Ok(())
    }

    /// Appends items after their count.
    fn counted(
        &mut self,
        brackets: &str,
        out: &mut Vec<u8>,
        mut item: impl FnMut(&mut Self, &mut Vec<u8>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        with_number_before(out, |out| self.items(brackets, |parser| item(parser, out)))
    }

    fn tuple(&mut self, elements: &[Type], out: &mut Vec<u8>) -> Result<(), Error> {
        let wrong_size = || invalid!("expected a tuple of {} values", elements.len());
        let mut types = elements.iter();
        self.items("([", |parser| parser.nullable_element(types.next().ok_or_else(wrong_size)?, out))?;
        types.next().map_or(Ok(()), |_| Err(wrong_size()))
    }

    fn vector(&mut self, element: &Type, dimension: usize, out: &mut Vec<u8>) -> Result<(), Error> {
        let (width, mut length) = (element.fixed_width(), Vec::new());
        let count = self.items("[", |parser| {
            let start = out.len();
            parser.value(element, false, out)?;
            if width.is_none() {
                cql::vint::write((out.len() - start) as u64, &mut length);
                out.splice(start..start, length.drain(..));
            }
            Ok(())
        })?;
        if count == dimension { Ok(()) } else { Err(invalid!("expected a vector of {dimension} values, not {count}")) }
    }

    /// Fields may come in any order, and those left out are null.
    fn user(&mut self, user: &UserType, out: &mut Vec<u8>) -> Result<(), Error> {
        let start = out.len();
        let mut found: Vec<Option<Range<usize>>> = vec![None; user.fields.len()];
        self.items("{", |parser| {
            let index = parser.field(user)?;
            parser.expect(b':')?;
            let (field_start, (name, data_type)) = (out.len(), &user.fields[index]);
            parser.nullable_element(data_type, out)?;
            found[index]
                .replace(field_start..out.len())
                .map_or(Ok(()), |_| Err(invalid!("the field {name} is there twice")))
        })?;
        let as_written = start..out.len();
        for field in found {
            match field {
                Some(range) => out.extend_from_within(range),
                None => out.extend_from_slice(&NULL),
            }
        }
        out.drain(as_written);
        Ok(())
    }

    fn field(&mut self, user: &UserType) -> Result<usize, Error> {
        let written = self.string()?.unwrap_or_else(|| self.bare(true).into());
        let find = |name: &str| user.fields.iter().position(|field| field.0 == name);
        // Cassandra's JSON keeps the quotes of a case-sensitive name.
        let index =
            find(&written).or_else(|| find(written.trim_matches('"'))).or_else(|| find(&written.to_lowercase()));
        index.ok_or_else(|| invalid!("the type {} has no field {}", user.name, excerpt(&written)))
    }

    /// Reads items between commas, inside any of the opening brackets and its partner, and counts them.
    fn items(&mut self, brackets: &str, mut item: impl FnMut(&mut Self) -> Result<(), Error>) -> Result<usize, Error> {
        let close = match brackets.bytes().find(|&open| self.symbol(open)) {
            Some(b'(') => b')',
            Some(b'[') => b']',
            Some(_) => b'}',
            None => return Err(self.expected(&format!("'{}'", &brackets[..1]))),
        };
        let mut count = 0;
        while !self.symbol(close) {
            if count > 0 && !self.symbol(b',') {
                return Err(self.expected(&format!("',' or '{}'", close as char)));
            }
            item(self)?;
            count += 1;
        }
        Ok(count)
    }

    /// A CQL or JSON string, if one comes next.
    fn string(&mut self) -> Result<Option<Cow<'a, str>>, Error> {
        self.skip_space();
        let split = match self.rest.as_bytes() {
            [b'\'', ..] => split_quoted(self.rest, '\''),
            [b'"', ..] => split_json_string(self.rest),
            [b'$', b'$', ..] => self.rest[2..].split_once("$$").map(|(text, rest)| (text.into(), rest)),
            _ => return Ok(None),
        };
        let (text, rest) = split.ok_or_else(|| self.expected("a string with valid escapes and a closing quote"))?;
        self.rest = rest;
        Ok(Some(text))
    }

    fn bare(&mut self, is_key: bool) -> &'a str {
        let is_end = |byte| matches!(byte, b',' | b']' | b'}' | b')') || (is_key && byte == b':');
        let (text, rest) = self.rest.split_at(self.rest.bytes().position(is_end).unwrap_or(self.rest.len()));
        self.rest = rest;
        text.trim_ascii_end()
    }

    /// Takes this word, in any letter case, if it comes next.
    fn word(&mut self, word: &str) -> bool {
        self.skip_space();
        let before = self.rest;
        let is_next = before.bytes().next().is_some_and(|first| first.eq_ignore_ascii_case(&word.as_bytes()[0]))
            && self.bare(true).eq_ignore_ascii_case(word);
        if !is_next {
            self.rest = before;
        }
        is_next
    }

    fn skip_space(&mut self) {
        self.rest = self.rest.trim_ascii_start();
    }

    fn symbol(&mut self, symbol: u8) -> bool {
        self.skip_space();
        let found = self.rest.as_bytes().first() == Some(&symbol);
        self.rest = &self.rest[usize::from(found)..];
        found
    }

    fn expect(&mut self, symbol: u8) -> Result<(), Error> {
        if self.symbol(symbol) { Ok(()) } else { Err(self.expected(&format!("'{}'", symbol as char))) }
    }

    fn expected(&self, what: &str) -> Error {
        match self.rest {
            "" => invalid!("expected {what} at the end"),
            rest => invalid!("expected {what} at {}", excerpt(rest)),
        }
    }
}

fn split_json_string(text: &str) -> Option<(Cow<'_, str>, &str)> {
    let end = 1 + text[1..].bytes().position(|byte| byte == b'"' || byte == b'\\')?;
    if text.as_bytes()[end] == b'"' {
        return Some((text[1..end].into(), &text[end + 1..]));
    }
    let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
    Some((strings.next()?.ok()?.into(), &text[strings.byte_offset()..]))
}

/// Puts the length or count that `write` returns before what it appends.
fn with_number_before(
    out: &mut Vec<u8>,
    write: impl FnOnce(&mut Vec<u8>) -> Result<usize, Error>,
) -> Result<(), Error> {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    let number = write(out)? as i32;
    out[start..start + 4].copy_from_slice(&number.to_be_bytes());
    Ok(())
}

/// An element of a set, or a key and its value.
struct Entry {
    /// The first bytes of the sortable key, which settle most comparisons.
    head: u64,
    key: Range<u32>,
    bytes: Range<u32>,
}

fn narrow(range: Range<usize>) -> Range<u32> {
    range.start as u32..range.end as u32
}

fn widen(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}

/// Sorts the set or map at `start` by its keys, as Cassandra requires.
fn sort(collection: &Type, key_type: &Type, start: usize, out: &mut Vec<u8>) -> Result<(), Error> {
    let is_map = matches!(collection, Type::Map(..));
    let (mut keys, mut entries) = (Vec::with_capacity(2 * (out.len() - start)), Vec::with_capacity(16));
    let (mut elements, mut at) = (Elements::of(collection, &out[start..]).flatten(), start + 4);
    while let Some(key) = elements.next() {
        if entries.len() == MAX_SORTED_ENTRIES {
            return Err(invalid!("a set or a map may have at most {MAX_SORTED_ENTRIES} entries"));
        }
        let key_start = keys.len();
        order::write(key_type, key, &mut keys);
        let size = 4 + key.len() + if is_map { elements.next().map_or(0, |value| 4 + value.len()) } else { 0 };
        let head =
            keys[key_start..].iter().zip((0..8).rev()).map(|(&byte, place)| u64::from(byte) << (8 * place)).sum();
        entries.push(Entry { head, key: narrow(key_start..keys.len()), bytes: narrow(at..at + size) });
        at += size;
    }
    let key = |entry: &Entry| (entry.head, &keys[widen(&entry.key)]);
    if entries.is_sorted_by(|a, b| key(a) < key(b)) {
        return Ok(());
    }

    let count = entries.len();
    entries.sort_unstable_by_key(|entry| (key(entry), entry.bytes.start));
    entries.dedup_by(|a, b| key(a) == key(b));
    drop(keys);
    if is_map && entries.len() < count {
        return Err(invalid!("the map has one key twice"));
    }
    out.extend_from_slice(&(entries.len() as i32).to_be_bytes());
    entries.into_iter().for_each(|entry| out.extend_from_within(widen(&entry.bytes)));
    out.drain(start..at);
    Ok(())
}
