//! What one run of a program costs.

use std::fmt;
use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use harness::Scratch;
use wait4::Wait4;

const LONG_RUN: Duration = Duration::from_secs(8);

#[derive(Clone, Debug)]
pub struct Cost {
    pub wall: Duration,
    /// User and system time, of the program and of the children that it waited for.
    pub cpu: Duration,
    pub peak_bytes: u64,
    /// Standard output and standard error, so that the caller can check that the work was done.
    pub output: String,
}

/// Runs a command, which must succeed.
pub fn measure(command: &mut Command) -> anyhow::Result<Cost> {
    let (scratch, program) = (Scratch::new(), command.get_program().display().to_string());
    let log = File::create(scratch.join("output"))?;
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    settle();
    let started = Instant::now();
    let end = command.spawn().and_then(|mut child| child.wait4()).with_context(|| format!("cannot run {program}"))?;
    let wall = started.elapsed();
    let output = String::from_utf8_lossy(&fs::read(scratch.join("output"))?).into_owned();
    ensure!(end.status.success(), "{program} ended with {}:\n{output}", end.status);
    Ok(Cost { wall, cpu: end.rusage.utime + end.rusage.stime, peak_bytes: end.rusage.maxrss, output })
}

/// Runs a command that must say that it handled this many rows: in words, or in the Spark job's counts.
pub fn measure_rows(command: &mut Command, rows: u64) -> anyhow::Result<Cost> {
    let cost = measure(command)?;
    let (count, text) = (rows.to_string(), cost.output.replace(',', ""));
    ensure!(text.split([' ', '=', '\n']).any(|word| word == count), "expected {rows} rows:\n{}", cost.output);
    Ok(cost)
}

/// Lets the servers finish what the last run left them, such as flushing and deleting. It needs Linux to see them rest.
fn settle() {
    let busy_ticks = || {
        let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
        stat.split_whitespace().skip(1).take(3).filter_map(|ticks| ticks.parse::<u64>().ok()).sum::<u64>()
    };
    let _ = Command::new("sync").status();
    for _ in 0..25 {
        let before = busy_ticks();
        std::thread::sleep(Duration::from_millis(200));
        if busy_ticks() - before <= 3 {
            return;
        }
    }
}

/// The run with the median wall time, and how far the others lie from it.
pub struct Median {
    pub cost: Cost,
    /// The slowest wall time less the fastest, as a share of the median.
    pub spread: f64,
}

impl Median {
    /// Repeats `run`, at least once. A long run varies little, and is not repeated.
    pub fn of(runs: usize, mut run: impl FnMut() -> anyhow::Result<Cost>) -> anyhow::Result<Median> {
        let mut costs = vec![run()?];
        while costs.len() < runs && costs[0].wall < LONG_RUN {
            costs.push(run()?);
        }
        Ok(Median::among(costs))
    }

    /// Runs the cases in turn, `runs` times over, so that a drift in the machine's speed hits all alike.
    pub fn in_turn<T: Copy, const N: usize>(
        runs: usize,
        cases: [T; N],
        mut run: impl FnMut(T) -> anyhow::Result<Cost>,
    ) -> anyhow::Result<[Median; N]> {
        let mut costs = [(); N].map(|()| Vec::new());
        for _ in 0..runs.max(1) {
            for (costs, case) in costs.iter_mut().zip(cases) {
                costs.push(run(case)?);
            }
        }
        Ok(costs.map(Median::among))
    }

    fn among(mut costs: Vec<Cost>) -> Median {
        costs.sort_by_key(|cost| cost.wall);
        let range = costs[costs.len() - 1].wall - costs[0].wall;
        let cost = costs.swap_remove(costs.len() / 2);
        Median { spread: range.div_duration_f64(cost.wall), cost }
    }

    /// How many times as fast as `other` this is.
    pub fn speed_over(&self, other: &Median) -> f64 {
        other.cost.wall.div_duration_f64(self.cost.wall)
    }
}

/// Three cells of a Markdown table: wall time, CPU time and peak memory.
impl fmt::Display for Median {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (wall, cpu) = (self.cost.wall.as_secs_f64(), self.cost.cpu.as_secs_f64());
        write!(f, "{wall:.2} s ±{:.0}% | {cpu:.2} s | {} MB", self.spread * 50.0, self.cost.peak_bytes / 1_000_000)
    }
}
