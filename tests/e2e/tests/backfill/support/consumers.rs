//! Consumers in Pulsar's Java client, standing where connector instances would.

use std::collections::BTreeSet;
use std::time::Duration;

use harness::process::{Running, spawn};
use harness::{Pulsar, java, maven, wait_for};

use super::table::avro_int;

#[derive(Clone, Debug)]
pub struct Delivery {
    pub consumer: u32,
    pub partition: u32,
    /// In hex.
    pub key: String,
    /// Both in milliseconds since 1970.
    pub published: u64,
    pub consumed: u64,
}

pub struct Consumers(Running);

impl Consumers {
    /// `rate` is each consumer's events a second, and one more consumer joins after `join_after` events. Zero means never.
    pub fn start(pulsar: &Pulsar, topic: &str, kind: &str, count: u32, rate: u32, join_after: u32) -> Self {
        let mut java = java::helper("Consume", &maven::pulsar_broker(harness::pulsar::VERSIONS[0]).class_path());
        java.env("PULSAR_TOKEN", harness::pulsar::token(harness::pulsar::SUPERUSER, None));
        let mut running = spawn(
            java.args([&pulsar.service_url(), topic, kind]).args([count, rate, join_after].map(|n| n.to_string())),
        );
        running.wait_for_output("ready");
        Self(running)
    }

    pub fn count(&self) -> usize {
        self.deliveries().len()
    }

    /// All deliveries, once there are at least `count`.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Delivery> {
        let enough = || Some(self.deliveries()).filter(|deliveries| deliveries.len() >= count);
        wait_for(&format!("{count} deliveries"), Duration::from_secs(180), enough)
    }

    /// Stops the consumers, and returns the keys that they got from a table of numbers.
    pub fn stop(mut self) -> BTreeSet<i32> {
        self.0.signal("STOP");
        self.deliveries().iter().map(|delivery| avro_int(&hex::decode(&delivery.key).unwrap())).collect()
    }

    /// The first consumer may get a backlog before the last has connected, so deliveries also come before "ready".
    fn deliveries(&self) -> Vec<Delivery> {
        let delivery = |line: &str| {
            let [consumer, partition, key, published, consumed] =
                line.strip_suffix('\n')?.split(' ').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            Some(Delivery {
                consumer: consumer.parse().ok()?,
                partition: partition.parse().ok()?,
                key: key.to_owned(),
                published: published.parse().ok()?,
                consumed: consumed.parse().ok()?,
            })
        };
        self.0.stdout().split_inclusive('\n').filter_map(delivery).collect()
    }
}

pub fn different_keys(deliveries: &[Delivery]) -> usize {
    deliveries.iter().map(|one| &one.key).collect::<BTreeSet<_>>().len()
}
