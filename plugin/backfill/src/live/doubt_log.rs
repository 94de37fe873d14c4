//! The keys of the rows that are on their way, on disk before the rows are sent.
//!
//! After a kill nobody knows whether those rows changed meanwhile, and reading the table again cannot find one that was
//! deleted. So each gets a repair event. docs/reliability.md describes the files.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use engine::files;
use serde::{Deserialize, Serialize};

use crate::format::EventKey;

const OWNER_FILE: &str = "owner.json";
const SEGMENT_SUFFIX: &str = ".doubts";
/// This file is a segment of the keys that have had a repair event. It is read only if the events topic loses messages.
const REPAIRS_FILE: &str = "repairs";
const SEGMENT_BYTES: u64 = 64 << 20;
/// A segment begins with the offset of its first block that is not settled. A block begins with its length and checksum.
const SEGMENT_HEADER: u64 = 8;
const BLOCK_HEADER: usize = 8;

/// Whose keys the log holds, and where their events must go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogOwner {
    pub table_id: String,
    pub events_topic: String,
}

/// Event keys in one buffer, each behind its route and its length.
#[derive(Default)]
pub struct EventKeys(Vec<u8>);

impl EventKeys {
    pub fn push(&mut self, key: EventKey<'_>) {
        self.0.extend_from_slice([key.route, key.avro.len() as u32].map(u32::to_le_bytes).as_flattened());
        self.0.extend_from_slice(key.avro);
    }

    pub fn iter(&self) -> impl Iterator<Item = EventKey<'_>> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let [route, length] = two_words(rest.split_off(..8)?);
            Some(EventKey { route, avro: rest.split_off(..length as usize)? })
        })
    }

    pub fn byte_len(&self) -> usize {
        self.0.len()
    }
}

fn two_words(bytes: &[u8]) -> [u32; 2] {
    [0, 4].map(|at| u32::from_le_bytes(*bytes[at..].first_chunk().expect("there are eight bytes")))
}

/// The end of a block.
#[derive(Clone, Copy)]
pub struct LogPosition {
    segment: u64,
    offset: u64,
}

struct Segment {
    number: u64,
    file: File,
    length: u64,
}

/// All methods block. The caller holds the lock of the table's journal.
pub struct DoubtLog {
    folder: PathBuf,
    /// The segments that this value has written, and that are not wholly settled.
    segments: VecDeque<Segment>,
    repairs: Option<Segment>,
}

impl DoubtLog {
    /// `state_folder` is the folder of the table's journal.
    pub fn at(state_folder: &Path) -> DoubtLog {
        DoubtLog { folder: state_folder.join("in-doubt"), segments: VecDeque::new(), repairs: None }
    }

