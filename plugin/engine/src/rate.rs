//! A rate limit that tasks share.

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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn never_runs_ahead_of_the_rate() {
        for rate in [50.0, 20_000.0, 3e9] {
            let start = std::time::Instant::now();
            RateLimit::per_second(rate).acquire((rate / 5.0) as u64).await;
            assert!(start.elapsed() >= Duration::from_millis(195), "{rate}");
        }
    }
}
