//! Decides whether a suspected overload is real, and bad enough for calls to be refused.

#[cfg(test)]
mod tests;

use super::growth::STALL;
use super::search::Search;
use super::{Bounds, Ending, Load};
use crate::util::time::Moment;

/// A backlog is hopeless if working it off would take this share of the timeout. One that takes half
/// of the timeout must be served, and the margin allows for the throughput that the search costs.
const HOPELESS: f64 = 2.0 / 3.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TrialResult {
    /// Calls are to be refused.
    Overloaded,
    /// The limit is to be lifted.
    Clear,
}

/// Holds back the calls past the limit, until their backlog is gone or hopeless.
pub struct Trial {
    began: Moment,
    /// When it ends, unless there is a sign of an overload by then. If there was one, this becomes
    /// `None`, and the trial lasts for as long as the backlog does.
    pub until: Option<Moment>,
    calls_at_first: u32,
    answered: u32,
    timed_out: u32,
    /// The calls that have given up since the queue was last empty. They belong to the backlog.
    lost: u32,
    /// When more calls were last held than half of the limit, which chance does not explain.
    last_backlog: Moment,
    scouts: Scouts,
}

/// Silence may be a stall, or only calls that are meant to be slow, such as long polls. So now and
/// then a newcomer passes the cap as a scout, and a quick answer to it shows that there is no stall.
#[derive(Clone, Copy, PartialEq)]
enum Scouts {
    /// A long upload cannot be answered quickly, so it must not take another call's turn.
    NextAt {
        upload: Moment,
        other: Moment,
    },
    FoundNoStall,
}

impl Trial {
    pub fn new(bounds: &Bounds, load: Load, now: Moment) -> Self {
        Self {
            began: now,
            until: Some(now + bounds.longest_trial()),
            calls_at_first: load.working,
            answered: 0,
            timed_out: 0,
            lost: 0,
            last_backlog: now,
            scouts: Scouts::NextAt { upload: now, other: now },
        }
    }

    pub fn lost(&mut self) {
        self.lost = self.lost.saturating_add(1);
    }

    /// Returns whether a call that arrives now is to pass the cap as a scout.
    pub fn wants_scout(&mut self, search: &Search, is_upload: bool, now: Moment) -> bool {
        let Scouts::NextAt { upload, other } = &mut self.scouts else { return false };
        let turn = if is_upload { upload } else { other };
        let is_wanted =
            *turn <= now && search.is_stall() && self.answered == 0 && self.timed_out == 0;
        if is_wanted {
            *turn = now + search.usual_times(STALL);
        }
        is_wanted
    }

    pub fn record(&mut self, ending: Ending, search: &Search, load: Load, now: Moment) {
        // The first answer is to a call that began during the trial, and half of the earlier calls
        // still run. Behind a stall it would have had to wait for them.
        if let Ending::Served(took) = ending
            && search.is_stall()
            && self.answered == 0
            && self.began + took <= now
            && load.working * 2 >= self.calls_at_first
        {
            self.scouts = Scouts::FoundNoStall;
        }
        match ending {
            Ending::TimedOut(_) => self.timed_out = self.timed_out.saturating_add(1),
            Ending::Served(_) | Ending::Hit(_) | Ending::Other => {
                self.answered = self.answered.saturating_add(1);
            }
            Ending::Left(_) => self.lost(),
        }
    }

    /// Served oldest first, a backlog fares as it would with no limit. But if callers give up, the
    /// oldest are about to. Then the newest go first, after any that have proved their patience by
    /// waiting for half of the timeout.
    pub fn in_order_before(&self, bounds: &Bounds, now: Moment) -> Moment {
        // A few are lost in any case, such as hedges that were not needed.
        let are_patient = self.lost <= self.calls_at_first / 4;
        if are_patient { Moment::NEVER } else { now - bounds.timeout / 2 }
    }

    /// Returns the result, once there is one.
    pub fn review(
        &mut self,
        search: &Search,
        bounds: &Bounds,
        load: Load,
        now: Moment,
    ) -> Option<TrialResult> {
        if load.held == 0 {
            self.lost = 0;
        } else if load.held * 2 > search.limit() {
            self.last_backlog = now;
        }
        let is_over = self.until.is_none_or(|until| now >= until);

        // A dependency that lets calls time out may show no latency to follow the limit.
        let is_failing = self.timed_out > 2 + self.answered / 20;
        let is_likely = self.until.is_none() || search.has_followed() || is_failing;
        let is_calm = load.held == 0 && now >= self.last_backlog + bounds.timeout / 6;
        if is_calm || (is_over && !is_likely) || self.scouts == Scouts::FoundNoStall {
            return Some(TrialResult::Clear);
        }
        if is_over {
            self.until = None;
        }
        // Cuts and probes keep the answers below what the dependency can do, so the capacity that
        // the search has measured counts if it is higher.
        let rate = f64::from(self.answered) / now.since(self.began).as_secs_f64();
        let hopeless = HOPELESS * bounds.timeout.as_secs_f64() * rate.max(search.capacity());
        let backlog = f64::from(load.held) + f64::from(self.lost);
        (backlog > hopeless && ((is_over && is_failing) || search.has_found_a_queue()))
            .then_some(TrialResult::Overloaded)
    }
}
