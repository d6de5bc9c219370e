//! A policy inside itself does not wait for itself.

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tower_policy::Nesting;

use crate::support::dependency::{Act, Dependency, FAIL, OK};
use crate::support::{BREAKER, code, policy, registry, retries, secs};

#[tokio::test(start_paused = true)]
async fn calls_that_hold_every_slot_can_each_call_the_same_policy() {
    for queue in [0, 3, 100] {
        let policy =
            policy(&format!("bulkhead = {{ max_concurrency = 10, max_queued_actions = {queue} }}"));
        let (dependency, between) = (Dependency::new(), crate::support::policy("timeout = '1m'"));
        let calls = (0..10).map(|_| {
            policy.execute(async |_| {
                sleep(secs(1.0)).await;
                between.execute(|_| dependency.call(&policy, &[Act::Succeed(1.0)])).await
            })
        });
        assert!(join_all(calls).await.iter().all(Result::is_ok));
        assert_eq!(dependency.clock.now(), 2.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fan_out_inside_ends_and_uses_the_limit_but_no_more() {
    for (callers, queue, takes) in [(10, 1_000, 30.0), (10, 1, 30.0), (1, 1_000, 3.0)] {
        let registry = registry(&format!(
            "bulkhead = {{ max_concurrency = 10, max_queued_actions = {queue} }}"
        ));
        let (policy, dependency, most) = (registry.policy("p"), Dependency::new(), Mutex::new(0));
        let inner = || {
            policy.execute(|_| {
                let attempt = dependency.attempt(Act::Succeed(1.0));
                let mut most = most.lock();
                *most = dependency.running().max(*most);
                attempt
            })
        };
        let calls = (0..callers).map(|_| {
            policy.execute(async |_| {
                tokio::task::yield_now().await;
                join_all((0..30).map(|_| inner())).await.into_iter().collect::<Result<Vec<_>, _>>()
            })
        });
        let results = timeout(secs(99.0), join_all(calls)).await.unwrap();
        assert!(results.iter().all(Result::is_ok));
        assert_eq!((*most.lock(), dependency.clock.now()), (10, takes));
        let bulkhead = registry.snapshot().policies.remove(0).bulkhead.unwrap();
        assert_eq!((bulkhead.running, bulkhead.queued), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_borrowed_slot_stays_taken_until_its_borrower_ends() {
    let (policy, dependency) = (policy("bulkhead.max_concurrency = 1"), Dependency::new());
    let outer = policy.execute(async |_| {
        tokio::spawn(Nesting::current().scope(dependency.call(&policy, &[Act::Succeed(5.0)])));
        sleep(secs(1.0)).await;
        Ok::<_, ()>(())
    });
    outer.await.unwrap();
    assert_eq!(dependency.codes(&policy, [OK]).await, ["BULKHEAD_REJECTED"]);
    dependency.clock.at(5.001).await;
    assert_eq!(dependency.codes(&policy, [OK]).await, ["OK"]);
}

#[tokio::test(start_paused = true)]
async fn before_retry_and_a_cached_fetch_can_use_the_calls_slot() {
    let one_slot = "bulkhead = { max_concurrency = 1, max_queued_actions = 9 }\ncache = {}";
    let (registry, dependency) =
        (registry(&format!("{}{one_slot}", retries(1, "0s"))), Dependency::new());
    let policy = registry.policy("p");
    let same = policy.clone();
    let refresh = move |next| {
        let token = same.cached("token").execute_owned(async |_| Ok::<_, ()>("secret"));
        async { token.await.ok().map(|_| next) }
    };
    registry.define("p", |policy| policy.before_retry(refresh)).unwrap();
    assert_eq!(
        code(timeout(secs(1.0), dependency.call(&policy, &[FAIL, OK])).await.unwrap()),
        "OK"
    );
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_calls_the_same_policy_decides_for_the_circuit() {
    let (policy, dependency) =
        (policy(&format!("{BREAKER}{}", retries(1, "0s"))), Dependency::new());
    let nested = async |act| {
        let result = policy.execute(|_| dependency.call(&policy, &[act])).await;
        code(result.map_err(tower_policy::PolicyError::flatten))
    };
    dependency.codes(&policy, [FAIL, FAIL]).await;
    dependency.clock.at(10.0).await;
    assert_eq!([nested(FAIL).await, nested(OK).await], ["RETRY_EXHAUSTED", "CIRCUIT_BROKEN"]);
    dependency.clock.at(20.0).await;
    assert_eq!(nested(OK).await, "OK");
    let together = join_all([(); 2].map(|()| dependency.call(&policy, &[Act::Succeed(1.0)]))).await;
    assert!(together.iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn an_inner_call_still_takes_a_rate_permit() {
    let (policy, dependency) = (policy("rate_limiter.max_requests = 2"), Dependency::new());
    policy.execute(|_| dependency.call(&policy, &[OK])).await.unwrap();
    assert_eq!(dependency.codes(&policy, [OK]).await, ["RATE_LIMIT_REJECTED"]);
}

#[tokio::test(start_paused = true)]
async fn calls_that_hold_every_slot_do_not_wait_for_a_fetch_that_needs_one() {
    let policy = policy("bulkhead = { max_concurrency = 2, max_queued_actions = 9 }\ncache = {}");
    let token = async |after| {
        sleep(secs(after)).await;
        policy.cached("token").execute_owned(async |_| Ok::<_, ()>("secret")).await
    };
    let holders = join_all([(); 2].map(|()| policy.execute(|_| token(1.0))));
    let (holders, other) =
        timeout(secs(9.0), async { tokio::join!(holders, token(0.5)) }).await.unwrap();
    assert!(holders.iter().all(Result::is_ok) && other.is_ok());
}
