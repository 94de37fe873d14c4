//! The one reader of CSV files as people save them: a path, gzip or standard input; any common separator and line
//! end; a byte-order mark, titles above the header, empty rows. What is ambiguous is refused, with file and line.

mod batch;
mod header;
mod split;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Context;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

pub use batch::{Batch, Fields, Malformed, Row};
pub use encoding_rs::Encoding;
pub use header::Layout;

use crate::Failure;
use split::Splitter;

/// The longest row, and so the longest field. It is also the largest write that Cassandra takes by default.
pub const MAX_ROW_BYTES: usize = 16 << 20;
pub const MAX_COLUMNS: usize = 10_000;
/// Small enough to stay in a core's cache between reading a batch and using it.
const BLOCK_BYTES: usize = 128 << 10;
const HEADER_SEARCH_BYTES: usize = 1 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Comma, semicolon, tab or pipe is detected when this is `None`.
    pub delimiter: Option<u8>,
    pub header: Header,
    /// UTF-8 when this is `None`. A byte-order mark overrides it.
    pub encoding: Option<&'static Encoding>,
    /// Inside quotes, `\"` is a quote and `\\` a backslash, as DSBulk writes them.
    pub backslash_escapes: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Header {
    /// The header names the columns.
    #[default]
    Names,
    /// There is a header. Unless it names every wanted column, they are taken in order.
    AnyText,
    /// There is none, and the wanted columns are taken in order.
    Absent,
}

/// A column that the caller looks for.
#[derive(Clone, Copy, Debug)]
pub struct Wanted<'a> {
    pub name: &'a str,
    pub required: bool,
}

pub struct Reader {
    source: Source,
    layout: Arc<Layout>,
    splitter: Splitter,
    line: u64,
    stored_bytes_read: Arc<AtomicU64>,
}

impl Reader {
    /// Opens a file, or standard input for `-`, and finds its header. `is_value` says whether the wanted column with
    /// an index can hold a text, which tells titles from data above the header.
    pub fn open(
        path: &Path,
        wanted: &[Wanted],
        options: &Options,
        is_value: impl Fn(usize, &str) -> bool,
    ) -> anyhow::Result<Reader> {
        let reader = if path == Path::new("-") {
            Reader::new("standard input", io::stdin(), wanted, options)?
        } else {
            let name = path.display().to_string();
            let file = File::open(path).map_err(|error| Failure::usage(format!("cannot read {name}: {error}")))?;
            Reader::new(&name, file, wanted, options)?
        };
        let layout = reader.layout();
        layout.check_titles(is_value).map_err(|problem| Failure::usage(format!("{}: {problem}", layout.name)))?;
        Ok(reader)
    }

    /// Reads any stream; `name` stands for it in messages.
    pub fn new(
        name: &str,
        stream: impl Read + Send + 'static,
        wanted: &[Wanted],
        options: &Options,
    ) -> anyhow::Result<Reader> {
        let stored_bytes_read = Arc::default();
        let source = Source::new(Counted(stream, Arc::clone(&stored_bytes_read)), options.encoding);
        let mut source = source.with_context(|| format!("cannot read {name}"))?;
        let options = Options { encoding: source.encoding, ..*options };
        let (layout, start) = header::find(name, source.unread(), source.at_end, wanted, &options)
            .map_err(|problem| Failure::usage(format!("{name}: {problem}")))?;
        source.start = start.offset;
        let splitter = Splitter::new(layout.dialect);
        Ok(Reader { source, layout: Arc::new(layout), splitter, line: start.line, stored_bytes_read })
    }

    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    /// How much of the file has been read, counted before decompression.
    pub fn stored_bytes_read(&self) -> u64 {
        self.stored_bytes_read.load(Relaxed)
    }

    /// Replaces the batch's rows with the next ones. Returns false at the end of the file.
    pub fn read(&mut self, batch: &mut Batch) -> anyhow::Result<bool> {
        batch.reset(&self.layout);
        while batch.raw.len() < BLOCK_BYTES && !(self.source.at_end && self.source.unread().is_empty()) {
            match self.splitter.split(self.source.unread(), self.source.at_end, self.line, batch) {
                Ok(Some(taken)) => {
                    self.source.start += taken.bytes;
                    self.line += taken.lines;
                }
                Ok(None) => {
                    // Doubling keeps the repeated attempts at a long row linear.
                    let more = self.source.unread().len().max(BLOCK_BYTES);
                    self.source.fill(more).with_context(|| format!("cannot read {}", self.layout.name))?;
                }
                Err(limit) => return Err(Failure::usage(format!("{}, line {}: {limit}", self.layout.name, self.line))),
            }
        }
        Ok(!batch.is_empty())
    }
}

/// A user's value for a message: quoted, with control characters escaped, and cut short if long.
pub fn excerpt(value: &str) -> String {
    match value.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &value[..end]),
        None => format!("{value:?}"),
    }
}

/// The decoded text, with a window on what is not yet split.
struct Source {
    stream: Box<dyn Read + Send>,
    /// What it was decoded from, unless that is UTF-8.
    encoding: Option<&'static Encoding>,
    buffer: Vec<u8>,
    start: usize,
    at_end: bool,
}

impl Source {
    fn new(stored: impl Read + Send + 'static, encoding: Option<&'static Encoding>) -> io::Result<Source> {
        let (start, stored) = peek(Box::new(stored))?;
        let (start, bytes) =
            if start.starts_with(&GZIP_MAGIC) { peek(Box::new(MultiGzDecoder::new(stored)))? } else { (start, stored) };
        let marked = Encoding::for_bom(&start).map(|(encoding, _)| encoding);
        let encoding = marked.or(encoding).filter(|&encoding| encoding != encoding_rs::UTF_8);
        let mut decoder = DecodeReaderBytesBuilder::new();
        let stream = Box::new(decoder.encoding(encoding).strip_bom(true).utf8_passthru(true).build(bytes));
        let mut source = Source { stream, encoding, buffer: Vec::new(), start: 0, at_end: false };
        source.fill(HEADER_SEARCH_BYTES)?;
        Ok(source)
    }

    fn unread(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    fn fill(&mut self, more: usize) -> io::Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.at_end = self.stream.by_ref().take(more as u64).read_to_end(&mut self.buffer)? < more;
        Ok(())
    }
}

/// The first bytes, enough for any mark, and the whole stream.
fn peek(mut stream: Box<dyn Read + Send>) -> io::Result<(Vec<u8>, Box<dyn Read + Send>)> {
    let mut start = Vec::new();
    stream.by_ref().take(3).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(io::Cursor::new(start).chain(stream))))
}

struct Counted<R>(R, Arc<AtomicU64>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}
