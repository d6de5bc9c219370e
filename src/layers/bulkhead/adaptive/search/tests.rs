//! The search, given one exact reading at a time.

use std::time::Duration;

use super::*;

/// An attempt takes a third of the timeout at most, so calls have time to spare.
pub const BOUNDS: Bounds = Bounds {
    timeout: Duration::from_secs(30),
    allowed: Duration::from_secs(30),
    attempt: Duration::from_secs(10),
    min: 1,
    max: 10_000,
};

/// An attempt may take all of the timeout.
pub const TIGHT: Bounds = Bounds { attempt: Duration::MAX, ..BOUNDS };

pub fn at(millis: u64) -> Moment {
    Moment::default() + Duration::from_millis(1_000_000 + millis)
}

pub fn latency(seconds: f64) -> Latency {
    Latency { log: seconds.ln(), variance: 0.0, variance_of_mean: 0.0, mean: seconds }
}

/// Returns a latency whose logarithm has this standard error.
fn rough(seconds: f64, error: f64) -> Latency {
    Latency { variance_of_mean: error * error, ..latency(seconds) }
}

/// It tells of 400 calls that took 2 s. Usually 100 take 500 ms.
fn signal(is_surge: bool) -> OverloadSignal {
    let (reading, usual) = (Reading::of(latency(2.0), 400.0), latency(0.5));
    OverloadSignal { reading, usual, busy: 100.0, rate: 200.0, usual_rate: 0.0, is_surge }
}

fn suspected(is_surge: bool) -> Search {
    Search::new(signal(is_surge), &BOUNDS, at(0))
}

pub fn stalled() -> Search {
    Search::new(OverloadSignal { rate: 0.0, ..signal(false) }, &BOUNDS, at(0))
}

/// Returns a search that is steady at a limit of 100, where it steers for 1.25 + 1.5/10 = 1.4 times
/// the unloaded latency of 500 ms.
pub fn steady((has_fallen, has_risen): (bool, bool)) -> Search {
    let (stage, last) = (Stage::Steady, Reading::of(latency(0.5), 100.0));
    let search =
        Search { limit: 100.0, stage, has_fallen, has_risen, proven_rate: 0.0, ..suspected(false) };
    Search { last, slowest: last, lowest: last, ..search }
}

pub fn with_capacity(capacity: f64) -> Search {
    Search { capacity, ..steady((true, true)) }
}

pub fn with_unloaded(seconds: f64) -> Search {
    Search { unloaded: latency(seconds), ..steady((true, true)) }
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

    /// Compares readings of so many seconds and calls with the earlier ones, and moves no limit.
    fn after(mut self, readings: &[(f64, u32)]) -> Self {
        for (seconds, working) in readings {
            let reading = Reading::of(latency(*seconds), f64::from(*working));
            self.compare_with_earlier(reading);
            self.last = reading;
        }
        self
    }
}

#[test]
fn only_a_call_that_finds_the_limit_in_use_and_kept_is_measured() {
    let mut search = steady((false, false));
    let measured = [69, 70, 100, 101].map(|working| search.admit(working, at(0)).is_some());
    assert_eq!(measured, [false, true, true, false]);
}

#[test]
fn the_first_limit_is_a_quarter_above_what_was_busy_and_an_eighth_to_a_half_of_the_calls() {
    let limit = |busy, rate| {
        Search::new(OverloadSignal { busy, rate, ..signal(true) }, &BOUNDS, at(0)).limit()
    };
    assert_eq!([8.0, 100.0, 300.0].map(|busy| limit(busy, 200.0)), [50, 125, 200]);
    // In a stall the number of calls tells only how long it has lasted.
    assert_eq!(limit(8.0, 0.0), 10);
}

#[test]
fn a_surge_is_confirmed_by_the_usual_latency_and_limited_to_a_little_more_than_was_busy() {
    let mut search = suspected(true);
    // Nine tenths of 125 calls count as busy, and the target for those is 1.39.
    assert_eq!(search.limits([0.6]), [157]);
    assert!(search.is_confirmed && search.has_fallen && !search.has_found_a_queue());

    for (is_surge, seconds) in [(true, 0.71), (false, 0.6)] {
        let mut search = suspected(is_surge);
        search.limits([seconds]);
        assert!(!search.is_confirmed);
    }
}

