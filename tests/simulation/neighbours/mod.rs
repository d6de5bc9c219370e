//! Ordinary callers beside one awkward one, under each preset. They must be served as they are without it.
//!
//! `SIMULATED_CALLS=1000000 cargo test --release --all-features --test simulation neighbours::`
//! runs longer, and `SIMULATION_SEED=N` starts at the seed that a failure has printed.
//!
//! A further strategy is a further table in `draw::tables`, and a further awkward caller is a `Habit`.

mod application;
mod dependency;
mod draw;
mod judge;
mod world;

use std::time::Duration;

use crate::support::templates::setting;
use draw::Scenario;

/// Returns how the awkward caller has harmed the others, if it has.
fn harm(scenario: &Scenario) -> Option<String> {
    let alone = world::run(scenario, &[]);
    let beside = world::run(scenario, &scenario.awkward);
    judge::harm(&scenario.ordinary, &alone, &beside, Duration::ZERO)
}

#[test]
fn ordinary_callers_are_served_as_they_are_without_the_awkward_one() {
    assert_no_harm(Scenario::draw, |scenario, _| harm(scenario));
}

#[test]
fn an_awkward_caller_takes_no_endpoint_from_the_others() {
    assert_no_harm(Scenario::draw_with_endpoints, |scenario, _| harm(scenario));
}

#[test]
fn a_cache_costs_ordinary_callers_no_more_than_the_wait_for_a_shared_fetch() {
    assert_no_harm(
        |seed| Scenario::draw_for_cache(seed).0,
        |scenario, seed| {
            let cache = Scenario::draw_for_cache(seed).1;
            let cached =
                Scenario { tables: format!("{}\n{cache}", scenario.tables), ..scenario.clone() };
            let [without, with] = [scenario, &cached].map(|it| world::run(it, &it.awkward));
            // The shared fetch may be a straggler.
            let one_fetch = 4 * scenario.ordinary[0].dependency.latency;
            let how = judge::harm(&scenario.ordinary, &without, &with, one_fetch)?;
            Some(format!("{how}, with {cache}"))
        },
    );
}

fn assert_no_harm(draw: fn(u64) -> Scenario, harm: fn(&Scenario, u64) -> Option<String>) {
    let (mut seed, calls) = (setting("SIMULATION_SEED", 0), setting("SIMULATED_CALLS", 40_000));
    let (mut made, mut harmed) = (0, Vec::new());
    while made < calls {
        let scenario = draw(seed);
        if let Some(how) = harm(&scenario, seed) {
            println!("seed {seed}: {how}, in {scenario}");
            harmed.push(seed);
        }
        made += (scenario.ordinary.len() + scenario.awkward.len()) as u64;
        seed += 1;
    }
    assert!(harmed.is_empty(), "of the seeds below {seed}, these do harm: {harmed:?}");
}

/// Uploads that time out are retried, while the others meet scattered faults.
#[test]
fn slow_uploads_do_not_spend_the_retries_of_other_callers() {
    for seed in [284, 548, 692] {
        assert_eq!(harm(&Scenario::draw(seed)), None, "seed {seed}");
    }
}

/// The server drops each request's body before it answers 408.
#[test]
fn a_burst_of_slow_uploads_that_get_408_leaves_the_circuit_closed() {
    assert_eq!(harm(&Scenario::draw(8)), None);
}

/// Each of its calls has a deadline of 1 ms.
#[test]
fn a_caller_who_always_leaves_at_once_is_not_taken_for_a_backlog() {
    assert_eq!(harm(&Scenario::draw(221)), None);
}

/// No endpoint replies for seconds on end, since all that it has are uploads.
#[test]
fn slow_uploads_send_nobody_to_the_backup() {
    for seed in [137, 374, 1_373] {
        assert_eq!(harm(&Scenario::draw_with_endpoints(seed)), None, "seed {seed}");
    }
}

/// A burst of uploads looks like a stall to the adaptive limit, and an ordinary call comes just after it.
#[test]
fn slow_uploads_do_not_take_the_turn_of_a_call_that_would_show_there_is_no_stall() {
    assert_eq!(harm(&Scenario::draw(4_940)), None);
    assert_eq!(harm(&Scenario::draw_with_endpoints(1_235)), None);
}

/// Its faults are pending at every endpoint at once.
#[test]
fn a_burst_of_requests_that_fail_everywhere_sends_nobody_to_the_backup() {
    assert_eq!(harm(&Scenario::draw_with_endpoints(150)), None);
}
