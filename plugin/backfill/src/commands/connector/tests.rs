use clap::{Args, FromArgMatches};
use engine::secret::ExposeSecret;

use super::*;
use crate::cassandra::options::CassandraOptions;

const YAML: &str = "
name: orders
topicName: persistent://acme/prod/orders
configs:
  keyspace: shop
  table: orders
  events:
    topic: persistent://acme/prod/changes
    subscription.name: cdc
  outputFormat: json
  contactPoints: [db1, db2]
  port: 9142
  loadBalancing.localDc: east
  auth: {provider: PLAIN, username: cdc, password: hunter2}
  ssl:
    provider: JDK
    hostnameValidation: false
    keystore: {path: , password: }
    truststore: {path: 'base64:dHJ1 c3Q=', password: 123456}
";
const JSON: &str = r#"{
	"tenant": "acme", "topicName": "persistent://acme/prod/orders", "parallelism": 1,
	"configs": {"keyspace": "shop", "table": "orders", "events.topic": "persistent:\/\/acme/prod/changes",
		"events.subscription.name": "cdc", "outputFormat": "json", "contactPoints": "db1, db2", "port": 9142.0,
		"loadBalancing.localDc": "east", "auth.username": "cdc", "auth.password": "hunter2", "ssl.provider": "JDK",
		"ssl.hostnameValidation": "false", "ssl.truststore.path": "base64:dHJ1c3Q\u003d", "ssl.truststore.password": "123456"}
}"#;

fn options(flags: &[&str]) -> CassandraOptions {
    let command = CassandraOptions::augment_args(clap::Command::new("test"));
    CassandraOptions::from_arg_matches(&command.get_matches_from([&["test"], flags].concat())).unwrap()
}

fn completed(text: &[u8], flags: &[&str]) -> anyhow::Result<(CassandraOptions, Vec<tempfile::NamedTempFile>)> {
    let mut options = options(flags);
    complete_cassandra_options(&mut options, &[ConnectorConfig::parse(text, "test")?]).map(|copies| (options, copies))
}

#[test]
fn every_form_of_the_settings_gives_the_same() {
    let utf16: Vec<u8> = format!("\u{feff}{JSON}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for text in [YAML.as_bytes(), JSON.as_bytes(), format!("\u{feff}{}", YAML.replace('\n', "\r\n")).as_bytes(), &utf16]
    {
        let connector = ConnectorConfig::parse(text, "test").unwrap();
        assert_eq!(
            [
                &connector.keyspace,
                &connector.table,
                &connector.events_topic,
                &connector.subscription,
                &connector.columns
            ],
            ["shop", "orders", "persistent://acme/prod/changes", "cdc", ".*"]
        );
        assert_eq!(connector.data_topic.as_deref(), Some("persistent://acme/prod/orders"));
        assert_eq!(connector.output_format, Some(OutputFormat::Json));
        assert!(!format!("{connector:?}").contains("hunter2"));

        let (options, _copies) = completed(text, &[]).unwrap();
        assert_eq!((options.hosts.join(" ").as_str(), options.driver.default_port), ("db1 db2", 9142));
        assert_eq!((options.datacenter.as_deref(), options.username.as_deref()), (Some("east"), Some("cdc")));
        assert_eq!((options.uses_tls(), options.hostname_validation, options.keystore), (true, Some(false), None));
        assert_eq!(std::fs::read(options.truststore.unwrap()).unwrap(), b"trust");
        assert_eq!(
            [options.password, options.truststore_password].map(|it| it.unwrap().expose_secret().to_owned()),
            ["hunter2", "123456"]
        );
    }
}

#[test]
fn flags_win_and_another_user_does_not_get_the_password() {
    let flags = ["--export-host", "other", "--export-username", "me", "--export-ssl=false"];
    let (options, copies) = completed(YAML.as_bytes(), &flags).unwrap();
    assert_eq!((options.hosts.join(" ").as_str(), options.driver.default_port), ("other", 9042));
    assert!(options.password.is_none() && !options.uses_tls() && copies.is_empty());
}

#[test]
fn a_refusal_names_its_cause_and_no_password() {
    for (from, to, cause) in [
        ("  table: orders\n", "", "no setting table"),
        ("outputFormat: json", "outputFormat: xml", "outputFormat must be"),
        ("provider: PLAIN, username: cdc", "provider: GSSAPI", "Kerberos"),
        ("provider: JDK", "provider: TLS", "ssl.provider must be"),
        ("base64:dHJ1 c3Q=", "/hunter2", "not on this machine"),
        ("password: hunter2}", "password: \"hunter2}", "neither YAML nor JSON"),
        ("password: hunter2}", "password: !!int hunter2}", "neither YAML nor JSON"),
        ("password: hunter2}", "password: *hunter2}", "neither YAML nor JSON"),
    ] {
        let refusal = format!("{:#}", completed(YAML.replace(from, to).as_bytes(), &[]).unwrap_err());
        assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{refusal}");
    }
    assert!(ConnectorConfig::parse("[".repeat(10_000).as_bytes(), "test").is_err());
}

#[test]
fn connectors_that_may_read_different_clusters_are_refused() {
    for (from, to, cause) in
        [("9142", "9143", "Cassandra nodes"), ("db1, db2", "db3", "Cassandra nodes"), ("east", "west", "datacenters")]
    {
        let connectors =
            [YAML, &YAML.replace(from, to)].map(|text| ConnectorConfig::parse(text.as_bytes(), "test").unwrap());
        let refusal = complete_cassandra_options(&mut options(&[]), &connectors).unwrap_err().to_string();
        assert!(refusal.contains(&format!("name different {cause}")), "{refusal}");
    }
}
