//! Retries with exponential backoff. A long wait is logged, and ends at `--max-stall`.

use std::fmt::Display;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::bail;
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::Instant;

use crate::Locked;
use crate::units::human_duration;

/// A stall that is shorter than this is logged only with `--verbose`.
const FIRST_NOTICE: Duration = Duration::from_secs(2);
const NOTICE_PERIOD: Duration = Duration::from_secs(30);

/// Tracks one stall at a time: backs off, says what is awaited, and gives up at the limit. Tasks that share one are
/// stalled only while none of them progresses.
pub struct Backoff {
    limit: Duration,
    stall: Mutex<Option<Stall>>,
}

struct Stall {
    since: Instant,
    next_notice: Duration,
    delays: ExponentialBackoff,
}

impl Backoff {
    /// `limit` is the tool's `--max-stall`.
    pub fn new(limit: Duration) -> Backoff {
        Backoff { limit, stall: Mutex::new(None) }
    }

    /// Notes that the work has moved on, so that the next wait starts a new stall.
    pub fn progressed(&self) {
        *self.stall.locked() = None;
    }

    /// Notes that the caller is still waiting for `awaited`, and returns how long to back off.
    pub fn waiting_for(&self, awaited: impl Display) -> anyhow::Result<Duration> {
        let mut stall = self.stall.locked();
        let stall = stall.get_or_insert_with(|| {
            tracing::debug!("waiting for {awaited}");
            let delays = ExponentialBuilder::new()
                .with_min_delay(Duration::from_millis(50))
                .with_max_delay(Duration::from_secs(2))
                .with_jitter()
                .without_max_times();
            Stall { since: Instant::now(), next_notice: FIRST_NOTICE, delays: delays.build() }
        });
        let waited = stall.since.elapsed();
        if waited >= self.limit {
            bail!("gave up after {} (--max-stall) of waiting for {awaited}", human_duration(waited));
        }
        if waited >= stall.next_notice {
            stall.next_notice = waited + NOTICE_PERIOD;
            tracing::warn!("waiting ({} so far) for {awaited}", human_duration(waited));
        }
        Ok(stall.delays.next().unwrap_or(FIRST_NOTICE).min(self.limit - waited))
    }

    /// Like [`Backoff::waiting_for`], and sleeps.
    pub async fn sleep(&self, awaited: impl Display) -> anyhow::Result<()> {
        tokio::time::sleep(self.waiting_for(awaited)?).await;
        Ok(())
    }

    /// Calls `attempt` until it succeeds, the limit is reached, or `is_final` says that its error will not pass.
    pub async fn retry<T, Attempt: Future<Output = anyhow::Result<T>>>(
        &self,
        awaited: impl Display,
        is_final: impl Fn(&anyhow::Error) -> bool,
        mut attempt: impl FnMut() -> Attempt,
    ) -> anyhow::Result<T> {
        loop {
            match attempt().await {
                Err(error) if !is_final(&error) => self.sleep(format!("{awaited}: {error:#}")).await?,
                result => return result.inspect(|_| self.progressed()),
            }
        }
    }

    /// Awaits `work`, which has no deadline of its own, as part of the current stall.
    pub async fn watch<T>(&self, awaited: impl Display, work: impl Future<Output = T>) -> anyhow::Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            match tokio::time::timeout(Duration::from_secs(1), &mut work).await {
                Ok(done) => return Ok(done),
                Err(_) => self.waiting_for(&awaited)?,
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn gives_up_at_the_limit_counted_from_the_last_progress() {
        let backoff = Backoff::new(Duration::from_secs(60));
        backoff.sleep("the broker").await.unwrap();
        tokio::time::sleep(Duration::from_secs(59)).await;
        backoff.progressed();
        let start = Instant::now();
        let error = backoff.watch("the broker", std::future::pending::<()>()).await.unwrap_err();
        assert_eq!(start.elapsed().as_secs(), 61);
        assert_eq!(error.to_string(), "gave up after 1m (--max-stall) of waiting for the broker");
    }
}
