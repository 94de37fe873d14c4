//! How one page of a query moves a range on.

use std::time::Instant;

use anyhow::ensure;

use crate::table::{Key, Rows, Table};
use crate::token_range::{Base64, Cursor, TokenRange};

/// Cassandra ends a paged query, as if it were complete, after this many rows.
const MAX_QUERY_ROWS: u64 = i32::MAX as u64;
/// After this many rows we begin a new query. That leaves room for a partition of Cassandra's limit, two billion rows.
const ROWS_PER_QUERY: u64 = 100_000_000;

/// One reply to a paged query.
pub struct Reply {
    pub rows: Rows,
    /// This is present while the query has more to give, even if this page is empty.
    pub paging_state: Option<Base64>,
    pub asked_at: Instant,
}

pub struct Page {
    pub rows: Rows,
    /// When the reading of the rows began.
    pub read_at: Instant,
    /// The part of the range of which these are all the rows.
    pub covered: TokenRange,
    /// The part of the range that is still to be read.
    pub rest: Option<TokenRange>,
}

impl Page {
    /// `reply` answers a query of `range` that ends at the token `end`. Its rows are `in_ring_order` unless the query
    /// lists partitions.
    pub(super) fn of(
        reply: Reply,
        table: &Table,
        in_ring_order: bool,
        range: &TokenRange,
        end: i128,
    ) -> anyhow::Result<Page> {
        let Reply { mut rows, paging_state, asked_at: read_at } = reply;
        let is_last = |key: Key<'_>| range.last_key.as_ref().is_some_and(|last| last.0 == key.0);
        let last_index = rows.keys.iter().position(is_last);
        if let Some(index) = last_index {
            rows.truncate(index + 1);
            return Ok(Page { rows, read_at, covered: range.clone(), rest: None });
        }
        let mut cursor = range.cursor.clone().unwrap_or_default();
        cursor.rows += rows.len() as u64;
        ensure!(
            cursor.rows < MAX_QUERY_ROWS,
            "{range} of {table} holds more rows than one Cassandra query returns; \
             use --restart with more --export-splits, or with a narrower --where"
        );
        let (Some(paging_state), Some(last)) = (paging_state, rows.keys.last()) else {
            let (covered, rest) = range.cut(end).map_or((range.clone(), None), |(done, rest)| (done, Some(rest)));
            return Ok(Page { rows, read_at, covered, rest });
        };
        cursor.paging_state = Some(paging_state);
        let mut covered = TokenRange { last_key: Some(Base64(last.0.to_vec())), ..range.clone() };
        let mut rest = range.clone();
        // A new query reads its first partition from the start, so it must not begin twice at the same one.
        let wants_new_query = cursor.rows >= ROWS_PER_QUERY;
        match table.token(last, &mut Vec::new()) {
            _ if !in_ring_order => {}
            Some(token) => {
                (covered.end, rest.start) = (token, token - 1);
                if wants_new_query && rest.start != range.start {
                    cursor = Cursor::default();
                }
            }
            None => {
                let from_partition = Some(Base64(last.prefix(table.partition_columns).0.to_vec()));
                if wants_new_query && from_partition != cursor.from_partition {
                    cursor = Cursor { from_partition, ..Cursor::default() };
                }
            }
        }
        rest.cursor = Some(cursor);
        Ok(Page { rows, read_at, covered, rest: Some(rest) })
    }
}

#[cfg(test)]
mod tests {
    use cql::{Partitioner, Scalar};

    use super::*;
    use crate::table::Keys;

    /// What is left of `range` after a page with one row of `partition`, when its query has returned `rows` before.
    fn rest_after(table: &Table, mut range: TokenRange, rows: u64, partition: i32) -> anyhow::Result<TokenRange> {
        range.cursor.get_or_insert_default().rows = rows;
        let mut keys = Keys::default();
        keys.push_cell(Some(&partition.to_be_bytes()));
        keys.end_key();
        let reply = Reply { rows: keys.into(), paging_state: Some(Base64(vec![1])), asked_at: Instant::now() };
        Ok(Page::of(reply, table, true, &range, range.end)?.rest.unwrap())
    }

    #[test]
    fn a_huge_partition_is_begun_once_and_never_cut_short_in_silence() {
        for partitioner in [Some(Partitioner::Murmur3), None] {
            let table = Table { partitioner, ..Table::sample(&[Scalar::Int], 1) };
            let goes_on = |range: &TokenRange| range.cursor.as_ref().unwrap().paging_state.is_some();
            let entered = rest_after(&table, TokenRange::ring(partitioner), ROWS_PER_QUERY, 7).unwrap();
            assert!(!goes_on(&entered));
            assert!(goes_on(&rest_after(&table, entered.clone(), 2_000_000_000, 7).unwrap()));
            assert!(!goes_on(&rest_after(&table, entered.clone(), 2_000_000_000, 8).unwrap()));
            assert!(rest_after(&table, entered, MAX_QUERY_ROWS - 1, 7).is_err());
        }
    }
}
