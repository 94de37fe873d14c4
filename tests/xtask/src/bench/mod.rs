//! Benchmarks. Each runs a tool beside its rival in one go and prints Markdown tables; run them on an idle machine.

mod backfill;
mod bigtable;
mod interfaces;
mod measure;
mod sstable;

use clap::ValueEnum;
use interfaces::Product;

use crate::package::Build;
use crate::prerequisites::{self, JDK, MAVEN, PIP};
use crate::tools;

/// The programs that show what the servers allow.
const YARDSTICKS: [&str; 2] = ["bare", "bigtable-yardstick"];

#[derive(clap::Args)]
pub struct Options {
    /// Which parts to run [default: all]
    #[arg(value_name = "PART")]
    parts: Vec<Part>,

    /// Runs of each program; the median counts
    #[arg(long, default_value_t = 3)]
    runs: usize,

    /// Another backfill to time, as a shell command that takes the Java tool's flags
    #[arg(long, value_name = "COMMAND")]
    peer: Option<String>,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
enum Part {
    /// The backfill of the narrow and the wide table, with default flags
    Batched,
    /// The same, one key an entry
    Unbatched,
    /// verify, --keys-from, --no-export-files and the rate limit
    Features,
    /// Long keys, many key columns, one huge partition, 16 topic partitions, and TLS
    Shapes,
    /// The wide table, and one of ten times the rows
    Scale,
    /// --direct and verify, on the narrow and the wide table
    Direct,
    /// --direct on 30 columns, collections, blobs, vectors and 16 topic partitions
    DirectShapes,
    /// --direct and verify on ten times the rows
    DirectScale,
    /// --direct while rows change
    DirectLive,
    /// csv-to-sstable beside Cassandra's CQLSSTableWriter
    Sstable,
    /// bigtable-backup beside Hadoop's SequenceFile classes and a bare client
    Bigtable,
    /// Every command as a binary, from the jar, under pulsar-admin and on Spark
    Interfaces,
}

impl Options {
    fn has(&self, part: Part) -> bool {
        self.parts.is_empty() || self.parts.contains(&part)
    }
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    prerequisites::check(&[JDK, MAVEN, PIP])?;
    let product = Product::pack(release_build()?)?;
    let mut interfaces = String::new();
    if Part::value_variants().iter().any(|&part| !matches!(part, Part::Sstable | Part::Bigtable) && options.has(part)) {
        interfaces += &backfill::run(&product, options)?;
    }
    if options.has(Part::Sstable) {
        sstable::run(&product, options.runs)?;
    }
    if options.has(Part::Bigtable) {
        bigtable::run(&product, options.runs)?;
    }
    if options.has(Part::Interfaces) {
        interfaces += &sstable::through_interfaces(&product, options.runs)?;
        interfaces += &bigtable::through_interfaces(&product, options.runs)?;
        println!("\n{}\n{interfaces}", interfaces::HEADER);
    }
    Ok(())
}

/// In one go with all the tools, as for a package, so that Cargo picks the same features and compiles nothing twice.
pub(crate) fn release_build() -> anyhow::Result<Build> {
    Build::for_host(&[tools::all()?, YARDSTICKS.map(String::from).into()].concat(), false)
}
