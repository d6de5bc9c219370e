//! The stack that one would glue by hand for HTTP.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::MethodRouter;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use recloser::{AsyncRecloser, Recloser};
use tokio::sync::Semaphore;

pub const TIMEOUT: Duration = Duration::from_secs(30);
pub const PER_SECOND: u32 = 1_000_000_000;
pub const SLOTS: usize = 1_000;

pub fn limits() -> (DefaultDirectRateLimiter, Semaphore) {
    (
        RateLimiter::direct(Quota::per_second(NonZeroU32::new(PER_SECOND).unwrap())),
        Semaphore::new(SLOTS),
    )
}

/// A limiter, a timeout, a bulkhead and a breaker, as one would write them for HTTP.
pub struct FourByHand((DefaultDirectRateLimiter, Semaphore), AsyncRecloser);

impl FourByHand {
    pub fn new() -> Self {
        Self(limits(), AsyncRecloser::from(Recloser::default()))
    }

    pub async fn call<T>(
        &self,
        call: impl Future<Output = T>,
        status: fn(&T) -> StatusCode,
    ) -> Option<T> {
        let Self((limiter, slots), breaker) = self;
        limiter.check().ok()?;
        let judged = async {
            let response = call.await;
            if status(&response).is_server_error() { Err(response) } else { Ok(response) }
        };
        let admitted = async {
            let _slot = slots.try_acquire().ok()?;
            match breaker.call(judged).await {
                Ok(response) | Err(recloser::Error::Inner(response)) => Some(response),
                Err(recloser::Error::Rejected) => None,
            }
        };
        tokio::time::timeout(TIMEOUT, admitted).await.ok()?
    }
}

pub fn around(route: MethodRouter) -> MethodRouter {
    let four = Arc::new(FourByHand::new());
    route.route_layer(from_fn(move |request: Request, next: Next| {
        let four = four.clone();
        async move {
            let response = four.call(next.run(request), Response::status).await;
            response.unwrap_or_else(|| StatusCode::SERVICE_UNAVAILABLE.into_response())
        }
    }))
}
