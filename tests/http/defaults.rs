//! The obvious code, with an error enum of its own and the default settings.

use tower_policy::{Registry, Verdict};

use crate::prelude::*;
use crate::support::policy;

#[derive(Debug, thiserror::Error)]
enum AppError {
    #[error("the request failed")]
    Http(#[from] reqwest::Error),
}

/// A GET route under these tables, whose handler sends one request and answers 502 to a failure.
fn calling(
    tables: &str,
    outbound: PolicyService<reqwest::Client>,
    method: Method,
    url: &str,
) -> Router {
    let url = url.to_owned();
    let handler =
        async move || match outbound.send(client().request(method, url).build().unwrap()).await {
            Ok(response) if response.status().is_success() => StatusCode::OK,
            _ => StatusCode::BAD_GATEWAY,
        };
    Router::new().route("/", any(handler)).layer(registry(tables).layer("p"))
}

#[tokio::test]
async fn a_handlers_post_is_sent_once_under_a_route_that_retries_or_hedges() {
    for tables in [retries(3, "0s"), "hedging = { delay = '0s', max_attempts = 3 }".into()] {
        for method in [Method::GET, Method::PUT] {
            let shop = Upstream::with_statuses(&[503]).await;
            let app = calling(&tables, protected_client(""), Method::POST, &shop.url);
            assert_eq!((status_of(&app, method, Body::empty()).await, shop.calls()), (502, 1));
        }
    }
}

#[tokio::test]
async fn a_post_inside_a_closure_goes_again_only_if_it_never_ran() {
    let (shop, (_port, closed)) = (Upstream::with_statuses(&[503]).await, closed_port());
    let (outbound, outer) = (protected_client(""), policy(&retries(3, "0s")));
    let result = outer.execute(|attempt| {
        let url = if attempt.number() < 2 { &closed } else { &shop.url };
        outbound.send(client().post(url).build().unwrap())
    });
    assert_eq!((result.await.unwrap().status().as_u16(), shop.calls()), (503, 1));
}

#[tokio::test]
async fn a_route_that_hides_a_write_tells_its_caller_not_to_retry() {
    let shop = Upstream::with_statuses(&[503]).await;
    let app = calling("http.propagate = true", protected_client(""), Method::POST, &shop.url);
    let front = protected_client(&retries(3, "0s")).send(get(&serve(app).await)).await;
    assert_eq!((front.unwrap().status().as_u16(), shop.calls()), (502, 1));
}

#[tokio::test]
async fn a_route_obeys_what_the_server_has_asked_of_its_client() {
    for header in [("x-should-retry", "false"), ("retry-after", "3600")] {
        let api = Upstream::start(move |_| (StatusCode::SERVICE_UNAVAILABLE, [header])).await;
        let app = calling(&retries(3, "0s"), protected_client(""), Method::GET, &api.url);
        assert_eq!((status_of(&app, Method::GET, Body::empty()).await, api.calls()), (502, 1));
    }
}

#[tokio::test]
async fn a_404_inside_an_own_enum_is_neither_retried_nor_counted() {
    let api = Upstream::with_statuses(&[404]).await;
    let policy = policy(&format!("circuit_breaker = {{}}\n{}", retries(3, "0s")));
    for _ in 0..6 {
        let call = policy.execute(async |_| {
            Ok::<_, AppError>(
                client().get(&api.url).send().await?.error_for_status()?.text().await?,
            )
        });
        assert_eq!(code(call.await), "INNER");
    }
    assert_eq!(api.calls(), 6);
}

#[tokio::test]
async fn a_predicate_for_connect_errors_keeps_a_closures_post_from_going_twice() {
    let failing = Upstream::with_statuses(&[503]).await;
    let hanging = Upstream::start_async(|_| std::future::pending()).await;
    let (_port, closed) = closed_port();
    let registry = registry(&format!("attempt_timeout = '500ms'\n{}", retries(3, "0s")));
    registry.define("p", |policy| policy.retry_if(reqwest::Error::is_connect)).unwrap();
    let (policy, client) = (registry.policy("p"), client());
    for (url, expected) in
        [(&failing.url, "OK"), (&hanging.url, "TIMEOUT"), (&closed, "RETRY_EXHAUSTED")]
    {
        assert_eq!(code(policy.execute(|_| client.post(url).send()).await), expected);
    }
    assert_eq!((failing.calls(), hanging.calls()), (1, 1));
}

#[tokio::test]
async fn responses_that_a_classifier_passes_end_a_streak_of_faults() {
    let api = Upstream::start(|number| StatusCode::from_u16([503, 200][number % 2]).unwrap()).await;
    let registry = registry(BREAKER);
    let judge = |status: StatusCode, _: &http::HeaderMap| {
        Some(if status.is_success() { Verdict::pass() } else { Verdict::fault() })
    };
    registry.define("p", move |policy| policy.classify_response(judge)).unwrap();
    let outbound = registry.layer("p").layer(client());
    for _ in 0..10 {
        assert_eq!(code(outbound.send(get(&api.url)).await), "OK");
    }
}

#[tokio::test]
async fn a_steady_503_is_an_error_also_once_the_budget_is_spent() {
    let api = Upstream::with_statuses(&[503]).await;
    let file = "[resilience.policies.p]\nextends = 'standard'\nretry = { base_delay = '1ms', budget.minimum = 10 }";
    let outbound = Registry::from_toml(file).unwrap().layer("p").layer(client());
    for _ in 0..10 {
        assert_eq!(outbound.send(get(&api.url)).await.unwrap_err().status(), 503);
    }
    assert!(api.calls() < 25, "the budget was not spent");
}

#[tokio::test]
async fn an_http_fault_neither_repeats_an_sql_closure_nor_opens_its_circuit() {
    let (mail, (_port, closed)) = (Upstream::with_statuses(&[503]).await, closed_port());
    let (database, mut inserts) = (policy("extends = 'sql'\nretry.base_delay = 0"), 0);
    for url in [&mail.url, &closed].repeat(4) {
        let call = database.execute(|_| {
            inserts += 1;
            async {
                Ok::<_, AppError>(client().get(url.as_str()).send().await?.error_for_status()?)
            }
        });
        assert_eq!(code(call.await), "INNER");
    }
    assert_eq!(inserts, 8);
}
