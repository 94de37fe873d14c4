//! The flags. Those of Egnyte's scripts can be spelled as there too, with underscores.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use engine::units::parse_size;
use engine::{Failure, OutputOptions, RateOptions, Shard, StallOptions, did_you_mean};

use crate::bucket::Location;
use crate::keys::{Key, KeyRange, parse_key};
use crate::names::parse_id;

/// Back up and restore Bigtable tables, in the file format of Google's Dataflow jobs
#[derive(Parser)]
#[command(name = "bigtable-backup", version)]
pub struct BigtableBackup {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write tables to a new backup in a bucket
    Export(Export),
    /// Create tables from a backup
    Import(Import),
    /// Show the backups in a bucket
    List(List),
    /// Read a whole backup, and check it against its manifests
    Verify(Verify),
}

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    pub job: Job,

    /// How many versions of each cell to keep, newest first
    #[arg(long, value_name = "N|all", default_value = "all", value_parser = parse_versions)]
    pub max_versions: Versions,

    /// Begin a new backup even if an earlier run of this command left one unfinished
    #[arg(long)]
    pub restart: bool,

    #[command(flatten)]
    pub output: OutputOptions,
}

#[derive(Args)]
pub struct Import {
    #[command(flatten)]
    pub job: Job,

    #[command(flatten)]
    pub folder: Folder,

    /// Restore what there is of a backup that has no success marker, or lacks files
    #[arg(long)]
    pub force: bool,

    /// Restore a table under another name. May be repeated
    #[arg(long, value_name = "OLD=NEW", value_parser = parse_rename)]
    pub rename: Vec<(String, String)>,

    #[command(flatten)]
    pub output: OutputOptions,
}

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    pub storage: Storage,

    #[command(flatten)]
    pub output: OutputOptions,
}

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    pub storage: Storage,

    #[command(flatten)]
    pub folder: Folder,

    #[command(flatten)]
    pub output: OutputOptions,
}

#[derive(Args)]
pub struct Folder {
    /// The backup's folder in the bucket, such as 2020-05-12-03-15-00
    #[arg(long, alias = "backup_gcs_dir", value_name = "FOLDER")]
    pub backup_gcs_dir: String,
}

#[derive(Args)]
pub struct Storage {
    /// A GCS bucket, or a gs://, s3:// or file:// URL
    #[arg(long, alias = "bucket_name", value_name = "BUCKET")]
    pub bucket_name: Location,

    /// How many part files, and how many write requests, each process works on at once
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u16).range(1..=1024))]
    pub concurrency: u16,

    #[command(flatten)]
    pub stall: StallOptions,
}

#[derive(Args)]
pub struct Instance {
    /// The project that the instance belongs to
    #[arg(long, alias = "gcp_project", value_name = "ID", value_parser = parse_id)]
    gcp_project: String,

    /// The Bigtable instance
    #[arg(long, alias = "bigtable_instance_id", value_name = "ID", value_parser = parse_id)]
    bigtable_instance_id: String,

    /// The app profile, which chooses the cluster and the priority of reads and writes
    #[arg(long, value_name = "ID", value_parser = parse_id)]
    pub app_profile: Option<String>,

    /// Accepted for old command lines, and not used: --app-profile chooses the cluster
    #[arg(long, alias = "bigtable_cluster_id", value_name = "ID")]
    bigtable_cluster_id: Option<String>,

    /// Accepted for old command lines, and not used
    #[arg(long, alias = "beam_jar_path", value_name = "PATH")]
    pub beam_jar_path: Option<PathBuf>,
}

impl Instance {
    pub fn name(&self) -> String {
        format!("projects/{}/instances/{}", self.gcp_project, self.bigtable_instance_id)
    }
}

/// What export and import have in common.
#[derive(Args)]
pub struct Job {
    #[command(flatten)]
    pub instance: Instance,

    #[command(flatten)]
    pub storage: Storage,

    /// Only the tables whose names begin with this
    #[arg(long, alias = "table_id_prefix", value_name = "PREFIX", conflicts_with = "tables")]
    pub table_id_prefix: Option<String>,

    /// Only these tables
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = parse_id)]
    pub tables: Vec<String>,

    /// Only rows from this key on. Write any byte as \xNN, and a backslash as \\
    #[arg(long, value_name = "KEY", value_parser = parse_key)]
    start_row: Option<Key>,

    /// Only rows before this key
    #[arg(long, value_name = "KEY", value_parser = parse_key)]
    stop_row: Option<Key>,

    #[command(flatten)]
    pub rate: RateOptions,

    /// The most bytes of cells in a second, over all shards, such as 50MB. Zero means no limit
    #[arg(long, value_name = "SIZE", default_value = "0", value_parser = parse_size)]
    pub max_bytes_per_second: u64,

    /// Where the journal goes. Shards keep theirs in the bucket
    #[arg(short, long, value_name = "PATH", default_value = "data")]
    pub data_dir: PathBuf,

    /// Run every check and print the plan. Nothing is written
    #[arg(long)]
    pub dry_run: bool,

    /// Do part I, from 0, of a job that N processes share, after --step plan and before --step finish
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,

    /// Do only what comes once before or after the shards. Give it --shard 0/N too
    #[arg(long, value_name = "STEP", requires = "shard")]
    step: Option<Step>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Step {
    Plan,
    #[value(skip)]
    Copy,
    Finish,
}

impl Job {
    pub fn does(&self, step: Step) -> bool {
        self.shard.is_none() || self.step.unwrap_or(Step::Copy) == step
    }

    pub fn share(&self) -> Shard {
        self.shard.unwrap_or(Shard::WHOLE)
    }

    pub fn range(&self) -> anyhow::Result<KeyRange> {
        let range = KeyRange {
            start: self.start_row.clone().unwrap_or_default(),
            end: self.stop_row.clone().unwrap_or_default(),
        };
        if range.contains(&range.start) {
            Ok(range)
        } else {
            Err(Failure::usage("--start-row must come before --stop-row"))
        }
    }

    /// Returns those of the tables in `place` that the flags choose. Fails if there is none.
    pub fn choose<'a>(&self, tables: Vec<&'a str>, place: &str) -> anyhow::Result<Vec<&'a str>> {
        if let Some(missing) = self.tables.iter().find(|name| !tables.contains(&name.as_str())) {
            anyhow::bail!("{place} has no table {missing}{}", did_you_mean(missing, tables.iter().copied()));
        }
        let prefix = self.table_id_prefix.as_deref().unwrap_or_default();
        let is_named = |table: &str| self.tables.is_empty() || self.tables.iter().any(|name| name == table);
        let chosen: Vec<_> = tables.into_iter().filter(|table| table.starts_with(prefix) && is_named(table)).collect();
        anyhow::ensure!(!chosen.is_empty(), "{place} has no table that matches {prefix}*");
        Ok(chosen)
    }
}

/// How many versions of a cell to export. `None` is all of them.
#[derive(Clone, Copy)]
pub struct Versions(pub Option<i32>);

fn parse_versions(text: &str) -> Result<Versions, &'static str> {
    match text.parse() {
        Ok(count @ 1..) => Ok(Versions(Some(count))),
        _ if text == "all" => Ok(Versions(None)),
        _ => Err("expected a number from 1, or all"),
    }
}

fn parse_rename(text: &str) -> Result<(String, String), &'static str> {
    let (old, new) = text.split_once('=').ok_or("expected OLD=NEW, such as users=users_restored")?;
    Ok((parse_id(old)?, parse_id(new)?))
}
