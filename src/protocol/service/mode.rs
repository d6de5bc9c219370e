//! How a layer replays requests and how it gives up.

use std::convert::Infallible;
use std::error::Error;

use crate::engine::Protocol;
use crate::engine::rules::Rules;
use crate::errors::{self, PolicyError, Unwrapped};
use crate::protocol::Replay;
use crate::protocol::http::{HttpCall, HttpRequest, HttpResponse};
use crate::protocol::opaque::Opaque;

/// Requests and responses are those of `http` or reqwest. This is the default.
#[derive(Debug)]
pub enum Http {}

/// Requests are those of `http`, with a body that is rebuilt from its bytes: `.replay_body()`.
#[derive(Debug)]
pub enum FromBytes {}

/// Requests are replayed by cloning them: `.cloned()`.
#[derive(Debug)]
pub enum Cloned {}

/// The inner service's error type chooses how to give up. This is the default.
#[derive(Debug)]
pub enum Auto {}

/// A give-up is a `PolicyError` around the inner error: `.typed()`.
#[derive(Debug)]
pub enum Typed {}

/// A give-up is a response, and so is an inner error: `.respond()`.
#[derive(Debug)]
pub enum Respond {}

/// The inner error is a `PolicyError` already, and a give-up is one of the same type: `.flat()`.
#[derive(Debug)]
pub enum Flat {}

/// Gives a layer with the field `source` and the constructor `of` its ways to choose a mode.
macro_rules! modes {
    ($layer:ident $(<$param:ident>)?) => {
        impl<$($param,)? Calls, OnGiveUp> $layer<$($param,)? Calls, OnGiveUp> {
            /// Lets requests be retried whose body is an SDK's own type with `From<Bytes>`, such as
            /// kube's. A body of a known length, up to `http.max_replay_bytes`, is read before it is
            /// sent. Any other is sent once.
            pub fn replay_body(self) -> $layer<$($param,)? $crate::mode::FromBytes, OnGiveUp> {
                $layer::of(self.source, self.id)
            }

            /// Fits any service whose request is `Clone`. Results are judged as under
            /// [`execute`](crate::Policy::execute), and a give-up is a
            /// [`PolicyError`](crate::PolicyError).
            ///
            /// It cannot see a request's method, so it sends a POST again too. For HTTP, use the
            /// layer as it is, or with [`replay_body`](Self::replay_body).
            pub fn cloned(self) -> $layer<$($param,)? $crate::mode::Cloned, OnGiveUp> {
                $layer::of(self.source, self.id)
            }

            /// Gives up with a [`PolicyError`](crate::PolicyError), whatever the inner error type.
            pub fn typed(self) -> $layer<$($param,)? Calls, $crate::mode::Typed> {
                $layer::of(self.source, self.id)
            }

            /// Answers give-ups and inner errors with a response, and never fails. A bare hyper
            /// server needs this, since an `Err` closes its connection.
            pub fn respond(self) -> $layer<$($param,)? Calls, $crate::mode::Respond> {
                $layer::of(self.source, self.id)
            }

            /// Keeps the error type of an inner service that fails with a
            /// [`PolicyError`](crate::PolicyError) already. HTTP services need no such call.
            pub fn flat(self) -> $layer<$($param,)? Calls, $crate::mode::Flat> {
                $layer::of(self.source, self.id)
            }
        }

        impl<$($param,)? Calls, OnGiveUp> Clone for $layer<$($param,)? Calls, OnGiveUp> {
            fn clone(&self) -> Self {
                Self::of(self.source.clone(), self.id.sibling())
            }
        }

        impl<$($param,)? Calls, OnGiveUp> std::fmt::Debug for $layer<$($param,)? Calls, OnGiveUp> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($layer)).field(&self.source).finish()
            }
        }
    };
}
pub(crate) use modes;

/// `Clone`, with a hint for a service that lacks it.
#[diagnostic::on_unimplemented(
    message = "a policy's layer needs a service that is `Clone`, and `{Self}` is not",
    note = "put tower's `.buffer()` between them: `ServiceBuilder::new().layer(policy).buffer(1024)`"
)]
pub trait CloneService {}

#[diagnostic::do_not_recommend]
impl<S: Clone> CloneService for S {}

#[diagnostic::on_unimplemented(
    message = "this layer cannot replay a `{Request}` that is answered with a `{Response}`",
    note = "for reqwest's `RequestBuilder`, call `.build()?` on it first",
    note = "`.replay_body()` needs an `http::Request` whose body has `From<Bytes>`",
    note = "for a service that is not HTTP, call `.cloned()` on the layer; its request must be `Clone`"
)]
pub trait Traffic<Request, Response: Send> {
    type Replay: Replay<Request = Request, Reply = Response>;

    /// Gives the request a way to rebuild a body of a type that it does not know.
    #[inline]
    fn keep_body(_: &mut Self::Replay, _: &Rules) {}
}

impl<Request: HttpRequest, Response: HttpResponse> Traffic<Request, Response> for Http {
    type Replay = HttpCall<Request, Response>;

