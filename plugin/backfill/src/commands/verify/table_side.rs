//! Scans the table into sorted runs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::bail;
use engine::{Locked, Meter};
use serde::{Deserialize, Serialize};

use super::runs::{Run, Sorter};
use super::subject::{Skipped, Subject};
use crate::cassandra::{Page, PageSink, RangeQuery, Scan};
use crate::commands::job::Job;
use crate::token_range::{RangeId, TokenRange};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TableProgress {
    pub unread: BTreeMap<RangeId, TokenRange>,
    pub skipped: Skipped,
}

pub struct TableSide {
    subject: Arc<Subject>,
    state: Mutex<(Sorter, TableProgress)>,
    tokens: f64,
    read: Meter,
}

impl TableSide {
    pub fn new(job: &Job, subject: Arc<Subject>, sorter: Sorter, progress: TableProgress) -> TableSide {
        let (tokens, read) = (tokens_in(&subject.scope.ranges), job.context.progress.meter("read", "rows"));
        TableSide { subject, state: Mutex::new((sorter, progress)), tokens, read }
    }

    pub async fn scan(self: &Arc<Self>, job: &Job) -> anyhow::Result<()> {
        let (config, Subject { table, .. }) = (&job.config, &*self.subject);
        let filter = config.selection.row_filter();
        let query = RangeQuery::prepare(job.cluster.clone(), table.clone(), filter, self.subject.value_columns());
        let scan =
            Scan { query: query.await?.into(), rows_per_second: config.rows_per_second, max_stall: config.max_stall };
        let ranges = self.state.locked().1.unread.clone().into_iter().collect();
        if let Some(unreadable) = scan.run([ranges], self.clone()).await?.first() {
            bail!("cannot read {} of {table}: {}", unreadable.range, unreadable.cause);
        }
        Ok(())
    }

    /// Writes all that has been read, and returns its runs with how far they go.
    pub fn flush(&self) -> anyhow::Result<(Vec<Run>, TableProgress)> {
        let (sorter, progress) = &mut *self.state.locked();
        Ok((sorter.finish()?, progress.clone()))
    }
}

fn tokens_in<'a>(ranges: impl IntoIterator<Item = &'a TokenRange>) -> f64 {
    ranges.into_iter().map(|range| range.width() as f64).sum()
}

impl PageSink for TableSide {
    async fn accept(&self, id: RangeId, page: Page) -> anyhow::Result<()> {
        let mut records = Vec::with_capacity(page.rows.keys.byte_len() * 2);
        let skipped = self.subject.write_rows(&page.rows, &mut records);
        let (sorter, progress) = &mut *self.state.locked();
        sorter.extend(&records)?;
        progress.skipped.unsendable += skipped.unsendable;
        progress.skipped.inexact += skipped.inexact;
        match page.rest {
            Some(rest) => progress.unread.insert(id, rest),
            None => progress.unread.remove(&id),
        };
        self.read.add(page.rows.len() as u64);
        self.read.set_share(1.0 - tokens_in(progress.unread.values()) / self.tokens);
        Ok(())
    }

    fn split(&self, id: RangeId, first: &TokenRange, second: &TokenRange) -> RangeId {
        let unread = &mut self.state.locked().1.unread;
        let new_id = unread.keys().last().map_or(id, |last| id.max(*last)) + 1;
        unread.extend([(id, first.clone()), (new_id, second.clone())]);
        new_id
    }
}
