//! What a snapshot says of a policy's health: what is wrong, since when and why.

use std::io;

use tokio::time::sleep;
use tower_policy::status::{FaultKind, Health, PolicyStatus};

use crate::prelude::*;

/// A registry whose record has begun.
fn observed(tables: &str) -> Registry {
    let registry = registry(tables);
    registry.snapshot();
    registry
}

fn status(registry: &Registry) -> PolicyStatus {
    registry.snapshot().policies.remove(0)
}

/// How many seconds before one snapshot a point of time in it lies.
fn age(registry: &Registry, pick: impl FnOnce(&PolicyStatus) -> Option<u64>) -> Option<u64> {
    let snapshot = registry.snapshot();
    Some((snapshot.taken_at_ms - pick(&snapshot.policies[0])? + 500) / 1000)
}

#[tokio::test(start_paused = true)]
async fn nothing_is_kept_before_the_first_snapshot() {
    let registry = registry(&retries(1, "1s"));
    Dependency::new().codes(&registry.policy("p"), [FAIL]).await;
    let status = status(&registry);
    assert_eq!((status.health, status.last_minute.tally), (Health::Healthy, Default::default()));
    assert!(status.last_faults.is_empty() && status.history.is_empty());
}

#[tokio::test(start_paused = true)]
async fn trouble_dates_from_the_first_fault_for_as_long_as_its_circuit_is_open() {
    let (registry, dependency) = (observed(BREAKER), Dependency::new());
    let policy = registry.policy("p").operation("a");
    dependency.codes(&policy, [OK]).await;
    assert_eq!(age(&registry, |it| it.unhealthy_since_ms), None);
    for at in [100.0, 105.0, 106.0] {
        dependency.clock.at(at).await;
        dependency.codes(&policy, [FAIL]).await;
    }
    let open = status(&registry);
    assert_eq!((open.health, open.last_minute.tally.refused.circuit_breaker), (Health::Failing, 1));
    let [fault] = &open.last_faults[..] else { panic!("not one fault") };
    assert_eq!((fault.count, fault.operation.as_deref()), (2, Some("a")));
    assert_eq!(fault.last_at_ms - fault.first_at_ms, 5000);

    // A probe that fails does not begin it anew.
    dependency.clock.at(2000.0).await;
    dependency.codes(&policy, [FAIL]).await;
    assert_eq!(age(&registry, |it| it.unhealthy_since_ms), Some(1900));
    assert_eq!(age(&registry, |it| it.circuits[0].since_ms), Some(1895));

    dependency.clock.at(2100.0).await;
    dependency.codes(&policy, [OK]).await;
    let well = status(&registry);
    assert_eq!((well.health, well.unhealthy_since_ms), (Health::Healthy, None));
    assert_eq!(well.circuits[0].since_ms, None);
}

#[tokio::test(start_paused = true)]
async fn attempts_that_fail_degrade_a_policy_even_if_retries_hide_them() {
    let (registry, dependency) = (observed(&retries(1, "1s")), Dependency::new());
    let policy = registry.policy("p");
    dependency.call(&policy, &[FAIL, OK]).await.unwrap();
    let PolicyStatus { health, last_minute, .. } = status(&registry);
    let tally = last_minute.tally;
    assert_eq!(health, Health::Degraded);
    assert_eq!((tally.calls, tally.successes, tally.failed_attempts, tally.retries), (1, 1, 1, 1));

    // One attempt in 20 is the least that counts.
    dependency.codes(&policy, [OK; 18]).await;
    assert_eq!(status(&registry).health, Health::Degraded);
    dependency.codes(&policy, [OK]).await;
    assert_eq!(status(&registry).health, Health::Healthy);
}

#[tokio::test(start_paused = true)]
async fn a_hang_shows_in_the_policy_inside_the_one_that_times_out() {
    let registry = observed("[resilience.policies.route]\ntimeout = '2s'");
    let (dependency, inner) = (Dependency::new(), registry.policy("p"));
    let route = registry.policy("route");
    assert_eq!(code(route.execute(|_| dependency.call(&inner, &[Hang])).await), "TIMEOUT");

    let [inner, route] = &registry.snapshot().policies[..] else { panic!("not two policies") };
    let tally = inner.last_minute.tally;
    assert_eq!((inner.health, tally.abandoned, tally.failed_attempts), (Health::Failing, 1, 1));
    assert_eq!(inner.last_faults[0].kind, FaultKind::Timeout);
    assert_eq!(route.last_minute.tally.timeouts, 1);
    assert_eq!(route.last_faults[0].description, "no answer within 2s");
}

#[tokio::test(start_paused = true)]
async fn callers_that_leave_are_trouble_only_from_the_third_on() {
    let (registry, dependency) = (observed(""), Dependency::new());
    for health in [Health::Healthy, Health::Healthy, Health::Failing] {
        abandon(begin(dependency.call(&registry.policy("p"), &[Hang])).await).await;
        assert_eq!(status(&registry).health, health);
    }
    assert_eq!(status(&registry).last_faults, []);
}

