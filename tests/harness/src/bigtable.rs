//! Google's Bigtable emulator, and the other programs that read its backups.

use std::env::{self, consts};
use std::fs::{self, Permissions};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use crate::java::{self, Jdk};
use crate::maven::{self, Jars, Request};
use crate::server::Server;
use crate::{cached, free_port, process};

const EMULATOR_VERSION: &str = "0.220.0";
const PYTHON_CLIENT_VERSION: &str = "2.52.0";
const INSTALL_LIMIT: Duration = Duration::from_secs(15 * 60);

pub struct Emulator {
    /// The value for `BIGTABLE_EMULATOR_HOST`.
    pub host: String,
    _server: Server,
}

impl Emulator {
    pub fn start() -> Emulator {
        let port = free_port().to_string();
        let mut command = Command::new(emulator_program());
        command.args(["-host", "127.0.0.1", "-port", &port]);
        let (host, mut server) = (format!("127.0.0.1:{port}"), Server::start(format!("bigtable-{port}"), command));
        server.wait_until_ready(|| TcpStream::connect(&host).is_ok());
        Emulator { host, _server: server }
    }
}

/// Google's own build, out of the jar that has one for each platform.
fn emulator_program() -> PathBuf {
    if let Some(program) = env::var_os("CDC_TEST_BIGTABLE_EMULATOR") {
        return program.into();
    }
    let system = if consts::OS == "macos" { "darwin" } else { consts::OS };
    let processor = if consts::ARCH == "aarch64" { "arm" } else { consts::ARCH };
    let entry = format!("gcloud/bigtable-{system}-{processor}/platform/bigtable-emulator/cbtemulator");
    let folder = cached(&format!("bigtable-emulator-{EMULATOR_VERSION}"), |folder| {
        let jars = maven::resolve(Request {
            name: "bigtable-emulator",
            version: EMULATOR_VERSION,
            artifacts: &["com.google.cloud:google-cloud-bigtable-emulator-core"],
            exclusions: &["*:*"],
            bom: None,
        });
        let mut jar = Jdk::require(17).command("jar");
        jar.current_dir(folder).arg("xf").arg(jars.jar("google-cloud-bigtable-emulator-core-")).arg(&entry);
        process::run(&mut jar).succeeds();
        fs::set_permissions(folder.join(&entry), Permissions::from_mode(0o755))
            .unwrap_or_else(|error| panic!("cannot unpack {entry}: {error}; set CDC_TEST_BIGTABLE_EMULATOR"));
    });
    folder.join(entry)
}

/// Hadoop's SequenceFile, and HBase's serialization of rows.
pub fn hbase() -> Jars {
    maven::resolve(Request {
        name: "hbase",
        version: "2.6.4",
        artifacts: &["org.apache.hbase:hbase-mapreduce"],
        exclusions: &["org.apache.hadoop:hadoop-mapreduce-client-core"],
        bom: None,
    })
}

/// Python, with Google's Bigtable client.
pub fn python() -> Command {
    crate::python::with("google-cloud-bigtable", PYTHON_CLIENT_VERSION)
}

/// `import` or `export` of the release of Google's jar that Egnyte's scripts drive, run locally on the emulator.
pub fn google_job(verb: &str, emulator: &Emulator) -> Command {
    let shaded = cached("jars/bigtable-beam-import-1.14.0", |folder| {
        let mut mvn = maven::mvn();
        mvn.current_dir(folder).arg("org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy");
        mvn.args([
            "-Dartifact=com.google.cloud.bigtable:bigtable-beam-import:1.14.0:jar:shaded",
            "-DoutputDirectory=.",
        ]);
        process::spawn(&mut mvn).wait_within(INSTALL_LIMIT).succeeds();
    });
    let artifacts = &["org.apache.beam:beam-runners-direct-java"];
    let runner = maven::resolve(Request { name: "beam-direct", version: "2.19.0", artifacts, ..Request::default() });
    let mut java = Jdk::require(8).command("java");
    java.args(java::QUICK_START).env("BIGTABLE_EMULATOR_HOST", &emulator.host).env("NO_GCE_CHECK", "true");
    // Whatever else the jar may ask the network for goes to a closed loopback port.
    let closed = free_port();
    java.args(
        ["http", "https"]
            .into_iter()
            .flat_map(|scheme| [format!("-D{scheme}.proxyHost=127.0.0.1"), format!("-D{scheme}.proxyPort={closed}")]),
    );
    java.arg("-cp").arg(format!("{}/*:{}", shaded.display(), runner.class_path()));
    java.args(["com.google.cloud.bigtable.beam.sequencefiles.Main", verb, "--runner=DirectRunner"]);
    java.arg("--credentialFactoryClass=org.apache.beam.sdk.extensions.gcp.auth.NoopCredentialFactory");
    java
}
