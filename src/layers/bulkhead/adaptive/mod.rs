//! A concurrency limit that exists only while the dependency is overloaded. It is told the time,
//! and holds no lock.
//!
//! Slow answers do not prove an overload: the work may be harder, or a batch may queue for a while
//! and be done. So no call is refused on suspicion. There are three phases:
//!
//! 1. **Watching.** There is no limit. [`Growth`] looks for calls that pile up while answers slow.
//! 2. **On trial.** A limit is set, and the calls past it are held back. [`Search`] lowers it and
//!    raises it again, to see whether latency follows. If it does not, the [`Trial`] lets them all
//!    go. If it does, the limit stays until the backlog is gone.
//! 3. **Limiting.** The backlog has become too long to be served in time. Newcomers now go first,
//!    and are refused unless a place comes free soon. The search keeps the dependency busy with a
//!    short queue. When [`Refusals`] finds that few are refused, the limit goes on trial again.
//!
//! The *usual* latency is that from before the calls piled up, and the *unloaded* latency is what
//! the work takes now without a queue. A *surge* is far more calls a second than usual, and a
//! *stall* is a long time with no answer. The search judges each limit by a [`Cohort`] of calls that
//! began under it.
//!
//! # A worked trace
//!
//! This is the first test in `tests.rs`. The dependency has 50 workers and a call takes about 50 ms,
//! so it can serve 1,000 calls a second. It gets 400 a second, then 2,000 from time 0, and 400 again
//! from 60 s. The policy's timeout is 30 s, and an attempt's is 10 s. Latencies are geometric means.
//! Probes go by the wall clock, so the later figures differ a little from run to run.
//!
//! | Time | What is measured | What follows | Limit |
//! |---|---|---|---|
//! | 0.16 s | 202 calls are open, and answers take 85 ms in place of 49 ms | [`Growth`] signals an overload, and the trial begins. By Little's law, 822 answers a second at the usual latency keep 42 calls busy. The limit starts at 1.25 times that | 52 |
//! | 0.40 s | The first cohort took 48 ms | Latency has fallen with the limit and is back to usual, so the search stops lowering it | 69 |
//! | 0.53 s | The next cohort took 70 ms | Latency has risen with the limit too, which proves a queue. The search now steers for 1.25 + 1.5/√69 = 1.43 times the unloaded latency, or 70 ms | about 68 |
//! | every 4 s | A probe is due | For half a second the limit is 0.9/1.43 of what it was. Calls take 48 ms, so the unloaded latency stands | 43, then 68 |
//! | 19 s | About 19,000 calls are held back, and none has been refused | Working them off would take two thirds of the timeout, so limiting begins. Newcomers go first, and about 1,000 a second are refused after a wait of 100 ms | about 68 |
//! | 39 to 49 s | The calls that were held back at 19 s reach their deadlines | They give up, since newcomers have taken every place | about 68 |
//! | 61 s | No more than 3% of the last second's calls were refused | The limit goes on trial again | about 68 |
//! | 66 s | About 20 calls are open, and there has been no backlog for a sixth of the timeout | The trial ends, and [`Growth`] watches again | none |

mod backlog;
mod growth;
mod hits;
mod meter;
mod probe;
mod refusals;
mod search;
#[cfg(test)]
mod tests;
mod trial;

use std::time::Duration;

use growth::{Growth, OverloadSignal};
use hits::Hits;
pub use meter::Cohort;
use refusals::Refusals;
use search::Search;
use trial::{Trial, TrialResult};

use crate::util::time::Moment;

/// What the policy and its callers allow: the times to which all waits are scaled, and the range of
/// the limit.
#[derive(Clone, Copy, Default)]
pub struct Bounds {
    /// The policy's timeout for a whole call.
    pub timeout: Duration,
    /// The time that calls really have, which their callers may have made shorter.
    pub allowed: Duration,
    /// The longest that one attempt may take.
    pub attempt: Duration,
    pub min: u32,
    pub max: u32,
}

impl Bounds {
    /// Returns whether a call that is held for half of its time can still make a whole attempt.
    fn has_time_to_spare(&self) -> bool {
        self.attempt <= self.allowed / 2
    }

    /// Returns how long calls may be held back on suspicion alone.
    fn longest_trial(&self) -> Duration {
        self.allowed / if self.has_time_to_spare() { 2 } else { 6 }
    }

    /// Returns the nearest limit that the options allow.
    fn allow(&self, limit: f64) -> f64 {
        limit.min(self.max.into()).max(self.min.max(1).into())
    }
}

