//! Appends pages to the export files, and keeps what the journal must know of them.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use engine::files;
use serde::{Deserialize, Serialize};

use super::dialect::LineEnd;
use super::{Folder, Format, Lines};
use crate::table::Table;
use crate::token_range::{RangeId, TokenRange};

/// A file of this size is closed, which bounds what one damaged file costs to export again.
const FILE_BYTES: u64 = 256 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExportFile {
    pub name: String,
    pub bytes: u64,
    pub crc32c: u32,
    pub rows: u64,
    /// The checksum of the keys as Cassandra gave them, before they became text. Journals of release 0.1 lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys_checksum: Option<u64>,
    /// The token ranges to read again if the file is lost.
    #[serde(rename = "spans")]
    pub ranges: Vec<TokenRange>,
}

pub struct Writer {
    folder: Folder,
    format: Format,
    header: Vec<u8>,
    pub files: Vec<ExportFile>,
    open: Option<OpenFile>,
    unsynced: Unsynced,
    last_number: u64,
}

/// The last of a writer's files, while it takes pages.
struct OpenFile {
    file: Arc<File>,
    /// For each of the file's token ranges, the scan that it belongs to.
    scans: Vec<RangeId>,
}

/// What must reach the disk before a journal may describe it.
#[derive(Default)]
pub struct Unsynced {
    written: Vec<Arc<File>>,
    /// Files to publish once the journal lists them.
    pub staged: Vec<String>,
}

impl Unsynced {
    pub fn sync(&self, folder: &Folder) -> anyhow::Result<()> {
        let sync = || {
            self.written.iter().try_for_each(|file| file.sync_data())?;
            self.staged.first().map_or(Ok(()), |name| files::sync_folder_of(&folder.staged(name)))
        };
        sync().with_context(|| format!("cannot write to {}", folder.exports().display()))
    }

    pub fn note(&mut self, file: &Arc<File>) {
        if !self.written.iter().any(|known| Arc::ptr_eq(known, file)) {
            self.written.push(file.clone());
        }
    }
}

impl Writer {
    pub fn new(folder: Folder, format: Format, table: &Table, files: Vec<ExportFile>) -> Writer {
        let header = format.dialect.header_line(table);
        Writer { folder, format, header, files, open: None, unsynced: Unsynced::default(), last_number: 0 }
    }

    /// Writes the lines of the keys that `range` covers. Returns the files, by index, and the rows that they became.
    pub fn append(
        &mut self,
        lines: &Lines,
        id: RangeId,
        range: &TokenRange,
    ) -> anyhow::Result<Vec<(usize, Range<u64>)>> {
        let (mut placed, mut written) = (Vec::new(), 0usize);
        while written < lines.ends.len() {
            let max_rows = self.format.rows_per_file.unwrap_or(u64::MAX);
            if self.open.is_none()
                || self.files.last().is_some_and(|file| file.rows >= max_rows || file.bytes >= FILE_BYTES)
            {
                self.start_file()?;
            }
            let index = self.files.len() - 1;
            let first_row = self.files[index].rows;
            let count = (max_rows - first_row).min((lines.ends.len() - written) as u64);
            let start = written.checked_sub(1).map_or(LineEnd::default(), |previous| lines.ends[previous]);
            written += count as usize;
            let end = lines.ends[written - 1];
            self.write(&lines.text[start.offset..end.offset])?;

            let (file, ids) = (&mut self.files[index], &mut self.open.as_mut().expect("a file is open").scans);
            let added = end.keys_checksum.wrapping_sub(start.keys_checksum);
            file.keys_checksum = file.keys_checksum.map(|checksum| checksum.wrapping_add(added));
            file.rows += count;
            match ids.iter().position(|known| *known == id) {
                Some(known) => file.ranges[known].extend_to(range.clone()),
                None => {
                    ids.push(id);
                    file.ranges.push(range.clone());
                }
            }
            placed.push((index, first_row..file.rows));
        }
        Ok(placed)
    }

    /// Takes over the duty to sync all that was written so far.
    pub fn take_unsynced(&mut self) -> Unsynced {
        std::mem::take(&mut self.unsynced)
    }

    fn start_file(&mut self) -> anyhow::Result<()> {
        let name = loop {
            self.last_number += 1;
            let name = self.format.names.name(self.last_number, self.format.compression.suffix());
            if !self.folder.file(&name).exists() {
                break name;
            }
        };
        self.open =
            Some(OpenFile { file: Arc::new(files::create_new(&self.folder.staged(&name))?), scans: Vec::new() });
        self.unsynced.staged.push(name.clone());
        self.files.push(ExportFile { name, keys_checksum: Some(0), ..ExportFile::default() });
        // A file without its header must take no rows.
        self.write(&self.header.clone()).inspect_err(|_| self.open = None)
    }

    /// After a failed write the recorded size stands, so what follows it in the file does not count.
    fn write(&mut self, text: &[u8]) -> anyhow::Result<()> {
        let (OpenFile { file, .. }, record) = self.open.as_ref().zip(self.files.last_mut()).expect("a file is open");
        let encoded = self.format.encoding.encode(text)?;
        let bytes = self.format.compression.compress(&encoded)?;
        let written = file.write_all_at(&bytes, record.bytes);
        written.with_context(|| format!("cannot write {}", self.folder.file(&record.name).display()))?;
        record.bytes += bytes.len() as u64;
        record.crc32c = crc32c::crc32c_append(record.crc32c, &bytes);
        self.unsynced.note(file);
        Ok(())
    }
}

/// The length and CRC-32C of a file's first `max_bytes` bytes.
pub fn checksum(path: &Path, max_bytes: u64) -> std::io::Result<(u64, u32)> {
    let mut reader = crc32c::Crc32cReader::new(File::open(path)?.take(max_bytes));
    let length = std::io::copy(&mut std::io::BufReader::with_capacity(1 << 18, &mut reader), &mut std::io::sink())?;
    Ok((length, reader.crc32c()))
}
