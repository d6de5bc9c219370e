//! What strategies ask of the engine. A policy pays only for what one of its strategies asks for.

use std::time::Duration;

use crate::engine::rules::Budget;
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

    /// The settings for every further attempt, whichever strategy makes it.
    pub resending: Option<Resending>,
    /// Have these counters begin at 0.
    pub counters: Vec<&'static Metric>,
}

#[derive(Clone)]
pub struct Resending {
    /// The longest wait that a server may ask for. A longer one ends the call.
    pub max_delay: Duration,
    /// Whether the caller gets the last attempt's own result in place of a give-up.
    pub prefers_last_outcome: bool,
    pub budget: Option<Budget>,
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

            resending: self.resending.or(other.resending),
            counters: [self.counters, other.counters].concat(),
        }
    }

    /// Asks only that these counters begin at 0.
    pub fn counting(counters: impl IntoIterator<Item = &'static Metric>) -> Self {
        Self { counters: counters.into_iter().collect(), ..Self::default() }
    }

    #[inline]
    pub fn budget(&self) -> Option<&Budget> {
        self.resending.as_ref()?.budget.as_ref()
    }

    pub fn max_delay(&self) -> Duration {
        self.resending.as_ref().map_or(Self::DEFAULT_MAX_DELAY, |terms| terms.max_delay)
    }

    pub fn prefers_last_outcome(&self) -> bool {
        self.resending.as_ref().is_some_and(|terms| terms.prefers_last_outcome)
    }
}
