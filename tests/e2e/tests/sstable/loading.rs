//! Runs the tool, loads its output and reads tables back.

use std::path::{Path, PathBuf};

use harness::{Cassandra, Scratch, process};
use scylla::deserialize::row::ColumnIterator;

use crate::support::Cql;

/// A row's values as the server sent them.
pub type RawRow = Vec<Option<Vec<u8>>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// `nodetool import`, or `refresh` on 3.11.
    Import,
    Stream,
    /// Into the node's data folder, where the next start finds the files. It spares a JVM a table.
    Restart,
}

pub fn create_keyspace(cql: &Cql, keyspace: &str) {
    cql.execute(&format!(
        "CREATE KEYSPACE {keyspace} WITH replication = {{'class': 'SimpleStrategy', 'replication_factor': 1}}"
    ));
}

/// Converts into the folder `out` of the scratch folder.
#[track_caller]
pub fn convert(scratch: &Scratch, schema: &str, csv: &str, flags: &[&str]) -> harness::Finished {
    scratch.write("schema.cql", schema);
    scratch.write("rows.csv", csv);
    process::run(
        scratch.tool("csv-to-sstable").args(["--schema", "schema.cql", "--output", "out", "rows.csv"]).args(flags),
    )
}

/// `folder` ends in the keyspace and the table.
pub fn load(cassandra: &Cassandra, route: Route, folder: &Path) {
    let names: Vec<_> = folder.iter().map(|name| name.to_str().unwrap()).collect();
    let [.., keyspace, table] = names[..] else { panic!("{folder:?} names no table") };
    match route {
        Route::Stream => println!("{}", process::run(cassandra.sstableloader().arg(folder)).succeeds()),
        Route::Import if cassandra.version() >= "4" => {
            drop(nodetool(cassandra, &["import", keyspace, table, folder.to_str().unwrap()]))
        }
        _ => {
            let target = data_folder(cassandra, keyspace, table);
            for file in files_in(folder) {
                std::fs::copy(&file, target.join(file.file_name().unwrap())).unwrap();
            }
            if route == Route::Import {
                nodetool(cassandra, &["refresh", keyspace, table]);
            }
        }
    }
}

#[track_caller]
pub fn nodetool(cassandra: &Cassandra, arguments: &[&str]) -> String {
    process::run(cassandra.nodetool(0).args(arguments)).succeeds().stdout
}

pub fn data_folder(cassandra: &Cassandra, keyspace: &str, table: &str) -> PathBuf {
    let is_table = |folder: &PathBuf| folder.file_name().unwrap().to_str().unwrap().starts_with(&format!("{table}-"));
    files_in(&cassandra.storage_folder(0).join("data").join(keyspace))
        .into_iter()
        .find(is_table)
        .expect("the table has a folder")
}

pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[track_caller]
pub fn raw_rows(cql: &Cql, query: &str) -> Vec<RawRow> {
    let result = cql.execute(query).into_rows_result().unwrap();
    let raw =
        |row: ColumnIterator| row.map(|column| column.unwrap().slice.map(|value| value.as_slice().to_vec())).collect();
    result.rows().unwrap().map(|row| raw(row.unwrap())).collect()
}

/// Each row as Cassandra's JSON.
#[track_caller]
pub fn json_rows(cql: &Cql, selection: &str) -> Vec<serde_json::Value> {
    let rows = raw_rows(cql, &format!("SELECT JSON {selection}"));
    rows.iter().map(|row| serde_json::from_slice(row[0].as_ref().unwrap()).unwrap()).collect()
}
