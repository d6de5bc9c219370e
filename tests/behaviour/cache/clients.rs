//! Credentials that are added inside the layer, where the cache cannot see them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use http::header::{AUTHORIZATION, VARY};
use http::{HeaderMap, HeaderValue};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;

use super::prelude::*;
use crate::support::observe::Log;
use crate::support::servers::{self, Upstream, client, serve};

/// A server that answers with the request's credentials, and lets that be kept.
async fn whoami() -> String {
    let answer = async |headers: HeaderMap| {
        ([("cache-control", "max-age=60")], headers[AUTHORIZATION].as_bytes().to_vec())
    };
    serve(axum::Router::new().fallback(answer)).await
}

/// Signs the first request as Ann, and the others as Bob.
#[derive(Clone, Default)]
struct Signer(Arc<AtomicUsize>);

impl Signer {
    fn sign(&self, headers: &mut HeaderMap) {
        let user = if self.0.fetch_add(1, SeqCst) == 0 { "ann" } else { "bob" };
        headers.insert(AUTHORIZATION, HeaderValue::from_static(user));
    }
}

impl reqwest_middleware::Middleware for Signer {
    fn handle<'a: 'f, 'b: 'f, 'c: 'f, 'f>(
        &'a self,
        mut request: reqwest::Request,
        extensions: &'b mut http::Extensions,
        next: reqwest_middleware::Next<'c>,
    ) -> futures_util::future::BoxFuture<'f, reqwest_middleware::Result<reqwest::Response>> {
        self.sign(request.headers_mut());
        Box::pin(async move { next.run(request, extensions).await })
    }
}

#[tokio::test]
async fn bob_gets_his_own_answer_when_a_layer_inside_the_cache_signs_requests() {
    let (url, log, signer) = (whoami().await, Log::of_tracing(), Signer::default());
    let signing = client().map_request(move |mut request: reqwest::Request| {
        signer.sign(request.headers_mut());
        request
    });
    let service = registry("cache = {}").layer("p").layer(signing);
    for user in ["ann", "bob"] {
        assert_eq!(service.send(servers::get(&url)).await.unwrap().text().await.unwrap(), user);
    }
    assert_eq!(log.with("needs `cache.per`").len(), 1);

    let (hyper, signer) = (Client::builder(TokioExecutor::new()).build_http(), Signer::default());
    let signing = hyper.map_request(move |mut request: Request<Body>| {
        signer.sign(request.headers_mut());
        request
    });
    let service = registry("cache = {}").layer("p").layer(signing);
    for user in ["ann", "bob"] {
        let response = service.send(Request::get(&url).body(Body::empty()).unwrap()).await;
        assert_eq!(text(response.unwrap()).await, user);
    }
}

#[tokio::test]
async fn bob_gets_his_own_answer_when_a_middleware_after_the_cache_signs_requests() {
    let url = whoami().await;
    for per in ["", "per = 'header:x-user'"] {
        let signer = Signer::default();
        let client = reqwest_middleware::ClientBuilder::new(client())
            .with(registry(&format!("cache = {{ {per} }}")).layer("p"))
            .with(signer.clone())
            .build();
        for user in ["ann", "bob", "bob"] {
            let request = client.get(&url);
            let request = if per.is_empty() { request } else { request.header("x-user", user) };
            assert_eq!(request.send().await.unwrap().text().await.unwrap(), user);
        }
        assert_eq!(signer.0.load(SeqCst), if per.is_empty() { 3 } else { 2 });
    }
}

#[tokio::test]
async fn a_bare_client_is_cached_without_per() {
    let (upstream, registry) =
        (Upstream::with_statuses(&[200]).await, registry("cache.ttl = '1h'"));
    let reqwest = registry.layer("p").layer(client());
    let hyper = registry.layer("p").layer(Client::builder(TokioExecutor::new()).build_http());
    for _ in 0..2 {
        reqwest.send(servers::get(&upstream.url)).await.unwrap().text().await.unwrap();
        let request = Request::get(&upstream.url).body(Body::empty()).unwrap();
        text(hyper.send(request).await.unwrap()).await;
    }
    assert_eq!(upstream.calls(), 2);
}

#[tokio::test]
async fn a_reload_that_gives_a_client_with_middleware_a_cache_without_per_is_refused() {
    let (upstream, registry) = (Upstream::with_statuses(&[200]).await, registry(""));
    registry.layer("p").layer(client()).send(servers::get(&upstream.url)).await.unwrap();
    registry.apply(config("cache = {}")).unwrap();
    registry.apply(config("")).unwrap();

    let wrapped = registry.layer("p").layer(client().map_request(|request| request));
    wrapped.send(servers::get(&upstream.url)).await.unwrap();
    let error = registry.apply(config("cache = {}")).unwrap_err();
    assert!(error.to_string().contains("needs `cache.per`"), "{error}");
    registry.apply(config("cache.per = 'policy'")).unwrap();
}

#[tokio::test]
async fn an_answer_that_varies_on_credentials_that_the_request_did_not_show_is_not_shared() {
    let cases = [
        ("Cookie", "accept", "", 3),
        ("accept, authorization", "accept", "", 3),
        ("cookie", "cookie", "", 1),
        ("authorization, cookie", "authorization", "", 1),
        ("cookie", "accept", "cache.per = 'policy'", 1),
    ];
    for (vary, shown, per, calls) in cases {
        let upstream = Upstream::start(move |_| ([(VARY, vary)], "hello")).await;
        let service = registry(&format!("cache.ttl = '1h'\n{per}")).layer("p").layer(client());
        let ask = async || {
            let request = client().get(&upstream.url).header(shown, "a").build().unwrap();
            service.send(request).await.unwrap().text().await.unwrap()
        };
        tokio::join!(ask(), ask());
        ask().await;
        assert_eq!(upstream.calls(), calls, "{vary}, {shown}, {per}");
    }
}
