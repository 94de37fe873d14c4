use std::sync::mpsc;

use bigtable_admin::google::bigtable::admin::v2::r#type::Kind;
use bigtable_admin::google::bigtable::admin::v2::{ColumnFamily, CreateTableRequest, ListTablesResponse, Table, Type};
use bigtable_data::google::bigtable::v2::read_rows_response::CellChunk;
use bigtable_data::google::bigtable::v2::read_rows_response::cell_chunk::RowStatus;
use bigtable_data::google::bigtable::v2::row_range::StartKey;
use bigtable_data::google::bigtable::v2::{
    MutateRowsRequest, MutateRowsResponse, ReadRowsRequest, ReadRowsResponse, mutate_rows_response,
};
use prost::Message;
use tonic::Code;

use crate::fake_bigtable::{FakeBigtable, Reply};
use crate::properties;
use crate::support::{Lab, row};

fn begin(key: &'static str, family: &str, value: &'static str) -> CellChunk {
    let (family_name, qualifier) = (Some(family.to_owned()), Some(b"q".to_vec()));
    CellChunk { row_key: key.into(), family_name, qualifier, timestamp_micros: 2000, ..more(value) }
}

fn more(value: &'static str) -> CellChunk {
    CellChunk { value: value.into(), ..Default::default() }
}

fn split(chunk: CellChunk) -> CellChunk {
    CellChunk { value_size: 6, ..chunk }
}

fn commit(chunk: CellChunk) -> CellChunk {
    CellChunk { row_status: Some(RowStatus::CommitRow(true)), ..chunk }
}

/// Answers each scan of the table `t` with the next of `streams`, a chunk a message, and passes on the requests.
fn reading(streams: Vec<(Vec<CellChunk>, Code)>) -> (FakeBigtable, mpsc::Receiver<ReadRowsRequest>) {
    let (mut streams, (sender, requests)) = (streams.into_iter(), mpsc::channel());
    let column_families = ["f", "z"].map(|name| (name.to_owned(), ColumnFamily::default())).into();
    let table = Table { name: "tables/t".to_owned(), column_families, ..Default::default() };
    let fake = FakeBigtable::start(move |method, body| match method {
        "GetTable" => Reply::of(table.clone(), Code::Ok),
        "ListTables" => Reply::of(ListTablesResponse { tables: vec![table.clone()], ..Default::default() }, Code::Ok),
        "ReadRows" => {
            let _ = sender.send(ReadRowsRequest::decode(body).unwrap());
            let (chunks, code) = streams.next().unwrap_or((Vec::new(), Code::Unavailable));
            let message = |chunk| ReadRowsResponse { chunks: vec![chunk], ..Default::default() }.encode_to_vec();
            Reply(chunks.into_iter().map(message).collect(), code)
        }
        _ => Reply::of((), Code::Ok),
    });
    (fake, requests)
}

#[test]
fn a_scan_survives_split_cells_resets_breaks_and_throttling() {
    let reset = CellChunk { row_status: Some(RowStatus::ResetRow(true)), ..Default::default() };
    let older = CellChunk { timestamp_micros: 1000, ..more("old") };
    let a = [split(begin("a", "z", "ab")), split(more("cd")), more("ef"), older, commit(begin("", "f", "first"))];
    let (fake, requests) = reading(vec![
        ([&a[..], &[begin("b", "f", "lost")]].concat(), Code::Unavailable),
        (vec![], Code::ResourceExhausted),
        (vec![split(begin("b", "f", "no")), reset, commit(begin("b", "f", "kept")), begin("c", "f", "cut")], Code::Ok),
        (vec![commit(begin("c", "f", "last"))], Code::Ok),
    ]);
    let lab = Lab::on(&fake.host);
    let backup = lab.export("--app-profile batch");
    let blocks = properties::blocks(&std::fs::read(&lab.parts(&format!("{backup}/t"))[0]).unwrap(), 1).unwrap();
    let rows = properties::rows(&blocks);
    let cells =
        rows.iter().flat_map(|row| row.cells.iter().map(|cell| (row.key, cell.family, cell.millis, cell.value)));
    let cells: Vec<_> = cells.collect();
    let wanted = [
        ("a", "f", 2, "first"),
        ("a", "z", 2, "abcdef"),
        ("a", "z", 1, "old"),
        ("b", "f", 2, "kept"),
        ("c", "f", 2, "last"),
    ];
    assert_eq!(cells, wanted.map(|(key, family, at, value)| (key.as_bytes(), family.as_bytes(), at, value.as_bytes())));

    let requests: Vec<_> = requests.try_iter().collect();
    assert!(requests.iter().all(|request| request.app_profile_id == "batch"));
    let starts: Vec<_> =
        requests.into_iter().map(|request| request.rows.unwrap().row_ranges.remove(0).start_key).collect();
    let after = |key: &'static str| Some(StartKey::StartKeyOpen(key.into()));
    assert_eq!(starts, [None, after("a"), after("a"), after("b")]);
}