#[test]
fn a_rough_reading_confirms_a_surge_only_with_half_of_its_error_to_spare() {
    // 1.4 times the usual 500 ms, less half of an error of 0.2, is 633 ms.
    let confirms = |seconds| {
        let mut search = suspected(true);
        search.compare_with_earlier(Reading::of(rough(seconds, 0.2), 125.0));
        search.is_confirmed
    };
    assert_eq!([0.63, 0.64].map(confirms), [true, false]);
}

#[test]
fn the_limit_falls_while_latency_does_and_the_last_queue_tells_the_capacity() {
    let mut search = suspected(true);
    // 63 calls at 1.25 s are 50 a second, which keep 25 busy. The target for those is 1.55.
    assert_eq!(search.limits([1.9, 1.25, 0.5]), [63, 25, 39]);
    assert_eq!(search.unloaded_millis(), 500);
}

#[test]
fn latency_that_stays_level_through_a_cut_is_the_work_and_a_surge_needs_a_deeper_cut() {
    let mut search = suspected(false);
    // 200 answers a second now keep 200 calls busy, and the target for those is 1.356.
    assert_eq!(search.limits([1.0, 1.0]), [63, 271]);
    assert_eq!(search.unloaded_millis(), 1_000);
    let mut search = suspected(true);
    assert_eq!(search.limits([2.0, 2.0, 2.0]), [63, 31, 400]);
    assert!(search.unloaded_millis() == 2_000 && !search.has_followed());
}

#[test]
fn far_fewer_answers_to_no_more_calls_are_slow_work_unless_they_timed_out() {
    let mut search = suspected(false);
    // 114 answers a second are under 0.6 of the 200 before, which would keep 220 calls busy.
    assert_eq!((search.limits([1.1]), search.unloaded_millis()), ([297], 1_100));
    let mut search = suspected(false);
    let limits = [(); 7].map(|()| search.record_cohort(Ending::TimedOut(Duration::from_secs(2))));
    assert_eq!(limits, [63, 31, 16, 8, 4, 2, 1]);
}

#[test]
fn a_caller_who_leaves_after_twice_the_unloaded_latency_counts_as_a_timeout() {
    let is_read = |millis| {
        let mut search = with_unloaded(0.25);
        for _ in 0..999 {
            let member = search.admit(100, at(0));
            search.record(member, Ending::Left(Duration::from_millis(millis)));
        }
        search.review(&BOUNDS, at(0));
        search.last.is_cut_off
    };
    assert_eq!([500, 501].map(is_read), [false, true]);
}

#[test]
fn the_limit_leaps_until_a_queue_shows() {
    assert_eq!(steady((false, false)).limits([0.5, 0.5]), [200, 400]);
    // After a fall it aims a fifth above the target, and rises by at least half.
    assert_eq!([0.5, 0.6].map(|seconds| steady((true, false)).limits([seconds])[0]), [168, 150]);
}

#[test]
fn with_a_queue_the_limit_takes_half_of_the_step_to_the_target_and_halves_at_most() {
    let limit = |seconds| steady((true, true)).limits([seconds])[0];
    assert_eq!([0.5, 0.7, 1.4, 9.0].map(limit), [118, 100, 71, 50]);
}

#[test]
fn a_rise_in_latency_is_a_queue_only_once_a_fall_has_confirmed_it() {
    let mut search = steady((false, false));
    // Twice the latency at 200 says that 100 are busy, and the cut goes a tenth below that.
    assert_eq!(search.limits([0.5, 1.0]), [200, 90]);
    assert!(search.capacity() == 200.0 && !search.has_found_a_queue());
    assert_eq!(search.limits([0.5]), [140]);
    assert!(search.has_found_a_queue());

    let mut search = steady((false, false));
    assert_eq!(search.limits([0.5, 1.0, 1.0]), [200, 90, 200]);
    assert!(!search.has_risen && search.unloaded_millis() == 1_000);
}

#[test]
fn work_that_gets_slower_under_a_limit_gets_that_limit_back_and_the_queue_is_to_be_shown_anew() {
    let mut search = steady((true, true));
    // In a surge the answers that it gets prove no rate, so no check finds this first.
    search.signal.is_surge = true;
    assert_eq!(search.limits([9.0; 3]), [50, 25, 85]);
    assert!(search.unloaded_millis() == 9_000 && !search.has_found_a_queue());
}

#[test]
fn a_probe_lowers_the_unloaded_latency_at_once_and_raises_it_only_with_a_second() {
    // A probe fills 0.9/1.4 of the limit. Work that takes half as long begins a descent at half
    // of that.
    let mut search = steady((true, true));
    assert_eq!((search.probe(0.25), search.unloaded_millis()), ([64, 32], 250));
    for (first, second) in [(0.8, 1.0), (1.0, 0.8)] {
        let mut search = steady((true, true));
        assert_eq!((search.probe(first), search.unloaded_millis()), ([64, 100], 500));
        assert_eq!((search.probe(second), search.unloaded_millis()), ([64, 100], 800));
    }
}

