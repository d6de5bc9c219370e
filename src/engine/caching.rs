//! What the cache needs to know of a call, whichever library its types are from.

use std::any::TypeId;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, Response, StatusCode, Version};
use http_body_util::combinators::UnsyncBoxBody;

use super::rules::CacheSlot;
use super::typed::{Lent, Typed};
use super::{AnyRequest, CachingOf, Hold, Invoker, Protocol};
use crate::errors::BoxError;
use crate::errors::outcome::Outcome;
use crate::options::Priority;

pub type BoxBody = UnsyncBoxBody<Bytes, BoxError>;

/// How the cache reads and answers calls of the protocol `P`.
pub trait Caching<P: Protocol> {
    /// Whether these calls can be cached. If not, the cache's step passes them through.
    const APPLIES: bool = true;

    /// Returns `None` once the request has been sent, unless it is [kept](Self::keep_request).
    fn cache_request(call: &P) -> Option<CacheRequest<'_>>;

    fn cache_response<'o>(call: &P, output: &'o P::Output) -> Option<CacheResponse<'o>>;

    /// Makes an output of a kept answer. `None` if that is of another type.
    fn replay(call: &P, kept: Replayed<'_>, stale: Option<Stale>) -> Option<P::Output>;

    /// Copies the call with this priority and no deadline. Only the copy can make attempts.
    fn fork(call: &mut P, priority: Priority) -> P;

    /// Says that others may get the call's answer. That holds for every [fork](Self::fork).
    fn share(_call: &mut P) {}

    /// Takes the [response headers](Protocol::add_response_headers) that a [shared](Self::share)
    /// call has held back, since they are for its own caller alone.
    fn take_response_headers(_call: &mut P) -> Option<HeaderMap> {
        None
    }

    fn kept_headers(_call: &P) -> Option<&HeaderMap> {
        None
    }

    /// Keeps the request's head after it is sent, and returns its headers.
    fn keep_request(_call: &mut P) -> Option<&mut HeaderMap> {
        None
    }

    fn is_write(_call: &P) -> bool {
        false
    }

    /// The caches of other policies that are to see this write.
    fn take_route_caches(_call: &mut P) -> Option<Box<RouteCaches>> {
        None
    }

    fn headers_mut(_output: &mut P::Output) -> Option<&mut HeaderMap> {
        None
    }

    fn map_body(output: P::Output, _change: impl FnOnce(BoxBody) -> BoxBody) -> P::Output {
        output
    }
}

/// [`Caching`], with the call's types taken off.
pub trait Cacheable {
    fn cache_request(&self) -> Option<CacheRequest<'_>>;
    fn cache_response<'o>(&'o self, outcome: &'o Outcome) -> Option<CacheResponse<'o>>;
    /// Makes a kept answer the output. Returns false if it is of another type.
    fn replay(&mut self, kept: Replayed<'_>, stale: Option<Stale>) -> bool;
    /// `None` if the call borrows something, and so cannot move to another task.
    fn fork(&mut self, priority: Priority) -> Option<Box<dyn Fork>>;
    fn share(&mut self);
    fn take_response_headers(&mut self) -> Option<HeaderMap>;
    fn kept_headers(&self) -> Option<&HeaderMap>;
    fn keep_request(&mut self) -> Option<&mut HeaderMap>;
    fn is_write(&self) -> bool;
    fn take_route_caches(&mut self) -> Option<Box<RouteCaches>>;
    fn headers_mut(&mut self) -> Option<&mut HeaderMap>;
    fn map_body(&mut self, change: Box<dyn FnOnce(BoxBody) -> BoxBody>);
}

impl<Inv: Invoker> Cacheable for Lent<'_, Inv> {
    fn cache_request(&self) -> Option<CacheRequest<'_>> {
        CachingOf::<Inv>::cache_request(self.protocol)
    }

    fn cache_response<'o>(&'o self, outcome: &'o Outcome) -> Option<CacheResponse<'o>> {
        CachingOf::<Inv>::cache_response(self.protocol, self.output_in(outcome)?)
    }

    fn replay(&mut self, kept: Replayed<'_>, stale: Option<Stale>) -> bool {
        let output = CachingOf::<Inv>::replay(self.protocol, kept, stale);
        output.map(|output| self.output = Some(output)).is_some()
    }

    fn fork(&mut self, priority: Priority) -> Option<Box<dyn Fork>> {
        if const { !CachingOf::<Inv>::APPLIES } {
            return None;
        }
        self.invoker.fork(|| CachingOf::<Inv>::fork(self.protocol, priority))
    }

    fn share(&mut self) {
        CachingOf::<Inv>::share(self.protocol);
    }

    fn take_response_headers(&mut self) -> Option<HeaderMap> {
        CachingOf::<Inv>::take_response_headers(self.protocol)
    }

    fn kept_headers(&self) -> Option<&HeaderMap> {
        CachingOf::<Inv>::kept_headers(self.protocol)
    }

    fn keep_request(&mut self) -> Option<&mut HeaderMap> {
        CachingOf::<Inv>::keep_request(self.protocol)
    }

    fn is_write(&self) -> bool {
        CachingOf::<Inv>::is_write(self.protocol)
    }

    fn take_route_caches(&mut self) -> Option<Box<RouteCaches>> {
        CachingOf::<Inv>::take_route_caches(self.protocol)
    }

    fn headers_mut(&mut self) -> Option<&mut HeaderMap> {
        CachingOf::<Inv>::headers_mut(self.output.as_mut()?)
    }

    fn map_body(&mut self, change: Box<dyn FnOnce(BoxBody) -> BoxBody>) {
        self.output = self.output.take().map(|output| CachingOf::<Inv>::map_body(output, change));
    }
}