#[test]
fn a_scan_that_cannot_go_on_leaves_no_marker() {
    let fine = CellChunk { timestamp_micros: 1, ..commit(begin("a", "f", "")) };
    for (stream, cause) in [
        ((vec![], Code::PermissionDenied), "PermissionDenied"),
        ((vec![], Code::Unavailable), "--max-stall"),
        ((vec![commit(begin("b", "f", "")), commit(begin("a", "f", ""))], Code::Ok), "out of order"),
        ((vec![fine], Code::Ok), "finer than the milliseconds"),
    ] {
        let (fake, _) = reading(vec![stream]);
        let lab = Lab::on(&fake.host);
        lab.run("export --max-stall 2s").exits_with(3).says(cause);
        lab.run("list").says("unfinished");
    }
}

#[test]
fn a_table_with_an_aggregate_family_is_refused() {
    let value_type = Some(Type { kind: Some(Kind::AggregateType(Default::default())) });
    let column_families = [("sums".to_owned(), ColumnFamily { gc_rule: None, value_type })].into();
    let table = Table { name: "tables/t".to_owned(), column_families, ..Default::default() };
    let fake = FakeBigtable::start(move |method, _| match method {
        "ListTables" => Reply::of(ListTablesResponse { tables: vec![table.clone()], ..Default::default() }, Code::Ok),
        _ => Reply::of(table.clone(), Code::Ok),
    });
    Lab::on(&fake.host).run("export").exits_with(3).says("sums is an aggregate family");
}

/// Answers each write with the entries' codes and the call's, and passes on the requests.
fn writing(
    mut codes: impl FnMut(&MutateRowsRequest) -> (Vec<Code>, Code) + Send + 'static,
) -> (FakeBigtable, mpsc::Receiver<MutateRowsRequest>) {
    let (sender, requests) = mpsc::channel();
    let fake = FakeBigtable::start(move |method, body| {
        if method != "MutateRows" {
            return Reply::of((), Code::Ok);
        }
        let request = MutateRowsRequest::decode(body).unwrap();
        let (codes, ending) = codes(&request);
        let _ = sender.send(request);
        let entries = codes.into_iter().zip(0..).map(|(code, index)| {
            let mut entry = mutate_rows_response::Entry { index, status: Some(Default::default()) };
            entry.status.as_mut().unwrap().code = code as i32;
            entry
        });
        Reply::of(MutateRowsResponse { entries: entries.collect(), ..Default::default() }, ending)
    });
    (fake, requests)
}

#[test]
fn only_failed_and_unanswered_entries_are_repeated() {
    let mut script = [
        (vec![], Code::ResourceExhausted),
        (vec![Code::Ok, Code::Aborted], Code::Unavailable),
        (vec![Code::Ok], Code::Ok),
        (vec![Code::Ok], Code::Ok),
    ]
    .into_iter();
    let (fake, requests) = writing(move |_| script.next().unwrap());
    let lab = Lab::on(&fake.host);
    lab.make_backup(&[["a", "b", "c"].map(|key| row(key, [vec![]])).into()]);
    lab.import("made", "--app-profile batch").succeeds().says("Imported 3 rows");
    let requests: Vec<_> = requests.try_iter().collect();
    assert!(requests.iter().all(|request| request.app_profile_id == "batch"));
    let keys = |request: MutateRowsRequest| request.entries.iter().map(|entry| entry.row_key[0] as char).collect();
    assert_eq!(requests.into_iter().map(keys).collect::<Vec<String>>(), ["abc", "abc", "bc", "c"]);
}

#[test]
fn an_entry_that_keeps_failing_is_named() {
    for (code, tries) in [(Code::Internal, 5), (Code::InvalidArgument, 1)] {
        let (fake, requests) = writing(move |_| (vec![code], Code::Ok));
        let lab = Lab::on(&fake.host);
        lab.make_backup(&[vec![row("bad", [vec![]])]]);
        lab.import("made", "").exits_with(3).says("refused to write the row 'bad'");
        assert_eq!(requests.try_iter().count(), tries);
    }
}

#[test]
fn a_wide_row_stays_within_the_limit_of_a_request() {
    let (fake, requests) = writing(|request| (vec![Code::Ok; request.entries.len()], Code::Ok));
    let lab = Lab::on(&fake.host);
    lab.make_backup(&[vec![row("wide", vec![vec![]; 100_001])]]);
    lab.import("made", "").succeeds().says("Imported 1 row (");
    let sizes: Vec<_> = requests.try_iter().map(|request| request.entries[0].mutations.len()).collect();
    assert!(sizes.iter().sum::<usize>() == 100_001 && sizes.iter().all(|&size| size <= 100_000), "{sizes:?}");
}

#[test]
fn a_table_is_split_where_its_parts_begin() {
    let (sender, requests) = mpsc::channel();
    let fake = FakeBigtable::start(move |method, body| match method {
        "CreateTable" => {
            sender.send(CreateTableRequest::decode(body).unwrap()).unwrap();
            Reply::of((), Code::Ok)
        }
        _ => Reply::of((), Code::Ok),
    });
    let lab = Lab::on(&fake.host);
    lab.make_backup(&["m", "a", "x"].map(|key| vec![row(key, [vec![]])]));
    lab.import("made", "--shard 0/2 --step plan").succeeds();
    let splits: Vec<_> = requests.try_recv().unwrap().initial_splits.into_iter().map(|split| split.key).collect();
    assert_eq!(splits, ["m", "x"]);
}
