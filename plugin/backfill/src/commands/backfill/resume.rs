//! Tells whether an earlier run's journal belongs to the command at hand, and whether what it sent is still there.

use anyhow::ensure;
use engine::units::counted;
use engine::{Failure, Shard};

use crate::commands::config::{Config, Mode, Rerun};
use crate::commands::destination::Destination;
use crate::delivery::Loss;
use crate::export::Folder;
use crate::journal::{Identity, LoadLimits, Stage, State};
use crate::table::Table;

/// What makes the journal's run another one than the command's.
pub struct Difference {
    /// These words follow "an unfinished run".
    pub description: String,
    /// What to do to make it the same run, if anything could. It begins a sentence.
    pub cure: Option<String>,
}

impl Difference {
    /// Says first how to resume the run, since the other ways lose its progress.
    pub fn refusal(self, folder: &Folder, state: &State) -> anyhow::Error {
        let started_by = state.invocation.as_ref().map_or(String::new(), |it| format!(", as in: {}\n", it.command));
        let resume = self.cure.map_or(" ".into(), |cure| match started_by.is_empty() {
            true => format!(" {cure} to resume it. "),
            false => format!(" {cure} to resume it{started_by}"),
        });
        anyhow::anyhow!(
            "{} holds an unfinished run {}.{resume}Pass --restart to discard it and start over, or choose another --data-dir",
            folder.root().display(),
            self.description
        )
    }
}

/// Fits a command to the unfinished run that it resumes, before any topic is looked at. A topic that differs is
/// refused here, since the checks of the wrong topic would hide the flag that was forgotten.
pub fn follow_earlier_run(config: &mut Config, table: &Table) -> anyhow::Result<()> {
    let folder = config.folder(&table.keyspace, &table.name);
    let earlier = State::read(&folder).unwrap_or_default().filter(|state| {
        config.rerun != Rerun::Restart && state.stage.is_unfinished() && state.identity.table_id == table.id
    });
    let Some((state, invocation)) = earlier.as_ref().and_then(|state| Some((state, state.invocation.as_ref()?))) else {
        return Ok(());
    };
    let is_direct = config.mode == Mode::Direct;
    let topic = if is_direct { config.data_topic(table) } else { config.events_topic(table) }?;
    if let Some(then) =
        state.topic.as_ref().filter(|then| config.mode != Mode::ExportOnly && then.name != topic.to_string())
    {
        let cure = match (invocation.is_direct, is_direct) {
            (true, false) => "Give --direct".to_owned(),
            (false, true) => "Leave out --direct".to_owned(),
            (true, true) => format!("Give --data-topic {}", then.name),
            (false, false) => match then.name.strip_suffix(&table.to_string()) {
                Some(prefix) => format!("Give --events-topic-prefix {prefix}"),
                None => format!("Give --events-topic {}", then.name),
            },
        };
        let difference = Difference { description: format!("to another topic, {}", then.name), cure: Some(cure) };
        return Err(difference.refusal(&folder, state));
    }

    let (given, then) = (config.limits, invocation.limits);
    let kept = LoadLimits {
        max_rows_per_second: then.max_rows_per_second.filter(|_| given.max_rows_per_second.is_none()),
        max_backlog: then.max_backlog.filter(|_| given.max_backlog.is_none()),
    };
    if !kept.flags().is_empty() {
        tracing::info!(
            "Keeping the earlier run's {}. To lift a limit, give --max-rows-per-second 0 or --max-backlog unlimited",
            kept.flags()
        );
    }
    config.set_limits(LoadLimits {
        max_rows_per_second: given.max_rows_per_second.or(kept.max_rows_per_second),
        max_backlog: given.max_backlog.or(kept.max_backlog),
    });
    Ok(())
}

/// Whether two selections differ at most in the spaces of their conditions, outside of quotes.
fn is_same_selection(then: &str, now: &str) -> bool {
    let squeezed = |text: &str| -> Vec<String> {
        let squeeze = |(index, part): (usize, &str)| if index % 2 == 0 { part.replace(' ', "") } else { part.into() };
        text.split('\'').enumerate().map(squeeze).collect()
    };
    let has_other_quotes = then.contains("$$") || then.contains("\\\"");
    then == now || !has_other_quotes && squeezed(then) == squeezed(now)
}

