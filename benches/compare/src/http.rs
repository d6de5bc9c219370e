//! An axum route and an HTTP client, called in this process. The handler is pending once and
//! returns five bytes, which are read.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;

use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use http_body_util::BodyExt;
use tower::layer::util::Identity;
use tower::{Layer, ServiceExt, service_fn};
use tower_policy::Registry;

use crate::by_hand::{self, FourByHand};
use crate::measure::Case;
use crate::work;

const POLICIES: &str = "
    [resilience.policies.four]
    rate_limiter = { max_requests = 1000000000, window = '1s' }
    timeout = '30s'
    bulkhead = { max_concurrency = 1000 }
    circuit_breaker = {}
    [resilience.policies.five]
    extends = 'four'
    retry = {}
    [resilience.policies.client]
    extends = 'standard'";

async fn hello() -> Response {
    let Ok(_) = work(1).await;
    Response::new(Body::from("hello"))
}

async fn is_read<B: BodyExt + Unpin>(response: Response<B>) -> bool {
    let (is_success, mut body) = (response.status().is_success(), response.into_body());
    while let Some(frame) = body.frame().await {
        assert!(frame.is_ok());
    }
    is_success
}

fn request(uri: &'static str) -> Request {
    let mut request = Request::new(Body::empty());
    *request.uri_mut() = axum::http::Uri::from_static(uri);
    request
}

pub fn routes() -> Vec<Case> {
    let case = |name, route: MethodRouter| {
        let app: Router = Router::new().route("/rates", route).with_state(());
        Case::new(name, app, async |app| {
            let Ok(response) = app.clone().oneshot(request("/rates")).await;
            is_read(response).await
        })
    };
    let registry = Registry::from_toml(POLICIES).unwrap();
    vec![
        case("an empty layer", get(hello).route_layer(Identity::new())),
        case("route by hand", by_hand::around(get(hello))),
        case("route", get(hello).route_layer(registry.layer("four"))),
        case("route with retry", get(hello).route_layer(registry.layer("five"))),
    ]
}

pub fn clients() -> Vec<Case> {
    const URL: &str = "http://rates.example/rates";

    let upstream = service_fn(async |_: Request| Ok::<_, Infallible>(hello().await));
    let standard = Registry::from_toml(POLICIES).unwrap().layer("client").typed().layer(upstream);
    let among = |name, count: u32| {
        let urls: Vec<_> = (0..count).map(|n| format!("http://rates-{n}.example")).collect();
        let endpoints = format!("endpoints = {{ urls = {urls:?}, hosts = ['rates.example'] }}");
        let registry = Registry::from_toml(&format!("{POLICIES}\n{endpoints}"));
        let client = registry.unwrap().layer("client").typed().layer(upstream);
        Case::new(name, client, async |client| {
            is_read(client.send(request(URL)).await.unwrap()).await
        })
    };
    vec![
        Case::new("a bare client", upstream, async |upstream| {
            let Ok(response) = upstream.oneshot(request(URL)).await;
            is_read(response).await
        }),
        Case::new("client by hand", (upstream, Arc::new(FourByHand::new())), async |stack| {
            let (upstream, four) = stack.clone();
            let call = async { upstream.oneshot(request(URL)).await.into_response() };
            is_read(four.call(call, Response::status).await.unwrap()).await
        }),
        Case::new("client under standard", standard, async |standard| {
            is_read(standard.send(request(URL)).await.unwrap()).await
        }),
        among("among 3 endpoints", 3),
        among("among 1,000 endpoints", 1_000),
    ]
}
