//! What retries add to the worst case, and what `check` finds in their options.

use std::time::Duration;

use super::{Retry, RetryOptions};
use crate::layers::inspect::{Finding, FindingKind, Inspect, Scenario, UNBOUNDED};
use crate::layers::table::PolicyOptions;
use crate::options::DurationText;

/// Waits never shrink, so past this many retries a bound on the rest is used.
const ADDED_UP: u32 = 1_000;

/// The least, the mean and the greatest `draw` for [`RetryOptions::backoff`].
const SHORTEST: f64 = 0.0;
const AVERAGE: f64 = 0.5;
const LONGEST: f64 = 1.0;

impl Inspect for Retry {
    fn findings(retry: &RetryOptions, policy: &PolicyOptions, found: &mut Vec<Finding>) {
        let all = retry.max_retries;
        if let Some(total) = &policy.timeout
            && policy.endpoints.is_none()
            && let fit = retries_that_fit(retry, total.timeout, AVERAGE)
            && fit < all
        {
            let timeout = DurationText::print(total.timeout);
            found.push(FindingKind::RetriesDoNotFit.with(format!(
                "only {fit} of {all} retries fit the timeout of {timeout}, even if every attempt \
                 fails at once"
            )));
        }
        if retry.base_delay > retry.max_delay && all > 0 {
            let [base, most] = [retry.base_delay, retry.max_delay].map(DurationText::print);
            found.push(FindingKind::DelayCutShort.with(format!(
                "`base_delay` is {base}, but no wait is longer than `max_delay`, {most}; raise that"
            )));
        }
    }

    fn most_attempts(retry: &RetryOptions, options: &PolicyOptions) -> u64 {
        // A retry at another endpoint does not wait, so all may fit.
        let timeout = if options.endpoints.is_some() { UNBOUNDED } else { options.total_timeout() };
        let fit = |retry| u64::from(retries_that_fit(&retry, timeout, SHORTEST));
        schedules(retry, options).map(fit).sum::<u64>() + 1
    }

    fn worst_case(retry: &RetryOptions, inner: Duration, case: Scenario<'_>) -> Duration {
        // `inner` has the first attempt, and the waits that are counted for the call as a whole.
        let attempt = case.policy.attempt_timeout.unwrap_or(UNBOUNDED);
        let retries = schedules(retry, case.policy).map(|retry| {
            let again = |n| retry.backoff(n, LONGEST).max(case.retry_after).saturating_add(attempt);
            let rest =
                again(retry.max_retries).saturating_mul(retry.max_retries.saturating_sub(ADDED_UP));
            (0..retry.max_retries.min(ADDED_UP)).map(again).fold(rest, Duration::saturating_add)
        });
        retries.fold(inner, Duration::saturating_add)
    }
}

/// The policy's retries, and those that conflicts have besides.
fn schedules(retry: &RetryOptions, options: &PolicyOptions) -> impl Iterator<Item = RetryOptions> {
    [retry.clone()].into_iter().chain(retry.for_conflicts(&options.sql))
}

/// How many retries start within the timeout, if each attempt fails at once.
fn retries_that_fit(retry: &RetryOptions, timeout: Duration, draw: f64) -> u32 {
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
