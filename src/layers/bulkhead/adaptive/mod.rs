//! A concurrency limit that exists only while the dependency is overloaded. It is told the time,
//! and holds no lock.
//!
//! Slow answers do not prove an overload: the work may be harder, or a batch may queue for a while
//! and be done. So no call is refused on suspicion. There are three phases:
//!
//! 1. **Watching.** There is no limit. [`Growth`] looks for calls that pile up while answers slow.
//! 2. **On trial.** A limit is set, and the calls past it are held back. [`Search`] lowers it and
//!    raises it again, to see whether latency follows. If it does not, or the backlog stops growing,
//!    the [`Trial`] lets them all go.
//! 3. **Limiting.** Latency does follow, and more calls come than end. Those past the limit are
//!    refused, and the search keeps the dependency busy with a short queue. When few are refused
//!    any more, the limit goes on trial again.
//!
//! Beside these, a [`Throttle`] thins out the calls to a dependency that answers most with 429.
//!
//! # A worked trace
//!
//! This is the first test in `tests.rs`. The dependency has 50 workers and a call takes about 50 ms,
//! so it can serve 1,000 calls a second. It gets 400 a second, then 2,000 from time 0, and 400 again
//! from 25 s. The policy's timeout is 30 s. Latencies are geometric means.
//!
//! | Time | What is measured | What follows | Limit |
//! |---|---|---|---|
//! | 0.16 s | 202 calls are open, and answers take 85 ms in place of 49 ms | [`Growth`] signals an overload, and the trial begins. By Little's law, 822 answers a second at the usual latency keep 42 calls busy. The limit starts at 1.25 times that | 52 |
//! | 0.40 s | The first cohort took 48 ms | Latency has fallen with the limit and is back to usual, so the descent ends | 69 |
//! | 0.53 s | The next cohort took 70 ms | Latency has risen with the limit too, which proves a queue. The search now steers for 1.25 + 2/√69 = 1.49 times the unloaded latency, or 72 ms | 70 |
//! | 3 s | A probe is due, as it is every 4 s | For half a second the limit is 0.85/1.49 of what it was. Calls take 48 ms, so the unloaded latency stands | 40, then 71 |
//! | 5 s | About 5,000 calls are held back | Working them off would take a sixth of the timeout, so the trial finds an overload. Those calls are refused, and from now on about 1,000 a second | about 70 |
//! | 26 s | Under a tenth of the last second's calls were refused | The limit goes on trial again | about 70 |
//! | 31 s | 22 calls are open, and the surplus has not grown for 5 s | The trial ends, and [`Growth`] watches again | none |

mod backlog;
mod growth;
mod meter;
mod probe;
mod search;
#[cfg(test)]
mod tests;
mod throttle;
mod trial;

use std::time::Duration;

use growth::{Growth, OverloadSignal};
pub use meter::Cohort;
use search::Search;
use throttle::Throttle;
use trial::{Refusals, Trial, TrialResult};

use crate::util::time::Moment;

/// The range that the options allow the limit, and the timeout to which all its waits are scaled.
#[derive(Clone, Copy, Default)]
pub struct Bounds {
    pub timeout: Duration,
    pub min: u32,
    pub max: u32,
}

impl Bounds {
    /// Returns the nearest limit that the options allow.
    fn allow(&self, limit: f64) -> f64 {
        limit.min(self.max.into()).max(self.min.max(1).into())
    }
}

/// The calls that wait for the dependency, and those that wait for a slot.
#[derive(Clone, Copy)]
pub struct Load {
    pub working: u32,
    pub held: u32,
}

impl Load {
    fn total(self) -> f64 {
        f64::from(self.working) + f64::from(self.held)
    }
}

/// How a call that had a slot ended.
#[derive(Clone, Copy)]
pub enum Ending {
    /// It succeeded, and its last attempt took this long.
    Served(Duration),
    TimedOut(Duration),
    /// The dependency said that it gets too many calls.
    TooMany,
    /// It ended in a way that says nothing of how long the work takes.
    Other,
    /// Its caller left.
    Left,
}

