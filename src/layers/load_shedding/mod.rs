mod gauge;
mod inspect;
mod options;
mod pressure;
mod step;

pub use inspect::SheddingStatus;
pub use options::LoadSheddingOptions;

use crate::engine::rules::Rules;
use crate::engine::{Has, Needs, Step, Strategy};
use crate::telemetry::counters;

super::layer::aliases! {
    /// Turns calls away while the process is short of CPU, the lowest [`Priority`](crate::Priority)
    /// first.
    ///
    /// ```
    /// # use axum::{Router, routing::get};
    /// # use tower_policy::layers::*;
    /// # async fn thumbnail() {}
    /// let layer = LoadSheddingLayer::new(LoadSheddingOptions::default())?;
    /// let app: Router = Router::new().route("/thumbnail", get(thumbnail)).layer(layer);
    /// # Ok::<_, tower_policy::InvalidOption>(())
    /// ```
    ///
    /// - **Defaults:** it sheds once timers have kept firing more than 20 ms late.
    /// - **Shared:** the measurement, by all that run on one runtime with the same `max_lag`. It is
    ///   a task that wakes four times in each `max_lag`, and ends soon after the last call.
    /// - **Cancellation:** it holds nothing.
    /// - **Errors:** [`Overloaded`](crate::PolicyError::Overloaded).
    LoadSheddingLayer, LoadSheddingService: LoadShedding
}

super::builder::setter!(load_shedding: LoadSheddingOptions, "load shedding");

pub struct LoadShedding {
    options: LoadSheddingOptions,
}

#[derive(Default)]
pub struct CallState {
    /// Whether the call has been let in.
    is_admitted: bool,
    /// Whether the call came while the runtime was behind, so that its polls are timed.
    is_timed: bool,
}

impl Strategy for LoadShedding {
    const NAME: &'static str = "load_shedding";
    type Options = LoadSheddingOptions;
    type CallState = CallState;
    type Step<Set: Has<Self>, Inner: Step<Set>> = step::LoadSheddingStep<Inner>;

    fn build(options: &LoadSheddingOptions, _: Option<&Self>, _: &Rules) -> Self {
        Self { options: options.clone() }
    }

    fn needs(&self) -> Needs {
        Needs::counting([&counters::SHED])
    }
}
