//! Outages on the paused clock, under `standard` and three rivals. It prints the tables of
//! `docs/performance.md` and draws its charts.
//!
//! An argument picks one part: `typical`, `draws`, `endpoints`, `cache` or `charts`.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a benchmark")]

mod chart;
mod gradient;
mod kinds;
mod measure;

mod scenario;
mod tables;
mod trial;

use kinds::{KINDS, REPLICA_KINDS};
use scenario::{Scenario, Sizes};
use tower_policy::rehearse::simulator::{End, Trouble};
use trial::Contender;

/// Seeds below these served for tuning.
const FRESH: std::ops::Range<u64> = 40_000..40_500;

const CONTENDERS: [(&str, Contender); 4] = [
    ("timeout", Contender::Timeout),
    ("retries", Contender::Retries),
    ("Gradient2", Contender::Gradient2),
    ("standard", Contender::Standard),
];

const CHARTS: [(&str, &str); 4] = [
    ("faults", "attempts fail"),
    ("outage", "wholly down"),
    ("overload", "too many calls"),
    ("slower", "latency steps up"),
];

fn main() -> anyhow::Result<()> {
    let part = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let wants = |name: &str| part.as_deref().is_none_or(|part| part == name);
    if wants("typical") {
        tables::typical(&KINDS, &CONTENDERS);
    }
    if wants("draws") {
        tables::draws(&KINDS, FRESH, &CONTENDERS);
    }
    if wants("endpoints") {
        tables::draws(&REPLICA_KINDS, FRESH.start..FRESH.start + 400, &CONTENDERS);
    }
    if wants("charts") {
        for (file, kind) in CHARTS {
            chart::draw(file, kind, &typical(kind), &CONTENDERS)?;
        }
    }
    if wants("cache") {
        with_a_cache()?;
    }

    Ok(())
}

fn typical(name: &str) -> Scenario {
    let kind = KINDS.iter().find(|kind| kind.name == name).unwrap();
    (kind.make)(&mut Sizes::typical(0))
}

/// A minute of each kind of outage, by which time every key has been seen.
fn with_a_cache() -> anyhow::Result<()> {
    let contenders = [CONTENDERS[0], CONTENDERS[3], ("with a cache", Contender::Cached)];
    let hangs = typical("wholly down");
    for (name, scenario) in
        [("it hangs", hangs.clone()), ("it fails", hangs.clone().with(Trouble::Fails(1.0)))]
    {
        let during = scenario.dependency.during.clone();
        for (label, contender) in contenders {
            let trial = scenario.simulate(contender);
            let calls = trial.calls.iter().filter(|call| during.contains(&call.began));
            let served = calls.clone().filter(|call| call.end == End::Served).count();
            let (load, p99) = (trial.load(during.clone()), trial.p99(during.clone()));
            println!(
                "{name}, {label}: {served} of {} served, load {load:.3}, p99 {p99:.2} s",
                calls.count()
            );
        }
    }
    chart::draw("stale", "wholly down, with a cache", &hangs, &contenders)
}
