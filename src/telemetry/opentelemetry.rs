//! Sends each series to OpenTelemetry as well as to the `metrics` recorder.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use metrics::atomics::AtomicU64;
use metrics::{Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn, Key};
use opentelemetry::metrics::{self as otel, Meter, MeterProvider};
use opentelemetry::{InstrumentationScope, KeyValue};
use parking_lot::Mutex;

use super::Metric;

/// The SDK's own buckets are for milliseconds, so nearly every call would fall in the first.
const BUCKETS: [f64; 16] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0,
];

/// How many series of one counter begin at 0. The SDK keeps 2,000 apart and merges the rest, so
/// those that nothing has raised must leave room for those that something has.
const MOST_AT_ZERO: usize = 1000;

static INSTRUMENTS: OnceLock<Mutex<Instruments>> = OnceLock::new();

/// Reports every policy of the process to OpenTelemetry.
///
/// Metrics go to `provider`, and still to a `metrics` recorder if there is one. The spans of calls
/// and attempts move to the info level and get a kind and a status, for `tracing-opentelemetry` to
/// export. The [manual](crate::manual::telemetry#opentelemetry) has the whole set-up.
/// For spans alone, pass `&*opentelemetry::global::meter_provider()`.
///
/// A metric keeps its name, and its labels become attributes. An empty label is left out. Durations
/// have the unit `s`, and 16 bucket boundaries from 1 ms to 5 minutes. The SDK merges the series of
/// a metric past 2,000, so only a counter's first 1,000 series begin at 0.
///
/// A call's span has the kind `internal`. If it is an error, its `error.type` repeats its `outcome`.
/// An attempt's span has the kind `client`, or `internal` on a route.
///
/// # Errors
///
/// If it has been called before. The first provider stays.
pub fn install(provider: &(impl MeterProvider + ?Sized)) -> Result<(), AlreadyInstalled> {
    let scope = InstrumentationScope::builder(env!("CARGO_PKG_NAME"));
    let meter = provider.meter_with_scope(scope.with_version(env!("CARGO_PKG_VERSION")).build());
    let (counters, gauges, histograms) = Default::default();
    let instruments = Instruments { meter, counters, gauges, histograms };
    INSTRUMENTS.set(Mutex::new(instruments)).map_err(|_| AlreadyInstalled)
}

/// The error of a second call to [`install`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("policies report to an OpenTelemetry provider already; call `install` only once")]
#[non_exhaustive]
pub struct AlreadyInstalled;

#[inline]
pub fn is_installed() -> bool {
    INSTRUMENTS.get().is_some()
}

/// The instruments by name. Each is made when its metric is first used.
struct Instruments {
    meter: Meter,
    counters: HashMap<&'static str, (otel::Counter<u64>, AllCounterSeries)>,
    gauges: HashMap<&'static str, Arc<Mutex<GaugeValues>>>,
    histograms: HashMap<&'static str, otel::Histogram<f64>>,
}

type Attributes = Arc<[KeyValue]>;
type AllCounterSeries = HashMap<Key, CounterSeries>;
type GaugeValues = HashMap<Key, (Attributes, Arc<AtomicU64>)>;

#[derive(Clone)]
struct CounterSeries {
    counter: otel::Counter<u64>,
    attributes: Attributes,
    begins_at_zero: bool,
}

struct HistogramSeries {
    histogram: otel::Histogram<f64>,
    attributes: Attributes,
}

/// The handle of the `metrics` recorder, and the same series in OpenTelemetry.
struct Both<Recorded, Exported>(Recorded, Exported);

/// Returns a handle that counts in `recorded`, and in OpenTelemetry if that is installed.
pub fn counter(metric: &Metric, key: &Key, recorded: Counter) -> Counter {
    let Some(instruments) = INSTRUMENTS.get() else { return recorded };
    let Instruments { meter, counters, .. } = &mut *instruments.lock();
    let (counter, all) = counters.entry(metric.name).or_insert_with(|| {
        (meter.u64_counter(metric.name).with_description(metric.help).build(), HashMap::new())
    });
    let begins_at_zero = all.len() < MOST_AT_ZERO;
    let series = all.entry(key.clone()).or_insert_with(|| CounterSeries {
        counter: counter.clone(),
        attributes: attributes(key),
        begins_at_zero,
    });
    Counter::from_arc(Arc::new(Both(recorded, series.clone())))
}

