//! Which shards of a store are down. Calls do not wait for those.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use tracing::{info, warn};

use super::backend::Backend;
use super::timing::{Backoff, Throttle, TimedOut, within};
use crate::errors::BoxError;
use crate::errors::redact::Redacted;

pub struct Health {
    backend: Arc<dyn Backend>,
    /// The shards that are being checked, and whether each is down meanwhile.
    suspects: Mutex<Vec<(u64, bool)>>,
    /// Whether any suspect is down. It is kept apart so that a healthy store costs a call no lock.
    is_any_down: AtomicBool,
    /// Rises whenever the store has been out of reach, after which it may have lost anything.
    pub outages: AtomicU64,
    outage_log: Throttle,
    key_log: Throttle,
}

impl Health {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        let (suspects, is_any_down, outages, outage_log, key_log) = Default::default();
        Self { backend, suspects, is_any_down, outages, outage_log, key_log }
    }

    pub fn is_any_down(&self) -> bool {
        self.is_any_down.load(Acquire)
    }

    pub fn is_down(&self, store_key: &str) -> bool {
        let shard = self.backend.shard_of(store_key);
        self.suspects.lock().contains(&(shard, true))
    }

    /// Finds out whether an error was that of one key or of its shard. If the shard's, it stays
    /// down until it takes a write again.
    pub async fn diagnose(&self, store_key: &str, error: BoxError, timeout: impl Fn() -> Duration) {
        let (shard, is_timeout) = (self.backend.shard_of(store_key), error.is::<TimedOut>());
        let is_first = self.change(|suspects| {
            let is_first = suspects.iter().all(|(other, _)| *other != shard);
            suspects.extend(is_first.then_some((shard, false)));
            is_first
        });
        if !is_first {
            return;
        }
        let (check, mut backoff) =
            (|| within(timeout(), self.backend.check(store_key)), Backoff::default());
        if !is_timeout && check().await.is_ok() {
            if self.key_log.allows() {
                warn!(error = %Redacted(&error), key = store_key, "the store has failed for one key, so `on_error` decides");
            }
            // Further errors of that key bring no check meanwhile.
            backoff.wait().await;
        } else {
            self.change(|all| all.iter_mut().for_each(|(it, is_down)| *is_down |= *it == shard));
            self.outages.fetch_add(1, Release);
            let is_logged = self.outage_log.allows();
            if is_logged {
                warn!(error = %Redacted(&error), "the store, or a shard of it, is slow or gone, so `on_error` decides");
            }
            while check().await.is_err() {
                backoff.wait().await;
            }
            if is_logged {
                info!("the store answers again");
            }
        }
        self.change(|suspects| suspects.retain(|(other, _)| *other != shard));
    }

    fn change<R>(&self, change: impl FnOnce(&mut Vec<(u64, bool)>) -> R) -> R {
        let mut suspects = self.suspects.lock();
        let result = change(&mut suspects);
        self.is_any_down.store(suspects.iter().any(|(_, is_down)| *is_down), Release);
        result
    }
}
