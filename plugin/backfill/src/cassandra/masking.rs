//! Dynamic data masking, in Cassandra 5. A role without UNMASK reads a stand-in such as `****`, and the reply does not
//! say so.

use std::time::Duration;

use anyhow::Context;
use scylla::client::session::Session;

use super::error::{ErrorKind, QueryError, kind_of};
use super::statement::{
    Coordinator, keys_of, lacks_table, qualified_name, select, select_keys, select_row_by_prefix, statement_for,
};
use crate::table::{Key, Keys, Table};

const NO_VALUES: Key<'_> = Key(&[]);
const DEFAULT_PERMISSIONS_VALIDITY: Duration = Duration::from_secs(2);

/// Asks one node about one table.
pub struct Masking<'a> {
    pub session: &'a Session,
    pub node: Coordinator,
    pub table: &'a Table,
}

impl Masking<'_> {
    pub async fn masked_columns(&self) -> anyhow::Result<Vec<String>> {
        let query = "SELECT column_name FROM system_schema.column_masks WHERE keyspace_name = ? AND table_name = ?";
        match select::<(String,)>(self.session, self.node, query, &[&self.table.keyspace, &self.table.name]).await {
            Ok(rows) => Ok(rows.into_iter().map(|(name,)| name).collect()),
            Err(error) if lacks_table(&error, "column_masks") => Ok(Vec::new()),
            Err(error) => {
                Err(error.context("cannot read system_schema.column_masks, to see whether a column is masked"))
            }
        }
    }

    /// Whether the role has UNMASK on the table in any way: granted, inherited, as a superuser, or because the cluster
    /// checks no permissions. A revocation shows here before it takes effect, since LIST bypasses the nodes' caches.
    pub async fn role_may_unmask(&self, role: &str) -> anyhow::Result<bool> {
        let role = cql::quote_string(role);
        let list = async {
            // The second column of LIST ROLES is the boolean `super`.
            let roles = self.read(format!("LIST ROLES OF {role}"), NO_VALUES).await?;
            if roles.iter().any(|role| role.cells().nth(1) == Some(Some(&[1]))) {
                return Ok(true);
            }
            let grants = format!("LIST UNMASK ON TABLE {} OF {role}", qualified_name(self.table));
            anyhow::Ok(!self.read(grants, NO_VALUES).await?.is_empty())
        };
        // Cassandra has no error code for "there are no logins" or "there are no permissions".
        let is_unchecked = |error: &QueryError| {
            error.message.contains("logged in and not anonymous") || error.message.contains("by AllowAllAuthorizer")
        };
        match list.await {
            Err(error) if error.downcast_ref().is_some_and(is_unchecked) => Ok(true),
            listed => listed.with_context(|| format!("cannot see whether the role has UNMASK on {}", self.table)),
        }
    }

    /// How long the node caches a role's permissions.
    pub async fn permissions_validity(&self) -> Duration {
        let query = "SELECT value FROM system_views.settings WHERE name = 'permissions_validity'";
        let setting = select::<(String,)>(self.session, self.node, query, &[]).await;
        let validity = setting.ok().and_then(|rows| rows.first()?.0.parse::<jiff::SignedDuration>().ok());
        validity.map(|validity| validity.unsigned_abs()).unwrap_or_else(|| {
            tracing::warn!(
                "cannot read permissions_validity from system_views.settings; if it is longer than \
                 {DEFAULT_PERMISSIONS_VALIDITY:?} and UNMASK was granted only just now, masked values may be read"
            );
            DEFAULT_PERMISSIONS_VALIDITY
        })
    }

    /// Whether the table's first key comes back masked, as it does for a while after UNMASK is granted, because each
    /// node caches permissions. A masked key gives itself away by naming no row.
    pub async fn first_key_is_masked(&self) -> anyhow::Result<bool> {
        let look_up = async {
            let first = self.read(select_keys(self.table) + " LIMIT 1", NO_VALUES).await?;
            let Some(key) = first.last() else { return Ok(false) };
            let known = key.cells().take_while(Option::is_some).count();
            let found = if known < self.table.partition_columns {
                Keys::default()
            } else {
                self.read(select_row_by_prefix(self.table, &[], known), key.prefix(known)).await?
            };
            // A null comes from `mask_null`, unless the partition has only static values.
            let has_false_null = known < self.table.columns.len() && !self.table.has_static_columns;
            anyhow::Ok(has_false_null || found.last() != Some(key))
        };
        look_up.await.or_else(|error| match kind_of(&error) {
            // The lookup restricts a masked column, which needs a permission too.
            Some(ErrorKind::Unauthorized) if error.to_string().contains("UNMASK") => Ok(true),
            // The scan gets around data that cannot be read, so that must not end the run here.
            Some(ErrorKind::Denylisted | ErrorKind::ReadFailure) => Ok(false),
            _ => Err(error),
        })
    }

    /// Returns the rows' cells as they are serialized.
    async fn read(&self, query: String, values: Key<'_>) -> anyhow::Result<Keys> {
        let result =
            self.session.query_unpaged(statement_for(self.node, query), values).await.map_err(QueryError::from)?;
        // A LIST statement that finds nothing answers without a result set.
        if result.is_rows() { keys_of(result) } else { Ok(Keys::default()) }
    }
}
