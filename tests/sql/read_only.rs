//! A server that takes no writes, as against a caller that has asked for none.

mod postgres {
    use sqlx::{Error, Executor};
    use tower_policy::PolicyError;

    use crate::databases::{ADD, postgres};
    use crate::quick;

    fn state<T: std::fmt::Debug>(result: Result<T, PolicyError<Error>>) -> String {
        let PolicyError::Inner(Error::Database(error)) = result.unwrap_err() else {
            panic!("it did not pass through")
        };
        error.code().unwrap().into()
    }

    #[tokio::test]
    async fn a_write_in_ones_own_read_only_transaction_passes_through() {
        let (server, policy) = (postgres().await, quick("circuit_breaker.failure_threshold = 1"));
        let pool = server.single(server.daemon.port).await;
        for _ in 0..2 {
            let whole = policy.transact(&pool, async |mut tx| {
                tx.execute("SET TRANSACTION READ ONLY").await?;
                tx.execute(ADD).await
            });
            assert_eq!(state(whole.await), "25006");
            let by_hand = policy.execute(|_| async {
                pool.begin_with("BEGIN READ ONLY").await?.execute(ADD).await
            });
            assert_eq!(state(by_hand.await), "25006");
        }
    }

    #[tokio::test]
    async fn a_write_on_ones_own_read_only_session_passes_through() {
        let (server, policy) = (postgres().await, quick("circuit_breaker.failure_threshold = 1"));
        let by_statement = server.single(server.daemon.port).await;
        by_statement.execute("SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY").await.unwrap();
        let url = format!("{}?options[default_transaction_read_only]=on", server.url());
        for pool in [by_statement, sqlx::Pool::connect_lazy(&url).unwrap()] {
            let whole = policy.transact(&pool, async |mut tx| tx.execute(ADD).await);
            assert_eq!(state(whole.await), "25006");
        }
    }

    #[tokio::test]
    async fn a_standby_opens_the_circuit() {
        let mut server = postgres().await;
        server.pool.close().await;
        server.daemon.stop("INT");
        std::fs::write(server.daemon.folder().join("data/standby.signal"), "").unwrap();
        server.daemon.start_again();
        let pool = sqlx::PgPool::connect(&server.url()).await.unwrap();
        for tables in ["", "timeout.enabled = false"] {
            let whole = quick(tables).transact(&pool, async |mut tx| tx.execute(ADD).await);
            assert_eq!(crate::support::code(whole.await), "CIRCUIT_BROKEN");
        }
        let listed = quick("sql.transient_codes = ['25006']");
        assert_eq!(
            crate::support::code(listed.execute(|_| pool.execute(ADD)).await),
            "CIRCUIT_BROKEN"
        );
    }
}

macro_rules! on_each_database {
    ($($database:ident: $start:ident),*) => {$(mod $database {
        use sqlx::mysql::MySqlDatabaseError;
        use sqlx::{Error, Executor};
        use tower_policy::PolicyError;

        use crate::databases::{self, ADD};
        use crate::quick;
        use crate::support::code;

        #[tokio::test]
        async fn a_refused_outfile_or_a_write_in_ones_own_read_only_session_passes_through() {
            let server = databases::$database().await;
            let pool = server.single(server.daemon.port).await;
            pool.execute("SET SESSION TRANSACTION READ ONLY").await.unwrap();
            let policy = quick("circuit_breaker.failure_threshold = 1");
            let export = "SELECT 1 INTO OUTFILE '/nowhere/export'";
            for (pool, statement, number) in [(&server.pool, export, 1290), (&pool, ADD, 1792)] {
                let alone = policy.execute(|_| pool.execute(statement)).await;
                let whole = policy.transact(pool, async |mut tx| tx.execute(statement).await).await;
                for result in [alone, whole] {
                    let Err(PolicyError::Inner(Error::Database(error))) = result else { panic!("{result:?}") };
                    assert_eq!(error.downcast_ref::<MySqlDatabaseError>().number(), number);
                }
            }
        }

        #[tokio::test]
        async fn a_server_that_has_become_read_only_opens_the_circuit() {
            let server = databases::$start().await;
            server.run("CREATE USER app@localhost; GRANT SELECT, UPDATE ON test.* TO app@localhost").await;
            server.run("SET GLOBAL read_only = ON").await;
            let pool = sqlx::MySqlPool::connect(&server.url().replace("root", "app")).await.unwrap();
            let alone = quick("").execute(|_| pool.execute(ADD)).await;
            let whole = quick("").transact(&pool, async |mut tx| tx.execute(ADD).await).await;
            assert_eq!([code(alone), code(whole)], ["CIRCUIT_BROKEN"; 2]);
        }
    })*};
}

on_each_database!(mariadb: mariadb_with_accounts, oracle_mysql: oracle_mysql);
