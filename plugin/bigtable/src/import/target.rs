//! Which tables an import may write to: those that it creates, and those that it created before it was interrupted.

use std::collections::BTreeSet;

use bytes::Bytes;
use engine::journal::State;
use serde::{Deserialize, Serialize};

use crate::backup::Table;
use crate::cli::{Job, Step};
use crate::journal::JobJournal;
use crate::part::{Part, PartReader};
use crate::service::{Service, admin};
use crate::work::in_parallel;

const MAX_SPLITS: usize = 100;

/// Written before a table is created, and removed once it is whole.
#[derive(Serialize, Deserialize)]
struct Begun {
    millis: i64,
}

impl State for Begun {
    const FORMAT: u32 = 1;
}

pub struct Target {
    pub name: String,
    pub source: Table,
    /// When the table's import began, if it has.
    pub begun_millis: Option<i64>,
}

impl Target {
    /// Returns `None` if the table exists and is not this import's.
    pub async fn find(
        name: String,
        source: Table,
        existing: &BTreeSet<String>,
        service: &Service,
        journal: &JobJournal,
    ) -> anyhow::Result<Option<Target>> {
        let mut target = Target { name, source, begun_millis: None };
        if !existing.contains(&target.name) {
            return Ok(Some(target));
        }
        let Some(Begun { millis }) = journal.get(&target.record()).await? else { return Ok(None) };
        target.begun_millis = Some(millis);
        let has_our_families =
            admin::families(service, &target.name).await?.is_ok_and(|found| found == target.source.families);
        Ok(has_our_families.then_some(target))
    }

    fn folder(&self) -> String {
        format!("{}/{}", self.source.name, self.name)
    }

    fn record(&self) -> String {
        format!("{}/begun", self.folder())
    }

    /// Holds the names of the finished parts. Those of an earlier table of the same name do not count.
    pub fn receipts(&self) -> String {
        format!("{}/{}", self.folder(), self.begun_millis.unwrap_or_default())
    }

    pub async fn create_if_new(&mut self, job: &Job, service: &Service, journal: &JobJournal) -> anyhow::Result<()> {
        if self.begun_millis.is_some() {
            return Ok(());
        }
        if !job.does(Step::Plan) {
            return Err(engine::Failure::usage(format!("there is no table {}; run --step plan first", self.name)));
        }
        let parts = self.source.parts.iter().step_by(self.source.parts.len().div_ceil(MAX_SPLITS).max(1));
        let first_keys = in_parallel(job.storage.concurrency, parts.cloned().map(first_key)).await?;
        let first_keys: BTreeSet<Bytes> = first_keys.into_iter().flatten().collect();
        let range = job.range()?;
        let splits = first_keys.into_iter().skip(1).filter(|key| range.contains(key)).collect();
        let millis = jiff::Timestamp::now().as_millisecond();
        journal.put(&self.record(), &Begun { millis }).await?;
        self.begun_millis = Some(millis);
        let created = admin::create_table(service, &self.name, &self.source.families, splits).await?;
        if !created {
            self.release(journal).await?;
            anyhow::bail!("something else has just created the table {}", self.name);
        }
        Ok(())
    }

    /// Forgets that this import created the table, so that a later import skips it like any other.
    pub async fn release(&self, journal: &JobJournal) -> anyhow::Result<()> {
        journal.remove(&self.record()).await?;
        journal.remove_folder(&self.folder()).await
    }
}

/// Damage is reported when the part is copied.
async fn first_key(part: Part) -> anyhow::Result<Option<Bytes>> {
    let mut reader = PartReader::new(&part);
    Ok(reader.next_rows().await.ok().flatten().map(|rows| Bytes::copy_from_slice(rows[0].key)))
}
