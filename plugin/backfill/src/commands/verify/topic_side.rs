//! Reads the topic into sorted runs.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::ensure;
use engine::{Locked, Meter};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::messages::MessageDecoder;
use super::record::Origin;
use super::runs::{Run, Sorter};
use super::subject::Subject;
use super::trimming::TrimState;
use crate::commands::job::Job;
use crate::pulsar::{PartitionReader, Position, TopicName};

const PARTITIONS_AT_ONCE: usize = 8;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TopicProgress {
    pub partitions: Vec<PartitionProgress>,
    entries: u64,
    /// The number of messages whose keys are not the table's.
    pub foreign: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PartitionProgress {
    last_read: Option<Position>,
    pub beginning: TrimState,
}

pub struct TopicSide<'a> {
    subject: &'a Subject,
    state: Mutex<(Sorter, TopicProgress)>,
    max_stall: Duration,
    checked: Meter,
}

impl<'a> TopicSide<'a> {
    pub fn new(job: &Job, subject: &'a Subject, sorter: Sorter, progress: TopicProgress) -> TopicSide<'a> {
        let checked = job.context.progress.meter("checked", "messages");
        TopicSide { subject, state: Mutex::new((sorter, progress)), max_stall: job.config.max_stall, checked }
    }

    /// Reads every partition through the message that is its last now.
    pub async fn catch_up(&self) -> anyhow::Result<()> {
        let Subject { client, topic, .. } = self.subject;
        // Partitions may have been added during the run.
        let count = if topic.partition_count == 0 { 0 } else { client.partitions(&topic.name).await? };
        let partitions = topic.name.partitions(count.max(topic.partition_count));
        {
            let known = &mut self.state.locked().1.partitions;
            known.resize(partitions.len().max(known.len()), PartitionProgress::default());
        }
        // The count serves only to show the time left, so it may be unknown.
        let entries = match &topic.admin {
            Ok(admin) => admin.internal_stats(&partitions).await.ok(),
            Err(_) => None,
        };
        let entries = entries.map(|all| all.iter().map(|partition| partition.entries_with_compacted()).sum());
        let reads =
            stream::iter(partitions.into_iter().enumerate()).map(|(index, name)| self.read(index, name, entries));
        reads.buffer_unordered(PARTITIONS_AT_ONCE).try_collect::<()>().await?;
        self.checked.set_share(1.0);
        Ok(())
    }

    async fn read(&self, index: usize, name: TopicName, total_entries: Option<u64>) -> anyhow::Result<()> {
        let last_read = self.state.locked().1.partitions[index].last_read;
        let mut reader = PartitionReader::new(name, self.max_stall).after(last_read);
        let (mut decoder, mut records) = (MessageDecoder::new(self.subject), Vec::new());
        loop {
            let mut unknown_version = None;
            let read = reader.catch_up(&self.subject.client, |position, metadata, body| {
                // The entry is refused, and comes again once its schema has been fetched.
                unknown_version = decoder.lacks(&metadata.schema_version).then(|| metadata.schema_version.clone());
                ensure!(unknown_version.is_none(), "the entry's schema is not known");
                let origin = Origin { partition: index as u32, position, published: metadata.publish_time };
                let beginning = if metadata.sequence_id > 0 { TrimState::Trimmed } else { TrimState::Whole };
                records.clear();
                self.checked.add(decoder.write_records(origin, metadata, body, &mut records)?);

                let (sorter, progress) = &mut *self.state.locked();
                sorter.extend(&records)?;
                let partition = &mut progress.partitions[index];
                if partition.last_read.replace(position).is_none() {
                    partition.beginning = beginning;
                }
                progress.entries += 1;
                progress.foreign += std::mem::take(&mut decoder.foreign);
                total_entries.inspect(|total| self.checked.set_share(progress.entries as f64 / *total as f64));
                Ok(())
            });
            match (read.await, unknown_version.zip(self.subject.comparer.as_ref())) {
                (Err(_), Some((version, comparer))) => decoder.encoding(comparer, version).await.map(drop)?,
                (read, _) => return read,
            }
        }
    }

    /// Writes all that has been read, and returns its runs with how far they go.
    pub fn flush(&self) -> anyhow::Result<(Vec<Run>, TopicProgress)> {
        let (sorter, progress) = &mut *self.state.locked();
        Ok((sorter.finish()?, progress.clone()))
    }
}
