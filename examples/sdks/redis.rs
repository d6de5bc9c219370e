//! The redis crate, under the feature `redis`. There is no glue.

use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::{AsyncCommands, Client, RedisError, RedisResult};
use tower_policy::{Policy, PolicyError};

async fn connect(url: &str) -> RedisResult<ConnectionManager> {
    // The policy does the retrying.
    let config = ConnectionManagerConfig::new().set_number_of_retries(0);
    ConnectionManager::new_with_config(Client::open(url)?, config).await
}

async fn visits(
    policy: &Policy,
    redis: &ConnectionManager,
) -> Result<u64, PolicyError<RedisError>> {
    policy.idempotent().execute(|_| async { redis.clone().get("visits").await }).await
}

async fn visit(policy: &Policy, redis: &ConnectionManager) -> Result<u64, PolicyError<RedisError>> {
    policy.execute(|_| async { redis.clone().incr("visits", 1).await }).await
}

mod tests {
    use std::sync::atomic::AtomicU32;
    use std::sync::atomic::Ordering::Relaxed;
    use std::time::Duration;

    use tower_policy::GiveUp;

    use super::*;
    use crate::databases::redis::Redis;
    use crate::databases::relay::{Mishap, Relay};
    use crate::databases::{
        PATIENT, TOUCHY, TWO_RETRIES, code, eventually, policy, status_within_a_second,
    };

