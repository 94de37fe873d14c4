//! Where a table's files lie in the data folder. The export files and their marker follow the Java tool's layout.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Context;
use engine::files;

use super::Format;

const STATE: &str = "__backfill__";
const STAGED_SUFFIX: &str = ".part";

#[derive(Clone, Debug)]
pub struct Folder {
    root: PathBuf,
    pub keyspace: String,
    pub table: String,
}

impl Folder {
    pub fn new(root: &Path, keyspace: &str, table: &str) -> Folder {
        // pulsar-admin changes directory, so a relative path in a message would mislead.
        let root = std::path::absolute(root).unwrap_or_else(|_| root.to_owned());
        Folder { root, keyspace: keyspace.to_owned(), table: table.to_owned() }
    }

    /// Every table that has a journal under `root`, or under a subfolder of it such as a shard's.
    pub fn all_under(root: &Path) -> anyhow::Result<Vec<Folder>> {
        let mut folders = Vec::new();
        for root in std::iter::once(root.to_owned()).chain(names_in(root)?.iter().map(|name| root.join(name))) {
            for keyspace in names_in(&root.join(STATE))? {
                let tables = names_in(&root.join(STATE).join(&keyspace))?;
                folders.extend(tables.iter().map(|table| Folder::new(&root, &keyspace, table)));
            }
        }
        Ok(folders)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Holds the export files and nothing else, as the Java tool expects.
    pub fn exports(&self) -> PathBuf {
        self.root.join(&self.keyspace).join(&self.table)
    }

    /// Holds the journal, its lock and the rejects.
    pub fn state(&self) -> PathBuf {
        self.root.join(STATE).join(&self.keyspace).join(&self.table)
    }

    pub fn rejects(&self) -> PathBuf {
        self.state().join("rejects.csv")
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.exports().join(name)
    }

    /// A new file has this name until the journal lists it. So a file with an export's name that the journal does not
    /// list is never ours, and never replaced.
    pub fn staged(&self, name: &str) -> PathBuf {
        self.file(&format!(".{name}{STAGED_SUFFIX}"))
    }

    /// Gives a file that the journal lists its real name, unless it has that already.
    pub fn publish(&self, name: &str) -> anyhow::Result<()> {
        let (staged, path) = (self.staged(name), self.file(name));
        if staged.exists() && !path.exists() {
            std::fs::rename(staged, &path).with_context(|| format!("cannot create {}", path.display()))?;
        }
        Ok(())
    }

    pub fn remove_staged_files(&self, format: &Format) -> anyhow::Result<()> {
        let is_staged = |name: &&String| {
            let name = name.strip_prefix('.').and_then(|name| name.strip_suffix(STAGED_SUFFIX));
            name.is_some_and(|name| format.is_export_like(name))
        };
        names_in(&self.exports())?.iter().filter(is_staged).try_for_each(|name| files::remove(&self.file(name)))
    }

    /// The files that an importer would take for part of the export, subfolders included.
    pub fn export_like_files(&self, format: &Format) -> anyhow::Result<Vec<String>> {
        let (mut found, mut unseen) = (Vec::new(), names_in(&self.exports())?);
        while let Some(name) = unseen.pop() {
            let (path, last) = (self.file(&name), name.rsplit('/').next().unwrap_or_default());
            if path.is_dir() && !path.is_symlink() {
                unseen.extend(names_in(&path)?.iter().map(|inner| format!("{name}/{inner}")));
            } else if format.is_export_like(last) {
                found.push(name);
            }
        }
        found.sort();
        Ok(found)
    }

    fn marker(&self) -> PathBuf {
        self.root.join("__exported__").join(format!("{}__{}.exported", self.keyspace, self.table))
    }

    /// The name of a run, which the marker holds: `EXPORT_ks_table_20270102_081606_884`.
    pub fn export_id(&self, started: jiff::Timestamp) -> String {
        format!("EXPORT_{}_{}_{}", self.keyspace, self.table, started.strftime("%Y%m%d_%H%M%S_%3f"))
    }

    /// The id of the finished export that the folder holds.
    pub fn read_marker(&self) -> anyhow::Result<Option<String>> {
        match std::fs::read_to_string(self.marker()) {
            Ok(text) => Ok(Some(text.trim().to_owned()).filter(|id| !id.is_empty())),
            Err(error) if is_absence(&error) => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", self.marker().display())),
        }
    }

    pub fn write_marker(&self, export_id: &str) -> anyhow::Result<()> {
        files::create_folder(&self.root.join("__exported__"))?;
        files::replace(&self.marker(), export_id.as_bytes())
    }

    pub fn remove_marker(&self) -> anyhow::Result<()> {
        files::remove(&self.marker())
    }

    /// Moves the marker and files that we did not write out of the way, and returns where to.
    pub fn set_aside(&self, names: &[String], run: &str) -> anyhow::Result<PathBuf> {
        let aside = self.root.join("__replaced__").join(run);
        let marker = Some((self.marker(), aside.join("marker.exported"))).filter(|(marker, _)| marker.exists());
        for (from, to) in marker.into_iter().chain(names.iter().map(|name| (self.file(name), aside.join(name)))) {
            files::create_folder(to.parent().unwrap_or(&aside))?;
            std::fs::rename(&from, to).with_context(|| format!("cannot move {} aside", from.display()))?;
        }
        Ok(aside)
    }
}

fn is_absence(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// Sorted. A folder that does not exist has none.
fn names_in(folder: &Path) -> anyhow::Result<Vec<String>> {
    let name = |entry: std::io::Result<std::fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    let mut names: Vec<String> = match std::fs::read_dir(folder).and_then(|entries| entries.map(name).collect()) {
        Err(error) if is_absence(&error) => Vec::new(),
        names => names.with_context(|| format!("cannot list {}", folder.display()))?,
    };
    names.sort();
    Ok(names)
}
