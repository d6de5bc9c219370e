//! The registry of the process, and the names that wait for it.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::binding::Binding;
use super::{Registry, scope};
use crate::options::canonical;

static INSTALLED: OnceLock<Registry> = OnceLock::new();

/// The names that were given before a registry was installed.
static NAMED: Mutex<BTreeMap<String, Arc<Binding>>> = Mutex::new(BTreeMap::new());

/// This bounds the names that are built from a request's data. No program defines so many.
const MOST_NAMED: usize = 16_384;

/// Whether a `by_route` layer has been made that relies on the installed registry.
static IS_BY_ROUTE_USED: AtomicBool = AtomicBool::new(false);

/// Why a registry was not installed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InstallError {
    /// The process has its registry already.
    #[error("a registry is installed already")]
    AlreadyInstalled,
    /// A layer or handle was given an empty name.
    #[error("a policy's name must not be empty, but `named` was given one")]
    EmptyName,
}

impl Registry {
    /// Makes this the registry of the process, in which
    /// [`PolicyLayer::named`](crate::PolicyLayer::named) looks. It warns of the names given so
    /// far that nothing defines, so [`define`](Self::define) comes first.
    ///
    /// # Errors
    ///
    /// If a registry is installed already, or `named` was given an empty name.
    pub fn install(&self) -> Result<(), InstallError> {
        if NAMED.lock().keys().any(|name| canonical(name).is_empty()) {
            return Err(InstallError::EmptyName);
        }
        INSTALLED.set(self.clone()).map_err(|_| InstallError::AlreadyInstalled)?;
        for name in self.find_undefined().err().iter().flat_map(|undefined| undefined.names()) {
            self.cell(name).plan().rules.warn_undefined();
        }
        Ok(())
    }

    /// The registry of the process, if one is installed.
    pub fn installed() -> Option<&'static Self> {
        INSTALLED.get()
    }
}

/// The binding of this name, which is kept so that `verify` knows of it.
pub fn record(name: &str, make: impl FnOnce() -> Arc<Binding>) -> Arc<Binding> {
    let mut named = NAMED.lock();
    if named.len() >= MOST_NAMED && !named.contains_key(name) {
        return make();
    }
    named.entry(name.to_owned()).or_insert_with(make).clone()
}

pub fn record_by_route() {
    IS_BY_ROUTE_USED.store(true, Relaxed);
}

/// Whether this is the installed registry, or `None` while none is installed.
fn is_installed(registry: &Registry) -> Option<bool> {
    INSTALLED.get().map(|installed| Arc::ptr_eq(&installed.0, &registry.0))
}

/// Whether a `by_route` layer has been made that uses this registry.
pub fn has_by_route(registry: &Registry) -> bool {
    (is_installed(registry) == Some(true) && IS_BY_ROUTE_USED.load(Relaxed))
        || registry.0.choices.is_by_route_used.load(Relaxed)
}

/// Whether `named`, `by_route` or the attribute is in use, and would find no registry on this thread.
pub fn lacks_registry() -> bool {
    if INSTALLED.get().is_some() || scope::current().is_some() {
        return false;
    }
    #[cfg(feature = "macros")]
    super::declared::record_all();
    IS_BY_ROUTE_USED.load(Relaxed) || !NAMED.lock().is_empty()
}

/// Gives the recorded names their slots in `registry`, unless they belong to another.
pub fn claim_names(registry: &Registry) {
    if !is_installed(registry).unwrap_or(!registry.0.was_scoped.load(Relaxed)) {
        return;
    }
    #[cfg(feature = "macros")]
    super::declared::record_all();
    let named = NAMED.lock().clone();
    for (name, binding) in named {
        let plan = registry.cell(&name).plan();
        for operation in binding.unprotected().plan().rules.identity.operations.names() {
            plan.rules.identity.operations.named(&operation);
        }
    }
}
