//! A policy as the simulator runs it: its options alone, with nothing that could reach a network.

use std::time::Duration;

use http::{Request, Uri};
use serde_json::{Value, json};
use tower_layer::Layer;

use super::simulator::{End, Running, Trial, on_paused_clock};
use super::troubles::Scene;
use super::{Change, Conditions, RehearsalError, words};
use crate::config::Config;
use crate::layers::table::PolicyOptions;
use crate::layers::{EndpointsOptions, TimeoutOptions, WeightedUrl};
use crate::options::{Check, Per};
use crate::registry::Registry;

/// The name of every simulated policy, and so a host that its endpoints accept.
const NAME: &str = "dependency";

/// How many addresses a name is taken to have under `resolve_every`.
const ADDRESSES: usize = 3;

/// A scene is played again, with other arrivals, until a point of its calls is well above chance.
const FEWEST_CALLS: f64 = 6_000.0;
const MOST_REPEATS: f64 = 1_000.0;

#[derive(Clone)]
pub struct Contender {
    pub options: PolicyOptions,
    /// When callers give up, if nothing in the policy ends a call.
    patience: Duration,
}

impl Contender {
    /// Takes out what cannot be simulated, and says so in `notes`.
    pub fn of(
        mut options: PolicyOptions,
        conditions: &Conditions,
        notes: &mut Vec<String>,
    ) -> Result<Self, RehearsalError> {
        if options.cache.take().is_some() {
            notes.push(
                "The cache is left out, so the rate and the latency must be those of its misses."
                    .into(),
            );
        }
        // A paused clock has no lag to measure.
        options.load_shedding = None;
        let mut is_for_each_caller = |strategy: &str, per: &Per| {
            if per.is_caller() {
                notes.push(format!("`{strategy}` is left out: it is for each caller, and how calls divide among callers is not known."));
            }
            per.is_caller()
        };
        options.rate_limiter.take_if(|it| is_for_each_caller("rate_limiter", &it.per));
        options.bulkhead.take_if(|it| is_for_each_caller("bulkhead", &it.per));
        options.circuit_breaker.take_if(|it| is_for_each_caller("circuit_breaker", &it.per));

        if options.first_shared().is_some() {
            notes.push(
                "One process makes all calls, and keeps shared state in its own memory.".into(),
            );
        }
        if let Some(limiter) = &mut options.rate_limiter {
            limiter.shared = false;
        }
        if let Some(breaker) = &mut options.circuit_breaker {
            (breaker.shared, breaker.quorum) = (false, 1);
        }
        if let Some(endpoints) = &mut options.endpoints {
            notes.push("All endpoints draw on one capacity, and every trouble but the bad replica comes to all of them.".into());
            if endpoints.resolve_every.is_some() {
                notes.push(format!("Each endpoint's name has {ADDRESSES} addresses."));
            }
            simulate(endpoints)?;
        }
        let patience = TimeoutOptions::default().timeout.max(10 * conditions.p99);
        let contender = Self { options, patience };
        if contender.is_unbounded() {
            notes.push(format!(
                "The policy has no `timeout`, so callers give up after {}.",
                words::duration(patience)
            ));
        }
        Ok(contender)
    }

    /// The policy's own timeout, and nothing else.
    pub fn bare(&self) -> Self {
        let timeout = TimeoutOptions::default().timeout(self.timeout());
        Self { options: PolicyOptions { timeout: Some(timeout), ..Default::default() }, ..*self }
    }

    /// A preset, with this policy's endpoints.
    pub fn preset(&self, name: &str) -> Result<Self, RehearsalError> {
        let config = Config::from_toml(&format!("resilience.default.extends = '{name}'"));
        let options =
            config.map_err(RehearsalError::of)?.policy("default").cloned().unwrap_or_default();
        let endpoints = self.options.endpoints.clone();
        Ok(Self { options: PolicyOptions { endpoints, load_shedding: None, ..options }, ..*self })
    }

