//! A table, as far as its SSTables depend on it.

use cql::Type;

#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    pub keyspace: String,
    pub name: String,
    /// The partition key, then the clustering columns, then the rest as declared.
    pub columns: Vec<Column>,
    /// The columns' names in the order of the statement.
    pub declared: Vec<String>,
    pub has_added_or_dropped_columns: bool,
    pub options: TableOptions,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    pub data_type: Type,
    /// A collection or user type that is not frozen: each element is a cell of its own.
    pub multi_cell: bool,
    /// When a column of this name was dropped, in microseconds. Cassandra hides the cells written until then.
    pub dropped_at: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Partition,
    Clustering { descending: bool },
    Static,
    Regular,
}

/// The options that show in an SSTable.
#[derive(Clone, Debug, PartialEq)]
pub struct TableOptions {
    pub default_time_to_live: u32,
    pub bloom_filter_fp_chance: f64,
    pub min_index_interval: u32,
}

impl Table {
    /// The index of the column with this name, as typed or else in lower case.
    pub fn find(&self, name: &str) -> Option<usize> {
        let exact = |name: &str| self.columns.iter().position(|column| column.name == name);
        exact(name).or_else(|| exact(&name.to_lowercase()))
    }

    /// The names in the order of cqlsh's `COPY TO`: the primary key, and then the others by name.
    pub fn cqlsh_order(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.column_names().collect();
        names[self.columns.iter().filter(|column| column.is_key()).count()..].sort_unstable();
        names
    }

    pub fn column_names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.name.as_str())
    }
}

impl Column {
    pub fn is_key(&self) -> bool {
        matches!(self.kind, Kind::Partition | Kind::Clustering { .. })
    }
}
