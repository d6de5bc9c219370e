use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::prelude::*;

/// A server whose responses stream for as long as the test holds their feeds.
async fn streaming() -> (Upstream, Arc<Mutex<Vec<Feed>>>) {
    let feeds = Arc::new(Mutex::new(Vec::new()));
    let inside = feeds.clone();
    let upstream = Upstream::start(move |_| {
        let (feed, body) = Feed::new();
        feed.data("half");
        inside.lock().push(feed);
        body
    });
    (upstream.await, feeds)
}

#[tokio::test]
async fn a_clients_slot_is_held_until_the_body_ends_or_is_dropped() {
    let ((upstream, feeds), client) =
        (streaming().await, protected_client("bulkhead.max_concurrency = 2"));
    let call = || client.clone().oneshot(get(&upstream.url));
    let (mut first, second) = (call().await.unwrap(), call().await.unwrap());
    assert_eq!(code(call().await), "BULKHEAD_REJECTED");

    drop(second);
    let _third = call().await.unwrap();
    assert_eq!(code(call().await), "BULKHEAD_REJECTED");

    feeds.lock().remove(0);
    while first.chunk().await.unwrap().is_some() {}
    assert_eq!(code(call().await), "OK");
}

#[tokio::test]
async fn an_empty_body_frees_the_slot_at_once() {
    let (upstream, client) =
        (Upstream::start(|_| ()).await, protected_client("bulkhead.max_concurrency = 1"));
    let _held = client.clone().oneshot(get(&upstream.url)).await.unwrap();
    assert_eq!(code(client.oneshot(get(&upstream.url)).await), "OK");
}

#[tokio::test]
async fn a_route_frees_its_slot_at_the_head_unless_told_otherwise() {
    for (release, second) in [("", 200), ("bulkhead.release = 'body_end'", 429)] {
        let layer = registry(&format!("bulkhead.max_concurrency = 1\n{release}")).layer("p");
        let app = Router::new().route("/", any("x".repeat(64 * 1024 + 1))).layer(layer);
        let _unread = app.clone().oneshot(Request::new(Body::empty())).await.unwrap();
        assert_eq!(status_of(&app, Method::GET, Body::empty()).await, second);
    }
}

#[tokio::test]
async fn a_body_that_is_cut_off_is_a_fault_and_is_not_retried() {
    let (upstream, feeds) = streaming().await;
    let client = protected_client(&format!("{BREAKER}{}", retries(3, "0s")));
    for _ in 0..2 {
        let response = client.clone().oneshot(get(&upstream.url)).await.unwrap();
        feeds.lock().pop().unwrap().fail();
        response.text().await.unwrap_err();
    }
    assert_eq!(
        (code(client.oneshot(get(&upstream.url)).await), upstream.calls()),
        ("CIRCUIT_BROKEN", 2)
    );
}

#[tokio::test(start_paused = true)]
async fn a_probe_is_judged_at_the_head() {
    let handler = async |method: Method| {
        (if method == Method::GET { StatusCode::OK } else { StatusCode::BAD_GATEWAY }, "body")
    };
    let app =
        Router::new().route("/", any(handler)).layer(registry(BREAKER).layer("p").operation("all"));
    for expected in [502, 502, 503] {
        assert_eq!(status_of(&app, Method::PUT, Body::empty()).await, expected);
    }
    tokio::time::sleep(secs(10.0)).await;
    let _unread = app.clone().oneshot(Request::new(Body::empty())).await.unwrap();
    assert_eq!(status_of(&app, Method::GET, Body::empty()).await, 200);
}

#[tokio::test]
async fn a_failed_response_gives_its_connection_back_before_the_next_attempt() {
    let strategies = [retries(3, "1ms"), "hedging = { max_attempts = 4, delay = '1ms' }".into()];
    for (tables, endless) in strategies.iter().flat_map(|tables| [(tables, false), (tables, true)])
    {
        let upstream = Upstream::start(move |number| {
            let more = futures_util::stream::repeat_with(|| Ok::<_, BoxError>("sorry"));
            let body = if endless { Body::from_stream(more) } else { "sorry".into() };
            if number < 3 {
                (StatusCode::SERVICE_UNAVAILABLE, body)
            } else {
                (StatusCode::OK, "at last".into())
            }
        })
        .await;
        // Neither client library can cap its pool, so the one connection is a permit that lives
        // as long as the response does.
        let (pool, client) = (Arc::new(Semaphore::new(1)), client());
        let pooled = service_fn(move |request| {
            let (pool, client) = (pool.clone(), client.clone());
            async move {
                let connection = Arc::new(pool.acquire_owned().await.unwrap());
                let mut response = client.execute(request).await?;
                response.extensions_mut().insert(connection);
                Ok::<_, reqwest::Error>(response)
            }
        });
        let response =
            registry(tables).layer("p").layer(pooled).oneshot(get(&upstream.url)).await.unwrap();
        assert_eq!(response.text().await.unwrap(), "at last");
    }
}
