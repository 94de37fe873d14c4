//! What one run of a program costs.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use harness::Scratch;
use wait4::Wait4;

use super::ratio::Ratio;

#[derive(Clone, Debug)]
pub struct Cost {
    pub wall: Duration,
    /// User and system time, of the program and of the children that it waited for.
    pub cpu: Duration,
    pub peak_bytes: u64,
    /// Linux starts a program's peak at that of its parent, so a smaller program's own peak cannot be seen.
    pub is_peak_hidden: bool,
    /// Standard output and standard error, so that the caller can check that the work was done.
    pub output: String,
}

impl Cost {
    /// The number that the output has in place of the `{}` in `phrase`. If the phrase recurs, the number must too.
    pub fn count(&self, phrase: &str) -> anyhow::Result<u64> {
        let (before, after) = phrase.split_once("{}").context("the phrase has no place for a count")?;
        let (text, is_digit) = (&self.output, |letter: char| letter.is_ascii_digit());
        let is_of_number = |letter| is_digit(letter) || letter == ',';
        let starts = text.match_indices(is_digit).map(|(at, _)| at).filter(|&at| !text[..at].ends_with(is_of_number));
        let counts = starts.filter(|&at| text[..at].ends_with(before)).filter_map(|at| {
            let digits = text[at..].split(|letter| !is_of_number(letter)).next()?.trim_end_matches(',');
            text[at + digits.len()..].starts_with(after).then(|| digits.replace(',', "").parse().ok())?
        });
        match Vec::from_iter(BTreeSet::from_iter(counts))[..] {
            [count] => Ok(count),
            _ => bail!("the output does not say {phrase:?} with one number:\n{text}"),
        }
    }

    pub fn expect_count(self, phrase: &str, expected: u64) -> anyhow::Result<Cost> {
        ensure!(self.count(phrase)? == expected, "expected {expected} in {phrase:?}:\n{}", self.output);
        Ok(self)
    }
}

/// Runs a command, which must succeed.
pub fn measure(command: &mut Command) -> anyhow::Result<Cost> {
    let (scratch, program) = (Scratch::new(), command.get_program().display().to_string());
    let log = File::create(scratch.join("output"))?;
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    settle();
    // This lowers our own peak to what we hold now.
    let _ = fs::write("/proc/self/clear_refs", "5");
    let started = Instant::now();
    let end = command.spawn().and_then(|mut child| child.wait4()).with_context(|| format!("cannot run {program}"))?;
    let wall = started.elapsed();
    let output = String::from_utf8_lossy(&fs::read(scratch.join("output"))?).into_owned();
    ensure!(end.status.success(), "{program} ended with {}:\n{output}", end.status);
    let (cpu, peak_bytes) = (end.rusage.utime + end.rusage.stime, end.rusage.maxrss);
    Ok(Cost { wall, cpu, peak_bytes, is_peak_hidden: own_peak_bytes().is_some_and(|own| peak_bytes <= own), output })
}

fn own_peak_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes: u64 = status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes << 10)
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
    /// Every run, in the order of the rounds.
    runs: Vec<Cost>,
}

impl Median {
    /// Runs the cases in turn, `runs` times over, so that a drift in the machine's speed hits all alike.
    pub fn in_turn<T: Copy, const N: usize>(
        runs: usize,
        cases: [T; N],
        mut run: impl FnMut(T) -> anyhow::Result<Cost>,
    ) -> anyhow::Result<[Median; N]> {
        let mut medians = Median::all_in_turn(runs, &cases, |case| run(*case))?.into_iter();
        Ok(cases.map(|_| medians.next().expect("every case has a median")))
    }

    /// As [`Median::in_turn`], for as many cases as there happen to be.
    pub fn all_in_turn<T>(
        runs: usize,
        cases: &[T],
        mut run: impl FnMut(&T) -> anyhow::Result<Cost>,
    ) -> anyhow::Result<Vec<Median>> {
        let mut costs = vec![Vec::new(); cases.len()];
        for _ in 0..runs.max(1) {
            for (costs, case) in costs.iter_mut().zip(cases) {
                costs.push(run(case)?);
            }
        }
        Ok(costs.into_iter().map(Median::among).collect())
    }

    fn among(runs: Vec<Cost>) -> Median {
        let mut sorted = Vec::from_iter(&runs);
        sorted.sort_by_key(|cost| cost.wall);
        let range = sorted[sorted.len() - 1].wall - sorted[0].wall;
        let cost = sorted[sorted.len() / 2].clone();
        Median { spread: range.div_duration_f64(cost.wall), cost, runs }
    }

    /// The wall time of each round.
    pub fn seconds(&self) -> Vec<f64> {
        self.runs.iter().map(|cost| cost.wall.as_secs_f64()).collect()
    }

    pub fn cpu_seconds(&self) -> Vec<f64> {
        self.runs.iter().map(|cost| cost.cpu.as_secs_f64()).collect()
    }

    /// How many times as fast as `other` this is.
    pub fn speed_over(&self, other: &Median) -> Ratio {
        Ratio::of(&other.seconds(), &self.seconds())
    }
}

/// Three cells of a Markdown table: wall time, CPU time and peak memory.
impl fmt::Display for Median {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (wall, cpu) = (self.cost.wall.as_secs_f64(), self.cost.cpu.as_secs_f64());
        let (megabytes, at_most) = (self.cost.peak_bytes / 1_000_000, if self.cost.is_peak_hidden { "≤ " } else { "" });
        write!(f, "{wall:.2} s ±{:.0}% | {cpu:.2} s | {at_most}{megabytes} MB", self.spread * 50.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_read_only_from_its_own_phrase() {
        let output = "Wrote 2,000 rows in 500 partitions\nread=12, sent=7\n3 rows\n".to_owned();
        let cost = Cost { wall: Duration::ZERO, cpu: Duration::ZERO, peak_bytes: 0, is_peak_hidden: false, output };
        let count = |phrase| cost.count(phrase).ok();
        assert_eq!(["Wrote {} rows", "read={}", "{} rows\n"].map(count), [Some(2000), Some(12), Some(3)]);
        assert_eq!(["{} rows", "Read {} rows"].map(count), [None, None]);
        assert!(cost.expect_count("Wrote {} rows", 500).is_err());
    }
}
