//! Writing cells in batches. Each has its timestamp, so writing one twice changes nothing.

use anyhow::{Context, bail};
use bigtable_data::google::bigtable::v2::mutate_rows_request::Entry;
use bigtable_data::google::bigtable::v2::mutation::{self, SetCell};
use bigtable_data::google::bigtable::v2::{MutateRowsRequest, Mutation};
use engine::Patience;
use tonic::{Code, Status};

use super::{Service, back_off};
use crate::format::row::Cell;

/// Far below the limits of a request, which are 100,000 mutations and 256 MiB: a mutation takes much memory.
const BATCH_CELLS: usize = 2500;
const BATCH_BYTES: u64 = 1 << 20;
/// An entry that is simply wrong can fail as `Internal` too.
const MOST_INTERNAL_FAILURES: u8 = 5;

#[derive(Default)]
pub struct Batch {
    entries: Vec<Entry>,
    cells: usize,
    pub bytes: u64,
    /// The rows that end in this batch. A large row spans several.
    pub rows: u64,
}

impl Batch {
    /// `now_millis` stands in for HBase's "latest" timestamp.
    pub fn push(&mut self, cell: Cell, now_millis: i64) -> anyhow::Result<()> {
        self.cells += 1;
        self.bytes += cell.size() as u64;
        let millis = if cell.millis == i64::MAX { now_millis } else { cell.millis };
        let timestamp_micros = (millis.checked_mul(1000).filter(|&micros| micros >= 0))
            .with_context(|| format!("the row {:?} has the timestamp {millis}, which is out of range", cell.row))?;
        let family_name = str::from_utf8(&cell.family).context("a family's name is not text")?.to_owned();
        let set = SetCell { family_name, column_qualifier: cell.qualifier, timestamp_micros, value: cell.value };
        let mutation = Mutation { mutation: Some(mutation::Mutation::SetCell(set)) };
        match self.entries.last_mut() {
            Some(entry) if entry.row_key == cell.row => entry.mutations.push(mutation),
            _ => self.entries.push(Entry { row_key: cell.row, mutations: vec![mutation], idempotency: None }),
        }
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.cells >= BATCH_CELLS || self.bytes >= BATCH_BYTES
    }
}

impl Service {
    /// Repeats the entries that fail until all are written.
    pub async fn write(&self, table: &str, batch: Batch) -> anyhow::Result<()> {
        let mut pending: Vec<(Entry, u8)> = batch.entries.into_iter().map(|entry| (entry, 0)).collect();
        let mut patience = Patience::new(self.max_stall);
        while !pending.is_empty() {
            let mut answers = vec![None; pending.len()];
            let entries = pending.iter().map(|(entry, _)| entry.clone()).collect();
            let ending = patience.watch("Bigtable to take rows", self.mutate(table, entries, &mut answers)).await?;
            let mut trouble = ending.err().map(|status| (format!("write to {table}"), status));
            if answers.iter().any(|answer| matches!(answer, Some((Code::Ok, _)))) {
                patience.progressed();
            }
            for ((entry, mut internal_failures), answer) in std::mem::take(&mut pending).into_iter().zip(answers) {
                let (code, message) = answer.unwrap_or((Code::Unavailable, "no answer".to_owned()));
                if code == Code::Ok {
                    continue;
                }
                let task = format!("write the row {:?} to {table}", entry.row_key);
                internal_failures += u8::from(matches!(code, Code::Internal | Code::Unknown));
                if !super::may_pass(code) || internal_failures == MOST_INTERNAL_FAILURES {
                    bail!("Bigtable refused to {task} ({code:?}: {message})");
                }
                trouble.get_or_insert_with(|| (task, Status::new(code, message)));
                pending.push((entry, internal_failures));
            }
            if let Some((task, status)) = trouble {
                back_off(&mut patience, &task, &status).await?;
            }
        }
        Ok(())
    }

    async fn mutate(
        &self,
        table: &str,
        entries: Vec<Entry>,
        answers: &mut [Option<(Code, String)>],
    ) -> Result<(), Status> {
        let (table_name, app_profile_id) = (self.table_name(table), self.app_profile.clone());
        let message = MutateRowsRequest { table_name, app_profile_id, entries, ..Default::default() };
        let mut responses = self.data().mutate_rows(self.data_request(table, message).await?).await?.into_inner();
        while let Some(response) = responses.message().await? {
            for entry in response.entries {
                let answer =
                    answers.get_mut(entry.index as usize).ok_or_else(|| Status::data_loss("a stray answer"))?;
                let status = entry.status.unwrap_or_default();
                *answer = Some((status.code.into(), status.message));
            }
        }
        Ok(())
    }
}
