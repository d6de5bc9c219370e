use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use sqlx::{AssertSqlSafe, Error, Executor};
use tower_policy::PolicyError;

use crate::databases::{ADD, ADD_TO_SECOND, postgres};
use crate::support::observe::Log;
use crate::support::{code, eventually, registry};
use crate::{QUICK, quick};

const SERIALIZABLE: &str =
    "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; SELECT sum(n) FROM counters";

fn raise(code: &str) -> AssertSqlSafe<String> {
    AssertSqlSafe(format!("DO $$ BEGIN RAISE EXCEPTION USING ERRCODE = '{code}'; END $$"))
}

#[tokio::test]
async fn each_code_is_retried_as_the_table_says() {
    let server = postgres().await;
    let policy = quick(
        "retry.max_retries = 1\ncircuit_breaker.enabled = false\n\
         sql = { conflict_retries = 1, transient_codes = ['55p03'], transaction_codes = [23505] }",
    );
    let cases = [
        (
            "08001 08004 57P01 57P02 57P03 57P05 25P03 53300 55P03",
            ["RETRY_EXHAUSTED", "RETRY_EXHAUSTED"],
        ),
        ("40001 40P01 23505 08000 08003 08006 08007 08P01 40003", ["INNER", "RETRY_EXHAUSTED"]),
        ("23503 25006 42601 57014", ["INNER", "INNER"]),
    ];
    for (states, expected) in cases {
        for state in states.split(' ') {
            let alone = policy.execute(|_| server.pool.execute(raise(state))).await;
            let whole = policy.transaction(&server.pool, |mut tx| {
                Box::pin(async move { tx.execute(raise(state)).await })
            });
            assert_eq!([code(alone), code(whole.await)], expected, "{state}");
        }
    }
}

#[tokio::test]
async fn a_serialization_failure_in_a_statement_or_at_commit_writes_once() {
    let server = &postgres().await;
    for (done, at_commit) in [(1, false), (2, true)] {
        let (runs, ends) = (&AtomicU32::new(0), &AtomicU32::new(0));
        let call = quick("").transaction(&server.pool, |mut tx| {
            Box::pin(async move {
                let is_first = runs.fetch_add(1, Relaxed) == 0;
                tx.execute(SERIALIZABLE).await?;
                if is_first && !at_commit {
                    server.run("UPDATE counters SET n = n").await;
                }
                tx.execute(ADD).await?;
                if is_first {
                    // Each has read what the other writes, and the other commits first.
                    let mut other = server.pool.begin().await?;
                    other.execute(SERIALIZABLE).await?;
                    other.execute(ADD_TO_SECOND).await?;
                    other.commit().await?;
                }
                Ok::<_, Error>(ends.fetch_add(1, Relaxed))
            })
        });
        call.await.unwrap();
        assert_eq!((runs.load(Relaxed), ends.load(Relaxed)), (2, done));
        assert_eq!(server.counters().await[0], done as i32);
    }
}

#[tokio::test]
async fn a_constraint_that_fails_at_commit_is_known_to_have_failed() {
    let server = postgres().await;
    server.run("CREATE TABLE later (id integer UNIQUE DEFERRABLE INITIALLY DEFERRED)").await;
    let call = quick("").transaction(&server.pool, |mut tx| {
        Box::pin(async move { tx.execute("INSERT INTO later VALUES (1), (1)").await })
    });
    assert_eq!(code(call.await), "INNER");
}

#[tokio::test]
async fn a_body_that_ignores_a_failed_statement_does_not_succeed() {
    let server = postgres().await;
    let call = quick("").transaction(&server.pool, |mut tx| {
        Box::pin(async move {
            tx.execute(ADD).await?;
            Ok::<_, Error>(tx.execute("SELEKT").await.is_ok())
        })
    });
    assert_eq!(code(call.await), "INNER");
    assert_eq!(server.counters().await, [0, 0]);
}

