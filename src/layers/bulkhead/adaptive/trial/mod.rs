//! Decides whether calls are to be refused, and when that can end.

#[cfg(test)]
mod tests;

use std::time::Duration;

use super::search::Search;
use super::{Bounds, Ending, Load};
use crate::util::time::Moment;

/// A trial lasts for at most the timeout divided by this, so that a held call has time left to run.
const LONGEST: u32 = 2;

/// A trial may end early if working off the surplus would take the timeout divided by this.
const TOO_LARGE: u32 = 6;

/// No call is refused for a surplus of less than this share of the answers.
const GROWTH: f64 = 0.08;

/// The surplus has levelled only if at least this many calls have ended since its peak.
const SPAN: u32 = 30;

/// Refusing ends when no more than this share of a window's calls was refused.
const FEW: f64 = 0.1;
/// A window needs this many calls and this much time.
const WINDOW: (u32, Duration) = (50, Duration::from_secs(1));

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TrialResult {
    Overloaded,
    Clear,
}

/// Follows the surplus: how many more calls have come than were answered.
pub struct Trial {
    began: Moment,
    pub until: Moment,
    calls_at_first: f64,
    answered: u32,
    lost: u32,
    timed_out: u32,
    /// The highest surplus so far, and when and after how many answers it was reached.
    peak: (f64, Moment, u32),
}

impl Trial {
    pub fn new(bounds: &Bounds, load: Load, now: Moment) -> Self {
        Self {
            began: now,
            until: now + bounds.timeout / LONGEST,
            calls_at_first: load.total(),
            answered: 0,
            lost: 0,
            timed_out: 0,
            peak: (0.0, now, 0),
        }
    }

    pub fn lost(&mut self) {
        self.lost = self.lost.saturating_add(1);
    }

    pub fn record(&mut self, ending: Ending) {
        match ending {
            Ending::TimedOut(_) => self.timed_out = self.timed_out.saturating_add(1),
            _ => self.answered = self.answered.saturating_add(1),
        }
    }

    pub fn review(
        &mut self,
        search: &Search,
        bounds: &Bounds,
        load: Load,
        now: Moment,
    ) -> Option<TrialResult> {
        let surplus =
            load.total() + f64::from(self.lost) + f64::from(self.timed_out) - self.calls_at_first;
        // A batch that keeps its size still wavers a little.
        if surplus > self.peak.0 + load.total().sqrt() {
            self.peak = (surplus, now, self.answered);
        }
        let (_, peaked, answered_then) = self.peak;
        let answered_since = self.answered - answered_then;
        // Other clients that lower their limits make room only for a moment.
        let lull = bounds.timeout / if search.is_confirmed() { 6 } else { 15 };
        let has_levelled =
            answered_since >= SPAN && now.since(peaked) >= peaked.since(self.began).max(lull);
        let is_idle = load.held == 0 && load.working * 4 < search.limit() * 3;
        if has_levelled && (is_idle || f64::from(answered_since) >= load.total()) {
            return Some(TrialResult::Clear);
        }

        let rate = f64::from(self.answered) / now.since(self.began).as_secs_f64();
        let is_too_large = surplus > rate * (bounds.timeout / TOO_LARGE).as_secs_f64();
        let is_full = load.total() >= 0.8 * f64::from(bounds.max) && !search.is_surge();
        let is_over = now >= self.until || is_full;
        // The hold itself makes a surplus, so what counts is whether more come than it can serve.
        let arrivals = rate + surplus / now.since(self.began).as_secs_f64();
        let is_growing = surplus >= (0.8 * self.peak.0).max(GROWTH * f64::from(self.answered))
            && load.held > 0
            && arrivals > search.capacity();
        let is_proven = is_too_large && search.has_found_a_queue();
        let is_likely = search.has_fallen() || self.timed_out > 2 + self.answered / 20;
        if is_growing && (is_proven || (is_over && is_likely)) {
            return Some(TrialResult::Overloaded);
        }
        is_over.then_some(TrialResult::Clear)
    }
}

/// The share of calls that the limit refuses.
pub struct Refusals {
    began: Moment,
    ended: u32,
    refused: u32,
}

impl Refusals {
    pub fn new(now: Moment) -> Self {
        Self { began: now, ended: 0, refused: 0 }
    }

    pub fn lost(&mut self) {
        self.refused = self.refused.saturating_add(1);
    }

    pub fn ended(&mut self) {
        self.ended = self.ended.saturating_add(1);
    }

    /// Returns whether a window has just ended in which few calls were refused.
    pub fn are_few(&mut self, search: &Search, bounds: &Bounds, now: Moment) -> bool {
        let (calls, span) = (self.ended.saturating_add(self.refused), now.since(self.began));
        // Calls of equal length end in waves, and none is refused while a wave lasts.
        let is_short = span < WINDOW.1 || span.as_secs_f64() < 4.0 * search.unloaded().mean;
        if (calls < WINDOW.0 || is_short) && span < bounds.timeout / LONGEST {
            return false;
        }
        let refused = std::mem::replace(self, Self::new(now)).refused;
        f64::from(refused) <= FEW * f64::from(calls)
    }
}
