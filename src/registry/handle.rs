use std::fmt;
use std::sync::{Arc, OnceLock};

use super::binding::Binding;
use super::marks::marks;
use super::{PlanCell, Registry, scope};
use crate::config::DEFAULT;
use crate::engine::caching::RouteCaches;
use crate::engine::{ExecutionPlan, PlanGuard};
use crate::errors::verdict::Marks;
use crate::layers::table::Strategies;
use crate::protocol::service::Source;
use crate::protocol::{Replay, UsePolicy};
use crate::telemetry::{OperationId, Warning};

/// A handle to a named policy, to [`execute`](Self::execute) any call under it.
///
/// It is cheap to clone. All handles and layers of one name share its quotas, slots and circuits.
/// [`operation`](Self::operation) and [`idempotent`](Self::idempotent) take no lock on the
/// registry, so they may be used for each call.
#[derive(Clone)]
pub struct Policy {
    handle: Arc<Handle>,
    marks: Marks,
}

struct Handle {
    binding: Arc<Binding>,
    operation: Option<Box<str>>,
    /// Whether the file's `routes` choose the policy of each call, so that it has none of its own.
    is_by_route: bool,
    /// The plan's cell and the operation's id, once there is a registry to look them up in.
    bound: OnceLock<(Arc<PlanCell>, Option<OperationId>)>,
}

impl Policy {
    /// The policy of this name in the [installed](Registry::install) registry, which is looked up
    /// when a call is made. With nothing installed, calls pass through and one error is logged.
    pub fn named(name: &str) -> Self {
        Self::of(Binding::named(name))
    }

    pub(crate) fn by_route(registry: Option<Registry>) -> Self {
        Self::new(Binding::by_route(registry), None, true, Marks::default())
    }

    marks!(&);

    pub(crate) fn with_operation(&self, operation: &str) -> Self {
        let Handle { binding, is_by_route, .. } = &*self.handle;
        Self::new(binding.clone(), Some(operation), *is_by_route, self.marks.clone())
    }

    /// A handle whose calls each begin and commit a whole transaction by themselves. They are
    /// retried after a deadlock, never hedged, and run once when nested in another transaction.
    ///
    /// The policy cannot see their COMMIT, so prefer `transact` where it fits the driver.
    #[must_use]
    pub fn as_transaction(&self) -> Self {
        self.marked(|marks| marks.is_transaction = true)
    }

    fn with_source(&self, change: impl FnOnce(&Self) -> Self) -> Self {
        change(self)
    }

    pub(crate) fn marked(&self, change: impl FnOnce(&mut Marks)) -> Self {
        let mut marked = self.clone();
        change(&mut marked.marks);
        marked
    }

    /// The policy's name.
    pub fn name(&self) -> &str {
        self.handle.binding.name()
    }

    pub(super) fn of(binding: Arc<Binding>) -> Self {
        Self::new(binding, None, false, Marks::default())
    }

    fn new(
        binding: Arc<Binding>,
        operation: Option<&str>,
        is_by_route: bool,
        marks: Marks,
    ) -> Self {
        let operation = operation.map(Into::into);
        let handle = Handle { binding, operation, is_by_route, bound: OnceLock::new() };
        // With a registry or without, `verify` knows of the operation from now on.
        if handle.bind().is_none() {
            handle.operation_in(&handle.binding.unprotected().plan());
        }
        Self { handle: Arc::new(handle), marks }
    }
}

impl Handle {
    fn bind(&self) -> Option<&(Arc<PlanCell>, Option<OperationId>)> {
        if self.is_by_route {
            return None;
        }
        let cell = self.binding.cell()?;
        Some(self.bound.get_or_init(|| (cell.clone(), self.operation_in(&cell.plan()))))
    }

    fn operation_in(&self, plan: &ExecutionPlan<Strategies>) -> Option<OperationId> {
        Some(plan.rules.identity.operations.named(self.operation.as_ref()?))
    }

    #[cold]
    fn load_slowly(
        &self,
        choice: Option<UsePolicy>,
    ) -> (PlanGuard<Strategies>, Option<OperationId>) {
        let plan = match (choice, self.binding.scoped()) {
            (Some(choice), _) => self.binding.choose(choice.name()),
            (None, Some(registry)) if !self.is_by_route => {
                registry.cell(self.binding.name()).plan()
            }
            (None, _) => match self.bind() {
                Some((cell, _)) => cell.plan(),
                None => self.binding.choose(Some(DEFAULT)),
            },
        };
        let operation = self.operation_in(&plan);
        (plan, operation)
    }
}

impl Source for Policy {
    type Stack = Strategies;

    const APPLIES_CHOICE: bool = true;

    #[inline]
    fn load(&self, choice: Option<UsePolicy>) -> (PlanGuard<Strategies>, Option<OperationId>) {
        match (self.handle.bound.get(), choice) {
            (Some((cell, operation)), None) if !scope::is_in_use() => {
                (cell.plan(), operation.clone())
            }
            (_, choice) => self.handle.load_slowly(choice),
        }
    }

    fn choose<Proto: Replay>(&self, request: &Proto::Request) -> Option<UsePolicy> {
        if !self.handle.is_by_route {
            return None;
        }
        let Some((method, path)) = Proto::method_and_path(request) else {
            let message = format_args!("`by_route` needs HTTP requests, so these run unprotected");
            let plan = self.handle.binding.unprotected().plan();
            plan.rules.identity.warn_once(Warning::UnfitKey, message);
            return Some(UsePolicy::none());
        };
        let choice = self.handle.binding.of_route(method, path)?;
        if choice.name().is_none() {
            self.handle.binding.warn_of_unlisted_route();
        }
        Some(choice)
    }

    fn route_caches<Proto: Replay>(&self, request: &Proto::Request) -> Option<Box<RouteCaches>> {
        if !self.handle.is_by_route {
            return None;
        }
        let (_, path) = Proto::method_and_path(request).filter(|(method, _)| !method.is_safe())?;
        self.handle.binding.route_caches(path)
    }

    #[inline]
    fn marks(&self) -> Marks {
        self.marks.clone()
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Policy")
            .field("name", &self.name())
            .field("operation", &self.handle.operation)
            .finish()
    }
}
