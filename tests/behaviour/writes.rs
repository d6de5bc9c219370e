//! No attempt is repeated or hedged once a write inside it may have taken effect.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::TryFutureExt;
use http::{Method, Request, Response};
use tokio::time::sleep;
use tower::util::BoxCloneSyncService;
use tower::{Layer, service_fn};
use tower_policy::layers::{RetryLayer, RetryOptions, TimeoutLayer, TimeoutOptions};
use tower_policy::{BoxError, Fault, JobOutcome, Nesting, Policy, PolicyError, PolicyService};
use tower_policy::{Resend, Verdict};

use crate::support::dependency::{Act, Dependency, FAIL, OK, Trouble};
use crate::support::observe::Log;
use crate::support::{code, policy, registry, retries, secs};

type Server = BoxCloneSyncService<Request<String>, Response<String>, BoxError>;
type Sent = Result<(), PolicyError<BoxError>>;

/// A server whose every request does `act`.
fn server(dependency: &Dependency, act: Act) -> Server {
    let dependency = dependency.clone();
    Server::new(service_fn(move |_| {
        let attempt = dependency.attempt(act);
        async { Ok(Response::new(attempt.await?.to_string())) }
    }))
}

fn client(dependency: &Dependency, act: Act) -> PolicyService<Server> {
    registry("").layer("p").layer(server(dependency, act))
}

fn request(method: Method) -> Request<String> {
    Request::builder().method(method).uri("http://shop/").body(String::new()).unwrap()
}

async fn post(client: &PolicyService<Server>) -> Sent {
    client.send(request(Method::POST)).await.map(drop)
}

fn retrying() -> Policy {
    policy(&retries(3, "1s"))
}

