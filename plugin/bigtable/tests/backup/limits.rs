//! What Bigtable or the files cannot hold, and roles with few rights.

use std::ops::{Bound, RangeBounds};

use bigtable_admin::google::bigtable::admin::v2::gc_rule::{Rule, Union};
use bigtable_admin::google::bigtable::admin::v2::{ColumnFamily, GcRule, Table};
use bigtable_data::google::bigtable::v2::read_rows_response::CellChunk;
use bigtable_data::google::bigtable::v2::read_rows_response::cell_chunk::RowStatus;
use bigtable_data::google::bigtable::v2::row_range::{EndKey, StartKey};
use bigtable_data::google::bigtable::v2::{ReadRowsRequest, ReadRowsResponse};
use bytes::Bytes;
use prost::Message;
use tonic::Code;

use crate::fake_bigtable::{FakeBigtable, Reply};
use crate::support::Lab;

fn cell(key: &'static str) -> CellChunk {
    let (family_name, qualifier) = (Some("f".to_owned()), Some(b"q".to_vec()));
    CellChunk {
        row_key: key.into(),
        family_name,
        qualifier,
        row_status: Some(RowStatus::CommitRow(true)),
        ..Default::default()
    }
}

/// Serves the table `t` to a role that may not list tables. A stream that would hold the value of a row whose key
/// ends in `large` fails before its first row.
fn serve(families: Vec<(String, Option<GcRule>)>, rows: Vec<CellChunk>) -> FakeBigtable {
    let family = |(name, gc_rule)| (name, ColumnFamily { gc_rule, value_type: None });
    let table = Table { column_families: families.into_iter().map(family).collect(), ..Default::default() };
    FakeBigtable::start(move |method, body| match method {
        "ListTables" => Reply(Vec::new(), Code::PermissionDenied),
        "GetTable" if body.ends_with(b"/t") => Reply::of(table.clone(), Code::Ok),
        "GetTable" => Reply(Vec::new(), Code::NotFound),
        "ReadRows" => {
            let request = ReadRowsRequest::decode(body).unwrap();
            let range = request.rows.unwrap().row_ranges.remove(0);
            let start = range.start_key.map_or(Bound::Unbounded, |key| match key {
                StartKey::StartKeyOpen(key) => Bound::Excluded(key),
                StartKey::StartKeyClosed(key) => Bound::Included(key),
            });
            let end = range.end_key.map_or(Bound::Unbounded, |key| match key {
                EndKey::EndKeyOpen(key) => Bound::Excluded(key),
                EndKey::EndKeyClosed(key) => Bound::Included(key),
            });
            let bounds: (Bound<Bytes>, Bound<Bytes>) = (start, end);
            let limit = if request.rows_limit == 0 { usize::MAX } else { request.rows_limit as usize };
            let chunks: Vec<_> = rows.iter().filter(|row| bounds.contains(&row.row_key)).take(limit).cloned().collect();
            if request.filter.is_none() && chunks.iter().any(|row| row.row_key.ends_with(b"large")) {
                return Reply(Vec::new(), Code::FailedPrecondition);
            }
            Reply::of(ReadRowsResponse { chunks, ..Default::default() }, Code::Ok)
        }
        _ => Reply::of((), Code::Ok),
    })
}

fn family_f() -> Vec<(String, Option<GcRule>)> {
    vec![("f".to_owned(), None)]
}

#[test]
fn a_row_too_large_to_serve_is_named_and_the_rest_is_exported() {
    let fake = serve(family_f(), ["a", "b", "c-large", "d", "e-large"].map(cell).into());
    let mut lab = Lab::on(&fake.host);
    let exported = lab.run("export --tables t").exits_with(1).says("Exported 3 rows").says("row 'c-large' of t was");
    let backup = exported.stdout.trim().rsplit('/').next().unwrap();
    lab.verify(backup).exits_with(1).says("'c-large'").says("'e-large'");

    lab.host = crate::support::EMULATOR.host.clone();
    lab.import(backup, "").exits_with(1).says("'c-large'");
    let keys: Vec<_> = lab.cells("t").iter().map(|cell| cell[2..4].to_owned()).collect();
    assert_eq!(keys, ["a", "b", "d"].map(hex::encode));
}

#[test]
fn named_tables_need_no_right_to_list_tables() {
    let fake = serve(family_f(), vec![cell("a")]);
    let lab = Lab::on(&fake.host);
    lab.run("export").exits_with(3).says("refused to list the tables");
    lab.run("export --tables t,absent").exits_with(3).says("has no table absent");
    let backup = lab.export("--tables t");
    lab.import(&backup, "--tables t --dry-run").exits_with(1).says("the table t exists");
    lab.import(&backup, "--tables t --rename t=new --dry-run").succeeds().says("Would create new");
}

#[test]
fn what_an_import_would_refuse_is_not_exported() {
    let nest = |inner, _| GcRule { rule: Some(Rule::Union(Union { rules: vec![inner] })) };
    let deep = (0..32).fold(GcRule { rule: Some(Rule::MaxNumVersions(1)) }, nest);
    for (families, row, cause) in [
        (vec![("f".to_owned(), Some(deep))], cell("a"), "nest more than 32 deep"),
        (vec![("f".repeat(1 << 20), None)], cell("a"), "larger than 1048576 bytes"),
        (Vec::new(), cell("a"), "its family f was created after the export began"),
        (family_f(), CellChunk { timestamp_micros: -1000, ..cell("a") }, "negative timestamp"),
    ] {
        let fake = serve(families, vec![row]);
        Lab::on(&fake.host).run("export --tables t").exits_with(3).says(cause);
    }
}
