//! The command on files alone. tests/e2e/tests/sstable loads its output into Cassandra.

mod bad_rows;
mod input;
mod memory;
mod output;

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use harness::{Finished, Scratch, process};

const SCHEMA: &str = "CREATE TABLE ks.t (note text, id int PRIMARY KEY, seen timestamp)";
const CLEAN: &str = "id,note,seen\n1,Zoë,2023-03-02 10:11:12\n2,\"a, b\",\n";

struct Folder(Scratch);

impl Folder {
    fn with_input(csv: impl AsRef<[u8]>) -> Folder {
        let scratch = Scratch::new();
        scratch.write("t.cql", SCHEMA);
        scratch.write("in.csv", csv);
        Folder(scratch)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.0.command(env!("CARGO_BIN_EXE_csv-to-sstable"));
        command.args(["--schema", "t.cql", "--output", "out"]).args(arguments);
        command
    }

    fn convert(&self, flags: &[&str]) -> Finished {
        process::run(self.command(flags).arg("in.csv"))
    }

    /// The names and bytes of a folder's files; a folder within it has no bytes.
    fn files(&self, folder: &str) -> BTreeMap<String, Vec<u8>> {
        let entries = fs::read_dir(self.0.join(folder)).unwrap().map(Result::unwrap);
        entries
            .map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap_or_default()))
            .collect()
    }

    /// Times are stored beside the data file, so equal rows give equal bytes.
    fn data(&self) -> Vec<u8> {
        fs::read(self.0.join("out/ks/t/md-1-big-Data.db")).unwrap()
    }
}

fn data_of(csv: impl AsRef<[u8]>, flags: &[&str]) -> Vec<u8> {
    let folder = Folder::with_input(csv);
    folder.convert(flags).succeeds();
    folder.data()
}

/// A file of many batches.
fn many_rows(ids: impl Iterator<Item = u32>) -> String {
    ids.fold("id,note,seen\n".to_owned(), |csv, id| csv + &format!("{id},row {id} of many,2023-03-02\n"))
}
