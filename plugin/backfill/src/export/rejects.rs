//! The list of keys that were not sent.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use engine::files;

use super::user_keys;
use crate::table::Table;

/// The keys that were not sent, each with the reason. It is created with the first of them.
pub struct RejectsFile {
    path: PathBuf,
    header: Vec<u8>,
    pub file: Option<Arc<File>>,
    pub bytes: u64,
}

impl RejectsFile {
    /// Goes on after the `bytes` that the journal vouches for.
    pub fn resume(path: PathBuf, table: &Table, bytes: u64) -> anyhow::Result<RejectsFile> {
        let header = user_keys::header(table, Some("reason"));
        let bytes = bytes.min(path.metadata().map_or(0, |metadata| metadata.len()));
        let mut rejects = RejectsFile { path, header, file: None, bytes };
        if bytes == 0 {
            files::remove(&rejects.path)?
        } else {
            rejects.append(&[])?
        }
        Ok(rejects)
    }

    pub fn append(&mut self, lines: &[u8]) -> anyhow::Result<()> {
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
