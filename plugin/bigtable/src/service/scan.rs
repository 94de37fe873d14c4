//! Reading a range of rows, each once, however often the stream breaks.

use anyhow::{Context, ensure};
use bigtable_data::google::bigtable::v2::row_range::{EndKey, StartKey};
use bigtable_data::google::bigtable::v2::{
    ReadRowsRequest, ReadRowsResponse, RowFilter, RowRange, RowSet, SampleRowKeysRequest, row_filter::Chain,
    row_filter::Filter,
};
use bytes::Bytes;
use engine::Backoff;
use futures::{FutureExt, TryStreamExt};
use tonic::{Code, Response, Status, Streaming};

use super::client::Service;
use super::merge::{MergedRow, Merger};
use crate::keys::{KeyRange, quoted};

pub struct KeySample {
    /// Row keys that cut the table into pieces of about equal size.
    pub keys: Vec<Bytes>,
    /// About how many bytes the table has.
    pub bytes: u64,
}

/// Asks where the table can be cut.
pub async fn sample_keys(service: &Service, table: &str) -> anyhow::Result<KeySample> {
    let attempt = || async {
        let message = SampleRowKeysRequest {
            table_name: service.table_name(table),
            app_profile_id: service.app_profile.clone(),
            ..Default::default()
        };
        let samples = service.data().sample_row_keys(service.data_request(table, message).await?).await?;
        samples.into_inner().try_collect::<Vec<_>>().await.map(Response::new)
    };
    let samples = service.call(&format!("sample {table}"), attempt).await?;
    let bytes = samples.last().map_or(0, |sample| sample.offset_bytes.max(0) as u64);
    Ok(KeySample { keys: samples.into_iter().map(|sample| sample.row_key).collect(), bytes })
}

pub struct Scan<'a> {
    service: &'a Service,
    table: &'a str,
    task: String,
    range: &'a KeyRange,
    max_versions: Option<i32>,
    /// Every row up to this key has been returned. Empty at first.
    reached: Bytes,
    stream: Option<Streaming<ReadRowsResponse>>,
    merger: Merger,
    /// After a refusal, the next row is read alone, to find out whether it is the cause.
    suspect: Option<Bytes>,
    /// The keys of the rows that were left out because Bigtable would not serve them.
    pub skipped_rows: Vec<Bytes>,
}

impl<'a> Scan<'a> {
    pub fn new(service: &'a Service, table: &'a str, range: &'a KeyRange, max_versions: Option<i32>) -> Scan<'a> {
        let (task, merger) = (format!("read {table}"), Merger::default());
        Scan {
            service,
            table,
            task,
            range,
            max_versions,
            reached: Bytes::new(),
            stream: None,
            merger,
            suspect: None,
            skipped_rows: Vec::new(),
        }
    }

    /// Returns at least one more row, or `None` at the end.
    pub async fn next_rows(&mut self) -> anyhow::Result<Option<Vec<MergedRow>>> {
        let backoff = Backoff::new(self.service.max_stall);
        loop {
            // A message may hold a single row, and a timer for each would be felt.
            let received = match self.stream.as_mut().and_then(|stream| stream.try_next().now_or_never()) {
                Some(ready) => ready,
                None => backoff.watch("rows from Bigtable", self.receive()).await?,
            };
            let status = match received {
                Ok(Some(response)) => {
                    if !response.last_scanned_row_key.is_empty() {
                        backoff.progressed();
                    }
                    let rows = self.merge(response).with_context(|| format!("cannot {}", self.task))?;
                    if rows.is_empty() {
                        continue;
                    }
                    return Ok(Some(rows));
                }
                Ok(None) if self.merger.is_between_rows() => {
                    let Some(suspect) = self.suspect.take() else { return Ok(None) };
                    (self.stream, self.reached) = (None, suspect);
                    continue;
                }
                Ok(None) => Status::unavailable("the stream ended inside a row"),
                Err(status) => status,
            };
            (self.stream, self.merger) = (None, Merger::default());
            if status.code() == Code::FailedPrecondition && self.isolate_large_row(&status).await? {
                backoff.progressed();
                continue;
            }
            self.service.back_off(&backoff, &self.task, status).await?;
        }
    }

    /// Bigtable refuses a whole stream for one row over 256 MiB. This marks the next row as the suspect, or skips it
    /// if it was read alone. Returns false if no row is left to blame.
    async fn isolate_large_row(&mut self, refusal: &Status) -> anyhow::Result<bool> {
        if let Some(key) = self.suspect.take() {
            tracing::warn!("leaving out the row {} of {}: {}", quoted(&key), self.table, refusal.message());
            self.skipped_rows.push(key.clone());
            self.reached = key;
            return Ok(true);
        }
        let filters = [Filter::CellsPerRowLimitFilter(1), Filter::StripValueTransformer(true)];
        let filters = filters.map(|filter| RowFilter { filter: Some(filter) }).into();
        let key_only = Some(RowFilter { filter: Some(Filter::Chain(Chain { filters })) });
        let (service, table, message) =
            (self.service, self.table, ReadRowsRequest { filter: key_only, rows_limit: 1, ..self.rest() });
        let attempt = || async {
            let responses = service.data().read_rows(service.data_request(table, message.clone()).await?).await?;
            responses.into_inner().try_collect::<Vec<_>>().await.map(Response::new)
        };
        let mut chunks = service.call(&self.task, attempt).await?.into_iter().flat_map(|response| response.chunks);
        self.suspect = chunks.next().map(|chunk| chunk.row_key).filter(|key| *key > self.reached);
        Ok(self.suspect.is_some())
    }

    async fn receive(&mut self) -> Result<Option<ReadRowsResponse>, Status> {
        if let Some(stream) = &mut self.stream {
            return stream.message().await;
        }
        // The service refuses an empty range.
        if !self.range.end.is_empty() && self.reached >= self.range.end {
            return Ok(None);
        }
        let request = self.service.data_request(self.table, self.rest()).await?;
        let stream = self.service.data().read_rows(request).await?.into_inner();
        self.stream.insert(stream).message().await
    }

    fn rest(&self) -> ReadRowsRequest {
        let key = |key: &[u8]| (!key.is_empty()).then(|| Bytes::copy_from_slice(key));
        let start = key(&self.range.start).map(StartKey::StartKeyClosed);
        let start_key = key(&self.reached).map(StartKey::StartKeyOpen).or(start);
        let end = key(&self.range.end).map(EndKey::EndKeyOpen);
        let range = RowRange { start_key, end_key: self.suspect.clone().map(EndKey::EndKeyClosed).or(end) };
        ReadRowsRequest {
            table_name: self.service.table_name(self.table),
            app_profile_id: self.service.app_profile.clone(),
            rows: Some(RowSet { row_keys: Vec::new(), row_ranges: vec![range] }),
            filter: self.max_versions.map(|count| RowFilter { filter: Some(Filter::CellsPerColumnLimitFilter(count)) }),
            ..Default::default()
        }
    }

    fn merge(&mut self, response: ReadRowsResponse) -> anyhow::Result<Vec<MergedRow>> {
        let mut rows = Vec::new();
        for chunk in response.chunks {
            if let Some(row) = self.merger.add(chunk)? {
                ensure!(*row.key() > self.reached, "the row {} is out of order", quoted(row.key()));
                self.reached = row.key().clone();
                rows.push(row);
            }
        }
        if self.merger.is_between_rows() && response.last_scanned_row_key > self.reached {
            self.reached = response.last_scanned_row_key;
        }
        Ok(rows)
    }
}
