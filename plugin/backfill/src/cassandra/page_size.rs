//! Sizes pages by their bytes. Cassandra pages only by rows, so the rows read so far must stand for those to come.

use crate::table::Rows;

/// Pages are cut down to about this size.
const PAGE_BYTES: usize = 1 << 20;
/// A page would be no larger than this if all its rows were as large as the largest of the page before.
const WORST_PAGE_BYTES: usize = 8 << 20;
/// A page with values has at most this many times the rows of one that has been seen.
const GROWTH: usize = 16;

/// The size of a first page, before the length of rows is known. A key has at most 64 kB, and a row has no limit.
pub fn first(has_values: bool) -> u32 {
    if has_values { 1 } else { 256 }
}

/// The most rows that the page after `rows` may have, where `asked` were asked for.
pub fn after(rows: &Rows, asked: u32, has_values: bool) -> u32 {
    let mut fitting = (PAGE_BYTES * rows.len()).checked_div(rows.byte_len()).unwrap_or(usize::MAX);
    if has_values {
        let largest = rows.values.iter().map(|values| values.0.len()).max().unwrap_or(0);
        fitting = fitting.min(WORST_PAGE_BYTES / largest.max(1)).min((rows.len() * GROWTH).max(asked as usize));
    }
    fitting.clamp(1, u32::MAX as usize) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_rows(sizes: impl IntoIterator<Item = usize>, asked: u32) -> u32 {
        let mut rows = Rows::default();
        for size in sizes {
            rows.keys.end_key();
            rows.values.push_cell(Some(&vec![0; size]));
            rows.values.end_key();
        }
        after(&rows, asked, true)
    }

    #[test]
    fn pages_of_small_rows_grow_quickly_and_those_of_large_rows_do_not() {
        assert_eq!([1, 16, 256].map(|count| after_rows(vec![100; count], count as u32)), [16, 256, 4096]);
        assert_eq!([100_000, 10_000_000].map(|size| after_rows([size], 1)), [10, 1]);
        assert_eq!(after_rows([], 16), 16);
    }

    #[test]
    fn one_large_row_at_the_end_of_a_page_shrinks_the_next() {
        assert_eq!(after_rows(vec![10; 4999].into_iter().chain([100_000]), 5000), 83);
    }
}
