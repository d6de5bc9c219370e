//! A dependency is blamed only for what it did, and gets its circuit back when it is well.

use std::io;

use crate::prelude::*;

#[tokio::test(start_paused = true)]
async fn an_enclosing_timeout_counts_only_against_a_dependency_that_had_half_of_it() {
    for (spent_on_another, afterwards) in [(0.95, "OK"), (0.51, "OK"), (0.5, "CIRCUIT_BROKEN")] {
        let (route, client, dependency) =
            (policy("timeout = '1s'"), policy(BREAKER), Dependency::new());
        for _ in 0..2 {
            let call = route.execute(async |_| {
                tokio::time::sleep(secs(spent_on_another)).await;
                dependency.call(&client, &[Succeed(0.6)]).await
            });
            assert_eq!(code(call.await), "TIMEOUT");
        }
        assert_eq!(dependency.codes(&client, [OK]).await, [afterwards], "{spent_on_another}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_the_timeout_cuts_short_is_not_counted_as_an_attempt_that_failed() {
    let tables = format!(
        "timeout = '10s'\n{}circuit_breaker = {{ failure_threshold = 2, counts = 'attempts' }}",
        retries(1, "9s")
    );
    let (policy, dependency) = (policy(&tables), Dependency::new());
    assert_eq!(code(dependency.call(&policy, &[FAIL, Succeed(2.0)]).await), "TIMEOUT");
    assert_eq!(dependency.codes(&policy, [OK]).await, ["OK"]);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_that_fires_late_because_the_process_stood_still_is_neutral() {
    for (frozen_for, afterwards) in [(2.0, "OK"), (1.5, "CIRCUIT_BROKEN")] {
        let (policy, dependency) =
            (policy(&format!("timeout = '1s'\n{BREAKER}")), Dependency::new());
        for _ in 0..2 {
            let call = begin(dependency.call(&policy, &[Hang])).await;
            tokio::time::advance(secs(frozen_for)).await;
            assert_eq!(code(call.await.unwrap()), "TIMEOUT");
        }
        assert_eq!(dependency.codes(&policy, [OK]).await, [afterwards]);
    }
}

#[tokio::test(start_paused = true)]
async fn our_own_lack_of_descriptors_or_ports_is_retried_and_neutral() {
    let errors: [fn() -> io::Error; 3] = [
        || io::Error::from_raw_os_error(24),
        || io::Error::other(io::Error::from_raw_os_error(23)),
        || io::ErrorKind::AddrInUse.into(),
    ];
    let policy = policy(&format!("{}{BREAKER}", retries(1, "1s")));
    for error in errors.repeat(2) {
        assert_eq!(code(policy.execute(async |_| Err::<(), _>(error())).await), "RETRY_EXHAUSTED");
    }
}

#[tokio::test(start_paused = true)]
async fn a_dependency_that_is_slower_than_the_break_closes_the_circuit_with_its_first_probe() {
    let policy = policy("circuit_breaker = { failure_threshold = 1, break_duration = '5s' }");
    let dependency = Dependency::new();
    dependency.codes(&policy, [FAIL]).await;
    let mut calls = Vec::new();
    for tick in 100..280 {
        dependency.clock.at(f64::from(tick) / 20.0 + 0.001).await;
        calls.push(begin(dependency.call(&policy, &[Succeed(8.0)])).await);
    }
    // The probes began at 5 and at 10 s, and the first has ended at 13.
    let refusals = futures_util::future::join_all(calls).await.into_iter().enumerate();
    let refusals: Vec<_> =
        refusals.filter_map(|(at, call)| Some((at, call.unwrap().err()?))).collect();
    assert!((159..=160).contains(&refusals.last().unwrap().0));
    assert!(refusals.iter().all(|(_, refusal)| refusal.retry_after() == Some(secs(1.0))));
}
