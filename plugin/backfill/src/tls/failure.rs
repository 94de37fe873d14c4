//! Why a TLS connection failed, and what to do about it.

use std::error::Error;
use std::io;

use rustls::{AlertDescription, OtherError};

/// Each message gives the cause and the cure.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TlsFailure {
    #[error("the server's certificate is not from a trusted authority; give its CA in {setting}")]
    UntrustedIssuer { setting: &'static str },
    #[error(
        "the server's certificate does not have the host name {host} among its subject alternative names; \
         connect by a name that it has, or set {setting}"
    )]
    WrongHostName { host: String, setting: &'static str },
    #[error("the server's certificate is not valid: {0}")]
    InvalidCertificate(rustls::CertificateError),
    #[error("the server wants a valid client certificate")]
    ClientCertificateRefused,
    #[error(
        "the server accepts none of our cipher suites. CBC suites, and DHE or RSA key exchange, are not supported; \
         enable a suite such as TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256 on the server. If it has one, it may want a \
         client certificate, since TLS 1.2 has one alert (handshake_failure) for both"
    )]
    NoCommonCipherSuite,
    #[error("the server accepts none of our TLS versions; enable TLSv1.2 or TLSv1.3 on both sides")]
    NoCommonVersion,
    #[error("the server does not speak TLS on that port")]
    NotTls,
}

impl TlsFailure {
    /// Looks for a TLS failure in `error` and its causes.
    pub fn find(error: &(dyn Error + 'static)) -> Option<TlsFailure> {
        if let Some(error) = error.downcast_ref() {
            return TlsFailure::from_rustls(error);
        }
        // An `io::Error` leaves the error that it wraps out of the chain of sources.
        match error.downcast_ref::<io::Error>() {
            Some(error) => TlsFailure::find(error.get_ref()?),
            None => TlsFailure::find(error.source()?),
        }
    }

    fn from_rustls(error: &rustls::Error) -> Option<TlsFailure> {
        use AlertDescription::*;
        Some(match error {
            rustls::Error::Other(OtherError(ours)) => ours.downcast_ref::<TlsFailure>()?.clone(),
            rustls::Error::InvalidCertificate(problem) => TlsFailure::InvalidCertificate(problem.clone()),
            rustls::Error::AlertReceived(
                CertificateRequired
                | BadCertificate
                | CertificateUnknown
                | CertificateExpired
                | CertificateRevoked
                | UnsupportedCertificate
                | UnknownCA,
            ) => TlsFailure::ClientCertificateRefused,
            rustls::Error::AlertReceived(HandshakeFailure | InsufficientSecurity) => TlsFailure::NoCommonCipherSuite,
            rustls::Error::AlertReceived(ProtocolVersion) | rustls::Error::PeerIncompatible(_) => {
                TlsFailure::NoCommonVersion
            }
            rustls::Error::InvalidMessage(_) => TlsFailure::NotTls,
            _ => return None,
        })
    }
}

impl From<TlsFailure> for rustls::Error {
    fn from(failure: TlsFailure) -> rustls::Error {
        rustls::Error::Other(OtherError(std::sync::Arc::new(failure)))
    }
}

/// The cause and the cure of a failed connection, if TLS is to blame. Print it in place of `error`.
pub fn advice(error: &anyhow::Error) -> Option<TlsFailure> {
    TlsFailure::find(error.as_ref())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_found_under_context_and_io_errors() {
        let wrapped =
            |error: rustls::Error| anyhow::Error::from(io::Error::other(io::Error::other(error))).context("x");
        let untrusted = TlsFailure::UntrustedIssuer { setting: "--trust" };
        assert_eq!(advice(&wrapped(untrusted.clone().into())), Some(untrusted));
        let alert = rustls::Error::AlertReceived(AlertDescription::HandshakeFailure);
        assert_eq!(advice(&wrapped(alert)), Some(TlsFailure::NoCommonCipherSuite));
        assert_eq!(advice(&io::Error::from(io::ErrorKind::ConnectionRefused).into()), None);
    }
}
