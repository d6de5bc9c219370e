//! Plays a scenario on the paused clock, and writes down what happens.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::body::Body;
use futures_util::FutureExt;
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower::util::BoxCloneSyncService;
use tower::{Layer, service_fn};
use tower_policy::{BoxError, Config, Event, PolicyError, PolicyService, Registry};

use super::application::{self, Call, Callers, FellBack, GAVE_UP, Wrapped};
use super::dependency;
use super::draw::Scenario;

const FOR_EVER: Duration = Duration::from_secs(86_400);

#[derive(Default)]
pub struct History {
    pub visits: Vec<Visit>,
    pub fallbacks: Vec<Fallback>,
    /// The calls in which a pessimistic timeout has left an attempt to finish, and when.
    pub left_to_finish: Vec<(usize, u64)>,
    /// The calls in which a policy began an attempt after one had ended in a nested give-up.
    pub retried_give_ups: Vec<usize>,
    /// Each opening of a circuit: its policy, its operation, and whether for a nested give-up.
    pub breaks: Vec<(String, String, bool)>,
    /// Whether the dependency's circuit was closed, some time after it had got well.
    pub has_recovered: bool,
    pub slots_left_taken: u64,
    /// The kinds of event that have come about.
    pub met: BTreeSet<&'static str>,
}

/// A policy call that a fallback has answered.
#[derive(Debug)]
pub struct Fallback {
    pub call: usize,
    /// The policy call, as it stands among [`Callers`].
    pub of: Weak<()>,
    /// When the fallback began.
    pub at: u64,
    /// Whether a call around it had ended by then, so that the answer went to nobody.
    pub is_orphan: bool,
}

/// A request whose body the dependency has read, a COMMIT, or a statement that commits by itself.
#[derive(Debug)]
pub struct Visit {
    pub call: usize,
    pub at: u64,
    /// When its caller had the answer or went away. A COMMIT that was not answered never ends.
    pub ended: Option<u64>,
    pub key: Option<http::HeaderValue>,
    pub was_rolled_back: bool,
    /// The policy calls around a COMMIT.
    pub callers: Callers,
}

#[derive(Clone)]
pub struct World {
    pub registry: Registry,
    /// The innermost policy. All calls go through this one service, so that they share its cache.
    pub client: PolicyService<BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>>,
    pub names: Arc<[String]>,
    pub history: Arc<Mutex<History>>,
    start: Instant,
}

/// Does not yield for 0, so that some attempts end in the poll that began them.
pub async fn pause(millis: u64) {
    if millis > 0 {
        sleep(Duration::from_millis(millis)).await;
    }
}

pub fn run(scenario: &Scenario, seed: u64) -> History {
    // Jitter draws from the thread's generator.
    fastrand::seed(seed);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        let registry = Registry::from_toml(&scenario.versions[0].1).unwrap();
        let (names, start) = (Arc::<[_]>::from(&*scenario.names), Instant::now());
        let depth = names.len();
        let serve = |request: Request<Body>| {
            dependency::serve(request.extensions().get::<Arc<Call>>().unwrap().clone(), request)
        };
        let dependency = BoxCloneSyncService::new(service_fn(serve));
        let client = registry.layer(scenario.innermost()).layer(dependency);
        let world = World { registry, client, names, history: Arc::default(), start };
        (0..depth).for_each(|level| world.define(level, scenario.has_fallback[level]));
        let played = timeout(9 * FOR_EVER, world.play(scenario)).await;
        played.unwrap_or_else(|_| panic!("seed {seed}: a call never ended\n{scenario}"));
        std::mem::take(&mut *world.history.lock())
    })
}

impl World {
    pub fn now(&self) -> u64 {
        self.start.elapsed().as_millis() as u64
    }

    pub fn meet(&self, what: &'static str) {
        self.history.lock().met.insert(what);
    }

