//! A user's file as text, whatever its compression and encoding.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use encoding_rs::Encoding;

use crate::decode::{Compression, Stream, decoded};

/// This many bytes hold any magic number or byte-order mark.
const MARK_BYTES: u64 = 10;

/// The decoded text, with a window on the part that has not been split into rows yet.
pub(crate) struct Source {
    text: Stream,
    buffer: Vec<u8>,
    start: usize,
    pub at_end: bool,
    stored_bytes_read: Arc<AtomicU64>,
}

impl Source {
    /// A byte-order mark overrides `encoding`.
    pub fn new(stored: impl Read + Send + 'static, encoding: Option<&'static Encoding>) -> io::Result<Source> {
        let stored_bytes_read = Arc::default();
        let (start, stored) = peek(Box::new(Counted { inner: stored, count: Arc::clone(&stored_bytes_read) }))?;
        let (start, mut bytes) = match Compression::of(&start) {
            Some(compression) => peek(compression.decompress(stored)?)?,
            None => (start, stored),
        };
        let (encoding, mark) = Encoding::for_bom(&start).unwrap_or((encoding.unwrap_or(encoding_rs::UTF_8), 0));
        bytes.read_exact(&mut vec![0; mark])?;
        Ok(Source { text: decoded(bytes, encoding), buffer: Vec::new(), start: 0, at_end: false, stored_bytes_read })
    }

    pub fn stored_bytes_read(&self) -> u64 {
        self.stored_bytes_read.load(Relaxed)
    }

    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub fn consume(&mut self, bytes: usize) {
        self.start += bytes;
    }

    /// Gives back the memory that a long row needed.
    pub fn shrink(&mut self) {
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.shrink_to_fit();
    }

    /// Widens the window by `more` bytes. After an error, the window ends where the error is.
    pub fn fill(&mut self, more: usize) -> io::Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.reserve_exact(more);
        self.at_end = self.text.by_ref().take(more as u64).read_to_end(&mut self.buffer)? < more;
        Ok(())
    }
}

/// Returns the first bytes, and the whole stream.
fn peek(mut stream: Stream) -> io::Result<(Vec<u8>, Stream)> {
    let mut start = Vec::new();
    stream.by_ref().take(MARK_BYTES).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(io::Cursor::new(start).chain(stream))))
}

struct Counted<R> {
    inner: R,
    count: Arc<AtomicU64>,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.count.fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}
