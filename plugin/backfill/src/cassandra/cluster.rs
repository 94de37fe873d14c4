//! A connected cluster, and the keyspaces and tables in it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, bail};
use cql::Partitioner;
use engine::Locked;
use scylla::deserialize::row::DeserializeRow;
use scylla::serialize::row::SerializeRow;
use scylla::statement::Statement;
use scylla::statement::prepared::PreparedStatement;
use tokio::sync::watch;

use super::error::{QueryError, retry_briefly};
use super::login::Login;
use super::options::CassandraOptions;
use super::schema::{Layout, TableSchema, UserType, find_name};
use super::statement::select;
use super::topology::Topology;
use crate::table::{Table, ValueColumn};

const SYSTEM_TABLES_UNREADABLE: &str = "cannot read Cassandra's system tables";

pub struct Cluster {
    pub name: String,
    pub datacenter: String,
    pub options: CassandraOptions,
    partitioner: Option<Partitioner>,
    topology: watch::Receiver<Arc<Topology>>,
    /// The layout that [`Cluster::value_columns`] last saw for each table id. A schema guard starts from it.
    described: Mutex<HashMap<String, Layout>>,
}

impl Cluster {
    pub async fn connect(options: &CassandraOptions, login: Option<Login>) -> anyhow::Result<Cluster> {
        let topology = Topology::watch(options, login).await?;
        let datacenter = topology.borrow().datacenter.clone();
        let cluster = Cluster {
            name: String::new(),
            datacenter,
            options: options.clone(),
            partitioner: None,
            topology,
            described: Mutex::default(),
        };
        let local = cluster.select("SELECT cluster_name, partitioner FROM system.local", ()).await?.pop();
        let (name, partitioner): (String, String) = local.context("Cassandra's system.local table is empty")?;
        Ok(Cluster { name, partitioner: Partitioner::from_class_name(&partitioner), ..cluster })
    }

    /// The stored name of the keyspace that the user means.
    pub async fn find_keyspace(&self, typed: &str) -> anyhow::Result<String> {
        let names: Vec<(String,)> = self.select("SELECT keyspace_name FROM system_schema.keyspaces", ()).await?;
        let names: Vec<String> = names.into_iter().map(|(name,)| name).collect();
        find_name(typed, &names, "the cluster", "keyspace")
    }

    /// The names of a keyspace's tables, each with whether it has CDC on.
    pub async fn tables(&self, keyspace: &str) -> anyhow::Result<Vec<(String, bool)>> {
        let query = "SELECT table_name, cdc FROM system_schema.tables WHERE keyspace_name = ?";
        let tables: Vec<(String, Option<bool>)> = self.select(query, (keyspace,)).await?;
        Ok(tables.into_iter().map(|(name, cdc)| (name, cdc == Some(true))).collect())
    }

    pub async fn find_table(&self, keyspace: &str, typed: &str) -> anyhow::Result<Table> {
        let tables = self.tables(keyspace).await?;
        let names: Vec<String> = tables.iter().map(|(name, _)| name.clone()).collect();
        let name = match find_name(typed, &names, &format!("keyspace {keyspace}"), "table") {
            Ok(name) => name,
            Err(not_found) => return self.refuse_view(keyspace, typed).await.and(Err(not_found)),
        };
        let topology = self.topology();
        let schema = retry_briefly(|| TableSchema::read(&topology.session, None, keyspace, &name)).await;
        let schema =
            schema.context(SYSTEM_TABLES_UNREADABLE)?.with_context(|| format!("{keyspace}.{name} was dropped"))?;
        schema.table(keyspace, &name, tables.contains(&(name.clone(), true)), self.partitioner)
    }

    /// The columns outside the primary key: the regular ones by name, and then the static ones.
    pub async fn value_columns(&self, table: &Table) -> anyhow::Result<Vec<ValueColumn>> {
        let topology = self.topology();
        let (session, keyspace) = (&topology.session, &table.keyspace);
        let read = || async {
            let Some(TableSchema { columns, .. }) = TableSchema::read(session, None, keyspace, &table.name).await?
            else {
                return Ok(None);
            };
            Ok(Some(Layout { user_types: UserType::read(session, None, keyspace, &columns).await?, columns }))
        };
        let layout = retry_briefly(read).await.context(SYSTEM_TABLES_UNREADABLE)?;
        let layout = layout.with_context(|| format!("{table} was dropped"))?;
        let columns = layout.value_columns(keyspace);
        self.described.locked().insert(table.id.clone(), layout);
        Ok(columns)
    }

    pub(super) fn described_layout(&self, table: &Table) -> Option<Layout> {
        self.described.locked().get(&table.id).cloned()
    }

    async fn refuse_view(&self, keyspace: &str, typed: &str) -> anyhow::Result<()> {
        let query = "SELECT view_name, base_table_name FROM system_schema.views WHERE keyspace_name = ?";
        for (view, base) in self.select::<(String, String)>(query, (keyspace,)).await? {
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
    pub(super) async fn select<Row>(&self, query: &str, values: impl SerializeRow) -> anyhow::Result<Vec<Row>>
    where
        Row: for<'frame, 'metadata> DeserializeRow<'frame, 'metadata>,
    {
        let select = || async { select(&self.topology().session, Statement::new(query), &values).await };
        retry_briefly(select).await.context(SYSTEM_TABLES_UNREADABLE)
    }
}
