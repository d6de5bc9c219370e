//! Single strategies stacked by hand.

use std::convert::Infallible;

use http::{Request, Response};
use tower_policy::layers::*;

use crate::prelude::*;

fn breaker() -> CircuitBreakerLayer {
    CircuitBreakerLayer::new(CircuitBreakerOptions::default().failure_threshold(2)).unwrap()
}

fn retry() -> RetryLayer {
    RetryLayer::new(RetryOptions::default().max_retries(2)).unwrap()
}

fn timeout() -> TimeoutLayer {
    TimeoutLayer::new(TimeoutOptions::default().timeout(secs(1.0))).unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_error_stays_flat_and_a_timeout_is_retried_and_counted() {
    let dependency = Dependency::new();
    let stack = ServiceBuilder::new()
        .layer(breaker().cloned().flat())
        .layer(retry().cloned().flat())
        .layer(timeout().cloned())
        .service(dependency.clone());
    for expected in ["RETRY_EXHAUSTED", "RETRY_EXHAUSTED", "CIRCUIT_BROKEN"] {
        let result: Result<usize, PolicyError<Trouble>> = stack.clone().oneshot(Hang).await;
        assert_eq!(code(result), expected);
    }
    assert_eq!(dependency.calls().len(), 6);
}

#[tokio::test(start_paused = true)]
async fn an_http_stack_is_flat_by_itself_and_does_not_retry_a_rejection() {
    let dependency = Dependency::new();
    let inside = dependency.clone();
    let hangs = service_fn(move |_: Request<String>| {
        let attempt = inside.attempt(Hang);
        async { attempt.await.map(|_| Response::new(String::new())).map_err(BoxError::from) }
    });
    let stack =
        ServiceBuilder::new().layer(retry()).layer(timeout()).layer(breaker()).service(hangs);
    let error: PolicyError<BoxError> = stack.oneshot(Request::default()).await.unwrap_err();
    assert_eq!((error.code(), dependency.calls().len()), ("CIRCUIT_BROKEN", 2));
    assert_eq!(error.origin().unwrap().policy(), "circuit_breaker");
}

#[tokio::test(start_paused = true)]
async fn layers_that_answer_with_responses_work_together_too() {
    let dependency = Dependency::new();
    let inside = dependency.clone();
    let hangs = service_fn(move |_: Request<String>| {
        let attempt = inside.attempt(Hang);
        async { Ok::<_, Infallible>(Response::new(format!("{:?}", attempt.await))) }
    });
    let stack = ServiceBuilder::new().layer(retry()).layer(timeout()).service(hangs);
    assert_eq!(stack.oneshot(Request::default()).await.unwrap().status(), 503);
    assert_eq!(dependency.calls().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_layer_takes_a_name_and_code_of_its_own() {
    let layer =
        FallbackLayer::with_name("spare", FallbackOptions::default(), |b| b.fallback_value(7usize))
            .unwrap();
    assert_eq!(layer.cloned().layer(Dependency::new()).oneshot(FAIL).await.unwrap(), 7);
}

#[test]
fn options_out_of_range_are_refused() {
    let error = BulkheadLayer::new(BulkheadOptions::default().max_concurrency(0)).unwrap_err();
    assert_eq!(error.to_string(), "max_concurrency = 0: must be at least 1");
    assert_eq!(AttemptTimeoutLayer::new(Duration::MAX).unwrap_err().key(), "attempt_timeout");
}

#[tokio::test(start_paused = true)]
async fn a_nested_give_up_around_any_error_type_is_not_retried() {
    let (outer, inner) = (policy(&retries(3, "0s")), policy(&retries(3, "0s")));
    let dependency = Dependency::new();
    let result = outer.execute(|_| dependency.call(&inner, &[FAIL])).await;
    assert_eq!(code(result.map_err(PolicyError::flatten)), "RETRY_EXHAUSTED");
    assert_eq!(dependency.calls().len(), 4);
}

#[test]
fn a_single_layer_refuses_code_that_it_would_never_run() {
    struct Nowhere;

    impl tower_policy::Resolve for Nowhere {
        async fn resolve(&self, _: &str, _: u16) -> std::io::Result<Vec<std::net::SocketAddr>> {
            Ok(Vec::new())
        }
    }

    type Define = fn(LayerBuilder) -> LayerBuilder;
    let cases: [(&str, Define, &[&str]); 14] = [
        ("fallback", |it| it.fallback_value(0), &["fallback"]),
        ("fallback_if", |it| it.fallback_if(|_: &Trouble| true), &["fallback"]),
        ("on_fallback", |it| it.on_fallback(|_| ()), &["fallback"]),
        ("retry_if", |it| it.retry_if(|_: &Trouble| true), &["retry", "hedging"]),
        ("before_retry", |it| it.before_retry(async |next| Some(next)), &["retry"]),
        ("on_retry", |it| it.on_retry(|_| ()), &["retry"]),
        ("break_if", |it| it.break_if(|_: &Trouble| true), &["breaker", "fixed", "resolving"]),
        ("on_break", |it| it.on_break(|_| ()), &["breaker"]),
        ("on_half_open", |it| it.on_half_open(|_| ()), &["breaker"]),
        ("on_reset", |it| it.on_reset(|_| ()), &["breaker"]),
        ("on_timeout", |it| it.on_timeout(|_| ()), &["fallback", "timeout"]),
        ("resolver", |it| it.resolver(Nowhere), &["resolving"]),
        ("health_check", |it| it.health_check(async |_| true), &["fixed", "resolving"]),
        ("", |it| it.fault_if(|_: &usize| true), &[]),
    ];
    let fixed: EndpointsOptions = serde_json::from_str(r#"{ "urls": ["http://a"] }"#).unwrap();
    let resolving = fixed.clone().resolve_every(Some(secs(9.0)));
    for (method, define, users) in cases {
        let refusals = [
            ("fallback", FallbackLayer::with_name("p", Default::default(), define).err()),
            ("retry", RetryLayer::with_name("p", Default::default(), define).err()),
            ("hedging", HedgingLayer::with_name("p", Default::default(), define).err()),
            ("breaker", CircuitBreakerLayer::with_name("p", Default::default(), define).err()),
            ("timeout", TimeoutLayer::with_name("p", Default::default(), define).err()),
            ("bulkhead", BulkheadLayer::with_name("p", Default::default(), define).err()),
            ("fixed", EndpointsLayer::with_name("p", fixed.clone(), define).err()),
            ("resolving", EndpointsLayer::with_name("p", resolving.clone(), define).err()),
        ];
        for (layer, refusal) in refusals {
            let is_refused = !method.is_empty() && !users.contains(&layer);
            assert_eq!(
                refusal.as_ref().map(|it| it.key()),
                is_refused.then_some(method),
                "{layer}"
            );
        }
    }
    let error = RetryLayer::with_name("p", Default::default(), cases[0].1).err().unwrap();
    assert!(error.to_string().ends_with("give it to a `FallbackLayer`"), "{error}");
}
