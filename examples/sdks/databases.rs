//! What the tests of drivers share: real servers, and a route to call them from.

#![allow(dead_code, reason = "the main package's tests use the rest")]

#[path = "../../tests/support/daemon.rs"]
pub mod daemon;
#[path = "../../tests/support/redis.rs"]
pub mod redis;
#[path = "../../tests/support/relay.rs"]
pub mod relay;

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::MethodRouter;
use tokio::time::Instant;
use tower::ServiceExt;
use tower_policy::{Policy, PolicyError, Registry};

/// A breaker that a single fault opens.
pub const TOUCHY: &str = "retry.max_retries = 2\ncircuit_breaker.failure_threshold = 1";
/// Retries that outlast a restart.
pub const PATIENT: &str =
    "retry = { max_retries = 1000, base_delay = '20ms', backoff_type = 'constant' }";
/// Three attempts in all.
pub const TWO_RETRIES: &str = "retry = { max_retries = 2, base_delay = '1ms' }";

fn registry(tables: &str) -> Registry {
    Registry::from_toml(&format!("[resilience.policies.p]\n{tables}")).unwrap()
}

pub fn policy(tables: &str) -> Policy {
    registry(tables).policy("p")
}

/// `OK`, or the error's code.
pub fn code<T, E>(result: Result<T, PolicyError<E>>) -> &'static str {
    result.map_or_else(|error| error.code(), |_| "OK")
}

/// The status of a GET to this handler, on a route with a timeout of one second.
pub async fn status_within_a_second(handler: MethodRouter) -> u16 {
    let app = Router::new().route("/", handler).layer(registry("timeout = '1s'").layer("p"));
    app.oneshot(http::Request::new(Body::empty())).await.unwrap().status().as_u16()
}

/// Waits for something that a server brings about.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds().await {
        assert!(Instant::now() < deadline, "it never happened that {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
