//! Resolves servers and tools from Maven Central into the cache.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::java::Jdk;
use crate::{cached, process, write_file};

/// Some POMs name repositories of their own; everything needed here is in Central.
const CENTRAL_ONLY: &str = "<settings><mirrors><mirror><id>central-only</id><mirrorOf>*,!central</mirrorOf>\
    <url>file:///nowhere</url><blocked>true</blocked></mirror></mirrors></settings>";

/// Artifacts of one version, each as `group:artifact`, with their run-time dependencies.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    /// Names the folder in the cache, together with the version.
    pub name: &'a str,
    pub version: &'a str,
    pub artifacts: &'a [&'a str],
    pub exclusions: &'a [&'a str],
    /// A POM that settles the versions of transitive dependencies.
    pub bom: Option<&'a str>,
}

/// A folder of jars.
#[derive(Clone, Debug)]
pub struct Jars(PathBuf);

impl Jars {
    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn class_path(&self) -> String {
        format!("{}/*", self.0.display())
    }

    /// The jar whose name starts with `prefix`.
    pub fn jar(&self, prefix: &str) -> PathBuf {
        let mut entries = fs::read_dir(&self.0).expect("the jars were resolved").flatten();
        let found = entries.find(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
        found.unwrap_or_else(|| panic!("{} has no {prefix}*.jar", self.0.display())).path()
    }
}

/// Maven in batch mode, on JDK 17.
pub fn mvn() -> Command {
    let mut mvn = Command::new("mvn");
    mvn.args(["--batch-mode", "--quiet"]).env("JAVA_HOME", Jdk::require(17).home);
    mvn
}

pub fn resolve(request: Request<'_>) -> Jars {
    let folder = cached(&format!("jars/{}-{}", request.name, request.version), |folder| {
        eprintln!("resolving {} {} from Maven Central", request.name, request.version);
        write_file(&folder.join("pom.xml"), pom(request));
        write_file(&folder.join("settings.xml"), CENTRAL_ONLY);
        let mut mvn = mvn();
        mvn.current_dir(folder).args(["--global-settings", "settings.xml"]);
        mvn.arg("org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies");
        mvn.args(["-DoutputDirectory=lib", "-DincludeScope=runtime"]);
        process::spawn(&mut mvn).wait_within(Duration::from_secs(30 * 60)).succeeds();
    });
    Jars(folder.join("lib"))
}

fn pom(request: Request<'_>) -> String {
    let coordinates = |name: &str| {
        let (group, artifact) = name.split_once(':').expect("coordinates are group:artifact");
        format!("<groupId>{group}</groupId><artifactId>{artifact}</artifactId>")
    };
    let version = format!("<version>{}</version>", request.version);
    let mut pom = format!("<project><modelVersion>4.0.0</modelVersion>{}{version}", coordinates("harness:jars"));
    if let Some(bom) = request.bom.map(coordinates) {
        let import = format!("<dependency>{bom}{version}<type>pom</type><scope>import</scope></dependency>");
        let _ = write!(pom, "<dependencyManagement><dependencies>{import}</dependencies></dependencyManagement>");
    }
    let exclusions: String = request
        .exclusions
        .iter()
        .flat_map(|name| ["<exclusion>".into(), coordinates(name), "</exclusion>".into()])
        .collect();
    pom += "<dependencies>";
    for artifact in request.artifacts.iter().copied().map(coordinates) {
        let _ = write!(pom, "<dependency>{artifact}{version}<exclusions>{exclusions}</exclusions></dependency>");
    }
    pom + "</dependencies></project>"
}

pub fn cassandra(version: &str) -> Jars {
    // 3.x loads its Thrift classes even with Thrift off, and cassandra-all does not pull them in.
    let artifacts = ["org.apache.cassandra:cassandra-all", "org.apache.cassandra:cassandra-thrift"];
    let artifacts = if version.starts_with("3.") { &artifacts[..] } else { &artifacts[..1] };
    resolve(Request { name: "cassandra", version, artifacts, ..Request::default() })
}

/// DSBulk, with what it needs to unload a table to CSV.
pub fn dsbulk() -> Jars {
    let artifacts = &[
        "com.datastax.oss:dsbulk-runner",
        "com.datastax.oss:dsbulk-workflow-unload",
        "com.datastax.oss:dsbulk-connectors-csv",
        "com.datastax.oss:dsbulk-executor-reactor",
    ];
    resolve(Request { name: "dsbulk", version: "1.10.0", artifacts, ..Request::default() })
}

/// The broker, and with it Pulsar's Java client.
pub fn pulsar_broker(version: &str) -> Jars {
    resolve(Request {
        name: "pulsar-broker",
        version,
        artifacts: &["org.apache.pulsar:pulsar-broker"],
        exclusions: &[
            "org.apache.pulsar:jetcd-core-shaded",
            "io.etcd:*",
            "org.apache.distributedlog:distributedlog-core",
        ],
        bom: pulsar_bom(version),
    })
}

/// pulsar-admin and pulsar-shell, and with them Pulsar's Java client.
pub fn pulsar_tools(version: &str) -> Jars {
    let artifacts = &["org.apache.pulsar:pulsar-client-tools"];
    resolve(Request { name: "pulsar-tools", version, artifacts, exclusions: &[], bom: pulsar_bom(version) })
}

/// Before 5.0, Pulsar's transitive versions agree only under its parent POM.
fn pulsar_bom(version: &str) -> Option<&'static str> {
    version.starts_with(['2', '3', '4']).then_some("org.apache.pulsar:pulsar")
}
