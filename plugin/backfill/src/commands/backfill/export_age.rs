//! An export holds the rows of its time, and the live events hold all later changes. The two leave no gap only if the
//! subscription is older than the export.

use std::time::Duration;

use anyhow::bail;

use crate::commands::config::Config;
use crate::commands::destination::Destination;
use crate::delivery::{BatchingMode, CursorSnapshot, LossMonitor, TopicInfo};
use crate::journal::State;
use crate::pulsar::Client;
use crate::table::Table;

/// An export must work while Pulsar is away, so it waits no longer than this for it.
const MAX_WAIT: Duration = Duration::from_secs(5);

/// Notes the topic's subscriptions before an export begins, if Pulsar is named and answers.
pub async fn note_subscriptions(config: &Config, table: &Table) -> Option<CursorSnapshot> {
    config.pulsar.url.as_ref()?;
    let note = async {
        let info =
            TopicInfo::read(&Client::new(&config.pulsar)?, &config.events_topic(table)?, BatchingMode::Off, None)
                .await?;
        let monitor = LossMonitor::new(config.delivery.clone(), false, None);
        monitor.check(&info, None, false).await.map(|()| monitor.snapshot(false))
    };
    let noted = tokio::time::timeout(MAX_WAIT, note).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    noted.inspect_err(|error| tracing::debug!("the export cannot note the topic's subscriptions: {error:#}")).ok()?
}

/// Refuses to send an export unless each subscription is known to have existed when it began.
pub async fn check(state: &State, destination: &Destination) -> anyhow::Result<()> {
    let (info, send) = (&destination.info, &destination.settings.send);
    if send.allow_no_subscription {
        return Ok(());
    }
    let refuse = |newer: String| {
        bail!(
            "the export of {:.0} is older than {newer}, so rows written in between would never be sent; pass --restart to \
             read the table again",
            state.started
        )
    };
    let noted = state.cursors.as_ref().filter(|cursors| cursors.topic == info.name.to_string());
    let is_newer =
        |created| noted.is_none_or(|noted| noted.partitions[0].is_none()) && created > state.started.as_millisecond();
    if info.exists == Some(false) || info.created().is_some_and(is_newer) {
        return refuse(format!("the topic {}", info.name));
    }
    let (Ok(admin), Some(names)) = (&info.admin, info.subscription_names()) else { return Ok(()) };
    for name in names.iter().chain(&send.create_subscription) {
        if !names.contains(name) || noted.is_some_and(|noted| !noted.has_subscription(name)) {
            return refuse(format!("the subscription {name}"));
        }
        if noted.is_some() || send.skip_topic_checks {
            continue;
        }
        // A broker does not say when a subscription was created, but its cursor is at least as old as its ledger.
        let is_older = |time: &String| time.parse::<jiff::Timestamp>().is_ok_and(|time| time <= state.started);
        let partitions = admin.internal_stats(&info.partitions()).await?;
        if !partitions.iter().all(|stats| {
            stats.cursor(name).is_some_and(|cursor| cursor.last_ledger_switch_timestamp.iter().any(is_older))
        }) {
            bail!(
                "the export of {:.0} could not see {}, and nothing shows that the subscription {name} existed then. Rows \
                 written before it did would never be sent; pass --restart to read the table again, or \
                 --skip-topic-checks if you know that it existed",
                state.started,
                info.name
            );
        }
    }
    Ok(())
}