/// Like [`counter`]. The gauge is observed, so that a reader of deltas also gets a value that has
/// not changed, such as that of a circuit that stays open.
pub fn gauge(metric: &Metric, key: &Key, recorded: Gauge) -> Gauge {
    let Some(instruments) = INSTRUMENTS.get() else { return recorded };
    let Instruments { meter, gauges, .. } = &mut *instruments.lock();
    let values = gauges.entry(metric.name).or_insert_with(|| observe(meter, metric));
    let mut values = values.lock();
    let (_, value) = values.entry(key.clone()).or_insert_with(|| (attributes(key), Arc::default()));
    Gauge::from_arc(Arc::new(Both(recorded, value.clone())))
}

fn observe(meter: &Meter, metric: &Metric) -> Arc<Mutex<GaugeValues>> {
    let values = Arc::<Mutex<GaugeValues>>::default();
    let observed = values.clone();
    meter
        .f64_observable_gauge(metric.name)
        .with_description(metric.help)
        .with_unit(unit(metric))
        .with_callback(move |observer| {
            for (attributes, bits) in observed.lock().values() {
                observer.observe(f64::from_bits(bits.load(Relaxed)), attributes);
            }
        })
        .build();
    values
}

/// Like [`counter`].
pub fn histogram(metric: &Metric, key: &Key, recorded: Histogram) -> Histogram {
    let Some(instruments) = INSTRUMENTS.get() else { return recorded };
    let Instruments { meter, histograms, .. } = &mut *instruments.lock();
    let histogram = histograms.entry(metric.name).or_insert_with(|| {
        let histogram = meter.f64_histogram(metric.name).with_description(metric.help);
        histogram.with_unit(unit(metric)).with_boundaries(BUCKETS.into()).build()
    });
    let series = HistogramSeries { histogram: histogram.clone(), attributes: attributes(key) };
    Histogram::from_arc(Arc::new(Both(recorded, series)))
}

fn unit(metric: &Metric) -> &'static str {
    match metric.name.rsplit('_').next() {
        Some("seconds") => "s",
        Some("bytes") => "By",
        _ => "",
    }
}

/// Where Prometheus has an empty label, OpenTelemetry has no attribute.
fn attributes(key: &Key) -> Attributes {
    let labels = key.labels().filter(|label| !label.value().is_empty());
    labels.map(|label| KeyValue::new(label.key().to_owned(), label.value().to_owned())).collect()
}

impl CounterFn for Both<Counter, CounterSeries> {
    fn increment(&self, amount: u64) {
        let Self(recorded, series) = self;
        recorded.increment(amount);
        if amount > 0 || series.begins_at_zero {
            series.counter.add(amount, &series.attributes);
        }
    }

    /// OpenTelemetry's counters cannot be set, and none of ours ever is.
    fn absolute(&self, value: u64) {
        self.0.absolute(value);
    }
}

impl GaugeFn for Both<Gauge, Arc<AtomicU64>> {
    fn increment(&self, change: f64) {
        self.0.increment(change);
        GaugeFn::increment(&*self.1, change);
    }

    fn decrement(&self, change: f64) {
        self.0.decrement(change);
        GaugeFn::decrement(&*self.1, change);
    }

    fn set(&self, value: f64) {
        self.0.set(value);
        GaugeFn::set(&*self.1, value);
    }
}

impl HistogramFn for Both<Histogram, HistogramSeries> {
    fn record(&self, seconds: f64) {
        let Self(recorded, series) = self;
        recorded.record(seconds);
        series.histogram.record(seconds, &series.attributes);
    }
}
