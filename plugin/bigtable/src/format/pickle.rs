//! Reads a Python pickle of protocol 2 to 5 as plain data. Nothing is imported or called: an object is only its class's
//! name and its contents.

use std::collections::HashMap;

use anyhow::{Context, bail, ensure};
use bytes::Buf;

/// The opcodes that are understood, by their names in Python's `pickletools`.
pub mod op {
    pub const PROTO: u8 = 0x80;
    pub const FRAME: u8 = 0x95;
    pub const STOP: u8 = b'.';
    pub const MARK: u8 = b'(';
    pub const NONE: u8 = b'N';
    pub const BININT: u8 = b'J';
    pub const BININT1: u8 = b'K';
    pub const BININT2: u8 = b'M';
    pub const LONG1: u8 = 0x8a;
    pub const BINUNICODE: u8 = b'X';
    pub const SHORT_BINUNICODE: u8 = 0x8c;
    pub const EMPTY_DICT: u8 = b'}';
    pub const EMPTY_LIST: u8 = b']';
    pub const EMPTY_TUPLE: u8 = b')';
    pub const TUPLE: u8 = b't';
    pub const TUPLE1: u8 = 0x85;
    pub const TUPLE3: u8 = 0x87;
    pub const APPEND: u8 = b'a';
    pub const APPENDS: u8 = b'e';
    pub const SETITEM: u8 = b's';
    pub const SETITEMS: u8 = b'u';
    pub const BINPUT: u8 = b'q';
    pub const LONG_BINPUT: u8 = b'r';
    pub const BINGET: u8 = b'h';
    pub const LONG_BINGET: u8 = b'j';
    pub const MEMOIZE: u8 = 0x94;
    pub const GLOBAL: u8 = b'c';
    pub const STACK_GLOBAL: u8 = 0x93;
    pub const NEWOBJ: u8 = 0x81;
    pub const REDUCE: u8 = b'R';
    pub const BUILD: u8 = b'b';
}

/// A place in [`Pickle::values`]. Values can be shared, and can even contain themselves.
pub type Id = usize;

