//! Orders a scan so that the events in memory at any time belong to few of the topic's partitions.
//!
//! A slot batch holds events of one partition and one slot, so more partitions mean smaller batches. But an event's
//! partition follows from the first 16 bits of its token. So the ring is cut into stripes that each feed only a few
//! partitions, and the stripes that feed the same ones are read together.

use std::collections::BTreeMap;

use cql::Partitioner;

use super::plan::Plan;
use crate::commands::job::Job;
use crate::format::token_route;
use crate::journal::{Input, Pending, State};
use crate::pulsar::hashing::Batching;
use crate::token_range::{RangeId, TokenRange};

/// Each stripe costs a query and a line of the journal, so it feeds this many neighbouring partitions and not one.
const PARTITIONS_PER_STRIPE: u32 = 4;
/// The partition changes after this many tokens.
const TOKENS_PER_ROUTE: i128 = 1 << 48;
const STRIPE_WIDTH: i128 = TOKENS_PER_ROUTE * PARTITIONS_PER_STRIPE as i128;
/// With fewer rows in a stripe, the queries cost more than the larger batches save.
const MIN_ROWS_PER_STRIPE: f64 = 600.0;

#[derive(Clone, Copy)]
pub struct Stripes {
    partition_count: u32,
    /// Whether the table is large enough to be cut into stripes.
    is_worth_cutting: bool,
}

impl Stripes {
    /// Returns `None` where the order of the scan makes no difference.
    pub fn of(job: &Job, plan: &Plan) -> Option<Stripes> {
        let (info, range) = (&plan.destination.as_ref()?.info, plan.range.as_ref()?);
        let routes_by_token = plan.direct.is_none() && plan.table.partitioner == Some(Partitioner::Murmur3);
        let rows_per_stripe = plan.estimate.rows.unwrap_or(0) as f64 * STRIPE_WIDTH as f64 / range.width() as f64;
        let is_worth_cutting = rows_per_stripe >= MIN_ROWS_PER_STRIPE
            && job.config.cassandra.splits.0.is_none()
            && !job.config.selection.filters_rows();
        (routes_by_token
            && matches!(info.decision.batching, Batching::BySlot(_))
            && info.partition_count >= 2 * PARTITIONS_PER_STRIPE)
            .then_some(Stripes { partition_count: info.partition_count, is_worth_cutting })
    }

    pub fn partitions_at_once(self) -> Option<u32> {
        self.is_worth_cutting.then_some(PARTITIONS_PER_STRIPE)
    }

    /// Cuts the token ranges that are still to be read where one stripe ends.
    pub fn cut(self, state: &mut State) {
        if !self.is_worth_cutting {
            return;
        }
        for mut pending in std::mem::take(&mut state.pending) {
            while let Input::Scan(range) = &pending.input
                && range.last_key.is_none()
                && let Some((first, rest)) = range.cut(first_token_of_stripe(range) + STRIPE_WIDTH - 1)
            {
                state.pending.push(Pending { input: Input::Scan(first), ..pending });
                pending.input = Input::Scan(rest);
            }
            state.pending.push(pending);
        }
    }

    /// Groups ranges by the first partition that their stripe feeds.
    pub fn group(self, ranges: Vec<(RangeId, TokenRange)>) -> Vec<Vec<(RangeId, TokenRange)>> {
        let mut groups = BTreeMap::<u32, Vec<_>>::new();
        for (id, range) in ranges {
            let is_stripe = range.width() <= STRIPE_WIDTH as u128;
            let route = if is_stripe { token_route(first_token_of_stripe(&range)) } else { 0 };
            groups.entry(route % self.partition_count).or_default().push((id, range));
        }
        groups.into_values().collect()
    }
}

/// A range does not hold its start token.
fn first_token_of_stripe(range: &TokenRange) -> i128 {
    (range.start + 1).div_euclid(STRIPE_WIDTH) * STRIPE_WIDTH
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::export::Folder;
    use crate::journal::Origin;

    #[test]
    fn stripes_cover_the_ring_and_each_group_feeds_four_partitions() {
        let ring = TokenRange::ring(Some(Partitioner::Murmur3));
        let mut state = State::new(Default::default(), Origin::Scan, &Folder::new("data".as_ref(), "ks", "t"));
        state.pending.push(Pending::unread(Input::Scan(ring.clone())));
        let stripes = Stripes { partition_count: 16, is_worth_cutting: true };
        stripes.cut(&mut state);
        let range = |pending: Pending| if let Input::Scan(range) = pending.input { range } else { unreachable!() };
        let ranges: Vec<_> = (0..).zip(state.pending.into_iter().map(range)).collect();
        assert!(ranges.is_sorted_by(|(_, a), (_, b)| a.end == b.start));
        assert_eq!((ranges[0].1.start, ranges[ranges.len() - 1].1.end, ranges.len()), (ring.start, ring.end, 16_384));

        let ends =
            |(_, range): &(RangeId, TokenRange)| [range.start + 1, range.end].map(|token| token_route(token) % 16);
        let fed = stripes.group(ranges).into_iter().map(|group| group.iter().flat_map(ends).collect::<BTreeSet<_>>());
        assert_eq!(Vec::from_iter(fed), [[0, 3], [4, 7], [8, 11], [12, 15]].map(BTreeSet::from));
    }
}
