//! What a policy's calls came to in some span of time, and whether that is trouble.

use std::ops::AddAssign;

use serde::Serialize;

use super::Ending;

/// Trouble begins where one in so many calls or attempts goes wrong.
const ONE_IN: u64 = 20;

/// Callers leave for reasons of their own, so fewer than this say nothing.
const FEWEST_ABANDONED: u64 = 3;

/// Declares a struct of counters that can be added up.
macro_rules! counters {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl AddAssign for $name {
            fn add_assign(&mut self, more: Self) {
                $(self.$field += more.$field;)*
            }
        }
    };
}

counters! {
    /// What a policy's calls came to. A call is counted as it ends, and all else as it happens.
    Tally {
        /// The calls that ended, which is the sum of the next four.
        calls: u64,
        /// Those that succeeded, at whichever attempt or from the cache.
        successes: u64,
        /// Those that ended in the dependency's own error or failed response.
        failures: u64,
        /// Those that the policy gave up on or refused, whether or not a fallback then ran.
        give_ups: u64,
        /// Those that were dropped unfinished: the caller left, or an enclosing timeout fired.
        abandoned: u64,
        /// Those of `successes` that got a stale answer from the cache.
        stale: u64,
        /// Those of `stale` that got it because the dependency had failed or was too slow.
        stale_on_error: u64,
        /// The calls that a quota refused before any attempt.
        over_quota: u64,
        /// Those of `over_quota` whose quota was their caller's own. They play no part in health.
        over_own_quota: u64,
        /// The calls that an operator's isolation refused. They play no part in health.
        isolated: u64,
        /// The attempts that met a fault, or had not answered when a timeout fired.
        failed_attempts: u64,
        /// The retries.
        retries: u64,
        /// The hedges.
        hedges: u64,
        /// The calls and attempts that this policy's own timeouts ended.
        timeouts: u64,
        /// The fallbacks that ran.
        fallbacks: u64,
        /// The calls, retries and hedges that were turned away.
        refused: Refusals,
    }
}

counters! {
    /// How many calls each strategy has turned away.
    Refusals {
        /// While the process was short of CPU.
        load_shedding: u64,
        /// Past the quota.
        rate_limiter: u64,
        /// For want of a slot.
        bulkhead: u64,
        /// At a circuit that was open or isolated.
        circuit_breaker: u64,
        /// Because every endpoint was isolated, or had asked for too long a wait.
        endpoints: u64,
    }
}

impl Tally {
    pub(super) fn add_call(&mut self, ending: Ending) {
        self.calls += 1;
        *match ending {
            Ending::Success => &mut self.successes,
            Ending::Failure => &mut self.failures,
            Ending::Cancelled => &mut self.abandoned,
            _ => &mut self.give_ups,
        } += 1;
    }

    /// `failures` play no part: one that is a fault is a failed attempt too, and any other, such as
    /// a row that was not found, comes from a healthy dependency.
    pub(crate) fn is_troubled(&self) -> bool {
        let is_many = |part: u64, whole: u64| part > 0 && part * ONE_IN >= whole;
        // One caller's flood must neither look like trouble nor hide the trouble of the others.
        let deliberate = self.over_own_quota + self.isolated;
        let calls = self.calls.saturating_sub(deliberate);
        is_many(self.give_ups.saturating_sub(deliberate) + self.stale_on_error, calls)
            || is_many(self.failed_attempts, calls + self.retries + self.hedges)
            || (self.abandoned >= FEWEST_ABANDONED && self.abandoned * 2 > calls)
    }

    /// The calls that no quota or isolation refused. Only they say anything of the dependency.
    pub(crate) fn admitted(&self) -> u64 {
        self.calls.saturating_sub(self.over_quota + self.isolated)
    }

    /// Whether most calls got a stale answer in place of a fault.
    pub(crate) fn is_mostly_stale(&self) -> bool {
        self.stale_on_error * 2 > self.admitted()
    }

    /// Whether most calls got no good answer.
    pub(crate) fn is_mostly_lost(&self) -> bool {
        let give_ups = self.give_ups.saturating_sub(self.over_quota + self.isolated);
        (give_ups + self.abandoned + self.failures.min(self.failed_attempts)) * 2 > self.admitted()
    }
}
