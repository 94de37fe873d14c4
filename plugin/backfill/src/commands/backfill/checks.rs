//! The checks of a plan. A run stops at the first that fails, and a dry run lists them all.

use anyhow::anyhow;
use futures::future::{OptionFuture, join_all};

use super::plan::Plan;
use crate::cassandra::options::consistency_name;
use crate::cassandra::{check_replicas_are_up, check_replication};
use crate::commands::check::{Check, Outcome};
use crate::commands::destination::{Destination, TopicRole};
use crate::commands::job::Job;
use crate::pulsar::BrokerError;
use crate::pulsar::admin::HttpError;

/// A dry run makes more checks than a run, which waits for nodes that are down, and meets a denial at once.
pub async fn make(job: &Job, plan: &Plan) -> Vec<Check> {
    let of_topics = join_all(plan.destinations().map(|destination| of_topic(destination, job.config.is_dry_run)));
    let (of_table, of_topics) = tokio::join!(of_table(job, plan), of_topics);
    of_table.into_iter().chain(of_topics.into_iter().flatten()).collect()
}

async fn of_table(job: &Job, plan: &Plan) -> [Check; 2] {
    let consistency = async {
        check_replication(&job.cluster, &plan.table.keyspace, &plan.replication)?;
        let range = plan.range.as_ref().filter(|_| job.config.is_dry_run);
        OptionFuture::from(range.map(|range| check_replicas_are_up(&plan.query, range))).await.unwrap_or(Ok(()))
    };
    let level = consistency_name(job.config.cassandra.consistency);
    [
        Check::new("The table can be read", plan.estimate.failure.clone().map_or(Outcome::Passed, Outcome::NotMade)),
        Check::new(format!("The consistency level {level} can be met"), consistency.await),
    ]
}

async fn of_topic(destination: &Destination, is_dry_run: bool) -> Vec<Check> {
    let Destination { info, settings, role, .. } = destination;
    let is_kept = async {
        match (destination.check().await, &info.admin) {
            (Ok(()), Err(reason)) => Outcome::NotMade(reason.to_string()),
            (Ok(()), _) if settings.send.allow_no_subscription && !destination.requirements.is_kept_by(info) => {
                Outcome::NotMade("--allow-no-subscription was given".into())
            }
            (result, _) => result.into(),
        }
    };
    // The data topic's schema was compared when the plan chose the format.
    let schema_fits = if *role == TopicRole::Events { destination.key_schema_fits() } else { Outcome::Passed };
    let may_produce = OptionFuture::from(is_dry_run.then(|| may_produce(destination)));
    let (namespace, is_kept, may_produce) = tokio::join!(namespace_exists(destination), is_kept, may_produce);
    let limits =
        info.skipped_checks().pop().map_or(Outcome::Passed, |what| Outcome::NotMade(format!("cannot see {what}")));

    let is_nowhere = matches!(namespace, Outcome::Failed(_));
    let [is_kept, limits, is_found, schema_fits] =
        [is_kept, limits, destination.answers.broker_is_found(), schema_fits]
            .map(|outcome| if is_nowhere { Outcome::NotMade("its namespace is missing".into()) } else { outcome });

    let topic = role.name();
    let mut checks = vec![
        Check::new(format!("The namespace of the {topic} exists"), namespace),
        Check::new(format!("The {topic} keeps messages until they are read"), is_kept),
        Check::new(format!("The limits of the {topic} are known"), limits),
        Check::new(format!("The broker of the {topic} is found"), is_found),
        Check::new(format!("The {topic} has no other schema than ours"), schema_fits),
    ];
    checks.extend(may_produce.map(|outcome| Check::new(format!("The role may produce to the {topic}"), outcome)));
    checks
}

async fn namespace_exists(Destination { info, .. }: &Destination) -> Outcome {
    let namespace = &info.name.namespace;
    match &info.admin {
        _ if info.exists == Some(true) => Outcome::Passed,
        Err(reason) => Outcome::NotMade(reason.to_string()),
        Ok(admin) => match admin.topics_in(namespace).await {
            Ok(_) => Outcome::Passed,
            Err(error) if HttpError::is_absence(&error) => Outcome::Failed(anyhow!(
                "the tenant or the namespace of {} does not exist; check the topic's name, or create {namespace} with \
                 `pulsar-admin tenants create` and `pulsar-admin namespaces create`",
                info.name
            )),
            Err(error) => Outcome::NotMade(format!("{error:#}")),
        },
    }
}

async fn may_produce(Destination { client, info, .. }: &Destination) -> Outcome {
    if info.exists != Some(true) {
        return Outcome::NotMade("asking would create the topic".into());
    }
    match client.check_may_produce(&info.partitions()[0]).await {
        Err(error) if !BrokerError::is_lasting(&error, false) => Outcome::NotMade(format!("{error:#}")),
        result => result.map_err(|error| error.context(format!("cannot send to {}", info.name))).into(),
    }
}
