//! The CQL statements that define tables and types.

use std::collections::BTreeMap;

pub enum Statement {
    CreateTable(CreateTable),
    CreateType(CreateType),
    AlterTable(Alter),
    AlterType(Alter),
    DropTable(Name),
    DropType(Name),
}

pub struct Alter {
    pub name: Name,
    pub line: usize,
    pub changes: Vec<Change>,
    /// With `IF EXISTS` or `IF NOT EXISTS`, a change that does not apply is no error.
    pub is_conditional: bool,
}

/// A change to a table's columns or options, or to a type's fields.
pub enum Change {
    Add(Definition),
    /// A snapshot's schema gives the time of the drop, in microseconds.
    Drop {
        name: String,
        timestamp: Option<i64>,
    },
    Rename {
        from: String,
        to: String,
    },
    Retype {
        name: String,
        type_name: TypeName,
    },
    SetOption {
        name: String,
        value: String,
    },
}

#[derive(Clone, Default, PartialEq)]
pub struct Name {
    pub keyspace: Option<String>,
    pub name: String,
}

#[derive(Default)]
pub struct CreateTable {
    pub name: Name,
    pub line: usize,
    pub columns: Vec<Definition>,
    pub partition_key: Vec<String>,
    pub clustering: Vec<String>,
    pub order: Vec<ClusteringOrder>,
    pub compact_storage: bool,
    /// The text of each option's value, by the option's name.
    pub options: BTreeMap<String, String>,
}

/// One column of `CLUSTERING ORDER BY`.
pub struct ClusteringOrder {
    pub column: String,
    pub descending: bool,
}

pub struct CreateType {
    pub name: Name,
    pub fields: Vec<Definition>,
}

pub struct Definition {
    pub name: String,
    pub type_name: TypeName,
    pub is_static: bool,
    pub line: usize,
}

/// A type as written. A vector's dimension is a parameter like any other.
pub struct TypeName {
    pub name: String,
    /// Whether the name is quoted or has a keyspace, which no built-in type does.
    pub is_user_type: bool,
    pub parameters: Vec<TypeName>,
}

impl Name {
    /// A name without a keyspace may be in any.
    pub fn matches(&self, other: &Name) -> bool {
        self.name == other.name && self.keyspace.as_ref().zip(other.keyspace.as_ref()).is_none_or(|(a, b)| a == b)
    }
}
