//! The adaptive limit, one rule at a time. `tests/simulation/no_harm.rs` has it on drawn traffic.

use std::cell::Cell;

use futures_util::future::join_all;
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tower_policy::{Policy, Priority};

use crate::prelude::*;
use crate::support::Clock;
use crate::support::dependency::Act;

const ADAPTIVE: &str = "timeout = '6s'\nbulkhead = { max_concurrency = 5000, adaptive = true }\n";

/// A dependency with so many workers, and a queue before them.
struct Workers {
    free: Semaphore,
    takes: f64,
}

#[derive(Debug, Default)]
struct Tally {
    served: u32,
    refused: u32,
    /// The limit that the last refusal named.
    limit: u32,
}

impl Workers {
    fn new(count: usize, takes: f64) -> Self {
        Self { free: Semaphore::new(count), takes }
    }

    /// Calls at this rate for 20 s, and counts what becomes of the second half.
    async fn get(&self, policy: &Policy, rate: u32) -> Tally {
        let (clock, tally) = (Clock::start(), Cell::new(Tally::default()));
        let work = async |_| {
            let worker = self.free.acquire().await;
            sleep(secs(self.takes)).await;
            worker.map(drop)
        };
        join_all((0..20 * rate).map(async |call| {
            clock.at(f64::from(call) / f64::from(rate)).await;
            let (result, mut counts) = (policy.execute(work).await, tally.take());
            match result {
                _ if call < 10 * rate => {}
                Ok(()) => counts.served += 1,
                Err(PolicyError::BulkheadRejected { limit, .. }) => {
                    (counts.refused, counts.limit) = (counts.refused + 1, limit);
                }
                Err(error) => panic!("{error}"),
            }
            tally.set(counts);
        }))
        .await;
        tally.take()
    }
}

#[tokio::test(start_paused = true)]
async fn the_limit_comes_with_an_overload_and_goes_with_it() {
    let (policy, metrics) = (policy(ADAPTIVE), Metrics::record());
    let workers = Workers::new(20, 0.1);
    assert_eq!(workers.get(&policy, 100).await.served, 1_000);

    let overloaded = workers.get(&policy, 400).await;
    assert!(overloaded.served >= 1_900 && (15..=45).contains(&overloaded.limit), "{overloaded:?}");

    assert_eq!(Workers::new(200, 0.1).get(&policy, 400).await.served, 4_000, "it has more workers");
    assert_eq!(metrics.sum("bulkhead_limit", ""), 5_000.0);
    assert_eq!(Workers::new(2_000, 1.0).get(&policy, 400).await.served, 4_000, "it is only slower");
}

#[tokio::test(start_paused = true)]
async fn the_floor_holds() {
    let policy = policy(
        "timeout = '6s'\nbulkhead = { max_concurrency = 5000, adaptive = true, min_concurrency = 12 }",
    );
    let workers = Workers::new(2, 0.02);
    workers.get(&policy, 50).await;
    assert!((12..=24).contains(&workers.get(&policy, 200).await.limit));
}

#[tokio::test(start_paused = true)]
async fn critical_calls_pass_the_limit() {
    let (policy, workers) = (policy(ADAPTIVE), Workers::new(20, 0.1));
    let critical = policy.priority(Priority::Critical);
    workers.get(&policy, 100).await;
    let (normal, critical) = tokio::join!(workers.get(&policy, 400), workers.get(&critical, 20));
    assert!(normal.refused > 2_000 && critical.served == 200, "{normal:?} {critical:?}");
}

#[tokio::test(start_paused = true)]
async fn a_reload_that_turns_it_off_lifts_the_limit() {
    let (registry, workers) = (registry(ADAPTIVE), Workers::new(20, 0.1));
    let policy = registry.policy("p");
    workers.get(&policy, 100).await;
    assert!(workers.get(&policy, 400).await.refused > 0);
    let file = "[resilience.policies.p]\nbulkhead.max_concurrency = 5000";
    registry.apply(tower_policy::Config::from_toml(file).unwrap()).unwrap();
    let dependency = Dependency::new();
    let results = join_all((0..500).map(|_| dependency.call(&policy, &[Succeed(1.0)]))).await;
    assert!(results.iter().all(Result::is_ok));
}

