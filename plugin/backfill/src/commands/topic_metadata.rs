//! The questions about a topic that come before a run. They are asked at once, since each takes several round trips.

use pulsar::proto::Schema;

use super::check::Outcome;
use crate::delivery::{SendOptions, TopicInfo};
use crate::pulsar::admin::HttpError;
use crate::pulsar::{BrokerError, Client, TopicName};

pub struct TopicMetadata {
    pub info: TopicInfo,
    pub answers: BrokerAnswers,
}

/// What the binary protocol answered. A topic that does not exist may have made either question fail.
pub struct BrokerAnswers {
    pub schema: Result<Option<Schema>, Unanswered>,
    /// Whether the topic's broker can be found, as with a wrong listener name it cannot.
    pub lookup: Result<(), Unanswered>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Unanswered {
    message: String,
    is_refusal: bool,
}

impl TopicMetadata {
    pub async fn read(client: &Client, name: &TopicName, send: &SendOptions) -> anyhow::Result<TopicMetadata> {
        let info = TopicInfo::read(client, name, send.batching, send.subscription.as_deref());
        let (info, schema, lookup) = tokio::join!(Box::pin(info), client.schema(name), client.lookup(name));
        let unanswered = |what: &str, error: anyhow::Error| Unanswered {
            message: format!("cannot {what} of {name}: {error:#}"),
            is_refusal: BrokerError::is_lasting(&error, false) || HttpError::is_absence(&error),
        };
        let answers = BrokerAnswers {
            schema: schema.map_err(|error| unanswered("read the schema", error)),
            lookup: lookup.map(drop).map_err(|error| unanswered("find the broker", error)),
        };
        Ok(TopicMetadata { info: info?, answers })
    }
}

impl BrokerAnswers {
    pub fn broker_is_found(&self) -> Outcome {
        self.lookup.as_ref().map_or_else(Unanswered::outcome, |()| Outcome::Passed)
    }
}

impl Unanswered {
    /// A refusal ends no run, because the broker makes the same check when the producer connects.
    pub fn outcome(&self) -> Outcome {
        if self.is_refusal { Outcome::NotMade(self.to_string()) } else { Outcome::Failed(self.clone().into()) }
    }
}
