//! A secret in the wrong place or form is never printed, and never goes to plain HTTP on an HTTPS issuer's word.

use std::time::Duration;

use harness::Finished;
use harness::process::run;
use harness::tls::Authority;
use serde_json::{Value, json};

use crate::support::{Table, stand_ins};

const SECRET: &str = "HUNTER2";
const CLIENT_KEY: &str = r#"{"client_id":"backfill","client_secret":"s3cret"}"#;

fn login(plugin: &str, parameters: &str) -> Vec<String> {
    ["--pulsar-auth-plugin-class-name", plugin, "--pulsar-auth-params", parameters].map(String::from).into()
}

fn oauth(parameters: Value) -> Vec<String> {
    login("AuthenticationOAuth2", &parameters.to_string())
}

fn backfill(table: &Table<'_>, flags: &[String]) -> Finished {
    let flags: Vec<&str> = flags.iter().map(String::as_str).chain(["--verbose", "--report", "report.json"]).collect();
    run(&mut table.backfill_with(&flags))
}

#[test]
fn a_misplaced_or_malformed_secret_is_not_printed() {
    let table = Table::of_numbers(3);
    let (issuer, _) = stand_ins::oauth_issuer(Duration::from_secs(60));
    let words = |line: &str| line.split(' ').map(String::from).collect::<Vec<_>>();
    let with_key = |key: &str| oauth(json!({"issuerUrl": issuer, "privateKey": key}));
    let over_tls = |flags: Vec<String>| [words("--pulsar-url pulsar+ssl://127.0.0.1:1"), flags].concat();
    table.scratch.write("joined.conf", "tlsAllowInsecureConnection=false\\\nauthParams=token:HUNTER2\n");
    let cases = [
        (with_key(r#"{"client_id":"a","client_secret":"HUNTER2"}"#), "invalid_client"),
        (with_key(r#"{"client_secret":"HUNTER2""#), "privateKey does not hold JSON"),
        (with_key("data:application/json;base64HUNTER2"), "privateKey is not a valid data: URL"),
        (with_key(SECRET), "the file named by privateKey"),
        (with_key("file://HUNTER2/HUNTER2"), "privateKey is not a valid file URL"),
        (oauth(json!({"issuerUrl": "http://a:HUNTER2@127.0.0.1:1", "privateKey": CLIENT_KEY})), "issuerUrl"),
        (login("AuthenticationToken", "file:HUNTER2"), "--pulsar-auth-params"),
        (login(SECRET, "AuthenticationToken"), "is not supported"),
        (over_tls(login("AuthenticationTls", "tlsCertFile:HUNTER2,tlsKeyFile:HUNTER2")), "tlsCertFile"),
        (over_tls(words("--pulsar-ssl-key-path HUNTER2")), "--pulsar-ssl-key-path"),
        (words("--pulsar-url pulsar://a:HUNTER2@127.0.0.1:1"), "login"),
        (words("--pulsar-client-conf authParams=HUNTER2"), "--pulsar-client-conf"),
        (words("--pulsar-client-conf joined.conf"), "must be true or false"),
        (words("--export-username u --export-password-file HUNTER2"), "--export-password-file"),
        (words("--export-username u --export-password my HUNTER2"), "in quotes"),
        (words("--export-ssl-keystore-path HUNTER2"), "--export-ssl-keystore-path"),
        (words("--export-dsbulk-option --driver.ssl.openssl.privateKey=HUNTER2"), "--export-ssl-key-path"),
        (words("--export-host u:HUNTER2@127.0.0.1"), "HOST:PORT"),
    ];
    for (flags, cause) in cases {
        let finished = backfill(&table, &flags).says(cause);
        let report = std::fs::read_to_string(table.scratch.join("report.json")).unwrap_or_default();
        assert!(!finished.status.success(), "{finished}");
        assert!(!format!("{}{}{report}", finished.stdout, finished.stderr).contains(SECRET), "{finished}");
    }
    assert_eq!(table.published(), 0);
}

#[test]
fn an_inline_key_and_a_redirected_discovery_work() {
    let table = Table::of_numbers(3);
    let (issuer, forms) = stand_ins::oauth_issuer(Duration::from_secs(60));
    backfill(&table, &oauth(json!({"issuerUrl": format!("{issuer}/moved"), "privateKey": CLIENT_KEY}))).succeeds();
    assert_eq!((forms.lock().unwrap().len(), table.assert_sent(0..3)), (1, 0));
}

#[test]
fn an_https_issuer_cannot_send_the_secret_to_plain_http() {
    let table = Table::of_numbers(3);
    let (plain, forms) = stand_ins::oauth_issuer(Duration::from_secs(60));
    let issuers = [
        stand_ins::https_server(200, json!({"token_endpoint": format!("{plain}/token")})),
        stand_ins::https_server(302, json!({"location": format!("{plain}/.well-known/openid-configuration")})),
    ];
    for issuer in issuers {
        let (key, trust) = (format!("data:application/json,{CLIENT_KEY}"), &Authority::shared().pem);
        let flags = oauth(json!({"issuerUrl": issuer, "privateKey": key, "trustCertsFilePath": trust}));
        backfill(&table, &flags).exits_with(3).says("plain HTTP");
    }
    assert_eq!((forms.lock().unwrap().len(), table.published()), (0, 0));
}
