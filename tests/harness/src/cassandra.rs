//! A real Cassandra cluster on loopback addresses.

use std::env;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::Duration;

use crate::java::{Jdk, QUICK_START};
use crate::server::Server;
use crate::tls::{Authority, STORE_PASSWORD};
use crate::{Scratch, Tuning, free_port, maven, process, wait_until, write_file};

/// The versions under test, the default first.
pub const VERSIONS: [&str; 4] = ["5.0.9", "4.1.10", "4.0.19", "3.11.19"];
pub const VERSION_VARIABLE: &str = "CDC_TEST_CASSANDRA_VERSION";
/// The name and the password of the superuser, after [`Builder::login`].
pub const SUPERUSER: &str = "cassandra";

/// What Cassandra and its tools reach by reflection.
pub const OPENED_PACKAGES: &str = "java.base/jdk.internal.misc java.base/jdk.internal.ref java.base/jdk.internal.loader
    java.base/jdk.internal.reflect java.base/jdk.internal.math java.base/jdk.internal.module
    java.base/jdk.internal.util.jar java.base/sun.nio.ch java.base/java.io java.base/java.nio java.base/java.net
    java.base/java.lang java.base/java.lang.module java.base/java.lang.reflect java.base/java.util
    java.base/java.util.concurrent java.base/java.util.concurrent.atomic
    java.management.rmi/com.sun.jmx.remote.internal.rmi java.rmi/sun.rmi.registry java.rmi/sun.rmi.server
    java.sql/java.sql jdk.management/com.sun.management.internal";

/// The version that tests get unless they name one.
pub fn default_version() -> String {
    env::var(VERSION_VARIABLE).unwrap_or_else(|_| VERSIONS[0].to_owned())
}

/// The major version of the JDK that runs this Cassandra.
pub fn java_version(version: &str) -> u32 {
    match version.split('.').next() {
        Some("3") => 8,
        Some("4") => 11,
        _ => 17,
    }
}

#[derive(Clone, Debug)]
pub struct Builder {
    version: String,
    nodes: u8,
    partitioner: String,
    yaml: String,
    jvm_options: Vec<String>,
    tuning: Tuning,
    login: bool,
    ports_differ: bool,
}

impl Builder {
    pub fn version(mut self, version: &str) -> Self {
        version.clone_into(&mut self.version);
        self
    }

    /// Node `i`, counted from 0, listens on 127.0.0.`i + 1`. All use the same ports.
    pub fn nodes(self, nodes: u8) -> Self {
        Self { nodes, ..self }
    }

    /// Gives each node a CQL port of its own. Before 4.0 a cluster cannot have that, and this does nothing.
    pub fn ports_differ(self) -> Self {
        Self { ports_differ: !self.version.starts_with("3."), ..self }
    }

    /// A simple class name, such as `RandomPartitioner`.
    pub fn partitioner(mut self, partitioner: &str) -> Self {
        partitioner.clone_into(&mut self.partitioner);
        self
    }

    /// More lines for cassandra.yaml.
    pub fn yaml(mut self, lines: &str) -> Self {
        self.yaml += lines;
        self.yaml.push('\n');
        self
    }

