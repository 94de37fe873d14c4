//! Finds out whether given keys name rows.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::bail;
use cql::quote_identifier;
use engine::{Backoff, Locked};
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use scylla::statement::prepared::PreparedStatement;
use uuid::Uuid;

use super::Cluster;
use super::cluster::pinned_to;
use super::fault::{Fault, cause};
use super::query::{keys_of, select_keys};
use crate::table::{Key, KeyColumn, Keys, Table};

/// Point reads are light beside pages, so each allowed query stands for this many.
const LOOKUPS_PER_QUERY: usize = 128;

/// A statement for each node, and one for any, so that none is copied for each key.
type Statements = BTreeMap<Option<Uuid>, PreparedStatement>;

pub struct Lookup {
    cluster: Arc<Cluster>,
    table: Arc<Table>,
    row: Statements,
    partition: Statements,
    backoff: Backoff,
}

impl Lookup {
    pub async fn prepare(cluster: Arc<Cluster>, table: Arc<Table>, max_stall: Duration) -> anyhow::Result<Lookup> {
        let by_first = async |count: usize| {
            let equalities: Vec<_> =
                table.column_names().take(count).map(|name| quote_identifier(name) + " = ?").collect();
            let query = format!("{} WHERE {} LIMIT 1", select_keys(&table), equalities.join(" AND "));
            let statement = cluster.prepare(&query).await?;
            let nodes = cluster.ring.walk(0).map(Some).chain([None]);
            anyhow::Ok(nodes.map(|node| (node, pinned_to(&statement, node))).collect())
        };
        let (row, partition) = (by_first(table.columns.len()).await?, by_first(table.partition_columns).await?);
        Ok(Lookup { cluster, table, row, partition, backoff: Backoff::new(max_stall) })
    }

    /// Sorts keys into those that name a row, spelled as Cassandra stores them, and those that name none.
    /// With `keeps_missing` all count as found, and only those that can be read in two ways are looked up.
    pub async fn split_by_existence(&self, keys: &Keys, keeps_missing: bool) -> anyhow::Result<(Keys, Keys)> {
        let at_once = self.cluster.options.concurrency.get() as usize * LOOKUPS_PER_QUERY;
        let (next, sorted) = (AtomicUsize::new(0), Mutex::<(Keys, Keys)>::default());
        // The driver's futures are large, so each place in flight reuses one in a loop.
        let work = |_| async {
            while let index = next.fetch_add(1, Relaxed)
                && index < keys.len()
            {
                let key = keys.get(index);
                let is_plain = keeps_missing && key.cells().all(|cell| cell.is_some());
                let stored = if is_plain { Keys::default() } else { self.find(key).await? };
                let (found, missing) = &mut *sorted.locked();
                match stored.last() {
                    Some(stored) => found.push(stored),
                    None if keeps_missing => found.push(key),
                    None => missing.push(key),
                }
            }
            anyhow::Ok(())
        };
        let places: FuturesUnordered<_> = (0..at_once.min(keys.len())).map(work).collect();
        self.backoff.watch("Cassandra to look up keys", places.try_collect::<()>()).await??;
        Ok(std::mem::take(&mut sorted.locked()))
    }

    /// Returns the stored key, or no keys.
    async fn find(&self, key: Key<'_>) -> anyhow::Result<Keys> {
        let partition = key.prefix(self.table.partition_columns);
        let clustering = || key.cells().skip(self.table.partition_columns);
        if clustering().all(|cell| cell.is_some()) {
            return self.select(&self.row, key).await;
        }
        // In a user's file, a partition's static values and a row with empty clustering texts look alike.
        if self.table.columns[self.table.partition_columns..].iter().all(KeyColumn::may_be_empty) {
            let row = self.select(&self.row, key).await?;
            if !row.is_empty() {
                return Ok(row);
            }
        }
        let mut statics = Keys::default();
        if !self.select(&self.partition, partition).await?.is_empty() {
            statics.push(key);
        }
        Ok(statics)
    }

    async fn select(&self, statements: &Statements, values: Key<'_>) -> anyhow::Result<Keys> {
        let token = self.table.token(values, &mut Vec::new()).unwrap_or(0);
        for attempt in 0.. {
            let statement = &statements[&self.cluster.node_for(token - 1, attempt)];
            let error = match self.cluster.session.execute_unpaged(statement, values).await {
                Ok(result) => {
                    self.backoff.progressed();
                    return keys_of(result);
                }
                Err(error) => anyhow::Error::from(error),
            };
            if Fault::of(&error) == Fault::Fatal {
                bail!("cannot look up a key in {}: {}", self.table, cause(&error));
            }
            self.backoff.sleep(format!("Cassandra: {}", cause(&error))).await?;
        }
        unreachable!("patience runs out first")
    }
}
