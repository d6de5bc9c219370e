//! The whole limit before a dependency with workers and a queue, in steps of a millisecond.

use std::collections::VecDeque;

use super::search::tests::BOUNDS;
use super::*;

/// What holds in some second.
#[derive(Clone, Copy)]
struct Conditions {
    calls_a_second: u64,
    workers: usize,
    /// Each call takes between half and one and a half of this many milliseconds.
    work: u64,
}

const CALM: Conditions = Conditions { calls_a_second: 400, workers: 50, work: 50 };
/// The capacity is 1,000 a second.
const FLOOD: Conditions = Conditions { calls_a_second: 2_000, ..CALM };

#[derive(Clone, Copy, Debug, Default)]
struct Second {
    served: u64,
    refused: u64,
    slowest: u64,
    had_a_cap: bool,
}

#[derive(Default)]
struct Model {
    limit: Adaptive,
    held: u32,
    /// When each began, and for those that a worker has, when they end.
    queued: VecDeque<(u64, Option<Cohort>)>,
    running: Vec<(u64, u64, Option<Cohort>)>,
}

impl Model {
    fn load(&self) -> Load {
        Load { working: (self.queued.len() + self.running.len()) as u32, held: self.held }
    }

    fn step(&mut self, millis: u64, conditions: Conditions, second: &mut Second) {
        let now = Moment::default() + Duration::from_millis(millis + 1);
        while let Some(at) = self.running.iter().position(|(_, ends, _)| *ends <= millis) {
            let (began, _, cohort) = self.running.swap_remove(at);
            let took = Duration::from_millis(millis - began);
            self.limit.end(cohort, Ending::Served(took), self.load(), now);
            (second.served, second.slowest) =
                (second.served + 1, second.slowest.max(millis - began));
        }
        let so_far = |millis| millis * conditions.calls_a_second / 1_000;
        for _ in so_far(millis)..so_far(millis + 1) {
            assert!(self.limit.arrive(BOUNDS, self.load(), now));
            self.held += 1;
        }
        let Decision { cap, hold_until, .. } = self.limit.decision();
        second.had_a_cap |= cap.is_some();
        while self.held > 0 && cap.is_none_or(|cap| self.load().working < cap) {
            self.held -= 1;
            let load = Load { working: self.load().working + 1, held: self.held };
            self.queued.push_back((millis, self.limit.admit(load, now)));
        }
        while self.held > 0 && hold_until.is_none() {
            (self.held, second.refused) = (self.held - 1, second.refused + 1);
            self.limit.lost();
        }
        while self.running.len() < conditions.workers
            && let Some((began, cohort)) = self.queued.pop_front()
        {
            let work = fastrand::u64(conditions.work / 2..=conditions.work * 3 / 2);
            self.running.push((began, millis + work, cohort));
        }
    }
}

/// Plays each weather for so many seconds, and gives the seconds of each.
fn play<const N: usize>(spells: [(u64, Conditions); N]) -> [Vec<Second>; N] {
    fastrand::seed(1);
    let (mut model, mut clock) = (Model::default(), 0..);
    spells.map(|(seconds, conditions)| {
        let second = |_| {
            let mut second = Second::default();
            clock
                .by_ref()
                .take(1_000)
                .for_each(|millis| model.step(millis, conditions, &mut second));
            second
        };
        (0..seconds).map(second).collect()
    })
}

/// Checks that the seconds serve nine tenths of `capacity`, most of them with a short queue.
#[track_caller]
fn assert_well_limited(seconds: &[Second], capacity: u64, work: u64) {
    let served: u64 = seconds.iter().map(|second| second.served).sum();
    let quick = seconds.iter().filter(|second| second.slowest <= 3 * work).count();
    assert!(served * 10 >= 9 * capacity * seconds.len() as u64, "{seconds:?}");
    assert!(quick * 4 >= 3 * seconds.len(), "{seconds:?}");
}

#[test]
fn a_flood_is_refused_within_seconds_and_the_limit_goes_when_it_has_passed() {
    let [before, flood, after] = play([(5, CALM), (25, FLOOD), (12, CALM)]);
    assert!(before.iter().all(|second| !second.had_a_cap));
    assert!(flood[0].had_a_cap && flood[0].refused == 0 && flood[7].refused > 0, "{flood:?}");
    assert_well_limited(&flood[8..], 1_000, 50);
    assert!(
        after[1..].iter().all(|second| second.refused == 0) && !after[11].had_a_cap,
        "{after:?}"
    );
}

#[test]
fn a_flood_from_the_first_moment_is_limited_too() {
    let [flood] = play([(35, FLOOD)]);
    assert_well_limited(&flood[20..], 1_000, 50);
}

#[test]
fn the_limit_follows_a_dependency_that_loses_workers_and_gets_more() {
    let with = |workers| Conditions { workers, calls_a_second: 800, ..CALM };
    let [_, few, more] = play([(5, with(50)), (35, with(10)), (20, with(25))]);
    assert_well_limited(&few[20..], 200, 50);
    assert_well_limited(&more[8..], 500, 50);
}

#[test]
fn the_limit_follows_work_that_gets_slower_or_quicker_during_a_flood() {
    for work in [25, 150] {
        let flood = Conditions { calls_a_second: 3_000, ..CALM };
        let [_, _, changed] = play([(5, CALM), (12, flood), (45, Conditions { work, ..flood })]);
        assert_well_limited(&changed[25..], 50_000 / work, work);
    }
}

#[test]
fn slower_work_and_more_calls_are_never_refused_while_nothing_queues() {
    let roomy = Conditions { workers: 5_000, ..CALM };
    for changed in
        [Conditions { work: 500, ..roomy }, Conditions { calls_a_second: 3_000, ..roomy }]
    {
        let [_, changed] = play([(5, roomy), (20, changed)]);
        assert!(changed.iter().all(|second| second.refused == 0), "{changed:?}");
        assert!(changed[10..].iter().all(|second| !second.had_a_cap), "{changed:?}");
    }
}

#[test]
fn a_batch_that_queues_and_is_done_is_never_refused() {
    let [_, batch, after] = play([(5, CALM), (1, FLOOD), (15, CALM)]);
    assert!(batch.iter().chain(&after).all(|second| second.refused == 0), "{after:?}");
    assert!(!after[14].had_a_cap);
}

#[test]
fn a_dependency_that_falls_silent_is_capped_though_no_call_ends() {
    let [_, silent] = play([(5, CALM), (4, Conditions { work: 1_000_000, ..CALM })]);
    assert!(!silent[0].had_a_cap && silent[3].had_a_cap, "{silent:?}");
}

#[test]
fn only_429s_bring_the_throttle_and_it_goes_when_they_have_stopped() {
    let (mut limit, load) = (Adaptive::default(), Load { working: 0, held: 0 });
    let mut passed = |ending, seconds: std::ops::Range<u64>| {
        let passes = |millis: &u64| {
            let now = Moment::default() + Duration::from_millis(*millis + 1);
            let passes = limit.arrive(BOUNDS, load, now);
            if passes {
                limit.end(None, ending, load, now);
            }
            passes
        };
        (seconds.start * 1_000..seconds.end * 1_000).filter(passes).count()
    };
    assert_eq!(passed(Ending::Other, 0..2), 2_000);
    assert!((1_100..1_500).contains(&passed(Ending::TooMany, 2..5)));
    assert!(passed(Ending::Other, 5..7) < 1_000);
    assert_eq!(passed(Ending::Other, 7..8), 1_000);
}
