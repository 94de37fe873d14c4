//! Folds each key's messages as a consumer would, and compares the result with the table.
//!
//! A key's last message counts. A message with null clustering columns speaks for its partition: a delete removes the
//! rows published before it. A partition's static values are those of its last message under any key.

use std::cmp::Ordering;

use super::merge::Merge;
use super::record::{ANY_VALUE, Origin, Record, RowKey, Stage, Value};
use super::runs::RunWriter;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Missing,
    Stale,
    Extra,
}

impl Finding {
    pub const ALL: [Finding; 3] = [Finding::Missing, Finding::Stale, Finding::Extra];

    pub fn name(self) -> &'static str {
        ["missing", "stale", "extra"][self as usize]
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Seen {
    pub digest: Option<u64>,
    pub origin: Origin,
}

impl Seen {
    /// Within a partition of the topic the order is known. Between partitions there are only the producers' clocks.
    fn compare_age(&self, other: &Seen) -> Ordering {
        match self.origin.partition == other.origin.partition {
            true => self.origin.position.cmp(&other.origin.position),
            false => self.origin.published.cmp(&other.origin.published),
        }
    }
}

/// All that is known of one key.
#[derive(Clone, Debug, Default)]
pub struct KeyState {
    pub avro: Vec<u8>,
    partition_length: usize,
    pub stage: Stage,
    /// What the table had at the last look.
    pub row: Value,
    /// The key's own last message.
    pub own: Option<Seen>,
    /// For a partition's key, the last message of any of its rows.
    implied: Option<Seen>,
    /// Whether a message has come since the key's state was last written.
    pub has_new_message: bool,
}

impl KeyState {
    pub fn key(&self) -> RowKey<'_> {
        RowKey { avro: &self.avro, partition_length: self.partition_length }
    }

    pub fn is_in_table(&self) -> bool {
        self.row.digest.is_some() && !self.row.is_implied
    }

    pub fn is_on_topic(&self) -> bool {
        self.own.is_some_and(|own| own.digest.is_some())
    }

    /// The message whose value stands for the key.
    pub fn deciding_message(&self) -> Option<Seen> {
        match (self.own, self.implied) {
            (Some(own), Some(implied)) => Some(self.later_of(own, implied)),
            (own, implied) => own.or(implied),
        }
    }

    pub fn finding(&self) -> Option<Finding> {
        match self.row.digest {
            None => self.is_on_topic().then_some(Finding::Extra),
            Some(_) if !self.row.is_implied && !self.is_on_topic() => Some(Finding::Missing),
            Some(_) => self
                .deciding_message()
                .filter(|it| it.digest.is_some() && !self.agrees_with(it))
                .map(|_| Finding::Stale),
        }
    }

    /// Writes records from which a [`Fold`] makes this state again.
    pub fn write(&self, writer: &mut RunWriter) -> anyhow::Result<()> {
        let row = Record { key: self.key(), value: self.row, origin: None, stage: self.stage };
        writer.push(&row)?;
        for (seen, is_implied) in [(self.own, false), (self.implied, true)] {
            if let Some(Seen { digest, origin }) = seen {
                writer.push(&Record { value: Value { digest, is_implied }, origin: Some(origin), ..row })?;
            }
        }
        Ok(())
    }

    fn agrees_with(&self, seen: &Seen) -> bool {
        match (self.row.digest, seen.digest) {
            (Some(ours), Some(theirs)) => ours == theirs || ours == ANY_VALUE,
            (ours, theirs) => ours == theirs,
        }
    }

    /// Where the order of two messages cannot be told, the doubt must not raise an alarm.
    fn later_of(&self, one: Seen, other: Seen) -> Seen {
        match other.compare_age(&one) {
            Ordering::Less => one,
            Ordering::Equal if self.agrees_with(&one) => one,
            _ => other,
        }
    }

    fn add(&mut self, record: &Record<'_>) {
        let Some(origin) = record.origin else {
            (self.row, self.stage) = (record.value, record.stage);
            return;
        };
        let seen = Seen { digest: record.value.digest, origin };
        // The messages of one partition of the topic come in their order, even those of one batch.
        let after = |known: Option<Seen>| match known {
            Some(known) if known.origin.partition != origin.partition => self.later_of(known, seen),
            _ => seen,
        };
        match record.value.is_implied {
            true => self.implied = Some(after(self.implied)),
            false => self.own = Some(after(self.own)),
        }
        self.has_new_message |= record.stage == Stage::New;
    }
}

/// The table's runs must come before the topic's in the merge.
pub struct Fold {
    pub merge: Merge,
    state: KeyState,
    /// The hash of the last partition that had a delete, and that delete.
    partition_delete: Option<(u128, Seen)>,
}

impl Fold {
    pub fn new(merge: Merge) -> Fold {
        Fold { merge, state: KeyState::default(), partition_delete: None }
    }

