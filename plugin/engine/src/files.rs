//! Files that hold users' data: readable by their owner alone, and on disk before anything refers to them.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::Context;

/// Options that create a file with mode 0600.
pub fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    options
}

pub fn create_folder(path: &Path) -> anyhow::Result<()> {
    std::fs::create_dir_all(path).with_context(|| format!("cannot create the folder {}", path.display()))
}

/// Creates a private file and its folders. Fails if the file exists.
pub fn create_new(path: &Path) -> anyhow::Result<File> {
    create_folder(folder_of(path))?;
    private().create_new(true).open(path).with_context(|| format!("cannot create {}", path.display()))
}

/// Replaces a file so that, whenever the power fails, it holds either the old bytes or the new.
pub fn replace(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    let write = || -> io::Result<()> {
        let mut next = path.as_os_str().to_owned();
        next.push(".next");
        let mut file = private().create(true).truncate(true).open(&next)?;
        file.write_all(bytes)?;
        file.sync_data()?;
        std::fs::rename(&next, path)?;
        sync_folder_of(path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Makes a file's name durable.
pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(folder_of(path))?.sync_all()
}

/// Removes a file unless it is gone already.
pub fn remove(path: &Path) -> anyhow::Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot remove {}", path.display())),
    }
}

/// The free bytes of the file system that holds `path`, or would hold it.
pub fn free_space(path: &Path) -> anyhow::Result<u64> {
    let existing = nearest_existing(path)?;
    let space = rustix::fs::statvfs(&existing).with_context(|| format!("cannot examine {}", existing.display()))?;
    Ok(space.f_bavail.saturating_mul(space.f_frsize))
}

/// Refuses a folder that could be neither written nor created. Changes nothing.
pub fn check_writable(folder: &Path) -> anyhow::Result<()> {
    let existing = nearest_existing(folder)?;
    anyhow::ensure!(existing.is_dir(), "{} is not a folder", existing.display());
    rustix::fs::access(&existing, rustix::fs::Access::WRITE_OK)
        .with_context(|| format!("cannot write to {}", existing.display()))
}

fn nearest_existing(path: &Path) -> io::Result<std::path::PathBuf> {
    let path = std::path::absolute(path)?;
    Ok(path.ancestors().find(|folder| folder.exists()).unwrap_or(&path).to_owned())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Reads a file that is expected to be small.
pub fn read_limited(path: &Path, max_bytes: u64) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)?;
    anyhow::ensure!(bytes.len() as u64 <= max_bytes, "it is larger than {}", crate::units::HumanBytes(max_bytes));
    Ok(bytes)
}
