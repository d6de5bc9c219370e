mod inspect;
mod options;
mod step;

use std::sync::Arc;

use fastrand::Rng;
pub use options::ChaosOptions;
use parking_lot::Mutex;

use crate::engine::rules::Rules;
use crate::engine::{Has, Needs, Step, Strategy};

super::layer::aliases! {
    /// Injects faults and latency, to rehearse an outage. It logs a warning when it is turned on.
    ///
    /// ```
    /// # use tower::{Layer, service_fn};
    /// # use tower_policy::layers::*;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), tower_policy::BoxError> {
    /// let layer = ChaosLayer::new(ChaosOptions::default().fault_rate(1.0))?;
    /// let healthy = layer.cloned().layer(service_fn(async |()| Ok::<_, ()>("done")));
    /// assert_eq!(healthy.send(()).await.unwrap_err().code(), "FAULT");
    /// # Ok(()) }
    /// ```
    ///
    /// - **Defaults:** it injects nothing.
    /// - **Shared:** the random numbers. With a seed, the same order of attempts meets the same fate.
    /// - **Cancellation:** an attempt that is dropped in its delay never reaches the dependency.
    /// - **Errors:** [`Fault::Injected`](crate::Fault::Injected), in place of the call.
    ChaosLayer, ChaosService: Chaos
}

super::builder::setter!(chaos: ChaosOptions, "chaos");

pub struct Chaos {
    options: ChaosOptions,
    random: Arc<Mutex<Rng>>,
}

impl Strategy for Chaos {
    const NAME: &'static str = "chaos";
    type Options = ChaosOptions;
    type CallState = ();
    type Step<Set: Has<Self>, Inner: Step<Set>> = step::ChaosStep<Inner>;

    fn build(options: &ChaosOptions, previous: Option<&Self>, rules: &Rules) -> Self {
        let unchanged = previous.filter(|previous| previous.options == *options);
        let random = unchanged.map(|previous| previous.random.clone()).unwrap_or_else(|| {
            let (policy, ChaosOptions { fault_rate, latency_rate, .. }) =
                (rules.identity.name(), options);
            tracing::warn!(
                policy,
                fault_rate,
                latency_rate,
                "chaos is on: calls will fail or lag on purpose"
            );
            Arc::new(Mutex::new(options.seed.map_or_else(Rng::new, Rng::with_seed)))
        });
        Self { options: options.clone(), random }
    }

    fn needs(&self) -> Needs {
        Needs::counting([&step::INJECTIONS])
    }
}
