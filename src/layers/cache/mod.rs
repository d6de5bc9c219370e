//! Serves calls from stored responses, and coalesces concurrent misses into one fetch.
//!
//! The path of a miss:
//!
//! 1. `step` calls `lookup`, which has `key` build the call's key and reads `entries`. A fresh
//!    entry is a hit, which `reply` turns into the call's output.
//! 2. On a miss the call enters `flights`. The first call for a key is the *leader*, and fetches.
//!    Later calls are *waiters*. `pending` holds the state of either.
//! 3. The fetch runs the inner steps, on a task of its own (`detached`) so that it outlives its
//!    caller. It runs inline if the call borrows something or may not be coalesced.
//! 4. `fetch` decides by `http::response` whether the response may be stored. The leader gets the
//!    head at once, while `recording` copies the body.
//! 5. `fetch` stores the complete entry, and then sends each waiter a `FetchResult`. If the
//!    response cannot be shared, each waiter makes its own call.
//! 6. If the fetch fails or is slow, `pending` serves a stale entry where that is allowed.
//!
//! Entries and fetches hold a `Version` from `index`, which a `write` or a purge invalidates.

mod counters;
mod detached;
mod entries;
mod entry;
mod fetch;
mod flights;
mod http;
mod index;
mod inspect;
mod key;
mod lookup;
mod options;
mod pending;
mod queue_key;
mod reason;
mod recording;
mod reply;
mod step;
mod variants;
mod write;

use std::sync::Arc;
use std::time::Duration;

use counters::Counters;
pub use counters::{CacheSkip, CacheStatus};
use entries::Entries;
use flights::Flights;
use index::Index;
use key::KeyRules;
pub use options::CacheOptions;

use crate::engine::rules::Rules;
use crate::engine::{Has, Needs, Step, Strategy};
use crate::options::Per;
use crate::telemetry::Warning;

super::layer::aliases! {
    /// Answers a request from an earlier response to the same request, also a stale one when the
    /// dependency fails, and makes one call for all who ask at the same time.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower::Layer;
    /// # use tower_policy::layers::*;
    /// let options =
    ///     CacheOptions::default().ttl(Duration::from_secs(60)).stale_if_error(Duration::from_secs(3600));
    /// let client = CacheLayer::new(options)?.layer(reqwest::Client::new());
    /// # Ok::<_, tower_policy::InvalidOption>(())
    /// ```
    ///
    /// - **Defaults:** it keeps a response for as long as that says, in 64 MiB.
    /// - **Shared:** the memory. Entries are shared by the clones of one client.
    /// - **Cancellation:** a fetch that others may join runs on a task of its own, and outlives its
    ///   caller, unless the call borrows something. Any other fetch ends with its caller.
    /// - **Errors:** [`Fault::Shared`](crate::Fault::Shared) for those who waited for a call that failed.
    ///
    /// [The manual](crate::manual::cache) has the main rules. These are the finer ones.
    ///
    /// # Requests
    ///
    /// - A request with `no-store`, a range, `If-Match`, `If-Unmodified-Since` or an upgrade
    ///   bypasses the cache. So does one that accepts an event stream.
    /// - A request's `no-cache`, `max-age`, `min-fresh` and `stale-if-error` are obeyed.
    /// - A caller's `If-None-Match` is answered from the entry. Without an entry, that request is
    ///   not merged with others.
    /// - After a write whose outcome is unknown, the entry is served only in place of a fault.
    ///
    /// # Responses
    ///
    /// - A response that varies on `Authorization` or `Cookie` is not shared if the request had
    ///   neither and `per` is not set. The client may have added one.
    /// - An IP address does not identify a user, so `per = "client_ip"` keeps no `private`
    ///   response.
    /// - A body that has trailers, breaks or is shorter than it says is neither kept nor shared.
    ///   Nor is a response whose `Cache-Control` cannot be parsed.
    /// - A bad `Age` or `stale-*` is ignored. A bad `max-age` or `Expires` makes the response stale
    ///   at once.
    /// - `CDN-Cache-Control` can only forbid or shorten.
    /// - `proxy-revalidate` and `s-maxage` forbid stale answers, unless the response is `private`.
    ///   A `stale-*` directive beside `s-maxage` allows them again.
    ///
    /// # Fetches
    ///
    /// - Others wait up to 5 s for the first caller's body, and recording stops after 30 s.
    /// - When all its callers have left, a fetch finishes the running attempt and begins no other.
    ///   That may take the policy's `timeout`, or 30 s if there is none. The refresh behind a stale
    ///   answer goes on as usual.
    /// - A fetch without callers is dropped if another call may need its slot. That is always so
    ///   under a fixed bulkhead. Under an adaptive one, it is so while that has set a limit or is
    ///   over half full.
    /// - A shared fetch has no caller's deadline. A write inside it counts for the caller who began
    ///   it.
    /// - If a fetch runs in its caller's future and that caller leaves, another takes over. If the
    ///   future is kept but no longer polled, that takes about a second.
    ///
    /// # Memory
    ///
    /// - Entries that can no longer be served make room first, and then those that were asked for
    ///   only once.
    /// - A reload frees the entries if it changes `per`, `ignore_headers` or `http.propagate`. So
    ///   does a change of `http.trusted_proxies` under `per = "client_ip"`.
    /// - A reload is refused if it leaves a route or a client in use without the `per` that it
    ///   needs.
    CacheLayer, CacheService: Cache
}

