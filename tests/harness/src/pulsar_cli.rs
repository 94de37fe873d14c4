//! The real pulsar-admin and pulsar-shell, in a scratch home.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::java::{Jdk, NO_LOGGER_WARNING, QUICK_START};
use crate::{Scratch, maven};

/// The versions under test, the default first. 3.1.2 parses with JCommander, the others with picocli.
pub const VERSIONS: [&str; 3] = ["4.0.8", "3.1.2", "5.0.1"];

const OPENED_PACKAGES: &str =
    "java.base/java.lang java.base/java.nio java.base/java.util.zip java.base/sun.net java.base/jdk.internal.misc";

/// Runs the tools as their launchers do: from the home folder, with its conf/client.conf and a 128 MB heap.
pub struct PulsarCli {
    home: Scratch,
    version: String,
}

impl PulsarCli {
    pub fn new(version: &str, client_conf: &str) -> Self {
        let home = Scratch::new();
        home.write("conf/client.conf", client_conf);
        fs::create_dir(home.join("tmp")).expect("the home is writable");
        Self { home, version: version.to_owned() }
    }

    /// Installs a NAR as an operator does, and enables the command factory `name`.
    pub fn with_extension(self, name: &str, nar: &Path) -> Self {
        let contents = fs::read(nar).unwrap_or_else(|error| panic!("cannot read {}: {error}", nar.display()));
        self.home.write(Path::new("cliextensions").join(nar.file_name().expect("a NAR is a file")), contents);
        let conf = fs::read_to_string(self.home.join("conf/client.conf")).expect("client.conf was written");
        self.home.write("conf/client.conf", format!("{conf}\ncustomCommandFactories={name}\n"));
        self
    }

    /// Relative paths in arguments resolve here. Its `tmp` is the JVM's temp folder.
    pub fn home(&self) -> &Scratch {
        &self.home
    }

    pub fn admin(&self) -> Command {
        let mut java = self.java();
        java.args(["org.apache.pulsar.admin.cli.PulsarAdminTool", "conf/client.conf"]);
        java
    }

    /// pulsar-shell, running these lines from a file.
    pub fn shell(&self, lines: &[&str]) -> Command {
        let script = self.home.write("script.txt", lines.join("\n") + "\n");
        let mut java = self.java();
        java.args(["-Dpulsar.shell.config.default=conf/client.conf", "org.apache.pulsar.shell.PulsarShell"]);
        java.arg("-f").arg(script);
        java
    }

    fn java(&self) -> Command {
        let mut java = Jdk::require(17).java_opening(OPENED_PACKAGES);
        java.current_dir(self.home.path()).args(QUICK_START).args(["-Xmx128m", NO_LOGGER_WARNING]);
        java.arg(format!("-Duser.home={}", self.home.path().display()));
        java.arg(format!("-Djava.io.tmpdir={}", self.home.join("tmp").display()));
        java.args(["-cp", &maven::pulsar_tools(&self.version).class_path()]);
        java
    }
}
