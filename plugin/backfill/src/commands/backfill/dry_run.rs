//! Prints the plan for `--dry-run`.

use clap::ValueEnum;
use engine::files;
use engine::units::{HumanBytes, HumanCount, counted};

use super::checks;
use super::direct::Direct;
use super::plan::Plan;
use super::start::{self, Start};
use super::{key_file, warnings};
use crate::commands::check::{Check, Outcome, first_failure};
use crate::commands::destination::Destination;
use crate::commands::job::Job;
use crate::commands::verify::retention_advice;
use crate::export::{ExportFile, user_keys};
use crate::table::Table;

const SAMPLE_KEYS: usize = 5;

/// The error that kept the plan from being made follows this line.
pub fn print_no_plan(job: &Job) {
    job.context.console.print("Dry run: a check failed before the plan was complete, so the others were not made");
}

/// Returns the counts of the checks in words, or the first check that failed.
pub async fn print(job: &Job, plan: &Plan) -> anyhow::Result<String> {
    let print = |line: String| job.context.console.print(line);
    let folder = async {
        files::check_writable(plan.folder.root())?;
        let key_file = key_file::copy(job, plan, std::io::sink()).await?;
        let start = start::decide(job, plan, job.config.rerun, &start::identity(job, plan, key_file.as_ref())).await?;
        anyhow::Ok((key_file, start))
    };
    let (mut checks, folder) = tokio::join!(checks::make(job, plan), folder);
    let (key_file, start) = folder.as_ref().map_or((None, None), |(file, start)| (file.as_ref(), Some(start)));
    warnings::log(plan, &job.config);
    let mut lines = plan_lines(job, plan, key_file, start).await?;

    let servers = if job.client.is_some() {
        "Cassandra and Pulsar answer, and take the logins"
    } else {
        "Cassandra answers, and takes the login"
    };
    checks.insert(0, Check::new(servers, Outcome::Passed));
    checks.push(Check::new("The data folder has room, and is free for this run", folder.map(drop)));
    let mut counts = [("passed", 0), ("failed", 0), ("not made", 0)];
    for (index, Check { claim, outcome }) in checks.iter().enumerate() {
        let (kind, reason) = match outcome {
            Outcome::Passed => (0, String::new()),
            Outcome::Failed(error) => (1, format!(": {error:#}")),
            Outcome::NotMade(reason) => (2, format!(": {reason}")),
        };
        counts[kind].1 += 1;
        lines.push((if index == 0 { "Checks" } else { "" }, format!("{:10}{claim}{reason}", counts[kind].0)));
    }
    lines.iter().for_each(|(label, text)| print(format!("{label:15}{text}")));
    let counted = counts.iter().filter(|(_, count)| *count > 0).map(|(kind, count)| format!("{count} {kind}"));
    let verdict = match counts[0].1 == checks.len() {
        true => "every check passed".to_owned(),
        false => format!("of {} checks, {}", checks.len(), counted.collect::<Vec<_>>().join(", ")),
    };
    print(format!("Dry run: {verdict}, and nothing was written or sent"));
    first_failure(checks).map(|()| verdict)
}

