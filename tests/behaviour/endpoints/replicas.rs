//! Replicas on the paused clock, each of which does what the test has set.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Body;
use http::{Method, Request, Response};
use parking_lot::Mutex;
use tower_policy::CircuitState;
use tower_policy::status::EndpointStatus;

use super::prelude::*;
use crate::support::Clock;

pub const THREE: &str = "endpoints.urls = ['http://a', 'http://b', 'http://c']\n";

#[derive(Clone, Copy)]
pub enum Mood {
    Takes(f64),
    /// This share of its attempts gets a 500 at once.
    Fails(f64),
    /// A status and a header, at once.
    Says(u16, &'static str, &'static str),
    Hangs,
    BreaksItsBody,
    /// Its body never ends.
    Streams,
    /// Its head takes this long, and its body never ends.
    StreamsAfter(f64),
    /// It gives a 500 after this long.
    FailsAfter(f64),
}

#[derive(Clone)]
pub struct Replicas {
    pub registry: Registry,
    pub clock: Clock,
    /// The `Idempotency-Key` of its requests. An empty one is none.
    pub key: &'static str,
    pub priority: tower_policy::Priority,
    moods: Arc<Mutex<HashMap<String, Mood>>>,
    /// Each attempt's host and time.
    seen: Arc<Mutex<Vec<(String, f64)>>>,
}

impl Replicas {
    pub fn under(tables: &str) -> Self {
        fastrand::seed(7);
        Self {
            registry: registry(tables),
            clock: Clock::start(),
            key: "",
            priority: Default::default(),
            moods: Arc::default(),
            seen: Arc::default(),
        }
    }

    /// Those that are not set take 10 ms.
    pub fn set(&self, hosts: &str, mood: Mood) -> &Self {
        self.moods.lock().extend(hosts.split(' ').map(|host| (host.into(), mood)));
        self
    }

    pub fn reload(&self, tables: &str) {
        self.registry
            .apply(Config::from_toml(&format!("[resilience.policies.p]\n{tables}")).unwrap())
            .unwrap();
    }

    async fn answer(self, request: Request<Body>) -> Result<Response<Body>, std::io::Error> {
        let host = request.uri().host().unwrap().to_owned();
        let mood = self.moods.lock().get(&host).copied().unwrap_or(Takes(0.01));
        self.seen.lock().push((host, self.clock.now()));
        let (response, mut body) = (Response::builder(), Body::from("hello"));
        let response = match mood {
            Fails(share) if fastrand::f64() < share => response.status(500),
            Says(status, name, value) => response.status(status).header(name, value),
            Hangs => std::future::pending().await,
            Mood::FailsAfter(time) => {
                sleep(secs(time)).await;
                response.status(500)
            }
            Mood::Streams | Mood::StreamsAfter(_) => {
                if let Mood::StreamsAfter(time) = mood {
                    sleep(secs(time)).await;
                }
                body =
                    Body::from_stream(futures_util::stream::pending::<Result<String, BoxError>>());
                response
            }
            Mood::BreaksItsBody => {
                body = Body::from_stream(futures_util::stream::iter([Err::<String, _>("cut off")]));
                response
            }
            Takes(_) | Fails(_) => {
                sleep(secs(if let Takes(time) = mood { time } else { 0.01 })).await;
                response
            }
        };
        Ok(response.body(body).unwrap())
    }

    /// The status that the caller gets or would give, and how long that took.
    pub async fn send(&self, method: Method) -> (u16, f64) {
        let (this, began) = (self.clone(), Clock::start());
        let client = self
            .registry
            .layer("p")
            .typed()
            .layer(service_fn(move |request| this.clone().answer(request)));
        let request = Request::builder()
            .method(method)
            .uri("http://p/")
            .header("idempotency-key", self.key)
            .extension(self.priority)
            .body(Body::empty());
        let status = match client.oneshot(request.unwrap()).await {
            Ok(response) => {
                let (head, body) = response.into_parts();
                http_body_util::BodyExt::collect(body).await.map_or(502, |_| head.status.as_u16())
            }
            Err(error) => error.status().as_u16(),
        };
        (status, began.now())
    }

    pub async fn get(&self) -> (u16, f64) {
        self.send(Method::GET).await
    }

    /// Makes GETs at 100 a second, after forgetting the attempts so far.
    pub async fn traffic(&self, calls: u32) -> Vec<(u16, f64)> {
        self.seen.lock().clear();
        join_all((0..calls).map(async |call| {
            sleep(secs(f64::from(call) / 100.0)).await;
            self.get().await
        }))
        .await
    }

    /// How many of so many calls fail.
    pub async fn failures(&self, calls: u32) -> usize {
        self.traffic(calls).await.iter().filter(|(status, _)| *status != 200).count()
    }

    pub fn seen(&self) -> Vec<(String, f64)> {
        self.seen.lock().clone()
    }

    pub fn sent<const N: usize>(&self, hosts: [&str; N]) -> [usize; N] {
        hosts.map(|host| self.seen.lock().iter().filter(|(seen, _)| seen == host).count())
    }

    /// By name.
    pub fn statuses(&self) -> Vec<EndpointStatus> {
        let mut all = self.registry.snapshot().policies.remove(0).endpoints;
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all
    }

    pub fn states(&self) -> Vec<CircuitState> {
        self.statuses().iter().map(|status| status.state).collect()
    }
}
