//! Rate limits that tasks share.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

/// Work is let through in portions of this much time, which is also the largest burst after a pause.
const PORTION_SECONDS: f64 = 0.1;
/// governor counts whole nanoseconds a cell, so fast rates are counted in cells of many units.
const MAX_CELLS_PER_SECOND: f64 = 1e6;

pub struct RateLimit(Option<Limit>);

struct Limit {
    limiter: DefaultDirectRateLimiter,
    units_per_cell: u64,
    burst: u32,
}

impl RateLimit {
    /// Zero or less means no limit.
    pub fn per_second(units: f64) -> RateLimit {
        RateLimit((units > 0.0).then(|| {
            let units_per_cell = (units / MAX_CELLS_PER_SECOND).ceil();
            let cells = units / units_per_cell;
            let burst = NonZeroU32::new((cells * PORTION_SECONDS) as u32).unwrap_or(NonZeroU32::MIN);
            let quota = Quota::with_period(Duration::from_secs_f64(1.0 / cells)).expect("the period is not zero");
            let limiter = RateLimiter::direct(quota.allow_burst(burst));
            // A limiter starts full, which would let a short run beat its rate.
            let _ = limiter.check_n(burst);
            Limit { limiter, units_per_cell: units_per_cell as u64, burst: burst.get() }
        }))
    }

    /// How many units to ask for at once so that the flow stays smooth.
    pub fn portion(&self) -> u64 {
        self.0.as_ref().map_or(u64::MAX, |limit| u64::from(limit.burst) * limit.units_per_cell)
    }

    /// Waits until `units` more fit the rate.
    pub async fn acquire(&self, units: u64) {
        let Some(limit) = &self.0 else { return };
        let mut cells = units.div_ceil(limit.units_per_cell);
        // Half a burst at a time, so that oversleeping is made up for.
        while let Some(step) = NonZeroU32::new(cells.min(limit.burst.div_ceil(2).into()) as u32) {
            match limit.limiter.check_n(step).expect("a step is at most one burst") {
                Ok(()) => cells -= u64::from(step.get()),
                Err(early) => tokio::time::sleep(early.wait_time_from(limit.limiter.clock().now())).await,
            }
        }
    }
}

/// Limits both the rows and the bytes that pass in a second.
pub struct ThroughputLimit {
    rows: RateLimit,
    bytes: RateLimit,
}

impl ThroughputLimit {
    /// Zero or less means no limit, for either rate.
    pub fn per_second(rows: f64, bytes: f64) -> ThroughputLimit {
        ThroughputLimit { rows: RateLimit::per_second(rows), bytes: RateLimit::per_second(bytes) }
    }

    /// How many rows to ask for at once so that the flow stays smooth.
    pub fn row_portion(&self) -> u64 {
        self.rows.portion()
    }

    /// Whether this much should be sent now, because gathering more would make a burst.
    pub fn fills_portion(&self, rows: u64, bytes: u64) -> bool {
        rows >= self.rows.portion() || bytes >= self.bytes.portion()
    }

    /// Waits until this much more fits both rates.
    pub async fn acquire(&self, rows: u64, bytes: u64) {
        tokio::join!(self.rows.acquire(rows), self.bytes.acquire(bytes));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    /// A busy machine can only delay a run, so the quickest of a few tries counts.
    async fn assert_takes_half_a_second(work: impl AsyncFn()) {
        let mut times = Vec::new();
        while times.len() < 5 && times.iter().all(|&millis| millis > 650) {
            let start = Instant::now();
            work().await;
            times.push(start.elapsed().as_millis());
        }
        assert!((495..=650).contains(times.iter().min().unwrap()), "it took {times:?} ms");
    }

    #[tokio::test]
    async fn a_limit_is_neither_faster_nor_slower_than_its_rate() {
        for rate in [50.0, 20_000.0, 3e9] {
            assert_takes_half_a_second(async || RateLimit::per_second(rate).acquire((rate / 2.0) as u64).await).await;
        }
    }

    #[tokio::test]
    async fn the_tighter_of_two_limits_sets_the_pace() {
        for (rows, bytes) in [(500, 20_000), (400, 25_000)] {
            assert_takes_half_a_second(async || {
                ThroughputLimit::per_second(1000.0, 50_000.0).acquire(rows, bytes).await
            })
            .await;
        }
    }
}
