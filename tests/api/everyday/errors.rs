//! Give-ups inside the application's own errors, and in its own words.

use std::error::Error;
use std::io;

use axum::response::IntoResponse;
use tower_policy::{GiveUp, RenderLayer};

use super::prelude::*;

#[derive(Debug, thiserror::Error)]
#[error("the bank is closed")]
struct Closed;

#[tokio::test(start_paused = true)]
async fn one_hook_renders_a_layers_give_up_and_a_handlers_and_keeps_status_and_headers() {
    let limited = registry("rate_limiter = { max_requests = 1, headers = 'x_ratelimit' }");
    let app = Router::new()
        .route("/layer", get("fine").layer(limited.layer("p")))
        .route(
            "/open",
            get(async || PolicyError::<Closed>::circuit_broken("bank", Some(secs(7.0)))),
        )
        .route("/inner", get(async || PolicyError::Inner(Closed)))
        .route("/own", get((StatusCode::SERVICE_UNAVAILABLE, "my own")))
        .layer(registry(&retries(3, "1s")).layer("p"))
        .layer(RenderLayer::new(|give_up| {
            (StatusCode::IM_A_TEAPOT, format!("sorry, {}", give_up.code()))
        }))
        .layer(RenderLayer::new(|_| "the inner hook has had its say"));
    let expected = [
        ("GET /layer", 200, None, "fine"),
        ("GET /layer", 429, Some("60"), "sorry, RATE_LIMIT_REJECTED"),
        ("GET /open", 503, Some("7"), "sorry, CIRCUIT_BROKEN"),
        ("POST /own", 405, None, ""),
        ("GET /own", 503, None, "sorry, RETRY_EXHAUSTED"),
    ];
    for (line, status, wait, body) in expected {
        let (head, actual) = ask(&app, line).await.into_parts();
        let header = |name| head.headers.get(name).map(|value| value.to_str().unwrap());
        assert_eq!(
            (head.status.as_u16(), header("retry-after"), &*text(actual).await),
            (status, wait, body)
        );
        assert_eq!(header("x-ratelimit-limit").is_some(), line.ends_with("layer"));
        assert_ne!(header("content-type"), Some("application/problem+json"));
        assert!(header("content-length").is_none_or(|length| length == body.len().to_string()));
    }
    let alone = Router::new().route("/", get(async || PolicyError::Inner(Closed)));
    let response = ask(&alone.layer(RenderLayer::new(|give_up| give_up.code())), "GET /").await;
    assert_eq!((response.status().as_u16(), &*text(response.into_body()).await), (502, "INNER"));
}

