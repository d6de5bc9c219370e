//! The changes that a rehearsal tries on a strategy that does harm. It runs each before it advises it.

use std::time::Duration;

use serde_json::Value;

use super::{Change, Conditions};
use crate::layers::table::PolicyOptions;
use crate::layers::{BulkheadOptions, CircuitBreakerOptions, RateLimiterOptions};
use crate::options::DurationText;

/// One or two keys, with their new values.
pub type Candidate = Vec<Change>;

/// Returns changes for a strategy, the smallest first. The last one turns it off.
pub fn of(strategy: &str, options: &PolicyOptions, conditions: &Conditions) -> Vec<Candidate> {
    let mut all = match (strategy, options) {
        ("circuit_breaker", PolicyOptions { circuit_breaker: Some(it), .. }) => breaker(it),
        ("bulkhead", PolicyOptions { bulkhead: Some(it), .. }) => bulkhead(it, conditions),
        ("rate_limiter", PolicyOptions { rate_limiter: Some(it), .. }) => limiter(it, conditions),
        ("attempt_timeout", _) => attempt_timeout(options, conditions),
        ("retry", _) => vec![
            vec![set("retry.budget.ratio", 0.2)],
            vec![set("retry.budget.ratio", 0.1), set("retry.budget.minimum", 10)],
            vec![set("retry.budget.ratio", 0.02), set("retry.budget.minimum", 1)],
            vec![set("retry.max_retries", 1)],
        ],
        ("hedging", PolicyOptions { hedging: Some(it), .. }) => {
            let delays = longer(it.delay).map(|delay| vec![time("hedging.delay", delay)]);
            [vec![set("hedging.max_attempts", 2)], vec![set("hedging.quantile", 0.98)]]
                .into_iter()
                .chain(delays)
                .collect()
        }
        ("endpoints", PolicyOptions { endpoints: Some(it), .. }) => {
            let breaks = breaks(
                "endpoints.ejection",
                it.ejection.break_duration,
                Some(it.ejection.max_break_duration),
            );
            let others =
                [set("endpoints.ejection.enabled", true), set("endpoints.balance", "latency")];
            breaks.chain(others.map(|key| vec![key])).collect()
        }
        _ => Vec::new(),
    };
    all.push(off(strategy));
    all
}

/// Calls cannot do without their endpoints or their timeout, so those only lose what can do harm.
pub fn off(strategy: &str) -> Candidate {
    vec![match strategy {
        "endpoints" => set("endpoints.ejection.enabled", false),
        "timeout" => set("timeout.timeout_type", "optimistic"),
        _ => set(&format!("{strategy}.enabled"), false),
    }]
}

fn attempt_timeout(options: &PolicyOptions, conditions: &Conditions) -> Vec<Candidate> {
    let total = options.timeout.as_ref().map_or(Duration::ZERO, |it| it.timeout);
    let limits = options.attempt_timeout.into_iter().flat_map(longer).take_while(|it| *it < total);
    let candidates = limits.map(|limit| {
        // A bulkhead can keep the dependency's queue so short that no attempt times out in it.
        let queue = conditions.capacity * limit.as_secs_f64() / 2.0;
        let slots = round_numbers(queue / 2.0).next().filter(|_| options.bulkhead.is_none());
        let alone = vec![time("attempt_timeout", limit)];
        let beside = slots
            .map(|slots| [alone.clone(), vec![set("bulkhead.max_concurrency", slots)]].concat());
        [Some(alone), beside]
    });
    candidates.flatten().flatten().collect()
}

