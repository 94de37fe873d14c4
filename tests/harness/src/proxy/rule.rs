//! Which frames meet which fault.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use super::cql::Query;
use crate::wait_until;

#[derive(Clone, Debug)]
pub enum Frame {
    /// A QUERY or an EXECUTE.
    CqlQuery(Arc<Query>),
    /// The rows that answer one.
    CqlRows(Arc<Query>),
    /// Any other CQL frame, with its opcode.
    CqlOther(u8),
    /// A Pulsar command, with its type.
    Pulsar(u64),
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// Only counts.
    Pass,
    /// Holds back the frame, and those behind it on its connection.
    Delay(Duration),
    /// Swallows the frame.
    Drop,
    /// Swallows the frame and all later ones of its connection, both ways, and keeps the connection open.
    BlackHole,
    /// Closes the frame's connection.
    Cut,
    /// Answers a query, or replaces its rows, with this error code and message.
    CqlError(i32, &'static str),
    /// Replaces rows with none, and a cursor that leads to the real ones.
    EmptyPage,
    /// Answers a SEND or a PRODUCER with this error, unseen by the broker. In place of a SEND_RECEIPT, it reports a
    /// stored message as failed.
    PulsarError(u64),
}

type Condition = Box<dyn FnMut(&Frame) -> bool + Send>;

pub struct Rule {
    matches: Condition,
    fault: Fault,
    skip: usize,
    limit: usize,
    period: usize,
    seen: usize,
    fired: Fired,
}

impl Rule {
    /// Fires on every frame that matches, until narrowed.
    pub fn new(matches: impl FnMut(&Frame) -> bool + Send + 'static, fault: Fault) -> Self {
        let fired = Fired(Arc::default());
        Self { matches: Box::new(matches), fault, skip: 0, limit: usize::MAX, period: 1, seen: 0, fired }
    }

    /// Queries whose statement contains `text`, prepared or not.
    pub fn cql_query(text: &str, fault: Fault) -> Self {
        let text = text.to_owned();
        Self::new(move |frame| matches!(frame, Frame::CqlQuery(query) if query.statement.contains(&text)), fault)
    }

    /// The rows that answer such queries.
    pub fn cql_rows(text: &str, fault: Fault) -> Self {
        let text = text.to_owned();
        Self::new(move |frame| matches!(frame, Frame::CqlRows(query) if query.statement.contains(&text)), fault)
    }

    /// Pulsar commands of one type, such as [`SEND`](super::pulsar::SEND).
    pub fn pulsar(command: u64, fault: Fault) -> Self {
        Self::new(move |frame| matches!(frame, Frame::Pulsar(kind) if *kind == command), fault)
    }

    /// Lets the first matches pass.
    pub fn after(self, skip: usize) -> Self {
        Self { skip, ..self }
    }

    pub fn times(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Fires on one match in `period`, beginning with the first.
    pub fn every(self, period: usize) -> Self {
        Self { period, ..self }
    }

    pub(super) fn fired(&self) -> Fired {
        self.fired.clone()
    }

    pub(super) fn fire(&mut self, frame: &Frame) -> Option<Fault> {
        if self.fired.count() >= self.limit || !(self.matches)(frame) {
            return None;
        }
        self.seen += 1;
        self.seen.checked_sub(self.skip + 1).filter(|index| index.is_multiple_of(self.period))?;
        self.fired.0.fetch_add(1, SeqCst);
        Some(self.fault.clone())
    }
}

/// How often a rule has fired.
#[derive(Clone, Debug)]
pub struct Fired(Arc<AtomicUsize>);

impl Fired {
    pub fn count(&self) -> usize {
        self.0.load(SeqCst)
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) {
        wait_until(&format!("a rule to fire {count} times"), Duration::from_secs(120), || self.count() >= count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_every_and_times_combine() {
        let mut rule = Rule::pulsar(6, Fault::Drop).after(2).every(3).times(2);
        assert!(rule.fire(&Frame::Pulsar(7)).is_none());
        let fired: Vec<_> = (0..12).filter(|_| rule.fire(&Frame::Pulsar(6)).is_some()).collect();
        assert_eq!((fired, rule.fired().count()), (vec![2, 5], 2));
    }
}
