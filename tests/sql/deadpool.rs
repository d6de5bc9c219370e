//! `transact` keeps the same promises on tokio-postgres with deadpool as on sqlx.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use deadpool_postgres::{GenericClient, Manager, Pool, PoolError};
use tokio::sync::Barrier;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Error, NoTls};
use tower_policy::{Policy, PolicyError};

use crate::databases::{ADD, ADD_TO_SECOND, postgres};
use crate::support::relay::{Mishap, Relay};
use crate::support::{code, eventually, registry};
use crate::{QUICK, quick};

fn pool(port: u16, size: usize) -> Pool {
    let config = format!("host=127.0.0.1 port={port} user=postgres").parse().unwrap();
    Pool::builder(Manager::new(config, NoTls)).max_size(size).build().unwrap()
}

#[derive(Debug, thiserror::Error)]
enum Own {
    #[error("no connection")]
    Pool(#[from] PoolError),
    #[error("a statement failed")]
    Statement(#[from] Error),
}

#[derive(Debug, thiserror::Error)]
enum Transparent {
    #[error(transparent)]
    Pool(#[from] PoolError),
    #[error(transparent)]
    Statement(#[from] Error),
}

async fn run(policy: &Policy, pool: &Pool, statements: &str) -> Result<(), PolicyError<Own>> {
    policy.transact(pool, async |tx| Ok(tx.batch_execute(statements).await?)).await
}

async fn run_transparent(policy: &Policy, pool: &Pool, statements: &str) -> &'static str {
    let call =
        policy.transact(pool, async |tx| Ok::<_, Transparent>(tx.batch_execute(statements).await?));
    code(call.await)
}

async fn statement_timeout(client: &impl GenericClient) -> Result<String, Error> {
    Ok(client.query_one("SHOW statement_timeout", &[]).await?.get(0))
}

#[tokio::test]
async fn each_code_is_retried_as_the_table_says_however_it_is_wrapped() {
    let server = postgres().await;
    let pool = pool(server.daemon.port, 2);
    let client = pool.get().await.unwrap();
    let policy = quick(
        "retry.max_retries = 1\ncircuit_breaker.enabled = false\n\
         sql = { conflict_retries = 1, transient_codes = ['55p03'] }",
    );
    let cases = [
        ("08001 57P01 53300 55P03", "RETRY_EXHAUSTED", "RETRY_EXHAUSTED"),
        ("40001 40P01 08006 40003", "INNER", "RETRY_EXHAUSTED"),
        ("23505 25006 42601 57014", "INNER", "INNER"),
    ];
    for (states, alone, whole) in cases {
        for state in states.split(' ') {
            let raise = format!("DO $$ BEGIN RAISE EXCEPTION USING ERRCODE = '{state}'; END $$");
            let send = || client.batch_execute(&raise);
            let statements = [
                code(policy.execute(|_| send()).await),
                code(policy.execute(|_| async { send().await.map_err(PoolError::from) }).await),
                code(policy.execute(|_| async { send().await.map_err(Own::from) }).await),
                code(policy.execute(|_| async { send().await.map_err(Transparent::from) }).await),
            ];
            assert_eq!(statements, [alone; 4], "{state}");
            assert_eq!(code(run(&policy, &pool, &raise).await), whole, "{state}");
            assert_eq!(run_transparent(&policy, &pool, &raise).await, whole, "{state}");
        }
    }
}

#[tokio::test]
async fn an_io_error_in_encoding_a_statement_is_no_lost_connection() {
    let server = postgres().await;
    let pool = pool(server.daemon.port, 1);
    let policy = quick("circuit_breaker.failure_threshold = 1");
    for _ in 0..2 {
        assert_eq!(code(run(&policy, &pool, "SELECT '\0'").await), "INNER");
    }
}

#[tokio::test]
async fn the_loser_of_a_deadlock_begins_afresh_and_the_circuit_stays_closed() {
    let server = postgres().await;
    let pool = pool(server.daemon.port, 2);
    let policy = quick("circuit_breaker.failure_threshold = 1");
    let (barrier, runs) = (&Barrier::new(2), &AtomicU32::new(0));
    let cross = |first: &'static str, second: &'static str| {
        policy.transaction(&pool, move |tx| {
            Box::pin(async move {
                let is_first_round = runs.fetch_add(1, Relaxed) < 2;
                tx.execute(first, &[]).await?;
                if is_first_round {
                    barrier.wait().await;
                }
                Ok::<_, PoolError>(tx.execute(second, &[]).await?)
            })
        })
    };
    let (one, other) = tokio::join!(cross(ADD, ADD_TO_SECOND), cross(ADD_TO_SECOND, ADD));
    assert_eq!((code(one), code(other)), ("OK", "OK"));
    assert!(runs.load(Relaxed) >= 3);
    assert_eq!(server.counters().await, [2, 2]);
}

#[tokio::test]
async fn an_unanswered_commit_is_unknown_and_neither_retried_nor_replaced() {
    let server = postgres().await;
    let relay = Relay::to(server.daemon.port).await;
    let pool = pool(relay.port, 1);
    for (done, mishap) in (1..).zip([Mishap::Cut, Mishap::Stall]) {
        let registry = registry(&format!("{QUICK}attempt_timeout = '1s'"));
        registry.define("p", |policy| policy.fallback_value(())).unwrap();
        relay.after("COMMIT", mishap);
        assert_eq!(code(run(&registry.policy("p"), &pool, ADD).await), "COMMIT_UNKNOWN");
        assert_eq!(pool.status().size, 0);
        eventually("it is committed once", async || server.counters().await == [done, 0]).await;
    }
}

#[tokio::test]
async fn a_constraint_that_fails_at_commit_is_a_statements_error() {
    let server = postgres().await;
    server.run("CREATE TABLE later (id integer UNIQUE DEFERRABLE INITIALLY DEFERRED)").await;
    let pool = pool(server.daemon.port, 1);
    let result = run(&quick(""), &pool, "INSERT INTO later VALUES (1), (1)").await;
    let Err(PolicyError::Inner(Own::Statement(error))) = result else { panic!("{result:?}") };
    assert_eq!((error.code(), pool.status().size), (Some(&SqlState::UNIQUE_VIOLATION), 1));
}

#[tokio::test]
async fn a_connection_lost_before_commit_is_retried() {
    let server = postgres().await;
    let relay = Relay::to(server.daemon.port).await;
    let pool = pool(relay.port, 1);
    for at in ["BEGIN", "UPDATE"] {
        relay.after(at, Mishap::Cut);
        assert_eq!(code(run(&quick(""), &pool, ADD).await), "OK");
        relay.after(at, Mishap::Cut);
        assert_eq!(run_transparent(&quick(""), &pool, ADD).await, "OK");
    }
    assert_eq!(server.counters().await, [4, 0]);
}

#[tokio::test]
async fn a_joined_part_commits_with_its_owner_and_a_failure_that_is_ignored_commits_nothing() {
    let server = postgres().await;
    let (pool, policy) = (pool(server.daemon.port, 1), quick(""));
    let task = tokio::spawn(async move {
        let mut codes = Vec::new();
        for (statement, gives_up) in
            [(ADD_TO_SECOND, true), ("SELEKT", false), (ADD_TO_SECOND, false)]
        {
            let call = policy.transact(&pool, async |mut tx| {
                tx.batch_execute(ADD).await?;
                let part = policy.transact(&mut tx, async |tx| {
                    let _ignored = tx.batch_execute(statement).await;
                    anyhow::ensure!(!gives_up);
                    Ok(())
                });
                anyhow::Ok(part.await.is_ok())
            });
            codes.push(code(call.await));
        }
        codes
    });
    assert_eq!(task.await.unwrap(), ["INNER", "INNER", "OK"]);
    assert_eq!(server.counters().await, [1, 1]);
}

#[tokio::test]
async fn an_enclosing_policy_repeats_a_read_only_transaction_and_no_other() {
    let server = postgres().await;
    let (pool, inner) = (pool(server.daemon.port, 1), quick(""));
    let outer = crate::support::policy(&crate::support::retries(1, "0s"));
    for (statement, expected) in [("SET TRANSACTION READ ONLY", 2), (ADD, 1)] {
        let runs = AtomicU32::new(0);
        let call = outer.execute(|_| async {
            runs.fetch_add(1, Relaxed);
            run(&inner, &pool, statement).await.unwrap();
            Err::<(), _>("a later step failed")
        });
        call.await.unwrap_err();
        assert_eq!(runs.load(Relaxed), expected);
    }
}

#[tokio::test]
async fn the_deadline_limits_statements_and_never_raises_the_users_own_limit() {
    let server = postgres().await;
    let pool = pool(server.daemon.port, 1);
    pool.get().await.unwrap().batch_execute("SET statement_timeout = '5s'").await.unwrap();
    for (timeout, is_users) in [("1m", true), ("4s", false)] {
        let policy = quick(&format!("timeout = '{timeout}'"));
        let seen =
            policy.transact(&pool, async |tx| Ok::<_, Own>(statement_timeout(&**tx).await?)).await;
        assert_eq!(seen.unwrap() == "5s", is_users);
        assert_eq!(statement_timeout(&pool.get().await.unwrap()).await.unwrap(), "5s");
    }
}

#[tokio::test]
async fn a_retry_does_not_queue_behind_its_own_abandoned_statement() {
    let (server, runs) = (postgres().await, AtomicU32::new(0));
    let pool = pool(server.daemon.port, 1);
    let call = quick("attempt_timeout = '1s'").transact(&pool, async |tx| {
        tx.batch_execute(ADD).await?;
        if runs.fetch_add(1, Relaxed) == 0 {
            tx.batch_execute("SELECT pg_sleep(600)").await?;
        }
        Ok::<_, Own>(())
    });
    assert_eq!((code(call.await), server.counters().await), ("OK", vec![1, 0]));
}

#[tokio::test]
async fn a_caller_that_leaves_hands_on_no_open_transaction_and_no_busy_connection() {
    let server = postgres().await;
    let (pool, policy) = (pool(server.daemon.port, 1), quick(""));
    let is_asleep = async || {
        let sleepers = "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
        sqlx::query_scalar(sleepers).fetch_one(&server.pool).await.unwrap()
    };
    let slow = format!("{ADD}; SELECT pg_sleep(600)");
    tokio::select! {
        result = run(&policy, &pool, &slow) => panic!("{result:?}"),
        () = eventually("the statement runs", is_asleep) => {}
    }
    // Inside a transaction, this would not show elsewhere.
    pool.get().await.unwrap().batch_execute(ADD_TO_SECOND).await.unwrap();
    assert_eq!((server.counters().await, is_asleep().await), (vec![0, 1], true));
}

#[tokio::test]
async fn a_busy_pool_leaves_the_circuit_closed_and_a_server_that_is_down_opens_it() {
    let mut server = postgres().await;
    let pool = pool(server.daemon.port, 1);
    let policy = || quick("retry.max_retries = 3\nattempt_timeout = '50ms'");

    let held = pool.get().await.unwrap();
    assert_eq!(code(run(&policy(), &pool, ADD).await), "RETRY_EXHAUSTED");

    drop(held);
    server.daemon.stop("INT");
    let policy = || quick("retry.max_retries = 9");
    assert_eq!(code(run(&policy(), &pool, ADD).await), "CIRCUIT_BROKEN");
    assert_eq!(run_transparent(&policy(), &pool, ADD).await, "CIRCUIT_BROKEN");
}

#[tokio::test]
async fn a_write_in_ones_own_read_only_transaction_or_session_passes_through() {
    let server = postgres().await;
    let pool = pool(server.daemon.port, 1);
    let policy = quick("circuit_breaker.failure_threshold = 1");
    let own_transaction = format!("SET TRANSACTION READ ONLY; {ADD}");
    assert_eq!(code(run(&policy, &pool, &own_transaction).await), "INNER");

    let own_session = "SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY";
    pool.get().await.unwrap().batch_execute(own_session).await.unwrap();
    assert_eq!(code(run(&policy, &pool, ADD).await), "INNER");
}

#[tokio::test]
async fn after_a_failover_the_connections_to_the_old_primary_are_closed() {
    let server = postgres().await;
    server.run("ALTER DATABASE postgres SET default_transaction_read_only = on").await;
    let pool = pool(server.daemon.port, 8);
    drop(futures_util::future::try_join_all((0..8).map(|_| pool.get())).await.unwrap());
    server.run("BEGIN READ WRITE; ALTER DATABASE postgres RESET ALL; COMMIT").await;
    assert_eq!(pool.status().available, 8);
    assert_eq!(code(run(&quick("retry.max_retries = 1"), &pool, ADD).await), "OK");
    assert_eq!((server.counters().await, pool.status().size), (vec![1, 0], 1));
}

#[tokio::test]
async fn a_block_that_has_committed_is_not_sent_again_when_its_session_is_ended() {
    const BLOCK: &str = "DO $$ BEGIN
        UPDATE counters SET n = n + 1; COMMIT;
        PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(1);
    END $$";

    let server = postgres().await;
    let pool = pool(server.daemon.port, 2);
    let call =
        quick("").execute(async |_| Ok::<_, Own>(pool.get().await?.batch_execute(BLOCK).await?));
    assert_eq!((code(call.await), server.counters().await), ("INNER", vec![1, 1]));
}
