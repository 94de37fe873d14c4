//! Counts the differences, and lists them in files that `backfill --keys-from` takes.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use engine::files;
use tempfile::NamedTempFile;

use super::fold::{Finding, KeyState};
use super::record::Stage;
use super::subject::Subject;
use super::suspects::{Suspects, Totals};
use crate::export::user_keys;

/// This many keys of each finding are kept to be shown.
const EXAMPLES: usize = 3;

pub struct Findings {
    pub totals: Totals,
    /// The keys that changed at every look while messages kept coming for them.
    pub changing: u64,
    /// There is one list for each of [`Finding::ALL`].
    pub lists: Vec<List>,
}

pub struct List {
    pub finding: Finding,
    pub count: u64,
    pub examples: Vec<KeyState>,
    pub path: PathBuf,
    is_named_by_user: bool,
    file: NamedTempFile,
}

impl Findings {
    pub async fn of(subject: &Subject, suspects: &Suspects, missing_keys: Option<&Path>) -> anyhow::Result<Findings> {
        let list = |finding| List::new(subject, finding, missing_keys.filter(|_| finding == Finding::Missing));
        let lists = Finding::ALL.into_iter().map(list).collect::<anyhow::Result<_>>()?;
        let (mut findings, mut batches) =
            (Findings { totals: suspects.cleared, changing: 0, lists }, suspects.batches(subject)?);
        while let Some(mut batch) = batches.next(|_| true).await? {
            batch.iter().for_each(|state| findings.totals.add(state));
            findings.changing += batch.extract_if(.., |state| state.stage == Stage::Changing).count() as u64;
            for list in &mut findings.lists {
                let states: Vec<_> =
                    batch.iter().filter(|state| subject.finding(state) == Some(list.finding)).collect();
                let keys = subject.primary_keys(states.iter().copied())?;
                list.write(&user_keys::lines(&subject.table, keys.iter().map(|key| (key, None))))?;
                list.count += states.len() as u64;
                list.examples.extend(states.into_iter().take(EXAMPLES - list.examples.len()).cloned());
            }
        }
        Ok(findings)
    }

    pub fn count(&self, finding: Finding) -> u64 {
        self.lists[finding as usize].count
    }

    pub fn total(&self) -> u64 {
        self.lists.iter().map(|list| list.count).sum()
    }

    /// Empties a list, and returns how many keys it had.
    pub fn withdraw(&mut self, finding: Finding) -> u64 {
        let list = &mut self.lists[finding as usize];
        list.examples.clear();
        std::mem::take(&mut list.count)
    }

    /// Gives the files their names. An earlier run's list must not pass for this one's, unless the user named the file.
    pub fn save(self) -> anyhow::Result<()> {
        self.lists.into_iter().try_for_each(|List { count, path, file, is_named_by_user, .. }| match count {
            0 if is_named_by_user => Ok(()),
            0 => files::remove(&path),
            _ => file.persist(&path).map(drop).with_context(|| unwritable(&path)),
        })
    }
}

impl List {
    fn new(subject: &Subject, finding: Finding, named: Option<&Path>) -> anyhow::Result<List> {
        let usual = subject.folder.with_file_name(format!("{}-keys.csv", finding.name()));
        let path = std::path::absolute(named.unwrap_or(&usual))?;
        let folder = path.parent().context("--missing-keys names no file")?;
        let file = NamedTempFile::new_in(folder).with_context(|| unwritable(&path))?;
        let mut list = List { finding, count: 0, examples: Vec::new(), path, is_named_by_user: named.is_some(), file };
        list.write(&user_keys::header(&subject.table, None)).map(|()| list)
    }

    fn write(&mut self, lines: &[u8]) -> anyhow::Result<()> {
        self.file.write_all(lines).with_context(|| unwritable(&self.path))
    }
}

fn unwritable(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
