//! The most that one call can take, in time and in attempts.

use std::time::Duration;

use crate::layers::endpoints::BACKGROUND_TIMEOUT;
use crate::layers::table::PolicyOptions;
use crate::layers::{CacheOptions, Counts, RetryOptions};
use crate::store::CLAIM_ROUND_TRIPS;

/// It stands for "no limit", and sums saturate at it.
pub const UNBOUNDED: Duration = Duration::MAX;

/// Waits never shrink, so past this many retries a bound on the rest is used.
const ADDED_UP: u32 = 1_000;

/// Draws for [`RetryOptions::backoff`].
pub const SHORTEST: f64 = 0.0;
pub const AVERAGE: f64 = 0.5;
const LONGEST: f64 = 1.0;

pub fn total_timeout(options: &PolicyOptions) -> Duration {
    options.timeout.as_ref().map_or(UNBOUNDED, |total| total.timeout)
}

/// How many retries start within the timeout, if each attempt fails at once.
pub fn retries_that_fit(retry: &RetryOptions, timeout: Duration, draw: f64) -> u32 {
    let mut left = timeout;
    for n in 0..retry.max_retries {
        let wait = retry.backoff(n, draw);
        if wait >= left {
            return n;
        }
        if n == ADDED_UP {
            let more = (left.as_nanos() - 1).checked_div(wait.as_nanos()).unwrap_or(u128::MAX);
            return n + more.min((retry.max_retries - n).into()) as u32;
        }
        left -= wait;
    }
    retry.max_retries
}

pub fn most_calls(options: &PolicyOptions) -> u64 {
    // A retry at another endpoint does not wait, so all may fit.
    let timeout = if options.endpoints.is_some() { UNBOUNDED } else { total_timeout(options) };
    let fit = |retry| u64::from(retries_that_fit(&retry, timeout, SHORTEST));
    let lanes = options.hedging.as_ref().map_or(1, |hedging| hedging.max_attempts);
    u64::from(lanes) * (schedules(options).map(fit).sum::<u64>() + 1)
}

/// The policy's retries, and those that conflicts have besides.
fn schedules(options: &PolicyOptions) -> impl Iterator<Item = RetryOptions> {
    let for_conflicts = options.retry.as_ref().and_then(|retry| retry.for_conflicts(&options.sql));
    options.retry.clone().into_iter().chain(for_conflicts)
}

/// One attempt with its wait in the queue and all its retries. `asked` is the longest
/// `Retry-After` that is obeyed.
pub fn lane(options: &PolicyOptions, asked: Duration) -> Duration {
    let queued = options.bulkhead.as_ref().map_or(Duration::ZERO, |bulkhead| match bulkhead {
        // It may hold a call back for a share of whichever deadline applies.
        _ if bulkhead.adaptive => UNBOUNDED,
        _ if bulkhead.max_queued_actions > 0 => bulkhead.queue_timeout.unwrap_or(UNBOUNDED),
        _ => Duration::ZERO,
    });
    let resolves = options.endpoints.as_ref().is_some_and(|it| it.resolve_every.is_some());
    let queued = queued.saturating_add(BACKGROUND_TIMEOUT * u32::from(resolves));
    let attempt = options.attempt_timeout.unwrap_or(UNBOUNDED);
    let retries = schedules(options).map(|retry| {
        let again = |n| retry.backoff(n, LONGEST).max(asked).saturating_add(attempt);
        let rest =
            again(retry.max_retries).saturating_mul(retry.max_retries.saturating_sub(ADDED_UP));
        (0..retry.max_retries.min(ADDED_UP)).map(again).fold(rest, Duration::saturating_add)
    });
    retries.fold(queued.saturating_add(attempt), Duration::saturating_add)
}

/// The longest wait for one permit, if the rate limiter counts these.
fn admission(options: &PolicyOptions, counts: Counts, store: Duration) -> Duration {
    let limiter = options.rate_limiter.as_ref().filter(|limiter| limiter.counts == counts);
    limiter.map_or(Duration::ZERO, |limiter| limiter.max_wait + store * u32::from(limiter.shared))
}

/// From the call's arrival to its answer, without a fallback. `store` is the store's timeout.
pub fn worst_case(options: &PolicyOptions, asked: Duration, store: Duration) -> Option<Duration> {
    let claims = options.circuit_breaker.as_ref().is_some_and(|breaker| breaker.shared);
    let attempts = most_calls(options).try_into().unwrap_or(u32::MAX);
    let permits = admission(options, Counts::Attempts, store).saturating_mul(attempts);
    let lane = lane(options, asked).saturating_add(permits).saturating_add(if claims {
        store * CLAIM_ROUND_TRIPS
    } else {
        Duration::ZERO
    });
    let last_start = options.hedging.as_ref().map_or(Duration::ZERO, |hedging| {
        // A fault starts the next hedge, unless it asks for a wait. A learned delay may be any.
        let delay =
            if hedging.quantile.is_some() || !asked.is_zero() { UNBOUNDED } else { hedging.delay };
        delay.min(lane.saturating_add(asked)).saturating_mul(hedging.max_attempts - 1)
    });
    let admission = admission(options, Counts::Calls, store);
    let all = last_start.saturating_add(lane).min(total_timeout(options)).saturating_add(admission);
    let all =
        options.cache.as_ref().map_or(all, |_| all.saturating_add(wait_for_another(options, all)));
    (all != UNBOUNDED).then_some(all)
}

/// A call may wait for another's fetch and its body, only to find that it must make its own.
fn wait_for_another(options: &PolicyOptions, fetch: Duration) -> Duration {
    fetch.saturating_add(CacheOptions::BODY_PATIENCE.min(total_timeout(options)))
}
