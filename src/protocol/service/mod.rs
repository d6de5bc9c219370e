//! Strategies around a tower service.

mod clients;
mod future;
mod invoker;
pub mod mode;

use std::fmt;
use std::marker::PhantomData;
use std::task::{Context, Poll};

use clients::Clients;
pub use future::ResponseFuture;
use invoker::ServiceInvoker;
use mode::{Delivery, Traffic};
use tower_service::Service;

use super::{LayerFacts, Replay, ServiceId};
use crate::engine::caching::RouteCaches;
use crate::engine::rules::Rules;
use crate::engine::{CallFuture, Invoker, PlanGuard, Protocol, Stack, classify};
use crate::errors::BoxError;
use crate::errors::verdict::Marks;
use crate::options::Endpoint;
use crate::protocol::UsePolicy;
use crate::telemetry::OperationId;

/// Where a service gets the plan for each call.
pub trait Source: Clone {
    type Stack: Stack;

    /// Whether a request's [`UsePolicy`] means anything here.
    const APPLIES_CHOICE: bool = false;

    /// The current plan, or the one of the request's `choice`, and the operation if the user has
    /// named one.
    fn load(&self, choice: Option<UsePolicy>) -> (PlanGuard<Self::Stack>, Option<OperationId>);

    /// The policy that the file's `routes` give this request, if those decide here.
    #[inline]
    fn choose<Proto: Replay>(&self, _request: &Proto::Request) -> Option<UsePolicy> {
        None
    }

    /// The caches of the file's `routes`, if those decide here and this request is a write.
    #[inline]
    fn route_caches<Proto: Replay>(&self, _request: &Proto::Request) -> Option<Box<RouteCaches>> {
        None
    }

    #[inline]
    fn marks(&self) -> Marks {
        Marks::default()
    }
}

/// A service under a policy or a single strategy. Name it as
/// [`PolicyService`](crate::PolicyService) or by an alias such as
/// [`RetryService`](crate::layers::RetryService).
///
/// It is always ready. Each call takes a clone of the inner service, and each attempt waits for
/// that clone's readiness inside the deadline, so an idle service holds nothing and rejections
/// come from the future.
pub struct Protected<S, Src, Calls, OnGiveUp> {
    inner: S,
    clients: Option<Clients<S>>,
    source: Src,
    id: ServiceId,
    mode: PhantomData<fn() -> (Calls, OnGiveUp)>,
}

impl<S, Src, Calls, OnGiveUp> Protected<S, Src, Calls, OnGiveUp> {
    pub(crate) fn new(inner: S, source: Src, layer: ServiceId) -> Self {
        Self { inner, clients: None, source, id: layer.sibling(), mode: PhantomData }
    }

    /// Gives each of the policy's endpoints a service of its own. tonic's channels need that, and
    /// so does `resolve_every` under TLS.
    ///
    /// ```
    /// # use tower::Layer;
    /// # use tower_policy::PolicyLayer;
    /// let client = PolicyLayer::named("rates").layer(reqwest::Client::new()).per_endpoint(|endpoint| {
    ///     let builder = reqwest::Client::builder().retry(reqwest::retry::never());
    ///     match endpoint.address() {
    ///         Some(address) => builder.resolve(endpoint.host(), address).build(),
    ///         None => builder.build(),
    ///     }
    /// });
    /// ```
    ///
    /// Requests then have the endpoint's name in their URL, and it is for the service to reach its
    /// address. A service is made when it is first needed, and dropped after some minutes without
    /// use. If `make` fails, other endpoints are tried, and then the call fails with
    /// [`MissingEndpointClient`](crate::PolicyError::MissingEndpointClient). While the policy has
    /// no endpoints, calls go to the inner service.
    #[must_use]
    pub fn per_endpoint<E: Into<BoxError>>(
        self,
        make: impl Fn(Endpoint) -> Result<S, E> + Send + Sync + 'static,
    ) -> Self
    where
        S: Clone + Send + 'static,
    {
        Self {
            clients: Some(clients::kept(move |endpoint| make(endpoint).map_err(Into::into))),
            id: self.id.sibling(),
            ..self
        }
    }

