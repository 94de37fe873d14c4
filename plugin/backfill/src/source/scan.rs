//! Reads spans in parallel, and gets past what fails: by retrying, shrinking the page, splitting, and coming back later.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use engine::{Locked, Patience, RateLimit};
use tokio::task::JoinSet;

use super::brake::Brake;
use super::fault::{Fault, cause};
use super::query::Fetched;
use super::span::Cursor;
use super::{RangeQuery, Span};
use crate::table::Keys;

/// Pages of long keys are cut down to about this size.
const PAGE_BYTES: usize = 1 << 20;
/// The size of a reader's first page, before the keys' length is known.
const FIRST_PAGE: u32 = 256;
/// After this many failures in a row the cause is not one partition, since finding one takes at most 128 halvings.
const HOPELESS_STREAK: u32 = 200;
/// How often a partition that a replica gave up on is tried.
const STRIKES: u32 = 3;

/// Names a span to the [`PageSink`] for as long as it is being read.
pub type SpanId = u64;

pub struct Page {
    pub keys: Keys,
    /// The part of the span that these keys are all the rows of.
    pub covered: Span,
    pub rest: Option<Span>,
}

/// Where a scan's pages go.
pub trait PageSink: Send + Sync + 'static {
    fn accept(&self, id: SpanId, page: Page) -> impl Future<Output = anyhow::Result<()>> + Send;

    /// A span was cut in two. It keeps its id for the first part; returns an id for the second.
    fn split(&self, id: SpanId, first: &Span, second: &Span) -> SpanId;
}

pub struct Unreadable {
    pub span: Span,
    pub cause: String,
}

pub struct Scan {
    pub query: Arc<RangeQuery>,
    pub rows_a_second: f64,
    pub max_stall: Duration,
}

struct Job {
    id: SpanId,
    span: Span,
    /// Since when, and how often, the span has been put off.
    put_off: Option<(Instant, u32)>,
}

struct Shared<S> {
    scan: Scan,
    sink: Arc<S>,
    queue: Mutex<VecDeque<Job>>,
    unreadable: Mutex<Vec<Unreadable>>,
    patience: Patience,
    brake: Mutex<Brake>,
    rows: RateLimit,
    bytes: RateLimit,
}

