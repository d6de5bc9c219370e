use tower_policy::Policy;

use crate::prelude::*;

/// A breaker that opened at 0, ignores `Trouble::Wrong` and logs its changes.
async fn opened() -> (Policy, Dependency, Log) {
    let (registry, log) = (registry(BREAKER), Log::default());
    let hooks = (log.hook("break"), log.hook("half-open"), log.hook("reset"));
    registry
        .define("p", move |policy| {
            let policy = policy.break_if(|error: &Trouble| *error == Trouble::Down);
            policy.on_break(hooks.0).on_half_open(hooks.1).on_reset(hooks.2)
        })
        .unwrap();
    let (policy, dependency) = (registry.policy("p"), Dependency::new());
    dependency.codes(&policy, [FAIL, FAIL]).await;
    (policy, dependency, log)
}

#[tokio::test(start_paused = true)]
async fn refuses_until_the_break_ends_and_says_how_long_that_is() {
    let (policy, dependency, log) = opened().await;
    dependency.clock.at(9.999).await;
    let refused = dependency.call(&policy, &[OK]).await.unwrap_err();
    assert_eq!((refused.code(), refused.retry_after()), ("CIRCUIT_BROKEN", Some(secs(0.001))));
    dependency.clock.at(10.0).await;
    assert_eq!(dependency.codes(&policy, [OK, FAIL, OK]).await, ["OK", "INNER", "OK"]);
    assert_eq!(log.lines(), ["break", "half-open", "reset"]);
}

