//! Servers that outlive one test run, for quick iteration.

use harness::{Cassandra, Pulsar};

use crate::prerequisites::{self, JDK, MAVEN};

pub fn run() -> anyhow::Result<()> {
    prerequisites::check(&[JDK, MAVEN])?;
    let (cassandra, pulsar) = start();
    println!("export CDC_TEST_CASSANDRA={} CDC_TEST_PULSAR={}", cassandra.setting(), pulsar.setting());
    loop {
        std::thread::park();
    }
}

/// The shared servers, started side by side.
pub fn start() -> (&'static Cassandra, &'static Pulsar) {
    std::thread::scope(|scope| {
        scope.spawn(Pulsar::shared);
        Cassandra::shared();
    });
    (Cassandra::shared(), Pulsar::shared())
}
