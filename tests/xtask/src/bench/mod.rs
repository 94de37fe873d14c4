//! Benchmarks. Each runs a tool beside its rival in one go and prints a Markdown table; run them on an idle machine.

mod backfill;
mod bigtable;
pub mod measure;
mod sstable;

use std::path::PathBuf;

use crate::{execute, step};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Options {
    #[command(subcommand)]
    benchmark: Option<Benchmark>,

    #[command(flatten)]
    backfill: backfill::Options,
}

#[derive(clap::Subcommand)]
enum Benchmark {
    /// bigtable-backup beside Hadoop's SequenceFile classes and a bare client
    Bigtable(bigtable::Options),
    /// csv-to-sstable beside Cassandra's CQLSSTableWriter
    Sstable(sstable::Options),
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    match &options.benchmark {
        None => backfill::run(&options.backfill),
        Some(Benchmark::Bigtable(options)) => bigtable::run(options),
        Some(Benchmark::Sstable(options)) => sstable::run(options),
    }
}

/// Builds the tool of this name for release, and returns its binary.
pub(crate) fn release_binary(name: &str) -> anyhow::Result<PathBuf> {
    step(format_args!("build {name}"));
    execute(harness::build::cargo().args(["build", "--release", "--package", name]))?;
    Ok(harness::target_dir().join("release").join(name))
}
