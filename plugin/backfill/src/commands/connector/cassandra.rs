//! Fills in how to reach Cassandra from a connector's settings, wherever no flag has said it.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use engine::Failure;
use tempfile::NamedTempFile;

use super::ConnectorConfig;
use super::settings::Settings;
use crate::cassandra::options::CassandraOptions;

const HOSTS: &[&str] = &["contactPoints", "datastax-java-driver.basic.contact-points"];
const BUNDLE: &[&str] = &["cloud.secureConnectBundle", "datastax-java-driver.basic.cloud.secure-connect-bundle"];
const DATACENTER: &[&str] =
    &["loadBalancing.localDc", "datastax-java-driver.basic.load-balancing-policy.local-datacenter"];
const USERNAME: &[&str] = &["auth.username", "datastax-java-driver.advanced.auth-provider.username"];
const PASSWORD: &[&str] = &["auth.password", "datastax-java-driver.advanced.auth-provider.password"];
const DRIVER_TLS: &str = "datastax-java-driver.advanced.ssl-engine-factory";

/// Returns the private copies of the files that the settings hold in Base64. They are deleted when it is dropped.
pub fn complete_cassandra_options(
    options: &mut CassandraOptions,
    connectors: &[ConnectorConfig],
) -> anyhow::Result<Vec<NamedTempFile>> {
    let Some(first) = connectors.first() else { return Ok(Vec::new()) };
    let shares_a_node = |other: &&ConnectorConfig| {
        let [ours, theirs] = [first, other].map(|connector| connector.settings.list(HOSTS));
        let agree_on = |names| first.settings.get(names) == other.settings.get(names);
        let [our_port, their_port] =
            [first, other].map(|connector| connector.settings.get(&["port"]).unwrap_or("9042"));
        agree_on(BUNDLE) && our_port == their_port && (ours == theirs || ours.iter().any(|host| theirs.contains(host)))
    };
    if let Some(other) = connectors.iter().find(|other| !shares_a_node(other)).filter(|_| !has_address(options)) {
        return Err(Failure::usage(format!(
            "{} and {} name different Cassandra nodes; give --export-host, or run them one by one",
            first.origin, other.origin
        )));
    }
    let is_elsewhere = |other: &&ConnectorConfig| other.settings.get(DATACENTER) != first.settings.get(DATACENTER);
    if let Some(other) = connectors.iter().find(is_elsewhere).filter(|_| options.datacenter.is_none()) {
        return Err(Failure::usage(format!(
            "{} and {} name different datacenters; give --export-local-datacenter, or run them one by one",
            first.origin, other.origin
        )));
    }
    let mut completion = Completion { settings: &first.settings, options, copies: Vec::new() };
    let completed = completion.address().and_then(|()| completion.login()).and_then(|()| completion.tls());
    completed.map_err(|error| Failure::usage(format!("{}: {error:#}", first.origin)))?;
    Ok(completion.copies)
}

fn has_address(options: &CassandraOptions) -> bool {
    !options.hosts.is_empty() || options.bundle.is_some()
}

struct Completion<'a> {
    settings: &'a Settings,
    options: &'a mut CassandraOptions,
    copies: Vec<NamedTempFile>,
}

impl Completion<'_> {
    fn address(&mut self) -> anyhow::Result<()> {
        self.options.datacenter = self.options.datacenter.take().or(self.settings.get(DATACENTER).map(str::to_owned));
        if has_address(self.options) {
            return Ok(());
        }
        self.options.bundle = self.file(None, BUNDLE, "--export-bundle")?;
        self.options.hosts = self.settings.list(HOSTS);
        if let Some(port) = self.settings.get(&["port"]) {
            self.options.driver.default_port = port.parse().context("port must be a number up to 65535")?;
        }
        ensure!(has_address(self.options), "it has no contactPoints; give --export-host");
        Ok(())
    }

    fn login(&mut self) -> anyhow::Result<()> {
        let (options, user) = (&mut *self.options, self.settings.get(USERNAME));
        if options.username.is_none()
            && self.settings.get(&["auth.provider"]).is_some_and(|it| it.eq_ignore_ascii_case("GSSAPI"))
        {
            bail!("the connector logs in with Kerberos, and only password login is supported; give --export-username");
        }
        // The connector's password is not offered for another user.
        if user.is_some() && options.username.as_deref().is_none_or(|given| Some(given) == user) {
            options.username = user.map(str::to_owned);
            options.password = options.password.take().or(self.settings.get(PASSWORD).map(Into::into));
        }
        Ok(())
    }

    fn tls(&mut self) -> anyhow::Result<()> {
        let provider = self.settings.get(&["ssl.provider"]).unwrap_or("None").to_lowercase();
        ensure!(matches!(&*provider, "none" | "jdk" | "openssl"), "ssl.provider must be None, JDK or OpenSSL");
        let uses_tls = provider != "none" || self.settings.get(&[&format!("{DRIVER_TLS}.class")]).is_some();
        if !uses_tls || self.options.tls == Some(false) {
            return Ok(());
        }
        let (settings, given) = (self.settings, self.options.clone());
        let driver = |name: &str| format!("{DRIVER_TLS}.{name}");
        let password = |names: &[&str]| settings.get(names).map(Into::into);
        let truststore = ["ssl.truststore.path", &driver("truststore-path")];
        let keystore = match &*provider {
            "openssl" => ["ssl.openssl.keyCertChain"; 2],
            _ => ["ssl.keystore.path", &driver("keystore-path")],
        };
        let has_own_identity = given.keystore.is_some() || provider != "openssl";
        let validation = settings.get(&["ssl.hostnameValidation", &driver("hostname-validation")]);
        let validation = validation.map(|text| text.to_lowercase().parse()).transpose();
        *self.options = CassandraOptions {
            tls: Some(true),
            truststore: self.file(given.truststore, &truststore, "--export-ssl-truststore-path")?,
            truststore_password: (given.truststore_password)
                .or(password(&["ssl.truststore.password", &driver("truststore-password")])),
            keystore: self.file(given.keystore, &keystore, "--export-ssl-keystore-path")?,
            keystore_password: (given.keystore_password)
                .or(password(&["ssl.keystore.password", &driver("keystore-password")])),
            key: match has_own_identity {
                true => given.key,
                false => self.file(given.key, &["ssl.openssl.privateKey"], "--export-ssl-key-path")?,
            },
            cipher_suites: match given.cipher_suites.is_empty() {
                true => settings.list(&["ssl.cipherSuites", &driver("cipher-suites")]),
                false => given.cipher_suites,
            },
            hostname_validation: (given.hostname_validation)
                .or(validation.context("ssl.hostnameValidation must be true or false")?),
            ..given
        };
        Ok(())
    }

    /// The `given` file, or else the one that a setting names or holds.
    fn file(&mut self, given: Option<PathBuf>, names: &[&str], flag: &str) -> anyhow::Result<Option<PathBuf>> {
        let Some(value) = self.settings.get(names).filter(|_| given.is_none()) else { return Ok(given) };
        let Some(encoded) = value.strip_prefix("base64:") else {
            let path = PathBuf::from(value);
            ensure!(path.exists(), "the file of {} is not on this machine; give a copy as {flag}", names[0]);
            return Ok(Some(path));
        };
        let bytes = base64_simd::forgiving_decode_to_vec(encoded.as_bytes()).ok();
        let mut copy = NamedTempFile::new().context("cannot create a temporary file")?;
        copy.write_all(&bytes.with_context(|| format!("{} is not Base64", names[0]))?)?;
        let path = copy.path().to_owned();
        self.copies.push(copy);
        Ok(Some(path))
    }
}
