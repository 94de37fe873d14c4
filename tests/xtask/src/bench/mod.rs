//! Benchmarks. Each runs a tool beside its rival in one go and prints Markdown tables; run them on an idle machine.

mod backfill;
mod bigtable;
mod interfaces;
mod measure;
mod ratio;
mod sstable;

use std::time::Instant;

use clap::ValueEnum;
use interfaces::Product;

use crate::package::Build;
use crate::prerequisites::{self, JDK, MAVEN};
use crate::step;

#[derive(clap::Args)]
pub struct Options {
    /// Which parts to run [default: all]
    #[arg(value_name = "PART")]
    parts: Vec<Part>,

    /// Runs of each program; the median counts
    #[arg(long, default_value_t = 3)]
    runs: usize,

    /// Another backfill to time in the part `batched`, in turn with ours. It may be given several times
    ///
    /// COMMAND is for the shell, and gets the Java tool's flags. It finds the broker's REST API in $ADMIN_URL.
    #[arg(long = "peer", value_name = "NAME=COMMAND", value_parser = Peer::parse)]
    peers: Vec<Peer>,
}

#[derive(Clone)]
struct Peer {
    name: String,
    command: String,
}

impl Peer {
    fn parse(text: &str) -> Result<Peer, &'static str> {
        let named = text.split_once('=').filter(|(name, command)| !name.contains(' ') && !command.is_empty());
        let (name, command) = named.ok_or("give a name and a command, such as java='java -jar backfill-cli.jar'")?;
        Ok(Peer { name: name.to_owned(), command: command.to_owned() })
    }
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
enum Part {
    /// The backfill of the narrow and the wide table, with default flags, and to 16 topic partitions
    Batched,
    /// The same, one key an entry
    Unbatched,
    /// verify, --keys-from, --no-export-files and the rate limit
    Features,
    /// Long keys, many key columns, one huge partition, and TLS
    Shapes,
    /// The backfill, --direct, verify and --keys-from with 20 ms of round trip to both servers, and with none
    Latency,
    /// The backfill of 20 and 50 million rows to a topic of 16 partitions, and to one without any
    Partitions,
    /// The wide table, and one of ten times the rows
    Scale,
    /// --direct and verify, on the narrow and the wide table
    Direct,
    /// --direct on 30 columns, collections, blobs, vectors and 16 topic partitions
    DirectShapes,
    /// --direct and verify on the wide table, and on one of ten times the rows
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

    /// Does the part's work if it was chosen, and says how long that took.
    fn run_part<T: Default>(&self, part: Part, work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
        if !self.has(part) {
            return Ok(T::default());
        }
        let (started, value) = (Instant::now(), part.to_possible_value().expect("every part has a name"));
        let result = work()?;
        step(format_args!("{} took {} s", value.get_name(), started.elapsed().as_secs()));
        Ok(result)
    }
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    prerequisites::check(&[JDK, MAVEN])?;
    let product = Product::pack(Build::shared(false)?)?;
    let mut interfaces = String::new();
    if Part::value_variants().iter().any(|&part| !matches!(part, Part::Sstable | Part::Bigtable) && options.has(part)) {
        interfaces += &backfill::run(&product, options)?;
    }
    options.run_part(Part::Sstable, || sstable::run(&product, options.runs))?;
    options.run_part(Part::Bigtable, || bigtable::run(&product, options.runs))?;
    options.run_part(Part::Interfaces, || {
        interfaces += &sstable::through_interfaces(&product, options.runs)?;
        interfaces += &bigtable::through_interfaces(&product, options.runs)?;
        println!("\n{}\n{interfaces}", interfaces::HEADER);
        Ok(())
    })
}
