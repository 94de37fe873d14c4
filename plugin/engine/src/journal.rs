//! A run's durable state: one versioned, checksummed JSON file, replaced atomically, in a folder that one process owns.

use std::fs::{File, TryLockError};
use std::io::{ErrorKind, Read};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::files;

const JOURNAL: &str = "journal.json";
const LOCK: &str = "lock";
const MAX_BYTES: u64 = 256 << 20;

/// What a tool keeps in its journal.
pub trait State: Serialize + DeserializeOwned {
    /// Raise it, with a migration, whenever the stored form changes.
    const FORMAT: u32;
}

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    format: u32,
    crc32c: u32,
    #[serde(borrow)]
    state: &'a RawValue,
}

/// The right to write a folder's journal. The system releases it however the process ends.
pub struct Journal<S> {
    folder: PathBuf,
    _lock: File,
    state: PhantomData<fn(S)>,
}

impl<S: State> Journal<S> {
    /// Creates the folder if need be. Refuses if another run holds it.
    pub fn lock(folder: &Path) -> anyhow::Result<Journal<S>> {
        files::create_folder(folder)?;
        let path = folder.join(LOCK);
        let lock =
            files::private().create(true).open(&path).with_context(|| format!("cannot write {}", path.display()))?;
        // `is_locked` holds the lock for an instant, which must not turn a run away.
        for _ in 0..10 {
            match lock.try_lock() {
                Ok(()) => return Ok(Journal { folder: folder.to_owned(), _lock: lock, state: PhantomData }),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
                Err(TryLockError::Error(error)) => bail!("cannot lock {}: {error}", path.display()),
            }
        }
        bail!("another process is using {}; wait for it to end, or stop it", folder.display())
    }

    /// Whatever `state` describes must be on disk already.
    pub fn save(&self, state: &S) -> anyhow::Result<()> {
        files::replace(&self.folder.join(JOURNAL), &encode(state)?)
    }
}

/// Reads a folder's journal without taking its lock. A run may be writing it.
pub fn read<S: State>(folder: &Path) -> anyhow::Result<Option<S>> {
    let path = folder.join(JOURNAL);
    let mut bytes = Vec::new();
    let state = match File::open(&path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)) {
        Ok(_) => decode(&bytes),
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => Err(error.into()),
    };
    state.map(Some).with_context(|| format!("cannot read the journal {}", path.display()))
}

/// Whether a run holds the folder now.
pub fn is_locked(folder: &Path) -> bool {
    File::open(folder.join(LOCK)).is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

pub fn encode<S: State>(state: &S) -> anyhow::Result<Vec<u8>> {
    let state = serde_json::value::to_raw_value(state)?;
    let crc32c = crc32c::crc32c(state.get().as_bytes());
    Ok(serde_json::to_vec(&Envelope { format: S::FORMAT, crc32c, state: &state })?)
}

pub fn decode<S: State>(bytes: &[u8]) -> anyhow::Result<S> {
    let Envelope { format, crc32c, state } = serde_json::from_slice(bytes).context("it is damaged")?;
    ensure!(format == S::FORMAT, "it has format {format}, and this release knows format {}", S::FORMAT);
    ensure!(crc32c == crc32c::crc32c(state.get().as_bytes()), "it is damaged: its checksum is wrong");
    serde_json::from_str(state.get()).context("it is damaged")
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[derive(Serialize, Deserialize, Debug, PartialEq)]
    struct Rows(Vec<u64>);

    impl State for Rows {
        const FORMAT: u32 = 1;
    }

    #[test]
    fn one_owner_at_a_time_saves_a_private_file() {
        let folder = tempfile::tempdir().unwrap();
        let journal = Journal::<Rows>::lock(folder.path()).unwrap();
        assert_eq!(read::<Rows>(folder.path()).unwrap(), None);
        journal.save(&Rows(vec![1, 2])).unwrap();
        assert!(is_locked(folder.path()));
        assert!(Journal::<Rows>::lock(folder.path()).err().unwrap().to_string().contains("another process"));
        drop(journal);
        Journal::<Rows>::lock(folder.path()).unwrap();
        assert_eq!(read(folder.path()).unwrap(), Some(Rows(vec![1, 2])));
        assert_eq!(folder.path().join(JOURNAL).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn every_cut_and_every_flipped_bit_is_noticed() {
        let bytes = encode(&Rows(vec![10, 20, 30])).unwrap();
        for index in 0..bytes.len() {
            assert!(decode::<Rows>(&bytes[..index]).is_err());
            for bit in 0..8 {
                let mut damaged = bytes.clone();
                damaged[index] ^= 1 << bit;
                assert!(decode::<Rows>(&damaged).is_err(), "{}", String::from_utf8_lossy(&damaged));
            }
        }
    }
}
