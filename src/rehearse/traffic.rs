//! The calls that a policy gets on an ordinary day, and what its dependency can serve.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde::Serialize;

use super::RehearsalError;
use crate::options::DurationText;

const RATES: RangeInclusive<f64> = 0.01..=5_000.0;
const MOST_CAPACITY: f64 = 10_000.0;
pub const LATENCIES: RangeInclusive<Duration> = Duration::from_micros(1)..=Duration::from_secs(120);

/// The most that the p99 may be, in multiples of the median.
pub const WIDEST_SPREAD: u32 = 1_000;

/// A policy's usual calls, and what its dependency can serve.
///
/// The default is 100 calls a second that take 100 ms.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Traffic {
    rate: f64,
    latency: Duration,
    p99: Option<Duration>,
    capacity: Option<f64>,
    seed: u64,
    is_on_route: bool,
}

impl Default for Traffic {
    fn default() -> Self {
        Self::new(100, Duration::from_millis(100))
    }
}

impl Traffic {
    /// Takes the calls a second, from 0.01 to 5,000, and their median latency, up to 2 minutes.
    pub fn new(rate: impl Into<f64>, latency: Duration) -> Self {
        Self { rate: rate.into(), latency, p99: None, capacity: None, seed: 0, is_on_route: false }
    }

    /// Sets the calls a second.
    pub fn rate(self, rate: impl Into<f64>) -> Self {
        Self { rate: rate.into(), ..self }
    }

    /// Sets the median latency, and with it the default p99.
    pub fn latency(self, latency: Duration) -> Self {
        Self { latency, p99: None, ..self }
    }

    /// Sets the latency that one call in a hundred exceeds. Default: three times the median.
    pub fn p99(self, p99: Duration) -> Self {
        Self { p99: Some(p99), ..self }
    }

    /// Sets how many calls a second the dependency can serve, up to 10,000. Default: twice the rate.
    pub fn capacity(self, capacity: impl Into<f64>) -> Self {
        Self { capacity: Some(capacity.into()), ..self }
    }

    /// Draws other arrivals and latencies. One seed always gives one result. Default: 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Rehearses the policy on a route. That needs no saying if `routes` names the policy, or if it
    /// sheds load, as `server` does.
    pub fn on_route(self) -> Self {
        Self { is_on_route: true, ..self }
    }

    /// Fills in the defaults.
    ///
    /// # Errors
    ///
    /// If a number is past its limit.
    pub fn check(self) -> Result<Conditions, RehearsalError> {
        let Self { rate, latency, seed, is_on_route, .. } = self;
        let refuse = |problem| Err(RehearsalError(problem));
        if !RATES.contains(&rate) {
            return refuse(format!(
                "the rate must be from 0.01 to 5,000 calls a second, not {rate:?}"
            ));
        }
        let median = DurationText::print(latency);
        if !LATENCIES.contains(&latency) {
            return refuse(format!("the latency must be from 1µs to 2m, not {median}"));
        }
        let (p99, capacity) =
            (self.p99.unwrap_or(3 * latency), self.capacity.unwrap_or(2.0 * rate));
        if !(latency..=latency * WIDEST_SPREAD).contains(&p99) {
            let p99 = DurationText::print(p99);
            return refuse(format!(
                "the p99 must be from 1 to 1,000 times the latency of {median}, not {p99}"
            ));
        }
        if !(capacity > rate && capacity <= MOST_CAPACITY) {
            return refuse(format!(
                "the capacity must be above the rate of {rate} and at most 10,000 calls a second, not {capacity:?}"
            ));
        }
        Ok(Conditions { rate, latency, p99, capacity, seed, is_on_route })
    }
}

/// The [`Traffic`] that a rehearsal ran with, its defaults filled in.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Conditions {
    /// Calls a second.
    pub rate: f64,
    /// Their median latency.
    #[serde(with = "DurationText")]
    pub latency: Duration,
    /// Their 99th percentile.
    #[serde(with = "DurationText")]
    pub p99: Duration,
    /// How many calls a second the dependency can serve.
    pub capacity: f64,
    /// The seed of all that was drawn at random.
    pub seed: u64,
    /// Whether the policy stood on a route, and not on a client.
    pub is_on_route: bool,
}
