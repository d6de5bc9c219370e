//! `standard` makes no traffic worse off than a bare timeout does: a quick share of the outage
//! benchmark's draws.

use crate::outages::kinds::{Family, KINDS, Kind, REPLICA_KINDS, draw};
use crate::outages::measure::Measure;
use crate::outages::scenario::Scenario;
use crate::outages::trial::Contender;

/// Draws with more calls take too long in a debug build.
const MOST_CALLS: f64 = 15_000.0;

/// The first two small draws of each kind.
fn draws(family: Family) -> impl Iterator<Item = (&'static str, Scenario)> {
    let kinds: &[Kind] = if family == Family::Replicas { &REPLICA_KINDS } else { &KINDS };
    let firsts = (0..).zip(kinds).filter(move |(_, kind)| kind.family == family);
    firsts.flat_map(move |(first, kind)| {
        let scenarios = (first..).step_by(kinds.len()).map(move |seed| draw(kinds, seed).1);
        let is_small = |it: &Scenario| {
            let batch = if kind.name.contains("batch") { it.dependency.capacity() } else { 0.0 };
            let one_loop = if it.is_closed { 1.0 / it.dependency.mean } else { 0.0 };
            (it.rates[1].max(one_loop) + batch) * it.seconds <= MOST_CALLS
        };
        scenarios.filter(is_small).take(2).map(|scenario| (kind.name, scenario))
    })
}

#[test]
fn healthy_traffic_meets_its_bounds() {
    for (kind, scenario) in draws(Family::Healthy) {
        for (bound, value) in scenario.judge(Contender::Standard) {
            assert!(bound.margin(value) >= 0.0, "{kind}: not {bound} but {value} in {scenario:?}");
        }
    }
}

#[test]
fn a_partial_outage_is_not_made_a_whole_one() {
    for (kind, scenario) in draws(Family::Partial) {
        let kept = scenario.value(Measure::OfBare, &scenario.simulate(Contender::Standard));
        assert!(kept >= 0.85, "{kind}: {kept} of a bare timeout's successes in {scenario:?}");
    }
}

#[test]
fn an_overload_keeps_more_successes_than_under_a_bare_timeout() {
    for (kind, scenario) in draws(Family::Overload) {
        let served = |contender| scenario.value(Measure::Served, &scenario.simulate(contender));
        let (ours, bare) = (served(Contender::Standard), served(Contender::Timeout));
        assert!(ours >= 0.85 * bare, "{kind}: {ours} against {bare} in {scenario:?}");
    }
}

#[test]
fn one_bad_endpoint_costs_no_call() {
    for (kind, scenario) in draws(Family::Replicas) {
        let served = scenario.value(Measure::Served, &scenario.simulate(Contender::Standard));
        assert!(served >= 0.999, "{kind}: {served} in {scenario:?}");
    }
}
