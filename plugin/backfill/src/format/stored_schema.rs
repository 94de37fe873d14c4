//! Reads what a data topic's stored schema says about the connector's settings.

use anyhow::{Context, bail, ensure};
use pulsar::proto::{Schema, schema};
use serde_json::Value;

use super::output_format::OutputFormat;
use super::schema::{halves, record_name};
use crate::table::Table;

const EVENT_RECORD: &str = "com.datastax.oss.cdc.MutationValue";

/// What must be known of a topic to read its keys, and to tell a delete from a row.
#[derive(Clone, Copy, Debug)]
pub struct TopicKind {
    /// An events topic has the keys of `key-value-avro`.
    pub format: OutputFormat,
    /// Whether a row's value may have no bytes, as that of a table of counters has.
    pub has_empty_values: bool,
}

impl TopicKind {
    /// Fails unless the schema is that of the table's data topic or, with `is_events`, of an events topic.
    pub fn check(schema: &Schema, table: &Table, is_events: bool) -> anyhow::Result<TopicKind> {
        let stored = if is_events { StoredSchema::parse(schema) } else { StoredSchema::of(schema, table) }?;
        ensure!(
            !is_events || stored.record_name() == EVENT_RECORD,
            "the topic given as the events topic is a data topic; check --events-topic-prefix, or leave out --events"
        );
        Ok(TopicKind { format: stored.format, has_empty_values: stored.field_names().next().is_none() })
    }
}

pub fn is_events_schema(schema: &Schema) -> bool {
    StoredSchema::parse(schema).is_ok_and(|stored| stored.record_name() == EVENT_RECORD)
}

pub struct StoredSchema {
    pub format: OutputFormat,
    /// The key's record. It is null in the format `json`, which has no schema for keys.
    pub key: Value,
    pub value: Value,
}

impl StoredSchema {
    /// Fails unless the connector registered this schema for `table`.
    pub fn of(schema: &Schema, table: &Table) -> anyhow::Result<StoredSchema> {
        let stored = StoredSchema::parse(schema)?;
        let record = stored.record_name();
        ensure!(
            record != EVENT_RECORD,
            "the topic given as the data topic is an events topic; --data-topic takes the topic that the connector writes"
        );
        ensure!(
            record == table.to_string(),
            "the data topic holds rows of {record}, not of {table}; check --data-topic"
        );
        Ok(stored)
    }

    /// The format that the stored schema or `--output-format` gives. It fails if they disagree.
    pub fn agreed_format(
        stored: Option<&StoredSchema>,
        given: Option<OutputFormat>,
    ) -> anyhow::Result<Option<OutputFormat>> {
        match (stored.map(|stored| stored.format), given) {
            (Some(stored), Some(given)) if stored != given => {
                bail!("--output-format is {given}, but the data topic's schema is of the format {stored}")
            }
            (stored, given) => Ok(stored.or(given)),
        }
    }

    pub fn check_key(&self, ours: &StoredSchema, table: &Table) -> anyhow::Result<()> {
        ensure!(self.key == ours.key, "the key in the data topic's schema is not the primary key of {table}");
        Ok(())
    }

    fn parse(schema: &Schema) -> anyhow::Result<StoredSchema> {
        let property = |name| schema.properties.iter().find(|pair| pair.key == name).map(|pair| pair.value.as_str());
        let encodings = ["kv.encoding.type", "key.schema.type", "value.schema.type"].map(property);
        let format = match (schema.r#type(), encodings) {
            (schema::Type::Json, _) => OutputFormat::Json,
            (schema::Type::KeyValue, [Some("SEPARATED"), Some("AVRO"), Some("AVRO")]) => OutputFormat::KeyValueAvro,
            (schema::Type::KeyValue, [Some("SEPARATED"), Some("JSON"), Some("JSON")]) => OutputFormat::KeyValueJson,
            (other, _) => bail!("the topic has a schema of type {other:?} that the connector does not write"),
        };
        let [key, value] = match format {
            OutputFormat::Json => [&b"null"[..], &schema.schema_data],
            _ => halves(schema).context("the topic's schema is cut short")?,
        };
        let parse = |text| serde_json::from_slice::<Value>(text).context("the topic's schema is not JSON");
        Ok(StoredSchema { format, key: parse(key)?, value: parse(value)? })
    }

    fn record_name(&self) -> String {
        record_name(&self.value)
    }

    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        self.value["fields"].as_array().into_iter().flatten().filter_map(|field| field["name"].as_str())
    }
}
