//! Why a connection to a node failed. The driver wraps each cause in several layers of its own.

use std::io;

use scylla::errors::{
    BrokenConnectionError, BrokenConnectionErrorKind, ConnectionError, ConnectionPoolError,
    ConnectionSetupRequestErrorKind as SetupError, DbError, FrameHeaderParseError, MetadataError, NewSessionError,
};

use crate::tls::TlsFailure;

#[derive(Debug, thiserror::Error)]
pub enum ConnectFailure {
    /// Nothing took the TCP connection.
    #[error("{0}")]
    Unreachable(String),
    #[error("the node requires a login")]
    LoginRequired,
    #[error("{0}")]
    LoginRefused(String),
    #[error(transparent)]
    Tls(TlsFailure),
    #[error("the node allows only protocol V5 and later")]
    ProtocolTooNew,
    /// The other end took the connection, but did not answer in CQL.
    #[error("{0}")]
    Broken(&'static str),
    #[error("{0}")]
    Other(String),
}

impl ConnectFailure {
    pub const NO_ANSWER: ConnectFailure = ConnectFailure::Broken("the node did not answer");
    const CLOSED: ConnectFailure = ConnectFailure::Broken("the connection was closed");

    pub fn of_session(error: &NewSessionError) -> ConnectFailure {
        tracing::debug!("a session could not be opened: {error}");
        match error {
            NewSessionError::MetadataError(MetadataError::ConnectionPoolError(pool)) => Self::of_pool(pool),
            other => Self::Other(other.to_string()),
        }
    }

    pub fn of_pool(error: &ConnectionPoolError) -> ConnectFailure {
        let ConnectionPoolError::Broken { last_connection_error } = error else {
            return Self::Other("no node is connected".to_owned());
        };
        match last_connection_error {
            ConnectionError::ConnectTimeout => Self::Unreachable("the connection timed out".to_owned()),
            ConnectionError::IoError(error) => Self::of_io(error),
            ConnectionError::BrokenConnection(broken) => Self::of_broken(broken),
            ConnectionError::ConnectionSetupRequestError(setup) => match &setup.error {
                SetupError::BrokenConnection(broken) => Self::of_broken(broken),
                SetupError::MissingAuthentication => Self::LoginRequired,
                SetupError::DbError(DbError::AuthenticationError, message)
                | SetupError::AuthChallengeEvaluationError(message) => Self::LoginRefused(message.clone()),
                SetupError::DbError(DbError::ProtocolError, message) if message.contains("protocol version") => {
                    Self::ProtocolTooNew
                }
                SetupError::DbError(_, message) => Self::Other(message.clone()),
                other => Self::Other(other.to_string()),
            },
            other => Self::Other(other.to_string()),
        }
    }

    pub fn of_broken(error: &BrokenConnectionError) -> ConnectFailure {
        use FrameHeaderParseError::{BodyChunkIoError, ConnectionClosed, HeaderIoError, VersionNotSupported};
        match error.downcast_ref() {
            Some(BrokenConnectionErrorKind::FrameHeaderParseError(frame)) => match frame {
                HeaderIoError(error) | BodyChunkIoError(_, error) => Self::of_io(error),
                ConnectionClosed(..) => Self::CLOSED,
                VersionNotSupported(5 | 6) => Self::ProtocolTooNew,
                _ => Self::Broken("the answer is not in Cassandra's protocol"),
            },
            Some(BrokenConnectionErrorKind::WriteError(error)) => Self::of_io(error),
            Some(BrokenConnectionErrorKind::KeepaliveTimeout(_)) => Self::NO_ANSWER,
            _ => Self::CLOSED,
        }
    }

    fn of_io(error: &io::Error) -> ConnectFailure {
        use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
        match (TlsFailure::find(error), error.kind()) {
            (Some(failure), _) => Self::Tls(failure),
            (None, BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof) => Self::CLOSED,
            (None, io::ErrorKind::InvalidData) => Self::Other(error.to_string()),
            (None, _) => Self::Unreachable(error.to_string()),
        }
    }

    /// The cause with its cure. `place` is "at ADDRESS" or "through BUNDLE".
    pub fn explain(&self, place: &str, uses_tls: bool) -> String {
        match self {
            Self::Unreachable(_) => format!("cannot reach Cassandra {place}; check --export-host: {self}"),
            Self::LoginRequired => {
                format!("Cassandra {place} requires a login; give --export-username and --export-password")
            }
            Self::LoginRefused(_) => {
                format!("Cassandra {place} refused the login; check --export-username and --export-password: {self}")
            }
            Self::Tls(TlsFailure::ClientCertificateRefused) => {
                format!("Cassandra {place} wants a valid client certificate; check --export-ssl-keystore-path")
            }
            Self::Tls(_) => format!("TLS with Cassandra {place} failed: {self}"),
            Self::ProtocolTooNew => format!(
                "Cassandra {place} allows only protocol V5 and later, and this tool speaks only V4; on each node, run \
                 `nodetool enableoldprotocolversions`, or set native_transport_allow_older_protocols: true"
            ),
            Self::Broken(_) if uses_tls => format!(
                "cannot talk to Cassandra {place}; check that it expects TLS, and whether it wants a client \
                 certificate: {self}"
            ),
            Self::Broken(_) => {
                format!(
                    "cannot talk to Cassandra {place}; check the port, and give --export-ssl if it expects TLS: {self}"
                )
            }
            Self::Other(_) => format!("cannot connect to Cassandra {place}: {self}"),
        }
    }
}
