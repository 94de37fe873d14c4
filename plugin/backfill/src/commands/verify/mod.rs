//! The `verify` command: does the topic hold what the table holds?
//!
//! Both sides are read into sorted runs of keys and digests (`reading`), and merged (`fold`). The keys that differ
//! (`suspects`) are looked at again until live changes cannot explain them (`recheck`).

mod connector;
mod examples;
mod findings;
mod fold;
mod merge;
mod messages;
mod options;
mod outcome;
mod reading;
mod recheck;
mod record;
mod retention;
mod runs;
mod scope;
mod subject;
mod suspects;
mod table_side;
mod topic_side;
mod trimming;

use std::sync::Arc;

use anyhow::ensure;
use engine::journal::Journal;
use engine::units::counted;
use engine::{Context, Exit, Failure};

use connector::Connector;
use findings::Findings;
use fold::Finding;
pub use options::VerifyOptions;
use outcome::Outcome;
use reading::Reading;
use recheck::Recheck;
pub use retention::retention_advice;
use subject::Subject;
use suspects::Suspects;

use crate::cassandra::Lookup;
use crate::commands::config::{Config, Mode};
use crate::commands::job::{HOW_TO_RESUME, Job};

pub async fn verify(options: VerifyOptions, context: Context) -> anyhow::Result<()> {
    if options.backfill.selection.keys_from.is_some() || options.backfill.dry_run {
        return Err(Failure::usage("verify takes neither --keys-from nor --dry-run"));
    }
    let mut config = Config::new(options.backfill.clone(), context.client_conf.as_ref())?;
    config.mode = Mode::Events { writes_export_files: false };
    if config.selection.written_since.take().or(config.selection.written_until.take()).is_some() {
        tracing::info!("Note: verify checks every row, whenever it was written, since a delete leaves no write time");
    }
    let job = Job::connect(config, context).await?;
    ensure!(job.tables.len() == 1 || options.missing_keys.is_none(), Failure::usage("--missing-keys takes one table"));
    let (mut reports, mut differences) = (Vec::new(), 0);
    let verified = job.for_each_table(async |job, table| {
        let subject = Arc::new(job.context.unless_stopped(HOW_TO_RESUME, Subject::new(&job, &options, table)).await?);
        let journal = Journal::lock(&subject.folder)?;
        tracing::info!("Verifying {} against {}", subject.table, subject.topic.name);
        tracing::info!("Journal: {}", std::path::absolute(&subject.folder)?.display());
        if let Some(comparer) = subject.comparer.as_ref().filter(|comparer| !comparer.left_out.is_empty()) {
            let (columns, topic) = (comparer.left_out.join(", "), &subject.topic.name);
            tracing::warn!("the schema of {topic} lacks some columns ({columns}), which are compared only if --columns matches them");
        }
        let reading = Box::pin(Reading::of(&job, &options, &subject, &journal)).await?;
        let outcome = job.context.unless_stopped(HOW_TO_RESUME, Box::pin(compare(&job, &options, &subject, reading))).await?;
        Reading::forget(&subject)?;
        differences += outcome.findings.total();
        reports.push(outcome.report());
        job.context.progress.report("tables", reports.clone());
        let words = format!("{} compared, and none differs", counted(outcome.findings.totals.table_keys, "key"));
        outcome.conclude(&job.context.console).map(|()| words)
    });
    let verified = verified.await;
    match verified {
        Err(error) if differences > 0 && !options.repair && Exit::of(&verified) == Exit::DoneWithErrors => {
            let command = job.command_line().join(" ");
            let first = if command.contains("=\"$") {
                " set each variable below to the value that its flag had, and"
            } else {
                ""
            };
            Err(Failure::incomplete(format!("{error}. To repair,{first} run:\n{command} --repair")))
        }
        verified => verified,
    }
}

/// Compares what was read, repairs it if asked to, and prints the outcome.
async fn compare<'a>(
    job: &Job,
    options: &VerifyOptions,
    subject: &'a Subject,
    reading: Reading,
) -> anyhow::Result<Outcome<'a>> {
    let (Reading { runs, skipped, topic, resumed_from }, Context { console, progress, .. }) = (reading, &job.context);
    let mut suspects = Suspects::find(subject, runs, &progress.meter("compared", "keys")).await?;
    let list = async |suspects: &Suspects| Findings::of(subject, suspects, options.missing_keys.as_deref()).await;
    let (foreign, sample) = (topic.foreign, options.sample);
    let outcome_of = |findings| Outcome {
        subject,
        findings,
        skipped,
        foreign,
        unknowable: 0,
        repair_events: None,
        sample,
        resumed_from,
    };
    if suspects.count == 0 {
        let outcome = outcome_of(list(&suspects).await?);
        outcome.print(console);
        return Ok(outcome);
    }

    let beginnings: Vec<_> = topic.partitions.iter().map(|partition| partition.beginning).collect();
    let connector = &Connector::new(job, subject, options.events).await?;
    let lookup =
        &Lookup::prepare(job.cluster.clone(), subject.table.clone(), subject.value_columns(), job.config.max_stall)
            .await?;
    let mut recheck = Recheck { job, subject, connector, lookup, agent_delay: options.agent_delay, topic };
    suspects = recheck.settle(suspects).await?;
    let mut outcome = outcome_of(list(&suspects).await?);
    if outcome.findings.count(Finding::Missing) > 0
        && trimming::was_trimmed(&subject.client, &subject.topic, &beginnings).await
    {
        outcome.unknowable = outcome.findings.withdraw(Finding::Missing);
    }
    outcome.print(console);
    for list in &outcome.findings.lists {
        progress.meter(list.finding.name(), "keys").add(list.count);
        for state in &list.examples {
            if let Some(example) = examples::describe(subject, lookup, state, options.show_values).await? {
                console.print(format!("  {}: {example}", list.finding.name()));
            }
        }
    }
    if options.repair && outcome.findings.total() > 0 && outcome.unknowable == 0 {
        connector.check().await?;
        let sent = connector.repair(&suspects).await?;
        tracing::info!("Sent {} for {}", counted(sent, "repair event"), subject.table);
        suspects = recheck.settle(suspects).await?;
        outcome = Outcome { repair_events: Some(sent), ..outcome_of(list(&suspects).await?) };
        outcome.print(console);
    }
    Ok(outcome)
}