    pub fn jvm_option(mut self, option: &str) -> Self {
        self.jvm_options.push(option.to_owned());
        self
    }

    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { tuning, ..self }
    }

    /// Demands a password, and checks permissions.
    pub fn login(self) -> Self {
        Self { login: true, ..self }.yaml("authenticator: PasswordAuthenticator\nauthorizer: CassandraAuthorizer")
    }

    /// Offers TLS on the CQL port, with a certificate from `authority`. Plain connections stay possible, for set-up.
    pub fn tls(self, authority: &Authority, require_client_certificate: bool) -> Self {
        self.tls_with(authority, &format!("require_client_auth: {require_client_certificate}"))
    }

    /// Like [`Builder::tls`], with `options` as more entries of `client_encryption_options`.
    pub fn tls_with(self, authority: &Authority, options: &str) -> Self {
        self.yaml(&format!(
            "client_encryption_options: {{enabled: true, optional: true, \
             {options}, keystore: {:?}, keystore_password: {STORE_PASSWORD}, \
             truststore: {:?}, truststore_password: {STORE_PASSWORD}}}",
            authority.issue("cassandra").jks,
            authority.jks
        ))
    }

    pub fn start(self) -> Cassandra {
        let mut cluster = self.cluster((Ipv4Addr::LOCALHOST, free_port()).into(), free_port());
        for index in 0..self.nodes {
            let jmx_port = free_port();
            let port = if self.ports_differ && index > 0 { free_port() } else { cluster.contact.port() };
            let address = SocketAddr::from(([127, 0, 0, index + 1], port));
            let name = format!("cassandra-{}-{}-{}", self.version, address.ip(), address.port());
            let server = Server::start(name, self.daemon(&cluster, address, jmx_port));
            cluster.nodes.push(Node { address: address.into(), jmx_port, server: Some(Mutex::new(server)) });
            // The others need their seed.
            if index == 0 {
                cluster.wait_for_node(0);
            }
        }
        (1..cluster.nodes.len()).for_each(|index| cluster.wait_for_node(index));
        if self.login {
            cluster.wait_for_superuser();
        }
        if self.nodes > 1 {
            (0..cluster.nodes.len()).for_each(|index| cluster.wait_until_all_are_up_for(index));
        }
        cluster
    }

    /// A cluster with no nodes yet, and the files that its tools need.
    fn cluster(&self, contact: SocketAddr, storage_port: u16) -> Cassandra {
        let folder = Scratch::new();
        write_file(&folder.join("cassandra.yaml"), self.common_yaml(storage_port));
        write_file(&folder.join("logback.xml"), logback("ERROR"));
        Cassandra { version: self.version.clone(), contact, storage_port, nodes: Vec::new(), folder }
    }

    fn common_yaml(&self, storage_port: u16) -> String {
        format!(
            "partitioner: org.apache.cassandra.dht.{}\ncommitlog_sync: periodic\ncommitlog_sync_period_in_ms: 10000\n\
             storage_port: {storage_port}\nendpoint_snitch: SimpleSnitch\n",
            self.partitioner
        )
    }

    fn daemon(&self, cluster: &Cassandra, address: SocketAddr, jmx_port: u16) -> Command {
        let (ip, port) = (address.ip(), address.port());
        let folder = cluster.folder.join(ip.to_string());
        let thrift = if self.version.starts_with("3.") { "start_rpc: false" } else { "" };
        let yaml = format!(
            "{}cluster_name: harness\nnum_tokens: 16\nauto_bootstrap: false\nauto_snapshot: false\ncdc_enabled: true\n\
             write_request_timeout_in_ms: 60000\n\
             seed_provider: [{{class_name: org.apache.cassandra.locator.SimpleSeedProvider, \
             parameters: [{{seeds: 127.0.0.1}}]}}]\nlisten_address: {ip}\nrpc_address: {ip}\n\
             native_transport_port: {port}\nstart_native_transport: true\n{thrift}\n{}",
            self.common_yaml(cluster.storage_port),
            self.yaml
        );
        write_file(&folder.join("cassandra.yaml"), yaml);
        write_file(&folder.join("logback.xml"), logback("INFO"));
        let jars = maven::cassandra(&self.version);
        let mut java = java_in(&folder, &self.version);
        java.current_dir(&folder).args(self.tuning.options()).args(&self.jvm_options);
        java.arg(format!("-javaagent:{}", jars.jar("jamm-").display()));
        java.arg(format!("-Dcassandra.jmx.local.port={jmx_port}"));
        java.args([
            "-Djdk.attach.allowAttachSelf=true",
            "-Dcassandra-foreground=yes",
            "-Dcassandra.skip_wait_for_gossip_to_settle=0",
            "-Dcassandra.superuser_setup_delay_ms=0",
            "-Dcassandra.auth_bcrypt_gensalt_log2_rounds=4",
        ]);
        java.arg(format!("-Dcassandra.ring_delay_ms={}", if self.nodes == 1 { 100 } else { 10_000 }));
        java.args(["-cp", &jars.class_path(), "org.apache.cassandra.service.CassandraDaemon"]);
        java
    }
}

/// `java`, set up to take Cassandra's configuration from `folder`.
fn java_in(folder: &Path, version: &str) -> Command {
    let mut java = Jdk::require(java_version(version)).java_opening(OPENED_PACKAGES);
    let folder = folder.display();
    java.arg(format!("-Dcassandra.config=file://{folder}/cassandra.yaml"));
    java.arg(format!("-Dcassandra.storagedir={folder}"));
    java.arg(format!("-Dlogback.configurationFile={folder}/logback.xml"));
    java
}

fn logback(level: &str) -> String {
    format!(
        r#"<configuration><appender name="err" class="ch.qos.logback.core.ConsoleAppender"><target>System.err</target>
        <encoder><pattern>%date %level %msg%n</pattern></encoder></appender>
        <root level="{level}"><appender-ref ref="err"/></root></configuration>"#
    )
}

struct Node {
    address: Mutex<SocketAddr>,
    jmx_port: u16,
    /// `None` when someone else runs it.
    server: Option<Mutex<Server>>,
}

/// Stops, and removes its data, when dropped.
pub struct Cassandra {
    version: String,
    contact: SocketAddr,
    storage_port: u16,
    nodes: Vec<Node>,
    folder: Scratch,
}

impl Cassandra {
    /// One node of the default version, with Murmur3Partitioner and no login.
    pub fn builder() -> Builder {
        Builder {
            version: default_version(),
            nodes: 1,
            partitioner: "Murmur3Partitioner".to_owned(),
            yaml: String::new(),
            jvm_options: Vec::new(),
            tuning: Tuning::default(),
            login: false,
            ports_differ: false,
        }
    }

