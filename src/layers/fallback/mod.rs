mod builder;
mod step;

pub use step::FallbackStep;

use crate::engine::rules::Rules;
use crate::engine::{Has, InheritedStep, Needs, Step, Strategy};
use crate::options::{Check, InvalidOption};

super::layer::aliases! {
    /// Replaces a fault or a give-up with something of the user's.
    ///
    /// ```
    /// # use tower::{Layer, service_fn};
    /// # use tower_policy::layers::*;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), tower_policy::BoxError> {
    /// let layer = FallbackLayer::with_name("greeting", FallbackOptions::default(), |builder| {
    ///     builder.fallback_value("hello, stranger")
    /// })?;
    /// let service = layer.cloned().layer(service_fn(async |()| Err::<&str, _>("down")));
    /// assert_eq!(service.send(()).await?, "hello, stranger");
    /// # Ok(()) }
    /// ```
    ///
    /// - **Defaults:** none. The first fallback that fits the call's types runs.
    /// - **Shared:** nothing.
    /// - **Cancellation:** the fallback is dropped with the call. No timeout of its policy limits it.
    /// - **Errors:** whatever the fallback returns.
    FallbackLayer, FallbackService: Fallback
}

/// A fallback has no options: it is code, added through the [`Builder`](crate::Builder).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FallbackOptions {}

impl Check for FallbackOptions {
    fn check(&self) -> Result<(), InvalidOption> {
        Ok(())
    }
}

pub struct Fallback;

impl Strategy for Fallback {
    const NAME: &'static str = "fallback";
    type Options = FallbackOptions;
    type CallState = ();
    type Step<Set: Has<Self>, Inner: Step<Set>> = FallbackStep<InheritedStep<Inner>>;

    /// The fallback's step also ends a call at the deadline that the caller has sent.
    fn uses(_: &Self::Options, method: &str) -> bool {
        matches!(method, "fallback" | "fallback_if" | "on_fallback" | "on_timeout")
    }

    fn build(_: &FallbackOptions, _: Option<&Self>, _: &Rules) -> Self {
        Self
    }

    fn needs(&self) -> Needs {
        Needs::counting([&step::FALLBACKS])
    }
}
