//! Fallbacks with their types taken off, so that one policy can hold several. The engine asks
//! whether one fits a call, and keeps the request's head for one that wants it.

use std::any::TypeId;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http_body_util::combinators::UnsyncBoxBody;

use crate::errors::sealed::Sealed;
use crate::errors::{BoxError, PolicyError};

pub type FallbackFuture = Pin<Box<dyn Future<Output = Result<Sealed, PolicyError<Sealed>>> + Send>>;

/// A response that did not come from the inner service.
pub type OwnResponse = http::Response<UnsyncBoxBody<Bytes, BoxError>>;

#[derive(Clone)]
pub struct BoxFallback {
    pub output: TypeId,
    /// The error type that it takes, unless it takes any.
    pub error: Option<TypeId>,
    pub wants_head: bool,
    /// It takes the error, and the head if it wants one.
    pub start: Arc<dyn Fn(PolicyError<Sealed>, Option<Parts>) -> FallbackFuture + Send + Sync>,
}
