//! The histogram and the span of each attempt, with OpenTelemetry's names.

use std::time::Duration;

use tracing::field::{Empty, display};
use tracing::{Level, Span};

use super::{Cause, FaultKind, Metric, Reporter};
use crate::options::Endpoint;
use crate::util::time::Moment;

/// How an attempt ended.
pub enum AttemptEnd {
    /// With a result that is no fault.
    Answered,
    Failed(Cause),
    /// A timeout that counts against the dependency has ended it.
    TimedOut,
    /// Its caller left, another attempt won, or the time went on something else.
    Cancelled,
}

/// The values of the label `error.type`. They are few, since each has all of a histogram's buckets.
/// Those of failures come first, in the order of [`FaultKind`].
const TYPES: [&str; 7] = ["status", "connection", "timeout", "nested", "_OTHER", "cancelled", ""];

static DURATIONS: [Metric; 7] = {
    const fn of(index: usize) -> Metric {
        Metric::new("resilience_attempt_duration_seconds", "How long single attempts took.")
            .labelled("error.type", TYPES[index])
    }
    [of(0), of(1), of(2), of(3), of(4), of(5), of(6)]
};

/// The histogram has these counts too, but it would take too many series to begin them all at 0.
pub static FAILURES: [Metric; 5] = {
    const fn of(index: usize) -> Metric {
        Metric::new("resilience_attempt_failures_total", "Attempts that failed.")
            .labelled("error.type", TYPES[index])
    }
    [of(0), of(1), of(2), of(3), of(4)]
};

impl AttemptEnd {
    /// Returns its index in [`TYPES`].
    fn index(&self) -> usize {
        match self {
            Self::Failed(cause) => cause.kind() as usize,
            Self::TimedOut => FaultKind::Timeout as usize,
            Self::Cancelled => FAILURES.len(),
            Self::Answered => FAILURES.len() + 1,
        }
    }

    pub fn record_in(&self, span: &Span) {
        match self {
            Self::Answered => span,
            Self::Failed(Cause::Status(status)) => span.record("error.type", status.as_str()),
            Self::Failed(Cause::Grpc(code)) => span.record("error.type", display(code)),
            other => span.record("error.type", TYPES[other.index()]),
        };
    }
}

impl Reporter<'_> {
    /// Makes an attempt's span only if somebody listens, as with the call's [span](Self::span).
    pub fn attempt_span(number: u32, endpoint: Option<&Endpoint>) -> Option<Box<Span>> {
        #[cold]
        fn open(number: u32, endpoint: Option<&Endpoint>) -> Box<Span> {
            Box::new(tracing::debug_span!(
                "attempt",
                http.request.resend_count = (number > 0).then_some(number),
                server.address = endpoint.map(|endpoint| endpoint.host()),
                "error.type" = Empty,
            ))
        }
        tracing::span_enabled!(Level::DEBUG).then(|| open(number, endpoint))
    }

    pub fn time_attempt(self, end: &AttemptEnd, took: Duration, now: Moment) {
        self.meters().at(now, |meters| {
            meters.time(&DURATIONS[end.index()], took);
            if let Some(failures) = FAILURES.get(end.index()) {
                meters.count(failures);
            }
        });
    }
}
