//! Appends pages to the export files and to the rejects file, and keeps what the journal must know of them.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use engine::files;
use serde::{Deserialize, Serialize};

use super::{Folder, Format, Lines, user_keys};
use crate::source::{Span, SpanId};
use crate::table::Table;

/// What one damaged file costs to export again.
const FILE_BYTES: u64 = 256 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExportFile {
    pub name: String,
    pub bytes: u64,
    pub crc32c: u32,
    pub rows: u64,
    /// What to read again if the file is lost.
    pub spans: Vec<Span>,
}

pub struct Writer {
    folder: Folder,
    format: Format,
    header: Vec<u8>,
    pub files: Vec<ExportFile>,
    /// The last of `files`, while it takes pages, and the scan that each of its spans belongs to.
    open: Option<(Arc<File>, Vec<SpanId>)>,
    unsynced: Unsynced,
    last_number: u64,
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

    fn note(&mut self, file: &Arc<File>) {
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

    /// Writes the lines of the keys that `span` covers. Returns the files, by index, and the rows that they became.
    pub fn append(&mut self, lines: &Lines, id: SpanId, span: &Span) -> anyhow::Result<Vec<(usize, Range<u64>)>> {
        let (mut placed, mut written) = (Vec::new(), 0usize);
        while written < lines.ends.len() {
            let most_rows = self.format.rows_a_file.unwrap_or(u64::MAX);
            if self.open.is_none()
                || self.files.last().is_some_and(|file| file.rows >= most_rows || file.bytes >= FILE_BYTES)
            {
                self.start_file()?;
            }
            let index = self.files.len() - 1;
            let first_row = self.files[index].rows;
            let count = (most_rows - first_row).min((lines.ends.len() - written) as u64);
            let start = written.checked_sub(1).map_or(0, |previous| lines.ends[previous]);
            written += count as usize;
            self.write(&lines.text[start..lines.ends[written - 1]])?;

            let (file, (_, ids)) = (&mut self.files[index], self.open.as_mut().expect("a file is open"));
            file.rows += count;
            match ids.iter().position(|known| *known == id) {
                Some(known) => file.spans[known].extend_to(span.clone()),
                None => {
                    ids.push(id);
                    file.spans.push(span.clone());
                }
            }
            placed.push((index, first_row..file.rows));
        }
        Ok(placed)
    }

    /// Takes over the duty to sync all that was written so far.
    pub fn take_unsynced(&mut self, rejects: &RejectsFile) -> Unsynced {
        rejects.file.iter().for_each(|file| self.unsynced.note(file));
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
        self.open = Some((Arc::new(files::create_new(&self.folder.staged(&name))?), Vec::new()));
        self.unsynced.staged.push(name.clone());
        self.files.push(ExportFile { name, ..ExportFile::default() });
        // A file without its header must take no rows.
        self.write(&self.header.clone()).inspect_err(|_| self.open = None)
    }

    /// After a failed write the recorded size stands, so what follows it in the file does not count.
    fn write(&mut self, text: &[u8]) -> anyhow::Result<()> {
        let ((file, _), record) = self.open.as_ref().zip(self.files.last_mut()).expect("a file is open");
        let encoded = self.format.encoding.encode(text)?;
        let bytes = self.format.compression.pack(&encoded)?;
        let written = file.write_all_at(&bytes, record.bytes);
        written.with_context(|| format!("cannot write {}", self.folder.file(&record.name).display()))?;
        record.bytes += bytes.len() as u64;
        record.crc32c = crc32c::crc32c_append(record.crc32c, &bytes);
        self.unsynced.note(file);
        Ok(())
    }
}

/// The length and CRC-32C of a file's first `most` bytes.
pub fn checksum(path: &Path, most: u64) -> std::io::Result<(u64, u32)> {
    let mut reader = crc32c::Crc32cReader::new(File::open(path)?.take(most));
    let length = std::io::copy(&mut std::io::BufReader::with_capacity(1 << 18, &mut reader), &mut std::io::sink())?;
    Ok((length, reader.crc32c()))
}

/// The keys that were not sent, each with the reason. It is created with the first of them.
pub struct RejectsFile {
    path: PathBuf,
    header: Vec<u8>,
    file: Option<Arc<File>>,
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
