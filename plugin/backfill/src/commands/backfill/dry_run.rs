//! Prints the plan for `--dry-run`.

use clap::ValueEnum;
use engine::files;
use engine::units::{HumanBytes, HumanCount, counted};

use super::direct::Direct;
use super::key_file;
use super::plan::Plan;
use super::start::{self, Start};
use crate::commands::destination::Destination;
use crate::commands::job::Job;
use crate::commands::verify::retention_advice;
use crate::export::{ExportFile, user_keys};
use crate::table::Table;

const SAMPLE_KEYS: usize = 5;

pub async fn print(job: &Job, plan: &Plan) -> anyhow::Result<()> {
    let (config, table, root) = (&job.config, &plan.table, plan.folder.root());
    files::check_writable(root)?;
    let key_file = key_file::copy(job, plan, std::io::sink()).await?;
    let start = start::decide(job, plan, config.rerun, &start::identity(job, plan, key_file.as_ref())).await?;
    plan.log_warnings(config);

    let disk = match plan.export_bytes(config) {
        _ if !config.mode.writes_export_files() => "none, but for the journal".into(),
        Some(bytes) => format!("an estimated {}", HumanBytes(bytes)),
        None => key_file.as_ref().map_or("cannot be estimated".into(), |file| HumanBytes(file.bytes).to_string()),
    };
    let mut lines = vec![
        ("Table", format!("{table}, in datacenter {} of {}", job.cluster.datacenter, job.cluster.name)),
        ("Key columns", key_columns(table)),
        ("Rows", rows(job, plan, key_file.as_ref())),
        ("Disk", format!("{disk}; {} has {} free", root.display(), HumanBytes(files::free_space(root)?))),
        ("Run", describe(&start)),
    ];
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
    let sample =
        plan.estimate.sample.keys.iter().take(if config.selection.condition.is_some() { 0 } else { SAMPLE_KEYS });
    for (index, key) in sample.enumerate() {
        let text = String::from_utf8_lossy(&user_keys::lines(table, [(key, None)])).into_owned();
        lines.push((if index == 0 { "Sample keys" } else { "" }, engine::printable(text.trim_end_matches('\n'))));
    }
    lines.iter().for_each(|(label, text)| job.context.console.print(format!("{label:15}{text}")));
    let checks = match plan.skipped_checks().len() {
        0 => "every check passed".to_owned(),
        skipped => {
            format!("{} could not be made (see the warning), the others passed", counted(skipped as u64, "check"))
        }
    };
    job.context.console.print(format!("Dry run: {checks}, and nothing was written or sent"));
    Ok(())
}

fn key_columns(table: &Table) -> String {
    let columns: Vec<String> = table.columns.iter().map(|column| format!("{} {}", column.name, column.kind)).collect();
    let (partition, clustering) = columns.split_at(table.partition_columns);
    [&[format!("({})", partition.join(", "))], clustering].concat().join(", ")
}

fn rows(job: &Job, plan: &Plan, key_file: Option<&ExportFile>) -> String {
    let before = if job.config.selection.condition.is_some() { " before --where" } else { "" };
    let rough = if plan.estimate.from_statistics { "" } else { " (rough: Cassandra has no size estimates yet)" };
    match (key_file, plan.estimate.rows) {
        (Some(file), _) => counted(file.rows, "key"),
        (None, Some(rows)) => format!("an estimated {}{before}{rough}", HumanCount(rows)),
        (None, None) => "cannot be estimated".into(),
    }
}

fn describe(start: &Start) -> String {
    match start {
        Start::New { reason: None, .. } => "a new one".into(),
        Start::New { reason: Some(reason), .. } => format!("a new one, because {reason}"),
        Start::Skip(state) => format!("none, since the one of {:.0} finished", state.started),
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
