//! What each Cassandra error means for a scan.

use std::time::Duration;

use engine::Backoff;
use scylla::errors::{DbError, ExecutionError, PrepareError, RequestAttemptError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// No retry can help.
    Fatal,
    /// The connection or the node is in trouble; the data is not to blame.
    Transient,
    /// Too few replicas of these tokens are up.
    Unavailable,
    /// A timeout: the node is busy, or the page is too much work.
    Slow,
    /// A replica gave up on the data: too many tombstones, or a damaged file.
    Unreadable,
    /// The server does not accept a stored cursor, as after an upgrade.
    StaleCursor,
}

impl Fault {
    pub fn of(error: &anyhow::Error) -> Fault {
        let attempt = match (error.downcast_ref(), error.downcast_ref()) {
            (Some(ExecutionError::RequestTimeout(_)), _) => return Fault::Slow,
            (Some(ExecutionError::BadQuery(_)), _) => return Fault::Fatal,
            (Some(ExecutionError::LastAttemptError(attempt)), _)
            | (_, Some(PrepareError::AllAttemptsFailed { first_attempt: attempt })) => attempt,
            _ => return Fault::Transient,
        };
        match attempt {
            RequestAttemptError::DbError(error, message) => Fault::of_reply(error, message),
            RequestAttemptError::SerializationError(_) => Fault::Fatal,
            _ => Fault::Transient,
        }
    }

    fn of_reply(error: &DbError, message: &str) -> Fault {
        match error {
            // Cassandra reports a failed read of its own permission tables as a denial.
            DbError::Unauthorized if message.contains("Unable to perform") || message.contains("timed out") => {
                Fault::Transient
            }
            DbError::ProtocolError if message.contains("paging state") => Fault::StaleCursor,
            DbError::Unauthorized | DbError::Invalid | DbError::SyntaxError | DbError::ConfigError => Fault::Fatal,
            DbError::Unavailable { .. } => Fault::Unavailable,
            DbError::ReadTimeout { .. } => Fault::Slow,
            DbError::ReadFailure { .. } | DbError::ServerError => Fault::Unreadable,
            _ => Fault::Transient,
        }
    }
}

/// The server's own words where there are some, without the driver's wrapping.
pub fn cause(error: &anyhow::Error) -> String {
    let text = error.to_string();
    text.rsplit_once("Error message: ").map_or(text.as_str(), |(_, message)| message).to_owned()
}

/// For the queries before a run, where an operator is watching and would rather hear of a lasting fault at once.
pub async fn with_few_retries<T>(query: impl AsyncFn() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let backoff = Backoff::new(Duration::from_secs(4));
    loop {
        let error = match query().await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        let cause = cause(&error);
        if Fault::of(&error) == Fault::Fatal || backoff.sleep(format!("Cassandra: {cause}")).await.is_err() {
            anyhow::bail!(cause);
        }
    }
}
