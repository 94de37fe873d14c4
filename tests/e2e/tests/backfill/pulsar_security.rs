//! TLS and each kind of login on a real Pulsar, directly and through proxies. The OAuth2 issuer is a stand-in.

use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use harness::process::{run, spawn};
use harness::pulsar::{SUPERUSER, token, topic_path};
use harness::tls::{Authority, Identity, STORE_PASSWORD};
use harness::{Cassandra, Pulsar, PulsarCli, pulsar_cli};
use serde_json::json;

use crate::support::{Table, major_version, packed, stand_ins};

const PLUGINS: &str = "org.apache.pulsar.client.impl.auth";

static ADMIN: LazyLock<Identity> = LazyLock::new(|| Authority::shared().issue(SUPERUSER));

fn secured_table(keys: i32) -> Table<'static> {
    static PULSAR: LazyLock<Pulsar> = LazyLock::new(|| {
        let provider = "org.apache.pulsar.broker.authentication.AuthenticationProvider";
        // The password is "secret", as `htpasswd -m` stores it.
        let users = harness::cache_dir().join("htpasswd");
        harness::write_file(&users, "admin:$apr1$abcdefgh$h9FWgUz3n9YxylKLlR5SQ/\n");
        let conf = format!(
            "authenticationRefreshCheckSeconds=1\nauthenticationProviders={provider}Token,{provider}Tls,{provider}Basic\nbasicAuthConf={}",
            users.display()
        );
        Pulsar::builder().tls(Authority::shared()).login().conf(&conf).start()
    });
    let table = Table::on(Cassandra::shared(), &PULSAR, Table::NUMBERS).create();
    table.insert_numbers(0..keys);
    table
}

fn tls_conf(table: &Table<'_>, more: &str) -> String {
    let (service, web, trust) =
        (table.pulsar.tls_service_url(), table.pulsar.tls_admin_url(), Authority::shared().pem.display());
    format!("brokerServiceUrl={service}\nwebServiceUrl={web}\ntlsTrustCertsFilePath={trust}\n{more}\n")
}

fn login(plugin: &str, parameters: &str) -> String {
    format!("authPlugin={PLUGINS}.Authentication{plugin}\nauthParams={parameters}\n")
}

fn admin_token() -> String {
    login("Token", &format!("token:{}", token(SUPERUSER, None)))
}

fn with_conf(table: &Table<'_>, conf: &str, flags: &[&str]) -> Command {
    let mut command = table.scratch.tool("cassandra-cdc");
    command
        .arg("backfill")
        .args(table.source_flags())
        .arg("--pulsar-client-conf")
        .arg(table.scratch.write("client.conf", conf))
        .args(flags);
    command
}

