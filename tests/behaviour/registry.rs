use crate::prelude::*;

const ONE_CALL: &str = "[resilience.default]\nrate_limiter.max_requests = 1";
const SECOND_REJECTED: [&str; 2] = ["OK", "RATE_LIMIT_REJECTED"];

#[tokio::test(start_paused = true)]
async fn an_undefined_name_gets_the_default_with_state_of_its_own_and_warns_once() {
    let (log, registry, dependency) =
        (Log::of_tracing(), Registry::from_toml(ONE_CALL).unwrap(), Dependency::new());
    for name in ["a", "b"] {
        assert_eq!(
            dependency.codes(&registry.policy(name).operation("fetch"), [OK; 2]).await,
            SECOND_REJECTED
        );
    }
    let warnings = log.with("is not defined");
    assert_eq!(warnings.len(), 2);
    assert!(
        warnings[0].contains("WARN") && warnings[0].contains(r#"policy="a" operations=["fetch"]"#),
        "{warnings:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn without_a_default_it_passes_through() {
    let dependency = Dependency::new();
    assert_eq!(
        dependency.codes(&Registry::new().policy("a"), [FAIL, Succeed(1e6)]).await,
        ["INNER", "OK"]
    );
    assert_eq!(dependency.calls().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_defined_policy_takes_nothing_from_the_default() {
    let registry = Registry::from_toml(&format!("{ONE_CALL}\n[resilience.policies.free]")).unwrap();
    assert_eq!(Dependency::new().codes(&registry.policy("free"), [OK; 2]).await, ["OK"; 2]);
}

#[tokio::test(start_paused = true)]
async fn every_spelling_handle_and_layer_of_a_name_shares_its_state() {
    let registry =
        Registry::from_toml("[resilience.policies.PaymentGateway]\nrate_limiter.max_requests = 1")
            .unwrap();
    let dependency = Dependency::new();
    let first = code(dependency.call(&registry.policy("payment-gateway"), &[OK]).await);
    let second = code(
        registry.clone().layer("PAYMENT_GATEWAY").cloned().layer(dependency).oneshot(OK).await,
    );
    assert_eq!([first, second], SECOND_REJECTED);
    assert_eq!(registry.verify(), Ok(()));
}

#[test]
fn verify_lists_every_undefined_name_even_with_a_default() {
    let registry = Registry::from_toml(ONE_CALL).unwrap();
    let _used =
        (registry.layer("b"), registry.policy("a").operation("fetch"), registry.policy("late"));
    registry.define("late", |policy| policy).unwrap();
    let undefined = registry.verify().unwrap_err();
    assert_eq!(undefined.names().collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!(undefined.operations("a").collect::<Vec<_>>(), ["fetch"]);
    assert_eq!(
        undefined.to_string(),
        r#"these policies are used but not defined: "a" (by fetch), "b""#
    );
}

#[test]
fn verify_names_the_policy_that_was_probably_meant() {
    let registry = Registry::from_toml("[resilience.policies.quota]").unwrap();
    let _used = registry.layer("qouta");
    let printed_by_main = format!("{:?}", registry.verify().unwrap_err());
    assert!(printed_by_main.contains(r#""qouta" (did you mean "quota"?)"#), "{printed_by_main}");
}

#[tokio::test(start_paused = true)]
async fn code_runs_over_the_configuration_and_reaches_existing_handles() {
    let (registry, dependency) = (registry(&retries(5, "2s")), Dependency::new());
    let policy = registry.policy("p");
    registry.define("p", |policy| policy.retry(|retry| retry.max_retries(1))).unwrap();
    dependency.codes(&policy, [FAIL]).await;
    assert_eq!(dependency.calls(), [0.0, 2.0]);
}

#[tokio::test(start_paused = true)]
async fn a_definition_may_ask_the_registry_and_starts_from_the_default() {
    let registry = Registry::from_toml(ONE_CALL).unwrap();
    let inside = registry.clone();
    registry
        .define("new", move |policy| policy.fallback_value(inside.policy("other").name().len()))
        .unwrap();
    let (policy, dependency) = (registry.policy("new"), Dependency::new());
    assert_eq!(
        [
            dependency.call(&policy, &[OK]).await.unwrap(),
            dependency.call(&policy, &[OK]).await.unwrap()
        ],
        [0, 5]
    );
}

#[tokio::test(start_paused = true)]
async fn a_bad_definition_is_refused_and_changes_nothing() {
    let registry = registry("timeout = '1s'");
    let error = registry.define("p", |policy| policy.timeout(Duration::ZERO)).unwrap_err();
    assert_eq!(
        error.to_string(),
        r#"the definition of "p": timeout.timeout = 0ns: must be more than zero"#
    );
    assert!(
        registry
            .define(" ", |policy| policy)
            .unwrap_err()
            .to_string()
            .contains("must not be empty")
    );
    registry.define("other", |policy| policy).unwrap();
    assert_eq!(
        Dependency::new().codes(&registry.policy("p"), [Succeed(0.5), Hang]).await,
        ["OK", "TIMEOUT"]
    );
}

#[tokio::test(start_paused = true)]
async fn undefined_names_past_1024_share_the_default_until_they_are_defined() {
    let (log, registry, dependency) =
        (Log::of_tracing(), Registry::from_toml(ONE_CALL).unwrap(), Dependency::new());
    let policies: Vec<_> = (0..1_100).map(|n| registry.policy(&format!("user-{n}"))).collect();
    let mut admitted = 0;
    for policy in &policies {
        admitted += usize::from(dependency.codes(policy, [OK]).await == ["OK"]);
    }
    assert_eq!((admitted, registry.snapshot().policies.len()), (1_025, 1_025));
    assert_eq!(log.with("share the state of `default`").len(), 1);

    registry.define("user-1099", |policy| policy).unwrap();
    assert_eq!(dependency.codes(&policies[1_099], [OK; 2]).await, SECOND_REJECTED);
    // A name that becomes defined makes room for one other.
    registry.define("user-0", |policy| policy).unwrap();
    assert_eq!(dependency.codes(&policies[1_098], [OK; 2]).await, SECOND_REJECTED);
    assert_eq!(dependency.codes(&policies[1_097], [OK]).await, ["RATE_LIMIT_REJECTED"]);
}
