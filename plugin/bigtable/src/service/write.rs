//! Writing cells in batches. Each has its timestamp, so writing one twice changes nothing.

use anyhow::{Context, bail, ensure};
use bigtable_data::google::bigtable::v2::MutateRowsResponse;
use bytes::Bytes;
use engine::Backoff;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::{Code, Status, Streaming};
use tonic_prost::ProstCodec;

use super::client::{MAX_MESSAGE_BYTES, Service, is_transient};
use crate::format::protobuf::{self, Value};
use crate::format::row::Cell;
use crate::keys::quoted;

const MUTATE_ROWS: &str = "/google.bigtable.v2.Bigtable/MutateRows";
/// Far below the limits of a request, which are 100,000 mutations and 256 MiB.
const BATCH_CELLS: usize = 2500;
const BATCH_BYTES: u64 = 1 << 20;
/// An entry that is simply wrong can fail as `Internal` too.
const MAX_INTERNAL_FAILURES: u8 = 5;

/// Google's `MutateRowsRequest`, with its entries encoded already. On the wire, a message and its bytes are the same.
#[derive(prost::Message)]
struct Request {
    #[prost(string, tag = "1")]
    table_name: String,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    entries: Vec<Bytes>,
    #[prost(string, tag = "3")]
    app_profile_id: String,
}

struct Unwritten {
    entry: Bytes,
    internal_failures: u8,
}

#[derive(Default)]
pub struct Batch {
    /// One `MutateRowsRequest.Entry` after another.
    entries: Vec<u8>,
    starts: Vec<usize>,
    last_key: Vec<u8>,
    cells: usize,
    pub bytes: u64,
    /// The rows that end in this batch. A large row spans several.
    pub rows: u64,
}

impl Batch {
    /// `now_millis` stands in for HBase's "latest" timestamp.
    pub fn push(&mut self, key: &[u8], cell: Cell, now_millis: i64) -> anyhow::Result<()> {
        let millis = if cell.millis == i64::MAX { now_millis } else { cell.millis };
        let micros = (millis.checked_mul(1000).filter(|&micros| micros >= 0))
            .with_context(|| format!("the row {} has the timestamp {millis}, which is out of range", quoted(key)))?;
        ensure!(str::from_utf8(cell.family).is_ok(), "the row {} has a family whose name is not text", quoted(key));
        if self.starts.is_empty() || self.last_key != key {
            key.clone_into(&mut self.last_key);
            self.starts.push(self.entries.len());
            protobuf::write(&[(1, Value::Bytes(key))], &mut self.entries);
        }
        let [family, qualifier, value] = [cell.family, cell.qualifier, cell.value].map(Value::Bytes);
        let set_cell = [(1, family), (2, qualifier), (3, Value::Number(micros)), (4, value)];
        let mutation = [(1, Value::Message(&set_cell))];
        protobuf::write(&[(2, Value::Message(&mutation))], &mut self.entries);
        self.cells += 1;
        self.bytes += cell.size(key);
        Ok(())
    }

    fn into_entries(self) -> impl Iterator<Item = Bytes> {
        let all = Bytes::from(self.entries);
        let ends = self.starts.clone().into_iter().skip(1).chain([all.len()]);
        self.starts.into_iter().zip(ends).map(move |(start, end)| all.slice(start..end))
    }

    pub fn is_full(&self) -> bool {
        self.cells >= BATCH_CELLS || self.bytes >= BATCH_BYTES
    }
}

/// Repeats the entries that fail until all are written.
pub async fn write(service: &Service, table: &str, batch: Batch) -> anyhow::Result<()> {
    let mut pending: Vec<_> = batch.into_entries().map(|entry| Unwritten { entry, internal_failures: 0 }).collect();
    let backoff = Backoff::new(service.max_stall);
    while !pending.is_empty() {
        let mut answers = vec![None; pending.len()];
        let entries = pending.iter().map(|unwritten| unwritten.entry.clone()).collect();
        let ending = backoff.watch("Bigtable to take rows", mutate(service, table, entries, &mut answers)).await?;
        let mut trouble = ending.err().map(|status| (format!("write to {table}"), status));
        if answers.iter().any(|answer| matches!(answer, Some((Code::Ok, _)))) {
            backoff.progressed();
        }
        for (Unwritten { entry, mut internal_failures }, answer) in
            std::mem::take(&mut pending).into_iter().zip(answers)
        {
            let (code, message) =
                answer.unwrap_or((Code::Unavailable, "the stream ended without an answer for the row".to_owned()));
            if code == Code::Ok {
                continue;
            }
            let task = format!("write the row {} to {table}", quoted(key_of(&entry)));
            internal_failures += u8::from(matches!(code, Code::Internal | Code::Unknown));
            if !is_transient(code) || internal_failures == MAX_INTERNAL_FAILURES {
                bail!("Bigtable refused to {task} ({code:?}: {message})");
            }
            trouble.get_or_insert_with(|| (task, Status::new(code, message)));
            pending.push(Unwritten { entry, internal_failures });
        }
        if let Some((task, status)) = trouble {
            service.back_off(&backoff, &task, status).await?;
        }
    }
    Ok(())
}

async fn mutate(
    service: &Service,
    table: &str,
    entries: Vec<Bytes>,
    answers: &mut [Option<(Code, String)>],
) -> Result<(), Status> {
    let (table_name, app_profile_id) = (service.table_name(table), service.app_profile.clone());
    let request = service.data_request(table, Request { table_name, entries, app_profile_id }).await?;
    let mut client = tonic::client::Grpc::new(service.channel()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    client.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
    let call = client.server_streaming(request, PathAndQuery::from_static(MUTATE_ROWS), ProstCodec::default());
    let mut responses: Streaming<MutateRowsResponse> = call.await?.into_inner();
    while let Some(response) = responses.message().await? {
        for entry in response.entries {
            let answer = answers
                .get_mut(entry.index as usize)
                .ok_or_else(|| Status::data_loss("the answer names an entry that was not sent"))?;
            let status = entry.status.unwrap_or_default();
            *answer = Some((status.code.into(), status.message));
        }
    }
    Ok(())
}

fn key_of(mut entry: &[u8]) -> &[u8] {
    match protobuf::take(&mut entry) {
        Ok(Some((_, Value::Bytes(key)))) => key,
        _ => unreachable!("an entry begins with its key"),
    }
}
