//! Redis and Valkey: alone, behind Sentinel or as a Cluster. The parent module describes the keys.

mod nodes;
mod routes;
mod script;
mod server;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
pub use nodes::Nodes;
use redis::{FromRedisValue, ToRedisArgs};
use routes::Routes;
use script::Script;
use server::{HEARTBEAT, SILENCE};
use tokio::time::{Instant, timeout_at};

use super::backend::{Backend, Reply};
use super::key::StoreKey;
use super::timing::within;
use super::{Action, Permit, Quota, Remaining, Store, StoreReply, StoreRequest, Watcher};
use crate::errors::BoxError;
use crate::options::canonical;

/// The version of the stored format, in every key.
const FORMAT: &str = "v1";

pub struct Redis {
    routes: Arc<Routes>,
    prefix: String,
    /// A hash of the records, and a sorted set of when each expires, in one slot of a Cluster.
    records: [String; 2],
    channel: String,
}

fn micros(span: Duration) -> f64 {
    span.as_secs_f64() * 1e6
}

fn system_time(millis: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH
        .checked_add(Duration::from_millis(millis))
        .unwrap_or(SystemTime::UNIX_EPOCH)
}

impl Redis {
    pub fn new(nodes: Nodes, prefix: &str) -> Self {
        let prefix = format!("{prefix}:{FORMAT}");
        let records = ["records", "expiries"].map(|name| format!("{prefix}:{{circuits}}:{name}"));
        // Channels are not kept apart by database, as keys are.
        let channel = format!("{prefix}:circuits:{}", nodes.database());
        let routes = Routes::new(nodes);
        Self { routes, prefix, records, channel }
    }

    fn key(&self, store_key: &str) -> String {
        format!("{}:{store_key}", self.prefix)
    }

    /// Runs a script by its hash, or sends it whole if the server lacks it. `keys` share one slot.
    async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        keys: &[String],
        arguments: impl ToRedisArgs,
    ) -> Result<T, BoxError> {
        let key = keys.first().map_or("", String::as_str);
        let answer = match self.routes.send(key, &script.by_hash(keys, &arguments)).await {
            Err(error) if error.code() == Some("NOSCRIPT") => {
                self.routes.send(key, &script.whole(keys, &arguments)).await
            }
            answer => answer,
        };
        Ok(T::from_redis_value(answer?)?)
    }

    async fn take_from_count(&self, key: &str, quota: Quota) -> Result<StoreReply, BoxError> {
        let keys = [self.key(&StoreKey::of_quota(key, &quota).name())];
        let script = if quota.burst.is_some() { &script::BUCKET } else { &script::WINDOW };
        let terms = (quota.max_requests, micros(quota.window), micros(quota.max_wait), quota.burst);
        let (is_granted, wait, at) = self.run(script, &keys, terms).await?;
        Ok(StoreReply {
            is_granted,
            wait: Duration::from_micros(wait),
            at,
            ..StoreReply::default()
        })
    }

    async fn refund_to_count(&self, key: &str, quota: Quota, at: u64) -> Result<(), BoxError> {
        let keys = [self.key(&StoreKey::of_quota(key, &quota).name())];
        let terms = (at, quota.max_requests, micros(quota.window), quota.burst);
        self.run(&script::REFUND, &keys, terms).await
    }

    async fn run_ledger_script(
        &self,
        key: &str,
        StoreRequest { limits, action, .. }: StoreRequest,
    ) -> Result<StoreReply, BoxError> {
        let action = match action {
            Action::Take { cost, max_wait } => ("take", cost, micros(max_wait), 1).to_redis_args(),
            Action::Correct { at, calls, cost } => ("correct", cost, at, calls).to_redis_args(),
            Action::Hold(pause) => ("hold", 0, micros(pause).ceil(), 0).to_redis_args(),
        };
        let max_wait = limits.first().map_or(0.0, |limit| micros(limit.max_wait));
        let limits = limits.iter().map(|limit| {
            let (name, burst) = (canonical(&limit.name), limit.burst.unwrap_or(0));
            (name, limit.most, micros(limit.window), burst, limit.is_cost)
        });
        let (keys, limits) = ([self.key(&StoreKey::Ledger(key).name())], Vec::from_iter(limits));
        let (is_granted, wait, at, tightest, balances): (_, _, _, _, Vec<[u64; 2]>) =
            self.run(&script::LEDGER, &keys, (action, max_wait, limits)).await?;
        let balance = |[remaining, reset]: [u64; 2]| Remaining {
            remaining: remaining.try_into().unwrap_or(u32::MAX),
            reset: Duration::from_micros(reset),
        };
        let (wait, balances) =
            (Duration::from_micros(wait), balances.into_iter().map(balance).collect());
        Ok(StoreReply { is_granted, wait, at, tightest, balances })
    }

    /// Lists the records page by page, so that the server can answer others in between.
    async fn list(&self, watcher: &Watcher) -> Result<(), BoxError> {
        let (mut records, mut cursor) = (Vec::new(), String::from("0"));
        loop {
            let page = self.run(&script::LIST, &self.records, &cursor);
            let (now, next, page): (u64, String, Vec<(String, String)>) =
                within(SILENCE, page).await?;
            records.extend(page);
            if next == "0" {
                watcher.listed(records, system_time(now));
                return Ok(());
            }
            cursor = next;
        }
    }
}

