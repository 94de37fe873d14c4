//! Reads the events topic as it grows, and notes the key of each live event.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use engine::{Backoff, Locked};
use futures::future::try_join_all;
use pulsar::proto::MessageMetadata;
use tokio::sync::{Notify, watch};

use super::changes::{ChangeSet, VISIBILITY_MARGIN};
use crate::format::{self, EventSource};
use crate::pulsar::unbatch::messages_of;
use crate::pulsar::{BrokerError, Client, PartitionReader, TopicName};

/// The pause between two readings of the topic to its end, each of which costs the broker a few requests. A row is
/// settled at most about this long after its acknowledgement. The pause is cut short when many rows wait.
const PAUSE: Duration = Duration::from_millis(200);
/// The follower begins this far in the past, which leaves room for clocks that differ.
const LOOK_BACK: Duration = VISIBILITY_MARGIN.saturating_mul(2);

/// The follower may have missed events, because a broker can delete consumed ones while it is not connected.
#[derive(Debug, thiserror::Error)]
#[error("the run lost sight of the live events on {0}")]
pub struct FollowerBroke(TopicName);

pub struct Follower {
    client: Arc<Client>,
    topic: TopicName,
    partition_count: u32,
    readers: Vec<PartitionReader>,
    changes: Arc<Mutex<ChangeSet>>,
}

impl Follower {
    /// Returns once the recent events are read, so that rows may be read from then on. It waits for a Pulsar that is away.
    pub async fn start(
        client: Arc<Client>,
        topic: TopicName,
        changes: Arc<Mutex<ChangeSet>>,
        max_stall: Duration,
    ) -> anyhow::Result<Follower> {
        let attempt = || async {
            let partition_count = client.partition_count(&topic).await?;
            let follow = |partition| PartitionReader::following(partition, LOOK_BACK, max_stall);
            let readers = topic.partitions(partition_count).into_iter().map(follow).collect();
            let (client, topic, changes) = (client.clone(), topic.clone(), changes.clone());
            let mut follower = Follower { client, topic, partition_count, readers, changes };
            follower.read_to_end().await.map(|()| follower)
        };
        let (backoff, is_final) =
            (Backoff::new(max_stall), |error: &anyhow::Error| BrokerError::is_lasting(error, false));
        let follower = backoff.retry(format!("Pulsar to deliver {topic}"), is_final, attempt).await;
        let follower =
            follower.with_context(|| format!("cannot follow the live events on {topic}, as --direct must"))?;
        let vouches_from = changes.locked().vouches_from();
        if let Some(time) = vouches_from.filter(|time| *time > Instant::now()) {
            tracing::info!("Waiting up to a minute, because more rows have changed lately than --memory can remember");
            tokio::time::sleep_until(time.into()).await;
        }
        Ok(follower)
    }

    /// Tells `read_through`, again and again, a time before which every event is in the set. It returns only on failure.
    /// `hurry` ends a pause.
    pub async fn run(mut self, read_through: watch::Sender<Instant>, hurry: Arc<Notify>) -> anyhow::Result<()> {
        loop {
            let began = Instant::now();
            self.read_to_end().await.context(FollowerBroke(self.topic.clone()))?;
            read_through.send_replace(began);
            let _ = tokio::time::timeout(PAUSE, hurry.notified()).await;
        }
    }

    async fn read_to_end(&mut self) -> anyhow::Result<()> {
        let Follower { client, topic, changes, .. } = self;
        let note = |_, metadata: MessageMetadata, body| {
            let (changes, now) = (&mut *changes.locked(), Instant::now());
            messages_of(metadata, body, |key, value| {
                if let EventSource::Agent(node) = format::event_source(value) {
                    changes.insert(format::event_key_hash(key), node, now);
                }
            })
        };
        let reads = try_join_all(self.readers.iter_mut().map(|reader| reader.read_to_end(client, note)));
        let (_, partition_count) = tokio::try_join!(reads, client.partition_count(topic))?;
        ensure!(partition_count == self.partition_count, "the topic now has {partition_count} partitions");
        Ok(())
    }
}
