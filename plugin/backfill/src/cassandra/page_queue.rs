//! Holds a scan's pages until the schema guard has vouched for them, and then hands them to the sink.
//!
//! The readers go on meanwhile, so a check costs them no time, however far away the nodes are.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use engine::{Backoff, Locked};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::options::cores;
use super::page::Page;
use super::schema_guard::SchemaGuard;
use super::statement::Coordinator;
use crate::token_range::{RangeId, TokenRange};

/// The table's definition is confirmed this often, not for every page...
const CHECK_PERIOD: Duration = Duration::from_millis(250);
/// ...or sooner, once this much waits for it.
const CHECK_BYTES: usize = 3 << 20;
const MAX_QUEUED_BYTES: usize = 12 << 20;
/// A page counts as at least this large, so that the number of empty pages is limited too.
const MIN_PAGE_BYTES: usize = 4 << 10;

/// Where a scan's pages go. The pages of one range come in order, and those of different ranges side by side.
pub trait PageSink: Send + Sync + 'static {
    fn accept(&self, id: RangeId, page: Page) -> impl Future<Output = anyhow::Result<()>> + Send;

    /// A range was cut in two. It keeps its id for the first part; returns an id for the second.
    fn split(&self, id: RangeId, first: &TokenRange, second: &TokenRange) -> RangeId;
}

/// The readers' end of the queue.
#[derive(Clone)]
pub struct PageQueue {
    items: mpsc::UnboundedSender<Item>,
    room: Arc<Semaphore>,
}

/// The sink's end of the queue.
pub struct QueuedPages(mpsc::UnboundedReceiver<Item>);

enum Item {
    Page { id: RangeId, page: Box<Page>, nodes: BTreeSet<Coordinator>, room: OwnedSemaphorePermit },
    Flush(oneshot::Sender<()>),
}

/// The pages that one check vouches for.
#[derive(Default)]
struct Batch {
    pages: BTreeMap<RangeId, Vec<(Page, OwnedSemaphorePermit)>>,
    nodes: BTreeSet<Coordinator>,
    bytes: usize,
    flushes: Vec<oneshot::Sender<()>>,
}

impl PageQueue {
    pub fn new() -> (PageQueue, QueuedPages) {
        let (items, receiver) = mpsc::unbounded_channel();
        (PageQueue { items, room: Arc::new(Semaphore::new(MAX_QUEUED_BYTES)) }, QueuedPages(receiver))
    }

    /// Waits for room. `nodes` are those that answered the page's queries.
    pub async fn push(&self, id: RangeId, page: Page, nodes: BTreeSet<Coordinator>) -> anyhow::Result<()> {
        let bytes = page.rows.byte_len().clamp(MIN_PAGE_BYTES, MAX_QUEUED_BYTES / 2);
        let room = self.room.clone().acquire_many_owned(bytes as u32).await?;
        // The other end closes only with an error of its own, which ends the scan.
        let _ = self.items.send(Item::Page { id, page: Box::new(page), nodes, room });
        Ok(())
    }

    /// Waits until the sink has all the pages that were pushed so far.
    pub async fn flush(&self) -> anyhow::Result<()> {
        let (done, is_done) = oneshot::channel();
        let _ = self.items.send(Item::Flush(done));
        Ok(is_done.await?)
    }
}

impl QueuedPages {
    /// Returns once every [`PageQueue`] is dropped, and the sink has all their pages.
    pub async fn deliver(
        mut self,
        guard: &SchemaGuard,
        backoff: &Backoff,
        sink: Arc<impl PageSink>,
    ) -> anyhow::Result<()> {
        let (confirmed, mut to_deliver) = mpsc::unbounded_channel::<Batch>();
        let confirm = async move {
            let mut next_check = Instant::now();
            while let Some(mut batch) = self.gather(next_check).await {
                guard.check(std::mem::take(&mut batch.nodes), backoff).await?;
                next_check = Instant::now() + CHECK_PERIOD;
                let _ = confirmed.send(batch);
            }
            anyhow::Ok(())
        };
        let deliver = async {
            while let Some(batch) = to_deliver.recv().await {
                batch.deliver_to(&sink).await?;
            }
            Ok(())
        };
        tokio::try_join!(confirm, deliver).map(drop)
    }

    async fn gather(&mut self, deadline: Instant) -> Option<Batch> {
        let mut batch = Batch::default();
        batch.add(self.0.recv().await?);
        while batch.bytes < CHECK_BYTES
            && batch.flushes.is_empty()
            && let Ok(Some(item)) = tokio::time::timeout_at(deadline, self.0.recv()).await
        {
            batch.add(item);
        }
        while let Ok(item) = self.0.try_recv() {
            batch.add(item);
        }
        Some(batch)
    }
}

impl Batch {
    fn add(&mut self, item: Item) {
        match item {
            Item::Page { id, page, nodes, room } => {
                self.bytes += room.num_permits();
                self.nodes.extend(nodes);
                self.pages.entry(id).or_default().push((*page, room));
            }
            Item::Flush(done) => self.flushes.push(done),
        }
    }

    async fn deliver_to(self, sink: &Arc<impl PageSink>) -> anyhow::Result<()> {
        let workers = self.pages.len().min(cores());
        let ranges = Arc::new(Mutex::new(self.pages));
        let work = |_| {
            let (ranges, sink) = (ranges.clone(), sink.clone());
            async move {
                let next_range = || ranges.locked().pop_first();
                while let Some((id, pages)) = next_range() {
                    for (page, _room) in pages {
                        sink.accept(id, page).await?;
                        // The readers must get their turn, or Cassandra would run out of queries during each batch.
                        tokio::task::yield_now().await;
                    }
                }
                Ok(())
            }
        };
        let mut running: JoinSet<_> = (0..workers).map(work).collect();
        while let Some(ended) = running.join_next().await {
            engine::joined(ended)?;
        }
        self.flushes.into_iter().for_each(|done| done.send(()).unwrap_or_default());
        Ok(())
    }
}
