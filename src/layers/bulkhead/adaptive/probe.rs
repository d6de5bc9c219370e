//! Decides when to probe, which is to lower the limit briefly and measure the unloaded latency anew.
//!
//! Clients that probe at different times take each other's queue for the unloaded latency. So
//! probes begin when the wall clock's seconds reach a multiple of a power of two, and all last
//! equally long.

use std::time::Duration;

use super::meter::Latency;
use crate::util::time::Moment;

/// Probes are at least this many unloaded latencies apart, since each costs some throughput.
const LATENCIES_APART: f64 = 48.0;
const MIN_SECONDS_APART: f64 = 4.0;

/// A probe lasts for this share of the time between two probes.
const LASTS: f64 = 1.0 / 8.0;

#[derive(Clone, Copy)]
pub struct Probe {
    pub begins: Moment,
    pub ends: Moment,
}

impl Probe {
    pub fn next(unloaded: Latency, now: Moment) -> Self {
        let period = (LATENCIES_APART * unloaded.mean).max(MIN_SECONDS_APART).log2().ceil().exp2();
        let wait = period - now.on_the_wall().as_secs_f64() % period;
        let after = |seconds| now + Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
        Self { begins: after(wait), ends: after(wait + LASTS * period) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probes_begin_together_on_the_wall_clock_and_last_an_eighth_of_their_period() {
        for (mean, period) in [(0.001, 4.0), (0.1, 8.0), (1.0, 64.0)] {
            let now = Moment::default() + Duration::from_secs(1);
            let Probe { begins, ends } =
                Probe::next(Latency { log: 0.0, variance: 0.0, variance_of_mean: 0.0, mean }, now);
            let periods = begins.on_the_wall().as_secs_f64() / period;
            assert!(
                (periods - periods.round()).abs() < 0.05
                    && begins.since(now).as_secs_f64() <= period
            );
            assert!((ends.since(begins).as_secs_f64() - period / 8.0).abs() < 1e-6);
        }
    }
}
