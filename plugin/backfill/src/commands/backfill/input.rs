//! Reads the pending inputs into the pipeline: first the rows of files, and then token ranges from Cassandra.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use engine::{Meter, RateLimit};
use futures::StreamExt;
use futures::stream::FuturesOrdered;
use tokio::task::block_in_place;

use super::plan::Plan;
use super::stripes::Stripes;
use crate::cassandra::{Lookup, Page, PageSink, RangeQuery, Scan, Unreadable};
use crate::commands::job::Job;
use crate::export::{ExportFile, Folder, Format, Reader};
use crate::journal::{Input, Origin, State};
use crate::pipeline::{InputPage, Pipeline};
use crate::table::Keys;
use crate::token_range::{RangeId, TokenRange};

const FILE_PAGE_ROWS: u64 = 10_000;
/// The next pages keep Cassandra busy while the last lookups of one page come in.
const PAGES_LOOKED_UP_AT_ONCE: usize = 3;

pub struct InputReader {
    sink: Arc<CountingSink>,
    query: Arc<RangeQuery>,
    folder: Folder,
    files: Vec<ExportFile>,
    file_format: Format,
    /// A run that sends nothing has no use for the rows that are in files already.
    reads_files: bool,
    /// The user's own keys are looked up, because one that names no row would become a delete.
    lookup: Option<Lookup>,
    allows_missing_rows: bool,
    stripes: Option<Stripes>,
    rows_per_second: f64,
    max_stall: Duration,
}

/// Pending rows of one file.
struct FileRows {
    id: RangeId,
    file: usize,
    rows: Range<u64>,
}

struct CountingSink {
    pipeline: Arc<Pipeline>,
    read: Meter,
}

impl InputReader {
    pub async fn new(job: &Job, plan: &Plan, state: &State, pipeline: Arc<Pipeline>) -> anyhow::Result<InputReader> {
        let config = &job.config;
        let lookup = match state.origin {
            Origin::UserKeys => {
                Some(Lookup::prepare(job.cluster.clone(), plan.table.clone(), None, config.max_stall).await?)
            }
            Origin::Scan | Origin::JavaExport => None,
        };
        Ok(InputReader {
            sink: Arc::new(CountingSink { pipeline, read: job.context.progress.meter("read", "rows") }),
            query: plan.query.clone(),
            folder: plan.folder.clone(),
            files: state.files.clone(),
            file_format: state.identity.format.clone(),
            reads_files: plan.destination.is_some(),
            allows_missing_rows: config.selection.allow_missing_rows,
            stripes: Stripes::of(job, plan),
            rows_per_second: config.rows_per_second,
            max_stall: config.max_stall,
            lookup,
        })
    }

    /// Returns the token ranges that could not be read.
    pub async fn run(self) -> anyhow::Result<Vec<Unreadable>> {
        let (mut ranges, mut in_files) = (Vec::new(), Vec::new());
        for (id, input) in self.sink.pipeline.unread() {
            match input {
                Input::Scan(range) => ranges.push((id, range)),
                Input::Rows(file, rows) => in_files.extend(self.reads_files.then_some(FileRows { id, file, rows })),
            }
        }
        in_files.sort_unstable_by_key(|pending| (pending.file, pending.rows.start));
        let rate = RateLimit::per_second(self.rows_per_second);
        for of_one_file in in_files.chunk_by(|a, b| a.file == b.file) {
            self.read_file(of_one_file, &rate).await?;
        }
        let scan = Scan { query: self.query, rows_per_second: self.rows_per_second, max_stall: self.max_stall };
        let groups = match self.stripes {
            Some(stripes) => stripes.group(ranges),
            None => vec![ranges],
        };
        let unreadable = scan.run(groups, self.sink.clone()).await?;
        self.sink.pipeline.end_input();
        Ok(unreadable)
    }

    async fn read_file(&self, pending: &[FileRows], rate: &RateLimit) -> anyhow::Result<()> {
        let path = self.folder.file(&self.files[pending[0].file].name);
        let mut reader = Reader::open(&path, &self.file_format, self.query.table.clone())?;
        for &FileRows { id, file, rows: Range { start, end } } in pending {
            let mut read_next = || {
                let from = reader.position();
                let wanted = if from < start { start - from } else { (end - from).min(rate.portion()) };
                let keys = block_in_place(|| reader.read(wanted.min(FILE_PAGE_ROWS)))?;
                ensure!(!keys.is_empty(), "{} was cut short during the run", path.display());
                Ok((keys, from..reader.position()))
            };
            let (mut position, mut looking_up) = (0, FuturesOrdered::new());
            while position < end || !looking_up.is_empty() {
                if position < end && looking_up.len() < PAGES_LOOKED_UP_AT_ONCE {
                    let (keys, rows) = read_next()?;
                    position = rows.end;
                    if rows.start < start {
                        // Give a stop its chance while rows are skipped.
                        tokio::task::yield_now().await;
                        continue;
                    }
                    let rest = (rows.end < end).then_some(Input::Rows(file, rows.end..end));
                    looking_up.push_back(self.page_of(id, keys, Input::Rows(file, rows), rest, rate));
                } else if let Some(page) = looking_up.next().await {
                    self.sink.take(page?).await?;
                }
            }
        }
        Ok(())
    }

    async fn page_of(
        &self,
        id: RangeId,
        keys: Keys,
        covered: Input,
        rest: Option<Input>,
        rate: &RateLimit,
    ) -> anyhow::Result<InputPage> {
        rate.acquire(keys.len() as u64).await;
        let (keys, missing) = match &self.lookup {
            Some(lookup) => lookup.split_by_existence(&keys, self.allows_missing_rows).await?,
            None => (keys, Keys::default()),
        };
        Ok(InputPage { id, rows: keys.into(), read_at: Instant::now(), missing, covered, rest })
    }
}

impl CountingSink {
    async fn take(&self, page: InputPage) -> anyhow::Result<()> {
        self.pipeline.accept(page).await.map(|rows| self.read.add(rows))
    }
}

impl PageSink for CountingSink {
    async fn accept(&self, id: RangeId, page: Page) -> anyhow::Result<()> {
        let (covered, rest) = (Input::Scan(page.covered), page.rest.map(Input::Scan));
        self.take(InputPage { id, rows: page.rows, read_at: page.read_at, missing: Keys::default(), covered, rest })
            .await
    }

    fn split(&self, id: RangeId, first: &TokenRange, second: &TokenRange) -> RangeId {
        self.pipeline.split(id, first, second)
    }
}
