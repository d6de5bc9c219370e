//! One scenario under one contender.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use fastrand::Rng;
use http::{Request, Response, StatusCode};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_policy::{PolicyError, Registry};

use super::gradient::Gradient;
use super::model::{Attempt, Server, Trouble};
use super::scenario::{Extra, Scenario};

/// How many different requests there are, for a cache.
const KEYS: u32 = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Timeout,
    Retries,
    Gradient2,
    Standard,
    /// `standard` with a cache that answers stale.
    Cached,
}

impl Contender {
    pub fn tables(self, patience: f64) -> String {
        let attempt = format!("attempt_timeout = '{patience}s'");
        match self {
            Self::Timeout | Self::Gradient2 => format!("timeout = '{patience}s'"),
            Self::Retries => format!("{attempt}\nretry = {{}}"),
            Self::Standard => {
                format!("extends = 'standard'\n{attempt}\ntimeout = '{}s'", 3.0 * patience)
            }
            Self::Cached => {
                let cache = "cache = { per = 'policy', ttl = '1s', stale_if_error = '1h', soft_timeout = '500ms' }";
                format!("{}\n{cache}", Self::Standard.tables(patience))
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Served,
    Failed,
    /// The policy did not let it through.
    Refused,
}

impl End {
    /// A 401 is the caller's affair, and the answer that it asked for.
    pub fn of(status: StatusCode) -> Self {
        let is_answer = status.is_success() || status == StatusCode::UNAUTHORIZED;
        if is_answer { Self::Served } else { Self::Failed }
    }
}

pub struct Call {
    pub client: usize,
    pub began: f64,
    pub took: f64,
    pub end: End,
}

pub struct Trial {
    pub calls: Vec<Call>,
    pub attempts: Vec<Attempt>,
}

/// The dependency on tokio's clock.
#[derive(Clone)]
pub struct Running {
    start: Instant,
    server: Arc<Mutex<Server>>,
}

impl Running {
    pub fn start(scenario: &Scenario) -> Self {
        let server = Server::new(scenario.dependency.clone(), scenario.seed);
        Self { start: Instant::now(), server: Arc::new(Mutex::new(server)) }
    }

    fn now(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    async fn at(&self, second: f64) {
        sleep_until(self.start + Duration::from_secs_f64(second)).await;
    }

    pub async fn answer(self, replica: Option<usize>) -> StatusCode {
        let attempt = self.server.lock().take(self.now(), replica);
        sleep(Duration::from_secs_f64(attempt.takes)).await;
        attempt.status
    }

    async fn respond(self, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let body = match request.uri().path() {
            "/events" => {
                Body::from_stream(futures_util::stream::pending::<Result<String, Infallible>>())
            }
            _ => Body::empty(),
        };
        let replica =
            request.uri().host().and_then(|host| host.strip_prefix("replica-")?.parse().ok());
        Ok(Response::builder().status(self.answer(replica).await).body(body)?)
    }
}

impl Scenario {
    /// Runs it on the paused clock.
    pub fn simulate(&self, contender: Contender) -> Trial {
        // Jitter draws from the thread's generator.
        fastrand::seed(self.seed);
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
            let running = Running::start(self);
            let mut file =
                format!("[resilience.policies.p]\n{}", contender.tables(self.patience()));
            if let (Contender::Standard, Trouble::Replica(count, _)) =
                (contender, self.dependency.trouble)
            {
                let urls: Vec<_> = (0..count).map(|n| format!("http://replica-{n}")).collect();
                file += &format!("\nendpoints = {{ urls = {urls:?}, hosts = ['dependency'] }}");
            }
            let client = |_| {
                let running = running.clone();
                let dependency = service_fn(move |request| running.clone().respond(request));
                let service = Registry::from_toml(&file).unwrap().layer("p").layer(dependency);
                (service, (contender == Contender::Gradient2).then(|| Mutex::new(Gradient::new())))
            };
            let clients: Arc<[_]> = (0..self.clients).map(client).collect();
            let streams = Arc::new(Mutex::new(Vec::new()));
            let call = move |client: usize, path: &'static str| {
                let (clients, streams) = (clients.clone(), streams.clone());
                async move {
                    let (service, gradient) = &clients[client];
                    let Some(ran_with) =
                        gradient.as_ref().map_or(Some(0.0), |it| it.lock().enter())
                    else {
                        return End::Refused;
                    };
                    let key =
                        if contender == Contender::Cached { fastrand::u32(..KEYS) } else { 0 };
                    let request = Request::get(format!("http://dependency{path}?{key}"));
                    let (request, began) = (request.body(Body::empty()).unwrap(), Instant::now());
                    let result = service.clone().oneshot(request).await;
                    if let Some(gradient) = gradient {
                        gradient.lock().leave(ran_with, began.elapsed().as_secs_f64());
                    }
                    let end = result.as_ref().map_or_else(end_of, |it| End::of(it.status()));
                    streams.lock().extend(result.ok().filter(|_| path == "/events"));
                    end
                }
            };
            self.drive(&running, call).await
        })
    }

    /// Makes the scenario's calls, each of them for a client and to a path.
    pub async fn drive<F: Future<Output = End> + Send + 'static>(
        &self,
        running: &Running,
        call: impl Fn(usize, &'static str) -> F + Clone + Send + 'static,
    ) -> Trial {
        let (during, mean) = (&self.dependency.during, self.dependency.mean);
        let (mut callers, calls) = (JoinSet::new(), Arc::new(Mutex::new(Vec::new())));
        // A caller calls once, and then again and again until its time is up.
        let mut start = |client: usize, path: &'static str, from: f64, until: f64| {
            let (running, call, calls) = (running.clone(), call.clone(), calls.clone());
            while callers.try_join_next().map(Result::unwrap).is_some() {}
            callers.spawn(async move {
                running.at(from).await;
                loop {
                    let (began, end) = (running.now(), call(client, path).await);
                    calls.lock().push(Call { client, began, took: running.now() - began, end });
                    if running.now() >= until {
                        return;
                    }
                    if end == End::Refused || running.now() - began < mean / 100.0 {
                        sleep(Duration::from_secs_f64(mean)).await;
                    }
                }
            });
        };

        let (count, path, until) = match self.extra {
            Extra::Nothing => (0, "/", 0.0),
            Extra::FansOut(calls) => (calls, "/", 0.0),
            Extra::Batch(workers) => (workers, "/", during.end),
            Extra::OpensStreams(streams) => (streams, "/events", 0.0),
        };
        (0..count).for_each(|_| start(0, path, during.start, until));
        if self.is_closed {
            let loops = (self.rates[1] * mean).ceil() as usize;
            (0..loops).for_each(|caller| start(caller % self.clients, "/", 0.0, self.seconds));
        } else {
            for (due, client) in self.arrivals() {
                running.at(due).await;
                start(client, "/", due, 0.0);
            }
        }
        callers.join_all().await;
        let attempts = std::mem::take(&mut running.server.lock().attempts);
        Trial { calls: std::mem::take(&mut calls.lock()), attempts }
    }

    /// When calls arrive at random, and for which client.
    fn arrivals(&self) -> impl Iterator<Item = (f64, usize)> {
        let (mut random, mut due) = (Rng::with_seed(!self.seed), 0.0);
        std::iter::from_fn(move || {
            let rate = self.rates[usize::from(self.dependency.during.contains(&due))];
            due -= (1.0 - random.f64()).ln() / rate;
            (due < self.seconds).then(|| (due, random.usize(..self.clients)))
        })
    }
}

fn end_of(error: &PolicyError<BoxError>) -> End {
    match error.code() {
        "BULKHEAD_REJECTED" | "CIRCUIT_BROKEN" => End::Refused,
        _ => End::Failed,
    }
}
