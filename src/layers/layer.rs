//! One strategy as a tower layer.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use tower_layer::Layer;

use crate::engine::rules::{Builder, Rules};
use crate::engine::{
    AttemptAccounting, AttemptStep, ExecutionPlan, Has, PlanGuard, Stack, Strategy,
};
use crate::options::{Check, HttpOptions, InvalidOption, require};
use crate::protocol::service::mode::{Auto, CloneService, Http, modes};
use crate::protocol::service::{Protected, Source};
use crate::protocol::{ServiceId, UsePolicy};
use crate::telemetry::{Identity, OperationId};

/// A single strategy as a layer. Use it through its aliases, such as
/// [`RetryLayer`](super::RetryLayer).
///
/// It fits the same services as [`PolicyLayer`](crate::PolicyLayer), and gives up in the same
/// ways.
pub struct StrategyLayer<S, Calls = Http, OnGiveUp = Auto> {
    source: Single<S>,
    id: ServiceId,
    mode: PhantomData<fn() -> (Calls, OnGiveUp)>,
}

pub type StrategyService<Inner, S, Calls, OnGiveUp> = Protected<Inner, Single<S>, Calls, OnGiveUp>;

/// Gives a strategy's layer and its service their public names. The docs are the layer's.
macro_rules! aliases {
    ($(#[$doc:meta])* $layer:ident, $service:ident: $strategy:ty) => {
        $(#[$doc])*
        pub type $layer<Calls = $crate::mode::Http, OnGiveUp = $crate::mode::Auto> =
            $crate::layers::StrategyLayer<$strategy, Calls, OnGiveUp>;

        #[doc = concat!("The service that [`", stringify!($layer), "`] makes of `S`.")]
        pub type $service<S, Calls = $crate::mode::Http, OnGiveUp = $crate::mode::Auto> =
            $crate::layers::layer::StrategyService<S, $strategy, Calls, OnGiveUp>;
    };
}
pub(super) use aliases;

/// What [`StrategyLayer::with_name`] works on.
pub type LayerBuilder = Builder<LayerOptions>;

/// A single layer's options beside those of its strategy.
#[derive(Clone, Debug, Default)]
pub struct LayerOptions {
    http: HttpOptions,
}

impl AsMut<HttpOptions> for LayerOptions {
    fn as_mut(&mut self) -> &mut HttpOptions {
        &mut self.http
    }
}

impl<S: Strategy> StrategyLayer<S> {
    /// A layer with these options. Errors and metrics call it by the strategy's name.
    ///
    /// # Errors
    ///
    /// If an option is out of range, or is `shared`, which needs a named policy. `per = client_ip`
    /// needs [`with_name`](Self::with_name), to state `http.trusted_proxies`.
    pub fn new(options: S::Options) -> Result<Self, InvalidOption> {
        Self::with_name(S::NAME, options, |builder| builder)
    }

    /// A layer with a name of its own, and the predicates, hooks and fallbacks that `define` adds.
    ///
    /// # Errors
    ///
    /// As [`new`](Self::new), and if `define` adds something that this strategy would never run,
    /// such as a fallback on a retry layer.
    pub fn with_name(
        name: &str,
        options: S::Options,
        define: impl FnOnce(LayerBuilder) -> LayerBuilder,
    ) -> Result<Self, InvalidOption> {
        let Builder { options: LayerOptions { http }, code, methods } =
            define(Builder::new(LayerOptions::default()));
        let cure = "a single layer has no store; use a named policy";
        require(!S::is_shared(&options), "shared", true, cure)?;
        options.check()?;
        http.check()?;
        http.check_per("per", S::per(&options)).map_err(|invalid| InvalidOption {
            cure: format!("{}, through the builder of `with_name`", invalid.cure),
            ..invalid
        })?;
        for (method, layer) in methods {
            let cure = format_args!(
                "a `{}` layer with these options would never run it; give it to {layer}",
                S::NAME
            );
            require(S::uses(&options, method), method, format_args!("…"), cure)?;
        }
        let mut rules = Rules::new(Arc::new(Identity::new(name, true)), code, http);
        let strategies = Alone(S::build(&options, None, &rules));
        rules.provide_for(strategies.0.needs());
        Ok(Self::of(Arc::new(ExecutionPlan { strategies, rules }), ServiceId::new()))
    }
}

impl<S, Calls, OnGiveUp> StrategyLayer<S, Calls, OnGiveUp> {
    fn of(source: Single<S>, id: ServiceId) -> Self {
        Self { source, id, mode: PhantomData }
    }

    pub(super) fn strategy(&self) -> &S {
        &self.source.strategies.0
    }
}

modes!(StrategyLayer<S>);

impl<S, Calls, OnGiveUp, Inner: CloneService> Layer<Inner> for StrategyLayer<S, Calls, OnGiveUp> {
    type Service = Protected<Inner, Single<S>, Calls, OnGiveUp>;

    fn layer(&self, inner: Inner) -> Self::Service {
        Protected::new(inner, self.source.clone(), self.id)
    }
}

pub struct Alone<S>(S);

impl<S: Strategy> Has<S> for Alone<S> {
    fn get(&self) -> Option<&S> {
        Some(&self.0)
    }

    fn call_state(all: &mut S::CallState) -> &mut S::CallState {
        all
    }
}

impl<S: Strategy> Stack for Alone<S> {
    type Steps = S::Step<Self, AttemptAccounting<AttemptStep>>;
    type CallStates = S::CallState;
}

/// A plan that never changes.
pub type Single<S> = Arc<ExecutionPlan<Alone<S>>>;

impl<S: Strategy> Source for Single<S> {
    type Stack = Alone<S>;

    fn load(&self, _: Option<UsePolicy>) -> (PlanGuard<Alone<S>>, Option<OperationId>) {
        (PlanGuard::from_inner(self.clone()), None)
    }
}

impl<S> fmt::Debug for ExecutionPlan<Alone<S>> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rules.identity.name().fmt(f)
    }
}
