//! Pulsar's own proxy, before a broker without TLS or login.

use crate::java::Jdk;
use crate::maven::{self, Request};
use crate::pulsar::OPENED_PACKAGES;
use crate::server::Server;
use crate::{Pulsar, Scratch, Tuning, free_port};

/// Maven Central's proxy of this version runs on the jars of that broker.
const VERSION: &str = "4.0.8";
const BROKER_VERSION: &str = "4.0.7";

/// Stops when dropped.
pub struct PulsarProxy {
    pub service_url: String,
    pub admin_url: String,
    _running: (Server, Scratch),
}

impl PulsarProxy {
    pub fn before(broker: &Pulsar) -> Self {
        Self::with_web_service(broker, &broker.admin_url())
    }

    /// The proxy passes REST requests on to `web_url`.
    pub fn with_web_service(broker: &Pulsar, web_url: &str) -> Self {
        let (folder, port, web_port) = (Scratch::new(), free_port(), free_port());
        let conf = format!(
            "bindAddress=127.0.0.1\nadvertisedAddress=127.0.0.1\nservicePort={port}\nwebServicePort={web_port}\n\
             clusterName=standalone\nbrokerServiceURL={}\nbrokerWebServiceURL={web_url}\nbrokerProxyAllowedTargetPorts=*\n",
            broker.service_url(),
        );
        let jars = maven::resolve(Request {
            name: "pulsar-proxy",
            version: VERSION,
            artifacts: &["org.apache.pulsar:pulsar-proxy"],
            exclusions: &[
                "org.apache.pulsar:jetcd-core-shaded",
                "org.apache.pulsar:pulsar-opentelemetry",
                "io.etcd:*",
                "org.apache.distributedlog:*",
            ],
            bom: Some("org.apache.pulsar:pulsar"),
        });
        let class_path = format!("{}:{}", jars.class_path(), maven::pulsar_broker(BROKER_VERSION).class_path());
        let mut java = Jdk::require(17).java_opening(OPENED_PACKAGES);
        java.current_dir(folder.path()).args(Tuning::QuickStart.options()).args(["-cp", &class_path]);
        java.args(["org.apache.pulsar.proxy.server.ProxyServiceStarter", "-c"]).arg(folder.write("proxy.conf", conf));

        let mut server = Server::start(format!("pulsar-proxy-{port}"), java);
        let (service_url, admin_url) = (format!("pulsar://127.0.0.1:{port}"), format!("http://127.0.0.1:{web_port}"));
        let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        server.wait_until_ready(|| agent.get(format!("{admin_url}/admin/v2/clusters")).call().is_ok());
        Self { service_url, admin_url, _running: (server, folder) }
    }
}
