//! The numbers of a run. The bars, the log lines, the metrics and the report all read them from here.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::{Map, Value};

use crate::Locked;

#[derive(Clone, Default)]
pub struct Progress(Arc<Mutex<Registry>>);

#[derive(Default)]
pub(crate) struct Registry {
    pub meters: Vec<Meter>,
    pub gauges: Vec<Gauge>,
    pub facts: Map<String, Value>,
    /// The tables that were begun, the current one last.
    pub tables: Vec<TableStart>,
    /// How long it is since any meter grew.
    pub stalled: Duration,
}

pub(crate) struct TableStart {
    pub name: String,
    /// What each meter had counted before this table.
    pub counts: BTreeMap<String, u64>,
}

impl Progress {
    /// The meter of that name, made on first use. Names are in snake case, and say what was done: `read`, `sent`.
    pub fn meter(&self, name: &'static str, unit: &'static str) -> Meter {
        find_or_add(&mut self.registry().meters, |meter| meter.0.name == name, || Meter(Number::new(name, unit, "")))
    }

    /// The count of a meter, or zero if it has not been made.
    pub fn count(&self, name: &str) -> u64 {
        self.registry().meters.iter().find(|meter| meter.0.name == name).map_or(0, Meter::count)
    }

    /// The gauge of that name, made on first use. `help` is a sentence that explains its metric.
    pub fn gauge(&self, name: &'static str, unit: &'static str, help: &'static str) -> Gauge {
        let make = || Gauge(Number::new(name, unit, help));
        find_or_add(&mut self.registry().gauges, |gauge| gauge.0.name == name, make)
    }

    /// The gauge of that name, if it has been made for the current table.
    pub fn find_gauge(&self, name: &str) -> Option<Gauge> {
        self.registry().gauges.iter().find(|gauge| gauge.0.name == name).cloned()
    }

    /// The recent pace of the meter of that name, once it has one.
    pub fn pace(&self, name: &str) -> Option<Pace> {
        *self.registry().meters.iter().find(|meter| meter.0.name == name)?.0.pace.locked()
    }

    /// How long it is since any meter grew.
    pub fn stalled(&self) -> Duration {
        self.registry().stalled
    }

    /// Says that what is counted from now on belongs to this table. The shares and levels of the last one are dropped.
    pub fn begin_table(&self, name: String) {
        let (counts, mut registry) = (self.counts(), self.registry());
        registry.tables.push(TableStart { name, counts });
        registry.gauges.clear();
        for meter in &registry.meters {
            meter.0.share.store(f64::NAN.to_bits(), Relaxed);
            *meter.0.pace.locked() = None;
        }
    }

    /// Adds a top-level member to the report. Never give it a secret.
    pub fn report(&self, name: &str, value: impl Into<Value>) {
        self.registry().facts.insert(name.to_owned(), value.into());
    }

    pub(crate) fn counts(&self) -> BTreeMap<String, u64> {
        self.registry().meters.iter().map(|meter| (meter.0.name.to_owned(), meter.count())).collect()
    }

    pub(crate) fn registry(&self) -> MutexGuard<'_, Registry> {
        // The counts are still reported after a panic.
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn find_or_add<T: Clone>(all: &mut Vec<T>, is_it: impl Fn(&T) -> bool, make: impl FnOnce() -> T) -> T {
    all.iter().find(|one| is_it(one)).cloned().unwrap_or_else(|| {
        all.push(make());
        all[all.len() - 1].clone()
    })
}

pub(crate) struct Number {
    pub name: &'static str,
    pub unit: &'static str,
    pub help: &'static str,
    pub value: AtomicU64,
    /// The share done, as the bits of an `f64`. It is NaN while unknown.
    share: AtomicU64,
    pub pace: Mutex<Option<Pace>>,
    note: Mutex<String>,
}

impl Number {
    fn new(name: &'static str, unit: &'static str, help: &'static str) -> Arc<Number> {
        let (value, share) = (AtomicU64::new(0), AtomicU64::new(f64::NAN.to_bits()));
        Arc::new(Number { name, unit, help, value, share, pace: Mutex::default(), note: Mutex::default() })
    }
}

/// How fast a meter has grown of late.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    pub per_second: u64,
    /// This is `None` while the share done stands still.
    pub time_left: Option<Duration>,
}

/// A count that only grows. Once it has a share done, it gets a progress bar.
#[derive(Clone)]
pub struct Meter(pub(crate) Arc<Number>);

impl Meter {
    pub fn add(&self, amount: u64) {
        self.0.value.fetch_add(amount, Relaxed);
    }

    pub fn count(&self) -> u64 {
        self.0.value.load(Relaxed)
    }

    /// How much of the whole job is done, from 0 to 1, earlier runs included.
    pub fn set_share(&self, share: f64) {
        self.0.share.store(share.clamp(0.0, 1.0).to_bits(), Relaxed);
    }

    pub fn share(&self) -> Option<f64> {
        Some(f64::from_bits(self.0.share.load(Relaxed))).filter(|share| !share.is_nan())
    }
}

/// A level that rises and falls, such as a backlog.
#[derive(Clone)]
pub struct Gauge(pub(crate) Arc<Number>);

impl Gauge {
    pub fn set(&self, level: u64) {
        self.0.value.store(level, Relaxed);
    }

    /// Sets the words that follow the level and its unit on the display.
    pub fn set_note(&self, note: String) {
        *self.0.note.locked() = note;
    }

    pub fn note(&self) -> String {
        self.0.note.locked().clone()
    }

    pub fn level(&self) -> u64 {
        self.0.value.load(Relaxed)
    }
}
