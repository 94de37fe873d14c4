//! Looks at each difference again, to tell it from a live change that is still on its way to the topic.
//!
//! A key is cleared once the topic agrees with any look at its row. It is confirmed once its row has stayed the same,
//! and no message has come for it, for as long as an event takes through the agent and the connector.

use std::time::Duration;

use engine::units::{counted, human_duration};

use super::connector::Connector;
use super::fold::KeyState;
use super::record::{Stage, Value};
use super::runs::{RunWriter, Sorter};
use super::subject::{Subject, UNCOMPARED};
use super::suspects::{Batches, Suspects};
use super::topic_side::{TopicProgress, TopicSide};
use crate::cassandra::Lookup;
use crate::commands::job::Job;
use crate::format::Scratch;
use crate::table::Rows;

/// The first look follows no wait, and so can only clear keys.
const MAX_LOOKS: u32 = 5;

pub struct Recheck<'a> {
    pub job: &'a Job,
    pub subject: &'a Subject,
    pub connector: &'a Connector<'a>,
    pub lookup: &'a Lookup,
    pub agent_delay: Duration,
    /// How far the topic has been read.
    pub topic: TopicProgress,
}

impl Recheck<'_> {
    /// Returns the keys that are still not cleared.
    pub async fn settle(&mut self, mut suspects: Suspects) -> anyhow::Result<Suspects> {
        for look in 0..MAX_LOOKS {
            if look > 0 {
                let (keys, delay) = (counted(suspects.count, "difference"), human_duration(self.agent_delay));
                tracing::info!("Looking again at {keys} in {delay}, in case their events are on their way");
                tokio::time::sleep(self.agent_delay).await;
            }
            self.connector.wait_for_backlog().await?;
            let is_settled;
            (suspects, is_settled) = self.look(suspects, look > 0).await?;
            if is_settled {
                break;
            }
        }
        Ok(suspects)
    }

    /// Reads on in the topic, and then reads the rows again. Also returns whether every key that is left is confirmed.
    async fn look(&mut self, before: Suspects, has_waited: bool) -> anyhow::Result<(Suspects, bool)> {
        let subject = self.subject;
        let sorter = Sorter::new(RunWriter::temporary(&subject.folder)?, subject.memory / 4);
        let topic = TopicSide::new(self.job, subject, sorter, self.topic.clone());
        topic.catch_up().await?;
        let new_messages;
        (new_messages, self.topic) = topic.flush()?;

        let mut batches = Batches::new(subject, [before.runs, new_messages].concat())?;
        let (mut after, mut is_settled) = (Suspects { cleared: before.cleared, ..Suspects::default() }, true);
        let mut writer = RunWriter::temporary(&subject.folder)?;
        while let Some(mut batch) = batches.next(|state| state.stage != Stage::New).await? {
            let looks = self.read_rows(&batch, has_waited).await?;
            for (state, row) in batch.iter_mut().zip(looks) {
                let has_changed = std::mem::replace(&mut state.row, row) != row;
                if subject.finding(state).is_none() {
                    after.cleared.add(state);
                    continue;
                }
                let is_active = state.has_new_message || matches!(state.stage, Stage::Active | Stage::Changing);
                state.stage = match is_active {
                    _ if has_waited && !has_changed && !state.has_new_message => Stage::Confirmed,
                    true if has_changed => Stage::Changing,
                    true => Stage::Active,
                    false => Stage::Suspected,
                };
                is_settled &= state.stage == Stage::Confirmed;
                after.count += 1;
                state.write(&mut writer)?;
            }
        }
        Ok((Suspects { runs: writer.finish()?, ..after }, is_settled))
    }

    /// What the table now has for each key. A key whose outcome cannot change any more keeps its previous value.
    async fn read_rows(&self, batch: &[KeyState], has_waited: bool) -> anyhow::Result<Vec<Value>> {
        // A key that the topic has never had was missing when it was read, whatever became of its row.
        let needs_look = |state: &&KeyState| {
            let is_decided = has_waited && state.stage == Stage::Confirmed && !state.has_new_message;
            !is_decided && state.deciding_message().is_some() && self.subject.finding(state).is_some()
        };
        let keys = self.subject.primary_keys(batch.iter().filter(needs_look))?;
        let summarize = |rows: Rows| {
            let is_row = rows.keys.last()?.cells().all(|cell| cell.is_some());
            Some((self.subject.digest_row(&rows, 0, &mut Scratch::default()).unwrap_or(UNCOMPARED), is_row))
        };
        let mut found = self.lookup.read_each(&keys, summarize).await?.into_iter();
        let look = |state: &KeyState| match needs_look(&state).then(|| found.next().flatten()) {
            None => state.row,
            Some(None) => Value::default(),
            Some(Some((digests, is_row))) if state.key().is_partition() => {
                Value { digest: Some(digests.statics), is_implied: is_row }
            }
            Some(Some((digests, _))) => Value { digest: Some(digests.regular), is_implied: false },
        };
        Ok(batch.iter().map(look).collect())
    }
}
