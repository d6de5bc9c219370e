//! Each kind of trouble, with the range of its sizes and the bounds that `standard` must meet.

use http::{Method, StatusCode};
use tower_policy::rehearse::simulator::{Ailment, Dependency, Shape, Trouble};

use super::measure::Bound::{self, AtLeast, AtMost};
use super::measure::Measure::*;

use super::scenario::{Extra, Place, Scenario, Sizes};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Healthy,
    Partial,
    Overload,
    /// `standard` has each replica as an endpoint. The rivals meet one at random.
    Replicas,
}

pub struct Kind {
    pub family: Family,
    pub name: &'static str,
    pub make: fn(&mut Sizes) -> Scenario,
}

const ANY: [f64; 3] = [0.001, 0.05, 30.0];
const QUICK: [f64; 3] = [0.001, 0.02, 0.3];

const WELL: &[Bound] = &[AtLeast(Served, 0.999), AtMost(Load, 1.03)];
const CHANGED: &[Bound] = &[AtLeast(Served, 0.999), AtMost(Load, 1.08)];
const ALL_SERVED: &[Bound] = &[AtLeast(Served, 0.99)];
const RETRIED: &[Bound] = &[AtLeast(Gain, 1.16), AtMost(LoadPastReserve, 1.25)];
const LIMITED: &[Bound] = &[AtLeast(Goodput, 0.9), AtMost(Tail, 3.5), AtMost(LateTail, 3.5)];

const fn healthy(name: &'static str, make: fn(&mut Sizes) -> Scenario) -> Kind {
    Kind { family: Family::Healthy, name, make }
}

const fn partial(name: &'static str, make: fn(&mut Sizes) -> Scenario) -> Kind {
    Kind { family: Family::Partial, name, make }
}

const fn overload(name: &'static str, make: fn(&mut Sizes) -> Scenario) -> Kind {
    Kind { family: Family::Overload, name, make }
}

const fn replicas(name: &'static str, make: fn(&mut Sizes) -> Scenario) -> Kind {
    Kind { family: Family::Replicas, name, make }
}

