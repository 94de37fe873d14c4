//! The NAR under the real pulsar-admin and pulsar-shell.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use harness::process::{run, spawn};
use harness::pulsar_cli::VERSIONS;
use harness::{Finished, Pulsar, PulsarCli, Scratch};
use xtask::package::{Build, Platform};
use xtask::tools::{BACKFILL, SHIM};

use crate::support::{Table, bridge, packed};

const SAMPLE: &str = "sample-plugin";

fn with_backfill(version: &str) -> PulsarCli {
    PulsarCli::new(version, &Pulsar::shared().client_conf()).with_extension(BACKFILL, &packed().nar)
}

/// The sample plugin's NAR, after `change` has had its way with a copy of the libraries.
fn sample_nar(change: impl FnOnce(&mut Build)) -> (Scratch, PathBuf) {
    let built = Build::for_host(&[SAMPLE.to_owned()], true).unwrap();
    let scratch = Scratch::new();
    let mut build = Build { platform: built.platform, folder: scratch.path().to_owned() };
    for package in [SHIM, SAMPLE] {
        fs::copy(built.library(package), build.library(package)).unwrap();
    }
    change(&mut build);
    let payload = bridge().carrying(SAMPLE, &built.describe(SAMPLE).unwrap(), &[build]).unwrap();
    let nar = payload.write_nar(scratch.path()).unwrap();
    (scratch, nar)
}

fn with_sample(version: &str) -> PulsarCli {
    static NAR: LazyLock<(Scratch, PathBuf)> = LazyLock::new(|| sample_nar(|_| {}));
    PulsarCli::new(version, &(Pulsar::shared().client_conf() + "greeting=hello")).with_extension("sample", &NAR.1)
}

/// Asserts a failure whose whole message is one line, and returns that line.
#[track_caller]
fn error_line(finished: Finished) -> String {
    let finished = finished.exits_with(1);
    let lines: Vec<_> = finished.stderr.lines().filter(|line| !line.starts_with("SLF4J")).collect();
    assert!(matches!(lines[..], [line] if line.starts_with("error: ")), "{finished}");
    lines[0].to_owned()
}

#[test]
fn every_pulsar_admin_backfills_to_the_broker_of_client_conf() {
    for version in VERSIONS {
        let table = Table::of_numbers(100);
        let cli = with_backfill(version);
        run(cli.admin().args([BACKFILL, "backfill"]).args(table.source_flags())).succeeds().says("Sent mutations=100,");
        assert_eq!(table.assert_sent(0..100), 0);
    }
}

#[test]
fn a_failed_backfill_is_one_line_and_a_non_zero_exit() {
    let mut table = Table::of_numbers(1);
    table.name = "itms".to_owned();
    for version in VERSIONS {
        let cli = with_backfill(version);
        let line = error_line(run(cli.admin().args([BACKFILL, "backfill"]).args(table.source_flags())));
        assert!(line.contains("itms") && line.contains("items"), "{line}");
    }
}

#[test]
fn a_switch_that_is_set_to_false_means_what_it_means_to_the_binary() {
    let table = Table::of_numbers(1);
    for version in VERSIONS {
        let cli = with_backfill(version);
        let admin =
            |flags: &[&str]| run(cli.admin().args([BACKFILL, "backfill"]).args(flags).args(table.source_flags()));
        // The node has no TLS, so a run that asks for TLS fails.
        admin(&["--export-ssl"]).exits_with(1).says("TLS");
        admin(&["--export-ssl-hostname-validation", "false"]).exits_with(1).says("TLS");
        admin(&["--export-ssl-hostname-validation=false"]).exits_with(1);
        admin(&["--dry-run=false"]).exits_with(1);
        admin(&["--export-ssl", "false", "--export-ssl-hostname-validation", "--dry-run"]).succeeds();
        let line = format!(
            "admin {BACKFILL} backfill --export-ssl-hostname-validation false {}",
            table.source_flags().join(" ")
        );
        run(&mut cli.shell(&[&line])).says("TLS");
    }
    assert_eq!(table.published(), 0);
}

#[test]
fn help_lists_the_flags_without_warnings() {
    for version in VERSIONS {
        let help = run(with_backfill(version).admin().args([BACKFILL, "backfill", "--help"])).succeeds();
        assert!(!help.to_string().contains("picocli WARN"), "{help}");
        help.says("--export-host").says("--pulsar-url");
    }
}

#[test]
fn one_pulsar_shell_backfills_twice() {
    for version in VERSIONS {
        let tables = [Table::of_numbers(3), Table::of_numbers(5)];
        let lines =
            tables.each_ref().map(|table| format!("admin {BACKFILL} backfill {}", table.source_flags().join(" ")));
        let cli = with_backfill(version);
        run(&mut cli.shell(&[&lines[0], &lines[1]])).says("Sent mutations=3,").says("Sent mutations=5,");
        tables[0].assert_sent(0..3);
        tables[1].assert_sent(0..5);
    }
}