    #[inline]
    fn keep_body(call: &mut Self::Replay, rules: &Rules) {
        call.copy_unknown_body(rules);
    }
}

impl<B, Response: HttpResponse> Traffic<http::Request<B>, Response> for FromBytes
where
    B: http_body::Body + From<bytes::Bytes> + Unpin + Send + 'static,
{
    type Replay = HttpCall<http::Request<B>, Response>;

    fn keep_body(call: &mut Self::Replay, rules: &Rules) {
        call.gather_unknown_body(rules);
    }
}

impl<Request, Response> Traffic<Request, Response> for Cloned
where
    Request: Clone + Send + 'static,
    Response: Send + 'static,
{
    type Replay = Opaque<Response, Request>;
}

#[diagnostic::on_unimplemented(
    message = "this layer cannot give up around a service that fails with `{E}`",
    note = "`.typed()` fits any error type, `.respond()` needs an HTTP service, and `.flat()` an inner `PolicyError`"
)]
// Only the methods ask for `E: 'static`. `ServiceInvoker` says why.
pub trait Delivery<Proto: Protocol, E>: 'static {
    type Error;
    const RESPONDS: bool = false;

    fn deliver(error: PolicyError<E>, request: &Proto) -> Result<Proto::Output, Self::Error>
    where
        E: 'static;

    fn unwrap_nested(error: &E) -> Unwrapped<'_>
    where
        E: 'static,
    {
        errors::unwrap_nested(error)
    }
}

impl<Proto: Protocol, E> Delivery<Proto, E> for Typed {
    type Error = PolicyError<E>;

    fn deliver(error: PolicyError<E>, _: &Proto) -> Result<Proto::Output, Self::Error>
    where
        E: 'static,
    {
        Err(error)
    }
}

impl<Proto: Protocol, E> Delivery<Proto, PolicyError<E>> for Flat {
    type Error = PolicyError<E>;

    fn deliver(error: PolicyError<PolicyError<E>>, _: &Proto) -> Result<Proto::Output, Self::Error>
    where
        E: 'static,
    {
        Err(error.flatten())
    }

    fn unwrap_nested(error: &PolicyError<E>) -> Unwrapped<'_>
    where
        E: 'static,
    {
        error.unwrap_nested()
    }
}

impl<Req: HttpRequest, Res: HttpResponse, E> Delivery<HttpCall<Req, Res>, E> for Respond {
    type Error = Infallible;
    const RESPONDS: bool = true;

    fn deliver(
        error: PolicyError<E>,
        request: &HttpCall<Req, Res>,
    ) -> Result<Res::Output, Infallible>
    where
        E: 'static,
    {
        Ok(request.answer(error.unwrap_nested().give_up.unwrap_or_else(|| error.give_up())))
    }
}

/// The way to give up that [`Auto`] chooses for this protocol and error.
pub trait DefaultDelivery<E> {
    type Way;
}

impl<T, Request, E> DefaultDelivery<E> for Opaque<T, Request> {
    type Way = Typed;
}

impl<Req: HttpRequest, Res, E: KnownError> DefaultDelivery<E> for HttpCall<Req, Res> {
    type Way = E::Way;
}

impl<Proto: Protocol + DefaultDelivery<E, Way: Delivery<Proto, E>>, E> Delivery<Proto, E> for Auto {
    type Error = <Proto::Way as Delivery<Proto, E>>::Error;
    const RESPONDS: bool = Proto::Way::RESPONDS;

    fn deliver(error: PolicyError<E>, request: &Proto) -> Result<Proto::Output, Self::Error>
    where
        E: 'static,
    {
        Proto::Way::deliver(error, request)
    }

    fn unwrap_nested(error: &E) -> Unwrapped<'_>
    where
        E: 'static,
    {
        Proto::Way::unwrap_nested(error)
    }
}

#[diagnostic::on_unimplemented(
    message = "the layer does not know how to give up around a service that fails with `{Self}`",
    note = "call `.typed()` on the layer to get a `PolicyError<{Self}>`, or `.respond()` to get a response"
)]
pub trait KnownError {
    type Way;
}

impl KnownError for Infallible {
    type Way = Respond;
}

impl<E> KnownError for PolicyError<E> {
    type Way = Flat;
}

// This covers any lifetime, since in an async block the compiler forgets that it is 'static.
impl KnownError for Box<dyn Error + Send + Sync + '_> {
    type Way = Typed;
}

#[cfg(feature = "hyper")]
impl KnownError for hyper_util::client::legacy::Error {
    type Way = Typed;
}

#[cfg(feature = "reqwest")]
impl KnownError for reqwest::Error {
    type Way = Typed;
}

#[cfg(feature = "reqwest-012")]
impl KnownError for reqwest012::Error {
    type Way = Typed;
}

#[cfg(feature = "grpc")]
impl KnownError for tonic::transport::Error {
    type Way = Typed;
}

#[cfg(feature = "grpc")]
impl KnownError for tonic::Status {
    type Way = Typed;
}
