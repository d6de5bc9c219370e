//! The builder's methods for retries, and the user's async step between a fault and its retry.

use std::pin::Pin;
use std::sync::Arc;

use http::header::IntoHeaderName;
use http::{HeaderMap, HeaderValue, StatusCode};

use crate::engine::rules::{Builder, Inherit, IntoPredicate};
use crate::telemetry::{Event, Hook};

const LAYER: &str = "a `RetryLayer`";

pub type Preparation = Pin<Box<dyn Future<Output = Option<NextAttempt>> + Send>>;
pub type Prepare = Arc<dyn Fn(NextAttempt) -> Preparation + Send + Sync>;

/// A retry that is about to be made, as [`before_retry`](Builder::before_retry) gets it.
#[derive(Debug)]
pub struct NextAttempt {
    pub(crate) status: Option<StatusCode>,
    pub(crate) is_repeat: bool,
    pub(crate) headers: HeaderMap,
    /// Kept apart, so that one lane of a hedged call does not undo what another has changed.
    pub(crate) changes: HeaderMap,
}

impl NextAttempt {
    /// The status of the attempt that has failed, if it got one.
    pub fn status(&self) -> Option<StatusCode> {
        self.status
    }

    /// Whether this call has been retried before after the same status or cause.
    pub fn is_repeat(&self) -> bool {
        self.is_repeat
    }

    /// The request's headers so far. A call that is not HTTP has none.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// Sets a header for this and all later attempts of the call. No cache keeps their answer.
    #[must_use]
    pub fn with_header(mut self, name: impl IntoHeaderName, value: HeaderValue) -> Self {
        _ = self.changes.try_insert(name, value);
        self
    }
}

impl<O> Builder<O> {
    /// Retries only the faults that some predicate accepts. For a closure that covers statuses and
    /// timeouts too. Under a layer, a status or a timeout that no predicate fits is still retried.
    pub fn retry_if<M>(mut self, predicate: impl IntoPredicate<M>) -> Self {
        self.code.retry_if.add(predicate);
        self.called("retry_if", LAYER)
    }

    /// Runs before the wait that leads to a retry.
    pub fn on_retry(self, hook: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.on(Hook::Retry, LAYER, hook)
    }

    /// Runs `prepare` before each retry, during its backoff and within the call's timeout. It may
    /// set headers, such as a fresh token. If it returns `None` there is no retry, and the caller
    /// gets the failure as it is, or the fallback's answer to it. See [the recipe](crate::manual::recipes#refresh-a-token-after-a-401).
    ///
    /// Its own writes, such as a POST for a token, do not keep any policy from retrying. A policy has
    /// one such step, and a later one replaces it.
    pub fn before_retry<Fut>(
        mut self,
        prepare: impl Fn(NextAttempt) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Option<NextAttempt>> + Send + 'static,
    {
        self.code.set::<Prepare>(Arc::new(move |next| Box::pin(prepare(next))), Inherit::Yes);
        self.called("before_retry", LAYER)
    }
}
