mod builder;
mod inspect;
mod options;
mod step;

use std::marker::PhantomData;
use std::time::Duration;

pub use options::{TimeoutOptions, TimeoutType};
pub use step::TimeoutStep;

use crate::engine::rules::Rules;
use crate::engine::{Has, Needs, Step, Strategy};
use crate::errors::TimeoutScope;
use crate::options::Check;

super::layer::aliases! {
    /// Limits the time of a whole call: its queueing, hedges and retries.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower::{Layer, service_fn};
    /// # use tower_policy::layers::*;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), tower_policy::BoxError> {
    /// let layer = TimeoutLayer::new(TimeoutOptions::default().timeout(Duration::from_secs(5)))?;
    /// let hangs = layer.cloned().layer(service_fn(|()| std::future::pending::<Result<(), ()>>()));
    /// assert_eq!(hangs.send(()).await.unwrap_err().status(), 504);
    /// # Ok(()) }
    /// ```
    ///
    /// - **Defaults:** 30 s, optimistic.
    /// - **Shared:** nothing. The deadline reaches the policies nested in the same task.
    /// - **Cancellation:** an optimistic timeout drops the call. A pessimistic one lets the running
    ///   attempt finish in the background; if the caller leaves first, the attempt is dropped.
    /// - **Errors:** [`Timeout`](crate::PolicyError::Timeout).
    TimeoutLayer, TimeoutService: Timeout
}

super::layer::aliases! {
    /// Limits the time of one attempt. It belongs inside a [`RetryLayer`](super::RetryLayer).
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower::{Layer, service_fn};
    /// # use tower_policy::layers::*;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), tower_policy::BoxError> {
    /// let layer = AttemptTimeoutLayer::new(Duration::from_secs(2))?;
    /// let hangs = layer.cloned().layer(service_fn(|()| std::future::pending::<Result<(), ()>>()));
    /// let retried = RetryLayer::new(RetryOptions::default())?.cloned().flat().layer(hangs);
    /// assert_eq!(retried.send(()).await.unwrap_err().code(), "RETRY_EXHAUSTED");
    /// # Ok(()) }
    /// ```
    ///
    /// It is an optimistic [`TimeoutLayer`] whose error has the scope [`TimeoutScope::Attempt`].
    AttemptTimeoutLayer, AttemptTimeoutService: AttemptTimeout
}

pub type Timeout = TimeLimit<TimeoutOptions>;
pub type AttemptTimeout = TimeLimit<Duration>;

/// The options of one of the two places where a policy has a timeout.
pub trait Limit: Check + 'static {
    const NAME: &'static str;
    const SCOPE: TimeoutScope;

    fn in_full(&self) -> TimeoutOptions;
}

impl Limit for TimeoutOptions {
    const NAME: &'static str = "timeout";
    const SCOPE: TimeoutScope = TimeoutScope::Total;

    fn in_full(&self) -> TimeoutOptions {
        self.clone()
    }
}

impl Limit for Duration {
    const NAME: &'static str = "attempt_timeout";
    const SCOPE: TimeoutScope = TimeoutScope::Attempt;

    fn in_full(&self) -> TimeoutOptions {
        TimeoutOptions::default().timeout(*self)
    }
}

pub struct TimeLimit<L>(TimeoutOptions, PhantomData<fn() -> L>);

impl<L: Limit> Strategy for TimeLimit<L> {
    const NAME: &'static str = L::NAME;
    const APPLIES_WHEN_JOINED: bool = true;
    const APPLIES_TO_CONNECTIONS: bool = false;

    type Options = L;
    type CallState = ();
    type Step<Set: Has<Self>, Inner: Step<Set>> = TimeoutStep<L, Inner>;

    fn uses(_: &L, method: &str) -> bool {
        method == "on_timeout"
    }

    fn build(limit: &L, _: Option<&Self>, _: &Rules) -> Self {
        Self(limit.in_full(), PhantomData)
    }

    fn needs(&self) -> Needs {
        Needs {
            background: self.0.timeout_type == TimeoutType::Pessimistic,
            attempt_limit: (L::SCOPE == TimeoutScope::Attempt).then_some(self.0.timeout),
            ..Needs::default()
        }
    }
}
