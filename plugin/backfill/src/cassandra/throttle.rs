//! Eases off when Cassandra's latency climbs, so that the scan does not crowd out the applications.

use std::time::Duration;

/// Latency counts as high from this multiple of its usual level...
const HIGH_FACTOR: f64 = 3.0;
/// ...and only once it is this many seconds above it. Less is noise.
const HIGH_MARGIN: f64 = 0.2;
/// A reader rests for at most this multiple of the time that its page took.
const MAX_REST_FACTOR: f64 = 4.0;
const MAX_REST: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct LatencyThrottle {
    averages: Option<Averages>,
    engaged: bool,
}

/// Moving averages of the seconds that a page takes.
struct Averages {
    /// This one follows quickly.
    recent: f64,
    /// This one rises slowly.
    usual: f64,
}

impl LatencyThrottle {
    /// Notes how long a page took, and returns how long its reader should rest.
    pub fn rest_after(&mut self, latency: Duration) -> Duration {
        let seconds = latency.as_secs_f64();
        let Averages { recent, usual } = self.averages.get_or_insert(Averages { recent: seconds, usual: seconds });
        *recent += (seconds - *recent) * 0.2;
        // A level that lasts is the table's own, such as a stretch of larger rows.
        *usual += (*recent - *usual) * if recent < usual { 0.2 } else { 0.002 };
        let climb = *recent / (*usual * HIGH_FACTOR).max(*usual + HIGH_MARGIN);
        if climb > 1.0 && !self.engaged {
            let (usual, recent) = (*usual * 1000.0, *recent * 1000.0);
            tracing::info!("Cassandra's latency rose from {usual:.0} ms to {recent:.0} ms a page: reading more slowly");
        }
        // The gap between engaging and releasing keeps the notice from repeating.
        self.engaged = climb > if self.engaged { 0.7 } else { 1.0 };
        if self.engaged { latency.mul_f64(climb.min(MAX_REST_FACTOR)).min(MAX_REST) } else { Duration::ZERO }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rests_only_while_latency_is_far_above_its_usual_level() {
        let mut throttle = LatencyThrottle::default();
        let mut rest = |pages, ms| (0..pages).map(|_| throttle.rest_after(Duration::from_millis(ms))).last().unwrap();
        assert_eq!(rest(100, 20), Duration::ZERO);
        assert_eq!(rest(20, 100), Duration::ZERO);
        assert!(rest(10, 800) > Duration::from_millis(1600));
        assert_eq!(rest(30, 20), Duration::ZERO);
    }
}
