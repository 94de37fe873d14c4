//! The key-only query, and how one page of it moves a range on.

use std::sync::Arc;

use anyhow::Context;
use cql::{Partitioner, quote_identifier};
use engine::Failure;
use scylla::deserialize::row::ColumnIterator;
use scylla::response::query_result::QueryResult;
use scylla::response::{PagingState, PagingStateResponse};
use scylla::serialize::SerializationError;
use scylla::serialize::row::{RowSerializationContext, SerializeRow};
use scylla::serialize::writers::RowWriter;
use scylla::statement::prepared::PreparedStatement;

use super::Cluster;
use super::cluster::pinned_to;
use super::fault::with_few_retries;
use crate::table::{Key, Keys, Table};
use crate::token_range::TokenRange;
use crate::token_range::{Base64, Cursor};

/// Cassandra ends a paged query, as if complete, after 2^31 - 1 rows. We begin a new one well before.
const ROWS_PER_QUERY: u64 = 1_000_000_000;

pub struct RangeQuery {
    pub cluster: Arc<Cluster>,
    pub table: Arc<Table>,
    statement: PreparedStatement,
    /// Without a known partitioner: the query that begins at a given partition.
    from_partition: Option<PreparedStatement>,
    /// `IN` on the partition key gives rows in the order of the list's values, not of their tokens.
    may_list_partitions: bool,
}

/// One reply.
pub struct Fetched {
    pub keys: Keys,
    /// Present while the query has more to give, even if this page is empty.
    pub paging_state: Option<Base64>,
}

impl RangeQuery {
    pub async fn prepare(
        cluster: Arc<Cluster>,
        table: Arc<Table>,
        condition: Option<&str>,
    ) -> anyhow::Result<RangeQuery> {
        let partition = column_list(table.column_names().take(table.partition_columns));
        // The user's condition goes first, so that nothing in it can end the WHERE clause and still parse.
        let prepare = async |restriction: Option<String>, markers: usize| {
            let clauses: Vec<String> = condition.map(str::to_owned).into_iter().chain(restriction).collect();
            let filter = if clauses.is_empty() { String::new() } else { format!(" WHERE {}", clauses.join(" AND ")) };
            let filtering = if condition.is_some() { " ALLOW FILTERING" } else { "" };
            let statement = cluster.prepare(&format!("{}{filter}{filtering}", select_keys(&table))).await;
            let checked = statement.and_then(|statement| {
                anyhow::ensure!(
                    statement.get_variable_col_specs().len() == markers,
                    "it holds a comment or a bind marker"
                );
                Ok(statement)
            });
            checked.map_err(|error| match condition {
                Some(_) => {
                    Failure::usage(format!("--where is not a condition that Cassandra accepts on {table}: {error}"))
                }
                None => error.context(format!("cannot read {table}")),
            })
        };
        let (statement, from_partition) = if table.partitioner.is_some() {
            (prepare(Some(format!("token({partition}) > ? AND token({partition}) <= ?")), 2).await?, None)
        } else {
            let markers = vec!["?"; table.partition_columns].join(", ");
            let from =
                prepare(Some(format!("token({partition}) >= token({markers})")), table.partition_columns).await?;
            (prepare(None, 0).await?, Some(from))
        };
        let mut words = condition.unwrap_or_default().split(|letter: char| !letter.is_ascii_alphabetic());
        let may_list_partitions = words.any(|word| word.eq_ignore_ascii_case("in"));
        Ok(RangeQuery { cluster, table, statement, from_partition, may_list_partitions })
    }

    /// Whether each row's token tells how far the scan has come.
    pub fn follows_tokens(&self) -> bool {
        self.table.partitioner.is_some() && !self.may_list_partitions
    }

    /// How far one query of `range` goes: to the end of the range, or of one node's tokens.
    pub(super) fn end_of_query(&self, range: &TokenRange) -> i128 {
        let boundary = self.cluster.ring.owner_changes_at(range.start).filter(|_| self.follows_tokens());
        boundary.map_or(range.end, |boundary| boundary.min(range.end))
    }

    /// Splits a range after `token`, if that lies within it.
    pub fn cut(&self, range: &TokenRange, token: i128) -> Option<(TokenRange, TokenRange)> {
        if self.follows_tokens() { range.cut(token) } else { TokenRange::new(range.start, range.end).cut(token) }
    }

