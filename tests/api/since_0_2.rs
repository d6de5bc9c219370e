//! What version 0.2.0 adds. The functions need only compile: what they do is tested elsewhere.

#![allow(dead_code, reason = "they need only compile")]

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::response::IntoResponse;
use http::{Extensions, HeaderMap, HeaderValue, StatusCode};
use serde_json::json;
use tower::Layer;
use tower_policy::layers::*;
use tower_policy::status::*;
use tower_policy::*;

use crate::support::secs;
use crate::{is_error, is_shareable};

struct Nobody;

impl Resolve for Nobody {
    async fn resolve(&self, _: &str, _: u16) -> io::Result<Vec<SocketAddr>> {
        Ok(Vec::new())
    }
}

fn in_code(policy: PolicyBuilder, url: WeightedUrl) -> PolicyBuilder {
    let _: (&EndpointUrl, Option<u32>) = (&url.url, url.weight);
    let _ = (Balance::Latency, QuotaHeaders::XRatelimit, QueueOrder::Fifo);
    let _ = (AppliesTo::Safe, AppliesTo::Marked, Priority::Normal, Priority::Background);
    let window = WindowOptions::default().max_requests(None).max_cost(Some(1)).window(secs(1.0));
    let of_plan = PlanWindowOptions::default().max_requests(None).max_cost(None);
    let plan =
        PlanOptions::default().max_requests(None).burst(None).also([("a".into(), of_plan)].into());
    let ejection = EjectionOptions::default().enabled(true).failure_threshold(1);
    let ejection = ejection.break_duration(secs(1.0)).max_break_duration(secs(1.0));
    policy
        .priority(Priority::Critical)
        .cache(|it: CacheOptions| {
            it.ttl(secs(1.0)).stale_if_error(secs(1.0)).stale_while_revalidate(secs(1.0))
        })
        .cache(|it| {
            it.soft_timeout(None).max_size(1).max_entry_size(1).ignore_headers(vec![]).per(None)
        })
        .load_shedding(|it: LoadSheddingOptions| it.max_lag(secs(1.0)))
        .rate_limiter(|it| {
            it.also(BTreeMap::from([("a".into(), window)])).plans([("b".into(), plan)].into())
        })
        .rate_limiter(|it| {
            it.headers(Some(QuotaHeaders::Ietf))
                .dry_run(true)
                .counts(Counts::Attempts)
                .follow_server(true)
        })
        .hedging(|it| it.applies_to(AppliesTo::Resendable))
        .bulkhead(|it| it.queue_order(QueueOrder::Adaptive))
        .circuit_breaker(|it| it.streak_duration(None))
        .retry(|it| it.budget(Some(BudgetOptions::default().per(Per::Operation))))
        .endpoints(|it: EndpointsOptions| {
            it.urls(vec![url.weight(2)]).backups(vec![]).balance(Some(Balance::Weighted))
        })
        .endpoints(|it| it.ejection(ejection).resolve_every(None).slow_start(None))
        .http(|it| it.propagate(true).max_total_replay_bytes(None))
        .options(|all| all.sql = SqlOptions::default().conflict_retries(None).conflict_delay(None))
        .resolver(Nobody)
        .health_check(async |endpoint: Endpoint| {
            let _: (&str, &str, Option<SocketAddr>) =
                (endpoint.url(), endpoint.host(), endpoint.address());
            true
        })
        .classify_value(|_: &u8| Some(Verdict::pass()))
        .classify_response(|_: StatusCode, _: &HeaderMap| None)
        .before_retry(async |next: NextAttempt| {
            let _: (Option<StatusCode>, bool, &HeaderMap) =
                (next.status(), next.is_repeat(), next.headers());
            Some(next.with_header("a", HeaderValue::from(1)))
        })
}

