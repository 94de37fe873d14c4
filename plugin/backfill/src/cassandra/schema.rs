//! Finds keyspaces and tables by the names that users type, and reads a table's primary key.

use anyhow::{Context, bail};
use cql::Scalar;
use engine::did_you_mean;
use futures::TryStreamExt;
use scylla::deserialize::row::DeserializeRow;
use scylla::serialize::row::SerializeRow;
use uuid::Uuid;

use super::Cluster;
use super::fault::with_few_retries;
use crate::table::{KeyColumn, Table};

impl Cluster {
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
        let name = find_name(typed, &names, &format!("keyspace {keyspace}"), "table")?;

        let of_table = "WHERE keyspace_name = ? AND table_name = ?";
        let query = format!("SELECT id, flags FROM system_schema.tables {of_table}");
        let (id, flags): (Uuid, Option<Vec<String>>) =
            self.select(&query, (keyspace, &name)).await?.pop().context("the table was dropped")?;
        let query = format!("SELECT kind, position, column_name, type FROM system_schema.columns {of_table}");
        let mut all: Vec<(String, i32, String, String)> = self.select(&query, (keyspace, &name)).await?;
        all.sort();
        // A COMPACT STORAGE table without clustering columns lists a hidden one.
        let has_clustering = flags.iter().flatten().any(|flag| flag == "compound" || flag == "dense");

        let of_kind = |wanted: &'static str| all.iter().filter(move |(kind, ..)| kind == wanted);
        let key = of_kind("partition_key").chain(of_kind("clustering").filter(|_| has_clustering));
        let column = |(.., column, kind): &(String, i32, String, String)| match Scalar::from_name(kind) {
            Some(kind) => Ok(KeyColumn { name: column.clone(), kind }),
            None => bail!(
                "key column {column} of {keyspace}.{name} has the type {kind}, which CDC events cannot hold; \
                 the live agent skips such tables too"
            ),
        };
        Ok(Table {
            columns: key.map(column).collect::<anyhow::Result<_>>()?,
            partition_columns: of_kind("partition_key").count(),
            has_static_columns: has_clustering && of_kind("static").next().is_some(),
            has_cdc: tables.contains(&(name.clone(), true)),
            partitioner: self.partitioner,
            keyspace: keyspace.to_owned(),
            id: id.to_string(),
            name,
        })
    }

    pub(super) async fn select<Row>(&self, query: &str, values: impl SerializeRow) -> anyhow::Result<Vec<Row>>
    where
        Row: for<'frame, 'metadata> DeserializeRow<'frame, 'metadata>,
    {
        let select =
            async || anyhow::Ok(self.session.query_iter(query, &values).await?.rows_stream()?.try_collect().await?);
        with_few_retries(select).await.context("cannot read Cassandra's system tables")
    }
}

/// A name in double quotes is exact. Any other is tried as typed and in lower case, as CQL would.
pub fn find_name(typed: &str, names: &[String], owner: &str, what: &str) -> anyhow::Result<String> {
    let typed = typed.trim();
    let spellings = match typed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(exact) => vec![exact.to_owned()],
        None => vec![typed.to_owned(), typed.to_lowercase()],
    };
    match names.iter().filter(|name| spellings.contains(name)).collect::<Vec<_>>()[..] {
        [name] => Ok(name.clone()),
        [] => bail!("{owner} has no {what} {typed}{}", did_you_mean(&spellings[0], names)),
        [first, second, ..] => {
            bail!("{owner} has both {first} and {second}; choose the {what} in double quotes: '\"{typed}\"'")
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn case_is_folded_only_where_that_is_unambiguous() {
        let names = ["users", "Orders", "Both", "both"].map(String::from);
        let find = |typed| super::find_name(typed, &names, "ks", "table").unwrap_or_else(|error| error.to_string());
        assert_eq!(["USERS", "Orders", "\"Both\"", "both"].map(find), ["users", "Orders", "Both", "both"]);
        assert_eq!(find("orders"), "ks has no table orders; did you mean Orders?");
        assert!(find("Both").starts_with("ks has both"));
    }
}
