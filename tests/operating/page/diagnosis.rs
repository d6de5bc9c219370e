//! What is wrong, since when and why, with upstreams on real sockets.

use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tower::Layer;

use super::prelude::*;
use crate::support::servers::{Upstream, client, get};
use crate::support::{abandon, retries};

/// A server that resets each connection once a request has come.
async fn resetting() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            // Closing a socket with bytes unread sends a reset.
            let _ = socket.read_u8().await;
        }
    });
    url
}

async fn hanging() -> Upstream {
    Upstream::start_async(|_| std::future::pending()).await
}

/// Whether a response came.
async fn call(registry: &Registry, policy: &str, url: &str) -> bool {
    let request = get(&format!("{url}/pay?api_key=hunter2"));
    registry.layer(policy).layer(client()).send(request).await.is_ok()
}

#[tokio::test]
async fn upstreams_that_answer_500_reset_and_hang_each_read_differently() {
    let retry = retries(1, "1ms");
    let registry = Registry::from_toml(&format!(
        "[resilience.policies.errs]\n{LONG_BREAK}{retry}
         [resilience.policies.resets]\nextends = 'errs'
         [resilience.policies.hangs]\nextends = 'errs'\nattempt_timeout = '300ms'"
    ))
    .unwrap();
    let url = mount(&registry).await;
    let cases = [
        ("errs", Upstream::with_statuses(&[500]).await.url, "status 500 Internal Server Error"),
        ("resets", resetting().await, "connection reset"),
        ("hangs", hanging().await.url, "no answer within 300ms"),
    ];
    let mut page = Browser::open(&url).await;
    for (policy, upstream, fault) in &cases {
        // On a busy machine a timeout may fire so late that it does not count.
        eventually("the circuit opens", async || {
            assert!(!call(&registry, policy, upstream).await);
            let status = registry.snapshot().policies.into_iter().find(|it| it.name == *policy);
            status.unwrap().last_minute.tally.refused.circuit_breaker == 1
        })
        .await;
        let headline = within(policy, ".headline");
        for text in ["failing", "since ", fault, upstream, "circuit_breaker refused 1 call in"] {
            page.shows_in(&headline, text).await;
        }
        page.shows_in(&within(policy, ".target"), fault).await;
    }
    page.shows_in(&within("errs", ".facts"), "4 failed attempts · 2 retries").await;

    let bearer = format!("Bearer {TOKEN}").into_bytes();
    let status = client().get(format!("{url}/status")).header("authorization", bearer);
    let json = status.send().await.unwrap().text().await.unwrap();
    assert!(cases.iter().all(|(_, _, fault)| json.contains(fault)), "{json}");
    assert!(!json.contains("hunter2") && !json.contains("/pay"), "{json}");
}

#[tokio::test]
async fn a_dependency_that_hangs_until_the_routes_timeout_is_not_healthy() {
    let registry = Registry::from_toml(
        "resilience.policies = { route.timeout = '300ms', upstream.timeout = '1h' }",
    )
    .unwrap();
    let (url, upstream) = (mount(&registry).await, hanging().await);
    let route = registry.policy("route");
    for _ in 0..3 {
        let inner =
            async |_| Ok::<_, std::io::Error>(call(&registry, "upstream", &upstream.url).await);
        assert_eq!(route.execute(inner).await.unwrap_err().code(), "TIMEOUT");
    }
    let mut page = Browser::open(&url).await;
    for text in ["failing", "3 calls abandoned", "no answer before an enclosing policy's timeout"] {
        page.shows_in(&within("upstream", ".headline"), text).await;
    }
    page.shows_in(&within("route", ".facts"), "3 timeouts").await;
}

#[tokio::test]
async fn calls_whose_callers_leave_are_shown_as_abandoned() {
    let registry = registry("");
    let (url, upstream) = (mount(&registry).await, hanging().await);
    for number in 1..=3 {
        let (registry, url) = (registry.clone(), upstream.url.clone());
        let caller = tokio::spawn(async move { call(&registry, "p", &url).await });
        eventually("the call arrives", async || upstream.calls() == number).await;
        abandon(caller).await;
    }
    let mut page = Browser::open(&url).await;
    page.shows_in(".headline", "failing").await;
    page.shows_in(".facts", "3 calls: 0 succeeded, 3 abandoned").await;
}

#[tokio::test]
async fn a_lone_500_is_a_failed_attempt_on_charts_of_a_quarter_of_an_hour() {
    let registry = registry("");
    let url = mount(&registry).await;
    assert!(call(&registry, "p", &Upstream::with_statuses(&[500]).await.url).await);
    let mut page = Browser::open(&url).await;
    page.shows_in(".facts", "1 call: 0 succeeded, 1 failed · 1 failed attempt").await;

    let captions = page.texts("figcaption").await;
    assert!(captions.len() == 3 && captions.iter().all(|it| it.contains("last 15 min")));
    assert_eq!(page.ask("path.failures", "it.getBBox().height").await, 100);
    assert_eq!(page.ask("path.failed_attempts", "it.getTotalLength() > 0").await, true);
    let ticks = page.texts("figure:first-child .axis span").await;
    let minutes = |tick: &str| tick[3..].parse::<u64>().unwrap();
    assert_eq!((minutes(&ticks[3]) + 60 - minutes(&ticks[0])) % 60, 15);
}
