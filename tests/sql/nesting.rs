//! A transaction inside other policies is committed once, and is not blamed for the calls in it.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use sqlx::{Executor, PgPool};
use tokio::sync::oneshot;
use tower_policy::{BoxError, Nesting, Verdict};

use crate::databases::{ADD, postgres};
use crate::quick;
use crate::support::relay::{Mishap, Relay};
use crate::support::{code, eventually, policy, registry, retries, secs};

/// Hides the error's type.
async fn add(pool: PgPool) -> anyhow::Result<()> {
    let call =
        quick("").transaction(&pool, |mut tx| Box::pin(async move { tx.execute(ADD).await }));
    call.await.map(drop).map_err(|error| anyhow::anyhow!(error.code()))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_in_doubt_is_not_retried_hedged_or_replaced_whatever_the_attempt_returns() {
    let server = postgres().await;
    let relay = Relay::to(server.daemon.port).await;
    let pessimistic = "timeout = { timeout = '20s', timeout_type = 'pessimistic' }\n";
    let cases = [
        (Mishap::Cut, String::new(), "INNER"),
        (Mishap::Cut, "hedging.delay = '0s'".into(), "INNER"),
        (Mishap::Cut, pessimistic.into(), "INNER"),
        (Mishap::Stall, format!("{pessimistic}attempt_timeout = '1s'"), "COMMIT_UNKNOWN"),
        (Mishap::Stall, pessimistic.replace("20s", "1s"), "COMMIT_UNKNOWN"),
    ];
    let mut done = 0;
    for (mishap, tables, expected) in cases {
        for is_spawned in [false, true] {
            let registry = registry(&format!("{}{tables}", retries(3, "0s")));
            let insists = |_: &std::io::Error| Some(Verdict::fault());
            registry
                .define("p", move |policy| policy.fallback_value(()).classify(insists))
                .unwrap();
            let pool = server.single(relay.port).await;
            relay.after("COMMIT", mishap);
            let call = registry.policy("p").execute_owned(move |_| {
                let work = add(pool.clone());
                async move {
                    let result = match is_spawned {
                        true => tokio::spawn(Nesting::current().scope(work)).await.unwrap(),
                        false => work.await,
                    };
                    result.map_err(std::io::Error::other)
                }
            });
            assert_eq!(code(call.await), expected, "{tables}");
            done += 1;
            eventually("it is committed once", async || server.counters().await == [done, 0]).await;
        }
    }
}

#[tokio::test]
async fn of_two_hedges_only_the_first_to_begin_a_transaction_goes_on() {
    let (server, began) = (postgres().await, &AtomicU32::new(0));
    let pool = &server.pool;
    let call = policy("hedging = { delay = '0s', max_attempts = 3 }").execute(|_| async move {
        tokio::time::sleep(secs(0.01)).await;
        began.fetch_add(1, Relaxed);
        add(pool.clone()).await
    });
    assert_eq!((code(call.await), began.load(Relaxed)), ("OK", 1));
    assert_eq!(server.counters().await, [1, 0]);
}

#[tokio::test]
async fn a_task_whose_attempt_has_failed_rolls_back() {
    let server = postgres().await;
    let (go, gate) = oneshot::channel::<()>();
    let (mut gate, mut left) = (Some(gate), None);
    let call = policy(&retries(1, "0s")).execute(|_| {
        let (first, work) = (gate.take(), add(server.pool.clone()));
        let work = match first {
            Some(gate) => {
                let late = async { gate.await.map(|()| work).unwrap().await };
                left = Some(tokio::spawn(Nesting::current().scope(late)));
                None
            }
            None => Some(work),
        };
        async { work.ok_or(anyhow::anyhow!("the first attempt does not wait"))?.await }
    });
    assert_eq!(code(call.await), "OK");
    go.send(()).unwrap();
    assert_eq!(left.unwrap().await.unwrap().unwrap_err().to_string(), "INNER");
    assert_eq!(server.counters().await, [1, 0]);
}

#[tokio::test]
async fn a_timeout_counts_against_the_database_unless_the_body_waited_for_another_dependency() {
    let server = postgres().await;
    // The other dependency hangs, takes most of the time, or answers at once.
    for (other_takes, next) in [(9.0, "OK"), (1.6, "OK"), (0.0, "CIRCUIT_BROKEN")] {
        let database = quick("circuit_breaker.failure_threshold = 1");
        let (route, other) = (policy("timeout = '2s'"), policy("timeout = '1m'"));
        let ask = || {
            other.execute(async |_| {
                tokio::time::sleep(secs(other_takes)).await;
                Ok::<_, BoxError>(())
            })
        };
        let call = route.execute(|_| {
            database.transact(&server.pool, async |mut tx| {
                ask().await?;
                Ok::<_, BoxError>(tx.execute("SELECT pg_sleep(9)").await?)
            })
        });
        assert_eq!(code(call.await), "TIMEOUT");
        assert_eq!(
            code(database.execute(|_| server.pool.execute(ADD)).await),
            next,
            "{other_takes}"
        );
    }
}
