//! A connected cluster, and the keyspaces and tables in it.

use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use cql::Partitioner;
use engine::Locked;
use scylla::deserialize::row::DeserializeRow;
use scylla::statement::prepared::PreparedStatement;
use tokio::sync::watch;

use super::concurrency::Concurrency;
use super::error::{QueryError, retry_briefly};
use super::login::Login;
use super::options::CassandraOptions;
use super::schema::{TableSchema, find_name};
use super::statement::select;
use super::topology::Topology;
use crate::table::Table;

const SYSTEM_TABLES_UNREADABLE: &str = "cannot read Cassandra's system tables";

pub struct Cluster {
    pub name: String,
    pub datacenter: String,
    pub options: CassandraOptions,
    partitioner: Option<Partitioner>,
    topology: watch::Receiver<Arc<Topology>>,
    /// The shortest time that a query of a system table has taken.
    round_trip: Mutex<Duration>,
}

/// The names that a cluster's schema holds.
pub struct Catalog {
    pub keyspaces: Vec<String>,
    pub tables: Vec<ListedTable>,
}

pub struct ListedTable {
    pub keyspace: String,
    pub name: String,
    pub has_cdc: bool,
}

impl Cluster {
    pub async fn connect(options: &CassandraOptions, login: Option<Login>) -> anyhow::Result<(Cluster, Catalog)> {
        let topology = Topology::watch(options, login).await?;
        let datacenter = topology.borrow().datacenter.clone();
        let cluster = Cluster {
            name: String::new(),
            datacenter,
            options: options.clone(),
            partitioner: None,
            topology,
            round_trip: Mutex::new(Duration::MAX),
        };
        let local = cluster.select("SELECT cluster_name, partitioner FROM system.local", &[]);
        let (mut local, catalog) = tokio::try_join!(local, cluster.catalog())?;
        let (name, partitioner): (String, String) = local.pop().context("Cassandra's system.local table is empty")?;
        Ok((Cluster { name, partitioner: Partitioner::from_class_name(&partitioner), ..cluster }, catalog))
    }

    async fn catalog(&self) -> anyhow::Result<Catalog> {
        let (keyspaces, tables) = tokio::try_join!(
            self.select::<(String,)>("SELECT keyspace_name FROM system_schema.keyspaces", &[]),
            self.select("SELECT keyspace_name, table_name, cdc FROM system_schema.tables", &[])
        )?;
        let listed = |(keyspace, name, cdc)| ListedTable { keyspace, name, has_cdc: matches!(cdc, Some::<bool>(true)) };
        Ok(Catalog {
            keyspaces: keyspaces.into_iter().map(|(name,)| name).collect(),
            tables: tables.into_iter().map(listed).collect(),
        })
    }

    /// Reads the table whose stored name `typed` gives in quotes. For any other name it says why there is no such table.
    pub async fn find_table(&self, keyspace: &str, typed: &str) -> anyhow::Result<Table> {
        let (topology, name) = (self.topology(), typed.trim_matches('"'));
        let is_exact = name != typed;
        let read = retry_briefly(|| async {
            let Some(schema) = TableSchema::read(&topology.session, None, keyspace, name).await? else {
                return Ok(None);
            };
            Ok(Some((schema.value_columns(&topology.session, None, keyspace).await?, schema)))
        });
        if is_exact && let Some((value_columns, schema)) = read.await.context(SYSTEM_TABLES_UNREADABLE)? {
            return schema.table(keyspace, name, value_columns, self.partitioner);
        }
        self.refuse_view(keyspace, typed).await?;
        let names = self
            .select::<(String,)>("SELECT table_name FROM system_schema.tables WHERE keyspace_name = ?", &[keyspace])
            .await?;
        let names: Vec<String> = names.into_iter().map(|(name,)| name).collect();
        let name = find_name(typed, &names, &format!("keyspace {keyspace}"), "table")?;
        bail!("{keyspace}.{name} was dropped or created while the command ran")
    }

    pub(super) fn concurrency(&self) -> Concurrency {
        Concurrency::new(&self.options, self.topology().node_count(), *self.round_trip.locked())
    }

    /// How many ranges a scan of the whole ring is cut into.
    pub fn splits(&self) -> u32 {
        let concurrency = self.concurrency();
        let at_least = self.options.concurrency.0.map_or(1, NonZeroU32::get);
        self.options.splits.0.map_or(concurrency.splits(), |splits| splits.get().max(at_least))
    }

    async fn refuse_view(&self, keyspace: &str, typed: &str) -> anyhow::Result<()> {
        let query = "SELECT view_name, base_table_name FROM system_schema.views WHERE keyspace_name = ?";
        for (view, base) in self.select::<(String, String)>(query, &[keyspace]).await? {
            if let Ok(view) = find_name(typed, &[view], keyspace, "view") {
                bail!(
                    "{keyspace}.{view} is a materialized view of {keyspace}.{base}, and CDC covers only tables; \
                     use --table {base}"
                );
            }
        }
        Ok(())
    }

    /// The nodes as they are now. Ask again for each attempt at a query.
    pub(super) fn topology(&self) -> Arc<Topology> {
        self.topology.borrow().clone()
    }

    /// Prepares a query of the user's table. Its replies carry no column types, so a `SchemaGuard` must vouch for them.
    pub(super) async fn prepare(&self, query: &str) -> anyhow::Result<PreparedStatement> {
        let prepare = || async { Ok(self.topology().session.prepare(query).await.map_err(QueryError::from)?) };
        let mut statement = retry_briefly(prepare).await?;
        statement.set_consistency(self.options.consistency);
        statement.set_use_cached_result_metadata(true);
        Ok(statement)
    }

    /// Reads a system table before a run.
    pub(super) async fn select<Row>(&self, query: &str, names: &[&str]) -> anyhow::Result<Vec<Row>>
    where
        Row: for<'frame, 'metadata> DeserializeRow<'frame, 'metadata>,
    {
        let select = || async { select(&self.topology().session, None, query, names).await };
        let started = Instant::now();
        let rows = retry_briefly(select).await.context(SYSTEM_TABLES_UNREADABLE)?;
        let mut shortest = self.round_trip.locked();
        *shortest = started.elapsed().min(*shortest);
        Ok(rows)
    }
}
