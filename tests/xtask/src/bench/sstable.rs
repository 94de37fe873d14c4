//! csv-to-sstable, with default flags, beside Cassandra's CQLSSTableWriter. Both times include starting the program.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;

use fastrand::Rng;
use harness::java::Jdk;
use harness::{Scratch, cassandra, java, maven};

use super::interfaces::{Interface, Product, compare};
use super::measure::{Cost, Median, measure};
use crate::step;

/// The helper's own options favour a quick start; these give the rival its full speed.
pub(super) const JVM_OPTIONS: [&str; 4] =
    ["-XX:TieredStopAtLevel=4", "-XX:-UseSerialGC", "-XX:+UseParallelGC", "-Xmx512m"];
const ROWS: u64 = 2_000_000;
const WROTE: &str = "Wrote {} rows";
const SCALARS: [&str; 4] = ["text", "bigint", "double", "timestamp"];

#[derive(Clone)]
struct Shape {
    name: &'static str,
    rows: u64,
    rows_per_partition: u64,
    /// The types after the key, which is a uuid and an int.
    values: Vec<&'static str>,
    /// Words in a text; none means one of 20 random characters.
    words: usize,
}

fn basic(rows: u64) -> Shape {
    Shape { name: "1 row a partition", rows, rows_per_partition: 1, values: SCALARS.into(), words: 0 }
}

pub fn run(product: &Product, runs: usize) -> anyhow::Result<()> {
    let mut table = "| Shape | Rows | csv-to-sstable | CPU | Memory | CQLSSTableWriter | CPU | Memory | Ratio |\n\
                     |---|--:|--:|--:|--:|--:|--:|--:|--:|\n"
        .to_owned();
    for shape in [
        basic(ROWS),
        Shape { name: "100 rows a partition", rows_per_partition: 100, ..basic(ROWS) },
        Shape { name: "100 columns", values: SCALARS.repeat(25), ..basic(ROWS / 20) },
        Shape { name: "10 kB of text", values: vec!["text"], words: 1500, ..basic(ROWS / 100) },
        Shape {
            name: "3 collections of 10",
            values: vec!["list<int>", "set<text>", "map<text,int>"],
            ..basic(ROWS / 5)
        },
    ] {
        step(shape.name);
        let input = Input::write(&shape)?;
        let [ours, rival] = Median::in_turn(runs, [true, false], |is_ours| match is_ours {
            true => input.convert(product, Interface::Binary),
            false => input.convert_by_rival(),
        })?;
        let speed = ours.speed_over(&rival);
        table += &format!("| {} | {} | {ours} | {rival} | {speed} times the speed |\n", shape.name, shape.rows);
    }

    step("ten times the rows");
    let inputs = [&Input::write(&basic(ROWS))?, &Input::write(&basic(ROWS * 10))?];
    // A virtual machine is slow to give memory that it has not used before, here for the page cache.
    inputs[1].convert(product, Interface::Binary)?;
    let [small, large] = Median::in_turn(runs, inputs, |input| input.convert(product, Interface::Binary))?;
    let (Shape { name, rows, .. }, growth) = (&inputs[1].shape, small.speed_over(&large).divided_by(10.0));
    println!("\n{table}| {name} | {rows} | {large} | | | | {growth} times the time a row |");
    Ok(())
}

pub fn through_interfaces(product: &Product, runs: usize) -> anyhow::Result<String> {
    let (tiny, large) = (Input::write(&basic(3))?, Input::write(&basic(ROWS * 10))?);
    let interfaces = [Interface::Binary, Interface::Spark(1), Interface::Spark(2)];
    compare("csv-to-sstable", runs, interfaces, (&tiny, Some(&large)), |way, input| input.convert(product, way))
}

/// A folder with a shape's schema and CSV file.
struct Input {
    shape: Shape,
    scratch: Scratch,
}

impl Input {
    fn write(shape: &Shape) -> anyhow::Result<Input> {
        let scratch = Scratch::new();
        scratch.write("t.cql", shape.schema());
        shape.write_csv(&scratch.join("t.csv"))?;
        Ok(Input { shape: shape.clone(), scratch })
    }

    fn convert(&self, product: &Product, interface: Interface) -> anyhow::Result<Cost> {
        let [schema, csv, out] = ["t.cql", "t.csv", "out"].map(|name| self.scratch.join(name));
        let mut tool = product.command(interface, "csv-to-sstable", &self.scratch, &[]);
        let phrase = if matches!(interface, Interface::Spark(_)) { " written={}" } else { WROTE };
        self.time(tool.arg("--schema").arg(schema).arg("--output").arg(out).arg(csv), phrase)
    }

    fn convert_by_rival(&self) -> anyhow::Result<Cost> {
        let paths = ["t.csv", "out"].map(|name| self.scratch.join(name));
        self.time(rival().arg(self.shape.schema()).args(paths).args(self.shape.types()), WROTE)
    }

    fn time(&self, command: &mut Command, phrase: &str) -> anyhow::Result<Cost> {
        let cost = measure(command)?.expect_count(phrase, self.shape.rows)?;
        fs::remove_dir_all(self.scratch.join("out"))?;
        Ok(cost)
    }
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
