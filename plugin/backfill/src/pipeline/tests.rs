//! A model test of the real pipeline, with its files and its journal. Only the two servers are made up.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use cql::Scalar;
use engine::CancellationToken;
use engine::journal::Journal;
use futures::FutureExt;
use proptest::prelude::*;

use super::*;
use crate::export::{Folder, Reader};
use crate::format::tests::{one_key, seeded};
use crate::format::{EventFormat, Format};
use crate::journal::{Identity, Input, Origin, Pending, Stage, State};
use crate::pulsar::Message;
use crate::pulsar::hashing::KeySharedHashMode;
use crate::pulsar::producer::Unacknowledged;
use crate::table::{Keys, Rows, Table};
use crate::token_range::TokenRange;

/// The table has one row for each token from 1 to this.
const ROWS: i128 = 1500;
/// The key of each row with a token that this divides is a time finer than a microsecond, and cannot be sent.
const REJECT_PERIOD: i128 = 97;

#[derive(Clone, Debug)]
enum Step {
    Read {
        pick: usize,
        rows: i128,
    },
    Split {
        pick: usize,
    },
    Flush {
        count: usize,
    },
    /// Partitions answer out of order, so one flush is left behind.
    Acknowledge {
        left_out: usize,
    },
    ChangeHashMode,
    Checkpoint,
    /// The next run may write export files or not, and may find its last one gone.
    Crash {
        writes_export_files: bool,
        loses_file: bool,
    },
}

fn rows_of(tokens: impl Iterator<Item = i128>) -> Rows {
    let mut keys = Keys::default();
    for token in tokens {
        let nanoseconds = (token * 1000 + i128::from(token % REJECT_PERIOD == 0)) as i64;
        keys.push(one_key([Some(&nanoseconds.to_be_bytes()[..])]).get(0));
    }
    keys.into()
}

struct Model {
    table: Arc<Table>,
    folder: Folder,
    journal: Arc<Journal<State>>,
    pipeline: Pipeline,
    policy: BatchPolicy,
    /// The state that the run began with, which names the files that it may read.
    began_with: State,
    on_the_way: Vec<(Vec<Vec<u8>>, Unacknowledged)>,
    arrived: BTreeSet<Vec<u8>>,
}

impl Model {
    fn new(root: &std::path::Path) -> Model {
        let (table, folder) = (Arc::new(Table::sample(&[Scalar::Time], 1)), Folder::new(root, "ks", "t"));
        let journal = Arc::new(Journal::lock(&folder.state()).unwrap());
        let format = crate::export::Format { rows_per_file: Some(400), ..Default::default() };
        let mut state = State::new(Identity { format, ..Identity::default() }, Origin::Scan, &folder);
        state.pending = vec![Pending::unread(Input::Scan(TokenRange::new(0, ROWS)))];
        let policy = BatchPolicy {
            hash_mode: Some(KeySharedHashMode::default()),
            max_bytes: usize::MAX,
            ..BatchPolicy::default()
        };
        let pipeline = Model::pipeline(&table, &folder, &journal, &state, true, policy);
        Model {
            table,
            folder,
            journal,
            pipeline,
            policy,
            began_with: state,
            on_the_way: Vec::new(),
            arrived: BTreeSet::new(),
        }
    }

    fn pipeline(
        table: &Arc<Table>,
        folder: &Folder,
        journal: &Arc<Journal<State>>,
        state: &State,
        writes_export_files: bool,
        policy: BatchPolicy,
    ) -> Pipeline {
        let format = Arc::new(EventFormat::new(table.clone()).unwrap());
        let outputs = Outputs { writes_export_files, batch_policy: Some(policy) };
        let pipeline =
            Pipeline::new(table.clone(), format, folder.clone(), journal.clone(), state.clone(), outputs).unwrap();
        pipeline.checkpoint(|_| {}).unwrap();
        pipeline
    }

    fn read(&self, pick: usize, count: i128) {
        let Some((id, input)) = self.pipeline.unread().into_iter().cycle().nth(pick) else { return };
        let (rows, covered, rest) = match input {
            Input::Scan(range) => {
                let (covered, rest) =
                    range.cut(range.start + count).map_or((range, None), |(first, rest)| (first, Some(rest)));
                (rows_of(covered.start + 1..=covered.end), Input::Scan(covered), rest.map(Input::Scan))
            }
            Input::Rows(file, all) => {
                let (path, end) =
                    (self.folder.file(&self.began_with.files[file].name), all.end.min(all.start + count as u64));
                let mut reader = Reader::open(&path, &self.began_with.identity.format, self.table.clone()).unwrap();
                reader.read(all.start).unwrap();
                let rest = (end < all.end).then_some(Input::Rows(file, end..all.end));
                (reader.read(end - all.start).unwrap().into(), Input::Rows(file, all.start..end), rest)
            }
        };
        let page = InputPage { id, rows, read_at: Instant::now(), missing: Keys::default(), covered, rest };
        self.pipeline.accept(page).now_or_never().unwrap().unwrap();
    }

