//! What an operator should know before a run, though none of it stops the run.

use std::collections::BTreeSet;

use super::plan::Plan;
use crate::commands::config::{Config, Mode};
use crate::commands::destination::{Destination, TopicRole};
use crate::format::{OutputFormat, connector_limits};
use crate::table::Table;

/// From this many rows on, a run of events says how long the connector will need.
const LARGE_TABLE_ROWS: u64 = 1_000_000;

pub fn log(plan: &Plan, config: &Config) {
    let is_large = plan.rows_of_job(config) >= LARGE_TABLE_ROWS;
    if let Some(estimate) = plan.connector_estimate(config).filter(|_| is_large && !config.is_dry_run) {
        tracing::info!("Note: {estimate}");
    }
    let unchecked: BTreeSet<String> = plan.destinations().flat_map(|it| it.info.skipped_checks()).collect();
    let unchecked =
        unchecked.into_iter().filter(|_| !config.is_dry_run).map(|check| format!("could not check {check}"));
    let of_topics = plan.destinations().flat_map(of_subscriptions);
    for warning in unchecked.chain(of_topics).chain(of_table(&plan.table)).chain(of_columns(plan, config)) {
        tracing::warn!("{warning}");
    }
}

fn of_subscriptions(destination: &Destination) -> Vec<String> {
    let Destination { info, settings, role, .. } = destination;
    let (topic, names) = (&info.name, info.subscription_names().unwrap_or_default());
    let is_unread =
        |name: &&String| info.subscriptions().all(|(other, one)| other != *name || one.consumers.is_empty());
    let unread = names.iter().filter(is_unread).filter(|_| *role == TopicRole::Events).map(|name| {
        format!("the subscription {name} of {topic} has no consumers; if it is the connector's, the connector is not running")
    });
    let new = settings.send.create_subscription.iter().filter(|new| !names.is_empty() && !names.contains(new));
    let beside = new.map(|new| {
        format!(
            "{topic} already has a subscription ({}), and --create-subscription adds {new}; if nobody reads {new}, its \
             backlog stays, and holds back --max-backlog and --wait",
            names.join(", ")
        )
    });
    let has_no_reader = info.admin.is_ok() && names.is_empty() && settings.send.create_subscription.is_none();
    let only_retained =
        (has_no_reader && !info.is_compacted() && destination.requirements.is_retained_by(info)).then(|| {
            format!("{topic} has no subscription, so only its retention keeps the messages; subscribe before that ends")
        });
    unread.chain(beside).chain(only_retained).collect()
}

fn of_table(table: &Table) -> impl Iterator<Item = String> {
    let without_cdc = (!table.has_cdc).then(|| {
        format!(
            "{table} has CDC off, so changes made from now on are not streamed; turn it on first with ALTER TABLE \
             {table} WITH cdc = true, which takes effect only on nodes with cdc_enabled in cassandra.yaml"
        )
    });
    let capitals = table.column_names().find(|name| name.chars().any(char::is_uppercase)).map(|name| {
        format!(
            "the live CDC agent fails on a key column with capitals in its name, such as {name}, so no later change \
             of {table} is streamed until the column is renamed in lower case. The backfill is not affected"
        )
    });
    without_cdc.into_iter().chain(capitals)
}

/// Where nothing says which format the connector has, it is taken to have its default.
fn of_columns(plan: &Plan, config: &Config) -> Vec<String> {
    if config.mode == Mode::ExportOnly {
        return Vec::new();
    }
    let format = plan.direct.as_ref().map(|direct| direct.format.rows.output_format()).or(config.rows.output_format);
    connector_limits(
        &plan.table.value_columns,
        format.unwrap_or(OutputFormat::KeyValueAvro),
        config.rows.columns.as_deref(),
    )
}
