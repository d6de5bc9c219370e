//! The budget, the ratio, probes, quantiles and chaos.

use futures_util::future::join_all;
use tower_policy::Policy;

use crate::prelude::*;

const BUDGET: &str = "retry = { max_retries = 3, budget = { ratio = 0.1, minimum = 10 } }\n";
const RATIO: &str =
    "circuit_breaker = { failure_ratio = 0.5, minimum_throughput = 4, sampling_duration = '10s' }";

#[tokio::test(start_paused = true)]
async fn retries_and_hedges_stay_within_the_budget_however_the_calls_are_spread() {
    for (more, gap) in [("", 0.0), ("", 0.01), ("", 5.0), ("hedging.delay = 0", 0.01)] {
        let (registry, dependency) = (registry(&format!("{BUDGET}{more}")), Dependency::new());
        join_all((0..1_000).map(async |call| {
            dependency.clock.at(f64::from(call) * gap).await;
            dependency.call(&registry.policy("p"), &[Fail(0.001)]).await
        }))
        .await;
        let calls = dependency.calls().len();
        assert!((1_090..=1_110).contains(&calls), "{calls} with {more:?} and a gap of {gap}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_spent_budget_ends_in_retry_exhausted_and_comes_back_after_a_pause() {
    let (dependency, metrics) = (Dependency::new(), Metrics::record());
    let policy = policy("retry = { max_retries = 3, budget = { ratio = 0, minimum = 4 } }");
    assert_eq!(dependency.codes(&policy, [FAIL; 3]).await, ["RETRY_EXHAUSTED"; 3]);
    assert_eq!(
        (dependency.calls().len(), metrics.sum("retry_budget_rejections_total", "")),
        (7, 2.0)
    );
    dependency.clock.at(60.0).await;
    assert_eq!(dependency.codes(&policy, [FAIL]).await, ["RETRY_EXHAUSTED"]);
}

#[tokio::test(start_paused = true)]
async fn old_successes_buy_no_retries() {
    let (dependency, policy) = (
        Dependency::new(),
        policy("retry = { base_delay = 0, budget = { ratio = 0.5, minimum = 0 } }"),
    );
    dependency.codes(&policy, [OK; 100]).await;
    dependency.clock.at(10.0).await;
    dependency.codes(&policy, [FAIL; 10]).await;
    assert_eq!(dependency.calls().len(), 115);
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_is_never_made_costs_nothing() {
    let (dependency, policy) =
        (Dependency::new(), policy("retry.budget = { ratio = 0, minimum = 1 }"));
    abandon(begin(dependency.call(&policy, &[FAIL])).await).await;
    assert_eq!(code(dependency.call(&policy, &[FAIL, OK]).await), "OK");
}

#[tokio::test(start_paused = true)]
async fn faults_leave_the_window() {
    for (last, expected) in [(9.0, "CIRCUIT_BROKEN"), (10.0, "OK"), (60.0, "OK")] {
        let (dependency, policy) = (Dependency::new(), policy(RATIO));
        dependency.codes(&policy, [FAIL; 3]).await;
        dependency.clock.at(last).await;
        assert_eq!(dependency.codes(&policy, [FAIL, OK]).await, ["INNER", expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_ratio_opens_at_its_value_and_not_below() {
    let codes = Dependency::new().codes(&policy(RATIO), [OK, OK, OK, FAIL, FAIL, FAIL, OK]).await;
    assert_eq!(codes[5..], ["INNER", "CIRCUIT_BROKEN"]);
}

#[tokio::test(start_paused = true)]
async fn a_long_good_record_does_not_outlast_the_window() {
    let (dependency, policy) = (Dependency::new(), policy(RATIO));
    for _ in 0..5_000 {
        dependency.codes(&policy, [OK; 10]).await;
        tokio::time::sleep(secs(0.01)).await;
    }
    while dependency.codes(&policy, [FAIL; 10]).await[9] == "INNER" {
        tokio::time::sleep(secs(0.01)).await;
    }
    assert!((54.5..=55.0).contains(&dependency.clock.now()), "{}", dependency.clock.now());
}

#[tokio::test(start_paused = true)]
async fn slow_attempts_succeed_and_open_the_circuit_but_backoff_is_not_slowness() {
    let tables = format!(
        "circuit_breaker = {{ failure_threshold = 2, slow_call_duration = '1s' }}\n{}",
        retries(1, "5s")
    );
    let (dependency, policy) = (Dependency::new(), policy(&tables));
    for _ in 0..2 {
        dependency.call(&policy, &[FAIL, Succeed(0.999)]).await.unwrap();
    }
    assert_eq!(dependency.codes(&policy, [Succeed(1.0); 3]).await, ["OK", "OK", "CIRCUIT_BROKEN"]);
}

#[tokio::test(start_paused = true)]
async fn all_of_several_probes_must_succeed() {
    let dependency = Dependency::new();
    let policy =
        policy("circuit_breaker = { failure_threshold = 1, break_duration = '10s', probes = 3 }");
    let together = async |acts: [_; 4]| {
        let results = join_all(acts.map(|act| dependency.call(&policy, &[act]))).await;
        results.into_iter().map(code).collect::<Vec<_>>()
    };
    dependency.codes(&policy, [FAIL]).await;
    dependency.clock.at(10.0).await;
    assert_eq!(
        together([Succeed(1.0), Fail(2.0), Succeed(3.0), OK]).await,
        ["OK", "INNER", "OK", "CIRCUIT_BROKEN"]
    );
    dependency.clock.at(22.0).await;
    dependency.codes(&policy, [OK; 2]).await;
    assert_eq!(
        together([Succeed(1.0); 4]).await,
        ["OK", "CIRCUIT_BROKEN", "CIRCUIT_BROKEN", "CIRCUIT_BROKEN"]
    );
    assert_eq!(together([Succeed(1.0); 4]).await, ["OK"; 4]);
}

#[tokio::test(start_paused = true)]
async fn the_break_doubles_to_its_cap_and_starts_over_once_closed() {
    let dependency = Dependency::new();
    let policy = policy(
        "circuit_breaker = { failure_threshold = 1, break_duration = '10s', max_break_duration = '35s' }",
    );
    for (acts, expected) in
        [([FAIL, OK], 10), ([FAIL, OK], 20), ([FAIL, OK], 35), ([FAIL, OK], 35), ([OK, FAIL], 10)]
    {
        dependency.codes(&policy, acts).await;
        let wait = dependency.call(&policy, &[OK]).await.unwrap_err().retry_after().unwrap();
        assert_eq!(wait, Duration::from_secs(expected));
        tokio::time::sleep(wait).await;
    }
}

#[tokio::test(start_paused = true)]
async fn hedges_go_by_the_delay_and_then_by_each_operations_quantile() {
    let policy = policy("hedging = { delay = '2s', quantile = 0.9 }");
    let hedged_after = async |policy: &Policy| {
        let dependency = Dependency::new();
        dependency.call(policy, &[Hang, OK]).await.unwrap();
        dependency.calls()[1]
    };
    assert_eq!(hedged_after(&policy).await, 2.0);
    Dependency::new().codes(&policy, [Succeed(0.1); 19]).await;
    assert!((0.1..=0.11).contains(&hedged_after(&policy).await));
    assert_eq!(hedged_after(&policy.operation("other")).await, 2.0);

    // It forgets, and losers count: the quantile rises with the latency.
    for _ in 0..20 {
        Dependency::new().codes(&policy, [Succeed(0.5); 50]).await;
    }
    assert!((0.5..=0.55).contains(&hedged_after(&policy).await));
}

#[tokio::test(start_paused = true)]
async fn chaos_is_seeded_warns_once_and_keeps_its_faults_from_the_dependency() {
    let (log, mut runs) = (Log::of_tracing(), Vec::new());
    for seed in [1, 1, 2] {
        let (registry, dependency) = (
            registry(&format!("chaos = {{ fault_rate = 0.3, seed = {seed} }}")),
            Dependency::new(),
        );
        let codes = dependency.codes(&registry.policy("p"), [OK; 500]).await;
        let faults = codes.iter().filter(|code| **code == "FAULT").count();
        assert!((120..180).contains(&faults) && dependency.calls().len() == 500 - faults);
        registry.define("other", |policy| policy).unwrap();
        runs.push(codes);
    }
    assert!(runs[0] == runs[1] && runs[0] != runs[2]);
    assert_eq!(log.with("chaos is on").len(), 3);
}

#[tokio::test(start_paused = true)]
async fn every_strategy_takes_chaos_for_real() {
    let (fails, lags) =
        ("chaos.fault_rate = 1\n", "chaos = { latency_rate = 1, latency = '5s' }\n");
    let cases = [
        (format!("{fails}{}", retries(2, "1s")), "RETRY_EXHAUSTED"),
        (format!("{fails}hedging = {{}}"), "HEDGING_EXHAUSTED"),
        (format!("{fails}{BREAKER}"), "CIRCUIT_BROKEN"),
        (format!("{lags}timeout = '1s'"), "TIMEOUT"),
        (format!("{lags}timeout = '1s'\n{BREAKER}"), "CIRCUIT_BROKEN"),
        (format!("{lags}attempt_timeout = '1s'\nhedging = {{}}"), "HEDGING_EXHAUSTED"),
    ];
    let dependency = Dependency::new();
    for (tables, expected) in cases {
        assert_eq!(dependency.codes(&policy(&tables), [OK; 3]).await[2], expected, "{tables}");
    }
    assert_eq!(dependency.calls(), [0.0; 0]);

    let slow = policy(&format!(
        "{lags}circuit_breaker = {{ failure_threshold = 1, slow_call_duration = '5s' }}"
    ));
    assert_eq!(dependency.codes(&slow, [OK; 2]).await, ["OK", "CIRCUIT_BROKEN"]);
}

#[test]
fn values_out_of_range_and_contradictions_are_refused_with_their_key() {
    let cases = [
        ("retry.budget.ratio = 10", "budget.ratio"),
        ("retry.budget.ratio = nan", "budget.ratio"),
        ("hedging.quantile = 95", "quantile"),
        ("hedging.quantile = 1", "quantile"),
        ("chaos.fault_rate = -0.1", "fault_rate"),
        ("chaos = { latency_rate = 0.1, latency = 0 }", "latency"),
        ("circuit_breaker.failure_ratio = 0", "failure_ratio"),
        ("circuit_breaker.probes = 0", "probes"),
        ("circuit_breaker = { failure_ratio = 0.5, by_cause = true }", "by_cause"),
        ("circuit_breaker.max_break_duration = '29s'", "max_break_duration"),
        ("bulkhead.min_concurrency = 2", "min_concurrency"),
        ("bulkhead = { adaptive = true, min_concurrency = 11 }", "min_concurrency"),
    ];
    for (tables, key) in cases {
        let error = Registry::from_toml(&format!("[resilience.policies.p]\n{tables}")).unwrap_err();
        assert!(error.key().unwrap().ends_with(key), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_threshold_replaces_an_inherited_ratio() {
    let policy = policy("extends = 'standard'\ncircuit_breaker.failure_threshold = 2");
    assert_eq!(Dependency::new().codes(&policy, [FAIL]).await, ["CIRCUIT_BROKEN"]);
}

#[tokio::test(start_paused = true)]
async fn a_hedge_that_is_still_queued_when_the_call_ends_costs_nothing() {
    let policy = policy(
        "hedging.delay = '10ms'\nbulkhead = { max_concurrency = 1, max_queued_actions = 1 }\n\
         retry.budget = { ratio = 0, minimum = 1 }",
    );
    let dependency = Dependency::new();
    dependency.call(&policy, &[Succeed(0.05)]).await.unwrap();
    assert_eq!(code(dependency.call(&policy, &[FAIL, OK]).await), "OK");
}

#[tokio::test(start_paused = true)]
async fn standard_opens_for_a_lone_caller_of_a_dependency_that_hangs() {
    let (dependency, policy) = (Dependency::new(), policy("extends = 'standard'"));
    assert!(dependency.codes(&policy, [Hang; 3]).await.contains(&"CIRCUIT_BROKEN"));
}