/// What the limit has decided, for [`Slots`](super::slots::Slots) to apply.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Decision {
    /// How many calls may wait for the dependency at once. There is no cap while it only watches.
    pub cap: Option<u32>,
    /// Until this moment at the latest, calls past the cap are held back and not refused.
    pub hold_until: Option<Moment>,
    /// Calls that arrive before this moment skip [`Adaptive::arrive`], which spares them the lock.
    pub check_at: Moment,
}

#[derive(Default)]
pub struct Adaptive {
    bounds: Bounds,
    growth: Growth,
    limit: Option<Box<Limit>>,
    throttle: Option<Box<Throttle>>,
}

struct Limit {
    search: Search,
    phase: Phase,
}

enum Phase {
    OnTrial(Trial),
    Limiting(Refusals),
}

impl Adaptive {
    pub fn decision(&self) -> Decision {
        let Some(limit) = &self.limit else {
            let check_at =
                if self.throttle.is_some() { Moment::default() } else { self.growth.check_at };
            return Decision { check_at, ..Decision::default() };
        };
        let hold_until = match &limit.phase {
            Phase::OnTrial(trial) => Some(trial.until),
            Phase::Limiting(_) => None,
        };
        Decision { cap: Some(limit.search.limit()), hold_until, check_at: Moment::default() }
    }

    /// Records that a call has arrived, and returns whether the throttle lets it pass.
    pub fn arrive(&mut self, bounds: Bounds, load: Load, now: Moment) -> bool {
        self.bounds = bounds;
        if self.limit.is_none()
            && let Some(signal) = self.growth.check_for_stall(&bounds, load, now)
        {
            self.engage(signal, load, now);
        }
        self.review(load, now);
        self.throttle.take_if(|throttle| throttle.has_lapsed(now));
        self.throttle.as_mut().is_none_or(|throttle| throttle.passes())
    }

    /// Records that a call has got a slot under the cap. Returns its cohort if it is to be
    /// measured.
    pub fn admit(&mut self, load: Load, now: Moment) -> Option<Cohort> {
        self.limit.as_mut()?.search.admit(load.working, now)
    }

    /// Records that a call was refused or has left the queue.
    pub fn lost(&mut self) {
        match self.limit.as_mut().map(|limit| &mut limit.phase) {
            None => self.growth.lost(),
            Some(Phase::OnTrial(trial)) => trial.lost(),
            Some(Phase::Limiting(refusals)) => refusals.lost(),
        }
    }

    /// Records that a call which had a slot has ended.
    #[inline]
    pub fn end(&mut self, cohort: Option<Cohort>, ending: Ending, load: Load, now: Moment) {
        if self.throttle.is_some() || matches!(ending, Ending::TooMany) {
            self.throttle.get_or_insert_with(|| Box::new(Throttle::new(now))).record(ending, now);
        }
        let Some(limit) = &mut self.limit else {
            if let Some(signal) = self.growth.record(ending, &self.bounds, load, now) {
                self.engage(signal, load, now);
            }
            return;
        };
        limit.search.record(cohort, ending);
        match &mut limit.phase {
            Phase::OnTrial(trial) => trial.record(ending),
            Phase::Limiting(refusals) => refusals.ended(),
        }
        self.review(load, now);
    }

    #[cold]
    fn engage(&mut self, signal: OverloadSignal, load: Load, now: Moment) {
        let search = Search::new(signal, &self.bounds, now);
        let phase = Phase::OnTrial(Trial::new(&self.bounds, load, now));
        self.limit = Some(Box::new(Limit { search, phase }));
    }

    /// Moves the limit and the phase on, as far as they are due.
    #[inline(never)]
    pub fn review(&mut self, load: Load, now: Moment) {
        let Some(Limit { search, phase }) = self.limit.as_deref_mut() else { return };
        search.review(&self.bounds, now);
        match phase {
            Phase::OnTrial(trial) => match trial.review(search, &self.bounds, load, now) {
                None => {}
                Some(TrialResult::Overloaded) => *phase = Phase::Limiting(Refusals::new(now)),
                Some(TrialResult::Clear) => {
                    self.growth.resume(search.unloaded(), load, now);
                    self.limit = None;
                }
            },
            Phase::Limiting(refusals) => {
                if refusals.are_few(search, &self.bounds, now) {
                    *phase = Phase::OnTrial(Trial::new(&self.bounds, load, now));
                }
            }
        }
    }
}
