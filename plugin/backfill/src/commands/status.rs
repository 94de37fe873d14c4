//! The `status` command.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use engine::units::{HumanBytes, counted, human_duration};
use engine::{ConfigFileOption, Context, OutputOptions, Shard, journal};
use serde_json::json;
use wildmatch::WildMatch;

use super::activity::Activity;
use crate::export::Folder;
use crate::journal::{LoadLimits, Origin, Shares, Stage, State};
use crate::live::DoubtLog;

/// A pause of fewer seconds is not worth a line.
const SHORTEST_STALL: u64 = 5;

#[derive(clap::Args)]
pub struct StatusOptions {
    /// The data folder of a backfill
    #[arg(short, long, value_name = "PATH", default_value = "data")]
    data_dir: PathBuf,

    /// Only this keyspace
    #[arg(short, long, value_name = "NAME")]
    keyspace: Option<String>,

    /// Only these tables, which are named as for a backfill
    #[arg(short, long, value_name = "NAME", value_delimiter = ',')]
    table: Vec<String>,

    /// Print a JSON array with an object for each table, in place of the text
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    _config: ConfigFileOption,

    #[command(flatten)]
    pub output: OutputOptions,
}

impl StatusOptions {
    fn wants(&self, folder: &Folder) -> bool {
        let matches = |typed: &str, name| WildMatch::new_case_insensitive(typed.trim().trim_matches('"')).matches(name);
        let is_named = |typed: &str| {
            let (keyspace, table) = typed.split_once('.').unwrap_or((self.keyspace.as_deref().unwrap_or("*"), typed));
            matches(keyspace, &folder.keyspace) && matches(table, &folder.table)
        };
        if self.table.is_empty() { is_named("*") } else { self.table.iter().any(|typed| is_named(typed)) }
    }
}

