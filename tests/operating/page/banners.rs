//! What the page says of the node as a whole.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use http::StatusCode;
use parking_lot::Mutex;
use tower::ServiceExt;

use super::prelude::*;

/// Opens the page at an address where the test can put another server.
async fn replaceable(registry: &Registry) -> (Arc<Mutex<Router>>, Browser) {
    let server = Arc::new(Mutex::new(Admin::new(registry).router()));
    let current = server.clone();
    let app =
        Router::new().fallback(move |request: Request| current.lock().clone().oneshot(request));
    (server, Browser::open(&serve(app).await).await)
}

#[tokio::test]
async fn old_data_and_a_restart_are_told_of_however_far_the_page_is_scrolled() {
    let (server, mut page) = replaceable(&sixty()).await;
    page.eval("scrollTo(0, document.body.scrollHeight)").await;
    *server.lock() = Router::new().fallback(StatusCode::BAD_GATEWAY);
    page.shows_in("#banners", "The server does not answer (status 502). This data is").await;
    page.shows_in("#banners", " s old, from ").await;
    assert!(page.is_in_view("#banners p").await && page.is_in_view("#age").await);
    assert!(!page.is_in_view(".headline").await);
    assert_eq!(page.eval("document.title").await, "No answer · Policies");

    *server.lock() = Admin::new(&sixty()).router();
    page.shows_in("#banners", "The process restarted at").await;
    assert!(page.is_in_view("#banners p").await);
    assert_eq!(page.eval("document.title").await, "Policies");
}

#[tokio::test]
async fn a_server_that_hangs_is_told_of() {
    let (server, mut page) = replaceable(&registry("")).await;
    *server.lock() = Router::new().fallback(std::future::pending::<()>);
    page.shows_in("#banners", "This data is").await;
    assert_eq!(page.eval("document.body.className").await, "stale");
}

#[tokio::test]
async fn a_reload_that_drops_a_policy_in_use_is_told_of_until_that_is_back() {
    let registry = registry(BREAKER);
    let _in_use = registry.policy("p");
    let mut page = Browser::open(&mount(&registry).await).await;
    let reload = |text| registry.apply(Config::from_toml(text).unwrap()).unwrap();
    reload("[resilience.policies.pp]");
    page.shows_in("#banners", "A reload dropped a policy that is in use: p now runs unprotected")
        .await;
    reload("[resilience.policies.p]");
    page.shows("2 reloads").await;
    assert_eq!(page.texts("#banners p").await, [""; 0]);
}
