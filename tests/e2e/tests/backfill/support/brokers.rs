//! Brokers with other settings than the shared one's. Each is started once, for all the tests that need it.

use std::sync::LazyLock;

use harness::Pulsar;
use serde_json::json;

/// Hashes Key_Shared by auto-split, and enforces backlog quotas within a second.
pub fn strict_broker() -> &'static Pulsar {
    static BROKER: LazyLock<Pulsar> = LazyLock::new(|| {
        let conf = "subscriptionKeySharedUseConsistentHashing=false\nbacklogQuotaCheckIntervalInSeconds=1\n\
                    preciseTimeBasedBacklogQuotaCheck=true";
        Pulsar::builder().conf(conf).start()
    });
    &BROKER
}

pub fn major_version(pulsar: &Pulsar) -> u32 {
    pulsar.version().split('.').next().unwrap().parse().unwrap()
}

/// A namespace for a test that sets policies, as `tenant/name`.
pub fn new_namespace(pulsar: &Pulsar) -> String {
    let namespace = format!("public/{}", harness::unique_name("ns"));
    pulsar.admin().put(&format!("namespaces/{namespace}"), &json!({"replication_clusters": ["standalone"]}));
    namespace
}
