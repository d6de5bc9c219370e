//! Ties a name to its plan, also while there is no registry yet.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once, OnceLock};

use http::Method;

use super::{PlanCell, Registry, global, scope};
use crate::engine::PlanGuard;
use crate::layers::table::Strategies;
use crate::protocol::UsePolicy;
use crate::telemetry::Warning;

/// The state that a handle shares with its clones and with the handles derived from it.
pub struct Binding {
    name: Box<str>,
    /// A binding without a registry of its own waits for the installed one.
    registry: Option<Registry>,
    /// Whether a scope on the calling thread takes precedence over the registry.
    follows_scopes: bool,
    cell: OnceLock<Arc<PlanCell>>,
    /// What calls use while nothing is installed, or when they ask for no policy.
    unprotected: OnceLock<Arc<PlanCell>>,
}

impl Binding {
    pub fn to(registry: Registry, name: &str) -> Arc<Self> {
        Self::new(Some(registry), false, name)
    }

    pub fn named(name: &str) -> Arc<Self> {
        match scope::current() {
            Some(registry) => Self::new(Some(registry), true, name),
            None => Self::global(name),
        }
    }

    /// Makes a binding that belongs to no scope, even if it is made in one.
    pub fn global(name: &str) -> Arc<Self> {
        match Registry::installed() {
            Some(_) => Self::new(None, true, name),
            None => global::record(name, || Self::new(None, true, name)),
        }
    }

    /// Makes a binding whose name only labels the requests that no route matches.
    pub fn by_route(registry: Option<Registry>) -> Arc<Self> {
        let follows_scopes = registry.is_none();
        let registry = registry.or_else(scope::current);
        match &registry {
            Some(registry) => registry.0.choices.is_by_route_used.store(true, Relaxed),
            None => global::record_by_route(),
        }
        Self::new(registry, follows_scopes, "unlisted-routes")
    }

    fn new(registry: Option<Registry>, follows_scopes: bool, name: &str) -> Arc<Self> {
        let (cell, unprotected) = Default::default();
        Arc::new(Self { name: name.into(), registry, follows_scopes, cell, unprotected })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    fn registry(&self) -> Option<&Registry> {
        self.registry.as_ref().or(Registry::installed())
    }

    pub fn scoped(&self) -> Option<Registry> {
        if self.follows_scopes { scope::current() } else { None }
    }

    /// `None` while nothing is installed, or while the registry has no room for the name. It is
    /// asked again each time, since the name may be defined later.
    pub fn cell(&self) -> Option<&Arc<PlanCell>> {
        if let Some(cell) = self.cell.get() {
            return Some(cell);
        }
        let cell = self.registry()?.own_cell(&self.name)?;
        Some(self.cell.get_or_init(|| cell))
    }

    pub fn route_caches(&self, path: &str) -> Option<Box<crate::engine::caching::RouteCaches>> {
        let scoped = self.scoped();
        let registry = scoped.as_ref().or(self.registry())?;
        registry.0.choices.route_caches(path, registry)
    }

    pub fn unprotected(&self) -> &PlanCell {
        self.unprotected.get_or_init(|| PlanCell::passthrough(&self.name))
    }

    /// The plan of a call that is made while nothing is installed.
    fn pass_through(&self) -> PlanGuard<Strategies> {
        static LOGGED: Once = Once::new();
        LOGGED.call_once(|| {
            tracing::error!(
                policy = self.name(),
                "no registry is installed, so calls run unprotected; call `Registry::install`"
            );
        });
        self.unprotected().plan()
    }

    /// The plan that one request has asked for: another of the same registry, or none.
    pub fn choose(&self, name: Option<&str>) -> PlanGuard<Strategies> {
        match (name, self.scoped().as_ref().or(self.registry())) {
            (Some(name), Some(registry)) => registry.0.choices.plan(name, registry),
            (Some(_), None) => self.pass_through(),
            (None, _) => self.unprotected().plan(),
        }
    }

    /// The warning leaves out the path, since that may hold a secret.
    pub fn warn_of_unlisted_route(&self) {
        let message = format_args!(
            "a request matches no entry of `routes`, so it runs unprotected; unless it is a health \
             check, add an entry for it, or `/{{*rest}}` for all the others"
        );
        self.unprotected().plan().rules.identity.warn_once(Warning::UnlistedRoute, message);
    }

    /// `None` while nothing is installed.
    pub fn of_route(&self, method: &Method, path: &str) -> Option<UsePolicy> {
        Some(self.scoped().as_ref().or(self.registry())?.0.choices.of_route(method, path))
    }
}
