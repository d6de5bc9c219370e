//! The start-up check for names that nothing defines.

use std::collections::BTreeMap;

use super::{PlanCell, Registry, global};
use crate::config::{DEFAULT, is_typo, nearest};
use crate::options::canonical;

impl Registry {
    /// Finds the names that are in use and that nothing defines, for a check at start-up. Call it
    /// after [`install`](Self::install), and after the routes and clients are built.
    ///
    /// Names given to [`PolicyLayer::named`](crate::PolicyLayer::named) count unless another
    /// registry is installed.
    /// The names in the file's `routes` count too. So does one to which the code has only added
    /// hooks or predicates, while the file has an unused policy of almost that name.
    /// It logs a warning if the file has `routes` and no `by_route` layer has been made.
    ///
    /// # Errors
    ///
    /// The undefined names, each with its operations and the name that may have been meant. It
    /// also fails if `named`, `by_route` or `#[policy]` is in use and no registry is installed or
    /// [entered](Self::enter), since those calls would run unprotected.
    pub fn verify(&self) -> Result<(), UndefinedPolicies> {
        let has_routes = self.0.state.lock().settings.routes.iter().next().is_some();
        if has_routes && !global::has_by_route(self) {
            tracing::warn!("`routes` protects nothing; add the layer `PolicyLayer::by_route()`");
        }
        self.find_undefined()
    }

    pub(super) fn find_undefined(&self) -> Result<(), UndefinedPolicies> {
        global::claim_names(self);
        let (mut cells, settings, config) = {
            let state = self.0.state.lock();
            (state.cells.clone(), state.settings.clone(), state.definitions.config.clone())
        };
        // Those that no request has reached yet are not kept, since a reload may correct them.
        for route in settings.routes.iter() {
            let unkept = || PlanCell::new(&route.policy, &settings, false);
            cells.entry(canonical(&route.policy)).or_insert_with(unkept);
        }
        let mut found = BTreeMap::new();
        for plan in cells.values().map(|cell| cell.plan()) {
            let name = plan.rules.identity.name();
            let is_bare = config.policy(name).is_none()
                && settings.get(name).0.options == settings.get(DEFAULT).0.options;
            let nearest = if plan.rules.undefined {
                nearest(name, settings.policies().map(|(name, _)| name))
            } else {
                let unused = config.policies().map(|(name, _)| name);
                let mut unused = unused.filter(|other| !cells.contains_key(&canonical(other)));
                match is_bare.then(|| unused.find(|other| is_typo(name, other))).flatten() {
                    None => continue,
                    typo => typo,
                }
            };
            let mut operations = plan.rules.identity.operations.names();
            let routes =
                settings.routes.iter().filter(|it| canonical(&it.policy) == canonical(name));
            operations.extend(routes.map(|route| route.text.clone()));
            operations.sort();
            operations.dedup();
            found.insert(name.to_owned(), Usage { operations, nearest: nearest.map(Into::into) });
        }
        let lacks_registry = global::lacks_registry();
        if found.is_empty() && !lacks_registry {
            return Ok(());
        }
        Err(UndefinedPolicies { found, lacks_registry })
    }
}

/// What [`Registry::verify`] found: names that are in use and undefined, or no registry to look
/// them up in.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.message())]
pub struct UndefinedPolicies {
    found: BTreeMap<String, Usage>,
    lacks_registry: bool,
}

#[derive(Clone, PartialEq, Eq)]
struct Usage {
    operations: Vec<String>,
    /// The defined name that may have been meant.
    nearest: Option<String>,
}

impl UndefinedPolicies {
    /// The names, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.found.keys().map(String::as_str)
    }

    /// The operations that are known to use one of the names.
    pub fn operations(&self, name: &str) -> impl Iterator<Item = &str> {
        self.found.get(name).into_iter().flat_map(|usage| &usage.operations).map(String::as_str)
    }

    fn message(&self) -> String {
        let mut problems = Vec::new();
        if self.lacks_registry {
            let problem = "no registry is installed, so `named`, `by_route` and `#[policy]` protect \
                           nothing; call `install` before `verify`, or `enter` in a test";
            problems.push(problem.to_owned());
        }
        if !self.found.is_empty() {
            problems.push(format!("these policies are used but not defined: {}", self.list()));
        }
        problems.join("; and ")
    }

    fn list(&self) -> String {
        let described = self.found.iter().map(|(name, Usage { operations, nearest })| {
            let users =
                (!operations.is_empty()).then(|| format!(" (by {})", operations.join(", ")));
            let cure = nearest.as_ref().map(|nearest| format!(" (did you mean {nearest:?}?)"));
            format!("{name:?}{}{}", users.unwrap_or_default(), cure.unwrap_or_default())
        });
        described.collect::<Vec<_>>().join(", ")
    }
}

// `main` prints its error in this form, so it is the message too.
crate::util::debug::debug_as_display!(UndefinedPolicies);
