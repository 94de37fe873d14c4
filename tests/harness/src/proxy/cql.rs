//! Frames of CQL's native protocol, version 4.

use std::collections::HashMap;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::{Fault, Frame, Protocol, lock, read_framed};

pub const SERVER_ERROR: i32 = 0x0000;
pub const UNAVAILABLE: i32 = 0x1000;
pub const OVERLOADED: i32 = 0x1001;
pub const BOOTSTRAPPING: i32 = 0x1002;
pub const READ_TIMEOUT: i32 = 0x1200;
pub const READ_FAILURE: i32 = 0x1300;
pub const UNAUTHORIZED: i32 = 0x2100;

const HEADER: usize = 9;
const ERROR: u8 = 0x00;
const SUPPORTED: u8 = 0x06;
const QUERY: u8 = 0x07;
const RESULT: u8 = 0x08;
const PREPARE: u8 = 0x09;
const EXECUTE: u8 = 0x0a;
const ROWS: i32 = 2;
const PREPARED: i32 = 4;
const HAS_WARNINGS: u8 = 0x08;
const HAS_VALUES: u8 = 0x01;
const HAS_PAGE_SIZE: u8 = 0x04;
const HAS_CURSOR: u8 = 0x08;
const ONE_TABLE: i32 = 0x01;
const MORE_PAGES: i32 = 0x02;
const NO_METADATA: i32 = 0x04;
/// The cursor of a forged first page. It is taken out of the next query again.
const START: &[u8] = b"from the start";

#[derive(Clone, Debug, Default)]
pub struct Query {
    /// Empty for a statement that was prepared elsewhere.
    pub statement: String,
    /// The bound values, such as the ends of a token range.
    pub values: Vec<Option<Vec<u8>>>,
    pub page_size: Option<i32>,
    pub cursor: Option<Vec<u8>>,
}

/// The texts of prepared statements by id. A driver prepares on one connection and executes on others.
pub(super) type Statements = Arc<Mutex<HashMap<Vec<u8>, String>>>;

pub(super) struct Cql {
    statements: Statements,
    /// By stream id.
    asked: Mutex<HashMap<[u8; 2], Arc<Query>>>,
}

impl Cql {
    pub(super) fn new(statements: Statements) -> Self {
        Self { statements, asked: Mutex::default() }
    }

    fn query(&self, bytes: &mut Vec<u8>) -> Query {
        let mut body = Body::of(bytes);
        let statement = match bytes[4] {
            EXECUTE => lock(&self.statements).get(body.short_bytes()).cloned().unwrap_or_default(),
            _ => String::from_utf8_lossy(body.bytes().unwrap_or_default()).into_owned(),
        };
        if bytes[4] == PREPARE {
            return Query { statement, ..Query::default() };
        }
        let _consistency = body.short();
        let (flags_at, flags) = (body.at, body.take(1)[0]);
        let count = if flags & HAS_VALUES == 0 { 0 } else { body.short() };
        let values = (0..count).map(|_| body.bytes().map(Vec::from)).collect();
        let page_size = (flags & HAS_PAGE_SIZE != 0).then(|| body.int());
        let cursor_at = body.at;
        let cursor = if flags & HAS_CURSOR == 0 { None } else { body.bytes().map(Vec::from) };
        if cursor.as_deref() == Some(START) {
            let range = cursor_at..body.at;
            bytes[flags_at] &= !HAS_CURSOR;
            remove(bytes, range);
        }
        Query { statement, values, page_size, cursor }
    }

    fn result(&self, bytes: &[u8], query: Arc<Query>) -> Frame {
        let mut body = Body::of(bytes);
        match body.int() {
            ROWS => return Frame::CqlRows(query),
            PREPARED => drop(lock(&self.statements).insert(body.short_bytes().into(), query.statement.clone())),
            _ => {}
        }
        Frame::CqlOther(RESULT)
    }
}

impl Protocol for Cql {
    fn read(&self, from: &mut dyn Read) -> io::Result<Vec<u8>> {
        read_framed(from, HEADER)
    }

