//! Readiness, and shutting down.

use std::io;

use futures_util::future::join_all;

use super::prelude::*;
use crate::support::Clock;

#[tokio::test(start_paused = true)]
async fn a_policy_that_gets_no_calls_is_unusable_until_15_seconds_past_its_breaks() {
    let (registry, dependency) = (registry(BREAKER), Dependency::new());
    let [a, b] = ["a", "b"].map(|name| registry.policy("p").operation(name));
    let said = || registry.readiness(&["P"]).map_err(|error| error.to_string());
    assert_eq!(said(), Ok(()));
    dependency.codes(&b, [OK]).await;
    dependency.codes(&a, [FAIL; 2]).await;
    assert_eq!(said(), Ok(()));
    dependency.codes(&b, [FAIL; 2]).await;
    assert_eq!(said(), Err(r#"policy "P" has an open circuit"#.into()));
    dependency.clock.at(24.9).await;
    assert!(said().is_err());
    dependency.clock.at(25.0).await;
    assert_eq!(said(), Ok(()));
    registry.isolate_circuit("p", None).unwrap();
    assert_eq!(said(), Err(r#"policy "P" is isolated"#.into()));
}

#[tokio::test(start_paused = true)]
async fn readiness_changes_once_in_a_steady_outage_and_once_at_its_end() {
    for preset in ["standard", "sql"] {
        // The outage fails or hangs, and a call comes each so many tenths of a second.
        for (hangs, every) in [(false, 2), (false, 30), (true, 2), (true, 30)] {
            let (registry, clock) = (registry(&format!("extends = '{preset}'")), Clock::start());
            let mut changes = vec![(0, true)];
            for tenth in 0..7_200 {
                clock.at(f64::from(tenth) / 10.0).await;
                let attempt = move |_| async move {
                    match clock.now() < 540.0 {
                        true if hangs => std::future::pending().await,
                        true => Err(io::Error::from(io::ErrorKind::ConnectionRefused)),
                        false => Ok(()),
                    }
                };
                if tenth % every == 0 {
                    begin(registry.policy("p").execute_owned(attempt)).await;
                }
                let is_ready = registry.readiness(&["p"]).is_ok();
                if changes.last().unwrap().1 != is_ready {
                    changes.push((tenth, is_ready));
                }
            }
            assert!(
                matches!(changes[1..], [(..1_500, false), (5_400.., true)]),
                "{preset} {hangs} {every}: {changes:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_success_makes_it_ready_though_the_circuit_wants_more_probes() {
    let registry =
        registry("circuit_breaker = { failure_threshold = 1, break_duration = '1s', probes = 3 }");
    let (policy, dependency) = (registry.policy("p"), Dependency::new());
    for (at, act, is_ready) in [(0.0, FAIL, false), (1.0, FAIL, false), (2.0, OK, true)] {
        dependency.clock.at(at).await;
        dependency.codes(&policy, [act]).await;
        assert_eq!(registry.readiness(&["p"]).is_ok(), is_ready, "{at}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_operation_without_calls_neither_makes_it_ready_nor_keeps_it_unready() {
    let (registry, dependency) = (registry(BREAKER), Dependency::new());
    let [rare, busy] = ["rare", "busy"].map(|name| registry.policy("p").operation(name));
    dependency.codes(&registry.policy("p").operation("isolated"), [OK]).await;
    registry.isolate_circuit("p", Some("isolated")).unwrap();
    dependency.codes(&rare, [FAIL; 2]).await;
    dependency.clock.at(20.0).await;
    dependency.codes(&busy, [FAIL; 2]).await;
    dependency.clock.at(44.0).await;
    assert!(registry.readiness(&["p"]).is_err());
    dependency.clock.at(45.0).await;
    // A probe that begins now does not take readiness away again.
    let _probe = begin(dependency.call(&busy, &[Hang])).await;
    assert!(registry.readiness(&["p"]).is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_first_only_fails_readiness_and_then_drains() {
    let (registry, dependency) = (registry(&retries(1, "3s")), Dependency::new());
    let (policy, leaving) = (registry.policy("p"), registry.clone());
    let shutdown = begin(async move { leaving.shut_down(secs(5.0)).await }).await;
    assert!(registry.readiness(&["p"]).unwrap_err().is_draining());
    assert_eq!(code(dependency.call(&policy, &[FAIL, OK]).await), "OK");
    assert!(!shutdown.is_finished());
    assert_eq!(code(dependency.call(&policy, &[FAIL, OK]).await), "INNER");
    shutdown.await.unwrap();
    assert_eq!(dependency.clock.now(), 5.0);
}

#[tokio::test(start_paused = true)]
async fn isolated_endpoints_and_a_typo_are_unusable_and_one_isolated_host_is_not() {
    let registry = registry("endpoints.urls = ['http://a', 'http://b']");
    registry.isolate_circuit("p", Some("https://pay.example")).unwrap();
    registry.isolate_endpoint("p", "http://a").unwrap();
    assert_eq!(registry.readiness(&["p", "q"]).unwrap_err().names().collect::<Vec<_>>(), ["q"]);
    registry.isolate_endpoint("p", "http://b").unwrap();
    assert!(registry.readiness(&["p"]).unwrap_err().to_string().contains("isolated endpoints"));
    let _scope = registry.enter();
    registry.verify().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_drain_ends_every_kind_of_wait_at_once_and_lets_running_attempts_finish() {
    let cases: [(&str, &[_], &[_]); 5] = [
        ("retry = { base_delay = '20s', use_jitter = false }", &[FAIL], &[("INNER", 1.0)]),
        ("retry.base_delay = 0\nattempt_timeout = '3s'", &[Hang], &[("TIMEOUT", 3.0)]),
        ("hedging.delay = '2s'", &[Succeed(3.0)], &[("OK", 3.0)]),
        (
            "bulkhead = { max_concurrency = 1, max_queued_actions = 5 }",
            &[Succeed(3.0); 3],
            &[("OK", 3.0), ("BULKHEAD_REJECTED", 1.0), ("BULKHEAD_REJECTED", 1.0)],
        ),
        (
            "rate_limiter = { max_requests = 1, max_wait = '1h' }",
            &[OK; 3],
            &[("OK", 0.0), ("RATE_LIMIT_REJECTED", 1.0), ("RATE_LIMIT_REJECTED", 1.0)],
        ),
    ];
    for (tables, acts, expected) in cases {
        let (registry, dependency) = (registry(tables), Dependency::new());
        let mut calls = Vec::new();
        for act in acts {
            let (call, clock) = (dependency.call(&registry.policy("p"), &[*act]), dependency.clock);
            calls.push(begin(async move { (code(call.await), clock.now()) }).await);
        }
        dependency.clock.at(1.0).await;
        // The calls keep the plan that they began with, and must hear of the drain all the same.
        registry.define("p", |policy| policy).unwrap();
        registry.drain();
        let ended: Vec<_> = join_all(calls).await.into_iter().map(Result::unwrap).collect();
        assert_eq!((&ended[..], dependency.calls().len()), (expected, 1), "{tables}");
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_drain_a_call_gets_one_attempt_under_any_policy_and_nothing_is_ready() {
    let (registry, dependency) = (Registry::new(), Dependency::new());
    registry.drain();
    registry
        .apply(Config::from_toml("resilience.policies.p.extends = 'standard'").unwrap())
        .unwrap();
    assert_eq!(dependency.codes(&registry.policy("p"), [FAIL, OK]).await, ["INNER", "OK"]);
    assert_eq!(dependency.calls().len(), 2);
    assert_eq!(registry.readiness(&[]).unwrap_err().to_string(), "the process is shutting down");
}

#[tokio::test(start_paused = true)]
async fn a_server_that_drains_does_not_keep_its_caller_from_trying_another() {
    let registry = registry(&(retries(1, "9s") + "http.propagate = true"));
    let app = Router::new().route("/", get(StatusCode::BAD_GATEWAY)).layer(registry.layer("p"));
    let call = begin(async move { ask(&app, "GET /").await }).await;
    registry.drain();
    let response = call.await.unwrap();
    assert_eq!((response.status().as_u16(), response.headers().get("x-should-retry")), (503, None));
}
