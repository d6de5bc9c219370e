mod backoff;
mod builder;
mod inspect;
mod options;
mod retrying;
mod step;

pub use builder::NextAttempt;
pub use options::{BackoffType, RetryOptions, WhenExhausted};

use crate::engine::rules::{Budget, Rules};
use crate::engine::{Has, Needs, OVER_BUDGET, Step, Strategy};

super::layer::aliases! {
    /// Tries again after a fault, with a wait that grows.
    ///
    /// ```
    /// # use tower::{Layer, service_fn};
    /// # use tower_policy::layers::*;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), tower_policy::BoxError> {
    /// let layer = RetryLayer::new(RetryOptions::default().max_retries(2))?;
    /// let service = layer.cloned().layer(service_fn(async |()| Err::<(), _>("down")));
    /// let error = service.send(()).await.unwrap_err();
    /// assert!(matches!(error, tower_policy::PolicyError::RetryExhausted { calls: 3, .. }));
    /// # Ok(()) }
    /// ```
    ///
    /// - **Defaults:** 3 retries, from 200 ms, doubling, with jitter, at most 30 s apart.
    /// - **Shared:** the budget, if there is one.
    /// - **Cancellation:** the running attempt is dropped, and no other starts.
    /// - **Errors:** [`RetryExhausted`](crate::PolicyError::RetryExhausted), also at once when the
    ///   budget is spent or a later wait would pass the deadline. Otherwise, if no second attempt was
    ///   made, the one outcome comes back as it is.
    RetryLayer, RetryService: Retry
}

super::builder::setter!(retry: RetryOptions, "retries");

pub struct Retry {
    pub(crate) options: RetryOptions,
    /// The options for retries after a conflict, if the `sql` table overrides any.
    for_conflicts: Option<RetryOptions>,
    budget: Option<Budget>,
}

#[derive(Default)]
pub struct CallState {
    /// The faults that `before_retry` has been told of, in any lane.
    causes: Vec<u64>,
}

impl Strategy for Retry {
    const NAME: &'static str = "retry";
    type Options = RetryOptions;
    type CallState = CallState;
    type Step<Set: Has<Self>, Inner: Step<Set>> = step::RetryStep<Inner>;

    fn uses(_: &Self::Options, method: &str) -> bool {
        matches!(method, "retry_if" | "before_retry" | "on_retry")
    }

    fn build(options: &RetryOptions, previous: Option<&Self>, rules: &Rules) -> Self {
        let for_conflicts = options.for_conflicts(&rules.sql);
        let spent = previous.and_then(|previous| previous.budget.as_ref());
        let budget = options.budget.as_ref().map(|budget| Budget::new(budget, spent));
        Self { options: options.clone(), for_conflicts, budget }
    }

    fn needs(&self) -> Needs {
        let counters =
            [&retrying::RETRIES].into_iter().chain(self.budget.as_ref().map(|_| &OVER_BUDGET));
        Needs {
            replay: self.options.max_retries > 0 || self.for_conflicts.is_some(),
            max_delay: Some(self.options.max_delay),
            prefers_last_outcome: self.options.when_exhausted == WhenExhausted::LastOutcome,
            budget: self.budget.clone(),
            ..Needs::counting(counters)
        }
    }
}
