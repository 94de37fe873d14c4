//! Keeps large payloads out of the sort. A merge holds one record of each run in memory, so records must be small.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Record;

const MAX_INLINE_BYTES: usize = 32 << 10;

/// A file without a name, which all threads share.
pub struct Overflow {
    file: File,
    length: AtomicU64,
}

impl Overflow {
    pub fn create(folder: &Path) -> io::Result<Overflow> {
        Ok(Overflow { file: tempfile::tempfile_in(folder)?, length: AtomicU64::new(0) })
    }

    /// Gives `keep` the record, with a reference in place of its payload if that is large.
    #[inline]
    pub fn store(&self, record: &Record, keep: impl FnOnce(&Record)) -> io::Result<()> {
        if record.payload.len() <= MAX_INLINE_BYTES {
            keep(record);
            return Ok(());
        }
        let length = record.payload.len() as u64;
        let offset = self.length.fetch_add(length, Relaxed);
        self.file.write_all_at(record.payload, offset)?;
        keep(&Record { payload: [offset, length].map(u64::to_le_bytes).as_flattened(), is_reference: true, ..*record });
        Ok(())
    }

    /// Returns the record with its real payload, which `buffer` holds if it had to be read.
    #[inline]
    pub fn load<'a>(&self, record: &Record<'a>, buffer: &'a mut Vec<u8>) -> io::Result<Record<'a>> {
        if !record.is_reference {
            return Ok(*record);
        }
        let &[offset, length] = record.payload.as_chunks().0 else { return Err(io::ErrorKind::InvalidData.into()) };
        buffer.resize(u64::from_le_bytes(length) as usize, 0);
        self.file.read_exact_at(buffer, u64::from_le_bytes(offset))?;
        Ok(Record { payload: buffer, is_reference: false, ..*record })
    }
}
