//! The user's own verdict on a value or a response, and a step before the retry.

use tower_policy::{AttemptCount, NextAttempt, Resend};

use super::prelude::*;

fn refreshing(tables: &str, log: &Log) -> Registry {
    let (registry, log) = (registry(tables), log.clone());
    let refresh = move |next: NextAttempt| {
        let log = log.clone();
        async move {
            match (next.status() == Some(StatusCode::UNAUTHORIZED), next.is_repeat()) {
                (false, _) => Some(next),
                (true, true) => None,
                (true, false) => {
                    log.push(next.headers()["authorization"].to_str().unwrap());
                    tokio::task::yield_now().await;
                    Some(next.with_header("authorization", "new".try_into().unwrap()))
                }
            }
        }
    };
    let stale = Verdict::fault().neutral().resend(Resend::Always);
    let judge = move |status: StatusCode, _: &_| (status == 401).then(|| stale.clone());
    registry.define("p", |policy| policy.classify_response(judge).before_retry(refresh)).unwrap();
    registry
}

#[tokio::test]
async fn a_401_refreshes_the_token_once_for_all_later_attempts_even_beside_hedging() {
    let cases: [(&[u16], &[&str], _); 3] = [
        (&[401, 200], &["old", "new"], 200),
        (&[401], &["old", "new"], 401),
        (&[503, 401, 503, 200], &["old", "old", "new", "new"], 200),
    ];
    for hedging in ["", "hedging = { delay = '1h', max_attempts = 3 }"] {
        for (statuses, tokens, status) in cases {
            let (upstream, log) = (Upstream::with_statuses(statuses).await, Log::default());
            let service =
                refreshing(&(retries(5, "0s") + hedging), &log).layer("p").layer(client());
            let request = client().put(&upstream.url).header("authorization", "old").body("x");
            let response = service.send(request.build().unwrap()).await.unwrap();
            assert_eq!((response.status().as_u16(), log.lines()), (status, vec!["old".into()]));
            assert_eq!(AttemptCount::of(response.extensions()) as usize, tokens.len());
            assert!(response.text().await.unwrap().starts_with("answer"));
            let sent: Vec<_> =
                upstream.seen().iter().map(|it| it.0.headers["authorization"].clone()).collect();
            assert_eq!(sent, tokens);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_that_hangs_ends_at_the_timeout_and_is_not_the_dependencys_fault() {
    let registry = registry(&format!("timeout = '5s'\n{BREAKER}{}", retries(1, "0s")));
    let busy = |_: &usize| Some(Verdict::fault().neutral());
    registry
        .define("p", move |policy| {
            policy.classify_value(busy).before_retry(|_| std::future::pending())
        })
        .unwrap();
    let dependency = Dependency::new();
    assert_eq!(dependency.codes(&registry.policy("p"), [OK; 3]).await, ["TIMEOUT"; 3]);
    assert_eq!(dependency.calls(), [0.0, 5.0, 10.0]);
}

#[tokio::test(start_paused = true)]
async fn a_verdict_on_a_value_sets_the_wait_and_what_the_breaker_hears() {
    let registry = registry(&format!("{BREAKER}{}", retries(2, "1s")));
    let judge =
        |number: &usize| (*number < 7).then(|| Verdict::fault().neutral().retry_after(secs(4.0)));
    registry.define("p", move |policy| policy.classify_value(judge)).unwrap();
    let dependency = Dependency::new();
    let codes = dependency.codes(&registry.policy("p"), [OK; 3]).await;
    assert_eq!(codes, ["RETRY_EXHAUSTED", "RETRY_EXHAUSTED", "OK"]);
    assert_eq!(dependency.calls()[..3], [0.0, 4.0, 8.0]);
}

#[tokio::test]
async fn a_verdict_on_a_head_can_excuse_a_500_and_blame_a_200() {
    let registry = registry(&retries(1, "0s"));
    let judge = |status: StatusCode, _: &_| {
        Some(if status == 500 { Verdict::pass() } else { Verdict::fault() })
    };
    registry.define("p", move |policy| policy.classify_response(judge)).unwrap();
    for (statuses, ended) in [(&[500], ("OK", 1)), (&[200], ("RETRY_EXHAUSTED", 2))] {
        let upstream = Upstream::with_statuses(statuses).await;
        let result = registry.layer("p").layer(client()).send(servers::get(&upstream.url)).await;
        assert_eq!((code(result), upstream.calls()), ended);
    }
}

#[tokio::test]
async fn a_class_in_fault_statuses_stands_for_its_hundred_and_is_printed_as_one() {
    let registry = registry(&format!("{}http.fault_statuses = ['5XX', 404]", retries(3, "0s")));
    let upstream = Upstream::with_statuses(&[501, 599, 404, 429]).await;
    let response =
        registry.layer("p").layer(client()).send(servers::get(&upstream.url)).await.unwrap();
    assert_eq!((response.status().as_u16(), AttemptCount::of(response.extensions())), (429, 4));

    let written = serde_json::json!(registry.check().policies[0].options.http);
    assert_eq!(written["fault_statuses"], serde_json::json!(["5xx", 404]));
    assert_eq!(registry.check().policies[0].options.http, serde_json::from_value(written).unwrap());
    let error = Config::from_toml("resilience.default.http.fault_statuses = ['50x']").unwrap_err();
    assert!(error.to_string().contains("or a class such as"), "{error}");
}

#[tokio::test]
async fn a_cache_neither_hides_a_401_nor_keeps_what_a_fresh_token_has_fetched() {
    let tables = retries(3, "0s") + "cache = { stale_if_error = '1h' }";
    // 0 stands for a give-up.
    for (statuses, expected) in [(&[200, 401][..], [200, 401]), (&[401, 200, 503], [200, 0])] {
        let upstream = Upstream::with_statuses(statuses).await;
        let service = refreshing(&tables, &Log::default()).layer("p").layer(client());
        for status in expected {
            let request = client().get(&upstream.url).header("authorization", "old");
            let got = match service.send(request.build().unwrap()).await {
                Ok(response) => (response.status().as_u16(), response.text().await).0,
                Err(_) => 0,
            };
            assert_eq!(got, status, "{statuses:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_hedge_that_meets_the_same_401_does_not_refresh_again() {
    let (registry, log) = (registry(&(retries(1, "0s") + "hedging.delay = '1s'")), Log::default());
    let heard = log.clone();
    let slow = move |next: NextAttempt| {
        heard.push(next.is_repeat());
        async move {
            tokio::time::sleep(secs(if next.is_repeat() { 0.0 } else { 5.0 })).await;
            (!next.is_repeat()).then_some(next)
        }
    };
    registry.define("p", move |policy| policy.before_retry(slow)).unwrap();
    assert_eq!(code(Dependency::new().call(&registry.policy("p"), &[FAIL, FAIL, OK]).await), "OK");
    assert_eq!(log.lines(), ["false", "true"]);
}

#[tokio::test(start_paused = true)]
async fn a_servers_wait_holds_under_a_verdict_on_the_value_and_around_faults_as_errors() {
    let dependency = Dependency::new();
    let calls = dependency.clone();
    let busy = service_fn(move |_: Request<Body>| {
        drop(calls.attempt(OK));
        let response = Response::builder().status(429).header("retry-after", 9);
        std::future::ready(response.body(Body::empty()).map_err(BoxError::from))
    });
    let judged = registry(&retries(1, "1s"));
    judged
        .define("p", |policy| policy.classify_value(|_: &Response<Body>| Some(Verdict::fault())))
        .unwrap();
    judged.layer("p").layer(busy.clone()).send(Request::default()).await.unwrap_err();

    let inner = registry("").layer("p").faults_as_errors().layer(busy);
    let outer = registry(&retries(1, "1s")).policy("p");
    outer.execute(|_| inner.send(Request::default())).await.unwrap_err();
    assert_eq!(dependency.calls(), [0.0, 9.0, 9.0, 18.0]);
}
