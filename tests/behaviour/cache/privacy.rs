use super::prelude::*;
use crate::support::servers::{Upstream, get as reqwest_get};

async fn shares(keys: &str, terms: &'static str, first: &str, second: &str) -> bool {
    let origin = Origin::new(
        &format!("[resilience.policies.p.cache]\nttl = '1h'\n{keys}"),
        Reply::with(terms),
    );
    origin.ask(get(first)).await == origin.ask(get(second)).await
}

#[tokio::test(start_paused = true)]
async fn every_header_tells_requests_apart_but_tracing_ids_and_those_listed() {
    let cases = [
        ("a: 1\nb: 2", "b: 2\na: 1", true),
        ("traceparent: 1\nx-request-id: 1", "traceparent: 2", true),
        ("user-agent: a", "user-agent: b", true),
        ("authorization: ann", "authorization: ann", true),
        ("authorization: ann", "authorization: bob", false),
        ("x-secret: 1", "", false),
        ("x-secret: ", "", false),
        ("baggage: user=1", "baggage: user=2", false),
        ("a: 1\na: 2", "a: 2\na: 1", false),
        ("a: bc", "ab: c", false),
    ];
    for (first, second, expected) in cases {
        assert_eq!(
            shares("ignore_headers = ['User-Agent']", "", first, second).await,
            expected,
            "{first}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_method_and_the_whole_url_tell_requests_apart() {
    let origin = Origin::new("cache.ttl = '1h'", Reply::status(200));
    let urls = [
        "http://a/x",
        "https://a/x",
        "http://a:81/x",
        "http://u@a/x",
        "http://a/X",
        "http://a/x?",
        "http://a/x?q",
    ];
    for _ in 0..2 {
        for (method, url) in
            ["GET", "HEAD"].into_iter().flat_map(|method| urls.map(|url| (method, url)))
        {
            origin.ask(request(method, url, "")).await;
        }
        assert_eq!(origin.calls(), 14);
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_that_varies_by_what_the_key_leaves_out_is_not_kept() {
    let cases = [
        ("vary: accept", true),
        ("vary: accept,, *", false),
        ("vary: X-Noise", false),
        ("vary: a\nvary: b3", false),
    ];
    for (terms, expected) in cases {
        assert_eq!(
            shares("ignore_headers = ['x-noise']", terms, "", "").await,
            expected,
            "{terms}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_private_response_is_kept_only_under_a_key_that_names_the_caller() {
    let cases = [
        ("", "", false),
        ("", "cookie: lang=en", false),
        ("per = 'policy'", "", false),
        ("per = 'header:x-user'", "", false),
        ("per = 'header:x-user'", "x-user: ann", true),
        ("", "authorization: ann", true),
        ("ignore_headers = ['authorization']", "authorization: ann", false),
    ];
    for (keys, headers, expected) in cases {
        assert_eq!(
            shares(keys, "cache-control: Private, max-age=60", headers, headers).await,
            expected,
            "{keys} {headers}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn credentials_that_are_ignored_share_only_what_is_said_to_be_for_anybody() {
    let (keys, ann, bob) =
        ("ignore_headers = ['authorization']", "authorization: ann", "authorization: bob");
    assert!(!shares(keys, "cache-control: max-age=60", ann, bob).await);
    assert!(shares(keys, "cache-control: public, max-age=60", ann, bob).await);
}

#[tokio::test(start_paused = true)]
async fn a_reload_that_changes_what_keys_are_made_of_forgets_the_entries() {
    let origin =
        Origin::new("cache = { ttl = '1h', ignore_headers = ['x-user'] }", Reply::status(200));
    origin.ask(get("x-user: ann")).await;
    origin.registry.apply(config("cache.ttl = '1h'")).unwrap();
    assert_eq!(origin.get().await, "2");
}

#[tokio::test]
async fn two_clients_under_one_name_share_nothing_since_each_may_add_credentials() {
    let upstream = Upstream::with_statuses(&[200]).await;
    let layer = registry("cache = { ttl = '1h', per = 'policy' }").layer("p");
    let client = |token: &'static str| {
        let headers = [(http::header::AUTHORIZATION, http::HeaderValue::from_static(token))];
        let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        builder.default_headers(headers.into_iter().collect()).build().unwrap()
    };
    let (ann, bob) = (layer.layer(client("ann")), layer.layer(client("bob")));
    for (client, expected) in [
        (&ann, "answer 0"),
        (&bob, "answer 1"),
        (&ann.clone(), "answer 0"),
        (&bob.cost(2), "answer 1"),
    ] {
        assert_eq!(
            client.send(reqwest_get(&upstream.url)).await.unwrap().text().await.unwrap(),
            expected
        );
    }

    #[cfg(feature = "reqwest-middleware")]
    for (token, expected) in [("ann", "answer 2"), ("bob", "answer 3")] {
        let client =
            reqwest_middleware::ClientBuilder::new(client(token)).with(layer.clone()).build();
        for _ in 0..2 {
            assert_eq!(
                client.get(&upstream.url).send().await.unwrap().text().await.unwrap(),
                expected
            );
        }
    }
}
