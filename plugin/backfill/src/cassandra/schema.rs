//! A table's definition as `system_schema` has it, and the rules for the names that users type.

use anyhow::{Context, bail};
use cql::{Partitioner, Scalar};
use engine::did_you_mean;
use scylla::client::session::Session;
use uuid::Uuid;

use super::statement::{Coordinator, select};
use super::type_name;
use crate::table::{KeyColumn, Table, ValueColumn};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Column {
    /// This is `partition_key`, `clustering`, `static` or `regular`.
    kind: String,
    position: i32,
    name: String,
    cql_type: String,
}

pub struct TableSchema {
    pub id: Uuid,
    has_cdc: bool,
    /// The columns of each kind are in the order of their positions.
    columns: Vec<Column>,
}

impl TableSchema {
    /// Returns `None` if there is no such table.
    pub async fn read(
        session: &Session,
        node: Coordinator,
        keyspace: &str,
        table: &str,
    ) -> anyhow::Result<Option<Self>> {
        let query = |columns: &str, from: &str| {
            format!("SELECT {columns} FROM {from} WHERE keyspace_name = ? AND table_name = ?")
        };
        let names = [keyspace, table];
        let of_columns = query("kind, position, column_name, type", "system_schema.columns");
        let of_table = query("id, flags, cdc", "system_schema.tables");
        // The answers may be of two tables, if one replaces the other just now. A schema guard's next check finds that.
        let (columns, mut tables) =
            tokio::try_join!(select(session, node, &of_columns, &names), select(session, node, &of_table, &names))?;
        let column = |(kind, position, name, cql_type)| Column { kind, position, name, cql_type };
        let mut columns: Vec<Column> = columns.into_iter().map(column).collect();
        let table: Option<(Uuid, Option<Vec<String>>, Option<bool>)> = tables.pop();
        let Some((id, flags, cdc)) = table.filter(|_| !columns.is_empty()) else { return Ok(None) };
        // A COMPACT STORAGE table without clustering columns lists a hidden one, and calls its other columns static.
        if !flags.iter().flatten().any(|flag| flag == "compound" || flag == "dense") {
            columns.retain(|column| column.kind != "clustering");
            columns
                .iter_mut()
                .filter(|column| column.kind == "static")
                .for_each(|column| column.kind = "regular".into());
        }
        columns.sort();
        Ok(Some(TableSchema { id, has_cdc: cdc == Some(true), columns }))
    }

    /// The regular columns by name, and then the static ones.
    pub async fn value_columns(
        &self,
        session: &Session,
        node: Coordinator,
        keyspace: &str,
    ) -> anyhow::Result<Vec<ValueColumn>> {
        // A COMPACT STORAGE table of key columns alone lists a hidden column of the type `empty`.
        let is_value = |column: &&Column| matches!(&*column.kind, "regular" | "static") && column.cql_type != "empty";
        let columns = self.columns.iter().filter(is_value);
        let user_types = match columns.clone().all(|column| Scalar::from_name(&column.cql_type).is_some()) {
            true => Vec::new(),
            false => UserType::read(session, node, keyspace).await?,
        };
        let value_column = |column: &Column| ValueColumn {
            name: column.name.clone(),
            is_static: column.kind == "static",
            cql_type: column.cql_type.clone(),
            kind: resolve(&column.cql_type, keyspace, &user_types),
        };
        Ok(columns.map(value_column).collect())
    }

    /// Fails if the primary key has a type that events cannot hold.
    pub fn table(
        &self,
        keyspace: &str,
        name: &str,
        value_columns: Vec<ValueColumn>,
        partitioner: Option<Partitioner>,
    ) -> anyhow::Result<Table> {
        let of_kind = |kind: &'static str| self.columns.iter().filter(move |column| column.kind == kind);
        let key_column = |Column { name: column, cql_type, .. }: &Column| {
            let kind = Scalar::from_name(cql_type).with_context(|| {
                format!(
                    "key column {column} of {keyspace}.{name} has the type {cql_type}, which CDC events cannot hold; \
                     the live agent skips such tables too"
                )
            })?;
            anyhow::Ok(KeyColumn { name: column.clone(), kind })
        };
        Ok(Table {
            keyspace: keyspace.to_owned(),
            name: name.to_owned(),
            id: self.id.to_string(),
            columns: of_kind("partition_key").chain(of_kind("clustering")).map(key_column).collect::<Result<_, _>>()?,
            partition_columns: of_kind("partition_key").count(),
            value_columns,
            has_static_columns: of_kind("static").next().is_some(),
            has_cdc: self.has_cdc,
            partitioner,
        })
    }
}

struct UserType {
    name: String,
    field_names: Vec<String>,
    field_types: Vec<String>,
}

impl UserType {
    async fn read(session: &Session, node: Coordinator, keyspace: &str) -> anyhow::Result<Vec<Self>> {
        let query = "SELECT type_name, field_names, field_types FROM system_schema.types WHERE keyspace_name = ?";
        let rows = select(session, node, query, &[keyspace]).await?;
        Ok(rows
            .into_iter()
            .map(|(name, field_names, field_types)| UserType { name, field_names, field_types })
            .collect())
    }
}

fn resolve(cql_type: &str, keyspace: &str, user_types: &[UserType]) -> Option<cql::Type> {
    type_name::parse(cql_type, &|name| {
        let stored = user_types.iter().find(|user_type| user_type.name == name)?;
        let fields = stored.field_names.iter().zip(&stored.field_types);
        let fields = fields.map(|(name, kind)| Some((name.clone(), resolve(kind, keyspace, user_types)?)));
        Some(cql::UserType { keyspace: keyspace.into(), name: name.into(), fields: fields.collect::<Option<_>>()? })
    })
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
    use super::{UserType, resolve};

    #[test]
    fn a_change_of_a_user_type_at_any_depth_changes_the_columns_type() {
        let with_zip = |zip: &str| {
            let user_type = |(name, field): (&str, &str)| UserType {
                name: name.into(),
                field_names: vec!["f".into()],
                field_types: vec![field.into()],
            };
            let all = [("address", "frozen<\"Zip Code\">"), ("Zip Code", zip)].map(user_type);
            resolve("map<text, frozen<address>>", "ks", &all).unwrap()
        };
        assert_ne!(with_zip("int"), with_zip("text"));
    }

    #[test]
    fn case_is_folded_only_where_that_is_unambiguous() {
        let names = ["users", "Orders", "Both", "both"].map(String::from);
        let find = |typed| super::find_name(typed, &names, "ks", "table").unwrap_or_else(|error| error.to_string());
        assert_eq!(["USERS", "Orders", "\"Both\"", "both"].map(find), ["users", "Orders", "Both", "both"]);
        assert_eq!(find("orders"), "ks has no table orders; did you mean Orders?");
        assert!(find("Both").starts_with("ks has both"));
    }
}
