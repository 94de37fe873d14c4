//! csv-to-sstable, with default flags, beside Cassandra's CQLSSTableWriter. Both times include starting the program.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;

use anyhow::ensure;
use fastrand::Rng;
use harness::java::Jdk;
use harness::{Scratch, cassandra, java, maven};

use super::measure::{Median, measure};
use crate::prerequisites::{self, JDK, MAVEN};
use crate::step;

/// The helper's own options favour a quick start; these give the rival its full speed.
pub(super) const JVM_OPTIONS: [&str; 4] =
    ["-XX:TieredStopAtLevel=4", "-XX:-UseSerialGC", "-XX:+UseParallelGC", "-Xmx512m"];
const SCALARS: [&str; 4] = ["text", "bigint", "double", "timestamp"];

#[derive(clap::Args)]
pub struct Options {
    /// Rows of the two basic shapes. The others have fewer and larger rows, and the last has ten times as many
    #[arg(long, default_value_t = 2_000_000)]
    rows: u64,

    /// Runs of each program on each shape; the median counts
    #[arg(long, default_value_t = 3)]
    runs: usize,

    /// Only the shapes whose name holds this text
    #[arg(long, default_value = "")]
    shape: String,
}

struct Shape {
    name: &'static str,
    rows: u64,
    rows_per_partition: u64,
    /// The types after the key, which is a uuid and an int.
    values: Vec<&'static str>,
    /// Words in a text; none means one of 20 random characters.
    words: usize,
    has_rival: bool,
}

fn shapes(rows: u64) -> [Shape; 6] {
    let basic =
        |name, rows| Shape { name, rows, rows_per_partition: 1, values: SCALARS.into(), words: 0, has_rival: true };
    [
        basic("1 row a partition", rows),
        Shape { rows_per_partition: 100, ..basic("100 rows a partition", rows) },
        Shape { values: SCALARS.repeat(25), ..basic("100 columns", rows / 20) },
        Shape { values: vec!["text"], words: 1500, ..basic("10 kB of text", rows / 100) },
        Shape { values: vec!["list<int>", "set<text>", "map<text,int>"], ..basic("3 collections of 10", rows / 5) },
        Shape { has_rival: false, ..basic("1 row a partition, ten times as many", rows * 10) },
    ]
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    prerequisites::check(&[JDK, MAVEN])?;
    let tool = super::release_binary("csv-to-sstable")?;
    let mut table =
        "| Shape | Rows | CSV | csv-to-sstable | CPU | Memory | CQLSSTableWriter | CPU | Memory | Speed |\n".to_owned();
    table += "|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|\n";
    for shape in shapes(options.rows).iter().filter(|shape| shape.name.contains(&options.shape)) {
        step(shape.name);
        let scratch = Scratch::new();
        let (schema, csv, out) = (scratch.write("t.cql", shape.schema()), scratch.join("t.csv"), scratch.join("out"));
        shape.write_csv(&csv)?;
        let time = |command: &mut Command| {
            Median::of(options.runs, || {
                let cost = measure(command)?;
                let wrote_all = cost.output.replace(',', "").contains(&format!("Wrote {} rows", shape.rows));
                ensure!(wrote_all, "not every row was written:\n{}", cost.output);
                fs::remove_dir_all(&out)?;
                Ok(cost)
            })
        };
        let ours = time(Command::new(&tool).arg("--schema").arg(&schema).arg("--output").arg(&out).arg(&csv))?;
        let rival = shape.has_rival.then(|| time(rival().arg(shape.schema()).args([&csv, &out]).args(shape.types())));
        let comparison = match rival.transpose()? {
            Some(rival) => format!("{rival} | {:.1}x", ours.speed_over(&rival)),
            None => "| | |".to_owned(),
        };
        let megabytes = csv.metadata()?.len() / 1_000_000;
        writeln!(table, "| {} | {} | {megabytes} MB | {ours} | {comparison} |", shape.name, shape.rows)?;
    }
    let (cores, version) = (std::thread::available_parallelism()?, cassandra::VERSIONS[0]);
    println!("{table}\n{cores} cores; Cassandra {version} on Java 17; the median of {} runs.", options.runs);
    Ok(())
}

fn rival() -> Command {
    let opens =
        cassandra::OPENED_PACKAGES.split_whitespace().map(|package| format!("--add-opens={package}=ALL-UNNAMED"));
    let opens: Vec<String> = opens.collect();
    let options: Vec<&str> = opens.iter().map(String::as_str).chain(JVM_OPTIONS).collect();
    java::helper_on(
        &Jdk::require(17),
        "WriteSSTables",
        &maven::cassandra(cassandra::VERSIONS[0]).class_path(),
        &options,
    )
}

impl Shape {
    fn types(&self) -> Vec<&'static str> {
        [&["uuid", "int"][..], &self.values].concat()
    }

    fn schema(&self) -> String {
        let columns: String = self.types().iter().zip(0..).map(|(name, index)| format!("c{index} {name}, ")).collect();
        format!("CREATE TABLE bench.t ({columns}PRIMARY KEY (c0, c1))")
    }

    /// Semicolons between the fields spare the rival's parser any quotes.
    fn write_csv(&self, path: &Path) -> anyhow::Result<()> {
        let (mut out, mut rng, mut key) = (BufWriter::new(File::create(path)?), Rng::with_seed(1), String::new());
        let vocabulary: Vec<String> =
            (0..2000).map(|_| (0..rng.usize(2..10)).map(|_| rng.lowercase()).collect()).collect();
        writeln!(out, "{}", (0..self.types().len()).map(|index| format!("c{index}")).collect::<Vec<_>>().join(";"))?;
        for row in 0..self.rows {
            if row % self.rows_per_partition == 0 {
                let [a, b, c] = [(); 3].map(|()| rng.u16(..));
                key = format!("{:08x}-{a:04x}-{b:04x}-{c:04x}-{:012x}", rng.u32(..), rng.u64(..1 << 48));
            }
            write!(out, "{key};{row}")?;
            self.values.iter().try_for_each(|name| write!(out, ";{}", self.value(name, &vocabulary, &mut rng)))?;
            writeln!(out)?;
        }
        // Otherwise the first run would wait for this file to reach the disk.
        Ok(out.into_inner()?.sync_all()?)
    }

    fn value(&self, type_name: &str, vocabulary: &[String], rng: &mut Rng) -> String {
        let word = |rng: &mut Rng| vocabulary[rng.usize(..vocabulary.len())].as_str();
        let ten = |item: &mut dyn FnMut(usize) -> String| (0..10).map(item).collect::<Vec<_>>().join(",");
        match type_name {
            "text" if self.words == 0 => format!("text{:016x}", rng.u64(..)),
            "text" => (0..self.words).map(|_| word(rng)).collect::<Vec<_>>().join(" "),
            "bigint" => rng.i32(..).to_string(),
            "double" => (f64::from(rng.u32(..1_000_000)) / 100.0).to_string(),
            "list<int>" => format!("[{}]", ten(&mut |_| rng.u16(..).to_string())),
            "set<text>" => format!("{{{}}}", ten(&mut |_| format!("'{}'", word(rng)))),
            "map<text,int>" => format!("{{{}}}", ten(&mut |at| format!("'{}{at}':{}", word(rng), rng.u16(..)))),
            _ => {
                let [year, month, day, hour, minute, second, milli] =
                    [2017..2024, 1..13, 1..29, 0..24, 0..60, 0..60, 0..1000].map(|range| rng.u32(range));
                format!("{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{milli:03}Z")
            }
        }
    }
}
