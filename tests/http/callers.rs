//! Limits for each caller.

use std::net::SocketAddr;

use axum::extract::ConnectInfo;
use tower_policy::layers::Per;

use crate::prelude::*;
use crate::support::observe::Metrics;

/// Answers with the status in the request's path, or hangs on `/0`.
fn app(registry: &tower_policy::Registry) -> Router {
    let handler =
        async |axum::extract::Path(status): axum::extract::Path<u16>| match StatusCode::from_u16(
            status,
        ) {
            Ok(status) => status,
            Err(_) => std::future::pending().await,
        };
    Router::new().route("/{status}", any(handler)).layer(registry.layer("p"))
}

async fn send(app: Router, request: http::request::Builder) -> u16 {
    app.oneshot(request.body(Body::empty()).unwrap()).await.unwrap().status().as_u16()
}

fn with_key(path: &str, key: impl AsRef<[u8]>) -> http::request::Builder {
    Request::get(path).header("x-key", key.as_ref())
}

/// A peer, and the lines of its `X-Forwarded-For`.
type Caller<'a> = (&'a str, &'a [&'a [u8]]);

async fn share_a_quota(first: Caller<'_>, second: Caller<'_>) -> bool {
    let tables = "rate_limiter = { max_requests = 1, per = 'client_ip' }\nhttp.trusted_proxies = ['10.0.0.0/8', '::1', '::ffff:127.0.0.0/104']";
    let (app, mut status) = (app(&registry(tables)), 0);
    for (peer, lines) in [first, second] {
        let request = Request::get("/200")
            .extension(ConnectInfo(SocketAddr::new(peer.parse().unwrap(), status)));
        let request =
            lines.iter().fold(request, |request, line| request.header("x-forwarded-for", *line));
        status = send(app.clone(), request).await;
    }
    status == 429
}

#[tokio::test]
async fn a_forwarded_address_counts_only_from_a_trusted_proxy_and_is_read_from_the_right() {
    let caller: Caller<'_> = ("192.0.2.1", &[]);
    let the_same: [Caller<'_>; 8] = [
        ("192.0.2.1", &[b"198.51.100.7"]),
        ("::ffff:192.0.2.1", &[]),
        ("10.0.0.1", &[b"192.0.2.1"]),
        ("::1", &[b"192.0.2.1:4711"]),
        ("10.0.0.1", &[b"198.51.100.7, 192.0.2.1"]),
        ("10.0.0.1", &[b"198.51.100.7,192.0.2.1 , 10.9.9.9"]),
        ("10.0.0.1", &[b"198.51.100.7", b"192.0.2.1", b"10.9.9.9"]),
        ("10.0.0.1", &[b"\xff junk,, 192.0.2.1"]),
    ];
    for other in the_same {
        assert!(share_a_quota(caller, other).await, "{other:?}");
    }
    let others: [Caller<'_>; 4] = [
        ("192.0.2.2", &[b"192.0.2.1"]),
        ("10.0.0.1", &[b"192.0.2.1, 198.51.100.7"]),
        ("10.0.0.1", &[b"192.0.2.1, junk"]),
        ("10.0.0.1", &[]),
    ];
    for other in others {
        assert!(!share_a_quota(caller, other).await, "{other:?}");
    }
}

#[tokio::test]
async fn junk_neither_buys_a_new_quota_nor_spends_the_proxys() {
    assert!(share_a_quota(("10.0.0.1", &[b"junk"]), ("10.0.0.1", &[b"\xfe"])).await);
    assert!(!share_a_quota(("10.0.0.1", &[b"junk"]), ("10.0.0.1", &[])).await);
}

#[tokio::test]
async fn ipv6_callers_are_told_apart_by_their_64() {
    assert!(share_a_quota(("2001:db8::1", &[]), ("10.0.0.1", &[b"[2001:db8::ffff:2]:80"])).await);
    assert!(!share_a_quota(("2001:db8::1", &[]), ("2001:db8:0:1::1", &[])).await);
}

