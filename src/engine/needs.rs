//! What strategies ask of the engine. A policy pays only for what one of its strategies asks for.

use std::time::Duration;

use crate::engine::rules::Budget;
use crate::options::Per;
use crate::telemetry::Metric;

#[derive(Clone, Default)]
pub struct Needs {
    /// Keep the request, since it may be sent again.
    pub replay: bool,
    /// Find out whether a failure was the caller's doing, which takes following its upload.
    pub blame: bool,
    /// Measure how long each attempt takes.
    pub attempt_times: bool,
    /// Run attempts in the background, so that they can outlive their call.
    pub background: bool,

    /// The longest that one attempt may take.
    pub attempt_limit: Option<Duration>,
    /// The longest wait that a server may ask for. A longer one ends the call.
    pub max_delay: Option<Duration>,
    /// Give the caller the last attempt's own result in place of a give-up.
    pub prefers_last_outcome: bool,
    /// Calls are held back while the dependency is silent, so a breaker need not hurry to open.
    pub waits_out_stalls: bool,
    /// What pays for every further attempt, whichever strategy makes it.
    pub budget: Option<Budget>,
    /// Attempts go to several endpoints, each of which has a quota of its own.
    pub has_endpoints: bool,
    /// What the endpoints and the cache must know of the rate limiter.
    pub limiter: Option<LimiterTerms>,
    /// Whose slots a call takes, if there is a bulkhead.
    pub bulkhead_per: Option<Per>,
    /// Have these counters begin at 0.
    pub counters: Vec<&'static Metric>,
}

#[derive(Clone)]
pub struct LimiterTerms {
    pub per: Per,
    /// Whether attempts keep to the quotas that the server reports.
    pub follows_server: bool,
    /// Whether it admits a call as a whole, outside the timeout, and not each attempt.
    pub counts_calls: bool,
    pub max_wait: Duration,
    /// The longest that a server can hold a key.
    pub longest_hold: Duration,
    /// The limiter's `max_requests` and `window`, which a rejection names.
    pub limit: (u32, Duration),
}

impl Needs {
    pub const DEFAULT_MAX_DELAY: Duration = Duration::from_secs(30);

    /// What two strategies need together.
    pub fn and(self, other: Self) -> Self {
        Self {
            replay: self.replay || other.replay,
            blame: self.blame || other.blame,
            attempt_times: self.attempt_times || other.attempt_times,
            background: self.background || other.background,

            attempt_limit: self.attempt_limit.or(other.attempt_limit),
            max_delay: self.max_delay.or(other.max_delay),
            prefers_last_outcome: self.prefers_last_outcome || other.prefers_last_outcome,
            waits_out_stalls: self.waits_out_stalls || other.waits_out_stalls,
            budget: self.budget.or(other.budget),
            has_endpoints: self.has_endpoints || other.has_endpoints,
            limiter: self.limiter.or(other.limiter),
            bulkhead_per: self.bulkhead_per.or(other.bulkhead_per),
            counters: [self.counters, other.counters].concat(),
        }
    }

    /// Asks only that these counters begin at 0.
    pub fn counting(counters: impl IntoIterator<Item = &'static Metric>) -> Self {
        Self { counters: counters.into_iter().collect(), ..Self::default() }
    }

    pub fn max_delay(&self) -> Duration {
        self.max_delay.unwrap_or(Self::DEFAULT_MAX_DELAY)
    }
}
