//! The one table of the strategies, outermost first. See [`strategies`] for what follows from it.
//!
//! # Adding a strategy
//!
//! 1. **Make its folder**, `src/layers/<name>/`, and declare and export it in `layers/mod.rs`. Read
//!    `retry/` first. Keep shared state in a type that is told the time and holds no lock, as the
//!    breaker's `Machine` is.
//!    - `options.rs` has the keys and their `Check`.
//!    - `mod.rs` has the `Strategy` and what it `Needs` of the engine. It also has the layer, the
//!      service and the builder method.
//!    - `step.rs` has the `Step` and its metrics.
//!    - `inspect.rs` has the `Inspect`: its findings, its share of the worst case, and its status.
//! 2. **Add its row** below. The config key, the schema, the state across reloads, the order of the
//!    steps and the lists in `check` and on the status page all follow from the row.
//! 3. **Document it.** Its keys go in `docs/strategies.md`, and a line in the changelog. Add it to the
//!    order of the strategies wherever the manual, the README and the front page give that. Its
//!    metrics go in `docs/telemetry.md` and the dashboard, which a test compares with what is
//!    emitted. Print the schema anew.
//! 4. **Add it to the tests** that take every strategy: `tests/behaviour/contract.rs` and the
//!    simulations.
//!
//! Some strategies need more:
//!
//! - A new kind of give-up is public API. It needs a `Refusal` and a `PolicyError` in `errors`, and
//!   an `outcome` label in `telemetry`.
//! - A new kind of finding is a `FindingKind`, and a status is a field of `PolicyStatus`. Both are in
//!   `layers/inspect`.
//! - The status page sums up a strategy's options only if `page/strategies.js` has a summary for it.
//!
//! | A step that needs to | uses |
//! |---|---|
//! | set something for the attempts inside it, apart for each hedge | `StepContext::lane`, and its own fields, of which each hedge has a copy |
//! | remember something for the whole call, across retries and hedges | `Strategy::CallState` and `own` |
//! | know that an attempt has begun inside it | `poll_watching` |
//! | turn the call away | `refuse` |
//! | look at the request or a response | `facts`, `protocol` and `request` |
//! | follow the response's body, frame by frame | `guard_body` and `GuardsBody` |
//! | run the user's code | a `builder.rs` of its own, `Code::set` and `Code::get`, and the method's name in `Strategy::uses` |
//! | keep state for each operation or caller | `Keyed` |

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
