//! Tells a backfill's dry run whether the data topic will keep what `verify` needs.

use std::time::Duration;

use engine::units::human_duration;

use crate::delivery::{BatchingMode, TopicInfo};
use crate::pulsar::{Client, TopicName};

/// The operator is given this long to verify, once the connector has written the last row.
const TIME_TO_VERIFY: Duration = Duration::from_secs(7 * 86_400);

/// A sentence, and then any commands that would make the topic keep its messages. The backfill is expected to take
/// `run_time`. The size of the rows is not known here, so only retention without a size limit passes.
pub async fn retention_advice(client: &Client, name: &TopicName, run_time: Duration) -> Vec<String> {
    let info = match TopicInfo::read(client, name, BatchingMode::Off, None).await {
        Ok(info) => info,
        Err(error) => return vec![format!("cannot see whether {name} will keep its messages: {error:#}")],
    };
    let needed = run_time + TIME_TO_VERIFY;
    let problem = match info.limits.retention {
        _ if info.exists == Some(false) => "does not exist yet, and may not keep its messages".to_owned(),
        _ if info.is_compacted() => return vec![format!("{name} is compacted, so it keeps what verify needs")],
        Some(retention) if retention.keeps(u64::MAX, needed) => {
            return vec![format!("the retention of {name} keeps what verify needs")];
        }
        Some(retention) if retention.minutes != 0 => {
            format!(
                "may delete consumed messages, since its retention has a size limit or is under {}",
                human_duration(needed)
            )
        }
        Some(_) => "deletes messages once they are consumed".to_owned(),
        None => "has no retention that we can see".to_owned(),
    };
    let create = (info.exists == Some(false)).then(|| format!("pulsar-admin topics create {name}"));
    let days = needed.as_secs() / 86_400 + 1;
    let retain = format!("pulsar-admin topicPolicies set-retention {name} --size -1 --time {days}d");
    let sentence = format!("{name} {problem}. To verify it later, first run:");
    std::iter::once(sentence).chain(create).chain([retain]).collect()
}
