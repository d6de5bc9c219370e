//! Settings that load, but that are unlikely to be meant.

use std::time::Duration;

use serde::Serialize;

use super::bounds::{self, AVERAGE, UNBOUNDED};
use crate::layers::table::PolicyOptions;
use crate::layers::{CircuitBreakerOptions, RateLimiterOptions, WindowOptions};
use crate::options::{DurationText, Per, canonical};

/// A warning about one policy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What kind it is.
    pub kind: FindingKind,
    /// What is wrong, with the values.
    pub message: String,
}

/// The kinds of [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FindingKind {
    /// The waits alone take longer than the timeout.
    RetriesDoNotFit,
    /// No hedge ever starts beside a slow attempt.
    HedgeNeverFires,
    /// The total timeout always comes before the attempt's.
    AttemptTimeoutTooLong,
    /// A timeout always comes before a call counts as slow.
    SlowCallNeverSeen,
    /// Chaos is on.
    ChaosOn,
    /// The cache is told to ignore a header that tells callers apart.
    CacheIgnoresCredentials,
    /// `base_delay` is longer than `max_delay`, which cuts every wait short.
    DelayCutShort,
    /// A key that tunes `failure_ratio` is set without one.
    NoRatio,
    /// A route names a policy that is not defined.
    UndefinedPolicy,
    /// A limit under `rate_limiter.also` has no `window`, and so is for a minute.
    DefaultWindow,
    /// A limiter has `also` and no `max_requests`, so the default limit applies too.
    DefaultLimit,
}

pub fn all(options: &PolicyOptions) -> Vec<Finding> {
    let found = [
        (FindingKind::RetriesDoNotFit, retries(options)),
        (FindingKind::HedgeNeverFires, hedge(options)),
        (FindingKind::AttemptTimeoutTooLong, attempt_timeout(options)),
        (FindingKind::SlowCallNeverSeen, slow_calls(options)),
        (FindingKind::ChaosOn, chaos(options)),
        (FindingKind::CacheIgnoresCredentials, ignored_credentials(options)),
        (FindingKind::DelayCutShort, delays(options)),
        (FindingKind::NoRatio, ratio(options)),
        (FindingKind::DefaultWindow, default_window(options)),
        (FindingKind::DefaultLimit, default_limit(options)),
    ];
    found
        .into_iter()
        .filter_map(|(kind, message)| Some(Finding { kind, message: message? }))
        .collect()
}

/// Logs those that no other line tells of.
pub fn log(policy: &str, options: &PolicyOptions) {
    for finding in all(options).iter().filter(|it| it.kind != FindingKind::ChaosOn) {
        tracing::warn!(policy, "{}", finding.message);
    }
}

fn text(duration: Duration) -> String {
    DurationText::print(duration)
}

fn retries(options: &PolicyOptions) -> Option<String> {
    let (retry, timeout) = (options.retry.as_ref()?, options.timeout.as_ref()?.timeout);
    let (fit, all) = (bounds::retries_that_fit(retry, timeout, AVERAGE), retry.max_retries);
    (fit < all && options.endpoints.is_none()).then(|| format!("only {fit} of {all} retries fit the timeout of {}, even if every attempt fails at once", text(timeout)))
}

fn delays(options: &PolicyOptions) -> Option<String> {
    let retry =
        options.retry.as_ref().filter(|it| it.base_delay > it.max_delay && it.max_retries > 0)?;
    let (base, most) = (text(retry.base_delay), text(retry.max_delay));
    Some(format!(
        "`base_delay` is {base}, but no wait is longer than `max_delay`, {most}; raise that"
    ))
}