#[tokio::test(start_paused = true)]
async fn a_post_ends_the_retries_around_it_whether_it_succeeds_fails_or_is_cut_off() {
    for (act, expected) in [(OK, "INNER"), (FAIL, "INNER"), (Act::Hang, "TIMEOUT")] {
        let shop = Dependency::new();
        let client = client(&shop, act);
        let outer = policy(&format!("{}attempt_timeout = '1s'", retries(3, "0s")));
        let result = outer.execute(async |_| {
            _ = post(&client).await;
            Err::<(), _>("a later step fails")
        });
        assert_eq!((code(result.await), shop.calls().len()), (expected, 1), "{act:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_post_and_patch_are_writes() {
    for (method, sent) in
        [(Method::PATCH, 1), (Method::PUT, 4), (Method::DELETE, 4), (Method::GET, 4)]
    {
        let shop = Dependency::new();
        let client = client(&shop, FAIL);
        _ = retrying().execute(|_| client.send(request(method.clone()))).await;
        assert_eq!(shop.calls().len(), sent, "{method}");
    }
}

#[tokio::test(start_paused = true)]
async fn attempts_before_the_write_are_retried_and_the_fallback_still_applies() {
    let (shop, registry) = (Dependency::new(), registry(&retries(5, "1s")));
    registry.define("p", |policy| policy.fallback_value("sorry")).unwrap();
    let client = &client(&shop, OK);
    let result = registry.policy("p").execute(|attempt| async move {
        if attempt.number() == 2 {
            post(client).await.unwrap();
        }
        Err::<&str, _>("it fails")
    });
    assert_eq!((result.await.unwrap(), shop.calls(), shop.clock.now()), ("sorry", vec![2.0], 2.0));
}

#[tokio::test(start_paused = true)]
async fn a_mark_on_the_inner_call_or_the_outer_lifts_the_rule() {
    let shop = Dependency::new();
    let client = client(&shop, FAIL);
    let marked = client.idempotent();
    _ = retrying().execute(|_| post(&marked)).await;
    _ = retrying().idempotent().execute(|_| post(&client)).await;
    let between = policy("").idempotent();
    _ = retrying().execute(|_| between.execute(|_| post(&client))).await;
    assert_eq!(shop.calls().len(), 12);
}

#[tokio::test(start_paused = true)]
async fn a_write_reaches_every_depth_and_no_classifier_overrules_it() {
    let (shop, outer) = (Dependency::new(), registry(&retries(3, "0s")));
    let insists = |_: &Trouble| Some(Verdict::fault().resend(Resend::Always));
    outer.define("p", move |policy| policy.classify(insists)).unwrap();
    let (client, between) = (client(&shop, OK), policy(""));
    let result = outer.policy("p").execute(async |_| {
        between.execute(|_| post(&client)).await.unwrap();
        Err::<(), _>(Trouble::Down)
    });
    assert_eq!((code(result.await), shop.calls().len()), ("INNER", 1));
}

#[tokio::test(start_paused = true)]
async fn a_key_lets_only_the_layers_that_have_it_resend() {
    let keyed = || {
        let mut request = request(Method::POST);
        request.headers_mut().insert("idempotency-key", fastrand::u32(..).into());
        request
    };
    let shop = Dependency::new();
    let client = client(&shop, FAIL);
    _ = retrying().execute(|_| client.send(keyed())).await;
    assert_eq!(shop.calls().len(), 1);
    _ = registry(&retries(3, "0s")).layer("p").layer(client).send(keyed()).await;
    assert_eq!(shop.calls().len(), 1 + 4);
}

#[tokio::test(start_paused = true)]
async fn single_layers_report_a_write_to_the_policy_around_them() {
    let shop = Dependency::new();
    let timeout = TimeoutLayer::new(TimeoutOptions::default()).unwrap();
    let retry = RetryLayer::new(RetryOptions::default()).unwrap();
    let client = retry.layer(timeout.layer(server(&shop, FAIL)));
    _ = retrying().execute(|_| client.send(request(Method::POST))).await;
    assert_eq!(shop.calls().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_log_says_once_why_there_was_no_retry() {
    let (log, shop, outer) = (Log::of_tracing(), Dependency::new(), retrying());
    let client = client(&shop, FAIL);
    for _ in 0..3 {
        _ = outer.execute(|_| post(&client)).await;
    }
    let lines = log.with("was not retried");
    assert!(lines.len() == 1 && lines[0].contains("client.idempotent()"), "{lines:?}");
}

#[tokio::test(start_paused = true)]
async fn no_hedge_runs_beside_a_write_even_on_other_tasks() {
    let pessimistic = "timeout = { timeout = '1m', timeout_type = 'pessimistic' }";
    for (delay, tables) in [("0s", ""), ("1s", ""), ("3s", ""), ("0s", pessimistic)] {
        let shop = Dependency::new();
        let client = client(&shop, Act::Succeed(5.0));
        let outer =
            policy(&format!("hedging = {{ delay = '{delay}', max_attempts = 3 }}\n{tables}"));
        let result = outer.execute_owned(move |_| {
            let client = client.clone();
            async move {
                sleep(secs(2.0)).await;
                // A hedge that swallows its refusal must not win.
                Ok::<_, ()>(post(&client).await.is_ok())
            }
        });
        assert!(result.await.unwrap(), "{delay} {tables}");
        assert_eq!((shop.calls(), shop.clock.now()), (vec![2.0], 7.0));
    }
}

#[test]
fn of_hedges_on_threads_only_one_writes() {
    let outer = policy("hedging = { delay = '0s', max_attempts = 4 }");
    for _ in 0..50 {
        let (rows, database) = (Arc::new(AtomicU32::new(0)), policy("extends = 'sql'"));
        let inserted = rows.clone();
        let result = outer.execute_blocking_owned(move |_| {
            database.execute_blocking(|_| Ok::<_, ()>(inserted.fetch_add(1, SeqCst)))
        });
        assert_eq!((code(result), rows.load(SeqCst)), ("OK", 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_that_a_failed_attempt_left_behind_writes_only_if_no_other_attempt_has() {
    // The retry comes after 1 s.
    for (writes_after, attempts) in [(0.5, 1), (1.5, 2)] {
        let (shop, mut tasks) = (Dependency::new(), Vec::new());
        let client = client(&shop, OK);
        let result = policy(&retries(1, "1s")).execute(|attempt| {
            let client = client.clone();
            tasks.push(tokio::spawn(Nesting::current().scope(async move {
                sleep(secs(if attempt.number() == 0 { writes_after } else { 0.0 })).await;
                post(&client).await
            })));
            async { Err::<(), _>("it fails") }
        });
        _ = result.await;
        assert_eq!(tasks.len(), attempts);
        let first = tasks.remove(0).await.unwrap();
        let was_refused =
            matches!(first, Err(PolicyError::Fault { fault: Fault::DuplicateWrite, .. }));
        assert_eq!((was_refused, shop.calls().len()), (attempts == 2, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn work_under_before_retry_or_no_nesting_is_no_write_of_the_attempt() {
    let (login, api, inner) = (Dependency::new(), Dependency::new(), registry(&retries(1, "0s")));
    let client = client(&login, OK);
    let for_token = client.clone();
    let refresh = move |next| {
        let client = for_token.clone();
        async move { post(&client).await.ok().map(|()| next) }
    };
    inner.define("p", |policy| policy.before_retry(refresh)).unwrap();
    let result = retrying().execute(async |_| {
        api.call(&inner.policy("p"), &[FAIL, OK]).await.unwrap();
        Nesting::none().scope(post(&client)).await.unwrap();
        Err::<(), _>("a later step fails")
    });
    assert_eq!((code(result.await), login.calls().len()), ("RETRY_EXHAUSTED", 8));
}

#[tokio::test(start_paused = true)]
async fn a_write_behind_a_cached_fetch_reaches_the_caller_who_started_it() {
    let (shop, cache) = (Dependency::new(), policy("cache = {}"));
    let client = client(&shop, Act::Succeed(5.0));
    let outer = policy(&format!("{}attempt_timeout = '1s'", retries(9, "9s")));
    let result = outer.execute(|_| {
        let client = client.clone();
        cache
            .cached("quote")
            .execute_owned(move |_| client.send(request(Method::POST)).map_ok(drop))
    });
    assert_eq!((code(result.await), shop.calls().len()), ("TIMEOUT", 1));
}

#[tokio::test(start_paused = true)]
async fn a_job_goes_again_after_a_write_or_a_timeout() {
    let shop = Dependency::new();
    let client = client(&shop, FAIL);
    assert!(matches!(retrying().run_job(0, |_| post(&client)).await, JobOutcome::Again { .. }));
    let database = policy("extends = 'sql'\nattempt_timeout = '1s'");
    let timed_out = database.run_job(0, |_| shop.attempt(Act::Hang)).await;
    assert!(matches!(timed_out, JobOutcome::Again { attempts: 1, .. }));
}

#[tokio::test(start_paused = true)]
async fn sql_that_times_out_goes_again_only_if_it_is_idempotent_and_is_never_hedged() {
    let tables = format!("{}attempt_timeout = '5s'\nhedging.delay = '1s'\n", retries(1, "0s"));
    let sql = || policy(&format!("extends = 'sql'\n{tables}"));
    for (policy, attempts) in
        [(sql(), 1), (policy(&tables).as_transaction(), 1), (sql().idempotent(), 3)]
    {
        let database = Dependency::new();
        _ = database.call(&policy, &[Act::Hang]).await;
        assert!(database.calls().len().min(3) == attempts, "{:?}", database.calls());
    }
}

#[tokio::test(start_paused = true)]
async fn a_statement_counts_as_a_write_unless_it_never_reached_the_database() {
    let database = registry("sql.transient_codes = ['55P03']");
    let never_sent = |error: &std::io::Error| {
        (error.kind() == ErrorKind::ConnectionRefused)
            .then(|| Verdict::fault().resend(Resend::Always))
    };
    database.define("p", move |policy| policy.classify(never_sent)).unwrap();
    let database = database.policy("p");
    for (kind, attempts) in [(ErrorKind::ConnectionRefused, 4), (ErrorKind::ConnectionReset, 1)] {
        let mut made = 0;
        _ = retrying()
            .execute(|_| {
                made += 1;
                database.execute(async |_| Err::<(), _>(std::io::Error::from(kind)))
            })
            .await;
        assert_eq!(made, attempts, "{kind}");
    }
}