#[test]
fn values_and_client_conf_arrive_untouched_and_no_library_stays_behind() {
    for version in VERSIONS {
        let cli = with_sample(version);
        let mut admin = cli.admin();
        admin.env("LC_ALL", "C.UTF-8").args(["sample", "echo", "-t", "--a=b 'c' é😀", "--loud"]);
        run(&mut admin).succeeds().says(r#"text=Some("--a=b 'c' é😀") loud=true greeting=Some("hello")"#);
        let left: Vec<_> =
            fs::read_dir(cli.home().join("tmp")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        assert!(!left.iter().any(|name| name.to_string_lossy().starts_with("cassandra-cdc")), "{left:?}");
    }
}

#[test]
fn a_shell_outlives_a_panic_and_a_new_class_loader() {
    for version in VERSIONS {
        let cli = with_sample(version);
        let lines =
            ["admin sample echo -t 1 --loud", "admin sample panic", "config use default", "admin sample echo -t 2"];
        run(&mut cli.shell(&lines))
            .says(r#"text=Some("1") loud=true"#)
            .says("error: internal error, please report it: as asked")
            .says(r#"text=Some("2") loud=false"#);
    }
}

#[test]
fn a_library_that_cannot_load_breaks_only_our_command() {
    type Change = fn(&mut Build);
    let cases: [(Change, &str); 4] = [
        (|build| fs::write(build.library(SAMPLE), "not a library").unwrap(), "cannot load the sample-plugin library"),
        (|build| fs::copy(build.library(SHIM), build.library(SAMPLE)).map(drop).unwrap(), "not a cassandra-cdc plugin"),
        (|build| fs::write(build.library(SHIM), "not a library").unwrap(), "cannot load the host-shim library"),
        (|build| build.platform = Platform::MuslArm, "has no host-shim library for"),
    ];
    for ((change, expected), version) in cases.into_iter().zip(VERSIONS.into_iter().cycle()) {
        let (_folder, nar) = sample_nar(change);
        let cli = PulsarCli::new(version, &Pulsar::shared().client_conf()).with_extension("sample", &nar);
        run(cli.admin().args(["sample", "echo"])).exits_with(1).says(expected);
        run(cli.admin().args(["tenants", "list"])).succeeds().says("public");
    }
}

#[test]
fn the_folder_for_libraries_can_be_chosen() {
    let cli = with_sample(VERSIONS[0]);
    let echo = || {
        let mut admin = cli.admin();
        run(admin.env("CASSANDRA_CDC_TMPDIR", "libraries").args(["sample", "echo"]))
    };
    let line = error_line(echo());
    assert!(line.contains("/libraries") && line.contains("CASSANDRA_CDC_TMPDIR"), "{line}");
    fs::create_dir(cli.home().join("libraries")).unwrap();
    echo().succeeds();
}

#[test]
fn sigterm_drains_and_ends_in_one_line() {
    for version in VERSIONS {
        let cli = with_sample(version);
        let mut admin = spawn(cli.admin().args(["sample", "wait"]));
        admin.wait_for_output("waiting");
        admin.signal("TERM");
        assert_eq!(error_line(admin.wait_within(Duration::from_secs(30)).says("draining")), "error: stopped as asked");
    }
}

#[test]
fn a_backfill_that_was_stopped_under_pulsar_admin_resumes() {
    let table = Table::of_numbers(1000);
    let cli = with_backfill(VERSIONS[0]);
    let mut backfill = cli.admin();
    backfill.args([BACKFILL, "backfill"]).args(table.source_flags());

    let mut slowly = cli.admin();
    slowly.args([BACKFILL, "backfill", "--max-rows-per-second", "10"]).args(table.source_flags());
    let mut slowly = spawn(&mut slowly);
    slowly.wait_for_output("Batching");
    slowly.signal("TERM");
    let stopped = slowly.wait_within(Duration::from_secs(30)).exits_with(1);
    assert!(stopped.stderr.lines().last().is_some_and(|line| line.starts_with("error: ")), "{stopped}");

    run(&mut backfill).succeeds();
    table.assert_sent(0..1000);
}

#[test]
fn a_second_signal_stops_at_once() {
    let cli = with_sample(VERSIONS[0]);
    let mut admin = spawn(cli.admin().args(["sample", "wait", "--stubborn"]));
    admin.wait_for_output("waiting");
    admin.signal("TERM");
    admin.wait_for_output("draining");
    admin.signal("TERM");
    admin.wait_within(Duration::from_secs(30)).exits_with(4);
}

#[test]
fn the_host_gets_its_signal_handlers_back() {
    // The shell's second command waits for an answer that never comes.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    silent.set_nonblocking(true).unwrap();
    let cli = with_sample(VERSIONS[0]);
    let conf = format!("webServiceUrl=http://{}\ncustomCommandFactories=sample", silent.local_addr().unwrap());
    cli.home().write("conf/client.conf", conf);
    let mut shell = spawn(&mut cli.shell(&["admin sample echo", "admin tenants list"]));
    shell.wait_for_output("loud=false");
    let _open = harness::wait_for("the second command", Duration::from_secs(60), || silent.accept().ok());
    shell.signal("TERM");
    shell.wait_within(Duration::from_secs(30)).exits_with(128 + 15);
}