    /// That of the whole call, or else that of one attempt.
    pub fn timeout(&self) -> Duration {
        let total = self.options.timeout.as_ref().map(|total| total.timeout);
        total.or(self.options.attempt_timeout).unwrap_or(self.patience)
    }

    fn is_unbounded(&self) -> bool {
        self.options.worst_case(Duration::ZERO, Duration::ZERO).is_none()
    }

    /// Returns the policy with these keys set, unless a file that had them would be refused.
    pub fn with(&self, changes: &[Change]) -> Option<Self> {
        let mut tables = json!(self.options);
        for Change { key, value } in changes {
            match key.split_once('.') {
                Some((strategy, "enabled")) => tables[strategy] = Value::Null,
                _ => {
                    *key.split('.').fold(&mut tables, |table, key| &mut table[key]) = value.clone();
                }
            }
        }
        let options: PolicyOptions = serde_json::from_value(tables).ok()?;
        options.check().is_ok().then_some(Self { options, ..*self })
    }

    /// Plays the scene as often as it takes, and returns the record of all those runs in one.
    pub fn play(&self, scene: &Scene, conditions: &Conditions) -> Result<Trial, RehearsalError> {
        let mut all = Trial::default();
        let mut seeds = fastrand::Rng::with_seed(conditions.seed);
        for seed in std::iter::repeat_with(|| seeds.u64(..)).take(repeats(conditions)) {
            let run = on_paused_clock(seed, self.play_once(scene, conditions.is_on_route, seed));
            let Trial { calls, attempts } = run.map_err(RehearsalError::of)??;
            all.calls.extend(calls);
            all.attempts.extend(attempts);
        }
        Ok(all)
    }

    async fn play_once(
        &self,
        scene: &Scene,
        is_on_route: bool,
        seed: u64,
    ) -> Result<Trial, RehearsalError> {
        let (registry, options) = (Registry::new(), self.options.clone());
        registry
            .define(NAME, |policy| policy.options(|all| *all = options))
            .map_err(RehearsalError::of)?;
        let layer = registry.layer(NAME).typed();
        let layer = if is_on_route { layer.server_side() } else { layer.client_side() };
        let running = Running::start(scene.dependency.clone(), seed);
        let (service, uri) = (layer.layer(running.clone()), Uri::from_static("http://dependency/"));
        let patience = self.is_unbounded().then_some(self.patience);
        let call = || {
            let mut request = Request::new(String::new());
            *request.uri_mut() = uri.clone();
            let sent = Box::pin(service.send(request));
            async move {
                match patience {
                    Some(patience) => tokio::time::timeout(patience, sent)
                        .await
                        .map_or(End::TimedOut, |it| End::of(&it)),
                    None => End::of(&sent.await),
                }
            }
        };
        Ok(scene.play(&running, seed, call).await)
    }
}

/// Returns how often each scene is played.
pub fn repeats(conditions: &Conditions) -> usize {
    (FEWEST_CALLS / (conditions.rate * super::troubles::RECOVERY)).ceil().min(MOST_REPEATS) as usize
}

/// Puts the simulator's replicas in place of the real hosts and their keys.
fn simulate(endpoints: &mut EndpointsOptions) -> Result<(), RehearsalError> {
    let addresses = if endpoints.resolve_every.take().is_some() { ADDRESSES } else { 1 };
    let mut numbers = 0..;
    for list in [&mut endpoints.urls, &mut endpoints.backups] {
        // The simulator breaks the first replica.
        list.sort_by_key(|it| std::cmp::Reverse(it.weight.unwrap_or(1)));
        let weights = list.iter().map(|it| it.weight).filter(|weight| *weight != Some(0));
        let replicas = weights.flat_map(|weight| [weight].repeat(addresses)).zip(&mut numbers).map(
            |(weight, number)| {
                let url = format!("http://{}", Running::replica(number)).parse();
                url.map(|url| WeightedUrl { url, weight }).map_err(RehearsalError::of)
            },
        );
        *list = replicas.collect::<Result<_, _>>()?;
    }
    Ok(())
}
