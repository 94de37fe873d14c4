//! Finds JDKs, and runs the helper programs in tests/java.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::{cache_dir, cached, maven, process, pulsar_cli, workspace};

/// Trades peak speed for start-up time.
pub const QUICK_START: &[&str] = &["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"];

/// Pulsar's tools come from Maven without a logger, and SLF4J would say so on every start.
pub(crate) const NO_LOGGER_WARNING: &str = "-Dslf4j.internal.verbosity=ERROR";

#[derive(Clone, Debug)]
pub struct Jdk {
    pub home: PathBuf,
    pub major: u32,
}

impl Jdk {
    /// The JDK of exactly this major version, or a message that says how to install it.
    pub fn find(major: u32) -> Result<Self, String> {
        let variable = format!("JAVA{major}_HOME");
        let conda = cache_dir().join(format!("jdk-{major}"));
        let named = [&variable, "JAVA_HOME"].into_iter().filter_map(env::var_os).map(PathBuf::from);
        let path = env::var_os("PATH").unwrap_or_default();
        let on_path = env::split_paths(&path)
            .filter_map(|folder| Some(folder.join("javac").canonicalize().ok()?.ancestors().nth(2)?.to_owned()));
        let installed = ["/usr/lib/jvm", "/Library/Java/JavaVirtualMachines"]
            .into_iter()
            .flat_map(fs::read_dir)
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        named
            .chain(on_path)
            .chain(installed)
            .chain([conda.clone()])
            .flat_map(|home| [home.join("lib/jvm"), home.join("Contents/Home"), home])
            .find(|home| home.join("bin/javac").exists() && major_version(home) == Some(major))
            .map(|home| Self { home, major })
            .ok_or_else(|| {
                format!(
                    "JDK {major} is missing: install it and set {variable}, or run \
                     `micromamba create -y -p {} -c conda-forge openjdk={major}`",
                    conda.display()
                )
            })
    }

    #[track_caller]
    pub fn require(major: u32) -> Self {
        Self::find(major).unwrap_or_else(|message| panic!("{message}"))
    }

    /// One of the JDK's programs, such as `java` or `keytool`.
    pub fn command(&self, program: &str) -> Command {
        Command::new(self.home.join("bin").join(program))
    }

    /// `java`, with these `module/package` names opened to reflection.
    pub fn java_opening(&self, packages: &str) -> Command {
        let mut java = self.command("java");
        if self.major > 8 {
            java.args(packages.split_whitespace().map(|package| format!("--add-opens={package}=ALL-UNNAMED")));
        }
        java.arg("-Djava.net.preferIPv4Stack=true");
        java
    }
}

fn major_version(home: &Path) -> Option<u32> {
    // The launcher answers this without starting a JVM.
    let answer =
        String::from_utf8(Command::new(home.join("bin/java")).arg("-fullversion").output().ok()?.stderr).ok()?;
    let version = answer.split('"').nth(1)?;
    version.strip_prefix("1.").unwrap_or(version).split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// A command that runs `tests/java/<class>.java` on Java 17. Any compiler warning is a failure.
pub fn helper(class: &str, class_path: &str) -> Command {
    helper_on(&Jdk::require(17), class, class_path, &[])
}

/// As [`helper`], with Pulsar's Java client, which logs nothing.
pub fn pulsar_helper(class: &str) -> Command {
    let client = maven::pulsar_tools(pulsar_cli::VERSIONS[0]).class_path();
    helper_on(&Jdk::require(17), class, &client, &[NO_LOGGER_WARNING])
}

/// As [`helper`], on any JDK and with more options for the JVM.
pub fn helper_on(jdk: &Jdk, class: &str, class_path: &str, options: &[&str]) -> Command {
    let mut java = jdk.command("java");
    java.args(QUICK_START).arg("-Dfile.encoding=UTF-8").args(options);
    java.arg("-cp").arg(class_path_with(jdk, class, class_path)).arg(class);
    java
}

/// `class_path`, with the compiled helper before it.
pub(crate) fn class_path_with(jdk: &Jdk, class: &str, class_path: &str) -> String {
    let source = workspace().join("tests/java").join(format!("{class}.java"));
    let text = fs::read(&source).unwrap_or_else(|error| panic!("cannot read {}: {error}", source.display()));
    let mut hasher = DefaultHasher::new();
    (text, class_path, jdk.major).hash(&mut hasher);
    let classes = cached(&format!("helpers/{class}-{:016x}", hasher.finish()), |folder| {
        let mut javac = jdk.command("javac");
        javac.args(QUICK_START.iter().map(|option| format!("-J{option}")));
        // The two lints left out judge other people's jars: their manifests, and annotations that they do not ship.
        javac.args(["-Xlint:all,-path,-classfile", "-Werror", "-proc:none", "-encoding", "UTF-8", "-cp", class_path]);
        process::run(javac.arg("-d").arg(folder).arg(&source)).succeeds();
    });
    format!("{}:{class_path}", classes.display())
}