pub const KINDS: [Kind; 38] = [
    healthy("hits and misses", |sizes| {
        let shape = Shape::Mixed(sizes.size(0.02, 0.2, 0.6), sizes.size(20.0, 100.0, 200.0));
        let mut scenario = sizes.roomy([0.003, 0.04, 1.0]).bound(WELL);
        scenario.dependency.shape = shape;
        scenario
    }),
    healthy("slow answers", |sizes| sizes.roomy([1.0, 8.0, 30.0]).bound(WELL)),
    healthy("busy", |sizes| {
        let share = sizes.size(0.5, 0.7, 0.8);
        sizes.pressed(share).bound(CHANGED)
    }),
    healthy("latency steps up", |sizes| {
        let step = Trouble::Slower(sizes.size(2.0, 10.0, 10.0), 0.001);
        sizes.roomy([0.001, 0.02, 3.0]).with(step).bound(CHANGED)
    }),
    healthy("latency drifts", |sizes| {
        let drift = Trouble::Slower(sizes.size(2.0, 10.0, 10.0), sizes.size(5.0, 50.0, 60.0));
        sizes.roomy([0.001, 0.02, 3.0]).with(drift).bound(CHANGED)
    }),
    healthy("latency swings", |sizes| {
        let swings = Trouble::Swings(sizes.size(3.0, 20.0, 100.0), sizes.size(5.0, 20.0, 70.0));
        sizes.roomy([0.002, 0.02, 0.1]).with(swings).bound(CHANGED)
    }),
    healthy("quick 401s first", |sizes| sizes.roomy(ANY).with(Trouble::TurnsAway).bound(CHANGED)),
    healthy("a fan-out", |sizes| {
        let (calls, share) = (sizes.count(50, 200, 500), sizes.size(0.005, 0.005, 0.1));
        let mut scenario = sizes.pressed(1.0).bound(CHANGED);
        // The last call of the fan-out still has time to spare.
        let capacity = scenario.dependency.capacity();
        scenario.extra = Extra::FansOut(calls.min((capacity * scenario.patience() / 3.0) as usize));
        scenario.rates = [(share * capacity).max(1.0); 2];
        scenario
    }),
    healthy("a batch that queues", |sizes| {
        let mut scenario = sizes.pressed(1.0).bound(CHANGED);
        let queued = scenario.dependency.capacity() * sizes.size(0.1, 0.45, 1.0);
        scenario.extra = Extra::Batch(scenario.dependency.workers + queued as usize);
        scenario.rates = [scenario.rates[0] / 5.0; 2];
        scenario
    }),
    healthy("a cold start", |sizes| {
        let (cold, warm_after) = (sizes.size(1.0, 5.0, 10.0), sizes.size(2.0, 5.0, 20.0));
        let mut scenario = sizes.roomy(QUICK).at_once().with(Trouble::Cold(cold)).bound(CHANGED);
        scenario.dependency.during.end = warm_after;
        scenario
    }),
    healthy("pauses of 1 s", |sizes| {
        let pauses = Trouble::Pauses(1.0, sizes.size(5.0, 10.0, 30.0));
        let mut scenario = sizes.pressed(0.5).with(pauses).bound(CHANGED);
        scenario.rates[0] = scenario.rates[1];
        scenario
    }),
    healthy("open streams", |sizes| Scenario {
        extra: Extra::OpensStreams(sizes.count(10, 40, 400)),
        ..sizes.roomy(ANY).bound(WELL)
    }),
    healthy("stragglers", |sizes| {
        let shape = Shape::Mixed(sizes.size(0.002, 0.015, 0.02), sizes.size(10.0, 50.0, 50.0));
        let mut scenario = sizes.roomy([0.002, 0.08, 1.0]).bound(WELL);
        scenario.dependency.shape = shape;
        scenario
    }),
    healthy("some answers turn slow", |sizes| {
        let lags = Trouble::Lags(sizes.size(0.05, 0.3, 0.8), sizes.size(0.2, 1.0, 5.0));
        sizes.roomy(QUICK).with(lags).bound(CHANGED)
    }),
    healthy("a burst", |sizes| {
        let (times, share) = (sizes.size(1.2, 2.0, 10.0), sizes.size(0.05, 0.27, 0.5));
        let scenario = sizes.small(times);
        // The backlog comes to this share of the timeout.
        let lasts = share * scenario.timeout() / (times - 1.0);
        scenario.lasting(lasts).bound(ALL_SERVED)
    }),
    healthy("a stall", |sizes| {
        let scenario = steady(sizes);
        let pause = sizes.size(0.05, 0.45, 0.5) * scenario.timeout();
        scenario.with(Trouble::Pauses(pause, 1e6)).bound(ALL_SERVED)
    }),
    healthy("a tenant is over its quota", |sizes| {
        let scenario = Scenario { over_quota: sizes.size(0.3, 0.8, 0.95), ..sizes.roomy(QUICK) };
        Scenario { is_closed: false, ..scenario }.bound(&[AtLeast(Served, 0.999)])
    }),
    healthy("long polls on a route", |sizes| slow_callers(sizes, false)),
    healthy("uploads on a route", |sizes| slow_callers(sizes, true)),
    partial("blips in light traffic", |sizes| {
        let blips = Trouble::Flaps(sizes.size(0.5, 3.0, 3.0), sizes.size(30.0, 30.0, 120.0));
        let (rate, scenario) = (sizes.size(0.5, 10.0, 10.0), sizes.roomy(QUICK).with(blips));
        let scenario = Scenario { rates: [rate; 2], is_closed: false, clients: 1, ..scenario };
        scenario.lasting(2_000.0 / rate).bound(ALL_SERVED)
    }),
    partial("attempts fail behind a chain", |sizes| {
        let (fails, services) = (sizes.size(0.2, 0.5, 0.7), sizes.count(1, 2, 3));

        let place = Place::Chain(services);
        let rates = [sizes.size(20.0, 100.0, 200.0); 2];
        let scenario = Scenario { place, rates, is_closed: false, clients: 1, ..sizes.small(1.0) };
        let dependency = Dependency { workers: 1_000_000, ..scenario.dependency.clone() };
        Scenario { dependency, ..scenario }.with(Trouble::Fails(fails)).bound(RETRIED)
    }),
    partial("attempts fail", |sizes| {
        let fails = Trouble::Fails(sizes.size(0.2, 0.5, 0.7));
        sizes.roomy(ANY).with(fails).bound(RETRIED)
    }),
    partial("a replica hangs", |sizes| {
        let hangs = Trouble::Hangs(1.0 / sizes.count(2, 3, 5) as f64);
        sizes.roomy(ANY).with(hangs).bound(RETRIED)
    }),
    partial("up and down", |sizes| {
        let each = sizes.size(1.0, 3.0, 5.0);
        let scenario = sizes.roomy(QUICK).with(Trouble::Flaps(each, 2.0 * each));
        Scenario { is_closed: false, ..scenario }.bound(&[AtLeast(OverBare, -0.02)])
    }),
    partial("sheds with 503", |sizes| {
        let (times, sheds) =
            (sizes.size(1.5, 3.0, 4.0), Trouble::Sheds(StatusCode::SERVICE_UNAVAILABLE));
        sizes
            .pressed(times)
            .with(sheds)
            .bound(&[AtLeast(OverBare, -0.02), AtMost(LoadPastReserve, 1.25)])
    }),
    partial("sheds with 429", |sizes| {
        let (times, sheds) =
            (sizes.size(3.0, 3.0, 6.0), Trouble::Sheds(StatusCode::TOO_MANY_REQUESTS));
        sizes
            .pressed(times)
            .with(sheds)
            .bound(&[AtLeast(OverBare, -0.02), AtMost(LoadPastReserve, 1.25)])
    }),
    overload("too many calls", too_many),
    overload("too many from the start", |sizes| too_many(sizes).at_once()),
    overload("a cold cache", |sizes| {
        let (times, slower) = (sizes.size(1.5, 2.0, 3.0), sizes.size(4.0, 4.0, 8.0));
        let mut scenario = sizes.pressed(times).with(Trouble::Slower(slower, 0.001));
        scenario.dependency.mean /= slower;
        scenario.rates[0] = scenario.rates[1];
        scenario.bound(LIMITED)
    }),
    overload("a spike", |sizes| {
        let (times, lasts) = (sizes.size(5.0, 10.0, 10.0), sizes.size(3.0, 5.0, 10.0));
        let scenario = sizes.pressed(times);
        // What must be quick is the wait, so slow work has its own time besides.
        let mean = scenario.dependency.mean;
        let quick = if mean <= 0.05 { AtMost(TailSeconds, 1.0) } else { AtMost(Tail, 7.0) };
        scenario.lasting(lasts * (mean / 0.05).max(1.0)).bound(&[AtLeast(Goodput, 0.95), quick])
    }),
    overload("many clients", |sizes| {
        let mut scenario = too_many(sizes);
        scenario.clients = sizes.count(2, 20, 20).min(scenario.dependency.workers / 2);
        scenario.bounds.push(AtLeast(Fairness, 0.9));
        scenario
    }),
    overload("slows with concurrency", |sizes| too_many(sizes).with(Trouble::Crowds(1.0))),
    overload("thrashes", |sizes| {
        let thrashes = Trouble::Crowds(sizes.size(1.3, 2.0, 2.0));
        too_many(sizes).with(thrashes).bound(&[AtLeast(Goodput, 0.75)])
    }),
    overload("slow calls among quick hits", |sizes| {
        let (times, slower) = (sizes.size(1.5, 2.0, 3.0), sizes.size(4.0, 4.0, 8.0));
        let mut scenario = sizes.small(times).with(Trouble::Slower(slower, 0.001));
        scenario.dependency.mean /= slower;
        scenario.rates[0] = scenario.rates[1];
        scenario.with_hits(sizes.size(0.1, 0.2, 0.7)).bound(&[AtLeast(Goodput, 0.8)])
    }),
    overload("its cache is flushed", |sizes| {
        let (hits, fills_in) = (sizes.size(0.7, 0.9, 0.9), sizes.size(3.0, 10.0, 12.0));
        let scenario = steady(sizes).with(Trouble::Flushed(fills_in));
        scenario.with_hits(hits).bound(&[AtLeast(ServedAfter, 0.99)])
    }),
    overload("a pause, and it slows with its queue", |sizes| {
        let scenario = steady(sizes);
        let pause = sizes.size(0.1, 0.3, 0.5) * scenario.patience();
        scenario.with(Trouble::Jams(pause)).bound(&[AtLeast(Served, 0.85)])
    }),
    overload("too many callers, who leave early", |sizes| {
        let scenario = too_many(sizes);
        let leaves_after = sizes.size(0.05, 0.1, 0.5) * scenario.patience();
        let leaves_after = leaves_after.max(8.0 * scenario.dependency.slowest());
        Scenario { leaves_after, ..scenario }.bound(&[AtLeast(Goodput, 0.8)])
    }),
    overload("wholly down", |sizes| {
        let down = sizes.one_of(&[Trouble::Hangs(1.0), Trouble::Fails(1.0)]);
        let scenario = Scenario { is_closed: false, ..sizes.roomy(QUICK).with(down) };
        scenario.bound(&[AtMost(LoadPastReserve, 0.25), AtLeast(ServedAfter, 0.99)])
    }),
];