#[tokio::test(start_paused = true)]
async fn a_success_ends_the_streak() {
    let codes = Dependency::new().codes(&policy(BREAKER), [FAIL, OK, FAIL, OK]).await;
    assert_eq!(codes, ["INNER", "OK", "INNER", "OK"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_probe_starts_a_new_break() {
    let (policy, dependency, _) = opened().await;
    dependency.clock.at(10.0).await;
    assert_eq!(dependency.codes(&policy, [Fail(1.0)]).await, ["INNER"]);
    assert_eq!(dependency.call(&policy, &[OK]).await.unwrap_err().retry_after(), Some(secs(10.0)));
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_dropped_panics_or_is_refused_frees_its_place() {
    for act in [Hang, Panic(1.0), Refuse(1.0)] {
        let (policy, dependency, log) = opened().await;
        dependency.clock.at(10.0).await;
        let probe = begin(dependency.call(&policy, &[act])).await;
        dependency.clock.at(11.001).await;
        probe.abort();
        dependency.clock.at(12.0).await;
        assert_eq!(dependency.codes(&policy, [OK]).await, ["OK"], "{act:?}");
        assert_eq!(log.lines(), ["break", "half-open", "reset"], "{act:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_never_ends_loses_its_place_after_a_break() {
    let (policy, dependency, log) = opened().await;
    dependency.clock.at(10.0).await;
    let late = begin(dependency.call(&policy, &[Fail(11.5)])).await;
    dependency.clock.at(19.999).await;
    assert_eq!(dependency.codes(&policy, [OK]).await, ["CIRCUIT_BROKEN"]);
    dependency.clock.at(20.0).await;
    assert_eq!(dependency.codes(&policy, [Succeed(1.0)]).await, ["OK"]);
    assert_eq!(code(late.await.unwrap()), "INNER");
    assert_eq!(
        log.lines(),
        ["break", "half-open", "reset"],
        "the old probe ended after the circuit closed"
    );
}

#[tokio::test(start_paused = true)]
async fn of_a_crowd_at_the_end_of_the_break_one_gets_through() {
    let (policy, dependency, log) = opened().await;
    dependency.clock.at(10.0).await;
    let crowd = (0..50).map(|_| dependency.call(&policy, &[Succeed(1.0)]));
    let codes: Vec<_> = futures_util::future::join_all(crowd).await.into_iter().map(code).collect();
    assert_eq!(codes.iter().filter(|code| **code == "CIRCUIT_BROKEN").count(), 49);
    assert_eq!(dependency.calls(), [0.0, 0.0, 10.0]);
    assert_eq!(log.with("half-open").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_result_counts_only_in_the_state_that_admitted_it() {
    let (policy, dependency) = (policy(BREAKER), Dependency::new());
    let slow = begin(dependency.call(&policy, &[Succeed(12.0)])).await;
    dependency.codes(&policy, [FAIL, FAIL]).await;
    dependency.clock.at(10.0).await;
    let _probe = begin(dependency.call(&policy, &[Hang])).await;
    assert_eq!(code(slow.await.unwrap()), "OK");
    assert_eq!(dependency.codes(&policy, [OK]).await, ["CIRCUIT_BROKEN"]);
}

#[tokio::test(start_paused = true)]
async fn callers_who_leave_neither_count_nor_reset() {
    let (policy, dependency) = (policy(BREAKER), Dependency::new());
    for _ in 0..20 {
        abandon(begin(dependency.call(&policy, &[Hang])).await).await;
    }
    assert_eq!(dependency.codes(&policy, [FAIL]).await, ["INNER"]);
    abandon(begin(dependency.call(&policy, &[Hang])).await).await;
    assert_eq!(dependency.codes(&policy, [FAIL, OK]).await, ["INNER", "CIRCUIT_BROKEN"]);
}

#[tokio::test(start_paused = true)]
async fn the_total_timeout_on_a_hanging_dependency_is_a_fault() {
    for kind in ["optimistic", "pessimistic"] {
        let policy =
            policy(&format!("{BREAKER}timeout = {{ timeout = '1s', timeout_type = '{kind}' }}"));
        let codes = Dependency::new().codes(&policy, [Hang; 3]).await;
        assert_eq!(codes, ["TIMEOUT", "TIMEOUT", "CIRCUIT_BROKEN"]);
    }
}

#[tokio::test(start_paused = true)]
async fn used_up_retries_are_one_fault_and_the_predicate_sees_the_error_itself() {
    let registry = registry(&format!("{BREAKER}{}", retries(2, "1s")));
    registry
        .define("p", |policy| policy.break_if(|error: &Trouble| *error == Trouble::Down))
        .unwrap();
    let dependency = Dependency::new();
    let codes = dependency.codes(&registry.policy("p"), [FAIL; 3]).await;
    assert_eq!(codes, ["RETRY_EXHAUSTED", "RETRY_EXHAUSTED", "CIRCUIT_BROKEN"]);
    assert_eq!(dependency.calls().len(), 6);
}

#[tokio::test(start_paused = true)]
async fn counting_attempts_ends_the_retries_at_once() {
    let breaker = "circuit_breaker = { failure_threshold = 2, counts = 'attempts' }\n";
    let (policy, dependency) =
        (policy(&format!("{breaker}{}", retries(5, "1s"))), Dependency::new());
    assert_eq!(dependency.codes(&policy, [FAIL]).await, ["CIRCUIT_BROKEN"]);
    assert_eq!((dependency.calls(), dependency.clock.now()), (vec![0.0, 1.0], 1.0));
}

#[tokio::test(start_paused = true)]
async fn our_own_rejections_leave_it_closed() {
    let policy = policy(&format!("{BREAKER}bulkhead = {{ max_concurrency = 1 }}"));
    let dependency = Dependency::new();
    let holder = begin(dependency.call(&policy, &[Refuse(1.0)])).await;
    assert_eq!(dependency.codes(&policy, [OK; 10]).await, ["BULKHEAD_REJECTED"; 10]);
    holder.await.unwrap().unwrap_err();
    assert_eq!(dependency.codes(&policy, [OK]).await, ["OK"]);
}

#[tokio::test(start_paused = true)]
async fn a_budget_spent_in_our_queue_leaves_it_closed() {
    let tables = "timeout = '1s'\nbulkhead = { max_concurrency = 1, max_queued_actions = 9 }";
    let (policy, dependency) = (policy(&format!("{BREAKER}{tables}")), Dependency::new());
    let mut calls = Vec::new();
    for arrival in 0..7 {
        dependency.clock.at(f64::from(arrival) / 100.0).await;
        calls.push(begin(dependency.call(&policy, &[Succeed(0.6)])).await);
    }
    let codes: Vec<_> =
        futures_util::future::try_join_all(calls).await.unwrap().into_iter().map(code).collect();
    assert_eq!(codes[1..], ["TIMEOUT"; 6]);
    assert_eq!(dependency.calls().len(), 7, "each was running when its time was up");
    assert_eq!(dependency.codes(&policy, [OK]).await, ["OK"]);
}

#[tokio::test(start_paused = true)]
async fn an_enclosing_timeout_counts_as_our_own() {
    let (outer, inner, dependency) = (policy("timeout = '1s'"), policy(BREAKER), Dependency::new());
    let mut codes = Vec::new();
    for _ in 0..3 {
        let nested = outer.execute(|_| dependency.call(&inner, &[Hang])).await;
        codes.push(code(nested.map_err(PolicyError::flatten)));
    }
    assert_eq!(codes, ["TIMEOUT", "TIMEOUT", "CIRCUIT_BROKEN"]);
}

#[tokio::test(start_paused = true)]
async fn each_operation_has_its_own_circuit_unless_the_policy_shares_one() {
    for (per, other) in [("operation", "OK"), ("policy", "CIRCUIT_BROKEN")] {
        let policy =
            policy(&format!("circuit_breaker = {{ failure_threshold = 1, per = '{per}' }}"));
        let dependency = Dependency::new();
        dependency.codes(&policy.operation("a"), [FAIL]).await;
        assert_eq!(dependency.codes(&policy.operation("a"), [OK]).await, ["CIRCUIT_BROKEN"]);
        assert_eq!(dependency.codes(&policy.operation("b"), [OK]).await, [other]);
    }
}

#[tokio::test(start_paused = true)]
async fn operations_beyond_the_bound_go_without_and_free_no_open_circuit() {
    let policy = policy("circuit_breaker = { failure_threshold = 1, max_keys = 2 }");
    let dependency = Dependency::new();
    for (operation, second) in [("a", "CIRCUIT_BROKEN"), ("b", "CIRCUIT_BROKEN"), ("c", "INNER")] {
        assert_eq!(
            dependency.codes(&policy.operation(operation), [FAIL; 2]).await,
            ["INNER", second]
        );
    }
    assert_eq!(dependency.codes(&policy.operation("b"), [OK]).await, ["CIRCUIT_BROKEN"]);
}

#[tokio::test(start_paused = true)]
async fn hooks_may_use_the_breaker_or_panic() {
    use futures_util::FutureExt;

    let (registry, log, dependency) = (registry(BREAKER), Log::default(), Dependency::new());
    let (policy, inside) =
        (registry.policy("p"), (registry.policy("p"), dependency.clone(), log.clone()));
    let (half_open, reset) = (log.hook("half-open"), log.hook("reset"));
    registry
        .define("p", move |policy| {
            let (policy_inside, dependency, log) = inside;
            policy
                .on_break(|_| panic!("a hook panics, as the test asked"))
                .on_break(move |event| {
                    let state =
                        code(dependency.call(&policy_inside, &[OK]).now_or_never().unwrap());
                    let cause = event.fault().unwrap().error::<Trouble>();
                    log.push(format!("{state} {cause:?} {:?}", event.duration()));
                })
                .on_half_open(half_open)
                .on_reset(reset)
        })
        .unwrap();

    assert_eq!(dependency.codes(&policy, [FAIL, FAIL]).await, ["INNER", "INNER"]);
    dependency.clock.at(10.0).await;
    assert_eq!(dependency.codes(&policy, [OK]).await, ["OK"]);
    assert_eq!(log.lines(), ["CIRCUIT_BROKEN Some(Down) Some(10s)", "half-open", "reset"]);
}

#[tokio::test(start_paused = true)]
async fn under_an_adaptive_limit_calls_follow_a_probe_that_outlasts_the_last_failed_one() {
    for (bulkhead, follower) in [("", "CIRCUIT_BROKEN"), ("bulkhead.adaptive = true", "OK")] {
        let (policy, dependency) = (policy(&format!("{BREAKER}{bulkhead}")), Dependency::new());
        dependency.codes(&policy, [FAIL, FAIL]).await;
        tokio::time::sleep(secs(10.0)).await;
        dependency.codes(&policy, [FAIL]).await;
        tokio::time::sleep(secs(10.0)).await;
        let _probe = begin(dependency.call(&policy, &[Hang])).await;
        assert_eq!(dependency.codes(&policy, [OK]).await, ["CIRCUIT_BROKEN"]);
        tokio::time::sleep(secs(0.3)).await;
        assert_eq!(dependency.codes(&policy, [OK, OK]).await, [follower; 2]);
    }
}
