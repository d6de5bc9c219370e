//! An operator's orders to circuits and endpoints.

use super::Registry;
use crate::engine::PlanGuard;
use crate::layers::circuit::Order;
use crate::layers::circuit_breaker::{Breaker, host_name, is_named};
use crate::layers::endpoints::Endpoints;
use crate::layers::table::Strategies;
use crate::options::canonical;

/// Why a circuit or an endpoint was not isolated, closed or reset.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ControlError {
    /// The name is neither defined nor in use.
    #[error("there is no such policy")]
    UnknownPolicy,
    /// The policy has no circuit of that name.
    #[error("the policy has no such circuit")]
    UnknownCircuit,
    /// One circuit or endpoint cannot be closed while the whole policy is isolated.
    #[error("the whole policy is isolated; close that")]
    PolicyIsolated,
    /// The policy has no endpoint of that name.
    #[error("the policy has no such endpoint")]
    UnknownEndpoint,
    /// The host is an endpoint's, so its circuit would not keep calls from it. Use
    /// [`isolate_endpoint`](Registry::isolate_endpoint).
    #[error("that host is one of the policy's endpoints; isolate it as an endpoint")]
    HostIsEndpoint,
    /// The policy has only served routes, so a host's circuit would stop none.
    #[error(
        "the policy calls no hosts; isolate the host in the policy of the client that calls it"
    )]
    CallsNoHosts,
}

impl Registry {
    /// Holds a circuit open until it is [closed](Self::close_circuit). Running calls finish.
    ///
    /// `circuit` is an operation, a name from the [snapshot](Self::snapshot), or a host such as
    /// `https://pay.example`, which need not have been called yet. `None` stands for the whole
    /// policy, with the operations that are yet to come. The policy needs no breaker.
    /// The isolation holds under any `per`, and outlasts a reload.
    ///
    /// For a shared breaker, this and the other orders reach the whole fleet. Until the store has
    /// taken one, it counts among the snapshot's `unsent_changes`.
    ///
    /// ```
    /// # let registry = tower_policy::Registry::from_toml("resilience.policies.payments.circuit_breaker = {}")?;
    /// registry.isolate_circuit("payments", None)?;
    /// registry.close_circuit("payments", None)?;
    /// # Ok::<_, tower_policy::BoxError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If there is no such policy or circuit. Also for a host whose circuit would stop no call: an
    /// endpoint's, or any host if the policy has only served routes.
    pub fn isolate_circuit(&self, policy: &str, circuit: Option<&str>) -> Result<(), ControlError> {
        self.order(policy, circuit, Order::Isolate)
    }

    /// Lets calls through a circuit that is isolated or open. `None` closes all of the policy's
    /// circuits and endpoints, including those that were isolated one by one.
    ///
    /// # Errors
    ///
    /// If there is no such policy or circuit, and for one circuit of a policy that is isolated as a
    /// whole.
    pub fn close_circuit(&self, policy: &str, circuit: Option<&str>) -> Result<(), ControlError> {
        self.order(policy, circuit, Order::Close)
    }

    /// [Closes](Self::close_circuit) a circuit, and has it forget the faults that it has counted and how
    /// far its break has grown.
    ///
    /// # Errors
    ///
    /// If there is no such policy or circuit, and for one circuit of a policy that is isolated as a
    /// whole.
    pub fn reset_circuit(&self, policy: &str, circuit: Option<&str>) -> Result<(), ControlError> {
        self.order(policy, circuit, Order::Reset)
    }

    /// Sends no attempt to an endpoint until it is [closed](Self::close_endpoint). Running ones
    /// finish. If all are isolated, calls are refused as by an open circuit.
    ///
    /// `endpoint` is a name from the [snapshot](Self::snapshot), or a URL, which stands for all
    /// of its addresses. The order holds for this process only.
    ///
    /// # Errors
    ///
    /// If there is no such policy or endpoint.
    pub fn isolate_endpoint(&self, policy: &str, endpoint: &str) -> Result<(), ControlError> {
        self.order_endpoint(policy, endpoint, Order::Isolate)
    }

