//! State that the instances of a service share.
//!
//! A rate limiter or a breaker with `shared = true` keeps its state in the store that the
//! configuration names. It is refused without one, unless `url = "none"` says that each process
//! keeps its own state, or that the code supplies the store.
//!
//! ```toml
//! [resilience.store]
//! url = "redis://cache.internal:6379"
//!
//! [resilience.policies.partner]
//! rate_limiter = { max_requests = 600, shared = true }
//! circuit_breaker = { shared = true, quorum = 2 }
//! ```
//!
//! Redis and Valkey come with the feature `redis`. For anything else, implement [`Store`].
//!
//! # What Redis holds
//!
//! Every key begins with `PREFIX:v1:`, where `v1` is the version of this format. `HOLDER` is the
//! policy's name in lower case without `-` and `_`, followed by `:policy`, `:operation:NAME`,
//! `:caller:HASH` or `:overflow:N`. Names are percent-encoded.
//!
//! | Key | Holds |
//! |---|---|
//! | `window:HOLDER` | a MessagePack list of microseconds, and the permits taken then |
//! | `bucket:HOLDER` | when the bucket is full, the time of one permit, and when it was written, in microseconds |
//! | `ledger:HOLDER` | a MessagePack map, which `ledger.lua` describes |
//! | `{circuits}:records` | a hash of each `HOLDER`'s circuit, as JSON |
//! | `{circuits}:expiries` | a sorted set of when those expire |
//! | `health:{…}` | the write that tests a shard which has failed |
//!
//! Changes are published on `PREFIX:v1:circuits:DATABASE`. Of two records, the higher version wins.
//! Times are on the store's clock. If that steps back, no bucket, window or break lasts longer than
//! its own length.
//!
//! # A node's bounds
//!
//! - A registry talks to its store from one thread of its own. At load it waits up to 0.5 s to
//!   learn which circuits are open. It learns of an opening until 10 minutes after the break.
//! - At most 64 requests are in flight for one key, and further calls wait their turn. After 20
//!   times `timeout`, `on_error` decides for that call alone.
//! - At most 16,384 calls wait for the store at once.
//! - Up to 4,096 circuit changes are queued while the store is down. Past that, an operator's
//!   orders are kept in preference to other changes.
//! - A node keeps up to 100,000 circuit records. Past that it adds only isolations, up to 200,000.
//! - A ledger gives back the turn of a caller who leaves, while no more than 512 calls wait. In the
//!   other formats that turn stays taken.
//! - `reset` leaves the count of faults of a node whose circuit is closed.

mod backend;
mod fleet;
mod health;
mod key;
mod known;
mod ledger;
mod link;
mod options;
mod outbox;
mod record;
#[cfg(feature = "redis")]
mod redis;
mod slots;
mod timing;
mod worker;

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

pub(crate) use fleet::{Answer, Fleet};
pub(crate) use key::{Holder, caller_hasher};
pub use known::Watcher;
pub(crate) use ledger::{Action, Limit, Remaining, StoreReply, StoreRequest};
pub(crate) use link::Link;
pub use options::{OnError, StoreOptions, StoreUrl};
pub(crate) use record::{Change, Claim, Standing};
pub(crate) use slots::{PendingSlot, Slot, Slots};
pub(crate) use worker::CLAIM_ROUND_TRIPS;

use crate::errors::BoxError;

/// A place for shared state. Hand one to [`Registry::use_store`](crate::Registry::use_store).
///
/// It counts permits, and keeps small records of text whose meaning is this crate's business. Keys
/// are ASCII without spaces or braces. All times are on the store's clock, so that the nodes' own
/// do not matter.
///
/// It counts only calls, in one window. A shared limiter with `also`, `plans`, `headers` or
/// `follow_server` needs Redis. So does giving back the permit of a call that made no attempt.
///
/// The methods run on a tokio runtime of the registry's own, and must not block it. Any but
/// `watch` is dropped if it takes too long.
pub trait Store: Send + Sync + 'static {
    /// Takes the next permit of `key` in one atomic step, unless it lies further ahead than
    /// [`Quota::max_wait`]. What is kept for a key must expire once it no longer matters.
    fn take_permit(
        &self,
        key: &str,
        quota: Quota,
    ) -> impl Future<Output = Result<Permit, BoxError>> + Send;

    /// The record of `key`, if there is one, and the time.
    fn read(
        &self,
        key: &str,
    ) -> impl Future<Output = Result<(Option<String>, SystemTime), BoxError>> + Send;

    /// If the record of `key` is still `old`, replaces it with `new`, keeps that for `lifetime`
    /// and tells every watcher, all in one atomic step. Returns whether it did.
    fn replace(
        &self,
        key: &str,
        old: Option<&str>,
        new: &str,
        lifetime: Duration,
    ) -> impl Future<Output = Result<bool, BoxError>> + Send;

    /// Starts to listen, shows `watcher` all records, and then each change. It must end when
    /// changes may have been missed, and is then called again.
    fn watch(&self, watcher: &Watcher)
    -> impl Future<Output = Result<Infallible, BoxError>> + Send;
}

/// The terms on which a [`Store`] is asked for a permit.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Quota {
    /// How many permits any span of `window` has. At least 1.
    pub max_requests: u32,
    /// The span of time.
    pub window: Duration,
    /// If set, it is a bucket of this many permits that refills evenly at that rate.
    pub burst: Option<u32>,
    /// How far ahead the permit may lie.
    pub max_wait: Duration,
}

/// What a [`Store`] answers when it is asked for a permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Permit {
    /// It is taken, and valid after this wait, which is zero if it was free.
    Granted(Duration),
    /// Nothing is taken. The next permit is this far ahead.
    Refused(Duration),
}
