//! A runtime that is short of CPU, on the paused clock: work moves the clock on, and lets no other
//! task run meanwhile.

use tokio::task::JoinSet;
use tower_policy::Policy;
use tower_policy::Priority::{self, Background, Critical, Low, Normal};

use crate::prelude::*;
use crate::support::{Clock, compute};

/// A call computes for this long, so the runtime can serve 200 a second.
const WORK: f64 = 0.005;

struct Call {
    arrived: f64,
    took: f64,
    priority: Priority,
    code: &'static str,
}

/// Calls arrive at random for so long, with a priority drawn from these.
async fn serve(policy: &Policy, rate: f64, seconds: f64, priorities: &[Priority]) -> Vec<Call> {
    let (clock, mut calls) = (Clock::start(), JoinSet::new());
    let (mut random, mut arrived) = (fastrand::Rng::with_seed(1), 0.0);
    while arrived < seconds {
        if arrived > clock.now() {
            clock.at(arrived).await;
        }
        let priority = *random.choice(priorities).unwrap();
        let policy = policy.priority(priority);
        calls.spawn(async move {
            let work = async |_| {
                compute(WORK);
                Ok::<_, Trouble>(())
            };
            let code = code(policy.execute(work).await);
            Call { arrived, took: clock.now() - arrived, priority, code }
        });
        arrived -= (1.0 - random.f64()).ln() / rate;
    }
    calls.join_all().await
}

/// Of the calls after the first two seconds.
fn served(calls: &[Call], priority: Priority) -> f64 {
    let calls = calls.iter().filter(|call| call.priority == priority && call.arrived > 2.0);
    calls.clone().filter(|call| call.code == "OK").count() as f64 / calls.count() as f64
}

#[tokio::test(start_paused = true)]
async fn an_overload_is_shed_down_to_the_capacity_and_shedding_ends_with_it() {
    for tables in ["load_shedding = {}", "extends = 'server'"] {
        let (policy, metrics) = (policy(tables), Metrics::record());
        let calls = serve(&policy, 500.0, 10.0, &[Normal]).await;
        assert!((0.32..=0.42).contains(&served(&calls, Normal)), "{}", served(&calls, Normal));
        let later = calls.iter().filter(|call| call.arrived > 2.0);
        let slowest = later.map(|call| call.took).fold(0.0, f64::max);
        assert!(slowest < 0.25, "{tables}: {slowest}");
        let shed = calls.iter().filter(|call| call.code == "OVERLOADED").count() as f64;
        assert_eq!(metrics.sum("load_shedding_rejections_total", ""), shed);
        assert_eq!(metrics.sum("executions_total", "overloaded"), shed);

        assert_eq!(served(&serve(&policy, 100.0, 10.0, &[Normal]).await, Normal), 1.0);
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_shed_at_half_load_or_by_one_stall() {
    for stall in [0.0, 0.1, 0.5, 3.0] {
        let stalls = async {
            tokio::time::sleep(secs(2.0)).await;
            compute(stall);
        };
        let policy = policy("extends = 'server'");
        let (calls, ()) = tokio::join!(serve(&policy, 100.0, 20.0, &[Background]), stalls);
        assert!(calls.iter().all(|call| call.code == "OK"), "a stall of {stall} s");
    }
}

/// Returns the share that is refused, of calls that block for `work` at this load and of so many
/// quick calls a second.
async fn refused_beside_blocking(work: f64, load: f64, quick: f64, seconds: f64) -> f64 {
    let (policy, clock, mut calls) = (policy("extends = 'server'"), Clock::start(), JoinSet::new());
    let (mut random, mut arrived, rate) = (fastrand::Rng::with_seed(1), 0.0, load / work + quick);
    while arrived < seconds {
        if arrived > clock.now() {
            clock.at(arrived).await;
        }
        let (policy, blocks) = (policy.clone(), random.f64() * rate >= quick);
        calls.spawn(async move {
            let handler = async |_| {
                if blocks {
                    compute(work);
                }
                Ok::<_, Trouble>(())
            };
            code(policy.execute(handler).await)
        });
        arrived -= (1.0 - random.f64()).ln() / rate;
    }
    let codes = calls.join_all().await;
    codes.iter().filter(|code| **code != "OK").count() as f64 / codes.len() as f64
}

#[tokio::test(start_paused = true)]
async fn nothing_is_shed_at_half_load_from_handlers_that_block() {
    let mut refused = Vec::new();
    for (work, quick) in [(0.1, 0.0), (0.1, 20.0), (0.1, 100.0), (0.03, 100.0), (0.3, 50.0)] {
        refused.push(refused_beside_blocking(work, 0.5, quick, 300.0).await);
        tokio::time::sleep(secs(5.0)).await;
    }
    assert_eq!(refused, [0.0; 5]);
}

#[tokio::test(start_paused = true)]
async fn an_overload_from_handlers_that_block_is_shed() {
    let refused = refused_beside_blocking(0.1, 2.5, 50.0, 60.0).await;
    assert!((0.5..0.8).contains(&refused), "{refused}");
}

#[tokio::test(start_paused = true)]
async fn the_lowest_priorities_take_the_cut() {
    let all = [
        Critical, Normal, Low, Low, Low, Background, Background, Background, Background, Background,
    ];
    let calls = serve(&policy("load_shedding = {}"), 400.0, 10.0, &all).await;
    let shares = [Critical, Normal, Low, Background].map(|priority| served(&calls, priority));
    assert!(shares[0] == 1.0 && shares[1] > 0.9 && shares.is_sorted_by(|a, b| a > b), "{shares:?}");
}

#[tokio::test(start_paused = true)]
async fn critical_calls_are_never_shed() {
    let calls = serve(&policy("extends = 'server'"), 400.0, 5.0, &[Critical]).await;
    assert_eq!(served(&calls, Critical), 1.0);
}

#[tokio::test(start_paused = true)]
async fn a_route_that_sheds_answers_503_with_a_wait() {
    let (policy, route) = (policy("load_shedding = {}"), registry("load_shedding = {}").layer("p"));
    let app = axum::Router::new().fallback(async || {}).layer(route);
    let ask = async {
        tokio::time::sleep(secs(2.0)).await;
        compute(0.1);
        app.oneshot(http::Request::new(axum::body::Body::empty())).await.unwrap()
    };
    let (_, response) = tokio::join!(serve(&policy, 500.0, 3.0, &[Normal]), ask);
    assert_eq!(response.status(), 503);
    assert_eq!(response.headers()["retry-after"], "1");
    assert!(crate::support::servers::text(response.into_body()).await.contains("OVERLOADED"));
}

#[tokio::test(start_paused = true)]
async fn the_measuring_task_ends_after_the_last_call() {
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let (policy, dependency) = (policy("load_shedding = {}"), Dependency::new());
    for _ in 0..2 {
        assert_eq!((dependency.codes(&policy, [OK; 2]).await, tasks()), (["OK"; 2], 1));
        tokio::time::sleep(secs(2.0)).await;
        assert_eq!(tasks(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_users_own_policy_named_server_wins() {
    let file = "[resilience.policies]\nserver.timeout = '1s'\np.extends = 'server'";
    let report = tower_policy::Config::from_toml(file).unwrap().check();
    assert!(report.policies.iter().all(|policy| policy.strategies == ["timeout"]));
}
