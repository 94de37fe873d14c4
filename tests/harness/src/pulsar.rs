//! A real standalone Pulsar on loopback, and its admin REST interface.

use std::env;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use hmac::{Hmac, Mac};
use serde_json::{Value, json};
use sha2::Sha256;

use crate::java::{Jdk, class_path_with};
use crate::server::Server;
use crate::tls::Authority;
use crate::{Scratch, Tuning, free_port, maven, write_file};

/// The broker versions under test, the default first.
pub const VERSIONS: [&str; 5] = ["4.2.4", "4.0.7", "3.0.7", "2.10.5", "5.0.1"];
pub const VERSION_VARIABLE: &str = "CDC_TEST_PULSAR_VERSION";
/// The role that may do everything, after [`Builder::login`].
pub const SUPERUSER: &str = "admin";

const TOKEN_KEY: &[u8; 32] = b"signs tokens in loopback tests.\n";
pub(crate) const OPENED_PACKAGES: &str = "java.base/java.io java.base/java.lang java.base/java.net java.base/java.nio
    java.base/java.util.zip
    java.base/sun.net java.base/sun.nio.ch java.base/jdk.internal.misc java.base/jdk.internal.platform
    java.management/sun.management jdk.management/com.sun.management.internal";
pub(crate) const STORAGE_DRIVERS: [&str; 2] = [
    "-Dbookkeeper.metadata.bookie.drivers=org.apache.pulsar.metadata.bookkeeper.PulsarMetadataBookieDriver",
    "-Dbookkeeper.metadata.client.drivers=org.apache.pulsar.metadata.bookkeeper.PulsarMetadataClientDriver",
];
pub(crate) const BASE_CONF: &str = "clusterName=standalone
bindAddress=127.0.0.1
advertisedAddress=127.0.0.1
managedLedgerDefaultEnsembleSize=1
managedLedgerDefaultWriteQuorum=1
managedLedgerDefaultAckQuorum=1
allowLoopback=true
listeningInterface=lo
journalSyncData=false
diskUsageThreshold=0.999
diskUsageWarnThreshold=0.999
loadBalancerEnabled=false
loadManagerClassName=org.apache.pulsar.broker.loadbalance.NoopLoadManager
";

/// The version that tests get unless they name one.
pub fn default_version() -> String {
    env::var(VERSION_VARIABLE).unwrap_or_else(|_| VERSIONS[0].to_owned())
}

/// The major version of the JDK that runs this broker.
pub fn java_version(version: &str) -> u32 {
    if version.starts_with("5.") { 25 } else { 17 }
}

/// A JSON web token that a broker with [`Builder::login`] takes for `role`.
pub fn token(role: &str, expiry: Option<SystemTime>) -> String {
    let mut claims = json!({ "sub": role });
    if let Some(expiry) = expiry {
        claims["exp"] = expiry.duration_since(SystemTime::UNIX_EPOCH).expect("it is past 1970").as_secs().into();
    }
    let signed =
        [json!({ "alg": "HS256" }), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mac = Hmac::<Sha256>::new_from_slice(TOKEN_KEY).expect("HMAC takes any key").chain_update(&signed);
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(mac.finalize().into_bytes()))
}

#[derive(Clone, Debug)]
pub struct Builder {
    version: String,
    conf: String,
    tuning: Tuning,
    tls_ports: Option<(u16, u16)>,
    metadata_url: Option<String>,
}

impl Builder {
    pub fn version(mut self, version: &str) -> Self {
        version.clone_into(&mut self.version);
        self
    }

