//! Remembers how many messages went into how many entries, because a broker counts its backlog in entries.

/// When the history has this many marks, every other one is dropped. So old stretches grow coarse, and recent ones
/// stay fine.
const MAX_MARKS: usize = 4096;

/// Acknowledged entries, and the messages inside them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sent {
    pub entries: u64,
    pub messages: u64,
}

impl std::ops::Add for Sent {
    type Output = Sent;

    fn add(self, other: Sent) -> Sent {
        Sent { entries: self.entries + other.entries, messages: self.messages + other.messages }
    }
}

/// The history of one partition.
#[derive(Clone, Debug, Default)]
pub struct EntryCounts {
    /// The running totals of this run.
    marks: Vec<Sent>,
    by_prior_runs: Sent,
}

impl EntryCounts {
    pub fn after(by_prior_runs: Sent) -> EntryCounts {
        EntryCounts { marks: Vec::new(), by_prior_runs }
    }

    pub fn add(&mut self, sent: Sent) {
        if self.marks.len() == MAX_MARKS {
            self.marks = self.marks.iter().copied().skip(1).step_by(2).collect();
        }
        self.marks.push(self.total() + sent);
    }

    pub fn total(&self) -> Sent {
        self.marks.last().copied().unwrap_or_default()
    }

    /// How many messages a backlog of this many entries holds. An entry of another producer counts as one message.
    pub fn messages_in(&self, backlog: u64) -> u64 {
        let (total, prior) = (self.total(), self.by_prior_runs);
        let older = backlog.saturating_sub(total.entries);
        let of_prior_runs = older.min(prior.entries) as f64 / prior.entries.max(1) as f64 * prior.messages as f64;
        total.messages - self.messages_in_first(total.entries.saturating_sub(backlog))
            + of_prior_runs as u64
            + older.saturating_sub(prior.entries)
    }

    fn messages_in_first(&self, entries: u64) -> u64 {
        let index = self.marks.partition_point(|mark| mark.entries < entries);
        let before = index.checked_sub(1).map_or(Sent::default(), |previous| self.marks[previous]);
        self.marks.get(index).map_or(before.messages, |after| {
            before.messages
                + (after.messages - before.messages) * (entries - before.entries) / (after.entries - before.entries)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_is_the_latest_entries() {
        let (mut counts, sent) = (EntryCounts::default(), |entries, messages| Sent { entries, messages });
        counts.add(sent(10, 10));
        counts.add(sent(2, 200));
        assert_eq!([0, 1, 2, 7, 12, 15].map(|backlog| counts.messages_in(backlog)), [0, 100, 200, 205, 210, 213]);
        assert_eq!([2, 5].map(|backlog| EntryCounts::after(sent(4, 400)).messages_in(backlog)), [200, 401]);
        (0..10_000).for_each(|_| counts.add(sent(1, 3)));
        assert_eq!((counts.total(), counts.messages_in(100)), (sent(10_012, 30_210), 300));
    }
}
