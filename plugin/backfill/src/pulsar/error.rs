//! The errors of Pulsar's binary protocol, and whether trying again can help.

use pulsar::proto::ServerError;

/// A longer message holds a schema or a stack trace, which only `--verbose` shows.
const MAX_MESSAGE_CHARACTERS: usize = 300;

/// An error that a broker answered with.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct BrokerError {
    pub kind: BrokerErrorKind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BrokerErrorKind {
    /// The operator can mend this while a run waits, by renewing the token's file.
    Authentication,
    /// A broker also answers this when it fails to look the permission up.
    Authorization,
    /// The entry is larger than the topic's `maxMessageSize`.
    TooLarge,
    /// The topic takes no more messages from this cluster, because it was terminated or has migrated.
    TopicClosed,
    /// The producer's schema is not one that the topic accepts.
    IncompatibleSchema,
    /// The same request is refused until somebody changes a setting.
    Refused,
    Transient,
}

impl BrokerError {
    pub fn new(kind: BrokerErrorKind, message: impl Into<String>) -> BrokerError {
        BrokerError { kind, message: message.into() }
    }

    /// Some causes share a code with unrelated ones, so for those the broker's own words decide.
    pub fn from_reply(code: i32, text: &str) -> anyhow::Error {
        use BrokerErrorKind::*;
        let code = ServerError::try_from(code).unwrap_or(ServerError::UnknownError);
        tracing::debug!("the broker answered {code:?}: {text}");
        let (kind, cure) = match code {
            ServerError::AuthenticationError => (Authentication, ""),
            ServerError::AuthorizationError => {
                (Authorization, "; the role is not authorized, so grant it the permission on this topic")
            }
            _ if text.contains("Encryption is required") => (
                Refused,
                "; this tool cannot encrypt messages, so turn that off with `pulsar-admin namespaces \
                 set-encryption-required --disable`",
            ),
            _ if text.contains("schema auto updating is disabled") => (
                Refused,
                "; allow the schema to be stored with `pulsar-admin namespaces set-is-allow-auto-update-schema --enable`",
            ),
            ServerError::NotAllowedError if text.contains("maximum message size") => (TooLarge, ""),
            ServerError::TopicTerminatedError => (
                TopicClosed,
                "; a terminated topic never takes messages again, so delete it and create it anew, or choose another",
            ),
            ServerError::IncompatibleSchema => {
                (IncompatibleSchema, "; the topic's stored schema does not fit these messages")
            }
            ServerError::InvalidTopicName | ServerError::NotAllowedError | ServerError::TopicNotFound => (Refused, ""),
            ServerError::ProducerBlockedQuotaExceededError | ServerError::ProducerBlockedQuotaExceededException => {
                (Transient, "; the topic's backlog quota is full")
            }
            _ => (Transient, ""),
        };
        BrokerError::new(kind, format!("{}{cure}", plain_words(text))).into()
    }

    pub fn migrated(url: &str) -> anyhow::Error {
        let message = format!(
            "the topic has migrated to the cluster at {url}; send there with --pulsar-url, --pulsar-admin-url and --restart"
        );
        BrokerError::new(BrokerErrorKind::TopicClosed, message).into()
    }

    pub fn terminated() -> anyhow::Error {
        BrokerError::from_reply(ServerError::TopicTerminatedError.into(), "The topic was terminated, or has migrated")
    }

    pub fn kind_of(error: &anyhow::Error) -> Option<BrokerErrorKind> {
        error.downcast_ref::<BrokerError>().map(|error| error.kind)
    }

    /// Whether the same request would meet the same error. `was_allowed` says that the broker has granted it before,
    /// which makes a denial more likely to be a failed lookup of the permission than a change of it.
    pub fn is_lasting(error: &anyhow::Error, was_allowed: bool) -> bool {
        use BrokerErrorKind::*;
        match BrokerError::kind_of(error) {
            Some(Authorization) => !was_allowed,
            Some(TooLarge | TopicClosed | IncompatibleSchema | Refused) => true,
            Some(Authentication | Transient) | None => false,
        }
    }
}

/// The first line of a broker's message, without the names of Java's exception classes.
pub fn plain_words(text: &str) -> String {
    let is_class = |word: &&str| word.contains('.') && word.trim_end_matches(':').ends_with("Exception");
    let line = text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
    let cause = line.split(" caused by ").next().unwrap_or_default();
    let words: Vec<&str> = cause.split_whitespace().filter(|word| !is_class(word)).collect();
    words.join(" ").trim_end_matches('.').chars().take(MAX_MESSAGE_CHARACTERS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lasting_refusal_is_known_under_a_transient_code_and_names_no_java_class() {
        let text = "org.apache.pulsar.broker.service.BrokerServiceException$ServerMetadataException: Encryption is required in t.";
        let error = BrokerError::from_reply(ServerError::MetadataError.into(), text);
        assert!(BrokerError::is_lasting(&error, true));
        assert!(error.to_string().starts_with("Encryption is required in t; this tool"), "{error}");
        assert!(!BrokerError::is_lasting(&BrokerError::from_reply(ServerError::MetadataError.into(), "away"), false));
    }
}
