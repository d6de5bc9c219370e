//! The whole limit before a dependency with workers and a queue, in steps of a millisecond.

use std::collections::VecDeque;

use super::search::tests::{BOUNDS, at, stalled, steady};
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

fn moment(millis: u64) -> Moment {
    Moment::default() + Duration::from_millis(millis + 1)
}

#[derive(Default)]
struct Model {
    limit: Adaptive,
    /// The held calls, oldest first, with when each came and when it gives up.
    held: VecDeque<(u64, u64)>,
    /// When each began, and for those that a worker has, when they end.
    queued: VecDeque<(u64, Option<Cohort>)>,
    running: Vec<(u64, u64, Option<Cohort>)>,
}

impl Model {
    fn load(&self) -> Load {
        Load {
            working: (self.queued.len() + self.running.len()) as u32,
            held: self.held.len() as u32,
        }
    }

    fn step(&mut self, millis: u64, conditions: Conditions, second: &mut Second) {
        let now = moment(millis);
        while let Some(at) = self.running.iter().position(|(_, ends, _)| *ends <= millis) {
            let (began, _, cohort) = self.running.swap_remove(at);
            let took = Duration::from_millis(millis - began);
            self.limit.end(cohort, Ending::Served(took), self.load(), now);
            (second.served, second.slowest) =
                (second.served + 1, second.slowest.max(millis - began));
        }
        let so_far = |millis| millis * conditions.calls_a_second / 1_000;
        for _ in so_far(millis)..so_far(millis + 1) {
            if self.limit.arrive(BOUNDS, false, self.load(), now) {
                self.queued.push_back((millis, None));
            } else {
                let wait = self.limit.decision().max_wait.unwrap_or(BOUNDS.timeout);
                self.held.push_back((millis, millis + wait.as_millis() as u64));
            }
        }
        let cap = self.limit.decision().cap;
        second.had_a_cap |= cap.is_some();
        while let Some(&(oldest, _)) = self.held.front()
            && cap.is_none_or(|cap| self.load().working < cap)
        {
            if moment(oldest) < self.limit.in_order_before(now) {
                self.held.pop_front();
            } else {
                self.held.pop_back();
            }
            let load = Load { working: self.load().working + 1, ..self.load() };
            self.queued.push_back((millis, self.limit.admit(load, now)));
        }
        // Going through a long backlog every millisecond would make the tests slow.
        if millis.is_multiple_of(100) {
            let before = self.held.len();
            self.held.retain(|(_, gives_up)| *gives_up > millis);
            for _ in self.held.len()..before {
                second.refused += 1;
                self.limit.lost();
            }
        }
        while self.running.len() < conditions.workers
            && let Some((began, cohort)) = self.queued.pop_front()
        {
            let work = fastrand::u64(conditions.work / 2..=conditions.work * 3 / 2);
            self.running.push((began, millis + work, cohort));
        }
    }
}

/// Plays each of the conditions for so many seconds, and returns the seconds of each.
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
fn a_flood_is_held_until_its_backlog_is_hopeless_and_the_limit_goes_when_it_has_passed() {
    let [before, flood, after] = play([(5, CALM), (60, FLOOD), (15, CALM)]);
    assert!(before.iter().all(|second| !second.had_a_cap));
    // The backlog grows by a second's work each second, and is hopeless at 20 seconds' work.
    let first_refusal = flood.iter().position(|second| second.refused > 0);
    assert!(flood[0].had_a_cap && matches!(first_refusal, Some(18..=21)), "{flood:?}");
    assert_well_limited(&flood[1..], 1_000, 50);
    assert!(after[1..].iter().all(|second| second.refused == 0), "{after:?}");
    assert!(!after[14].had_a_cap, "{after:?}");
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
        let [_, changed] = play([(5, roomy), (25, changed)]);
        assert!(changed.iter().all(|second| second.refused == 0), "{changed:?}");
        assert!(changed[20..].iter().all(|second| !second.had_a_cap), "{changed:?}");
    }
}

#[test]
fn a_burst_that_can_be_served_in_half_of_the_timeout_is_never_refused() {
    // Its backlog is 15 seconds' work, of which calm traffic lets 0.6 be done each second.
    let [_, batch, after] = play([(5, CALM), (15, FLOOD), (40, CALM)]);
    assert!(batch.iter().chain(&after).all(|second| second.refused == 0), "{after:?}");
    assert!(!after[39].had_a_cap);
}

#[test]
fn a_dependency_that_falls_silent_is_capped_though_no_call_ends() {
    let [_, silent] = play([(5, CALM), (4, Conditions { work: 1_000_000, ..CALM })]);
    assert!(!silent[0].had_a_cap && silent[3].had_a_cap, "{silent:?}");
}

