//! A table's definition and rows, as CSV for the tool and as statements for Cassandra.

use crate::generate::{Generator, Type, Value};

pub const NULL_TEXT: &str = "NULL";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Partition,
    Ascending,
    Descending,
    Static,
    Regular,
}

pub struct Column {
    pub name: String,
    pub role: Role,
    data_type: Type,
    frozen: bool,
}

pub type Row = Vec<Option<Value>>;

pub struct Case {
    pub keyspace: String,
    pub user_types: Vec<String>,
    /// The primary key comes first.
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
}

impl Column {
    pub fn is_clustering(&self) -> bool {
        matches!(self.role, Role::Ascending | Role::Descending)
    }

    fn is_key(&self) -> bool {
        self.role == Role::Partition || self.is_clustering()
    }
}

impl Case {
    /// Each column is a role, a type and whether it is frozen.
    pub fn new(name: &str, generator: &Generator, columns: Vec<(Role, Type, bool)>) -> Case {
        // Stored columns sort by name, so the names must not rise with the place.
        let column = |((role, data_type, frozen), at): (_, usize)| Column {
            name: format!("\"{}{at}\"", ["m", "B", "é", "a"][at % 4]),
            role,
            data_type,
            frozen,
        };
        let mut columns: Vec<Column> = columns.into_iter().zip(0..).map(column).collect();
        for column in columns.iter_mut().filter(|column| column.role == Role::Descending) {
            if matches!(column.data_type, Type::User(..)) && !generator.has_descending_user_types {
                column.role = Role::Ascending;
            }
        }
        Case {
            keyspace: harness::unique_name(name),
            user_types: generator.user_types.clone(),
            columns,
            rows: Vec::new(),
        }
    }

    /// Adds rows that often share a prefix of their key, or all of it, with the row before.
    pub fn fill(mut self, generator: &mut Generator, count: usize) -> Case {
        let key_length = self.columns.iter().filter(|column| column.is_key()).count();
        while self.rows.len() < count {
            let kept = generator.rng.usize(..=key_length);
            let mut row: Row = self.rows.last().map_or(Vec::new(), |last| last[..kept].to_vec());
            let null_share = generator.rng.choice([0.0, 0.2, 0.9]).unwrap();
            for column in &self.columns[row.len()..] {
                row.push(
                    (column.is_key() || generator.rng.f64() >= null_share).then(|| generator.value(&column.data_type)),
                );
            }
            let has_empty_key = row[0].as_ref().is_some_and(|first| ["", "0x"].contains(&first.field.as_str()));
            if !has_empty_key || self.columns[1].role == Role::Partition {
                self.rows.push(row);
            }
        }
        self
    }

    pub fn create_types(&self) -> Vec<String> {
        self.user_types.iter().map(|definition| format!("CREATE TYPE {}.{definition};", self.keyspace)).collect()
    }

    pub fn create_table(&self, table: &str) -> String {
        let declare = |column: &Column| {
            let data_type =
                if column.frozen || column.is_key() { column.data_type.frozen() } else { column.data_type.unfrozen() };
            format!("{} {data_type}{}, ", column.name, if column.role == Role::Static { " static" } else { "" })
        };
        let clustering = || self.columns.iter().filter(|column| column.is_clustering());
        let direction = |column: &Column| {
            format!("{} {}", column.name, if column.role == Role::Descending { "DESC" } else { "ASC" })
        };
        let order = clustering().map(direction).collect::<Vec<_>>().join(", ");
        format!(
            "CREATE TABLE {}.{table} ({} PRIMARY KEY (({}){})){};",
            self.keyspace,
            self.columns.iter().map(declare).collect::<String>(),
            self.partition_key().map(|column| column.name.as_str()).collect::<Vec<_>>().join(", "),
            clustering().map(|column| format!(", {}", column.name)).collect::<String>(),
            if order.is_empty() { order } else { format!(" WITH CLUSTERING ORDER BY ({order})") },
        )
    }

    pub fn partition_key(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.role == Role::Partition)
    }

    pub fn csv(&self) -> String {
        let line = |fields: Vec<&str>| {
            fields.iter().map(|field| format!("\"{}\"", field.replace('"', "\"\""))).collect::<Vec<_>>().join(",")
                + "\n"
        };
        let header = line(self.columns.iter().map(|column| column.name.trim_matches('"')).collect());
        let rows = self
            .rows
            .iter()
            .map(|row| line(row.iter().map(|value| value.as_ref().map_or(NULL_TEXT, |value| &value.field)).collect()));
        header + &rows.collect::<String>()
    }

    /// A later row replaces an earlier one whole, but a null leaves a static column as it is.
    pub fn inserts(&self, table: &str) -> Vec<String> {
        let insert = |(row, timestamp): (&Row, u64)| {
            let is_set = |(column, value): &(&Column, &Option<Value>)| value.is_some() || column.role == Role::Regular;
            let is_static_only = self.columns.iter().zip(row).any(|(column, value)| column.is_key() && value.is_none());
            let set =
                self.columns.iter().zip(row).filter(is_set).filter(|(_, value)| value.is_some() || !is_static_only);
            let (names, values): (Vec<_>, Vec<_>) = set
                .map(|(column, value)| (column.name.as_str(), value.as_ref().map_or("null", |value| &value.cql)))
                .unzip();
            let (keyspace, names, values) = (&self.keyspace, names.join(", "), values.join(", "));
            format!("INSERT INTO {keyspace}.{table} ({names}) VALUES ({values}) USING TIMESTAMP {}", 2 * timestamp)
        };
        self.rows.iter().zip(1..).map(insert).collect()
    }
}
