//! TLS, client certificates and passwords on a real Cassandra; DSE's login and Astra through stand-ins before one.

use std::path::Path;
use std::sync::LazyLock;

use harness::process::{run, spawn_with_input};
use harness::tls::{Authority, Identity, STORE_PASSWORD};
use harness::{Cassandra, Pulsar};

use crate::support::{Table, stand_ins};

const LOGIN: [&str; 4] = ["--export-username", "cassandra", "--export-password", "cassandra"];

static CLIENT: LazyLock<Identity> = LazyLock::new(|| Authority::shared().issue("client"));

fn secured_table() -> Table<'static> {
    static CASSANDRA: LazyLock<Cassandra> =
        LazyLock::new(|| Cassandra::builder().login().tls(Authority::shared(), true).start());
    let table = Table::on(&CASSANDRA, Pulsar::shared(), Table::NUMBERS).create();
    table.insert_numbers(0..10);
    table
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn stores<'a>(trust: &'a Path, identity: &'a Path) -> Vec<&'a str> {
    let passwords =
        ["--export-ssl-truststore-password", STORE_PASSWORD, "--export-ssl-keystore-password", STORE_PASSWORD];
    [
        &LOGIN[..],
        &passwords,
        &["--export-ssl-truststore-path", text(trust), "--export-ssl-keystore-path", text(identity)],
    ]
    .concat()
}

#[test]
fn tls_with_a_client_certificate_works_from_every_kind_of_store() {
    let (table, authority) = (secured_table(), Authority::shared());
    let pem = [stores(&authority.pem, &CLIENT.certificate), vec!["--export-ssl-key-path", text(&CLIENT.key)]].concat();
    let factory = "--driver.advanced.ssl-engine-factory";
    let by_dsbulk = format!(
        "{factory}.class=DefaultSslEngineFactory|{factory}.truststore-path={}|{factory}.truststore-password={STORE_PASSWORD}|\
         {factory}.keystore-path={}|{factory}.keystore-password={STORE_PASSWORD}|-u|cassandra|-p|cassandra",
        text(&authority.jks),
        text(&CLIENT.pkcs12)
    );
    for flags in [
        pem,
        stores(&authority.jks, &CLIENT.jks),
        stores(&authority.pkcs12, &CLIENT.pkcs12),
        vec!["--export-dsbulk-option", &by_dsbulk],
    ] {
        run(&mut table.backfill_with(&flags)).succeeds();
    }
    assert_eq!(table.assert_sent(0..10), 30);
}

#[test]
fn each_tls_failure_names_its_cause() {
    let (table, authority, stranger) = (secured_table(), Authority::shared(), Authority::new("Stranger"));
    let expired = authority.issue_expired("client");
    let no_certificate = [&LOGIN[..], &["--export-ssl-truststore-path", text(&authority.pem)]].concat();
    let wrong_password = [
        &LOGIN[..],
        &["--export-ssl-truststore-path", text(&authority.jks), "--export-ssl-truststore-password", "nope"],
    ]
    .concat();
    let cases = [
        (
            stores(&stranger.pem, &CLIENT.jks),
            "not from a trusted authority; give its CA in --export-ssl-truststore-path",
        ),
        (stores(&authority.pem, &expired.pkcs12), "client certificate"),
        (no_certificate, "client certificate"),
        (wrong_password, "its password is wrong or missing"),
    ];
    for (flags, cause) in cases {
        run(&mut table.backfill_with(&flags)).exits_with(3).says(cause);
    }
    assert_eq!(table.published(), 0);
}

#[test]
fn a_server_with_only_cbc_suites_or_only_protocol_v5_is_named_with_its_cure() {
    let (authority, version) = (Authority::shared(), harness::cassandra::VERSIONS[0]);
    let suites = "cipher_suites: [TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA]";
    // The same node shows that a mask hides nothing where there are no logins.
    let builder = Cassandra::builder().version(version).yaml("dynamic_data_masking_enabled: true");
    let cassandra = builder.tls_with(authority, suites).start();
    let table = Table::on(&cassandra, Pulsar::shared(), "(id int MASKED WITH DEFAULT PRIMARY KEY)").create();
    table.insert_numbers(0..10);
    run(&mut table.backfill_with(&["--export-ssl-truststore-path", text(&authority.pem)]))
        .exits_with(3)
        .says("CBC suites");
    run(cassandra.nodetool(0).arg("disableoldprotocolversions")).succeeds();
    run(&mut table.backfill()).exits_with(3).says("only protocol V5").says("nodetool enableoldprotocolversions");
    run(cassandra.nodetool(0).arg("enableoldprotocolversions")).succeeds();
    run(&mut table.backfill()).succeeds();
    assert_eq!(table.assert_sent(0..10), 0);
}

