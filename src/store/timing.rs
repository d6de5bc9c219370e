//! How long to wait for a store, how soon to try again, and how often to complain.

#![allow(clippy::disallowed_methods, reason = "the store's clock is never paused")]

use std::pin::pin;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::sleep;

use crate::errors::BoxError;

#[derive(Debug, thiserror::Error)]
#[error("no answer within {0:?}")]
pub struct TimedOut(Duration);

/// Gives `work` this much of the time in which our own process runs.
///
/// The wait is made in parts. A pause of the process, however long, uses up only one of them.
pub async fn within<T, E: Into<BoxError>>(
    timeout: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, BoxError> {
    const PARTS: u32 = 4;

    let mut work = pin!(work);
    for _ in 0..PARTS {
        if let Ok(result) = tokio::time::timeout(timeout / PARTS, &mut work).await {
            return result.map_err(Into::into);
        }
    }
    Err(TimedOut(timeout).into())
}

/// Waits that double from 50 ms to 1 s, with jitter, so that a fleet does not come back as one.
#[derive(Default)]
pub struct Backoff {
    waits: u32,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(50);
    const LONGEST: Duration = Duration::from_secs(1);

    pub async fn wait(&mut self) {
        let full = (Self::FIRST * (1 << self.waits.min(8))).min(Self::LONGEST);
        self.waits = self.waits.saturating_add(1);
        let share = (super::record::unique() % 500 + 501) as u32;
        sleep(full * share / 1_000).await;
    }

    /// Waits after a connection that was made at `since` has ended. One that lasted starts afresh.
    pub async fn wait_after(&mut self, since: Instant) {
        if since.elapsed() > 5 * Self::LONGEST {
            self.waits = 0;
        }
        self.wait().await;
    }
}

/// Lets one kind of line into the log once in ten seconds.
#[derive(Default)]
pub struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    pub fn allows(&self) -> bool {
        let mut last = self.0.lock();
        let is_due = last.is_none_or(|last| last.elapsed() >= Duration::from_secs(10));
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, advance};

    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[tokio::test(start_paused = true)]
    async fn a_pause_of_the_process_uses_up_only_a_part_of_the_timeout() {
        let (answer, answered) = tokio::sync::oneshot::channel();
        let waiting = tokio::spawn(within(40 * MS, answered));
        tokio::task::yield_now().await;
        advance(60_000 * MS).await;
        sleep(20 * MS).await;
        answer.send(()).unwrap();
        waiting.await.unwrap().unwrap();

        let (started, never) = (Instant::now(), std::future::pending::<Result<(), BoxError>>());
        assert!(within(40 * MS, never).await.unwrap_err().is::<TimedOut>());
        assert_eq!(started.elapsed(), 40 * MS);
    }

    #[tokio::test(start_paused = true)]
    async fn waits_double_up_to_a_second() {
        let mut backoff = Backoff::default();
        for full in [50, 100, 200, 400, 800, 1_000, 1_000] {
            let started = Instant::now();
            backoff.wait().await;
            assert!((full / 2 * MS..=full * MS).contains(&started.elapsed()), "{full}");
        }
    }
}
