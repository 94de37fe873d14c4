//! The keys that differ, kept in a file, since every key of a table may.

use engine::Meter;

use super::fold::{Fold, KeyState};
use super::merge::Merge;
use super::record::Stage;
use super::runs::{Run, RunWriter};
use super::subject::Subject;

/// A batch ends after this many keys have been folded, or once it holds this many bytes of keys.
const BATCH_KEYS: usize = 16 << 10;
const BATCH_BYTES: usize = 1 << 20;

/// How many keys each side has. The counts are corrected when a key is looked at again.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub table_keys: u64,
    /// These are the keys whose last message is not a delete.
    pub topic_keys: u64,
}

impl Totals {
    pub fn add(&mut self, state: &KeyState) {
        self.table_keys += u64::from(state.is_in_table());
        self.topic_keys += u64::from(state.is_on_topic());
    }
}

#[derive(Default)]
pub struct Suspects {
    pub runs: Vec<Run>,
    pub count: u64,
    /// The keys that are no longer suspected.
    pub cleared: Totals,
}

impl Suspects {
    /// Compares both sides in full.
    pub async fn find(subject: &Subject, runs: Vec<Run>, compared: &Meter) -> anyhow::Result<Suspects> {
        let (mut suspects, mut writer) = (Suspects::default(), RunWriter::temporary(&subject.folder)?);
        let mut batches = Batches::new(subject, runs)?;
        loop {
            let mut keys = 0;
            let differs = |state: &KeyState| {
                keys += 1;
                subject.finding(state).is_some() || {
                    suspects.cleared.add(state);
                    false
                }
            };
            let Some(batch) = batches.next(differs).await? else { break };
            for mut state in batch {
                state.stage = Stage::Suspected;
                state.write(&mut writer)?;
                suspects.count += 1;
            }
            compared.add(keys);
            compared.set_share(batches.0.merge.share_read());
        }
        Ok(Suspects { runs: writer.finish()?, ..suspects })
    }

    pub fn batches(&self, subject: &Subject) -> anyhow::Result<Batches> {
        Batches::new(subject, self.runs.clone())
    }
}

/// Folds runs a little at a time, so that the run can be stopped in between.
pub struct Batches(Fold);

impl Batches {
    pub fn new(subject: &Subject, runs: Vec<Run>) -> anyhow::Result<Batches> {
        tokio::task::block_in_place(|| Merge::new(runs, subject.memory / 4, &subject.folder))
            .map(Fold::new)
            .map(Batches)
    }

    /// The next keys for which `is_wanted` holds, which may be none. Returns `None` after the last key.
    pub async fn next(
        &mut self,
        mut is_wanted: impl FnMut(&KeyState) -> bool,
    ) -> anyhow::Result<Option<Vec<KeyState>>> {
        tokio::task::yield_now().await;
        let (mut batch, mut keys, mut bytes) = (Vec::new(), 0, 0);
        while keys < BATCH_KEYS && bytes < BATCH_BYTES {
            let Some(state) = self.0.next_key()? else { break };
            keys += 1;
            if is_wanted(state) {
                bytes += state.avro.len();
                batch.push(state.clone());
            }
        }
        Ok((keys > 0).then_some(batch))
    }
}
