//! The query for the rows of a range of tokens.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use cql::Partitioner;
use engine::Failure;
use scylla::response::{PagingState, PagingStateResponse};
use scylla::statement::prepared::PreparedStatement;

use super::cluster::Cluster;
use super::error::{ErrorKind, QueryError};
use super::page::{Page, Reply};
use super::schema_guard::SchemaGuard;
use super::statement::{Coordinator, column_list, keys_of, pinned_to, rows_of, select_rows};
use super::write_time::{WriteTimeFilter, WriteWindow};
use crate::table::{Key, Keys, Table, ValueColumn};
use crate::token_range::{Base64, TokenRange};

/// Which rows of a range are wanted.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct RowFilter<'a> {
    /// The user's CQL condition.
    pub condition: Option<&'a str>,
    pub written: WriteWindow,
}

pub struct RangeQuery {
    pub cluster: Arc<Cluster>,
    pub table: Arc<Table>,
    pub(super) guard: SchemaGuard,
    /// Whether replies hold more than keys.
    pub(super) has_values: bool,
    /// How many value columns the pages have. This is `None` for pages of keys alone.
    value_count: Option<usize>,
    write_times: Option<WriteTimeFilter>,
    statement: PreparedStatement,
    /// The query that begins at a given partition. It is needed only without a known partitioner.
    from_partition: Option<PreparedStatement>,
    /// `IN` on the partition key gives rows in the order of the list's values, not of their tokens.
    may_list_partitions: bool,
    /// This is lowered until the cluster's page-size guardrail, if it has one, accepts it.
    max_page_size: AtomicU32,
}

impl RangeQuery {
    /// With `values`, the query selects those columns too, and any change to the table or its types ends a scan.
    pub async fn prepare(
        cluster: Arc<Cluster>,
        table: Arc<Table>,
        RowFilter { condition, written }: RowFilter<'_>,
        values: Option<&[ValueColumn]>,
    ) -> anyhow::Result<RangeQuery> {
        let write_times = WriteTimeFilter::new(&cluster, &table, written).await?;
        let select =
            select_rows(&table, values.unwrap_or_default(), write_times.iter().flat_map(WriteTimeFilter::selectors));
        let partition = column_list(table.column_names().take(table.partition_columns));
        // The user's condition goes first, so that nothing in it can end the WHERE clause and still parse.
        let prepare = async |restriction: Option<String>, markers: usize| {
            let clauses: Vec<String> = condition.map(str::to_owned).into_iter().chain(restriction).collect();
            let filter = if clauses.is_empty() { String::new() } else { format!(" WHERE {}", clauses.join(" AND ")) };
            let filtering = if condition.is_some() { " ALLOW FILTERING" } else { "" };
            let statement = cluster.prepare(&format!("{select}{filter}{filtering}")).await;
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
        let statements = async {
            if table.partitioner.is_some() {
                return Ok((
                    prepare(Some(format!("token({partition}) > ? AND token({partition}) <= ?")), 2).await?,
                    None,
                ));
            }
            let markers = vec!["?"; table.partition_columns].join(", ");
            let from =
                prepare(Some(format!("token({partition}) >= token({markers})")), table.partition_columns).await?;
            anyhow::Ok((prepare(None, 0).await?, Some(from)))
        };
        let (guard, statements) = tokio::join!(SchemaGuard::new(cluster.clone(), table.clone(), values), statements);
        let (guard, (statement, from_partition)) = (guard?, statements?);
        let mut words = condition.unwrap_or_default().split(|letter: char| !letter.is_ascii_alphabetic());
        let may_list_partitions = words.any(|word| word.eq_ignore_ascii_case("in"));
        Ok(RangeQuery {
            cluster,
            table,
            guard,
            has_values: values.is_some() || write_times.is_some(),
            value_count: values.map(<[_]>::len),
            write_times,
            statement,
            from_partition,
            may_list_partitions,
            max_page_size: u32::MAX.into(),
        })
    }

    /// Whether each row's token tells how far the scan has come.
    pub fn follows_tokens(&self) -> bool {
        self.table.partitioner.is_some() && !self.may_list_partitions
    }

    /// How far one query of `range` goes: to the end of the range, or of one node's tokens.
    pub(super) fn end_of_query(&self, range: &TokenRange) -> i128 {
        let boundary = self.cluster.topology().ring.owner_changes_at(range.start).filter(|_| self.follows_tokens());
        boundary.map_or(range.end, |boundary| boundary.min(range.end))
    }

    /// Splits a range after `token`, if that lies within it.
    pub fn cut(&self, range: &TokenRange, token: i128) -> Option<(TokenRange, TokenRange)> {
        if self.follows_tokens() { range.cut(token) } else { TokenRange::new(range.start, range.end).cut(token) }
    }

    /// Reads one page. Its rows must not be used before [`SchemaGuard::check`] has passed on `node`.
    pub(super) async fn fetch(&self, query: &TokenRange, page_size: u32, node: Coordinator) -> anyhow::Result<Reply> {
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
        let mut statement = pinned_to(statement, node);
        let paging_state = cursor.and_then(|cursor| cursor.paging_state.as_ref());
        let paging_state =
            paging_state.map_or(PagingState::start(), |state| PagingState::new_from_raw_bytes(&state.0[..]));
        let (topology, asked_at) = (self.cluster.topology(), Instant::now());
        let (result, more) = loop {
            let page_size = page_size.min(self.max_page_size.load(Relaxed));
            statement.set_page_size(page_size as i32);
            let reply = topology.session.execute_single_page(&statement, bounds.get(0), paging_state.clone()).await;
            match reply.map_err(QueryError::from) {
                Err(error) if error.kind == ErrorKind::PageTooLarge && page_size > 1 => {
                    self.max_page_size.fetch_min(page_size / 2, Relaxed);
                }
                reply => break reply?,
            }
        };
        let paging_state = match more {
            PagingStateResponse::HasMorePages { state } => state.as_bytes_slice().map(|bytes| Base64(bytes.to_vec())),
            PagingStateResponse::NoMorePages => None,
        };
        let rows = if self.has_values { rows_of(result, self.table.columns.len())? } else { keys_of(result)?.into() };
        Ok(Reply { rows, paging_state, asked_at })
    }

    /// Places a reply in `range`, whose query ended at the token `end`.
    pub(super) fn page_of(&self, reply: Reply, range: &TokenRange, end: i128) -> anyhow::Result<Page> {
        let mut page = Page::of(reply, &self.table, !self.may_list_partitions, range, end)?;
        if let Some(filter) = &self.write_times {
            page.rows = filter.apply(&page.rows, self.value_count);
        }
        Ok(page)
    }
}