    pub fn next_key(&mut self) -> anyhow::Result<Option<&mut KeyState>> {
        let Some((order, first)) = self.merge.peek() else { return Ok(None) };
        let (mut avro, partition) = (std::mem::take(&mut self.state.avro), order >> 32);
        first.key.avro.clone_into(&mut avro);
        let state = &mut self.state;
        *state = KeyState { avro, partition_length: first.key.partition_length, ..KeyState::default() };
        let is_partition = state.key().is_partition();
        while let Some((_, record)) = self.merge.peek().filter(|(next, it)| *next == order && it.key.avro == state.avro)
        {
            state.add(&record);
            if let (true, None, Some(origin)) = (is_partition, record.value.digest, record.origin) {
                self.partition_delete = Some((partition, Seen { digest: None, origin }));
            }
            self.merge.advance()?;
        }
        if let (Some((deleted, delete)), Some(own)) = (self.partition_delete, state.own)
            && deleted == partition
            && !is_partition
        {
            state.own = Some(state.later_of(own, delete));
        }
        Ok(Some(state))
    }
}

#[cfg(test)]
mod tests {
    use super::super::runs::Sorter;
    use super::*;
    use crate::pulsar::Position;

    /// A key is a partition's byte and a row's, where row 0 is the partition's own key.
    type Row = ([u8; 2], Option<u64>, bool);

    /// Each message has the partition of the topic that it is in, and they are published in the given order.
    fn findings(rows: &[Row], messages: &[(Row, u32)], memory: usize) -> Vec<([u8; 2], Finding)> {
        let folder = tempfile::tempdir().unwrap();
        let sort = |records: Vec<(Row, Option<Origin>)>| {
            let mut sorter = Sorter::new(RunWriter::temporary(folder.path()).unwrap(), memory);
            for ((key, digest, is_implied), origin) in records {
                let key = RowKey { avro: &key, partition_length: 1 };
                let mut bytes = Vec::new();
                Record { key, value: Value { digest, is_implied }, origin, stage: Stage::New }.write(&mut bytes);
                sorter.extend(&bytes).unwrap();
            }
            sorter.finish().unwrap()
        };
        let origin = |partition, at: u64| Origin {
            partition,
            position: Position { ledger: 1, entry: at as i64 },
            published: at,
        };
        let table = sort(rows.iter().map(|row| (*row, None)).collect());
        let topic = sort((0..).zip(messages).map(|(at, (row, part))| (*row, Some(origin(*part, at)))).collect());
        let (mut fold, mut found) =
            (Fold::new(Merge::new([table, topic].concat(), memory, folder.path()).unwrap()), Vec::new());
        while let Some(state) = fold.next_key().unwrap() {
            found.extend(state.finding().map(|finding| (<[u8; 2]>::try_from(&state.avro[..]).unwrap(), finding)));
        }
        found.sort_by_key(|(key, _)| *key);
        found
    }

    #[test]
    fn the_last_message_counts_however_little_memory_there_is() {
        let rows: Vec<Row> = (0..40).flat_map(|p| (1..=255).map(move |c| ([p, c], Some(7), false))).collect();
        let mut messages: Vec<_> = rows[1..].iter().map(|row| (*row, 0)).collect();
        messages.extend([(([1, 1], None, false), 0), (([2, 1], Some(8), false), 1), (([50, 1], Some(7), false), 0)]);
        messages.extend((0..500).map(|round| (([3, 1], Some(7).filter(|_| round % 2 == 1), false), 0)));
        let expected = [
            ([0, 1], Finding::Missing),
            ([1, 1], Finding::Missing),
            ([2, 1], Finding::Stale),
            ([50, 1], Finding::Extra),
        ];
        for memory in [1 << 12, 1 << 26] {
            assert_eq!(findings(&rows, &messages, memory), expected);
        }
    }

    #[test]
    fn a_partition_delete_removes_only_the_rows_before_it() {
        let row = |key| (key, Some(7), false);
        let messages =
            [(row([1, 1]), 0), (row([1, 2]), 1), (([1, 0], None, false), 1), (row([1, 3]), 0), (row([1, 4]), 0)];
        let found = findings(&[row([1, 2]), row([1, 3])], &messages, 1 << 20);
        assert_eq!(found, [([1, 2], Finding::Missing), ([1, 4], Finding::Extra)]);
    }

    #[test]
    fn static_values_are_those_of_the_last_message_of_the_partition() {
        let (of_row, alone) = (|p, digest| ([p, 0], Some(digest), true), |p, digest| ([p, 0], Some(digest), false));
        let rows = [of_row(1, 7), of_row(2, 7), of_row(3, 7), alone(4, 7)];
        let messages = [
            of_row(1, 6),
            alone(1, 7),
            alone(2, 6),
            of_row(2, 7),
            alone(3, 7),
            of_row(3, 6),
            of_row(4, 7),
            alone(5, 7),
        ];
        let found = findings(&rows, &messages.map(|message| (message, 0)), 1 << 20);
        assert_eq!(found, [([3, 0], Finding::Stale), ([4, 0], Finding::Missing), ([5, 0], Finding::Extra)]);
    }
}
