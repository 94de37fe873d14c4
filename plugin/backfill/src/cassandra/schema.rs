//! A table's definition as `system_schema` has it, and the rules for the names that users type.

use anyhow::{Context, bail};
use cql::{Partitioner, Scalar};
use engine::did_you_mean;
use scylla::client::session::Session;
use uuid::Uuid;

use super::statement::{Coordinator, select};
use super::type_name;
use crate::table::{KeyColumn, Table, ValueColumn};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Column {
    /// This is `partition_key`, `clustering`, `static` or `regular`.
    pub kind: String,
    pub position: i32,
    pub name: String,
    pub cql_type: String,
}

impl Column {
    pub fn is_key(&self) -> bool {
        matches!(&*self.kind, "partition_key" | "clustering")
    }
}

pub struct TableSchema {
    pub id: Uuid,
    has_cdc: bool,
    /// The columns of each kind are in the order of their positions.
    pub columns: Vec<Column>,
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
        // The id is read last, so that columns of a dropped or a new table never come with the old table's id.
        let columns =
            select(session, node, &query("kind, position, column_name, type", "system_schema.columns"), &names).await?;
        let column = |(kind, position, name, cql_type)| Column { kind, position, name, cql_type };
        let mut columns: Vec<Column> = columns.into_iter().map(column).collect();
        let mut tables = select(session, node, &query("id, flags, cdc", "system_schema.tables"), &names).await?;
        let Some((id, flags, cdc)): Option<(Uuid, Option<Vec<String>>, Option<bool>)> = tables.pop() else {
            return Ok(None);
        };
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

    /// Fails if the primary key has a type that events cannot hold.
    pub fn table(&self, keyspace: &str, name: &str, partitioner: Option<Partitioner>) -> anyhow::Result<Table> {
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
            has_static_columns: of_kind("static").next().is_some(),
            has_cdc: self.has_cdc,
            partitioner,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UserType {
    pub name: String,
    pub field_names: Vec<String>,
    pub field_types: Vec<String>,
}

impl UserType {
    /// Reads the user-defined types that `columns` use, at any depth.
    pub async fn read(
        session: &Session,
        node: Coordinator,
        keyspace: &str,
        columns: &[Column],
    ) -> anyhow::Result<Vec<Self>> {
        if columns.iter().all(|column| Scalar::from_name(&column.cql_type).is_some()) {
            return Ok(Vec::new());
        }
        let query = "SELECT type_name, field_names, field_types FROM system_schema.types WHERE keyspace_name = ?";
        let rows = select(session, node, query, &[keyspace]).await?;
        let all = rows.into_iter().map(|(name, field_names, field_types)| UserType { name, field_names, field_types });
        Ok(UserType::used_by(columns.iter().map(|column| column.cql_type.clone()).collect(), all.collect()))
    }

    fn used_by(mut cql_types: Vec<String>, mut unused: Vec<UserType>) -> Vec<UserType> {
        let mut used = Vec::new();
        while let Some(cql_type) = cql_types.pop() {
            let is_named = |user_type: &mut UserType| {
                cql_type.contains(&cql::quote_identifier(&user_type.name))
                    || cql_type.split(['<', '>', ',', ' ']).any(|word| word == user_type.name)
            };
            for user_type in unused.extract_if(.., is_named) {
                cql_types.extend(user_type.field_types.iter().cloned());
                used.push(user_type);
            }
        }
        used
    }
}

/// All that decides how the bytes of some columns are to be read.
#[derive(Clone, Default, PartialEq)]
pub struct Layout {
    pub columns: Vec<Column>,
    pub user_types: Vec<UserType>,
}

impl Layout {
    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.is_key())
    }

    /// The regular columns by name, and then the static ones.
    pub fn value_columns(&self, keyspace: &str) -> Vec<ValueColumn> {
        // A COMPACT STORAGE table of key columns alone lists a hidden column of the type `empty`.
        let columns = self.columns.iter().filter(|column| !column.is_key() && column.cql_type != "empty");
        let value_column = |column: &Column| ValueColumn {
            name: column.name.clone(),
            is_static: column.kind == "static",
            cql_type: column.cql_type.clone(),
            kind: self.resolve(keyspace, &column.cql_type),
        };
        columns.map(value_column).collect()
    }

    fn resolve(&self, keyspace: &str, cql_type: &str) -> Option<cql::Type> {
        type_name::parse(cql_type, &|name| {
            let stored = self.user_types.iter().find(|user_type| user_type.name == name)?;
            let fields = stored.field_names.iter().zip(&stored.field_types);
            let fields = fields.map(|(name, kind)| Some((name.clone(), self.resolve(keyspace, kind)?)));
            Some(cql::UserType { keyspace: keyspace.into(), name: name.into(), fields: fields.collect::<Option<_>>()? })
        })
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
    use super::UserType;

    #[test]
    fn user_types_are_followed_to_any_depth() {
        let user_type = |(name, field): (&str, &str)| UserType {
            name: name.into(),
            field_names: vec!["f".into()],
            field_types: vec![field.into()],
        };
        let all = [("address", "frozen<\"Zip Code\">"), ("Zip Code", "int"), ("add", "int")].map(user_type);
        assert_eq!(UserType::used_by(vec!["map<text, frozen<address>>".into()], all.to_vec()), all[..2]);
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