    fn define(&self, level: usize, has_fallback: bool) {
        let (history, start) = (self.history.clone(), self.start);
        let on_break = move |event: &Event<'_>| {
            let is_for_give_up = event.fault().is_some_and(|fault| {
                fault.status() == Some(GAVE_UP)
                    || fault.error().is_some_and(|it: &Wrapped| it.gave_up)
            });
            let operation = event.operation().unwrap_or_default().into();
            history.lock().breaks.push((event.policy().into(), operation, is_for_give_up));
        };
        let fallback = move |_: PolicyError<BoxError>| async move {
            let at = FellBack(start.elapsed().as_millis() as u64);
            Ok(Response::builder().extension(at).body(Body::empty()).unwrap())
        };
        let define = move |policy: tower_policy::PolicyBuilder| {
            let policy = policy.on_break(on_break);
            if has_fallback { policy.fallback(fallback) } else { policy }
        };
        self.registry.define(&format!("p{level}"), define).unwrap();
    }

    async fn play(&self, scenario: &Scenario) {
        let (mut callers, mut versions) =
            (JoinSet::new(), scenario.versions[1..].iter().peekable());
        for (number, arrival) in scenario.arrivals.iter().enumerate() {
            sleep_until(self.start + Duration::from_millis(arrival.at)).await;
            while let Some((_, policies)) = versions.next_if(|(at, _)| *at <= arrival.at) {
                self.registry.apply(Config::from_toml(policies).unwrap()).unwrap();
            }
            let (world, keys) = (self.clone(), 0.into());
            let call = Arc::new(Call { number, arrival: arrival.clone(), world, keys });
            let stays = arrival.leaves_after.map_or(99 * FOR_EVER, Duration::from_millis);
            callers.spawn(timeout(stays, application::call(call)));
        }
        callers.join_all().await;
        sleep(FOR_EVER).await;
        let bulkheads = self.registry.snapshot().policies.into_iter().filter_map(|it| it.bulkhead);
        self.history.lock().slots_left_taken = bulkheads.map(|it| it.running + it.queued).sum();
        let has_recovered = self.convalesce(scenario).await;
        self.history.lock().has_recovered = has_recovered;
    }

    /// Calls steadily, now that every answer is a success within the timeouts.
    async fn convalesce(&self, scenario: &Scenario) -> bool {
        let name = scenario.innermost();
        let options = self.registry.config().policy(name).unwrap().clone();
        let Some(breaker) = options.circuit_breaker else { return true };
        let limits = [options.timeout.map(|it| it.timeout), options.attempt_timeout];
        let limit = limits.into_iter().flatten().min().unwrap_or(Duration::from_secs(20));
        let latency = limit.mul_f64(scenario.later_latency);
        let unlimited = |policy: tower_policy::PolicyBuilder| {
            policy.options(|options| (options.bulkhead, options.rate_limiter) = (None, None))
        };
        self.registry.define(name, unlimited).unwrap();

        let policy = self.registry.policy(name).operation("http://unwell:80");
        let gap = breaker.break_duration.max(latency / 8) / 2;
        let (mut calls, end) =
            (Vec::new(), Instant::now() + 2 * (latency + breaker.break_duration));
        while Instant::now() < end {
            let call = move |policy: &tower_policy::Policy| {
                policy.execute_owned(move |_| async move {
                    sleep(latency).await;
                    Ok::<_, ()>(())
                })
            };
            let inner = policy.clone();
            calls.push(match scenario.names.iter().filter(|it| *it == name).count() {
                1 => tokio::spawn(call(&policy).map(drop)),
                _ => tokio::spawn(policy.execute_owned(move |_| call(&inner)).map(drop)),
            });
            sleep(gap).await;
        }
        // More calls at once than there are probes.
        let last = (0..4).map(|_| policy.execute(async |_| tokio::spawn(async {}).await));
        sleep(2 * latency).await;
        futures_util::future::join_all(last).await.iter().all(Result::is_ok)
    }
}
