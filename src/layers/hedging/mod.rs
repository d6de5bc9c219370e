mod delays;
mod inspect;
mod options;
mod race;
mod step;

use std::sync::Arc;

use delays::Samples;
pub use options::{AppliesTo, HedgingOptions};

use super::layer::{StrategyLayer, StrategyService};
use crate::engine::keyed::Keyed;
use crate::engine::rules::Rules;
use crate::engine::{Has, Needs, Stack, Step, StepContext, Strategy};
use crate::protocol::service::mode::{Auto, Http};

/// Starts another attempt when the first is slow or fails, and takes the first good answer.
///
/// ```
/// # use std::time::Duration;
/// # use tower::{Layer, service_fn};
/// # use tower_policy::layers::*;
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower_policy::BoxError> {
/// # use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
/// static ATTEMPTS: AtomicU32 = AtomicU32::new(0);
///
/// let layer = HedgingLayer::new(HedgingOptions::default().delay(Duration::from_millis(50)))?;
/// let service = layer.cloned().layer(service_fn(async |()| match ATTEMPTS.fetch_add(1, Relaxed) {
///     0 => std::future::pending().await,
///     _ => Ok::<_, ()>("from the hedge"),
/// }));
/// assert_eq!(service.send(()).await?, "from the hedge");
/// # Ok(()) }
/// ```
///
/// - **Defaults:** 2 attempts, the second after 2 s.
/// - **Shared:** with a `quantile`, the latencies of up to 1,024 operations.
/// - **Cancellation:** the attempts that lose are dropped, as are all when the caller leaves.
/// - **Errors:** [`HedgingExhausted`](crate::PolicyError::HedgingExhausted). If only one attempt
///   ran, its outcome comes back as it is; if none did, the refusal keeps its own kind.
///
/// If the bulkhead or the breaker refuses a hedge, the running attempts go on. The breaker gets one
/// result for the whole call.
///
/// After a fault, the next attempt waits for any `Retry-After`, and the failed response is dropped
/// meanwhile. If that attempt is then refused, the caller gets [`Fault`](crate::PolicyError::Fault)
/// with the dropped response's status.
pub type HedgingLayer<Calls = Http, OnGiveUp = Auto> = StrategyLayer<Hedging, Calls, OnGiveUp>;

/// The service that [`HedgingLayer`] makes of `S`.
pub type HedgingService<S, Calls = Http, OnGiveUp = Auto> =
    StrategyService<S, Hedging, Calls, OnGiveUp>;

super::builder::setter!(hedging: HedgingOptions, "hedging");

pub struct Hedging {
    options: HedgingOptions,
    samples: Arc<Keyed<Samples>>,
}

impl Hedging {
    /// Whether this call may run twice at once.
    fn applies<Set: Stack>(&self, call: &StepContext<'_, Set>) -> bool {
        self.options.applies_to.covers(call.overlap())
    }
}

impl Strategy for Hedging {
    const NAME: &'static str = "hedging";
    type Options = HedgingOptions;
    type CallState = ();
    type Step<Set: Has<Self>, Inner: Step<Set>> = step::HedgingStep<Inner>;

    fn uses(_: &Self::Options, method: &str) -> bool {
        matches!(method, "retry_if")
    }

    fn build(options: &HedgingOptions, previous: Option<&Self>, _: &Rules) -> Self {
        let samples: Arc<Keyed<Samples>> =
            previous.map(|previous| previous.samples.clone()).unwrap_or_default();
        if let Some(quantile) = options.quantile {
            samples.for_each(|samples| samples.follow(quantile));
        }
        Self { options: options.clone(), samples }
    }

    fn needs(&self) -> Needs {
        Needs {
            replay: self.options.max_attempts > 1,
            attempt_times: self.options.quantile.is_some(),
            ..Needs::counting([&race::HEDGES, &race::HEDGES_WON])
        }
    }
}