    /// Puts an endpoint that is isolated or ejected back in use.
    ///
    /// # Errors
    ///
    /// If there is no such policy or endpoint, or the policy is isolated as a whole.
    pub fn close_endpoint(&self, policy: &str, endpoint: &str) -> Result<(), ControlError> {
        self.order_endpoint(policy, endpoint, Order::Close)
    }

    /// [Closes](Self::close_endpoint) an endpoint, and has it forget its faults and how far its
    /// break has grown.
    ///
    /// # Errors
    ///
    /// If there is no such policy or endpoint, or the policy is isolated as a whole.
    pub fn reset_endpoint(&self, policy: &str, endpoint: &str) -> Result<(), ControlError> {
        self.order_endpoint(policy, endpoint, Order::Reset)
    }

    /// Whether the policy's circuits are shared, and the store has yet to take some order.
    #[cfg(feature = "admin")]
    pub(crate) fn has_unsent_orders(&self, policy: &str) -> bool {
        let Ok(plan) = self.known_plan(policy) else { return false };
        plan.strategy().and_then(Breaker::fleet).is_some_and(|fleet| fleet.has_unsent_orders())
    }

    pub(crate) fn order_endpoint(
        &self,
        policy: &str,
        name: &str,
        order: Order,
    ) -> Result<(), ControlError> {
        let plan = self.known_plan(policy)?;
        if order != Order::Isolate && plan.strategy().is_some_and(Breaker::is_isolated) {
            return Err(ControlError::PolicyIsolated);
        }
        let is_known = plan.strategy::<Endpoints>().is_some_and(|all| all.order(name, order));
        if is_known { Ok(()) } else { Err(ControlError::UnknownEndpoint) }
    }

    fn known_plan(&self, policy: &str) -> Result<PlanGuard<Strategies>, ControlError> {
        let is_known = {
            let state = self.0.state.lock();
            state.cells.contains_key(&canonical(policy)) || state.settings.get(policy).1
        };
        is_known.then(|| self.cell(policy).plan()).ok_or(ControlError::UnknownPolicy)
    }

    pub(crate) fn order(
        &self,
        policy: &str,
        circuit: Option<&str>,
        order: Order,
    ) -> Result<(), ControlError> {
        // A reload in between would drop a breaker that is off and isolates nothing yet.
        let _changing = self.0.changing.lock();
        let mut plan = self.known_plan(policy)?;
        if let (Some(name), Order::Isolate) = (circuit, order) {
            check_host(name, &plan)?;
        }
        if plan.strategy::<Breaker>().is_none() {
            let (cell, settings) = (self.cell(policy), self.0.state.lock().settings.clone());
            cell.make_isolable(&settings);
            plan = cell.plan();
        }
        let breaker = plan.strategy::<Breaker>().ok_or(ControlError::UnknownCircuit)?;
        match circuit {
            None => {
                // The breaker refuses for an isolated policy, so its endpoints need no isolating.
                if let Some(endpoints) = plan.strategy::<Endpoints>()
                    && order != Order::Isolate
                {
                    endpoints.order_all(order);
                }
                breaker.order_all(order, &plan.rules);
            }
            Some(_) if order != Order::Isolate && breaker.is_isolated() => {
                return Err(ControlError::PolicyIsolated);
            }
            Some(name) if breaker.order(name, order, &plan.rules) => {}
            Some(_) => return Err(ControlError::UnknownCircuit),
        }
        Ok(())
    }
}

/// Refuses to isolate a host that calls would go on reaching, since they do not pass its circuit.
fn check_host(name: &str, plan: &PlanGuard<Strategies>) -> Result<(), ControlError> {
    if plan.strategy::<Endpoints>().is_some_and(|all| all.has_host_of(name)) {
        return Err(ControlError::HostIsEndpoint);
    }
    let host = host_name(name);
    if is_named(name, &plan.rules) || host.as_ref().is_some_and(|it| is_named(it, &plan.rules)) {
        return Ok(());
    }

    let called = plan.rules.identity.operations.names();
    // A route is named by its method and path, and a gRPC server's method by its path alone.
    let is_route = |name: &String| name.starts_with('/') || name.contains(" /");
    if host.is_some() && !called.is_empty() && called.iter().all(is_route) {
        return Err(ControlError::CallsNoHosts);
    }
    Ok(())
}