pub fn status(options: &StatusOptions, context: &Context) -> anyhow::Result<()> {
    let print = |line: String| {
        if !options.json {
            context.console.print(line);
        }
    };
    let (mut reports, mut damaged) = (Vec::new(), None);
    let (mut folders, mut jobs) = (Folder::all_under(&options.data_dir)?, BTreeMap::<_, Vec<Stage>>::new());
    folders.sort_by_key(|folder| Shard::of_folder(folder.root()).map(|shard| (shard.count(), shard.index())));
    for folder in folders {
        if !options.wants(&folder) {
            continue;
        }
        match State::read(&folder) {
            Ok(Some(state)) => {
                let standing = Standing::of(&state, &folder);
                standing.lines().into_iter().for_each(print);
                reports.push(standing.report());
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
        print(format!("{table}: {finished} of {count} shards are finished{absent}"));
    }
    context.progress.report("tables", reports.clone());
    if options.json {
        context.console.print(format!("{:#}", json!(reports)));
    }
    damaged.map_or(Ok(()), Err)?;
    ensure!(
        !reports.is_empty(),
        "{} holds no backfill{}",
        std::path::absolute(&options.data_dir)?.display(),
        if options.keyspace.is_some() || !options.table.is_empty() { " of that name" } else { "; check --data-dir" }
    );
    Ok(())
}

/// Where one table's run stands.
struct Standing<'a> {
    state: &'a State,
    folder: &'a Folder,
    /// The word for the report, and the words for the text.
    stage: (&'static str, &'static str),
    /// This is empty unless the run is going on.
    activity: Activity,
    is_in_doubt: bool,
}

impl<'a> Standing<'a> {
    fn of(state: &'a State, folder: &'a Folder) -> Standing<'a> {
        let is_running = state.stage != Stage::Finished && journal::is_locked(&folder.state());
        let stage = match state.stage {
            Stage::Finished => ("finished", "finished"),
            _ if is_running => ("running", "running"),
            Stage::Exported => ("exported", "exported; the same command without --export-only sends it"),
            _ if state.loss.is_some() => ("stopped", "messages were lost; the same command sends everything again"),
            Stage::Draining => {
                ("stopped", "sent; the same command checks the topic, and waits for the consumers if need be")
            }
            Stage::Abandoned => ("abandoned", "given up by --restart"),
            Stage::Running => ("stopped", "stopped; the same command resumes it"),
        };
        let activity = is_running.then(|| Activity::read(folder)).flatten().unwrap_or_default();
        Standing {
            state,
            folder,
            stage,
            activity,
            is_in_doubt: !is_running && DoubtLog::at(&folder.state()).has_doubts(),
        }
    }

    fn resume_command(&self) -> Option<&str> {
        let is_resumable = matches!(self.state.stage, Stage::Running | Stage::Draining);
        self.state.invocation.as_ref().filter(|_| is_resumable).map(|invocation| invocation.command.as_str())
    }

    fn limits(&self) -> LoadLimits {
        self.state.invocation.as_ref().map(|invocation| invocation.limits).unwrap_or_default()
    }

    fn lines(&self) -> Vec<String> {
        let (Standing { state, folder, activity, .. }, Shares { read, sent }) = (self, self.state.shares());
        let bytes = state.files.iter().fold(0u64, |sum, file| sum.saturating_add(file.bytes));
        let seconds = |seconds| human_duration(Duration::from_secs(seconds));
        let files = counted(state.files.len() as u64, "file");
        let lines = [
            ("Started", Some(format!("{:.0}", state.started))),
            ("Finished", state.finished.filter(|_| state.stage == Stage::Finished).map(|time| format!("{time:.0}"))),
            ("Selection", Some(state.identity.selection.clone())),
            ("Topic", state.topic.as_ref().map(|topic| topic.name.clone())),
            ("Read", Some(format!("{}%, {}", (read * 100.0).floor(), counted(state.rows, "row")))),
            ("Sent", Some(format!("{}%, {}", (sent * 100.0).floor(), counted(state.acknowledged, "key")))),
            ("Rate", activity.rows_per_second.map(|rate| format!("{} a second", counted(rate, "row")))),
            ("Time left", activity.seconds_left.map(seconds)),
            (
                "Stalled",
                (activity.stalled_seconds >= SHORTEST_STALL)
                    .then(|| format!("for {}", seconds(activity.stalled_seconds))),
            ),
            (
                "Backlog",
                activity
                    .backlog
                    .zip(activity.backlog_note.as_ref())
                    .map(|(count, note)| format!("{} {note}", counted(count, "event"))),
            ),
            ("Limits", Some(self.limits().flags())),
            (
                "In doubt",
                self.is_in_doubt
                    .then(|| "some rows may be stale on the data topic until the backfill is run again".into()),
            ),
            ("Loss", state.loss.as_ref().map(ToString::to_string)),
            (
                "Rejected",
                (state.rejected > 0)
                    .then(|| format!("{}, in {}", counted(state.rejected, "key"), folder.rejects().display())),
            ),
            (
                "Files",
                (!state.files.is_empty())
                    .then(|| format!("{files} of {} in all, in {}", HumanBytes(bytes), folder.exports().display())),
            ),
            ("Resume", self.resume_command().map(str::to_owned)),
            (
                "",
                self.resume_command()
                    .filter(|it| it.contains("=\"$"))
                    .map(|_| "First set each variable in it to the value that its flag had.".into()),
            ),
        ];
        let kind = if state.origin == Origin::UserKeys { " (--keys-from)" } else { "" };
        let given = lines.into_iter().filter_map(|(label, text)| Some((label, text.filter(|text| !text.is_empty())?)));
        let title = format!("{}{kind}: {}", state.identity.table, self.stage.1);
        std::iter::once(title).chain(given.map(|(label, text)| format!("  {label:11}{text}"))).collect()
    }

    fn report(&self) -> serde_json::Value {
        let (Standing { state, activity, .. }, Shares { read, sent }) = (self, self.state.shares());
        json!({
            "table": state.identity.table, "selection": state.identity.selection,
            "topic": state.topic.as_ref().map(|topic| &topic.name), "state": self.stage.0,
            "started": state.started, "finished": state.finished.filter(|_| state.stage == Stage::Finished),
            "read_share": read, "sent_share": sent, "read": state.rows, "sent": state.acknowledged,
            "failed": state.rejected, "in_doubt": self.is_in_doubt, "rows_per_second": activity.rows_per_second,
            "seconds_left": activity.seconds_left, "backlog": activity.backlog, "consumers": activity.consumers,
            "stalled_seconds": activity.stalled_seconds, "resume_command": self.resume_command(),
        })
    }
}