    /// The node that all tests of this process share, started on first use. Tests must not stop it.
    ///
    /// `CDC_TEST_CASSANDRA=IP:PORT[,STORAGE_PORT,JMX_PORT]` names a running node to use instead.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Cassandra> = LazyLock::new(|| match env::var("CDC_TEST_CASSANDRA") {
            Ok(setting) => Cassandra::attach(&setting).expect("CDC_TEST_CASSANDRA is IP:PORT[,STORAGE_PORT,JMX_PORT]"),
            // It never restarts, so schema changes need not wait for the disk.
            Err(_) => Cassandra::builder()
                .jvm_option("-Dcassandra.unsafesystem=true")
                .jvm_option("-Dcassandra.test.flush_local_schema_changes=false")
                .start(),
        });
        &SHARED
    }

    fn attach(setting: &str) -> Option<Self> {
        let mut parts = setting.split(',');
        let address = parts.next()?.parse().ok()?;
        let mut cluster = Self::builder().cluster(address, parts.next().unwrap_or("7000").parse().ok()?);
        cluster.nodes.push(Node {
            address: Mutex::new(address),
            jmx_port: parts.next().unwrap_or("7199").parse().ok()?,
            server: None,
        });
        Some(cluster)
    }

    /// The value of `CDC_TEST_CASSANDRA` that makes other processes use this node.
    pub fn setting(&self) -> String {
        format!("{},{},{}", self.contact, self.storage_port, self.nodes[0].jmx_port)
    }

    pub fn version(&self) -> &str {
        &self.version
    }

    /// The first node's CQL address.
    pub fn address(&self) -> SocketAddr {
        self.contact
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.nodes.iter().map(|node| *node.address.lock().expect("an address is only copied")).collect()
    }

    /// A node's storage folder, which holds `data/<keyspace>/<table>-<id>/`.
    pub fn storage_folder(&self, node: usize) -> std::path::PathBuf {
        self.folder.join(format!("127.0.0.{}", node + 1))
    }

    /// `None` while the node is killed.
    pub fn pid(&self, node: usize) -> Option<u32> {
        self.server(node).pid()
    }

    /// As `kill -9`.
    pub fn kill(&self, node: usize) {
        self.server(node).kill();
    }

    /// Kills the node if it runs, starts it on the same data and ports, and waits until it takes connections.
    pub fn restart(&self, node: usize) {
        self.server(node).restart();
        self.wait_for_node(node);
    }

    /// Like [`Cassandra::restart`], but on another IP address, as happens to a pod. The first node is the seed, and stays.
    pub fn restart_at(&self, node: usize, ip: Ipv4Addr) {
        assert!(node > 0, "the seed cannot move");
        let (old, path) = (self.addresses()[node].ip(), self.storage_folder(node).join("cassandra.yaml"));
        let yaml = std::fs::read_to_string(&path).expect("the node has a cassandra.yaml");
        write_file(&path, yaml.replace(&format!("_address: {old}\n"), &format!("_address: {ip}\n")));
        self.nodes[node].address.lock().expect("an address is only copied").set_ip(ip.into());
        self.restart(node);
    }

    /// Waits until [`SUPERUSER`] can log in. [`Builder::login`] does this itself.
    pub fn wait_for_superuser(&self) {
        wait_until("the superuser", Duration::from_secs(120), || {
            (0..self.nodes.len()).any(|node| self.server(node).log().contains("Created default superuser"))
        });
    }

    /// Waits until `node` sees every node as up.
    pub fn wait_until_all_are_up_for(&self, node: usize) {
        wait_until("all Cassandra nodes to see each other", Duration::from_secs(180), || {
            let status = process::run(self.nodetool(node).arg("status")).stdout;
            status.lines().filter(|line| line.starts_with("UN ")).count() == self.nodes.len()
        });
    }

    pub fn nodetool(&self, node: usize) -> Command {
        let mut tool = self.tool("NodeTool", "");
        tool.args(["-h", "127.0.0.1", "-p", &self.nodes[node].jmx_port.to_string()]);
        tool
    }

    /// Takes a folder whose path ends in `<keyspace>/<table>`.
    pub fn sstableloader(&self) -> Command {
        // Before 5.0, the CQL driver is not a run-time dependency: borrow the one from 5.0.
        let driver = maven::cassandra(VERSIONS[0]).jar("cassandra-driver-core-");
        let mut tool = self.tool("BulkLoader", &format!(":{}", driver.display()));
        tool.args(["-d", &self.contact.ip().to_string(), "-p", &self.contact.port().to_string()]);
        tool.args(["-sp", &self.storage_port.to_string()]);
        tool
    }

    fn tool(&self, class: &str, more_class_path: &str) -> Command {
        let mut java = java_in(self.folder.path(), &self.version);
        java.args(QUICK_START).args(["-Xmx512m", "-cp"]);
        java.arg(maven::cassandra(&self.version).class_path() + more_class_path);
        java.arg(format!("org.apache.cassandra.tools.{class}"));
        java
    }

    fn wait_for_node(&self, node: usize) {
        self.server(node).wait_until_ready(|| TcpStream::connect(self.addresses()[node]).is_ok());
    }

    fn server(&self, node: usize) -> MutexGuard<'_, Server> {
        let server = self.nodes[node].server.as_ref().expect("only a node that the harness started can be controlled");
        server.lock().expect("the node's last start succeeded")
    }
}
