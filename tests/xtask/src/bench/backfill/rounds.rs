//! Times programs in turn, after the same warm-up for each, and prints a row for each.

use std::cell::RefCell;
use std::collections::HashSet;

use super::rig::Rig;
use super::tables::{NARROW, TINY, Table};
use crate::bench::measure::{Cost, Median};
use crate::bench::ratio::Ratio;

pub const HEADER: &str =
    "| Table | Program | Wall | CPU | Peak memory | CPU a key | Wall, compared |\n|---|---|--:|--:|--:|--:|---|";
/// About what a slot batch holds with the default memory.
pub const BARE_BATCH: u64 = 100;
/// The servers' compilers need this many bare runs, besides the first run of each program.
const SERVER_WARM_UPS: usize = 2;

/// One program with one input.
pub struct Work<'a> {
    table: Table,
    label: String,
    keys: u64,
    run: Box<dyn Fn() -> anyhow::Result<Cost> + 'a>,
}

impl<'a> Work<'a> {
    pub fn new(table: Table, label: impl Into<String>, run: impl Fn() -> anyhow::Result<Cost> + 'a) -> Self {
        Work { table, label: label.into(), keys: table.rows(), run: Box::new(run) }
    }

    /// For work on only some of the table's rows.
    pub fn of_keys(self, keys: u64) -> Self {
        Work { keys, ..self }
    }
}

/// What a [`Work`] cost.
pub struct Timed {
    table: Table,
    label: String,
    keys: u64,
    median: Median,
}

impl Timed {
    fn new((Work { table, label, keys, .. }, median): (Work<'_>, Median)) -> Self {
        Timed { table, label, keys, median }
    }

    /// Compares this time with the sum of the others', which ran in the same rounds.
    pub fn over(&self, name: &str, others: &[&Timed]) -> String {
        let others: Vec<_> = others.iter().map(|other| other.median.seconds()).collect();
        let sum_of_round = |round: usize| others.iter().map(|seconds| seconds[round]).sum();
        self.over_seconds(name, &Vec::from_iter((0..others[0].len()).map(sum_of_round)))
    }

    /// Compares this time with one for each round.
    pub fn over_seconds(&self, name: &str, seconds: &[f64]) -> String {
        format!("{} times {name}", Ratio::of(&self.median.seconds(), seconds))
    }

    /// Compares the time a row with that on a smaller table, which ran in the same rounds.
    pub fn over_a_row_of(&self, small: &Timed) -> String {
        let ratio = Ratio::of(&self.median.seconds(), &small.median.seconds());
        format!("{} times {} for each row", ratio.divided_by(self.keys as f64 / small.keys as f64), small.table.name)
    }

    pub fn print(&self, comparisons: &[String]) {
        let Timed { table, label, keys, median } = self;
        let micros = median.cost.cpu.as_secs_f64() * 1e6 / *keys as f64;
        let a_key = if *keys > TINY.rows() { format!("{micros:.2} µs") } else { String::new() };
        println!("| {} | {label} | {median} | {a_key} | {} |", table.name, comparisons.join("; "));
    }
}

pub struct Rounds<'a> {
    rig: &'a Rig<'a>,
    pub count: usize,
    /// The labels of the work that the servers have met, each with the shape of its table.
    warmed: RefCell<HashSet<String>>,
}

impl<'a> Rounds<'a> {
    pub fn new(rig: &'a Rig<'a>, count: usize) -> Self {
        Rounds { rig, count: count.max(1), warmed: RefCell::default() }
    }

    /// Loads the table, unless it is there, and warms the servers up for tables of its shape.
    pub fn prepare(&self, table: &Table) -> anyhow::Result<()> {
        table.load(self.rig.cassandra, &self.rig.product.binaries)?;
        if self.is_first(table, "the servers") {
            for _ in 0..SERVER_WARM_UPS {
                self.rig.bare_scan(table)?;
                self.rig.bare_publish(table, table.rows().min(NARROW.rows()), BARE_BATCH)?;
            }
        }
        Ok(())
    }

    /// Runs each work once, untimed, unless it has run on a table of the same shape.
    pub fn warm_up(&self, works: &[Work<'_>]) -> anyhow::Result<()> {
        works.iter().try_for_each(|work| self.prepare(&work.table))?;
        works.iter().filter(|work| self.is_first(&work.table, &work.label)).try_for_each(|work| (work.run)().map(drop))
    }

    pub fn run<const N: usize>(&self, works: [Work<'_>; N]) -> anyhow::Result<[Timed; N]> {
        self.run_times(self.count, works)
    }

    pub fn run_times<const N: usize>(&self, count: usize, works: [Work<'_>; N]) -> anyhow::Result<[Timed; N]> {
        self.warm_up(&works)?;
        let medians = Median::in_turn(count, works.each_ref(), |work| (work.run)())?;
        let mut timed = works.into_iter().zip(medians).map(Timed::new);
        Ok([(); N].map(|()| timed.next().expect("every work was timed")))
    }

    /// As [`Rounds::run`], for as many works as there happen to be.
    pub fn run_all(&self, works: Vec<Work<'_>>) -> anyhow::Result<Vec<Timed>> {
        self.warm_up(&works)?;
        let medians = Median::all_in_turn(self.count, &works, |work| (work.run)())?;
        Ok(works.into_iter().zip(medians).map(Timed::new).collect())
    }

    fn is_first(&self, table: &Table, label: &str) -> bool {
        // Three rows warm nothing up for a large table.
        let is_tiny = table.rows() == TINY.rows();
        self.warmed.borrow_mut().insert(format!("{} {} {is_tiny} {label}", table.columns, table.rows_each))
    }
}
