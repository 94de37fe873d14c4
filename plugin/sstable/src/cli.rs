//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum};
use cql::Partitioner;
use cql::text::WallClock;
use engine::units::parse_size;
use engine::user_csv::Encoding;
use engine::{OutputOptions, Shard};
use jiff::tz::{Offset, TimeZone};

use crate::backslashes::Backslashes;
use crate::value::DateFormat;

/// Turns CSV files into SSTables for sstableloader or nodetool import, on Cassandra 3.11 to 5.0
#[derive(Debug, Parser)]
#[command(name = "csv-to-sstable", version, arg_required_else_help = true)]
#[command(override_usage = "csv-to-sstable [OPTIONS] --schema FILE --output FOLDER DATA...\n       \
    csv-to-sstable [OPTIONS] SCHEMA CONTROL DATA FOLDER hasheader|noheader")]
pub struct CsvToSstable {
    /// CSV files, plain or gzip, or - for standard input. Without --schema: the five arguments of Cals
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
#[command(next_help_heading = "Reading")]
pub(crate) struct Reading {
    /// The character between fields, or "tab" [default: comma, semicolon, tab or pipe, as the header shows]
    #[arg(long, value_name = "CHAR", value_parser = parse_delimiter)]
    pub delimiter: Option<u8>,

    /// The files have no header; their columns are these, in this order
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', requires = "schema")]
    pub columns: Vec<String>,

    /// The files have no header; their columns are the table's, in the schema's order
    #[arg(long, requires = "schema", conflicts_with = "columns")]
    pub no_header: bool,

    /// Columns of the files to leave out
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', requires = "schema")]
    pub ignore_columns: Vec<String>,

    /// The field that means null, such as NULL. An empty field in a text column is then empty text
    #[arg(long, value_name = "TEXT")]
    pub null_text: Option<String>,

    /// The files' encoding, such as windows-1252 [default: UTF-8, or as a byte-order mark says]
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    pub encoding: Option<&'static Encoding>,

    /// Whether a backslash is always itself, or an escape inside quotes as DSBulk writes it
    /// [default: itself, but a value that looks escaped is refused]
    #[arg(long, value_name = "FORM")]
    pub backslashes: Option<Backslashes>,

    /// The form of timestamps and dates: a Java pattern such as "dd.MM.yyyy HH:mm", or seconds, millis or iso.
    /// Repeat it with COLUMN= for single columns [default: iso]
    #[arg(long, value_name = "[COLUMN=]PATTERN", value_parser = parse_date_pattern)]
    pub date_pattern: Vec<(Option<String>, DateFormat)>,

    /// The zone of timestamps that give no offset, such as Europe/Berlin or +05:30
    #[arg(long, value_name = "ZONE", default_value = "UTC", value_parser = parse_zone, allow_hyphen_values = true)]
    pub time_zone: TimeZone,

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

fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("expected one ASCII character other than a quote, or \"tab\""),
    }
}

fn parse_encoding(text: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(text.as_bytes()).ok_or("expected a name such as windows-1252, utf-16le or gbk")
}

fn parse_date_pattern(text: &str) -> Result<(Option<String>, DateFormat), String> {
    match text.split_once('=') {
        Some((column, pattern)) => Ok((Some(column.trim().to_owned()), pattern.parse()?)),
        None => Ok((None, text.parse()?)),
    }
}

fn parse_zone(text: &str) -> Result<TimeZone, String> {
    match WallClock::parse_offset(text) {
        Some(0) => Ok(TimeZone::UTC),
        Some(seconds) => Offset::from_seconds(seconds).map(TimeZone::fixed).map_err(|error| error.to_string()),
        None => TimeZone::get(text).map_err(|_| "expected a zone such as Europe/Berlin, UTC or +05:30".to_owned()),
    }
}

fn parse_write_time(text: &str) -> Result<i64, &'static str> {
    let micros = text.parse().ok().or_else(|| WallClock::parse(text)?.timestamp()?.checked_mul(1000));
    micros
        .filter(|micros| *micros >= 0)
        .ok_or("expected microseconds since 1970, or a time such as 2023-03-02T10:11:12Z")
}