super::builder::setter!(cache: CacheOptions, "the cache");

/// The cache's shared state. Each fetch holds a clone, since it may outlive its call.
#[derive(Clone)]
pub struct Cache(Arc<Parts>);

pub struct Parts {
    options: CacheOptions,
    key_rules: KeyRules,
    time_limit: Option<Duration>,
    entries: Arc<Entries>,
    flights: Arc<Flights>,
    index: Arc<Index>,
    counters: Arc<Counters>,
}

impl std::ops::Deref for Cache {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

#[derive(Default)]
pub struct CallState {
    is_looked_up: bool,
}

impl Strategy for Cache {
    const NAME: &'static str = "cache";
    type Options = CacheOptions;
    type CallState = CallState;
    type Step<Set: Has<Self>, Inner: Step<Set>> = step::CacheStep<Inner>;

    fn per(options: &Self::Options) -> Option<&Per> {
        options.per.as_ref()
    }

    fn build(options: &CacheOptions, previous: Option<&Self>, rules: &Rules) -> Self {
        let key_rules = KeyRules::new(options, &rules.http);
        // Under other key rules, an old entry's key could match another request.
        let alike = previous.filter(|previous| previous.key_rules == key_rules);
        // Nobody should wait for a fetch without the timeout that a reload has brought.
        let flights = alike.filter(|previous| previous.time_limit == rules.time_limit);
        Self(Arc::new(Parts {
            options: options.clone(),
            time_limit: rules.time_limit,
            entries: Entries::sized(options, alike.map(|previous| &previous.entries)),
            flights: flights.map(|previous| previous.flights.clone()).unwrap_or_default(),
            index: Index::of(&rules.resources.cache),
            counters: previous
                .map_or_else(|| Counters::new(rules), |previous| previous.counters.clone()),
            key_rules,
        }))
    }

    fn needs(&self) -> Needs {
        Needs::counting(&counters::CALLS)
    }
}

impl Cache {
    /// Frees the entries that a reload has left behind. A stream may hold its plan for days.
    pub(crate) fn retire(&self, successor: Option<&Self>) {
        if successor.is_none_or(|successor| !Arc::ptr_eq(&self.entries, &successor.entries)) {
            self.entries.close();
        }
    }

    /// Returns what a value of unknown size counts as, and warns once that costs entries.
    fn assume_size(&self, rules: &Rules) -> u64 {
        let size = self.entries.assumed_size();
        if self.entries.is_crowded() {
            let message = format_args!(
                "the cache is filling up with values of unknown size, which count as {size} bytes \
                 each; call `heap_size` after `cached(key)`, or lower `cache.max_entry_size`"
            );
            rules.identity.warn_once(Warning::UnknownSize, message);
        }
        size
    }

    /// Forgets what is kept or being fetched under a key of the user's, or for a URL.
    pub fn purge(&self, key: &str) {
        self.index.invalidate(&key::name_of_value(key));
        if let Ok(uri) = key.parse::<::http::Uri>() {
            self.index.invalidate(&http::resource::name((&uri).into()));
        }
    }

    pub fn purge_all(&self) {
        self.index.invalidate_all();
        self.entries.clear();
        self.counters.show_size(&self.entries);
    }
}

impl<Calls, OnGiveUp> CacheLayer<Calls, OnGiveUp> {
    /// As [`Policy::purge`](crate::Policy::purge).
    pub fn purge(&self, url: &str) {
        self.strategy().purge(url);
    }

    /// Forgets everything that is kept or being fetched.
    pub fn purge_all(&self) {
        self.strategy().purge_all();
    }
}