impl Scan {
    /// Reads every span that can be read, and returns the others. Dropping the future stops the scan.
    pub async fn run(self, spans: Vec<(SpanId, Span)>, sink: Arc<impl PageSink>) -> anyhow::Result<Vec<Unreadable>> {
        let mut jobs: Vec<Job> = spans.into_iter().map(|(id, span)| Job { id, span, put_off: None }).collect();
        // Neighbouring ranges share replicas; a shuffle spreads the load.
        fastrand::shuffle(&mut jobs);
        let options = &self.query.cluster.options;
        let readers = jobs.len().min(options.concurrency.get() as usize);
        let shared = Arc::new(Shared {
            sink,
            queue: Mutex::new(jobs.into()),
            unreadable: Mutex::default(),
            patience: Patience::new(self.max_stall),
            brake: Mutex::default(),
            rows: RateLimit::per_second(self.rows_a_second),
            bytes: RateLimit::per_second(options.driver.max_bytes_a_second),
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
    /// The parts split off the current span, nearest last.
    halves: Vec<Job>,
}

impl<S: PageSink> Reader<S> {
    async fn run(mut self) -> anyhow::Result<()> {
        while let Some(job) = self.halves.pop().or_else(|| self.shared.queue.locked().pop_front()) {
            self.read(job).await?;
        }
        Ok(())
    }

    /// Reads a span to its end, or to a fault that hands it on.
    async fn read(&mut self, mut job: Job) -> anyhow::Result<()> {
        let shared = self.shared.clone();
        let query = &shared.scan.query;
        let mut asked = Span { through: query.end_of_query(&job.span), ..job.span.clone() };
        let mut attempt = job.put_off.map_or(0, |(_, times)| times as usize);
        if job.put_off.is_some() {
            self.page_size = 1;
        }
        loop {
            let mut page = match self.fetch(&asked, attempt, job.put_off.is_some()).await {
                Ok(page) => page,
                Err(error) => {
                    attempt += 1;
                    let Some(again) = self.recover(job, asked.through, &error, attempt).await? else { return Ok(()) };
                    if Fault::of(&error) == Fault::StaleCursor {
                        asked.cursor = None;
                    }
                    job = again;
                    continue;
                }
            };
            (attempt, job.put_off) = (0, None);
            if page.keys.is_empty() && page.paging_state.is_some() {
                asked.cursor.get_or_insert_with(Cursor::default).paging_state = page.paging_state;
                continue;
            }
            let (covered, rest) = query.advance(&job.span, asked.through, &mut page);
            shared.rows.acquire(page.keys.len() as u64).await;
            shared.bytes.acquire(page.keys.byte_len() as u64).await;
            shared.sink.accept(job.id, Page { keys: page.keys, covered, rest: rest.clone() }).await?;
            let Some(rest) = rest else { return Ok(()) };
            asked = Span { through: query.end_of_query(&rest), ..rest.clone() };
            job.span = rest;
        }
    }

    async fn fetch(&mut self, asked: &Span, attempt: usize, was_put_off: bool) -> anyhow::Result<Fetched> {
        let Shared { scan, patience, brake, rows, .. } = &*self.shared;
        let largest = u64::from(scan.query.cluster.options.driver.page_size.get()).min(rows.portion()) as u32;
        self.page_size = self.page_size.min(largest);
        let started = Instant::now();
        let reply = scan.query.fetch(asked, self.page_size, attempt);
        // A span that was put off has been announced, and has a deadline of its own.
        let page =
            if was_put_off { reply.await } else { patience.watch("Cassandra to answer a query", reply).await? }?;
        patience.progressed();
        let rest = brake.locked().rest_after(started.elapsed());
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
        tracing::debug!("reading {} failed: {cause}", job.span);
        match fault {
            Fault::Fatal => return Err(anyhow!("cannot read {}: {cause}", self.shared.scan.query.table)),
            Fault::StaleCursor if attempt == 1 => return Ok(Some(job)),
            Fault::Unavailable | Fault::Slow | Fault::Unreadable if job.put_off.is_some() => {
                return self.put_off(job, fault, cause).await.map(|()| None);
            }
            Fault::Unavailable if attempt >= 3 => {
                self.split(&mut job, end);
                return self.put_off(job, fault, cause).await.map(|()| None);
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
        self.shared.patience.back_off(format!("Cassandra: {cause}")).await?;
        Ok(Some(job))
    }

    async fn narrow_down(&mut self, mut job: Job, fault: Fault, cause: String) -> anyhow::Result<()> {
        let middle = job.span.middle();
        if self.streak < HOPELESS_STREAK && self.split(&mut job, middle) {
            self.halves.push(job);
            return Ok(());
        }
        self.put_off(job, fault, cause).await
    }

    /// Ends the job at `token`, and keeps the part after it for next. Returns false if there is no such part.
    fn split(&mut self, job: &mut Job, token: i128) -> bool {
        let Some((first, second)) = self.shared.scan.query.cut(&job.span, token) else { return false };
        let id = self.shared.sink.split(job.id, &first, &second);
        self.halves.push(Job { id, span: second, put_off: None });
        job.span = first;
        true
    }

    /// Sends a span to the back of the queue, or gives it up, so that it does not hold back the rest.
    async fn put_off(&mut self, mut job: Job, fault: Fault, cause: String) -> anyhow::Result<()> {
        let shared = &self.shared;
        let (since, times) = job.put_off.map_or((Instant::now(), 1), |(since, times)| (since, times + 1));
        let delay = shared.patience.waiting_for(format_args!("Cassandra to read {}: {cause}", job.span));
        let has_hope = since.elapsed() < shared.scan.max_stall && (fault != Fault::Unreadable || times < STRIKES);
        match delay {
            Ok(delay) if has_hope => {
                job.put_off = Some((since, times));
                shared.queue.locked().push_back(job);
                let waiting = shared.queue.locked().len();
                // One round of the queue takes one delay, however many spans wait in it.
                tokio::time::sleep(delay / waiting.max(1) as u32).await;
            }
            _ => shared.unreadable.locked().push(Unreadable { span: job.span, cause }),
        }
        Ok(())
    }
}