    fn inspect(&self, bytes: &mut Vec<u8>, from_client: bool) -> Frame {
        let (stream, opcode) = ([bytes[2], bytes[3]], bytes[4]);
        let asked = if from_client { None } else { lock(&self.asked).remove(&stream) };
        match (opcode, asked) {
            (QUERY | EXECUTE | PREPARE, _) => {
                let query = Arc::new(self.query(bytes));
                lock(&self.asked).insert(stream, query.clone());
                if opcode == PREPARE { Frame::CqlOther(opcode) } else { Frame::CqlQuery(query) }
            }
            (RESULT, Some(query)) => self.result(bytes, query),
            (SUPPORTED, _) => {
                // Renames the option, so that the driver leaves the frames readable.
                if let Some(at) = bytes.windows(11).position(|window| window == b"COMPRESSION") {
                    bytes[at] = b'_';
                }
                Frame::CqlOther(opcode)
            }
            _ => Frame::CqlOther(opcode),
        }
    }

    fn forge(&self, fault: &Fault, frame: &Frame, bytes: &[u8]) -> Option<Vec<u8>> {
        let (opcode, body) = match (fault, frame) {
            (Fault::CqlError(code, message), _) => (ERROR, error(*code, message)),
            (Fault::EmptyPage, Frame::CqlRows(query)) => (RESULT, empty_page(bytes, query)),
            _ => return None,
        };
        Some([&[0x84, 0, bytes[2], bytes[3], opcode][..], &with_length(&body)].concat())
    }
}

fn error(code: i32, message: &str) -> Vec<u8> {
    // Each begins with LOCAL_QUORUM, then counts replicas: one was needed, and none answered.
    let details: &[u8] = match code {
        UNAVAILABLE => &[0, 6, 0, 0, 0, 1, 0, 0, 0, 0],
        READ_TIMEOUT => &[0, 6, 0, 0, 0, 0, 0, 0, 0, 1, 0],
        READ_FAILURE => &[0, 6, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1, 0],
        _ => &[],
    };
    [&code.to_be_bytes()[..], &(message.len() as u16).to_be_bytes(), message.as_bytes(), details].concat()
}

/// The real answer's columns, no rows, and the cursor that asks for the same page again.
fn empty_page(bytes: &[u8], query: &Query) -> Vec<u8> {
    let mut body = Body::of(bytes);
    let (kind, flags, columns) = (body.int(), body.int(), body.int());
    if flags & MORE_PAGES != 0 {
        body.bytes();
    }
    let start = body.at;
    if flags & NO_METADATA == 0 {
        let (table_names, names_per_column) = if flags & ONE_TABLE == 0 { (0, 3) } else { (2, 1) };
        body.skip_names(table_names);
        for _ in 0..columns {
            body.skip_names(names_per_column);
            body.skip_type();
        }
    }
    let head = [kind, flags | MORE_PAGES, columns].map(i32::to_be_bytes).concat();
    [&head, &with_length(query.cursor.as_deref().unwrap_or(START)), &bytes[start..body.at], &[0; 4]].concat()
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn remove(frame: &mut Vec<u8>, range: Range<usize>) {
    frame.drain(range);
    let length = (frame.len() - HEADER) as u32;
    frame[HEADER - 4..HEADER].copy_from_slice(&length.to_be_bytes());
}

/// Reads a well-formed frame's body.
struct Body<'a> {
    frame: &'a [u8],
    at: usize,
}

impl<'a> Body<'a> {
    fn of(frame: &'a [u8]) -> Self {
        let mut body = Self { frame, at: HEADER };
        if frame[1] & HAS_WARNINGS != 0 {
            let warnings = body.short();
            body.skip_names(warnings);
        }
        body
    }

    fn take(&mut self, count: usize) -> &'a [u8] {
        self.at += count;
        &self.frame[self.at - count..self.at]
    }

    fn short(&mut self) -> u16 {
        u16::from_be_bytes(self.take(2).try_into().expect("two bytes"))
    }

    fn int(&mut self) -> i32 {
        i32::from_be_bytes(self.take(4).try_into().expect("four bytes"))
    }

    fn short_bytes(&mut self) -> &'a [u8] {
        let count = self.short();
        self.take(count.into())
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        usize::try_from(self.int()).ok().map(|count| self.take(count))
    }

    fn skip_names(&mut self, count: u16) {
        for _ in 0..count {
            self.short_bytes();
        }
    }

    fn skip_type(&mut self) {
        match self.short() {
            0x00 => self.skip_names(1),
            0x20 | 0x22 => self.skip_type(),
            0x21 => (0..2).for_each(|_| self.skip_type()),
            0x30 => {
                self.skip_names(2);
                for _ in 0..self.short() {
                    self.skip_names(1);
                    self.skip_type();
                }
            }
            0x31 => (0..self.short()).for_each(|_| self.skip_type()),
            _ => {}
        }
    }
}