pub const REPLICA_KINDS: [Kind; 8] = [
    replicas("an endpoint answers 500", |sizes| one_ails(sizes, Ailment::Fails)),
    replicas("an endpoint hangs", |sizes| one_ails(sizes, Ailment::Hangs)),
    replicas("an endpoint is slow", |sizes| {
        let slow = Ailment::Slow(sizes.size(10.0, 40.0, 40.0));
        one_ails(sizes, slow)
    }),
    replicas("it fails some POSTs, under weights", |sizes| {
        let flaky = Ailment::Flaky(sizes.size(0.3, 0.5, 0.7));
        Scenario { is_weighted: true, method: Method::POST, ..one_ails(sizes, flaky) }
            .bound(&[AtLeast(Served, 0.98), AtMost(Wasted, 0.1)])
    }),
    replicas("it hangs under weights, and callers leave", |sizes| {
        let scenario = one_ails(sizes, Ailment::Hangs);
        let leaves_after = sizes.size(0.5, 5.0, 8.0).max(25.0 * scenario.dependency.mean);
        Scenario { is_weighted: true, method: Method::POST, leaves_after, ..scenario }
            .bound(&[AtLeast(Served, 0.98), AtMost(Wasted, 0.05)])
    }),
    replicas("it answers 429 with Retry-After", |sizes| {
        let throttles = Ailment::Throttles(sizes.count(1, 20, 60));
        Scenario { is_weighted: sizes.one_of(&[true, false]), ..one_ails(sizes, throttles) }
    }),
    replicas("a path is a 500 everywhere", |sizes| {
        let extra = Extra::CallsBrokenPath(sizes.count(6, 20, 100));
        Scenario { extra, ..one_ails(sizes, Ailment::Slow(1.0)) }
            .bound(&[AtLeast(Served, 0.999), AtMost(Ejected, 0.0)])
    }),
    replicas("streams stay open, and one is slower", |sizes| {
        let slower = Ailment::Slow(sizes.size(2.0, 3.0, 4.0));
        let extra = Extra::GathersStreams(sizes.count(200, 300, 1_000));
        Scenario { extra, ..one_ails(sizes, slower) }
            .bound(&[AtLeast(Served, 0.999), AtMost(Imbalance, 1.5)])
    }),
];

