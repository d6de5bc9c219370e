//! Writes that run under another policy than the reads of their path, or under none.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::Router;
use axum::routing::{get, post};
use http::StatusCode;

use super::prelude::*;

const FILE: &str = "[resilience]
    routes = [
        { match = 'GET /items/{id}', policy = 'reads' },
        { match = 'PUT /items/{id}', policy = 'writes' },
        { match = 'POST /items/{id}', policy = 'other-cache' },
    ]
    policies.reads.cache = { ttl = '1h', per = 'policy' }
    policies.other-cache.cache = { ttl = '1h', per = 'policy' }
    policies.writes.timeout = '5s'";

/// Reads are numbered. A write takes a second, and a PATCH is turned down.
fn app() -> Router {
    app_under(&Registry::from_toml(FILE).unwrap())
}

fn app_under(registry: &Registry) -> Router {
    let reads = Arc::new(AtomicUsize::new(0));
    let read = async move || (reads.fetch_add(1, SeqCst) + 1).to_string();
    let write = async || wait(1.0).await;
    Router::new()
        .route(
            "/items/{id}",
            get(read).put(write).post(write).delete(write).patch(StatusCode::FORBIDDEN),
        )
        .route("/items", post([("location", "/items/1")]))
        .layer(registry.layer_by_route())
}

async fn send(app: &Router, method: &str, path: &str) -> String {
    let request = request(method, path, "").body(Body::empty()).unwrap();
    text(app.clone().oneshot(request).await.unwrap()).await
}

#[tokio::test(start_paused = true)]
async fn a_write_invalidates_what_the_policy_of_its_paths_get_has_kept() {
    let cases = [
        ("PUT", "/items/1", "2"),
        ("POST", "/items/1", "2"),
        ("DELETE", "/items/1", "2"),
        ("POST", "/items", "2"),
        ("PATCH", "/items/1", "1"),
        ("PUT", "/items/2", "1"),
    ];
    for (method, path, expected) in cases {
        let app = app();
        assert_eq!(send(&app, "GET", "/items/1").await, "1");
        send(&app, method, path).await;
        assert_eq!(send(&app, "GET", "/items/1").await, expected, "{method} {path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_read_during_a_write_is_not_kept_past_it() {
    let app = app();
    tokio::join!(send(&app, "DELETE", "/items/1"), async {
        wait(0.5).await;
        send(&app, "GET", "/items/1").await
    });
    assert_eq!(send(&app, "GET", "/items/1").await, "2");
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_caller_leaves_ends_the_entrys_freshness() {
    let app = app();
    send(&app, "GET", "/items/1").await;
    tokio::time::timeout(secs(0.5), send(&app, "DELETE", "/items/1")).await.unwrap_err();
    assert_eq!(send(&app, "GET", "/items/1").await, "2");
}

#[tokio::test(start_paused = true)]
async fn a_write_invalidates_a_cache_that_a_policy_in_use_has_gained() {
    let with_cache = tower_policy::Config::from_toml(FILE).unwrap();
    let cache = with_cache.policy("reads").unwrap().cache.clone().unwrap();
    let without = FILE.replace("reads.cache = { ttl = '1h', per = 'policy' }", "reads = {}");
    for is_reload in [true, false] {
        let (registry, cache) = (Registry::from_toml(&without).unwrap(), cache.clone());
        let app = app_under(&registry);
        assert_eq!(send(&app, "GET", "/items/1").await, "1");
        if is_reload {
            registry.apply(with_cache.clone()).unwrap();
        } else {
            registry.define("reads", |policy| policy.cache(|_| cache)).unwrap();
        }
        for (method, answer) in [("GET", "2"), ("GET", "2"), ("PUT", ""), ("GET", "3")] {
            assert_eq!(send(&app, method, "/items/1").await, answer, "reload: {is_reload}");
        }
    }
}
