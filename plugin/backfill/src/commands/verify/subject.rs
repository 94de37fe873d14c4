//! A table, the topic that it is compared with, and how the rows of the one become records.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail};

use super::fold::{Finding, KeyState};
use super::options::VerifyOptions;
use super::record::{ANY_VALUE, Origin, Record, RowKey, Stage, Value};
use super::scope::Scope;
use crate::commands::destination::{TopicRole, missing_topic};
use crate::commands::job::Job;
use crate::commands::topic_metadata::TopicMetadata;
use crate::delivery::{BatchingMode, SendOptions, TopicInfo};
use crate::format::{self, Digests, RowComparer, Scratch, TopicKind, key_reader};
use crate::pulsar::Client;
use crate::table::{Key, Keys, Rows, Table, ValueColumn};

pub const UNCOMPARED: Digests = Digests { regular: ANY_VALUE, statics: ANY_VALUE };

pub struct Subject {
    pub table: Arc<Table>,
    pub client: Arc<Client>,
    pub topic: TopicInfo,
    /// This is `None` if the topic has no schema, or if only keys are checked and the schema may not be read.
    pub kind: Option<TopicKind>,
    /// This is `None` if values are not compared.
    pub comparer: Option<RowComparer>,
    pub scope: Scope,
    pub is_keys_only: bool,
    /// Extra keys cannot be told from those that `--where` leaves out.
    pub finds_extra: bool,
    /// The folder of the journal and the working files.
    pub folder: PathBuf,
    pub memory: usize,
}

/// The rows that were not compared in full.
#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct Skipped {
    /// Events cannot hold their keys.
    pub unsendable: u64,
    /// Only their keys were compared, since it is not known how the connector writes their values.
    pub inexact: u64,
}

impl Subject {
    pub async fn new(job: &Job, options: &VerifyOptions, table: Arc<Table>) -> anyhow::Result<Subject> {
        let (config, client) = (&job.config, job.client.clone().expect("verify connects to Pulsar"));
        let name = if options.events { config.events_topic(&table) } else { config.data_topic(&table) }?;
        let reading = SendOptions { batching: BatchingMode::Off, subscription: None, ..config.delivery.send.clone() };
        let TopicMetadata { info: topic, answers } = TopicMetadata::read(&client, &name, &reading).await?;
        if topic.exists == Some(false) {
            let (role, advice) = match options.events {
                true => (TopicRole::Events, "Check --events-topic-prefix or --events-topic"),
                false => (TopicRole::Data, "Name the connector's topic with --data-topic"),
            };
            bail!("{} {advice}", missing_topic(&client, &name, &table, role).await);
        }
        let is_keys_only = options.keys_only || options.events;
        answers.broker_is_found().unless_failed()?;
        let stored = match answers.schema {
            Err(unanswered) if is_keys_only => unanswered.outcome().unless_failed().map(|()| None)?,
            stored => stored?,
        };
        let unfit = || format!("cannot compare {table} with {name}");
        let kind = stored.as_ref().map(|stored| TopicKind::check(stored, &table, options.events));
        let (kind, mut comparer) = (kind.transpose().with_context(unfit)?, None);
        if !is_keys_only {
            let (all, rows) = (&table.value_columns, &config.rows);
            comparer =
                RowComparer::new(table.clone(), all, stored.as_ref(), rows.output_format, rows.columns.as_deref())
                    .with_context(unfit)?;
        }
        Ok(Subject {
            scope: Scope::new(job, &table, options.sample)?,
            finds_extra: !is_keys_only && config.selection.condition.is_none(),
            folder: config.folder(&table.keyspace, &table.name).state().join("verify"),
            memory: config.memory,
            table,
            client,
            topic,
            kind,
            comparer,
            is_keys_only,
        })
    }

    pub fn value_columns(&self) -> Option<&[ValueColumn]> {
        self.comparer.as_ref().map(|comparer| comparer.rows.value_columns())
    }

    /// The difference that a key has, if it is one that this run looks for.
    pub fn finding(&self, state: &KeyState) -> Option<Finding> {
        // Without static columns, a partition's own message holds whichever row the connector found first.
        let is_row = self.table.has_static_columns || !state.key().is_partition();
        state.finding().filter(|finding| is_row && (*finding != Finding::Extra || self.finds_extra))
    }

    /// The primary keys of states. The topic's reader has dropped all keys that are not the table's.
    pub fn primary_keys<'a>(&self, states: impl IntoIterator<Item = &'a KeyState>) -> anyhow::Result<Keys> {
        let (mut keys, mut cell) = (Keys::default(), Vec::new());
        for state in states {
            key_reader::push_primary_key(&self.table, &state.avro, &mut keys, &mut cell)
                .with_context(|| format!("{} holds a key that is not one of {}", self.topic.name, self.table))?;
        }
        Ok(keys)
    }

    /// Returns `None` if it is not known how the connector writes the row.
    pub fn digest_row(&self, rows: &Rows, index: usize, scratch: &mut Scratch) -> Option<Digests> {
        let Some(comparer) = &self.comparer else { return Some(UNCOMPARED) };
        comparer.digest_row(rows.keys.get(index), rows.values.get(index), scratch)
    }

    /// Appends the records of a page of rows.
    pub fn write_rows(&self, rows: &Rows, out: &mut Vec<u8>) -> Skipped {
        let (mut skipped, mut scratch, mut avro) = (Skipped::default(), Scratch::default(), Vec::new());
        let (mut partition, mut partition_length) = (None::<Key<'_>>, 0);
        for (index, key) in rows.keys.iter().enumerate() {
            avro.clear();
            if format::key::write(&self.table, key, &mut avro).is_err() {
                skipped.unsendable += 1;
                continue;
            }
            let digests = self.digest_row(rows, index, &mut scratch);
            skipped.inexact += u64::from(digests.is_none());
            let is_first = partition.is_none_or(|partition| !key.0.starts_with(partition.0));
            if is_first {
                partition = Some(key.prefix(self.table.partition_columns));
                partition_length = key_reader::partition_length(&self.table, &avro).expect("we wrote the key");
            }
            self.write_records(
                RowKey { avro: &avro, partition_length },
                Some(digests.unwrap_or(UNCOMPARED)),
                None,
                is_first,
                out,
            );
        }
        skipped
    }

    /// Appends the record of a row or a message. With `speaks_for_partition`, a record of its static values follows.
    pub fn write_records(
        &self,
        key: RowKey<'_>,
        digests: Option<Digests>,
        origin: Option<Origin>,
        speaks_for_partition: bool,
        out: &mut Vec<u8>,
    ) {
        let digest = digests.map(|digests| if key.is_partition() { digests.statics } else { digests.regular });
        let record = Record { key, value: Value { digest, is_implied: false }, origin, stage: Stage::New };
        record.write(out);
        let has_statics = self.table.has_static_columns && !self.is_keys_only;
        if let Some(digests) = digests.filter(|_| has_statics && speaks_for_partition && !key.is_partition()) {
            let mut avro = key.avro[..key.partition_length].to_vec();
            avro.resize(avro.len() + self.table.columns.len() - self.table.partition_columns, 0);
            let value = Value { digest: Some(digests.statics), is_implied: true };
            Record { key: RowKey { avro: &avro, ..key }, value, ..record }.write(out);
        }
    }
}
