//! What all the SSTables of a run have in common: their columns, and the time of every write.

use cql::{Partitioner, Type, vint};

use super::marshal::{self, MARSHAL};
use super::put::Put;
use crate::schema::{Column, Kind, Table, TableOptions};
use crate::value::{take_sized, write_sized};

/// `EncodingStats` counts from 2015-09-22.
const STATS_EPOCH_SECONDS: i64 = 1_442_880_000;
/// A header of one `long` describes this many clustering values.
const CLUSTERING_GROUP: usize = 32;

#[derive(Clone, Copy, Debug)]
pub struct Liveness {
    /// The write timestamp, in microseconds.
    pub timestamp: i64,
    /// Seconds since 1970. A TTL runs from here.
    pub now: i32,
    /// The TTL in seconds. With 0, nothing expires.
    pub ttl: i32,
}

impl Liveness {
    pub fn expiry(self) -> Option<i32> {
        (self.ttl > 0).then(|| self.now + self.ttl)
    }
}

pub struct StoredColumn {
    /// The column's place in the table.
    pub index: usize,
    pub name: String,
    pub data_type: Type,
    pub fixed_width: Option<usize>,
    pub multi_cell: bool,
    pub descending: bool,
}

pub struct Layout {
    pub partition_key: Vec<StoredColumn>,
    pub clustering: Vec<StoredColumn>,
    pub statics: Vec<StoredColumn>,
    pub regulars: Vec<StoredColumn>,
    pub liveness: Liveness,
    pub partitioner: Partitioner,
    pub options: TableOptions,
}

impl Layout {
    /// Takes the table's columns for which `is_written` holds, and puts them in the order of storage.
    pub fn new(
        table: &Table,
        is_written: impl Fn(usize) -> bool,
        liveness: Liveness,
        partitioner: Partitioner,
    ) -> Layout {
        let stored = |(index, column): (usize, &Column)| StoredColumn {
            index,
            name: column.name.clone(),
            data_type: column.data_type.clone(),
            fixed_width: column.data_type.fixed_width(),
            multi_cell: column.multi_cell,
            descending: column.kind == Kind::Clustering { descending: true },
        };
        let declared = |is_kind: fn(Kind) -> bool| -> Vec<StoredColumn> {
            let columns = table.columns.iter().enumerate();
            columns.filter(|(index, column)| is_kind(column.kind) && is_written(*index)).map(stored).collect()
        };
        let sorted = |mut columns: Vec<StoredColumn>| {
            // `ColumnMetadata.comparisonOrder` compares a name's first byte as signed, and the rest as unsigned.
            columns
                .sort_by_cached_key(|column| (column.multi_cell, column.name.as_bytes()[0] as i8, column.name.clone()));
            columns
        };
        Layout {
            partition_key: declared(|kind| kind == Kind::Partition),
            clustering: declared(|kind| matches!(kind, Kind::Clustering { .. })),
            statics: sorted(declared(|kind| kind == Kind::Static)),
            regulars: sorted(declared(|kind| kind == Kind::Regular)),
            liveness,
            partitioner,
            options: table.options.clone(),
        }
    }

    /// `SerializationHeader.Component`. Rows store their times as distances from the three that start it.
    pub(super) fn write_header(&self, out: &mut Vec<u8>) {
        out.vint((self.liveness.timestamp - 1).wrapping_sub(STATS_EPOCH_SECONDS * 1_000_000) as u64);
        out.vint((i64::from(self.liveness.now) - STATS_EPOCH_SECONDS) as u64);
        out.vint(self.liveness.ttl as u64);
        self.write_types(out);
    }

    pub fn write_types(&self, out: &mut Vec<u8>) {
        let key_types: Vec<String> = self.partition_key.iter().map(class_name).collect();
        let key_type = match &key_types[..] {
            [one] => one.clone(),
            several => format!("{MARSHAL}.CompositeType({})", several.join(",")),
        };
        write_sized(None, key_type.as_bytes(), out);
        out.vint(self.clustering.len() as u64);
        self.clustering.iter().for_each(|column| write_sized(None, class_name(column).as_bytes(), out));
        for columns in [&self.statics, &self.regulars] {
            out.vint(columns.len() as u64);
            for column in columns {
                write_sized(None, column.name.as_bytes(), out);
                write_sized(None, class_name(column).as_bytes(), out);
            }
        }
    }

    /// `Clustering.Serializer`: each group of values follows a header that marks the empty ones.
    #[inline]
    pub fn write_clustering<'a>(&self, value: impl Fn(usize) -> &'a [u8], out: &mut Vec<u8>) {
        for (group, first) in self.clustering.chunks(CLUSTERING_GROUP).zip((0..).step_by(CLUSTERING_GROUP)) {
            out.vint((0..group.len()).map(|at| u64::from(value(first + at).is_empty()) << (2 * at)).sum());
            for (column, value) in group.iter().zip((first..).map(&value)).filter(|(_, value)| !value.is_empty()) {
                write_sized(column.fixed_width, value, out);
            }
        }
    }

    /// The inverse of [`Layout::write_clustering`].
    pub(super) fn clustering_values<'a>(&self, mut clustering: &'a [u8]) -> Option<Vec<&'a [u8]>> {
        let mut values = Vec::new();
        for group in self.clustering.chunks(CLUSTERING_GROUP) {
            let header = vint::read(&mut clustering)?;
            for (at, column) in group.iter().enumerate() {
                let is_empty = header >> (2 * at) & 1 == 1;
                values.push(if is_empty { &[] } else { take_sized(column.fixed_width, &mut clustering)? });
            }
        }
        Some(values)
    }
}

fn class_name(column: &StoredColumn) -> String {
    let name = marshal::class_name(&column.data_type, column.multi_cell);
    if column.descending { format!("{MARSHAL}.ReversedType({name})") } else { name }
}