pub enum Value<'a> {
    None,
    Integer(i64),
    Text(&'a str),
    /// A list or a tuple.
    List(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    Class(&'a str),
    /// `contents` is the object's state if it has one, or else the arguments of its constructor.
    Object {
        class: &'a str,
        contents: Id,
    },
}

#[derive(Default)]
pub struct Pickle<'a> {
    pub values: Vec<Value<'a>>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
}

impl<'a> Pickle<'a> {
    /// Returns the values and the outermost one. `allowed` lists classes by module and name.
    pub fn parse(mut input: &'a [u8], allowed: &[(&str, &str)]) -> anyhow::Result<(Pickle<'a>, Id)> {
        ensure!(matches!(take(&mut input, 2)?, [op::PROTO, 2..=5]), "it is not a pickle of protocol 2 to 5");
        let mut pickle = Pickle::default();
        loop {
            match take(&mut input, 1)?[0] {
                op::STOP => return pickle.pop().map(|root| (pickle, root)),
                opcode => pickle.apply(opcode, &mut input, allowed)?,
            }
        }
    }

    fn apply(&mut self, opcode: u8, input: &mut &'a [u8], allowed: &[(&str, &str)]) -> anyhow::Result<()> {
        let class = |module: &str, name: &'a str| {
            ensure!(allowed.contains(&(module, name)), "it names {module:?} {name:?}, which is not allowed");
            Ok(Value::Class(name))
        };
        let width = match opcode {
            op::BININT2 => 2,
            op::BINUNICODE | op::LONG_BINPUT | op::LONG_BINGET => 4,
            _ => 1,
        };
        match opcode {
            op::FRAME => drop(take(input, 8)?),
            op::MARK => self.marks.push(self.stack.len()),
            op::NONE => self.push(Value::None),
            op::BININT => self.push(Value::Integer(take(input, 4)?.get_i32_le().into())),
            op::BININT1 | op::BININT2 => self.push(Value::Integer(number(input, width)? as i64)),
            op::LONG1 => {
                let length = number(input, 1)? as usize;
                ensure!((1..=8).contains(&length), "a number has {length} bytes");
                let unused_bits = 64 - 8 * length;
                self.push(Value::Integer((number(input, length)? as i64) << unused_bits >> unused_bits));
            }
            op::BINUNICODE | op::SHORT_BINUNICODE => {
                let length = number(input, width)? as usize;
                self.push(Value::Text(str::from_utf8(take(input, length)?)?));
            }
            op::EMPTY_DICT => self.push(Value::Dict(Vec::new())),
            op::EMPTY_LIST | op::EMPTY_TUPLE => self.push(Value::List(Vec::new())),
            op::TUPLE | op::TUPLE1..=op::TUPLE3 => {
                let items = self.pop_items((opcode != op::TUPLE).then(|| usize::from(opcode - op::TUPLE1) + 1))?;
                self.push(Value::List(items));
            }
            op::APPEND => self.extend(Some(1))?,
            op::SETITEM => self.extend(Some(2))?,
            op::APPENDS | op::SETITEMS => self.extend(None)?,
            op::BINPUT | op::LONG_BINPUT => drop(self.memo.insert(number(input, width)?, self.top()?)),
            op::MEMOIZE => drop(self.memo.insert(self.memo.len() as u64, self.top()?)),
            op::BINGET | op::LONG_BINGET => {
                self.stack.push(*self.memo.get(&number(input, width)?).context("it refers to nothing")?);
            }
            op::GLOBAL => self.push(class(line(input)?, line(input)?)?),
            op::STACK_GLOBAL => {
                let (name, module) = (self.pop()?, self.pop()?);
                self.push(class(self.text(module)?, self.text(name)?)?);
            }
            op::NEWOBJ | op::REDUCE => {
                let (contents, class) = (self.pop()?, self.pop()?);
                let Value::Class(class) = self.values[class] else { bail!("it calls what is not a class") };
                self.push(Value::Object { class, contents });
            }
            op::BUILD => {
                let (state, object) = (self.pop()?, self.top()?);
                let Value::Object { contents, .. } = &mut self.values[object] else { bail!("it builds no object") };
                *contents = state;
            }
            _ => bail!("it uses the opcode {opcode:#04x}, which is not allowed"),
        }
        Ok(())
    }

    pub fn text(&self, id: Id) -> anyhow::Result<&'a str> {
        let Value::Text(text) = self.values[id] else { bail!("text was expected") };
        Ok(text)
    }

    pub fn integer(&self, id: Id) -> anyhow::Result<i64> {
        let Value::Integer(integer) = self.values[id] else { bail!("a number was expected") };
        Ok(integer)
    }

    pub fn list(&self, id: Id) -> anyhow::Result<&[Id]> {
        let Value::List(items) = &self.values[id] else { bail!("a list was expected") };
        Ok(items)
    }

    pub fn dict(&self, id: Id) -> anyhow::Result<&[[Id; 2]]> {
        match &self.values[id] {
            Value::Dict(items) if items.len() % 2 == 0 => Ok(items.as_chunks().0),
            _ => bail!("a dict was expected"),
        }
    }

    fn push(&mut self, value: Value<'a>) {
        self.stack.push(self.values.len());
        self.values.push(value);
    }

    fn top(&self) -> anyhow::Result<Id> {
        self.stack.last().copied().context("a value is missing")
    }

    fn pop(&mut self) -> anyhow::Result<Id> {
        self.stack.pop().context("a value is missing")
    }

    /// The last `count` values, or else those since the last mark.
    fn pop_items(&mut self, count: Option<usize>) -> anyhow::Result<Vec<Id>> {
        let start = count.map_or_else(|| self.marks.pop(), |count| self.stack.len().checked_sub(count));
        let start = start.filter(|&start| start <= self.stack.len()).context("a value is missing")?;
        Ok(self.stack.split_off(start))
    }

    fn extend(&mut self, count: Option<usize>) -> anyhow::Result<()> {
        let (more, target) = (self.pop_items(count)?, self.top()?);
        let (Value::List(items) | Value::Dict(items)) = &mut self.values[target] else { bail!("it adds to no list") };
        items.extend(more);
        Ok(())
    }
}

fn take<'a>(input: &mut &'a [u8], length: usize) -> anyhow::Result<&'a [u8]> {
    input.split_off(..length).context("it is cut short")
}

fn number(input: &mut &[u8], width: usize) -> anyhow::Result<u64> {
    Ok(take(input, width)?.get_uint_le(width))
}

fn line<'a>(input: &mut &'a [u8]) -> anyhow::Result<&'a str> {
    let length = input.iter().take_while(|&&byte| byte != b'\n').count();
    Ok(str::from_utf8(&take(input, length + 1)?[..length])?)
}