    #[derive(Debug, thiserror::Error)]
    #[error("the cache failed")]
    struct Own(#[from] RedisError);

    #[derive(Debug, thiserror::Error)]
    #[error(transparent)]
    struct Transparent(#[from] RedisError);

    async fn start() -> (Redis, ConnectionManager) {
        let server = Redis::start().await;
        server.ask::<()>("SET visits 0");
        let redis = connect(&server.url()).await.unwrap();
        (server, redis)
    }

    async fn through(relay: &Relay, server: &Redis) -> ConnectionManager {
        let url = server.url().replace(&server.0.port.to_string(), &relay.port.to_string());
        connect(&url).await.unwrap()
    }

    async fn stop(server: &mut Redis, redis: &ConnectionManager) {
        server.ask::<()>("SAVE");
        server.0.stop("KILL");
        let ping = async || redis::cmd("PING").exec_async(&mut redis.clone()).await;
        eventually("the manager knows", async || ping().await.unwrap_err().is_connection_refusal())
            .await;
    }

    async fn increment<E: From<RedisError>>(redis: &ConnectionManager) -> Result<u64, E> {
        Ok(redis.clone().incr("visits", 1).await?)
    }

    /// The codes of an INCR whose error is bare, a source, and hidden. `prepare` runs before each.
    async fn in_each_wrapper(
        policy: &Policy,
        mut prepare: impl AsyncFnMut() -> ConnectionManager,
    ) -> [&'static str; 3] {
        let bare = visit(policy, &prepare().await).await;
        let redis = prepare().await;
        let own = policy.execute(|_| increment::<Own>(&redis)).await;
        let redis = prepare().await;
        let transparent = policy.execute(|_| increment::<Transparent>(&redis)).await;
        [code(bare), code(own), code(transparent)]
    }

    #[tokio::test]
    async fn a_read_and_a_refused_write_outlast_a_restart() {
        let ((mut server, redis), policy) = (start().await, policy(PATIENT));
        let unaware = connect(&server.url()).await.unwrap();
        stop(&mut server, &redis).await;
        let (read, write, ()) =
            tokio::join!(visits(&policy, &unaware), visit(&policy, &redis), async {
                tokio::time::sleep(Duration::from_millis(100)).await;
                server.0.start_again();
            });
        assert_eq!((code(read), write.unwrap()), ("OK", 1));
    }

    #[tokio::test]
    async fn only_under_resp3_does_the_first_write_after_a_restart_get_a_new_connection() {
        let ((mut server, resp2), policy) = (start().await, policy(PATIENT));
        let resp3 = connect(&format!("{}?protocol=resp3", server.url())).await.unwrap();
        server.0.stop("KILL");
        server.0.start_again();
        eventually("it is up", async || server.connect().is_ok()).await;
        tokio::time::sleep(Duration::from_millis(100)).await;
        assert_eq!(code(visit(&policy, &resp3).await), "OK");
        assert_eq!(code(visit(&policy, &resp2).await), "INNER");
        assert_eq!(visit(&policy, &resp2).await.unwrap(), 2);
    }

    #[tokio::test]
    async fn a_wrong_type_is_not_retried_and_opens_no_circuit() {
        let ((server, redis), policy) = (start().await, policy(TOUCHY));
        server.ask::<()>("DEL visits");
        server.ask::<()>("LPUSH visits ada");
        assert_eq!(in_each_wrapper(&policy, async || redis.clone()).await, ["INNER"; 3]);
        assert_eq!(server.count("incrby"), 3);

        server.ask::<()>("SET visits many");
        assert_eq!(code(visits(&policy, &redis).await), "INNER");
        server.ask::<()>("SET visits 1");
        assert_eq!(code(visit(&policy, &redis).await), "OK");
    }

    #[tokio::test]
    async fn a_server_that_is_not_ready_is_retried_and_only_its_own_trouble_opens_the_circuit() {
        let (_server, redis) = start().await;
        let cases = [("LOADING CLUSTERDOWN", "CIRCUIT_BROKEN"), ("TRYAGAIN", "RETRY_EXHAUSTED")];
        for (replies, expected) in cases {
            for reply in replies.split(' ') {
                let policy = policy(&format!(
                    "{TWO_RETRIES}\ncircuit_breaker = {{ failure_threshold = 2, counts = 'attempts' }}"
                ));
                let script = format!("return redis.error_reply('{reply} not now')");
                let call = policy.execute(|_| async {
                    redis::cmd("EVAL").arg(&script).arg(0).exec_async(&mut redis.clone()).await
                });
                assert_eq!(code(call.await), expected, "{reply}");
            }
        }
    }

    #[tokio::test]
    async fn a_script_that_fails_halfway_runs_once() {
        let ((server, redis), policy) = (start().await, policy(TWO_RETRIES));
        for (runs, reply) in (1..).zip(["BUSY", "READONLY", "OOM"]) {
            let script =
                format!("redis.call('incr', 'visits') return redis.error_reply('{reply} no')");
            let call = policy.execute(|_| async {
                redis::cmd("EVAL").arg(&script).arg(0).exec_async(&mut redis.clone()).await
            });
            assert_eq!((code(call.await), server.ask("GET visits")), ("INNER", runs), "{reply}");
        }
    }

    #[tokio::test]
    async fn a_pipeline_that_ran_in_part_is_sent_once_and_an_aborted_transaction_goes_again() {
        let ((server, redis), policy) = (start().await, policy(TWO_RETRIES));
        let mut pipeline = redis::pipe();
        pipeline.incr("visits", 1).cmd("EVAL").arg("return redis.error_reply('TRYAGAIN x')").arg(0);
        let call = policy.execute(|_| async { pipeline.exec_async(&mut redis.clone()).await });
        assert_eq!((code(call.await), server.ask("GET visits")), ("INNER", 1));

        server.ask::<()>("CONFIG SET min-replicas-to-write 1");
        let mut transaction = redis::pipe();
        transaction.atomic().incr("visits", 1);
        let call = policy.execute(|_| async { transaction.exec_async(&mut redis.clone()).await });
        assert_eq!((code(call.await), server.ask("GET visits")), ("RETRY_EXHAUSTED", 1));
    }

    #[tokio::test]
    async fn a_write_whose_answer_is_lost_or_late_is_sent_once_unless_it_is_marked() {
        let (server, _) = start().await;
        let relay = Relay::to(server.0.port).await;
        let prepare = async |mishap| {
            relay.after("INCRBY", mishap);
            through(&relay, &server).await
        };
        // It is the driver's own timeout that ends a stall here, and the policy's below.
        for mishap in [Mishap::Cut, Mishap::Stall] {
            let codes = in_each_wrapper(&policy(TWO_RETRIES), async || prepare(mishap).await).await;
            assert_eq!(codes, ["INNER"; 3]);
        }
        let hasty = policy(&format!("{TWO_RETRIES}\nattempt_timeout = '200ms'"));
        assert_eq!(code(visit(&hasty, &prepare(Mishap::Stall).await).await), "TIMEOUT");
        assert_eq!(server.ask::<u64>("GET visits"), 7);

        let marked = policy(TWO_RETRIES).idempotent();
        assert_eq!(visit(&marked, &prepare(Mishap::Cut).await).await.unwrap(), 9);
    }

    #[tokio::test]
    async fn attempts_are_as_many_as_allowed_and_the_give_up_is_found() {
        let ((mut server, redis), attempts) = (start().await, AtomicU32::new(0));
        stop(&mut server, &redis).await;
        let policy = policy(TWO_RETRIES);
        let call = policy.execute(|_| {
            attempts.fetch_add(1, Relaxed);
            increment::<RedisError>(&redis)
        });
        let error = std::io::Error::other(call.await.unwrap_err());
        assert_eq!(GiveUp::find(&error).unwrap().code(), "RETRY_EXHAUSTED");
        assert_eq!(attempts.load(Relaxed), 3);
        assert_eq!(in_each_wrapper(&policy, async || redis.clone()).await, ["RETRY_EXHAUSTED"; 3]);
    }

    #[tokio::test]
    async fn in_a_closure_that_runs_sql_a_refusal_by_redis_neither_repeats_nor_blames_it() {
        let (mut server, redis) = start().await;
        stop(&mut server, &redis).await;
        let database = policy("extends = 'sql'\ncircuit_breaker.failure_threshold = 1");
        for _ in 0..2 {
            assert_eq!(code(database.execute(|_| increment::<Own>(&redis)).await), "INNER");
        }
    }

    #[tokio::test]
    async fn a_routes_deadline_ends_the_retries() {
        let (mut server, redis) = start().await;
        stop(&mut server, &redis).await;
        let slow = "retry = { max_retries = 9, base_delay = '10s', use_jitter = false }";
        let (sender, mut codes) = tokio::sync::mpsc::unbounded_channel();
        let handler = move || async move {
            sender.send(code(visits(&policy(slow), &redis).await)).unwrap();
        };
        // A wait that would pass the deadline is not begun, so the fault comes out as it is.
        // The call ends while the handler can still answer, and does not wait to be dropped.
        assert_eq!(status_within_a_second(axum::routing::get(handler)).await, 200);
        assert_eq!(codes.recv().await, Some("INNER"));
    }
}
