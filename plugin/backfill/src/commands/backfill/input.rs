//! Reads what is pending: first from files, then from Cassandra.

use std::sync::Arc;

use anyhow::ensure;
use engine::RateLimit;
use tokio::task::block_in_place;

use crate::cassandra::{Lookup, RangeQuery, Scan, Unreadable};
use crate::commands::options::Options;
use crate::export::{Folder, Reader};
use crate::pipeline::intake::Intake;
use crate::pipeline::state::{Input, State};
use crate::table::Keys;

const FILE_PAGE_ROWS: u64 = 5000;

pub struct InputReader {
    pub state: State,
    pub folder: Folder,
    pub query: Arc<RangeQuery>,
    pub lookup: Option<Lookup>,
    pub options: Options,
}

impl InputReader {
    pub async fn run(self, intake: Arc<Intake>) -> anyhow::Result<Vec<Unreadable>> {
        let (mut ranges, mut rows) = (Vec::new(), Vec::new());
        for (id, input) in intake.unread() {
            match input {
                Input::Scan(range) => ranges.push((id, range)),
                Input::Rows(file, range) => rows.push((file, range.start, range.end, id)),
            }
        }
        rows.sort_unstable();
        let rate = RateLimit::per_second(self.options.rows_per_second());
        for of_file in rows.chunk_by(|a, b| a.0 == b.0).filter(|_| !self.options.export.export_only) {
            let path = self.folder.file(&self.state.files[of_file[0].0].name);
            let mut reader = Reader::open(&path, &self.state.identity.format, self.query.table.clone())?;
            for &(file, start, end, id) in of_file {
                while reader.position() < end {
                    let from = reader.position();
                    let most = if from < start { start - from } else { (end - from).min(rate.portion()) };
                    let keys = block_in_place(|| reader.read(most.min(FILE_PAGE_ROWS)))?;
                    ensure!(!keys.is_empty(), "{} has fewer rows than it had; pass --restart", path.display());
                    if from < start {
                        // Give a stop its chance while rows are skipped.
                        tokio::task::yield_now().await;
                        continue;
                    }
                    rate.acquire(keys.len() as u64).await;
                    let (keys, missing) = match &self.lookup {
                        Some(lookup) => {
                            lookup.split_by_existence(&keys, self.options.selection.allow_missing_rows).await?
                        }
                        None => (keys, Keys::default()),
                    };
                    let (taken, rest) = (from..reader.position(), reader.position()..end);
                    let rest = (!rest.is_empty()).then_some(Input::Rows(file, rest));
                    intake.take(id, Input::Rows(file, taken), rest, &keys, &missing).await?;
                }
            }
        }
        let scan = Scan {
            query: self.query,
            rows_per_second: self.options.rows_per_second(),
            max_stall: self.options.stall.max_stall,
        };
        let unreadable = scan.run(ranges, intake.clone()).await?;
        intake.end();
        Ok(unreadable)
    }
}