    pub(super) async fn fetch(&self, query: &TokenRange, page_size: u32, attempt: usize) -> anyhow::Result<Fetched> {
        let cursor = query.cursor.as_ref();
        let mut bounds = Keys::default();
        let statement = match (cursor.and_then(|cursor| cursor.from_partition.as_ref()), &self.from_partition) {
            (Some(partition), Some(statement)) => {
                bounds.push(Key(&partition.0));
                statement
            }
            _ => {
                for token in [query.start, query.end] {
                    match self.table.partitioner {
                        Some(Partitioner::Murmur3) => bounds.push_cell(Some(&(token as i64).to_be_bytes())),
                        // The ring's last token, 2^127, stands as the largest `i128`.
                        Some(Partitioner::Random) if token == i128::MAX => {
                            bounds.push_cell(Some(&[&[0][..], &i128::MIN.to_be_bytes()].concat()));
                        }
                        Some(Partitioner::Random) => bounds.push_cell(Some(&token.to_be_bytes())),
                        None => {}
                    }
                }
                bounds.end_key();
                &self.statement
            }
        };
        let mut statement = pinned_to(statement, self.cluster.node_for(query.start, attempt));
        statement.set_page_size(page_size as i32);
        let paging_state = cursor.and_then(|cursor| cursor.paging_state.as_ref());
        let paging_state =
            paging_state.map_or(PagingState::start(), |state| PagingState::new_from_raw_bytes(&state.0[..]));
        let (result, more) = self.cluster.session.execute_single_page(&statement, bounds.get(0), paging_state).await?;
        let paging_state = match more {
            PagingStateResponse::HasMorePages { state } => state.as_bytes_slice().map(|bytes| Base64(bytes.to_vec())),
            PagingStateResponse::NoMorePages => None,
        };
        Ok(Fetched { keys: keys_of(result)?, paging_state })
    }

    /// The part of `range` that a page of its query through `end` covers, and what is left of the range.
    pub(super) fn advance(
        &self,
        range: &TokenRange,
        end: i128,
        page: &mut Fetched,
    ) -> (TokenRange, Option<TokenRange>) {
        let is_last = |key: Key<'_>| range.last_key.as_ref().is_some_and(|last| last.0 == key.0);
        let last_index = page.keys.iter().position(is_last);
        if let Some(index) = last_index {
            page.keys.truncate(index + 1);
            return (range.clone(), None);
        }
        let (Some(paging_state), Some(last)) = (page.paging_state.clone(), page.keys.last()) else {
            return range.cut(end).map_or((range.clone(), None), |(done, rest)| (done, Some(rest)));
        };
        let mut cursor = range.cursor.clone().unwrap_or_default();
        cursor.rows += page.keys.len() as u64;
        cursor.paging_state = Some(paging_state);
        let mut done = TokenRange { last_key: Some(Base64(last.0.to_vec())), ..range.clone() };
        let mut rest = range.clone();
        if let Some(token) = self.table.token(last, &mut Vec::new()).filter(|_| self.follows_tokens()) {
            (done.end, rest.start) = (token, token - 1);
        }
        if cursor.rows >= ROWS_PER_QUERY {
            // A list of partitions never gives this many rows, so these do follow their tokens.
            match self.table.token(last, &mut Vec::new()) {
                Some(token) => (rest.start, cursor) = (token - 1, Cursor::default()),
                None => {
                    let partition = Base64(last.prefix(self.table.partition_columns).0.to_vec());
                    cursor = Cursor { from_partition: Some(partition), ..Cursor::default() };
                }
            }
        }
        rest.cursor = Some(cursor);
        (done, Some(rest))
    }
}

impl Cluster {
    pub(super) async fn prepare(&self, query: &str) -> anyhow::Result<PreparedStatement> {
        let mut statement = with_few_retries(async || Ok(self.session.prepare(query).await?)).await?;
        statement.set_consistency(self.options.consistency);
        statement.set_use_cached_result_metadata(true);
        Ok(statement)
    }
}

pub fn select_keys(table: &Table) -> String {
    let (keyspace, name) = (quote_identifier(&table.keyspace), quote_identifier(&table.name));
    format!("SELECT {} FROM {keyspace}.{name}", column_list(table.column_names()))
}

fn column_list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.map(quote_identifier).collect::<Vec<_>>().join(", ")
}

pub fn keys_of(result: QueryResult) -> anyhow::Result<Keys> {
    let rows = result.into_rows_result().context("Cassandra's reply holds no rows")?;
    let mut keys = Keys::with_capacity(rows.rows_num(), rows.rows_bytes_size());
    for row in rows.rows::<ColumnIterator<'_, '_>>()? {
        for column in row? {
            keys.push_cell(column?.slice.map(|slice| slice.as_slice()));
        }
        keys.end_key();
    }
    Ok(keys)
}

/// Cells are bound as they are, already serialized.
impl SerializeRow for Key<'_> {
    fn serialize(&self, _: &RowSerializationContext<'_>, row: &mut RowWriter<'_>) -> Result<(), SerializationError> {
        for cell in self.cells() {
            row.make_cell_writer().set_value(cell.unwrap_or_default()).map_err(SerializationError::new)?;
        }
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
