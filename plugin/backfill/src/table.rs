//! A table's columns, and pages of rows in Cassandra's own serialized form.

use std::fmt;

use cql::{Partitioner, Scalar, Type};

#[derive(Clone, Debug)]
pub struct Table {
    pub keyspace: String,
    pub name: String,
    /// Changes when the table is dropped and created again.
    pub id: String,
    /// The partition columns, then the clustering columns.
    pub columns: Vec<KeyColumn>,
    pub partition_columns: usize,
    /// The columns outside the primary key: the regular ones by name, and then the static ones.
    pub value_columns: Vec<ValueColumn>,
    pub has_static_columns: bool,
    pub has_cdc: bool,
    /// `None` for a partitioner whose tokens we do not compute.
    pub partitioner: Option<Partitioner>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyColumn {
    pub name: String,
    pub kind: Scalar,
}

/// A column outside the primary key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueColumn {
    pub name: String,
    pub is_static: bool,
    /// The type's name in CQL.
    pub cql_type: String,
    /// This is `None` for a counter, and for a type that is or holds a custom one.
    pub kind: Option<Type>,
}

impl KeyColumn {
    pub fn may_be_empty(&self) -> bool {
        matches!(self.kind, Scalar::Text | Scalar::Ascii | Scalar::Blob)
    }
}

impl Table {
    #[cfg(any(test, feature = "fuzz"))]
    pub const KEY_TYPES: [Scalar; 18] = {
        use Scalar::*;
        [
            Ascii, BigInt, Blob, Boolean, Date, Decimal, Double, Float, Inet, Int, SmallInt, Text, Time, Timestamp,
            TimeUuid, TinyInt, Uuid, Varint,
        ]
    };

    pub fn column_names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.name.as_str())
    }

    /// The token of a key's partition. `scratch` is reused between calls.
    pub fn token(&self, key: Key<'_>, scratch: &mut Vec<u8>) -> Option<i128> {
        let mut cells = key.cells();
        scratch.clear();
        cql::partition_key((0..self.partition_columns).map(|_| cells.next().flatten().unwrap_or_default()), scratch);
        Some(self.partitioner?.token(scratch))
    }

    /// A table for tests and fuzzing.
    #[cfg(any(test, feature = "fuzz"))]
    pub fn sample(kinds: &[Scalar], partition_columns: usize) -> Table {
        Table {
            keyspace: "ks".into(),
            name: "t".into(),
            id: String::new(),
            columns: (0..).zip(kinds).map(|(index, &kind)| KeyColumn { name: format!("c{index}"), kind }).collect(),
            partition_columns,
            value_columns: Vec::new(),
            has_static_columns: true,
            has_cdc: true,
            partitioner: Some(Partitioner::Murmur3),
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.keyspace, self.name)
    }
}

/// The length that stands for a null cell.
pub const NULL_LENGTH: u32 = u32::MAX;

/// One primary key: each cell behind its length. A null cell is a clustering column of a static-only partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key<'a>(pub &'a [u8]);

impl<'a> Key<'a> {
    pub fn cells(self) -> impl Iterator<Item = Option<&'a [u8]>> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let (length, tail) = rest.split_first_chunk()?;
            rest = tail;
            match u32::from_be_bytes(*length) {
                NULL_LENGTH => Some(None),
                length => rest.split_off(..length as usize).map(Some),
            }
        })
    }

    /// The key's first `count` cells.
    pub fn prefix(self, count: usize) -> Key<'a> {
        Key(&self.0[..self.cells().take(count).map(|cell| 4 + cell.map_or(0, <[u8]>::len)).sum()])
    }
}

/// A page of keys in one buffer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Keys {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Keys {
    pub fn with_capacity(keys: usize, bytes: usize) -> Keys {
        Keys { bytes: Vec::with_capacity(bytes), ends: Vec::with_capacity(keys) }
    }

    pub fn push_cell(&mut self, cell: Option<&[u8]>) {
        self.bytes.extend_from_slice(&cell.map_or(NULL_LENGTH, |value| value.len() as u32).to_be_bytes());
        self.bytes.extend_from_slice(cell.unwrap_or_default());
    }

    /// Makes a key of the cells pushed since the last one.
    pub fn end_key(&mut self) {
        self.ends.push(self.bytes.len());
    }

    pub fn push(&mut self, key: Key<'_>) {
        self.bytes.extend_from_slice(key.0);
        self.end_key();
    }

    pub fn truncate(&mut self, count: usize) {
        self.ends.truncate(count);
        self.bytes.truncate(self.ends.last().copied().unwrap_or(0));
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    pub fn get(&self, index: usize) -> Key<'_> {
        Key(&self.bytes[index.checked_sub(1).map_or(0, |previous| self.ends[previous])..self.ends[index]])
    }

    pub fn last(&self) -> Option<Key<'_>> {
        self.len().checked_sub(1).map(|index| self.get(index))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Key<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }
}

/// A page of rows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rows {
    pub keys: Keys,
    /// A record of the selected values for each key, or no records in a page of keys alone.
    pub values: Keys,
}

impl Rows {
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn byte_len(&self) -> usize {
        self.keys.byte_len() + self.values.byte_len()
    }

    pub fn truncate(&mut self, count: usize) {
        self.keys.truncate(count);
        self.values.truncate(count);
    }
}

impl From<Keys> for Rows {
    fn from(keys: Keys) -> Rows {
        Rows { keys, values: Keys::default() }
    }
}
