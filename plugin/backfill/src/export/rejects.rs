//! The list of keys that were not sent.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use engine::files;
use xxhash_rust::xxh3::xxh3_64;

use super::user_keys;
use crate::table::{Key, Table};

/// Only this many of the listed keys are remembered, to bound memory. A key beyond them may be listed twice.
const MAX_REMEMBERED_KEYS: usize = 1_000_000;

/// The keys that were not sent, each with the reason. The file is created with the first of them.
pub struct RejectsFile {
    path: PathBuf,
    header: Vec<u8>,
    pub file: Option<Arc<File>>,
    pub bytes: u64,
    /// The hashes of the file's records. They are read when a key is first rejected at its second reading.
    listed: Option<HashSet<u64>>,
}

impl RejectsFile {
    /// Goes on after the `bytes` that the journal vouches for.
    pub fn resume(path: PathBuf, table: &Table, bytes: u64) -> anyhow::Result<RejectsFile> {
        let header = user_keys::header(table, Some("reason"));
        let bytes = bytes.min(path.metadata().map_or(0, |metadata| metadata.len()));
        let mut rejects = RejectsFile { path, header, file: None, bytes, listed: None };
        if bytes == 0 {
            files::remove(&rejects.path)?
        } else {
            rejects.write(&[])?
        }
        Ok(rejects)
    }

    /// Lists keys with their reasons, and returns how many it added. With `may_be_listed`, the keys have been read
    /// before, and only those that the file lacks are added.
    pub fn append(&mut self, table: &Table, keys: &[(Key<'_>, String)], may_be_listed: bool) -> anyhow::Result<u64> {
        if keys.is_empty() {
            return Ok(0);
        }
        if may_be_listed && self.listed.is_none() {
            self.listed = Some(self.read_listed().with_context(|| format!("cannot read {}", self.path.display()))?);
        }
        let (mut text, mut added) = (Vec::new(), 0);
        for (key, reason) in keys {
            let line = user_keys::lines(table, [(*key, Some(reason.as_str()))]);
            if let Some(listed) = &mut self.listed {
                let hash = record_hashes(&line[..]).next().context("a line holds a record")??;
                if listed.contains(&hash) && may_be_listed {
                    continue;
                }
                listed.extend((listed.len() < MAX_REMEMBERED_KEYS).then_some(hash));
            }
            text.extend(line);
            added += 1;
        }
        self.write(&text).map(|()| added)
    }

    fn read_listed(&self) -> anyhow::Result<HashSet<u64>> {
        if self.bytes == 0 {
            return Ok(HashSet::new());
        }
        Ok(record_hashes(File::open(&self.path)?).take(MAX_REMEMBERED_KEYS).collect::<Result<_, _>>()?)
    }

    fn write(&mut self, lines: &[u8]) -> anyhow::Result<()> {
        let mut write = || {
            if self.file.is_none() {
                let file = files::private().create(true).open(&self.path)?;
                file.set_len(self.bytes)?;
                self.file = Some(Arc::new(file));
            }
            let text = [if self.bytes == 0 { &self.header[..] } else { &[] }, lines].concat();
            self.file.iter().try_for_each(|file| file.write_all_at(&text, self.bytes))?;
            self.bytes += text.len() as u64;
            std::io::Result::Ok(())
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))
    }
}

fn record_hashes(text: impl std::io::Read) -> impl Iterator<Item = csv::Result<u64>> {
    let hash = |record: csv::ByteRecord| record.iter().fold(0u64, |hash, field| hash.rotate_left(7) ^ xxh3_64(field));
    let records = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(text).into_byte_records();
    records.map(move |record| record.map(hash))
}
