//! The rows of the backfill's table of results.

use super::tables::{TINY, Table};
use crate::bench::measure::Median;

/// `bound` has the seconds of each kind of bare work to compare with. Returns the row's own seconds.
pub fn print_row(table: &Table, label: &str, keys: u64, bound: &[f64], median: &Median) -> f64 {
    let seconds = median.cost.wall.as_secs_f64();
    let a_key = if keys > TINY.rows() {
        format!("{:.2} µs", median.cost.cpu.as_secs_f64() * 1e6 / keys as f64)
    } else {
        String::new()
    };
    let ratio = bound.iter().map(|bound| format!("{:.2}", seconds / bound)).collect::<Vec<_>>().join(", ");
    println!("| {} | {label} | {median} | {a_key} | {ratio} |", table.name);
    seconds
}
