//! Checks a server's certificate as Java's clients do, with errors that name the setting to change.

use std::net::IpAddr;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::failure::TlsFailure;

#[derive(Clone, Debug)]
pub struct Checks {
    pub chain: bool,
    pub host_name: bool,
    pub aliases: Aliases,
    /// The settings that an error tells the user about.
    pub trust_setting: &'static str,
    pub host_name_setting: &'static str,
}

/// Other names that a certificate may carry than the one we connected by.
#[derive(Clone, Debug)]
pub enum Aliases {
    None,
    /// The server is behind a proxy that routes by SNI, and has one of these names.
    Fixed(Vec<String>),
    /// The Cassandra driver connects by address. A name counts if it resolves to that address, and is one of these or
    /// the address's own in reverse DNS.
    Resolving(Vec<String>),
}

impl Aliases {
    fn of(&self, server: &ServerName<'_>) -> Vec<String> {
        match (self, server) {
            (Aliases::Fixed(names), _) => names.clone(),
            (Aliases::Resolving(names), ServerName::IpAddress(address)) => {
                let address = IpAddr::from(*address);
                let resolves =
                    |name: &String| dns_lookup::lookup_host(name).is_ok_and(|mut all| all.any(|one| one == address));
                names.iter().cloned().chain(dns_lookup::lookup_addr(&address)).filter(resolves).collect()
            }
            _ => Vec::new(),
        }
    }
}

#[derive(Debug)]
pub struct Verifier {
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    checks: Checks,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(
        trusted: Vec<CertificateDer<'static>>,
        checks: Checks,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Verifier {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        Verifier { trusted, roots, checks, algorithms }
    }

    fn chain_error(&self, error: Error) -> Error {
        match error {
            Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
                TlsFailure::UntrustedIssuer { setting: self.checks.trust_setting }.into()
            }
            other => other,
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.checks.chain {
            return Ok(ServerCertVerified::assertion());
        }
        let certificate = ParsedCertificate::try_from(end_entity)?;
        // Cassandra clusters often put each node's self-signed certificate in the trust store.
        if !self.trusted.contains(end_entity) {
            verify_server_cert_signed_by_trust_anchor(
                &certificate,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            )
            .map_err(|error| self.chain_error(error))?;
        }
        let names = |name: &ServerName<'_>| verify_server_name(&certificate, name).is_ok();
        let names_alias =
            || self.checks.aliases.of(server).into_iter().flat_map(ServerName::try_from).any(|alias| names(&alias));
        if self.checks.host_name && !names(server) && !names_alias() {
            let host = server.to_str().into_owned();
            return Err(TlsFailure::WrongHostName { host, setting: self.checks.host_name_setting }.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