impl Backend for Redis {
    fn shard_of(&self, store_key: &str) -> u64 {
        self.routes
            .primary(&self.key(store_key))
            .map_or(0, |server| Arc::as_ptr(&server).addr() as u64)
    }

    fn check<'a>(&'a self, store_key: &'a str) -> Reply<'a, ()> {
        // The braces put it in the slot of that key.
        let key = self.key(store_key);
        let tag = if key == self.records[0] { "circuits" } else { &key };
        let keys = [self.key(&format!("health:{{{tag}}}"))];
        Box::pin(async move { self.run(&script::HEALTH, &keys, None::<u8>).await })
    }

    fn update_quota<'a>(&'a self, key: &'a str, request: StoreRequest) -> Reply<'a, StoreReply> {
        Box::pin(async move {
            match (request.count(), request.action) {
                (Some(quota), Action::Take { .. }) => self.take_from_count(key, quota).await,
                (Some(quota), Action::Correct { at, calls: ..0, .. }) => {
                    self.refund_to_count(key, quota, at).await.map(|()| StoreReply::default())
                }
                (Some(_), _) => Ok(StoreReply::default()),
                (None, _) => self.run_ledger_script(key, request).await,
            }
        })
    }
}

impl Store for Redis {
    async fn take_permit(&self, key: &str, quota: Quota) -> Result<Permit, BoxError> {
        let StoreReply { is_granted, wait, .. } = self.take_from_count(key, quota).await?;
        Ok(if is_granted { Permit::Granted(wait) } else { Permit::Refused(wait) })
    }

    async fn read(&self, key: &str) -> Result<(Option<String>, SystemTime), BoxError> {
        let (now, value) = self.run(&script::READ, &self.records, key).await?;
        Ok((value, system_time(now)))
    }

    async fn replace(
        &self,
        key: &str,
        old: Option<&str>,
        new: &str,
        lifetime: Duration,
    ) -> Result<bool, BoxError> {
        let arguments = (key, old.unwrap_or_default(), new, lifetime.as_millis(), &self.channel);
        self.run(&script::REPLACE, &self.records, arguments).await
    }

    /// It listens to the server that has the records, and ends when another takes its place.
    async fn watch(&self, watcher: &Watcher) -> Result<Infallible, BoxError> {
        self.routes.start().await?;
        let records_server =
            || self.routes.primary(&self.records[0]).ok_or("no server has the records");
        let server = records_server()?;
        within(SILENCE, server.send(&redis::cmd("PING"))).await?;
        let has_reconnected = server.notice_reconnection();
        let (mut subscription, mut messages) =
            within(SILENCE, self.routes.subscriber(&server)).await?.split();
        within(SILENCE, subscription.subscribe(&self.channel)).await?;
        self.list(watcher).await?;
        let mut next_beat = Instant::now() + HEARTBEAT;
        loop {
            if let Ok(message) = timeout_at(next_beat, messages.next()).await {
                let message = message.ok_or("the server closed the connection")?;
                let text = String::from_utf8_lossy(message.get_payload_bytes());
                if let [now, key, value] = text.splitn(3, ' ').collect::<Vec<_>>()[..]
                    && let Ok(now) = now.parse()
                {
                    watcher.changed(key, value, system_time(now));
                }
            }
            if Instant::now() >= next_beat {
                within(SILENCE, subscription.ping::<redis::Value>()).await?;
                if !Arc::ptr_eq(&server, &records_server()?) || has_reconnected() {
                    return Err("the records may be on another server now".into());
                }
                next_beat = Instant::now() + HEARTBEAT;
            }
        }
    }
}