async fn calls(policy: Policy, pool: sqlx::PgPool) -> Result<(), BoxError> {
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

fn layers(registry: &Registry, http: reqwest::Client) -> Result<axum::Router, InvalidOption> {
    let layer = PolicyLayer::by_route().priority(Priority::Low).plan("pro").cost(1);
    let client = layer.faults_as_errors().client_side().layer(http.clone());
    let client = client.per_endpoint(|_: Endpoint| reqwest::Client::builder().build());
    let _: PolicyService<reqwest::Client> = client.idempotent().plan("pro").cost(Cost::estimate(1));
    let cache = CacheLayer::new(CacheOptions::default())?;
    cache.purge("http://a/");
    cache.purge_all();
    let _: CacheService<_> = cache.layer(http.clone());
    let _: EndpointsService<_> =
        EndpointsLayer::new(EndpointsOptions::default())?.layer(http.clone());
    let _: LoadSheddingService<_> =
        LoadSheddingLayer::new(LoadSheddingOptions::default())?.layer(http);
    let render = RenderLayer::new(|give_up: GiveUp| give_up.code());
    let _: Rendering<axum::Router> = render.layer(axum::Router::new());
    Ok(axum::Router::new().layer(registry.layer_by_route().server_side()).layer(render))
}

fn errors(error: PolicyError<u8>) {
    let _: [PolicyError<u8>; 4] = [
        PolicyError::retry_exhausted("p", 1, 0),
        PolicyError::circuit_broken("p", None),
        PolicyError::timeout("p", secs(1.0)),
        PolicyError::rate_limited("p", secs(1.0)),
    ];
    if let Some(found) = GiveUp::find(&error) {
        let _: (StatusCode, &str, Option<Duration>) =
            (found.status(), found.detail(), found.retry_after());
        let _ = found.into_response();
    }
    match error {
        PolicyError::Overloaded { origin, retry_after, .. } => drop((origin, retry_after)),
        PolicyError::MissingEndpointClient { origin, .. } => drop(origin),
        PolicyError::UnlistedHost { origin, .. } => drop(origin),
        PolicyError::Fault { fault: Fault::Shared, origin, .. } => drop(origin),
        _ => {}
    }
    is_error::<GiveUp>();
    is_error::<NotReady>();
    is_shareable::<(Nesting, RenderLayer, Cost, Plan, Priority, Endpoint)>();
}

fn operating(registry: Registry) -> Result<(), BoxError> {
    let _: RegistryScope = registry.enter();
    let config: Arc<Config> = registry.config();
    let _: Option<Vec<String>> = config.section("own")?;
    let _: Result<(), (bool, Vec<String>)> = registry
        .readiness(&["p"])
        .map_err(|why| (why.is_draining(), why.names().map(String::from).collect()));
    registry.drain();
    registry.isolate_endpoint("p", "http://a")?;
    registry.close_endpoint("p", "http://a")?;
    registry.reset_endpoint("p", "http://a")?;
    let _ = ControlError::UnknownEndpoint;
    let _: Vec<&Finding> = registry.check().warnings().collect();
    let _ = [FindingKind::CacheIgnoresCredentials, FindingKind::DelayCutShort];
    let _ = [FindingKind::NoRatio, FindingKind::UndefinedPolicy];
    let _ = [Health::Healthy, Health::Degraded, Health::Failing, Health::Isolated];
    let _ = [
        FaultKind::Status,
        FaultKind::Connection,
        FaultKind::Timeout,
        FaultKind::Nested,
        FaultKind::Error,
    ];
    Ok(())
}

/// Checks that a value has these fields, and that its JSON has each under the same name.
macro_rules! has {
    ($value:expr, $type:ident { $($field:ident)* }) => {{
        let (value, all) = (&$value, json!($value));
        let $type { $($field,)* .. } = value;
        $(assert_eq!(all.get(stringify!($field)), Some(&json!($field)));)*
    }};
}

#[tokio::test(start_paused = true)]
async fn status_is_fields_and_json() {
    let tables = "cache = {}\nload_shedding = {}\nrate_limiter = {}\ncircuit_breaker = {}
        endpoints.urls = ['http://a']\n[[resilience.routes]]\nmatch = '/'\npolicy = 'p'";
    let registry = crate::support::registry(tables);
    registry.use_store(crate::store::Memory::default()).unwrap();
    registry.snapshot();
    registry.policy("p").execute(async |_| Err::<(), ()>(())).await.unwrap_err();
    let (snapshot, report) = (registry.snapshot(), registry.check());
    let policy = &snapshot.policies[0];
    has!(snapshot, Snapshot { taken_at_ms });
    has!(snapshot.store.clone().unwrap(), StoreStatus { unsent_changes });
    has!(*policy, PolicyStatus {
        was_dropped health unhealthy_since_ms last_faults last_minute operations endpoints
        endpoints_not_listed quota load_shedding cache history
    });
    has!(policy.last_faults[0], FaultStatus { kind description operation count first_at_ms last_at_ms });
    has!(policy.last_minute, Period { started_at_ms p50_ms p99_ms });
    has!(policy.last_minute.tally, Tally {
        calls successes failures give_ups abandoned failed_attempts retries hedges timeouts fallbacks refused
    });
    has!(policy.last_minute.tally.refused, Refusals { load_shedding rate_limiter bulkhead circuit_breaker endpoints });
    has!(policy.circuits[0], CircuitStatus { since_ms });
    has!(policy.endpoints[0], EndpointStatus { name is_backup state retry_after_ms since_ms latency_ms in_flight share });
    has!(policy.quota.clone().unwrap(), QuotaStatus { windows held_for_ms });
    has!(policy.quota.clone().unwrap().windows[0], WindowStatus { name limit remaining });
    has!(policy.load_shedding.clone().unwrap(), SheddingStatus { lag_ms is_overloaded });
    has!(policy.cache.clone().unwrap(), CacheStatus { hits misses coalesced stale entries bytes });
    has!(report.routes[0], RouteReport { pattern policy warnings });
}

#[test]
fn every_key_default_and_preset_means_what_it_meant() {
    let report = Config::from_toml(include_str!("v1/since_0_2.toml")).unwrap().check();
    let policies =
        report.policies.iter().map(|policy| (policy.name.clone(), json!(policy.options)));
    let now = json!({ "policies": policies.collect::<serde_json::Value>(), "routes": report.routes, "store": report.store });
    assert_contains(&now, &serde_json::from_str(include_str!("v1/since_0_2.json")).unwrap(), "");
}

/// Later versions may add keys.
fn assert_contains(now: &serde_json::Value, then: &serde_json::Value, path: &str) {
    let Some(members) = then.as_object() else { return assert_eq!(now, then, "{path}") };
    members
        .iter()
        .for_each(|(key, then)| assert_contains(&now[key], then, &format!("{path}.{key}")));
}
