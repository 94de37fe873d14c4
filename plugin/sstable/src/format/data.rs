//! Data.db in LZ4 chunks, with the CompressionInfo.db that locates them and the digest that covers them.

use std::fs::File;
use std::io::{self, Write};

use lz4_flex::block::{compress_into, get_maximum_output_size};

use super::Draft;
use super::put::Put;

/// Cassandra's default since 4.0. A point read decompresses a whole chunk.
const CHUNK_BYTES: usize = 16 << 10;
const WRITE_BYTES: usize = 128 << 10;

pub struct Data {
    /// What is not yet compressed. Append to it, then call [`Data::flush_chunks`].
    pub pending: Vec<u8>,
    compressed: Vec<u8>,
    scratch: Box<[u8]>,
    file: File,
    chunk_offsets: Vec<u64>,
    plain_bytes: u64,
    stored_bytes: u64,
    digest: crc32fast::Hasher,
}

impl Data {
    pub fn create(draft: &Draft) -> io::Result<Data> {
        Ok(Data {
            pending: Vec::new(),
            compressed: Vec::new(),
            scratch: vec![0; get_maximum_output_size(CHUNK_BYTES)].into(),
            file: draft.create("Data.db")?,
            chunk_offsets: Vec::new(),
            plain_bytes: 0,
            stored_bytes: 0,
            digest: crc32fast::Hasher::new(),
        })
    }

    /// The offset of the next byte, before compression.
    #[inline]
    pub fn position(&self) -> u64 {
        self.plain_bytes + self.pending.len() as u64
    }

    pub fn stored_bytes(&self) -> u64 {
        self.stored_bytes
    }

    #[inline]
    pub fn flush_chunks(&mut self) -> io::Result<()> {
        if self.pending.len() < WRITE_BYTES {
            return Ok(());
        }
        self.store(self.pending.len() / CHUNK_BYTES * CHUNK_BYTES)
    }

    fn store(&mut self, length: usize) -> io::Result<()> {
        for (chunk, number) in self.pending[..length].chunks(CHUNK_BYTES).zip(1..) {
            let start = self.compressed.len();
            self.chunk_offsets.push(self.stored_bytes + start as u64);
            let size = compress_into(chunk, &mut self.scratch).map_err(io::Error::other)?;
            // `LZ4Compressor` puts the plain length first, little-endian.
            self.compressed.extend_from_slice(&(chunk.len() as u32).to_le_bytes());
            self.compressed.extend_from_slice(&self.scratch[..size]);
            let checksum = crc32fast::hash(&self.compressed[start..]);
            self.compressed.int(checksum as i32);
            if self.compressed.len() >= WRITE_BYTES || number * CHUNK_BYTES >= length {
                self.stored_bytes += self.compressed.len() as u64;
                self.digest.update(&self.compressed);
                self.file.write_all(&self.compressed)?;
                self.compressed.clear();
            }
        }
        self.pending.drain(..length);
        self.plain_bytes += length as u64;
        Ok(())
    }

    /// Returns the compression ratio.
    pub fn finish(mut self, draft: &Draft) -> io::Result<f64> {
        self.store(self.pending.len())?;
        let mut info = Vec::new();
        info.short_sized(b"LZ4Compressor");
        info.int(0); // options
        info.int(CHUNK_BYTES as i32);
        info.long(self.plain_bytes as i64);
        info.int(self.chunk_offsets.len() as i32);
        self.chunk_offsets.iter().for_each(|&offset| info.long(offset as i64));
        draft.write("CompressionInfo.db", &info)?;
        draft.write("Digest.crc32", self.digest.finalize().to_string().as_bytes())?;
        Ok(self.stored_bytes as f64 / self.plain_bytes as f64)
    }
}
