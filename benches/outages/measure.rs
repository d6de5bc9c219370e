//! What is measured of a trial, and the bounds on it.

use std::fmt;

use fastrand::Rng;
use tower_policy::rehearse::simulator::{Ailment, End, Trouble, p99, share};

use super::scenario::Scenario;
use super::trial::{Contender, Trial};

/// `standard`'s `retry.budget.minimum`.
const RESERVE: f64 = 100.0;
const SAVED_HEDGES: f64 = 20.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    /// The share of all calls that got their answer.
    Served,
    /// The same, of those in the second half of the time after the trouble.
    ServedAfter,
    /// The share of calls that were served, over that of the attempts that were good.
    Gain,
    /// The share of calls that were served, less the share that a bare timeout serves.
    OverBare,
    /// Attempts for each call, less the hedges that each client of `standard` can have saved up.
    Load,
    /// The same, less its whole reserve of retries and hedges.
    LoadPastReserve,
    /// Successes that took a worker, as a share of the capacity.
    Goodput,
    /// The p99 of the calls that were not refused, in multiples of that of the work alone.
    Tail,
    /// The same in the trouble's last quarter, by when a hopeless backlog is being refused.
    LateTail,
    TailSeconds,
    /// The seconds of the slowest ordinary call.
    Slowest,
    /// Jain's index of the clients' successes.
    Fairness,
    /// Attempts at the replica that is in trouble, for each call.
    Wasted,
    /// The most endpoints that were ejected at once.
    Ejected,
    /// By what factor the slower replica's share of the streams is off from what its speed earns it.
    Imbalance,
}

impl Measure {
    pub fn name(self) -> &'static str {
        match self {
            Self::Served => "served",
            Self::ServedAfter => "served afterwards",
            Self::Gain => "gain",
            Self::OverBare => "over bare",
            Self::Load | Self::LoadPastReserve => "load",
            Self::Goodput => "goodput",
            Self::Tail => "tail",
            Self::LateTail => "late tail",
            Self::TailSeconds => "p99 in s",
            Self::Slowest => "slowest, s",
            Self::Fairness => "fairness",
            Self::Wasted => "sent to it",
            Self::Ejected => "ejected",
            Self::Imbalance => "imbalance",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Bound {
    AtLeast(Measure, f64),
    AtMost(Measure, f64),
}

impl Bound {
    pub fn measure(self) -> Measure {
        let (Self::AtLeast(measure, _) | Self::AtMost(measure, _)) = self;
        measure
    }

    /// How far inside the bound the value is. It is missed below zero, or with no value.
    pub fn margin(self, value: f64) -> f64 {
        match self {
            _ if value.is_nan() => f64::NEG_INFINITY,
            Self::AtLeast(_, least) => value - least,
            Self::AtMost(_, most) => most - value,
        }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtLeast(measure, least) => write!(formatter, "{} ≥ {least}", measure.name()),
            Self::AtMost(measure, most) => write!(formatter, "{} ≤ {most}", measure.name()),
        }
    }
}

impl Scenario {
    /// Each bound, with what this contender reaches.
    pub fn judge(&self, contender: Contender) -> Vec<(Bound, f64)> {
        let trial = self.simulate(contender);
        self.bounds.iter().map(|bound| (*bound, self.value(bound.measure(), &trial))).collect()
    }

    /// All but the first two are of the time of the trouble. A cold start's is the whole run.
    pub fn value(&self, measure: Measure, trial: &Trial) -> f64 {
        let during = match self.dependency.trouble {
            Trouble::Cold(_) => 0.0..self.seconds,
            _ => self.dependency.during.clone(),
        };
        match measure {
            Measure::Served => trial.served(0.0..self.seconds),
            Measure::ServedAfter => trial.served(during.end.midpoint(self.seconds)..self.seconds),
            Measure::Gain => {
                let attempts = trial.attempts.iter().filter(|one| during.contains(&one.arrived));
                trial.served(during.clone()) / share(attempts.map(|attempt| attempt.is_good()))
            }
            Measure::OverBare => {
                trial.served(during.clone()) - self.simulate(Contender::Timeout).served(during)
            }
            Measure::Load | Measure::LoadPastReserve => {
                let each = if measure == Measure::Load { SAVED_HEDGES } else { RESERVE };
                let reserve =
                    each * self.clients as f64 / trial.begun(during.clone()).count() as f64;
                trial.load(during) - reserve
            }
            Measure::Goodput => {
                let hits =
                    trial.attempts.iter().filter(|it| it.is_hit && during.contains(&it.arrived));
                let hits = hits.count() as f64 / (during.end - during.start);
                (trial.goodput(during) - hits) / self.dependency.capacity()
            }
            Measure::Tail => trial.p99(during) / self.unloaded_p99(),
            Measure::TailSeconds => trial.p99(during),
            Measure::LateTail => {
                let last_quarter = during.end - (during.end - during.start) / 4.0..during.end;
                trial.p99(last_quarter) / self.unloaded_p99()
            }
            Measure::Slowest => {
                let ordinary = trial.begun(during).filter(|call| call.path == "/");
                ordinary.map(|call| call.took).fold(0.0, f64::max)
            }
            Measure::Wasted => {
                let attempts = trial.attempts.iter().filter(|one| during.contains(&one.arrived));
                share(attempts.map(|attempt| attempt.is_at_first_replica)) * trial.load(during)
            }
            Measure::Ejected => trial.ejected as f64,
            Measure::Imbalance => {
                let Trouble::Replica(count, Ailment::Slow(times)) = self.dependency.trouble else {
                    return f64::NAN;
                };
                let streams = trial.attempts.iter().filter(|attempt| attempt.is_stream);
                let earned = 1.0 / (1.0 + times * (count - 1) as f64);
                let ratio = share(streams.map(|attempt| attempt.is_at_first_replica)) / earned;
                ratio.max(1.0 / ratio)
            }
            Measure::Fairness => {
                let mut served = vec![0.0; self.clients];
                let calls = trial.begun(during).filter(|call| call.end == End::Served);
                calls.for_each(|call| served[call.client] += 1.0);
                let squares: f64 = served.iter().map(|count| count * count).sum();
                served.iter().sum::<f64>().powi(2) / squares / self.clients as f64
            }
        }
    }

    /// In the whole milliseconds of tokio's timer.
    fn unloaded_p99(&self) -> f64 {
        let (dependency, mut random) = (&self.dependency, Rng::with_seed(0));
        let work = p99((0..10_000).map(|_| dependency.work(&mut random)));
        (work * dependency.slowdown(dependency.during.start) * 1e3).ceil() / 1e3
    }
}