#[test]
fn in_thin_traffic_a_cohort_closes_after_a_thirtieth_of_the_timeout() {
    let mut search = steady((false, false));
    for _ in 0..5 {
        let member = search.admit(100, at(0));
        search.record(member, Ending::Served(Duration::from_millis(500)));
    }
    let limit = |millis| {
        search.review(&BOUNDS, at(millis));
        search.limit()
    };
    assert_eq!([999, 1_000].map(limit), [100, 200]);
}

#[test]
fn a_probe_begins_when_it_is_due_if_the_search_is_steady_and_has_found_a_queue() {
    let probes = |mut search: Search, millis| {
        search.probe = Probe { begins: at(10), ends: at(20) };
        search.review(&BOUNDS, at(millis));
        matches!(search.stage, Stage::Probing(_))
    };
    assert_eq!([9, 10].map(|millis| probes(steady((true, true)), millis)), [false, true]);
    assert!(!probes(steady((true, false)), 10));
    assert!(!probes(Search { has_fallen: true, has_risen: true, ..suspected(true) }, 10));
}

#[test]
fn a_probe_that_is_due_outlasts_a_steady_reading_and_is_not_repeated() {
    let mut search = steady((true, true));
    search.probe = Probe { begins: at(0), ends: at(0) };
    search.limits([0.7]);
    assert_eq!(search.probe.begins, at(0));
    search.probe(0.5);
    assert!(search.probe.begins > at(0));
}

#[test]
fn after_a_probe_has_found_quicker_work_the_limit_shrinks_in_proportion() {
    let mut search = steady((true, true));
    search.probe(0.25);
    assert_eq!(search.limits([0.25]), [50]);
}

#[test]
fn after_two_slow_probes_the_quicker_of_them_is_what_a_queue_is_shown_against() {
    let mut search = steady((true, true));
    _ = [0.8, 1.0].map(|seconds| search.probe(seconds));
    assert!(!search.has_risen && search.after(&[(1.1, 100)]).has_risen);
}

#[test]
fn latency_has_risen_with_the_limit_if_both_are_over_a_quarter_higher() {
    let has_risen = |reading| steady((false, false)).after(&[reading]).has_risen;
    assert_eq!([(0.63, 126), (0.63, 125), (0.62, 126)].map(has_risen), [true, false, false]);
}

#[test]
fn a_rise_counts_from_the_last_reading_or_from_the_end_of_the_descent() {
    let has_risen = |readings: [_; 2]| steady((false, false)).after(&readings).has_risen;
    assert!(has_risen([(0.5, 70), (0.7, 100)]));
    assert!(has_risen([(0.6, 120), (0.7, 140)]));
}

#[test]
fn a_fall_counts_from_the_last_reading_or_from_the_slowest() {
    let has_fallen = |readings: [_; 3]| steady((false, false)).after(&readings).has_fallen;
    assert!(has_fallen([(2.0, 100), (1.0, 140), (0.7, 100)]));
    assert!(has_fallen([(1.0, 140), (0.85, 120), (0.7, 100)]));
    assert!(!has_fallen([(1.0, 100), (0.85, 100), (0.7, 100)]));
}

#[test]
fn in_a_confirmed_surge_slow_answers_at_the_same_limit_are_the_queue_of_other_clients() {
    let has_risen = |(is_confirmed, seconds)| {
        Search { is_confirmed, ..steady((true, false)) }.after(&[(seconds, 100)]).has_risen
    };
    assert_eq!([(true, 0.63), (true, 0.62), (false, 0.63)].map(has_risen), [true, false, false]);
}

#[test]
fn until_a_queue_shows_like_readings_refine_an_unloaded_latency_that_is_not_confirmed() {
    let unloaded = |search: Search, seconds| search.after(&[(seconds, 100)]).unloaded_millis();
    // An exact reading moves it a tenth of the way.
    assert_eq!([0.6, 0.7].map(|seconds| unloaded(steady((true, false)), seconds)), [509, 500]);
    assert_eq!(unloaded(steady((true, true)), 0.6), 500);
    assert_eq!(unloaded(Search { is_confirmed: true, ..steady((true, false)) }, 0.6), 500);
}