#[tokio::test(start_paused = true)]
async fn a_last_fault_never_holds_an_errors_message() {
    const SECRET: &str = "GET /pay?api_key=hunter2 with SELECT card FROM cards";
    let registry = observed(BREAKER);
    let on = |operation| registry.policy("p").operation(operation);
    let reset = || io::Error::new(io::ErrorKind::ConnectionReset, SECRET);
    for _ in 0..2 {
        let boxed = async |_| Err::<(), tower_policy::BoxError>(SECRET.into());
        on("a").execute(async |_| Err::<(), _>(reset())).await.unwrap_err();
        on("b").execute(async |_| Err::<(), _>(io::Error::other(SECRET))).await.unwrap_err();
        on("c").execute(async |_| Err::<(), _>(SECRET.to_owned())).await.unwrap_err();
        on("d").execute(boxed).await.unwrap_err();
    }
    let faults = status(&registry).last_faults;
    assert_eq!(faults.len(), 4);
    assert_eq!(
        (faults[3].kind, &*faults[3].description),
        (FaultKind::Connection, "connection reset")
    );
    let json = serde_json::to_string(&registry.snapshot()).unwrap();
    assert!(!json.contains("hunter2") && !json.contains("SELECT"), "{json}");
}

#[tokio::test(start_paused = true)]
async fn only_the_sixteen_newest_faults_are_kept() {
    let (registry, dependency) = (observed(""), Dependency::new());
    for host in 0..40 {
        dependency.codes(&registry.policy("p").operation(&format!("host {host}")), [FAIL]).await;
    }
    let faults = status(&registry).last_faults;
    assert_eq!((faults.len(), faults[0].operation.as_deref()), (16, Some("host 39")));
}

#[tokio::test(start_paused = true)]
async fn each_strategy_counts_its_own_refusals() {
    let registry = observed(
        "rate_limiter = { max_requests = 4, window = '1h' }\nbulkhead.max_concurrency = 1
         endpoints.urls = ['http://a']",
    );
    let (policy, dependency) = (registry.policy("p"), Dependency::new());
    let running = begin(dependency.call(&policy, &[Hang])).await;
    dependency.codes(&policy, [OK, OK]).await;
    abandon(running).await;
    assert_eq!(status(&registry).quota.unwrap().windows[0].remaining, 3);
    registry.isolate_endpoint("p", "http://a").unwrap();
    dependency.codes(&policy, [OK]).await;
    registry.close_endpoint("p", "http://a").unwrap();
    dependency.codes(&policy, [OK; 6]).await;

    let refused = status(&registry).last_minute.tally.refused;
    assert_eq!(
        (refused.rate_limiter, refused.bulkhead, refused.endpoints, refused.circuit_breaker),
        (3, 2, 1, 0)
    );
    registry.isolate_endpoint("p", "http://a").unwrap();
    sleep(secs(30.0)).await;
    assert_eq!(age(&registry, |it| it.endpoints[0].since_ms), Some(30));
}

#[tokio::test(start_paused = true)]
async fn history_covers_a_quarter_of_an_hour_and_leaves_out_idle_periods() {
    let (registry, dependency) = (observed(""), Dependency::new());
    for _ in 0..2000 {
        dependency.codes(&registry.policy("p"), [Succeed(1.0)]).await;
    }
    let busy = status(&registry);
    assert_eq!((busy.history.len(), busy.history[0].tally.calls), (91, 10));
    assert_eq!(busy.last_minute.tally.calls, 60);
    assert_eq!(age(&registry, |it| Some(it.history[0].started_at_ms)), Some(900));

    sleep(secs(600.0)).await;
    let idle = status(&registry);
    assert_eq!((idle.history.len(), idle.last_minute.tally.calls), (31, 0));
}

#[tokio::test(start_paused = true)]
async fn an_isolated_policy_has_no_closed_circuit_and_says_since_when() {
    for tables in [BREAKER, ""] {
        let registry = observed(tables);
        Dependency::new().codes(&registry.policy("p").operation("a"), [OK]).await;
        registry.isolate_circuit("p", None).unwrap();
        sleep(secs(30.0)).await;
        let isolated = status(&registry);
        assert_eq!(isolated.health, Health::Isolated);
        assert!(isolated.circuits.iter().all(|it| it.state == CircuitState::Isolated));
        assert_eq!(age(&registry, |it| it.unhealthy_since_ms), Some(30));
    }
}

#[tokio::test(start_paused = true)]
async fn one_isolated_host_does_not_make_a_policy_fail() {
    let registry = observed("");
    registry.isolate_circuit("p", Some("https://a.example")).unwrap();
    Dependency::new().codes(&registry.policy("p").operation("https://b.example:443"), [OK]).await;
    assert_eq!(status(&registry).health, Health::Degraded);
}

#[tokio::test(start_paused = true)]
async fn what_an_isolation_refused_is_no_trouble_once_it_is_over() {
    let (registry, dependency) = (observed(""), Dependency::new());
    registry.isolate_circuit("p", None).unwrap();
    dependency.codes(&registry.policy("p"), [OK; 10]).await;
    registry.close_circuit("p", None).unwrap();
    dependency.codes(&registry.policy("p"), [OK]).await;
    let PolicyStatus { health, last_minute, .. } = status(&registry);
    assert_eq!((health, last_minute.tally.isolated), (Health::Healthy, 10));
}

