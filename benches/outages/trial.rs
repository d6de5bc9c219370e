//! One scenario under one contender.

use std::convert::Infallible;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::body::Body;
use futures_util::TryFutureExt;
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, service_fn};
use tower_policy::rehearse::simulator::{self, End, Running, Trouble, arrivals, on_paused_clock};
use tower_policy::{CircuitState, Nesting, PolicyLayer, Registry};

use super::gradient::Gradient;
use super::scenario::{Extra, Place, Scenario};

/// How many different requests there are, for a cache.
const KEYS: u32 = 100;

type Upstream = BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>;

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
    pub fn tables(self, scenario: &Scenario) -> String {
        let attempt = format!("attempt_timeout = '{}s'", scenario.patience());
        let timeout = format!("timeout = '{}s'", scenario.timeout());
        match self {
            Self::Timeout | Self::Gradient2 => timeout,
            Self::Retries if scenario.place == Place::Route => format!("{timeout}\nretry = {{}}"),
            Self::Retries => format!("{attempt}\nretry = {{}}"),
            Self::Standard if scenario.place == Place::Route => {
                format!("extends = 'server'\n{timeout}")
            }
            Self::Standard => format!("extends = 'standard'\n{attempt}\n{timeout}"),
            Self::Cached => {
                let cache = "cache = { per = 'policy', ttl = '1s', stale_if_error = '1h', soft_timeout = '500ms' }";
                format!("{}\n{cache}", Self::Standard.tables(scenario))
            }
        }
    }
}

pub struct Trial {
    record: simulator::Trial,
    /// The most endpoints that were ejected as a call to the broken path ended.
    pub ejected: usize,
}

impl Deref for Trial {
    type Target = simulator::Trial;

    fn deref(&self) -> &Self::Target {
        &self.record
    }
}

/// The dependency, with the paths that only the benchmark's callers ask for.
async fn respond(running: Running, request: Request<Body>) -> Result<Response<Body>, BoxError> {
    let body = match request.uri().path() {
        "/events" => {
            Body::from_stream(futures_util::stream::pending::<Result<String, Infallible>>())
        }
        "/over-quota" => return Ok(Response::builder().status(429).body(Body::empty())?),
        "/broken" => {
            sleep(Duration::from_millis(1)).await;
            return Ok(Response::builder().status(500).body(Body::empty())?);
        }
        "/slow" => {
            let (head, upload) = request.into_parts();
            axum::body::to_bytes(upload, usize::MAX).await?;
            sleep(head.extensions.get().copied().unwrap_or_default()).await;
            return Ok(Response::default());
        }
        _ => Body::empty(),
    };
    let answer = running.answer(request.uri());
    Ok(answer.await.map(|_| body))
}

