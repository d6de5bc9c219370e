//! The metrics of one operation, with their handles kept between calls.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use metrics::{Label, NoopRecorder, Recorder};
use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::series::{Handle, Metric, Series};
use crate::errors::Origin;
use crate::util::time::Moment;

/// How many metrics have their handles kept. Any further one is looked up each time.
const MOST_KEPT: usize = 64;

/// An exporter with an idle timeout drops a series without a word, and its handle then leads
/// nowhere. So handles are taken anew when they are used after this long.
const RENEWAL: Duration = Duration::from_millis(100);

/// How often a call also touches the counters that nothing has raised, so that an exporter keeps
/// them. There are some thirty, which is too many for every renewal.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// The counters that a policy may come to use. They begin at 0 with an operation's first call,
/// because Prometheus sees no rise in a series that first appears after a burst.
pub type InitialCounters = Arc<Mutex<Vec<&'static Metric>>>;

/// Tells recorders apart, which have no identity of their own, by their address.
pub type RecorderId = usize;

/// Whether metrics go anywhere. The recorder that stands in for none is known by its vtable; if
/// the compiler has made two of those, the answer errs towards yes.
#[inline]
pub fn is_recording() -> bool {
    fn vtable<'a>(recorder: &(dyn Recorder + 'a)) -> *const (dyn Recorder + 'a) {
        std::ptr::from_ref(recorder).with_addr(0)
    }
    has_opentelemetry()
        || metrics::with_recorder(|recorder| !std::ptr::eq(vtable(recorder), vtable(&NoopRecorder)))
}

/// Whether the program has asked for its policies to report to OpenTelemetry.
#[cfg(feature = "opentelemetry")]
#[inline]
pub(super) fn has_opentelemetry() -> bool {
    #[cfg(feature = "rehearse")]
    if crate::util::time::simulated::origin().is_some() {
        return false;
    }
    super::opentelemetry::is_installed()
}

#[cfg(not(feature = "opentelemetry"))]
#[inline]
pub(super) fn has_opentelemetry() -> bool {
    false
}

struct Handles {
    renew_at: Moment,
    keep_alive_at: Moment,
    /// Whether OpenTelemetry was installed when the handles were taken.
    has_opentelemetry: bool,
    series: [OnceLock<Box<Series>>; MOST_KEPT],
}

impl Handles {
    fn are_outdated(&self, now: Moment) -> bool {
        now >= self.renew_at || self.has_opentelemetry != has_opentelemetry()
    }
}

type RecorderHandles = (RecorderId, RwLock<Handles>);

pub struct Meters {
    /// How many of the circuits with these labels are in each state.
    pub(super) circuits_by_state: Arc<Mutex<[u32; 4]>>,
    labels: [Label; 2],
    initial_counters: InitialCounters,
    /// A set for each recorder seen: the global one, and perhaps local ones.
    kept: [OnceLock<Box<RecorderHandles>>; 3],
}

/// The meters of one operation in the recorder that is current.
pub struct RecorderMeters<'a> {
    labels: &'a [Label],
    kept: &'a Handles,
    recorder: &'a dyn Recorder,
}

impl Meters {
    pub fn new(origin: &Origin, initial_counters: InitialCounters) -> Self {
        let operation = origin.operation().unwrap_or_default();
        Self::labelled(origin.policy(), "operation", operation, initial_counters)
    }

    /// Makes meters that have the label `key` in place of `operation`.
    pub fn labelled(
        policy: &str,
        key: &'static str,
        value: &str,
        initial_counters: InitialCounters,
    ) -> Self {
        let labels = [Label::new("policy", policy.to_owned()), Label::new(key, value.to_owned())];
        Self {
            labels,
            initial_counters,
            circuits_by_state: Arc::default(),
            kept: Default::default(),
        }
    }

