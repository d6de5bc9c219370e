//! The one table of the strategies, outermost first. See [`strategies`] for what follows from it.

use std::time::Duration;

use super::circuit_breaker::{AttemptBreakerStep, Breaker};
use super::endpoints::QuotaGate;
use super::rate_limiter::AttemptLimiterStep;
use super::strategies::strategies;
use super::*;
use crate::engine::AttemptAccounting;
use crate::options::DurationText;

/// The breaker goes first, so that an open circuit spends no permit.
type AttemptAdmission<Inner> = AttemptBreakerStep<AttemptLimiterStep<Inner>>;

strategies! {
    /// Answers from earlier results, and makes one call for many callers.
    cache: CacheOptions => cache::Cache;
    /// Turns calls away while the process is short of CPU.
    load_shedding: LoadSheddingOptions => load_shedding::LoadShedding;
    /// Admits at most so many calls in any span of time.
    rate_limiter: RateLimiterOptions => rate_limiter::RateLimiter, then QuotaGate;
    /// Limits the time of a whole call.
    timeout: TimeoutOptions => timeout::Timeout;
    /// Starts another attempt when the first is slow.
    hedging: HedgingOptions => hedging::Hedging;
    /// Limits how many calls run at once.
    bulkhead: BulkheadOptions => bulkhead::Bulkhead;
    /// Stops calling a dependency that keeps failing.
    circuit_breaker: CircuitBreakerOptions => Breaker;
    /// Tries again after a fault.
    retry: RetryOptions => retry::Retry, then AttemptAdmission;
    /// Sends each attempt to one of several endpoints.
    endpoints: EndpointsOptions => endpoints::Endpoints;
    /// Limits the time of one attempt.
    #[serde(with = "DurationText")]
    attempt_timeout: Duration => timeout::AttemptTimeout, then AttemptAccounting;
    /// Injects faults and latency.
    chaos: ChaosOptions => chaos::Chaos;
}

impl Strategies {
    /// Gives it something to carry out an isolation, if it has no breaker.
    pub fn make_isolable(&mut self, rules: &crate::engine::rules::Rules) {
        self.circuit_breaker.get_or_insert_with(|| Breaker::off(None, rules));
    }
}
