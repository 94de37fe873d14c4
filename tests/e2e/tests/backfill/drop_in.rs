//! Scripts written for the Java tool 2.3.9 run unchanged.

use harness::java::Jdk;
use harness::process::run;
use harness::{PulsarCli, Scratch, pulsar_cli};

use crate::support::{Table, packed};

/// Every flag of the Java tool that may stand beside --export-host, with a value that it takes.
const FLAGS: [(&str, &str); 29] = [
    ("--data-dir", "export"),
    ("--dsbulk-log-dir", "log"),
    ("--max-rows-per-second", "-1"),
    ("--export-protocol-version", "V5"),
    ("--export-username", "cassandra"),
    ("--export-password", "cassandra"),
    ("--export-consistency", "LOCAL_ONE"),
    ("--export-max-concurrent-files", "AUTO"),
    ("--export-max-concurrent-queries", "3"),
    ("--export-splits", "2C"),
    ("--export-dsbulk-option", "--log.maxErrors=-1"),
    ("--export-dsbulk-option", "--connector.csv.maxRecords=100"),
    ("--events-topic-prefix", "persistent://public/default/events-"),
    ("--pulsar-auth-plugin-class-name", "org.apache.pulsar.client.impl.auth.AuthenticationToken"),
    ("--pulsar-auth-params", "token:unused"),
    ("--pulsar-ssl-provider", "JDK"),
    ("--pulsar-ssl-truststore-path", "trust.jks"),
    ("--pulsar-ssl-truststore-password", "unused"),
    ("--pulsar-ssl-truststore-type", "KJS"),
    ("--pulsar-ssl-keystore-path", "keys.jks"),
    ("--pulsar-ssl-keystore-password", "unused"),
    ("--pulsar-ssl-cipher-suites", "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"),
    ("--pulsar-ssl-enabled-protocols", "TLSv1.2,TLSv1.1,TLSv1"),
    ("--pulsar-ssl-tls-trust-certs-path", "ca.pem"),
    ("--pulsar-ssl-allow-insecure-connections", "false"),
    ("--pulsar-ssl-enable-hostname-verification", "true"),
    ("--pulsar-ssl-use-key-store-tls", "false"),
    ("--export-host", "127.0.0.1:1"),
    ("--export-host", "[::1]:1"),
];

#[test]
fn every_flag_is_taken_in_both_forms() {
    let table = Table::of_numbers(3);
    run(table.backfill().args(FLAGS.iter().flat_map(|(flag, value)| [flag, value])))
        .succeeds()
        .says("log.maxErrors is ignored");
    run(table.backfill().args(FLAGS.map(|(flag, value)| format!("{flag}={value}")))).succeeds();
    let switches = FLAGS.iter().filter(|(_, value)| matches!(*value, "true" | "false")).map(|(flag, _)| flag);
    run(table.backfill().args(switches).args(["-d", "export", "-l", "log"])).exits_with(0);
    assert_eq!((table.assert_sent(0..3), table.scratch.join("log").read_dir().unwrap().count()), (6, 3));

    let help = run(Scratch::new().tool("cassandra-cdc").args(["backfill", "--help"])).succeeds().stdout;
    for flag in ["-k, --keyspace", "-t, --table", "--export-bundle", "--pulsar-url", "-v, --version", "-h, --help"] {
        assert!(help.contains(flag), "{flag}");
    }
}

#[test]
fn the_command_lines_of_its_readme_run() {
    let table = Table::of_numbers(3);
    let line = |password: &str| {
        let (host, keyspace) = (table.cassandra.address(), &table.keyspace);
        format!(
            "--data-dir target/export --export-host {host} --export-username cassandra {password} --keyspace {keyspace} --table items"
        )
    };
    let mut java = Jdk::require(17).command("java");
    java.current_dir(table.scratch.path())
        .arg("-jar")
        .arg(&packed().jar)
        .args(line("--export-password=cassandra").split(' '));
    // The REST API is found by itself only beside a broker on the standard port.
    run(java.args(["--pulsar-url", &table.pulsar.service_url(), "--pulsar-admin-url", &table.pulsar.admin_url()]))
        .succeeds();

    let cli = PulsarCli::new(pulsar_cli::VERSIONS[1], &table.pulsar.client_conf())
        .with_extension("cassandra-cdc", &packed().nar);
    let settings = ["--export-dsbulk-option", "--connector.csv.maxRecords=1|--connector.csv.header=false"];
    run(cli
        .admin()
        .args(["cassandra-cdc", "backfill"])
        .args(line("--export-password cassandra").split(' '))
        .args(settings))
    .succeeds();
    assert!(cli.home().join(format!("target/export/{}/items/output-000003.csv", table.keyspace)).exists());
    assert_eq!(table.assert_sent(0..3), 3);
}
