//! Set-ups that must work, or else say why not.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tower::Service;
use tower::util::BoxCloneSyncService;

use super::prelude::*;

#[test]
fn a_key_that_does_nothing_is_a_warning_at_load_and_in_check_and_only_once() {
    let log = Log::of_tracing();
    let mistakes = [
        ("retry.base_delay = '2m'", "no wait is longer than `max_delay`, 30s"),
        ("circuit_breaker.minimum_throughput = 5", "`minimum_throughput` does nothing"),
    ];
    for (tables, message) in mistakes {
        let registry = registry(tables);
        registry.define("p", |policy| policy.on_retry(|_| ())).unwrap();
        registry.apply(Config::clone(&registry.config())).unwrap();
        assert!(registry.check().to_string().contains(message));
        assert_eq!(log.with(message).len(), 1);
    }
    for tables in [
        "extends = 'standard'\ncircuit_breaker.failure_threshold = 3",
        "extends = 'server'",
        "extends = 'sql'",
    ] {
        assert_eq!(registry(tables).check().warnings().count(), 0, "{tables}");
    }
}

#[test]
fn a_hook_alone_does_not_hide_a_typo_in_the_file() {
    let verify = |file: &str, code: &str| {
        let registry =
            Registry::from_toml(&format!("resilience.policies.{file}.timeout = '1s'")).unwrap();
        let _scope = registry.enter();
        registry.define(code, |policy| policy.on_retry(|_| ())).unwrap();
        registry.policy(code);
        registry.verify().map_err(|error| error.to_string())
    };
    assert!(verify("paymnets", "payments").unwrap_err().ends_with(r#"(did you mean "paymnets"?)"#));
    for (file, code) in
        [("payments", "payments"), ("search", "payments"), ("db1x", "db2x"), ("db-r", "db-w")]
    {
        assert_eq!(verify(file, code), Ok(()));
    }
}

#[test]
fn a_definition_does_not_run_the_others_again_unless_it_is_the_default() {
    let (registry, runs) = (Registry::new(), Arc::new(AtomicU32::new(0)));
    for name in (0..2_000).map(|number| format!("p{number}")) {
        let runs = runs.clone();
        registry.policy(&name);
        let define = move |policy| {
            runs.fetch_add(1, Relaxed);
            policy
        };
        registry.define(&name, define).unwrap();
    }
    assert_eq!(runs.load(Relaxed), 2_000);
    registry.define("default", |policy| policy.timeout(secs(1.0))).unwrap();
    assert!(registry.check().policies.iter().all(|policy| policy.options.timeout.is_some()));
}

#[tokio::test(start_paused = true)]
async fn a_queue_timeout_of_0_refuses_without_waiting() {
    let policy =
        registry("bulkhead = { max_concurrency = 1, max_queued_actions = 5, queue_timeout = 0 }")
            .policy("p");
    let dependency = Dependency::new();
    let _holder = begin(dependency.call(&policy, &[Hang])).await;
    let refused = futures_util::FutureExt::now_or_never(dependency.call(&policy, &[OK]));
    assert_eq!(refused.map(code), Some("BULKHEAD_REJECTED"));
}

#[tokio::test]
async fn a_boxed_service_that_fails_with_a_box_error_can_be_called_in_a_spawned_task() {
    let answer =
        service_fn(async |_: Request<Body>| Ok::<_, BoxError>(Response::new(Body::empty())));
    let mut service = registry("retry = {}").layer("p").layer(BoxCloneSyncService::new(answer));
    let task = tokio::spawn(async move {
        let first = service.send(Request::new(Body::empty())).await.unwrap().status();
        let second = service.ready().await.unwrap().call(Request::new(Body::empty()));
        [first, second.await.unwrap().status()]
    });
    assert_eq!(task.await.unwrap(), [200; 2]);
}

#[tokio::test]
async fn a_post_through_a_plain_reqwest_client_can_be_marked_as_idempotent() {
    let upstream = Upstream::with_statuses(&[503, 503, 200]).await;
    let service = registry(&retries(1, "0s")).layer("p").layer(client());
    let post = || client().post(&upstream.url).build().unwrap();
    assert_eq!(service.send(post()).await.unwrap().status(), 503);
    assert_eq!(service.idempotent().send(post()).await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_client_that_gets_axums_own_request_can_say_that_it_is_one() {
    let layer = || registry(&retries(1, "0s")).layer("p");
    // Only a client takes a 429 for a fault.
    for (layer, expected) in [(layer(), "OK"), (layer().client_side(), "RETRY_EXHAUSTED")] {
        let busy = async |_| Response::builder().status(429).body(Body::empty());
        let buffered = layer.layer(tower::buffer::Buffer::new(service_fn(busy), 1));
        let proxy = async move |request: Request<Body>| code(buffered.send(request).await);
        let response = ask(&Router::new().route("/", get(proxy)), "GET /").await;
        assert_eq!(text(response.into_body()).await, expected);
    }
}

#[tokio::test]
async fn https_without_tls_fails_at_once_and_says_why() {
    let (log, (_socket, url)) = (Log::of_tracing(), servers::closed_port());
    let plain = Client::builder(TokioExecutor::new()).build_http::<String>();
    let service = registry(&format!("{BREAKER}{}", retries(3, "0s"))).layer("p").layer(plain);
    for _ in 0..3 {
        let request = Request::get(url.replace("http", "https")).body(String::new());
        assert_eq!(code(service.send(request.unwrap()).await), "INNER");
    }
    assert_eq!(log.with("this client has no TLS").len(), 1);
}
