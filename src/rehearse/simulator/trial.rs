//! The record of one run, and what is measured of it.

use std::ops::Range;

use http::{Response, StatusCode};

use super::Attempt;
use crate::errors::{Fault, PolicyError};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Served,
    Failed,
    TimedOut,
    CircuitBroken,
    BulkheadRejected,
    RateLimited,
}

impl End {
    /// A 401 is the caller's affair, and the answer that it asked for.
    pub fn of_status(status: StatusCode) -> Self {
        let is_answer = status.is_success() || status == StatusCode::UNAUTHORIZED;
        if is_answer { Self::Served } else { Self::Failed }
    }

    pub fn of<B, E>(result: &Result<Response<B>, PolicyError<E>>) -> Self {
        match result {
            Ok(response) => Self::of_status(response.status()),
            Err(PolicyError::CircuitBroken { .. }) => Self::CircuitBroken,
            Err(PolicyError::BulkheadRejected { .. }) => Self::BulkheadRejected,
            Err(PolicyError::RateLimitRejected { .. }) => Self::RateLimited,
            Err(
                PolicyError::Timeout { .. }
                | PolicyError::RetryExhausted { last: Fault::Timeout { .. }, .. }
                | PolicyError::HedgingExhausted { last: Fault::Timeout { .. }, .. },
            ) => Self::TimedOut,
            Err(_) => Self::Failed,
        }
    }

    pub fn is_refusal(self) -> bool {
        matches!(self, Self::CircuitBroken | Self::BulkheadRejected | Self::RateLimited)
    }
}

#[derive(Clone, Copy)]
pub struct Call {
    pub client: usize,
    pub path: &'static str,
    pub began: f64,
    pub took: f64,
    pub end: End,
}

#[derive(Default)]
pub struct Trial {
    pub calls: Vec<Call>,
    pub attempts: Vec<Attempt>,
}

impl Trial {
    pub fn begun(&self, span: Range<f64>) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(move |call| span.contains(&call.began))
    }

    pub fn served(&self, span: Range<f64>) -> f64 {
        share(self.begun(span).map(|call| call.end == End::Served))
    }

    /// Attempts for each call.
    pub fn load(&self, span: Range<f64>) -> f64 {
        self.attempts.iter().filter(|attempt| span.contains(&attempt.arrived)).count() as f64
            / self.begun(span).count() as f64
    }

    /// Successes a second, by when they end.
    pub fn goodput(&self, span: Range<f64>) -> f64 {
        let counts =
            |call: &&Call| call.end == End::Served && span.contains(&(call.began + call.took));
        self.calls.iter().filter(counts).count() as f64 / (span.end - span.start)
    }

    /// The p99 of the calls that were not refused.
    pub fn p99(&self, span: Range<f64>) -> f64 {
        p99(self.begun(span).filter(|call| !call.end.is_refusal()).map(|call| call.took))
    }
}

/// It is NaN if there are no cases.
pub fn share(cases: impl Iterator<Item = bool>) -> f64 {
    let (hits, all) = cases.fold((0.0, 0.0), |(hits, all), hit| (hits + f64::from(hit), all + 1.0));
    hits / all
}

/// It is NaN if there are no times.
pub fn p99(times: impl Iterator<Item = f64>) -> f64 {
    let mut times: Vec<_> = times.collect();
    match times.len() {
        0 => f64::NAN,
        count => *times.select_nth_unstable_by(count * 99 / 100, f64::total_cmp).1,
    }
}
