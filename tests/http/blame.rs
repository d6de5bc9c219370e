//! Whose fault a failure is: no caller can open a healthy dependency's circuit.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::prelude::*;
use crate::support::dependency::Act::{Hang, Succeed};
use crate::support::dependency::Dependency;

#[tokio::test(start_paused = true)]
async fn slow_uploads_that_time_out_leave_the_circuit_closed() {
    let layer = registry(&format!("{BREAKER}timeout = '1s'")).layer("p");
    let app = Router::new().route("/", any(async |_: Bytes| {})).layer(layer);
    for _ in 0..5 {
        let (_feed, body) = Feed::new();
        assert_eq!(status_of(&app, Method::POST, body).await, 504);
    }
    assert_eq!(status_of(&app, Method::POST, "quick".into()).await, 200);
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_leaves_the_dependency_no_time_does_not_count_against_it() {
    let (outbound, dependency) = (registry(BREAKER).policy("p"), Dependency::new());
    let handler = async move |_: Bytes| dependency.call(&outbound, &[Succeed(0.2)]).await.map(drop);
    let app = Router::new().route("/", any(handler)).layer(registry("timeout = '1s'").layer("p"));
    for _ in 0..5 {
        let (feed, body) = Feed::new();
        let upload = async move {
            tokio::time::sleep(secs(0.9)).await;
            drop(feed);
        };
        assert_eq!(tokio::join!(status_of(&app, Method::POST, body), upload).0, 504);
    }
    assert_eq!(status_of(&app, Method::POST, "quick".into()).await, 200);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_hangs_after_the_upload_does_count() {
    let handler = async |_: Bytes| Dependency::new().attempt(Hang).await.unwrap().to_string();
    let app = Router::new()
        .route("/", any(handler))
        .layer(registry(&format!("{BREAKER}timeout = '1s'")).layer("p"));
    for expected in [504, 504, 503] {
        assert_eq!(status_of(&app, Method::POST, "quick".into()).await, expected);
    }
}

#[tokio::test]
async fn a_routes_timeout_opens_the_circuit_of_the_client_inside_it() {
    let hangs = Upstream::start_async(|_| std::future::pending()).await;
    let (outbound, url) = (protected_client(BREAKER), hangs.url.clone());
    let handler = async move || outbound.oneshot(get(&url)).await.map(drop);
    let url = serve(
        Router::new().route("/", any(handler)).layer(registry("timeout = '100ms'").layer("p")),
    )
    .await;
    for expected in ["TIMEOUT", "TIMEOUT", "CIRCUIT_BROKEN"] {
        assert!(client().get(&url).send().await.unwrap().text().await.unwrap().contains(expected));
    }
}

#[tokio::test]
async fn malformed_and_aborted_requests_leak_no_slot_and_open_no_circuit() {
    let metrics = crate::support::observe::Metrics::record();
    let handler = async |body: Body| {
        body.collect().await.map(drop).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let layer =
        registry(&format!("{BREAKER}{}bulkhead.max_concurrency = 1", retries(1, "0s"))).layer("p");
    let url = serve(Router::new().route("/", any(handler)).layer(layer)).await;

    let requests: [&[u8]; 3] = [
        b"PUT / HTTP/1.1\r\nhost: x\r\ncontent-length: 100\r\n\r\nonly this",
        b"PUT / HTTP/1.1\r\nhost: x\r\ntransfer-encoding: chunked\r\n\r\n2\r\nok\r\nZZ\r\n",
        b"PUT / HTTP/1.1\r\nhost: x\r\nidempotency-key: \xff\r\ncontent-length: 9\r\n\r\n",
    ];
    for request in requests.repeat(3) {
        let mut socket =
            tokio::net::TcpStream::connect(url.trim_start_matches("http://")).await.unwrap();
        socket.write_all(request).await.unwrap();
        socket.shutdown().await.unwrap();
        let _ = socket.read_to_end(&mut Vec::new()).await;
    }
    assert_eq!(
        (metrics.sum("executions_total", ""), metrics.sum("bulkhead_running", "")),
        (9.0, 0.0)
    );
    assert_eq!(client().put(url).body("fine").send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn large_uploads_that_the_upstream_hangs_up_on_leave_the_circuit_closed() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let too_large = "HTTP/1.1 413 Payload Too Large\r\ncontent-length: 0\r\n\r\n";
        for answer in [too_large, ""].into_iter().cycle() {
            let (mut socket, _) = listener.accept().await.unwrap();
            socket.read_exact(&mut [0; 1_024]).await.unwrap();
            socket.write_all(answer.as_bytes()).await.unwrap();
        }
    });
    let outbound = protected_client("circuit_breaker.failure_threshold = 1");
    let whole = Bytes::from(vec![0; 8 << 20]);
    for round in 0..12 {
        let chunks = std::iter::repeat_n(whole.slice(..1 << 16), 128).map(Ok::<_, BoxError>);
        let body = match round % 3 {
            0 => whole.clone().into(),
            1 => reqwest::Body::wrap_stream(futures_util::stream::iter(chunks)),
            _ => reqwest::Body::wrap(http_body_util::Full::new(whole.clone())),
        };
        let result = outbound.send(client().post(&url).body(body).build().unwrap()).await;
        assert_ne!(code(result), "CIRCUIT_BROKEN", "{round}");
    }
}

#[tokio::test]
async fn no_path_query_or_password_reaches_a_log_a_label_or_the_status() {
    let (log, metrics) = (Log::of_tracing(), crate::support::observe::Metrics::record());
    let (registry, (_port, url)) =
        (registry(&format!("{BREAKER}{}", retries(1, "0s"))), closed_port());
    let outbound = registry.layer("p").layer(client());
    let host = url.clone();
    let url = format!("{}/hooks/s3cret?api_key=s3cret", url.replace("//", "//shop:s3cret@"));
    let mut shown = String::new();
    for _ in 0..3 {
        shown += &outbound.send(get(&url)).await.unwrap_err().to_string();
    }
    assert!(log.with("circuit opened")[0].contains(&host));
    let unretried = crate::support::registry("").layer("p").layer(client());
    shown += &unretried.send(get(&url)).await.unwrap_err().to_string();
    shown +=
        &format!("{:?} {:?} {:?}", log.with("tower_policy"), metrics.series(), registry.snapshot());
    assert!(!shown.contains("s3cret"), "{shown}");
}
