//! The policies that requests have asked for by name, kept so that asking again takes no lock.

use std::collections::HashMap;
use std::sync::Arc;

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

/// A name may come from traffic. Past this many that nothing defines, the rest share the state of
/// `default`, and leave nothing behind.
const MOST_UNDEFINED: usize = 16;

#[derive(Default)]
pub struct Choices {
    /// The policies, by canonical name.
    cells: ArcSwap<HashMap<String, Arc<PlanCell>>>,
    /// The registry's settings, which say what is defined. They are fetched when they are first
    /// needed, since a second owner would make each `define` copy them.
    settings: ArcSwapOption<Settings>,
    routes: ArcSwap<Routes>,
}

impl Choices {
    /// Called under the lock on the registry's state, whenever its settings change.
    pub fn follow(&self, settings: &Settings) {
        self.settings.store(None);
        self.routes.store(settings.routes.clone());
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
        let caches: Vec<_> = self.cells.load().values().filter_map(|cell| cell.cache()).collect();
        (!caches.is_empty()).then(|| Box::new(RouteCaches(caches)))
    }

    pub fn plan(&self, name: &str, registry: &Registry) -> PlanGuard<Strategies> {
        let (key, cells) = (canonical(name), self.cells.load());
        if let Some(cell) = cells.get(&key) {
            return cell.plan();
        }
        let settings = self.settings.load_full().unwrap_or_else(|| {
            let state = registry.0.state.lock();
            self.settings.store(Some(state.settings.clone()));
            state.settings.clone()
        });
        let undefined = || cells.keys().filter(|key| !settings.defines(key)).count();
        if key != DEFAULT && !settings.defines(&key) && undefined() >= MOST_UNDEFINED {
            return self.plan(DEFAULT, registry);
        }
        let Some(cell) = registry.own_cell(name) else { return self.plan(DEFAULT, registry) };
        self.cells.rcu(|cells| {
            let mut cells = HashMap::clone(cells);
            cells.insert(key.clone(), cell.clone());
            cells
        });
        cell.plan()
    }
}
