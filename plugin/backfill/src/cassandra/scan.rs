//! Reads ranges in parallel, and gets past what fails: by retrying, shrinking the page, splitting, and coming back later.

use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use engine::{Backoff, Locked, ThroughputLimit};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::concurrency::QueryGate;
use super::error::{ErrorKind, QueryError};
use super::page::Reply;
use super::page_queue::{PageQueue, PageSink};
use super::page_size;
use super::query::RangeQuery;
use super::statement::Coordinator;
use super::throttle::LatencyThrottle;
use crate::token_range::{Cursor, RangeId, TokenRange};

/// After this many failures in a row the cause is not one partition, since finding one takes at most 128 halvings.
const MAX_FAILURE_STREAK: u32 = 200;
/// How often a partition that a replica gave up on is tried.
const MAX_READ_FAILURES: u32 = 3;
/// A failed query narrows its node's window as a page that took this long would.
const LATENCY_OF_FAILURE: Duration = Duration::from_secs(1);
/// The replies that are on their way are expected to take no more memory than this.
const MAX_IN_FLIGHT_BYTES: usize = 12 << 20;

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

struct Shared<S> {
    scan: Scan,
    sink: Arc<S>,
    queue: Mutex<VecDeque<Task>>,
    unreadable: Mutex<Vec<Unreadable>>,
    gate: QueryGate,
    in_flight_bytes: Semaphore,
    /// The mean size of the rows of the latest page.
    row_bytes: AtomicUsize,
    backoff: Backoff,
    throttle: Mutex<LatencyThrottle>,
    limit: ThroughputLimit,
}

