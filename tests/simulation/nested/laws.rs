//! No write happens twice, and a dependency is blamed only for what it did.

use super::draw::{Scenario, Way, Work};
use super::world::{Fallback, History, Visit};

/// Each law that was broken, with the first place where it was.
pub fn broken(scenario: &Scenario, history: &History) -> Vec<(&'static str, String)> {
    let innermost = scenario.innermost();
    let mut breaks = history.breaks.iter();
    let blamed = breaks.find(|(policy, host, _)| *policy == innermost && host.contains("healthy"));
    let for_give_up = history.breaks.iter().find(|(.., is_for_give_up)| *is_for_give_up);
    let describe = |call: usize| {
        let fallbacks: Vec<_> = history.fallbacks.iter().filter(|it| it.call == call).collect();
        format!("{:?}\n{:?}\n{fallbacks:?}", scenario.arrivals[call], visits(history, call))
    };
    let first = |is_broken: fn(&Scenario, &History, usize) -> bool| {
        (0..scenario.arrivals.len()).find(|call| is_broken(scenario, history, *call)).map(describe)
    };
    let found = [
        ("a POST was written twice", first(post_was_written_twice)),
        ("a POST was written under two keys", first(post_had_two_keys)),
        ("SQL was committed twice", first(sql_was_committed_twice)),
        ("a request ran beside itself", first(request_ran_beside_itself)),
        ("a COMMIT followed one in doubt", first(commit_followed_doubt)),
        ("a fallback hid a COMMIT in doubt", first(fallback_hid_doubt)),
        ("a give-up was retried", history.retried_give_ups.first().copied().map(describe)),
        ("a healthy dependency was blamed", blamed.map(|opening| format!("{opening:?}"))),
        ("a give-up was counted", for_give_up.map(|opening| format!("{opening:?}"))),
        ("a circuit stayed open", (!history.has_recovered).then(String::new)),
        ("a slot stayed taken", (history.slots_left_taken > 0).then(String::new)),
    ];
    found.into_iter().filter_map(|(law, how)| Some((law, how?))).collect()
}

fn visits(history: &History, call: usize) -> Vec<&Visit> {
    history.visits.iter().filter(|visit| visit.call == call).collect()
}

/// Whether every level is a layer that sees the very request which the dependency gets.
fn is_passed_through(scenario: &Scenario, call: usize) -> bool {
    let arrival = &scenario.arrivals[call];
    let levels = &arrival.levels[..scenario.names.len() - 1];
    !arrival.is_behind_get && levels.iter().all(|level| level.way != Way::Closure)
}

fn is_open_at(visit: &Visit, time: u64) -> bool {
    visit.at <= time && visit.ended.is_none_or(|ended| time < ended)
}

fn overlap(visits: &[&Visit]) -> bool {
    let is_open =
        |(at, later): (usize, &&Visit)| visits[..at].iter().any(|it| is_open_at(it, later.at));
    visits.iter().enumerate().any(is_open)
}

fn post_was_written_twice(scenario: &Scenario, history: &History, call: usize) -> bool {
    scenario.arrivals[call].work == Work::Post && visits(history, call).len() > 1
}

fn post_had_two_keys(_: &Scenario, history: &History, call: usize) -> bool {
    visits(history, call).windows(2).any(|pair| pair[0].key != pair[1].key)
}

fn sql_was_committed_twice(scenario: &Scenario, history: &History, call: usize) -> bool {
    scenario.arrivals[call].work.is_sql()
        && visits(history, call).iter().filter(|visit| !visit.was_rolled_back).count() > 1
}

/// A PUT or a keyed POST may be retried, but not hedged. Once a pessimistic timeout has left an
/// attempt to finish, a retry may meet it, as it may meet any request that a server still works on.
fn request_ran_beside_itself(scenario: &Scenario, history: &History, call: usize) -> bool {
    let left = history.left_to_finish.iter().find(|(of, _)| *of == call);
    let mut visits = visits(history, call);
    visits.retain(|visit| left.is_none_or(|(_, at)| visit.at < *at));
    matches!(scenario.arrivals[call].work, Work::Put | Work::KeyedPost)
        && is_passed_through(scenario, call)
        && overlap(&visits)
}

fn commit_followed_doubt(scenario: &Scenario, history: &History, call: usize) -> bool {
    scenario.arrivals[call].work.is_sql() && overlap(&visits(history, call))
}

/// A cached fetch goes on after the hedge that started it is dropped. A fallback in it answers
/// nobody, and has nothing to do with a COMMIT in another hedge.
fn fallback_hid_doubt(scenario: &Scenario, history: &History, call: usize) -> bool {
    let hides = |fallback: &Fallback, commit: &Visit| {
        let is_around = commit.callers.iter().any(|caller| caller.ptr_eq(&fallback.of));
        let is_unrelated = fallback.is_orphan && !is_around;
        commit.at < fallback.at && is_open_at(commit, fallback.at) && !is_unrelated
    };
    let mut fallbacks = history.fallbacks.iter().filter(|fallback| fallback.call == call);
    scenario.arrivals[call].work == Work::Transaction
        && fallbacks.any(|fallback| visits(history, call).iter().any(|it| hides(fallback, it)))
}