/// Calls 100 times a second for so long, and gives each call's code and how long it took.
async fn steadily(
    policy: &Policy,
    dependency: &Dependency,
    act: Act,
    seconds: u32,
) -> Vec<(&'static str, f64)> {
    let clock = Clock::start();
    let calls = (0..100 * seconds).map(async |call| {
        clock.at(f64::from(call) / 100.0).await;
        let began = Clock::start();
        (code(dependency.call(policy, &[act]).await), began.now())
    });
    join_all(calls).await
}

#[tokio::test(start_paused = true)]
async fn without_a_breaker_a_dependency_that_hangs_gets_under_a_tenth_of_the_calls() {
    for timeout in ["1s", "5s", "10s"] {
        let policy = policy(&format!(
            "timeout = '{timeout}'\nbulkhead = {{ max_concurrency = 5000, adaptive = true }}"
        ));
        let (healthy, hanging) = (Dependency::new(), Dependency::new());
        steadily(&policy, &healthy, Succeed(0.05), 10).await;
        steadily(&policy, &hanging, Hang, 120).await;
        assert!(hanging.calls().len() < 1_200, "{} with {timeout}", hanging.calls().len());
        let afterwards = steadily(&policy, &healthy, Succeed(0.05), 40).await;
        assert!(afterwards[3_000..].iter().all(|(code, _)| *code == "OK"), "{timeout}");
    }
}

#[tokio::test(start_paused = true)]
async fn queue_timeout_bounds_the_wait_of_a_call_that_is_held_back() {
    let (policy, dependency) =
        (policy("extends = 'standard'\nbulkhead.queue_timeout = '100ms'"), Dependency::new());
    steadily(&policy, &dependency, Succeed(0.05), 10).await;
    let calls = steadily(&policy, &dependency, Succeed(8.0), 5).await;
    assert!(calls.contains(&("BULKHEAD_REJECTED", 0.1)));
    assert!(calls.iter().all(|(code, took)| *took <= if *code == "OK" { 8.1 } else { 0.1 }));
}

#[tokio::test(start_paused = true)]
async fn a_quick_call_among_a_clients_long_polls_does_not_wait() {
    let (policy, dependency) = (policy("extends = 'standard'"), Dependency::new());
    steadily(&policy, &dependency, Succeed(0.01), 5).await;
    let polls = join_all((0..300).map(|_| dependency.call(&policy, &[Succeed(9.0)])));
    let quick = async {
        sleep(secs(4.0)).await;
        let clock = Clock::start();
        (dependency.codes(&policy, [Succeed(0.01); 10]).await, clock.now())
    };
    let (polls, (codes, took)) = tokio::join!(polls, quick);
    assert!(polls.iter().all(Result::is_ok) && codes == ["OK"; 10]);
    assert_eq!(took, 0.1);
}

impl Workers {
    /// Makes so many calls at this rate from this second on, and returns how many are served.
    async fn serve(&self, policy: &Policy, from: f64, rate: f64, calls: u32) -> usize {
        let clock = Clock::start();
        let work = async |_| {
            let worker = self.free.acquire().await;
            sleep(secs(self.takes)).await;
            worker.map(drop)
        };
        let calls = (0..calls).map(async |call| {
            clock.at(from + f64::from(call) / rate).await;
            policy.execute(work).await
        });
        join_all(calls).await.iter().filter(|result| result.is_ok()).count()
    }
}

#[tokio::test(start_paused = true)]
async fn a_drain_lets_the_calls_run_that_are_held_back() {
    let (registry, workers) = (registry("extends = 'standard'"), Workers::new(25, 0.1));
    let policy = registry.policy("p");
    workers.serve(&policy, 0.0, 100.0, 500).await;
    let (served, ()) = tokio::join!(workers.serve(&policy, 0.0, 2_000.0, 2_000), async {
        sleep(secs(3.0)).await;
        assert!(registry.snapshot().policies[0].bulkhead.as_ref().unwrap().queued > 500);
        registry.drain();
    });
    assert_eq!(served, 2_000);
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_low_priority_is_served_beside_heavy_traffic() {
    let (policy, workers) = (policy("extends = 'standard'"), Workers::new(25, 0.1));
    let low = policy.priority(Priority::Low);
    let served = tokio::join!(
        workers.serve(&policy, 0.0, 200.0, 10_000),
        workers.serve(&low, 10.0, 2_000.0, 2_000)
    );
    assert_eq!(served, (10_000, 2_000));
}