pub fn difference(state: &State, now: &Identity, destination: Option<&Destination>) -> Option<Difference> {
    let then = &state.identity;
    let (description, cure) = if then.cluster != now.cluster {
        (format!("from another cluster, {}", then.cluster), Some("Give that cluster's --export-host".into()))
    } else if then.table != now.table {
        (format!("of another table, {}", then.table), None)
    } else if then.table_id != now.table_id {
        (format!("of a table {} that has been dropped and created again since", then.table), None)
    } else if then.selection.is_empty() && !now.selection.is_empty() {
        ("of another selection of rows (the whole table)".into(), Some(format!("Leave out {}", now.selection)))
    } else if !is_same_selection(&then.selection, &now.selection) {
        (format!("of another selection of rows ({})", then.selection), Some(format!("Give {}", then.selection)))
    } else if then.format != now.format {
        ("with other CSV options".into(), Some("Give the same --export-dsbulk-option".into()))
    } else {
        let (then, destination) = state.topic.as_ref().zip(destination)?;
        let now = destination.identity(&destination.info);
        let is_same_pulsar = then.hosts.iter().any(|host| now.hosts.contains(host))
            || then.created.is_some_and(|created| now.created == Some(created));
        if then.name != now.name {
            (
                format!("to another topic, {}", then.name),
                Some("Give the same --events-topic-prefix, --direct and --data-topic".into()),
            )
        } else if !is_same_pulsar {
            (format!("to the Pulsar at {}", then.hosts.join(",")), Some("Give that --pulsar-url".into()))
        } else {
            return None;
        }
    };
    Some(Difference { description, cure })
}

/// A loss that the journal records, or that shows without comparing cursors. `--subscription` dismisses the losses of
/// every other subscription.
pub fn known_loss(state: &State, destination: &Destination) -> Option<Loss> {
    let (info, send) = (&destination.info, &destination.settings.send);
    let matters = |loss: &Loss| {
        loss.subscription.is_none() || send.subscription.is_none() || loss.subscription == send.subscription
    };
    if let Some(loss) = state.loss.clone().filter(matters) {
        return Some(loss);
    }
    let then = state.topic.as_ref().filter(|_| state.acknowledged > 0)?;
    let loss = |subscription: Option<&String>, description| Loss {
        subscription: subscription.cloned(),
        description,
        is_deletion: true,
    };
    let was_recreated = then.created.zip(info.created()).is_some_and(|(then, now)| then != now);
    if then.is_lost || was_recreated || info.exists == Some(false) {
        return Some(loss(
            None,
            format!("{} or its subscription was deleted, and the unread messages with it", then.name),
        ));
    }
    let (names_then, names_now) = then.subscriptions.as_ref().zip(info.subscription_names())?;
    if send.allow_no_subscription || destination.requirements.is_retained_by(info) {
        return None;
    }
    if names_then.is_empty() {
        return Some(loss(None, format!("{} had no subscription to keep what was sent", then.name)));
    }
    let deleted = names_then.iter().filter(|name| !names_now.contains(name));
    let deleted = deleted.map(|name| loss(Some(name), format!("the subscription {name} of {} was deleted", then.name)));
    // Without a snapshot to compare with, any expired message may be one of ours.
    let expired = info.subscriptions().filter(|(_, stats)| state.cursors.is_none() && stats.total_msg_expired > 0);
    let expired =
        expired.map(|(name, _)| loss(Some(name), format!("messages of {} expired before {name} read them", then.name)));
    deleted.chain(expired).find(matters)
}

/// Sending again makes a loss good only if the subscription that suffered it is there to get the messages.
pub fn check_loss_can_be_made_good(loss: &Loss, destination: &Destination) -> anyhow::Result<()> {
    let Some(name) = loss.subscription.as_ref() else { return Ok(()) };
    ensure!(
        destination.will_have_subscription(name) || destination.settings.send.allow_no_subscription,
        "{loss}. Create it again, or pass --create-subscription {name}, and everything is sent again. If it is not \
         needed, name the one that is with --subscription, or pass --restart"
    );
    Ok(())
}

/// Each number of shards has folders of its own. So with another number, a job would not resume but send all again.
pub fn check_shard_count(config: &Config, table: &Table) -> anyhow::Result<()> {
    let entries = config.data_dir.read_dir().into_iter().flatten().flatten();
    let shards = entries.filter_map(|entry| Shard::of_folder(&entry.path())).chain([Shard::WHOLE]);
    for other in shards.filter(|other| other.count() != config.selection.shard.count()) {
        let folder = Folder::new(&other.folder_in(&config.data_dir), &table.keyspace, &table.name);
        let kind = match State::read(&folder).unwrap_or_default().map(|state| state.stage) {
            Some(stage) if stage.is_unfinished() => "an unfinished",
            Some(Stage::Finished) if config.rerun == Rerun::SkipFinished => "a finished",
            _ => continue,
        };
        let cure = if other == Shard::WHOLE {
            "Leave out --shard".into()
        } else {
            format!("Give --shard I/{}", other.count())
        };
        return Err(Failure::usage(format!(
            "{} holds {kind} run of {table} in {}, and another number of shards cannot resume it. {cure}, or start over \
             with --restart or another --data-dir",
            folder.root().display(),
            counted(other.count().into(), "shard")
        )));
    }
    Ok(())
}