#[test]
fn only_a_reading_with_a_queue_tells_the_capacity() {
    let capacity =
        |(has_risen, seconds)| steady((true, has_risen)).after(&[(seconds, 100)]).capacity();
    assert_eq!([(true, 1.0), (true, 0.6), (false, 1.0)].map(capacity), [100.0, 0.0, 0.0]);
}

#[test]
fn a_plateau_begins_anew_when_latency_changes_or_the_limit_rises() {
    let begins_at =
        |second| steady((true, true)).after(&[(1.0, 100), second]).level.unwrap().working;
    assert_eq!([(1.2, 50), (1.3, 50), (1.0, 101)].map(begins_at), [100.0, 50.0, 101.0]);
}

#[test]
fn a_dependency_is_starved_below_six_tenths_of_its_answers() {
    let unloaded = |working| {
        let mut search = suspected(false);
        let descent = Descent { from: 400.0, is_first: true, queued: None };
        search.descend(descent, Reading::of(latency(1.0), working), &BOUNDS);
        search.unloaded_millis()
    };
    assert_eq!([119.0, 120.0].map(unloaded), [1_000, 500]);
}

#[test]
fn at_the_lowest_allowed_limit_the_latency_is_taken_for_the_work_unless_calls_have_surged() {
    let unloaded = |is_surge| {
        let mut search = suspected(is_surge);
        let descent = Descent { from: 400.0, is_first: true, queued: None };
        search.descend(descent, Reading::of(latency(1.0), 125.0), &Bounds { min: 125, ..BOUNDS });
        assert!(matches!(search.stage, Stage::Steady));
        search.unloaded_millis()
    };
    assert_eq!([false, true].map(unloaded), [1_000, 500]);
}

#[test]
fn the_first_descent_goes_on_after_a_surge_is_confirmed_until_latency_is_within_a_quarter() {
    let mut search = suspected(true);
    assert_eq!(search.limits([0.68]), [63]);
    assert!(search.is_confirmed);
}

#[test]
fn in_a_confirmed_surge_a_later_descent_ends_at_slow_answers_and_goes_on_after_quick_ones() {
    let after = |seconds| {
        let mut search = Search { is_confirmed: true, ..steady((true, true)) };
        search.begin_descent(100.0, 2.0);
        (search.limits([seconds])[0], search.unloaded_millis())
    };
    assert_eq!([1.0, 0.25].map(after), [(100, 500), (25, 250)]);
}

#[test]
fn the_last_queue_still_tells_the_capacity_after_cuts_that_changed_nothing() {
    // 125 calls at 4 s are 31 a second, which keep 62.5 busy at 2 s. The target for those is 1.44.
    assert_eq!(suspected(true).limits([4.0, 2.0, 2.0, 2.0]), [63, 21, 10, 90]);
}

#[test]
fn a_stall_that_ends_with_no_queue_gets_all_its_calls_back() {
    assert_eq!(stalled().limits([0.5]), [400]);
}

#[test]
fn the_cut_that_checks_a_rise_goes_a_tenth_below_what_is_busy_and_at_most_twice_the_target() {
    let limit = |seconds| steady((false, true)).limits([seconds])[0];
    assert_eq!([0.5, 1.0, 9.0].map(limit), [64, 45, 32]);
}

/// It has found a queue, and is known to manage 200 answers a second.
fn proven() -> Search {
    Search { proven_rate: 200.0, ..steady((true, true)) }
}

#[test]
fn a_limit_that_gets_under_three_fifths_of_the_proven_rate_is_raised_to_what_that_rate_needs() {
    // 100 calls bring 120 answers a second if they take 833 ms. The limit rises 2 to 8 times.
    let limit = |seconds| proven().limits([seconds])[0];
    assert_eq!([0.83, 0.84, 2.0, 9.0].map(limit), [92, 210, 500, 800]);
}

#[test]
fn if_more_calls_then_bring_more_answers_there_was_no_queue() {
    let mut search = proven();
    assert_eq!(search.limits([1.6]), [400]);
    assert!(!search.has_found_a_queue(), "nothing is refused during the check");
    // Four times the calls bring just over twice the answers.
    assert_eq!(search.limits([3.1]), [800]);
    assert!(!search.has_followed() && search.unloaded_millis() == 3_100);
}

#[test]
fn if_they_do_not_the_limit_goes_back_and_the_lower_rate_is_the_proven_one() {
    let mut search = proven();
    assert_eq!(search.limits([1.6, 4.0]), [400, 100]);
    assert!(search.has_found_a_queue() && search.proven_rate.round() == 100.0);
}