#[tokio::test(start_paused = true)]
async fn a_quota_inside_a_route_is_no_trouble_of_the_route() {
    let registry = observed("[resilience.policies.quota]\nrate_limiter.max_requests = 1");
    let client = tower::service_fn(async |_: http::Request<String>| {
        Ok::<_, std::convert::Infallible>(http::Response::new(axum::body::Body::empty()))
    });
    let inner = tower::Layer::layer(&registry.layer("quota"), client);
    let route = tower::Layer::layer(&registry.layer("p"), inner);
    for expected in [200, 429, 429, 429] {
        assert_eq!(route.send(http::Request::default()).await.unwrap().status(), expected);
    }
    assert_eq!(status(&registry).health, Health::Healthy);
}

#[tokio::test(start_paused = true)]
async fn each_hedge_that_times_out_is_a_failed_attempt() {
    let registry = observed("timeout = '1s'\nhedging.delay = '200ms'");
    Dependency::new().codes(&registry.policy("p"), [Hang]).await;
    let status = status(&registry);
    assert_eq!(
        (status.last_minute.tally.failed_attempts, status.failed_calls[0].attempts.len()),
        (2, 2)
    );
}

#[tokio::test(start_paused = true)]
async fn a_caller_at_its_own_bulkhead_leaves_the_policy_healthy() {
    let log = crate::support::observe::Log::of_tracing();
    let registry = observed("bulkhead = { max_concurrency = 1, per = 'header:x-api-key' }");
    let slow = tower::service_fn(async |_: http::Request<String>| {
        sleep(std::time::Duration::from_secs(1)).await;
        Ok::<_, std::convert::Infallible>(http::Response::new(axum::body::Body::empty()))
    });
    let route = tower::Layer::layer(&registry.layer("p"), slow);
    let request =
        |key| http::Request::get("/").header("x-api-key", key).body(String::new()).unwrap();
    futures_util::future::join_all(
        ["a", "a", "a", "a", "a", "b"].map(|key| route.send(request(key))),
    )
    .await;
    let PolicyStatus { health, last_minute, callers_over_quota, .. } = status(&registry);
    assert_eq!((health, last_minute.tally.successes, callers_over_quota), (Health::Healthy, 2, 1));
    assert_eq!(log.with("begun to fail"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_quota_for_the_whole_policy_degrades_it_and_never_makes_it_fail() {
    let registry = observed("rate_limiter = { max_requests = 1, window = '1h' }");
    Dependency::new().codes(&registry.policy("p"), [OK; 10]).await;
    let PolicyStatus { health, last_minute, callers_over_quota, .. } = status(&registry);
    assert_eq!(
        (health, last_minute.tally.over_quota, callers_over_quota),
        (Health::Degraded, 9, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_is_in_flight_until_it_ends_and_one_from_before_the_record_changes_no_count() {
    let (registry, dependency) = (registry(""), Dependency::new());
    let policy = registry.policy("p").operation("a");
    let early = begin(dependency.call(&policy, &[Hang])).await;
    registry.snapshot();
    let first = begin(dependency.call(&policy, &[Hang])).await;
    abandon(early).await;
    sleep(secs(30.0)).await;
    let second = begin(dependency.call(&policy, &[Hang])).await;
    dependency.codes(&policy, [OK, FAIL]).await;
    let oldest = |it: &PolicyStatus| Some(it.in_flight.as_ref()?.oldest_started_at_ms);
    assert_eq!((status(&registry).in_flight.unwrap().calls, age(&registry, oldest)), (2, Some(30)));
    abandon(first).await;
    assert_eq!(age(&registry, oldest), Some(0));
    assert_eq!(status(&registry).last_abandoned.unwrap().waited_ms, 30_000);
    abandon(second).await;
    assert_eq!(status(&registry).in_flight, None);
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_has_its_fault_until_it_succeeds_or_goes_untried_for_five_minutes() {
    let registry = observed("endpoints.urls = ['http://a']\nattempt_timeout = '1s'");
    let (policy, dependency) = (registry.policy("p"), Dependency::new());
    dependency.codes(&policy, [Hang, Hang]).await;
    let failing = status(&registry);
    let [fault] = &failing.last_faults[..] else { panic!("not one fault") };
    assert_eq!((fault.endpoint.as_deref(), fault.count), (Some("http://a"), 2));
    assert_eq!(failing.last_minute.tally.failed_attempts, 2);
    assert_eq!(failing.endpoints[0].fault.as_deref(), Some("no answer within 1s"));
    assert_eq!(age(&registry, |it| it.endpoints[0].failing_since_ms), Some(1));

    dependency.codes(&policy, [OK]).await;
    assert_eq!(status(&registry).endpoints[0].fault, None);
    dependency.codes(&policy, [FAIL]).await;
    sleep(secs(299.0)).await;
    assert_eq!(status(&registry).health, Health::Degraded);
    sleep(secs(2.0)).await;
    assert_eq!(status(&registry).health, Health::Healthy);
}
