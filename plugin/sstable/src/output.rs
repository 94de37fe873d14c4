//! The output folders. Work goes on in a hidden folder beside them, and each appears whole by one rename, which the
//! file system refuses if files are there already.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::Context;
use engine::{Failure, Shard, files};
use tempfile::TempDir;

use crate::format::{COMPONENTS, Draft};
use crate::job::Job;

/// Tells a shard's second attempt, which has nothing to add, from another job that was given the same folder.
const RECEIPT: &str = "csv-to-sstable.receipt";

pub struct Output {
    pub sstables: PathBuf,
    pub rejects: PathBuf,
    /// Removed when dropped.
    work: TempDir,
    is_shard: bool,
}

impl Output {
    pub fn prepare(job: &Job) -> anyhow::Result<Output> {
        let (root, keyspace, table) = (job.shard.folder_in(&job.folder), &job.table.keyspace, &job.table.name);
        let (sstables, rejects) = (root.join(keyspace).join(table), root.join(format!("{keyspace}.{table}.rejects")));
        let is_shard = job.shard != Shard::WHOLE;
        for folder in [&sstables, &rejects] {
            let has_files = fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some());
            if folder.is_file() || (has_files && !(is_shard && folder.join(RECEIPT).exists())) {
                return Err(occupied(folder));
            }
        }
        files::create_folder(&root)?;
        let work = TempDir::with_prefix_in(".csv-to-sstable-", &root);
        Ok(Output {
            work: work.with_context(|| format!("cannot write in {}", root.display()))?,
            sstables,
            rejects,
            is_shard,
        })
    }

    pub fn work_folder(&self) -> &Path {
        self.work.path()
    }

    pub fn draft_rejects(&self) -> PathBuf {
        self.work.path().join("rejects")
    }

    /// Numbers the SSTables in ring order and moves them into place. Returns their size.
    pub fn publish(&self, drafts: &[Draft], fingerprint: u64) -> anyhow::Result<u64> {
        let ready = self.work.path().join("ready");
        files::create_folder(&ready)?;
        let mut bytes = 0;
        for (draft, generation) in drafts.iter().zip(1..) {
            for component in COMPONENTS {
                bytes += draft.path(component).metadata()?.len();
                fs::rename(draft.path(component), ready.join(Draft::final_name(generation, component)))?;
            }
        }
        let receipt = format!("version 1\nrows {fingerprint:016x}\n");
        // The rejects go first: whoever finds the SSTables can rely on finding them.
        if self.draft_rejects().exists() {
            self.move_into_place(&self.draft_rejects(), &self.rejects, &receipt)?;
        }
        self.move_into_place(&ready, &self.sstables, &receipt)?;
        Ok(bytes)
    }

    fn move_into_place(&self, draft: &Path, target: &Path, receipt: &str) -> anyhow::Result<()> {
        let rename = || -> io::Result<()> {
            if self.is_shard {
                fs::write(draft.join(RECEIPT), receipt)?;
                fs::File::open(draft.join(RECEIPT))?.sync_all()?;
            }
            fs::File::open(draft)?.sync_all()?;
            target.parent().map(fs::create_dir_all).transpose()?;
            fs::rename(draft, target)?;
            target.ancestors().take(2).try_for_each(files::sync_folder_of)
        };
        match rename() {
            Err(error) if matches!(error.kind(), ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists) => {
                if !fs::read_to_string(target.join(RECEIPT)).is_ok_and(|found| self.is_shard && found == receipt) {
                    return Err(occupied(target));
                }
                tracing::info!("another attempt has already written these rows to {}", target.display());
                Ok(())
            }
            result => result.with_context(|| format!("cannot move the result to {}", target.display())),
        }
    }
}

fn occupied(folder: &Path) -> anyhow::Error {
    let folder = folder.display();
    Failure::usage(format!("{folder} already holds other files; move them away, or choose another output folder"))
}
