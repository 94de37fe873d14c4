//! TLS settings, the same for Cassandra and for Pulsar, turned into a rustls configuration.

mod failure;
pub mod stores;
mod verifier;

use std::sync::Arc;

use anyhow::{Context, ensure};
pub use failure::{TlsFailure, advice};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, SupportedCipherSuite, SupportedProtocolVersion};
use stores::Identity;
pub use stores::Store;
pub use verifier::{Aliases, Checks};

#[derive(Clone, Debug)]
pub struct TlsSettings {
    /// The system's authorities are trusted only when this is `None`.
    pub trust: Option<Store>,
    /// The stores that together hold the client's key and certificates.
    pub identity: Vec<Store>,
    /// The key store doubles as the trust store, and may hold no key.
    pub identity_is_optional: bool,
    /// The protocols to offer, in Java's names. An empty list offers all that are supported, as does one of suites.
    pub protocols: Vec<String>,
    pub cipher_suites: Vec<String>,
    pub checks: Checks,
}

impl TlsSettings {
    pub fn client_config(&self) -> anyhow::Result<ClientConfig> {
        let trusted = match &self.trust {
            Some(store) => stores::read_certificates(store)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        self.config_from(trusted, stores::read_identity(&self.identity, self.identity_is_optional)?)
    }

    /// Like [`TlsSettings::client_config`], with the stores' contents given.
    pub fn config_from(
        &self,
        trusted: Vec<CertificateDer<'static>>,
        identity: Option<Identity>,
    ) -> anyhow::Result<ClientConfig> {
        let mut provider = aws_lc_rs::default_provider();
        provider.cipher_suites = chosen(&provider.cipher_suites, &self.cipher_suites, "cipher suites", suite_name)?;
        let versions = chosen(rustls::ALL_VERSIONS, &self.protocols, "TLS protocols", protocol_name)?;
        // A version offered without one of its suites would fail with a server that prefers it.
        let has_suite = |version: &&SupportedProtocolVersion| {
            provider.cipher_suites.iter().any(|suite| suite.version() == *version)
        };
        let versions: Vec<_> = versions.into_iter().filter(has_suite).collect();

        let verifier =
            verifier::Verifier::new(trusted, self.checks.clone(), provider.signature_verification_algorithms);
        let builder = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_protocol_versions(&versions)
            .context("none of the chosen cipher suites belongs to one of the chosen TLS protocols")?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        match identity {
            Some(Identity { chain, key }) => {
                builder.with_client_auth_cert(chain, key).context("cannot use the client certificate and its key")
            }
            None => Ok(builder.with_no_client_auth()),
        }
    }
}

/// Java's lists name things that we lack, such as TLS 1.0, beside things that we have.
fn chosen<T: Copy>(all: &[T], wanted: &[String], what: &str, name: fn(&T) -> String) -> anyhow::Result<Vec<T>> {
    let is_wanted =
        |one: &T| wanted.is_empty() || wanted.iter().any(|text| text.trim().eq_ignore_ascii_case(&name(one)));
    let chosen: Vec<T> = all.iter().copied().filter(is_wanted).collect();
    let names: Vec<String> = all.iter().map(name).collect();
    ensure!(
        !chosen.is_empty(),
        "none of the {what} {} is supported; choose from {}",
        wanted.join(", "),
        names.join(", ")
    );
    Ok(chosen)
}

fn suite_name(suite: &SupportedCipherSuite) -> String {
    format!("{:?}", suite.suite()).replace("TLS13_", "TLS_")
}

fn protocol_name(version: &&SupportedProtocolVersion) -> String {
    format!("{:?}", version.version).replace('_', ".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_in_javas_names() {
        let wanted = |names: &[&str]| names.iter().map(|name| name.to_string()).collect::<Vec<_>>();
        let versions = |names| chosen(rustls::ALL_VERSIONS, &wanted(names), "protocols", protocol_name);
        assert_eq!(versions(&["TLSv1.2", "TLSv1.1", "TLSv1"]).unwrap(), [&rustls::version::TLS12]);
        assert!(versions(&["TLSv1"]).unwrap_err().to_string().ends_with("choose from TLSv1.3, TLSv1.2"));
        let suites = wanted(&["TLS_AES_128_GCM_SHA256", "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"]);
        assert_eq!(chosen(aws_lc_rs::ALL_CIPHER_SUITES, &suites, "suites", suite_name).unwrap().len(), 2);
    }
}
