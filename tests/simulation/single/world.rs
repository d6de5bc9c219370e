//! Plays a scenario on the paused clock, and writes down what happens.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower::{Layer, ServiceExt, service_fn};
use tower_policy::status::BulkheadStatus;
use tower_policy::{PolicyError, Registry};

use super::draw::{self, Arrival, End, Fate, Scenario};
use crate::support::dependency::Trouble;
use crate::support::observe::Metrics;

const FOR_EVER: Duration = Duration::from_secs(86_400);

#[derive(Default)]
pub struct History {
    pub calls: Vec<Call>,
    pub attempts: Vec<Attempt>,
    /// The version that is in force.
    version: usize,
    /// What was still held a day after the last call.
    pub left_over: Option<BulkheadStatus>,
    /// How many attempts the endpoints still counted once all calls had ended.
    pub still_in_flight: u32,
    /// How calls to a dependency that is well again went, once each was told that it may call.
    pub convalescence: Vec<&'static str>,
}

pub struct Call {
    pub arrival: Arrival,
    pub version: usize,
    pub took: u64,
    /// As metrics name it.
    pub outcome: &'static str,
}

pub struct Attempt {
    pub call: usize,
    pub at: u64,
    pub version: usize,
    /// The calls whose attempts were running as this one began, its own included.
    pub running: Vec<usize>,
    pub has_ended: bool,
}

#[derive(Clone)]
struct World {
    registry: Registry,
    history: Arc<Mutex<History>>,
    start: Instant,
}

struct Running(World, usize);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.history.lock().attempts[self.1].has_ended = true;
    }
}

pub fn run(scenario: &Scenario, seed: u64) -> (History, Metrics) {
    // Jitter draws from the thread's generator.
    fastrand::seed(seed);
    let metrics = Metrics::record();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    let history = runtime.block_on(async {
        let registry = Registry::from(draw::config(&scenario.versions[0].1));
        let world = World { registry, history: Arc::default(), start: Instant::now() };
        timeout(3 * FOR_EVER, world.play(scenario))
            .await
            .unwrap_or_else(|_| panic!("a call never ended"))
    });
    (history, metrics)
}

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

impl World {
    fn now(&self) -> u64 {
        self.start.elapsed().as_millis() as u64
    }

    async fn play(self, scenario: &Scenario) -> History {
        let (mut callers, mut versions) =
            (JoinSet::new(), scenario.versions.iter().enumerate().skip(1).peekable());
        for arrival in &scenario.arrivals {
            sleep_until(self.start + millis(arrival.at)).await;
            while let Some((version, (_, tables))) =
                versions.next_if(|(_, (at, _))| *at <= arrival.at)
            {
                self.registry.apply(draw::config(tables)).unwrap();
                self.history.lock().version = version;
            }
            callers.spawn(self.clone().call(arrival.clone()));
        }
        callers.join_all().await;

        let endpoints = self.registry.snapshot().policies.remove(0).endpoints;
        self.history.lock().still_in_flight = endpoints.iter().map(|it| it.in_flight).sum();

        // At once, since a probe that has leaked would lose its place in time.
        let last = &scenario.versions.last().unwrap().1;
        let breaker =
            last.lines().find(|line| line.starts_with("circuit_breaker")).unwrap_or_default();
        let held = last
            .lines()
            .find(|line| line.starts_with("bulkhead"))
            .map(|_| "bulkhead.max_concurrency = 10_000");
        self.registry
            .apply(draw::config(&format!("{breaker}\n{}", held.unwrap_or_default())))
            .unwrap();
        let convalescence = self.convalesce().await;

        sleep(FOR_EVER).await;
        let left_over = self.registry.snapshot().policies.remove(0).bulkhead;
        History { left_over, convalescence, ..std::mem::take(&mut self.history.lock()) }
    }

    async fn convalesce(&self) -> Vec<&'static str> {
        let mut codes = Vec::new();
        for host in 0..2 {
            let policy = self.registry.policy("p").operation(&format!("http://host{host}:80"));
            let call = || policy.execute(async |_| Ok::<_, ()>(()));
            sleep(call().await.err().and_then(|error| error.retry_after()).unwrap_or_default())
                .await;
            for _ in 0..5 {
                codes.push(crate::support::code(call().await));
            }
        }
        codes
    }

    async fn call(self, arrival: Arrival) {
        let number = {
            let history = &mut *self.history.lock();
            history.calls.push(Call {
                arrival: arrival.clone(),
                version: history.version,
                took: 0,
                outcome: "",
            });
            history.calls.len() - 1
        };
        let (world, method) = (self.clone(), if arrival.is_unsafe { "POST" } else { "GET" });
        let service =
            self.registry.layer("p").typed().layer(service_fn(move |_| world.attempt(number)));
        let request =
            Request::builder().method(method).uri(format!("http://host{}/", arrival.host));
        let call = AssertUnwindSafe(service.oneshot(request.body(String::from("body")).unwrap()))
            .catch_unwind();
        let result = timeout(arrival.leaves_after.map_or(FOR_EVER * 9, millis), call).await;
        let outcome = match &result {
            Err(_) => "cancelled",
            Ok(Err(panic)) if panic.is::<Fate>() => "panicked",
            Ok(Err(_)) => panic!("the policy itself panicked"),
            Ok(Ok(Ok(response))) if response.status() == 200 => "success",
            Ok(Ok(Ok(_) | Err(PolicyError::Inner(_) | PolicyError::Fault { .. }))) => "failure",
            Ok(Ok(Err(error))) => error.code(),
        };
        {
            let call = &mut self.history.lock().calls[number];
            (call.took, call.outcome) = (self.now() - arrival.at, outcome);
        }
        sleep(millis(arrival.reads_for)).await;
    }

    fn attempt(
        &self,
        call: usize,
    ) -> impl Future<Output = Result<Response<String>, Trouble>> + use<> {
        let History { calls, attempts, version, .. } = &mut *self.history.lock();
        let earlier = attempts.iter().filter(|attempt| attempt.call == call).count();
        let fate = calls[call].arrival.fates[earlier % 4];
        let running = attempts
            .iter()
            .filter(|attempt| !attempt.has_ended)
            .map(|attempt| attempt.call)
            .chain([call])
            .collect();
        attempts.push(Attempt {
            call,
            at: self.now(),
            version: *version,
            running,
            has_ended: false,
        });
        let running = Running(self.clone(), attempts.len() - 1);
        async move {
            let _running = running;
            if fate.takes > 0 {
                sleep(millis(fate.takes)).await;
            }
            let response = match fate.end {
                End::Status(status) => Response::builder().status(status),
                End::AskToWait => Response::builder().status(503).header("retry-after", 1),
                End::Error => return Err(Trouble::Down),
                End::Panic => resume_unwind(Box::new(fate)),
            };
            Ok(response.body(String::from("answer")).unwrap())
        }
    }
}
