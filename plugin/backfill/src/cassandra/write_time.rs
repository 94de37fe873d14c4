//! Selects the rows that were written within a window of time.
//!
//! CQL cannot filter by write time, so the scan selects the write time of each column, and drops the other rows here.

use std::ops::RangeInclusive;

use cql::{Type, quote_identifier};
use jiff::Timestamp;

use super::cluster::Cluster;
use super::error::{ErrorKind, kind_of};
use super::statement::qualified_name;
use crate::table::{Key, Rows, Table, ValueColumn};

/// The microseconds from the year 2000 to 2200. A client that sets other write times counts in a unit of its own.
const PLAUSIBLE: RangeInclusive<i64> = 946_684_800_000_000..=7_258_118_400_000_000;

/// Both ends belong to the window.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WriteWindow {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

pub struct WriteTimeFilter {
    micros: RangeInclusive<i64>,
    probes: Vec<Probe>,
    partition_columns: usize,
}

/// What is selected to learn when one column was written.
struct Probe {
    selector: String,
    reply: ProbeReply,
    is_static: bool,
}

#[derive(Clone, Copy)]
enum ProbeReply {
    OneTime,
    /// A list with the time of each element or field.
    ManyTimes,
    /// The column's value, because Cassandra does not tell its time.
    NoTime,
}

impl WriteTimeFilter {
    /// Returns `None` if every row would pass.
    pub async fn new(cluster: &Cluster, table: &Table, window: WriteWindow) -> anyhow::Result<Option<WriteTimeFilter>> {
        if window == WriteWindow::default() {
            return Ok(None);
        }
        let mut probes = Vec::new();
        for column in &table.value_columns {
            probes.push(Probe::of(cluster, table, column).await?);
        }
        let micros = window.since.map_or(i64::MIN, Timestamp::as_microsecond)
            ..=window.until.map_or(i64::MAX, Timestamp::as_microsecond);
        Ok((!probes.is_empty()).then_some(WriteTimeFilter {
            micros,
            probes,
            partition_columns: table.partition_columns,
        }))
    }

    /// These follow the selected values.
    pub fn selectors(&self) -> impl Iterator<Item = &str> {
        self.probes.iter().map(|probe| probe.selector.as_str())
    }

    /// Keeps the rows that pass, each with its first `value_count` values, or with its key alone.
    pub fn apply(&self, rows: &Rows, value_count: Option<usize>) -> Rows {
        let mut kept = Rows::default();
        for (key, cells) in rows.keys.iter().zip(rows.values.iter()) {
            if self.passes(key, cells.cells().skip(value_count.unwrap_or(0))) {
                kept.keys.push(key);
                value_count.into_iter().for_each(|count| kept.values.push(cells.prefix(count)));
            }
        }
        kept
    }

    /// A row passes unless it is known to have no write within the window.
    fn passes<'a>(&self, key: Key<'_>, replies: impl Iterator<Item = Option<&'a [u8]>>) -> bool {
        let is_outside = |time: &[u8]| {
            let time = time.try_into().map(i64::from_be_bytes);
            time.is_ok_and(|time| PLAUSIBLE.contains(&time) && !self.micros.contains(&time))
        };
        // A static value says nothing of when a row was inserted, unless the partition has no rows.
        let is_static_only = key.cells().skip(self.partition_columns).any(|cell| cell.is_none());
        let mut is_dated = false;
        for (probe, reply) in self.probes.iter().zip(replies) {
            let Some(reply) = reply else { continue };
            let is_old_or_new = match probe.reply {
                ProbeReply::OneTime => is_outside(reply),
                // After its count, a list has the form of a key.
                ProbeReply::ManyTimes => Key(reply.get(4..).unwrap_or_default()).cells().flatten().all(is_outside),
                ProbeReply::NoTime => false,
            };
            if !is_old_or_new {
                return true;
            }
            is_dated |= !probe.is_static || is_static_only;
        }
        !is_dated
    }
}

impl Probe {
    async fn of(cluster: &Cluster, table: &Table, column: &ValueColumn) -> anyhow::Result<Probe> {
        let name = quote_identifier(&column.name);
        let (time, is_static) = (format!("WRITETIME({name})"), column.is_static);
        let untold = Probe { selector: name, reply: ProbeReply::NoTime, is_static };
        let has_many_cells = !column.cql_type.starts_with("frozen<")
            && matches!(column.kind, Some(Type::List(_) | Type::Set(_) | Type::Map(..) | Type::User(_)));
        match column.kind {
            None => Ok(untold),
            _ if !has_many_cells => Ok(Probe { selector: time, reply: ProbeReply::OneTime, is_static }),
            // Only Cassandra 5 tells the write times of a collection.
            _ => match cluster.prepare(&format!("SELECT {time} FROM {}", qualified_name(table))).await {
                Ok(_) => Ok(Probe { selector: time, reply: ProbeReply::ManyTimes, is_static }),
                Err(error) if kind_of(&error) == Some(ErrorKind::Invalid) => Ok(untold),
                Err(error) => Err(error),
            },
        }
    }
}
