use crate::prelude::*;
use crate::support::observe::{Log, Metrics};

fn circuits(registry: &Registry) -> Vec<(String, CircuitState, Option<u64>)> {
    let circuits = registry.snapshot().policies.remove(0).circuits.into_iter();
    circuits
        .map(|circuit| (circuit.name.unwrap_or_default(), circuit.state, circuit.retry_after_ms))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn an_isolated_circuit_refuses_until_it_is_closed_whatever_the_time_or_a_reload() {
    let (registry, dependency, log, metrics) =
        (registry(BREAKER), Dependency::new(), Log::default(), Metrics::record());
    let (on_break, on_reset) = (log.hook("break"), log.hook("reset"));
    registry.define("p", |policy| policy.on_break(on_break).on_reset(on_reset)).unwrap();
    let [a, b] = ["a", "b"].map(|name| registry.policy("p").operation(name));
    let running = begin(dependency.call(&a, &[Succeed(1.0)])).await;
    registry.isolate_circuit("P", Some("a")).unwrap();
    running.await.unwrap().unwrap();
    dependency.clock.at(86_400.0).await;
    registry.apply(config(BREAKER)).unwrap();

    let error = dependency.call(&a, &[OK]).await.unwrap_err();
    assert_eq!((error.code(), error.retry_after()), (BROKEN, None));
    assert_eq!(
        (dependency.codes(&b, [OK]).await, metrics.sum("circuit_state", r#""a""#)),
        (["OK"], 3.0)
    );
    registry.close_circuit("p", Some("a")).unwrap();
    assert_eq!(dependency.codes(&a, [OK]).await, ["OK"]);
    assert_eq!(log.lines(), ["break", "reset"]);
}

#[tokio::test(start_paused = true)]
async fn a_whole_policy_is_isolated_with_its_future_operations_and_closed_with_all_its_circuits() {
    let (registry, dependency) = (registry(BREAKER), Dependency::new());
    let call =
        async |name| code(dependency.call(&registry.policy("p").operation(name), &[OK]).await);
    dependency.codes(&registry.policy("p").operation("open"), [FAIL, FAIL]).await;
    call("used").await;
    registry.isolate_circuit("p", None).unwrap();
    assert_eq!([call("used").await, call("new").await, call("").await], [BROKEN; 3]);
    assert_eq!(registry.close_circuit("p", Some("used")), Err(ControlError::PolicyIsolated));
    registry.close_circuit("p", None).unwrap();
    assert_eq!([call("used").await, call("new").await, call("open").await], ["OK"; 3]);
}

#[tokio::test(start_paused = true)]
async fn close_keeps_the_tally_and_the_grown_break_and_reset_forgets_them() {
    let registry = registry(
        "circuit_breaker = { failure_threshold = 2, break_duration = '1s', max_break_duration = '1m' }",
    );
    let (policy, dependency) = (registry.policy("p"), Dependency::new());
    for (order, second_fault_opens, pause) in [
        (Registry::close_circuit as fn(_, _, _) -> _, true, 2_000),
        (Registry::reset_circuit, false, 1_000),
    ] {
        registry.reset_circuit("p", None).unwrap();
        dependency.codes(&policy, [FAIL]).await;
        order(&registry, "p", None).unwrap();
        assert_eq!(dependency.codes(&policy, [FAIL, FAIL]).await[1] == BROKEN, second_fault_opens);
        order(&registry, "p", None).unwrap();
        dependency.codes(&policy, [FAIL, FAIL]).await;
        assert_eq!(circuits(&registry), [(String::new(), CircuitState::Open, Some(pause))]);
    }
}

#[test]
fn an_order_that_fits_nothing_is_refused_and_leaves_nothing_behind() {
    let registry = registry(&format!("{BREAKER}[resilience.policies.q]"));
    assert_eq!(registry.isolate_circuit("typo", None), Err(ControlError::UnknownPolicy));
    assert_eq!(registry.isolate_circuit("q", Some("typo")), Err(ControlError::UnknownCircuit));
    assert_eq!(registry.isolate_circuit("p", Some("typo")), Err(ControlError::UnknownCircuit));
    assert_eq!((registry.snapshot().policies.len(), circuits(&registry)), (2, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_lists_the_circuits_that_matter_first_and_any_can_be_closed_by_its_name() {
    let (registry, dependency) = (registry(BREAKER), Dependency::new());
    for number in 0..300 {
        let act = if number == 299 { FAIL } else { OK };
        dependency.codes(&registry.policy("p").operation(&format!("op{number}")), [act, act]).await;
    }
    dependency.clock.at(4.0).await;
    assert_eq!(circuits(&registry)[0], ("op299".into(), CircuitState::Open, Some(6_000)));
    assert_eq!(
        (circuits(&registry).len(), registry.snapshot().policies[0].circuits_not_listed),
        (256, 44)
    );
    registry.close_circuit("p", Some("op299")).unwrap();
    assert_eq!(circuits(&registry)[0].1, CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_has_the_order_the_load_and_the_last_minute() {
    let tables = "retry.max_retries = 0\ncircuit_breaker.counts = 'attempts'\nbulkhead = { max_concurrency = 1, max_queued_actions = 1 }";
    let (registry, dependency) = (registry(tables), Dependency::new());
    registry.snapshot();
    let (policy, _undefined) = (registry.policy("p"), registry.policy("typo"));
    dependency.codes(&policy, [Succeed(0.1), Succeed(0.1), Fail(0.4)]).await;
    let (holder, _waiter) = (
        begin(dependency.call(&policy, &[Hang])).await,
        begin(dependency.call(&policy, &[Hang])).await,
    );
    dependency.codes(&policy, [OK]).await;
    dependency.clock.at(3.0).await;

    let [status, undefined] = &registry.snapshot().policies[..] else { panic!("not two policies") };
    assert_eq!(
        (&status.strategies[..], undefined.is_defined),
        (&["bulkhead", "retry", "circuit_breaker"][..], false)
    );
    assert_eq!(status.bulkhead.as_ref().map(|load| (load.running, load.queued)), Some((1, 1)));
    let counts: Vec<_> = status
        .traffic
        .iter()
        .map(|second| (second.calls, second.failures, second.give_ups))
        .collect();
    assert_eq!(counts, [(4, 1, 1), (0, 0, 0), (0, 0, 0)]);
    let [median, tail] = [status.traffic[0].p50_ms, status.traffic[0].p99_ms].map(Option::unwrap);
    assert!((100.0..110.0).contains(&median) && (400.0..440.0).contains(&tail), "{median} {tail}");

    abandon(holder).await;
    dependency.clock.at(1_000.0).await;
    assert_eq!(registry.snapshot().policies[0].traffic, vec![Default::default(); 60]);
}

#[tokio::test(start_paused = true)]
async fn an_isolated_host_stays_so_when_a_reload_changes_per() {
    for per in ["policy", "header:x-user"] {
        let (registry, dependency) = (registry(BREAKER), Dependency::new());
        let [a, b] = ["a", "b"].map(|name| registry.policy("p").operation(name));
        let both = async || [dependency.codes(&a, [OK]).await, dependency.codes(&b, [OK]).await];
        registry.isolate_circuit("p", Some("a")).unwrap();
        for _ in 0..2 {
            registry.apply(config(&format!("circuit_breaker.per = '{per}'"))).unwrap();
            assert_eq!(both().await, [[BROKEN], ["OK"]], "{per}");
        }
        assert!(circuits(&registry).contains(&("a".into(), CircuitState::Isolated, None)));
        registry.close_circuit("p", Some("a")).unwrap();
        registry.apply(config(&format!("circuit_breaker.per = '{per}'"))).unwrap();
        registry.isolate_circuit("p", Some("b")).unwrap();
        assert_eq!(both().await, [["OK"], [BROKEN]], "{per}");
        assert!(circuits(&registry).iter().all(|(name, ..)| name != "a"));
    }
}

#[tokio::test(start_paused = true)]
async fn an_isolated_caller_stays_so_when_a_reload_changes_per() {
    let registry = registry("circuit_breaker.per = 'header:x-user'");
    let answer = async |_| Ok::<_, tower::BoxError>(http::Response::new(String::new()));
    let client = tower::Layer::layer(&registry.layer("p"), tower::service_fn(answer));
    let get = async |user| {
        let request = http::Request::get("http://a/").header("x-user", user);
        code(client.send(request.body(String::new()).unwrap()).await)
    };
    get("ann").await;
    let (ann, ..) = circuits(&registry).remove(0);
    registry.isolate_circuit("p", Some(&ann)).unwrap();
    for per in ["operation", "header:x-tenant", "policy"] {
        registry.apply(config(&format!("circuit_breaker.per = '{per}'"))).unwrap();
        assert_eq!([get("ann").await, get("bob").await], [BROKEN, "OK"], "{per}");
    }
    registry.close_circuit("p", Some(&ann)).unwrap();
    assert_eq!(get("ann").await, "OK");
}

#[tokio::test(start_paused = true)]
async fn a_policy_without_a_breaker_can_be_isolated_and_does_not_get_one_by_that() {
    for circuit in [None, Some("a")] {
        let (registry, dependency) = (registry("timeout = '1s'"), Dependency::new());
        let a = registry.policy("p").operation("a");
        registry.isolate_circuit("p", circuit).unwrap();
        registry.apply(config("timeout = '2s'")).unwrap();
        assert_eq!(dependency.codes(&a, [OK]).await, [BROKEN]);
        let name = circuit.unwrap_or_default().to_owned();
        assert!(circuits(&registry).contains(&(name, CircuitState::Isolated, None)));
        registry.close_circuit("p", circuit).unwrap();
        assert_eq!(dependency.codes(&a, [FAIL; 9]).await, ["INNER"; 9]);
        assert_eq!(circuits(&registry), []);
    }
}

#[tokio::test(start_paused = true)]
async fn an_isolation_outlasts_a_reload_that_drops_its_breaker_or_its_policy() {
    let typo = "[resilience.policies.pp]";
    let with_default =
        format!("{typo}\n[resilience.policies.default]\ncircuit_breaker.per = 'policy'");
    for (file, is_dropped) in
        [("[resilience.policies.p]", false), (typo, true), (&with_default, true)]
    {
        let (registry, dependency, log) = (registry(BREAKER), Dependency::new(), Log::of_tracing());
        let [a, b] = ["a", "b"].map(|name| registry.policy("p").operation(name));
        let both = async || [dependency.codes(&a, [OK]).await, dependency.codes(&b, [OK]).await];
        let was_dropped = || registry.snapshot().policies.iter().any(|policy| policy.was_dropped);
        let warnings = || log.with("a reload has dropped").len();
        let earlier = warnings();
        registry.isolate_circuit("p", Some("a")).unwrap();
        for _ in 0..2 {
            registry.apply(Config::from_toml(file).unwrap()).unwrap();
            assert_eq!((both().await, was_dropped()), ([[BROKEN], ["OK"]], is_dropped), "{file}");
        }
        assert_eq!(warnings() - earlier, usize::from(is_dropped));
        registry.apply(config(BREAKER)).unwrap();
        assert_eq!((both().await, was_dropped()), ([[BROKEN], ["OK"]], false));
    }
}

#[tokio::test(start_paused = true)]
async fn a_host_that_has_not_been_called_can_be_isolated_however_it_is_written() {
    for (tables, host) in [(BREAKER, "https://pay.example:443"), ("", " HTTPS://Pay.example/")] {
        let registry = registry(tables);
        registry.isolate_circuit("p", Some(host)).unwrap();
        let answer = async |_| Ok::<_, tower::BoxError>(http::Response::new(String::new()));
        let client = tower::Layer::layer(&registry.layer("p"), tower::service_fn(answer));
        let get = async |url| {
            code(client.send(http::Request::get(url).body(String::new()).unwrap()).await)
        };
        assert_eq!(
            [get("https://pay.example/a").await, get("http://pay.example/a").await],
            [BROKEN, "OK"]
        );
        registry.close_circuit("p", Some(host)).unwrap();
        assert_eq!(get("https://pay.example/a").await, "OK");
    }
}

#[tokio::test(start_paused = true)]
async fn the_gauge_shows_the_worst_of_the_circuits_that_share_its_label() {
    let registry = registry(
        "circuit_breaker = { failure_threshold = 1, break_duration = '9s', per = 'header:x-user' }",
    );
    let metrics = Metrics::record();
    let answer = async |request: http::Request<String>| {
        http::Response::builder()
            .status(request.body().as_str())
            .body(String::new())
            .map_err(tower::BoxError::from)
    };
    let client = tower::Layer::layer(&registry.layer("p"), tower::service_fn(answer));
    let state_after = async |user: u8, status: &str| {
        let request = http::Request::get("http://a/").header("x-user", u16::from(user));
        drop(client.send(request.body(status.to_owned()).unwrap()).await);
        metrics.sum("circuit_state", "")
    };
    assert_eq!(
        [state_after(1, "500").await, state_after(2, "500").await, state_after(3, "200").await],
        [1.0; 3]
    );
    tokio::time::sleep(secs(9.0)).await;
    assert_eq!([state_after(1, "200").await, state_after(2, "200").await], [1.0, 0.0]);
}
