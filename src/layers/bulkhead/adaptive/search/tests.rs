//! The search, given one exact reading at a time.

use std::time::Duration;

use super::*;

pub const BOUNDS: Bounds = Bounds { timeout: Duration::from_secs(30), min: 1, max: 10_000 };

pub fn at(millis: u64) -> Moment {
    Moment::default() + Duration::from_millis(1_000_000 + millis)
}

pub fn latency(seconds: f64) -> Latency {
    Latency { log: seconds.ln(), variance: 0.0, variance_of_mean: 0.0, mean: seconds }
}

/// It began with 400 calls that took 2 s. Usually 100 take 500 ms.
fn suspected(is_surge: bool) -> Search {
    let (reading, usual) = (Reading::of(latency(2.0), 400.0), latency(0.5));
    Search::new(
        OverloadSignal { reading, usual, busy: 100.0, rate: 200.0, is_surge },
        &BOUNDS,
        at(0),
    )
}

/// One that is steady at a limit of 100, and has found this much.
pub fn concluded(
    (has_fallen, has_risen): (bool, bool),
    capacity: f64,
    is_surge: bool,
    is_confirmed: bool,
) -> Search {
    let (stage, last) = (Stage::Steady, Reading::of(latency(0.5), 100.0));
    let search = Search { limit: 100.0, stage, last, slowest: last, ..suspected(is_surge) };
    Search { has_fallen, has_risen, capacity, is_confirmed, ..search }
}

fn steady(followed: (bool, bool)) -> Search {
    concluded(followed, 0.0, false, false)
}

impl Search {
    /// Fills the limit with calls that end so, and returns the next limit.
    fn record_cohort(&mut self, ending: Ending) -> u32 {
        let (cohort, working) = (self.measurement.cohort(), self.limit());
        let members: Vec<_> = (0..999).map(|_| self.admit(working, at(0))).collect();
        members.into_iter().for_each(|member| self.record(member, ending));
        self.review(&BOUNDS, at(0));
        assert!(self.measurement.cohort() != cohort, "it has read nothing");
        self.limit()
    }

    /// The limit after each cohort, whose calls take so many seconds.
    fn limits<const N: usize>(&mut self, seconds: [f64; N]) -> [u32; N] {
        seconds.map(|it| self.record_cohort(Ending::Served(Duration::from_secs_f64(it))))
    }

    /// Has it probe, and returns the limit during the probe and after it.
    fn probe(&mut self, seconds: f64) -> [u32; 2] {
        self.probe = Probe { begins: at(0), ends: at(0) };
        self.review(&BOUNDS, at(0));
        [self.limit(), self.limits([seconds])[0]]
    }

    fn unloaded_millis(&self) -> u32 {
        (self.unloaded.seconds() * 1e3).round() as u32
    }
}

#[test]
fn only_a_call_that_finds_the_limit_in_use_and_kept_is_measured() {
    let mut search = steady((false, false));
    let measured = [69, 70, 100, 101].map(|working| search.admit(working, at(0)).is_some());
    assert_eq!(measured, [false, true, true, false]);
}

#[test]
fn a_surge_is_confirmed_by_the_usual_latency_and_limited_to_a_little_more_than_was_busy() {
    let mut search = suspected(true);
    assert_eq!(search.limit(), 125);
    assert_eq!(search.limits([0.6]), [153]);
    assert!(search.is_confirmed() && search.has_fallen() && !search.has_found_a_queue());

    for (is_surge, seconds) in [(true, 0.71), (false, 0.6)] {
        let mut search = suspected(is_surge);
        search.limits([seconds]);
        assert!(!search.is_confirmed() && search.is_surge() == is_surge);
    }
}

#[test]
fn the_limit_falls_while_latency_does_and_the_last_queue_tells_the_capacity() {
    let mut search = suspected(true);
    // 125 calls at 1.9 s, and then 63 at 1.25 s, which is 50 a second.
    assert_eq!(search.limits([1.9, 1.25, 0.5]), [63, 25, 42]);
    assert_eq!(search.unloaded_millis(), 500);
}

#[test]
fn latency_that_stays_level_through_a_cut_is_the_work_and_a_surge_needs_a_deeper_cut() {
    let mut search = suspected(false);
    assert_eq!(search.limits([1.0, 1.0]), [63, 278]);
    assert_eq!(search.unloaded_millis(), 1_000);
    let mut search = suspected(true);
    assert_eq!(search.limits([2.0, 2.0, 2.0]), [63, 31, 400]);
    assert!(search.unloaded_millis() == 2_000 && !search.has_fallen());
}

#[test]
fn far_fewer_answers_to_no_more_calls_are_slow_work_unless_they_timed_out() {
    let mut search = suspected(false);
    assert_eq!((search.limits([1.1]), search.unloaded_millis()), ([305], 1_100));
    let mut search = suspected(false);
    let limits = [(); 9].map(|()| search.record_cohort(Ending::TimedOut(Duration::from_secs(2))));
    assert_eq!(limits[..7], [63, 31, 16, 8, 4, 2, 1]);
}

#[test]
fn the_limit_leaps_until_a_queue_shows_and_then_steers_for_a_short_one() {
    assert_eq!(steady((false, false)).limits([0.5, 0.5]), [200, 400]);
    // At a limit of 100 it steers for 1.45 times the unloaded latency.
    assert_eq!(steady((true, false)).limits([0.6]), [145]);
    let limit = |seconds| steady((true, true)).limits([seconds])[0];
    assert_eq!([0.5, 0.725, 1.45, 9.0].map(limit), [120, 100, 71, 50]);
}

#[test]
fn a_rise_in_latency_is_a_queue_only_once_a_fall_has_confirmed_it() {
    let mut search = steady((false, false));
    assert_eq!(search.limits([0.5, 1.0]), [200, 85]);
    assert!(search.capacity() == 200.0 && !search.has_found_a_queue());
    assert_eq!(search.limits([0.5]), [145]);
    assert!(search.has_found_a_queue());

    let mut search = steady((false, false));
    assert_eq!(search.limits([0.5, 1.0, 1.0]), [200, 85, 200]);
    assert!(!search.has_risen && search.unloaded_millis() == 1_000);
}

#[test]
fn work_that_gets_slower_under_a_limit_gets_that_limit_back() {
    let mut search = steady((true, true));
    assert_eq!(search.limits([9.0; 3]), [50, 25, 85]);
    assert_eq!(search.unloaded_millis(), 9_000);
}

#[test]
fn a_probe_lowers_the_unloaded_latency_at_once_and_raises_it_only_with_a_second() {
    let mut search = steady((true, true));
    assert_eq!((search.probe(0.25), search.unloaded_millis()), ([59, 29], 250));
    for (first, second) in [(0.8, 1.0), (1.0, 0.8)] {
        let mut search = steady((true, true));
        assert_eq!((search.probe(first), search.unloaded_millis()), ([59, 100], 500));
        assert_eq!((search.probe(second), search.unloaded_millis()), ([59, 100], 800));
    }
}