    pub fn with<R>(&self, work: impl FnOnce(RecorderMeters<'_>) -> R) -> R {
        self.at(Moment::now(), work)
    }

    /// Like [`with`](Self::with), for a caller who has read the clock already.
    #[inline(never)]
    pub fn at<R>(&self, now: Moment, work: impl FnOnce(RecorderMeters<'_>) -> R) -> R {
        metrics::with_recorder(|recorder| {
            let id = id_of(recorder);
            let fresh = || {
                let series = [const { OnceLock::new() }; MOST_KEPT];
                let (renew_at, keep_alive_at, has_opentelemetry) = Default::default();
                Box::new((
                    id,
                    RwLock::new(Handles { renew_at, keep_alive_at, has_opentelemetry, series }),
                ))
            };
            let unkept;
            let lock = match self.kept.iter().map(|it| it.get_or_init(fresh)).find(|it| it.0 == id)
            {
                Some(kept) => &kept.1,
                None => {
                    unkept = fresh();
                    &unkept.1
                }
            };
            let mut kept = lock.read();
            if kept.are_outdated(now) {
                drop(kept);
                kept = self.renew(lock.write(), now, recorder);
            }
            work(RecorderMeters { labels: &self.labels, kept: &kept, recorder })
        })
    }

    #[cold]
    fn renew<'a>(
        &self,
        mut kept: RwLockWriteGuard<'a, Handles>,
        now: Moment,
        recorder: &dyn Recorder,
    ) -> RwLockReadGuard<'a, Handles> {
        // Another thread may have been first.
        if kept.are_outdated(now) {
            kept.renew_at = now + RENEWAL;
            let was_installed = std::mem::replace(&mut kept.has_opentelemetry, has_opentelemetry());
            let keeps_alive = now >= kept.keep_alive_at || was_installed != kept.has_opentelemetry;
            if keeps_alive {
                kept.keep_alive_at = now + KEEP_ALIVE;
            }
            for series in kept.series.iter_mut().filter_map(OnceLock::get_mut) {
                series.renew(recorder);
                if keeps_alive {
                    series.count(0, recorder);
                }
            }
            // A reload may have added counters. Those that exist already are left alone.
            let meters = RecorderMeters { labels: &self.labels, kept: &kept, recorder };
            for counter in self.initial_counters.lock().iter() {
                meters.with_series(counter, Handle::counter, |_| {});
            }
        }
        RwLockWriteGuard::downgrade(kept)
    }
}

fn id_of(recorder: &dyn Recorder) -> RecorderId {
    std::ptr::from_ref(recorder).addr()
}

impl RecorderMeters<'_> {
    pub fn recorder(&self) -> RecorderId {
        id_of(self.recorder)
    }

    pub fn count(&self, metric: &'static Metric) {
        self.with_series(metric, Handle::counter, |series| series.count(1, self.recorder));
    }

    pub fn set(&self, metric: &'static Metric, value: f64) {
        let set = |series: &Series| {
            if let Handle::Reading(gauge, bits) = &series.handle {
                bits.store(value.to_bits(), Relaxed);
                gauge.set(value);
            }
        };
        self.with_series(metric, || Handle::reading(value), set);
    }

    pub fn add(&self, metric: &'static Metric, change: i8) {
        self.with_series(metric, Handle::level, |series| {
            if let Handle::Level(gauge, ours) = &series.handle {
                ours.fetch_add(change.into(), Relaxed);
                gauge.increment(change);
            }
        });
    }

    pub fn time(&self, metric: &'static Metric, took: Duration) {
        self.with_series(metric, Handle::histogram, |series| series.time(took, self.recorder));
    }

    fn with_series(
        &self,
        metric: &'static Metric,
        kind: impl Fn() -> Handle,
        work: impl FnOnce(&Series),
    ) {
        let register = || Series::new(metric, self.labels, kind(), self.recorder);
        match self.kept.series.get(metric.index()) {
            Some(kept) => work(kept.get_or_init(register)),
            None => work(&register()),
        }
    }
}
