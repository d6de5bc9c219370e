//! What the cache has done, for metrics and the snapshot.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::entries::Entries;
use crate::engine::rules::Rules;
use crate::telemetry::{InitialCounters, Meters, Metric, Reporter, is_recording};

const STRIPES: usize = 16;

const fn calls(result: &'static str) -> Metric {
    Metric::new(
        "resilience_cache_calls_total",
        "Calls that could be cached, by what answered them.",
    )
    .labelled("result", result)
}

pub static CALLS: [Metric; 4] = [calls("hit"), calls("miss"), calls("coalesced"), calls("stale")];
static BYTES: Metric = Metric::new("resilience_cache_bytes", "The memory that the cache takes.");
static ENTRIES: Metric = Metric::new("resilience_cache_entries", "The keys that the cache knows.");

/// A cache in a [`Snapshot`](crate::status::Snapshot). Its calls are counted since it was turned on.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct CacheStatus {
    /// Calls that a fresh entry answered.
    pub hits: u64,
    /// Calls that went to the dependency, if only to revalidate.
    pub misses: u64,
    /// Calls that got the result of another call's fetch.
    pub coalesced: u64,
    /// Calls that a stale entry answered.
    pub stale: u64,
    /// The keys that it knows.
    pub entries: u64,
    /// The memory that counts towards `max_size`.
    pub bytes: u64,
}

#[derive(Clone, Copy)]
pub enum Served {
    Hit,
    Miss,
    Coalesced,
    Stale,
}

pub struct Counters {
    stripes: [Stripe; STRIPES],
    whole: Meters,
}

/// Threads count on separate cache lines, and share one only if there are too few.
#[derive(Default)]
#[repr(align(128))]
struct Stripe([AtomicU64; 4]);

impl Counters {
    pub fn new(rules: &Rules) -> Arc<Self> {
        let whole = Meters::new(rules.identity.operations.whole(), InitialCounters::default());
        Arc::new(Self { stripes: Default::default(), whole })
    }

    pub fn count(&self, served: Served, reporter: Reporter<'_>) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local! {
            static STRIPE: usize = THREADS.fetch_add(1, Relaxed) % STRIPES;
        }
        self.stripes[STRIPE.with(|stripe| *stripe)].0[served as usize].fetch_add(1, Relaxed);
        reporter.count(&CALLS[served as usize]);
    }

    pub fn show_size(&self, entries: &Entries) {
        if is_recording() {
            self.whole.with(|panel| {
                panel.set(&BYTES, entries.bytes() as f64);
                panel.set(&ENTRIES, entries.count() as f64);
            });
        }
    }

    pub fn status(&self, entries: &Entries) -> CacheStatus {
        let sum = |served: Served| {
            self.stripes.iter().map(|stripe| stripe.0[served as usize].load(Relaxed)).sum()
        };
        CacheStatus {
            hits: sum(Served::Hit),
            misses: sum(Served::Miss),
            coalesced: sum(Served::Coalesced),
            stale: sum(Served::Stale),
            entries: entries.count(),
            bytes: entries.bytes(),
        }
    }
}
