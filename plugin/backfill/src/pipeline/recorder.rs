//! Writes each page's keys to the export files, and the keys that cannot be sent to the rejects file.

use crate::export::{ExportFile, Folder, Lines, RejectsFile, Unsynced, Writer};
use crate::journal::{Input, State};
use crate::table::{Key, Table};
use crate::token_range::RangeId;

pub struct Recorder {
    writer: Writer,
    rejects: RejectsFile,
}

impl Recorder {
    /// Goes on after the files that `state` lists.
    pub fn resume(folder: &Folder, table: &Table, state: &State) -> anyhow::Result<Recorder> {
        Ok(Recorder {
            writer: Writer::new(folder.clone(), state.identity.format.clone(), table, state.files.clone()),
            rejects: RejectsFile::resume(folder.rejects(), table, state.rejects_bytes)?,
        })
    }

    /// Writes the lines of a scanned page, if there are some. Returns where a later run can read the page's keys again.
    pub fn export(&mut self, id: RangeId, covered: Input, lines: Option<Lines>) -> anyhow::Result<Vec<Input>> {
        let (Some(lines), Input::Scan(range)) = (lines, &covered) else { return Ok(vec![covered]) };
        Ok(self.writer.append(&lines, id, range)?.into_iter().map(|(file, rows)| Input::Rows(file, rows)).collect())
    }

    /// Returns how many of the keys were not listed yet.
    pub fn reject(&mut self, table: &Table, keys: &[(Key<'_>, String)], may_be_listed: bool) -> anyhow::Result<u64> {
        self.rejects.append(table, keys, may_be_listed)
    }

    pub fn files(&self) -> &[ExportFile] {
        &self.writer.files
    }

    pub fn rejects_bytes(&self) -> u64 {
        self.rejects.bytes
    }

    /// Hands over the duty to sync all that was written so far.
    pub fn take_unsynced(&mut self) -> Unsynced {
        let mut unsynced = self.writer.take_unsynced();
        self.rejects.file.iter().for_each(|file| unsynced.note(file));
        unsynced
    }
}
