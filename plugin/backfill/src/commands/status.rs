//! The `status` command.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::ensure;
use engine::units::{HumanBytes, counted};
use engine::{Context, OutputOptions, Shard, journal};
use serde_json::json;

use crate::export::Folder;
use crate::journal::{Shares, Stage, State};
use crate::live::DoubtLog;

#[derive(clap::Args)]
pub struct StatusOptions {
    /// The data folder of a backfill
    #[arg(short, long, value_name = "PATH", default_value = "data")]
    data_dir: PathBuf,

    /// Only this keyspace
    #[arg(short, long, value_name = "NAME")]
    keyspace: Option<String>,

    /// Only this table
    #[arg(short, long, value_name = "NAME")]
    table: Option<String>,

    #[command(flatten)]
    pub output: OutputOptions,
}

pub fn status(options: &StatusOptions, context: &Context) -> anyhow::Result<()> {
    let is_wanted = |typed: &Option<String>, name: &str| {
        typed.as_ref().is_none_or(|typed| typed.trim_matches('"').eq_ignore_ascii_case(name))
    };
    let (mut reports, mut damaged) = (Vec::new(), None);
    let (mut folders, mut jobs) = (Folder::all_under(&options.data_dir)?, BTreeMap::<_, Vec<Stage>>::new());
    folders.sort_by_key(|folder| Shard::of_folder(folder.root()).map(|shard| (shard.count(), shard.index())));
    for folder in folders {
        if !is_wanted(&options.keyspace, &folder.keyspace) || !is_wanted(&options.table, &folder.table) {
            continue;
        }
        match State::read(&folder) {
            Ok(Some(state)) => {
                reports.push(show(&state, &folder, context));
                if let Some(shard) = Shard::of_folder(folder.root()) {
                    jobs.entry((state.identity.table, shard.count())).or_default().push(state.stage);
                }
            }
            Ok(None) => {}
            Err(error) => damaged = Some(error),
        }
    }
    for ((table, count), stages) in jobs {
        let finished = stages.iter().filter(|&&stage| stage == Stage::Finished).count();
        let absent = match (count as usize).saturating_sub(stages.len()) {
            0 => String::new(),
            absent => format!(", and {absent} have not begun here"),
        };
        context.console.print(format!("{table}: {finished} of {count} shards are finished{absent}"));
    }
    context.progress.report("tables", reports.clone());
    damaged.map_or(Ok(()), Err)?;
    ensure!(
        !reports.is_empty(),
        "{} holds no backfill{}",
        std::path::absolute(&options.data_dir)?.display(),
        if options.keyspace.is_some() || options.table.is_some() { " of that name" } else { "; check --data-dir" }
    );
    Ok(())
}

fn show(state: &State, folder: &Folder, context: &Context) -> serde_json::Value {
    let (stage, words) = match state.stage {
        Stage::Finished => ("finished", "finished"),
        _ if journal::is_locked(&folder.state()) => ("running", "running"),
        Stage::Exported => ("exported", "exported; the same command without --export-only sends it"),
        _ if state.loss.is_some() => ("stopped", "messages were lost; the same command sends everything again"),
        Stage::Draining => {
            ("stopped", "sent; the same command checks the topic, and waits for the consumers if need be")
        }
        Stage::Abandoned => ("abandoned", "given up by --restart"),
        Stage::Running => ("stopped", "stopped; the same command resumes it"),
    };
    let (Shares { read, sent }, identity) = (state.shares(), &state.identity);
    let bytes = state.files.iter().fold(0u64, |sum, file| sum.saturating_add(file.bytes));
    let is_in_doubt = stage != "running" && DoubtLog::at(&folder.state()).has_doubts();
    let topic = state.topic.as_ref().map(|topic| &topic.name);
    let lines = [
        Some(("Started", format!("{:.0}", state.started))),
        (!identity.selection.is_empty()).then(|| ("Selection", identity.selection.clone())),
        topic.map(|topic| ("Topic", topic.clone())),
        Some(("Read", format!("{}%, {}", (read * 100.0).floor(), counted(state.rows, "row")))),
        Some(("Sent", format!("{}%, {}", (sent * 100.0).floor(), counted(state.acknowledged, "key")))),
        is_in_doubt
            .then(|| ("In doubt", "some rows may be stale on the data topic until the backfill is run again".into())),
        state.loss.as_ref().map(|loss| ("Loss", loss.to_string())),
        (state.rejected > 0)
            .then(|| ("Rejected", format!("{}, in {}", counted(state.rejected, "key"), folder.rejects().display()))),
        (!state.files.is_empty()).then(|| {
            (
                "Files",
                format!(
                    "{} of {} in all, in {}",
                    counted(state.files.len() as u64, "file"),
                    HumanBytes(bytes),
                    folder.exports().display()
                ),
            )
        }),
    ];
    context.console.print(format!("{}: {words}", identity.table));
    lines.into_iter().flatten().for_each(|(label, text)| context.console.print(format!("  {label:11}{text}")));
    json!({
        "table": identity.table, "selection": identity.selection, "topic": topic, "state": stage, "read_share": read,
        "sent_share": sent, "read": state.rows, "sent": state.acknowledged, "failed": state.rejected,
        "in_doubt": is_in_doubt,
    })
}