    pub fn owner(&self) -> anyhow::Result<Option<LogOwner>> {
        let path = self.folder.join(OWNER_FILE);
        let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(&path)?)?);
        path.exists().then(read).transpose().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Must come before the first key, and only while nothing is in doubt.
    pub fn claim(&self, owner: &LogOwner) -> anyhow::Result<()> {
        if self.owner()?.as_ref() != Some(owner) {
            self.remove()?;
            files::create_folder(&self.folder)?;
            files::sync_folder_of(&self.folder)?;
            files::replace(&self.folder.join(OWNER_FILE), &serde_json::to_vec(owner)?)?;
        }
        Ok(())
    }

    /// Returns once the keys are on disk.
    pub fn append(&mut self, keys: &EventKeys) -> anyhow::Result<LogPosition> {
        if self.segments.back().is_none_or(|last| last.length >= SEGMENT_BYTES) {
            let number = self.segments.back().map_or(0, |last| last.number + 1);
            self.segments.push_back(Segment::open(&self.segment_path(number), number)?);
        }
        let last = self.segments.back_mut().expect("a segment is open");
        last.append(keys).with_context(|| format!("cannot write to {}", self.folder.display()))?;
        Ok(LogPosition { segment: last.number, offset: last.length })
    }

    /// Notes that no key through this position is in doubt any more. That need not reach the disk, since a key that is
    /// wrongly in doubt only costs an event.
    pub fn settle_through(&mut self, position: LogPosition) -> anyhow::Result<()> {
        while let Some(first) = self.segments.front().filter(|first| first.number < position.segment) {
            files::remove(&self.segment_path(first.number))?;
            self.segments.pop_front();
        }
        let written = self.segments[0].file.write_all_at(&position.offset.to_le_bytes(), 0);
        written.with_context(|| format!("cannot write to {}", self.folder.display()))
    }

    /// Remembers keys that are about to get a repair event.
    pub fn note_repairs(&mut self, keys: &EventKeys) -> anyhow::Result<()> {
        let repairs = match &mut self.repairs {
            Some(repairs) => repairs,
            None => self.repairs.insert(Segment::open(&self.folder.join(REPAIRS_FILE), 0)?),
        };
        repairs.append(keys).with_context(|| format!("cannot write to {}", self.folder.display()))
    }

    /// Puts every key that has had a repair event in doubt again, because that event may be lost.
    pub fn doubt_repairs(&self) -> anyhow::Result<()> {
        let (path, name) =
            (self.folder.join(REPAIRS_FILE), format!("repairs-{:016x}{SEGMENT_SUFFIX}", fastrand::u64(..)));
        if path.exists() {
            std::fs::rename(&path, self.folder.join(name))
                .with_context(|| format!("cannot rename {}", path.display()))?;
        }
        Ok(())
    }

    /// The keys that earlier runs left in doubt, a block at a time.
    pub fn left_in_doubt(&self) -> anyhow::Result<impl Iterator<Item = anyhow::Result<EventKeys>> + use<>> {
        Ok(self.segment_paths()?.into_iter().flat_map(|path| {
            let mut blocks = BlockReader::open(&path).map_err(Some);
            std::iter::from_fn(move || {
                let block = match &mut blocks {
                    Ok(blocks) => blocks.next_block().transpose(),
                    Err(error) => error.take().map(Err),
                };
                block.map(|block| {
                    block.with_context(|| format!("cannot read the keys in doubt from {}", path.display()))
                })
            })
        }))
    }

    /// A log that cannot be read counts as one that has some.
    pub fn has_doubts(&self) -> bool {
        self.left_in_doubt().map_or(true, |mut blocks| blocks.any(|keys| !keys.is_ok_and(|keys| keys.0.is_empty())))
    }

    /// Forgets the keys that earlier runs left in doubt, once they have had their events.
    pub fn forget_left(&self) -> anyhow::Result<()> {
        self.segment_paths()?.iter().try_for_each(|path| files::remove(path))
    }

    pub fn remove(&self) -> anyhow::Result<()> {
        if self.folder.exists() {
            std::fs::remove_dir_all(&self.folder)
                .with_context(|| format!("cannot remove {}", self.folder.display()))?;
        }
        Ok(())
    }

    fn segment_path(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{number:08}{SEGMENT_SUFFIX}"))
    }

    fn segment_paths(&self) -> anyhow::Result<Vec<PathBuf>> {
        if !self.folder.exists() {
            return Ok(Vec::new());
        }
        let list = || self.folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>();
        let mut paths = list().with_context(|| format!("cannot list {}", self.folder.display()))?;
        paths.retain(|path| path.to_string_lossy().ends_with(SEGMENT_SUFFIX));
        Ok(paths)
    }
}

impl Segment {
    /// Goes on after the last whole block of the file, which it creates if need be.
    fn open(path: &Path, number: u64) -> anyhow::Result<Segment> {
        let open = || {
            let file = files::private().create(true).open(path)?;
            let mut blocks = BlockReader::open(path)?;
            while blocks.next_block()?.is_some() {}
            file.set_len(blocks.offset)?;
            files::sync_folder_of(path)?;
            anyhow::Ok(Segment { number, file, length: blocks.offset })
        };
        open().with_context(|| format!("cannot write {}", path.display()))
    }

