use axum::response::{IntoResponse, Redirect};
use http::StatusCode;
use tokio::sync::watch;

use super::prelude::*;
use crate::support::eventually;
use crate::support::gateway::{Gateway, example, proxy_config};
use crate::support::servers::{self, Upstream, client};

#[tokio::test]
async fn a_hit_of_reqwest_has_its_url_and_length_and_what_a_redirect_led_to_is_not_kept() {
    let upstream = Upstream::with_statuses(&[200]).await;
    let target = format!("{}/there?a=b", upstream.url);
    let moved = Upstream::start(move |_| Redirect::temporary(&target)).await;
    let client = registry("cache.ttl = '1h'").layer("p").layer(client());
    for _ in 0..2 {
        let response = client.send(servers::get(&format!("{}/x", upstream.url))).await.unwrap();
        assert_eq!((response.url().path(), response.content_length()), ("/x", Some(8)));
        assert_eq!(response.text().await.unwrap(), "answer 0");
    }
    for expected in ["answer 1", "answer 2"] {
        assert_eq!(
            client.send(servers::get(&moved.url)).await.unwrap().text().await.unwrap(),
            expected
        );
    }
}

#[tokio::test]
async fn the_gateway_asks_once_for_a_crowd() {
    for (keys, per) in [("upstream_policy = 'p'", ""), ("policy = 'p'", ", per = 'policy'")] {
        let (open, gate) = watch::channel(false);
        let upstream = Upstream::start_async(move |number| {
            let mut gate = gate.clone();
            async move {
                gate.wait_for(|is_open| *is_open).await.unwrap();
                match number {
                    0 => ([("cache-control", "max-age=600")], "x".repeat(300_000)).into_response(),
                    _ => StatusCode::BAD_GATEWAY.into_response(),
                }
            }
        })
        .await;
        let tables =
            format!("extends = 'standard'\nhedging.enabled = false\ncache = {{ ttl = 0{per} }}");
        let gateway = Gateway::start(Some(&proxy_config(&upstream.url, keys, &tables))).await;
        let (client, url) = (client(), format!("{}/rates", gateway.url));
        let crowd: Vec<_> = (0..100).map(|_| tokio::spawn(client.get(&url).send())).collect();
        eventually("the first call arrives", async || upstream.calls() == 1).await;
        open.send(true).unwrap();
        for call in crowd {
            assert_eq!(call.await.unwrap().unwrap().text().await.unwrap().len(), 300_000);
        }
        assert_eq!(upstream.calls(), 1);
    }
}

#[tokio::test]
async fn the_gateway_answers_stale_when_its_upstream_fails() {
    let upstream = Upstream::with_statuses(&[200, 503]).await;
    let config =
        proxy_config(&upstream.url, "upstream_policy = 'p'", "cache.stale_if_error = '1h'");
    let gateway = Gateway::start(Some(&config)).await;
    for status in ["fwd=miss", "fwd-status=503"] {
        let response = client().get(format!("{}/rates", gateway.url)).send().await.unwrap();
        assert!(response.headers()["cache-status"].to_str().unwrap().contains(status));
        assert_eq!(response.text().await.unwrap(), "answer 0");
    }
}

#[tokio::test]
async fn the_gateway_does_not_start_with_a_cache_on_a_route_that_lacks_per() {
    let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
    std::fs::write(&file, proxy_config("http://127.0.0.1:9", "policy = 'P'", "cache = {}"))
        .unwrap();
    let output = example("axum_gateway").arg("--config").arg(file.path()).output().await.unwrap();
    assert!(
        !output.status.success() && String::from_utf8_lossy(&output.stderr).contains("`cache.per`")
    );
}

#[tokio::test]
async fn a_redirect_to_the_same_path_of_another_host_is_not_kept() {
    let upstream = Upstream::with_statuses(&[200]).await;
    let target = upstream.url.clone();
    let moved = Upstream::start(move |_| Redirect::temporary(&target)).await;
    let client = registry("cache.ttl = '1h'").layer("p").layer(client());
    for _ in 0..2 {
        client.send(servers::get(&moved.url)).await.unwrap().text().await.unwrap();
    }
    assert_eq!(upstream.calls(), 2);
}

#[tokio::test]
async fn a_request_with_a_timeout_of_its_own_shares_no_fetch_with_others() {
    let upstream = Upstream::with_statuses(&[200]).await;
    let client = registry("cache.ttl = '1h'").layer("p").layer(client());
    for (timeout, calls) in [(None, 1), (Some(secs(50.0)), 2), (Some(secs(50.0)), 2)] {
        let mut request = servers::get(&upstream.url);
        *request.timeout_mut() = timeout;
        client.send(request).await.unwrap().text().await.unwrap();
        assert_eq!(upstream.calls(), calls);
    }
}
