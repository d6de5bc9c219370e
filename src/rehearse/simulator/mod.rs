//! The simulator behind rehearsals, the outage benchmark and the test that the presets do no harm.
//! It is no part of the API. All its times are in seconds.

#![allow(
    missing_docs,
    clippy::missing_errors_doc,
    reason = "only this crate's own programs use it"
)]

mod dependency;
mod running;
mod trial;

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, thread};

pub use dependency::{Ailment, Attempt, Dependency, FOR_EVER, Shape, Trouble};
use fastrand::Rng;
pub use running::Running;
use tracing::subscriber::NoSubscriber;
pub use trial::{Call, End, Trial, p99, share};

pub use super::troubles::Scene;
use crate::util::time::simulated;

/// Each thread holds a whole trial in memory.
const MOST_THREADS: usize = 4;

/// Runs a future on a paused clock, with the wall clock and the thread's random numbers under its
/// control. So one seed gives one result.
pub fn on_paused_clock<T>(seed: u64, future: impl Future<Output = T>) -> io::Result<T> {
    fastrand::seed(seed);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    Ok(runtime.enable_time().start_paused(true).build()?.block_on(async {
        // The adaptive limit probes at fixed times of the wall clock, which trouble knows nothing of.
        let _clock =
            simulated::start(std::time::Duration::from_secs_f64(1e3 * Rng::with_seed(seed).f64()));
        future.await
    }))
}

/// Maps the items on threads of their own, whose logs and metrics go nowhere.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    // With `Dispatch::none`, tracing would note for all threads that nobody wants these events.
    let (next, silence) = (AtomicUsize::new(0), tracing::Dispatch::new(NoSubscriber::new()));
    let worker = || {
        let _logs = tracing::dispatcher::set_default(&silence);
        let _metrics = metrics::set_default_local_recorder(&metrics::NoopRecorder);
        let taken = std::iter::from_fn(|| items.iter().enumerate().nth(next.fetch_add(1, Relaxed)));
        taken.map(|(at, item)| (at, work(item))).collect::<Vec<_>>()
    };
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let mut results: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..threads.min(items.len())).map(|_| scope.spawn(worker)).collect();
        let joined = workers.into_iter().map(|worker| worker.join());
        joined.flat_map(|it| it.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    });
    results.sort_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Returns when calls arrive at random, and for which of so many clients. They come at the second
/// of the `rates` during the trouble, and at the first before and after it.
pub fn arrivals(
    [usual, troubled]: [f64; 2],
    during: Range<f64>,
    clients: usize,
    seed: u64,
) -> impl Iterator<Item = (f64, usize)> {
    let (mut random, mut calls) = (Rng::with_seed(!seed), 0.0);
    let (before, within) = (usual * during.start, troubled * (during.end - during.start));
    std::iter::repeat_with(move || {
        // This counts the calls that are expected by the time of the next arrival.
        calls -= (1.0 - random.f64()).ln();
        let inside = (calls - before).clamp(0.0, within);
        ((calls - inside) / usual + inside / troubled, random.usize(..clients))
    })
}
