//! Every check, the cheapest first.

use std::process::Command;

use anyhow::ensure;
use harness::build::{PREBUILT, cargo};
use harness::{cassandra, pulsar, target_dir};

use crate::package::{Bridge, Build};
use crate::prerequisites::{self, CLIPPY, JDK, MAVEN, Need, PIP, RUSTFMT};
use crate::{execute, flags, imports, step};

/// Tests that pick their own servers' versions, or are about a host and not about the servers.
const SAME_ON_EVERY_VERSION: [&str; 8] = [
    "spark::",
    "kubernetes::",
    "extension::",
    "packages::",
    "drop_in::",
    "topic_policies::",
    "the_classic_dispatcher",
    "between_two_brokers",
];

#[derive(clap::Args)]
pub struct Options {
    /// Then run the integration tests on every other version of Cassandra and Pulsar, and those that need Python
    #[arg(long)]
    matrix: bool,

    /// Skip the formatter, the linters and the check of the flag reference
    #[arg(long)]
    no_lint: bool,

    /// For the test binaries, such as a part of a test's name
    #[arg(last = true)]
    arguments: Vec<String>,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let pairs = if options.matrix { other_versions() } else { Vec::new() };
    let mut needs = vec![JDK, MAVEN, RUSTFMT, CLIPPY];
    needs.extend(options.matrix.then_some(PIP));
    let defaults = (cassandra::default_version(), pulsar::default_version());
    for (cassandra, pulsar) in pairs.iter().copied().chain([(&*defaults.0, &*defaults.1)]) {
        needs.extend([cassandra::java_version(cassandra), pulsar::java_version(pulsar)].map(Need::Jdk));
    }
    prerequisites::check(&needs)?;

    if !options.no_lint {
        step("rustfmt");
        execute(cargo().args(["fmt", "--all", "--check"]))?;
        step("imports");
        imports::check(harness::workspace())?;
        step("javac");
        Bridge::compile()?;
        step("clippy");
        execute(cargo().args([
            "clippy",
            "--workspace",
            "--all-targets",
            "--features=fuzz/targets",
            "--",
            "--deny=warnings",
        ]))?;
    }
    step("build");
    let built = Build::shared(true)?.folder;
    if !options.no_lint {
        flags::check(&built)?;
    }
    step("tests");
    execute(&mut tests(&[], options))?;

    let mut failed = Vec::new();
    for (cassandra, pulsar) in pairs {
        let servers = format!("Cassandra {cassandra} with Pulsar {pulsar}");
        step(&servers);
        let mut tests = tests(&["--test", "backfill", "--test", "sstable"], options);
        tests.args(SAME_ON_EVERY_VERSION.iter().flat_map(|name| ["--skip", name]));
        if execute(tests.env(cassandra::VERSION_VARIABLE, cassandra).env(pulsar::VERSION_VARIABLE, pulsar)).is_err() {
            failed.push(servers);
        }
    }
    if options.matrix {
        let others = "the tools that need Python or JDK 8";
        step(others);
        if execute(tests(&["--test", "backup", "--test", "backfill"], options).arg("--ignored")).is_err() {
            failed.push(others.to_owned());
        }
    }
    ensure!(failed.is_empty(), "tests failed on {}", failed.join("; "));
    Ok(())
}

fn tests(selection: &[&str], options: &Options) -> Command {
    let mut tests = cargo();
    tests.args(["test", "--workspace", "--no-fail-fast"]).args(selection).arg("--").args(&options.arguments);
    // The end-to-end tests mostly wait, so more of them run at once than there are cores.
    if std::env::var_os("RUST_TEST_THREADS").is_none() {
        tests.env("RUST_TEST_THREADS", "4");
    }
    tests.env(PREBUILT, target_dir().join("debug"));
    tests
}

/// Pairs in which each version appears at least once. The two servers never meet, so all pairs would prove no more.
fn other_versions() -> Vec<(&'static str, &'static str)> {
    let count = cassandra::VERSIONS.len().max(pulsar::VERSIONS.len());
    cassandra::VERSIONS.into_iter().cycle().zip(pulsar::VERSIONS.into_iter().cycle()).take(count).skip(1).collect()
}
