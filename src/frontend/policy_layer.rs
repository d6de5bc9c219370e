//! A named policy as a tower layer.

use std::marker::PhantomData;

use tower_layer::Layer;

use crate::protocol::ServiceId;
use crate::protocol::service::Protected;
use crate::protocol::service::mode::{Auto, CloneService, Http, modes};
use crate::registry::marks::marks;
use crate::registry::{Policy, Registry};

/// Puts a route, a client or any other service under a named policy.
///
/// ```
/// # use axum::{Router, routing::get};
/// # use tower::ServiceBuilder;
/// # use tower_policy::{PolicyLayer, PolicyService};
/// # async fn rate() {}
/// // A give-up is answered with 503, 504 or 429.
/// let app: Router =
///     Router::new().route("/rates/{pair}", get(rate).route_layer(PolicyLayer::named("public-api")));
///
/// // A give-up is `Err(PolicyError<reqwest::Error>)`.
/// let client: PolicyService<reqwest::Client> =
///     ServiceBuilder::new().layer(PolicyLayer::named("exchange-rates")).service(reqwest::Client::new());
/// ```
///
/// The inner service must be `Clone`. Its error type chooses how the layer gives up:
///
/// | Inner error | A give-up is |
/// |---|---|
/// | `Infallible` | a response |
/// | that of reqwest, hyper-util or tonic, or `BoxError` | a [`PolicyError`](crate::PolicyError) around it |
/// | a `PolicyError<E>` | one of the same type |
/// | any other | what [`typed`](Self::typed) or [`respond`](Self::respond) chooses |
///
/// For a service that is not HTTP, see [`cloned`](Self::cloned). State lives in the policy, so
/// one name on three routes is one limit, however often the layer is applied or cloned.
pub struct PolicyLayer<Calls = Http, OnGiveUp = Auto> {
    source: Policy,
    /// As a middleware, each clone may be part of another client.
    pub(super) id: ServiceId,
    mode: PhantomData<fn() -> (Calls, OnGiveUp)>,
}

/// The service that a [`PolicyLayer`] makes of `S`.
pub type PolicyService<S, Calls = Http, OnGiveUp = Auto> = Protected<S, Policy, Calls, OnGiveUp>;

impl PolicyLayer {
    /// The policy of this name in the [installed](Registry::install) registry, which is looked up
    /// when a call arrives. With nothing installed, calls pass through and one error is logged.
    pub fn named(name: &str) -> Self {
        Policy::named(name).into()
    }

    /// One layer for a whole router. Each request runs under the policy that the installed
    /// registry's `[[resilience.routes]]` give its method and path, and unprotected if none does,
    /// which is logged once. See [the recipe](crate::manual::recipes#name-the-policies-of-routes-in-the-file).
    pub fn by_route() -> Self {
        Policy::by_route(None).into()
    }
}

impl<Calls, OnGiveUp> PolicyLayer<Calls, OnGiveUp> {
    fn of(source: Policy, id: ServiceId) -> Self {
        Self { source, id, mode: PhantomData }
    }

    /// A handle to the same policy and operation.
    pub fn policy(&self) -> &Policy {
        &self.source
    }

    fn with_source(self, change: impl FnOnce(&Policy) -> Policy) -> Self {
        Self { source: change(&self.source), ..self }
    }

    marks!();

    /// Says that this layer is on a client, where the types do not tell: a proxy may hand axum's
    /// own request to a buffered client, which looks like a route.
    #[must_use]
    pub fn client_side(self) -> Self {
        Self { source: self.source.marked(|marks| marks.is_on_route = Some(false)), ..self }
    }

    /// Says that this layer is on a route, where the types do not tell: on a server other than
    /// axum, with give-ups that are errors.
    #[must_use]
    pub fn server_side(self) -> Self {
        Self { source: self.source.marked(|marks| marks.is_on_route = Some(true)), ..self }
    }
}

impl<S: Clone, Calls, OnGiveUp> PolicyService<S, Calls, OnGiveUp> {
    marks!(&);
}

modes!(PolicyLayer);

impl From<Policy> for PolicyLayer {
    fn from(source: Policy) -> Self {
        Self::of(source, ServiceId::new())
    }
}

impl<S: CloneService, Calls, OnGiveUp> Layer<S> for PolicyLayer<Calls, OnGiveUp> {
    type Service = PolicyService<S, Calls, OnGiveUp>;

    fn layer(&self, inner: S) -> Self::Service {
        Protected::new(inner, self.source.clone(), self.id)
    }
}

impl Registry {
    /// A layer for this name that needs no installed registry.
    pub fn layer(&self, name: &str) -> PolicyLayer {
        self.policy(name).into()
    }

    /// A [`PolicyLayer::by_route`] that needs no installed registry.
    pub fn layer_by_route(&self) -> PolicyLayer {
        Policy::by_route(Some(self.clone())).into()
    }
}
