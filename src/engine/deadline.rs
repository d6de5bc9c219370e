//! When a call must end, and whether running out of time counts against the dependency.

use std::time::Duration;

use crate::util::time::{Moment, nanos};

/// Timers are never exact, so a timeout that is no later than this did not meet a stall.
const USUAL_LATENESS: Duration = Duration::from_millis(10);

/// The end of a timeout.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    /// The moment, and in the lowest bit whether a remote caller chose it.
    packed: u64,
    /// The whole time that the timeout allowed, in nanoseconds.
    budget: u64,
}

impl Deadline {
    pub const NONE: Self = Self { packed: Moment::NEVER.bits() << 1, budget: 0 };

    /// The deadline of one of our timeouts that starts `now`.
    #[inline]
    pub fn after(now: Moment, budget: Duration) -> Self {
        Self { packed: (now + budget).bits() << 1, budget: nanos(budget) }
    }

    /// A deadline that came with the request.
    pub fn callers(at: Moment, budget: Duration) -> Self {
        Self { packed: at.bits() << 1 | 1, budget: nanos(budget) }
    }

    #[inline]
    pub fn is_before(self, other: Self) -> bool {
        self.packed < other.packed
    }

    /// Returns the deadline that falls first.
    #[inline]
    pub fn min(self, other: Self) -> Self {
        if other.is_before(self) { other } else { self }
    }

    #[inline]
    pub fn is_none(self) -> bool {
        self.packed >= Self::NONE.packed
    }

    #[inline]
    pub fn at(self) -> Moment {
        Moment::from_bits(self.packed >> 1)
    }

    pub fn moment(self) -> Option<Moment> {
        (!self.is_none()).then(|| self.at())
    }

    pub fn budget(self) -> Duration {
        Duration::from_nanos(self.budget)
    }

    pub fn is_callers(self) -> bool {
        self.packed & 1 == 1
    }

    /// Makes the deadline earlier by a tenth of the time from `since` to it. That leaves time for
    /// a fallback or a stale answer before the call is dropped.
    pub fn with_a_tenth_left(self, since: Moment) -> Self {
        let lead = self.at().since(since) / 10;
        Self { packed: self.packed.saturating_sub(nanos(lead) << 1), ..self }
    }

    /// The reason to cancel with, for a timeout that fires `now`.
    pub fn reason(self, now: Moment) -> Cancel {
        let half = self.budget() / 2;
        // While our own process stood still, it could not have read an answer.
        let was_stalled = now.since(self.at()) > half.max(USUAL_LATENESS);
        // A caller who may choose the deadline could choose one that nothing meets.
        if self.is_callers() || was_stalled {
            return Cancel::Neutral;
        }
        Cancel::Timeout { half, spare: half }
    }
}

/// Why a running call is dropped.
///
/// A timeout counts against the dependency only if it had at least half of the time. With 10 s, a
/// call that queued for 6 s is not counted, and neither is one that began after 6 s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cancel {
    /// The caller left, a hedge lost, or the time went on something else than the dependency.
    Neutral,
    /// One of our timeouts fired, and so far it counts against the dependency.
    Timeout {
        /// Half of the timeout's budget.
        half: Duration,
        /// How much more than `half` the dependency may have had.
        spare: Duration,
    },
}

impl Cancel {
    /// Takes off a wait that was not for the dependency.
    pub fn after_waiting(self, waited: Duration) -> Self {
        match self {
            Self::Timeout { half, spare } if waited <= spare => {
                Self::Timeout { half, spare: spare - waited }
            }
            _ => Self::Neutral,
        }
    }

    /// The reason for a part of the call that began late, and has had only this long.
    pub fn after_running(self, had: Duration) -> Self {
        match self {
            Self::Timeout { half, spare } if had >= half => {
                Self::Timeout { half, spare: spare.min(had - half) }
            }
            _ => Self::Neutral,
        }
    }

    /// Whether it counts against the dependency.
    pub fn blames(self) -> bool {
        self != Self::Neutral
    }
}