fn ratio(options: &PolicyOptions) -> Option<String> {
    let breaker = options.circuit_breaker.as_ref().filter(|it| it.failure_ratio.is_none())?;
    let usual = CircuitBreakerOptions::default();
    let keys = [
        ("minimum_throughput", breaker.minimum_throughput != usual.minimum_throughput),
        ("sampling_duration", breaker.sampling_duration != usual.sampling_duration),
        ("streak_duration", breaker.streak_duration.is_some()),
    ];
    let (key, _) = keys.into_iter().find(|(_, is_set)| *is_set)?;
    Some(format!("`{key}` does nothing without `failure_ratio`"))
}

fn hedge(options: &PolicyOptions) -> Option<String> {
    let hedging = options.hedging.as_ref()?;
    let longest = bounds::total_timeout(options).min(bounds::lane(options, Duration::ZERO));
    let why = if hedging.max_attempts == 1 {
        "`max_attempts` counts the first attempt, and is 1".into()
    } else if options.bulkhead.as_ref().is_some_and(|bulkhead| bulkhead.max_concurrency == 1) {
        "the bulkhead has one slot".into()
    } else if hedging.quantile.is_none() && hedging.delay >= longest {
        format!(
            "its delay is {}, and an attempt times out after {}",
            text(hedging.delay),
            text(longest)
        )
    } else {
        return None;
    };
    Some(format!("a hedge never fires beside a slow attempt: {why}"))
}

fn attempt_timeout(options: &PolicyOptions) -> Option<String> {
    let (attempt, total) = (options.attempt_timeout?, options.timeout.as_ref()?.timeout);
    (attempt >= total).then(|| {
        format!(
            "the attempt timeout of {} never fires within the timeout of {}",
            text(attempt),
            text(total)
        )
    })
}

fn slow_calls(options: &PolicyOptions) -> Option<String> {
    let slow = options.circuit_breaker.as_ref()?.slow_call_duration?;
    let longest = bounds::total_timeout(options).min(options.attempt_timeout.unwrap_or(UNBOUNDED));
    (slow >= longest).then(|| {
        format!("a call is slow after {}, but times out after {}", text(slow), text(longest))
    })
}

fn chaos(options: &PolicyOptions) -> Option<String> {
    let chaos = options.chaos.as_ref()?;
    Some(format!(
        "chaos is on, with a fault rate of {} and a latency rate of {}",
        chaos.fault_rate, chaos.latency_rate
    ))
}

/// A budget of tokens is usually for a minute, so a cost is left alone unless its name says otherwise.
fn default_window(options: &PolicyOptions) -> Option<String> {
    const PERIODS: [&str; 7] = ["sec", "hour", "day", "daily", "week", "month", "year"];
    let usual = WindowOptions::default().window;
    let (name, _) = options.rate_limiter.as_ref()?.also.iter().find(|(name, limit)| {
        let names_a_period = PERIODS.iter().any(|period| canonical(name).contains(period));
        let is_default = !limit.window_stated.0 && limit.window == usual;
        is_default && (limit.max_requests.is_some() || names_a_period)
    })?;
    Some(format!("`also.{name}` has no `window`, so its limit is for {}; set one", text(usual)))
}

fn default_limit(options: &PolicyOptions) -> Option<String> {
    let (limiter, usual) = (options.rate_limiter.as_ref()?, RateLimiterOptions::default());
    let is_default = !limiter.limit_stated.0 && limiter.max_requests == usual.max_requests;
    (is_default && !limiter.also.is_empty()).then(|| {
        format!(
            "beside `also`, the default limit of {} calls in {} applies too; set `max_requests`",
            limiter.max_requests,
            text(limiter.window)
        )
    })
}

fn ignored_credentials(options: &PolicyOptions) -> Option<String> {
    let cache =
        options.cache.as_ref().filter(|it| !it.per.as_ref().is_some_and(Per::names_caller))?;
    let is_credential = |name: &&String| {
        ["authorization", "cookie", "x-api-key"].contains(&name.trim().to_lowercase().as_str())
    };
    let name = cache.ignore_headers.iter().find(is_credential)?;
    Some(format!("the cache ignores {name:?}, so one caller may get what was made for another"))
}