/// `start` is `None` if the data folder failed its check.
async fn plan_lines(
    job: &Job,
    plan: &Plan,
    key_file: Option<&ExportFile>,
    start: Option<&Start>,
) -> anyhow::Result<Vec<(&'static str, String)>> {
    let (config, table, root) = (&job.config, &plan.table, std::path::absolute(plan.folder.root())?);
    let free = files::free_space(&root)
        .map_or(String::new(), |free| format!("; {} has {} free", root.display(), HumanBytes(free)));
    let disk = match plan.export_bytes(config) {
        _ if !config.mode.writes_export_files() => "none, but for the journal".into(),
        Some(bytes) => format!("an estimated {}", HumanBytes(bytes)),
        None => key_file.map_or("cannot be estimated".into(), |file| HumanBytes(file.bytes).to_string()),
    };
    let mut lines = vec![
        ("Table", format!("{table}, in datacenter {} of {}", job.cluster.datacenter, job.cluster.name)),
        ("Key columns", key_columns(table)),
        ("Rows", rows(job, plan, key_file)),
        ("Disk", format!("{disk}{free}")),
    ];
    lines.extend(start.map(|start| ("Run", describe(start))));
    let narrowing = [("Selection", config.selection.describe()), ("Limits", config.limits.flags())];
    lines.extend(narrowing.into_iter().filter(|(_, flags)| !flags.is_empty()));
    lines.extend(plan.destination.iter().flat_map(topic_lines));
    lines.extend(plan.connector_estimate(config).map(|estimate| ("Connector", estimate)));
    if let Some(Direct { format, events }) = &plan.direct {
        let columns: Vec<&str> = format.rows.value_columns().iter().map(|column| column.name.as_str()).collect();
        let name = format.rows.output_format().to_possible_value().map(|value| value.get_name().to_owned());
        lines.extend([
            ("Format", name.unwrap_or_default()),
            ("Columns", if columns.is_empty() { "none beside the key".into() } else { columns.join(", ") }),
            ("Events topic", format!("{}, for live changes and repairs", events.info.name)),
        ]);
    }
    if let Some(client) = job.client.as_ref().filter(|_| key_file.is_none()) {
        let run_time = Destination::connector_time(plan.estimate.rows.unwrap_or(0));
        let advice = retention_advice(client, &config.data_topic(table)?, run_time).await;
        lines.extend(std::iter::once("Verify").chain(std::iter::repeat("")).zip(advice));
    }
    let sample = plan.estimate.sample.keys.iter().take(if config.selection.filters_rows() { 0 } else { SAMPLE_KEYS });
    for (index, key) in sample.enumerate() {
        let text = String::from_utf8_lossy(&user_keys::lines(table, [(key, None)])).into_owned();
        lines.push((if index == 0 { "Sample keys" } else { "" }, engine::printable(text.trim_end_matches('\n'))));
    }
    Ok(lines)
}

fn key_columns(table: &Table) -> String {
    let columns: Vec<String> = table.columns.iter().map(|column| format!("{} {}", column.name, column.kind)).collect();
    let (partition, clustering) = columns.split_at(table.partition_columns);
    [&[format!("({})", partition.join(", "))], clustering].concat().join(", ")
}

fn rows(job: &Job, plan: &Plan, key_file: Option<&ExportFile>) -> String {
    let before = if job.config.selection.filters_rows() { " before the selection" } else { "" };
    let rough = if plan.estimate.from_statistics {
        ""
    } else {
        " (rough: Cassandra has no size estimates yet, so it may be many times off)"
    };
    match (key_file, plan.estimate.rows) {
        (Some(file), _) => counted(file.rows, "key"),
        (None, Some(rows)) => format!("an estimated {}{before}{rough}", HumanCount(rows)),
        (None, None) => format!(
            "cannot be estimated{}",
            plan.estimate.failure.as_ref().map_or(String::new(), |cause| format!(": {cause}"))
        ),
    }
}

fn describe(start: &Start) -> String {
    match start {
        Start::New { reason: None, .. } => "a new one".into(),
        Start::New { reason: Some(reason), .. } => format!("a new one, because {reason}"),
        Start::Skip(state) => format!("none, since {}", start::when_finished(state)),
        Start::Resume(state) => {
            format!("resumes the one of {:.0}, {:.0}% sent", state.started, (state.shares().sent * 100.0).floor())
        }
    }
}

fn topic_lines(destination: &Destination) -> [(&'static str, String); 4] {
    let info = &destination.info;
    let subscriptions = info.subscription_names().map_or("cannot be seen".into(), |names| {
        let new = destination.settings.send.create_subscription.iter().filter(|name| !names.contains(name));
        let all: Vec<String> = (names.iter().map(|name| info.describe_subscription(name)))
            .chain(new.map(|name| format!("{name} (to be created)")))
            .collect();
        if all.is_empty() { "none".into() } else { all.join("; ") }
    });
    [
        ("Topic", format!("{}{}", info.name, if info.exists == Some(false) { " (to be created)" } else { "" })),
        (
            "Partitions",
            if info.partition_count == 0 { "not partitioned".into() } else { info.partition_count.to_string() },
        ),
        ("Subscriptions", subscriptions),
        ("Batching", info.decision.to_string()),
    ]
}
