//! Proves that rows were read from the table that the run was planned with, and were not masked.
//!
//! A reply does not show either: the driver silently prepares a statement again on a new table of the same name. But a
//! node writes a change to `system_schema` before it applies it. So rows are good if the node that returned them still
//! has the planned definition *afterwards*, and a reader holds them back until [`SchemaGuard::check`] has said so.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, ensure};
use engine::Backoff;
use futures::future::try_join_all;
use scylla::client::session::Session;

use super::cluster::Cluster;
use super::error::{ErrorKind, QueryError, is_final, retry_briefly};
use super::masking::Masking;
use super::schema::TableSchema;
use super::statement::{Coordinator, qualified_name};
use crate::table::{Table, ValueColumn};

const RUN_AGAIN: &str = "; run the same command again";
const RESTART: &str = ", which therefore cannot be resumed; use --restart to read the table anew";

/// The table is no longer as the run found it.
#[derive(Debug, thiserror::Error)]
#[error("{table} {change} during the run{}", if self.is_altered() { RUN_AGAIN } else { RESTART })]
pub struct TableChanged {
    table: String,
    change: Change,
}

#[derive(Debug, thiserror::Error)]
enum Change {
    #[error("was dropped")]
    Dropped,
    #[error("was dropped and created again")]
    Recreated,
    #[error("had its columns altered or renamed")]
    KeyAltered,
    #[error("had its columns or their types altered")]
    ValuesAltered,
}

impl TableChanged {
    /// Whether the table and its key are the same, and only other columns or their types have changed.
    pub fn is_altered(&self) -> bool {
        matches!(self.change, Change::ValuesAltered)
    }
}

pub struct SchemaGuard {
    cluster: Arc<Cluster>,
    table: Arc<Table>,
    /// The names of the selected columns outside the key. With `None`, a change to such a column does no harm.
    values: Option<Vec<String>>,
}

impl SchemaGuard {
    /// Guards the key columns. With `values`, which are selected too, it guards all columns and their types.
    pub async fn new(cluster: Arc<Cluster>, table: Arc<Table>, values: Option<&[ValueColumn]>) -> anyhow::Result<Self> {
        let names = values.map(|values| values.iter().map(|column| column.name.clone()).collect());
        let guard = SchemaGuard { cluster, table, values: names };
        let topology = guard.cluster.topology();
        let session = &topology.session;
        let (unchanged, masked) = tokio::join!(
            retry_briefly(|| guard.check_definition(session, None)),
            retry_briefly(|| guard.check_masks(session, None))
        );
        if let Some(column) = unchanged.and(masked)? {
            let nodes = topology.connected_nodes().into_iter();
            try_join_all(nodes.map(|node| guard.wait_for_grant(session, Some(node), &column))).await?;
        }
        Ok(guard)
    }

    /// Vouches for all rows that these nodes have returned so far.
    pub async fn check(&self, nodes: BTreeSet<Coordinator>, backoff: &Backoff) -> anyhow::Result<()> {
        if nodes.is_empty() {
            return Ok(());
        }
        let awaited = "Cassandra to confirm the table's definition";
        let checks = nodes.into_iter().map(|node| backoff.retry(awaited, is_final, move || self.check_node(node)));
        backoff.watch(awaited, try_join_all(checks)).await?.map(drop)
    }

    /// Explains a query that failed for good: by a change of the table if there is one, or else by its own error.
    pub async fn explain(&self, error: anyhow::Error, node: Coordinator) -> anyhow::Error {
        self.check_node(node).await.err().filter(is_final).unwrap_or(error)
    }

    async fn check_node(&self, node: Coordinator) -> anyhow::Result<()> {
        let topology = self.cluster.topology();
        // If the node has gone down since, another one knows of any change that it had applied.
        let node = node.filter(|id| topology.is_connected(*id));
        let (unchanged, masks) =
            tokio::join!(self.check_definition(&topology.session, node), self.check_masks(&topology.session, node));
        unchanged.and(masks).map(drop)
    }

    async fn check_definition(&self, session: &Session, node: Coordinator) -> anyhow::Result<()> {
        let planned @ Table { keyspace, name, .. } = &*self.table;
        let schema = TableSchema::read(session, node, keyspace, name).await?;
        let schema = schema.ok_or_else(|| self.changed(Change::Dropped))?;
        ensure!(schema.id.to_string() == planned.id, self.changed(Change::Recreated));
        let has_same_key =
            |now: Table| now.columns == planned.columns && now.partition_columns == planned.partition_columns;
        ensure!(
            schema.table(keyspace, name, Vec::new(), None).is_ok_and(has_same_key),
            self.changed(Change::KeyAltered)
        );
        ensure!(
            self.values.is_none() || schema.value_columns(session, node, keyspace).await? == planned.value_columns,
            self.changed(Change::ValuesAltered)
        );
        Ok(())
    }

    /// Fails if a selected column is masked for our role. Returns a column that is masked for other roles, if any.
    async fn check_masks(&self, session: &Session, node: Coordinator) -> anyhow::Result<Option<String>> {
        let masking = Masking { session, node, table: &self.table };
        let masked = masking.masked_columns().await?;
        let mut selected = self.table.column_names().chain(self.values.iter().flatten().map(String::as_str));
        let Some(column) = selected.find(|name| masked.iter().any(|masked| masked == name)) else { return Ok(None) };
        let (role, table) = (self.role(), &self.table);
        ensure!(
            masking.role_may_unmask(role).await?,
            "column {column} of {table} is masked, and the role {role} would read false values in its place; \
             run GRANT UNMASK ON TABLE {} TO {}, or log in as a role that has UNMASK",
            qualified_name(table),
            cql::quote_identifier(role)
        );
        Ok(Some(column.to_owned()))
    }

    async fn wait_for_grant(&self, session: &Session, node: Coordinator, column: &str) -> anyhow::Result<()> {
        let masking = Masking { session, node, table: &self.table };
        // A masked value, unlike a masked key, looks like any other. Only time shows that the grant is in effect.
        if self.table.column_names().all(|name| name != column) {
            let validity = masking.permissions_validity().await;
            tracing::info!(
                "Column {column} is masked, so the read waits {validity:?} for cached permissions to expire"
            );
            tokio::time::sleep(validity).await;
            return Ok(());
        }
        let is_in_effect = || async {
            let stale =
                "UNMASK is granted, but a node's cache of permissions does not have it yet (permissions_validity)";
            ensure!(!masking.first_key_is_masked().await?, QueryError::new(ErrorKind::Transient, stale));
            Ok(())
        };
        retry_briefly(is_in_effect)
            .await
            .with_context(|| format!("cannot read column {column} of {} unmasked", self.table))
    }

    fn role(&self) -> &str {
        let options = &self.cluster.options;
        options.driver.authorization_id.as_deref().or(options.username.as_deref()).unwrap_or("anonymous")
    }

    fn changed(&self, change: Change) -> TableChanged {
        TableChanged { table: self.table.to_string(), change }
    }
}
