//! What holds for every SDK that speaks HTTP.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use http::Request;
use tower::ServiceExt;
use tower_policy::{BoxError, GiveUp, Registry, RegistryScope};

use crate::mock::Mock;
use crate::mock::Reply::{self, AskToWait, HangUp, Never, Status};

/// What each write has somewhere in its body.
pub const CONTENT: &str = "the-content";

pub trait Sdk: Send + Sync + Sized + 'static {
    /// The name of the recipe's policy.
    const POLICY: &str;
    /// The body of an answer that both a read and a write accept.
    const SUCCESS: &str;

    fn connect(url: &str, registry: &Registry) -> Self;
    fn read(&self) -> impl Future<Output = Result<(), BoxError>> + Send;
    fn write(&self) -> impl Future<Output = Result<(), BoxError>> + Send;
}

/// Makes a test of each promise.
macro_rules! keeps_the_promises {
    ($sdk:ty) => {
        crate::promises::keeps_the_promises!(
            $sdk:
            a_503_is_retried_when_the_server_says,
            a_write_waits_out_a_restart_and_arrives_once_and_whole,
            a_404_is_not_retried_and_opens_no_circuit,
            a_write_whose_answer_is_lost_or_late_is_sent_once,
            a_steady_503_gets_the_attempts_of_the_policy_and_then_a_give_up,
            the_deadline_of_a_route_reaches_the_call
        );
    };
    ($sdk:ty: $($promise:ident),*) => {$(
        #[tokio::test]
        async fn $promise() {
            crate::promises::$promise::<$sdk>().await;
        }
    )*};
}
pub(crate) use keeps_the_promises;

const RETRY: &str = "retry = { max_retries = 3, base_delay = '10ms' }";

pub fn enter(name: &str, tables: &str) -> (Registry, RegistryScope) {
    let route = "resilience.policies.route.timeout = '2s'";
    let own: Vec<_> = tables.lines().map(|it| format!("resilience.policies.{name}.{it}")).collect();
    let registry = Registry::from_toml(&format!("{route}\n{}", own.join("\n"))).unwrap();
    let scope = registry.enter();
    (registry, scope)
}

fn set_up<S: Sdk>(tables: &str, script: &[Reply]) -> (S, Mock, RegistryScope) {
    let ((registry, scope), mock) = (enter(S::POLICY, tables), Mock::start(script, S::SUCCESS));
    (S::connect(&mock.url, &registry), mock, scope)
}

fn give_up(result: Result<(), BoxError>) -> Option<&'static str> {
    GiveUp::find(&*result.unwrap_err()).map(|give_up| give_up.code())
}

pub async fn a_503_is_retried_when_the_server_says<S: Sdk>() {
    let (sdk, mock, _scope) = set_up::<S>(RETRY, &[AskToWait, HangUp, Status(200)]);
    sdk.read().await.unwrap();
    let [first, second, _] = &mock.seen()[..] else { panic!("not three requests") };
    assert!(second.at - first.at >= Duration::from_secs(1));
}

pub async fn a_write_waits_out_a_restart_and_arrives_once_and_whole<S: Sdk>() {
    let (registry, _scope) = enter(S::POLICY, RETRY);
    let mock = Arc::new(Mock::stopped(&[Status(200)], S::SUCCESS));
    let (sdk, server) = (S::connect(&mock.url, &registry), mock.clone());
    registry.define(S::POLICY, |policy| policy.on_retry(move |_| server.listen())).unwrap();
    sdk.write().await.unwrap();
    let [only] = &mock.seen()[..] else { panic!("not one request") };
    assert!(String::from_utf8_lossy(&only.body).contains(CONTENT));
}

pub async fn a_404_is_not_retried_and_opens_no_circuit<S: Sdk>() {
    let tables = format!("{RETRY}\ncircuit_breaker = {{}}");
    let (sdk, mock, _scope) = set_up::<S>(&tables, &[Status(404)]);
    for _ in 0..30 {
        assert_eq!(give_up(sdk.read().await), None);
    }
    assert_eq!(mock.seen().len(), 30);
}

pub async fn a_write_whose_answer_is_lost_or_late_is_sent_once<S: Sdk>() {
    for fate in [HangUp, Never, Status(503)] {
        let tables = "extends = 'standard'\nattempt_timeout = '1s'";
        let (sdk, mock, _scope) = set_up::<S>(tables, &[fate, Status(200)]);
        sdk.write().await.unwrap_err();
        assert_eq!(mock.seen().len(), 1);
    }
}

pub async fn a_steady_503_gets_the_attempts_of_the_policy_and_then_a_give_up<S: Sdk>() {
    let tables = format!("{RETRY}\ncircuit_breaker.failure_threshold = 1");
    let (sdk, mock, _scope) = set_up::<S>(&tables, &[Status(503)]);
    assert_eq!(give_up(sdk.read().await), Some("RETRY_EXHAUSTED"));
    assert_eq!(give_up(sdk.read().await), Some("CIRCUIT_BROKEN"));
    assert_eq!(mock.seen().len(), 4);
}

pub async fn the_deadline_of_a_route_reaches_the_call<S: Sdk>() {
    let (sdk, mock, _scope) = set_up::<S>("timeout = '1h'\nhttp.propagate = true", &[Never]);
    let sdk = Arc::new(sdk);
    let handler = get(move || async move { sdk.read().await.is_ok().to_string() });
    let app = Router::new().route("/", handler).layer(tower_policy::PolicyLayer::named("route"));
    let response = app.oneshot(Request::new(Body::empty())).await.unwrap();
    assert_eq!(response.status(), 504);
    let told = mock.seen()[0].headers["x-request-timeout-ms"].to_str().unwrap().parse().unwrap();
    assert!((1..=2_000).contains(&told), "{told}");
}
