//! Failed queries, and what each kind of failure means for the caller.

use std::time::Duration;

use engine::Backoff;
use scylla::errors::{ConnectionPoolError, DbError, ExecutionError, PrepareError, RequestAttemptError};

use super::connect_error::ConnectFailure;

/// Before a run an operator is watching, and would rather hear of a lasting fault at once.
const STARTUP_RETRY_LIMIT: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The role lacks a permission.
    Unauthorized,
    /// Cassandra does not accept the statement.
    Invalid,
    /// The connection or the node is in trouble; the data is not to blame.
    Transient,
    /// Too few replicas of these tokens are up.
    Unavailable,
    /// The node is busy, or the page is too much work.
    Timeout,
    /// A replica gave up on the data, because of too many tombstones or a damaged file.
    ReadFailure,
    /// The query touches a partition that is on the cluster's denylist.
    Denylisted,
    /// The page size is above the `page_size_fail_threshold` guardrail.
    PageTooLarge,
    /// The server does not accept a stored paging state, as after an upgrade.
    StalePagingState,
}

impl ErrorKind {
    /// Whether the same query would only fail again.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Unauthorized | Self::Invalid | Self::Denylisted | Self::PageTooLarge)
    }

    /// Messages are matched only where Cassandra uses one error code for several things.
    fn of_reply(error: &DbError, message: &str) -> ErrorKind {
        match error {
            // Cassandra reports a failed read of its own permission tables as a denial.
            DbError::Unauthorized if message.contains("Unable to perform") || message.contains("timed out") => {
                Self::Transient
            }
            DbError::Unauthorized => Self::Unauthorized,
            DbError::Invalid if message.contains(" denylisted ") => Self::Denylisted,
            DbError::Invalid if message.contains("page size") && message.contains("threshold") => Self::PageTooLarge,
            DbError::Invalid | DbError::SyntaxError | DbError::ConfigError => Self::Invalid,
            DbError::ProtocolError if message.contains("paging state") => Self::StalePagingState,
            DbError::Unavailable { .. } => Self::Unavailable,
            DbError::ReadTimeout { .. } => Self::Timeout,
            DbError::ReadFailure { .. } | DbError::ServerError => Self::ReadFailure,
            _ => Self::Transient,
        }
    }
}

/// A failed query, in the server's own words where there are some. The driver's version goes to the verbose log.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct QueryError {
    pub kind: ErrorKind,
    pub message: String,
}

impl QueryError {
    pub fn new(kind: ErrorKind, message: impl ToString) -> QueryError {
        QueryError { kind, message: message.to_string() }
    }

    fn of_attempt(error: &RequestAttemptError) -> QueryError {
        match error {
            RequestAttemptError::DbError(code, message) => {
                QueryError::new(ErrorKind::of_reply(code, message), without_class_names(message))
            }
            RequestAttemptError::SerializationError(_) => QueryError::new(ErrorKind::Invalid, error),
            RequestAttemptError::BrokenConnectionError(broken) => {
                QueryError::new(ErrorKind::Transient, ConnectFailure::of_broken(broken))
            }
            _ => QueryError::new(ErrorKind::Transient, error),
        }
    }

    fn of_pool(error: &ConnectionPoolError) -> QueryError {
        QueryError::new(ErrorKind::Transient, ConnectFailure::of_pool(error))
    }
}

impl From<ExecutionError> for QueryError {
    fn from(error: ExecutionError) -> QueryError {
        tracing::debug!("a query failed: {error}");
        match &error {
            ExecutionError::LastAttemptError(attempt)
            | ExecutionError::PrepareError(PrepareError::AllAttemptsFailed { first_attempt: attempt }) => {
                QueryError::of_attempt(attempt)
            }
            ExecutionError::ConnectionPoolError(pool)
            | ExecutionError::PrepareError(PrepareError::ConnectionPoolError(pool)) => QueryError::of_pool(pool),
            ExecutionError::RequestTimeout(limit) => {
                QueryError::new(ErrorKind::Timeout, format!("the node did not answer within {limit:?}"))
            }
            ExecutionError::EmptyPlan => QueryError::new(ErrorKind::Transient, "no node is connected"),
            ExecutionError::BadQuery(_) => QueryError::new(ErrorKind::Invalid, error),
            _ => QueryError::new(ErrorKind::Transient, error),
        }
    }
}

impl From<PrepareError> for QueryError {
    fn from(error: PrepareError) -> QueryError {
        ExecutionError::from(error).into()
    }
}

/// The kind of the failed query in `error`, if it holds one.
pub fn kind_of(error: &anyhow::Error) -> Option<ErrorKind> {
    error.downcast_ref::<QueryError>().map(|error| error.kind)
}

/// The test for [`Backoff::retry`]: only a query can succeed when it is tried again.
pub fn is_final(error: &anyhow::Error) -> bool {
    kind_of(error).is_none_or(ErrorKind::is_final)
}

/// Retries a query that is made before a run for a few seconds, and then returns its last error.
pub async fn retry_briefly<T, Query>(mut query: impl FnMut() -> Query) -> anyhow::Result<T>
where
    Query: Future<Output = anyhow::Result<T>>,
{
    let started = std::time::Instant::now();
    let gives_up = |error: &anyhow::Error| is_final(error) || started.elapsed() >= STARTUP_RETRY_LIMIT;
    Backoff::new(Duration::MAX).retry("Cassandra", gives_up, &mut query).await
}

/// Cassandra puts the names of wrapped exceptions into its messages: `java.io.IOException: the disk is full`.
fn without_class_names(message: &str) -> String {
    let is_class = |part: &&str| {
        part.contains('.') && !part.contains(' ') && (part.ends_with("Exception") || part.ends_with("Error"))
    };
    let words: Vec<&str> = message.split(": ").filter(|part| !is_class(part)).collect();
    if words.is_empty() { "the node had an internal error; see its log".to_owned() } else { words.join(": ") }
}

#[cfg(test)]
mod tests {
    #[test]
    fn java_class_names_are_left_out() {
        let message = "java.lang.RuntimeException: org.apache.cassandra.io.FSReadError: Corrupted: nb-1-big-Data.db";
        assert_eq!(super::without_class_names(message), "Corrupted: nb-1-big-Data.db");
    }
}