fn one_ails(sizes: &mut Sizes, ailment: Ailment) -> Scenario {
    let trouble = Trouble::Replica(sizes.count(2, 3, 10), ailment);
    sizes.roomy(QUICK).with(trouble).bound(&[AtLeast(Served, 0.999), AtMost(Wasted, 0.05)])
}

/// A dependency whose traffic stays at part of its capacity.
fn steady(sizes: &mut Sizes) -> Scenario {
    let scenario = sizes.small(0.5);
    Scenario { rates: [scenario.rates[0]; 2], ..scenario }
}

/// A route that answers at once, until slow callers join the others. All are within its timeout.
fn slow_callers(sizes: &mut Sizes, is_upload: bool) -> Scenario {
    let (callers, ramp) = (sizes.count(20, 300, 1_000), sizes.size(0.01, 0.01, 30.0));
    let most = sizes.size(5.0, 25.0, 28.0);
    let extra = Extra::Slow { callers, ramp, least: sizes.one_of(&[most, 0.0]), most, is_upload };
    let (rate, mut scenario) = (sizes.size(0.1, 0.3, 100.0), sizes.roomy([0.001, 0.002, 0.05]));
    scenario.dependency.during = 30.0 + 30.0 / rate..150.0 + 30.0 / rate;
    let (seconds, rates) = (scenario.dependency.during.end, [rate; 2]);
    let scenario = Scenario { extra, seconds, rates, is_closed: false, clients: 1, ..scenario };
    Scenario { place: Place::Route, ..scenario }
        .bound(&[AtLeast(Served, 0.999), AtMost(Slowest, 1.0)])
}

fn too_many(sizes: &mut Sizes) -> Scenario {
    let times = sizes.size(1.5, 2.0, 4.0);
    sizes.pressed(times).bound(LIMITED)
}

/// The kinds take turns, so that any run of seeds has as many of each.
pub fn draw(kinds: &[Kind], seed: u64) -> (&Kind, Scenario) {
    let kind = &kinds[seed as usize % kinds.len()];
    (kind, (kind.make)(&mut Sizes::drawn(seed)))
}
