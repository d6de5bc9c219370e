//! Random policies under random traffic, faults, cancellations, panics and reloads.
//!
//! `SIMULATED_CALLS=1000000 cargo test --release --test simulation single::` runs longer, and
//! `SIMULATION_SEED=N` starts at the seed that a failure has printed.

mod checks;
mod draw;
mod world;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::support::templates::setting;
use draw::Scenario;
use world::History;

fn simulate(seed: u64) -> History {
    let scenario = Scenario::draw(seed);
    catch_unwind(AssertUnwindSafe(|| checks::all(&scenario, world::run(&scenario, seed))))
        .unwrap_or_else(|_| panic!("seed {seed}:\n{scenario}"))
}

#[test]
fn every_promise_holds_in_every_scenario() {
    let (first, calls) = (setting("SIMULATION_SEED", 0), setting("SIMULATED_CALLS", 30_000));
    let mut outcomes = BTreeMap::<_, u64>::new();
    for seed in first..first + calls.div_ceil(draw::CALLS) {
        for call in simulate(seed).calls {
            *outcomes.entry(call.outcome).or_default() += 1;
        }
    }
    println!("{outcomes:?}");
    assert!(outcomes.len() == 10 || calls < 30_000, "the scenarios no longer reach every outcome");
}

#[test]
fn the_budget_holds_when_background_attempts_are_stopped_before_they_begin() {
    let history = simulate(1697);
    assert!(history.calls.iter().any(|call| (call.outcome, call.took) == ("cancelled", 0)));
}
