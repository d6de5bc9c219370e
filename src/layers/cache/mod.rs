//! Answers from earlier results, and makes one fetch for a crowd.
//!
//! 1. `request` makes a call's key, and `lookup` finds its entry. A fresh one is the answer.
//! 2. Otherwise the call waits for the fetch that `flights` has under way for its key, or makes one.
//! 3. `fetch` judges the outcome, has `recording` copy its body, puts it among the `entries`, and
//!    tells those who wait.
//! 4. `step` follows the call through that, and puts a stale answer in the place of a failure.
//!
//! Entries and fetches hold a `Version` from the `index`, which a `write` or a purge marks as changed.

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
mod recording;
mod reply;
mod step;
mod tally;
mod write;

use std::sync::Arc;
use std::time::Duration;

use entries::Entries;
use flights::Flights;
use index::Index;
use key::KeyRules;
pub use options::CacheOptions;
pub use tally::CacheStatus;
use tally::Tally;

use super::layer::{StrategyLayer, StrategyService};
use crate::engine::rules::Rules;
use crate::engine::{Has, Needs, Step, Strategy};
use crate::options::Per;
use crate::protocol::service::mode::{Auto, Http};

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
/// - **Cancellation:** a fetch runs on a task of its own, and outlives its caller.
/// - **Errors:** [`Fault::Shared`](crate::Fault::Shared) for those who waited for a call that failed.
pub type CacheLayer<Calls = Http, OnGiveUp = Auto> = StrategyLayer<Cache, Calls, OnGiveUp>;

/// The service that [`CacheLayer`] makes of `S`.
pub type CacheService<S, Calls = Http, OnGiveUp = Auto> =
    StrategyService<S, Cache, Calls, OnGiveUp>;

super::builder::setter!(cache: CacheOptions, "the cache");

/// Fetches outlive their calls, so each holds a clone.
#[derive(Clone)]
pub struct Cache(Arc<Parts>);

pub struct Parts {
    options: CacheOptions,
    key_rules: KeyRules,
    time_limit: Option<Duration>,
    entries: Arc<Entries>,
    flights: Arc<Flights>,
    index: Arc<Index>,
    tally: Arc<Tally>,
}

impl std::ops::Deref for Cache {
    type Target = Parts;

    #[inline]
    fn deref(&self) -> &Parts {
        &self.0
    }
}

#[derive(Default)]
pub struct CallState {
    /// Whether the call has been looked up.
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
        // Under other rules, an old key could be that of another request.
        let alike = previous.filter(|previous| previous.key_rules == key_rules);
        // Nobody should wait for a fetch without the timeout that a reload has brought.
        let flights = alike.filter(|previous| previous.time_limit == rules.time_limit);
        Self(Arc::new(Parts {
            options: options.clone(),
            time_limit: rules.time_limit,
            entries: Entries::sized(options, alike.map(|previous| &previous.entries)),
            flights: flights.map(|previous| previous.flights.clone()).unwrap_or_default(),
            index: Index::of(&rules.resources.cache),
            tally: previous.map_or_else(|| Tally::new(rules), |previous| previous.tally.clone()),
            key_rules,
        }))
    }

    fn needs(&self) -> Needs {
        Needs::counting(&tally::CALLS)
    }
}

impl Cache {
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
        self.tally.show_size(&self.entries);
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