/// A copy of a call that borrows nothing, and so can run on a task of its own.
pub trait Fork: Send {
    fn lend(&mut self) -> Box<dyn AnyRequest + '_>;
}

impl<Inv: Invoker<Future: Send, Protocol: Send> + Send> Fork for Pin<Box<Typed<Inv>>> {
    fn lend(&mut self) -> Box<dyn AnyRequest + '_> {
        Box::new(self.as_mut().lend())
    }
}

/// The caches of the policies that a `by_route` layer chooses among.
pub struct RouteCaches(pub Vec<Arc<CacheSlot>>);

/// The [`Caching`] of calls that have no key, or whose value cannot be copied.
pub enum Uncached {}

impl<P: Protocol> Caching<P> for Uncached {
    const APPLIES: bool = false;

    fn cache_request(_: &P) -> Option<CacheRequest<'_>> {
        None
    }

    fn cache_response<'o>(_: &P, _: &'o P::Output) -> Option<CacheResponse<'o>> {
        None
    }

    fn replay(_: &P, _: Replayed<'_>, _: Option<Stale>) -> Option<P::Output> {
        None
    }

    fn fork(_: &mut P, _: Priority) -> P {
        unreachable!("a call without a cache request is never fetched for others")
    }
}

pub enum CacheRequest<'a> {
    Http(HttpCacheRequest<'a>),
    Value { key: &'a str, kind: TypeId },
}

pub struct HttpCacheRequest<'a> {
    pub method: &'a Method,
    /// On a route, as it was before any router took a prefix off.
    pub url: Url<'a>,
    pub headers: &'a HeaderMap,
    /// Whether it has a body or asks for an upgrade.
    pub is_more_than_a_head: bool,
    /// A timeout that its client will apply to this request alone.
    pub timeout: Option<Duration>,
    pub recipient: Recipient<'a>,
}

#[derive(Clone, Copy)]
pub enum Recipient<'a> {
    /// A handler behind one layer, with the route's template and the URL that the handler sees.
    Route { layer: u64, template: &'a str, seen: Url<'a> },
    /// One client and its clones. Another client may add other credentials.
    /// So may middleware inside the layer, unless the client `is_bare`.
    Client { instance: u64, is_bare: bool },
}

/// Parts that a URL lacks are empty.
#[derive(Clone, Copy)]
pub struct Url<'a> {
    pub scheme: &'a str,
    pub authority: &'a str,
    pub path: &'a str,
    pub query: Option<&'a str>,
}

impl<'a> From<&'a http::Uri> for Url<'a> {
    fn from(uri: &'a http::Uri) -> Self {
        Self {
            scheme: uri.scheme_str().unwrap_or_default(),
            authority: uri.authority().map_or("", |authority| authority.as_str()),
            path: uri.path(),
            query: uri.query(),
        }
    }
}

pub enum CacheResponse<'a> {
    Http(HttpCacheResponse<'a>),
    Value { copy: Hold, size: u64 },
}

#[derive(Clone, Copy)]
pub struct HttpCacheResponse<'a> {
    pub status: StatusCode,
    pub version: Version,
    pub headers: &'a HeaderMap,
    /// Whether a nested policy's cache gave it as a stale answer.
    pub is_stale: bool,
    /// Whether the client has followed a redirect to get it.
    pub was_redirected: bool,
}

pub enum Replayed<'a> {
    Http(Response<Bytes>),
    Value(&'a Hold),
}

/// Marks an answer that the cache has given past its freshness. On a response it is an extension.
///
/// ```
/// # let response = http::Response::new(());
/// if let Some(stale) = response.extensions().get::<tower_policy::Stale>() {
///     println!("these rates are {:?} old", stale.age);
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stale {
    /// How long ago the dependency gave or confirmed it.
    pub age: Duration,
}
