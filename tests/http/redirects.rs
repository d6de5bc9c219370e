//! An error after a redirect does not mean that the request never ran.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use tokio::net::TcpListener;

use crate::prelude::*;

const BODIES: [fn() -> Option<reqwest::Body>; 5] = [
    || None,
    || Some("".into()),
    || Some("the order".into()),
    || Some(vec![0; 1 << 20].into()),
    || Some(reqwest::Body::wrap(String::from("a stream"))),
];

fn post(url: &str, body: Option<reqwest::Body>) -> reqwest::Request {
    let mut request = reqwest::Request::new(Method::POST, url.parse().unwrap());
    *request.body_mut() = body;
    request
}

/// For HTTP/1 and for HTTP/2.
fn clients() -> [reqwest::Client; 2] {
    let builder = || reqwest::Client::builder().no_proxy().tls_certs_only([]);
    [builder(), builder().http2_prior_knowledge()].map(|builder| builder.build().unwrap())
}

async fn redirecting(status: u16, target: &str) -> Upstream {
    let answer = (StatusCode::from_u16(status).unwrap(), [("location", target.to_owned())]);
    Upstream::start(move |_| answer.clone()).await
}

/// An HTTP/2 server that refuses every stream.
async fn refusing_streams() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut connection = h2::server::handshake(socket).await.unwrap();
                while let Some(Ok((_, mut respond))) = connection.accept().await {
                    respond.send_reset(h2::Reason::REFUSED_STREAM);
                }
            });
        }
    });
    url
}

/// One policy that polls its attempts, and one that spawns them.
fn policies() -> [String; 2] {
    ["", "timeout = { timeout = '1m', timeout_type = 'pessimistic' }"]
        .map(|more| format!("{}{more}", retries(3, "0s")))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_post_is_sent_once_if_the_target_of_its_redirect_refuses_the_connection() {
    let (_closed, target) = closed_port();
    for tables in policies().into_iter().chain(["extends = 'standard'".into()]) {
        for client in clients() {
            for status in [301, 302, 303] {
                for (kind, body) in BODIES.iter().enumerate() {
                    let shop = redirecting(status, &target).await;
                    let client = registry(&tables).layer("p").layer(client.clone());
                    let ending = code(client.send(post(&shop.url, body())).await);
                    assert_eq!((ending, shop.calls()), ("INNER", 1), "{status} {kind} {tables}");
                }
            }
        }
    }
}

#[tokio::test]
async fn a_post_is_sent_once_if_the_target_of_its_redirect_refuses_the_stream() {
    let target = refusing_streams().await;
    for body in BODIES {
        let (shop, [_, http2]) = (redirecting(303, &target).await, clients());
        let client = registry(&retries(3, "0s")).layer("p").layer(http2);
        assert_eq!((code(client.send(post(&shop.url, body())).await), shop.calls()), ("INNER", 1));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_post_that_is_refused_at_first_is_still_retried() {
    let ((_closed, closed), refusing) = (closed_port(), refusing_streams().await);
    let by_name = closed.replace("127.0.0.1", "localhost");
    for tables in policies() {
        for body in BODIES {
            let [http1, http2] = clients();
            let cases =
                [(&http1, &closed), (&http1, &by_name), (&http2, &closed), (&http2, &refusing)];
            for (client, url) in cases {
                let (client, attempts) = (client.clone(), Arc::new(AtomicU32::new(0)));
                let counted = attempts.clone();
                let client = registry(&tables).layer("p").layer(service_fn(move |request| {
                    counted.fetch_add(1, Relaxed);
                    client.execute(request)
                }));
                let ending = code(client.send(post(url, body())).await);
                assert_eq!((ending, attempts.load(Relaxed)), ("RETRY_EXHAUSTED", 4), "{url}");
            }
        }
    }
}

#[tokio::test]
async fn a_307_or_308_is_still_followed_with_the_body() {
    for client in clients() {
        for status in [307, 308] {
            let target = Upstream::with_statuses(&[201]).await;
            let shop = redirecting(status, &target.url).await;
            let client = registry(&retries(3, "0s")).layer("p").layer(client.clone());
            let response = client.send(post(&shop.url, Some("the order".into()))).await.unwrap();
            assert_eq!((response.status().as_u16(), shop.calls(), target.calls()), (201, 1, 1));
            assert_eq!(target.seen()[0].1, "the order");
        }
    }
}

#[tokio::test]
async fn what_is_safe_to_repeat_is_still_retried_after_a_redirect() {
    let (_closed, target) = closed_port();
    let (shop, client) = (redirecting(303, &target).await, protected_client(&retries(3, "0s")));
    assert_eq!(code(client.send(get(&shop.url)).await), "RETRY_EXHAUSTED");
    assert_eq!(code(client.idempotent().send(post(&shop.url, None)).await), "RETRY_EXHAUSTED");
    assert_eq!(shop.calls(), 8);
}

#[tokio::test]
async fn an_enclosing_policy_does_not_send_a_redirected_post_again() {
    let (_closed, target) = closed_port();
    let shop = redirecting(303, &target).await;
    // The inner layer holds a copy of the body all along.
    let client = registry(&retries(3, "0s")).layer("p").layer(protected_client(&retries(3, "0s")));
    assert!(client.send(post(&shop.url, Some("the order".into()))).await.is_err());
    assert_eq!(shop.calls(), 1);
}

#[cfg(feature = "reqwest-middleware")]
#[tokio::test]
async fn the_middleware_retries_a_first_refusal_and_not_one_after_a_redirect() {
    let (_closed, target) = closed_port();
    for client in clients() {
        let layer = registry(&retries(3, "0s")).layer("p");
        let client = reqwest_middleware::ClientBuilder::new(client).with(layer).build();
        let send = async |request| {
            code(client.execute(request).await.map_err(PolicyError::<BoxError>::from))
        };
        for body in BODIES {
            let shop = redirecting(303, &target).await;
            assert_eq!((send(post(&shop.url, body())).await, shop.calls()), ("INNER", 1));
            assert_eq!(send(post(&target, body())).await, "RETRY_EXHAUSTED");
        }
    }
}

#[tokio::test]
async fn every_layer_of_a_stack_sees_the_redirect() {
    use tower_policy::layers::{RetryLayer, RetryOptions, TimeoutLayer, TimeoutOptions};

    let (_port, closed) = closed_port();
    let shop = redirecting(303, &closed).await;
    let stack = ServiceBuilder::new()
        .layer(RetryLayer::new(RetryOptions::default()).unwrap())
        .layer(TimeoutLayer::new(TimeoutOptions::default()).unwrap())
        .service(client());
    assert_eq!((code(stack.send(post(&shop.url, None)).await), shop.calls()), ("INNER", 1));
}
