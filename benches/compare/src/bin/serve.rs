//! One handler on one worker for `wrk.sh` to load, bare and under the five strategies. Three more
//! routes show where the difference goes. It is a program of its own, to have the plain allocator.

#[path = "../by_hand.rs"]
mod by_hand;

use axum::Router;
use axum::routing::get;
use tower::layer::util::Identity;
use tower_policy::Registry;

const POLICIES: &str = "
    [resilience.policies.without-retry]
    rate_limiter = { max_requests = 1000000000, window = '1s' }
    timeout = '30s'
    bulkhead = { max_concurrency = 1000 }
    circuit_breaker = {}
    [resilience.policies.all-five]
    extends = 'without-retry'
    retry = {}";

#[tokio::main(worker_threads = 1)]
async fn main() {
    let registry = Registry::from_toml(POLICIES).unwrap();
    let hello = || get(async || "hello");
    let app = Router::new()
        .route("/bare", hello())
        .route("/by-hand", by_hand::around(hello()))
        .route("/empty-layer", hello().route_layer(Identity::new()))
        .route("/without-retry", hello().route_layer(registry.layer("without-retry")))
        .route("/all-five", hello().route_layer(registry.layer("all-five")));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("http://{}", listener.local_addr().unwrap());
    axum::serve(listener, app).await.unwrap();
}
