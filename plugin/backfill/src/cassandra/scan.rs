//! Reads ranges in parallel, and gets past what fails: by retrying, shrinking the page, splitting, and coming back later.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use engine::{Backoff, Locked, ThroughputLimit};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::error::{ErrorKind, QueryError};
use super::page::{Page, Reply};
use super::page_size;
use super::query::RangeQuery;
use super::statement::Coordinator;
use super::throttle::LatencyThrottle;
use crate::token_range::{Cursor, RangeId, TokenRange};

/// After this many failures in a row the cause is not one partition, since finding one takes at most 128 halvings.
const MAX_FAILURE_STREAK: u32 = 200;
/// How often a partition that a replica gave up on is tried.
const MAX_READ_FAILURES: u32 = 3;
/// A reader holds its pages back until the table's definition is confirmed. It asks this often, not for every page...
const CHECK_PERIOD: Duration = Duration::from_millis(250);
/// ...or sooner, so that all readers together hold no more than this.
const MAX_UNCHECKED_BYTES: usize = 8 << 20;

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

struct Task {
    id: RangeId,
    range: TokenRange,
    deferred: Option<Deferral>,
}

/// The record of a range that failed, and was sent to the back of the queue.
#[derive(Clone, Copy)]
struct Deferral {
    since: Instant,
    times: u32,
}

/// Pages that have been read, and wait for the schema guard.
#[derive(Default)]
struct UncheckedPages {
    pages: Vec<(RangeId, Page)>,
    nodes: BTreeSet<Coordinator>,
    bytes: usize,
}

struct Shared<S> {
    scan: Scan,
    sink: Arc<S>,
    queue: Mutex<VecDeque<Task>>,
    unreadable: Mutex<Vec<Unreadable>>,
    /// A reader holds a permit during a query, and during the rest that follows it.
    queries: Semaphore,
    /// How much each reader may hold back for the schema guard.
    max_unchecked_bytes: usize,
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
        let mut tasks: Vec<Task> = ranges.into_iter().map(|(id, range)| Task { id, range, deferred: None }).collect();
        // Neighbouring ranges share replicas; a shuffle spreads the load.
        fastrand::shuffle(&mut tasks);
        let options = &self.query.cluster.options;
        let concurrency = options.concurrency.get() as usize;
        // Encoding a page of values takes a good part of the time of reading it. So a second reader asks meanwhile.
        let readers = tasks.len().min(concurrency * if self.query.has_values { 2 } else { 1 });
        let shared = Arc::new(Shared {
            sink,
            queue: Mutex::new(tasks.into()),
            unreadable: Mutex::default(),
            queries: Semaphore::new(concurrency),
            max_unchecked_bytes: MAX_UNCHECKED_BYTES / readers.max(1),
            backoff: Backoff::new(self.max_stall),
            throttle: Mutex::default(),
            limit: ThroughputLimit::per_second(self.rows_per_second, options.driver.max_bytes_per_second),
            scan: self,
        });
        let reader = |_| Reader {
            shared: shared.clone(),
            page_size: page_size::first(shared.scan.query.has_values),
            calm_pages: u32::MAX,
            streak: 0,
            halves: Vec::new(),
            unchecked: UncheckedPages::default(),
            next_check: Instant::now(),
        };
        let mut running: JoinSet<_> = (0..readers).map(reader).map(Reader::run).collect();
        while let Some(ended) = running.join_next().await {
            engine::joined(ended)?;
        }
        // A change of the table may also be why a range could not be read, or may have come after the last page.
        let backoff = Backoff::new(shared.scan.max_stall);
        shared.scan.query.guard.check([None].into(), &backoff).await?;
        Ok(std::mem::take(&mut shared.unreadable.locked()))
    }
}

struct Reader<S> {
    shared: Arc<Shared<S>>,
    page_size: u32,
    /// The number of pages read since the page size was last cut.
    calm_pages: u32,
    /// The number of failures since the last page, of the kinds that splitting may cure.
    streak: u32,
    /// The parts split off the current range, nearest last.
    halves: Vec<Task>,
    unchecked: UncheckedPages,
    next_check: Instant,
}

impl<S: PageSink> Reader<S> {
    async fn run(mut self) -> anyhow::Result<()> {
        while let Some(task) = self.halves.pop().or_else(|| self.shared.queue.locked().pop_front()) {
            self.read(task).await?;
        }
        self.deliver().await
    }

    /// Hands the pages read so far to the sink, once the table is shown to be unchanged.
    async fn deliver(&mut self) -> anyhow::Result<()> {
        let UncheckedPages { pages, nodes, .. } = std::mem::take(&mut self.unchecked);
        self.shared.scan.query.guard.check(nodes, &self.shared.backoff).await?;
        self.next_check = Instant::now() + CHECK_PERIOD;
        for (id, page) in pages {
            self.shared.sink.accept(id, page).await?;
        }
        Ok(())
    }