/// Fails the first time.
async fn part(connection: &mut sqlx::PgConnection, runs: &Log) -> Result<(), Error> {
    runs.push("part");
    connection.execute(ADD_TO_SECOND).await?;
    if runs.lines().len() == 2 {
        connection.execute(raise("40001")).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_nested_transaction_runs_once_and_the_owner_retries_the_whole() {
    let server = &postgres().await;
    let registry = registry(QUICK);
    registry.define("p", |policy| policy.fallback_value(())).unwrap();
    for (done, joins) in [(1, true), (2, false)] {
        let (inner, runs) = (&registry.policy("p"), &Log::default());
        let call = quick("").transaction(&server.pool, |mut tx| {
            Box::pin(async move {
                runs.push("owner");
                tx.execute(ADD).await?;
                match joins {
                    true => {
                        inner
                            .transaction(&mut tx, |mut tx| {
                                Box::pin(async move { part(&mut tx, runs).await })
                            })
                            .await
                    }
                    false => {
                        inner
                            .transaction(&server.pool, |mut tx| {
                                Box::pin(async move { part(&mut tx, runs).await })
                            })
                            .await
                    }
                }
            })
        });
        call.await.map_err(PolicyError::flatten).unwrap();
        assert_eq!(runs.lines(), ["owner", "part", "owner", "part"]);
        assert_eq!(server.counters().await, [done, done]);
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the order was not saved")]
struct OrderError(#[from] Error);

#[tokio::test]
async fn a_policy_that_looks_inside_an_error_of_the_users_knows_its_code() {
    let (server, causes) = (postgres().await, Log::default());
    let (registry, seen) = (registry(QUICK), causes.clone());
    let define = move |policy: tower_policy::PolicyBuilder| {
        policy
            .look_inside(|error: &OrderError| error)
            .on_retry(move |event| seen.push(event.fault().unwrap().cause().unwrap()))
    };
    registry.define("p", define).unwrap();
    let call = registry.policy("p").execute(|attempt| {
        let running =
            server.pool.execute(raise(["57P03", "53300", "23505"][attempt.number() as usize]));
        async { running.await.map_err(OrderError) }
    });
    assert_eq!(code(call.await), "INNER");
    assert_eq!(causes.lines(), ["57P03", "53300"]);
}

#[tokio::test]
async fn a_transaction_fits_in_an_axum_handler() {
    use axum::extract::{Path, State};

    async fn add(
        State(pool): State<sqlx::PgPool>,
        Path(id): Path<String>,
    ) -> Result<String, PolicyError<Error>> {
        let (policy, id) = (quick(""), id.as_str());
        let add = "UPDATE counters SET n = n + 1 WHERE id::text = $1 RETURNING n::text";
        policy
            .transaction(&pool, |mut tx| {
                Box::pin(async move { sqlx::query_scalar(add).bind(id).fetch_one(&mut *tx).await })
            })
            .await
    }
    let server = postgres().await;
    let app =
        axum::Router::new().route("/{id}", axum::routing::get(add)).with_state(server.pool.clone());
    let url = crate::support::servers::serve(app).await;
    let answer = crate::support::servers::client().get(format!("{url}/2")).send().await.unwrap();
    assert_eq!(answer.text().await.unwrap(), "1");
}

#[tokio::test]
async fn only_a_code_that_is_known_to_mean_a_rollback_proves_one_at_commit() {
    let server = postgres().await;
    let refuse = "CREATE TABLE later (code text);
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN RAISE EXCEPTION USING ERRCODE = NEW.code; END $$;
        CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON later INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION refuse()";
    server.run(refuse).await;
    for (state, expected) in
        [("P0001", "INNER"), ("XX000", "COMMIT_UNKNOWN"), ("57014", "COMMIT_UNKNOWN")]
    {
        let insert = move || sqlx::query("INSERT INTO later VALUES ($1)").bind(state);
        let call = quick("").transaction(&server.pool, |mut tx| {
            Box::pin(async move { tx.execute(insert()).await })
        });
        assert_eq!(code(call.await), expected, "{state}");
    }
}

#[tokio::test]
async fn sixteen_serializable_transactions_on_one_row_all_commit_without_the_long_waits() {
    let (server, waits) = (postgres().await, Log::default());
    let (registry, seen) = (registry("extends = 'sql'"), waits.clone());
    let note =
        move |event: &tower_policy::Event<'_>| seen.push(event.duration().unwrap().as_millis());
    registry.define("p", |policy| policy.on_retry(note)).unwrap();
    let add = || {
        registry.policy("p").transaction(&server.pool, |mut tx| {
            Box::pin(async move {
                tx.execute(SERIALIZABLE).await?;
                tx.execute(ADD).await
            })
        })
    };
    let results = futures_util::future::join_all((0..16).map(|_| add())).await;
    assert_eq!(results.into_iter().map(code).collect::<Vec<_>>(), ["OK"; 16]);
    assert_eq!(server.counters().await, [16, 0]);
    let waits: Vec<u64> = waits.lines().iter().map(|wait| wait.parse().unwrap()).collect();
    assert!((5..=15).contains(&waits[0]) && waits.iter().all(|wait| *wait <= 1_000), "{waits:?}");
}

#[tokio::test]
async fn an_insert_that_outlasts_pgbouncers_timeout_is_sent_once() {
    let server = postgres().await;
    let (_pgbouncer, pool) = server.behind_pgbouncer("query_timeout = 0.3").await;
    let (slow, sent) = ("INSERT INTO counters SELECT 3, 0 FROM pg_sleep(2)", AtomicU32::new(0));
    let call = quick("").execute(|_| {
        sent.fetch_add(1, Relaxed);
        pool.execute(slow)
    });
    let error = call.await.unwrap_err().into_inner().unwrap().into_database_error().unwrap();
    assert_eq!((error.code().as_deref(), sent.load(Relaxed)), (Some("08P01"), 1));
    eventually("the server commits it", async || server.counters().await.len() == 3).await;

    let call =
        quick("").transaction(&pool, |mut tx| Box::pin(async move { tx.execute(ADD).await }));
    assert_eq!(code(call.await), "OK");
}

#[tokio::test]
async fn a_write_to_a_standby_goes_again_once_that_is_promoted() {
    let mut server = postgres().await;
    server.pool.close().await;
    server.daemon.stop("INT");
    std::fs::write(server.daemon.folder().join("data/standby.signal"), "").unwrap();
    server.daemon.start_again();
    server.pool = sqlx::Pool::connect_lazy(&server.url()).unwrap();

    let (server, codes) = (&server, &Log::default());
    let call = quick("").transaction(&server.pool, |mut tx| {
        Box::pin(async move {
            let result = tx.execute(ADD).await;
            if let Err(Error::Database(error)) = &result {
                codes.push(error.code().unwrap());
                server.run("SELECT pg_promote()").await;
            }
            result
        })
    });
    assert_eq!((code(call.await), codes.lines()), ("OK", vec!["25006".into()]));
    assert_eq!(server.counters().await, [1, 0]);
}

#[tokio::test]
async fn a_missing_or_mistyped_parameter_passes_through_and_opens_no_circuit() {
    const SUM: &str = "SELECT $1::int8 + 1";

    let server = postgres().await;
    let (policy, pool) = (quick(""), &server.single(server.daemon.port).await);
    // sqlx keeps the statement, and with it the type of its parameter.
    sqlx::query(SUM).bind(1_i64).execute(pool).await.unwrap();
    for _ in 0..4 {
        let missing = policy.execute(|_| sqlx::query(SUM).execute(pool)).await;
        let too_short =
            policy.transact(pool, async |mut tx| tx.execute(sqlx::query(SUM).bind(1_i16)).await);
        for result in [missing, too_short.await] {
            let Err(PolicyError::Inner(Error::Database(error))) = result else {
                panic!("{result:?}")
            };
            assert_eq!(error.code().as_deref(), Some("08P01"));
        }
    }
    assert_eq!(code(policy.execute(|_| pool.execute(ADD)).await), "OK");
}

#[tokio::test]
async fn a_procedure_that_has_committed_is_not_called_again_when_its_session_is_ended() {
    let server = postgres().await;
    server
        .run(
            "CREATE PROCEDURE batch() LANGUAGE plpgsql AS $$ BEGIN
                 UPDATE counters SET n = n + 1; COMMIT;
                 PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(1);
             END $$",
        )
        .await;
    let error = quick("").execute(|_| server.pool.execute("CALL batch()")).await.unwrap_err();
    assert_eq!(server.counters().await, [1, 1]);
    let error = error.into_inner().unwrap().into_database_error().unwrap();
    assert_eq!(error.code().as_deref(), Some("57P01"));
}

#[tokio::test]
async fn a_transaction_says_once_that_it_ignores_endpoints() {
    let (server, log) = (postgres().await, Log::of_tracing());
    let policy = quick("endpoints.urls = ['http://127.0.0.1:1']");
    for _ in 0..2 {
        policy.transact(&server.pool, async |mut tx| tx.execute(ADD).await).await.unwrap();
    }
    assert_eq!(log.with("ignores `endpoints`").len(), 1);
}