/// The calls that have a slot and wait for the dependency, and those that are held back for a slot.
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

/// How the first attempt of a call that had a slot ended.
#[derive(Clone, Copy)]
pub enum Ending {
    /// It succeeded, and took this long.
    Served(Duration),
    TimedOut(Duration),
    /// It ended in a way that says nothing of how long the work takes.
    Other,
    /// It succeeded so much sooner than most that it cannot have queued, like a cache's hit.
    /// [`Adaptive::end`] makes this of a `Served`.
    Hit(Duration),
    /// Its caller left after this long.
    Left(Duration),
}

/// What the limit has decided, for [`Slots`](super::slots::Slots) to apply.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Decision {
    /// How many calls may wait for the dependency at once. There is no cap while it only watches.
    pub cap: Option<u32>,
    /// How long a call that arrives now may wait for a place under the cap. With `None` it is held
    /// back for as long as its deadline allows.
    pub max_wait: Option<Duration>,
    /// When to [review](Adaptive::review) the limit even if no call arrives or ends.
    pub review_at: Option<Moment>,
    /// Calls that arrive before this moment skip [`Adaptive::arrive`], which spares them the lock.
    pub check_at: Moment,
}

#[derive(Default)]
pub struct Adaptive {
    bounds: Bounds,
    growth: Growth,
    hits: Hits,
    limit: Option<Box<Limit>>,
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
        let Some(Limit { search, phase }) = self.limit.as_deref() else {
            return Decision { check_at: self.growth.check_at, ..Decision::default() };
        };
        let (max_wait, review_at) = match phase {
            Phase::OnTrial(trial) => (None, trial.until),
            Phase::Limiting(_) => (Some(self.latency().saturating_mul(2)), None),
        };
        Decision { cap: Some(search.limit()), max_wait, review_at, check_at: Moment::default() }
    }

    /// Returns how long a call takes without a queue, or zero if there is no limit.
    pub fn latency(&self) -> Duration {
        let seconds = self.limit.as_ref().map_or(0.0, |limit| limit.search.unloaded().mean);
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    }

    /// Returns the moment that orders the held calls. Those that came before it go first, oldest
    /// first. The others follow, newest first.
    pub fn in_order_before(&self, now: Moment) -> Moment {
        match self.limit.as_ref().map(|limit| &limit.phase) {
            Some(Phase::OnTrial(trial)) => trial.in_order_before(&self.bounds, now),
            Some(Phase::Limiting(_)) => Moment::default(),
            None => Moment::NEVER,
        }
    }

    /// Held calls that came before this moment go ahead even of those of a higher priority, since
    /// a backlog that can be served in time is owed to all of them.
    pub fn overdue_before(&self, now: Moment) -> Moment {
        match self.limit.as_ref().map(|limit| &limit.phase) {
            Some(Phase::OnTrial(_)) => now - self.bounds.timeout / 2,
            _ => Moment::default(),
        }
    }

    /// Records that a call has arrived. Returns whether it is to pass the cap, to find out if the
    /// dependency has really stalled.
    pub fn arrive(&mut self, bounds: Bounds, is_upload: bool, load: Load, now: Moment) -> bool {
        // The allowed time falls by an eighth at most, so that one caller in a hurry does not cut
        // the trials short for all.
        self.bounds = Bounds {
            allowed: bounds.allowed.max(self.bounds.allowed - self.bounds.allowed / 8),
            ..bounds
        };
        if self.limit.is_none()
            && let Some(signal) = self.growth.check_for_stall(&self.bounds, load, now)
        {
            self.engage(signal, load, now);
        }
        self.review(load, now);
        match self.limit.as_deref_mut() {
            Some(Limit { search, phase: Phase::OnTrial(trial) }) => {
                trial.wants_scout(search, is_upload, now)
            }
            _ => false,
        }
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
        let ending = match ending {
            Ending::Served(took) if self.hits.record(took, self.limit.is_some()) => {
                Ending::Hit(took)
            }
            _ => ending,
        };
        let Some(limit) = &mut self.limit else {
            if let Some(signal) = self.growth.record(ending, &self.bounds, load, now) {
                self.engage(signal, load, now);
            }
            return;
        };
        limit.search.record(cohort, ending);
        match &mut limit.phase {
            Phase::OnTrial(trial) => trial.record(ending, &limit.search, load, now),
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
                    // The calls that are let go now would otherwise pass for a new overload.
                    let slower = search.slower_work().filter(|_| load.held > 0);
                    self.growth.resume(slower.unwrap_or(search.unloaded()), load, now);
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
