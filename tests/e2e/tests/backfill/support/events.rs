//! Reads topics back, through two clients that share no code with our producer's logic.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::TryStreamExt;
use harness::pulsar::{SUPERUSER, token};
use harness::{Pulsar, java, process};
use pulsar::consumer::{InitialPosition, Message};
use pulsar::{Authentication, ConsumerOptions, TokioExecutor};
use serde_json::Value;

use super::block_on;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// Zero on a plain topic.
    pub partition: u32,
    /// The ledger and entry that hold it. The events of a batch have the same.
    pub entry: (u64, u64),
    /// The Avro record of the primary key.
    pub key: Vec<u8>,
    pub payload: Vec<u8>,
    pub properties: BTreeMap<String, String>,
}

/// All that the topic holds now, partition by partition, through the `pulsar` crate. No subscription moves.
pub fn read_events(broker: &Pulsar, topic: &str) -> Vec<Event> {
    let names = match broker.admin().partitions(topic) {
        0 => vec![topic.to_owned()],
        count => (0..count).map(|index| format!("{topic}-partition-{index}")).collect(),
    };
    let login = Authentication { name: "token".to_owned(), data: token(SUPERUSER, None).into_bytes() };
    let read = async {
        let client = pulsar::Pulsar::builder(broker.service_url(), TokioExecutor).with_auth(login).build().await?;
        let mut events = Vec::new();
        for (partition, name) in (0..).zip(names) {
            read_partition(&client, &name, partition, &mut events).await?;
        }
        Ok::<_, pulsar::Error>(events)
    };
    let read = block_on(async { tokio::time::timeout(Duration::from_secs(300), read).await });
    read.expect("the topic's last message arrives").expect("the topic is readable")
}

async fn read_partition(
    client: &pulsar::Pulsar<TokioExecutor>,
    name: &str,
    partition: u32,
    events: &mut Vec<Event>,
) -> Result<(), pulsar::Error> {
    let options = ConsumerOptions::default().with_initial_position(InitialPosition::Earliest);
    let builder = client.reader().with_topic(name).with_subscription(harness::unique_name("reader"));
    let mut reader = builder.with_options(options).into_reader::<Vec<u8>>().await?;
    let last = reader.get_last_message_id().await?;
    // An empty topic's last entry is -1.
    let mut is_done = last.entry_id == u64::MAX;
    while !is_done {
        let message = reader.try_next().await?.expect("a reader's stream does not end");
        let id = message.message_id();
        let ends_entry = message.metadata().num_messages_in_batch.is_none_or(|count| id.batch_index() + 1 >= count);
        is_done = ends_entry && (id.ledger_id, id.entry_id) >= (last.ledger_id, last.entry_id);
        events.push(event(partition, message)?);
    }
    Ok(())
}

fn event(partition: u32, message: Message<Vec<u8>>) -> Result<Event, pulsar::Error> {
    assert!(message.has_base64_encoded_key(), "an event's key is flagged as Base64");
    Ok(Event {
        partition,
        entry: (message.message_id().ledger_id, message.message_id().entry_id),
        key: message.key_bytes()?.expect("an event has a key"),
        properties: message.metadata().properties.iter().map(|pair| (pair.key.clone(), pair.value.clone())).collect(),
        payload: message.payload.data,
    })
}

/// The topics' stored schemas and messages as Pulsar's Java client sees them: the lines of tests/java/ReadTopics.java.
pub fn read_with_java(broker: &Pulsar, topics: &[impl AsRef<str>]) -> Vec<Value> {
    let mut reader = java::pulsar_helper("ReadTopics");
    let output =
        process::run(reader.arg(broker.service_url()).args(topics.iter().map(AsRef::as_ref))).succeeds().stdout;
    output.lines().map(|line| serde_json::from_str(line).expect("the reader prints JSON")).collect()
}
