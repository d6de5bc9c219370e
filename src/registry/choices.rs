//! The policies that requests have asked for by name, kept so that asking again takes no lock.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use arc_swap::{ArcSwap, ArcSwapOption};
use http::Method;

use super::definitions::Settings;
use super::{PlanCell, Registry};
use crate::config::{DEFAULT, Routes};
use crate::engine::PlanGuard;
use crate::engine::caching::RouteCaches;
use crate::layers::table::Strategies;
use crate::options::canonical;
use crate::protocol::UsePolicy;
use crate::util::grow_only::GrowOnlyMap;

/// A name may come from traffic. Past this many that nothing defines, the rest share the state of
/// `default`, and leave nothing behind.
const MOST_UNDEFINED: usize = 16;

#[derive(Default)]
pub struct Choices {
    /// The policies, by canonical name.
    cells: GrowOnlyMap<Arc<PlanCell>>,
    /// The registry's policies that have ever had a cache, so that a write need not ask all.
    with_cache: GrowOnlyMap<()>,
    /// This is fetched when it is first needed, since a second owner of the settings would make
    /// each `define` copy them.
    defined: ArcSwapOption<Defined>,
    routes: ArcSwap<Routes>,
    /// Whether a `by_route` layer has been made for this very registry.
    pub is_by_route_used: AtomicBool,
}

/// The registry's settings, and how many of the chosen names they do not define.
struct Defined {
    settings: Arc<Settings>,
    undefined: AtomicUsize,
}

impl Choices {
    /// Called under the lock on the registry's state, whenever its settings change.
    pub fn follow(&self, settings: &Settings) {
        self.defined.store(None);
        self.routes.store(settings.routes.clone());
    }

    /// Called under the lock on the registry's state, whenever a cell has got a new plan.
    pub fn record_plan(&self, key: &str, cell: &PlanCell) {
        if cell.cache().is_some() {
            self.with_cache.insert(key, ());
        }
    }

    pub fn of_route(&self, method: &Method, path: &str) -> UsePolicy {
        UsePolicy(self.routes.load().find(method, path).map(|route| route.policy.clone()))
    }

    /// The caches that a write to `path` may outdate. Its response may name any other path.
    pub fn route_caches(&self, path: &str, registry: &Registry) -> Option<Box<RouteCaches>> {
        // The path's first GET may come while the write runs, so its cache has to exist by now.
        if let Some(route) = self.routes.load().find(&Method::GET, path) {
            self.plan(&route.policy, registry);
        }
        let chosen = self.with_cache.iter().filter_map(|(key, ())| self.cells.get(key));
        let caches: Vec<_> = chosen.filter_map(|cell| cell.cache()).collect();
        (!caches.is_empty()).then(|| Box::new(RouteCaches(caches)))
    }

    pub fn plan(&self, name: &str, registry: &Registry) -> PlanGuard<Strategies> {
        let key = canonical(name);
        if let Some(cell) = self.cells.get(&key) {
            return cell.plan();
        }
        let defined = self.defined.load_full().unwrap_or_else(|| {
            let state = registry.0.state.lock();
            let settings = state.settings.clone();
            let undefined = self.cells.iter().filter(|(key, _)| !settings.defines(key)).count();
            let defined = Arc::new(Defined { settings, undefined: undefined.into() });
            self.defined.store(Some(defined.clone()));
            defined
        });
        let is_undefined = !defined.settings.defines(&key);
        if key != DEFAULT && is_undefined && defined.undefined.load(Relaxed) >= MOST_UNDEFINED {
            return self.plan(DEFAULT, registry);
        }
        let Some(cell) = registry.own_cell(name) else { return self.plan(DEFAULT, registry) };
        if self.cells.insert(&key, cell.clone()) && is_undefined {
            defined.undefined.fetch_add(1, Relaxed);
        }
        cell.plan()
    }
}
