//! Each kind of client, over real sockets.

use axum::body::Body;
use http::Request;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;

use super::prelude::*;
use crate::support::gateway::Gateway;

/// Calls go to a port that refuses them, and from there to the upstream.
async fn failing_over(credentials: &str) -> (String, Upstream, tokio::net::TcpSocket) {
    let (upstream, (closed, dead)) = (Upstream::start(|_| "hello").await, closed_port());
    let live = upstream.url.replace("://", &format!("://{credentials}"));
    (
        format!("{}endpoints = {{ urls = ['{dead}'], backups = ['{live}'] }}", retries(1, "1h")),
        upstream,
        closed,
    )
}

fn assert_arrived_once(upstream: &Upstream, target: &str) {
    let [(head, body)] = &upstream.seen()[..] else { panic!("{} calls", upstream.calls()) };
    assert_eq!((head.uri.to_string(), &body[..]), (target.into(), &b"pay"[..]));
    assert_eq!(head.headers["host"], upstream.url["http://".len()..]);
}

const TARGET: &str = "//a%2Fb/c%20d;e?x=%26&y=/";

#[tokio::test]
async fn reqwest_fails_over_with_a_post_that_never_ran_and_sends_the_endpoints_credentials() {
    let (tables, upstream, _closed) = failing_over("app:p%40ss@").await;
    let request = client().post(format!("https://p:99{TARGET}")).body("pay").build().unwrap();
    let response = registry(&tables).layer("p").layer(client()).send(request).await.unwrap();
    assert_arrived_once(&upstream, TARGET);
    assert_eq!(upstream.seen()[0].0.headers["authorization"], "Basic YXBwOnBAc3M=");
    assert_eq!(response.url().password(), None);
}

#[tokio::test]
async fn hyper_util_needs_no_host_and_keeps_only_a_host_header_that_is_the_callers_own() {
    let (tables, upstream, _closed) = failing_over("").await;
    let client =
        registry(&tables).layer("p").layer(Client::builder(TokioExecutor::new()).build_http());
    let request = Request::post(format!("http://p{TARGET}")).header("host", "p");
    client.send(request.body(Body::from("pay")).unwrap()).await.unwrap();
    assert_arrived_once(&upstream, TARGET);

    client
        .send(Request::get("/a").header("host", "shop.example").body(Body::empty()).unwrap())
        .await
        .unwrap();
    assert_eq!(upstream.seen()[1].0.headers["host"], "shop.example");
}

#[cfg(feature = "reqwest-middleware")]
#[tokio::test]
async fn a_middleware_fails_over() {
    let (tables, upstream, _closed) = failing_over("").await;
    let client =
        reqwest_middleware::ClientBuilder::new(client()).with(registry(&tables).layer("p")).build();
    client.post("http://p/a?b").body("pay").send().await.unwrap();
    assert_arrived_once(&upstream, "/a?b");
}

#[tokio::test]
async fn in_the_gateway_endpoints_replace_the_upstream_or_stand_for_it() {
    for (key, target) in [("", "//a?b"), ("upstream = 'http://127.0.0.1:1/v1'", "/v1//a?b")] {
        let (tables, upstream, _closed) = failing_over("").await;
        let config = format!(
            "[[routes]]\npath = '/{{*rest}}'\nupstream_policy = 'p'\n{key}\n[resilience.policies.p]\n{tables}"
        );
        let gateway = Gateway::start(Some(&config)).await;
        let response = client().post(format!("{}//a?b", gateway.url)).body("pay").send().await;
        assert_eq!(response.unwrap().status(), 200);
        assert_arrived_once(&upstream, target);
    }
}

#[cfg(feature = "grpc")]
#[tokio::test]
async fn tonic_fails_over_with_a_channel_for_each_endpoint_and_is_refused_without() {
    use tonic::transport::{Channel, Endpoint, Server, server::TcpIncoming};
    use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

    let (incoming, (_closed, dead)) =
        (TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap(), closed_port());
    let live = format!("http://{}", incoming.local_addr().unwrap());
    tokio::spawn(
        Server::builder()
            .add_service(tonic_health::server::health_reporter().1)
            .serve_with_incoming(incoming),
    );

    let tables =
        format!("{}endpoints = {{ urls = ['{dead}'], backups = ['{live}'] }}", retries(1, "1h"));
    let plain =
        registry(&tables).layer("p").layer(Channel::from_shared(dead).unwrap().connect_lazy());
    let own = plain.clone().per_endpoint(|endpoint| {
        Endpoint::new(endpoint.url().to_owned()).map(|to| to.connect_lazy())
    });
    for _ in 0..10 {
        HealthClient::new(own.clone()).check(HealthCheckRequest::default()).await.unwrap();
    }
    let refused = HealthClient::new(plain).check(HealthCheckRequest::default()).await.unwrap_err();
    assert!(refused.message().contains("per_endpoint"), "{refused}");
}

#[tokio::test(start_paused = true)]
async fn an_endpoints_service_is_made_once_and_hedges_wait_for_their_own() {
    let (made, registry) = (
        Log::default(),
        registry(&format!("{THREE}hedging = {{ max_attempts = 3, delay = '10ms' }}")),
    );
    let service = |host: &str| {
        let host = host.to_owned();
        let answer = service_fn(move |()| {
            let host = host.clone();
            async move {
                sleep(secs(1.0)).await;
                Ok::<_, BoxError>(host)
            }
        });
        tower::limit::ConcurrencyLimit::new(answer, 1)
    };
    let log = made.clone();
    let plain = registry.layer("p").cloned().layer(service("none"));
    let client = plain.clone().per_endpoint(move |endpoint| {
        log.push(&endpoint);
        Ok::<_, BoxError>(service(endpoint.host()))
    });
    let answers = join_all((0..9).map(|_| client.send(()))).await;
    assert!(answers.iter().all(|answer| answer.as_ref().is_ok_and(|host| *host != "none")));
    assert_eq!(made.lines().len(), 3);

    let partly = plain.clone().per_endpoint(move |endpoint| match endpoint.host() {
        "b" => Err("no root at http://a:secret@b"),
        host => Ok(service(host)),
    });
    let log = Log::of_tracing();
    assert!(join_all((0..9).map(|_| partly.send(()))).await.iter().all(Result::is_ok));

    let failing = plain.clone().per_endpoint(|_| Err("no root at http://a:secret@b"));
    assert_eq!(
        [code(failing.send(()).await), code(plain.send(()).await)],
        ["MISSING_ENDPOINT_CLIENT"; 2]
    );
    assert_eq!(log.with("no root at http://b").len(), 1);
}
