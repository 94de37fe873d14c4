use clap::Parser;
use xtask::{bench, chaos, demo, flags, imports, package, servers, test};

/// The project's tasks
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Time a tool beside the one that it replaces
    Bench(bench::Options),
    /// Backfill under random kills of the client, the nodes and the broker, and count what is missing
    Chaos(chaos::Options),
    /// Backfill a table through pulsar-admin, on real servers, and show the events
    Demo(demo::Options),
    /// Write docs/flags.md from the tools' own flags
    Flags(flags::Options),
    /// Check which file may import which
    Imports,
    /// Build the NAR, the jar and the tarball
    Package(package::Options),
    /// Run a Cassandra and a Pulsar for tests to reuse, until Ctrl-C
    Servers,
    /// Run the formatter, the linters and all tests
    Test(test::Options),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Bench(options) => bench::run(&options),
        Task::Chaos(options) => chaos::run(&options),
        Task::Demo(options) => demo::run(&options),
        Task::Flags(options) => flags::run(&options),
        Task::Imports => imports::check(harness::workspace()),
        Task::Package(options) => package::run(&options),
        Task::Servers => servers::run(),
        Task::Test(options) => test::run(&options),
    }
}
