//! Servers that outlive one test run, for quick iteration.

use crate::prerequisites::{self, JDK, MAVEN};

pub fn run() -> anyhow::Result<()> {
    prerequisites::check(&[JDK, MAVEN])?;
    let (cassandra, pulsar) = harness::shared_servers();
    println!("export CDC_TEST_CASSANDRA={} CDC_TEST_PULSAR={}", cassandra.setting(), pulsar.setting());
    loop {
        std::thread::park();
    }
}
