//! Learns the hedging delay from the latencies of an operation's recent attempts.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

use super::Hedging;
use crate::engine::keyed::Eviction;
use crate::engine::{Stack, StepContext};
use crate::options::Per;
use crate::util::time::{Latencies, nanos};

/// Operations past this many use the fixed `delay`.
const MOST_OPERATIONS: u32 = 1_024;

/// The quantile moves little once there are this many samples, and is then worked out less often.
const STEADY_FROM: u32 = 256;

/// A learned delay lags behind a dependency that slows down, and would then hedge every call just
/// when that hurts. So hedges stay within this many times the share that the quantile leaves.
const ALLOWANCE: f64 = 1.4;

/// How many hedges an operation may make before it has earned any, and how many it can save up.
const FIRST_HEDGES: f64 = 5.0;
const MOST_SAVED: f64 = 20.0;

#[derive(Default)]
struct Learned {
    latencies: Latencies,
    /// Hedges earned less hedges made.
    saved: f64,
}

#[derive(Default)]
pub struct Samples {
    learned: Mutex<Learned>,
    /// The samples' quantile in nanoseconds, or 0 if there are too few. Reading it takes no lock.
    delay: AtomicU64,
}

/// Returns how many samples are needed for two to lie above the quantile, and at least 20.
fn min_samples(quantile: f64) -> u32 {
    ((2.0 / (1.0 - quantile)).round() as u32).max(20)
}

impl Samples {
    fn update(&self, latencies: &Latencies, quantile: f64) {
        let learned =
            latencies.quantile(quantile).filter(|_| latencies.total() >= min_samples(quantile));
        self.delay.store(learned.map_or(0, nanos), Relaxed);
    }

    /// Works the delay out anew, for the quantile that a reload has brought.
    pub fn follow(&self, quantile: f64) {
        self.update(&self.learned.lock().latencies, quantile);
    }
}

impl Hedging {
    pub fn delay<Set: Stack>(&self, call: &StepContext<'_, Set>) -> Duration {
        match self.with_samples(call, |samples, _| samples.delay.load(Relaxed)) {
            Some(0) | None => self.options.delay,
            Some(learned) => Duration::from_nanos(learned),
        }
    }

    /// Records the latency of a call's first attempt. One that lost counts with the time that it
    /// had: leaving slow ones out would pull the quantile down, and ever more would be hedged.
    pub fn learn<Set: Stack>(&self, call: &StepContext<'_, Set>) {
        let (Some(took), true) = (call.took, self.applies(call)) else { return };
        self.with_samples(call, |samples, quantile| {
            let Learned { latencies, saved } = &mut *samples.learned.lock();
            *saved = (*saved + ALLOWANCE * (1.0 - quantile)).min(MOST_SAVED - FIRST_HEDGES);
            latencies.record(took);
            if latencies.total() >= 32 * min_samples(quantile) {
                latencies.fade();
            }
            if latencies.total() < STEADY_FROM || latencies.total() % 16 == 0 {
                samples.update(latencies, quantile);
            }
        });
    }

    /// Empties the allowance, since a server has asked for no more attempts. In a chain of services,
    /// the hedges of each would multiply the load on the one that fails.
    pub fn forfeit_allowance<Set: Stack>(&self, call: &StepContext<'_, Set>) {
        self.with_samples(call, |samples, _| samples.learned.lock().saved = -FIRST_HEDGES);
    }

    /// Takes one hedge from the operation's allowance. A fixed delay has no such bound.
    pub fn take_allowance<Set: Stack>(&self, call: &StepContext<'_, Set>) -> bool {
        let take = |samples: &Samples, _| {
            let saved = &mut samples.learned.lock().saved;
            let has_one = *saved + FIRST_HEDGES >= 1.0;
            *saved -= f64::from(has_one);
            has_one
        };
        self.with_samples(call, take).unwrap_or(true)
    }

    fn with_samples<Set: Stack, R>(
        &self,
        call: &StepContext<'_, Set>,
        work: impl FnOnce(&Samples, f64) -> R,
    ) -> Option<R> {
        let quantile = self.options.quantile?;
        let entry = self.samples.find(call.key(&Per::Operation).ok()?, self).ok()?;
        Some(work(self.samples.get(&entry), quantile))
    }
}

impl Eviction<Samples> for Hedging {
    fn max_keys(&self) -> u32 {
        MOST_OPERATIONS
    }

    fn is_idle(&self, samples: &Samples) -> bool {
        samples.learned.lock().latencies.total()
            < min_samples(self.options.quantile.unwrap_or_default())
    }

    fn move_in(&self, _: &Samples) -> Option<Samples> {
        Some(Samples::default())
    }
}
