//! What holds for MySQL and MariaDB alone.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use sqlx::Executor;

use crate::databases::{self, ADD};
use crate::quick;
use crate::support::code;

macro_rules! on_each_database {
    ($($database:ident),*) => {$(mod $database {
        use std::sync::atomic::AtomicU32;
        use std::sync::atomic::Ordering::Relaxed;

        use sqlx::{AssertSqlSafe, Error, Executor};
        use tokio::sync::Barrier;

        use crate::databases::{ADD, ADD_TO_SECOND, $database as start};
        use crate::quick;
        use crate::support::code;

        #[tokio::test]
        async fn each_number_is_retried_as_the_table_says() {
            let server = start().await;
            let policy = quick(
                "retry.max_retries = 1\ncircuit_breaker.enabled = false\nsql = { transient_codes = [1317], conflict_retries = 1 }",
            );
            let cases: [(&[u16], _); 3] = [
                (&[1040, 1047, 1203, 1226, 1836, 1317], ["RETRY_EXHAUSTED", "RETRY_EXHAUSTED"]),
                (&[1020, 1205, 1213, 3101, 1053, 1927, 2013], ["INNER", "RETRY_EXHAUSTED"]),
                (&[1062, 1064, 1290], ["INNER", "INNER"]),
            ];
            for (numbers, expected) in cases {
                for number in numbers {
                    let signal =
                        || AssertSqlSafe(format!("SIGNAL SQLSTATE '45000' SET MYSQL_ERRNO = {number}"));
                    let alone = policy.execute(|_| server.pool.execute(signal())).await;
                    let whole = policy.transaction(&server.pool, |mut tx| {
                        Box::pin(async move { tx.execute(signal()).await })
                    });
                    assert_eq!([code(alone), code(whole.await)], expected, "{number}");
                }
            }
        }

        #[tokio::test]
        async fn a_body_that_ignores_a_deadlock_does_not_succeed() {
            let server = start().await;
            let (barrier, runs) = (&Barrier::new(2), &AtomicU32::new(0));
            let cross = |first, second| {
                quick("").transaction(&server.pool, move |mut tx| {
                    Box::pin(async move {
                        runs.fetch_add(1, Relaxed);
                        tx.execute(first).await?;
                        barrier.wait().await;
                        Ok::<_, Error>(tx.execute(second).await.is_ok())
                    })
                })
            };
            let (one, other) = tokio::join!(cross(ADD, ADD_TO_SECOND), cross(ADD_TO_SECOND, ADD));
            let mut codes = [code(one), code(other)];
            codes.sort();
            assert_eq!((codes, runs.load(Relaxed)), (["INNER", "OK"], 2));
            assert_eq!(server.counters().await, [1, 1]);
        }
    })*};
}

on_each_database!(mariadb, oracle_mysql);

// Only MariaDB has this setting.
#[tokio::test]
async fn a_row_that_has_changed_since_the_snapshot_is_a_conflict() {
    let (server, runs) = (&databases::mariadb().await, &AtomicU32::new(0));
    server.run("SET GLOBAL innodb_snapshot_isolation = ON").await;
    let pool = server.single(server.daemon.port).await;
    let call = quick("circuit_breaker.failure_threshold = 1").transaction(&pool, |mut tx| {
        Box::pin(async move {
            tx.execute("SELECT n FROM counters").await?;
            if runs.fetch_add(1, Relaxed) == 0 {
                server.run(ADD).await;
            }
            tx.execute(ADD).await
        })
    });
    assert_eq!((code(call.await), runs.load(Relaxed)), ("OK", 2));
    assert_eq!(server.counters().await, [2, 0]);
}