impl Scan {
    /// Reads every range that can be read, one group after the other, and returns the other ranges. Dropping the future
    /// stops the scan.
    pub async fn run(
        self,
        groups: impl IntoIterator<Item = Vec<(RangeId, TokenRange)>>,
        sink: Arc<impl PageSink>,
    ) -> anyhow::Result<Vec<Unreadable>> {
        let mut tasks = VecDeque::new();
        for mut ranges in groups {
            // Neighbouring ranges share replicas; a shuffle spreads the load.
            fastrand::shuffle(&mut ranges);
            tasks.extend(ranges.into_iter().map(|(id, range)| Task { id, range, deferred: None }));
        }
        let (cluster, has_values) = (&self.query.cluster, self.query.has_values);
        let concurrency = cluster.concurrency();
        let readers = tasks.len().min(concurrency.readers());
        tracing::debug!("scanning {} ranges with {readers} readers", tasks.len());
        let shared = Arc::new(Shared {
            sink: sink.clone(),
            queue: Mutex::new(tasks),
            unreadable: Mutex::default(),
            gate: QueryGate::new(concurrency),
            in_flight_bytes: Semaphore::new(MAX_IN_FLIGHT_BYTES),
            row_bytes: AtomicUsize::new(if has_values { usize::MAX } else { 0 }),
            backoff: Backoff::new(self.max_stall),
            throttle: Mutex::default(),
            limit: ThroughputLimit::per_second(self.rows_per_second, cluster.options.driver.max_bytes_per_second),
            scan: self,
        });
        let (pages, queued) = PageQueue::new();
        let reader = |pages| Reader {
            shared: shared.clone(),
            page_size: page_size::first(has_values),
            calm_pages: u32::MAX,
            streak: 0,
            halves: Vec::new(),
            pages,
        };
        let mut running: JoinSet<_> = std::iter::repeat_n(pages, readers).map(reader).map(Reader::run).collect();
        let read = async {
            while let Some(ended) = running.join_next().await {
                engine::joined(ended)?;
            }
            anyhow::Ok(())
        };
        tokio::try_join!(biased; queued.deliver(&shared.scan.query.guard, &shared.backoff, sink), read)?;
        let unreadable = std::mem::take(&mut *shared.unreadable.locked());
        // A change of the table may be why a range could not be read. With no range to read, no page has been checked.
        if !unreadable.is_empty() || readers == 0 {
            shared.scan.query.guard.check([None].into(), &Backoff::new(shared.scan.max_stall)).await?;
        }
        Ok(unreadable)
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
    pages: PageQueue,
}

impl<S: PageSink> Reader<S> {
    async fn run(mut self) -> anyhow::Result<()> {
        while let Some(task) = self.halves.pop().or_else(|| self.shared.queue.locked().pop_front()) {
            self.read(task).await?;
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
        let mut nodes = BTreeSet::new();
        loop {
            let node = query.cluster.topology().coordinator(asked.start, attempt);
            let largest =
                u64::from(query.cluster.options.driver.page_size.get()).min(shared.limit.row_portion()) as u32;
            self.page_size = self.page_size.min(largest);
            let expected_bytes = shared.row_bytes.load(Relaxed).saturating_mul(self.page_size as usize);
            let memory =
                shared.in_flight_bytes.acquire_many(expected_bytes.min(MAX_IN_FLIGHT_BYTES / 2) as u32).await?;
            let reply = match self.fetch(&asked, node, task.deferred.is_some()).await {
                Ok(reply) => reply,
                Err(error) => {
                    drop(memory);
                    let error: QueryError = error.downcast()?;
                    // The sink must have a range's pages before it hears of a split.
                    self.pages.flush().await?;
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
            self.resize_page(&reply, largest);
            nodes.insert(node);
            if reply.rows.is_empty() && reply.paging_state.is_some() {
                asked.cursor.get_or_insert_with(Cursor::default).paging_state = reply.paging_state;
                continue;
            }
            shared.limit.acquire(reply.rows.len() as u64, reply.rows.byte_len() as u64).await;
            let page = query.page_of(reply, &task.range, asked.end)?;
            let rest = page.rest.clone();
            self.pages.push(task.id, page, std::mem::take(&mut nodes)).await?;
            let Some(rest) = rest else { return Ok(()) };
            asked = TokenRange { end: query.end_of_query(&rest), ..rest.clone() };
            task.range = rest;
        }
    }

    async fn fetch(&self, asked: &TokenRange, node: Coordinator, was_deferred: bool) -> anyhow::Result<Reply> {
        let Shared { scan, backoff, throttle, gate, .. } = &*self.shared;
        let permit = gate.enter(node).await?;
        let started = Instant::now();
        let reply = scan.query.fetch(asked, self.page_size, node);
        // A deferred range has been announced, and has a deadline of its own.
        let reply =
            if was_deferred { reply.await } else { backoff.watch("Cassandra to answer a query", reply).await? };
        let latency = started.elapsed();
        let reply = match reply {
            Ok(reply) => reply,
            Err(error) => {
                gate.leave(node, permit, latency.max(LATENCY_OF_FAILURE));
                return Err(error);
            }
        };
        backoff.progressed();
        // The permit is held during the rest, or another reader would ask in this one's place.
        let rest = throttle.locked().rest_after(latency);
        if !rest.is_zero() {
            tokio::time::sleep(rest).await;
        }
        gate.leave(node, permit, latency);
        Ok(reply)
    }

    /// Chooses the size of the page that follows a good reply.
    fn resize_page(&mut self, reply: &Reply, largest: u32) {
        if let Some(mean) = reply.rows.byte_len().checked_div(reply.rows.len()) {
            self.shared.row_bytes.store(mean, Relaxed);
        }
        self.streak = 0;
        self.calm_pages = self.calm_pages.saturating_add(1);
        let wanted = match self.calm_pages {
            u32::MAX => largest,
            calm if calm % 4 == 0 => self.page_size.saturating_mul(2),
            _ => self.page_size,
        };
        self.page_size = wanted.min(page_size::after(&reply.rows, self.page_size, self.shared.scan.query.has_values));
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
