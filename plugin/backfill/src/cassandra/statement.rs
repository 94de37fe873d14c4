//! What all of our statements share: their text, where they go, and how their rows are read.

use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::Bytes;
use cql::{quote_identifier, quote_string};
use scylla::client::session::Session;
use scylla::deserialize::row::{ColumnIterator, DeserializeRow};
use scylla::policies::load_balancing::{LoadBalancingPolicy, NodeIdentifier, SingleTargetLoadBalancingPolicy};
use scylla::response::query_result::{QueryResult, QueryRowsResult};
use scylla::serialize::SerializationError;
use scylla::serialize::row::{RowSerializationContext, SerializeRow};
use scylla::serialize::writers::RowWriter;
use scylla::statement::Statement;
use scylla::statement::prepared::PreparedStatement;
use uuid::Uuid;

use super::error::{ErrorKind, QueryError};
use crate::table::{Key, Keys, NULL_LENGTH, Rows, Table, ValueColumn};

/// A UUID and its length take this much.
const USUAL_KEY_CELL_BYTES: usize = 20;
const CUT_SHORT: &str = "a row of Cassandra's reply is cut short";

/// The host id of the node that is to coordinate a query. `None` leaves the choice to the driver.
pub type Coordinator = Option<Uuid>;

fn policy_for(coordinator: Coordinator) -> Option<Arc<dyn LoadBalancingPolicy>> {
    coordinator.map(|id| SingleTargetLoadBalancingPolicy::new(NodeIdentifier::HostId(id), None))
}

/// A copy of the statement that goes to `coordinator`.
pub fn pinned_to(statement: &PreparedStatement, coordinator: Coordinator) -> PreparedStatement {
    let mut statement = statement.clone();
    statement.set_load_balancing_policy(policy_for(coordinator));
    statement
}

/// An unprepared statement that goes to `coordinator`.
pub fn statement_for(coordinator: Coordinator, query: impl Into<String>) -> Statement {
    let mut statement = Statement::new(query);
    statement.set_load_balancing_policy(policy_for(coordinator));
    statement
}

/// Reads a few rows, as from a system table. The query is not paged, so no page-size guardrail applies to it.
///
/// Each `?` of `query` is replaced by one of `names` as a string. Binding them would cost a round trip more.
pub async fn select<Row>(session: &Session, node: Coordinator, query: &str, names: &[&str]) -> anyhow::Result<Vec<Row>>
where
    Row: for<'frame, 'metadata> DeserializeRow<'frame, 'metadata>,
{
    let strings = names.iter().map(|name| quote_string(name)).chain([String::new()]);
    let text: String = query.split('?').zip(strings).map(|(before, string)| format!("{before}{string}")).collect();
    let result = session.query_unpaged(statement_for(node, text), ()).await.map_err(QueryError::from)?;
    Ok(result.into_rows_result()?.rows()?.collect::<Result<_, _>>()?)
}

/// Whether a query failed because the node is too old to have this system table.
pub fn lacks_table(error: &anyhow::Error, table: &str) -> bool {
    error
        .downcast_ref()
        .is_some_and(|error: &QueryError| error.kind == ErrorKind::Invalid && error.message.contains(table))
}

pub fn qualified_name(table: &Table) -> String {
    format!("{}.{}", quote_identifier(&table.keyspace), quote_identifier(&table.name))
}

pub fn select_keys(table: &Table) -> String {
    select_rows(table, &[], [])
}

/// Selects the key, the values, and then the `selectors`, which are CQL.
pub fn select_rows<'a>(table: &Table, values: &[ValueColumn], selectors: impl IntoIterator<Item = &'a str>) -> String {
    let names = column_list(table.column_names().chain(values.iter().map(|column| column.name.as_str())));
    let all = selectors.into_iter().fold(names, |all, selector| format!("{all}, {selector}"));
    format!("SELECT {all} FROM {}", qualified_name(table))
}

/// The query for the first row whose first `count` columns have the bound values.
pub fn select_row_by_prefix(table: &Table, values: &[ValueColumn], count: usize) -> String {
    let equalities: Vec<_> = table.column_names().take(count).map(|name| quote_identifier(name) + " = ?").collect();
    format!("{} WHERE {} LIMIT 1", select_rows(table, values, []), equalities.join(" AND "))
}

pub fn column_list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.map(quote_identifier).collect::<Vec<_>>().join(", ")
}

pub fn keys_of(result: QueryResult) -> anyhow::Result<Keys> {
    let reply = result.into_rows_result().context("Cassandra's reply holds no rows")?;
    let (cells, columns) = (cells_of(&reply)?, reply.column_specs().len());
    let (mut rest, mut keys) = (&cells[..], Keys::with_capacity(reply.rows_num(), cells.len()));
    for _ in 0..reply.rows_num() {
        keys.push(split_cells(&mut rest, columns).context(CUT_SHORT)?);
    }
    Ok(keys)
}

/// Reads a reply to [`select_rows`], in which each row begins with `key_cells` cells of its key.
pub fn rows_of(result: QueryResult, key_cells: usize) -> anyhow::Result<Rows> {
    let reply = result.into_rows_result().context("Cassandra's reply holds no rows")?;
    let (cells, count) = (cells_of(&reply)?, reply.rows_num());
    let value_cells = reply.column_specs().len().checked_sub(key_cells).context(CUT_SHORT)?;
    let keys = Keys::with_capacity(count, cells.len().min(count * key_cells * USUAL_KEY_CELL_BYTES));
    let (mut rest, mut rows) = (&cells[..], Rows { keys, values: Keys::with_capacity(count, cells.len()) });
    for _ in 0..count {
        rows.keys.push(split_cells(&mut rest, key_cells).context(CUT_SHORT)?);
        rows.values.push(split_cells(&mut rest, value_cells).context(CUT_SHORT)?);
    }
    Ok(rows)
}

/// All cells of a reply as they were sent, which is also the form of a [`Key`]. Going through them with the driver's
/// iterators would take an eighth of a backfill's CPU.
fn cells_of(reply: &QueryRowsResult) -> anyhow::Result<Bytes> {
    for row in reply.rows::<ColumnIterator<'_, '_>>()? {
        for column in row? {
            // The driver shows its buffer only through a cell that is not null.
            if let Some(buffer) = column?.slice.map(|cell| cell.as_original_frame_bytes()) {
                ensure!(
                    buffer.len() == reply.rows_bytes_size(),
                    "the driver's buffer holds more than the reply's rows"
                );
                return Ok(buffer.clone());
            }
        }
    }
    Ok(NULL_LENGTH.to_be_bytes().repeat(reply.rows_num() * reply.column_specs().len()).into())
}

fn split_cells<'a>(rest: &mut &'a [u8], count: usize) -> Option<Key<'a>> {
    let mut end = 0;
    for _ in 0..count {
        end += 4 + match u32::from_be_bytes(*rest.get(end..)?.first_chunk()?) {
            NULL_LENGTH => 0,
            length => length as usize,
        };
    }
    rest.split_off(..end).map(Key)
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