    fn append(&mut self, keys: &EventKeys) -> std::io::Result<()> {
        let header = [keys.0.len() as u32, crc32c::crc32c(&keys.0)].map(u32::to_le_bytes);
        self.file.write_all_at(header.as_flattened(), self.length)?;
        self.file.write_all_at(&keys.0, self.length + BLOCK_HEADER as u64)?;
        self.file.sync_data()?;
        self.length += (BLOCK_HEADER + keys.0.len()) as u64;
        Ok(())
    }
}

struct BlockReader {
    file: BufReader<File>,
    /// Where the next block begins.
    offset: u64,
    length: u64,
}

impl BlockReader {
    fn open(path: &Path) -> anyhow::Result<BlockReader> {
        let (mut file, mut settled) = (File::open(path)?, [0; SEGMENT_HEADER as usize]);
        let length = file.metadata()?.len();
        if length >= SEGMENT_HEADER {
            file.read_exact(&mut settled)?;
        }
        let offset = file.seek(SeekFrom::Start(u64::from_le_bytes(settled).max(SEGMENT_HEADER)))?;
        ensure!(offset <= length.max(SEGMENT_HEADER), "the file is damaged");
        Ok(BlockReader { file: BufReader::new(file), offset, length })
    }

    /// A last block that is incomplete was never synced, so its rows were never sent.
    fn next_block(&mut self) -> anyhow::Result<Option<EventKeys>> {
        let (mut header, start) = ([0; BLOCK_HEADER], self.offset + BLOCK_HEADER as u64);
        if start > self.length {
            return Ok(None);
        }
        self.file.read_exact(&mut header)?;
        let [length, checksum] = two_words(&header);
        let end = start + u64::from(length);
        if end > self.length {
            return Ok(None);
        }
        let mut keys = vec![0; length as usize];
        self.file.read_exact(&mut keys)?;
        if crc32c::crc32c(&keys) != checksum {
            ensure!(end == self.length, "the file is damaged; delete it, and run `verify --repair` after the backfill");
            return Ok(None);
        }
        self.offset = end;
        Ok(Some(EventKeys(keys)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(routes: &[u32]) -> EventKeys {
        let mut keys = EventKeys::default();
        routes.iter().for_each(|&route| keys.push(EventKey { route, avro: b"key" }));
        keys
    }

    fn left(folder: &Path) -> anyhow::Result<Vec<u32>> {
        let blocks: Vec<EventKeys> = DoubtLog::at(folder).left_in_doubt()?.collect::<Result<_, _>>()?;
        let mut routes: Vec<u32> = blocks.iter().flat_map(EventKeys::iter).map(|key| key.route).collect();
        routes.sort_unstable();
        Ok(routes)
    }

    #[test]
    fn the_next_run_finds_every_key_that_was_synced_and_not_settled() {
        let folder = tempfile::tempdir().unwrap();
        let mut log = DoubtLog::at(folder.path());
        log.claim(&LogOwner { table_id: "a".into(), events_topic: "t".into() }).unwrap();
        let first = log.append(&keys(&[1, 2])).unwrap();
        let second = log.append(&keys(&[3])).unwrap();
        log.append(&keys(&[4, 5])).unwrap();
        log.note_repairs(&keys(&[2])).unwrap();
        log.settle_through(first).unwrap();
        assert_eq!(left(folder.path()).unwrap(), [3, 4, 5]);

        let file = &log.segments[0].file;
        file.write_all_at(b"X", second.offset - 1).unwrap();
        assert!(left(folder.path()).is_err());
        file.write_all_at(b"y", second.offset - 1).unwrap();
        for cut in (second.offset..log.segments[0].length).rev() {
            file.set_len(cut).unwrap();
            assert_eq!(left(folder.path()).unwrap(), [3]);
        }
        log.doubt_repairs().unwrap();
        assert_eq!(left(folder.path()).unwrap(), [2, 3]);
        log.forget_left().unwrap();
        assert!(left(folder.path()).unwrap().is_empty());
    }
}
