//! Bad rows. They are handled in the order of the input, whichever thread meets them first.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use csv_input::Layout;
use engine::{Failure, Meter, files};

use crate::input::BatchPosition;

pub const REASONS: &str = "reasons.txt";
const MAX_WARNINGS: u64 = 10;

pub struct Reject {
    /// Names the file, line, column and value, and says what was expected.
    pub reason: String,
    pub row: Vec<u8>,
}

struct BatchRejects {
    file: usize,
    layout: Arc<Layout>,
    rejects: Vec<Reject>,
}

pub struct Rejects {
    folder: PathBuf,
    limit: u64,
    meter: Meter,
    next_batch: u64,
    /// The batches that were encoded before an earlier one, by their numbers.
    early: BTreeMap<u64, BatchRejects>,
    held_bytes: usize,
    reasons: Option<BufWriter<File>>,
    /// The copy of the bad rows of the input file with this index.
    rows: Option<(usize, BufWriter<File>)>,
}

impl Rejects {
    /// The folder is made when the first bad row comes.
    pub fn new(folder: &Path, limit: u64, meter: Meter) -> Rejects {
        let folder = folder.to_owned();
        Rejects {
            folder,
            limit,
            meter,
            next_batch: 0,
            early: BTreeMap::new(),
            held_bytes: 0,
            reasons: None,
            rows: None,
        }
    }

    /// Takes a batch's bad rows; every batch reports, if only an empty list.
    pub fn add(&mut self, position: BatchPosition, layout: &Arc<Layout>, rejects: Vec<Reject>) -> anyhow::Result<()> {
        let size =
            |rejects: &[Reject]| rejects.iter().map(|reject| reject.reason.len() + reject.row.len()).sum::<usize>();
        self.held_bytes += size(&rejects);
        self.early.insert(position.batch, BatchRejects { file: position.file, layout: Arc::clone(layout), rejects });
        while let Some(BatchRejects { file, layout, rejects }) = self.early.remove(&self.next_batch) {
            self.held_bytes -= size(&rejects);
            rejects.into_iter().try_for_each(|reject| self.write(file, &layout, reject))?;
            self.next_batch += 1;
        }
        Ok(())
    }

    /// The size of the bad rows that wait in memory for an earlier batch.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    fn write(&mut self, file: usize, layout: &Layout, Reject { reason, row }: Reject) -> anyhow::Result<()> {
        self.meter.add(1);
        match (self.meter.count(), self.limit) {
            (_, 0) => {
                return Err(Failure::usage(format!(
                    "{reason} (nothing was written; --max-errors N goes on past bad rows)"
                )));
            }
            (count, limit) if count > limit => {
                return Err(Failure::usage(format!(
                    "{reason} (more bad rows than --max-errors {limit}; nothing was written)"
                )));
            }
            (..=MAX_WARNINGS, _) => tracing::warn!("{reason}"),
            _ => {}
        }

        let create = |name: &str| files::create_new(&self.folder.join(name)).map(BufWriter::new);
        let reasons = match &mut self.reasons {
            Some(reasons) => reasons,
            none => none.insert(create(REASONS)?),
        };
        writeln!(reasons, "{reason}")?;
        // Each input has a copy of its own, because headers and separators may differ.
        self.rows.take_if(|(open, _)| *open != file).map(|(_, rows)| close(rows)).transpose()?;
        let (_, rows) = match &mut self.rows {
            Some(rows) => rows,
            none => {
                let mut rows = create(&format!("input-{}.csv", file + 1))?;
                if !layout.header.is_empty() {
                    rows.write_all(&[&layout.header[..], b"\n"].concat())?;
                }
                none.insert((file, rows))
            }
        };
        rows.write_all(&row)?;
        Ok(rows.write_all(b"\n")?)
    }

    /// Returns the number of bad rows.
    pub fn finish(self) -> anyhow::Result<u64> {
        self.reasons.into_iter().chain(self.rows.map(|(_, rows)| rows)).try_for_each(close)?;
        Ok(self.meter.count())
    }
}

fn close(file: BufWriter<File>) -> std::io::Result<()> {
    file.into_inner()?.sync_all()
}
