//! A table of one's own, with the events topic and the subscription that its connector would have made.

use std::collections::BTreeSet;
use std::ops::Range;
use std::process::Command;

use harness::pulsar::topic_path;
use harness::{Cassandra, Pulsar, Scratch};

use super::{Cql, Event, new_namespace, read_events};

/// Make one with `Table::new(..).create()`. Set fields in between for anything unusual.
pub struct Table<'a> {
    pub keyspace: String,
    /// As stored: it is always quoted in statements.
    pub name: String,
    /// What follows the name in `CREATE TABLE`.
    pub definition: String,
    /// What comes before the keyspace in the topic's name.
    pub prefix: String,
    /// Zero makes a plain topic.
    pub partitions: u32,
    pub cassandra: &'a Cassandra,
    pub pulsar: &'a Pulsar,
    pub cql: Cql,
    /// The working folder of [`Table::backfill`].
    pub scratch: Scratch,
}

impl Table<'static> {
    /// On the shared servers.
    pub fn new(definition: &str) -> Self {
        let (cassandra, pulsar) = harness::shared_servers();
        Self::with_session(cassandra, Cql::shared().clone(), pulsar, definition)
    }

    /// A created table on the shared servers, with the keys `0..count`.
    pub fn of_numbers(count: i32) -> Self {
        let table = Self::new(Self::NUMBERS).create();
        table.insert_numbers(0..count);
        table
    }
}

impl<'a> Table<'a> {
    /// The definition that the methods about numbers expect.
    pub const NUMBERS: &'static str = "(id int PRIMARY KEY, note text)";

    pub fn on(cassandra: &'a Cassandra, pulsar: &'a Pulsar, definition: &str) -> Self {
        Self::with_session(cassandra, Cql::of(cassandra), pulsar, definition)
    }

    /// A created table with the keys `0..count`, and the REST path of the namespace that its topic has to itself.
    pub fn in_namespace(pulsar: &'a Pulsar, count: i32) -> (Self, String) {
        let (table, namespace) = (Self::on(Cassandra::shared(), pulsar, Self::NUMBERS), new_namespace(pulsar));
        let table = Self { prefix: format!("persistent://{namespace}/events-"), ..table }.create();
        table.insert_numbers(0..count);
        (table, format!("namespaces/{namespace}"))
    }

    fn with_session(cassandra: &'a Cassandra, cql: Cql, pulsar: &'a Pulsar, definition: &str) -> Self {
        let (keyspace, name, definition) = (harness::unique_name("ks"), "items".to_owned(), definition.to_owned());
        let prefix = "events-".to_owned();
        Self { keyspace, name, definition, prefix, partitions: 0, cassandra, pulsar, cql, scratch: Scratch::new() }
    }

    /// Creates the table, its topic, and the subscription `connector`.
    pub fn create(self) -> Self {
        let table = self.create_without_topic();
        table.pulsar.admin().create_topic(&table.topic(), table.partitions);
        table.pulsar.admin().create_subscription(&table.topic(), "connector");
        table
    }

