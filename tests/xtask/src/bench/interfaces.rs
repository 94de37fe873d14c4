//! The ways to call a tool, and what each adds to the binary's time.

use std::fmt;
use std::path::PathBuf;
use std::process::Command;

use harness::java::Jdk;
use harness::spark::Spark;
use harness::{PulsarCli, Scratch};

use super::measure::{Cost, Median};
use super::ratio::Ratio;
use crate::package::{Archives, Build};
use crate::{step, tools};

pub const HEADER: &str = "| Command | Interface | Tiny input | Large input | Large less tiny, over the binary's |\n\
                          |---|---|--:|--:|--:|";

#[derive(Clone, Copy)]
pub enum Interface<'a> {
    Binary,
    Jar,
    PulsarAdmin(&'a PulsarCli),
    /// With this many shards, on two executors.
    Spark(u32),
}

impl fmt::Display for Interface<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Interface::Binary => out.write_str("the binary"),
            Interface::Jar => out.write_str("`java -jar`"),
            Interface::PulsarAdmin(_) => out.write_str("pulsar-admin"),
            Interface::Spark(1) => out.write_str("Spark"),
            Interface::Spark(shards) => write!(out, "Spark, {shards} shards"),
        }
    }
}

/// The release build, packed as users get it.
pub struct Product {
    pub binaries: PathBuf,
    pub archives: Archives,
    spark: std::sync::LazyLock<Spark>,
    _folder: Scratch,
}

impl Product {
    pub fn pack(build: Build) -> anyhow::Result<Product> {
        let folder = Scratch::new();
        let specs = tools::all()?.iter().map(|tool| build.describe(tool)).collect::<Result<Vec<_>, _>>()?;
        let archives = Archives::write(&specs, std::slice::from_ref(&build), folder.path())?;
        Ok(Product { binaries: build.folder, archives, spark: Default::default(), _folder: folder })
    }

    /// Runs the tool in `scratch`, or pulsar-admin in its home, with these variables. Add the tool's arguments.
    pub fn command(&self, interface: Interface, tool: &str, scratch: &Scratch, variables: &[(&str, &str)]) -> Command {
        let mut command = scratch.command(self.binaries.join(tool));
        match interface {
            Interface::Binary => {}
            Interface::Jar => {
                command = Jdk::require(17).command("java");
                command.current_dir(scratch.path()).arg("-jar").arg(&self.archives.jar);
            }
            Interface::PulsarAdmin(cli) => {
                command = cli.admin();
                command.arg(tool);
            }
            Interface::Spark(shards) => {
                let mut settings = vec![format!("spark.cassandracdc.shards={shards}")];
                settings.extend(variables.iter().map(|(name, value)| format!("spark.executorEnv.{name}={value}")));
                let settings: Vec<&str> = settings.iter().map(String::as_str).collect();
                command = self.spark.submit(&self.archives.spark_jar, &settings);
                command.arg(tool);
            }
        }
        command.envs(variables.iter().copied());
        command
    }
}

/// Times a command through each interface, the binary first, on a tiny input and then, if it has one, on a large one.
/// Returns the rows of a table that begins with [`HEADER`].
pub fn compare<'a, const N: usize, Input>(
    command: &str,
    runs: usize,
    interfaces: [Interface<'a>; N],
    (tiny, large): (&Input, Option<&Input>),
    mut run: impl FnMut(Interface<'a>, &Input) -> anyhow::Result<Cost>,
) -> anyhow::Result<String> {
    step(format_args!("{command} through each interface"));
    let mut time = |input| Median::in_turn(runs, interfaces, |interface| run(interface, input));
    let (tiny, large) = (time(tiny)?, large.map(&mut time).transpose()?);
    let start = |index: usize| tiny[index].cost.wall.as_secs_f64();
    let row = |index: usize| {
        let beyond_start = large.as_ref().map_or("|".to_owned(), |large| {
            let added = |index: usize| Vec::from_iter(large[index].seconds().iter().map(|all| all - start(index)));
            format!("{:.2} s | {}", large[index].cost.wall.as_secs_f64(), Ratio::of(&added(index), &added(0)))
        });
        format!("| `{command}` | {} | {:.2} s | {beyond_start} |\n", interfaces[index], start(index))
    };
    Ok((0..N).map(row).collect())
}
