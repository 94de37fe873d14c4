//! Reads ranges in parallel, and gets past what fails: by retrying, shrinking the page, splitting, and coming back later.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use engine::{Backoff, Locked, ThroughputLimit};
use tokio::task::JoinSet;

use super::RangeQuery;
use super::fault::{Fault, cause};
use super::query::Fetched;
use super::throttle::LatencyThrottle;
use crate::table::Keys;
use crate::token_range::Cursor;
use crate::token_range::{RangeId, TokenRange};

/// Pages of long keys are cut down to about this size.
const PAGE_BYTES: usize = 1 << 20;
/// The size of a reader's first page, before the keys' length is known.
const FIRST_PAGE: u32 = 256;
/// After this many failures in a row the cause is not one partition, since finding one takes at most 128 halvings.
const HOPELESS_STREAK: u32 = 200;
/// How often a partition that a replica gave up on is tried.
const STRIKES: u32 = 3;

pub struct Page {
    pub keys: Keys,
    /// The part of the range that these keys are all the rows of.
    pub covered: TokenRange,
    pub rest: Option<TokenRange>,
}

/// Where a scan's pages go.
pub trait PageSink: Send + Sync + 'static {
    fn accept(&self, id: RangeId, page: Page) -> impl Future<Output = anyhow::Result<()>> + Send;

    /// A range was cut in two. It keeps its id for the first part; returns an id for the second.
    fn split(&self, id: RangeId, first: &TokenRange, second: &TokenRange) -> RangeId;
}

pub struct Unreadable {
    pub range: TokenRange,
    pub cause: String,
}

pub struct Scan {
    pub query: Arc<RangeQuery>,
    pub rows_per_second: f64,
    pub max_stall: Duration,
}

struct Job {
    id: RangeId,
    range: TokenRange,
    /// Since when, and how often, the range has been put off.
    deferred: Option<(Instant, u32)>,
}

struct Shared<S> {
    scan: Scan,
    sink: Arc<S>,
    queue: Mutex<VecDeque<Job>>,
    unreadable: Mutex<Vec<Unreadable>>,
    backoff: Backoff,
    throttle: Mutex<LatencyThrottle>,
    limit: ThroughputLimit,
}

impl Scan {
    /// Reads every range that can be read, and returns the others. Dropping the future stops the scan.
    pub async fn run(
        self,
        ranges: Vec<(RangeId, TokenRange)>,
        sink: Arc<impl PageSink>,
    ) -> anyhow::Result<Vec<Unreadable>> {
        let mut jobs: Vec<Job> = ranges.into_iter().map(|(id, range)| Job { id, range, deferred: None }).collect();
        // Neighbouring ranges share replicas; a shuffle spreads the load.
        fastrand::shuffle(&mut jobs);
        let options = &self.query.cluster.options;
        let readers = jobs.len().min(options.concurrency.get() as usize);
        let shared = Arc::new(Shared {
            sink,
            queue: Mutex::new(jobs.into()),
            unreadable: Mutex::default(),
            backoff: Backoff::new(self.max_stall),
            throttle: Mutex::default(),
            limit: ThroughputLimit::per_second(self.rows_per_second, options.driver.max_bytes_per_second),
            scan: self,
        });
        let reader = |_| Reader {
            shared: shared.clone(),
            page_size: FIRST_PAGE,
            calm_pages: u32::MAX,
            streak: 0,
            halves: Vec::new(),
        };
        let mut tasks: JoinSet<_> = (0..readers).map(reader).map(Reader::run).collect();
        while let Some(ended) = tasks.join_next().await {
            engine::joined(ended)?;
        }
        Ok(std::mem::take(&mut shared.unreadable.locked()))
    }
}

struct Reader<S> {
    shared: Arc<Shared<S>>,
    page_size: u32,
    /// Pages read since the page size was last cut.
    calm_pages: u32,
    /// Failures since the last page, of the kinds that splitting may cure.
    streak: u32,
    /// The parts split off the current range, nearest last.
    halves: Vec<Job>,
}

impl<S: PageSink> Reader<S> {
    async fn run(mut self) -> anyhow::Result<()> {
        while let Some(job) = self.halves.pop().or_else(|| self.shared.queue.locked().pop_front()) {
            self.read(job).await?;
        }
        Ok(())
    }

    /// Reads a range to its end, or to a fault that hands it on.
    async fn read(&mut self, mut job: Job) -> anyhow::Result<()> {
        let shared = self.shared.clone();
        let query = &shared.scan.query;
        let mut asked = TokenRange { end: query.end_of_query(&job.range), ..job.range.clone() };
        let mut attempt = job.deferred.map_or(0, |(_, times)| times as usize);
        if job.deferred.is_some() {
            self.page_size = 1;
        }
        loop {
            let mut page = match self.fetch(&asked, attempt, job.deferred.is_some()).await {
                Ok(page) => page,
                Err(error) => {
                    attempt += 1;
                    let Some(again) = self.recover(job, asked.end, &error, attempt).await? else { return Ok(()) };
                    if Fault::of(&error) == Fault::StaleCursor {
                        asked.cursor = None;
                    }
                    job = again;
                    continue;
                }
            };
            (attempt, job.deferred) = (0, None);
            if page.keys.is_empty() && page.paging_state.is_some() {
                asked.cursor.get_or_insert_with(Cursor::default).paging_state = page.paging_state;
                continue;
            }
            let (covered, rest) = query.advance(&job.range, asked.end, &mut page);
            shared.limit.acquire(page.keys.len() as u64, page.keys.byte_len() as u64).await;
            shared.sink.accept(job.id, Page { keys: page.keys, covered, rest: rest.clone() }).await?;
            let Some(rest) = rest else { return Ok(()) };
            asked = TokenRange { end: query.end_of_query(&rest), ..rest.clone() };
            job.range = rest;
        }
    }

