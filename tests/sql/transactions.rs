//! What holds for transactions on each of sqlx's databases.

macro_rules! on_each_database {
    ($($database:ident),*) => {$(mod $database {
        use std::sync::atomic::AtomicU32;
        use std::sync::atomic::Ordering::Relaxed;

        use sqlx::{Error, Executor};
        use tokio::sync::Barrier;
        use tower_policy::{Fault, PolicyError};

        use crate::databases::{ADD, ADD_TO_SECOND, $database as start};
        use crate::support::relay::{Mishap, Relay};
        use crate::support::{code, eventually, registry};
        use crate::{QUICK, quick};

        #[tokio::test]
        async fn the_loser_of_a_deadlock_begins_afresh_and_the_circuit_stays_closed() {
            let server = start().await;
            let policy = quick("circuit_breaker.failure_threshold = 1\nhedging.delay = '0s'");
            let (barrier, runs) = (&Barrier::new(2), &AtomicU32::new(0));
            let cross = |first, second| policy.transaction(&server.pool, move |mut tx| Box::pin(async move {
                let is_first_round = runs.fetch_add(1, Relaxed) < 2;
                tx.execute(first).await?;
                if is_first_round {
                    barrier.wait().await;
                }
                tx.execute(second).await
            }));
            let (one, other) = tokio::join!(cross(ADD, ADD_TO_SECOND), cross(ADD_TO_SECOND, ADD));
            assert_eq!((code(one), code(other)), ("OK", "OK"));
            assert!(runs.load(Relaxed) >= 3);
            assert_eq!(server.counters().await, [2, 2]);
        }

        #[tokio::test]
        async fn an_async_closure_that_borrows_is_a_body_in_a_spawned_task_and_can_join() {
            let server = start().await;
            let (pool, policy) = (server.pool.clone(), quick(""));
            let task = tokio::spawn(async move {
                let statements = vec![ADD, ADD];
                policy.transact(&pool, async |mut tx| {
                    for statement in &statements {
                        tx.execute(*statement).await?;
                    }
                    policy.transact(&mut tx, async |mut tx| tx.execute(ADD_TO_SECOND).await).await?;
                    anyhow::Ok(statements.len())
                }).await
            });
            assert_eq!((task.await.unwrap().unwrap(), server.counters().await), (2, vec![2, 1]));
        }

        #[tokio::test]
        async fn a_wrong_statement_or_an_error_of_the_bodys_rolls_back_and_passes() {
            let (server, runs) = (start().await, &AtomicU32::new(0));
            for last in ["INSERT INTO counters VALUES (1, 0)", "SELEKT", "SELECT 1"] {
                let result: Result<(), _> = quick("").transaction(&server.pool, |mut tx| Box::pin(async move {
                    runs.fetch_add(1, Relaxed);
                    tx.execute(ADD).await?;
                    tx.execute(last).await?;
                    anyhow::bail!("insufficient funds")
                })).await;
                assert_eq!(code(result), "INNER");
            }
            assert_eq!((runs.load(Relaxed), server.counters().await), (3, vec![0, 0]));
        }

        #[tokio::test]
        async fn an_unanswered_commit_is_unknown_and_neither_retried_nor_replaced() {
            let server = start().await;
            let relay = Relay::to(server.daemon.port).await;
            let cases = [(Mishap::Cut, ""), (Mishap::Stall, "timeout = '1s'"), (Mishap::Stall, "attempt_timeout = '1s'")];
            for (done, (mishap, limit)) in (1..).zip(cases) {
                let (pool, registry) = (server.single(relay.port).await, registry(&format!("{QUICK}{limit}")));
                registry.define("p", |policy| policy.fallback_value(())).unwrap();
                relay.after("COMMIT", mishap);
                let error = registry.policy("p").transaction(&pool, |mut tx| Box::pin(async move {
                    tx.execute(ADD).await.map(drop)
                })).await.unwrap_err();

                assert_eq!((error.code(), error.status().as_u16()), ("COMMIT_UNKNOWN", 500));
                match (error, mishap) {
                    (PolicyError::CommitUnknown { cause: Fault::Error(Error::Io(_)), .. }, Mishap::Cut) => {}
                    (PolicyError::CommitUnknown { cause: Fault::Timeout { .. }, .. }, Mishap::Stall) => {}
                    other => panic!("{other:?}"),
                }
                eventually("it is committed once", async || server.counters().await == [done, 0]).await;
            }
        }

        #[tokio::test]
        async fn an_enclosing_policy_does_not_repeat_an_unanswered_commit() {
            let server = start().await;
            let relay = Relay::to(server.daemon.port).await;
            for (done, mishap) in (1..).zip([Mishap::Cut, Mishap::Stall]) {
                let (pool, inner) = (server.single(relay.port).await, quick(""));
                relay.after("COMMIT", mishap);
                let result = quick("attempt_timeout = '1s'").idempotent().execute(|_| {
                    inner.transaction(&pool, |mut tx| Box::pin(async move { tx.execute(ADD).await }))
                }).await;
                assert_eq!(code(result.map_err(PolicyError::flatten)), "COMMIT_UNKNOWN");
                eventually("it is committed once", async || server.counters().await == [done, 0]).await;
            }
        }

        #[derive(Debug, thiserror::Error)]
        #[error(transparent)]
        struct Opaque(#[from] Error);

        #[tokio::test]
        async fn a_connection_lost_before_commit_is_retried() {
            let server = start().await;
            let relay = Relay::to(server.daemon.port).await;
            let pool = server.single(relay.port).await;
            for at in ["BEGIN", "UPDATE"] {
                relay.after(at, Mishap::Cut);
                quick("").transaction(&pool, |mut tx| Box::pin(async move {
                    tx.execute(ADD).await.map_err(Opaque)
                })).await.unwrap();
            }
            assert_eq!(server.counters().await, [2, 0]);
        }

        #[tokio::test]
        async fn a_statement_whose_connection_broke_goes_again_only_if_idempotent() {
            let server = start().await;
            let relay = Relay::to(server.daemon.port).await;
            let pool = server.single(relay.port).await;

            relay.after("UPDATE", Mishap::Cut);
            assert_eq!(code(quick("").execute(|_| pool.execute(ADD)).await), "INNER");
            assert_eq!(server.counters().await, [1, 0]);

            relay.after("UPDATE", Mishap::Cut);
            assert_eq!(code(quick("").idempotent().execute(|_| pool.execute(ADD)).await), "OK");
            assert_eq!(server.counters().await, [3, 0]);
        }

        #[tokio::test]
        async fn a_timeout_leaves_no_pooled_connection_in_a_transaction() {
            let server = start().await;
            let relay = Relay::to(server.daemon.port).await;
            let pool = server.single(relay.port).await;
            for (done, at) in (1..).zip(["BEGIN", "UPDATE"]) {
                relay.after(at, Mishap::Stall);
                let result = quick("timeout = '500ms'").transaction(&pool, |mut tx| Box::pin(async move {
                    tx.execute(ADD).await
                })).await;
                assert_eq!(code(result), "TIMEOUT");

                // Inside a transaction, this would not show elsewhere.
                pool.execute(ADD_TO_SECOND).await.unwrap();
                assert_eq!(server.counters().await, [0, done]);
            }
        }

        #[tokio::test]
        async fn a_joined_part_that_failed_keeps_its_owner_from_committing() {
            let (server, policy) = (start().await, &quick(""));
            let result = policy.transaction(&server.pool, |mut tx| Box::pin(async move {
                let half_done: Result<(), _> = policy.transaction(&mut tx, |mut tx| Box::pin(async move {
                    tx.execute(ADD).await?;
                    Err(Error::RowNotFound)
                })).await;
                assert_eq!(code(half_done), "INNER");
                tx.execute(ADD_TO_SECOND).await
            })).await;
            assert!(result.unwrap_err().to_string().contains("joined transaction failed"));
            assert_eq!(server.counters().await, [0, 0]);
        }

        #[tokio::test]
        async fn a_statement_is_retried_across_a_restart() {
            let mut server = start().await;
            server.pool.close().await;
            server.daemon.stop("TERM");
            let pool = sqlx::pool::PoolOptions::new().acquire_timeout(std::time::Duration::from_millis(200));
            server.pool = pool.connect_lazy(&server.url()).unwrap();
            let policy = quick("retry.max_retries = 500\nretry.max_delay = '50ms'\ncircuit_breaker.enabled = false");
            policy.execute(|attempt| {
                if attempt.number() == 1 {
                    server.daemon.start_again();
                }
                server.pool.execute(ADD)
            }).await.unwrap();
            assert_eq!(server.counters().await, [1, 0]);
        }
    })*};
}

on_each_database!(postgres, mariadb, oracle_mysql);
