//! Reads a user's file in batches of rows.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use engine::Failure;

use crate::batch::{Batch, Position, count_line_ends};
use crate::decode::BadBytes;
use crate::layout::{FileFormat, Layout, Wanted};
use crate::sample;
use crate::source::Source;

/// A batch of this size stays in a core's cache between being read and being used.
pub(crate) const BATCH_BYTES: usize = 128 << 10;
const BATCH_ROWS: usize = 4096;
pub(crate) const SAMPLE_BYTES: usize = 1 << 20;

/// What a reader found next.
pub enum Next<T> {
    Rows(T),
    /// The next row is longer than was allowed, and is still unread.
    LongRow,
    End,
}

pub struct Reader {
    source: Source,
    layout: Arc<Layout>,
    line: u64,
}

impl Reader {
    /// Opens a file, or standard input for `-`, and finds its header. `is_value` says whether the wanted column with
    /// an index can hold a text, which tells titles from data above the header.
    pub fn open(
        path: &Path,
        wanted: &[Wanted],
        format: &FileFormat,
        is_value: impl Fn(usize, &str) -> bool,
    ) -> anyhow::Result<Reader> {
        if path == "-" {
            return Reader::new("standard input", io::stdin(), wanted, format, is_value);
        }
        let name = path.display().to_string();
        let file = File::open(path).map_err(|error| Failure::usage(format!("cannot read {name}: {error}")))?;
        Reader::new(&name, file, wanted, format, is_value)
    }

    /// Like [`Reader::open`], for any stream. `name` stands for it in messages.
    pub fn new(
        name: &str,
        stream: impl Read + Send + 'static,
        wanted: &[Wanted],
        format: &FileFormat,
        is_value: impl Fn(usize, &str) -> bool,
    ) -> anyhow::Result<Reader> {
        let refuse = |problem| Failure::usage(format!("{name}: {problem}"));
        let mut source = Source::new(stream, format.encoding).map_err(|error| unreadable(name, 1, error))?;
        fill(&mut source, SAMPLE_BYTES, name, 1)?;
        let (mut layout, start) = sample::examine(source.unread(), source.at_end, wanted, format).map_err(refuse)?;
        if let Some(line) = layout.data_above_header(&is_value) {
            return Err(refuse(format!(
                "line {line} could be data, but is above the header; move or remove it, or give --no-header"
            )));
        }
        layout.name = name.to_owned();
        layout.keeps_lines_of_spaces =
            layout.width == 1 && (0..wanted.len()).any(|index| layout.has(index) && is_value(index, " "));
        source.consume(start.offset);
        Ok(Reader { source, layout: Arc::new(layout), line: start.line })
    }

    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    /// How much of the file has been read, counted before decompression.
    pub fn stored_bytes_read(&self) -> u64 {
        self.source.stored_bytes_read()
    }

    /// Replaces the batch's rows with the next ones. Returns false at the end of the file.
    pub fn read(&mut self, batch: &mut Batch) -> anyhow::Result<bool> {
        Ok(matches!(self.read_short_rows(batch, usize::MAX)?, Next::Rows(())))
    }

    /// Like [`Reader::read`], but takes no more text into memory for a row that has passed `max_row_bytes`.
    pub fn read_short_rows(&mut self, batch: &mut Batch, max_row_bytes: usize) -> anyhow::Result<Next<()>> {
        let Reader { source, layout, line } = self;
        batch.reset(layout);
        while batch.byte_len() < BATCH_BYTES && batch.len() < BATCH_ROWS {
            let mut at = Position { offset: 0, line: *line };
            match batch.take_row(layout, source.unread(), source.at_end, &mut at) {
                Ok(true) => {
                    source.consume(at.offset);
                    *line = at.line;
                }
                Ok(false) if source.at_end => break,
                Ok(false) if source.unread().len() > max_row_bytes => {
                    return Ok(if batch.is_empty() { Next::LongRow } else { Next::Rows(()) });
                }
                Ok(false) => {
                    // Larger steps mean fewer attempts at a long row.
                    let more = source.unread().len().clamp(BATCH_BYTES, 2 * SAMPLE_BYTES);
                    fill(source, more, &layout.name, *line)?;
                }
                Err(limit) => return Err(Failure::usage(format!("{}, line {line}: {limit}", layout.name))),
            }
        }
        if batch.byte_len() > SAMPLE_BYTES {
            source.shrink();
        }
        Ok(if batch.is_empty() { Next::End } else { Next::Rows(()) })
    }
}

/// `line` is the number of the first line that is still unread.
fn fill(source: &mut Source, more: usize, name: &str, line: u64) -> anyhow::Result<()> {
    source.fill(more).map_err(|error| unreadable(name, line + count_line_ends(source.unread()), error))
}

fn unreadable(name: &str, line: u64, error: io::Error) -> anyhow::Error {
    match error.downcast::<BadBytes>() {
        Ok(bad) => Failure::usage(format!("{name}, line {line}: {bad}; check --encoding, or save the file as UTF-8")),
        Err(error) => anyhow::Error::from(error).context(format!("cannot read {name}")),
    }
}
