//! Checks that a journal belongs to the command at hand, and that its files are still what it says.

use anyhow::{Context as _, ensure};
use engine::units::counted;
use engine::{Context, Failure, Shard, files};

use crate::commands::job::stopped;
use crate::commands::options::Options;
use crate::export::{self, ExportFile, Folder};
use crate::pipeline::state::{Identity, Input, Origin, Pending, Sent, Stage, State, TopicIdentity};
use crate::table::Table;

/// What makes the journal's run another one, in words that follow "an unfinished run".
pub fn difference(state: &State, now: &Identity, topic: Option<&TopicIdentity>) -> Option<String> {
    let then = &state.identity;
    let topics = state.topic.as_ref().zip(topic);
    Some(if then.cluster != now.cluster {
        format!("from another cluster, {}", then.cluster)
    } else if then.table != now.table {
        format!("of another table, {}", then.table)
    } else if then.table_id != now.table_id {
        format!("of a table {} that has been dropped and created again since", then.table)
    } else if then.selection != now.selection {
        format!(
            "of another selection of rows ({})",
            if then.selection.is_empty() { "the whole table" } else { &then.selection }
        )
    } else if then.format != now.format {
        "with other CSV options".to_owned()
    } else {
        let (then, now) = topics?;
        match then.created.zip(now.created) {
            _ if then.name != now.name => format!("to another topic, {}", then.name),
            _ if state.acknowledged > 0 && (then.is_lost || now.is_lost || has_lost_subscriptions(then, now)) => {
                format!("whose unread events are gone, because {} or its subscription was deleted", then.name)
            }
            Some((first, second)) if first != second => {
                format!(
                    "to a topic {} of another Pulsar, or one that has been deleted and created again since",
                    then.name
                )
            }
            None if !then.hosts.iter().any(|host| now.hosts.contains(host)) => {
                format!("to the Pulsar at {}", then.hosts.join(","))
            }
            _ => return None,
        }
    })
}

/// Each number of shards has folders of its own. So with another number, a job would not resume but send all again.
pub fn check_shard_count(options: &Options, table: &Table) -> anyhow::Result<()> {
    let entries = options.data_dir.read_dir().into_iter().flatten().flatten();
    let shards = entries.filter_map(|entry| Shard::of_folder(&entry.path())).chain([Shard::WHOLE]);
    for other in shards.filter(|other| other.count() != options.selection.shard.count()) {
        let folder = Folder::new(&other.folder_in(&options.data_dir), &table.keyspace, &table.name);
        let kind = match State::read(&folder).unwrap_or_default().map(|state| state.stage) {
            Some(Stage::Running | Stage::Draining | Stage::Exported) => "an unfinished",
            Some(Stage::Finished) if options.skip_finished => "a finished",
            _ => continue,
        };
        return Err(Failure::usage(format!(
            "{} holds {kind} run of {table} in {}, which another number would not go on from. Give that number, or \
             start over with --restart or another --data-dir",
            folder.root().display(),
            counted(other.count().into(), "shard")
        )));
    }
    Ok(())
}

fn has_lost_subscriptions(then: &TopicIdentity, now: &TopicIdentity) -> bool {
    let both = then.subscriptions.as_ref().zip(now.subscriptions.as_ref());
    both.is_some_and(|(then, now)| !then.is_empty() && !then.iter().any(|name| now.contains(name)))
}

/// Cuts off what was written after the last checkpoint, and plans the export of damaged or missing files again.
pub fn mend(state: &mut State, folder: &Folder, context: &Context) -> anyhow::Result<()> {
    let (read, sent) = state.shares();
    let [read, sent] = [read, sent].map(|share| (share * 100.0).floor());
    let done = counted(state.acknowledged, "key");
    tracing::info!(
        "Resuming the run of {:.0}: {read}% read, {sent}% sent ({done}). --restart starts over",
        state.started
    );

    state.files.iter().try_for_each(|file| folder.publish(&file.name))?;
    folder.remove_staged_files(&state.identity.format)?;
    let mut kept: Vec<ExportFile> = Vec::new();
    // The index that each file has from now on, if it is kept.
    let mut indices = Vec::new();
    for (index, file) in std::mem::take(&mut state.files).into_iter().enumerate() {
        ensure!(!context.stop.is_cancelled(), stopped());
        let path = folder.file(&file.name);
        let is_ours = state.origin == Origin::Scan;
        let is_whole = export::checksum(&path, if is_ours { file.bytes } else { u64::MAX })
            .is_ok_and(|found| found == (file.bytes, file.crc32c));
        ensure!(
            is_whole || is_ours,
            "{} has changed since the run began; pass --restart to start over",
            path.display()
        );
        let is_kept = is_whole && (file.rows > 0 || !is_ours);
        indices.push(is_kept.then_some(kept.len()));
        if is_kept {
            if is_ours {
                let cut = files::private().open(&path).and_then(|opened| opened.set_len(file.bytes));
                cut.with_context(|| format!("cannot write {}", path.display()))?;
            }
            kept.push(file);
            continue;
        }
        if !is_whole {
            tracing::warn!("{} is damaged or missing; its rows are exported again", path.display());
        }
        folder.remove_marker()?;
        files::remove(&path)?;
        let has_unsent = state.pending.iter().any(|pending| matches!(pending.input, Input::Rows(of, _) if of == index));
        let sent = if has_unsent { Sent::default() } else { Sent::ALL };
        state.pending.extend(file.ranges.into_iter().map(|range| Pending {
            input: Input::Scan(range),
            sent,
            counted: true,
        }));
    }
    state.files = kept;
    state.pending.retain_mut(|pending| match &mut pending.input {
        Input::Rows(file, _) => indices[*file].map(|index| *file = index).is_some(),
        Input::Scan(_) => true,
    });
    Ok(())
}
