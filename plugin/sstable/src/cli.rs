//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum};
use cql::Partitioner;
use cql::text::WallClock;
use csv_input::CsvOptions;
use engine::units::parse_size;
use engine::{OutputOptions, Shard};

/// Turns CSV files into SSTables for sstableloader or nodetool import, on Cassandra 3.11 to 5.0
#[derive(Debug, Parser)]
#[command(name = "csv-to-sstable", version, arg_required_else_help = true)]
#[command(override_usage = "csv-to-sstable [OPTIONS] --schema FILE --output FOLDER DATA...\n       \
    csv-to-sstable [OPTIONS] SCHEMA CONTROL DATA FOLDER hasheader|noheader")]
pub struct CsvToSstable {
    /// CSV files, plain or compressed, folders of them, or - for standard input. Without --schema: the five arguments of Cals
    #[arg(value_name = "DATA", required = true)]
    pub(crate) files: Vec<PathBuf>,

    /// The CREATE TABLE statement and its types, as DESCRIBE prints them
    #[arg(long, value_name = "FILE", requires = "folder")]
    pub(crate) schema: Option<PathBuf>,

    /// The SSTables go to FOLDER/KEYSPACE/TABLE, which must not hold any file yet
    #[arg(short = 'o', long = "output", value_name = "FOLDER", requires = "schema")]
    pub(crate) folder: Option<PathBuf>,

    /// The keyspace, where the schema names none or several
    #[arg(short, long, value_name = "NAME", requires = "schema")]
    pub(crate) keyspace: Option<String>,

    /// The table, where the schema has several
    #[arg(short, long, value_name = "NAME", requires = "schema")]
    pub(crate) table: Option<String>,

    #[command(flatten)]
    pub(crate) reading: Reading,

    #[command(flatten)]
    pub(crate) writing: Writing,

    #[command(flatten)]
    pub(crate) output: OutputOptions,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Reading", mut_arg("no_header", |flag| flag.requires("schema")))]
pub(crate) struct Reading {
    #[command(flatten)]
    pub csv: CsvOptions,

    /// The files have no header; their columns are these, in this order
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', requires = "schema", conflicts_with = "no_header")]
    pub columns: Vec<String>,

    /// Columns of the files to leave out
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', requires = "schema")]
    pub ignore_columns: Vec<String>,

    /// Go on past this many bad rows, write them to a rejects folder and exit 1
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub max_errors: u64,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Writing")]
pub(crate) struct Writing {
    /// The write time of every cell: microseconds since 1970, or such as 2023-03-02T10:11:12Z [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_write_time)]
    pub timestamp: Option<i64>,

    /// Seconds, or such as 30d, from now until the rows expire; 0 is never [default: the table's]
    #[arg(long, value_name = "DURATION", value_parser = engine::units::parse_duration)]
    pub ttl: Option<std::time::Duration>,

    /// The cluster's partitioner
    #[arg(long, value_name = "NAME", default_value = "murmur3", ignore_case = true)]
    pub partitioner: PartitionerName,

    /// Start a new SSTable once a data file has this size
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = parse_size)]
    pub sstable_size: u64,

    /// Memory for sorting; the rest is sorted on the output's disk. Each thread needs 16MiB of it
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = parse_size)]
    pub memory: u64,

    /// Write only the I-th of N equal parts of the token ring, counting from 0, to FOLDER/shard-I-of-N
    #[arg(long, value_name = "I/N", requires = "schema")]
    pub shard: Option<Shard>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum PartitionerName {
    #[value(alias = "Murmur3Partitioner", alias = Partitioner::Murmur3.class_name())]
    Murmur3,
    #[value(alias = "RandomPartitioner", alias = Partitioner::Random.class_name())]
    Random,
}

impl From<PartitionerName> for Partitioner {
    fn from(name: PartitionerName) -> Self {
        match name {
            PartitionerName::Murmur3 => Partitioner::Murmur3,
            PartitionerName::Random => Partitioner::Random,
        }
    }
}

fn parse_write_time(text: &str) -> Result<i64, &'static str> {
    let micros = text.parse().ok().or_else(|| WallClock::parse(text)?.timestamp()?.checked_mul(1000));
    micros
        .filter(|micros| *micros >= 0)
        .ok_or("expected microseconds since 1970, or a time such as 2023-03-02T10:11:12Z")
}
