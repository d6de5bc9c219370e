//! Routes and clients, over real sockets unless a test needs the paused clock.

#![allow(clippy::unwrap_used, clippy::panic, reason = "tests")]

#[path = "../support/mod.rs"]
mod support;

mod blame;
mod callers;
mod clients;
mod defaults;
mod gateway;
#[cfg(feature = "grpc")]
mod grpc;
mod http2;
mod long_lived;
#[cfg(feature = "reqwest-middleware")]
mod middleware;
mod nesting;
mod propagation;
mod redirects;
mod replay;
mod resending;
mod response_bodies;
mod routes;
mod sized_bodies;
mod streams;
mod unknown_types;

mod prelude {
    pub use axum::Router;
    pub use axum::body::{Body, Bytes};
    pub use axum::response::{IntoResponse, Response};
    pub use axum::routing::{self, any};
    pub use http::{Method, Request, StatusCode};
    pub use http_body_util::BodyExt;
    pub use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
    pub use tower_policy::{BoxError, PolicyError, PolicyService};

    pub use crate::support::observe::Log;
    pub use crate::support::servers::{Feed, Upstream, client, closed_port, get, serve, text};
    pub use crate::support::{BREAKER, code, eventually, registry, retries, secs};

    pub fn protected_client(tables: &str) -> PolicyService<reqwest::Client> {
        ServiceBuilder::new().layer(registry(tables).layer("p")).service(client())
    }

    /// Sends a request to a router in this process.
    pub async fn status_of(app: &Router, method: Method, body: Body) -> u16 {
        let request = Request::builder().method(method).body(body).unwrap();
        app.clone().oneshot(request).await.unwrap().status().as_u16()
    }
}