    /// More lines for standalone.conf. The last value of a key counts.
    pub fn conf(mut self, lines: &str) -> Self {
        self.conf += lines;
        self.conf.push('\n');
        self
    }

    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { tuning, ..self }
    }

    pub(crate) fn metadata_url(self, url: &str) -> Self {
        Self { metadata_url: Some(url.to_owned()), ..self }
    }

    /// Opens TLS ports beside the plain ones, with a certificate from `authority`, and trusts that authority's clients.
    pub fn tls(self, authority: &Authority) -> Self {
        let (service, web) = (free_port(), free_port());
        let leaf = authority.issue("broker");
        let [certificate, key, trusted] = [&leaf.certificate, &leaf.key, &authority.pem].map(|path| path.display());
        Self { tls_ports: Some((service, web)), ..self }.conf(&format!(
            "brokerServicePortTls={service}\nwebServicePortTls={web}\ntlsCertificateFilePath={certificate}\n\
             tlsKeyFilePath={key}\ntlsTrustCertsFilePath={trusted}\nbrokerClientTrustCertsFilePath={trusted}"
        ))
    }

    /// Demands a [`token`] or a client certificate, whose common name is the role, and checks permissions.
    pub fn login(self) -> Self {
        let provider = "org.apache.pulsar.broker.authentication.AuthenticationProvider";
        self.conf(&format!(
            "authenticationEnabled=true\nauthorizationEnabled=true\nsuperUserRoles={SUPERUSER}\n\
             authenticationProviders={provider}Token,{provider}Tls\ntokenSecretKey=data:;base64,{}\n\
             brokerClientAuthenticationPlugin=org.apache.pulsar.client.impl.auth.AuthenticationToken\n\
             brokerClientAuthenticationParameters=token:{}",
            BASE64_STANDARD.encode(TOKEN_KEY),
            token(SUPERUSER, None)
        ))
    }

    pub fn start(self) -> Pulsar {
        let Self { version, conf, tuning, tls_ports, metadata_url } = self;
        let folder = Scratch::new();
        let (port, web_port) = (free_port(), free_port());
        let conf_file = folder.join("standalone.conf");
        write_file(&conf_file, format!("{BASE_CONF}brokerServicePort={port}\nwebServicePort={web_port}\n{conf}"));

        let mut class_path = maven::pulsar_broker(&version).class_path();
        if version.starts_with("5.") {
            // Maven gives this broker a jackson-annotations too old for its jackson-databind; the tools get the right one.
            class_path =
                format!("{}:{class_path}", maven::pulsar_tools(&version).jar("jackson-annotations-").display());
        }
        let jdk = Jdk::require(java_version(&version));
        let mut java = jdk.java_opening(OPENED_PACKAGES);
        java.current_dir(folder.path())
            .args(tuning.options())
            .args(["-XX:MaxDirectMemorySize=3g", "-Dio.netty.tryReflectionSetAccessible=true"]);
        java.args(STORAGE_DRIVERS);
        let has_zookeeper = version.starts_with("2.");
        if has_zookeeper {
            java.args(["-cp", &class_path_with(&jdk, "OnLoopback", &class_path), "OnLoopback"]);
        } else {
            java.args(["-cp", &class_path]);
        }
        java.args(["org.apache.pulsar.PulsarStandaloneStarter", "--config"]).arg(conf_file);
        java.args(["--no-functions-worker", "--no-stream-storage", "--bookkeeper-port", &free_port().to_string()]);
        java.args(metadata_url.iter().flat_map(|url| ["--metadata-url", url]));
        if has_zookeeper {
            java.args(["--zookeeper-port", &free_port().to_string()]);
        }
        let server = Mutex::new(Server::start(format!("pulsar-{version}-{port}"), java));
        let [address, web_address] = [port, web_port].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        let pulsar = Pulsar { version, address, web_address, tls_ports, owned: Some((server, folder)) };
        pulsar.wait_until_ready();
        pulsar
    }
}

/// Stops, and removes its data, when dropped.
pub struct Pulsar {
    version: String,
    address: SocketAddr,
    web_address: SocketAddr,
    tls_ports: Option<(u16, u16)>,
    /// `None` when someone else runs it.
    owned: Option<(Mutex<Server>, Scratch)>,
}

impl Pulsar {
    /// The default version, with no TLS and no login.
    pub fn builder() -> Builder {
        Builder {
            version: default_version(),
            conf: String::new(),
            tuning: Tuning::default(),
            tls_ports: None,
            metadata_url: None,
        }
    }