    #[inline]
    pub(crate) fn with_source(&self, change: impl FnOnce(&Src) -> Src) -> Self
    where
        S: Clone,
    {
        let (inner, clients) = (self.inner.clone(), self.clients.clone());
        Self { inner, clients, source: change(&self.source), ..*self }
    }

    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// Makes one call through a shared reference, as a client in an application's state is held.
    ///
    /// If the layer does not fit the service, the compiler says here what would.
    ///
    /// Use it too where `oneshot` gives "not general enough" or "higher-ranked lifetime error".
    /// That happens in a spawned task, on a boxed service that fails with a `BoxError`.
    pub fn send<Request: RequestOf<Self>>(&self, request: Request) -> Request::Future {
        request.send_to(self)
    }
}

/// `S: Service<Self>`, turned round. A bound on the receiver would fail while the method is looked
/// up, and there the compiler leaves out our `on_unimplemented` hints.
pub trait RequestOf<S> {
    type Future;

    fn send_to(self, service: &S) -> Self::Future;
}

impl<S: Service<Request> + Clone, Request> RequestOf<S> for Request {
    type Future = S::Future;

    #[inline]
    fn send_to(self, service: &S) -> S::Future {
        service.clone().call(self)
    }
}

impl<S, Src, Calls, OnGiveUp, Request> Service<Request> for Protected<S, Src, Calls, OnGiveUp>
where
    S: Service<Request, Response: Send, Future: Send + 'static, Error: Send + 'static>,
    S: Clone + Send + 'static,
    Src: Source,
    Calls: Traffic<Request, S::Response>,
    OnGiveUp: Delivery<Calls::Replay, S::Error>,
{
    type Response = <Calls::Replay as Protocol>::Output;
    type Error = OnGiveUp::Error;
    type Future = ResponseFuture<Src::Stack, ServiceInvoker<S, Calls::Replay, OnGiveUp>>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn call(&mut self, mut request: Request) -> Self::Future {
        let has_client_error = classify::is_client_error::<S::Error>();
        let facts = LayerFacts {
            responds: OnGiveUp::RESPONDS,
            has_client_error,
            has_own_clients: self.clients.is_some(),
            service: self.id,
            is_bare_client: is_bare_client::<S>(),
            route_caches: None,
            marks: self.source.marks(),
        };
        let choice =
            if Src::APPLIES_CHOICE { Calls::Replay::take_choice(&mut request) } else { None };
        let invoker = ServiceInvoker::new(self.inner.clone(), self.clients.as_ref());
        ResponseFuture { run: run(&self.source, choice, request, facts, invoker, Calls::keep_body) }
    }
}

/// Returns whether `S` is reqwest's or hyper-util's client itself.
///
/// A layer that only adds a header keeps the client's error and future, so those do not tell. And
/// hyper-util's client is generic, so it has no one `TypeId`. An unknown name is on the safe side.
#[inline]
fn is_bare_client<S>() -> bool {
    let name = std::any::type_name::<S>();
    name == "reqwest::async_impl::client::Client"
        || name.starts_with("hyper_util::client::legacy::client::Client<")
}

/// Sets up the call of `invoker` with `request`, under the current plan of `source`.
#[inline(always)]
pub fn run<Src: Source, Inv: Invoker<Protocol: Replay>>(
    source: &Src,
    choice: Option<UsePolicy>,
    request: <Inv::Protocol as Replay>::Request,
    facts: LayerFacts,
    invoker: Inv,
    keep_body: impl FnOnce(&mut Inv::Protocol, &Rules),
) -> CallFuture<Src::Stack, Inv> {
    let (plan, named) = source.load(choice.or_else(|| source.choose::<Inv::Protocol>(&request)));
    let facts =
        LayerFacts { route_caches: source.route_caches::<Inv::Protocol>(&request), ..facts };
    let mut replay = Inv::Protocol::open(request, &plan.rules, facts);
    keep_body(&mut replay, &plan.rules);
    let operation = named.unwrap_or_else(|| replay.operation(&plan.rules.identity.operations));
    CallFuture::new(plan, operation, invoker, replay)
}

impl<S: Clone, Src: Clone, Calls, OnGiveUp> Clone for Protected<S, Src, Calls, OnGiveUp> {
    #[inline]
    fn clone(&self) -> Self {
        self.with_source(Src::clone)
    }
}

impl<S: fmt::Debug, Src: fmt::Debug, Calls, OnGiveUp> fmt::Debug
    for Protected<S, Src, Calls, OnGiveUp>
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Protected").field("by", &self.source).field("inner", &self.inner).finish()
    }
}
