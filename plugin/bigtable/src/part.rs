//! Part files in a bucket, and what a manifest says of them.

use anyhow::{Context, ensure};
use bytes::Bytes;
use object_store::buffered::BufWriter;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use crate::bucket::Bucket;
use crate::format::row::Row;
use crate::format::sequence;

const DOWNLOAD_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    pub bytes: u64,
    pub crc32c: u32,
    pub rows: u64,
    pub cells: u64,
}

impl Contents {
    fn add_bytes(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        self.crc32c = crc32c::crc32c_append(self.crc32c, bytes);
    }

    fn add_row(&mut self, row: &Row) {
        self.rows += 1;
        self.cells += row.cells.len() as u64;
    }
}

#[derive(Clone)]
pub struct Part {
    /// The table's folder.
    pub folder: Bucket,
    pub name: String,
    pub bytes: u64,
    /// What the manifest says of the file. Backups by other tools have no manifest.
    pub expected: Option<Contents>,
}

pub struct PartReader<'a> {
    part: &'a Part,
    decoder: sequence::Reader,
    block: sequence::Block,
    seen: Contents,
}

impl<'a> PartReader<'a> {
    pub fn new(part: &'a Part) -> PartReader<'a> {
        PartReader { part, decoder: Default::default(), block: Default::default(), seen: Contents::default() }
    }

    /// Returns at least one more row, or `None` once the whole file has been read and checked.
    pub async fn next_rows(&mut self) -> anyhow::Result<Option<Vec<Row<'_>>>> {
        let Part { folder, name, bytes, expected } = self.part;
        let file = || format!("{}/{name}", folder.location);
        loop {
            match self.decoder.next_block().with_context(file)? {
                Some(block) if block.is_empty() => {}
                Some(block) => {
                    self.block = block;
                    let rows = self.block.rows().with_context(file)?;
                    rows.iter().for_each(|row| self.seen.add_row(row));
                    return Ok(Some(rows));
                }
                None if self.seen.bytes < *bytes => {
                    let range = self.seen.bytes..(self.seen.bytes + DOWNLOAD_BYTES).min(*bytes);
                    let piece = folder.get_range(name, range).await?;
                    ensure!(!piece.is_empty(), "{} has shrunk", file());
                    self.seen.add_bytes(&piece);
                    self.decoder.feed(&piece);
                }
                None => break,
            }
        }
        std::mem::take(&mut self.decoder).finish().with_context(file)?;
        if let Some(expected) = expected {
            ensure!(*expected == self.seen, "{}: it has {:?}, but the manifest says {expected:?}", file(), self.seen);
        }
        Ok(None)
    }
}

pub struct PartWriter<'a> {
    folder: &'a Bucket,
    name: &'a str,
    encoder: sequence::Writer,
    upload: BufWriter,
    written: Contents,
}

impl<'a> PartWriter<'a> {
    pub fn new(folder: &'a Bucket, name: &'a str) -> anyhow::Result<PartWriter<'a>> {
        let upload = folder.upload(name)?;
        Ok(PartWriter { folder, name, encoder: Default::default(), upload, written: Contents::default() })
    }

    pub async fn write(&mut self, row: &Row<'_>) -> anyhow::Result<()> {
        self.written.add_row(row);
        match self.encoder.push(row)? {
            Some(block) => self.send(block).await,
            None => Ok(()),
        }
    }

    /// Completes the upload, which makes the file visible.
    pub async fn finish(mut self) -> anyhow::Result<Contents> {
        let rest = self.encoder.flush();
        self.send(rest).await?;
        self.folder.await_request("write", self.name, self.upload.shutdown()).await?;
        Ok(self.written)
    }

    async fn send(&mut self, bytes: Bytes) -> anyhow::Result<()> {
        self.written.add_bytes(&bytes);
        self.folder.await_request("write", self.name, self.upload.put(bytes)).await
    }
}
