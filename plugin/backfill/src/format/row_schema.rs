//! Writes the schemas that the connector registers on a data topic.

use std::collections::BTreeSet;

use anyhow::ensure;
use cql::Type;
use pulsar::proto::{Schema, schema};

use super::map_key::cql_needs_quotes;
use super::output_format::OutputFormat;
use super::schema::{SchemaWriter, check_name, field, key_value};
use crate::table::Table;

pub struct Field<'a> {
    pub name: &'a str,
    pub kind: &'a Type,
    pub is_nullable: bool,
}

pub fn of<'a>(table: &Table, format: OutputFormat, fields: impl Iterator<Item = Field<'a>>) -> anyhow::Result<Schema> {
    check_name(&table.name, table)?;
    let kinds: Vec<Type> = table.columns.iter().map(|column| Type::Scalar(column.kind)).collect();
    let key_fields = (table.column_names().zip(&kinds).enumerate()).map(|(index, (name, kind))| Field {
        name,
        kind,
        is_nullable: index >= table.partition_columns,
    });
    let (key, value) = (table_record(table, key_fields)?, table_record(table, fields)?);
    if format == OutputFormat::Json {
        let r#type = schema::Type::Json.into();
        return Ok(Schema { name: table.name.clone(), schema_data: value.into(), r#type, properties: Vec::new() });
    }
    let encoding = if format.is_avro() { "AVRO" } else { "JSON" };
    let properties = [
        ("key.schema.name", table.name.as_str()),
        ("key.schema.properties", "{}"),
        ("key.schema.type", encoding),
        ("kv.encoding.type", "SEPARATED"),
        ("value.schema.name", table.name.as_str()),
        ("value.schema.properties", "{}"),
        ("value.schema.type", encoding),
    ];
    Ok(key_value(&key, &value, &properties))
}

fn table_record<'a>(table: &Table, fields: impl Iterator<Item = Field<'a>>) -> anyhow::Result<String> {
    let fields = RecordWriter { table, scalars: SchemaWriter::default(), defined: BTreeSet::new() }.fields(fields)?;
    let Table { name, keyspace, .. } = table;
    Ok(format!(
        r#"{{"type":"record","name":"{name}","namespace":"{keyspace}","doc":"Table {table}","fields":[{fields}]}}"#
    ))
}

struct RecordWriter<'a> {
    table: &'a Table,
    scalars: SchemaWriter,
    /// The user types and tuples that are defined already, and are only named from now on.
    defined: BTreeSet<String>,
}

impl RecordWriter<'_> {
    fn fields<'a>(&mut self, fields: impl Iterator<Item = Field<'a>>) -> anyhow::Result<String> {
        let write = |Field { name, kind, is_nullable }: Field<'_>| {
            check_name(name, self.table)?;
            let kind = self.kind(kind)?;
            Ok(match is_nullable {
                true => format!(r#"{{"name":"{name}","type":["null",{kind}],"default":null}}"#),
                false => field(name, &kind, false),
            })
        };
        Ok(fields.map(write).collect::<anyhow::Result<Vec<_>>>()?.join(","))
    }

    fn kind(&mut self, kind: &Type) -> anyhow::Result<String> {
        match kind {
            Type::Scalar(scalar) => Ok(self.scalars.scalar(*scalar)),
            Type::List(element) | Type::Set(element) | Type::Vector(element, _) => {
                Ok(format!(r#"{{"type":"array","items":{}}}"#, self.kind(element)?))
            }
            Type::Map(_, value) => Ok(format!(r#"{{"type":"map","values":{}}}"#, self.kind(value)?)),
            Type::Tuple(kinds) => {
                let java_hash = |hash: u32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
                let name = format!("Tuple_{:x}", driver_name(kind).encode_utf16().fold(0, java_hash));
                let fields: Vec<_> = (0..).zip(kinds).map(|(at, kind)| (format!("index_{at}"), kind.clone())).collect();
                self.record(&name, kind, &fields)
            }
            Type::User(user) => {
                let (table, name) = (self.table, &user.name);
                ensure!(
                    !cql_needs_quotes(&user.keyspace) && !cql_needs_quotes(name),
                    "the connector cannot write {table}, because the name of its type {}.{name} needs quotes in CQL",
                    user.keyspace
                );
                ensure!(
                    *name != table.name,
                    "the connector cannot write {table}, because it has a type of its own name"
                );
                self.record(name, kind, &user.fields)
            }
        }
    }

    fn record(&mut self, name: &str, kind: &Type, fields: &[(String, Type)]) -> anyhow::Result<String> {
        if !self.defined.insert(name.to_owned()) {
            return Ok(format!(r#""{name}""#));
        }
        let fields = self.fields(fields.iter().map(|(name, kind)| Field { name, kind, is_nullable: true }))?;
        let doc = serde_json::Value::from(format!("CQL type {}", driver_name(kind)));
        Ok(format!(r#"{{"type":"record","name":"{name}","doc":{doc},"fields":[{fields}]}}"#))
    }
}

/// A type's name as the Java driver prints it, without `frozen`.
fn driver_name(kind: &Type) -> String {
    match kind {
        Type::Scalar(scalar) => scalar.to_string(),
        Type::List(element) => format!("list<{}>", driver_name(element)),
        Type::Set(element) => format!("set<{}>", driver_name(element)),
        Type::Map(key, value) => format!("map<{}, {}>", driver_name(key), driver_name(value)),
        Type::Tuple(kinds) => format!("tuple<{}>", kinds.iter().map(driver_name).collect::<Vec<_>>().join(", ")),
        Type::User(user) => format!("{}.{}", user.keyspace, user.name),
        Type::Vector(element, dimension) => format!("vector<{}, {dimension}>", driver_name(element)),
    }
}
