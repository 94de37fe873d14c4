//! The events topic's schema. Its text must equal the agent's byte for byte, or the broker stores a second version.

use anyhow::ensure;
use cql::Scalar;
use pulsar::proto::{KeyValue, Schema, schema};
use serde_json::Value;

use crate::table::Table;

const VALUE_SCHEMA: &str = concat!(
    r#"{"type":"record","name":"MutationValue","namespace":"com.datastax.oss.cdc","fields":["#,
    r#"{"name":"columns","type":["null",{"type":"array","items":"string","java-class":"[Ljava.lang.String;"}],"default":null},"#,
    r#"{"name":"md5Digest","type":["null","string"],"default":null},"#,
    r#"{"name":"nodeId","type":["null",{"type":"string","logicalType":"uuid"}],"default":null}]}"#,
);
const DECIMAL: &str = concat!(
    r#"{"type":"record","name":"cql_decimal","namespace":"","#,
    r#""fields":[{"name":"bigint","type":"bytes"},{"name":"scale","type":"int"}],"logicalType":"cql_decimal"}"#,
);

pub fn pulsar_schema(table: &Table) -> anyhow::Result<Schema> {
    let mut schema_data = Vec::new();
    for half in [key_schema(table)?.as_str(), VALUE_SCHEMA] {
        schema_data.extend((half.len() as u32).to_be_bytes().into_iter().chain(half.bytes()));
    }
    let properties = [
        ("key.schema.name", table.name.as_str()),
        ("key.schema.properties", "{}"),
        ("key.schema.type", "AVRO"),
        ("kv.encoding.type", "SEPARATED"),
        ("value.schema.name", ""),
        ("value.schema.properties", r#"{"__alwaysAllowNull":"true","__jsr310ConversionEnabled":"false"}"#),
        ("value.schema.type", "AVRO"),
    ];
    Ok(Schema {
        name: "KeyValue".into(),
        schema_data,
        r#type: schema::Type::KeyValue.into(),
        properties: properties.map(|(key, value)| KeyValue { key: key.into(), value: value.into() }).into(),
    })
}

pub fn key_schema(table: &Table) -> anyhow::Result<String> {
    for name in table.column_names().chain([table.name.as_str()]) {
        let is_avro_name = name.starts_with(|first: char| first.is_alphabetic() || first == '_')
            && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
        ensure!(is_avro_name, "{table} cannot have CDC events: Avro does not allow the name {name:?}");
    }
    let mut decimal = DECIMAL;
    let mut fields = Vec::new();
    for (index, column) in table.columns.iter().enumerate() {
        let kind = match column.kind {
            Scalar::Text | Scalar::Ascii | Scalar::Inet => r#""string""#,
            Scalar::Boolean => r#""boolean""#,
            Scalar::Blob => r#""bytes""#,
            Scalar::TinyInt | Scalar::SmallInt | Scalar::Int => r#""int""#,
            Scalar::BigInt => r#""long""#,
            Scalar::Float => r#""float""#,
            Scalar::Double => r#""double""#,
            Scalar::Timestamp => r#"{"type":"long","logicalType":"timestamp-millis"}"#,
            Scalar::Time => r#"{"type":"long","logicalType":"time-micros"}"#,
            Scalar::Date => r#"{"type":"int","logicalType":"date"}"#,
            Scalar::Uuid | Scalar::TimeUuid => r#"{"type":"string","logicalType":"uuid"}"#,
            Scalar::Varint => r#"{"type":"bytes","logicalType":"cql_varint"}"#,
            // A named type is defined once, and referred to after that.
            Scalar::Decimal => std::mem::replace(&mut decimal, r#""cql_decimal""#),
            Scalar::Duration => anyhow::bail!("key column {} of {table} is a duration", column.name),
        };
        let kind = if index < table.partition_columns { kind.to_owned() } else { format!(r#"["null",{kind}]"#) };
        fields.push(format!(r#"{{"name":"{}","type":{kind}}}"#, column.name));
    }
    Ok(format!(
        r#"{{"type":"record","name":"{}","namespace":"{}","doc":"Primary key schema for table {table}","fields":[{}]}}"#,
        table.name,
        table.keyspace,
        fields.join(",")
    ))
}

/// How a topic's stored schema differs from ours in its key, if it does.
pub fn key_difference(stored: &Schema, ours: &Schema) -> Option<String> {
    if stored.r#type() != schema::Type::KeyValue {
        return Some(format!("it has a schema of type {:?}, and events need KeyValue", stored.r#type()));
    }
    let (stored, ours) = (key_fields(stored), key_fields(ours));
    (stored != ours).then(|| format!("its key is ({}), and the table's is ({})", stored.join(", "), ours.join(", ")))
}

fn key_fields(schema: &Schema) -> Vec<String> {
    let half = schema
        .schema_data
        .split_first_chunk()
        .and_then(|(length, rest)| rest.get(..u32::from_be_bytes(*length) as usize));
    let record: Value = serde_json::from_slice(half.unwrap_or_default()).unwrap_or_default();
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
