//! Each package does its work away from the checkout.

use std::collections::BTreeSet;
use std::process::Command;

use harness::java::{Jdk, QUICK_START};
use harness::process::{run, spawn};
use harness::{Scratch, cassandra, pulsar};
use xtask::package::Build;
use xtask::tools::VERSION;

use crate::support::{Table, bridge, packed, read_with_java};

fn jar(scratch: &Scratch) -> Command {
    let mut java = Jdk::require(17).command("java");
    java.current_dir(scratch.path()).args(QUICK_START).arg("-jar").arg(&packed().jar);
    java
}

#[test]
fn the_jar_backfills_with_no_subcommand() {
    let table = Table::of_numbers(10);
    run(jar(&table.scratch).args(table.flags())).succeeds().says("Sent mutations=10,");
    assert_eq!(table.assert_sent(0..10), 0);

    let by_java = read_with_java(table.pulsar, &[table.topic()]);
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let keys: Vec<_> = table.events().iter().map(|event| hex(&event.key)).collect();
    assert_eq!(by_java.iter().filter_map(|line| line["key"].as_str()).collect::<Vec<_>>(), keys);
}

#[test]
fn the_jar_has_the_binarys_help_version_and_exit_codes() {
    let scratch = Scratch::new();
    run(jar(&scratch).arg("--help")).succeeds().says("--export-host");
    run(jar(&scratch).arg("-v")).succeeds().says(VERSION);
    run(jar(&scratch).args(["backfill", "--nope"])).exits_with(2).says("--nope");

    let mut table = Table::of_numbers(1);
    table.name = "absent".to_owned();
    let (by_jar, by_binary) = (run(jar(&scratch).args(table.flags())), run(&mut table.backfill()));
    assert!(!by_binary.status.success(), "{by_binary}");
    assert_eq!((by_jar.code(), &by_jar.stderr), (by_binary.code(), &by_binary.stderr));
}

/// On the JDKs that the servers under test need anyway, so the matrix covers Java 8 to 25.
#[test]
fn a_jar_drains_on_sigterm_on_old_and_new_jvms() {
    let (scratch, plugin) = (Scratch::new(), "sample-plugin");
    let build = Build::for_host(&[plugin.to_owned()], true).unwrap();
    let payload = bridge().carrying(plugin, &build.describe(plugin).unwrap(), &[build]).unwrap();
    let jar = payload.write_jar(scratch.path()).unwrap();
    let majors =
        [cassandra::java_version(&cassandra::default_version()), pulsar::java_version(&pulsar::default_version())];
    for major in BTreeSet::from(majors) {
        let mut java = spawn(Jdk::require(major).command("java").args(["-Xcheck:jni", "-jar"]).arg(&jar).arg("wait"));
        java.wait_for_output("waiting");
        java.signal("TERM");
        let ended = java.wait().exits_with(4);
        assert_eq!(ended.stderr, "error: stopped as asked\n");
        // Java 8's own launcher earns a warning from -Xcheck:jni.
        assert!(major == 8 || !ended.stdout.contains("WARNING"), "{ended}");
    }
}

#[test]
fn the_tarball_holds_a_working_binary_with_its_manual() {
    let table = Table::of_numbers(10);
    let scratch = &table.scratch;
    run(scratch.command("tar").args(["--strip-components=1", "-xzf"]).arg(&packed().tarball)).succeeds();
    run(scratch.command("sha256sum").args(["--check", "SHA256SUMS"])).succeeds().says("bin/cassandra-cdc: OK");
    run(scratch.command(scratch.join("bin/cassandra-cdc")).arg("backfill").args(table.flags())).succeeds();
    assert_eq!(table.assert_sent(0..10), 0);

    let page = std::fs::read_to_string(scratch.join("share/man/man1/cassandra-cdc-backfill.1")).unwrap();
    assert!(page.contains(r"\-\-export\-host"), "{page}");
    let complete = "source share/bash-completion/completions/cassandra-cdc; eval \"$(complete -p cassandra-cdc | \
        sed 's/.*-F \\([^ ]*\\).*/run=\\1/')\"; COMP_WORDS=(cassandra-cdc backfill --keysp) COMP_CWORD=2; \
        $run cassandra-cdc --keysp backfill; echo \"${COMPREPLY[@]}\"";
    assert_eq!(run(scratch.command("bash").args(["-c", complete])).succeeds().stdout, "--keyspace\n");
}

#[test]
fn the_demo_runs() {
    xtask::demo::show(&packed().nar, 120).unwrap();
}
