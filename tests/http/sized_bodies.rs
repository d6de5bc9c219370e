//! Responses with a `Content-Length`: those that stall, and those too small to hold a slot.

use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::time::{sleep, timeout};

use crate::prelude::*;
use crate::support::Clock;

const SMALL: usize = 64 * 1024;

/// A response of this length, which has a byte after each of so many seconds, and then stalls.
fn dripping(length: usize, gaps: &'static [f64]) -> Response {
    let bytes = stream::iter(gaps).then(async |gap| {
        sleep(secs(*gap)).await;
        Ok::<_, BoxError>("x")
    });
    let stall = stream::pending().take(usize::from(gaps.len() < length));
    ([("content-length", length)], Body::from_stream(bytes.chain(stall))).into_response()
}

type Answer = Result<Response<tower_policy::ResponseBody<Body>>, PolicyError<BoxError>>;

async fn fetch(layer: &tower_policy::PolicyLayer, length: usize, gaps: &'static [f64]) -> Answer {
    let upstream = service_fn(move |_| async move { Ok::<_, BoxError>(dripping(length, gaps)) });
    layer.layer(upstream).send(Request::new(Body::empty())).await
}

#[tokio::test(start_paused = true)]
async fn stalled_bodies_free_their_slots_after_the_timeout() {
    let layer = registry("timeout = '10s'\nbulkhead.max_concurrency = 10").layer("p");
    let (call, clock) = (|| fetch(&layer, SMALL + 1, &[0.0]), Clock::start());
    let responses = join_all((0..10).map(|_| call())).await;
    let mut bodies: Vec<_> = responses.into_iter().map(|it| it.unwrap().into_body()).collect();
    assert_eq!(code(call().await), "BULKHEAD_REJECTED");

    for read in join_all(bodies.iter_mut().map(|body| body.collect())).await {
        assert!(read.unwrap_err().to_string().ends_with("took more than 10s"));
    }
    assert_eq!(clock.now(), 10.0);
    assert!(join_all((0..10).map(|_| call())).await.iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn neither_a_slow_body_nor_a_slow_reader_is_a_stall() {
    let layer = registry("timeout = '10s'").layer("p");
    assert_eq!(text(fetch(&layer, 3, &[9.0; 3]).await.unwrap()).await, "xxx");

    let mut body = fetch(&layer, 2, &[9.0; 2]).await.unwrap().into_body();
    for _ in 0..2 {
        sleep(secs(60.0)).await;
        body.frame().await.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_stall_counts_against_the_dependency_whichever_policy_ends_it() {
    for (inner, outer) in [("timeout = '1s'", ""), ("timeout = '9s'", "timeout = '1s'")] {
        let upstream = service_fn(async |_| Ok::<_, BoxError>(dripping(9, &[])));
        let client = registry(&format!("{BREAKER}{inner}")).layer("p").layer(upstream);
        let (client, clock) = (registry(outer).layer("p").layer(client), Clock::start());
        for _ in 0..2 {
            client.send(Request::new(Body::empty())).await.unwrap().collect().await.unwrap_err();
        }
        let third = client.send(Request::new(Body::empty())).await;
        assert_eq!((code(third), clock.now()), ("CIRCUIT_BROKEN", 2.0));
    }
}

#[tokio::test]
async fn a_stalled_body_ends_under_a_layer_the_middleware_and_a_closure() {
    let upstream = Upstream::start(|_| dripping(9, &[0.0])).await;
    let layer = registry("timeout = '1s'").layer("p");
    let middleware = reqwest_middleware::ClientBuilder::new(client()).with(layer.clone()).build();
    let responses = [
        layer.layer(client()).send(get(&upstream.url)).await.unwrap(),
        middleware.get(&upstream.url).send().await.unwrap(),
        layer.policy().execute(|_| client().get(&upstream.url).send()).await.unwrap(),
    ];
    let reads = join_all(responses.map(reqwest::Response::bytes));
    for read in timeout(Duration::from_secs(20), reads).await.unwrap() {
        assert_eq!(tower_policy::GiveUp::find(&read.unwrap_err()).unwrap().code(), "TIMEOUT");
    }
}

#[tokio::test]
async fn small_bodies_that_are_read_afterwards_do_not_keep_the_queue_waiting() {
    let upstream = Upstream::start(|_| "x".repeat(SMALL)).await;
    let layer = registry("bulkhead = { max_concurrency = 10, max_queued_actions = 10 }").layer("p");
    let (plain, service) = (client(), layer.layer(client()));
    let all = async {
        let layered = join_all((0..11).map(|_| service.send(get(&upstream.url)))).await;
        let execute = |_| layer.policy().execute(|_| plain.get(&upstream.url).send());
        let executed = join_all((0..11).map(execute)).await;
        for response in layered.into_iter().chain(executed) {
            assert_eq!(response.unwrap().bytes().await.unwrap().len(), SMALL);
        }
    };
    timeout(Duration::from_secs(20), all).await.unwrap();
}
