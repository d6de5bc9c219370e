//! What a transaction does to its pool, and what it makes of the pool's state.

/// Statements that differ between the databases.
struct Words {
    sleep: &'static str,
    /// Gives the statement timeout as text, and sets it to 5 s.
    show_limit: &'static str,
    set_limit: &'static str,
    /// Between `prepare` and `promote`, makes a new connection refuse writes as the old primary's do.
    demote: &'static str,
    prepare: &'static str,
    promote: &'static str,
}

const POSTGRES: Words = Words {
    sleep: "SELECT pg_sleep(600)",
    show_limit: "SHOW statement_timeout",
    set_limit: "SET statement_timeout = '5s'",
    demote: "SELECT 1",
    prepare: "ALTER DATABASE postgres SET default_transaction_read_only = on",
    promote: "BEGIN READ WRITE; ALTER DATABASE postgres RESET ALL; COMMIT",
};

const MARIADB: Words = Words {
    sleep: "SELECT BENCHMARK(100000000000, MD5('x'))",
    show_limit: "SELECT CAST(@@max_statement_time AS CHAR)",
    set_limit: "SET max_statement_time = 5",
    demote: "SET @is_demoted = 1",
    prepare: "CREATE TRIGGER demoted BEFORE UPDATE ON counters FOR EACH ROW
        IF @is_demoted THEN SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1290,
        MESSAGE_TEXT = 'running with the --read-only option'; END IF",
    promote: "SELECT 1",
};

const MYSQL: Words = Words {
    sleep: "SELECT BENCHMARK(100000000000, SHA2('x', 256))",
    show_limit: "SELECT CAST(@@max_execution_time AS CHAR)",
    set_limit: "SET max_execution_time = 5000",
    ..MARIADB
};

macro_rules! on_each_database {
    ($($database:ident: $words:ident),*) => {$(mod $database {
        use std::sync::atomic::AtomicU32;
        use std::sync::atomic::Ordering::Relaxed;

        use sqlx::pool::PoolOptions;
        use sqlx::{Error, Executor, Row};

        use super::$words as WORDS;
        use crate::databases::{ADD, $database as start};
        use crate::quick;
        use crate::support::{code, secs};

        #[tokio::test]
        async fn a_retry_does_not_queue_behind_its_own_abandoned_statement() {
            let (server, runs) = (start().await, &AtomicU32::new(0));
            let call = quick("attempt_timeout = '1s'").transaction(&server.pool, |mut tx| Box::pin(async move {
                tx.execute(ADD).await?;
                if runs.fetch_add(1, Relaxed) == 0 {
                    tx.execute(WORDS.sleep).await?;
                }
                Ok::<_, Error>(())
            }));
            assert_eq!((code(call.await), server.counters().await), ("OK", vec![1, 0]));
        }

        #[tokio::test]
        async fn the_users_own_statement_timeout_is_never_raised_and_is_there_afterwards() {
            let server = start().await;
            let pool = server.single(server.daemon.port).await;
            pool.execute(WORDS.set_limit).await.unwrap();
            let show = async || pool.fetch_one(WORDS.show_limit).await.unwrap().get::<String, _>(0);
            let users = show().await;
            for (timeout, commits) in [("1m", true), ("4s", true), ("4s", false)] {
                let seen = &parking_lot::Mutex::new(String::new());
                let call = quick(&format!("timeout = '{timeout}'")).transaction(&pool, |mut tx| Box::pin(async move {
                    *seen.lock() = tx.fetch_one(WORDS.show_limit).await?.get(0);
                    if commits { Ok(()) } else { Err(Error::RowNotFound) }
                }));
                assert_eq!(call.await.is_ok(), commits);
                assert_eq!(*seen.lock() == users, timeout == "1m", "{}", seen.lock());
                assert_eq!(show().await, users);
            }
        }

        #[tokio::test]
        async fn connections_to_a_server_that_has_become_read_only_are_closed() {
            let server = start().await;
            server.run(WORDS.prepare).await;
            let pool = server.pool.options().clone().connect_lazy(&server.url()).unwrap();
            let mut stale = Vec::new();
            for _ in 0..8 {
                let mut connection = pool.acquire().await.unwrap();
                connection.execute(WORDS.demote).await.unwrap();
                stale.push(connection);
            }
            drop(stale);
            server.run(WORDS.promote).await;
            crate::support::eventually("they are idle", async || pool.num_idle() == 8).await;
            let call = quick("").transaction(&pool, |mut tx| Box::pin(async move { tx.execute(ADD).await }));
            assert_eq!((code(call.await), server.counters().await), ("OK", vec![1, 0]));
        }

        #[tokio::test]
        async fn a_busy_pool_leaves_the_circuit_closed_and_a_server_that_is_down_opens_it() {
            let mut server = start().await;
            let options = || PoolOptions::new().max_connections(1).acquire_timeout(secs(0.3));
            server.pool.close().await;
            server.pool = options().connect_lazy(&server.url()).unwrap();
            let pool = &server.pool.clone();
            let add = async |tables| {
                let policy = quick(&format!("retry.max_retries = 3\n{tables}"));
                code(policy.transaction(pool, |mut tx| Box::pin(async move { tx.execute(ADD).await })).await)
            };

            let mut held = None;
            crate::support::eventually("it connects", async || {
                held = pool.acquire().await.ok();
                held.is_some()
            }).await;
            assert_eq!([add("").await, add("attempt_timeout = '50ms'").await], ["RETRY_EXHAUSTED"; 2]);
            let alone = quick("retry.max_retries = 3").execute(|_| pool.execute(ADD));
            assert_eq!(code(alone.await), "RETRY_EXHAUSTED");

            held.unwrap().close().await.unwrap();
            server.daemon.stop("TERM");
            assert_eq!([add("").await, add("attempt_timeout = '50ms'").await], ["CIRCUIT_BROKEN"; 2]);
        }
    })*};
}

on_each_database!(postgres: POSTGRES, mariadb: MARIADB, oracle_mysql: MYSQL);