    /// Every node gets a replica.
    pub fn create_without_topic(self) -> Self {
        let replicas = self.cassandra.addresses().len();
        let replication = format!("{{'class': 'NetworkTopologyStrategy', 'datacenter1': {replicas}}}");
        self.cql
            .execute(&format!(r#"CREATE KEYSPACE IF NOT EXISTS "{}" WITH replication = {replication}"#, self.keyspace));
        self.cql.execute(&format!("CREATE TABLE {} {}", self.cql_name(), self.definition));
        self
    }

    pub fn cql_name(&self) -> String {
        format!(r#""{}"."{}""#, self.keyspace, self.name)
    }

    pub fn topic(&self) -> String {
        format!("{}{}.{}", self.prefix, self.keyspace, self.name)
    }

    pub fn data_topic(&self) -> String {
        format!("data-{}.{}", self.keyspace, self.name)
    }

    /// Creates the data topic. Its subscription has the name that [`Consumers`](super::Consumers) use.
    pub fn with_data_topic(self, partitions: u32) -> Self {
        self.pulsar.admin().create_topic(&self.data_topic(), partitions);
        self.pulsar.admin().create_subscription(&self.data_topic(), "connector");
        self
    }

    pub fn insert_numbers(&self, ids: Range<i32>) {
        self.cql.execute_each(&format!("INSERT INTO {} (id) VALUES (?)", self.cql_name()), ids.map(|id| (id,)));
    }

    /// The flags that name Cassandra and the table. Under pulsar-admin, client.conf names Pulsar.
    pub fn source_flags(&self) -> Vec<String> {
        let host = self.cassandra.address().to_string();
        let prefix = ["--events-topic-prefix", &self.prefix].into_iter().filter(|_| self.prefix != "events-");
        ["--export-host", &host, "--keyspace", &self.keyspace, "--table", &self.name]
            .into_iter()
            .chain(prefix)
            .map(String::from)
            .collect()
    }

    /// [`Table::source_flags`], and the flags that name Pulsar.
    pub fn flags(&self) -> Vec<String> {
        let pulsar = ["--pulsar-url", &self.pulsar.service_url(), "--pulsar-admin-url", &self.pulsar.admin_url()];
        [self.source_flags(), pulsar.map(String::from).into()].concat()
    }

    /// `cassandra-cdc backfill` of this table. Run it with [`harness::process::run`].
    pub fn backfill(&self) -> Command {
        let mut command = self.scratch.tool("cassandra-cdc");
        command.arg("backfill").args(self.flags());
        command
    }

    pub fn events(&self) -> Vec<Event> {
        read_events(self.pulsar, &self.topic())
    }

    /// The keys of the topic's events, repeats included, in ascending order.
    pub fn sent_numbers(&self) -> Vec<i32> {
        let mut numbers: Vec<_> = self.events().iter().map(|event| avro_int(&event.key)).collect();
        numbers.sort_unstable();
        numbers
    }

    /// Asserts that exactly these keys were sent, and returns how many events were repeats.
    #[track_caller]
    pub fn assert_sent(&self, ids: Range<i32>) -> usize {
        let sent = self.sent_numbers();
        let (different, expected) = (BTreeSet::from_iter(sent.iter().copied()), BTreeSet::from_iter(ids));
        let missing: Vec<_> = expected.difference(&different).take(10).collect();
        let foreign: Vec<_> = different.difference(&expected).take(10).collect();
        assert!(
            different == expected,
            "of {} events, the first missing: {missing:?}; foreign: {foreign:?}",
            sent.len()
        );
        sent.len() - different.len()
    }

    /// Asserts that the subscription `connector` has an event for each of these keys still to read.
    #[track_caller]
    pub fn assert_unread(&self, ids: impl Iterator<Item = i32>) {
        let cursor = |partition: u32| {
            let suffix = if self.partitions == 0 { String::new() } else { format!("-partition-{partition}") };
            let stats = self.pulsar.admin().get(&format!("{}{suffix}/internalStats", topic_path(&self.topic())));
            let (ledger, entry) =
                stats["cursors"]["connector"]["markDeletePosition"].as_str().unwrap().split_once(':').unwrap();
            (ledger.parse::<i64>().unwrap(), entry.parse::<i64>().unwrap())
        };
        let cursors: Vec<_> = (0..self.partitions.max(1)).map(cursor).collect();
        let is_unread =
            |event: &Event| (event.entry.0 as i64, event.entry.1 as i64) > cursors[event.partition as usize];
        let unread: BTreeSet<i32> =
            self.events().into_iter().filter(is_unread).map(|event| avro_int(&event.key)).collect();
        let missing: Vec<i32> = ids.filter(|id| !unread.contains(id)).collect();
        assert!(missing.is_empty(), "the subscription will never get {} keys, such as {}", missing.len(), missing[0]);
    }
}

pub fn avro_int(bytes: &[u8]) -> i32 {
    assert_eq!(bytes.iter().position(|byte| byte & 0x80 == 0), Some(bytes.len() - 1), "{bytes:?} is not one int");
    let zigzag = bytes.iter().rev().fold(0, |value, byte| value << 7 | u32::from(byte & 0x7f));
    (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed()
}
