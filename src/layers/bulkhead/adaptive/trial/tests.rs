use super::super::search::tests::{BOUNDS, at, concluded};
use super::*;

/// A trial that has begun with 100 calls, as it stands after some time.
#[derive(Clone, Copy)]
struct Case {
    millis: u64,
    answered: u32,
    lost: u32,
    timed_out: u32,
    load: Load,
    /// Whether latency has fallen with the limit, and has risen with it.
    followed: (bool, bool),
    capacity: f64,
    is_surge: bool,
}

const FIRST: Load = Load { working: 100, held: 0 };

/// 100 answers a second, and a surplus that would take just over 5 s to work off.
const FLOODED: Case = Case {
    millis: 2_000,
    answered: 200,
    lost: 0,
    timed_out: 0,
    load: Load { working: 100, held: 501 },
    followed: (true, true),
    capacity: 100.0,
    is_surge: true,
};

/// At the trial's end, with 100 answers a second and a surplus of just 8% of them.
const ENDED: Case = Case {
    millis: 15_000,
    answered: 1_500,
    load: Load { working: 100, held: 120 },
    followed: (true, false),
    ..FLOODED
};

impl Case {
    fn held(self, held: u32) -> Self {
        Self { load: Load { held, ..self.load }, ..self }
    }

    fn result(self) -> Option<TrialResult> {
        let mut trial = Trial::new(&BOUNDS, FIRST, at(0));
        (0..self.answered).for_each(|_| trial.record(Ending::Other));
        (0..self.timed_out).for_each(|_| trial.record(Ending::TimedOut(Duration::ZERO)));
        (0..self.lost).for_each(|_| trial.lost());
        let search = concluded(self.followed, self.capacity, self.is_surge, false);
        trial.review(&search, &BOUNDS, self.load, at(self.millis))
    }
}

const OVERLOADED: Option<TrialResult> = Some(TrialResult::Overloaded);
const CLEAR: Option<TrialResult> = Some(TrialResult::Clear);

#[test]
fn refusing_begins_early_only_for_a_proven_queue_and_a_hopeless_surplus() {
    assert_eq!([FLOODED, FLOODED.held(500)].map(Case::result), [OVERLOADED, None]);
    for followed in [(true, false), (false, true)] {
        assert_eq!(Case { followed, ..FLOODED }.result(), None);
    }
    let partly_gone = |held| Case { lost: 200, timed_out: 100, ..FLOODED }.held(held).result();
    assert_eq!([201, 200].map(partly_gone), [OVERLOADED, None]);
}

#[test]
fn nothing_is_refused_unless_calls_are_held_and_more_come_than_it_can_serve() {
    let results = [350.0, 350.5].map(|capacity| Case { capacity, ..FLOODED }.result());
    assert_eq!(results, [OVERLOADED, None]);
    assert_eq!(Case { lost: 900, ..FLOODED }.held(0).result(), None);
}

#[test]
fn at_its_end_a_growing_surplus_needs_latency_that_fell_or_timeouts() {
    let results = [ENDED, ENDED.held(119), Case { millis: 14_999, ..ENDED }].map(Case::result);
    assert_eq!(results, [OVERLOADED, CLEAR, None]);
    let unproven = |timed_out| Case { timed_out, followed: (false, false), ..ENDED }.result();
    assert_eq!([78, 77].map(unproven), [OVERLOADED, CLEAR]);
}

#[test]
fn it_ends_before_the_bulkhead_is_full_unless_more_calls_come_than_usual() {
    let result =
        |is_surge, held| Case { is_surge, followed: (false, false), ..FLOODED }.held(held).result();
    assert_eq!([result(false, 7_900), result(false, 7_899)], [CLEAR, None]);
    assert_eq!(result(true, 7_900), None);
}

/// The finding at `millis`, for a surplus that was 300 at `peaked`, after 50 answers.
fn after_peak(
    search: &Search,
    (peaked, millis): (u64, u64),
    answers: u32,
    load: Load,
) -> Option<TrialResult> {
    let mut trial = Trial::new(&BOUNDS, FIRST, at(0));
    (0..50).for_each(|_| trial.record(Ending::Other));
    trial.review(search, &BOUNDS, Load { held: 300, ..FIRST }, at(peaked));
    (0..answers).for_each(|_| trial.record(Ending::Other));
    trial.review(search, &BOUNDS, load, at(millis))
}

#[test]
fn a_surplus_that_has_levelled_is_cleared_once_its_calls_have_turned_over() {
    let [plain, confirmed] = [false, true].map(|it| concluded((false, false), 0.0, true, it));
    // 20 more than at the peak is within what a batch of 420 wavers by.
    let wavering = Load { held: 320, ..FIRST };
    for (search, peaked, cleared) in
        [(&plain, 1_000, 3_000), (&plain, 3_000, 6_000), (&confirmed, 1_000, 6_000)]
    {
        let result = |millis, answers, load| after_peak(search, (peaked, millis), answers, load);
        assert_eq!(result(cleared, 420, wavering), CLEAR);
        assert_eq!([result(cleared - 1, 420, wavering), result(cleared, 419, wavering)], [None; 2]);
        assert_eq!(result(cleared, 999, Load { held: 321, ..FIRST }), None);
    }
}

#[test]
fn a_limit_that_is_hardly_in_use_is_cleared_sooner() {
    let search = concluded((false, false), 0.0, true, false);
    let result = |answers, working, held| {
        after_peak(&search, (1_000, 3_000), answers, Load { working, held })
    };
    assert_eq!(result(30, 74, 0), CLEAR);
    assert_eq!([result(29, 74, 0), result(30, 75, 0), result(30, 74, 1)], [None; 3]);
}

#[test]
fn a_surplus_that_is_a_fifth_below_its_peak_is_not_growing() {
    let search = concluded((true, false), 0.0, true, false);
    let result = |held| after_peak(&search, (14_000, 15_000), 0, Load { held, ..FIRST });
    assert_eq!([240, 239].map(result), [OVERLOADED, CLEAR]);
}

#[test]
fn refusing_ends_after_a_whole_window_in_which_a_tenth_at_most_was_refused() {
    // The unloaded latency is 500 ms, so a window lasts for 2 s.
    let search = concluded((true, true), 0.0, true, true);
    let are_few = |(ended, refused, millis)| {
        let mut refusals = Refusals::new(at(0));
        (0..ended).for_each(|_| refusals.ended());
        (0..refused).for_each(|_| refusals.lost());
        refusals.are_few(&search, &BOUNDS, at(millis))
    };
    assert_eq!([(45, 5, 2_000), (1, 0, 15_000)].map(are_few), [true; 2]);
    assert_eq!([(44, 6, 2_000), (49, 0, 14_999), (45, 5, 1_999)].map(are_few), [false; 3]);
}
