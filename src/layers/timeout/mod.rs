mod builder;
mod inspect;
mod options;
mod step;

use std::time::Duration;

pub use options::{TimeoutOptions, TimeoutType};
pub use step::TimeoutStep;

use crate::engine::rules::Rules;
use crate::engine::{Has, Needs, Step, Strategy};
use crate::errors::TimeoutScope;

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

/// One of the two places where a policy has a timeout.
pub trait Limit: Strategy {
    const SCOPE: TimeoutScope;

    fn options(&self) -> &TimeoutOptions;
}

pub struct Timeout(TimeoutOptions);

impl Strategy for Timeout {
    const NAME: &'static str = "timeout";
    const APPLIES_WHEN_JOINED: bool = true;
    type Options = TimeoutOptions;
    type CallState = ();
    type Step<Set: Has<Self>, Inner: Step<Set>> = TimeoutStep<Self, Inner>;

    fn uses(_: &Self::Options, method: &str) -> bool {
        matches!(method, "on_timeout")
    }

    fn build(options: &TimeoutOptions, _: Option<&Self>, _: &Rules) -> Self {
        Self(options.clone())
    }

    fn needs(&self) -> Needs {
        Needs { background: self.0.timeout_type == TimeoutType::Pessimistic, ..Needs::default() }
    }
}

impl Limit for Timeout {
    const SCOPE: TimeoutScope = TimeoutScope::Total;

    fn options(&self) -> &TimeoutOptions {
        &self.0
    }
}

pub struct AttemptTimeout(TimeoutOptions);

impl Strategy for AttemptTimeout {
    const NAME: &'static str = "attempt_timeout";
    const APPLIES_WHEN_JOINED: bool = true;
    type Options = Duration;
    type CallState = ();
    type Step<Set: Has<Self>, Inner: Step<Set>> = TimeoutStep<Self, Inner>;

    fn uses(_: &Self::Options, method: &str) -> bool {
        matches!(method, "on_timeout")
    }

    fn build(limit: &Duration, _: Option<&Self>, _: &Rules) -> Self {
        Self(TimeoutOptions::default().timeout(*limit))
    }
}

impl Limit for AttemptTimeout {
    const SCOPE: TimeoutScope = TimeoutScope::Attempt;

    fn options(&self) -> &TimeoutOptions {
        &self.0
    }
}
