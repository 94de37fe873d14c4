//! Writes and compares schemas. A schema's text must equal the Java code's byte for byte, or the broker stores a second
//! version.

use std::collections::BTreeSet;

use anyhow::ensure;
use cql::Scalar;
use pulsar::proto::{KeyValue, Schema, schema};
use serde_json::Value;

use super::avro::{self, AvroType};
use crate::table::{Key, Table};

/// Writes the types of one Avro schema, in which a named type is defined once and referred to after that.
#[derive(Default)]
pub struct SchemaWriter {
    defined: BTreeSet<&'static str>,
}

impl SchemaWriter {
    pub fn scalar(&mut self, scalar: Scalar) -> String {
        let (kind, logical_type) = avro::mapping(scalar);
        let primitive = |name: &str| match logical_type {
            Some(logical_type) => format!(r#"{{"type":"{name}","logicalType":"{logical_type}"}}"#),
            None => format!(r#""{name}""#),
        };
        let mut record = |fields: &[(&str, &str)]| {
            let name = logical_type.expect("a record is named after its logical type");
            if !self.defined.insert(name) {
                return format!(r#""{name}""#);
            }
            let fields: Vec<String> =
                fields.iter().map(|(name, kind)| field(name, &format!(r#""{kind}""#), false)).collect();
            format!(
                r#"{{"type":"record","name":"{name}","namespace":"","fields":[{}],"logicalType":"{name}"}}"#,
                fields.join(",")
            )
        };
        match kind {
            AvroType::String => primitive("string"),
            AvroType::Bytes => primitive("bytes"),
            AvroType::Boolean => primitive("boolean"),
            AvroType::Int => primitive("int"),
            AvroType::Long => primitive("long"),
            AvroType::Float => primitive("float"),
            AvroType::Double => primitive("double"),
            AvroType::Decimal => record(&[("bigint", "bytes"), ("scale", "int")]),
            AvroType::Duration => record(&[("months", "int"), ("days", "int"), ("nanoseconds", "long")]),
        }
    }
}

pub fn field(name: &str, kind: &str, is_nullable: bool) -> String {
    match is_nullable {
        true => format!(r#"{{"name":"{name}","type":["null",{kind}]}}"#),
        false => format!(r#"{{"name":"{name}","type":{kind}}}"#),
    }
}

pub fn check_name(name: &str, table: &Table) -> anyhow::Result<()> {
    let is_avro_name = name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
    ensure!(is_avro_name, "{table} cannot be streamed by CDC, because Avro does not allow the name {name:?}");
    Ok(())
}

/// A KeyValue schema in which the key travels apart from the value.
pub fn key_value(key: &str, value: &str, properties: &[(&str, &str)]) -> Schema {
    let halves = [key, value].map(|half| (half.len() as u32).to_be_bytes().into_iter().chain(half.bytes()));
    Schema {
        name: "KeyValue".into(),
        schema_data: halves.into_iter().flatten().collect(),
        r#type: schema::Type::KeyValue.into(),
        properties: properties.iter().map(|&(key, value)| KeyValue { key: key.into(), value: value.into() }).collect(),
    }
}

/// How a topic's stored schema differs from that of our events, if it does.
pub fn key_difference(stored: &Schema, ours: &Schema) -> Option<String> {
    if stored.r#type() != schema::Type::KeyValue {
        return Some(format!("it has a schema of type {:?}, and events need KeyValue", stored.r#type()));
    }
    let ([table, value], [our_table, our_value]) = (record_names(stored), record_names(ours));
    let (key, our_key) = (key_fields(stored), key_fields(ours));
    if key != our_key {
        Some(format!("its key is ({}), and the table's is ({})", key.join(", "), our_key.join(", ")))
    } else if value != our_value {
        Some(format!("it is a data topic, with rows of {value}"))
    } else {
        (table != our_table).then(|| format!("it has the events of {table}, not of {our_table}"))
    }
}

/// The full names of the key's and the value's record.
fn record_names(schema: &Schema) -> [String; 2] {
    halves(schema).unwrap_or_default().map(|text| record_name(&serde_json::from_slice(text).unwrap_or_default()))
}

pub(super) fn record_name(record: &Value) -> String {
    ["namespace", "name"].map(|part| record[part].as_str().unwrap_or_default()).join(".")
}

/// The key's and the value's text in a KeyValue schema.
pub fn halves(schema: &Schema) -> Option<[&[u8]; 2]> {
    let mut halves = Key(&schema.schema_data).cells();
    Some([halves.next()??, halves.next()??])
}

fn key_fields(schema: &Schema) -> Vec<String> {
    let key = Key(&schema.schema_data).cells().next().flatten();
    let record: Value = serde_json::from_slice(key.unwrap_or_default()).unwrap_or_default();
    let fields = record["fields"].as_array().into_iter().flatten();
    fields
        .map(|field| format!("{} {}", field["name"].as_str().unwrap_or_default(), type_name(&field["type"])))
        .collect()
}

fn type_name(kind: &Value) -> String {
    match kind {
        Value::Array(union) => union.iter().map(type_name).collect::<Vec<_>>().join(" or "),
        Value::Object(members) => type_name(members.get("logicalType").unwrap_or(&kind["type"])),
        other => other.as_str().unwrap_or_default().to_owned(),
    }
}