impl Scenario {
    /// Runs it on the paused clock.
    pub fn simulate(&self, contender: Contender) -> Trial {
        let trial = on_paused_clock(self.seed, async {
            let running = Running::start(self.dependency.clone(), self.seed);
            let mut file = format!("[resilience.policies.p]\n{}", contender.tables(self));
            if let Place::Chain(_) = self.place {
                file += "\nhttp.propagate = true";
            }
            if let (Contender::Standard, Trouble::Replica(count, _)) =
                (contender, self.dependency.trouble)
            {
                let urls: Vec<_> =
                    (0..count).map(|n| format!("http://{}", Running::replica(n))).collect();
                file += &format!("\nendpoints.urls = {urls:?}\nendpoints.hosts = ['dependency']");
                if self.is_weighted {
                    file += "\nendpoints.balance = 'weighted'";
                }
            }
            let client = |_| {
                let running = running.clone();
                let dependency = service_fn(move |request| respond(running.clone(), request));
                let layer = || Registry::from_toml(&file).unwrap().layer("p");
                let mut dependency = BoxCloneSyncService::new(dependency);
                if let Place::Chain(services) = self.place {
                    for _ in 0..services {
                        dependency = self.service_before(dependency, layer(), contender);
                    }
                }
                let registry = Registry::from_toml(&file).unwrap();
                let layer = registry.layer("p");
                let layer = if self.place == Place::Route { layer.server_side() } else { layer };
                let service = layer.typed().layer(dependency);
                let gradient =
                    (contender == Contender::Gradient2).then(|| Mutex::new(Gradient::new()));
                (service, gradient, registry)
            };
            let clients: Arc<[_]> = (0..self.clients).map(client).collect();
            let (streams, extra) = (Arc::new(Mutex::new(Vec::new())), self.extra);
            let leaves_after = Duration::from_secs_f64(self.leaves_after);
            let (ejected, method) = (Arc::new(AtomicUsize::new(0)), self.method.clone());
            let most_ejected = ejected.clone();
            let call = move |client: usize, path: &'static str| {
                let (clients, streams) = (clients.clone(), streams.clone());
                let (ejected, method) = (ejected.clone(), method.clone());
                async move {
                    let (service, gradient, registry) = &clients[client];
                    let Some(ran_with) =
                        gradient.as_ref().map_or(Some(0.0), |it| it.lock().enter())
                    else {
                        return End::BulkheadRejected;
                    };
                    let key =
                        if contender == Contender::Cached { fastrand::u32(..KEYS) } else { 0 };
                    let request = Request::builder()
                        .method(method)
                        .uri(format!("http://dependency{path}?{key}"));
                    let (request, began) = (finish(request, path, extra), Instant::now());
                    let result = timeout(leaves_after, service.send(request)).await;
                    if let Some(gradient) = gradient {
                        gradient.lock().leave(ran_with, began.elapsed().as_secs_f64());
                    }
                    if path == "/broken" {
                        let endpoints = registry.snapshot().policies.remove(0).endpoints;
                        let out = endpoints.iter().filter(|it| it.state != CircuitState::Closed);
                        ejected.fetch_max(out.count(), Relaxed);
                    }
                    let Ok(result) = result else { return End::TimedOut };
                    let end = End::of(&result);
                    streams.lock().extend(result.ok().filter(|_| path == "/events"));
                    end
                }
            };
            let trial = self.drive(&running, call).await;
            Trial { ejected: most_ejected.load(Relaxed), ..trial }
        });
        trial.unwrap()
    }

    /// Another process, whose route calls `next` through a client.
    fn service_before(
        &self,
        next: Upstream,
        client: PolicyLayer,
        contender: Contender,
    ) -> Upstream {
        let tables = contender.tables(&Self { place: Place::Route, ..self.clone() });
        let file = format!("[resilience.policies.p]\n{tables}\nhttp.propagate = true");
        let client = client.typed().layer(next);
        let handler = service_fn(move |_| {
            client.send(Request::get("http://dependency/").body(Body::empty()).unwrap())
        });
        let route = Registry::from_toml(&file).unwrap().layer("p").respond().layer(handler);
        BoxCloneSyncService::new(service_fn(move |request: Request<Body>| {
            let response = Nesting::none().scope(route.send(request));
            response
                .map_ok(|mut response| {
                    // Extensions do not cross a network.
                    response.extensions_mut().clear();
                    response.map(Body::new)
                })
                .err_into()
        }))
    }

    /// Makes the scenario's calls, each of them for a client and to a path.
    async fn drive<F: Future<Output = End> + Send + 'static>(
        &self,
        running: &Running,
        call: impl Fn(usize, &'static str) -> F + Clone + Send + 'static,
    ) -> Trial {
        let (during, mean) = (&self.dependency.during, self.dependency.mean);
        let mut callers = JoinSet::new();
        // A caller calls once, and then again and again until its time is up.
        let mut start = |client: usize, path: &'static str, from: f64, until: f64| {
            let (running, call) = (running.clone(), call.clone());
            while callers.try_join_next().map(Result::unwrap).is_some() {}
            callers.spawn(async move {
                running.at(from).await;
                loop {
                    let ended = running.record(client, path, call(client, path)).await;
                    if running.now() >= until {
                        return;
                    }
                    if ended.end.is_refusal() || ended.took < mean / 100.0 {
                        sleep(Duration::from_secs_f64(mean)).await;
                    }
                }
            });
        };

        let (count, path, until) = match self.extra {
            Extra::Nothing => (0, "/", 0.0),
            Extra::FansOut(calls) => (calls, "/", 0.0),
            Extra::Batch(workers) => (workers, "/", during.end),
            Extra::OpensStreams(streams) | Extra::GathersStreams(streams) => {
                (streams, "/events", 0.0)
            }
            Extra::CallsBrokenPath(calls) => (calls, "/broken", 0.0),
            Extra::Slow { callers, .. } => (callers, "/slow", during.end),
        };
        let ramp = match self.extra {
            Extra::Slow { ramp, .. } => ramp,
            Extra::GathersStreams(_) => during.end - during.start,
            _ => 0.0,
        };
        (0..count).for_each(|_| start(0, path, during.start + ramp * fastrand::f64(), until));
        if self.is_closed {
            let loops = (self.rates[1] * mean).ceil() as usize;
            (0..loops).for_each(|caller| start(caller % self.clients, "/", 0.0, self.seconds));
        } else {
            let all = arrivals(self.rates, during.clone(), self.clients, self.seed);
            for (due, client) in all.take_while(|(due, _)| *due < self.seconds) {
                running.at(due).await;
                let is_over_quota = during.contains(&due) && fastrand::f64() < self.over_quota;
                start(client, if is_over_quota { "/over-quota" } else { "/" }, due, 0.0);
            }
        }
        callers.join_all().await;
        let mut record = running.finish();
        // Calls over a quota or to a broken path are not to be served, so they are left out.
        record.calls.retain(|call| !matches!(call.path, "/over-quota" | "/broken"));
        Trial { record, ejected: 0 }
    }
}

/// A slow call waits in its handler, or for its own upload.
fn finish(request: http::request::Builder, path: &str, extra: Extra) -> Request<Body> {
    let (Extra::Slow { least, most, is_upload, .. }, "/slow") = (extra, path) else {
        return request.body(Body::empty()).unwrap();
    };
    let takes = Duration::from_secs_f64(least + (most - least) * fastrand::f64());
    if !is_upload {
        return request.extension(takes).body(Body::empty()).unwrap();
    }
    let upload = futures_util::stream::once(async move {
        sleep(takes).await;
        Ok::<_, Infallible>("the upload")
    });
    request.method("POST").body(Body::from_stream(upload)).unwrap()
}