#[tokio::test]
async fn a_missing_peer_address_is_an_error_that_names_the_cure() {
    let (log, registry) =
        (Log::of_tracing(), registry("bulkhead.per = 'client_ip'\nhttp.trusted_proxies = []"));
    registry.define("p", |policy| policy.fallback_response(async |_, _| "hidden")).unwrap();
    for _ in 0..2 {
        let response = app(&registry)
            .oneshot(Request::get("/200").body(Body::empty()).unwrap())
            .await
            .unwrap();
        assert_eq!(response.status(), 500);
        assert!(text(response).await.contains("into_make_service_with_connect_info"));
    }
    assert_eq!(log.with("into_make_service_with_connect_info").len(), 1);
    assert_eq!(
        client().get(serve(app(&registry)).await + "/200").send().await.unwrap().status(),
        200
    );
}

#[tokio::test]
async fn each_value_of_a_header_has_a_quota_and_calls_without_it_share_one() {
    let app = app(&registry("rate_limiter = { max_requests = 1, per = 'header:X-Key' }"));
    let huge = "k".repeat(1 << 20);
    for expected in [200, 429] {
        for key in [&b"a"[..], b"A", b"\xff", huge.as_bytes(), &huge.as_bytes()[1..]] {
            assert_eq!(send(app.clone(), with_key("/200", key)).await, expected);
        }
        assert_eq!(send(app.clone(), Request::get("/200")).await, expected);
    }
}

#[tokio::test]
async fn a_key_function_gives_each_tenant_a_bulkhead() {
    let registry = registry("bulkhead.max_concurrency = 1");
    let per = Per::key(|head: &http::request::Parts| head.uri.query().map(str::to_owned));
    registry.define("p", |policy| policy.bulkhead(|bulkhead| bulkhead.per(per))).unwrap();
    let _holder = crate::support::begin(send(app(&registry), Request::get("/0?a"))).await;
    assert_eq!(send(app(&registry), Request::get("/200?a")).await, 429);
    assert_eq!(send(app(&registry), Request::get("/200?b")).await, 200);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_keys_frees_no_spent_quota_and_no_open_circuit_and_makes_no_series() {
    let metrics = Metrics::record();
    let app = app(&registry(
        "rate_limiter = { max_requests = 3, per = 'header:x-key', max_keys = 1000 }
         circuit_breaker = { failure_threshold = 1, per = 'header:x-key', max_keys = 1000 }",
    ));
    let call = async |path, key: &str| send(app.clone(), with_key(path, key)).await;
    for expected in [200, 200, 200, 429] {
        assert_eq!(call("/200", "spent").await, expected);
    }
    assert_eq!([call("/500", "broken").await, call("/200", "broken").await], [500, 503]);
    let series = metrics.series().len();

    let mut admitted = 0;
    for key in 0..100_000 {
        admitted += u32::from(call("/200", &key.to_string()).await == 200);
    }
    assert_eq!(admitted, 998 + 1024 * 3, "the free entries, and then the overflow");
    assert_eq!([call("/200", "spent").await, call("/200", "broken").await], [429, 503]);
    assert_eq!(metrics.series().len(), series);

    tokio::time::sleep(secs(60.0)).await;
    for key in ["new", "newer"] {
        assert_eq!([call("/200", key).await, call("/200", key).await], [200; 2]);
    }
}

#[tokio::test]
async fn gaps_in_the_header_and_ipv4_addresses_inside_ipv6_are_seen_through() {
    let proxy = "10.0.0.1";
    assert!(
        !share_a_quota((proxy, &[b"1.1.1.1, , 10.0.0.2"]), (proxy, &[b"2.2.2.2,, 10.0.0.2,"]))
            .await
    );
    assert!(!share_a_quota(("64:ff9b::1.1.1.1", &[]), ("64:ff9b::2.2.2.2", &[])).await);
    assert!(share_a_quota(("64:ff9b::1.1.1.1", &[]), ("1.1.1.1", &[])).await);
    assert!(share_a_quota(("127.0.0.1", &[b"1.1.1.1"]), ("1.1.1.1", &[])).await);
}
