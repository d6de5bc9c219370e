//! Two and three random policies inside each other, with reloads, before a dependency that records each write.
//!
//! `SIMULATED_CALLS=1000000 cargo test --release --features tiberius --test simulation nested::`
//! runs longer, and `SIMULATION_SEED=N` starts at the seed that a failure has printed.

mod application;
mod dependency;
mod draw;
mod laws;
mod world;

use std::collections::{BTreeMap, BTreeSet};

use crate::support::templates::setting;
use draw::Scenario;

#[test]
fn the_laws_hold_in_every_scenario() {
    let (first, calls) = (setting("SIMULATION_SEED", 0), setting("SIMULATED_CALLS", 20_000));
    let (mut broken, mut met) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
    for seed in first..first + calls.div_ceil(draw::CALLS) {
        let scenario = Scenario::draw(seed);
        let history = world::run(&scenario, seed);
        for (law, how) in laws::broken(&scenario, &history) {
            let seeds = broken.entry(law).or_default();
            if seeds.is_empty() {
                println!("seed {seed}: {law}: {how}\n{scenario}");
            }
            seeds.push(seed);
        }
        met.extend(history.met);
    }
    let counts: Vec<_> = broken.iter().map(|(law, seeds)| (law, seeds.len(), seeds[0])).collect();
    assert!(broken.is_empty(), "each with how often, and its first seed: {counts:#?}");
    assert!(met.len() == 9 || calls < 20_000, "the scenarios now meet only {met:?}");
}

/// A hedge's give-up that was dropped unread, a COMMIT in the fetch of a retried attempt, and a
/// timeout after a long wait for an endpoint's quota.
#[test]
fn the_laws_hold_in_scenarios_that_are_seldom_drawn() {
    for seed in [1256, 2955, 11609] {
        let scenario = Scenario::draw(seed);
        assert_eq!(laws::broken(&scenario, &world::run(&scenario, seed)), [], "seed {seed}");
    }
}