    async fn fetch(&mut self, asked: &TokenRange, attempt: usize, was_deferred: bool) -> anyhow::Result<Fetched> {
        let Shared { scan, backoff, throttle, limit, .. } = &*self.shared;
        let largest = u64::from(scan.query.cluster.options.driver.page_size.get()).min(limit.row_portion()) as u32;
        self.page_size = self.page_size.min(largest);
        let started = Instant::now();
        let reply = scan.query.fetch(asked, self.page_size, attempt);
        // A range that was put off has been announced, and has a deadline of its own.
        let page =
            if was_deferred { reply.await } else { backoff.watch("Cassandra to answer a query", reply).await? }?;
        backoff.progressed();
        let rest = throttle.locked().rest_after(started.elapsed());
        if !rest.is_zero() {
            tokio::time::sleep(rest).await;
        }

        self.streak = 0;
        self.calm_pages = self.calm_pages.saturating_add(1);
        let wanted = match self.calm_pages {
            u32::MAX => largest,
            calm if calm % 4 == 0 => self.page_size.saturating_mul(2),
            _ => self.page_size,
        };
        let fitting = (PAGE_BYTES * page.keys.len()).checked_div(page.keys.byte_len());
        self.page_size = fitting.map_or(wanted, |fitting| wanted.min(fitting as u32).max(1));
        Ok(page)
    }

    /// Returns the job if its page is to be asked for again. `end` is where the failed query ended.
    async fn recover(
        &mut self,
        mut job: Job,
        end: i128,
        error: &anyhow::Error,
        attempt: usize,
    ) -> anyhow::Result<Option<Job>> {
        let (fault, cause) = (Fault::of(error), cause(error));
        tracing::debug!("reading {} failed: {cause}", job.range);
        match fault {
            Fault::Fatal => return Err(anyhow!("cannot read {}: {cause}", self.shared.scan.query.table)),
            Fault::StaleCursor if attempt == 1 => return Ok(Some(job)),
            Fault::Unavailable | Fault::Slow | Fault::Unreadable if job.deferred.is_some() => {
                return self.deferred(job, fault, cause).await.map(|()| None);
            }
            Fault::Unavailable if attempt >= 3 => {
                self.split(&mut job, end);
                return self.deferred(job, fault, cause).await.map(|()| None);
            }
            // One timeout may be a pause of that node's; another replica gets the same page first.
            Fault::Unreadable | Fault::Slow if fault == Fault::Unreadable || attempt > 1 => {
                self.streak += 1;
                self.calm_pages = 0;
                if self.page_size == 1 {
                    return self.narrow_down(job, fault, cause).await.map(|()| None);
                }
                self.page_size = (self.page_size / 8).max(1);
                return Ok(Some(job));
            }
            _ => {}
        }
        self.shared.backoff.sleep(format!("Cassandra: {cause}")).await?;
        Ok(Some(job))
    }

    async fn narrow_down(&mut self, mut job: Job, fault: Fault, cause: String) -> anyhow::Result<()> {
        let middle = job.range.middle();
        if self.streak < HOPELESS_STREAK && self.split(&mut job, middle) {
            self.halves.push(job);
            return Ok(());
        }
        self.deferred(job, fault, cause).await
    }

    /// Ends the job at `token`, and keeps the part after it for next. Returns false if there is no such part.
    fn split(&mut self, job: &mut Job, token: i128) -> bool {
        let Some((first, second)) = self.shared.scan.query.cut(&job.range, token) else { return false };
        let id = self.shared.sink.split(job.id, &first, &second);
        self.halves.push(Job { id, range: second, deferred: None });
        job.range = first;
        true
    }

    /// Sends a range to the back of the queue, or gives it up, so that it does not hold back the rest.
    async fn deferred(&mut self, mut job: Job, fault: Fault, cause: String) -> anyhow::Result<()> {
        let shared = &self.shared;
        let (since, times) = job.deferred.map_or((Instant::now(), 1), |(since, times)| (since, times + 1));
        let delay = shared.backoff.waiting_for(format_args!("Cassandra to read {}: {cause}", job.range));
        let has_hope = since.elapsed() < shared.scan.max_stall && (fault != Fault::Unreadable || times < STRIKES);
        match delay {
            Ok(delay) if has_hope => {
                job.deferred = Some((since, times));
                shared.queue.locked().push_back(job);
                let waiting = shared.queue.locked().len();
                // One round of the queue takes one delay, however many ranges wait in it.
                tokio::time::sleep(delay / waiting.max(1) as u32).await;
            }
            _ => shared.unreadable.locked().push(Unreadable { range: job.range, cause }),
        }
        Ok(())
    }
}
