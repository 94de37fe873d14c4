//! Reads the rows that given keys name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use engine::{Backoff, Locked};
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use scylla::statement::prepared::PreparedStatement;
use tokio::sync::Semaphore;

use super::cluster::Cluster;
use super::error::{ErrorKind, QueryError, is_final, kind_of};
use super::schema_guard::SchemaGuard;
use super::statement::{Coordinator, pinned_to, rows_of, select_row_by_prefix};
use crate::table::{Key, KeyColumn, Keys, Rows, Table, ValueColumn};

/// Point reads are light beside pages, so each allowed query stands for this many.
const LOOKUPS_PER_QUERY: usize = 128;
/// Fewer whole rows are read at once, since they may be large.
const ROW_READS_PER_QUERY: usize = 4;

/// A statement for each node, and one for any, so that none is copied for each key.
type Statements = BTreeMap<Coordinator, PreparedStatement>;
/// The nodes that the lookups of one page of keys went to.
type AskedNodes = Mutex<BTreeSet<Coordinator>>;

pub struct Lookup {
    cluster: Arc<Cluster>,
    table: Arc<Table>,
    guard: SchemaGuard,
    row: Statements,
    partition: Statements,
    at_once: usize,
    /// Calls that overlap share these permits, so that together they stay within `at_once`.
    workers: Semaphore,
    backoff: Backoff,
}

impl Lookup {
    pub async fn prepare(
        cluster: Arc<Cluster>,
        table: Arc<Table>,
        values: Option<&[ValueColumn]>,
        max_stall: Duration,
    ) -> anyhow::Result<Lookup> {
        let by_first = async |count: usize| {
            let statement = cluster.prepare(&select_row_by_prefix(&table, values.unwrap_or_default(), count)).await?;
            let nodes: Vec<Coordinator> = cluster.topology().ring.walk(0).map(Some).chain([None]).collect();
            anyhow::Ok(nodes.into_iter().map(|node| (node, pinned_to(&statement, node))).collect())
        };
        let (guard, row, partition) = tokio::try_join!(
            SchemaGuard::new(cluster.clone(), table.clone(), values),
            by_first(table.columns.len()),
            by_first(table.partition_columns)
        )?;
        let per_query = if values.is_some() { ROW_READS_PER_QUERY } else { LOOKUPS_PER_QUERY };
        let at_once = cluster.concurrency().point_reads(per_query);
        let (workers, backoff) = (Semaphore::new(at_once), Backoff::new(max_stall));
        Ok(Lookup { cluster, table, guard, row, partition, at_once, workers, backoff })
    }

    /// Sorts keys into those that name a row, spelled as Cassandra stores them, and those that name none.
    /// A key in a denylisted partition names none that the connector could read.
    /// With `keeps_missing` all count as found, and only those that can be read in two ways are looked up.
    pub async fn split_by_existence(&self, keys: &Keys, keeps_missing: bool) -> anyhow::Result<(Keys, Keys)> {
        let (sorted, asked) = (&Mutex::<(Keys, Keys)>::default(), &AskedNodes::default());
        let sort = |index| async move {
            let key = keys.get(index);
            let is_plain = keeps_missing && key.cells().all(|cell| cell.is_some());
            let stored = if is_plain { Keys::default() } else { self.find(key, asked).await? };
            let (found, missing) = &mut *sorted.locked();
            match stored.last() {
                Some(stored) => found.push(stored),
                None if keeps_missing => found.push(key),
                None => missing.push(key),
            }
            Ok(())
        };
        self.for_each(keys.len(), asked, sort).await?;
        Ok(std::mem::take(&mut sorted.locked()))
    }

    /// Returns what `keep` makes of each key's row, in the order of the keys. `keep` gets a page of one row or of none.
    /// A key with null clustering columns stands for its partition's first row.
    pub async fn read_each<T>(&self, keys: &Keys, keep: impl Fn(Rows) -> Option<T>) -> anyhow::Result<Vec<Option<T>>> {
        let kept = &Mutex::new(keys.iter().map(|_| None).collect::<Vec<_>>());
        let (keep, asked) = (&keep, &AskedNodes::default());
        let read = |index| async move {
            let key = keys.get(index);
            let rows = match key.cells().all(|cell| cell.is_some()) {
                true => self.select(&self.row, key, asked).await?,
                false => self.select(&self.partition, key.prefix(self.table.partition_columns), asked).await?,
            };
            kept.locked()[index] = keep(rows);
            Ok(())
        };
        self.for_each(keys.len(), asked, read).await?;
        Ok(std::mem::take(&mut kept.locked()))
    }

    /// Runs `look_up` for each index, many at a time, and then has the guard vouch for the nodes that were `asked`.
    async fn for_each<F: Future<Output = anyhow::Result<()>>>(
        &self,
        count: usize,
        asked: &AskedNodes,
        look_up: impl Fn(usize) -> F,
    ) -> anyhow::Result<()> {
        let next = AtomicUsize::new(0);
        // The driver's futures are large, so each worker reuses one in a loop.
        let work = |_| async {
            let _permit = self.workers.acquire().await?;
            while let index = next.fetch_add(1, Relaxed)
                && index < count
            {
                look_up(index).await?;
            }
            anyhow::Ok(())
        };
        let workers: FuturesUnordered<_> = (0..self.at_once.min(count)).map(work).collect();
        let looked_up = self.backoff.watch("Cassandra to look up keys", workers.try_collect::<()>()).await?;
        let asked = std::mem::take(&mut *asked.locked());
        if let Err(error) = looked_up {
            let error = error.context(format!("cannot look up a key in {}", self.table));
            return Err(if kind_of(&error).is_some() { self.guard.explain(error, None).await } else { error });
        }
        self.guard.check(asked, &self.backoff).await
    }

    /// Returns the stored key, or no keys.
    async fn find(&self, key: Key<'_>, asked: &AskedNodes) -> anyhow::Result<Keys> {
        let partition = key.prefix(self.table.partition_columns);
        let clustering = || key.cells().skip(self.table.partition_columns);
        if clustering().all(|cell| cell.is_some()) {
            return Ok(self.select(&self.row, key, asked).await?.keys);
        }
        // In a user's file, a partition's static values and a row with empty clustering texts look alike.
        if self.table.columns[self.table.partition_columns..].iter().all(KeyColumn::may_be_empty) {
            let row = self.select(&self.row, key, asked).await?;
            if !row.is_empty() {
                return Ok(row.keys);
            }
        }
        let mut statics = Keys::default();
        if !self.select(&self.partition, partition, asked).await?.is_empty() {
            statics.push(key);
        }
        Ok(statics)
    }

    async fn select(&self, statements: &Statements, values: Key<'_>, asked: &AskedNodes) -> anyhow::Result<Rows> {
        let token = self.table.token(values, &mut Vec::new()).unwrap_or(0);
        let mut attempts = 0..;
        let attempt = || {
            let topology = self.cluster.topology();
            // A node that joined later has no statement of its own.
            let node = topology.coordinator(token - 1, attempts.next().unwrap_or(0));
            let node = node.filter(|_| statements.contains_key(&node));
            asked.locked().insert(node);
            async move {
                let reply = topology.session.execute_unpaged(&statements[&node], values).await;
                rows_of(reply.map_err(QueryError::from)?, self.table.columns.len())
            }
        };
        match self.backoff.retry("Cassandra", is_final, attempt).await {
            Err(error) if kind_of(&error) == Some(ErrorKind::Denylisted) => {
                tracing::warn!("cannot look up a key in the partition with token {token}, which is denylisted");
                Ok(Rows::default())
            }
            found => found,
        }
    }
}
