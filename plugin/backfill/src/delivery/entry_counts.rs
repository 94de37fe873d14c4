//! Remembers how many events went into how many entries, since a broker counts its backlog in entries.

/// When the history reaches this many marks, every other one is dropped. Old stretches grow coarse; recent ones stay fine.
const MAX_MARKS: usize = 4096;

/// The acknowledged entries of one partition.
#[derive(Clone, Debug, Default)]
pub struct EntryCounts {
    /// Running totals of entries and events.
    marks: Vec<(u64, u64)>,
    /// The entries and events of earlier runs.
    earlier: (u64, u64),
}

impl EntryCounts {
    pub fn after(earlier: (u64, u64)) -> EntryCounts {
        EntryCounts { marks: Vec::new(), earlier }
    }

    pub fn add(&mut self, entries: u64, events: u64) {
        if self.marks.len() == MAX_MARKS {
            self.marks = self.marks.iter().copied().skip(1).step_by(2).collect();
        }
        let (all_entries, all_events) = self.totals();
        self.marks.push((all_entries + entries, all_events + events));
    }

    pub fn totals(&self) -> (u64, u64) {
        self.marks.last().copied().unwrap_or_default()
    }

    /// How many events a backlog of `backlog` entries holds. Others' count as one each.
    pub fn events_in(&self, backlog: u64) -> u64 {
        let (sent, events) = self.totals();
        let (older, (earlier_entries, earlier_events)) = (backlog.saturating_sub(sent), self.earlier);
        let of_earlier = older.min(earlier_entries) as f64 / earlier_entries.max(1) as f64 * earlier_events as f64;
        events - self.events_before(sent.saturating_sub(backlog))
            + of_earlier as u64
            + older.saturating_sub(earlier_entries)
    }

    fn events_before(&self, entries: u64) -> u64 {
        let index = self.marks.partition_point(|mark| mark.0 < entries);
        let (entries_before, events_before) = index.checked_sub(1).map_or((0, 0), |previous| self.marks[previous]);
        self.marks.get(index).map_or(events_before, |(entries_after, events_after)| {
            events_before
                + (events_after - events_before) * (entries - entries_before) / (entries_after - entries_before)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_is_the_latest_entries() {
        let mut tally = EntryCounts::default();
        tally.add(10, 10);
        tally.add(2, 200);
        assert_eq!([0, 1, 2, 7, 12, 15].map(|backlog| tally.events_in(backlog)), [0, 100, 200, 205, 210, 213]);
        assert_eq!([2, 5].map(|backlog| EntryCounts::after((4, 400)).events_in(backlog)), [200, 401]);
        (0..10_000).for_each(|_| tally.add(1, 3));
        assert_eq!((tally.totals(), tally.events_in(100)), ((10_012, 30_210), 300));
    }
}