#[test]
fn calls_have_time_to_spare_if_an_attempt_takes_half_of_it_at_most() {
    let bounds = |millis| Bounds { attempt: Duration::from_millis(millis), ..BOUNDS };
    assert!(bounds(15_000).has_time_to_spare() && !bounds(15_001).has_time_to_spare());
}

#[test]
fn the_limit_keeps_to_the_options_and_is_never_zero() {
    let allow = |(min, limit)| Bounds { min, max: 9, ..BOUNDS }.allow(limit);
    assert_eq!([(3, 2.0), (3, 5.0), (3, 10.0), (0, 0.0)].map(allow), [3.0, 5.0, 9.0, 1.0]);
}

const IDLE: Load = Load { working: 0, held: 0 };

#[test]
fn a_caller_in_a_hurry_takes_only_an_eighth_off_the_time_that_calls_are_taken_to_have() {
    let mut limit = Adaptive::default();
    let allowed = |seconds| {
        limit.arrive(
            Bounds { allowed: Duration::from_secs(seconds), ..BOUNDS },
            false,
            IDLE,
            at(0),
        );
        limit.bounds.allowed.as_secs()
    };
    assert_eq!([64, 1, 1, 64].map(allowed), [64, 56, 49, 64]);
}

/// Returns a limit of 100 that has found a queue, with an unloaded latency of 500 ms.
fn limited(phase: Phase) -> Adaptive {
    let limit = Some(Box::new(Limit { search: steady((true, true)), phase }));
    Adaptive { bounds: BOUNDS, limit, ..Adaptive::default() }
}

#[test]
fn while_it_watches_there_is_no_cap_and_arrivals_are_skipped_until_a_stall_could_show() {
    let mut limit = Adaptive::default();
    assert!(!limit.arrive(BOUNDS, false, IDLE, at(0)));
    assert!(limit.decision() == Decision { check_at: at(2_000), ..Decision::default() });
    assert_eq!(limit.in_order_before(at(0)), Moment::NEVER);
}

#[test]
fn on_trial_calls_are_held_in_order_until_it_is_reviewed() {
    let limit = limited(Phase::OnTrial(Trial::new(&BOUNDS, IDLE, at(0))));
    let expected = Decision { cap: Some(100), review_at: Some(at(15_000)), ..Decision::default() };
    assert!(limit.decision() == expected);
    assert_eq!(limit.in_order_before(at(0)), Moment::NEVER);
}

#[test]
fn while_limiting_the_newest_go_first_and_wait_for_two_unloaded_latencies_at_most() {
    let limit = limited(Phase::Limiting(Refusals::new(at(0))));
    let max_wait = Some(Duration::from_secs(1));
    assert!(limit.decision() == Decision { cap: Some(100), max_wait, ..Decision::default() });
    assert_eq!(limit.in_order_before(at(0)), Moment::default());
}

#[test]
fn limiting_goes_on_for_as_long_as_calls_are_refused() {
    let goes_on = |refused| {
        let mut limit = limited(Phase::Limiting(Refusals::new(at(0))));
        (0..refused).for_each(|_| limit.lost());
        (0..50).for_each(|_| limit.end(None, Ending::Other, IDLE, at(0)));
        limit.review(IDLE, at(2_000));
        limit.decision().max_wait.is_some()
    };
    assert_eq!([0, 50].map(goes_on), [false, true]);
}

#[test]
fn a_scout_passes_the_cap_of_a_stall() {
    let phase = Phase::OnTrial(Trial::new(&BOUNDS, IDLE, at(0)));
    let limit = Some(Box::new(Limit { search: stalled(), phase }));
    let mut limit = Adaptive { limit, ..Adaptive::default() };
    assert_eq!([0, 1].map(|millis| limit.arrive(BOUNDS, false, IDLE, at(millis))), [true, false]);
}

#[test]
fn held_calls_count_towards_the_load() {
    assert_eq!(Load { working: 3, held: 4 }.total(), 7.0);
}

#[test]
fn the_limit_is_steered_by_real_work_and_never_by_hits() {
    let cap_after = |millis| {
        let mut limit = limited(Phase::Limiting(Refusals::new(at(0))));
        let (load, served) =
            (Load { working: 100, held: 0 }, |it| Ending::Served(Duration::from_millis(it)));
        limit.end(None, served(1_400), load, at(0));
        let members: Vec<_> = (0..200).map(|_| limit.admit(load, at(0))).collect();
        members.into_iter().for_each(|member| limit.end(member, served(millis), load, at(0)));
        limit.decision().cap.unwrap()
    };
    // Twice the latency that it steers for lowers the limit.
    assert!(cap_after(1_400) < 100);
    assert_eq!(cap_after(1), 100);
}
