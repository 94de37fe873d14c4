//! Records in buckets by their hash: in memory while they fit, then in a temporary file.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::Context;

pub const BUCKETS: usize = 256;
/// A record's hash and the length of its value.
const HEADER: usize = 20;
/// A block begins with two words of this size: where the next block of its bucket is, and its own length.
const LINK: usize = 8;

#[derive(Default)]
struct Bucket {
    buffer: Vec<u8>,
    /// Where its first block is in the file, and where its last block's link to the next is.
    first_and_link: Option<(u64, u64)>,
    bytes: u64,
}

/// Each bucket's blocks are chained in the file, in the order of writing, so memory does not grow with the data.
pub struct Spill {
    folder: PathBuf,
    file: Option<File>,
    file_bytes: u64,
    buckets: Vec<Bucket>,
    block_bytes: usize,
    /// Which byte of the hash picks the bucket.
    level: usize,
}

impl Spill {
    pub fn new(folder: &Path, memory: usize) -> Spill {
        let buckets = (0..BUCKETS).map(|_| Bucket::default()).collect();
        Spill { folder: folder.to_owned(), file: None, file_bytes: 0, buckets, block_bytes: memory / BUCKETS, level: 0 }
    }

    pub fn add(&mut self, hash: u128, value: &[u8]) -> anyhow::Result<()> {
        let hash = hash.to_le_bytes();
        let index = usize::from(hash[self.level]);
        if self.buckets[index].buffer.len() + HEADER + value.len() > self.block_bytes {
            self.write_block(index)
                .with_context(|| format!("cannot write a temporary file in {}", self.folder.display()))?;
        }
        let bucket = &mut self.buckets[index];
        if bucket.buffer.capacity() == 0 {
            bucket.buffer.reserve_exact(self.block_bytes);
        }
        bucket.buffer.extend_from_slice(&hash);
        bucket.buffer.extend_from_slice(&(value.len() as u32).to_le_bytes());
        bucket.buffer.extend_from_slice(value);
        bucket.bytes += (HEADER + value.len()) as u64;
        Ok(())
    }

    pub fn bytes_in(&self, bucket: usize) -> u64 {
        self.buckets[bucket].bytes
    }

    /// Gives a bucket's records in the order in which they were added, and frees its memory.
    pub fn drain(
        &mut self,
        bucket: usize,
        mut each: impl FnMut(u128, &[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut records = |mut block: &[u8]| {
            while let Some((hash, rest)) = block.split_first_chunk() {
                let (length, rest) = rest.split_first_chunk().expect("we wrote it");
                let value;
                (value, block) = rest.split_at(u32::from_le_bytes(*length) as usize);
                each(u128::from_le_bytes(*hash), value)?;
            }
            anyhow::Ok(())
        };
        let bucket = std::mem::take(&mut self.buckets[bucket]);
        let (mut next, mut block) = (bucket.first_and_link.map(|(first, _)| first), Vec::new());
        while let Some((at, file)) = next.zip(self.file.as_ref()) {
            let mut words = [[0; LINK]; 2];
            file.read_exact_at(words.as_flattened_mut(), at)?;
            let [link, length] = words.map(u64::from_le_bytes);
            block.resize(length as usize, 0);
            file.read_exact_at(&mut block, at + 2 * LINK as u64)?;
            records(&block)?;
            next = (link > 0).then_some(link);
        }
        records(&bucket.buffer)
    }

    /// Spreads a bucket over the buckets of a new spill. `None` once every byte of the hash is used.
    pub fn refine(&mut self, bucket: usize) -> anyhow::Result<Option<Spill>> {
        if self.level + 1 == size_of::<u128>() {
            return Ok(None);
        }
        let mut finer = Spill { level: self.level + 1, ..Spill::new(&self.folder, self.block_bytes * BUCKETS / 4) };
        finer.block_bytes = finer.block_bytes.max(4096);
        self.drain(bucket, |hash, value| finer.add(hash, value))?;
        Ok(Some(finer))
    }

    fn write_block(&mut self, index: usize) -> std::io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile_in(&self.folder)?),
        };
        let (bucket, at) = (&mut self.buckets[index], self.file_bytes);
        file.write_all_at([0, bucket.buffer.len() as u64].map(u64::to_le_bytes).as_flattened(), at)?;
        file.write_all_at(&bucket.buffer, at + 2 * LINK as u64)?;
        if let Some((_, link)) = bucket.first_and_link {
            file.write_all_at(&at.to_le_bytes(), link)?;
        }
        bucket.first_and_link = Some((bucket.first_and_link.map_or(at, |(first, _)| first), at));
        self.file_bytes += (2 * LINK + bucket.buffer.len()) as u64;
        bucket.buffer.clear();
        Ok(())
    }
}
