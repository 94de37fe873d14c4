//! Reads what a data topic's stored schema says about the connector's settings.

use anyhow::{Context, bail, ensure};
use pulsar::proto::{Schema, schema};
use serde_json::Value;

use super::output_format::OutputFormat;
use super::schema::halves;
use crate::table::Table;

pub struct StoredSchema {
    pub format: OutputFormat,
    /// The key's record. It is null in the format `json`, which has no schema for keys.
    pub key: Value,
    pub value: Value,
}

impl StoredSchema {
    /// Fails unless the connector registered this schema for `table`.
    pub fn of(schema: &Schema, table: &Table) -> anyhow::Result<StoredSchema> {
        let property = |name| schema.properties.iter().find(|pair| pair.key == name).map(|pair| pair.value.as_str());
        let encodings = ["kv.encoding.type", "key.schema.type", "value.schema.type"].map(property);
        let format = match (schema.r#type(), encodings) {
            (schema::Type::Json, _) => OutputFormat::Json,
            (schema::Type::KeyValue, [Some("SEPARATED"), Some("AVRO"), Some("AVRO")]) => OutputFormat::KeyValueAvro,
            (schema::Type::KeyValue, [Some("SEPARATED"), Some("JSON"), Some("JSON")]) => OutputFormat::KeyValueJson,
            (other, _) => bail!("the data topic has a schema of type {other:?} that the connector does not write"),
        };
        let [key, value] = match format {
            OutputFormat::Json => [&b"null"[..], &schema.schema_data],
            _ => halves(schema).context("the data topic's schema is cut short")?,
        };
        let parse = |text| serde_json::from_slice::<Value>(text).context("the data topic's schema is not JSON");
        let (key, value) = (parse(key)?, parse(value)?);
        let record = ["namespace", "name"].map(|part| value[part].as_str().unwrap_or_default()).join(".");
        ensure!(
            record != "com.datastax.oss.cdc.MutationValue",
            "the topic given as the data topic is an events topic; --data-topic takes the topic that the connector writes"
        );
        ensure!(
            record == table.to_string(),
            "the data topic holds rows of {record}, not of {table}; check --data-topic"
        );
        Ok(StoredSchema { format, key, value })
    }

    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        self.value["fields"].as_array().into_iter().flatten().filter_map(|field| field["name"].as_str())
    }
}