#[test]
fn a_password_comes_from_anywhere_and_is_never_shown() {
    let (table, password) = (secured_table(), "p#ss 'w0rd'");
    let role = harness::unique_name("role");
    table.cql.execute(&format!("CREATE ROLE {role} WITH LOGIN = true AND PASSWORD = $${password}$$"));
    let as_role = |more: &[&str]| {
        table.backfill_with(&[&["--verbose", "--report", "report.json", "--export-username", &role], more].concat())
    };
    run(&mut table.backfill()).exits_with(3).says("requires a login");
    run(&mut as_role(&["--export-password", "wrong"])).exits_with(3).says("refused the login");
    run(&mut as_role(&["--export-password", password])).exits_with(3).says("no SELECT permission");

    table.cql.execute(&format!("GRANT SELECT ON {} TO {role}", table.cql_name()));
    harness::wait_until("the permission cache to expire", std::time::Duration::from_secs(60), || {
        run(&mut as_role(&["--dry-run", "--export-password", password])).status.success()
    });
    let elsewhere = harness::Scratch::new();
    let file = elsewhere.write("password", format!("{password}\r\n"));
    let runs = [
        run(&mut as_role(&["--export-password-file", text(&file)])),
        run(as_role(&[]).env("CASSANDRA_CDC_EXPORT_PASSWORD", password)),
        spawn_with_input(&mut as_role(&["--export-password"]), std::fs::File::open(&file).unwrap()).wait(),
        run(as_role(&["--help"]).env("CASSANDRA_CDC_EXPORT_PASSWORD", password)),
    ];
    assert!(runs.into_iter().all(|finished| !finished.succeeds().to_string().contains("w0rd")));
    run(table.scratch.command("grep").args(["-r", "w0rd", "."])).exits_with(1);
    assert_eq!(table.assert_sent(0..10), 20);
}

#[test]
fn dse_login_chooses_plain_first() {
    let table = secured_table();
    let dse = stand_ins::dse_login(table.cassandra.address()).to_string();
    run(&mut table.backfill_with(&[&LOGIN[..], &["--export-host", &dse]].concat())).succeeds();
    assert_eq!(table.assert_sent(0..10), 0);
}

#[test]
fn every_node_is_reached_through_an_astra_bundle_or_on_its_own_port() {
    let cassandra = Cassandra::builder().nodes(2).ports_differ().start();
    let table = Table::on(&cassandra, Pulsar::shared(), Table::NUMBERS).create();
    harness::wait_until("both nodes to know the table", std::time::Duration::from_secs(60), || {
        let knows = |node: &std::net::SocketAddr| {
            bare::cassandra::Connection::open(&node.to_string())?
                .execute(&format!("SELECT id FROM {} WHERE id = 0", table.cql_name()))
        };
        cassandra.addresses().iter().all(|node| knows(node).is_ok())
    });
    table.insert_numbers(0..1500);
    let ids = |from: &str| {
        let rows =
            table.cql.execute(&format!("SELECT host_id, rpc_address FROM system.{from}")).into_rows_result().unwrap();
        rows.first_row::<(scylla::value::CqlValue, std::net::IpAddr)>().unwrap()
    };
    // The session may ask either node, and each time another.
    let mut nodes = std::collections::BTreeMap::new();
    harness::wait_until("both host ids", std::time::Duration::from_secs(60), || {
        for (id, ip) in [ids("local"), ids("peers")] {
            nodes.insert(
                id.as_uuid().unwrap().to_string(),
                cassandra.addresses().into_iter().find(|node| node.ip() == ip).unwrap(),
            );
        }
        nodes.len() == 2
    });
    let (bundle, names) = stand_ins::astra(&table.scratch, nodes.clone().into_iter().collect());
    let mut command = table.scratch.tool("cassandra-cdc");
    run(command.arg("backfill").args(&table.flags()[2..]).arg("--export-bundle").arg(bundle)).succeeds();
    assert!(nodes.keys().all(|id| names.lock().unwrap().contains(id)));
    assert_eq!(table.assert_sent(0..1500), 0);

    // The only contact point dies, so the rest must come from the other node.
    let table = Table { scratch: harness::Scratch::new(), ..table };
    let running = table.backfill_until(&["--export-consistency", "one", "--max-rows-per-second", "500"], "rows", 1);
    cassandra.kill(0);
    running.wait().succeeds();
    assert_eq!(table.assert_sent(0..1500), 1500);
}

#[test]
fn the_connectors_settings_give_the_login_and_tls() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let (table, identity) = (secured_table(), BASE64_STANDARD.encode(std::fs::read(&CLIENT.jks).unwrap()));
    let (address, truststore) = (table.cassandra.address(), text(&Authority::shared().jks));
    let source = format!(
        "configs:\n  keyspace: {}\n  table: items\n  events.topic: {}\n  events.subscription.name: connector\n  \
         contactPoints: [{}]\n  port: {}\n  auth: {{provider: PLAIN, username: cassandra, password: cassandra}}\n  ssl:\n    \
         provider: JDK\n    truststore: {{path: {truststore}, password: {STORE_PASSWORD}}}\n    \
         keystore: {{path: 'base64:{identity}', password: {STORE_PASSWORD}}}\n",
        table.keyspace,
        table.topic(),
        address.ip(),
        address.port()
    );
    table.scratch.write("source.yaml", source);
    let temporary = harness::Scratch::new();
    run(table.bare_command("backfill", &["--connector-config", "source.yaml"]).env("TMPDIR", temporary.path()))
        .succeeds();
    assert_eq!((table.assert_sent(0..10), temporary.path().read_dir().unwrap().count()), (0, 0));
}
