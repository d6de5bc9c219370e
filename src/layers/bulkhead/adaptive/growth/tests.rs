use super::super::search::tests::{BOUNDS, at, latency};
use super::*;

fn working(working: u32) -> Load {
    Load { working, held: 0 }
}

/// It is used to 20 calls that take 100 ms, which makes 200 a second.
fn settled() -> Growth {
    let mut growth =
        Growth { usual: Some(latency(0.1)), usual_gap: Some(0.005), ..Growth::default() };
    growth.resume(latency(0.1), working(20), at(0));
    growth
}

/// A round of 16 answers that each took `took` ms, at whose end there are `calls`.
fn round(growth: &mut Growth, took: u64, calls: u32, ends: u64) -> Option<OverloadSignal> {
    let ending = Ending::Served(Duration::from_millis(took));
    (0..16).filter_map(|_| growth.record(ending, &BOUNDS, working(calls), at(ends))).last()
}

#[test]
fn a_backlog_is_large_if_it_is_beyond_chance_and_has_doubled_the_calls() {
    for (usual, least) in [(0.0, 8.0), (4.0, 14.0), (100.0, 100.0)] {
        assert!(is_large(least, usual + least) && !is_large(least - 0.5, usual + least - 0.5));
    }
}

#[test]
fn a_surge_is_suspect_if_many_calls_pile_up_while_answers_get_slower() {
    let signal = round(&mut settled(), 151, 80, 40).unwrap();
    assert!(signal.is_surge && signal.reading.working == 80.0);
    assert_eq!([signal.rate, signal.busy], [400.0, 40.0]);
    assert_eq!(round(&mut settled(), 151, 80, 160).unwrap().busy, 20.0);

    assert!(round(&mut settled(), 149, 80, 40).is_none());
    assert!(round(&mut settled(), 151, 43, 40).is_some());
    assert!(round(&mut settled(), 151, 41, 40).is_none());
}

#[test]
fn a_surge_is_more_than_one_and_a_half_times_the_usual_calls_beyond_chance() {
    // 75.4 calls have come, of which 58 are beyond doubt. That is 1.5 times what 193 ms bring.
    assert_eq!(
        [193, 194].map(|ends| round(&mut settled(), 151, 80, ends).is_some()),
        [true, false]
    );
}

#[test]
fn a_backlog_that_is_soon_worked_off_is_not_suspect() {
    assert_eq!([21, 19].map(|ends| round(&mut settled(), 151, 80, ends).is_some()), [true, false]);
}

#[test]
fn calls_that_were_lost_add_to_the_backlog_and_a_trial_leaves_its_excess_there() {
    let mut growth = settled();
    growth.resume(latency(0.1), working(50), at(0));
    assert_eq!(growth.backlog.height, 30.0);
    growth.lost();
    growth.record(Ending::TimedOut(Duration::ZERO), &BOUNDS, working(50), at(0));
    round(&mut growth, 100, 55, 80);
    assert!((growth.backlog.height - (30.0 + 5.0 + 2.0 - 17.0 * DRIFT)).abs() < 1e-9);
}

#[test]
fn what_is_usual_follows_only_the_rounds_without_a_backlog() {
    // With 27 calls the backlog is 6.4, and with 28 it is 7.4. Chance explains 7.2 and 7.3.
    let usual_after = |calls| {
        let mut growth = settled();
        round(&mut growth, 900, calls, 559);
        [growth.usual.unwrap().mean, growth.usual_gap.unwrap()].map(|it| (it * 1e4).round())
    };
    assert_eq!([27, 28].map(usual_after), [[2_000.0, 75.0], [1_000.0, 50.0]]);
}

#[test]
fn rounds_lengthen_with_the_backlogs_life_unless_the_calls_have_grown_by_half() {
    for (calls, answers) in [(29, 30), (30, 16)] {
        let mut growth = settled();
        growth.backlog.answers = 90;
        let ends_round = |_: &u32| {
            growth.record(Ending::Served(Duration::ZERO), &BOUNDS, working(calls), at(80));
            growth.round.ended == 0
        };
        assert_eq!((1..99).find(ends_round), Some(answers));
    }
}

#[test]
fn a_stall_is_a_long_silence_in_which_many_calls_come() {
    // It takes a fifteenth of the timeout, or 16 usual latencies.
    for (usual, long) in [(0.1, 2_000), (0.5, 8_000)] {
        let mut growth = settled();
        growth.usual = Some(latency(usual));
        assert!(growth.check_for_stall(&BOUNDS, working(42), at(long - 1)).is_none());
        assert!(growth.check_for_stall(&BOUNDS, working(41), at(long + 1)).is_none());
        assert_eq!(growth.check_at.since(at(long + 1)).as_millis(), u128::from(long / 8));
        let reading = growth.check_for_stall(&BOUNDS, working(42), at(long + 1)).unwrap().reading;
        assert_eq!((reading.latency.seconds() * 1e3).round(), long as f64);
    }
}
