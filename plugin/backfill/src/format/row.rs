//! Whole rows, as the connector writes them to the data topic.

use std::sync::Arc;

use anyhow::ensure;
use cql::Type;
use engine::Failure;
use pulsar::proto::Schema;

use super::column_filter::ColumnFilter;
use super::composite::Place;
use super::connector_types::has_field;
use super::datum::{Datum, Inexact};
use super::output_format::OutputFormat;
use super::row_schema::{self, Field};
use super::stored_schema::StoredSchema;
use super::{avro_value, json, key};
use crate::table::{Key, Table, ValueColumn};

const STALE_SCHEMA_ADVICE: &str = "if the table or the connector's setting has just changed, \
    update one row, so that the connector registers its new schema";

pub struct RowFormat {
    table: Arc<Table>,
    output_format: OutputFormat,
    schema: Schema,
    /// The columns that the connector selects, in its order.
    members: Vec<Member>,
    has_static_members: bool,
    value_columns: Vec<ValueColumn>,
    /// What precedes each key column's value in JSON.
    key_labels: Vec<Vec<u8>>,
}

/// One column of a message's value.
pub(super) struct Member {
    pub name: String,
    /// What precedes the value in JSON.
    pub label: Vec<u8>,
    /// This is `None` for a column without a field in the schema, which Avro leaves out and JSON has as null.
    pub kind: Option<Type>,
    source: Source,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    /// The key column with this index.
    Key(usize),
    Regular,
    Static,
}

impl RowFormat {
    /// Works out what the connector writes for `table`, whose other columns are `all`, from the data topic's schema and
    /// the flags. It fails where they leave room for doubt.
    pub fn resolve(
        table: Arc<Table>,
        all: Vec<ValueColumn>,
        stored: Option<&Schema>,
        output_format: Option<OutputFormat>,
        columns: Option<&str>,
    ) -> anyhow::Result<RowFormat> {
        let filter = ColumnFilter::new(columns)?;
        let stored = stored.map(|schema| StoredSchema::of(schema, &table)).transpose()?;
        let output_format = StoredSchema::agreed_format(stored.as_ref(), output_format)?.ok_or_else(|| {
            Failure::usage(format!(
                "the data topic has no schema yet, so it does not show how the connector writes {table}; give the \
                 connector's outputFormat as --output-format, and its columns, if they are set, as --columns"
            ))
        })?;
        let format = RowFormat::new(table, &all, output_format, |name| filter.matches(name))?;
        ensure!(!format.members.is_empty(), "--columns matches no column of {} that a value holds", format.table);
        if let Some(stored) = stored {
            format.check_against(&stored, &all, columns.is_some())?;
        }
        Ok(format)
    }

    /// The format of a connector whose setting `columns` matches the names for which `is_wanted` holds.
    pub(super) fn new(
        table: Arc<Table>,
        all: &[ValueColumn],
        output_format: OutputFormat,
        is_wanted: impl Fn(&str) -> bool,
    ) -> anyhow::Result<RowFormat> {
        let label = |name: &str| {
            let mut label = Vec::new();
            json::write_name(name, &mut label);
            label
        };
        let member = |name: &str, kind, source| Member { name: name.to_owned(), label: label(name), kind, source };
        let (mut members, mut value_columns) = (Vec::new(), Vec::new());
        if output_format == OutputFormat::Json || all.is_empty() {
            let keys = table.columns.iter().enumerate().filter(|(_, column)| is_wanted(&column.name));
            members.extend(
                keys.map(|(at, column)| member(&column.name, Some(Type::Scalar(column.kind)), Source::Key(at))),
            );
        }
        for column @ ValueColumn { name, cql_type, .. } in all.iter().filter(|column| is_wanted(&column.name)) {
            ensure!(
                column.kind.is_some() || cql_type == "counter" || cql_type.starts_with('\''),
                "the connector cannot write {table}, because the type {cql_type} of column {name} holds a custom type"
            );
            let kind = column.kind.clone().filter(|kind| has_field(kind, output_format));
            value_columns.extend(kind.is_some().then(|| column.clone()));
            members.push(member(name, kind, if column.is_static { Source::Static } else { Source::Regular }));
        }
        Ok(RowFormat {
            schema: row_schema::of(&table, output_format, members.iter().filter_map(|member| member.field(&table)))?,
            has_static_members: members.iter().any(Member::is_static),
            key_labels: table.column_names().map(label).collect(),
            table,
            output_format,
            members,
            value_columns,
        })
    }