fn breaker(options: &CircuitBreakerOptions) -> Vec<Candidate> {
    let shorter = || breaks("circuit_breaker", options.break_duration, options.max_break_duration);
    // Each of these makes the circuit slower to open.
    let mut warier = Vec::new();
    if let Some(slow) = options.slow_call_duration {
        warier.push(time("circuit_breaker.slow_call_duration", slow.saturating_mul(10)));
    }
    if options.by_cause {
        let threshold = options.failure_threshold.saturating_mul(10);
        warier.push(set("circuit_breaker.failure_threshold", threshold));
    } else if options.failure_ratio.is_none_or(|ratio| ratio < 0.9) {
        warier.push(set("circuit_breaker.failure_ratio", 0.9));
    }
    let both =
        warier.iter().flat_map(|key| shorter().map(|keys| [vec![key.clone()], keys].concat()));
    let alone = warier.iter().map(|key| vec![key.clone()]);
    shorter().chain(alone).chain(both.filter(|keys| keys.len() <= 2)).collect()
}

/// Returns ever shorter bounds on a break.
fn breaks(
    table: &str,
    first: Duration,
    longest: Option<Duration>,
) -> impl Iterator<Item = Candidate> {
    let bounds = [5_000, 1_000, 200].map(Duration::from_millis).into_iter();
    bounds.filter(move |bound| *bound < longest.unwrap_or(first)).map(move |bound| {
        let keys = [("break_duration", first), ("max_break_duration", longest.unwrap_or_default())];
        let too_long = keys.into_iter().filter(|(_, length)| *length > bound);
        too_long.map(|(key, _)| time(&format!("{table}.{key}"), bound)).collect()
    })
}

fn bulkhead(options: &BulkheadOptions, conditions: &Conditions) -> Vec<Candidate> {
    // No more calls are in flight than come in an overload.
    let most = 4.0 * 60.0 * conditions.capacity;
    let limits =
        round_numbers(options.max_concurrency.into()).take_while(|it| f64::from(*it) <= most);
    let waits = options.queue_timeout.into_iter().flat_map(longer);
    let waits = waits.map(|wait| vec![time("bulkhead.queue_timeout", wait)]);
    waits.chain(limits.map(|limit| vec![set("bulkhead.max_concurrency", limit)])).collect()
}

fn limiter(options: &RateLimiterOptions, conditions: &Conditions) -> Vec<Candidate> {
    let mut limits = vec![("max_requests".to_owned(), options.max_requests, options.window)];
    limits.extend(options.burst.map(|burst| ("burst".into(), burst, Duration::from_secs(1))));
    for (name, it) in &options.also {
        limits.extend(
            it.max_requests.map(|limit| (format!("also.{name}.max_requests"), limit, it.window)),
        );
        limits.extend(it.max_cost.map(|limit| (format!("also.{name}.max_cost"), limit, it.window)));
    }
    let with_room_for = |times: f64| {
        let raised = limits.iter().filter_map(|(key, limit, window)| {
            let needed = times * conditions.rate * window.as_secs_f64();
            let enough = round_numbers(needed).next().filter(|_| needed > f64::from(*limit))?;
            Some(set(&format!("rate_limiter.{key}"), enough))
        });
        raised.take(2).collect::<Candidate>()
    };
    let raised = [1.1, 2.0, 5.0, 20.0].map(with_room_for).into_iter();
    raised.chain([vec![set("rate_limiter.counts", "calls")]]).collect()
}

/// Returns the numbers of 1, 2, 5, 10, 20 and so on that are above `floor`.
fn round_numbers(floor: f64) -> impl Iterator<Item = u32> {
    let all = (0..9).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_u32.pow(power)));
    all.filter(move |number| f64::from(*number) > floor)
}

/// Returns round times above this one, up to a few minutes.
fn longer(than: Duration) -> impl Iterator<Item = Duration> {
    let all = [100, 1_000, 5_000, 10_000, 30_000, 120_000].map(Duration::from_millis);
    all.into_iter().filter(move |time| *time > than)
}

fn set(key: &str, value: impl Into<Value>) -> Change {
    Change { key: key.into(), value: value.into() }
}

fn time(key: &str, value: Duration) -> Change {
    set(key, DurationText::print(value))
}
