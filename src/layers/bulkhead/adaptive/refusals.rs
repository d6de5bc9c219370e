//! Decides when refusing calls can end.

use std::time::Duration;

use super::Bounds;
use super::search::Search;
use crate::util::time::Moment;

/// Refusing ends when no more than this share of a window's calls was refused.
const FEW: f64 = 0.03;

/// Counts the calls that end and those that are refused, one window of time after another.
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
        let is_short =
            span < Duration::from_secs(1) || span.as_secs_f64() < 4.0 * search.unloaded().mean;
        if (f64::from(calls) * FEW < 1.0 || is_short) && span < bounds.timeout / 2 {
            return false;
        }
        let refused = std::mem::replace(self, Self::new(now)).refused;
        f64::from(refused) <= FEW * f64::from(calls)
    }
}

#[cfg(test)]
mod tests {
    use super::super::search::tests::{BOUNDS, at, steady, with_unloaded};
    use super::*;

    fn refusals(ended: u32, refused: u32) -> Refusals {
        let mut refusals = Refusals::new(at(0));
        (0..ended).for_each(|_| refusals.ended());
        (0..refused).for_each(|_| refusals.lost());
        refusals
    }

    /// The unloaded latency is 500 ms, so a window lasts for at least 2 s.
    fn are_few((ended, refused, millis): (u32, u32, u64)) -> bool {
        refusals(ended, refused).are_few(&steady((true, true)), &BOUNDS, at(millis))
    }

    #[test]
    fn three_in_a_hundred_are_few() {
        assert_eq!([(97, 3, 2_000), (96, 4, 2_000)].map(are_few), [true, false]);
    }

    #[test]
    fn a_window_lasts_for_a_second_and_for_four_latencies() {
        for (unloaded, window) in [(0.1, 1_000), (0.5, 2_000)] {
            let search = with_unloaded(unloaded);
            let are_few = |millis| refusals(100, 0).are_few(&search, &BOUNDS, at(millis));
            assert_eq!([window - 1, window].map(are_few), [false, true]);
        }
    }

    #[test]
    fn a_window_waits_until_one_refusal_would_be_few_or_half_of_the_timeout_has_passed() {
        assert_eq!([(34, 0, 2_000), (33, 0, 2_000)].map(are_few), [true, false]);
        assert_eq!([(33, 0, 15_000), (33, 0, 14_999)].map(are_few), [true, false]);
    }

    #[test]
    fn each_window_is_counted_afresh() {
        let (mut refusals, search) = (refusals(50, 50), steady((true, true)));
        assert!(!refusals.are_few(&search, &BOUNDS, at(2_000)));
        (0..50).for_each(|_| refusals.ended());
        assert!(!refusals.are_few(&search, &BOUNDS, at(3_999)));
        assert!(refusals.are_few(&search, &BOUNDS, at(4_000)));
    }
}
