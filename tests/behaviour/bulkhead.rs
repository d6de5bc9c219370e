use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::prelude::*;

const ONE_SLOT: &str =
    "bulkhead = { max_concurrency = 1, max_queued_actions = 8, queue_timeout = '5s' }";

#[tokio::test(start_paused = true)]
async fn nothing_stays_behind_however_calls_end() {
    let (metrics, policy, dependency) = (Metrics::record(), policy(ONE_SLOT), Dependency::new());
    let usage = || (metrics.sum("bulkhead_running", ""), metrics.sum("bulkhead_queued", ""));
    let never_polled = dependency.call(&policy, &[OK]);

    let holder = begin(dependency.call(&policy, &[Hang])).await;
    let expires = begin(dependency.call(&policy, &[OK])).await;
    let leaves = begin(dependency.call(&policy, &[OK])).await;
    assert_eq!(usage(), (1.0, 2.0));
    abandon(leaves).await;
    assert_eq!((code(expires.await.unwrap()), dependency.clock.now()), ("BULKHEAD_REJECTED", 5.0));

    // This one is given the slot and leaves before it learns of it.
    let mut unaware = Box::pin(dependency.call(&policy, &[OK]));
    assert!(futures_util::poll!(&mut unaware).is_pending());
    let panics = begin(dependency.call(&policy, &[Panic(1.0)])).await;
    abandon(holder).await;
    drop(unaware);
    assert!(panics.await.unwrap_err().is_panic());

    assert_eq!(usage(), (0.0, 0.0));
    assert_eq!((dependency.codes(&policy, [OK]).await, dependency.clock.now()), (["OK"], 6.0));
    drop(never_polled);
}

#[tokio::test(start_paused = true)]
async fn the_queue_is_first_come_first_served() {
    let (policy, dependency) = (policy(ONE_SLOT), Dependency::new());
    let call = || dependency.call(&policy, &[Succeed(1.0)]);
    let mut a = Box::pin(call());
    assert!(futures_util::poll!(&mut a).is_pending());
    let (p, q, r) = (begin(call()).await, begin(call()).await, begin(call()).await);
    abandon(q).await;
    a.await.unwrap();
    let s = call().await.unwrap();
    assert_eq!([p.await.unwrap().unwrap(), r.await.unwrap().unwrap(), s], [1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_rejects_and_a_waiter_stays_until_the_timeout() {
    let policy =
        policy("timeout = '3s'\nbulkhead = { max_concurrency = 1, max_queued_actions = 1 }");
    let dependency = Dependency::new();
    let mut holder = Box::pin(dependency.call(&policy, &[Hang]));
    assert!(futures_util::poll!(&mut holder).is_pending());
    let waiter = begin(dependency.call(&policy, &[OK])).await;
    let rejected = dependency.call(&policy, &[OK]).await;
    assert!(matches!(rejected, Err(PolicyError::BulkheadRejected { limit: 1, .. })));
    assert_eq!((code(waiter.await.unwrap()), dependency.clock.now()), ("TIMEOUT", 3.0));
}

#[tokio::test(start_paused = true)]
async fn attempts_that_panic_as_they_are_dropped_free_their_slots() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("the attempt panics, as the test asked");
        }
    }
    let hedged = "bulkhead.max_concurrency = 3\nhedging = { delay = '1s', max_attempts = 3 }";
    let timed = format!("timeout = '4s'\n{hedged}");
    let cached = format!("cache.ttl = '1m'\n{timed}");
    for (tables, slots) in
        [("bulkhead.max_concurrency = 1", 1), (hedged, 3), (&timed, 3), (&cached, 3)]
    {
        let (policy, dependency) = (policy(tables), Dependency::new());
        let task = tokio::spawn(policy.cached("k").execute_owned(|_| async {
            let _bomb = Bomb;
            std::future::pending::<Result<(), ()>>().await
        }));
        dependency.clock.at(5.0).await;
        task.abort();
        assert!(task.await.unwrap_err().is_panic());
        let calls = (0..slots).map(|_| dependency.call(&policy, &[Succeed(0.1)]));
        let results = futures_util::future::join_all(calls).await;
        assert!(results.iter().all(Result::is_ok), "{tables}: {results:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_predicate_that_panics_at_an_enclosing_timeout_frees_the_slot() {
    let registry = registry(&format!("{BREAKER}bulkhead.max_concurrency = 1"));
    let expects_status = |fault: &FaultView<'_>| fault.status().unwrap().is_server_error();
    registry.define("p", move |policy| policy.break_if(expects_status)).unwrap();
    let (inner, dependency) = (registry.policy("p"), Dependency::new());
    let mut call = Some(dependency.call(&inner, &[Hang]));
    let task = tokio::spawn(policy("timeout = '1s'").execute(move |_| call.take().unwrap()));
    assert!(task.await.unwrap_err().is_panic());
    assert_eq!(dependency.codes(&inner, [OK]).await, ["OK"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn threads_never_overfill_it_and_no_waiter_is_forgotten() {
    for limit in [3, 40] {
        let policy =
            policy(&format!("bulkhead = {{ max_concurrency = {limit}, max_queued_actions = 64 }}"));
        let running = Arc::new(AtomicU32::new(0));
        let callers = (0..64).map(|_| {
            let (policy, running) = (policy.clone(), running.clone());
            tokio::spawn(async move {
                for _ in 0..200 {
                    let call = policy.execute(|_| async {
                        assert!(running.fetch_add(1, SeqCst) < limit);
                        tokio::task::yield_now().await;
                        Ok::<_, ()>(running.fetch_sub(1, SeqCst))
                    });
                    call.await.unwrap();
                }
            })
        });
        futures_util::future::try_join_all(callers).await.unwrap();
    }
}