#[test]
fn a_give_up_is_found_through_any_wrapper_whatever_its_inner_type() {
    #[derive(Debug, thiserror::Error)]
    enum Own {
        #[error(transparent)]
        Hidden(PolicyError<u8>),
        #[error("wrapped")]
        Wrapped(#[source] PolicyError<u8>),
    }
    let open = || PolicyError::<u8>::circuit_broken("p", Some(secs(3.0)));
    let chains: [BoxError; 7] = [
        open().into(),
        Own::Hidden(open()).into(),
        Own::Wrapped(open()).into(),
        anyhow::Error::new(open()).context("while paying").into(),
        reqwest_middleware::Error::middleware(open()).into(),
        io::Error::other(open()).into(),
        Box::new(PolicyError::<BoxError>::Inner(open().into())),
    ];
    for chain in chains {
        let found = GiveUp::find(&*chain).unwrap_or_else(|| panic!("{chain:?}"));
        assert_eq!((found.code(), found.retry_after()), ("CIRCUIT_BROKEN", Some(secs(3.0))));
        assert_eq!(found.into_response().headers()["retry-after"], "3");
    }
    assert_eq!(GiveUp::find(&Closed), None);
    assert_eq!(GiveUp::find(&Own::Hidden(PolicyError::Inner(1))).unwrap().status(), 502);
}

#[test]
fn the_inner_errors_message_is_shown() {
    fn shown<E: std::fmt::Debug + 'static>(error: E) -> String {
        PolicyError::retry_exhausted("p", 4, error).to_string()
    }
    Registry::new().define("p", |policy| policy.look_inside(|error: &Closed| error)).unwrap();
    let words = "the bank is closed";
    for message in
        [shown(Closed), shown(anyhow::anyhow!(Closed)), shown(words), shown(words.to_owned())]
    {
        assert_eq!(message, r#"policy "p" gave up after 4 calls: the bank is closed"#);
    }
    assert!(PolicyError::Inner(Closed).source().unwrap().is::<Closed>());
}

#[tokio::test]
async fn inside_anyhow_a_404_is_no_fault_and_a_503_is_one() {
    for (statuses, calls, last) in [(&[404], 3, "INNER"), (&[503], 4, "CIRCUIT_BROKEN")] {
        let upstream = Upstream::with_statuses(statuses).await;
        let policy = registry(&format!("{BREAKER}{}", retries(1, "0s"))).policy("p");
        let mut ended = "";
        for _ in 0..3 {
            let call = async |_| {
                let response = client().get(&upstream.url).send().await?.error_for_status();
                anyhow::Context::context(response, "while looking it up")
            };
            ended = code(policy.execute(call).await);
        }
        assert_eq!((upstream.calls(), ended), (calls, last));
    }
}

#[tokio::test]
async fn with_faults_as_errors_a_steady_503_is_an_error_however_it_was_sent() {
    let (down, missing) =
        (Upstream::with_statuses(&[503]).await, Upstream::with_statuses(&[404]).await);
    let last_outcome = "retry = { base_delay = 0, when_exhausted = 'last_outcome' }";
    for tables in [
        "",
        "retry.base_delay = 0",
        last_outcome,
        "retry.budget = { ratio = 0, minimum = 0 }",
        "hedging = {}",
        "cache = {}",
    ] {
        let layer = registry(tables).layer("p").faults_as_errors();
        let (service, policy) = (layer.layer(client()), layer.policy().clone());
        for request in [client().get(&down.url), client().post(&down.url)] {
            assert_eq!(
                service.send(request.build().unwrap()).await.unwrap_err().status(),
                503,
                "{tables}"
            );
        }
        assert_eq!(service.send(servers::get(&missing.url)).await.unwrap().status(), 404);
        policy.execute(|_| client().get(&down.url).send()).await.unwrap_err();
        let middleware = reqwest_middleware::ClientBuilder::new(client()).with(layer).build();
        let error = middleware.post(&down.url).send().await.unwrap_err();
        assert_eq!(GiveUp::find(&error).unwrap().status(), 503);
    }
}

#[tokio::test]
async fn a_mark_means_the_same_on_a_handle_a_layer_and_a_service() {
    let registry =
        registry("retry = { max_retries = 1, base_delay = 0, when_exhausted = 'last_outcome' }");
    let (policy, layer) = (registry.policy("p"), || registry.layer("p"));
    for service in [
        tower_policy::PolicyLayer::from(policy.idempotent().faults_as_errors()).layer(client()),
        layer().idempotent().faults_as_errors().layer(client()),
        layer().layer(client()).idempotent().faults_as_errors(),
    ] {
        let down = Upstream::with_statuses(&[503]).await;
        let error = service.send(client().post(&down.url).build().unwrap()).await.unwrap_err();
        assert_eq!((error.status().as_u16(), down.calls()), (503, 2));
    }
}

#[tokio::test]
async fn faults_as_errors_leaves_a_nested_give_up_its_status() {
    let handler = async || PolicyError::<Closed>::timeout("bank", secs(1.0));
    let app =
        Router::new().route("/", get(handler)).layer(registry("").layer("p").faults_as_errors());
    assert_eq!(ask(&app, "GET /").await.status(), 504);
}
