//! The obvious code makes no row twice, on PostgreSQL and on MySQL.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use axum::body::Body;
use axum::{Router, routing};
use http::{Request, StatusCode};
use sqlx::{Connection, Executor};
use tokio::time::sleep;
use tower::ServiceExt;
use tower_policy::{BoxError, PolicyError, Resend, Verdict};

use crate::databases::{ADD, ADD_TO_SECOND};
use crate::quick;
use crate::support::relay::{Mishap, Relay};
use crate::support::{code, eventually, policy, registry, retries, secs};

const DUPLICATE: &str = "INSERT INTO counters VALUES (1, 0)";

#[derive(Debug, thiserror::Error)]
enum AppError {
    #[error("the database failed")]
    Db(#[from] sqlx::Error),
    #[error(transparent)]
    Transparent(sqlx::Error),
    #[error("another transaction came first")]
    Conflict,
}

macro_rules! on_each_database {
    ($($name:ident),*) => {$(mod $name {
        use super::*;
        use crate::databases::$name as start;

        #[tokio::test]
        async fn a_commit_is_not_repeated_when_a_later_step_fails_or_times_out() {
            let server = start().await;
            let outer = format!("{}attempt_timeout = '1s'", retries(3, "0s"));
            let add = || quick("").transact(&server.pool, async |mut tx| tx.execute(ADD).await);
            for (stalls, expected) in [(0.0, "INNER"), (9.0, "TIMEOUT")] {
                let call = policy(&outer).execute(async |_| {
                    add().await?;
                    sleep(secs(stalls)).await;
                    Err::<(), BoxError>("the mail was not sent".into())
                });
                assert_eq!(code(call.await), expected);
            }
            let pool = server.pool.clone();
            let handler = async move || {
                quick("").execute(|_| pool.execute(ADD_TO_SECOND)).await.unwrap();
                StatusCode::BAD_GATEWAY
            };
            let app = Router::new().route("/", routing::get(handler)).layer(registry(&outer).layer("p"));
            assert_eq!(app.oneshot(Request::new(Body::empty())).await.unwrap().status(), 502);
            assert_eq!(server.counters().await, [2, 1]);
        }

        #[tokio::test]
        async fn a_transaction_that_was_rolled_back_lets_the_closure_around_it_go_again() {
            let server = start().await;
            let call = policy(&retries(3, "0s")).execute(async |attempt| {
                let add = quick("").transact(&server.pool, async |mut tx| {
                    tx.execute(ADD).await?;
                    if attempt.number() < 2 { Err(AppError::Conflict) } else { Ok(()) }
                });
                add.await.map_err(|error| error.code())
            });
            assert_eq!((code(call.await), server.counters().await), ("OK", vec![1, 0]));
        }

        #[tokio::test]
        async fn a_transaction_is_not_retried_after_another_has_committed_inside_it() {
            let (server, registry) = (start().await, registry(crate::QUICK));
            let conflict = |error: &AppError| {
                let verdict = Verdict::fault().neutral().resend(Resend::AsTransaction);
                matches!(error, AppError::Conflict).then_some(verdict)
            };
            registry.define("p", move |policy| policy.classify(conflict)).unwrap();
            let (policy, attempts) = (registry.policy("p"), AtomicU32::new(0));
            let call = policy.transact(&server.pool, async |mut tx| {
                let audit = policy.transact(&server.pool, async |mut tx| tx.execute(ADD_TO_SECOND).await);
                audit.await.unwrap();
                tx.execute(ADD).await?;
                if attempts.fetch_add(1, Relaxed) < 2 { Err(AppError::Conflict) } else { Ok(()) }
            });
            assert_eq!((code(call.await), server.counters().await), ("INNER", vec![0, 1]));
        }

        #[tokio::test]
        async fn a_statement_that_times_out_waiting_for_a_lock_is_not_sent_again() {
            let server = start().await;
            let mut holder = server.pool.begin().await.unwrap();
            holder.execute(ADD).await.unwrap();
            let not_sql = policy(&format!("{}attempt_timeout = '300ms'", retries(3, "0s")));
            for policy in [quick("attempt_timeout = '300ms'"), not_sql] {
                assert_eq!(code(policy.execute(|_| server.pool.execute(ADD)).await), "TIMEOUT");
            }
            holder.rollback().await.unwrap();
            eventually("both go through", async || server.counters().await == [2, 0]).await;
        }

        #[tokio::test]
        async fn an_own_transaction_whose_commit_is_answered_late_is_not_run_again() {
            let server = start().await;
            let relay = Relay::to(server.daemon.port).await;
            let pool = server.single(relay.port).await;
            relay.after("COMMIT", Mishap::Stall);
            let own = policy(&format!("{}attempt_timeout = '1s'", retries(3, "0s"))).as_transaction();
            let call = own.execute(async |_| {
                let mut connection = pool.acquire().await?.detach();
                let mut transaction = connection.begin().await?;
                transaction.execute(ADD).await?;
                Ok::<_, BoxError>(transaction.commit().await?)
            });
            assert_eq!((code(call.await), server.counters().await), ("TIMEOUT", vec![1, 0]));
        }

        #[tokio::test]
        async fn an_own_enum_hides_neither_a_lost_answer_nor_a_duplicate_key() {
            let server = start().await;
            let relay = Relay::to(server.daemon.port).await;
            for (done, wrap) in [(1, AppError::Db as fn(_) -> _), (2, AppError::Transparent)] {
                let (policy, pool) = (quick(""), server.single(relay.port).await);
                let run = |statement| {
                    let pool = &pool;
                    policy.execute(move |_| async move { pool.execute(statement).await.map_err(wrap) })
                };
                relay.after(ADD, Mishap::Cut);
                assert_eq!(code(run(ADD).await), "INNER");
                eventually("it has run once", async || server.counters().await == [done, 0]).await;
                for _ in 0..5 {
                    let Err(PolicyError::Inner(AppError::Db(error) | AppError::Transparent(error))) = run(DUPLICATE).await else {
                        panic!("the caller does not get the database's error");
                    };
                    assert!(error.as_database_error().unwrap().is_unique_violation());
                }
            }
        }

        #[tokio::test]
        async fn a_joined_transaction_takes_no_probe_slot_or_permit() {
            let server = start().await;
            let policy = quick(
                "circuit_breaker = { failure_threshold = 1, break_duration = '50ms' }\n\
                 bulkhead.max_concurrency = 1\nrate_limiter.max_requests = 3",
            );
            let reset = async |_| Err::<(), _>(sqlx::Error::Io(std::io::ErrorKind::ConnectionReset.into()));
            assert_eq!(code(policy.execute(reset).await), "INNER");
            sleep(secs(0.06)).await;
            for _ in 0..2 {
                let call = policy.transact(&server.pool, async |mut tx| {
                    let joined = policy.transact(&mut tx, async |mut tx| tx.execute(ADD).await);
                    Ok::<_, BoxError>(joined.await?)
                });
                call.await.unwrap();
            }
            assert_eq!(server.counters().await, [2, 0]);
        }
    })*};
}

on_each_database!(postgres, mariadb, oracle_mysql);

#[tokio::test]
async fn a_transaction_that_postgres_knows_to_be_read_only_is_no_write() {
    let server = crate::databases::postgres().await;
    let call = policy(&retries(2, "0s")).execute(async |_| {
        let read = quick("").transact(&server.pool, async |mut tx| {
            tx.execute("SET TRANSACTION READ ONLY; SELECT n FROM counters").await
        });
        read.await.unwrap();
        Err::<(), _>("a later step fails")
    });
    assert_eq!(code(call.await), "RETRY_EXHAUSTED");
}
