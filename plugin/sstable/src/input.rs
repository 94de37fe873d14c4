//! The input files as one sequence of batches, which threads take in turn.

use std::path::Path;

use csv_input::{Batch, Header, Layout, Next, Reader};
use engine::{Failure, Meter, did_you_mean};

use crate::job::{Job, Source};

/// This is written for each row, so it must share no cache line with what the other threads read.
#[repr(align(128))]
pub struct Input<'a> {
    job: &'a Job,
    reader: Reader,
    /// For each of the table's columns, whether it gets values.
    written: Vec<bool>,
    next: BatchPosition,
    /// The size of all files. It is `None` if a pipe is among the files.
    total_bytes: Option<u64>,
    finished_bytes: u64,
    meter: Meter,
}

/// Where a batch lies in the input.
#[derive(Clone, Copy, Default)]
pub struct BatchPosition {
    pub file: usize,
    pub batch: u64,
    pub first_row: u64,
}

impl<'a> Input<'a> {
    /// Checks the header of every file that can be read twice, so that a bad last file is not found after hours.
    pub fn open(job: &'a Job, meter: Meter) -> anyhow::Result<Self> {
        let size =
            |path: &Path| path.metadata().ok().filter(|found| found.is_file() && path != "-").map(|file| file.len());
        let reader = open(job, &job.files[0], None)?;
        job.check_ignored(reader.layout())?;
        let written = written_columns(job, reader.layout());
        for path in job.files[1..].iter().filter(|path| size(path).is_some() || (!path.exists() && *path != "-")) {
            open(job, path, Some(&written))?;
        }
        describe(job, reader.layout());
        let total_bytes = job.files.iter().map(|path| size(path)).sum();
        Ok(Input { job, reader, written, next: BatchPosition::default(), total_bytes, finished_bytes: 0, meter })
    }

    pub fn is_written(&self, column: usize) -> bool {
        self.written[column]
    }

    /// Fills the batch with the next rows, of whichever file, and stops before one that is longer than `max_row_bytes`.
    pub fn read(&mut self, batch: &mut Batch, max_row_bytes: usize) -> anyhow::Result<Next<BatchPosition>> {
        loop {
            match self.reader.read_short_rows(batch, max_row_bytes)? {
                Next::Rows(()) => break,
                Next::LongRow => return Ok(Next::LongRow),
                Next::End => {}
            }
            let Some(path) = self.job.files.get(self.next.file + 1) else { return Ok(Next::End) };
            self.finished_bytes += self.reader.stored_bytes_read();
            self.reader = open(self.job, path, Some(&self.written))?;
            self.next.file += 1;
            describe(self.job, self.reader.layout());
        }
        self.meter.add(batch.len() as u64);
        if let Some(total) = self.total_bytes {
            self.meter.set_share((self.finished_bytes + self.reader.stored_bytes_read()) as f64 / total as f64);
        }
        let position = self.next;
        self.next =
            BatchPosition { batch: position.batch + 1, first_row: position.first_row + batch.len() as u64, ..position };
        Ok(Next::Rows(position))
    }
}

fn open(job: &Job, path: &Path, first_files_columns: Option<&[bool]>) -> anyhow::Result<Reader> {
    let reader = Reader::open(path, &job.wanted(), &job.csv, |field, text| job.is_value(field, text))?;
    let layout = reader.layout();
    let refuse = |problem| Err(Failure::usage(format!("{}: {problem}", layout.name)));
    let missing = missing_columns(job, layout);
    if let (Some(unknown), [_, ..]) = (layout.unknown_columns.first(), &missing[..]) {
        return refuse(format!(
            "the table has no column {:?}, and the file lacks {}; rename the column in the header, \
             or give --ignore-columns the names of either kind{}",
            layout.unknown_columns.join(","),
            missing.join(", "),
            did_you_mean(unknown, &missing),
        ));
    }
    // A later row replaces an earlier one whole, which would lose the columns that only the earlier file has.
    if first_files_columns.is_some_and(|first| first != written_columns(job, layout)) {
        return refuse(format!("it has other columns than {}; convert it in a run of its own", job.files[0].display()));
    }
    Ok(reader)
}

fn written_columns(job: &Job, layout: &Layout) -> Vec<bool> {
    let is_written = |source: &Source| match source {
        Source::Field { index, .. } => layout.has(*index),
        Source::NewTimeUuid(_) => true,
        Source::Absent => false,
    };
    job.sources.iter().map(is_written).collect()
}

fn missing_columns<'a>(job: &'a Job, layout: &Layout) -> Vec<&'a str> {
    let is_missing = |source: &Source| matches!(source, Source::Field { index, .. } if !layout.has(*index));
    job.table.column_names().zip(&job.sources).filter(|(_, source)| is_missing(source)).map(|(name, _)| name).collect()
}

/// Logs which rows and columns of a file, and which columns of the table, are left out.
fn describe(job: &Job, layout: &Layout) {
    let name = &layout.name;
    if layout.title_rows > 0 {
        tracing::warn!("{name}: skipping the rows above the header ({})", layout.title_rows);
    }
    if job.csv.header == Header::AnyText {
        tracing::info!("{name}: the header is {:?}", String::from_utf8_lossy(&layout.header));
    }
    if !layout.unknown_columns.is_empty() {
        tracing::warn!("{name}: leaving out {:?}, which the table does not have", layout.unknown_columns);
    }
    if let missing @ [_, ..] = &missing_columns(job, layout)[..] {
        tracing::info!("{name}: there are no values for {}", missing.join(", "));
    }
}
