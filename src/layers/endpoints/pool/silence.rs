//! Tells an endpoint that hangs from one that is slow, long before any timeout. It is told the time.

use std::time::Duration;

use crate::util::time::{Moment, nanos};

/// One call without a reply may just be a long one.
const FEWEST_CALLS: u32 = 2;

/// A shorter silence may be a scheduler's or a garbage collector's.
const SHORTEST: Duration = Duration::from_millis(100);

/// A silence is suspicious from this many times the slowest recent answer on.
const TIMES_SLOWEST: u64 = 2;

/// What stands in for the slowest answer at first, since new connections take time.
const FIRST_GUESS: Duration = Duration::from_secs(1);

/// A slow answer fades over about this many quicker ones.
const FADES_OVER: u64 = 32;

pub struct Silence {
    /// The slowest recent answer, in nanoseconds.
    slowest: u64,
    /// How many answers `slowest` is made of, up to [`FADES_OVER`].
    answers: u64,
    /// The calls that have begun since the last reply, whether or not their callers still wait.
    calls: u32,
    /// When there came to be [`FEWEST_CALLS`] of them.
    since: Moment,
    /// How many calls were let through to see whether it is back, and when the last one was.
    trials: u32,
    last_trial: Moment,
}

impl Default for Silence {
    fn default() -> Self {
        Self {
            slowest: nanos(FIRST_GUESS),
            answers: 1,
            calls: 0,
            since: Moment::NEVER,
            trials: 0,
            last_trial: Moment::default(),
        }
    }
}

impl Silence {
    pub fn begin_call(&mut self, now: Moment) {
        self.calls = self.calls.saturating_add(1);
        if self.calls == FEWEST_CALLS {
            self.since = now;
        }
    }

    /// Takes back a call that ended before a reply could be expected.
    pub fn forget_call(&mut self) {
        self.calls = self.calls.saturating_sub(1);
        if self.calls < FEWEST_CALLS {
            self.since = Moment::NEVER;
        }
    }

    pub fn record_answer(&mut self, took: Duration) {
        let gap = self.slowest.saturating_sub(nanos(took));
        // The constant divisor spares nearly every call a division.
        let step = if self.answers < FADES_OVER {
            self.answers += 1;
            gap / self.answers
        } else {
            gap / FADES_OVER
        };
        self.slowest = (self.slowest - step).max(nanos(took));
        self.end();
    }

    pub fn end(&mut self) {
        (self.calls, self.since, self.trials) = (0, Moment::NEVER, 0);
    }

    /// Returns how long the silence has lasted, if that is too long for this endpoint.
    pub fn overdue(&self, now: Moment) -> Option<Duration> {
        let length = now.bits().saturating_sub(self.since.bits());
        let limit = self.slowest.saturating_mul(TIMES_SLOWEST).max(nanos(SHORTEST));
        (length >= limit).then(|| Duration::from_nanos(length))
    }

    /// Returns whether it is time to risk another call. The pause doubles with each trial. It is at
    /// its longest while several calls still wait there, since a reply to one would end the silence too.
    pub fn is_trial_due(
        &self,
        in_flight: u32,
        [shortest, longest]: [Duration; 2],
        now: Moment,
    ) -> bool {
        let pause = if in_flight.min(self.calls) >= FEWEST_CALLS {
            longest
        } else {
            shortest.saturating_mul(2u32.saturating_pow(self.trials)).min(longest)
        };
        now.since(self.since.max(self.last_trial)) >= pause
    }

    pub fn begin_trial(&mut self, now: Moment) {
        if std::mem::replace(&mut self.last_trial, now) != now {
            self.trials = self.trials.saturating_add(1);
        }
    }
}
