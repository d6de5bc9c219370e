use tower::{Layer, ServiceExt};

use crate::prelude::*;
use crate::support::observe::Log;

#[tokio::test(start_paused = true)]
async fn state_survives_every_reload_and_a_broken_file_changes_nothing() {
    let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
    let write = |count| {
        let text = format!(
            "[resilience.policies]\ncircuit.{BREAKER}quota.rate_limiter.max_requests = 1
             slots.bulkhead.max_concurrency = 1\np.retry = {{ max_retries = {count}, base_delay = 0 }}"
        );
        std::fs::write(&file, text).unwrap();
    };
    write("0");
    let (registry, dependency) = (Registry::from_file(&file).unwrap(), Dependency::new());
    let layer = registry.layer("p").cloned();
    dependency.codes(&registry.policy("circuit"), [FAIL, FAIL]).await;
    dependency.codes(&registry.policy("quota"), [OK]).await;
    let _holder = begin(dependency.call(&registry.policy("slots"), &[Hang])).await;

    for (count, is_good, calls) in
        [("0", true, 1), ("2", true, 3), ("many", false, 3), ("4", true, 5)]
    {
        write(count);
        assert_eq!(registry.reload().is_ok(), is_good);
        assert_eq!(registry.snapshot().reload_error.is_none(), is_good);
        for (name, refusal) in
            [("circuit", BROKEN), ("quota", "RATE_LIMIT_REJECTED"), ("slots", "BULKHEAD_REJECTED")]
        {
            assert_eq!(dependency.codes(&registry.policy(name), [OK]).await, [refusal]);
        }
        let failing = Dependency::new();
        layer.layer(failing.clone()).oneshot(FAIL).await.unwrap_err();
        assert_eq!(failing.calls().len(), calls);
    }
    assert_eq!(registry.snapshot().reloads, 3);
}

#[tokio::test(start_paused = true)]
async fn a_lowered_bulkhead_starts_nothing_until_fewer_run_and_a_raised_one_serves_its_queue() {
    let tables =
        |limit| format!("bulkhead = {{ max_concurrency = {limit}, max_queued_actions = 2 }}");
    let (registry, dependency) = (registry(&tables(4)), Dependency::new());
    for act in [Succeed(1.0), Succeed(2.0), Succeed(3.0), Hang, Hang, Hang] {
        begin(dependency.call(&registry.policy("p"), &[act])).await;
    }
    registry.apply(config(&tables(2))).unwrap();
    dependency.clock.at(5.0).await;
    registry.apply(config(&tables(3))).unwrap();
    dependency.clock.at(6.0).await;
    assert_eq!(dependency.calls()[4..], [3.0, 5.0]);
}

#[tokio::test(start_paused = true)]
async fn a_running_call_keeps_its_settings_and_what_code_defined_stays() {
    let (registry, dependency) = (registry("timeout = '10s'"), Dependency::new());
    registry.define("p", |policy| policy.fallback_value(77usize)).unwrap();
    let running = begin(dependency.call(&registry.policy("p"), &[Succeed(5.0)])).await;
    registry.apply(config("timeout = '1s'")).unwrap();
    assert_eq!(dependency.call(&registry.policy("p"), &[Succeed(5.0)]).await.unwrap(), 77);
    assert_eq!(running.await.unwrap().unwrap(), 0);
}

#[test]
fn a_file_that_contradicts_the_code_is_refused_whole() {
    let registry = registry("circuit_breaker = {}");
    registry
        .define("p", |policy| policy.circuit_breaker(|breaker| breaker.by_cause(true)))
        .unwrap();
    let error =
        registry.apply(config("timeout = '1s'\ncircuit_breaker.failure_ratio = 0.5")).unwrap_err();
    assert!(error.to_string().contains("by_cause"), "{error}");
    assert_eq!(registry.snapshot().policies[0].strategies, ["circuit_breaker"]);
}

#[test]
fn a_registry_without_a_file_names_the_cure() {
    for error in [Registry::new().reload(), Registry::new().watch()] {
        assert!(error.unwrap_err().to_string().contains("`from_file`"));
    }
}

#[test]
fn a_reload_is_counted_by_the_time_that_it_is_in_force() {
    /// A reload drops the old definition's closures right after its swap.
    struct OnDrop(Registry, Log);

    impl Drop for OnDrop {
        fn drop(&mut self) {
            self.1.push(self.0.snapshot().reloads);
        }
    }

    let (registry, counts) = (registry("retry = {}"), Log::default());
    let (watched, seen) = (registry.clone(), counts.clone());
    let define = move |policy: tower_policy::PolicyBuilder| {
        let on_drop = OnDrop(watched, seen);
        policy.on_retry(move |_| _ = &on_drop)
    };
    registry.define("p", define).unwrap();
    registry.apply(config("retry.max_retries = 1")).unwrap();
    assert_eq!(counts.lines(), ["1"]);
}