    /// The broker that all tests of this process share, started on first use. Tests must not stop it.
    ///
    /// `CDC_TEST_PULSAR=IP:PORT[,WEB_PORT]` names a running broker to use instead.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Pulsar> = LazyLock::new(|| match env::var("CDC_TEST_PULSAR") {
            Ok(setting) => Pulsar::attach(&setting).expect("CDC_TEST_PULSAR is IP:PORT[,WEB_PORT]"),
            Err(_) => Pulsar::builder().start(),
        });
        &SHARED
    }

    fn attach(setting: &str) -> Option<Self> {
        let (address, web_port) = setting.split_once(',').unwrap_or((setting, "8080"));
        let address: SocketAddr = address.parse().ok()?;
        let web_address = SocketAddr::new(address.ip(), web_port.parse().ok()?);
        Some(Self { version: default_version(), address, web_address, tls_ports: None, owned: None })
    }

    /// The value of `CDC_TEST_PULSAR` that makes other processes use this broker.
    pub fn setting(&self) -> String {
        format!("{},{}", self.address, self.web_address.port())
    }

    pub fn version(&self) -> &str {
        &self.version
    }

    /// The binary protocol's address.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn service_url(&self) -> String {
        format!("pulsar://{}", self.address)
    }

    pub fn admin_url(&self) -> String {
        format!("http://{}", self.web_address)
    }

    pub fn tls_service_url(&self) -> String {
        format!("pulsar+ssl://{}:{}", self.address.ip(), self.tls_ports.expect("the broker has TLS").0)
    }

    pub fn tls_admin_url(&self) -> String {
        format!("https://{}:{}", self.address.ip(), self.tls_ports.expect("the broker has TLS").1)
    }

    /// A client.conf for the plain ports.
    pub fn client_conf(&self) -> String {
        format!("webServiceUrl={}\nbrokerServiceUrl={}\n", self.admin_url(), self.service_url())
    }

    pub fn admin(&self) -> Admin {
        Admin::at(&self.admin_url())
    }

    /// `None` while the broker is killed.
    pub fn pid(&self) -> Option<u32> {
        self.server().pid()
    }

    /// As `kill -9`.
    pub fn kill(&self) {
        self.server().kill();
    }

    /// Kills the broker if it runs, starts it on the same data and ports, and waits until it serves.
    pub fn restart(&self) {
        self.server().restart();
        self.wait_until_ready();
        if self.version.starts_with("2.") {
            // The dead broker owns its topics until its 30 s ZooKeeper session expires, and nothing shows when.
            std::thread::sleep(Duration::from_secs(35));
        }
    }

    fn wait_until_ready(&self) {
        // The default namespace is the last thing that a first start makes.
        let admin = self.admin();
        self.server()
            .wait_until_ready(|| admin.request("GET", "namespaces/public/default/topics", &Value::Null).is_ok());
    }

    fn server(&self) -> MutexGuard<'_, Server> {
        let (server, _) = self.owned.as_ref().expect("only a broker that the harness started can be controlled");
        server.lock().expect("the broker's last start succeeded")
    }
}

/// The REST interface, as the superuser. Paths are relative to `/admin/v2/`, and a `null` body is no body.
pub struct Admin {
    agent: ureq::Agent,
    root: String,
}

impl Admin {
    pub(crate) fn at(url: &str) -> Self {
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(Duration::from_secs(120))).build().into();
        Self { agent, root: format!("{url}/admin/v2") }
    }

    pub fn request(&self, method: &str, path: &str, body: &Value) -> Result<Value, String> {
        let failed = |cause: &dyn std::fmt::Display| format!("{method} {path}: {cause}");
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("{}/{path}", self.root))
            .header("Authorization", format!("Bearer {}", token(SUPERUSER, None)))
            .header("X-Pulsar-Auth-Method-Name", "token")
            .header("Content-Type", "application/json")
            .body(if body.is_null() { String::new() } else { body.to_string() })
            .map_err(|error| failed(&error))?;
        let mut response = self.agent.run(request).map_err(|error| failed(&error))?;
        let text = response.body_mut().read_to_string().map_err(|error| failed(&error))?;
        match response.status() {
            status if !status.is_success() => Err(failed(&format!("{status}: {text}"))),
            _ if text.is_empty() => Ok(Value::Null),
            _ => serde_json::from_str(&text).map_err(|error| failed(&error)),
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.request("GET", path, &Value::Null).expect("the broker answers")
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: &Value) -> Value {
        self.request("PUT", path, body).expect("the broker takes the change")
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Value {
        self.request("POST", path, body).expect("the broker takes the change")
    }

    /// Zero partitions make a plain topic.
    #[track_caller]
    pub fn create_topic(&self, topic: &str, partitions: u32) {
        match partitions {
            0 => self.put(&topic_path(topic), &Value::Null),
            _ => self.put(&format!("{}/partitions", topic_path(topic)), &partitions.into()),
        };
    }

    /// Zero for a plain topic.
    #[track_caller]
    pub fn partitions(&self, topic: &str) -> u32 {
        let metadata = self.get(&format!("{}/partitions", topic_path(topic)));
        metadata["partitions"].as_u64().expect("the answer has a count") as u32
    }

    /// A durable subscription at the topic's end.
    #[track_caller]
    pub fn create_subscription(&self, topic: &str, name: &str) {
        self.put(&format!("{}/subscription/{name}", topic_path(topic)), &Value::Null);
    }

    #[track_caller]
    pub fn unload(&self, topic: &str) {
        self.put(&format!("{}/unload", topic_path(topic)), &Value::Null);
    }

    /// The statistics of a plain topic, or their sums over a partitioned one.
    #[track_caller]
    pub fn stats(&self, topic: &str) -> Value {
        let resource = if self.partitions(topic) == 0 { "stats" } else { "partitioned-stats" };
        self.get(&format!("{}/{resource}", topic_path(topic)))
    }
}

/// The REST path of a topic with a short or a full name.
pub fn topic_path(topic: &str) -> String {
    match topic.split_once("://") {
        Some((domain, rest)) => format!("{domain}/{rest}"),
        None => format!("persistent/public/default/{topic}"),
    }
}