#[test]
fn every_login_works_over_tls_for_sending_and_for_the_rest_api() {
    let (table, authority) = (secured_table(5), Authority::shared());
    let [certificate, key, jks, pkcs12] =
        [&ADMIN.certificate, &ADMIN.key, &ADMIN.jks, &ADMIN.pkcs12].map(|path| path.display());
    let stores = |trust: &std::path::Path| {
        format!("useKeyStoreTls=true\ntlsTrustStorePath={}\ntlsTrustStorePassword={STORE_PASSWORD}\n", trust.display())
    };
    let confs = [
        admin_token() + "tlsProtocols=TLSv1.2,TLSv1.1\ntlsCiphers=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
        admin_token() + "brokerServiceUrl=",
        login("Basic", r#"{"userId":"admin","password":"secret"}"#),
        login("Tls", &format!("tlsCertFile:{certificate},tlsKeyFile:{key}")),
        stores(&authority.pkcs12)
            + &login("KeyStoreTls", &format!("keyStorePath:{jks},keyStorePassword:{STORE_PASSWORD}")),
        stores(&authority.jks)
            + &login("KeyStoreTls", &format!(r#"{{"keyStorePath":"{pkcs12}","keyStorePassword":"{STORE_PASSWORD}"}}"#)),
    ];
    for conf in &confs {
        let finished = run(&mut with_conf(&table, &tls_conf(&table, conf), &[])).succeeds();
        assert!(!finished.stderr.contains("could not check"), "{conf}\n{finished}");
    }
    let cli = PulsarCli::new(pulsar_cli::VERSIONS[0], &tls_conf(&table, &admin_token()))
        .with_extension("cassandra-cdc", &packed().nar);
    run(cli.admin().args(["cassandra-cdc", "backfill"]).args(table.source_flags())).succeeds();

    // The Java tool's scripts give their trust store as the key store.
    let (url, jwt, plugin) =
        (table.pulsar.tls_service_url(), token(SUPERUSER, None), format!("{PLUGINS}.AuthenticationToken"));
    let flags = [
        "--pulsar-url",
        &url,
        "--pulsar-ssl-use-key-store-tls",
        "--pulsar-ssl-keystore-path",
        authority.jks.to_str().unwrap(),
    ];
    let mut command = table.backfill_with(
        &[
            &flags[..],
            &["--pulsar-ssl-truststore-password", STORE_PASSWORD, "--pulsar-auth-plugin-class-name", &plugin],
        ]
        .concat(),
    );
    run(command.env("CASSANDRA_CDC_PULSAR_AUTH_PARAMS", jwt)).succeeds();
    assert_eq!(table.assert_sent(0..5), 5 * (confs.len() + 1));
}

#[test]
fn each_failure_names_its_cause() {
    let (table, stranger) = (secured_table(5), Authority::new("Stranger"));
    let expired = token(SUPERUSER, Some(SystemTime::now() - Duration::from_secs(600)));
    let old = Authority::shared().issue_expired(SUPERUSER);
    let (issuer, _) = stand_ins::oauth_issuer(Duration::from_secs(60));
    let key = table.scratch.write("client.json", r#"{"client_id": "backfill", "client_secret": "no"}"#);
    let wrong_client = json!({"issuerUrl": issuer, "privateKey": key});
    let cases = [
        (String::new(), "it requires credentials, and none were given"),
        (login("Token", &expired), "the token expired at"),
        (login("Token", &format!("{}x", token(SUPERUSER, None))), "it does not accept the token"),
        (login("Token", &token("nobody", None)), "not authorized"),
        (login("Basic", "userId:admin,password:guess"), "the user or the password is wrong"),
        (
            login("Tls", &format!("tlsCertFile:{},tlsKeyFile:{}", old.certificate.display(), old.key.display())),
            "client certificate",
        ),
        (login("OAuth2", &wrong_client.to_string()), "invalid_client"),
        (format!("{}tlsTrustCertsFilePath={}", admin_token(), stranger.pem.display()), "not from a trusted authority"),
    ];
    for (conf, cause) in cases {
        let finished = run(&mut with_conf(&table, &tls_conf(&table, &conf), &[])).exits_with(3).says(cause);
        assert!(!finished.to_string().contains("eyJ"), "a token is shown:\n{finished}");
    }
    run(&mut with_conf(&table, &tls_conf(&table, &login("Sasl", "")), &[]))
        .exits_with(2)
        .says("use AuthenticationToken");
    assert_eq!(table.published(), 0);
}

#[test]
fn host_names_are_verified_unless_turned_off() {
    let table = secured_table(5);
    let tls_port = table.pulsar.tls_service_url().trim_start_matches("pulsar+ssl://").parse().unwrap();
    let (sni_proxy, connections) = stand_ins::tunnel(tls_port);
    // Only the proxy is connected to, so the broker's name need not exist.
    let conf = format!(
        "{}proxyServiceUrl=pulsar+ssl://{sni_proxy}\nproxyProtocol=SNI\nbrokerServiceUrl=pulsar+ssl://broker.invalid",
        admin_token()
    );
    let conf = tls_conf(&table, &conf);
    run(&mut with_conf(&table, &conf, &[]))
        .exits_with(3)
        .says("host name broker.invalid")
        .says("tlsEnableHostnameVerification=false");
    run(&mut with_conf(&table, &conf, &["--pulsar-ssl-enable-hostname-verification=false"])).succeeds();
    assert!(connections.lock().unwrap().len() > 3);
    assert_eq!(table.assert_sent(0..5), 0);
}

#[test]
fn verify_names_its_subscription_after_the_role_where_the_namespace_asks_for_that() {
    let (table, namespace) = Table::in_namespace(secured_table(0).pulsar, 5);
    run(&mut with_conf(&table, &tls_conf(&table, &login("Token", &token(SUPERUSER, None))), &[])).succeeds();
    table.pulsar.admin().post(&format!("{namespace}/permissions/auditor"), &json!(["consume"]));
    table.pulsar.admin().post(&format!("{namespace}/subscriptionAuthMode"), &json!("Prefix"));
    let (plugin, token) = ("org.apache.pulsar.client.impl.auth.AuthenticationToken", token("auditor", None));
    let flags = ["--events", "--pulsar-auth-plugin-class-name", plugin, "--pulsar-auth-params", &token];
    run(&mut table.command("verify", &flags)).succeeds().says("5 keys in the table, 5 on");

    table.insert_numbers(5..6);
    let found = run(table.command("verify", &flags).arg("--agent-delay=1ms")).exits_with(1);
    assert!(found.stderr.contains(r#"--pulsar-auth-params="$PULSAR_AUTH_PARAMS""#) && !found.stderr.contains(&token));
}

#[test]
fn a_role_that_may_only_produce_can_backfill() {
    let table = secured_table(5);
    table.pulsar.admin().post(&format!("{}/permissions/writer", topic_path(&table.topic())), &json!(["produce"]));
    let finished = run(&mut with_conf(
        &table,
        &tls_conf(&table, &login("Token", &token("writer", None))),
        &["--skip-topic-checks"],
    ))
    .succeeds();
    let finished = finished.says("Batching: off").says("a superuser role would allow batches");
    assert_eq!(finished.stderr.matches("could not check").count(), 1, "{finished}");
    assert_eq!(table.assert_sent(0..5), 0);
}

#[test]
fn credentials_are_renewed_on_the_live_connection() {
    let life = Duration::from_secs(3);
    let (by_oauth, by_file) = (secured_table(2000), secured_table(2000));
    let (issuer, requests) = stand_ins::oauth_issuer(life);
    let key = by_oauth.scratch.write("client.json", r#"{"client_id": "backfill", "client_secret": "s3cret"}"#);
    let parameters = json!({"issuerUrl": issuer, "privateKey": format!("file://{}", key.display()), "audience": "a b"});
    let renew = || {
        let next = by_file.scratch.write("next", token(SUPERUSER, Some(SystemTime::now() + life)));
        std::fs::rename(next, by_file.scratch.join("token")).unwrap();
    };
    renew();
    let logins = [
        login("OAuth2", &parameters.to_string()),
        login("Token", &format!("file://{}", by_file.scratch.join("token").display())),
    ];
    let start = |table: &Table<'_>, login: &str| {
        spawn(&mut with_conf(table, &tls_conf(table, login), &["--max-rows-per-second", "200", "--verbose"]))
    };
    let mut runs = [start(&by_oauth, &logins[0]), start(&by_file, &logins[1])];
    while !runs.iter_mut().all(|running| running.has_ended()) {
        std::thread::sleep(Duration::from_millis(300));
        renew();
    }
    for (running, table) in runs.into_iter().zip([by_oauth, by_file]) {
        let finished = running.wait().succeeds();
        assert!(!finished.stderr.contains("waiting for Pulsar to take"), "it had to reconnect:\n{finished}");
        assert_eq!(table.assert_sent(0..2000), 0);
    }
    let requests = requests.lock().unwrap();
    assert!(requests.len() >= 3 && requests.iter().all(|form| form.ends_with("&audience=a+b")), "{requests:?}");
}

#[test]
fn pulsars_own_proxy_is_followed() {
    let table = Table { partitions: 2, ..Table::new(Table::NUMBERS) }.create();
    table.insert_numbers(0..20);
    let proxy = harness::pulsar_proxy::PulsarProxy::before(table.pulsar);
    let finished =
        run(&mut table.backfill_with(&["--pulsar-url", &proxy.service_url, "--pulsar-admin-url", &proxy.admin_url]))
            .succeeds();
    finished.says(if major_version(table.pulsar) >= 4 { "Batching: on, in slot" } else { "Batching: off" });
    assert_eq!(table.assert_sent(0..20), 0);
}

#[test]
fn a_listener_name_picks_the_address_that_the_broker_gives() {
    let (port, outside) = (harness::free_port(), harness::free_port());
    let (tunnel, connections) = stand_ins::tunnel(([127, 0, 0, 1], outside).into());
    let conf = format!(
        "advertisedListeners=inside:pulsar://127.0.0.1:{port},outside:pulsar://{tunnel}\ninternalListenerName=inside\n\
         bindAddresses=inside:pulsar://127.0.0.1:{port},outside:pulsar://127.0.0.1:{outside}"
    );
    let pulsar = Pulsar::builder().conf(&conf).start();
    let table = Table::on(Cassandra::shared(), &pulsar, Table::NUMBERS).create();
    table.insert_numbers(0..5);
    let with_listener =
        |url: String, name| run(&mut table.backfill_with(&["--pulsar-url", &url, "--pulsar-listener-name", name]));
    with_listener(pulsar.admin_url(), "outside").succeeds();
    assert!(!connections.lock().unwrap().is_empty());
    // In a binary lookup a standalone broker sends clients back through the service URL, whatever the listener's address.
    with_listener(pulsar.service_url(), "outside").succeeds();
    with_listener(pulsar.service_url(), "nowhere").exits_with(3).says("nowhere");
    assert_eq!(table.assert_sent(0..5), 5);

    let table = table.with_data_topic(0);
    for mut command in [
        table.direct(&["--dry-run"]),
        table.backfill_with(&["--events-topic", "new", "--create-subscription", "connector"]),
        table.command("verify", &["--events"]),
    ] {
        let finished = run(command.args(["--pulsar-listener-name", "nowhere"])).exits_with(3);
        finished.says("cannot find the broker of").says("--pulsar-listener-name nowhere");
    }
}
