//! A Pulsar cluster of two brokers, which redirect lookups and hand topics to each other.

use std::net::{Ipv4Addr, TcpStream};

use serde_json::Value;

use crate::java::Jdk;
use crate::pulsar::{Admin, BASE_CONF, OPENED_PACKAGES, STORAGE_DRIVERS, VERSIONS};
use crate::server::Server;
use crate::{Pulsar, Scratch, Tuning, free_port, maven};

const BALANCED: &str = "loadManagerClassName=org.apache.pulsar.broker.loadbalance.impl.ModularLoadManagerImpl\n\
                        loadBalancerEnabled=true\nloadBalancerSheddingEnabled=false\nloadBalancerOverrideBrokerNicSpeedGbps=1\n\
                        systemTopicEnabled=false\ntopicLevelPoliciesEnabled=false\n";

/// Stops when dropped.
pub struct PulsarPair {
    /// The leader, which also runs the bookie.
    pub first: Pulsar,
    pub second_service_url: String,
    pub second_admin_url: String,
    _running: (Server, Server, Scratch),
}

impl PulsarPair {
    pub fn start() -> Self {
        let (folder, [metadata_port, port, web_port]) = (Scratch::new(), [(); 3].map(|()| free_port()));
        let java = |main: &str| {
            let mut java = Jdk::require(17).java_opening(OPENED_PACKAGES);
            java.current_dir(folder.path()).args(Tuning::QuickStart.options()).args(STORAGE_DRIVERS);
            java.args(["-cp", &maven::pulsar_broker(VERSIONS[0]).class_path(), main]);
            java
        };
        let mut zookeeper = java("org.apache.zookeeper.server.ZooKeeperServerMain");
        let conf = format!(
            "dataDir=./zk\nclientPortAddress=127.0.0.1\nclientPort={metadata_port}\nadmin.enableServer=false\nforceSync=no\n"
        );
        zookeeper.arg(folder.write("zoo.cfg", conf));
        let mut zookeeper = Server::start(format!("zookeeper-{metadata_port}"), zookeeper);
        zookeeper.wait_until_ready(|| TcpStream::connect((Ipv4Addr::LOCALHOST, metadata_port)).is_ok());

        let metadata = format!("zk:127.0.0.1:{metadata_port}");
        let first = Pulsar::builder().version(VERSIONS[0]).conf(BALANCED).metadata_url(&metadata).start();
        let conf = format!(
            "{BASE_CONF}{BALANCED}brokerServicePort={port}\nwebServicePort={web_port}\nmetadataStoreUrl={metadata}\n\
             configurationMetadataStoreUrl={metadata}\n"
        );
        let mut second = java("org.apache.pulsar.PulsarBrokerStarter");
        second.arg("-c").arg(folder.write("broker.conf", conf));
        let mut second = Server::start(format!("pulsar-second-{port}"), second);
        let is_listed = |brokers: Value| brokers.as_array().is_some_and(|brokers| brokers.len() == 2);
        second.wait_until_ready(|| first.admin().request("GET", "brokers", &Value::Null).is_ok_and(is_listed));
        Self {
            first,
            second_service_url: format!("pulsar://127.0.0.1:{port}"),
            second_admin_url: format!("http://127.0.0.1:{web_port}"),
            _running: (second, zookeeper, folder),
        }
    }

    /// Leaves the default namespace's topics without an owner.
    pub fn unload_all(&self) {
        self.unload("");
    }

    /// Hands the default namespace's topics to the broker with this admin URL.
    pub fn move_topics_to(&self, admin_url: &str) {
        self.unload(&format!("?destinationBroker={}", admin_url.trim_start_matches("http://")));
    }

    fn unload(&self, query: &str) {
        let bundles = self.first.admin().get("namespaces/public/default/bundles");
        let ends: Vec<&str> =
            bundles["boundaries"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        for ends in ends.windows(2) {
            // The leader notes the destination, and redirects to the owner if that is the other broker.
            let path = format!("namespaces/public/default/{}_{}/unload", ends[0], ends[1]);
            if self.first.admin().request("PUT", &format!("{path}{query}"), &Value::Null).is_err() {
                Admin::at(&self.second_admin_url).put(&path, &Value::Null);
            }
        }
    }
}