    /// Returns whether anything was due.
    fn flush(&mut self) -> bool {
        let Some((flush, unacknowledged)) = self.pipeline.next_flush(self.policy).now_or_never().flatten() else {
            return false;
        };
        self.on_the_way
            .push((flush.messages().into_iter().map(|message| message.key().to_vec()).collect(), unacknowledged));
        self.pipeline.recycle(flush);
        true
    }

    fn step(&mut self, step: &Step) {
        match *step {
            Step::Read { pick, rows } => self.read(pick, rows),
            Step::Split { pick } => {
                if let Some((id, Input::Scan(range))) = self.pipeline.unread().into_iter().cycle().nth(pick)
                    && let Some((first, second)) = range.cut(range.middle())
                {
                    self.pipeline.split(id, &first, &second);
                }
            }
            Step::Flush { count } => {
                for _ in 0..count {
                    self.flush();
                }
            }
            Step::Acknowledge { left_out } => {
                let kept = (left_out < self.on_the_way.len()).then(|| self.on_the_way.remove(left_out));
                for (keys, unacknowledged) in std::mem::replace(&mut self.on_the_way, kept.into_iter().collect()) {
                    self.arrived.extend(keys);
                    unacknowledged.store(0, Ordering::Relaxed);
                }
            }
            Step::ChangeHashMode => {
                let is_default = self.policy.hash_mode == Some(KeySharedHashMode::default());
                self.policy.hash_mode =
                    Some(if is_default { KeySharedHashMode::AutoSplit } else { Default::default() });
            }
            Step::Checkpoint => drop(self.pipeline.checkpoint(|_| {}).unwrap()),
            Step::Crash { writes_export_files, loses_file } => {
                let mut state = State::read(&self.folder).unwrap().unwrap();
                if let Some(file) = state.files.last().filter(|_| loses_file) {
                    std::fs::remove_file(self.folder.file(&file.name)).unwrap();
                }
                recover_files(&mut state, &self.folder, &self.table, &CancellationToken::new()).unwrap();
                resplit(&mut state, 3, true);
                self.pipeline =
                    Model::pipeline(&self.table, &self.folder, &self.journal, &state, writes_export_files, self.policy);
                self.began_with = state;
                self.on_the_way.clear();
            }
        }
    }
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        5 => (0..9usize, 1..200i128).prop_map(|(pick, rows)| Step::Read { pick, rows }),
        1 => (0..9usize).prop_map(|pick| Step::Split { pick }),
        4 => (1..90usize).prop_map(|count| Step::Flush { count }),
        4 => (0..200usize).prop_map(|left_out| Step::Acknowledge { left_out }),
        1 => Just(Step::ChangeHashMode),
        3 => Just(Step::Checkpoint),
        2 => (any::<bool>(), prop::bool::weighted(0.3))
            .prop_map(|(writes_export_files, loses_file)| Step::Crash { writes_export_files, loses_file }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, ..seeded() })]

    #[test]
    fn no_order_of_reads_flushes_and_crashes_loses_a_key_or_a_reject(steps in prop::collection::vec(step(), 0..60)) {
        let root = tempfile::tempdir().unwrap();
        let mut model = Model::new(root.path());
        steps.iter().for_each(|step| model.step(step));
        while !model.pipeline.unread().is_empty() {
            model.read(0, ROWS);
        }
        while model.flush() {}
        model.step(&Step::Acknowledge { left_out: usize::MAX });
        let state = model.pipeline.checkpoint(|_| {}).unwrap();

        let mut expected = Vec::new();
        let rejects = EventFormat::new(model.table.clone()).unwrap().encode(&rows_of(1..=ROWS), Instant::now(), &mut expected).len();
        prop_assert_eq!(model.arrived, Message::all(&expected).map(|message| message.key().to_vec()).collect());
        prop_assert_eq!((state.stage, state.rows, state.rejected), (Stage::Draining, ROWS as u64, (ROWS / REJECT_PERIOD) as u64));
        prop_assert_eq!(std::fs::read_to_string(model.folder.rejects()).unwrap().lines().count(), 1 + rejects);
    }
}

#[test]
fn a_key_that_is_first_rejected_at_its_second_reading_is_listed() {
    let root = tempfile::tempdir().unwrap();
    let mut model = Model::new(root.path());
    model.began_with.pending[0].is_counted = true;
    model.pipeline =
        Model::pipeline(&model.table, &model.folder, &model.journal, &model.began_with, false, model.policy);
    model.read(0, REJECT_PERIOD);
    assert_eq!(model.pipeline.checkpoint(|_| {}).unwrap().rejected, 1);
}