    /// Reads a range to its end, or to a fault that hands it on.
    async fn read(&mut self, mut task: Task) -> anyhow::Result<()> {
        let shared = self.shared.clone();
        let query = &shared.scan.query;
        let mut asked = TokenRange { end: query.end_of_query(&task.range), ..task.range.clone() };
        let mut attempt = task.deferred.map_or(0, |deferral| deferral.times as usize);
        if task.deferred.is_some() {
            self.page_size = 1;
        }
        loop {
            let node = query.cluster.topology().coordinator(asked.start, attempt);
            let reply = match self.fetch(&asked, node, task.deferred.is_some()).await {
                Ok(reply) => reply,
                Err(error) => {
                    let error: QueryError = error.downcast()?;
                    // The sink must have a range's pages before it hears of a split.
                    self.deliver().await?;
                    if error.kind == ErrorKind::StalePagingState {
                        asked.cursor = None;
                    }
                    attempt += 1;
                    let Some(again) = self.recover(task, asked.end, error, node, attempt).await? else { return Ok(()) };
                    task = again;
                    continue;
                }
            };
            (attempt, task.deferred) = (0, None);
            self.unchecked.nodes.insert(node);
            if reply.rows.is_empty() && reply.paging_state.is_some() {
                asked.cursor.get_or_insert_with(Cursor::default).paging_state = reply.paging_state;
                continue;
            }
            let page = query.page_of(reply, &task.range, asked.end)?;
            let rest = page.rest.clone();
            shared.limit.acquire(page.rows.len() as u64, page.rows.byte_len() as u64).await;
            self.unchecked.bytes += page.rows.byte_len();
            self.unchecked.pages.push((task.id, page));
            if self.unchecked.bytes >= shared.max_unchecked_bytes || Instant::now() >= self.next_check {
                self.deliver().await?;
            }
            let Some(rest) = rest else { return Ok(()) };
            asked = TokenRange { end: query.end_of_query(&rest), ..rest.clone() };
            task.range = rest;
        }
    }

    async fn fetch(&mut self, asked: &TokenRange, node: Coordinator, was_deferred: bool) -> anyhow::Result<Reply> {
        let Shared { scan, backoff, throttle, limit, queries, .. } = &*self.shared;
        let _permit = queries.acquire().await?;
        let largest = u64::from(scan.query.cluster.options.driver.page_size.get()).min(limit.row_portion()) as u32;
        self.page_size = self.page_size.min(largest);
        let started = Instant::now();
        let reply = scan.query.fetch(asked, self.page_size, node);
        // A deferred range has been announced, and has a deadline of its own.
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
        self.page_size = wanted.min(page_size::after(&page.rows, self.page_size, scan.query.has_values));
        Ok(page)
    }

    /// Returns the task if its page is to be asked for again. `end` is where the failed query ended.
    async fn recover(
        &mut self,
        mut task: Task,
        end: i128,
        error: QueryError,
        node: Coordinator,
        attempt: usize,
    ) -> anyhow::Result<Option<Task>> {
        tracing::debug!("reading {} failed: {error}", task.range);
        match error.kind {
            ErrorKind::Denylisted => return self.narrow_down(task, error).await.map(|()| None),
            kind if kind.is_final() => {
                let query = &self.shared.scan.query;
                let error = anyhow::Error::from(error).context(format!("cannot read {}", query.table));
                return Err(query.guard.explain(error, node).await);
            }
            ErrorKind::StalePagingState if attempt == 1 => return Ok(Some(task)),
            ErrorKind::Unavailable | ErrorKind::Timeout | ErrorKind::ReadFailure if task.deferred.is_some() => {
                return self.defer(task, error).await.map(|()| None);
            }
            ErrorKind::Unavailable if attempt >= 3 => {
                self.split(&mut task, end);
                return self.defer(task, error).await.map(|()| None);
            }
            // One timeout may be a pause of that node's; another replica gets the same page first.
            ErrorKind::Timeout if attempt == 1 => {}
            ErrorKind::ReadFailure | ErrorKind::Timeout => {
                self.streak += 1;
                self.calm_pages = 0;
                if self.page_size == 1 {
                    return self.narrow_down(task, error).await.map(|()| None);
                }
                self.page_size = (self.page_size / 8).max(1);
                return Ok(Some(task));
            }
            _ => {}
        }
        self.shared.backoff.sleep(format!("Cassandra: {error}")).await?;
        Ok(Some(task))
    }

    /// Halves a range that failed, on the way to the one partition that is to blame.
    async fn narrow_down(&mut self, mut task: Task, error: QueryError) -> anyhow::Result<()> {
        let middle = task.range.middle();
        if self.streak < MAX_FAILURE_STREAK && self.split(&mut task, middle) {
            self.halves.push(task);
            return Ok(());
        }
        self.defer(task, error).await
    }

    /// Ends the task at `token`, and keeps the part after it for next. Returns false if there is no such part.
    fn split(&mut self, task: &mut Task, token: i128) -> bool {
        let Some((first, second)) = self.shared.scan.query.cut(&task.range, token) else { return false };
        let id = self.shared.sink.split(task.id, &first, &second);
        self.halves.push(Task { id, range: second, deferred: None });
        task.range = first;
        true
    }

    /// Sends a range to the back of the queue, or gives it up, so that it does not hold back the rest.
    async fn defer(&mut self, mut task: Task, error: QueryError) -> anyhow::Result<()> {
        let shared = &self.shared;
        let mut deferral = task.deferred.unwrap_or(Deferral { since: Instant::now(), times: 0 });
        deferral.times += 1;
        let may_pass = !error.kind.is_final()
            && deferral.since.elapsed() < shared.scan.max_stall
            && (error.kind != ErrorKind::ReadFailure || deferral.times < MAX_READ_FAILURES);
        let delay = shared.backoff.waiting_for(format_args!("Cassandra to read {}: {error}", task.range));
        match delay {
            Ok(delay) if may_pass => {
                task.deferred = Some(deferral);
                shared.queue.locked().push_back(task);
                let waiting = shared.queue.locked().len();
                // One round of the queue takes one delay, however many ranges wait in it.
                tokio::time::sleep(delay / waiting.max(1) as u32).await;
            }
            _ => shared.unreadable.locked().push(Unreadable { range: task.range, cause: error.message }),
        }
        Ok(())
    }
}
