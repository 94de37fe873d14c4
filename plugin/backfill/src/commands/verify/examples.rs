//! Describes a few differences. Only digests were kept, so a stale key's row and message are read once more.

use std::time::Duration;

use anyhow::{Context, bail};
use engine::printable;

use super::fold::{Finding, KeyState};
use super::messages::{MessageDecoder, avro_key};
use super::subject::Subject;
use crate::cassandra::Lookup;
use crate::export::user_keys;
use crate::format::ColumnDifference;
use crate::pulsar::unbatch::messages_of;
use crate::pulsar::{PartitionReader, Position};

const MAX_STALL: Duration = Duration::from_secs(10);

/// Returns `None` if there is nothing to say without the user's values.
pub async fn describe(
    subject: &Subject,
    lookup: &Lookup,
    state: &KeyState,
    shows_values: bool,
) -> anyhow::Result<Option<String>> {
    let keys = subject.primary_keys([state])?;
    let key = printable(String::from_utf8_lossy(&user_keys::lines(&subject.table, [(keys.get(0), None)])).trim_end());
    if state.finding() != Some(Finding::Stale) {
        return Ok(shows_values.then_some(key));
    }
    let name = if shows_values {
        key
    } else if state.key().is_partition() {
        "a partition".into()
    } else {
        "a row".into()
    };
    let column = |ColumnDifference { name, in_table, on_topic, .. }| match shows_values {
        true => format!("{name} ({} in the table, {} on the topic)", printable(&in_table), printable(&on_topic)),
        false => name,
    };
    Ok(Some(match differences(subject, lookup, state).await {
        Ok(columns) => format!("{name} differs in {}", columns.into_iter().map(column).collect::<Vec<_>>().join(", ")),
        Err(error) => format!("{name} differs, but its columns cannot be named: {error:#}"),
    }))
}

async fn differences(subject: &Subject, lookup: &Lookup, state: &KeyState) -> anyhow::Result<Vec<ColumnDifference>> {
    let (comparer, message) = subject.comparer.as_ref().zip(state.deciding_message()).context("it has no message")?;
    let (origin, wanted) = (message.origin, state.key());
    let partition =
        subject.topic.name.partitions(subject.topic.partition_count).into_iter().nth(origin.partition as usize);
    let before = Position { entry: origin.position.entry - 1, ..origin.position };
    let mut reader = PartitionReader::new(partition.context("its partition is new")?, MAX_STALL).after(Some(before));
    let (mut entry, mut buffer, mut value) = (None, Vec::new(), None);
    let read = reader.catch_up(&subject.client, |position, metadata, body| {
        entry = Some((position, metadata, body));
        bail!("one entry is enough")
    });
    let read = read.await;
    let Some((_, metadata, body)) = entry.filter(|(position, ..)| *position == origin.position) else {
        return read.and_then(|()| bail!("its message is gone"));
    };
    let version = metadata.schema_version.clone();
    // A partition's static values may have come with any of its rows.
    let prefix = if wanted.is_partition() { &wanted.avro[..wanted.partition_length] } else { wanted.avro };
    messages_of(metadata, body, |key, bytes| {
        let is_delete = bytes.is_empty() || bytes == b"{}";
        if !is_delete && avro_key(subject, key, &mut buffer).0.starts_with(prefix) {
            value = Some(bytes.to_vec());
        }
    })?;
    let rows = lookup.read_each(&subject.primary_keys([state])?, Some).await?.pop().flatten();
    let rows = rows.filter(|rows| !rows.is_empty()).context("its row is gone")?;
    let mut decoder = MessageDecoder::new(subject);
    let (encoding, value) = (decoder.encoding(comparer, version).await?, value.context("its message is gone")?);
    let columns = comparer.differences(rows.keys.get(0), rows.values.get(0), encoding, &value);
    let mut columns = columns.context("its message cannot be decoded")?;
    columns.retain(|column| column.is_static == wanted.is_partition());
    if columns.is_empty() { bail!("its row has changed since") } else { Ok(columns) }
}