    fn check_against(&self, stored: &StoredSchema, all: &[ValueColumn], has_filter: bool) -> anyhow::Result<()> {
        let (table, ours) = (&self.table, StoredSchema::of(&self.schema, &self.table)?);
        stored.check_key(&ours, table)?;
        let only_in = |one: &StoredSchema, other: &StoredSchema| -> Vec<String> {
            one.field_names().filter(|name| other.field_names().all(|known| known != *name)).map(Into::into).collect()
        };
        let (added, mut removed) = (only_in(&ours, stored).join(", "), only_in(stored, &ours));
        ensure!(
            added.is_empty(),
            "{table} has columns that the data topic's schema lacks ({added}), and {}; \
             give the connector's setting columns as --columns, or, {STALE_SCHEMA_ADVICE}",
            if has_filter {
                "--columns does not leave them out"
            } else {
                "the connector may leave them out on purpose"
            }
        );
        // The connector follows a dropped column and an altered user type by itself, with its next message.
        let may_have_changed =
            !removed.is_empty() || ours.value.to_string().contains(&format!("CQL type {}.", table.keyspace));
        removed.retain(|name| {
            table.column_names().chain(all.iter().map(|column| &*column.name)).any(|known| known == name)
        });
        ensure!(
            removed.is_empty(),
            "the data topic's schema has columns that would be left out ({}); check --columns, or, {STALE_SCHEMA_ADVICE}",
            removed.join(", ")
        );
        ensure!(
            may_have_changed || stored.value == ours.value,
            "the column types in the data topic's schema are not those of {table}; {STALE_SCHEMA_ADVICE}"
        );
        Ok(())
    }

    pub(super) fn members(&self) -> &[Member] {
        &self.members
    }

    pub fn output_format(&self) -> OutputFormat {
        self.output_format
    }

    /// The columns to select, in the order in which [`RowFormat::write_value`] takes their cells.
    pub fn value_columns(&self) -> &[ValueColumn] {
        &self.value_columns
    }

    pub fn schema(&self) -> Schema {
        self.schema.clone()
    }

    /// Whether keys travel as Base64 text.
    pub fn has_binary_keys(&self) -> bool {
        self.output_format != OutputFormat::Json
    }

    /// Appends a row's key. On an error, `out` is unchanged.
    pub fn write_key(&self, key: Key<'_>, out: &mut Vec<u8>) -> Result<(), Inexact> {
        all_or_nothing(out, |out| match self.output_format.is_avro() {
            true => key::write(&self.table, key, out).map_err(|_| Inexact),
            false => self.write_json_key(key, out),
        })
    }

    /// Appends a row's value. On an error, `out` is unchanged.
    pub fn write_value(&self, key: Key<'_>, values: Key<'_>, out: &mut Vec<u8>) -> Result<(), Inexact> {
        let mut values = values.cells();
        let mut cell_of = |member: &Member| match member.source {
            Source::Key(index) => key.cells().nth(index).ok_or(Inexact),
            _ => values.next().ok_or(Inexact),
        };
        all_or_nothing(out, |out| {
            if self.output_format.is_avro() {
                for member in &self.members {
                    let Some(kind) = &member.kind else { continue };
                    match member.is_nullable(&self.table) {
                        true => avro_value::write_nullable(kind, cell_of(member)?, Place::Column, out)?,
                        false => avro_value::write(kind, cell_of(member)?.ok_or(Inexact)?, Place::Column, out)?,
                    }
                }
                return Ok(());
            }
            // For a key without clustering values the connector selects only the static columns, if it has any.
            let is_static_only = self.has_static_members && key.cells().any(|cell| cell.is_none());
            out.push(b'{');
            for member in &self.members {
                let cell = if member.kind.is_some() { cell_of(member)? } else { None };
                if !is_static_only || member.is_static() {
                    out.extend_from_slice(&member.label);
                    match &member.kind {
                        Some(kind) => json::write_nullable(kind, cell, Place::Column, out)?,
                        None => out.extend_from_slice(b"null"),
                    }
                    out.push(b',');
                }
            }
            json::close(b'}', out);
            Ok(())
        })
    }

    fn write_json_key(&self, key: Key<'_>, out: &mut Vec<u8>) -> Result<(), Inexact> {
        out.push(b'{');
        for (index, ((column, label), cell)) in
            self.table.columns.iter().zip(&self.key_labels).zip(key.cells()).enumerate()
        {
            let is_clustering = index >= self.table.partition_columns;
            out.extend_from_slice(label);
            match cell.map(|value| key::datum(column.kind, value, is_clustering)).transpose().map_err(|_| Inexact)? {
                // The text of these depends on the connector's JDK and on its version of Jackson.
                Some(Datum::Float(_) | Datum::Double(_)) => return Err(Inexact),
                Some(Datum::Text(text)) if text.iter().copied().any(json::begins_surrogate_pair) => {
                    return Err(Inexact);
                }
                Some(datum) => json::write_datum(datum, out),
                None if is_clustering => out.extend_from_slice(b"null"),
                None => return Err(Inexact),
            }
            out.push(b',');
        }
        json::close(b'}', out);
        Ok(())
    }
}

impl Member {
    pub fn is_static(&self) -> bool {
        self.source == Source::Static
    }

    fn is_nullable(&self, table: &Table) -> bool {
        !matches!(self.source, Source::Key(index) if index < table.partition_columns)
    }

    fn field(&self, table: &Table) -> Option<Field<'_>> {
        Some(Field { name: &self.name, kind: self.kind.as_ref()?, is_nullable: self.is_nullable(table) })
    }
}

#[inline]
fn all_or_nothing(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Result<(), Inexact>) -> Result<(), Inexact> {
    let start = out.len();
    write(out).inspect_err(|_| out.truncate(start))
}
