//! The harness against the real servers.

use std::net::TcpStream;

use harness::tls::Authority;
use harness::{Cassandra, Pulsar, PulsarCli, process, pulsar_cli};

#[test]
fn cassandra_comes_back_after_a_kill() {
    let cassandra = Cassandra::builder().login().tls(Authority::shared(), true).start();
    cassandra.kill(0);
    assert!(TcpStream::connect(cassandra.address()).is_err());
    cassandra.restart(0);
    process::run(cassandra.nodetool(0).arg("version")).succeeds().says(cassandra.version());

    let (address, folder) = (cassandra.address(), cassandra.storage_folder(0));
    drop(cassandra);
    assert!(TcpStream::connect(address).is_err() && !folder.exists());
}

#[test]
fn pulsar_keeps_its_topics_through_a_kill() {
    let pulsar = Pulsar::builder().login().tls(Authority::shared()).start();
    pulsar.admin().create_topic("kept", 2);
    pulsar.admin().create_subscription("kept", "reader");
    pulsar.restart();

    let identity = Authority::shared().issue(harness::pulsar::SUPERUSER);
    let conf = format!(
        "webServiceUrl={}\ntlsTrustCertsFilePath={}\nauthPlugin=org.apache.pulsar.client.impl.auth.AuthenticationTls\n\
         authParams=tlsCertFile:{},tlsKeyFile:{}",
        pulsar.tls_admin_url(),
        Authority::shared().pem.display(),
        identity.certificate.display(),
        identity.key.display()
    );
    let cli = PulsarCli::new(pulsar_cli::VERSIONS[0], &conf);
    process::run(cli.admin().args(["topics", "subscriptions", "kept"])).succeeds().says("reader");
}
