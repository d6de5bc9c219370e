//! Each trial begins at time 0 with 100 calls at work. The timeout is 30 s.

use std::time::Duration;

use super::super::search::tests::{BOUNDS, TIGHT, at, stalled, steady, with_capacity};
use super::*;

const OVERLOADED: Option<TrialResult> = Some(TrialResult::Overloaded);
const CLEAR: Option<TrialResult> = Some(TrialResult::Clear);

const TIMED_OUT: Ending = Ending::TimedOut(Duration::ZERO);
const LEFT: Ending = Ending::Left(Duration::ZERO);

fn held(held: u32) -> Load {
    Load { working: 100, held }
}

/// Returns a trial in which so many calls have ended in each way.
fn after(endings: &[(u32, Ending)]) -> Trial {
    let (mut trial, search) = (Trial::new(&BOUNDS, held(0), at(0)), steady((false, false)));
    for (count, ending) in endings {
        (0..*count).for_each(|_| trial.record(*ending, &search, held(0), at(0)));
    }
    trial
}

#[test]
fn a_backlog_is_hopeless_if_it_would_take_two_thirds_of_the_timeout() {
    // 100 answers a second work off 2,000 calls in 20 s.
    for answer in [Ending::Served(Duration::ZERO), Ending::Hit(Duration::ZERO), Ending::Other] {
        let search = steady((true, true));
        let result =
            |count| after(&[(300, answer)]).review(&search, &BOUNDS, held(count), at(3_000));
        assert_eq!([2_000, 2_001].map(result), [None, OVERLOADED]);
    }
}

#[test]
fn the_measured_capacity_counts_if_the_search_has_kept_answers_below_it() {
    let search = with_capacity(150.0);
    let result =
        |count| after(&[(300, Ending::Other)]).review(&search, &BOUNDS, held(count), at(3_000));
    assert_eq!([3_000, 3_001].map(result), [None, OVERLOADED]);
}

#[test]
fn calls_that_gave_up_belong_to_the_backlog_until_none_is_held() {
    let search = with_capacity(100.0);
    let mut trial = after(&[(500, LEFT)]);
    let mut result = |count| trial.review(&search, &BOUNDS, held(count), at(1_000));
    assert_eq!([1_500, 1_501, 0, 1_501].map(&mut result), [None, OVERLOADED, None, None]);
}

#[test]
fn latency_that_has_followed_the_limit_only_one_way_keeps_the_trial_open_and_refuses_nothing() {
    for followed in [(true, false), (false, true)] {
        let mut trial = after(&[]);
        let mut result = |millis| trial.review(&steady(followed), &BOUNDS, held(9_000), at(millis));
        assert_eq!([1_000, 15_000, 60_000].map(&mut result), [None; 3]);
    }
}

#[test]
fn with_no_sign_of_a_queue_it_ends_after_half_of_the_time_or_a_sixth_if_there_is_none_to_spare() {
    for (bounds, ends) in [(BOUNDS, 15_000), (TIGHT, 5_000)] {
        let mut trial = Trial::new(&bounds, held(0), at(0));
        let result =
            |millis| trial.review(&steady((false, false)), &bounds, held(9_000), at(millis));
        assert_eq!([ends - 1, ends].map(result), [None, CLEAR]);
    }
}

#[test]
fn timeouts_of_more_than_two_and_one_in_twenty_prove_an_overload_at_the_trials_end() {
    let result = |(timeouts, millis)| {
        let mut trial = after(&[(100, Ending::Other), (timeouts, TIMED_OUT)]);
        trial.review(&steady((false, false)), &BOUNDS, held(9_000), at(millis))
    };
    assert_eq!([(7, 15_000), (8, 15_000), (8, 14_999)].map(result), [CLEAR, OVERLOADED, None]);
}

#[test]
fn a_trial_that_had_a_sign_at_its_end_has_no_end_any_more() {
    let mut trial = after(&[]);
    trial.review(&steady((false, true)), &BOUNDS, held(1), at(15_000));
    assert_eq!(trial.until, None);
    assert_eq!(trial.review(&steady((false, false)), &BOUNDS, held(1), at(16_000)), None);
}

#[test]
fn it_ends_once_none_is_held_and_there_has_been_no_backlog_for_a_sixth_of_the_timeout() {
    // Up to half of the limit of 100 is held by chance.
    for (count, calm) in [(50, 5_000), (51, 6_000)] {
        let (mut trial, search) = (after(&[(900, Ending::Other)]), steady((true, true)));
        trial.review(&search, &BOUNDS, held(count), at(1_000));
        let result = |(count, millis)| trial.review(&search, &BOUNDS, held(count), at(millis));
        assert_eq!([(0, calm - 1), (1, calm), (0, calm)].map(result), [None, None, CLEAR]);
    }
}

#[test]
fn the_newest_go_first_once_more_than_a_quarter_of_the_first_calls_have_given_up() {
    let before = |lost| after(&[(lost, LEFT)]).in_order_before(&BOUNDS, at(20_000));
    // Those who have waited for half of the timeout still go in order.
    assert_eq!([25, 26].map(before), [Moment::NEVER, at(5_000)]);
}

#[test]
fn in_a_stall_a_scout_goes_at_once_and_then_every_sixteen_usual_latencies() {
    let mut trial = after(&[]);
    let wants = |millis| trial.wants_scout(&stalled(), false, at(millis));
    assert_eq!([0, 0, 7_999, 8_000].map(wants), [true, false, false, true]);
}

#[test]
fn uploads_scout_in_turns_of_their_own() {
    let mut trial = after(&[]);
    let wants = |is_upload| trial.wants_scout(&stalled(), is_upload, at(0));
    assert_eq!([true, true, false, false].map(wants), [true, false, true, false]);
}

#[test]
fn no_scout_goes_unless_the_dependency_is_silent() {
    assert!(!after(&[]).wants_scout(&steady((false, false)), false, at(0)));
    for ending in [Ending::Other, TIMED_OUT] {
        assert!(!after(&[(1, ending)]).wants_scout(&stalled(), false, at(0)));
    }
}

#[test]
fn there_is_no_stall_if_the_first_answer_overtakes_half_of_the_calls_before_it() {
    let result = |mut trial: Trial, search: Search, took, working| {
        let (took, load) = (Duration::from_millis(took), Load { working, held: 1 });
        trial.record(Ending::Served(took), &search, load, at(1_000));
        trial.review(&search, &BOUNDS, load, at(1_000))
    };
    assert_eq!(result(after(&[]), stalled(), 1_000, 50), CLEAR);
    // A call that began before the trial is no scout.
    assert_eq!(result(after(&[]), stalled(), 1_001, 50), None);
    assert_eq!(result(after(&[]), stalled(), 1_000, 49), None);
    assert_eq!(result(after(&[(1, Ending::Other)]), stalled(), 1_000, 50), None);
    assert_eq!(result(after(&[]), steady((false, false)), 1_000, 50), None);
}
