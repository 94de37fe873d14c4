//! The benchmark's tables, loaded as SSTables so that no flush or compaction disturbs the timing.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Context;
use harness::process::{run, spawn_with_input};
use harness::{Cassandra, Scratch};

pub const KEYSPACE: &str = "bench";

#[derive(Clone, Copy)]
pub struct Table {
    pub name: &'static str,
    /// The partition column comes first. Only a comma between two columns has a space after it.
    pub columns: &'static str,
    pub key: &'static str,
    pub partitions: u64,
    pub rows_each: u64,
    /// Of an event's key in Base64.
    pub key_length: usize,
    /// About what the other columns take in Avro.
    pub value_length: usize,
}

pub const NARROW: Table = Table {
    name: "narrow",
    columns: "id uuid, seq int, body text",
    key: "id",
    partitions: 2_000_000,
    rows_each: 1,
    key_length: 52,
    value_length: 68,
};
pub const WIDE: Table = Table { name: "wide", key: "id, seq", partitions: 50_000, rows_each: 100, ..NARROW };
pub const TINY: Table = Table { name: "tiny", partitions: 3, ..NARROW };
pub const FOURFOLD: Table = Table { name: "fourfold", partitions: 200_000, ..WIDE };
pub const TENFOLD: Table = Table { name: "tenfold", partitions: 500_000, ..WIDE };
pub const ONE_PARTITION: Table =
    Table { name: "one_partition", partitions: 1, rows_each: 3_000_000, key_length: 56, ..WIDE };
pub const LONG_KEYS: Table = Table {
    name: "long_keys",
    columns: "long_id text, body text",
    key: "long_id",
    partitions: 400_000,
    rows_each: 1,
    key_length: 688,
    ..NARROW
};
pub const MANY_COLUMNS: Table = Table {
    name: "many_columns",
    columns: "id uuid, seq int, name1 text, name2 text, name3 ascii, at1 timestamp, at2 timestamp, at3 timestamp, amount1 decimal, \
              amount2 decimal, amount3 double, amount4 float, address1 inet, address2 inet, n1 int, n2 bigint, n3 varint, n4 varint, body text",
    key: "id, seq, name1, name2, name3, at1, at2, at3, amount1, amount2, amount3, amount4, address1, address2, n1, n2, n3, n4",
    partitions: 10_000,
    rows_each: 100,
    key_length: 292,
    ..NARROW
};
pub const THIRTY_COLUMNS: Table = Table {
    name: "thirty_columns",
    columns: "id uuid, seq int, name1 text, name2 text, name3 text, name4 text, name5 text, name6 text, name7 text, name8 text, \
              at1 timestamp, at2 timestamp, at3 timestamp, at4 timestamp, amount1 decimal, amount2 decimal, amount3 double, \
              amount4 double, amount5 float, address1 inet, n1 int, n2 int, n3 int, n4 int, n5 bigint, n6 bigint, n7 bigint, \
              n8 bigint, n9 varint, body text",
    partitions: 5000,
    value_length: 350,
    ..WIDE
};
pub const COLLECTIONS: Table = Table {
    name: "collections",
    columns: "id uuid, seq int, tags list<text>, scores map<text,int>, home frozen<place>",
    partitions: 5000,
    value_length: 105,
    ..WIDE
};
pub const BLOBS: Table =
    Table { name: "blobs", columns: "id uuid, photo blob", partitions: 5000, value_length: 100_000, ..NARROW };
pub const VECTORS: Table = Table {
    name: "vectors",
    columns: "id uuid, embedding vector<float,256>",
    partitions: 300_000,
    value_length: 1028,
    ..NARROW
};

impl Table {
    pub fn rows(&self) -> u64 {
        self.partitions * self.rows_each
    }

    /// `columns` are the key's or all.
    pub fn scan_query(&self, columns: &str) -> String {
        let partition = self.key.split(',').next().unwrap_or_default();
        format!(
            "SELECT {columns} FROM {KEYSPACE}.{} WHERE token({partition}) > ? AND token({partition}) <= ?",
            self.name
        )
    }

    /// A command that prints the rows of the first `partitions` partitions as CSV.
    pub fn csv(&self, binaries: &Path, partitions: u64) -> Command {
        let names: Vec<&str> = self.columns.split(", ").filter_map(|column| column.split_whitespace().next()).collect();
        let mut rows = Command::new(binaries.join("bare"));
        rows.args(["rows", &names.join(",")]).args([partitions, self.rows_each].map(|count| count.to_string()));
        rows
    }

    /// Does nothing if the table exists.
    pub fn load(&self, cassandra: &Cassandra, binaries: &Path) -> anyhow::Result<()> {
        let mut connection = bare::cassandra::Connection::open(&cassandra.address().to_string())?;
        let replication = "{'class': 'SimpleStrategy', 'replication_factor': 1}";
        connection.execute(&format!("CREATE KEYSPACE IF NOT EXISTS {KEYSPACE} WITH replication = {replication}"))?;
        if connection.execute(&format!("SELECT * FROM {KEYSPACE}.{} LIMIT 1", self.name)).is_ok() {
            return Ok(());
        }
        let place = format!("CREATE TYPE IF NOT EXISTS {KEYSPACE}.place (street text, zip int)");
        connection.execute(&place)?;
        let schema = format!("CREATE TABLE {KEYSPACE}.{} ({}, PRIMARY KEY ({}))", self.name, self.columns, self.key);
        connection.execute(&format!(
            "{schema} WITH compaction = {{'class': 'SizeTieredCompactionStrategy', 'enabled': false}}"
        ))?;

        let scratch = Scratch::new();
        let mut rows = self.csv(binaries, self.partitions).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let mut convert = scratch.command(binaries.join("csv-to-sstable"));
        convert
            .arg("--schema")
            .arg(scratch.write("schema.cql", format!("{place}; {schema}")))
            .args(["--output", "out", "-"]);
        let converting = spawn_with_input(&mut convert, rows.stdout.take().context("the rows are piped")?);
        converting.wait_within(std::time::Duration::from_secs(3600)).succeeds();
        rows.wait()?;
        let folder = scratch.join("out").join(KEYSPACE).join(self.name);
        run(cassandra.nodetool(0).args(["import", "--quick", KEYSPACE, self.name]).arg(folder)).succeeds();
        Ok(())
    }
}
