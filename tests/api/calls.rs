use std::io;
use std::time::Duration;

use http::Extensions;
use tower_policy::*;

use crate::is_error;
use crate::support::secs;

fn hook(event: &Event<'_>) {
    let _: (&str, Option<&str>, Option<u32>, Option<Duration>) =
        (event.policy(), event.operation(), event.attempt(), event.duration());
    let Some(fault): Option<FaultView<'_>> = event.fault() else { return };
    let _: (Option<&io::Error>, Option<&u8>, String) =
        (fault.error(), fault.downcast_ref(), fault.to_string());
    let _: (Option<http::StatusCode>, Option<u8>, Option<&str>, bool) =
        (fault.status(), fault.grpc_code(), fault.cause(), fault.is_timeout());
}

fn everywhere<O, M>(builder: Builder<O>, predicate: impl IntoPredicate<M> + Clone) -> Builder<O> {
    builder.retry_if(predicate.clone()).break_if(predicate.clone()).fallback_if(predicate)
}

fn all_in_code(policy: PolicyBuilder) -> PolicyBuilder {
    let policy = everywhere(everywhere(policy, |_: &io::Error| true), |_: http::StatusCode| true);
    let _ = (
        Verdict::pass(),
        Resend::Always,
        Resend::IfIdempotent,
        Resend::AsTransaction,
        Resend::Never,
    );
    everywhere(policy, |_: &FaultView<'_>| true)
        .rate_limiter(|options| options)
        .timeout(secs(60.0))
        .hedging(|options| options)
        .bulkhead(|options| options)
        .circuit_breaker(|options| options)
        .retry(|options| options.base_delay(secs(0.0)))
        .attempt_timeout(secs(10.0))
        .chaos(|options| options)
        .http(|options| options)
        .options(|options: &mut PolicyOptions| options.chaos = None)
        .fault_if(|value: &u32| *value == 0)
        .classify(|_: &io::Error| {
            Some(
                Verdict::fault()
                    .neutral()
                    .resend(Resend::IfRepeatable)
                    .cause("io")
                    .retry_after(secs(0.0)),
            )
        })
        .look_inside(|error: &anyhow::Error| error.as_ref())
        .fallback(async |error: PolicyError<io::Error>| Err::<String, _>(error))
        .fallback_value(7u8)
        .fallback_response(async |_: http::request::Parts, error: PolicyError<()>| error.code())
        .on_retry(hook)
        .on_break(hook)
        .on_half_open(hook)
        .on_reset(hook)
        .on_timeout(hook)
        .on_fallback(hook)
}

#[tokio::test]
async fn every_way_to_make_a_call() -> Result<(), BoxError> {
    let registry = Registry::default();
    registry.define("p", all_in_code)?;
    registry.extend("db", "sql")?;
    let policy: Policy = registry.policy("p").operation("op").idempotent();
    let call = |attempt: Attempt| {
        let _: (Option<tokio::time::Instant>, Option<Duration>) =
            (attempt.deadline(), attempt.remaining());
        Ok::<_, io::Error>(attempt.number())
    };
    let later = move |attempt| std::future::ready(call(attempt));
    let results = [
        tokio::spawn(policy.execute(later)).await?,
        policy.as_transaction().execute_owned(later).await,
        policy.execute_or(later, async |error| Err(error)).await,
        policy.execute_blocking(call),
        policy.execute_blocking_or(call, Err),
        policy.execute_blocking_owned(call),
    ];
    assert_eq!(results.map(Result::unwrap), [1; 6]);
    match policy.run_job(3, later).await {
        JobOutcome::Done(number) => assert_eq!(number, 3),
        JobOutcome::Again { after, attempts, error, .. } => panic!("{after:?} {attempts} {error}"),
        JobOutcome::GiveUp(error) => panic!("{error}"),
    }
    registry.drain();
    tokio::spawn(policy.stay_connected(async |_: Attempt| Ok::<_, io::Error>(()))).await??;
    Ok(())
}

#[test]
fn every_way_to_load_and_verify() {
    type Load<T> = fn(&str) -> Result<T, ConfigError>;
    let _: [Load<Registry>; 4] =
        [Registry::from_toml, Registry::from_json, Registry::from_yaml, |path| {
            Registry::from_file(path)
        }];
    let _: [Load<Config>; 4] =
        [Config::from_toml, Config::from_json, Config::from_yaml, |path| Config::from_file(path)];
    let (figment, registry) = (figment::Figment::new(), Registry::from(Config::default()));
    assert!(
        Registry::from_env().is_ok()
            && Config::from_env().is_ok()
            && Registry::from_figment(&figment).is_err()
    );
    let error = Config::from_figment(&figment).unwrap_err();
    assert_eq!((error.source_name(), error.key()), ("the figment", None));

    let _handle = registry.policy("typo").operation("op");
    let undefined: UndefinedPolicies = registry.verify().unwrap_err();
    assert!(
        undefined.names().any(|name| name == "typo") && undefined.operations("typo").eq(["op"])
    );
    let _: fn(&Registry) -> Result<(), InstallError> = Registry::install;
    let _: (Option<&Registry>, fn(&str) -> Policy) = (Registry::installed(), Policy::named);
    let _ = [InstallError::AlreadyInstalled, InstallError::EmptyName];
    is_error::<ConfigError>();
    is_error::<InstallError>();
    is_error::<UndefinedPolicies>();
}

#[allow(dead_code, reason = "it need only compile")]
async fn marks_the_cache_and_nesting(policy: Policy, pool: sqlx::PgPool) -> Result<(), BoxError> {
    let estimate = Cost::estimate(9);
    estimate.settle(1);
    let policy =
        policy.priority(Priority::Low).plan("pro").cost(estimate).cost(1).faults_as_errors();
    let call = |attempt: Attempt| Ok::<_, io::Error>(attempt.endpoint().is_some());
    let later = move |attempt| std::future::ready(call(attempt));
    let cached = || -> CachedCall<'_, bool> { policy.cached("key").heap_size(|_| 0) };
    let Cached { value, stale, .. } = cached().execute(later).await?;
    let _: (bool, Option<Duration>) = (value, stale.map(|Stale { age, .. }| age));
    let _: [bool; 2] = [*cached().execute_owned(later).await?, *cached().execute_blocking(call)?];
    policy.purge("key");
    policy.purge_all();
    policy.transact(&pool, async |mut tx| sqlx::query("SELECT 1").execute(&mut *tx).await).await?;
    let _: Option<Attempt> =
        Nesting::current().scope(async { Nesting::none().sync_scope(Attempt::current) }).await;
    let _ = http::Request::builder()
        .extension(Plan::named("pro"))
        .extension(Cost::fixed(1))
        .extension(Priority::Low);
    let _: u32 = AttemptCount::of(&Extensions::new());
    Ok(())
}
